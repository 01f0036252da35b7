"""Determine whether a Read stopped a repeating diff, and what would stop it on this client."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from msgspec import Struct

from ccproxy.analysis.files.read_file_state import ReadFileState, find_pending_diffs
from ccproxy.analysis.files.tracked_file import TrackedEvent
from ccproxy.client.read_file_state_rules import ClientMode, ReadFileStateRules, get_read_file_state_rules
from ccproxy.client.releases import find_fix_release
from ccproxy.schemas.files import (
    FileEvent,
    FileRemedy,
    ReadEffect,
    ReadExtent,
    ReadVerdict,
    is_redundant_diff,
)

type _TableOperation = Callable[[ReadFileState, str], None]


class LatestOccasions(Struct, frozen=True):
    """The numbers of the latest prompt and resume calls whose diffs are visible, and of the last message."""

    prompt_call: int
    resume_call: int
    last_message: int


def evaluate_read_effect(
    tracked_events: list[TrackedEvent], latest: LatestOccasions
) -> tuple[ReadVerdict, ReadEffect | None]:
    """Return whether a Read stopped the file's latest repeated diff, in the agent that received it."""
    repeats = (
        tracked_event
        for tracked_event in reversed(tracked_events)
        if tracked_event.event.type == "injection" and tracked_event.event.repeat
    )
    last_repeat = next(repeats, None)
    if not last_repeat:
        return "no_repeats", None
    agent_events = [
        tracked_event
        for tracked_event in tracked_events
        if tracked_event.event.agent_id == last_repeat.event.agent_id
    ]
    identical_diffs = [
        tracked_event
        for tracked_event in agent_events
        if tracked_event.event.type == "injection" and tracked_event.text == last_repeat.text
    ]
    first_diff = identical_diffs[0].event
    # A call's reply, and therefore its Read, follows the diffs in its request.
    reads = [
        tracked_event
        for tracked_event in agent_events
        if tracked_event.event.type == "read" and tracked_event.event.call >= first_diff.call
    ]
    occasion = last_repeat.event.occasion or "prompt"
    last_observable_call = latest.resume_call if occasion == "resume" else latest.prompt_call
    ineffective_reads = [read for read in reads if read.event.call < last_repeat.event.call]
    later_reads = reads[len(ineffective_reads) :]
    effective_reads = [read for read in later_reads if read.event.call < last_observable_call]
    verdict: ReadVerdict
    if effective_reads:
        verdict = "stopped"
        same_key_reads = (read for read in effective_reads if not read.event.other_key)
        selected_read = next(same_key_reads, effective_reads[0])
    elif ineffective_reads:
        verdict = "did_not_stop"
        selected_read = ineffective_reads[-1]
    elif later_reads:
        verdict = "untested"
        selected_read = later_reads[0]
    else:
        tokens_before = _compute_tokens_per_message(
            identical_diffs, first_diff.message, last_repeat.event.message
        )
        return "untested", ReadEffect(occasion=occasion, tokens_per_message_before=tokens_before or 0)
    read_event = selected_read.event
    diffs_before = [diff for diff in identical_diffs if diff.event.call <= read_event.call]
    diffs_after = identical_diffs[len(diffs_before) :]
    tokens_before = _compute_tokens_per_message(diffs_before, first_diff.message, read_event.message)
    tokens_after = _compute_tokens_per_message(diffs_after, read_event.message + 1, latest.last_message)
    read_event.tokens = _count_read_tokens(selected_read)
    return verdict, ReadEffect(
        occasion=occasion,
        tokens_per_message_before=tokens_before or 0,
        tokens_per_message_after=tokens_after,
        read_message=read_event.message,
        read_call=read_event.call,
        read_tokens=read_event.tokens,
        extent=read_event.extent,
        other_key=read_event.other_key,
    )


def have_redundant_diffs_ended(events: list[FileEvent], latest: LatestOccasions) -> bool:
    """Return whether the occasion of the last redundant diff has since recurred without that diff."""
    last_diff = next((event for event in reversed(events) if is_redundant_diff(event)), None)
    if last_diff is None:
        return False
    last_observable_call = latest.resume_call if last_diff.occasion == "resume" else latest.prompt_call
    return last_diff.call < last_observable_call


def _compute_tokens_per_message(
    diffs: list[TrackedEvent], first_message: int, last_message: int
) -> int | None:
    if last_message < first_message:
        return None
    total_tokens = sum(diff.event.tokens or 0 for diff in diffs)
    return round(total_tokens / (last_message - first_message + 1))


def _count_read_tokens(read: TrackedEvent) -> int:
    """Count the tokens of the Read's result, excluding the reminders appended to it."""
    return read.attributed_call.count(read.text.partition("\n\n<system-reminder>")[0])


def find_remedies(
    events: list[FileEvent], version: str, mode: ClientMode
) -> tuple[list[FileRemedy], str | None]:
    """Return the remedies for a file whose `events` end in a redundant diff, and the release that fixes it.

    Each remedy is tested on the `readFileState` model.
    """
    remedies, fixed_version = _simulate_remedies(tuple(_reduce_to_operations(events)), version, mode)
    return list(remedies), fixed_version


@lru_cache(maxsize=256)
def _simulate_remedies(
    operations: tuple[_TableOperation, ...], version: str, mode: ClientMode
) -> tuple[tuple[FileRemedy, ...], str | None]:
    """It simulates every later release, and most files of a session have the same `operations`."""
    rules = get_read_file_state_rules(version, mode)
    if not _repeats_after_rebuild(operations, rules):
        return (), None
    remedies: list[FileRemedy] = []
    if not _repeats_after_rebuild([*operations, _create_read_operation("whole")], rules):
        remedies.append("read_whole")
    elif not _repeats_after_rebuild([*operations, _create_read_operation("partial")], rules):
        remedies.append("read_part")
    elif not _repeats_after_rebuild([*operations, ReadFileState.edit], rules):
        remedies.append("next_edit")
    if not rules.rebuilds_every_prompt:
        remedies.append("keep_running")
    fixed_version = find_fix_release(
        version, lambda release: not _repeats_after_rebuild(operations, ReadFileStateRules(release, mode))
    )
    if fixed_version:
        remedies.append("upgrade")
    return tuple(remedies), fixed_version


@cache
def _create_read_operation(extent: ReadExtent) -> _TableOperation:
    def apply_read(read_state: ReadFileState, key: str) -> None:
        read_state.read(key, read_state.predict_read_extent(key, extent))

    return apply_read


def _reduce_to_operations(events: list[FileEvent]) -> list[_TableOperation]:
    """Reduce the main agent's `events` to the last full Read or Write, a later Edit and a later change."""
    operations: list[_TableOperation] = []
    for event in events:
        if event.agent_id:
            continue
        if event.type == "write":
            operations = [ReadFileState.write]
        elif event.type == "read" and event.extent == "whole" and not event.other_key:
            operations = [_create_read_operation("whole")]
        elif event.type == "edit":
            operations = [*operations[:1], ReadFileState.edit]
        elif (
            event.type == "injection"
            and event.changed_by != "own_edit"
            and ReadFileState.mark_stale not in operations
        ):
            operations.append(ReadFileState.mark_stale)
    return operations


def _repeats_after_rebuild(operations: Sequence[_TableOperation], rules: ReadFileStateRules) -> bool:
    """Return whether a rebuild after `operations` sends a diff of a change that the model already knows."""
    read_state = ReadFileState(rules)
    for operation in operations:
        operation(read_state, "file")
        if read_state.pending_diffs:
            read_state.send_diff("file")
    return bool(find_pending_diffs(read_state.compute_rebuilt_entries()))
