"""Keep `--example` in the commands that the output suggests, so that they read the same history."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_CODE_ELEMENT_START = re.compile(r"<code\b[^<]*")

_command_pattern: re.Pattern[str] | None = None


@contextmanager
def suggest_example_commands(command_names: Sequence[str]) -> Iterator[None]:
    """Within the block, `add_example_flag` changes the commands in `command_names`."""
    global _command_pattern
    _command_pattern = re.compile(rf"\bccproxy (?=(?:{'|'.join(command_names)})\b)")
    try:
        yield
    finally:
        _command_pattern = None


def is_example_active() -> bool:
    return _command_pattern is not None


def add_example_flag(text: str) -> str:
    return _command_pattern.sub("ccproxy --example ", text) if _command_pattern else text


def add_example_flag_to_html(page: str) -> str:
    """Change only <code> elements, because the content security policy has the hash of each script."""
    if not _command_pattern:
        return page
    return _CODE_ELEMENT_START.sub(lambda match: add_example_flag(match[0]), page)
