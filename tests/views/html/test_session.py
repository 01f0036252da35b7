import re
import stat

import msgspec
import pytest

from ccproxy import api
from ccproxy.paths import get_data_directory
from ccproxy.queries.session_page import build_most_expensive_details
from ccproxy.schemas.session import Report, Totals
from ccproxy.sessions.report_loader import load_report
from ccproxy.views.html.context_chart import build_context_chart
from ccproxy.views.html.session import render_session_page
from tests.builders import make_reply, make_tool_use, make_usage, run_cli
from tests.views.sample_sessions import (
    EXAMPLE_CAPTURE,
    HOSTILE_TEXT,
    build_agent_session,
    build_numbered_session,
    build_repeated_diff_session,
    build_transcript_session,
)


@pytest.fixture
def open_report(open_page):
    return lambda report, **options: open_page(render_session_page(report), **options)


@pytest.fixture
def example_report():
    return load_report(EXAMPLE_CAPTURE, get_data_directory())


def expand_all(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    page.locator("a.duplicate").first.wait_for(state="detached")


def test_html_file_is_readable_only_by_its_owner(capsys, tmp_path):
    path = tmp_path / "out.html"
    path.write_text("old")
    path.chmod(0o644)
    exit_code, stdout, _ = run_cli(capsys, "report", EXAMPLE_CAPTURE, "--html", path)
    assert exit_code == 0
    assert stdout == ""
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "default-src &#39;none&#39;" in path.read_text()


def test_example_shows_every_section_with_findings_first(open_report, example_report):
    page = open_report(example_report)
    headings = [
        "Findings",
        "Context per call",
        "Messages",
        "Subagents",
        "Cache misses",
        "Files",
        "Skills and MCP servers",
    ]
    assert page.locator("h2").all_inner_texts()[:7] == headings
    assert example_report.findings[0].title in page.inner_text("#findings")
    assert page.locator(".message").count() == len(example_report.messages)
    assert page.locator("[data-mark=resume] text").count() == 1
    assert page.locator("[data-mark='cache miss'] text").count() == len(example_report.cache_misses)
    assert "cart.py" in page.inner_text("#files")
    expand_all(page)
    assert page.locator("#message-2 .hunk .k").count() > 0


def test_keyboard_navigates_from_chart_to_call_and_diff(open_report, example_report):
    page = open_report(example_report)
    while not page.evaluate("document.activeElement.id == 'plot'"):
        page.keyboard.press("Tab")
    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    readout = page.inner_text("#readout")
    assert "message 2, call 4" in readout
    assert f"context {example_report.messages[1].calls[0].context_tokens:,}" in readout
    page.keyboard.press("Enter")
    page.locator("#call-4").wait_for()
    while not page.evaluate("document.activeElement.matches('.injection > summary')"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.locator("#message-2 .hunk").first.wait_for()


def test_a_repeated_text_is_written_once_and_shown_each_time(open_report):
    report = build_repeated_diff_session(lines=["only_once"]).report()
    assert render_session_page(report).count("only_once") == 1
    page = open_report(report)
    expand_all(page)
    assert "only_once" in page.inner_text("#message-2")
    assert "only_once" in page.inner_text("#message-3")


def test_captured_text_is_escaped(open_report):
    report = build_repeated_diff_session(HOSTILE_TEXT, "/shop/<img src=x>\x1b.py", [HOSTILE_TEXT]).report()
    report.project = report.error = report.client_version = HOSTILE_TEXT
    assert not re.search("[\x1b\x07\u202e]|<img", render_session_page(report))
    page = open_report(report)
    expand_all(page)
    assert page.locator("script").count() == 2
    for selector in ("#message-3 .prompt", "#message-3 .hunk", ".notice.dead"):
        assert "</script><img src=x onerror=alert(1)>" in page.inner_text(selector)
        assert "\\x07\\u202eend" in page.inner_text(selector)


def test_light_and_dark_themes(open_report, example_report):
    def get_background_colour(page):
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light_page = open_report(example_report, color_scheme="light")
    dark_page = open_report(example_report, color_scheme="dark")
    assert get_background_colour(light_page) != get_background_colour(dark_page)
    light_page.click("#theme")
    assert get_background_colour(light_page) == get_background_colour(dark_page)


def test_nothing_overflows_a_narrow_viewport(open_report, example_report):
    page = open_report(example_report, viewport={"width": 360, "height": 740})
    expand_all(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_an_empty_session(open_report):
    report = Report(session_id="s", client_version=None, source="transcript", totals=Totals(), messages=[])
    assert "no messages yet" in open_report(report).inner_text("main")


def test_values_missing_from_transcript_are_estimated_or_unknown(open_report):
    page = open_report(build_transcript_session(version="2.1.71").report())
    assert "baseline ~4," in page.inner_text("#readout")
    assert "estimated from the first call" in page.inner_text("#context")
    assert page.inner_text(".metrics").count("unknown") == 3
    expand_all(page)
    assert "~?" not in page.inner_text("body")


def test_the_cost_of_an_estimate_is_an_estimate(open_report, example_report):
    example_report.messages[1].estimated = example_report.messages[1].injections[0].estimated = True
    page = open_report(example_report)
    injected = page.locator(".message [data-name='injected $']").all_inner_texts()
    assert [cost.startswith("~") for cost in injected] == [False] + [True] * 5
    expand_all(page)
    assert re.search(r"~\$[\d.]+ over", page.inner_text("#message-2 .injection"))


def test_diff_logged_without_wrapper_text_is_an_estimate(open_report):
    session = build_transcript_session(version="2.1.183")
    session.log_user("again")
    session.log_attachment("edited_text_file", filename="/shop/cart.py", snippet="1\ttotal = 0")
    session.log_reply(make_reply(tokens=make_usage(read=4000, write=100)))
    page = open_report(session.report())
    expand_all(page)
    assert re.findall(r"(~?)\d+ tokens", page.inner_text("#files")) == ["~", "~"]


def test_message_list_has_total_and_maximum_markers_and_is_sortable(open_report, example_report):
    def get_message_order():
        return [int(text) for text in page.locator(".message > summary > :first-child").all_inner_texts()]

    example_report.messages[0].cost_usd = None
    page = open_report(example_report)
    by_cost = sorted(example_report.messages[1:], key=lambda message: -message.cost_usd)
    assert f"${example_report.totals.cost_usd:.2f}" in page.inner_text("#total")
    assert "most expensive" in page.inner_text(f"#message-{by_cost[0].index} > summary")
    assert "most injected" in page.inner_text("#message-3 > summary")
    page.get_by_role("button", name="cost").press("Enter")
    assert get_message_order() == [message.index for message in by_cost] + [1]
    page.keyboard.press("Enter")
    assert get_message_order() == [message.index for message in by_cost[::-1]] + [1]
    page.get_by_role("button", name="#").click()
    assert get_message_order() == [1, 2, 3, 4, 5, 6]


def test_a_link_opens_its_message_again(open_report, example_report):
    page = open_report(example_report)
    for _ in range(2):
        page.locator("#files a[href='#message-2']").first.click()
        page.locator("#message-2 .message-body").wait_for()
        page.click("#message-2 > summary")
        page.locator("#message-2 .message-body").wait_for(state="hidden")


def test_findings_have_savings_and_name_their_session(open_page, example_report):
    section_text = open_page(render_session_page(example_report, "shop.ccproxy")).inner_text("#findings")
    assert "See: ccproxy files shop.ccproxy" in section_text
    assert f"${example_report.findings[0].saving_usd:.2f}"[:3] in section_text.partition("saves ")[2]
    assert "ccproxy files 5ca1ab1e" in render_session_page(example_report)


def test_unused_skills_and_injection_sources_are_visible(open_report, example_report):
    page = open_report(example_report)
    assert "price-check" in page.inner_text("#extensions")
    assert "went unused" in page.inner_text("#extensions")
    page.click("#message-1 > summary")
    assert "added by Claude Code" in page.inner_text("#message-1")


def test_a_deferred_server_is_assessed_without_a_baseline(open_report):
    session = build_numbered_session(1, version="2.1.183")
    session.log_user("go")
    names = ["mcp__tickets__find", "mcp__tickets__close", "mcp__maps__route"]
    session.log_attachment("deferred_tools_delta", addedNames=names, addedLines=names)
    session.log_reply(make_reply([make_tool_use("mcp__maps__route")], make_usage(write=9000)))
    page = open_report(session.report())
    assert "1 of 2 went unused" in page.inner_text("#extensions")
    assert re.search(r"tickets\s.*\sno\sMCP server, deferred", page.inner_text("#extensions"))


def test_thinking_is_a_context_category(open_report, example_report):
    last_call = example_report.get_latest_main_call()
    last_call.thinking_tokens = 2000
    page = open_report(example_report)
    assert f"conversation {last_call.conversation_tokens - 2000:,} thinking 2,000" in page.inner_text(
        "#readout"
    )
    assert page.locator("#plot .thinking").count() == 1


def test_the_chart_labels_the_largest_message_among_many_small_ones(example_report):
    first_message = example_report.messages[0]
    example_report.cache_misses = []
    example_report.messages = [
        msgspec.structs.replace(
            first_message,
            index=number,
            calls=[msgspec.structs.replace(first_message.calls[0], number=number)],
        )
        for number in range(1, 201)
    ]
    example_report.messages[101].cost_usd = 9.0
    example_report.messages[46].injected_tokens = 90_000
    assert {"102", "47"} <= {text for _, text in build_context_chart(example_report).plot.labels}


def test_redact_leaves_out_the_text_and_the_files_path(capsys, tmp_path):
    assert run_cli(capsys, "report", EXAMPLE_CAPTURE, "--html", tmp_path / "out.html", "--redact")[0] == 0
    assert not re.search("cart|fix the totals|example.ccproxy", (tmp_path / "out.html").read_text("utf-8"))


def test_a_redacted_export_opens(open_report, capsys, tmp_path):
    assert run_cli(capsys, "export", EXAMPLE_CAPTURE, "-o", tmp_path / "shared.json")[0] == 0
    page = open_report(load_report(str(tmp_path / "shared.json"), get_data_directory()))
    expand_all(page)
    assert "No text: it was not stored." in page.inner_text("#message-2")
    assert "stopped it" in page.inner_text("#files")
    assert "skill-1" in page.inner_text("#extensions")


def test_quota_section_includes_caveat(open_report):
    section_text = open_report(build_repeated_diff_session().report()).inner_text("#quota")
    assert "5-hour at 14%" in section_text
    assert "whole percents" in section_text


def test_the_chart_stacks_to_the_measured_size_in_a_few_paths(example_report):
    call = example_report.messages[1].calls[0]
    example_report.cache_misses = []
    example_report.messages = example_report.messages[1:2]
    example_report.messages[0].calls = [
        msgspec.structs.replace(call, number=number) for number in range(1, 2001)
    ]
    chart = build_context_chart(example_report).plot
    assert len(chart.paths) <= 4
    assert max(map(int, re.findall(r"V-(\d+)", "".join(chart.paths.values())))) == call.context_tokens
    assert chart.height >= call.context_tokens


def test_sort_order_and_open_rows_survive_reload_and_back(open_report, example_report):
    most_expensive = max(example_report.messages, key=lambda message: message.cost_usd)
    page = open_report(example_report)
    page.get_by_role("button", name="cost").click()
    page.click("#message-2 > summary")
    page.wait_for_url("**message-2**")
    page.reload()
    page.locator("#message-2 .message-body").wait_for()
    assert page.locator(".message").first.get_attribute("id") == f"message-{most_expensive.index}"
    page.go_back()
    page.locator("#message-2 .message-body").wait_for(state="hidden")
    assert page.locator(".message").first.get_attribute("id") == "message-1"


def test_a_bookmark_restores_its_open_rows(open_report, example_report):
    page = open_report(example_report)
    url = page.url
    page.goto("about:blank")
    page.goto(f"{url}#open=agent-1+message-3")
    page.locator("#agent-1[open]").wait_for()
    assert page.locator("details[open]").count() == 2


def test_focus_follows_the_links_between_a_miss_its_call_and_a_diff(open_report, example_report):
    call = example_report.cache_misses[0].call
    page = open_report(example_report)
    page.click(f"#miss-{call} > summary")
    steps = [
        (f"#miss-{call}", f"call {call}", f"#call-{call}:focus"),
        (f"#call-{call}", "injections", f"#injection-{call}-0 > summary:focus"),
        (f"#injection-{call}-0", "Why this diff was sent", f"#diff-{call}-0:focus"),
        (f"#diff-{call}-0", "cache miss", f"#miss-{call} > summary:focus"),
    ]
    for source, link_name, target in steps:
        page.locator(source).get_by_role("link", name=link_name).press("Enter")
        page.locator(target).wait_for()
    page.go_back()
    page.locator(f"#diff-{call}-0:focus").wait_for()


def test_the_page_explains_a_message_and_an_agent(capsys, tmp_path):
    session = build_agent_session("zanzibar")
    path = tmp_path / "out.html"
    run_cli(capsys, "report", session.id, "--html", path)
    page = path.read_text("utf-8")
    assert page.count('class="parts"') == 2
    assert "zanzibar: task" in page
    assert "zanzibar: result" in page
    run_cli(capsys, "report", session.id, "--html", path, "--redact")
    redacted_page = path.read_text("utf-8")
    assert redacted_page.count('class="parts"') == 2
    assert "zanzibar" not in redacted_page


def test_only_the_most_expensive_messages_are_explained():
    loaded, _ = api.load_report_for_page(EXAMPLE_CAPTURE, "ctok", None)
    details = build_most_expensive_details(loaded, message_count=2, agent_count=0)
    costs = sorted((message.cost_usd for message in loaded.report.messages), reverse=True)
    assert [detail.cost_usd for detail in details] == costs[:2]
    assert render_session_page(loaded.report, "shop", details).count("ccproxy report shop --message") == 4
