"""A run is a series of calls with one avoidable cause. The registry gives each call to at most one run."""

from collections.abc import Iterable

from msgspec import Struct

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.schemas.advice import Subject
from ccproxy.schemas.finding_kinds import FINDING_KIND_BY_CAUSE, FindingKind, WasteCause


class WasteRun(Struct, eq=False):
    cause: WasteCause
    # By subject: the number of times that it was seen.
    subject_counts: dict[Subject, int] = {}
    # The first call of each round: a firing, a block, a repeat, a compaction or a nested agent.
    rounds: list[AttributedCall] = []
    # By call: the part of its cost that is due to `cause`. None if the call has no price.
    call_costs: dict[AttributedCall, float | None] = {}
    # The sum of the known `call_costs`.
    cost_usd: float | None = None
    # By round: the estimated cost of its call that no source records. `cost_usd` excludes it.
    unlogged_costs: dict[AttributedCall, float] = {}
    # Until it has enough rounds to be a loop, a run owns no calls and only collects `pending_costs`.
    is_confirmed: bool = False
    pending_costs: dict[AttributedCall, float | None] = {}

    @property
    def kind(self) -> FindingKind:
        return FINDING_KIND_BY_CAUSE[self.cause]

    @property
    def subjects(self) -> list[Subject]:
        """The subjects, the most frequent first."""
        return sorted(self.subject_counts, key=lambda subject: -self.subject_counts[subject])

    @property
    def agent_id(self) -> str | None:
        """The subagent that made every round, if one did."""
        agent_id = self.rounds[0].call.agent_id
        if agent_id and all(first_call.call.agent_id == agent_id for first_call in self.rounds):
            return agent_id
        return None

    @property
    def round_count(self) -> int:
        return len(self.rounds)


class RunRegistry:
    """Makes every change to a run, through the undo log."""

    def __init__(self, undo_log: UndoLog) -> None:
        self.undo_log = undo_log
        # In order of confirmation.
        self.confirmed_runs: list[WasteRun] = []
        self._run_by_call: dict[AttributedCall, WasteRun] = {}

    def add_round(self, run: WasteRun, first_call: AttributedCall, subjects: Iterable[Subject] = ()) -> None:
        self.undo_log.append(run.rounds, first_call)
        self.add_subjects(run, subjects)

    def add_subjects(self, run: WasteRun, subjects: Iterable[Subject]) -> None:
        for subject in subjects:
            self.undo_log.put(run.subject_counts, subject, run.subject_counts.get(subject, 0) + 1)

    def add_call(self, run: WasteRun, attributed_call: AttributedCall) -> None:
        self.add_cost(run, attributed_call, attributed_call.cost)

    def add_cost(self, run: WasteRun, attributed_call: AttributedCall, cost: float | None) -> None:
        """Add `attributed_call` to `run` at `cost`, unless it is not billed or another run owns it."""
        if attributed_call in self._run_by_call or not attributed_call.call.is_billed:
            return
        if not run.is_confirmed:
            self.undo_log.put(run.pending_costs, attributed_call, cost)
            return
        self.undo_log.put(self._run_by_call, attributed_call, run)
        self.undo_log.put(run.call_costs, attributed_call, cost)
        if cost is not None:
            self.undo_log.assign(run, "cost_usd", (run.cost_usd or 0.0) + cost)

    def confirm_run(self, run: WasteRun) -> None:
        if run.is_confirmed:
            return
        self.undo_log.assign(run, "is_confirmed", True)
        self.undo_log.append(self.confirmed_runs, run)
        for attributed_call, cost in run.pending_costs.items():
            self.add_cost(run, attributed_call, cost)
