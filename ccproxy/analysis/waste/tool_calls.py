"""Identify a tool call by its input and its result, so that a repetition can be recognized."""

import re
from collections.abc import Iterable
from functools import cached_property

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.client.programs import add_script_name
from ccproxy.client.tools import SHELL_TOOLS, get_tool_subject
from ccproxy.formats.json_utils import parse_object_or_empty
from ccproxy.models import Block, Json, compute_fingerprint

# These parameters label a call or limit its duration. They do not change what it does.
_IGNORED_PARAMETERS = ("description", "timeout", "block")
_SLEEP_PATTERN = re.compile(r"\b(?:Start-)?sleep +(?:-\w+ +)?(\d++(?:\.\d+)?|\.\d+)([smh]?)\b", re.IGNORECASE)
_SECONDS_BY_UNIT = {"m": 60, "h": 3600}
# A shorter sleep lets a program react to an input. It is not a wait for a result.
_MIN_WAIT_SECONDS = 5
_TASK_OUTPUT_TOOLS = ("TaskOutput", "BashOutput")
# A comment, or an `echo` that is not redirected. A model numbers its attempts in these.
_REMARK_PATTERN = re.compile(r"(?:\becho |(?<!\S)# )[^;&|<>\n]{0,200}+(?=;|&&|\n|$)")
# Timestamps, durations, counters and most ids contain a digit, and so do not match.
_WORD_PATTERN = re.compile(r"\b[^\W\d]++\b")


class ToolCall:
    """A `tool_use` block and its result. The subject and the result signature are computed on demand."""

    def __init__(self, block: Block, result: Block | None = None) -> None:
        self.name = block.name or ""
        self.tool_id = block.tool_id
        self.result = result
        self._input_text = block.text
        arguments = self._parse_arguments()
        for parameter in _IGNORED_PARAMETERS:
            arguments.pop(parameter, None)
        sleeps = []
        if self.name in SHELL_TOOLS and isinstance(command := arguments.get("command"), str):
            # Neither pattern starts with a literal, so a substring test is many times faster than a search.
            if "sleep" in command.lower():
                sleeps = _SLEEP_PATTERN.findall(command)
                command = _SLEEP_PATTERN.sub("sleep", command)
            if "echo " in command or "# " in command:
                command = _REMARK_PATTERN.sub(lambda remark: _remove_numbers(remark[0]), command)
            arguments["command"] = " ".join(command.split())
        self.has_sleep = bool(sleeps)
        self.is_wait = self.name in _TASK_OUTPUT_TOOLS or any(
            float(duration) * _SECONDS_BY_UNIT.get(unit, 1) >= _MIN_WAIT_SECONDS for duration, unit in sleeps
        )
        self.is_only_sleep = self.has_sleep and arguments["command"] == "sleep"
        self.signature = compute_fingerprint(f"{self.name} {sorted(arguments.items())}")

    @property
    def has_result(self) -> bool:
        return self.result is not None

    @property
    def is_error(self) -> bool:
        return self.result is not None and self.result.is_error

    @cached_property
    def subject(self) -> str | None:
        arguments = self._parse_arguments()
        subject = get_tool_subject(self.name, arguments)
        if subject and self.name in SHELL_TOOLS:
            return add_script_name(subject, arguments["command"])
        return subject

    @cached_property
    def result_signature(self) -> int | None:
        """A fingerprint of the result without its numbers. None if it is missing or not only text."""
        if self.result is None or self.result.opaque:
            return None
        # Old clients append their reminders to a result.
        output = self.result.text.partition("<system-reminder>")[0]
        # A log that only gains equivalent lines shows no progress.
        lines = dict.fromkeys(map(_remove_numbers, output.splitlines()))
        return compute_fingerprint(f"{self.is_error} {list(filter(None, lines))}")

    def has_same_result(self, other: "ToolCall") -> bool:
        return self.result_signature is not None and self.result_signature == other.result_signature

    def _parse_arguments(self) -> Json:
        return parse_object_or_empty(self._input_text.encode(errors="replace"))


def _remove_numbers(text: str) -> str:
    """Return the words of `text` that have no digit, without punctuation."""
    return " ".join(_WORD_PATTERN.findall(text))


def list_tool_calls(attributed_calls: Iterable[AttributedCall]) -> list[ToolCall]:
    """Return the tool calls in the replies of `attributed_calls`, with the results that those received."""
    attributed_calls = list(attributed_calls)
    results = {
        block.tool_id: block for attributed_call in attributed_calls for block in attributed_call.tool_results
    }
    return [
        ToolCall(block, results.get(block.tool_id))
        for attributed_call in attributed_calls
        for block in attributed_call.call.reply
        if block.type == "tool_use"
    ]
