import re
import stat

import pytest
from playwright.sync_api import expect

from ccproxy.schemas.cost_records import CostRecord
from ccproxy.schemas.profile import Profile, build_profile_tree
from ccproxy.schemas.profile_page import CostBreakdown, ProfilePageData
from ccproxy.views.html import flame_graph
from ccproxy.views.html.chart import build_cost_chart
from ccproxy.views.html.profile import render_profile_page
from tests.builders import make_reply, make_tool_result, make_tool_use, make_usage, run_cli, run_cli_json
from tests.views.sample_sessions import (
    EXAMPLE_CAPTURE,
    HOSTILE_TEXT,
    build_numbered_session,
    build_transcript_session,
)

DAY_SECONDS = 86400


@pytest.fixture
def write_page(capsys, tmp_path):
    def write(*arguments):
        path = tmp_path / "profile.html"
        exit_code, stdout, stderr = run_cli(capsys, "profile", *arguments, "--html", path)
        assert exit_code == 0, stderr
        assert stdout == ""
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        return path.read_text("utf-8")

    return write


def build_session_with_name(name, number=1, days_later=0):
    """Build a session with `name` in its project, prompts, file, command, MCP tool and unused skill."""
    session = build_numbered_session(number, project=f"/{name}")
    session.time += days_later * DAY_SECONDS
    tools = [
        make_tool_use("Read", file_path=f"/{name}/a.py"),
        make_tool_use("Bash", command=name),
        make_tool_use(f"mcp__{name}__do"),
    ]
    for turn, tool in enumerate(tools):
        session.log_user(name)
        if not turn:
            session.log_attachment("skill_listing", content=f"- {name}: {'does a thing ' * 300}")
        for blocks in ([tool], ()):
            call_index = 2 * turn if blocks else 2 * turn + 1
            size = 9000 + 2000 * call_index
            session.log_reply(make_reply(blocks, make_usage(read=size - 2000, write=2000 * number)))
            if blocks:
                session.log_user(make_tool_result(tool, f"{name} " * 400))
        session.log_attachment("edited_text_file", filename=f"/{name}/a.py", snippet=f"1\t{name * 300}")
    return session


def build_page_data(*cost_records):
    tree = build_profile_tree(
        CostRecord(path, None, None, None, "counted", 1, 10, cost, 0.0) for path, cost in cost_records
    )
    profile = Profile(sessions=1, total_cost_usd=sum(cost for _, cost in cost_records), tree=tree)
    return ProfilePageData(profile=profile, period="day", over_time=[], most_expensive=[])


@pytest.fixture
def small_page():
    return render_profile_page(
        build_page_data(
            (("tool_results", "Read", "/shop/cart.py"), 4.0),
            (("tool_results", "Read", "/shop/till.py"), 1.0),
            (("tool_results", "Bash", "go test"), 1.0),
            (("injections", "file_change", "client", "/shop/cart.py"), 2.0),
            (("unexplained", "context"), -0.5),
        )
    )


def get_frame_width(page, name):
    frame = page.locator(f".frame[aria-label^='{name},']").bounding_box()
    return frame["width"] / page.locator("#flame").bounding_box()["width"]


def test_all_history_has_the_totals_of_stats_and_the_advice(open_page, write_page, capsys):
    build_session_with_name("shop")
    build_session_with_name("blog", 2, days_later=9)
    page = open_page(write_page("--timezone", "UTC"))
    stats = run_cli_json(capsys, "stats")
    headings = [
        "Where the money went",
        "Cost by day",
        "The largest files",
        "The largest commands",
        "The most expensive sessions",
        "What to change",
    ]
    assert page.locator("h2").all_inner_texts() == headings
    assert f"${stats['totals']['cost_usd']:.2f}" in page.inner_text(".metrics")
    assert page.locator("#periods tbody tr").count() == 10
    assert page.locator("#most-expensive tbody td:first-child").all_inner_texts() == ["00000002", "00000001"]
    titles = [finding["title"].replace("`", "") for finding in run_cli_json(capsys, "advise")["findings"]]
    assert titles
    assert page.locator("#findings > .findings h3").all_inner_texts() == titles[:5]
    assert page.inner_text("#readout").startswith("2026-12-10")
    page.locator("#plot").press("Home")
    assert page.inner_text("#readout").startswith("2026-12-01")


def test_the_tree_in_quota_has_the_shares_of_the_json(open_page, write_page, capsys):
    build_session_with_name("shop")
    page = open_page(write_page("--unit", "quota"))
    tree = run_cli_json(capsys, "profile", "--unit", "quota")["tree"]
    largest_share = max(node["quota_use"]["share"] for node in tree)
    assert page.locator("h2").first.inner_text() == "Where the quota went"
    cells = page.locator("#node-rows tr").first.locator("td").all_inner_texts()
    assert cells[1] == f"~{largest_share:.0%}"
    assert "$" not in page.inner_text("#node-rows")


def test_filters_and_groups(open_page, write_page):
    build_session_with_name("shop")
    build_session_with_name("blog", 2, days_later=9)
    page = open_page(write_page("--by", "week", "--timezone", "UTC"))
    assert page.locator("#periods td:first-child").all_text_contents() == [
        "week of 2026-11-30",
        "week of 2026-12-07",
    ]
    assert "blog" not in write_page("--project", "shop")
    page = open_page(write_page("--by", "project"))
    assert page.locator("#node-rows button").all_inner_texts() == ["/blog", "/shop"]
    assert page.locator(".frame.tool_results").count() > 0


def test_single_session_is_grouped_by_message(open_page, write_page):
    page = open_page(write_page(EXAMPLE_CAPTURE))
    assert page.inner_text("#over-time h2") == "Cost by message"
    assert page.inner_text("#most-expensive h2") == "The most expensive messages"
    assert page.locator("#periods tbody tr").count() == 6
    assert "example.ccproxy" in page.inner_text("#findings")


def test_frame_width_is_cost_share_and_click_zooms_in(open_page, small_page):
    page = open_page(small_page)
    assert get_frame_width(page, "tool results") == pytest.approx(6 / 8, abs=0.01)
    assert "-$0.50" in page.inner_text("#node-rows")
    page.click(".frame[aria-label^='tool results › Read,']")
    assert get_frame_width(page, "tool results › Read › /shop/cart.py") == pytest.approx(4 / 5, abs=0.01)
    assert page.locator("#node-rows button").all_inner_texts() == ["/shop/cart.py", "/shop/till.py"]
    page.select_option("#weight", "tokens")
    assert get_frame_width(page, "tool results › Read › /shop/cart.py") == pytest.approx(1 / 2, abs=0.01)


def test_keyboard_zooms_and_searches(open_page, small_page):
    page = open_page(small_page)
    while not page.evaluate("document.activeElement.matches('.frame')"):
        page.keyboard.press("Tab")
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#frame-details").startswith("tool results › Bash $1.00")
    assert page.inner_text("#node-heading") == "in Bash"
    page.keyboard.press("Escape")
    assert page.inner_text("#node-heading") == "in tool results"
    page.keyboard.type("/CART.py")
    assert page.inner_text("#matches") == "2 found: $6.00, 80% of the cost"
    page.keyboard.type(" read")
    assert page.inner_text("#matches").startswith("1 found: $4.00")
    page.locator("#node-rows button").press("Enter")
    assert get_frame_width(page, "tool results › Read › /shop/cart.py") == pytest.approx(1)


def test_zoom_and_search_are_in_the_fragment(open_page, small_page):
    page = open_page(small_page)
    page.fill("#search", "shop\\**\\c?rt.*")
    page.click(".frame[aria-label^='injections,']")
    page.select_option("#weight", "tokens")
    page.reload()
    assert page.inner_text("#matches") == "2 found: 20 tokens, 40% of the tokens"
    assert page.inner_text("#share-heading") == "share of tokens"
    assert get_frame_width(page, "injections") == pytest.approx(1)
    page.go_back()
    page.go_back()
    expect(page.locator("#node-rows tr")).to_have_count(2)
    assert page.inner_text("#matches") == "2 found: $6.00, 80% of the cost"


def test_a_file_is_summed_and_marked_across_branches(open_page, small_page):
    page = open_page(small_page)
    assert page.locator("#subjects tbody td").all_inner_texts()[1:3] == ["$6.00", "80%"]
    page.click("#subjects a")
    assert page.inner_text("#matches").startswith("2 found: $6.00")


def test_a_search_counts_a_branch_once(open_page, small_page):
    page = open_page(small_page)
    page.fill("#search", "t")
    assert page.inner_text("#matches").startswith("3 found: $7.50")
    page.fill("#search", "(.*")
    assert page.inner_text("#matches") == "Nothing found"


def test_captured_text_is_escaped(open_page, write_page):
    build_session_with_name(HOSTILE_TEXT)
    html = write_page("--by", "project")
    assert not re.search("[\x1b\x07\u202e]|<img", html)
    page = open_page(html)
    assert page.locator("script").count() == 3
    page.fill("#search", "onerror")
    for selector in ("#node-rows", "#most-expensive"):
        assert "</script><img src=x onerror=alert(1)>" in page.inner_text(selector)
    assert "\\u202eend" in page.inner_text("#node-rows")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("arguments", [[], ["--by", "project"], ["--by", "model"], ["00000001"]])
def test_no_canary_is_in_the_redacted_page(open_page, write_page, arguments):
    session = build_session_with_name("canary")
    session.log_reply(make_reply(model="canary-1"))
    with session.path.open("a") as file:
        file.write('{"type":"assistant", canary\n')
    session.log_user("canary")
    full_html = write_page(*arguments)
    redacted_html = write_page(*arguments, "--redact")
    assert full_html.count("canary") > 5
    assert "canary" not in redacted_html.lower()
    metrics = [open_page(html).inner_text(".metrics") for html in (full_html, redacted_html)]
    assert metrics[0] == metrics[1]
    assert metrics[0].startswith("Cost\n≥ $")
    assert redacted_html.count("<h3>") == full_html.count("<h3>") > 0


def test_a_redacted_export_has_a_page(open_page, write_page, capsys, tmp_path):
    run_cli(capsys, "export", EXAMPLE_CAPTURE, "-o", tmp_path / "shared.json")
    assert "Cost by day" in open_page(write_page(tmp_path / "shared.json")).inner_text("main")


def test_dark_theme_and_narrow_viewport(open_page, write_page):
    build_session_with_name("a_very_long_name_" * 9)
    html = write_page()
    background_expression = "getComputedStyle(document.querySelector('.frame')).backgroundColor"
    page = open_page(html, viewport={"width": 360, "height": 740}, color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    page.fill("#search", "long")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate(background_expression) != open_page(html, color_scheme="light").evaluate(
        background_expression
    )


@pytest.mark.parametrize("cost", [0.004, 4, 4000])
def test_chart_height_is_below_the_length_limit_of_browsers(cost):
    chart = build_cost_chart([CostBreakdown(name="1", parts={"replies": cost})], ["replies"])
    assert chart.ticks[0] == f"${cost:,}"
    assert 1000 < chart.height < 2**25


def test_page_is_readable_without_javascript(open_page, small_page):
    assert "tool results\t$6.00" in open_page(small_page, java_script_enabled=False).inner_text("#node-rows")


def test_unpriced_profile_is_weighted_by_tokens(open_page, write_page):
    session = build_numbered_session(1)
    session.log_user("go")
    session.log_reply(make_reply(tokens=make_usage(9000), model="some-model"))
    page = open_page(write_page())
    assert page.input_value("#weight") == "tokens"
    assert page.locator(".frame").count() > 1
    assert "$0" not in page.inner_text("main")


def test_long_history_sums_its_smallest_nodes(open_page, monkeypatch):
    monkeypatch.setattr(flame_graph, "MAX_NODE_COUNT", 1000)
    files = [(("tool_results", "Read", f"/shop/{number}.py"), number / 1000) for number in range(1, 3001)]
    page = open_page(render_profile_page(build_page_data(*files)))
    assert page.locator(".frame").count() < 500
    page.fill("#search", "read .py")
    assert page.inner_text("#matches").startswith("998 found")
    page.click("#more")
    assert page.locator("#node-rows tr").count() == 48
    page.fill("#search", "smaller")
    assert "(2,002 smaller)\t$2,005.00" in page.inner_text("#node-rows")


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["--redact"], "Add --html"),
        (["--html", "profile.html", "--json"], "Omit"),
        (["--html", "profile.html", "--project", "none"], "No session matches"),
        (["--html", "00000001"], "takes a file name"),
    ],
)
def test_invalid_html_arguments_are_rejected(arguments, expected_error, capsys, tmp_path, monkeypatch):
    build_transcript_session()
    monkeypatch.chdir(tmp_path)
    exit_code, _, stderr = run_cli(capsys, "profile", *arguments)
    assert exit_code == 1
    assert expected_error in stderr
    assert not (tmp_path / "profile.html").exists()


def test_ticks_have_whole_cents():
    chart = build_cost_chart([CostBreakdown(name="1", parts={"baseline": 0.4})], ["baseline"])
    assert chart.ticks == ["$0.40", "$0.30", "$0.20", "$0.10", "$0"]
