"""Decide the cause of a cache miss."""

from itertools import groupby, takewhile

from msgspec.structs import replace

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.boundaries import COMPACTION, RESUME, get_markers
from ccproxy.analysis.cache.miss_trigger import MICROCOMPACTION, find_miss_trigger, has_release_changed
from ccproxy.analysis.cache.prompt_diff import PromptDifference, find_changed_tool, find_prompt_difference
from ccproxy.client.attachments import STOP_EVENTS
from ccproxy.client.known_faults import has_fault
from ccproxy.client.releases import get_unstable_hook_events, has_cache_stable_resume
from ccproxy.formats.history_edits import MICROCOMPACT_BOUNDARY, THINKING_STRIPPED, TOOL_RESULTS_CUT
from ccproxy.models import Call, iterate_newest_first
from ccproxy.pricing import cache_miss_costs
from ccproxy.schemas.cache import MissTrigger
from ccproxy.schemas.session import CacheMiss

# The API's other miss reasons mean only that it could not compare the requests.
_CAUSES_BY_API_REASON = {
    "model_changed": "model",
    "tools_changed": "tools",
    "system_changed": "system",
    "messages_changed": "history",
}
_HISTORY_EDITS_BY_MARKER_TYPE = {
    MICROCOMPACT_BOUNDARY: MICROCOMPACTION,
    TOOL_RESULTS_CUT: MICROCOMPACTION,
    THINKING_STRIPPED: THINKING_STRIPPED,
}
# A cache breakpoint checks this many positions, including its own.
_LOOK_BACK_POSITIONS = 20
# Consecutive blocks of one of these types are a single position.
_MERGED_BLOCK_TYPES = ("tool_use", "tool_result")


def explain_cache_miss(
    attributed_call: AttributedCall, attributed_calls: list[AttributedCall], earlier_misses: list[CacheMiss]
) -> CacheMiss:
    """Describe the cache miss of `attributed_call`, given the session's calls up to and including it."""
    assert attributed_call.previous
    assert attributed_call.call.usage
    old_call = attributed_call.previous.call
    new_call = attributed_call.call
    events = _list_events(attributed_call, attributed_calls)
    difference = find_prompt_difference(old_call, new_call)
    cause, basis, detail = _determine_miss_cause(
        old_call, new_call, difference, events, attributed_call.is_cold
    )
    trigger = find_miss_trigger(cause, events, attributed_call, attributed_calls)
    may_be_hook = not trigger or trigger.type in ("resume", "tool_search")
    if may_be_hook and cause in ("history", "unknown", "look_back"):
        hook_basis = "observed" if difference else "inferred"
        if not events and _has_deferred_stop_error(attributed_call, old_call):
            cause = "history"
            basis = hook_basis
            detail = "a Stop hook's error was inserted into them"
            trigger = MissTrigger(type="hook", subject="Stop")
        elif hook_event := _find_moved_hook_event(attributed_call, attributed_calls, difference, events):
            cause = "hook"
            basis = hook_basis
            detail = hook_event
            trigger = MissTrigger(type="hook", subject=hook_event)
    if cause == "unknown":
        cause = _infer_cause(trigger, attributed_call, earlier_misses)
    if cause == "unknown" and _has_missed_only_last_write(attributed_call):
        detail = "only the previous call's cache write was not read"
    changed_tool = None
    if old_call.baseline and new_call.baseline:
        changed_tool = find_changed_tool(old_call.baseline, new_call.baseline)
    miss = CacheMiss(
        message=attributed_call.message,
        call=attributed_call.number,
        agent_id=new_call.agent_id,
        tokens=attributed_call.missed_tokens,
        extra_cost_usd=cache_miss_costs.compute_extra_cost(
            attributed_call.missed_tokens, attributed_call.call.usage, attributed_call.rates
        ),
        cause=cause,
        basis=basis,
        trigger=trigger,
        gap_seconds=attributed_call.gap_seconds,
        lifetime_seconds=attributed_call.previous_lifetime,
        api_reason=new_call.miss_reason,
        after_resume=RESUME in events,
        detail=detail,
        changed_tool=changed_tool,
    )
    return replace(miss, first_difference=difference.location, diff=difference.diff) if difference else miss


def is_previous_prompt_reusable(
    attributed_call: AttributedCall, attributed_calls: list[AttributedCall]
) -> bool:
    """Return whether `attributed_call` could have read a cache entry of its agent's whole previous prompt."""
    assert attributed_call.previous
    old_call = attributed_call.previous.call
    new_call = attributed_call.call
    if has_release_changed(old_call, new_call):
        return False
    events = _list_events(attributed_call, attributed_calls)
    if has_cache_stable_resume(new_call.client_version):
        events = [event for event in events if event != RESUME]
    difference = find_prompt_difference(old_call, new_call)
    cause, _, _ = _determine_miss_cause(old_call, new_call, difference, events, attributed_call.is_cold)
    return cause == "unknown"


def _list_events(attributed_call: AttributedCall, attributed_calls: list[AttributedCall]) -> list[str]:
    """Return the boundaries and history edits between a call and its predecessor."""
    assert attributed_call.previous
    # The first call after a boundary may have failed, so include all calls since the previous one.
    events: list[str] = [
        boundary.kind
        for later_call in attributed_calls[attributed_call.previous.number :]
        if later_call.call.agent_id == attributed_call.call.agent_id
        for boundary in later_call.boundaries
    ]
    return events + _find_history_edits(attributed_call)


def _infer_cause(
    trigger: MissTrigger | None, attributed_call: AttributedCall, earlier_misses: list[CacheMiss]
) -> str:
    """Infer the cause of a miss for which neither the API nor the requests show one."""
    call = attributed_call.call
    if not trigger:
        return "stalled" if _is_prefix_stalled(attributed_call, earlier_misses) else "unknown"
    if trigger.type == "tool_search":
        return "tools"
    if call.source == "wire":
        return "unknown"
    is_known_fault = trigger.type == "subagent_wake" and has_fault(call.client_version, "unstable_wake")
    return "history" if is_known_fault or trigger.type == "release_change" else "unknown"


def _is_prefix_stalled(attributed_call: AttributedCall, earlier_misses: list[CacheMiss]) -> bool:
    """Return whether the agent's previous call missed for no known reason, and read as much as this one."""
    previous_call = attributed_call.previous
    usage = attributed_call.call.usage
    if not (usage and previous_call and previous_call.call.usage):
        return False
    # A prompt that shrank was edited, which explains the miss better.
    if usage.context <= previous_call.call.usage.context:
        return False
    latest_misses = takewhile(lambda miss: miss.call >= previous_call.number, reversed(earlier_misses))
    read_change = abs(usage.prompt.cache_read - previous_call.call.usage.prompt.cache_read)
    return read_change < cache_miss_costs.MIN_MISS_TOKENS and any(
        miss.call == previous_call.number and miss.cause in ("unknown", "stalled") and not miss.trigger
        for miss in latest_misses
    )


def _has_missed_only_last_write(attributed_call: AttributedCall) -> bool:
    """Return whether `attributed_call` read exactly what its agent had cached two calls earlier."""
    usage = attributed_call.call.usage
    earlier_call = attributed_call.previous.previous if attributed_call.previous else None
    if not (usage and earlier_call and earlier_call.call.usage):
        return False
    earlier_prompt = earlier_call.call.usage.prompt
    return 0 < usage.prompt.cache_read == earlier_prompt.cache_read + earlier_prompt.cache_write


def _find_history_edits(attributed_call: AttributedCall) -> list[str]:
    """Return the edits to earlier turns that the transcript logs between a call and its predecessor."""
    previous_call = attributed_call.previous
    if not (
        previous_call
        and previous_call.transcript is attributed_call.transcript
        and previous_call.call.line
        and attributed_call.call.line
    ):
        return []
    return [
        _HISTORY_EDITS_BY_MARKER_TYPE[marker.type]
        for marker in get_markers(attributed_call, previous_call.call.line, attributed_call.call.line)
        if marker.type in _HISTORY_EDITS_BY_MARKER_TYPE
    ]


def _determine_miss_cause(
    old_call: Call, new_call: Call, difference: PromptDifference | None, events: list[str], is_expired: bool
) -> tuple[str, str, str]:
    """Return the cause, its basis and a detail.

    If several causes apply, return the one that alone invalidates the most tokens.
    """
    api_cause = _CAUSES_BY_API_REASON.get(new_call.miss_reason or "")
    resume_detail = "after a resume" if RESUME in events else ""
    changed_settings = [
        name for name, value in new_call.settings.items() if old_call.settings.get(name, value) != value
    ]
    if COMPACTION in events and api_cause in (None, "history"):
        return "compaction", "observed", ""
    if old_call.model != new_call.model:
        basis = "api" if api_cause == "model" else "observed"
        return "model", basis, f"{old_call.model} to {new_call.model}"
    if api_cause == "history" and MICROCOMPACTION in events:
        return MICROCOMPACTION, "observed", ""
    if api_cause:
        return api_cause, "api", resume_detail
    if is_expired:
        return "expiry", "inferred", ""
    if difference and difference.section != "history":
        return difference.section, "observed", resume_detail
    if changed_settings:
        setting = changed_settings[0]
        return setting, "observed", f"{old_call.settings[setting]} to {new_call.settings[setting]}"
    if MICROCOMPACTION in events:
        return MICROCOMPACTION, "observed", ""
    if THINKING_STRIPPED in events:
        return "history", "observed", resume_detail or "the client removed earlier thinking"
    if difference:
        return "history", "observed", resume_detail
    if RESUME in events:
        return "history", "inferred", resume_detail
    if _count_added_positions(old_call, new_call) >= _LOOK_BACK_POSITIONS:
        return "look_back", "inferred", ""
    return "unknown", "inferred", ""


def _has_deferred_stop_error(attributed_call: AttributedCall, previous_call: Call) -> bool:
    """Return whether `attributed_call` first sends Stop hook text that was logged before `previous_call`."""
    stop_injections = (
        injection for injection in attributed_call.new_injections if injection.fragment.subject in STOP_EVENTS
    )
    return any(injection.line and injection.line < (previous_call.line or 0) for injection in stop_injections)


def _find_moved_hook_event(
    attributed_call: AttributedCall,
    attributed_calls: list[AttributedCall],
    difference: PromptDifference | None,
    events: list[str],
) -> str | None:
    """Return the event of a hook in the previous message whose context the client has since reformatted."""
    # A resume that invalidated the cache would have done so at the system prompt, before any hook's context.
    is_baseline_cached = (
        attributed_call.call.usage
        and attributed_call.baseline_node
        and attributed_call.call.usage.cache_read >= attributed_call.baseline_node.tokens
    )
    may_infer = attributed_call.call.source != "wire" and (
        not events or (events == [RESUME] and is_baseline_cached)
    )
    if not (attributed_call.typed_texts and attributed_call.previous and (difference or may_infer)):
        return None
    moving_events = get_unstable_hook_events(attributed_call.call.client_version)
    for call_index in reversed(range(attributed_call.previous.number)):
        earlier_call = attributed_calls[call_index]
        if earlier_call.call.agent_id != attributed_call.call.agent_id or earlier_call.call.side:
            continue
        if earlier_call.message != attributed_call.previous.message:
            break
        for injection in earlier_call.new_injections:
            fragment = injection.fragment
            if fragment.kind != "hook":
                continue
            hook_event = (fragment.subject or "").partition(":")[0]
            if difference:
                has_moved = any(fragment.content() in text for text in difference.texts)
            else:
                has_moved = hook_event in moving_events
            if has_moved:
                return hook_event or None
    return None


def _count_added_positions(old_call: Call, new_call: Call) -> int:
    if not (old_call.history and new_call.history and old_call.source == new_call.source):
        return 0
    added_turn_count = new_call.history.length - old_call.history.length
    added_turns = zip(range(added_turn_count), iterate_newest_first(new_call.history), strict=False)
    block_types = (block.type for _, turn in added_turns for block in reversed(turn.blocks))
    return sum(
        1 if block_type in _MERGED_BLOCK_TYPES else len(list(run)) for block_type, run in groupby(block_types)
    )
