"""Merge matching candidates across sessions, and evaluate each action by its total saving."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from hashlib import blake2b
from itertools import compress
from statistics import median_high

from msgspec import Struct, msgpack
from msgspec.structs import asdict, replace

from ccproxy.analysis.advice.action_resolution import is_upgrade_installed, resolve_action
from ccproxy.analysis.advice.action_traits import add_traits
from ccproxy.analysis.advice.background_sessions import BackgroundSessionFinder
from ccproxy.analysis.advice.release_ttl import add_ttl_drop_releases
from ccproxy.analysis.advice.rule_results import (
    FindingCandidate,
    RuleResults,
    SimulatedAction,
    sort_subjects_by_weight,
)
from ccproxy.analysis.advice.unused_extensions import UnusedExtensionFinder
from ccproxy.analysis.simulation.call_trace import CallTrace, TraceEdit, merge_edits
from ccproxy.analysis.simulation.simulator import pin_compactions, simulate_costs
from ccproxy.client.worktrees import CLIENT_WORKTREES_GLOB
from ccproxy.models import Json
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.advice import AdviceAction, Finding, FindingDetails, Recommendation, Subject

# The user could have shortened a pause of up to this many cache lifetimes.
_MAX_SHORT_PAUSE_LIFETIMES = 2
# A saving whose worst-case error exceeds this share of it is not shown.
_MAX_UNCERTAINTY_SHARE = 0.5
# These are advised only while the latest session of some project does not use them.
_CACHE_TTL_CODES = ("hour_cache", "short_cache", "subagent_hour_cache")


class EditChain:
    """A sequence of edits applied to a session. They are merged only when a simulation needs them."""

    def __init__(
        self, trace: CallTrace, previous: "EditChain | None" = None, last_edit: TraceEdit | None = None
    ) -> None:
        self._trace = trace
        self._previous = previous
        self._last_edit = last_edit or TraceEdit()
        self.digest: bytes = _compute_digest(previous.digest if previous else b"", self._last_edit)

    def with_edit(self, edit: TraceEdit) -> "EditChain":
        return EditChain(self._trace, self, edit)

    @cached_property
    def merged_edit(self) -> TraceEdit:
        if not self._previous:
            return self._last_edit
        return pin_compactions(self._trace, merge_edits([self._previous.merged_edit, self._last_edit]))


def _compute_digest(previous_digest: bytes, value: object) -> bytes:
    return blake2b(previous_digest + msgpack.encode(value), digest_size=16).digest()


class SimulatedTotals(Struct, array_like=True, gc=False):
    cost_usd: float
    # Relative to the recorded session.
    added_compactions: int = 0


class SessionSimulation:
    """Computes a session's cost and savings for the calls from `start` (inclusive) to `end` (exclusive).

    `cached_totals` is the `simulated_totals` of an earlier simulation of the same rule results.
    """

    def __init__(
        self,
        rule_results: RuleResults,
        start: float = -math.inf,
        end: float = math.inf,
        cached_totals: dict[bytes, SimulatedTotals] | None = None,
    ) -> None:
        self.rule_results = rule_results
        self.time_range = (start, end)
        # It separates the totals of another unit.
        self.digest_salt = b""
        self.cached_totals = cached_totals or {}
        self.simulated_totals: dict[bytes, SimulatedTotals] = {}
        self.call_times = [
            request.time for request in rule_results.trace.requests if start <= request.time < end
        ]
        self._covers_all_calls = len(self.call_times) == len(rule_results.trace.requests)
        # Ranges that select the same calls share their cached totals.
        self._first_time = min(self.call_times, default=math.inf)
        self._last_time = max(self.call_times, default=-math.inf)
        self.total_cost_usd = (
            rule_results.total_cost_usd
            if self._covers_all_calls
            else self.compute_totals(TraceEdit()).cost_usd
        )

    def compute_totals(self, edit: TraceEdit, applied_edits: EditChain | None = None) -> SimulatedTotals:
        inputs = (self.digest_salt, self._first_time, self._last_time, edit)
        digest = _compute_digest(applied_edits.digest if applied_edits else b"", inputs)
        totals = (
            self.simulated_totals.get(digest)
            or self.cached_totals.get(digest)
            or self._simulate_totals(
                merge_edits([applied_edits.merged_edit, edit]) if applied_edits else edit
            )
        )
        self.simulated_totals[digest] = totals
        return totals

    def _simulate_totals(self, edit: TraceEdit) -> SimulatedTotals:
        trace = self.rule_results.trace
        result = simulate_costs(trace, edit)
        is_selected = [self._first_time <= request.time <= self._last_time for request in trace.requests]
        return SimulatedTotals(
            sum(compress(result.costs, is_selected)),
            sum(count for index, count in result.added_compactions.items() if is_selected[index]),
        )

    def compute_saving(self, simulated_action: SimulatedAction) -> float | None:
        if self._covers_all_calls or simulated_action.action.saving_usd is None:
            return simulated_action.action.saving_usd
        return self.total_cost_usd - self.compute_totals(simulated_action.edit).cost_usd


class ActionOption(Struct):
    key: str
    action: AdviceAction
    edits: dict[SessionSimulation, TraceEdit]

    @property
    def is_priced(self) -> bool:
        return self.action.saving_usd is not None

    @property
    def saving_usd(self) -> float:
        """The action's saving, or 0 if it is unknown."""
        return self.action.saving_usd or 0.0


class MergedFinding(Struct):
    candidate: FindingCandidate
    session_count: int
    # The options with a positive saving, the best first, and then those with an unknown saving.
    options: list[ActionOption]
    # The session in which it cost the most.
    top_simulation: SessionSimulation

    @property
    def saving_usd(self) -> float:
        return self.options[0].saving_usd if self.options else 0.0

    def to_recommendation(self, session_ids: dict[SessionSimulation, str]) -> Recommendation:
        return Recommendation(
            **asdict(self.to_finding()),
            sessions=self.session_count,
            top_session_id=session_ids[self.top_simulation],
        )

    def to_finding(self) -> Finding:
        candidate = self.candidate
        actions = [add_traits(option.action, candidate.kind) for option in self.options]
        default_saving = None if candidate.cost is None else 0.0
        return Finding(
            kind=candidate.kind,
            tokens=candidate.tokens,
            cost_usd=candidate.cost,
            saving_usd=actions[0].saving_usd if actions else default_saving,
            saving_quota_use=actions[0].saving_quota_use if actions else None,
            actions=actions,
            facts=candidate.details,
        )


def merge_findings(
    simulations: list[SessionSimulation],
    version: str | None,
    user_settings: Json,
    load_invoked_subjects: Callable[[], Iterable[Subject]],
) -> Iterator[MergedFinding]:
    """Yield the merged findings, with actions for `version`. `simulations` are sorted by last call."""
    all_results = [simulation.rule_results for simulation in simulations]
    latest_results = list({results.project: results for results in all_results}.values())
    has_worktree_session = any(results.is_in_client_worktree for results in all_results)
    candidates_by_topic: defaultdict[tuple[str, str], list[tuple[FindingCandidate, SessionSimulation]]] = (
        defaultdict(list)
    )
    actions_by_key: defaultdict[str, dict[SessionSimulation, SimulatedAction]] = defaultdict(dict)
    extension_finder = UnusedExtensionFinder(
        all_results, latest_results, version, user_settings, load_invoked_subjects
    )
    background_finder = BackgroundSessionFinder(all_results)
    for simulation in simulations:
        session_actions = dict(simulation.rule_results.simulated_actions)
        extension_candidates = list(
            extension_finder.find_candidates(simulation.rule_results, session_actions)
        )
        rule_candidates = background_finder.resolve_candidates(simulation.rule_results, session_actions)
        for candidate in (*rule_candidates, *extension_candidates):
            if not is_fixed_by_release(candidate, session_actions, version):
                candidates_by_topic[candidate.kind, candidate.topic].append((candidate, simulation))
        for key, simulated_action in session_actions.items():
            is_ttl_setting = simulated_action.action.code in _CACHE_TTL_CODES
            if not is_ttl_setting or any(key in results.simulated_actions for results in latest_results):
                actions_by_key[key][simulation] = simulated_action
    for matches in candidates_by_topic.values():
        top_candidate, top_simulation = max(matches, key=lambda match: match[0].cost or 0.0)
        candidate = _merge_candidates([candidate for candidate, _ in matches], top_candidate)
        candidate = add_ttl_drop_releases(candidate, all_results)
        keys = [key for key in candidate.action_keys if actions_by_key[key]]
        options = filter(None, (_build_option(key, actions_by_key[key], version) for key in keys))
        feasible_options = [option for option in options if _is_feasible(option.action, candidate.details)]
        if has_worktree_session:
            feasible_options = [
                option for option in feasible_options if not _excludes_worktrees(option.action)
            ]
        feasible_options.sort(key=lambda option: -option.saving_usd)
        yield MergedFinding(candidate, len(matches), feasible_options, top_simulation)


def is_fixed_by_release(
    candidate: FindingCandidate, simulated_actions: dict[str, SimulatedAction], version: str | None
) -> bool:
    return any(is_upgrade_installed(simulated_actions[key].action, version) for key in candidate.action_keys)


def _is_feasible(action: AdviceAction, details: FindingDetails) -> bool:
    """A shorter break is advised only if every pause of the finding was nearly short enough."""
    if action.code != "shorter_break":
        return True
    return details.seconds <= _MAX_SHORT_PAUSE_LIFETIMES * (action.value or 0)


def _excludes_worktrees(action: AdviceAction) -> bool:
    """Return whether `action` would remove the instructions of a session that starts in a worktree."""
    return CLIENT_WORKTREES_GLOB in (action.settings or {}).get("claudeMdExcludes", ())


def _merge_candidates(
    candidates: list[FindingCandidate], top_candidate: FindingCandidate
) -> FindingCandidate:
    if len(candidates) == 1:
        return candidates[0]
    all_details = [candidate.details for candidate in candidates]
    return replace(
        candidates[0],
        tokens=sum(candidate.tokens for candidate in candidates),
        cost=sum_known_costs(candidate.cost for candidate in candidates),
        action_keys=list(dict.fromkeys(key for candidate in candidates for key in candidate.action_keys)),
        details=FindingDetails(
            subjects=_merge_subjects(
                [(candidate.details.subjects, candidate.tokens) for candidate in candidates]
            ),
            times=sum(details.times for details in all_details),
            out_of=sum(details.out_of for details in all_details),
            seconds=max(details.seconds for details in all_details),
            peak=max(details.peak for details in all_details),
            cause=all_details[0].cause,
            message=top_candidate.details.message,
            agent_id=top_candidate.details.agent_id,
            unlogged_cost_usd=sum(details.unlogged_cost_usd for details in all_details),
            signs=[
                flag
                for flag in all_details[-1].signs
                if all(flag in details.signs for details in all_details)
            ],
        ),
    )


def _merge_subjects(weighted_lists: list[tuple[list[Subject], float]]) -> list[Subject]:
    """Merge subject lists. Most of a session's weight goes to the subjects that it lists first."""
    return sort_subjects_by_weight(
        (subject, weight / rank)
        for subjects, weight in weighted_lists
        for rank, subject in enumerate(subjects, 1)
    )


def _build_option(
    key: str, simulated_actions: dict[SessionSimulation, SimulatedAction], version: str | None
) -> ActionOption | None:
    actions = [simulated_action.action for simulated_action in simulated_actions.values()]
    action = replace(
        actions[-1],
        saving_usd=sum_known_costs(
            simulation.compute_saving(simulated_action)
            for simulation, simulated_action in simulated_actions.items()
        ),
    )
    if len(actions) > 1:
        break_even_counts = [
            session_action.break_even_messages
            for session_action in actions
            if session_action.break_even_messages
        ]
        action.break_even_messages = median_high(break_even_counts) if break_even_counts else None
        action.from_message = None
        action.subjects = _merge_subjects(
            [(session_action.subjects, abs(session_action.saving_usd or 0)) for session_action in actions]
        )
        action.is_upper_bound = any(session_action.is_upper_bound for session_action in actions)
    uncertainty = sum(simulated_action.uncertainty_usd for simulated_action in simulated_actions.values())
    is_useful = action.saving_usd is None or action.saving_usd > uncertainty + 1e-9
    if action.saving_usd and uncertainty > _MAX_UNCERTAINTY_SHARE * action.saving_usd:
        action.saving_usd = None
        action.break_even_messages = None
    if is_useful and (resolved_action := resolve_action(action, version)):
        return ActionOption(
            key,
            resolved_action,
            {simulation: simulated_action.edit for simulation, simulated_action in simulated_actions.items()},
        )
    return None
