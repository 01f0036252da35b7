"""The link targets of a page: URLs if it is served, and None in an offline file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

type QueryValue = str | int | list[str] | None


@dataclass(frozen=True)
class Links:
    # The path and the query of the current request. An offline page has no path.
    path: str | None = None
    query: Mapping[str, QueryValue] = field(default_factory=dict)

    @property
    def is_served(self) -> bool:
        return self.path is not None

    @property
    def unit(self) -> str | None:
        """The `unit` parameter, unless it is the default."""
        return "quota" if self.query.get("unit") == "quota" else None

    def get_current_url(self, **changes: QueryValue) -> str | None:
        """Return this page's URL with `changes`. None removes a parameter, and `page` is reset by default."""
        return self._build_url(self.path or "", {**self.query, "page": None, **changes})

    def get_history_url(self, **query: QueryValue) -> str | None:
        return self._build_url("/history", query)

    def get_sessions_url(self, **query: QueryValue) -> str | None:
        return self._build_url("/sessions", query)

    def get_session_url(self, session_id: str, **query: QueryValue) -> str | None:
        return self._build_session_url([session_id], query)

    def get_message_url(self, session_id: str, index: int, **query: QueryValue) -> str | None:
        return self._build_session_url([session_id, "message", index], query)

    def get_agent_url(self, session_id: str, agent_id: str, **query: QueryValue) -> str | None:
        return self._build_session_url([session_id, "agent", agent_id], query)

    def get_call_url(self, session_id: str, index: int, **query: QueryValue) -> str | None:
        return self._build_session_url([session_id, "call", index], query)

    def get_block_url(self, session_id: str, call: int, index: int, **query: QueryValue) -> str | None:
        return self._build_session_url([session_id, "call", call, "block", index], query)

    def get_file_url(self, session_id: str, path: str, **query: QueryValue) -> str | None:
        return self._build_session_url([session_id, "file"], {"path": path, **query})

    def _build_session_url(self, segments: list[str | int], query: Mapping[str, QueryValue]) -> str | None:
        """The views of a session keep the current page's unit."""
        path = "/".join(quote(str(segment), safe="", errors="replace") for segment in segments)
        return self._build_url(f"/session/{path}", {"unit": self.unit, **query})

    def _build_url(self, path: str, query: Mapping[str, QueryValue]) -> str | None:
        if not self.is_served:
            return None
        parameters = {name: value for name, value in query.items() if value not in (None, "")}
        query_string = urlencode(parameters, doseq=True, errors="replace")
        return f"{path}?{query_string}" if query_string else path


OFFLINE_LINKS = Links()
