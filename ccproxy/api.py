"""The Python API: capture an Agent SDK program's calls, and get a session's report.

from ccproxy.api import capture

with capture() as proxy:
    ...  # run the SDK with ClaudeAgentOptions(env=proxy.env)
    print(proxy.report().totals.injected_tokens)
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from ccproxy.api_capture import Capture, capture
from ccproxy.errors import CcproxyError
from ccproxy.paths import get_data_directory
from ccproxy.queries.observer import QueryObserver

# Each function imports what it needs, so that no caller pays for the proxy or the analysis unless it runs.
if TYPE_CHECKING:
    from datetime import date, tzinfo

    from ccproxy.queries.history import IndexedHistory
    from ccproxy.queries.session_report import SessionReportQuery
    from ccproxy.schemas.advice import Advice
    from ccproxy.schemas.call import CallDetail
    from ccproxy.schemas.compare import Comparison
    from ccproxy.schemas.detail import Detail
    from ccproxy.schemas.profile import Profile
    from ccproxy.schemas.quota import Quota
    from ccproxy.schemas.quota_use import Unit
    from ccproxy.schemas.session import Report
    from ccproxy.schemas.startup import Startup
    from ccproxy.schemas.stats import SessionRow, Stats
    from ccproxy.sessions.detail_inputs import DetailInputs
    from ccproxy.sessions.session_repository import LoadedReport

__all__ = [
    "Advice",
    "CallDetail",
    "Capture",
    "CcproxyError",
    "Comparison",
    "Detail",
    "Profile",
    "QueryObserver",
    "Quota",
    "Report",
    "SessionRow",
    "Startup",
    "Stats",
    "advise",
    "capture",
    "compare",
    "profile",
    "quota",
    "record_rate_limit_event",
    "report",
    "sessions",
    "show",
    "startup",
    "stats",
]

_RESULT_TYPE_MODULES = {
    "Advice": "advice",
    "CallDetail": "call",
    "Comparison": "compare",
    "Detail": "detail",
    "Profile": "profile",
    "Quota": "quota",
    "Report": "session",
    "SessionRow": "stats",
    "Startup": "startup",
    "Stats": "stats",
}


def __getattr__(name: str) -> object:
    if name not in _RESULT_TYPE_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"ccproxy.schemas.{_RESULT_TYPE_MODULES[name]}"), name)


def _load_history(observer: QueryObserver | None) -> IndexedHistory:
    from ccproxy.queries.history import IndexedHistory
    from ccproxy.sessions.catalog import SessionCatalog

    return IndexedHistory(SessionCatalog(get_data_directory()), observer)


def _validate_unit(unit: Unit | None) -> None:
    if unit not in (None, "usd", "quota"):
        raise CcproxyError(f"unit must be usd or quota, not {unit!r}.")


def _create_report_query(
    session: str | os.PathLike[str] | None, tokenizer: str, unit: Unit | None = None
) -> SessionReportQuery:
    from ccproxy.queries.session_report import SessionReportQuery
    from ccproxy.sessions.catalog import SessionCatalog

    session_ref = None if session is None else os.fspath(session)
    return SessionReportQuery(SessionCatalog(get_data_directory()), session_ref, tokenizer, unit)


def load_report_for_page(
    session_ref: str | None, tokenizer: str, unit: Unit | None
) -> tuple[LoadedReport, DetailInputs | None]:
    """Return the result of `report` with what its details need. Not part of the public API."""
    from ccproxy.views.messages.reports import add_messages

    loaded, inputs = _create_report_query(session_ref, tokenizer, unit).load_report_for_details()
    add_messages(loaded.report)
    return loaded, inputs


@overload
def report(
    session: str | os.PathLike[str] | None = None, *, tokenizer: str = "ctok", unit: Unit | None = None
) -> Report: ...


@overload
def report(
    session: str | os.PathLike[str] | None = None,
    *,
    message: int | None = None,
    agent: str | None = None,
    tokenizer: str = "ctok",
    unit: Unit | None = None,
) -> Detail: ...


def report(
    session: str | os.PathLike[str] | None = None,
    *,
    message: int | None = None,
    agent: str | None = None,
    tokenizer: str = "ctok",
    unit: Unit | None = None,
) -> Report | Detail:
    """Return the report that `ccproxy report` prints.

    `session` is an id, an id's prefix, or the path of a transcript or export. By default it is the
    current project's latest session. With `message` (an index) or `agent` (an id or its prefix), return
    the `Detail` of that one. The `unit` "quota" adds the quota fields.
    Raises CcproxyError if there is no such session, message or agent.
    """
    from ccproxy.views.messages.reports import add_detail_messages, add_messages

    _validate_unit(unit)
    query = _create_report_query(session, tokenizer, unit)
    if message is None and agent is None:
        return add_messages(query.load_report())
    return add_detail_messages(*query.load_detail(message, agent))


def show(
    session: str | os.PathLike[str] | None = None, *, call: int, diff: bool = False, tokenizer: str = "ctok"
) -> CallDetail:
    """Return what `ccproxy show --call` prints: the whole request of the call whose `number` is `call`.

    `session` is as in `report`. `diff` adds the difference from the conversation's previous call.
    Raises CcproxyError if there is no such session or call.
    """
    from ccproxy.queries.call_detail import build_call_detail
    from ccproxy.views.messages.call import add_call_messages

    loaded = _create_report_query(session, tokenizer).analyze_session()
    return add_call_messages(build_call_detail(loaded, call, diff))


def record_rate_limit_event(message: object, *, account_uuid: str | None = None) -> bool:
    """Store the quota readings of the Agent SDK's `rate_limit_event`, and return whether it did.

    `message` is the SDK's object or its parsed JSON. Any other message is ignored, and a storage fault is
    only logged. `account_uuid` separates the accounts of a program that uses several; its hash is stored.
    """
    from ccproxy.formats.quota_headers import hash_account
    from ccproxy.formats.rate_limit_reports import parse_sdk_message
    from ccproxy.store.faults import print_notice_once
    from ccproxy.store.quota_recorder import record_report

    if not (rate_limits := parse_sdk_message(message)):
        return False
    try:
        record_report(get_data_directory(), rate_limits, hash_account(account_uuid) if account_uuid else "")
    except CcproxyError as error:
        print_notice_once(f"Quota readings are not stored. {error}")
        return False
    return True


def stats(
    *,
    project: str | os.PathLike[str] | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    timezone: tzinfo | str | None = None,
    by: str = "model",
    injections: bool = False,
    observer: QueryObserver | None = None,
) -> Stats:
    """Return the totals and distributions that `ccproxy stats` prints.

    `since` and `until` take a date, a datetime, or text such as "2026-12-31T20:00", "today" or "5h".
    `observer` receives progress and notices. The other arguments are that command's options.
    Raises CcproxyError for one that is not valid.
    """
    from ccproxy.queries.filters import SessionFilter
    from ccproxy.queries.grouping import Query
    from ccproxy.queries.stats import compute_stats

    query = Query(SessionFilter.parse(project, since, until, timezone), by)
    return compute_stats(_load_history(observer), query, injections)


def sessions(
    *,
    project: str | os.PathLike[str] | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    timezone: tzinfo | str | None = None,
    sort: Literal["time", "cost"] = "time",
    search: str | None = None,
    observer: QueryObserver | None = None,
) -> list[SessionRow]:
    """Return the rows that `ccproxy sessions` prints, the latest or the most expensive first.

    The filters are those of `stats`. A row's calls and cost are those of the time range.
    `search` selects the sessions that have this text or glob in a prompt, a file path or a shell command.
    """
    from ccproxy.queries.filters import SessionFilter
    from ccproxy.queries.session_list import list_sessions

    session_filter = SessionFilter.parse(project, since, until, timezone)
    return list_sessions(_load_history(observer), session_filter, sort, search)


def profile(
    session: str | os.PathLike[str] | None = None,
    *,
    project: str | os.PathLike[str] | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    timezone: tzinfo | str | None = None,
    by: str | None = None,
    message: int | None = None,
    agent: str | None = None,
    unit: Unit | None = None,
    observer: QueryObserver | None = None,
    max_detailed_periods: int | None = None,
) -> Profile:
    """Return the tree that `ccproxy profile` prints: of one session, or by default of all history.

    The filters and groups are those of `stats`. If `by` divides all history into more than
    `max_detailed_periods` periods, each has only its top-level categories, which is faster.
    `message` and `agent` select calls as in `report`, whose default session then applies.
    The `unit` "quota" adds the quota fields, and orders the tree by them.
    Raises CcproxyError for an argument that is not valid.
    """
    from ccproxy.queries.filters import SessionFilter
    from ccproxy.queries.grouping import Query
    from ccproxy.queries.history import load_named_session
    from ccproxy.queries.profile import profile_history, profile_session

    query = Query(SessionFilter.parse(project, since, until, timezone), by)
    _validate_unit(unit)
    has_selection = message is not None or agent is not None
    if session is None and not has_selection:
        history = _load_history(observer)
        if unit != "quota":
            return profile_history(history, query, max_detailed_periods)
        from ccproxy.queries.quota_unit import load_history_unit

        return profile_history(history, query, max_detailed_periods, load_history_unit(history))
    from ccproxy.queries.selection import select_calls
    from ccproxy.queries.selection_profile import profile_selection
    from ccproxy.queries.session_quota import load_session_unit

    session_ref = None if session is None else os.fspath(session)
    loaded = load_named_session(session_ref, get_data_directory(), query.filter, observer)
    selection = select_calls(loaded, message, agent) if has_selection else None
    calls = selection.calls if selection else loaded.report.calls()
    quota_unit = load_session_unit(loaded, calls, query.filter) if unit == "quota" else None
    if selection:
        return profile_selection(loaded, query, selection, quota_unit)
    return profile_session(loaded, query, quota_unit)


def quota(*, history: bool = False, observer: QueryObserver | None = None) -> Quota:
    """Return what `ccproxy quota` prints: a subscription's open windows, or with `history` all of them."""
    from ccproxy.queries.quota import compute_quota
    from ccproxy.views.messages.quota import add_quota_messages

    return add_quota_messages(compute_quota(_load_history(observer), history))


def startup(
    client: Sequence[str] = ("claude",),
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    mode: Literal["interactive", "sdk"] = "interactive",
    levers: Literal["default", "all", "none"] | Sequence[str] = "default",
    upgrade: Sequence[str] | None = None,
) -> Startup:
    """Return what `ccproxy startup` prints. It starts your hooks and MCP servers, and a trusted project's.

    `client` and `upgrade` are command lines, and `env` is added to this process's variables.
    `levers` can be a list of ids, which are then also measured together. It changes no file.
    """
    from ccproxy.startup.client_config import read_client_config
    from ccproxy.startup.measure import measure_startup

    variables = {**os.environ, **(env or {})}
    project = Path(cwd or Path.cwd())
    client_config = read_client_config(client, variables, project, mode)
    upgrade_config = read_client_config(upgrade, variables, project, mode) if upgrade else None
    return measure_startup(client_config, get_data_directory(), levers, upgrade_config)


def compare(
    before: str | os.PathLike[str] | None = None,
    after: str | os.PathLike[str] | None = None,
    *,
    at: date | str | None = None,
    lever: str | bool = False,
    upgrade: str | bool = False,
    project: str | os.PathLike[str] | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    timezone: tzinfo | str | None = None,
    observer: QueryObserver | None = None,
) -> Comparison:
    """Return what `ccproxy compare` prints. Pass two sessions, or one of `at`, `lever` and `upgrade`.

    For the last two, True stands for the latest. Raises CcproxyError for an argument that is not valid.
    """
    from ccproxy.queries.compare import compare_history, compare_sessions
    from ccproxy.queries.filters import SessionFilter
    from ccproxy.queries.split_points import parse_split_time

    session_filter = SessionFilter.parse(project, since, until, timezone)
    change_count = sum(map(bool, (at, lever, upgrade)))
    if before and after and not change_count:
        return compare_sessions(
            os.fspath(before), os.fspath(after), get_data_directory(), session_filter, observer
        )
    if before or after or change_count != 1:
        raise CcproxyError("Pass two sessions, or one of at, lever and upgrade.")
    split_time = parse_split_time(at) if isinstance(at, str) else at
    return compare_history(_load_history(observer), session_filter, split_time, lever, upgrade)


def advise(
    session: str | os.PathLike[str] | None = None,
    *,
    project: str | os.PathLike[str] | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    timezone: tzinfo | str | None = None,
    unit: Unit | None = None,
    observer: QueryObserver | None = None,
) -> Advice:
    """Return the findings that `ccproxy advise` ranks, over all history or for one session.

    The filters are those of `stats`. `unit` is by default "quota" if a reading or a limit hit shows a
    subscription, and else "usd". Raises CcproxyError for an argument that is not valid.
    """
    from ccproxy.queries.advice import advise_history, advise_session
    from ccproxy.queries.filters import SessionFilter
    from ccproxy.queries.history import load_named_session
    from ccproxy.queries.quota_unit import load_history_unit
    from ccproxy.views.messages.reports import add_advice_messages

    _validate_unit(unit)
    session_filter = SessionFilter.parse(project, since, until, timezone)
    if session is None:
        history = _load_history(observer)
        quota_unit = None if unit == "usd" else load_history_unit(history, needs_subscription=unit is None)
        return add_advice_messages(advise_history(history, session_filter, quota_unit))
    from ccproxy.queries.session_quota import load_session_unit

    loaded = load_named_session(os.fspath(session), get_data_directory(), session_filter, observer)
    quota_unit = None
    if unit != "usd":
        quota_unit = load_session_unit(
            loaded, loaded.report.calls(), session_filter, needs_subscription=unit is None
        )
    return add_advice_messages(advise_session(loaded, session_filter, quota_unit))
