"""Real Claude Code builds through `ccproxy run`, in corporate network configurations."""

import base64
import hashlib
import hmac
import json
import re
import sys
from urllib.parse import quote

import pytest

from ccproxy.client.dummy_credentials import DUMMY_KEY
from ccproxy.formats import compression
from ccproxy.harness.sandbox import Sandbox
from tests.clients import get_client_command
from tests.proxy import helpers
from tests.proxy.helpers import create_proxy_responder, read_stored_calls
from tests.proxy.providers import is_model_call

PROXY_AUTHORIZATION = "Basic " + base64.b64encode(b"me:CANARY-password").decode()
# A Node build and a native one.
pytestmark = pytest.mark.parametrize("version", ["2.1.71", "2.1.361"])


@pytest.fixture
def sandbox(tmp_path, version):
    return Sandbox(tmp_path / "box", get_client_command(version), {"CLAUDE_CODE_MAX_RETRIES": "2"})


@pytest.fixture
def run_and_verify_capture(sandbox, data_directory):
    def run_prompt(server, env, arguments=(), wrapper=()):
        """Run a prompt, and check that the store contains exactly what the server received."""
        settings = [*sandbox.config_dir.glob("settings*"), *sandbox.project.rglob("*.json")]
        original_settings = [path.read_bytes() for path in settings]
        env = sandbox.build_environment() | {"CLAUDE_CONFIG_DIR": str(sandbox.config_dir)} | env
        result = helpers.run_ccproxy(
            "run", "--", *wrapper, *sandbox.command, *arguments, "-p", "hi", env=env, cwd=sandbox.project
        )
        assert result.returncode == 0, result.stderr
        assert result.stdout.strip() == "Done.", result.stderr
        calls = [request for request in server.requests if is_model_call(request)]
        received = [
            compression.decode_body(request.body, request.headers.get("content-encoding", ""))
            for request in calls
        ]
        records = read_stored_calls(data_directory)
        assert calls, result.stderr
        assert sorted(bytes(record.request) for record in records) == sorted(received), result.stderr
        assert "Captured" in result.stderr
        assert "unidentified" not in result.stderr
        assert not re.search(f"CANARY|{DUMMY_KEY}", repr(records) + result.stderr)
        assert [path.read_bytes() for path in settings] == original_settings
        return calls

    return run_prompt


@pytest.fixture
def start_proxied_api(start_server, company_ca, model_responder):
    def start_servers(host):
        server = start_server(model_responder, company_ca.create_server_context(host, "api.anthropic.com"))
        chained_proxy = start_server(create_proxy_responder(server, PROXY_AUTHORIZATION))
        url = chained_proxy.url.replace("//", "//me:CANARY-password@")
        return server, {"https_proxy": url, "NODE_EXTRA_CA_CERTS": str(company_ca.file)}

    return start_servers


def test_a_plain_gateway_on_localhost_despite_no_proxy(run_and_verify_capture, start_server, model_responder):
    server = start_server(model_responder)
    env = {"ANTHROPIC_BASE_URL": f"http://localhost:{server.port}/team", "ANTHROPIC_MODEL": "qwen3-coder"}
    calls = run_and_verify_capture(server, env | {"NO_PROXY": "localhost,.corp.test", "no_proxy": "*"})
    assert calls[-1].path.startswith("/team/v1/messages")
    assert b"qwen3-coder" in calls[-1].body


def test_a_tls_gateway_with_a_client_certificate(
    run_and_verify_capture, start_server, company_ca, model_responder
):
    server = start_server(model_responder, company_ca.create_server_context("127.0.0.1"))
    env = {"ANTHROPIC_BASE_URL": server.url, "NODE_EXTRA_CA_CERTS": str(company_ca.file)}
    run_and_verify_capture(server, env | helpers.require_client_certificate(company_ca, server.tls))


def test_a_subscription_behind_a_company_proxy(run_and_verify_capture, start_proxied_api):
    server, env = start_proxied_api("api.anthropic.com")
    calls = run_and_verify_capture(
        server, env | {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-CANARY"}
    )
    assert calls[-1].headers["authorization"] == "Bearer sk-ant-oat01-CANARY"
    assert "oauth" in calls[-1].headers["anthropic-beta"]


@pytest.mark.parametrize("level", ["user", "project", "local", "file", "inline"])
def test_configuration_entirely_in_settings(run_and_verify_capture, start_proxied_api, sandbox, level):
    server, env = start_proxied_api("gateway.corp.test")
    env |= {
        "ANTHROPIC_BASE_URL": "https://gateway.corp.test/llm",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Team: CANARY",
    }
    text = json.dumps({"env": env, "model": "team-model"})
    if level == "user":
        (sandbox.config_dir / "settings.json").write_text(text)
    elif level != "inline":
        names = {
            "project": ".claude/settings.json",
            "local": ".claude/settings.local.json",
            "file": "my.json",
        }
        sandbox.write(names[level], text)
    arguments = {"file": ["--settings", "my.json"], "inline": [f"--settings={text}"]}.get(level, [])
    calls = run_and_verify_capture(server, {}, arguments)
    assert calls[-1].headers["x-team"] == "CANARY"
    assert b"team-model" in calls[-1].body


def test_no_proxy_in_settings(run_and_verify_capture, start_server, model_responder, sandbox):
    server = start_server(model_responder)
    env = {"ANTHROPIC_BASE_URL": server.url, "NO_PROXY": "127.0.0.1"}
    (sandbox.config_dir / "settings.json").write_text(json.dumps({"env": env}))
    run_and_verify_capture(server, {})


def test_a_program_that_starts_the_client_with_a_proxy_in_settings(
    run_and_verify_capture, start_proxied_api, sandbox
):
    server, env = start_proxied_api("gateway.corp.test")
    settings = {"HTTPS_PROXY": env.pop("https_proxy"), "ANTHROPIC_BASE_URL": "https://gateway.corp.test"}
    (sandbox.config_dir / "settings.json").write_text(json.dumps({"env": settings}))
    run_and_verify_capture(
        server, env, wrapper=[sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    )


def test_local_mcp_server_still_works(run_and_verify_capture, start_server, model_responder):
    def respond_as_mcp_server(handler):
        rpc_request = json.loads(handler.body or "{}")
        if "id" not in rpc_request:
            return handler.send_reply(b"", 202 if rpc_request else 405)
        server_info = {"name": "shop", "version": "1"}
        result = {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}, "serverInfo": server_info}
        result["tools"] = [{"name": "stock", "description": "Counts.", "inputSchema": {"type": "object"}}]
        reply = json.dumps({"jsonrpc": "2.0", "id": rpc_request["id"], "result": result}).encode()
        return handler.send_reply(reply, headers={"content-type": "application/json"})

    server = start_server(model_responder)
    config = {"mcpServers": {"shop": {"type": "http", "url": start_server(respond_as_mcp_server).url}}}
    calls = run_and_verify_capture(
        server, {"ANTHROPIC_BASE_URL": server.url}, ["--mcp-config", json.dumps(config)]
    )
    assert b"mcp__shop__stock" in calls[-1].body


def _compute_signature(request, secret):
    """Return the AWS Signature Version 4 of the request as it was received."""
    scope, names = re.search(r"/(\d{8}/\S+), SignedHeaders=(\S+),", request.headers["authorization"]).groups()
    canonical_headers = "".join(
        f"{name}:{' '.join(request.headers[name].split())}\n" for name in names.split(";")
    )
    parts = [
        "POST",
        quote(request.path),
        "",
        canonical_headers,
        names,
        hashlib.sha256(request.body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def test_bedrock_keeps_its_signature(run_and_verify_capture, start_proxied_api):
    server, env = start_proxied_api("bedrock-runtime.eu-west-1.amazonaws.com")
    env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "AWS_EC2_METADATA_DISABLED": "true"}
    env |= {
        "AWS_ACCESS_KEY_ID": "AKIACANARY",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_SESSION_TOKEN": "CANARY",
    }
    env |= {"ANTHROPIC_MODEL": "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"}
    for request in run_and_verify_capture(server, env):
        assert request.headers["authorization"].endswith(f"Signature={_compute_signature(request, 'dummy')}")


def test_vertex(run_and_verify_capture, start_proxied_api):
    server, env = start_proxied_api("europe-west1-aiplatform.googleapis.com")
    env |= {
        "CLAUDE_CODE_USE_VERTEX": "1",
        "CLOUD_ML_REGION": "europe-west1",
        "METADATA_SERVER_DETECTION": "none",
    }
    env |= {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "shop"}
    assert any(":streamRawPredict" in request.path for request in run_and_verify_capture(server, env))


def test_foundry(run_and_verify_capture, start_proxied_api):
    server, env = start_proxied_api("shop.services.ai.azure.com")
    env |= {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "shop"}
    calls = run_and_verify_capture(server, env | {"ANTHROPIC_FOUNDRY_API_KEY": "CANARY-foundry-key"})
    assert calls[-1].path.startswith("/anthropic/v1/messages")


def test_client_without_our_ca_gets_an_explanation(sandbox, start_server):
    command_without_ca = [
        "env",
        "-u",
        "NODE_EXTRA_CA_CERTS",
        "-u",
        "SSL_CERT_FILE",
        *sandbox.command,
        "-p",
        "hi",
    ]
    env = sandbox.build_environment() | {"CLAUDE_CODE_MAX_RETRIES": "0"}
    result = helpers.run_ccproxy(
        "run", "--upstream", start_server().url, "--", *command_without_ca, env=env, cwd=sandbox.project
    )
    assert result.returncode == 1
    assert "does not trust" in result.stderr
