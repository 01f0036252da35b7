"""Replace private names with pseudonyms. They are numbered, because a hash of a name can be brute-forced."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from ccproxy.client import injection_sources
from ccproxy.client.attachments import ATTACHMENT_RULES
from ccproxy.client.injection_prefixes import OTHER, PREFIX_RULES, UNLOGGED
from ccproxy.client.model_ids import normalize_model_id
from ccproxy.client.tools import get_subject_field, is_built_in
from ccproxy.paths import get_basename
from ccproxy.schemas.cost_records import UNKNOWN_SOURCE

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MODEL_FAMILY = "(opus|sonnet|haiku|fable|mythos)"
_PUBLIC_MODEL = re.compile(
    rf"claude-({_MODEL_FAMILY}(-[0-9]{{1,2}}){{1,2}}|3(-[57])?-{_MODEL_FAMILY})(-20[0-9]{{6}})?"
)
# Names that every installation has, which reveal nothing about the user.
_PUBLIC_AGENTS = (*injection_sources.BUNDLED_AGENTS, "subagent")
_PUBLIC_OWNERS = (
    injection_sources.CLIENT,
    injection_sources.MANAGED,
    injection_sources.USER,
    injection_sources.PROJECT,
    UNKNOWN_SOURCE,
)
_PUBLIC_FILES = ("CLAUDE.md", "CLAUDE.local.md", "MEMORY.md", "AGENTS.md")
_PUBLIC_SUFFIX = re.compile(
    r"\.(py|ipynb|[jt]sx?|go|rs|java|c|cpp|h|cs|rb|sh|md|txt|json|ya?ml|toml|css|html)\Z"
)
_PUBLIC_SUBJECTS = {(row.kind, row.subject) for table in (PREFIX_RULES, ATTACHMENT_RULES) for row in table}
_PUBLIC_KINDS = {UNLOGGED, *(kind for kind, _ in _PUBLIC_SUBJECTS)}
VERSION_PATTERN = r"\d{1,3}\.\d{1,3}\.\d{1,4}"
_KINDS_WITH_FILE_SUBJECT = ("file_change", "instructions", "file_mention", "compaction")


def compute_short_hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


class Pseudonymizer:
    """Maps each private name to a pseudonym that is stable within this instance. Public names are kept."""

    def __init__(self) -> None:
        self._numbers_by_group: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def redact_session_id(self, name: str) -> str:
        """Hash any id but a UUID: the client's UUIDs are random, and let the user find the session."""
        return name if _UUID.fullmatch(name) else _hash_id("session", name)

    def redact_request_id(self, name: str) -> str:
        """Return a hash that is the same on every machine, so that a call exported twice counts once."""
        return _hash_id("request", name)

    def redact_file_path(self, name: str) -> str:
        stem = self._assign_pseudonym("file", name)
        if get_basename(name) in _PUBLIC_FILES:
            return f"{stem}/{get_basename(name)}"
        suffix_match = _PUBLIC_SUFFIX.search(name)
        return stem + suffix_match[0] if suffix_match else stem

    def redact_injection_subject(self, kind: str, name: str) -> str:
        if (kind, name) in _PUBLIC_SUBJECTS:
            return name
        if kind in _KINDS_WITH_FILE_SUBJECT:
            return self.redact_file_path(name)
        redactors_by_kind: dict[str, Callable[[str], str]] = {
            "skill_body": self.redact_skill,
            "skill_listing": self.redact_skill,
            "agent_listing": self.redact_agent_type,
            "deferred_tools": self.redact_tool,
            "mcp_instructions": self.redact_server,
            "hook": partial(self._assign_pseudonym, "hook"),
        }
        return redactors_by_kind.get(kind, self.redact_other_name)(name)

    def redact_injection_kind(self, name: str) -> str:
        return name if name in _PUBLIC_KINDS else OTHER

    def redact_added_by(self, added_by: str) -> str:
        """Redact the name in `added_by`, and keep its `plugin:`, `mcp:` or `hook:` prefix."""
        match added_by.partition(":"):
            case ("plugin", _, name):
                return injection_sources.format_plugin_source(self.redact_plugin(name))
            case ("mcp", _, name):
                return injection_sources.format_mcp_source(self.redact_server(name))
            case ("hook", _, command):
                return f"hook:{self.redact_command(command)}"
        return added_by if added_by in _PUBLIC_OWNERS else self.redact_other_name(added_by)

    def redact_tool_subject(self, tool: str, name: str) -> str:
        """Redact the main argument of a call to `tool`, such as a path, command or host."""
        redactors_by_field: dict[str, Callable[[str], str]] = {
            "file_path": self.redact_file_path,
            "notebook_path": self.redact_file_path,
            "command": self.redact_command,
            "subagent_type": self.redact_agent_type,
            "skill": self.redact_skill,
            "url": partial(self._assign_pseudonym, "host"),
        }
        return redactors_by_field.get(get_subject_field(tool), self.redact_other_name)(name)

    def redact_model(self, name: str) -> str:
        # A Bedrock id can hold an account number.
        model_id = normalize_model_id(name)
        return model_id if _PUBLIC_MODEL.fullmatch(model_id) else self._assign_pseudonym("model", name)

    def redact_version(self, name: str) -> str:
        return name if re.fullmatch(VERSION_PATTERN, name) else self.redact_other_name(name)

    def redact_tool(self, name: str) -> str:
        return name if is_built_in(name) else self._assign_pseudonym("tool", name)

    def redact_agent_type(self, name: str) -> str:
        return name if name in _PUBLIC_AGENTS else self._assign_pseudonym("agent-type", name)

    def redact_agent_id(self, name: str) -> str:
        return self._assign_pseudonym("agent", name)

    def redact_command(self, text: str) -> str:
        return self._assign_pseudonym("command", text)

    def redact_server(self, name: str) -> str:
        return self._assign_pseudonym("server", injection_sources.normalize_server_name(name))

    def redact_skill(self, name: str) -> str:
        return name if name in injection_sources.BUNDLED_SKILLS else self._assign_pseudonym("skill", name)

    def redact_project(self, name: str) -> str:
        return self._assign_pseudonym("project", name)

    def redact_plugin(self, name: str) -> str:
        return self._assign_pseudonym("plugin", name)

    def redact_other_name(self, name: str) -> str:
        return self._assign_pseudonym("name", name)

    def redact_transcript_name(self, name: str) -> str:
        return f"{self._assign_pseudonym('transcript', name)}.jsonl"

    def _assign_pseudonym(self, group: str, name: str) -> str:
        numbers = self._numbers_by_group[group]
        return f"{group}-{numbers.setdefault(name, len(numbers) + 1)}"


def _hash_id(group: str, name: str) -> str:
    """Return `name` hashed, or unchanged if it is already such a hash."""
    return name if re.fullmatch(f"{group}-[0-9a-f]{{20}}", name) else f"{group}-{compute_short_hash(name)}"
