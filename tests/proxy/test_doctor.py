import json

import pytest

from ccproxy.store import schema
from tests.proxy.helpers import create_proxy_responder, read_stored_calls, run_ccproxy, write_user_settings

pytestmark = pytest.mark.slow


def get_failed_checks(**env):
    result = run_ccproxy("doctor", "--json", env=env)
    report = json.loads(result.stdout)
    assert result.returncode == (not report["ok"])
    assert "CANARY" not in result.stdout + result.stderr
    checks = [check for check in report["checks"] if check["status"] != "ok" and check["name"] != "client"]
    return {(check["name"], check["status"]): check["message"] for check in checks}


def test_valid_setup_passes_and_sends_nothing(data_directory, start_server, company_ca, tmp_path):
    client = tmp_path / "claude"
    client.write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
    client.chmod(0o755)
    chained_proxy = start_server(create_proxy_responder(start_server()))
    env = {
        "https_proxy": chained_proxy.url.replace("//", "//me:CANARY@"),
        "NODE_EXTRA_CA_CERTS": str(company_ca.file),
    }
    result = run_ccproxy(
        "doctor", env=env | {"PATH": str(tmp_path), "ANTHROPIC_BASE_URL": "https://gw.test/CANARY"}
    )
    assert result.returncode == 0
    assert "Ready" in result.stdout
    assert "warning" not in result.stdout
    assert chained_proxy.url in result.stdout
    assert "CANARY" not in result.stdout
    assert not chained_proxy.requests
    assert not read_stored_calls(data_directory)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("env", "finding", "fix"),
    [
        ({"https_proxy": "socks5://me:CANARY@127.0.0.1:1"}, ("set-up", "problem"), "HTTP port"),
        ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:{port}"}, ("API", "problem"), "Start it"),
        ({"NODE_EXTRA_CA_CERTS": "gone.pem"}, ("extra CA", "warning"), "Correct it"),
        ({"NODE_TLS_REJECT_UNAUTHORIZED": "0"}, ("TLS", "warning"), "NODE_EXTRA_CA_CERTS"),
        ({"CLAUDE_CODE_CLIENT_CERT": "a", "CLAUDE_CODE_CLIENT_KEY": "b"}, ("proxy", "problem"), "both files"),
    ],
)
def test_each_finding_names_its_fix(closed_port, env, finding, fix):
    failed_checks = get_failed_checks(**{name: value.format(port=closed_port) for name, value in env.items()})
    assert list(failed_checks) == [finding]
    assert fix in failed_checks[finding]


@pytest.mark.parametrize(
    ("switch", "host"),
    [("AWS", "aws-external-anthropic.us-west-2.api.aws"), ("GOOGLE_CLOUD", "claude.googleapis.com")],
)
def test_the_recent_providers_are_named(switch, host):
    result = run_ccproxy(
        "doctor", env={f"CLAUDE_CODE_USE_ANTHROPIC_{switch}": "1", "AWS_REGION": "us-west-2"}
    )
    assert result.returncode == 0
    assert f"https://{host}:443" in result.stdout


def test_settings_override_is_a_warning():
    path = write_user_settings(https_proxy="http://me:CANARY@proxy.test:1")
    assert f"{path} sets https_proxy" in get_failed_checks()["settings", "warning"]


def test_invalid_settings_json_is_a_warning():
    path = write_user_settings()
    path.write_text('{"env": {},}')
    assert f"{path} cannot be read" in get_failed_checks()["settings", "warning"]


def test_corrupt_store_and_ca_are_problems(data_directory):
    assert get_failed_checks() == {}
    (data_directory / schema.FILE_NAME).write_text("not a database, " * 100)
    next(data_directory.rglob("mitmproxy-ca.pem")).write_text("")
    failed_checks = get_failed_checks()
    assert "Move or rename it" in failed_checks["store", "problem"]
    assert "Delete" in failed_checks["proxy", "problem"]
