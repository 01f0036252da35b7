"""The top of the live view: the session, its context window, the cache, the quota and the alerts."""

import math

from rich.text import Text

from ccproxy.live.alerts import get_cache_expiry
from ccproxy.live.snapshot import Snapshot
from ccproxy.schemas.live import LiveUpdate
from ccproxy.schemas.session import CallReport, Message, Report, Totals
from ccproxy.views import call_formatting
from ccproxy.views.formatting import format_number, format_percent
from ccproxy.views.messages import labels
from ccproxy.views.messages.alerts import AlertMessage, format_alerts
from ccproxy.views.messages.cost_warnings import WARNING_PREFIX

STATE_STYLES = {"working": "green", "waiting": "bold magenta", "dead": "bold red"}
# The glyphs distinguish the categories on a terminal without colour.
_CATEGORY_STYLES = {
    "baseline": ("▓", "blue"),
    "injected": ("█", "yellow"),
    "conversation": ("▒", "cyan"),
    "thinking": ("▚", "magenta"),
    "unexplained": ("░", ""),
}
_ALERT_STYLES = {"waiting": "bold reverse magenta", "dead": "bold reverse red", "problem": "red"}
_MAX_ALERTS = 3
_GAUGE_WIDTH = 20
_NO_SESSION_MESSAGE = (
    "Waiting for a session. Start Claude Code, or to see all it sends: ccproxy run -- claude"
)


def render_header(snapshot: Snapshot, now: float, width: int) -> list[Text]:
    if report := snapshot.report:
        state = snapshot.state.name if snapshot.state else "unknown"
        lines = [
            _justify_line(
                Text(labels.format_heading(report), "bold"), Text(state, STATE_STYLES.get(state, "")), width
            ),
            _justify_line(Text(labels.format_summary(report)), _render_cache_countdown(report, now), width),
            *_render_context(report.get_latest_main_call(), report.totals, width),
            *_render_quota(report),
        ]
    else:
        lines = [Text("ccproxy watch", "bold"), Text(_NO_SESSION_MESSAGE)]
    return [*lines, *_render_alerts(format_alerts(snapshot, now), width)]


def _justify_line(left: Text, right: Text, width: int) -> Text:
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis", pad=True)
    return Text(" ").join([left, right])


def _render_cache_countdown(report: Report, now: float) -> Text:
    expiry = get_cache_expiry(report)
    if expiry is None:
        return Text("cache ?", "dim")
    if now >= expiry:
        return Text("cache cold", "yellow")
    minutes, seconds = divmod(math.ceil(expiry - now), 60)
    return Text(f"cache warm ~{minutes}:{seconds:02}", "green")


def _render_context(call: CallReport | None, totals: Totals, width: int) -> list[Text]:
    """Render a gauge for the window's usage, and a separate bar for the context's composition.

    In a single bar, 3% of a window would be too few cells to split.
    """
    if not (call and call.context_tokens):
        return [Text("No call has been answered yet.", "dim")]
    size_label = Text(
        f"Context {format_number(call.context_tokens)} of {format_number(call.context_window)} tokens", "bold"
    )
    gauge = Text()
    if call.context_window:
        filled_cells = min(_GAUGE_WIDTH, math.ceil(_GAUGE_WIDTH * call.context_tokens / call.context_window))
        usage_label = f" {format_percent(call.context_tokens, call.context_window)} of the window"
        gauge = Text.assemble("━" * filled_cells, ("─" * (_GAUGE_WIDTH - filled_cells), "dim"), usage_label)
    bar = Text()
    legend = []
    formatted_sizes = call_formatting.format_context_sizes(call, totals.estimated, totals.thinking_estimated)
    for (name, tokens), end in zip(
        call_formatting.get_context_sizes(call).items(), call_formatting.get_stack_offsets(call), strict=True
    ):
        glyph, style = _CATEGORY_STYLES[name]
        bar.append(glyph * (round(width * end / call.context_tokens) - bar.cell_len), style)
        if tokens or name != "thinking":
            legend.append(Text.assemble((glyph, style), f" {name} {formatted_sizes[name]}"))
    legend_line = Text("  ").join(legend)
    if legend_line.cell_len > width:
        legend_line = Text(" ").join(legend)
    lines = (
        [legend_line]
        if legend_line.cell_len <= width
        else [Text("  ").join(legend[:3]), Text("  ").join(legend[3:])]
    )
    return [Text(), _justify_line(size_label, gauge, width), bar, *lines]


def _render_quota(report: LiveUpdate) -> list[Text]:
    if not (message := report.latest_quota_message):
        return []
    return [Text(format_quota_line(message)), Text(labels.QUOTA_CAVEAT, "dim")]


def format_quota_line(message: Message) -> str:
    return f"Quota, message {message.index}: {' · '.join(map(labels.format_quota_change, message.quota))}"


def _render_alerts(alerts: list[AlertMessage], width: int) -> list[Text]:
    lines = [Text(f"! {alert.text}", _ALERT_STYLES.get(alert.kind, "yellow")) for alert in alerts]
    if len(lines) > _MAX_ALERTS + 1:
        lines[_MAX_ALERTS:] = [Text(f"! and {len(lines) - _MAX_ALERTS} more alerts; press a", "yellow")]
    for line, alert in zip(lines, alerts, strict=False):
        # A problem's message and a warning end with the remedy, so they are not truncated.
        if alert.kind != "problem" and not alert.text.startswith(WARNING_PREFIX):
            line.truncate(width, overflow="ellipsis")
    return [Text(), *lines] if lines else []
