"""What the templates of a session's views share: lookups, link targets and pagination."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import groupby

from ccproxy.schemas.detail import find_messages_with_missing_calls
from ccproxy.schemas.session import Injection, Report
from ccproxy.views.call_formatting import get_estimate_flags
from ccproxy.views.formatting import UNKNOWN, get_unique_path_suffixes
from ccproxy.views.html.document import render_page
from ccproxy.views.html.injection_texts import InjectionTexts
from ccproxy.views.html.links import Links
from ccproxy.views.html.pagination import Page, paginate_items
from ccproxy.views.html.view_options import PAGE_SIZES, ViewOptions
from ccproxy.views.messages import detail, files, labels, refusals, triggers

_ASSETS = ("page.css", "session.css", "shared.js", "fragment_state.js", "session.js")
_MAX_SERVED_TEXT_CHARACTERS = 20_000


class SessionView:
    """Each `get_*_url` returns a URL if the page is served, and a fragment of the offline page otherwise."""

    def __init__(self, report: Report, links: Links, options: ViewOptions) -> None:
        self.report = report
        self.links = links
        self.options = options
        self.texts = InjectionTexts()
        self.misses = {miss.call: miss for miss in report.cache_misses}
        self.agents = {agent.agent_id: agent for agent in report.agents}
        self.incomplete_indexes = find_messages_with_missing_calls(report)
        self.subject_files = labels.get_subject_file_names(report.injections())
        self.file_names = get_unique_path_suffixes(file.key for file in report.files)
        self._session_id = report.session_id
        self._agent_anchors = {agent_id: f"agent-{index}" for index, agent_id in enumerate(self.agents, 1)}
        self._file_anchors = {file.key: f"file-{index}" for index, file in enumerate(report.files, 1)}
        self._estimate_flags = get_estimate_flags(report.messages)

    def render_page(self, template: str, title: str, **values: object) -> str:
        return render_page(
            template,
            (*_ASSETS, "refresh.js") if self.links.is_served else _ASSETS,
            self.links,
            title=title,
            command="report",
            is_redacted=self.report.redacted,
            page_version=self.options.session_version,
            view=self,
            quote_argument=shlex.quote,
            report=self.report,
            detail_messages=detail,
            file_messages=files,
            refusal_messages=refusals,
            trigger_messages=triggers,
            **values,
        )

    def list_breadcrumbs(self) -> list[tuple[str, str | None]]:
        """Return the path to this session, for a view below it."""
        return [
            ("Sessions", self.links.get_sessions_url(unit=self.links.unit)),
            (f"Session {self._session_id[:8]}", self.links.get_session_url(self._session_id)),
        ]

    @cached_property
    def message_indexes(self) -> dict[int, int]:
        """By call number."""
        return {call.number: message.index for message in self.report.messages for call in message.calls}

    @cached_property
    def injection_counts(self) -> Counter[int]:
        """By call number."""
        return Counter(injection.call for injection in self.report.injections())

    @cached_property
    def diff_keys(self) -> dict[tuple[int, int], str]:
        """The key of each diff's file, by the diff's call and entry."""
        return {
            (event.call, event.entry): file.key
            for file in self.report.files
            for event in file.events
            if event.type == "injection"
        }

    @cached_property
    def _file_keys(self) -> dict[str, str]:
        aliases = {alias: file.key for file in self.report.files for alias in file.aliases}
        return aliases | {key: key for key in self._file_anchors}

    def is_estimated(self, message_index: int) -> bool:
        """Return whether the message's calls paid for an estimated injection, new or resent."""
        return self._estimate_flags[message_index - 1]

    def get_agent_anchor(self, agent_id: str) -> str:
        return self._agent_anchors[agent_id]

    def get_file_anchor(self, key: str) -> str:
        return self._file_anchors[key]

    def get_message_url(self, index: int) -> str | None:
        if not 0 < index <= len(self.report.messages):
            return None
        return self.links.get_message_url(self._session_id, index) or f"#message-{index}"

    def get_call_url(self, number: int) -> str | None:
        """Offline, a call that was copied from another session has no row."""
        anchor = f"#call-{number}" if number in self.message_indexes else None
        return self.links.get_call_url(self._session_id, number) or anchor

    def get_agent_url(self, agent_id: str) -> str | None:
        if agent_id not in self.agents:
            return None
        return self.links.get_agent_url(self._session_id, agent_id) or f"#{self._agent_anchors[agent_id]}"

    def get_file_url(self, path: str | None) -> str | None:
        """Return None unless `path` is the key of a tracked file, or one of its aliases."""
        if not (key := self._file_keys.get(path or "")):
            return None
        return self.links.get_file_url(self._session_id, key) or f"#{self._file_anchors[key]}"

    def get_miss_url(self, call: int) -> str:
        url = self.links.get_message_url(self._session_id, self.misses[call].message, call=call)
        return f"{url or ''}#miss-{call}"

    def get_injection_url(self, call: int, entry: int) -> str | None:
        if call not in self.message_indexes:
            return None
        url = self.links.get_message_url(self._session_id, self.message_indexes[call], call=call, entry=entry)
        return f"{url or ''}#injection-{call}-{entry}"

    def get_diff_url(self, call: int, entry: int) -> str:
        url = self.links.get_file_url(self._session_id, self.diff_keys[call, entry], call=call, entry=entry)
        return f"{url or ''}#diff-{call}-{entry}"

    def get_day_url(self, timestamp: float) -> str | None:
        day = self.format_time(timestamp, "%Y-%m-%d")
        return self.links.get_history_url(since=day, until=day, unit=self.links.unit)

    def paginate[Item](
        self, items: Sequence[Item], parameter: str, is_target: Callable[[Item], bool] = lambda _: False
    ) -> Page[Item]:
        """Return the page that `parameter` selects, or else the target's. Offline, a page has all items."""
        if not self.links.is_served:
            return paginate_items(items, 1, max(1, len(items)))
        page_size = PAGE_SIZES[parameter]
        number = self.options.page_numbers.get(parameter)
        if number is None:
            target_index = next((index for index, item in enumerate(items) if is_target(item)), 0)
            number = target_index // page_size + 1
        return paginate_items(items, number, page_size)

    def truncate_text(self, text: str, text_id: str) -> str:
        """Return the part of `text` that the page includes."""
        is_complete = not self.links.is_served or text_id == self.options.full_text_id
        return text if is_complete else text[:_MAX_SERVED_TEXT_CHARACTERS]

    @staticmethod
    def list_entries(injections: Iterable[Injection]) -> list[tuple[int, Injection]]:
        """Return each injection with its index among those of its call."""
        groups = groupby(injections, lambda injection: injection.call)
        return [entry for _, group in groups for entry in enumerate(group)]

    @staticmethod
    def format_time(timestamp: float, pattern: str) -> str:
        try:
            return datetime.fromtimestamp(timestamp).astimezone().strftime(pattern)
        except (ValueError, OverflowError, OSError):
            return UNKNOWN
