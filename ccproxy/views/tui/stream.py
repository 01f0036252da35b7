"""The live view for a pipe: plain lines, or one line of JSON for each change."""

import json
from collections.abc import Iterator

import msgspec

from ccproxy.live.alerts import get_cache_expiry
from ccproxy.live.snapshot import Snapshot
from ccproxy.schemas.live import LiveUpdate
from ccproxy.schemas.session import SCHEMA, CallReport, Injection, Message
from ccproxy.views.messages import labels
from ccproxy.views.messages.alerts import AlertMessage, format_alerts
from ccproxy.views.tui.header import format_quota_line
from ccproxy.views.tui.row_model import RowModel
from ccproxy.views.tui.rows import COLUMN_HEADER, WatchRow, render_row


class StreamFormatter:
    """Formats successive snapshots, and omits what it has already returned."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._snapshot = Snapshot()
        self._row_model = RowModel(None)
        self._emitted_row_keys: set[tuple[object, ...]] = set()
        self._alerts: list[AlertMessage] = []
        self._last_status: list[str] = []

    def format_changes(self, snapshot: Snapshot, now: float) -> list[str]:
        alerts = format_alerts(snapshot, now)
        previous_alerts = self._alerts
        if self._last_status and snapshot == self._snapshot and alerts == previous_alerts:
            return []
        previous_report = self._snapshot.report
        report = snapshot.report
        self._snapshot = snapshot
        self._alerts = alerts
        rows = self._collect_new_rows(report) if report and report is not previous_report else []
        if self._as_json:
            return list(self._format_json(rows, now))
        is_new_session = report and not (previous_report and previous_report.session_id == report.session_id)
        lines = [labels.format_heading(report), COLUMN_HEADER] if report and is_new_session else []
        lines += [render_row(row).plain.rstrip() for row in rows]
        lines += self._format_status_changes()
        lines += [f"! {alert.text}" for alert in alerts if alert not in previous_alerts]
        return lines

    def _collect_new_rows(self, report: LiveUpdate) -> list[WatchRow]:
        rows = [
            row
            for row in self._row_model.apply(report)
            if (report.session_id, *row.key) not in self._emitted_row_keys
        ]
        self._emitted_row_keys.update((report.session_id, *row.key) for row in rows)
        return rows

    def _format_status_changes(self) -> list[str]:
        report = self._snapshot.report
        state = self._snapshot.state
        status = ["Waiting for a session."]
        if report and state:
            status = [f"{state.name} · {labels.format_summary(report)}"]
            if report.latest_quota_message:
                status += [format_quota_line(report.latest_quota_message), labels.QUOTA_CAVEAT]
        previous_status = self._last_status
        self._last_status = status
        return [line for line in status if line not in previous_status]

    def _format_json(self, rows: list[WatchRow], now: float) -> Iterator[str]:
        report = self._snapshot.report
        state = self._snapshot.state
        items = [row.item for row in rows]
        status = {
            "session_id": report and report.session_id,
            "state": state and state.name,
            "state_detail": state and state.detail,
            "totals": report and report.totals,
            "context": report and report.get_latest_main_call(),
            "cache_expires": report and get_cache_expiry(report),
            "quota": report.latest_quota_message.quota if report and report.latest_quota_message else [],
            "alerts": self._alerts,
        }
        previous_status = self._last_status
        self._last_status = [msgspec.json.encode(status).decode()]
        if items or previous_status != self._last_status:
            new_items = {
                "new_messages": [
                    _omit_fields(item, "calls", "injections") for item in items if isinstance(item, Message)
                ],
                "new_calls": [item for item in items if isinstance(item, CallReport)],
                "new_injections": [
                    _omit_fields(item, "text") for item in items if isinstance(item, Injection)
                ],
            }
            # In ASCII, so that it contains no terminal control characters.
            yield json.dumps(msgspec.to_builtins({"schema": SCHEMA, "time": now} | status | new_items))


def _omit_fields(item: msgspec.Struct, *names: str) -> dict[str, object]:
    return {name: value for name, value in msgspec.structs.asdict(item).items() if name not in names}
