"""Run a real client with given settings, in a project that has something for every setting to change."""

import json
import shutil
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ccproxy.client import setting_overrides
from ccproxy.client.dummy_credentials import DUMMY_KEY
from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.sdk_driver import SdkDriver
from tests.clients import get_client_command, skip_or_fail
from tests.startup.user_environment import UserEnvironment, build_hooks, write_file

# Replaced in settings by the path of the project.
PROJECT_PLACEHOLDER = "<project>"
HOOK_OUTPUT = "Output of the start hook"
SUMMARY = "Summary of the earlier conversation"
# Prints about 14,000 characters, fewer than the default limit.
LONG_COMMAND = "seq 100000 102000"
LAST_OUTPUT_LINE = "101999"
# With this padding, the context exceeds the threshold of a 100,000-token window, and not that of 200,000.
PADDING_TOKENS = 80_000


@dataclass
class Requests:
    """The JSON bodies that the API received."""

    main: list[dict]
    subagent: list[dict]
    has_compacted: bool

    def contains(self, text):
        return any(text in json.dumps(request) for request in self.main)

    def list_tools(self):
        return [definition["name"] for definition in self.main[0]["tools"]]


class SettingsSandbox(UserEnvironment):
    @property
    def managed_directory(self):
        return self.root / "managed"

    def configure(self, contents):
        """Write `contents`: settings by level, with variables under "shell" and state under "global"."""
        self.populate()
        defaults = {
            "user": {
                "enabledPlugins": {"kit@bazaar": True},
                "hooks": build_hooks("SessionStart", f"echo {HOOK_OUTPUT}"),
            },
            "project": {"enabledMcpjsonServers": ["stockroom"]},
        }
        for level, path in {
            "user": self.config_dir / "settings.json",
            "project": self.project / ".claude" / "settings.json",
            "local": self.project / ".claude" / "settings.local.json",
            "managed": self.managed_directory / "managed-settings.json",
        }.items():
            text = json.dumps(
                setting_overrides.merge_settings(defaults.get(level, {}), contents.get(level, {}))
            )
            write_file(path, text.replace(PROJECT_PLACEHOLDER, str(self.project)))
        servers = {
            "depot": self.create_server_config("depot"),
            "my.store": self.create_server_config("store"),
        }
        self.update_state(mcpServers=servers, **contents.get("global", {}))
        self.variables = {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "60000"} | contents.get("shell", {})
        if "managed" in contents:
            self.command = [*self._build_mount_command(), *self.command]
        return self

    def run_session(self, api, proxy_variables):
        api_key = f"sk-ant-{self.session_id}{DUMMY_KEY[-20:]}"
        self.variables = self.variables | proxy_variables | {"ANTHROPIC_API_KEY": api_key}
        account = api.get_account(api_key)
        account.summary = SUMMARY
        task = api.script_prompt(f"Task {uuid.uuid4()}")
        delegation = build_tool_call(
            "Agent",
            description="Check",
            prompt=task,
            subagent_type="general-purpose",
            run_in_background=False,
        )
        prompt = api.script_prompt(
            f"Prompt {uuid.uuid4()}", build_tool_call("Bash", command=LONG_COMMAND), delegation
        )
        with SdkDriver(self) as driver:
            driver.send(prompt)
            main_calls = api.pop_calls(prompt)
            account.padding = PADDING_TOKENS
            for _ in range(2):
                driver.send(api.script_prompt(f"Prompt {uuid.uuid4()}"))
        later_calls = [call for call in api.received if call.headers.get("x-api-key") == api_key]
        requests = Requests(
            main=[json.loads(call.body) for call in main_calls],
            subagent=[json.loads(call.body) for call in api.pop_calls(task)],
            has_compacted=any(SUMMARY.encode() in call.body for call in later_calls),
        )
        assert len(requests.main) == 3
        assert len(requests.subagent) == 1
        return requests

    def _build_mount_command(self):
        """Managed settings have a fixed path, so the client gets a private /etc in a mount namespace."""
        command = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/etc"]
        command += ["--ro-bind", str(self.managed_directory), "/etc/claude-code"]
        command += ["--ro-bind", "/etc/passwd", "/etc/passwd"]
        if not shutil.which("bwrap") or subprocess.run([*command, "true"]).returncode:
            skip_or_fail("bubblewrap is needed to give a client managed settings")
        return command


class SessionRunner:
    def __init__(self, directory, api, proxy_variables):
        self._directory = directory
        self._api = api
        self._proxy_variables = proxy_variables

    def create_sandbox(self, version, contents):
        root = Path(tempfile.mkdtemp(dir=self._directory))
        return SettingsSandbox(root, get_client_command(version)).configure(contents)

    def run_sessions(self, *sandboxes):
        with ThreadPoolExecutor() as pool:
            return list(
                pool.map(lambda sandbox: sandbox.run_session(self._api, self._proxy_variables), sandboxes)
            )
