"""The files that a scenario works on, and the tool calls for its operations."""

import itertools
import sys
import unicodedata
from pathlib import Path

from ccproxy.harness.client_session import ClientSession, UnavailableError
from ccproxy.harness.messages import build_tool_call
from ccproxy.lab import fixtures
from ccproxy.lab.scenario_parser import DEFAULT_TARGET, ScriptOperation, ScriptStep
from ccproxy.models import Json

_DEFAULT_FILE_NAME = "café.py"
_PATH_VARIANTS = (DEFAULT_TARGET, "link", "relative", "dots", "tilde", "case", "unicode", "slashes", "drive")
_GROUP_SIZES = {"dozen": 12, "three": 3, "together": 3}


class ScenarioWorkspace:
    def __init__(self, session: ClientSession, steps: list[ScriptStep], hook_event: str | None) -> None:
        self._session = session
        self._project = session.sandbox.project
        self._sequence_numbers = itertools.count(1)
        (self._project / "sub").mkdir()
        fixtures.add_skill(session, "ship", "Ships it.")
        first_operations = {
            path: operation
            for step in reversed(steps)
            for operation in reversed(step.operations)
            if operation.verb in ("read", "peek", "edit", "write", "shell", "change")
            for path in self.get_paths(operation.target)
        }
        for path, operation in first_operations.items():
            if operation.verb != "write":
                path.write_text(self._generate_content(), encoding="utf-8")
        self._prepare_targets({operation.target for step in steps for operation in step.operations})
        if hook_event:
            session.update_settings(
                fixtures.build_hook_settings(
                    hook_event,
                    fixtures.build_append_command(str(self.get_paths(DEFAULT_TARGET)[0]), "$$"),
                    "Edit",
                )
            )

    def get_paths(self, target: str) -> list[Path]:
        if target in _GROUP_SIZES:
            return [self._project / f"part{number}.py" for number in range(_GROUP_SIZES[target])]
        name = _DEFAULT_FILE_NAME if target in _PATH_VARIANTS else f"{target}.py"
        return [self._project / ("CLAUDE.md" if target == "instructions" else name)]

    def modify_files(self, target: str) -> None:
        for path in self.get_paths(target):
            self._session.modify_file(path, f"outside_{next(self._sequence_numbers)} = True\n")

    def build_replies(self, operation: ScriptOperation) -> list[list[Json]]:
        calls = [self._build_tool_call(operation, path) for path in self.get_paths(operation.target)]
        return [calls] if operation.target == "together" else [[call] for call in calls]

    def _build_tool_call(self, operation: ScriptOperation, file: Path) -> Json:
        path = self._format_path_variant(operation.target, file)
        sequence_number = next(self._sequence_numbers)
        match operation.verb:
            case "read":
                return build_tool_call("Read", file_path=path)
            case "peek":
                return build_tool_call("Read", file_path=path, limit=1)
            case "edit":
                return build_tool_call(
                    "Edit",
                    file_path=path,
                    old_string="# end",
                    new_string=f"edit_{sequence_number} = 1\n# end",
                )
            case "write":
                return build_tool_call("Write", file_path=path, content=self._generate_content())
        return fixtures.build_shell_call(fixtures.build_append_command(str(file), str(sequence_number)))

    def _generate_content(self) -> str:
        lines = [f"price_{number} = {number * 7}" for number in range(20)]
        return "\n".join([*lines, f"draft = {next(self._sequence_numbers)}", "# end", ""])

    def _format_path_variant(self, target: str, file: Path) -> str:
        path = str(file)
        return {
            "link": str(self._project / "link" / file.name),
            "relative": file.name,
            "dots": str(self._project / "sub" / ".." / file.name),
            "tilde": f"~/../{self._project.name}/{file.name}",
            "case": str(file.with_name(file.name.capitalize())),
            "unicode": unicodedata.normalize("NFD", path),
            "slashes": file.as_posix(),
            "drive": path[0].swapcase() + path[1:],
        }.get(target, path)

    def _prepare_targets(self, targets: set[str]) -> None:
        if targets & {"slashes", "drive"} and sys.platform != "win32":
            raise UnavailableError("it needs Windows")
        if "case" in targets and not (self._project / "SUB").exists():
            raise UnavailableError("this file system is case-sensitive")
        if "link" in targets:
            try:
                (self._project / "link").symlink_to(self._project, target_is_directory=True)
            except OSError as error:
                raise UnavailableError("this account cannot create symlinks") from error
