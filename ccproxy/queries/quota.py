"""Attribute the windows of a subscription to sessions, messages, triggers and parts."""

import math
from collections.abc import Mapping
from operator import attrgetter

from ccproxy.analysis.quota.accounts import uses_only_short_cache
from ccproxy.analysis.quota.attribution import WindowUse
from ccproxy.analysis.quota.breakdown import Breakdown, SessionLabels
from ccproxy.analysis.quota.forecast import measure_pace, project_full_time
from ccproxy.analysis.quota.windows import Window
from ccproxy.client.quota_windows import FIVE_HOUR_SECONDS
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import Query
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.quota_model import LoadedAccounts, QuotaModel
from ccproxy.queries.quota_parts import add_parts
from ccproxy.schemas.omissions import Omission, merge_omissions
from ccproxy.schemas.quota import ExcludedCalls, Quota, QuotaWindow


def compute_quota(
    history: IndexedHistory,
    includes_past: bool = False,
    now: float | None = None,
    includes_parts: bool = True,
    falls_back_to_latest: bool = False,
) -> Quota:
    """Return the windows that are open at `now`, and with `includes_past` all earlier ones.

    Without `includes_parts` no session has to be analyzed. With `falls_back_to_latest`, if no window is
    open, the result has the latest window of each account and kind.
    """
    model = QuotaModel(history, now)
    loaded = model.load_accounts(-math.inf) if includes_past else model.recent_accounts
    billing = model.billing
    labels = {
        session.entry.session_id: SessionLabels(session.summary.metadata.project, session.summary.prompts)
        for session in history.sessions
    }
    accounts = [] if billing == "api" else loaded.accounts
    candidates = [(account, window) for account in accounts for window in account.windows]
    selected = [
        (account, window) for account, window in candidates if includes_past or window.end > model.now
    ]
    if falls_back_to_latest and not selected:
        selected = [
            (account, window) for account in accounts for window in _list_latest_windows(account.windows)
        ]
    uses = [account.attribute_window(window) for account, window in selected]
    windows = [
        _build_window(account.name, use, model.now, labels)
        for (account, _), use in zip(selected, uses, strict=True)
    ]
    if includes_parts:
        add_parts(history, windows, uses)
    start = min((window.started_at for window in windows), default=model.now - FIVE_HOUR_SECONDS)
    return Quota(
        billing=billing,
        is_api_key_likely=billing == "unknown" and uses_only_short_cache(loaded.calls["subscription"]),
        weights=model.describe_weights(),
        windows=windows,
        excluded=_list_excluded_calls(loaded, -math.inf if includes_past else start),
        omissions=_list_omissions(history, windows, start),
    )


def _list_latest_windows(windows: list[Window]) -> list[Window]:
    kinds = dict.fromkeys(window.kind for window in windows)
    return [
        max((window for window in windows if window.kind == kind), key=attrgetter("start")) for kind in kinds
    ]


def _build_window(
    account_name: str | None, use: WindowUse, now: float, labels: Mapping[str, SessionLabels]
) -> QuotaWindow:
    window = use.meter.window
    breakdown = Breakdown(use.list_call_amounts(), use.has_scale, labels)
    sessions = breakdown.list_sessions()
    is_current = window.end > now
    pace = measure_pace(use, now, labels) if is_current else None
    return QuotaWindow(
        kind=window.kind,
        account=account_name,
        started_at=window.start,
        resets_at=window.resets_at,
        basis=window.basis,
        is_current=is_current,
        used_percent=use.used_percent,
        read_at=_get_last_reading_time(window),
        estimated_percent=use.estimated_percent,
        limit_hit_at=window.limit_hit_at,
        projected_full_at=project_full_time(use, pace, now) if pace else None,
        pace=pace,
        calls=len(window.calls),
        cost_usd=sum_known_costs(session.cost_usd for session in sessions),
        unattributed_percent=use.unattributed_percent,
        cache_read=use.weights.cache_read,
        sessions=sessions,
        triggers=breakdown.list_triggers(),
        contributors=breakdown.list_contributors(),
    )


def _get_last_reading_time(window: Window) -> float | None:
    return window.readings[-1].time if window.readings else window.limit_hit_at


def _list_excluded_calls(loaded: LoadedAccounts, start: float) -> list[ExcludedCalls]:
    rows = []
    for billing, calls in loaded.calls.items():
        if billing != "subscription" and (
            costs := [call.cost_usd for call in calls if call.started >= start]
        ):
            rows.append(ExcludedCalls(billing=billing, calls=len(costs), cost_usd=sum_known_costs(costs)))
    return rows


def _list_omissions(history: IndexedHistory, windows: list[QuotaWindow], start: float) -> list[Omission]:
    session_ids = {session.session_id for window in windows for session in window.sessions}
    query = Query(SessionFilter(start=start))
    omissions = list(history.catalog.list_omissions())
    for session in history.sessions:
        if session.entry.session_id in session_ids:
            omissions += query.select_calls(session).list_omissions()
    # A Claude model without a price still has a weight.
    return merge_omissions(omission for omission in omissions if omission.reason != "unpriced_calls")
