import sys
from pathlib import Path

import pytest

from ccproxy.harness.mock_api import MockApi
from ccproxy.harness.sandbox import Sandbox
from ccproxy.paths import get_data_directory
from tests.clients import get_client_command
from tests.overcount import find_overcounted_calls, load_reports


@pytest.fixture
def api():
    with MockApi() as mock_api:
        yield mock_api


@pytest.fixture
def create_proxied_sandbox(api, tmp_path, monkeypatch):
    """Return a sandbox factory. Its client runs under `ccproxy run`, and the test reads its transcripts."""

    def create_sandbox(version, uses_threads=False):
        program = str(Path(sys.executable).with_name("ccproxy"))
        command = [program, "run", "--upstream", api.url, "--", *get_client_command(version)]
        variables = {"CCPROXY_HOME": str(get_data_directory())}
        if uses_threads:
            variables["CLAUDE_CODE_TETHER_LIVE"] = "1"
        sandbox = Sandbox(tmp_path / "sandbox", command, variables)
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(sandbox.config_dir))
        return sandbox

    return create_sandbox


@pytest.fixture(autouse=True)
def check_overcount(tmp_path, isolated_environment):
    """After each test, check every session that its clients recorded, with and without the capture."""
    data_directories = (get_data_directory(), tmp_path / "overcount-without-capture")
    yield
    for config_directory in tmp_path.glob("*/home/.claude"):
        for data_directory in data_directories:
            assert find_overcounted_calls(load_reports(data_directory, config_directory)) == []
