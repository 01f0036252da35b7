"""Parse the query string of the current request. An invalid value is a 400 error that names it."""

from collections.abc import Sequence

from flask import abort, request

from ccproxy.errors import CcproxyError
from ccproxy.queries.filters import SessionFilter

_FILTER_NAMES = ("project", "since", "until", "timezone")
_MAX_DIGIT_COUNT = 18


def get_text(name: str) -> str | None:
    """Return the parameter `name`, or None if it is absent or blank, as a form sends an unused field."""
    text = request.args.get(name, "").strip()
    if "\0" in text:
        abort(400, f"`{name}` must not contain a NUL character.")
    return text or None


def get_filter_arguments() -> dict[str, str | None]:
    """Return the filter's parameters as text, for links and forms."""
    return {name: get_text(name) for name in _FILTER_NAMES}


def parse_filter() -> SessionFilter:
    try:
        return SessionFilter.parse(**get_filter_arguments())
    except CcproxyError as error:
        abort(400, f"{error}.")


def is_quota_requested() -> bool:
    return parse_choice("unit", ("usd", "quota"), "usd") == "quota"


def parse_choice[Default](name: str, choices: Sequence[str], default: Default) -> str | Default:
    text = get_text(name)
    if text is None:
        return default
    if text not in choices:
        abort(400, f"`{name}` must be one of {', '.join(choices)}, not {text!r}.")
    return text


def parse_integer[Default](name: str, default: Default) -> int | Default:
    text = get_text(name)
    if text is None:
        return default
    if not text.isdecimal() or len(text) > _MAX_DIGIT_COUNT:
        abort(400, f"`{name}` must be a non-negative integer, not {text!r}.")
    return int(text)
