"""Render the injections' texts for the page. Each is written once, however often it was injected."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import PurePosixPath

from markupsafe import Markup, escape
from msgspec import Struct
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import Token
from pygments.util import ClassNotFound

from ccproxy.analysis.injections.listings import parse_diff_lines
from ccproxy.formats.escaping import escape_control_characters
from ccproxy.paths import get_basename
from ccproxy.schemas.session import Injection

# Highlighting is by far the slowest step. Above these character counts, a diff only gets line numbers.
_MAX_HIGHLIGHTED_PER_PAGE = 300_000
_MAX_HIGHLIGHTED_PER_DIFF = 40_000
_CSS_CLASSES = {Token.Comment: "c", Token.Keyword: "k", Token.String: "s", Token.Number: "s"}


class TextReference(Struct):
    number: int
    is_first: bool


class InjectionTexts:
    def __init__(self) -> None:
        self._text_numbers: dict[object, int] = {}
        self._highlight_budget = _MAX_HIGHLIGHTED_PER_PAGE

    def register_text(self, injection: Injection) -> TextReference:
        """Return the number of the injection's text, and whether this is its first occurrence."""
        key = (injection.kind, injection.text)
        is_first = key not in self._text_numbers
        return TextReference(self._text_numbers.setdefault(key, len(self._text_numbers)), is_first)

    def render_diff(self, text: str, path: str | None) -> Markup:
        """Render the client's wrapper text, and each run of numbered lines in it as highlighted code."""
        lines = escape_control_characters(text.replace("\r\n", "\n").strip("\n")).split("\n")
        lexer = None
        if len(text) <= min(_MAX_HIGHLIGHTED_PER_DIFF, self._highlight_budget):
            self._highlight_budget -= len(text)
            lexer = _get_lexer(PurePosixPath(get_basename(path)).suffix)
        fragments = []
        for is_code, run in groupby(lines, lambda line: bool(parse_diff_lines(line))):
            if is_code:
                numbers, code = zip(*parse_diff_lines("\n".join(run)), strict=True)
                gutter = "\n".join(map(str, numbers))
                body = "".join(_highlight_code("\n".join(code), lexer))
                fragments.append(
                    f'<div class="hunk"><pre>{gutter}</pre><pre tabindex="0">\n{body}</pre></div>'
                )
            else:
                fragments.append(f'<pre class="wrapper-text">\n{escape("\n".join(run))}</pre>')
        return Markup("".join(fragments))


@cache
def _get_lexer(suffix: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(f"file{suffix}")
    except ClassNotFound:
        return None


def _highlight_code(code: str, lexer: Lexer | None) -> Iterator[str]:
    tokens = (
        [(token_type, text) for _, token_type, text in lexer.get_tokens_unprocessed(code + "\n")]
        if lexer
        else []
    )
    # A lexer that changes the text would falsify the evidence.
    if "".join(text for _, text in tokens) != code + "\n":
        yield escape(code)
        return
    for css_class, run in groupby(tokens, lambda token: _get_css_class(token[0])):
        text = escape("".join(text for _, text in run))
        yield f'<span class="{css_class}">{text}</span>' if css_class else text


@cache
def _get_css_class(token_type: tuple[str, ...]) -> str:
    return next(
        (css_class for parent, css_class in _CSS_CLASSES.items() if token_type[: len(parent)] == parent), ""
    )
