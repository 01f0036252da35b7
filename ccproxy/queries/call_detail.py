"""Build the detail of one call: its request, its reply, and its difference from the call before."""

from functools import partial

from msgspec.structs import asdict

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.attributor import is_standalone
from ccproxy.analysis.attribution.prompt_tree import InjectionItem
from ccproxy.analysis.report_rows import build_call_row, build_injection_row
from ccproxy.analysis.request.block_diff import diff_requests
from ccproxy.analysis.request.blocks import build_reply_blocks, build_request
from ccproxy.analysis.request.cache_states import assign_cache_states
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.errors import CcproxyError
from ccproxy.schemas.call import BlockInjection, CacheUsage, CallDetail, CallDiff, Limitation, RequestBlock
from ccproxy.schemas.session import CallReport, Report
from ccproxy.sessions.session_repository import LoadedReport
from ccproxy.tokens.usage_estimates import has_placeholder_output


def build_call_detail(loaded: LoadedReport, number: int, includes_diff: bool = False) -> CallDetail:
    """Raise CcproxyError if the session has no call `number`."""
    report, analysis = loaded
    rows = {row.number: row for row in report.calls()}
    call_count = len(analysis.attributed_calls) if analysis else max(rows, default=0)
    if number not in (range(1, call_count + 1) if analysis else rows):
        valid_range = f"calls 1 to {call_count:,}" if call_count else "no calls"
        raise CcproxyError(f"There is no call {number!r}: this session has {valid_range}.")
    if analysis and number not in rows:
        rows[number] = build_call_row(analysis.attributed_calls[number - 1], analysis.prices)
    detail = CallDetail(
        session_id=report.session_id,
        message=_find_message_index(report, rows[number]),
        call_count=call_count,
        call=rows[number],
        cache_miss=next((miss for miss in report.cache_misses if miss.call == number), None),
        unused_cache=next((row for row in report.unused_cache if row.call == number), None),
        skipped=report.skipped,
    )
    if analysis:
        _add_request(detail, analysis, rows, includes_diff)
    else:
        detail.limitations = ["redacted"]
        detail.diff = CallDiff(unavailable_reason="no_text") if includes_diff else None
    return detail


def find_block(detail: CallDetail, index: int) -> RequestBlock:
    """Raise CcproxyError if neither the request nor the reply has a block `index`."""
    block_count = len(detail.blocks) + len(detail.reply)
    if not 1 <= index <= block_count:
        valid_range = f"blocks 1 to {block_count:,}" if block_count else "no blocks"
        raise CcproxyError(f"There is no block {index!r}: call {detail.call.number} has {valid_range}.")
    return detail.get_block(index)


def _find_message_index(report: Report, row: CallReport) -> int | None:
    indexes = (message.index for message in report.messages for call in message.calls if call is row)
    return next(indexes, None)


def _add_request(
    detail: CallDetail, analysis: SessionAnalysis, rows: dict[int, CallReport], includes_diff: bool
) -> None:
    attributed_calls = analysis.attributed_calls
    attributed_call = attributed_calls[detail.call.number - 1]
    call = attributed_call.call
    previous_call = _find_previous_call(attributed_call, attributed_calls)
    first_senders = {
        item: sender
        for sender in attributed_calls[: attributed_call.number]
        for item in sender.new_injections
    }
    build_injection = partial(_build_injection, attributed_call, first_senders, rows)
    request = build_request(attributed_call, build_injection)
    assign_cache_states(request, attributed_call)
    detail.previous_call = previous_call.number if previous_call else None
    detail.next_call = _find_next_number(attributed_call, attributed_calls)
    detail.parameters = request.parameters
    detail.blocks = request.blocks
    detail.reply = build_reply_blocks(attributed_call, len(request.blocks) + 1)
    detail.stop_reason = call.stop_reason
    detail.has_partial_output = has_placeholder_output(call)
    if request.blocks:
        detail.source = call.source
        block_tokens = sum(block.tokens or 0 for block in request.blocks)
        detail.framing_tokens = attributed_call.counted_tokens - block_tokens
    if call.usage and call.usage.context:
        prompt = call.usage.prompt
        detail.cache = CacheUsage(
            read_tokens=prompt.cache_read, written_tokens=prompt.cache_write, uncached_tokens=prompt.input
        )
    detail.limitations = _list_limitations(detail, attributed_call)
    if includes_diff and previous_call:
        previous_request = build_request(previous_call, build_injection, request)
        detail.diff = diff_requests(previous_request, request, detail.cache_miss)
    elif includes_diff:
        detail.diff = CallDiff(unavailable_reason="no_previous_call")


def _find_previous_call(
    attributed_call: AttributedCall, attributed_calls: list[AttributedCall]
) -> AttributedCall | None:
    """Return the call against which a cache miss is explained. The timeline gives none for some calls."""
    if attributed_call.previous:
        return attributed_calls[attributed_call.previous.number - 1]
    if is_standalone(attributed_call.call):
        return None
    for earlier_call in reversed(attributed_calls[: attributed_call.number - 1]):
        call = earlier_call.call
        if call.agent_id == attributed_call.call.agent_id and not (call.side or call.error):
            return earlier_call
    return None


def _find_next_number(attributed_call: AttributedCall, attributed_calls: list[AttributedCall]) -> int | None:
    if is_standalone(attributed_call.call):
        return None
    for later_call in attributed_calls[attributed_call.number :]:
        if later_call.call.agent_id == attributed_call.call.agent_id and not later_call.call.side:
            return later_call.number
    return None


def _build_injection(
    attributed_call: AttributedCall,
    first_senders: dict[InjectionItem, AttributedCall],
    rows: dict[int, CallReport],
    item: InjectionItem,
) -> BlockInjection:
    sender = first_senders.get(item, attributed_call)
    injection = BlockInjection(**asdict(build_injection_row(item, sender, ())))
    injection.text = ""
    injection.skills = []
    if item not in first_senders:
        injection.call = 0
    # The analysis of an export names temporary files, which only the report's rows replace.
    sender_row = rows.get(sender.number)
    if injection.transcript_file and sender_row and sender_row.transcript_file:
        injection.transcript_file = sender_row.transcript_file
    return injection


def _list_limitations(detail: CallDetail, attributed_call: AttributedCall) -> list[Limitation]:
    call = attributed_call.call
    conditions: dict[Limitation, bool] = {
        "pruned": call.is_archived,
        "no_text": not detail.blocks,
        "transcript_only": detail.source == "transcript",
        "thread": any(block.is_from_thread for block in detail.blocks),
        "partial_thread": call.partial,
        "server_compaction": any(block.type == "compaction" and block.text for block in detail.blocks),
        "copied": call.copied,
        "overcounted": attributed_call.is_overcounted,
    }
    return [limitation for limitation, is_true in conditions.items() if is_true]
