"""Print `ccproxy show --call`: a whole request, one of its blocks, or its difference from the one before."""

from itertools import groupby

from rich.console import Console
from rich.text import Text

from ccproxy.schemas.call import BlockChange, CallDetail, CallDiff, RequestBlock
from ccproxy.views.formatting import format_count, to_single_line
from ccproxy.views.messages import call as messages
from ccproxy.views.messages import call_diff as diff_messages
from ccproxy.views.messages import labels
from ccproxy.views.terminal.layout import print_command, print_paragraph, print_section, print_verbatim
from ccproxy.views.truncation import truncate_end

_INDENT = 17
_MAX_DIFF_LINES = 20
_MAX_REMOVED_BLOCKS = 10
_LINE_PREFIXES = {"added": "+", "removed": "-"}
_CHANGE_STYLES = {"added": "green", "removed": "red", "changed": "yellow"}


def serialize_block(detail: CallDetail, block: RequestBlock) -> dict[str, object]:
    return {
        "schema": detail.schema,
        "session_id": detail.session_id,
        "call": detail.call.number,
        "block": block,
        "change": detail.diff.get_change(block.index) if detail.diff else None,
    }


class CallPrinter:
    def __init__(self, console: Console, detail: CallDetail, is_full: bool) -> None:
        """With `is_full`, no text is truncated."""
        self._console = console
        self._detail = detail
        self._is_full = is_full

    def print_call(self, command: str) -> None:
        """Print the diff if there is one, and else the request. `command` is the one that shows the call."""
        console = self._console
        detail = self._detail
        self._print_heading()
        if detail.diff:
            self._print_diff(detail.diff)
        else:
            self._print_request()
        console.line()
        for note in detail.notes:
            print_paragraph(console, note, "dim")
        if detail.blocks and not self._is_full:
            print_command(console, "Full text", f"{command} --block N (or --full)")
        if detail.previous_call and not detail.diff:
            print_command(console, f"Changes since call {detail.previous_call}", f"{command} --diff")

    def print_block(self, block: RequestBlock) -> None:
        """Print the full text of `block`, or all its changed lines if there is a diff that has them."""
        detail = self._detail
        print_paragraph(self._console, f"Block {block.index} of call {detail.call.number}", "bold")
        change = detail.diff.get_change(block.index) if detail.diff else None
        if change:
            self._print_change(change)
        else:
            self._print_block(block)

    def _print_heading(self) -> None:
        detail = self._detail
        facts = [f"Call {detail.call.number:,} of {detail.call_count:,}"]
        if detail.message:
            facts.append(f"message {detail.message}")
        if detail.call.agent_id:
            facts.append(f"subagent {to_single_line(detail.call.agent_id, 40)}")
        print_paragraph(self._console, " · ".join([*facts, *messages.list_call_facts(detail)]), "bold")
        print_paragraph(self._console, messages.summarize_call(detail))
        if cache_loss := messages.describe_cache_loss(detail):
            print_paragraph(self._console, cache_loss, "yellow")

    def _print_request(self) -> None:
        console = self._console
        detail = self._detail
        if detail.parameters:
            print_section(console, "Parameters")
        for name, value in detail.parameters.items():
            self._print_parameter(f"{name}: {messages.format_parameter_value(value)}")
        cache_starts = messages.describe_cache_starts(detail)
        for section, group in groupby(detail.blocks, lambda block: block.section):
            blocks = list(group)
            print_section(
                console, f"{messages.SECTION_TITLES[section]} · {messages.summarize_blocks(blocks)}"
            )
            for block in blocks:
                if block.index in cache_starts:
                    console.rule(cache_starts[block.index], align="left", style="cyan")
                self._print_block(block)
        if reconciliation := messages.describe_reconciliation(detail):
            console.line()
            print_paragraph(console, reconciliation)
        if detail.reply or detail.call.output_tokens:
            print_section(console, f"Reply · {messages.describe_reply(detail)}")
        for block in detail.reply:
            self._print_block(block)

    def _print_parameter(self, line: str) -> None:
        if self._is_full:
            print_verbatim(self._console, line.split("\n"))
        else:
            self._print_line(to_single_line(line), indent=2)

    def _print_line(self, line: str, style: str = "", indent: int = 0) -> None:
        text = Text(truncate_end(" " * indent + line, self._console.width).rstrip(), style)
        self._console.print(text, soft_wrap=True)

    def _print_block(self, block: RequestBlock, badge: str = "", includes_text: bool = True) -> None:
        words = (badge.upper(), messages.format_block_position(block), messages.format_block_label(block))
        index = f"({block.index})" if badge == "removed" else block.index
        line = f"{index:>5} {messages.format_token_sum([block]):>9}  {' '.join(filter(None, words))}"
        if includes_text and not (self._is_full and block.text):
            preview = to_single_line(block.text, self._console.width)
            line += f": {preview or messages.describe_missing_text(block)}"
        self._print_line(line, _CHANGE_STYLES.get(badge, ""))
        for note in messages.list_block_notes(block):
            self._print_line(note, "dim", _INDENT)
        for injection in block.injections:
            facts = messages.list_injection_facts(injection, self._detail.call.number)
            text = " · ".join([f"▸ injected {labels.format_injection_name(injection)}", *facts])
            print_paragraph(self._console, text, "yellow", _INDENT, 2)
        if includes_text and self._is_full and block.text:
            print_verbatim(self._console, block.text.split("\n"))
        if block.cache_control and badge != "removed":
            self._print_line(f"◆ {messages.format_breakpoint(block)}", "cyan", _INDENT)

    def _print_diff(self, diff: CallDiff) -> None:
        console = self._console
        detail = self._detail
        console.line()
        print_paragraph(console, diff_messages.summarize_diff(detail, diff))
        if breakpoints := diff_messages.describe_breakpoints(diff):
            print_paragraph(console, breakpoints, "dim")
        if diff.parameters:
            print_section(console, "Parameters")
        for parameter in diff.parameters:
            for sign, value in (("-", parameter.previous_value), ("+", parameter.value)):
                line = f"{sign} {parameter.name}: {messages.format_parameter_value(value)}"
                print_paragraph(console, line, indent=2, hanging_indent=2)
        difference = diff.first_difference
        for section, changes in diff_messages.group_changes(detail, diff.changes):
            print_section(console, messages.SECTION_TITLES[section])
            for kind, group in groupby(changes, lambda change: change.change):
                run = list(group)
                # A compaction removes the whole history.
                shown_changes = run[:_MAX_REMOVED_BLOCKS] if kind == "removed" and not self._is_full else run
                for change in shown_changes:
                    if difference and change is diff.changes[difference.change_index]:
                        console.rule(f"First difference ({difference.basis})", align="left", style="red")
                    self._print_change(change)
                if omitted_count := len(run) - len(shown_changes):
                    omitted_blocks = format_count(omitted_count, "more removed block")
                    self._print_line(f"… {omitted_blocks}: add --full", "dim", _INDENT)

    def _print_change(self, change: BlockChange) -> None:
        if change.change == "unchanged":
            self._print_line(
                f"… {diff_messages.describe_unchanged_run(self._detail, change)}", "dim", _INDENT
            )
            return
        block = diff_messages.get_changed_block(self._detail, change)
        self._print_block(block, change.change, includes_text=not change.lines)
        if description := diff_messages.describe_change(change):
            print_paragraph(self._console, description, "dim", _INDENT)
        lines = change.lines if self._is_full else change.lines[:_MAX_DIFF_LINES]
        max_length = None if self._is_full else self._console.width - 4
        texts = [
            f"{_LINE_PREFIXES.get(line.change, ' ')} {diff_messages.format_diff_line(line, max_length)}"
            for line in lines
        ]
        print_verbatim(self._console, texts, is_diff=True)
        if omitted_count := len(change.lines) - len(lines):
            omitted_lines = format_count(omitted_count, "more line")
            self._print_line(f"… {omitted_lines}: add --block {block.index}", "dim", 4)
