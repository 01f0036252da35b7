"""Messages for advice that covers many sessions."""

from datetime import date

from ccproxy.client.cost_settings import USER_SETTINGS
from ccproxy.client.releases import is_newer_than_measured
from ccproxy.schemas.advice import Advice, Caveat, Recommendation
from ccproxy.views.formatting import format_cost, format_count, format_percent, format_usd
from ccproxy.views.messages import actions
from ccproxy.views.messages.drawbacks import describe_drawback
from ccproxy.views.messages.omissions import summarize_omissions
from ccproxy.views.messages.quota_use import describe_use, format_amount, format_use, list_scale_notes
from ccproxy.views.messages.reports import format_caveat

TRADE_OFFS = "Trade-offs: these also change the replies, and are not in the total"
SETTINGS_HINT = f"Settings go in {USER_SETTINGS}."
NO_ADVICE = "No known change would lower this cost."
RANKED_BY_QUOTA = "Ranked by subscription quota. For dollars, add --unit usd."
_NO_STEP = "No further step is known."
# Calls that span fewer days show no pace, so the text does not extrapolate them.
_MIN_PACE_DAYS = 7


def format_heading(advice: Advice) -> str:
    days = " to ".join(dict.fromkeys(filter(None, (advice.first_day, advice.last_day))))
    cost = (
        "no price known"
        if advice.total_cost_usd is None
        else f"{format_cost(advice.total_cost_usd, advice.is_lower_bound)} at API prices"
    )
    sessions = format_count(advice.sessions, "session")
    return f"{sessions}, {days} · {cost}" if days else f"{sessions} · {cost}"


def format_saving(finding: Recommendation) -> str:
    """Format the saving over the selected sessions, such as "at most $12.40"."""
    at_most = "at most " if finding.actions and finding.actions[0].is_upper_bound else ""
    return at_most + format_amount(finding.saving_usd, finding.saving_quota_use)


def describe_first_action(finding: Recommendation) -> str:
    action = finding.actions[0]
    if action.saving_usd is None:
        saving = actions.UNKNOWN_SAVING
    else:
        is_inferred = action.basis == "inferred" and not action.is_upper_bound
        saving = f"Saves {format_saving(finding)}{' (inferred)' if is_inferred else ''}."
    return f"{actions.format_instruction(action)} {saving} {describe_drawback(action)}"


def describe_trade_offs(findings: list[Recommendation]) -> str:
    sentences = (
        f"{actions.format_instruction(finding.actions[0]).removesuffix('.')}: {format_saving(finding)}."
        for finding in findings
    )
    is_tested = all(finding.actions[0].is_tested for finding in findings)
    return f"Trade-offs in quality{'' if is_tested else ', not tested'}. {' '.join(sentences)}"


def describe_total_saving(advice: Advice) -> str:
    """Summarize the steps. Several findings can share one."""
    steps = [finding.actions[0] for finding in advice.findings if finding.actions]
    if not steps:
        return _NO_STEP if advice.findings or advice.fixed_findings else NO_ADVICE
    priced_steps = {step.text: step for step in steps if step.saving_usd is not None}
    if not priced_steps:
        return "No saving can be predicted."
    subject = f"In total, {len(priced_steps)} steps save" if len(priced_steps) > 1 else "1 step saves"
    at_most = "at most " if any(step.is_upper_bound for step in priced_steps.values()) else ""
    if use := advice.total_saving_quota_use:
        text = f"{subject} {at_most}{format_use(use, shows_share=True)} of the quota used"
        weekly_use = advice.total_saving_quota_use_per_week if _shows_pace(advice) else None
        if weekly_use or use.percent is not None:
            text += f": {describe_use(weekly_use or use)}{' each week' if weekly_use else ''}"
        return f"{text}."
    share = format_percent(advice.total_saving_usd, advice.total_cost_usd)
    text = f"{subject} {at_most}{format_usd(advice.total_saving_usd)} ({share})"
    monthly_saving = advice.total_saving_usd_per_month if _shows_pace(advice) else None
    if monthly_saving and format_usd(monthly_saving) != format_usd(advice.total_saving_usd):
        text += f", or {format_usd(monthly_saving)} a month"
    return f"{text}."


def _shows_pace(advice: Advice) -> bool:
    if not (advice.first_day and advice.last_day):
        return False
    day_count = (date.fromisoformat(advice.last_day) - date.fromisoformat(advice.first_day)).days + 1
    return day_count >= _MIN_PACE_DAYS


def get_caveats(advice: Advice) -> list[str]:
    messages = summarize_omissions(advice.omissions)
    if advice.sessions_left_out:
        messages.append(
            f"Excluded: {format_count(advice.sessions_left_out, 'redacted export')}, "
            "which cannot be simulated."
        )
    if advice.fixed_findings:
        messages.append(format_caveat(Caveat("fixed_findings", advice.fixed_findings)))
    if is_newer_than_measured(advice.client_version):
        messages.append(format_caveat(Caveat("newer_release")))
    return messages + list_scale_notes(advice.quota_scale)
