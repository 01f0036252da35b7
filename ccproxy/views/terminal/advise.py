"""Print `ccproxy advise`, and a report's findings, in the terminal."""

import shlex

from rich.console import Console

from ccproxy.schemas.advice import Advice, AdviceAction, Finding, Recommendation
from ccproxy.schemas.compare import MIN_SESSIONS_PER_SIDE
from ccproxy.views.formatting import format_count, format_number, format_usd, to_single_line
from ccproxy.views.messages import actions, findings
from ccproxy.views.messages import advice as advice_messages
from ccproxy.views.messages.drawbacks import TESTED_LEGEND
from ccproxy.views.messages.subjects import format_list
from ccproxy.views.terminal.layout import print_command, print_paragraph, print_section, print_verbatim
from ccproxy.views.truncation import truncate_end

MAX_TOP_FINDINGS = 5
_INDENT = 3
_MAX_SETTING_LINES = 3
_TRUNCATION_HINT = " (in full with --all)"


def print_advice(
    console: Console,
    advice: Advice,
    show_all_command: str | None,
    is_whole_history: bool,
    session_ref: str | None = None,
) -> None:
    """Print the top findings, then `show_all_command`. If that is None, print all findings.

    `session_ref` is the argument that selected the session, if `advice` is for one.
    """
    print_paragraph(console, advice_messages.format_heading(advice), "bold")
    if advice.ranked_by == "quota":
        print_paragraph(console, advice_messages.RANKED_BY_QUOTA)
    print_paragraph(console, advice_messages.describe_total_saving(advice))
    top_findings = [finding for finding in advice.findings if finding.actions][:MAX_TOP_FINDINGS]
    steps = [finding.actions[0] for finding in top_findings]
    if show_all_command:
        if not top_findings:
            _print_causes(console, advice.findings[:MAX_TOP_FINDINGS])
        _print_top_findings(console, top_findings, advice.trade_offs, session_ref)
        _print_apply_commands(console, steps, is_whole_history)
    else:
        _print_all_findings(console, advice, session_ref)
    if steps and not actions.get_apply_command(steps[0]):
        _print_compare_command(console, top_findings[0])
    for caveat in advice_messages.get_caveats(advice):
        print_paragraph(console, caveat, "dim")
    if show_all_command and (advice.findings or advice.trade_offs):
        hint = f"{advice_messages.SETTINGS_HINT} " if any(step.settings for step in steps) else ""
        print_command(console, f"{hint}All findings", show_all_command)


def print_findings(console: Console, ranked_findings: list[Finding], session_ref: str) -> None:
    print_section(console, "Findings" if ranked_findings else "No findings.")
    for rank, finding in enumerate(ranked_findings, 1):
        size = f"{format_number(finding.tokens)} tokens, {format_usd(finding.cost_usd)}"
        print_paragraph(
            console, f"{rank}. {to_single_line(finding.title, 400)}: {size}", "yellow", hanging_indent=_INDENT
        )
        _print_remedy(console, finding)
        _print_evidence_command(console, finding, session_ref)


def _print_evidence_command(console: Console, finding: Finding, session_ref: str) -> None:
    """`session_ref` is quoted for the shell."""
    if selection := findings.format_loop_selection(finding.facts):
        print_command(console, "   See", f"ccproxy report {session_ref} {shlex.join(selection)}")
    elif finding.facts and (subcommand := findings.get_evidence_command(finding)):
        print_command(console, "   See", f"ccproxy {subcommand} {session_ref}")


def _format_top_session(finding: Recommendation, session_ref: str | None) -> str:
    return shlex.quote(session_ref or (finding.top_session_id or "")[:8])


def _print_compare_command(console: Console, finding: Recommendation) -> None:
    """Print how to check a manual step, whose date ccproxy has no record of."""
    # A loop adds calls, which a cost per call does not show.
    unit = " --per message" if findings.format_loop_selection(finding.facts) else ""
    label = f"Check step 1 after {MIN_SESSIONS_PER_SIDE} sessions"
    print_command(console, label, f"ccproxy compare --at CHANGE_DATE{unit}")


def _print_causes(console: Console, ranked_findings: list[Recommendation]) -> None:
    for rank, finding in enumerate(ranked_findings, 1):
        title = f"{rank}. {finding.title}: {format_usd(finding.cost_usd)}"
        print_paragraph(console, title, "yellow", hanging_indent=_INDENT)


def _print_top_findings(
    console: Console,
    actionable_findings: list[Recommendation],
    trade_offs: list[Recommendation],
    session_ref: str | None,
) -> None:
    for rank, finding in enumerate(actionable_findings, 1):
        action = finding.actions[0]
        print_paragraph(console, f"{rank}. {finding.title}", "yellow", hanging_indent=_INDENT)
        print_paragraph(console, advice_messages.describe_first_action(finding), indent=_INDENT)
        if action.settings:
            print_verbatim(console, [_abbreviate_settings(action, console.width)], indent=_INDENT)
        # A loop's step is only a general rule. The other commands are left to --all, to fit one screen.
        if findings.format_loop_selection(finding.facts):
            _print_evidence_command(console, finding, _format_top_session(finding, session_ref))
    if trade_offs:
        print_paragraph(console, advice_messages.describe_trade_offs(trade_offs))


def _abbreviate_settings(action: AdviceAction, width: int) -> str:
    """Truncate long settings. Those that `startup` can write need not be copied, and get one line."""
    settings = actions.format_settings(action.settings or {})
    line_count = 1 if actions.is_first_call_override(action) else _MAX_SETTING_LINES
    if _INDENT + len(settings) <= line_count * width:
        return settings
    return truncate_end(settings, width - _INDENT - len(_TRUNCATION_HINT)) + _TRUNCATION_HINT


def _print_apply_commands(console: Console, steps: list[AdviceAction], is_whole_history: bool) -> None:
    """Print the `startup` commands for `steps`. Its recommended set follows the advice on all history."""
    steps_by_rank = {str(rank): step for rank, step in enumerate(steps, 1)}
    override_ids = {
        rank: override_id
        for rank, step in steps_by_rank.items()
        if (override_id := actions.get_override_id(step))
    }
    first_call_ranks = [rank for rank, step in steps_by_rank.items() if actions.is_first_call_override(step)]
    if first_call_ranks and is_whole_history:
        ranks = _format_ranks(sorted([*override_ids, *first_call_ranks]))
        print_command(console, f"Apply {ranks}, with other reductions", "ccproxy startup --apply recommended")
        return
    if override_ids:
        command = f"ccproxy startup --apply {' '.join(dict.fromkeys(override_ids.values()))}"
        print_command(console, f"Apply {_format_ranks(list(override_ids))}", command)
    if first_call_ranks:
        print_command(console, f"Measure and apply {_format_ranks(first_call_ranks)}", "ccproxy startup")


def _format_ranks(ranks: list[str]) -> str:
    return format_list(ranks, MAX_TOP_FINDINGS)


def _print_all_findings(console: Console, advice: Advice, session_ref: str | None) -> None:
    for heading, ranked_findings in (
        ("Findings", advice.findings),
        (advice_messages.TRADE_OFFS, advice.trade_offs),
    ):
        if ranked_findings:
            print_section(console, heading)
        for rank, finding in enumerate(ranked_findings, 1):
            size = f"{format_usd(finding.cost_usd)} in {format_count(finding.sessions, 'session')}"
            print_paragraph(console, f"{rank}. {finding.title}: {size}", "yellow", hanging_indent=_INDENT)
            _print_remedy(console, finding)
            _print_evidence_command(console, finding, _format_top_session(finding, session_ref))
    if any(finding.actions for finding in advice.findings):
        print_paragraph(console, TESTED_LEGEND, "dim")


def _print_remedy(console: Console, finding: Finding) -> None:
    remarks = " ".join(findings.get_remarks(finding, finding.facts)) if finding.facts else finding.remedy
    if remarks:
        print_paragraph(console, to_single_line(remarks, 1000), indent=_INDENT)
    for sentences, action in actions.describe_alternatives(finding.actions):
        print_paragraph(console, sentences + actions.describe_settings_location(action), indent=_INDENT)
        _print_settings(console, action)
        if action and (apply_command := actions.get_apply_command(action)):
            print_command(console, f"   {apply_command.label}", apply_command.command)


def _print_settings(console: Console, action: AdviceAction | None) -> None:
    if action and action.settings:
        print_verbatim(console, [actions.format_settings(action.settings)], indent=_INDENT)
