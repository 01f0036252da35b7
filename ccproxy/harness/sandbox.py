"""A scratch home and project in which a real client runs isolated from the user's files and variables."""

import json
import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ccproxy.client.dummy_credentials import DUMMY_KEY
from ccproxy.client.releases import parse_version
from ccproxy.errors import CcproxyError
from ccproxy.harness.processes import TIMEOUT_SECONDS

# What a program needs in order to start at all, on POSIX and on Windows.
_INHERITED_VARIABLES = ("PATH", "SYSTEMROOT", "COMSPEC", "PATHEXT")


def resolve_client_command(path: str) -> list[str]:
    """Return the command that starts the Claude Code at `path`: a native build, a launcher or a cli.js."""
    if path.endswith(".js") and Path(path).is_file():
        return ["node", str(Path(path).absolute())]
    if program := shutil.which(path):
        return [str(Path(program).absolute())]
    raise CcproxyError(f"Cannot find {path}. Specify Claude Code's executable or cli.js with --client PATH.")


def find_isolated_temp_directory() -> str:
    """Return a temporary directory with no instructions above it, which a client would read."""
    for directory in filter(None, (tempfile.gettempdir(), "/tmp", os.environ.get("PUBLIC"))):
        path = Path(directory).resolve()
        instruction_paths = (
            parent / name for parent in (path, *path.parents) for name in (".claude", "CLAUDE.md")
        )
        if path.is_dir() and not any(map(os.path.exists, instruction_paths)):
            return directory
    raise CcproxyError(
        "The temporary directory has a .claude or CLAUDE.md in or above it. Set TMPDIR to another directory."
    )


def build_base_environment(home: Path) -> dict[str, str]:
    """Return the minimal environment of a program whose home directory is `home`."""
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    return inherited | {"HOME": str(home), "USERPROFILE": str(home), "LANG": "C.UTF-8"}


@dataclass
class Sandbox:
    root: Path
    command: Sequence[str]
    # Added to the client's environment, such as the proxy's variables.
    variables: dict[str, str] = field(default_factory=dict)
    session_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def __post_init__(self) -> None:
        self.root = self.root.resolve()
        self.home = self.root / "home"
        self.project = self.root / "shop"
        self.config_dir = self.home / ".claude"
        for directory in (self.config_dir, self.project, self.root / "tmp"):
            directory.mkdir(parents=True, exist_ok=True)
        # Skips the first-run dialogs.
        client_state = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [DUMMY_KEY[-20:]], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        (self.home / ".claude.json").write_text(json.dumps(client_state))

    def build_environment(self) -> dict[str, str]:
        return {
            **build_base_environment(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "TERM": "xterm-256color",
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # Otherwise an interactive client starts a git clone, which over SSH would pass any proxy.
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
            "DISABLE_AUTOUPDATER": "1",
            # An old interactive client still runs `npm view`, and the machine's npmrc can name another proxy.
            "npm_config_offline": "true",
            "npm_config_update_notifier": "false",
            **self.variables,
        }

    def detect_version(self) -> str | None:
        """Return the version that the client prints, or None if it prints none."""
        with suppress(OSError, subprocess.SubprocessError):
            output = subprocess.check_output(
                [*self.command, "--version"],
                cwd=self.project,
                env=self.build_environment(),
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=TIMEOUT_SECONDS,
            )
            return ".".join(map(str, parse_version(output.decode(errors="replace")))) or None
        return None

    def write(self, name: str, text: str) -> Path:
        """Create or change a file in the project, as another program would."""
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def find_transcript(self) -> Path | None:
        return next(self.config_dir.glob(f"projects/*/{self.session_id}.jsonl"), None)

    def build_session_arguments(self) -> list[str]:
        """Return the arguments that start the session, or resume it once it has a transcript."""
        arguments = ["--permission-mode", "acceptEdits", "--allowedTools", "Read,Edit,Write,Bash,Agent,Skill"]
        session_flag = "--resume" if self.find_transcript() else "--session-id"
        return [*arguments, session_flag, self.session_id]
