"""Add the messages to a report or to advice. Call these functions before returning either to a user."""

from ccproxy.schemas.advice import Advice, Caveat, CaveatCode, Finding
from ccproxy.schemas.detail import Detail
from ccproxy.schemas.session import Report
from ccproxy.views.messages import actions, findings
from ccproxy.views.messages.labels import OVERCOUNT_NOTE
from ccproxy.views.messages.omissions import describe_omissions
from ccproxy.views.messages.quota_use import list_scale_notes

_NOTES: dict[CaveatCode, str] = {
    "deleted": "Claude Code has deleted a transcript of this session. Only its metrics are archived.",
    "pruned": "`ccproxy prune` removed the captured text of {count:,} of the calls, and kept their metrics.",
    "unlogged": (
        "This client does not log most of what it injects. Values with ~ are estimated from growth in "
        "usage that the transcript does not explain; what was injected with a conversation's first call is "
        "unknown. `ccproxy run` would show the text."
    ),
    "fields_only": (
        "This client logs the fields of most injections, but not their text, CLAUDE.md or the "
        "baseline. Values with ~ include an estimate for them. `ccproxy run` would show the text."
    ),
    "no_transcript": (
        "No transcript was found, so injections are identified only by their text and position."
    ),
    "calls_without_lines": (
        "Claude Code's own total includes calls that the transcript lacks. They count as one call per model."
    ),
    "unlogged_compactions": (
        "Totals exclude the calls of {count:,} of the compactions: their usage is not logged."
    ),
    "copied": "{count:,} of the transcript's calls were copied from another session, and count there.",
    "inherited": "{count:,} injected tokens predate the capture. Only the cost of resending them counts.",
    "partial_thread": (
        "The start of a message thread was not captured, so some of its context is unexplained."
    ),
    "unpriced": "Costs exclude {count:,} of the calls: their model has no price, or they reported no usage.",
    "overcounted": OVERCOUNT_NOTE,
    "newer_release": (
        "This release is newer than any tested one. `ccproxy lab --prove` tests the advice on it."
    ),
    "fixed_findings": "Your current settings or release already fix {count:,} of the findings, not shown.",
    "redacted": "This is a redacted export: it holds no text, and its names are pseudonyms.",
}


def format_caveat(caveat: Caveat) -> str:
    return _NOTES[caveat.code].format(count=caveat.count)


def add_messages(report: Report) -> Report:
    """Add notes and finding messages to `report` in place, and return it.

    An earlier release's export has messages without the underlying data; those are preserved.
    """
    report.notes = list(
        dict.fromkeys(
            [
                *describe_omissions(report.totals.omissions),
                *report.notes,
                *map(format_caveat, report.caveats),
                *list_scale_notes(report.quota_scale),
            ]
        )
    )
    for finding in report.findings:
        add_finding_messages(finding)
    return report


def add_detail_messages(detail: Detail, report: Report) -> Detail:
    """Add notes to `detail`: what its total omits, and why `report` has no text."""
    caveats = [caveat for caveat in report.caveats if caveat.code in ("deleted", "pruned", "redacted")]
    detail.notes = [*describe_omissions(detail.omissions), *map(format_caveat, caveats)]
    if detail.message and detail.message.copied_calls:
        detail.notes.append(format_caveat(Caveat("copied", detail.message.copied_calls)))
    detail.notes += list_scale_notes(detail.quota_scale)
    return detail


def add_advice_messages(advice: Advice) -> Advice:
    for finding in (*advice.findings, *advice.trade_offs):
        add_finding_messages(finding)
    return advice


def add_finding_messages(finding: Finding) -> None:
    if finding.facts:
        for action in finding.actions:
            action.text = actions.format_action(action)
        finding.title = findings.format_title(finding, finding.facts)
        finding.remedy = findings.format_remedy(finding, finding.facts)
