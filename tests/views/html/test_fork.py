"""Tests of a fork's session page, and of the agreement between a redacted and an unredacted page."""

import re

import pytest

from ccproxy.export.redaction import redact_report
from ccproxy.views.html.extensions import build_extension_rows
from ccproxy.views.html.session import render_session_page
from tests.builders import SESSION_ID, SessionBuilder, make_reply, make_tool_result, make_tool_use, make_usage

FORK = "7c0ffee0-0000-4000-8000-000000000002"
TOOL_NAMES = ["mcp__tickets__find", "mcp__tickets__close", "mcp__maps__route"]


@pytest.fixture
def parent():
    session = SessionBuilder(version="2.1.183")
    session.log_user("Plan the route.")
    session.log_attachment("skill_listing", content=f"- pricing: {'Checks a price. ' * 40}\n- tax: Adds tax.")
    session.log_attachment("deferred_tools_delta", addedNames=TOOL_NAMES, addedLines=TOOL_NAMES)
    call = make_tool_use("mcp__maps__route")
    session.log_reply(make_reply([call], make_usage(write=9000)))
    session.log_user(make_tool_result(call, "North."))
    session.log_reply(make_reply(tokens=make_usage(read=9000, write=50)))
    return session


@pytest.fixture
def fork(parent):
    session = SessionBuilder(FORK, version=parent.version)
    session.time = parent.time + 100
    session.log_line("queue-operation")
    with session.path.open("a") as file:
        file.write(parent.path.read_text().replace(SESSION_ID, FORK))
    session.log_user("Try another route.")
    session.log_reply(make_reply(tokens=make_usage(read=9050, write=20)))
    return session


def get_sizes(report):
    return {extension.name: (extension.tokens, extension.used) for extension in build_extension_rows(report)}


def test_fork_lists_the_skills_and_servers_that_it_carries(parent, fork):
    report = fork.report()
    assert set(get_sizes(report)) == {"pricing", "tax", "tickets", "maps"}
    assert get_sizes(report) == get_sizes(parent.report())
    record_costs = {record.path[-1]: record.cost_usd for record in report.leaves}
    costs = {extension.name: extension.cost_usd for extension in build_extension_rows(report)}
    assert costs["pricing"] > 0
    assert costs["pricing"] == pytest.approx(record_costs["pricing"])


@pytest.mark.parametrize("is_redacted", [False, True])
def test_copied_messages_are_marked_with_their_owner(open_page, fork, is_redacted):
    report = redact_report(fork.report()) if is_redacted else fork.report()
    ownership = [(message.copied_calls, message.copied_from) for message in report.messages]
    assert ownership == [(2, SESSION_ID), (0, None)]
    page = open_page(render_session_page(report))
    copied_row = page.inner_text("#message-1 > summary")
    assert "copied" in copied_row
    assert f"Counted in {SESSION_ID[:8]}" in copied_row
    assert "$" not in copied_row
    assert "copied" not in page.inner_text("#message-2 > summary")


def get_unused_summary(report):
    return re.search(r"<p>(.*) went unused", render_session_page(report))[1]


def test_redacted_page_has_the_same_unused_count(parent, fork):
    for report in (parent.report(), fork.report()):
        assert get_unused_summary(report) == "3 of 4"
        assert get_unused_summary(redact_report(report)) == "3 of 4"


def test_unused_count_is_a_lower_bound_in_an_export_without_listed_servers(parent):
    report = redact_report(parent.report())
    report.listed_servers = []
    assert get_unused_summary(report) == "At least 2 of 4"
