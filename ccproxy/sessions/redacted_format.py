"""Read the redacted export: a report as plain JSON, so that anyone can check it before sharing it."""

import codecs
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import tzinfo
from pathlib import Path

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from ccproxy.analysis.timeline.periods import get_local_date
from ccproxy.models import are_valid_timestamps
from ccproxy.schemas.cost_records import INJECTIONS, SUBAGENT, UNEXPLAINED, UNKNOWN_SOURCE, Basis, CostRecord
from ccproxy.schemas.omissions import Omission, build_unpriced_omission, set_omissions
from ccproxy.schemas.session import Report
from ccproxy.store.full_export import build_corrupt_export_error, check_format_version, sanitize_file_name

# A field added to the report needs a default, or this has to be raised and the old form converted.
VERSION = 1
MAX_FILE_BYTES = 256 * 1024 * 1024

_HEADER_PATTERN = re.compile(rb'\s*\{\s*"ccproxy_redacted_export"')
_ESCAPED_CONTROL = re.compile(r"\\[ubfr]")


class RedactedFile(Struct):
    ccproxy_redacted_export: int
    report: Raw = Raw(b"null")


def is_redacted_export(header: bytes) -> bool:
    return bool(_HEADER_PATTERN.match(header.removeprefix(codecs.BOM_UTF8)))


def read_redacted(path: Path, timezone: tzinfo | None = None) -> Report:
    """Read the export at `path`. Its cost records get days in `timezone`, by default the local one."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
        file = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=RedactedFile)
        check_format_version(path, file.ccproxy_redacted_export, VERSION)
        report = msgspec.json.decode(file.report, type=Report)
        _validate_report(report)
    except (ValueError, OverflowError, RecursionError) as error:
        raise build_corrupt_export_error(path, error) from error
    report.redacted = True
    # An earlier release exported no triggers, and only a side call's can be derived.
    for call in report.calls():
        if call.side:
            call.trigger = "client"
    if not report.totals.omissions:
        _derive_omissions(report)
    report.leaves = _convert_days(report.leaves or _build_fallback_records(report), report, timezone)
    return report


def _derive_omissions(report: Report) -> None:
    """An export from before `omissions` existed still shows unpriced calls, compactions and corrupt lines."""
    omissions = [Omission("corrupt_lines", len(file.lines)) for file in report.skipped]
    omissions.append(build_unpriced_omission(report.totals.unpriced_calls))
    for caveat in report.caveats:
        if caveat.code == "unlogged_compactions":
            omissions.append(Omission(caveat.code, caveat.count))
    set_omissions(report.totals, report.totals.cost_usd, omissions)
    for message in report.messages:
        set_omissions(message, message.cost_usd, [build_unpriced_omission(message.count_unpriced_calls())])


def _convert_days(records: list[CostRecord], report: Report, timezone: tzinfo | None) -> list[CostRecord]:
    """Convert the exporter's days to `timezone`.

    If they differ, each record is split between days in proportion to its model's cost.
    """
    call_costs: defaultdict[str | None, defaultdict[str | None, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for call in report.calls():
        call_costs[call.model][get_local_date(call.started, timezone)] += call.cost_usd or 0
    record_costs: defaultdict[tuple[str | None, str | None], float] = defaultdict(float)
    for record in records:
        record_costs[record.model, record.day] += record.cost_usd or 0
    if all(
        day in call_costs[model] and math.isclose(cost, call_costs[model][day], abs_tol=1e-9)
        for (model, day), cost in record_costs.items()
    ):
        return records
    return [
        part
        for record in records
        for part in split_by_day(record, call_costs[record.model] or {record.day: 0.0})
    ]


def split_by_day(record: CostRecord, costs: dict[str | None, float]) -> Iterator[CostRecord]:
    total_cost = sum(costs.values())
    allocated_share = 0.0
    basis = record.basis if len(costs) == 1 else "estimated"
    for day, cost in costs.items():
        share = cost / total_cost if total_cost else 1 / len(costs)
        counts = {
            name: round(getattr(record, name) * (allocated_share + share))
            - round(getattr(record, name) * allocated_share)
            for name in ("times", "tokens", "injections", "repeat_tokens")
        }
        yield replace(
            record,
            day=day,
            basis=basis,
            cost_usd=record.cost_usd and record.cost_usd * share,
            miss_cost_usd=record.miss_cost_usd and record.miss_cost_usd * share,
            **counts,
        )
        allocated_share += share


def _build_fallback_records(report: Report) -> list[CostRecord]:
    """Build cost records for an export without a profile, which itemizes only its injections."""
    agent_types = {agent.agent_id: agent.agent_type or SUBAGENT for agent in report.agents}
    records = {
        call.number: CostRecord(
            (UNEXPLAINED, "not in the export"),
            get_local_date(call.started, None),
            call.model,
            agent_types.get(call.agent_id or ""),
            "measured",
            cost_usd=call.cost_usd,
        )
        for call in report.calls()
    }
    injection_records = []
    for injection in report.injections():
        remainder = records[injection.call]
        cost = injection.lifetime_cost_usd
        path = (INJECTIONS, injection.kind, UNKNOWN_SOURCE, *filter(None, [injection.subject]))
        basis: Basis = "estimated" if injection.estimated else "counted"
        injection_records.append(
            CostRecord(
                path,
                remainder.day,
                remainder.model,
                remainder.agent,
                basis,
                times=1,
                tokens=injection.tokens,
                cost_usd=cost,
                miss_cost_usd=None,
                injections=1,
                repeat_tokens=injection.tokens if injection.repeat else 0,
            )
        )
        if cost:
            remainder.cost_usd = (remainder.cost_usd or 0) - cost
    return [*injection_records, *records.values()]


def _validate_report(report: Report) -> None:
    """Raise an error unless `report` satisfies the invariants that the views assume."""
    # Encoding raises for an integer of more than 64 bits.
    msgspec.msgpack.encode(report)
    text = msgspec.json.encode(report).decode()
    if not text.isprintable() or _ESCAPED_CONTROL.search(text):
        raise ValueError("it contains control characters")
    calls = list(report.calls())
    numbers = {call.number for call in calls}
    if sanitize_file_name(report.session_id) != report.session_id:
        raise ValueError("its session id was changed")
    refusals = [message.refusal for message in report.messages if message.refusal]
    if not are_valid_timestamps(
        *(message.started for message in report.messages),
        *(call.started for call in calls),
        *(time for refusal in refusals for time in (refusal.time, refusal.resets_at)),
    ):
        raise ValueError("a time is out of range")
    if [message.index for message in report.messages] != list(range(1, len(report.messages) + 1)):
        raise ValueError("a message is missing")
    if len(numbers) != report.totals.calls or any(
        injection.call not in numbers for injection in report.injections()
    ):
        raise ValueError("a call is missing")
