"""Programs other than the client that call the API's host succeed on the first attempt."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.clients import skip_or_fail
from tests.proxy import helpers
from tests.proxy.helpers import create_proxy_responder, read_stored_calls

pytestmark = pytest.mark.slow

URL = "https://api.anthropic.com/v1/messages"
PYTHON_SCRIPT = f"""import ssl, sys, urllib.request
trust = ssl.create_default_context(cafile=(sys.argv + [None])[1])
print(urllib.request.urlopen("{URL}", b"{{}}", context=trust).read().decode())"""
NODE_SCRIPT = """const proxy = new URL(process.env.https_proxy), host = "api.anthropic.com";
const headers = {"proxy-authorization": "Basic " + btoa(proxy.username + ":" + proxy.password)};
const ca = process.argv[1] && require("fs").readFileSync(process.argv[1]);
const tunnel = {host: proxy.hostname, port: proxy.port, method: "CONNECT", path: host + ":443", headers};
require("http").request(tunnel)
  .on("connect", (_, socket) => require("https").request(
    {host, path: "/v1/messages", method: "POST", socket, ca, agent: false},
    (reply) => reply.pipe(process.stdout)).end("{}"))
  .end()"""
GO_SOURCE = f"""package main
import ("io"; "net/http"; "os"; "strings")
func main() {{
    reply, failure := http.Post("{URL}", "application/json", strings.NewReader("{{}}"))
    if failure != nil {{ panic(failure) }}
    io.Copy(os.Stdout, reply.Body)
}}"""
REPLY = "a" * 40 + "\trefs/heads/main\n"


@pytest.fixture(scope="session")
def go_program(tmp_path_factory):
    if not shutil.which("go"):
        skip_or_fail("Go is needed to build a program that calls the API")
    directory = tmp_path_factory.mktemp("go")
    (directory / "main.go").write_text(GO_SOURCE)
    env = {"PATH": os.environ["PATH"], "HOME": str(directory)}
    subprocess.run(["go", "build", "-o", "caller", "main.go"], cwd=directory, env=env, check=True)
    return str(directory / "caller")


@pytest.fixture
def server(start_server, company_ca):
    def respond(handler):
        handler.send_reply(b"" if "HEAD" in handler.path else REPLY.encode())

    return start_server(respond, company_ca.create_server_context("api.anthropic.com", "127.0.0.1"))


@pytest.fixture
def run_program(start_server, server, company_ca, request):
    company_ca_path = str(company_ca.file)
    programs = {
        "python": lambda: [sys.executable, "-c", PYTHON_SCRIPT],
        "python with its own authorities": lambda: [sys.executable, "-c", PYTHON_SCRIPT, company_ca_path],
        "node": lambda: ["node", "-e", NODE_SCRIPT],
        "node with its own authorities": lambda: [
            "env",
            "CLAUDECODE=1",
            "node",
            "-e",
            NODE_SCRIPT,
            company_ca_path,
        ],
        "go": lambda: [request.getfixturevalue("go_program")],
        "curl": lambda: ["curl", "-sS", "-d", "{}", URL],
        "git": lambda: [
            "git",
            "-c",
            f"http.sslCAInfo={company_ca_path}",
            "ls-remote",
            "https://api.anthropic.com/a.git",
        ],
    }
    env = {
        "https_proxy": start_server(create_proxy_responder(server)).url,
        "SSL_CERT_FILE": company_ca_path,
        "NODE_EXTRA_CA_CERTS": company_ca_path,
    }

    def run_program(name, *options, wrapper=()):
        result = helpers.run_ccproxy("run", *options, "--", *wrapper, *programs[name](), env=env)
        assert result.returncode == 0, result.stderr
        assert REPLY in result.stdout, result.stderr
        return result.stderr

    return run_program


@pytest.mark.parametrize(
    "name",
    ["python", "python with its own authorities", "node with its own authorities", "go", "curl", "git"],
)
def test_other_program_is_passed_through(run_program, data_directory, name):
    assert "was not Claude Code" in run_program(name)
    assert not read_stored_calls(data_directory)


@pytest.mark.parametrize("name", ["python", "node", "go", "curl"])
def test_other_program_is_given_our_ca_with_an_upstream(run_program, data_directory, server, name):
    run_program(name, "--upstream", server.url)
    assert [request.headers["host"] for request in server.requests] == [f"127.0.0.1:{server.port}"]


@pytest.mark.parametrize("name", ["python", "node"])
def test_program_that_trusts_our_ca_is_captured(run_program, data_directory, name):
    run_program(name, wrapper=["sh", "-c", 'SSL_CERT_FILE=$NODE_EXTRA_CA_CERTS exec "$@"', "sh"])
    assert len(read_stored_calls(data_directory)) == 1
