"""Format the subjects of findings and actions."""

from collections.abc import Iterable

from ccproxy.paths import get_basename
from ccproxy.schemas.advice import Subject, SubjectType
from ccproxy.views.formatting import to_single_line
from ccproxy.views.messages.labels import format_injection_kind

_MAX_LISTED_NAMES = 3


def get_subject_names(subjects: Iterable[Subject], subject_type: SubjectType) -> list[str]:
    """Return the short names of the subjects of `subject_type`, for a title."""
    return [_format_short_name(subject) for subject in subjects if subject.type == subject_type]


def get_subject_paths(subjects: Iterable[Subject]) -> list[str]:
    """Return the full paths of the file subjects, for an instruction."""
    return [to_single_line(subject.name, 4000) for subject in subjects if subject.type == "file"]


def format_list(names: list[str], limit: int = _MAX_LISTED_NAMES, conjunction: str = "and") -> str:
    """Join `names`, as in "a, b, c and 4 more"."""
    items = [*names[:limit], f"{len(names) - limit} more"] if len(names) > limit else names
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)


def describe_hook(subjects: list[Subject]) -> str:
    """Describe a hook, as in "the Stop hook `lint.sh`"."""
    words = [
        "the",
        format_list(get_subject_names(subjects, "event")),
        "hook",
        format_list(get_subject_names(subjects, "command"), 2),
    ]
    plugins = [f"of the plugin {name}" for name in get_subject_names(subjects, "plugin")]
    return " ".join(filter(None, [*words, *plugins]))


def describe_injection(subjects: list[Subject]) -> str:
    """Describe an injection as a singular noun phrase."""
    kind = next((subject.name for subject in subjects if subject.type == "injection"), "other")
    files = get_subject_names(subjects, "file")
    skills = get_subject_names(subjects, "skill")
    if kind == "hook":
        return f"the output of {describe_hook(subjects)}"
    if skills:
        return f"the skill {skills[0]}"
    if files:
        return f"@{files[0]}" if kind == "file_mention" else files[0]
    return _INJECTION_DESCRIPTIONS.get(kind) or f"the {to_single_line(format_injection_kind(kind))} text"


_INJECTION_DESCRIPTIONS = {
    "todo": "the reminder to keep a task list",
    "skill_listing": "the list of skills",
    "agent_listing": "the list of agents",
    "deferred_tools": "the list of deferred tools",
    "notification": "the text of notifications",
    "other": "injected text of no known kind",
}


def capitalize_sentence(text: str) -> str:
    """Capitalize `text`, unless it starts with a name, whose case is preserved."""
    return text[0].upper() + text[1:] if text.startswith(("the ", "injected ")) else text


def _format_short_name(subject: Subject) -> str:
    name = to_single_line(get_basename(subject.name) if subject.type == "file" else subject.name, 60)
    return f"`{name}`" if subject.type == "command" else name
