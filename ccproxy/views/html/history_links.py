"""The links between the History and Sessions views, which keep each other's filters."""

from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo

from ccproxy.index.rollups import SLOT_SECONDS
from ccproxy.views.formatting import get_unique_path_suffixes
from ccproxy.views.html.links import OFFLINE_LINKS, Links, QueryValue

_FILTER_NAMES = ("since", "until", "project", "timezone", "unit", "by", "group", "part")


@dataclass(frozen=True)
class HistoryLinks:
    links: Links = OFFLINE_LINKS
    timezone: tzinfo | None = None
    # The choices of the filter form.
    projects: tuple[str, ...] = ()

    def get_parameter(self, name: str) -> str:
        value = self.links.query.get(name) or ""
        return str(value[0] if isinstance(value, list) else value).strip()

    def get_filters(self) -> dict[str, str]:
        return {name: value for name in _FILTER_NAMES if (value := self.get_parameter(name))}

    @property
    def is_filtered(self) -> bool:
        return bool(self.get_filters() or self.get_parameter("q"))

    def get_project_names(self) -> dict[str, str]:
        """Return a short name for each project, and for the filter's value if that is not one of them."""
        names = get_unique_path_suffixes(self.projects)
        if selected := self.get_parameter("project"):
            names.setdefault(selected, selected)
        return names

    def get_history_url(self, **changes: QueryValue) -> str | None:
        return self.links.get_history_url(
            **{**self.get_filters(), **self._get_own_state("/history"), **changes}
        )

    def get_sessions_url(self, **changes: QueryValue) -> str | None:
        return self.links.get_sessions_url(
            **{**self.get_filters(), **self._get_own_state("/sessions"), **changes}
        )

    def get_own_url(self, **changes: QueryValue) -> str | None:
        """Return the URL of the current view, on its first page."""
        get_url = self.get_sessions_url if self.links.path == "/sessions" else self.get_history_url
        return get_url(**changes)

    def get_period_url(self, period: str, name: str) -> str | None:
        """Return the History URL of the hour, day, week or month `name`."""
        changes: dict[str, QueryValue] = {"by": None} if self.get_parameter("by") == period else {}
        if period == "hour":
            end = datetime.fromisoformat(name) + timedelta(hours=1)
            return self.get_history_url(since=name, until=end.isoformat(timespec="minutes"), **changes)
        first_day = date.fromisoformat(f"{name}-01" if period == "month" else name)
        day_counts = {"day": 1, "week": 7, "month": monthrange(first_day.year, first_day.month)[1]}
        last_day = first_day + timedelta(days=day_counts[period] - 1)
        return self.get_history_url(since=str(first_day), until=str(last_day), **changes)

    def get_window_filters(self, start: float, end: float) -> dict[str, QueryValue]:
        """Return the filters of a quota window. Its end is rounded up, so that its last call is included."""
        rounded_end = end + -end % SLOT_SECONDS
        return {"since": self._format_bound(start), "until": self._format_bound(rounded_end), "unit": "quota"}

    def format_time(self, timestamp: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
        return datetime.fromtimestamp(timestamp, self.timezone).strftime(pattern)

    def _format_bound(self, timestamp: float) -> str:
        local_time = datetime.fromtimestamp(timestamp, self.timezone)
        # In the hour that a clock change repeats, only the offset makes it unambiguous.
        if local_time.fold:
            local_time = local_time.astimezone(self.timezone)
        else:
            local_time = local_time.replace(tzinfo=None)
        return local_time.isoformat(timespec="minutes")

    def _get_own_state(self, path: str) -> dict[str, str]:
        """Return the parameters that have a meaning only in the current view, if that is at `path`."""
        names = ("q", "sort", "weight") if self.links.path == path else ()
        return {name: self.get_parameter(name) for name in names}
