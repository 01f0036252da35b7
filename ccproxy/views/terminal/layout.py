"""Layout primitives of the terminal views. Captured text is passed as `Text`, never as markup."""

import sys
from collections.abc import Iterable, Sequence
from itertools import chain, repeat

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ccproxy.formats.escaping import escape_control_characters
from ccproxy.views.formatting import to_single_line
from ccproxy.views.suggested_commands import add_example_flag
from ccproxy.views.truncation import truncate_names

type Cell = str | tuple[str, str]

COLUMN_GAP = "  "


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise instead of exiting with 1 as Rich does: a reader such as `head` may close early."""
        self.quiet = True
        raise BrokenPipeError


def create_console() -> Console:
    """Create a console on stdout. Rich disables colour for NO_COLOR and for pipes."""
    return _Console(file=sys.stdout, markup=False, highlight=False, emoji=False)


def wrap_paragraph(console: Console, text: str, indent: int = 0, hanging_indent: int = 0) -> str:
    """Return `text` wrapped, with no trailing spaces. `hanging_indent` is added after the first line."""
    lines = Text(escape_control_characters(add_example_flag(text))).wrap(
        console, max(20, console.width - indent - hanging_indent)
    )
    margins = (" " * (indent + (hanging_indent if index else 0)) for index in range(len(lines)))
    return "\n".join(margin + line.plain.rstrip() for margin, line in zip(margins, lines, strict=True))


def print_paragraph(
    console: Console, text: str, style: str = "", indent: int = 0, hanging_indent: int = 0
) -> None:
    console.print(Text(wrap_paragraph(console, text, indent, hanging_indent), style), soft_wrap=True)


def print_command(console: Console, label: str, line: str) -> None:
    """Print a labelled command line without wrapping, so that it can be copied."""
    console.print(f"{label}: {to_single_line(add_example_flag(line), 4000)}", soft_wrap=True)


def print_section(console: Console, title: str) -> None:
    console.line()
    print_paragraph(console, title, "bold")


def print_verbatim(console: Console, lines: Iterable[str], indent: int = 2, is_diff: bool = False) -> None:
    """Print captured lines without wrapping, so that they can be copied."""
    text = Text()
    for line in lines:
        style = {"+": "green", "-": "red"}.get(line[:1], "") if is_diff else ""
        text.append(
            (" " * indent + escape_control_characters(line.removesuffix("\r"))).rstrip() + "\n", style
        )
    console.print(text, soft_wrap=True, end="")


def _to_styled_cell(cell: Cell) -> tuple[str, str]:
    return (cell, "") if isinstance(cell, str) else cell


def get_column_widths(headers: Sequence[str], rows: Sequence[Sequence[Cell]]) -> list[int]:
    grid = [[header.removeprefix(">") for header in headers], *rows]
    columns = zip(*grid, strict=True)
    return [
        max(cell_len(cell if isinstance(cell, str) else cell[0]) for cell in column) for column in columns
    ]


def print_table(
    console: Console,
    headers: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    shrink: int = -1,
    detail_lines: Sequence[Sequence[Cell]] = (),
) -> None:
    """Print a table. A header that starts with > is right-aligned.

    The column with index `shrink` is truncated to fit the terminal. `detail_lines` has, for each row,
    full-width lines to print under it. Rich's own table takes a millisecond per row, which is too slow for a
    thousand sessions.
    """
    grid = [[(header.removeprefix(">"), "bold") for header in headers]]
    grid += [list(map(_to_styled_cell, row)) for row in rows]
    widths = get_column_widths(headers, rows)
    overflow = max(0, sum(widths) + len(COLUMN_GAP) * (len(widths) - 1) - console.width)
    widths[shrink] = max(8, widths[shrink] - overflow)
    for row, label in zip(
        grid, truncate_names([row[shrink][0] for row in grid], widths[shrink]), strict=True
    ):
        row[shrink] = (label, row[shrink][1])
    text = Text()
    for row, lines in zip(grid, chain([()], detail_lines, repeat(())), strict=False):
        last_column = max((column for column, (value, _) in enumerate(row) if value), default=0)
        for column, (value, style) in enumerate(row[: last_column + 1]):
            padding = " " * (widths[column] - cell_len(value))
            if headers[column].startswith(">"):
                value = padding + value
            elif column < last_column:
                value += padding
            text.append(COLUMN_GAP + value if column else value, style if console.color_system else "")
        text.append("\n")
        for line, style in map(_to_styled_cell, lines):
            text.append(f"{line}\n", style)
    if console.color_system:
        console.print(text, soft_wrap=True, end="")
    else:
        console.file.write(text.plain)
