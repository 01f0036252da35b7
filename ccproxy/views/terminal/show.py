"""Print `ccproxy show`: the injected text of one message."""

from typing import Any

import msgspec
from rich.console import Console

from ccproxy.analysis.injections.listings import parse_diff_lines
from ccproxy.schemas.session import Injection, Message, Report
from ccproxy.views import call_formatting
from ccproxy.views.formatting import format_cost, format_count, format_number, format_usd, to_single_line
from ccproxy.views.messages import labels
from ccproxy.views.terminal.layout import print_paragraph, print_section, print_table, print_verbatim


def serialize_message(report: Report, message: Message) -> dict[str, Any]:
    serialized: dict[str, Any] = msgspec.to_builtins(message)
    for injection in serialized["injections"]:
        if injection["kind"] == "file_change":
            injection["lines"] = [
                {"number": line_number, "text": text}
                for line_number, text in parse_diff_lines(injection["text"])
            ]
    return {
        "schema": report.schema,
        "session_id": report.session_id,
        "transcript": report.transcript,
        **serialized,
    }


def print_message(console: Console, report: Report, message: Message) -> None:
    print_paragraph(console, labels.format_heading(report), "bold")
    is_estimate = call_formatting.get_estimate_flags(report.messages)[message.index - 1]
    line = f" (transcript line {message.transcript_line})" if message.transcript_line else ""
    print_paragraph(
        console, f"Message {message.index} of {len(report.messages)}{line}: {to_single_line(message.prompt)}"
    )
    print_paragraph(
        console,
        f"Tokens: {format_number(message.typed_tokens)} typed · "
        f"{format_number(message.injected_tokens, message.estimated)} injected · "
        f"{format_number(message.carried_tokens, is_estimate)} resent. "
        f"Its {format_count(len(message.calls), 'call')} cost "
        f"{format_cost(message.cost_usd, message.is_lower_bound)}, "
        f"of which {format_usd(message.injected_cost_usd, is_estimate)} for injections.",
    )
    files = labels.get_subject_file_names(report.injections())
    for injection in message.injections:
        _print_injection(console, injection, labels.format_injection_name(injection, files))
    console.line()
    if message.injected_tokens == 0:
        print_paragraph(console, "Nothing was injected with this message.")
    for note in report.notes:
        print_paragraph(console, note, "dim")
    if report.transcript:
        console.print(f"Transcript: {to_single_line(report.transcript, 1000)}", style="dim", soft_wrap=True)


def _print_injection(console: Console, injection: Injection, name: str) -> None:
    tokens = f"{format_number(injection.tokens, injection.estimated)} tokens"
    print_section(console, " · ".join([name, tokens, "repeat" if injection.repeat else "new"]))
    details = [f"call {injection.call}"]
    if injection.agent_id:
        details.append(f"subagent {to_single_line(injection.agent_id)}")
    if attribution := labels.format_added_by(injection.added_by):
        details.append(attribution)
    details += [labels.format_transcript_location(injection), labels.format_lifetime_cost(injection)]
    print_paragraph(console, " · ".join(details), "dim")
    if injection.text:
        print_verbatim(console, injection.text.strip("\n").split("\n"))
    else:
        print_paragraph(console, call_formatting.describe_missing_text(injection), indent=2)
    if injection.skills:
        console.line()
        skills = sorted(injection.skills, key=lambda skill: -skill.tokens)
        rows = [
            [
                format_number(skill.tokens),
                "yes" if skill.used else "no",
                to_single_line(skill.name),
                labels.format_injection_source(skill.added_by),
            ]
            for skill in skills
        ]
        print_table(console, (">tokens", "used", "skill", "added by"), rows, shrink=2)
