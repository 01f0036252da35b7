"""Measure setting overrides individually and in sets, and select the set to recommend."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from ccproxy.analysis.advice.usage_evidence import MIN_USAGE_SESSIONS
from ccproxy.client import setting_overrides
from ccproxy.errors import CcproxyError
from ccproxy.schemas.startup import (
    CombinedOverrides,
    MeasurementProgressEvent,
    OverrideReport,
    Startup,
    StartupEvent,
)
from ccproxy.startup.advised_overrides import AdvisedOverrides
from ccproxy.startup.override_discovery import OverrideCandidate
from ccproxy.startup.usage_history import UsageHistory

type OverrideSelection = Literal["default", "all", "none"] | Sequence[str]
type EventCallback = Callable[[StartupEvent], None]

_MAX_DEFAULT_OVERRIDES = 32
_MAX_WORKERS = 6
# A smaller saving is not worth a change, and may come only from a different path in the prompt.
_MIN_SAVING_TOKENS = 30


class OverrideSelector:
    """Measures overrides with `measure_saving`, which runs the client and returns the tokens saved."""

    def __init__(
        self,
        measure_saving: Callable[[Sequence[OverrideCandidate]], int],
        cancel: Callable[[], None],
        history: UsageHistory,
        advised: AdvisedOverrides,
        on_event: EventCallback,
    ) -> None:
        self._measure_saving = measure_saving
        self._cancel = cancel
        self._history = history
        self._advised = advised
        self._on_event = on_event
        self._savings: dict[frozenset[OverrideCandidate], int] = {}
        self._errors: dict[frozenset[OverrideCandidate], str] = {}
        self._scheduled_count = 0
        self._completed_count = 0

    def fill_report(
        self,
        report: Startup,
        candidates: list[OverrideCandidate],
        selection: OverrideSelection,
        deadline: float,
    ) -> None:
        recommended: list[OverrideCandidate] = []
        if isinstance(selection, str):
            selected = [candidate for candidate in candidates if not candidate.override.acts_later]
            if selection == "default":
                selected = [candidate for candidate in selected if not candidate.is_covered]
                selected = selected[:_MAX_DEFAULT_OVERRIDES]
            self._measure_sets(
                [[candidate] for candidate in selected], deadline if selection == "default" else None
            )
            # Without requested ids, the overrides that act later are those of `advise`.
            recommended = self._select_recommended(candidates)
            recommended += (candidate for candidate in candidates if candidate.override.acts_later)
            if recommended:
                report.recommended = self._build_combined_report(recommended)
        else:
            candidates = _select_by_ids(candidates, selection)
            self._measure_sets([candidates, *([candidate] for candidate in candidates)])
            if error := self._errors.get(frozenset(candidates)):
                raise CcproxyError(error)
            report.chosen = self._build_combined_report(candidates)
        rows = [self._build_override_report(candidate, candidate in recommended) for candidate in candidates]
        report.levers = sorted(rows, key=lambda row: (row.saving_tokens is None, -(row.saving_tokens or 0)))

    def _select_recommended(self, candidates: list[OverrideCandidate]) -> list[OverrideCandidate]:
        """Return the set of unused overrides with the largest measured saving.

        An override can add tokens alone and save tokens with others, or the reverse, so each set is measured.
        """
        unused = [candidate for candidate in candidates if self._is_recommendable(candidate)]
        effective = [candidate for candidate in unused if self._get_saving([candidate]) >= _MIN_SAVING_TOKENS]
        groups_by_kind: dict[str, list[OverrideCandidate]] = {}
        for candidate in unused:
            if candidate not in effective:
                groups_by_kind.setdefault(candidate.override.kind, []).append(candidate)
        groups = groups_by_kind.values()
        self._measure_sets([effective, *(effective + group for group in groups)])
        threshold = self._get_saving(effective) + _MIN_SAVING_TOKENS
        effective_groups = [group for group in groups if self._get_saving(effective + group) >= threshold]
        all_effective = effective + [candidate for group in effective_groups for candidate in group]
        self._measure_sets([all_effective])
        choices = [
            effective,
            *([candidate] for candidate in effective),
            *(effective + group for group in effective_groups),
            all_effective,
        ]
        best = max(choices, key=self._get_saving)
        return best if self._get_saving(best) >= _MIN_SAVING_TOKENS else []

    def _is_recommendable(self, candidate: OverrideCandidate) -> bool:
        override = candidate.override
        if override.acts_later or candidate.has_blocking_hook or frozenset([candidate]) in self._errors:
            return False
        # `advise` denies the task tools because of their reminders, even if they are in use.
        if override in self._advised and (override.kind == "tool" or candidate.used_in_sessions == 0):
            return True
        if not override.is_safe_if_unused or candidate.used_in_sessions != 0:
            return False
        if candidate.is_built_in:
            return self._history.is_enough_for_built_ins
        return not candidate.is_covered and len(self._history.sessions) >= MIN_USAGE_SESSIONS

    def _get_saving(self, candidates: list[OverrideCandidate]) -> int:
        """Return the measured saving of `candidates`, or 0 so that an unmeasured set is never selected."""
        return self._savings.get(frozenset(candidates), 0)

    def _measure_sets(
        self, candidate_sets: list[list[OverrideCandidate]], deadline: float | None = None
    ) -> None:
        pending_sets = {
            frozenset(candidates): candidates
            for candidates in candidate_sets
            if candidates and frozenset(candidates) not in self._savings
        }
        self._scheduled_count += len(pending_sets)

        def measure_set(key: frozenset[OverrideCandidate]) -> None:
            try:
                if deadline is None or time.monotonic() < deadline:
                    self._savings[key] = self._measure_saving(pending_sets[key])
            except CcproxyError as error:
                self._errors[key] = str(error)

        # A client is idle part of the time, so one extra worker keeps all cores busy.
        with ThreadPoolExecutor(min(_MAX_WORKERS, (os.cpu_count() or 1) + 1)) as pool:
            try:
                for _ in pool.map(measure_set, pending_sets):
                    self._completed_count += 1
                    self._on_event(MeasurementProgressEvent(self._completed_count, self._scheduled_count))
            except BaseException:
                self._cancel()
                pool.shutdown(cancel_futures=True)
                raise

    def _build_combined_report(self, candidates: list[OverrideCandidate]) -> CombinedOverrides:
        first_call_candidates = [candidate for candidate in candidates if not candidate.override.acts_later]
        saving_tokens = self._savings.get(frozenset(candidates), self._get_saving(first_call_candidates))
        return CombinedOverrides(
            ids=[candidate.override.id for candidate in candidates],
            settings=setting_overrides.merge_settings(
                *(candidate.override.settings for candidate in candidates)
            ),
            saving_tokens=saving_tokens,
            saving_usd_per_month=self._estimate_monthly_saving(saving_tokens, candidates),
        )

    def _estimate_monthly_saving(
        self, saving_tokens: int | None, candidates: list[OverrideCandidate]
    ) -> float | None:
        """Return the monthly saving in USD.

        The first call does not show the effect of an override that acts later, so `advise` supplies that.
        """
        later_ids = [candidate.override.id for candidate in candidates if candidate.override.acts_later]
        if not self._advised.later_savings.keys() >= set(later_ids):
            return None
        later_saving = sum(self._advised.later_savings[override_id] for override_id in later_ids)
        if len(later_ids) == len(candidates):
            return later_saving
        first_call_saving = self._history.estimate_monthly_cost(
            saving_tokens, all(candidate.scope == "user" for candidate in candidates)
        )
        return None if first_call_saving is None else first_call_saving + later_saving

    def _build_override_report(self, candidate: OverrideCandidate, is_recommended: bool) -> OverrideReport:
        override = candidate.override
        saving_tokens = self._savings.get(frozenset([candidate]))
        return OverrideReport(
            id=override.id,
            title=override.title,
            settings=override.settings,
            saving_tokens=saving_tokens,
            saving_usd_per_month=self._estimate_monthly_saving(saving_tokens, [candidate]),
            used_in_sessions=candidate.used_in_sessions,
            cost_of_losing=override.cost_of_losing,
            scope=candidate.scope,
            guards=candidate.has_blocking_hook,
            acts_later=override.acts_later,
            recommended=is_recommended,
            error=self._errors.get(frozenset([candidate])),
        )


def _select_by_ids(candidates: list[OverrideCandidate], ids: Sequence[str]) -> list[OverrideCandidate]:
    candidates_by_id = {candidate.override.id: candidate for candidate in candidates}
    if unknown_ids := [override_id for override_id in ids if override_id not in candidates_by_id]:
        raise CcproxyError(
            f"There is no lever {unknown_ids[0]} here, or it is applied already. "
            f"Available levers: {' '.join(sorted(candidates_by_id))}"
        )
    return [candidates_by_id[override_id] for override_id in dict.fromkeys(ids)]
