import pytest
from msgspec.structs import replace

from ccproxy import api
from ccproxy.analysis.advice import rule_runner
from ccproxy.analysis.advice.rule_results import FindingCandidate
from ccproxy.schemas.advice import AdviceAction, FindingDetails
from tests.builders import SessionBuilder, make_reply, make_tool_result, make_tool_use, make_usage, run_cli
from tests.cached_session_builder import (
    FILLER_TEXT,
    CachedSessionBuilder,
    make_hook_output,
)


def build_session_with_repeating_hook(prompt_count=8, size=1200):
    builder = CachedSessionBuilder()
    for _ in range(prompt_count):
        builder.send_prompt(injected=[make_hook_output(FILLER_TEXT * size)])
    return builder


def add_unpriced_rule(monkeypatch, cost_share, **fields):
    def find_candidates(context):
        key = context.add_unpriced_action(AdviceAction(type="habit", code="choose_first"))
        candidate = FindingCandidate(
            kind="cache_model", tokens=1, cost=cost_share * context.total_cost_usd, details=FindingDetails()
        )
        yield replace(candidate, action_keys=[key], **fields)

    monkeypatch.setattr(rule_runner, "_RULES", (*rule_runner._RULES, find_candidates))


def test_a_specific_cause_is_credited_before_the_compact_window():
    report = build_session_with_repeating_hook(12).report()
    assert report.get_latest_main_call().context_tokens > 130_000
    assert report.findings[0].kind == "hook_repeat"
    assert "long_context" not in {finding.kind for finding in report.findings}


def test_a_finding_with_an_unpriced_step_ranks_by_its_cost(monkeypatch, capsys):
    add_unpriced_rule(monkeypatch, 0.95)
    build_session_with_repeating_hook(size=100)
    advice = api.advise()
    assert advice.findings[0].kind == "cache_model"
    assert advice.findings[0].saving_usd is None
    assert advice.findings[0].actions[0].is_tested is False
    assert advice.total_saving_usd == sum(finding.saving_usd for finding in advice.findings[1:])
    stdout = " ".join(run_cli(capsys, "advise")[1].split())
    assert "The saving cannot be predicted. Drawback: manual effort. Not tested." in stdout


def test_a_general_cost_does_not_outrank_the_step_that_removes_most_of_the_bill(monkeypatch):
    add_unpriced_rule(monkeypatch, 0.95, is_general=True)
    findings = build_session_with_repeating_hook(size=400).report().findings
    assert [finding.kind for finding in findings[:2]] == ["hook_repeat", "cache_model"]


@pytest.mark.parametrize(
    ("missed_tokens", "expected"), [(9000, "absent"), (11_500, "unpriced"), (40_000, "priced")]
)
def test_an_upgrade_has_a_saving_only_well_beyond_the_error_of_its_baseline(missed_tokens, expected):
    """The upgrade from 2.1.150 to 2.1.228 adds 5,600 tokens to the baseline, with an error of 2,260."""
    session = SessionBuilder(version="2.1.150")
    bash = make_tool_use("Bash", command="true")
    session.log_user("one")
    session.log_reply(make_reply([bash], make_usage(0, write=2000)))
    session.log_user(make_tool_result(bash, "ok"))
    session.log_attachment(
        "hook_additional_context", hookName="PostToolUse:Bash", hookEvent="PostToolUse", content=["Hi"]
    )
    session.log_reply(make_reply(tokens=make_usage(0, 2000, missed_tokens)))
    session.log_user("two")
    session.log_reply(make_reply(tokens=make_usage(0, 2000, missed_tokens + 100)))
    finding = next(finding for finding in session.report().findings if finding.kind == "cache_hook")
    outcomes = [
        "priced" if action.saving_usd else "unpriced"
        for action in finding.actions
        if action.code == "upgrade"
    ]
    assert (outcomes or ["absent"]) == [expected]
