"""Turn the session's runs of wasted calls into findings, one for each cause."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from ccproxy.analysis.advice.rule_results import FindingCandidate, sort_subjects_by_weight
from ccproxy.analysis.advice.rules.client_upgrade import propose_upgrade
from ccproxy.analysis.advice.session_savings import RuleContext
from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.simulation.call_trace import TraceEdit
from ccproxy.analysis.waste.compactions import get_advisor_cost
from ccproxy.analysis.waste.runs import WasteRun
from ccproxy.client.constants import STOP_HOOK_BLOCK_CAP
from ccproxy.client.known_faults import find_fault_fix_release
from ccproxy.client.model_ids import get_canonical_id
from ccproxy.client.tools import EDIT_TOOLS
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.pricing.model_support import has_effort_levels
from ccproxy.schemas.advice import ActionCode, ActionType, AdviceAction, FindingDetails, Subject
from ccproxy.schemas.cost_records import TOOL_RESULTS
from ccproxy.schemas.finding_kinds import WasteCause

# For these causes, the action removes every call of the run.
_REMOVAL_ACTIONS: dict[WasteCause, tuple[tuple[ActionType, ActionCode], ...]] = {
    "job": (("edit", "delete_job"),),
    "notification": (("edit", "notify_once"),),
    "polling": (("edit", "wait_once"),),
    "waiting": (("edit", "wait_once"),),
    "failure": (("edit", "stop_retrying"),),
    "long_thinking": (("habit", "split_task"),),
    "long_tool_input": (("habit", "split_task"),),
    "nesting": (("setting", "limit_spawn_depth"), ("edit", "forbid_nesting")),
}
# The time of these runs passes without their calls too, so the cache can expire in it.
_WAITING_CAUSES = ("job", "notification", "polling", "waiting")


def find_wasted_call_candidates(context: RuleContext) -> Iterator[FindingCandidate]:
    runs_by_topic: defaultdict[str, list[WasteRun]] = defaultdict(list)
    for run in context.waste_runs:
        if _is_effective_hook(run):
            continue
        hook_names = [subject.name for subject in run.subjects] if run.cause == "stop_hook" else []
        runs_by_topic[" ".join([run.cause, *hook_names])].append(run)
    for topic, runs in runs_by_topic.items():
        selected_runs = [run for run in runs if any(map(context.is_selected, run.call_costs))]
        if selected_runs:
            yield _build_candidate(context, selected_runs, topic)


def _is_effective_hook(run: WasteRun) -> bool:
    """Return whether a Stop hook blocked only a few times, and most blocks led to an edit."""
    return (
        run.cause == "stop_hook"
        and run.round_count <= STOP_HOOK_BLOCK_CAP
        and 2 * len(_find_editing_rounds(run)) > run.round_count
    )


def _get_round_index(run: WasteRun, attributed_call: AttributedCall) -> int:
    return bisect_right(run.rounds, attributed_call.number, key=lambda first_call: first_call.number) - 1


def _find_editing_rounds(run: WasteRun) -> set[int]:
    """Return the indexes of the firings or blocks in which an agent edited a file."""
    if run.cause not in ("job", "stop_hook"):
        return set()
    return {
        _get_round_index(run, attributed_call)
        for attributed_call in run.call_costs
        if any(block.type == "tool_use" and block.name in EDIT_TOOLS for block in attributed_call.call.reply)
    }


def _list_removable_calls(runs: list[WasteRun], retained_count: int = 0) -> list[AttributedCall]:
    """Return the calls of `runs`, except for the first `retained_count` rounds and those that edit a file."""
    calls = []
    for run in runs:
        retained_rounds = {*range(retained_count), *_find_editing_rounds(run)}
        calls += [call for call in run.call_costs if _get_round_index(run, call) not in retained_rounds]
    return calls


def _build_candidate(context: RuleContext, runs: list[WasteRun], topic: str) -> FindingCandidate:
    call_costs = {
        attributed_call: cost
        for run in runs
        for attributed_call, cost in run.call_costs.items()
        if context.is_selected(attributed_call)
    }
    rounds = [first_call for run in runs for first_call in run.rounds if context.is_selected(first_call)]
    usages = [attributed_call.call.usage for attributed_call in call_costs if attributed_call.call.usage]
    subjects = sort_subjects_by_weight(pair for run in runs for pair in run.subject_counts.items())
    top_run = max(runs, key=lambda run: sum(call_costs.get(call) or 0.0 for call in run.call_costs))
    details = FindingDetails(
        cause=runs[0].cause,
        message=top_run.rounds[0].message,
        agent_id=top_run.agent_id,
        subjects=subjects,
        times=len(rounds),
        out_of=len(call_costs),
        signs=["edits_files"] if any(map(_find_editing_rounds, runs)) else [],
        peak=max((usage.context for usage in usages), default=0),
        unlogged_cost_usd=sum(
            (cost for run in runs for call, cost in run.unlogged_costs.items() if context.is_selected(call)),
            0.0,
        ),
    )
    if rounds and len(runs) == 1:
        details.call = rounds[0].number
        details.seconds = rounds[-1].call.started - rounds[0].call.started
    return FindingCandidate(
        kind=runs[0].kind,
        topic=topic,
        tokens=sum(usage.size + usage.output for usage in usages),
        cost=sum_known_costs(call_costs.values()),
        details=details,
        action_keys=list(_simulate_actions(context, runs, subjects, topic)),
    )


def _simulate_actions(
    context: RuleContext, runs: list[WasteRun], subjects: list[Subject], topic: str
) -> Iterator[str]:
    cause = runs[0].cause
    calls = [attributed_call for run in runs for attributed_call in run.call_costs]

    def simulate(action_type: ActionType, code: ActionCode, edit: TraceEdit, names: list[Subject]) -> str:
        action = AdviceAction(type=action_type, code=code, subjects=names)
        if edit == TraceEdit():
            return context.add_unpriced_action(action, topic)
        action.is_upper_bound = True
        return context.simulate_saving(action, edit, topic)

    if cause == "stop_hook":
        yield simulate("edit", "pass_stop_hook", _remove_later_rounds(context, runs, 1), subjects)
        if cappable_runs := [run for run in runs if _reaches_block_cap(run)]:
            edit = _remove_later_rounds(context, cappable_runs, STOP_HOOK_BLOCK_CAP)
            version = cappable_runs[-1].rounds[-1].call.client_version
            yield from propose_upgrade(context, "endless_stop_hook", version, edit)
    elif cause == "advisor":
        indexes = context.trace_builder.get_call_indexes(calls)
        fees = {index: get_advisor_cost(context.trace_builder.attributed_calls[index]) for index in indexes}
        yield simulate("edit", "disable_advisor", TraceEdit(removed_fees_usd=fees), [])
        # The simulator cannot undo a recorded compaction, so it cannot price the fix.
        if release := find_fault_fix_release(calls[-1].call.client_version, "early_advisor_compaction"):
            yield context.add_unpriced_action(
                AdviceAction(type="upgrade", code="upgrade", version=release), topic
            )
    elif cause == "tool_results":
        paths = {(TOOL_RESULTS, subject.name) for subject in subjects}
        items = [item for call in calls for item in call.new_items if item.path[:2] in paths]
        if items:
            yield simulate(
                "edit", "request_less", context.trace_builder.build_removal_edit(items, 0.5), subjects
            )
        else:
            action = AdviceAction(type="edit", code="request_less", subjects=subjects)
            yield context.add_unpriced_action(action, topic)
    elif cause == "large_prompt":
        yield context.add_unpriced_action(AdviceAction(type="edit", code="free_window"), topic)
    else:
        edit = context.trace_builder.build_call_removal_edit(
            _list_removable_calls(runs), keeps_duration=cause in _WAITING_CAUSES
        )
        if cause == "long_thinking" and (models := _list_models_with_lower_effort(calls)):
            yield simulate("setting", "think_less", edit, models)
        for action_type, code in _REMOVAL_ACTIONS[cause]:
            yield simulate(action_type, code, edit, [])


def _remove_later_rounds(context: RuleContext, runs: list[WasteRun], retained_count: int) -> TraceEdit:
    return context.trace_builder.build_call_removal_edit(_list_removable_calls(runs, retained_count))


def _reaches_block_cap(run: WasteRun) -> bool:
    """Return whether a release with the cap would end `run`. A tool call resets the client's count."""
    first_calls = islice(run.rounds, STOP_HOOK_BLOCK_CAP)
    return run.round_count > STOP_HOOK_BLOCK_CAP and all(
        attributed_call.call.stop_reason != "tool_use"
        and all(block.type != "tool_use" for block in attributed_call.call.reply)
        for attributed_call in first_calls
    )


def _list_models_with_lower_effort(attributed_calls: list[AttributedCall]) -> list[Subject]:
    calls = (attributed_call.call for attributed_call in attributed_calls)
    models = {
        get_canonical_id(call.model)
        for call in calls
        if call.model and has_effort_levels(call.model) and call.settings.get("effort") != "low"
    }
    return [Subject("model", model) for model in sorted(models)]
