"""The state of a served session view: its version, unit, sort order, zoom, pages and link target."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ccproxy.schemas.quota_use import Unit

# By the query parameter that holds the page number.
PAGE_SIZES = {
    "page": 50,
    "agent_page": 30,
    "call_page": 100,
    "edited_page": 100,
    "event_page": 100,
    "file_page": 15,
    "injection_page": 30,
    "miss_page": 15,
    "quota_page": 30,
    "tool_page": 100,
}


@dataclass(frozen=True)
class ViewOptions:
    # The page sends this version in its refresh requests. An offline page has none.
    session_version: str | None = None
    unit: Unit = "usd"
    sort: str = "index"
    is_descending: bool = False
    # The numbers of the first and the last call in the chart.
    first_call: int | None = None
    last_call: int | None = None
    page_numbers: Mapping[str, int] = field(default_factory=dict)
    # A list without a page number opens at the page that has this call, its injection, or its cache miss.
    target_call: int | None = None
    target_entry: int | None = None
    # The id of the one text that is not truncated.
    full_text_id: str | None = None


DEFAULT_OPTIONS = ViewOptions()
