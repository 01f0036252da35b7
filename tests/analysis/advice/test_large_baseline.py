import pytest

from ccproxy import api
from tests.builders import SessionBuilder, make_reply, make_usage
from tests.cached_session_builder import FILLER_TEXT, CachedSessionBuilder, make_mcp_tool

DOCUMENT = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}


def log_session(number, first_tokens, *prompt_blocks):
    session = SessionBuilder(f"{number:08x}-0000-4000-8000-000000000001", version="2.1.86")
    session.log_user(*prompt_blocks)
    session.log_reply(make_reply(tokens=make_usage(write=first_tokens)))
    session.log_user("next")
    session.log_reply(make_reply(tokens=make_usage(read=first_tokens, write=12)))
    return session


def test_sessions_with_a_large_baseline_are_one_finding_with_an_unpriced_step():
    log_session(1, 140_000, "hey")
    log_session(2, 160_000, "hey")
    log_session(3, 20_000, "hey")
    (finding,) = [finding for finding in api.advise().findings if finding.kind == "large_baseline"]
    assert finding.title.startswith("2 sessions started at ~150,0")
    assert "75% of the context window" in finding.title
    assert finding.cost_usd == pytest.approx(300_000 * (3.75 + 0.3) / 1e6, rel=0.01)
    assert finding.actions[0].saving_usd is None
    assert "`ccproxy startup` in /shop" in finding.remedy


@pytest.mark.parametrize(
    "prompt_blocks",
    [[FILLER_TEXT * 9000], ["read this", DOCUMENT], ["explain @dump.sql"]],
    ids=["pasted", "document", "mention"],
)
def test_a_large_first_prompt_is_not_a_large_baseline(prompt_blocks):
    findings = log_session(1, 110_000, *prompt_blocks).report().findings
    assert "large_baseline" not in [finding.kind for finding in findings]


def test_a_captured_baseline_names_its_servers():
    builder = CachedSessionBuilder(tools=[make_mcp_tool("stock", 2000), make_mcp_tool("crm", 5000)])
    title = builder.send_prompt().get_finding("large_baseline").title
    assert title.endswith("with the tools of crm and stock")
    assert "~" not in title
