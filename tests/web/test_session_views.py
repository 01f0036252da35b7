"""The Session, Message, Agent and File views."""

import html
import re
from urllib.parse import quote, urldefrag

import pytest

from ccproxy import api
from ccproxy.queries import cached_session
from ccproxy.schemas.advice import Subject
from ccproxy.schemas.cache import MissTrigger
from ccproxy.views.html.context_chart import MAX_SERVED_BAR_COUNT
from ccproxy.views.html.session import render_session_page
from ccproxy.views.html.view_options import PAGE_SIZES
from ccproxy.views.messages.detail import describe_part, list_significant_parts
from ccproxy.views.messages.files import describe_file_event, describe_read_effect, describe_read_saving
from tests.analysis.advice.test_read_savings import build_diff_session
from tests.builders import make_reply, make_tool_result, make_tool_use, make_usage, run_cli
from tests.make_example import EXAMPLE_PATH
from tests.views.sample_sessions import (
    HOSTILE_TEXT,
    build_agent_session,
    build_numbered_session,
    build_repeated_diff_session,
    build_transcript_session,
)


@pytest.fixture
def example(capsys):
    run_cli(capsys, "import", EXAMPLE_PATH)
    return api.report(api.sessions()[0].session_id)


def get_text(client, url):
    response = client.get(url)
    assert response.status_code == 200
    content = response.text.partition("<header")[2].partition("<script>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", content)).split())


def list_session_links(page):
    return [html.unescape(url) for url in re.findall(r'href="(/session/[^"]*)"', page)]


def build_long_session(call_count, calls_per_message):
    """Build a session in which each call has a diff, and 100 more tokens than the call before."""
    session = build_numbered_session(1)
    tool_use = None
    for index in range(call_count):
        session.log_user(make_tool_result(tool_use, "ok") if tool_use else f"prompt {index}")
        session.log_attachment("edited_text_file", filename="/shop/cart.py", snippet=f"1\ttotal = {index}")
        tool_use = make_tool_use("Bash", command="ls") if (index + 1) % calls_per_message else None
        usage = make_usage(read=4000 + 100 * index, write=100)
        session.log_reply(make_reply([tool_use or "done"], usage))
    return session


def test_every_link_leads_to_a_page_with_its_anchor(client, example):
    pending = [f"/session/{example.session_id}"]
    pages = {}
    while pending:
        url, anchor = urldefrag(pending.pop())
        if url not in pages:
            response = client.get(url)
            assert response.status_code == 200, url
            pages[url] = response.text
            pending += [] if "/call/" in url else list_session_links(response.text)
        assert not anchor or f'id="{anchor}"' in pages[url], (url, anchor)
    base = f"/session/{example.session_id}"
    assert {f"{base}/message/{message.index}" for message in example.messages} <= pages.keys()
    assert {f"{base}/call/{call.number}" for call in example.calls()} <= pages.keys()
    assert {f"{base}/agent/{agent.agent_id}" for agent in example.agents} <= pages.keys()
    assert {f"{base}/file?path={quote(file.key, '')}" for file in example.files} <= pages.keys()
    assert f"{base}/call/{example.cache_misses[0].call}?diff=1" in pages


def test_the_first_answer_explains_the_most_expensive_message(client, example):
    message = max(example.messages, key=lambda message: message.cost_usd)
    detail = api.report(example.session_id, message=message.index)
    answer = get_text(client, f"/session/{example.session_id}").partition("Of which")[0]
    assert f"message {message.index} “{message.prompt}”" in answer
    assert describe_part(detail.parts[0]) in answer


def test_a_message_has_its_parts_injections_and_neighbors(client, example):
    url = f"/session/{example.session_id}/message/"
    text = get_text(client, f"{url}4")
    for part in list_significant_parts(api.report(example.session_id, message=4)):
        assert describe_part(part) in text
    assert example.messages[3].injections[0].text.splitlines()[0][:40] in text
    assert f'rel="prev" href="{url}3"' in client.get(f"{url}4").text
    assert '<a rel="next"' not in client.get(f"{url}{len(example.messages)}").text


def test_an_agent_has_its_task_work_and_result(client):
    session = build_agent_session("find the bug")
    text = get_text(client, f"/session/{session.id}/agent/a1b2")
    assert "Task find the bug: task" in text
    assert "1× Bash pytest, failed" in text
    assert "Returned find the bug: result" in text


def test_a_file_has_its_key_causes_and_verdict(client, example):
    file = example.files[0]
    text = get_text(client, f"/session/{example.session_id}/file?path={quote(file.key)}")
    assert f"Its key is {file.key}" in text
    assert describe_read_effect(file) in text
    assert describe_read_saving(file) in text
    for event in file.events:
        assert describe_file_event(event) in text


def test_the_verdict_on_a_read_needs_no_earlier_page_and_survives_a_new_call(client, monkeypatch):
    monkeypatch.setattr(cached_session, "MIN_CALLS_FOR_STALE_FINDINGS", 1)
    builder = build_diff_session(120, 120, 4)
    session = builder.session
    file = api.report(session.id).files[0]
    assert file.read_worth
    url = f"/session/{session.id}/file?path={quote(file.key)}"
    assert describe_read_saving(file) in get_text(client, url)
    builder.send_prompt()
    assert describe_read_saving(file) in get_text(client, url)


def test_a_redacted_import_has_every_view(client, capsys, tmp_path):
    run_cli(capsys, "export", EXAMPLE_PATH, "-o", tmp_path / "shared.json")
    run_cli(capsys, "import", tmp_path / "shared.json")
    page = client.get(f"/session/{api.sessions()[0].session_id}").text
    urls = {url for url in list_session_links(page) if "/call/" not in url}
    assert {client.get(url).status_code for url in urls} == {200}


def test_missing_calls_make_the_largest_context_a_lower_bound(client):
    session = build_agent_session("task")
    session.get_agent_path("a1b2c3d4").unlink()
    assert "Largest context ≥ 20k" in get_text(client, f"/session/{session.id}")
    assert "No transcript or capture has" in get_text(client, f"/session/{session.id}/agent/a1b2c3d4")


def test_a_new_call_shows_on_the_next_request(client):
    session = build_transcript_session()
    assert "1 message, 1 call" in get_text(client, f"/session/{session.id}")
    session.log_user("again")
    session.log_reply(make_reply(tokens=make_usage(read=4000, write=100)))
    assert "2 messages, 2 calls" in get_text(client, f"/session/{session.id}")


@pytest.mark.parametrize(
    ("suffix", "status_code", "explanation"),
    [
        ("x", 404, "No session has the id"),
        ("/message/2", 404, "no message 2"),
        ("/agent/../../x", 404, "no agent"),
        ("/file?path=/shop/unknown.py", 404, "no tracked file"),
        ("/file", 400, "must name one of"),
        ("?sort=size", 400, "must be one of"),
        ("?unit=euro", 400, "must be one of"),
        ("?from=9&to=2", 400, "must not exceed"),
        ("/message/1?call_page=x", 400, "non-negative integer"),
    ],
)
def test_a_bad_address_gets_an_explanation(client, suffix, status_code, explanation):
    response = client.get(f"/session/{build_transcript_session().id}{suffix}")
    assert response.status_code == status_code
    assert explanation in response.text


def test_a_long_session_is_paginated_and_bucketed(client):
    url = f"/session/{build_long_session(450, 3).id}"
    page = client.get(url).text
    assert page.count('class="message"') == PAGE_SIZES["page"]
    assert page.partition('id="bars"')[2].partition("</table>")[0].count("<tr><td>") <= MAX_SERVED_BAR_COUNT
    assert f"{url}?from=448&to=450#context" in list_session_links(page)
    zoomed_page = client.get(f"{url}?from=448&to=450&sort=context").text
    assert re.findall(r"/call/(\d+)", zoomed_page) == ["448", "449", "450"]
    assert re.search(r'class="message" id="([^"]+)', zoomed_page)[1] == "message-150"
    assert re.findall(r"/call/(\d+)", client.get(f"{url}?from=9000").text) == ["450"]


def test_a_link_selects_the_page_of_its_target(client):
    url = f"/session/{build_long_session(120, 120).id}"
    assert 'id="injection-120-0"' not in client.get(f"{url}/message/1").text
    message_page = client.get(f"{url}/message/1?call=120&entry=0").text
    assert 'id="injection-120-0"' in message_page
    assert 'id="call-120"' in message_page
    assert 'id="diff-120-0"' in client.get(f"{url}/file?path=/shop/cart.py&call=120&entry=0").text


def test_a_call_links_to_the_page_that_has_its_miss(client):
    session = build_numbered_session(1)
    call_count = PAGE_SIZES["miss_page"] + 3
    for index in range(call_count):
        session.time += 7200
        session.log_user("again")
        session.log_reply(make_reply(tokens=make_usage(write=20_000 + 100 * index)))
    links = list_session_links(client.get(f"/session/{session.id}/call/{call_count}").text)
    url = next(link for link in links if link.endswith(f"#miss-{call_count}"))
    assert f'id="miss-{call_count}"' in client.get(url).text


def test_a_miss_lists_every_name_of_its_trigger(example):
    names = [f"Tool{index}" for index in range(6)]
    example.cache_misses[0].trigger = MissTrigger(
        type="tool_search", subject=MissTrigger.SEPARATOR.join(names)
    )
    assert f"All 6 names: {', '.join(names)}" in render_session_page(example)


def test_a_finding_counts_its_names_only_if_they_have_one_type(example):
    finding = next(finding for finding in example.findings if finding.facts)
    example.findings = [finding]
    finding.facts.subjects = [Subject("file", f"/shop/{index}.py") for index in range(3)]
    assert "<summary>All 3 names</summary>" in render_session_page(example)
    finding.facts.subjects.append(Subject("command", "ruff"))
    assert "<summary>All names</summary>" in render_session_page(example)


def test_findings_link_to_their_evidence(client, example):
    page = client.get(f"/session/{example.session_id}").text
    assert '<a href="#files">See the files</a>' in page
    assert '<a href="#cache">See the misses</a>' in page


def test_an_agents_page_does_not_mark_its_own_calls_as_secondary(client, example):
    agent_id = example.agents[0].agent_id
    page = client.get(f"/session/{example.session_id}/agent/{agent_id}").text
    assert 'id="plot"' in page
    assert "Pale bars" not in page
    assert f"/agent/{agent_id}" not in page.partition('id="calls"')[2]


def test_a_long_text_is_truncated_until_it_is_requested(client):
    session = build_repeated_diff_session("word " * 5000 + "conclusion")
    page = client.get(f"/session/{session.id}/message/1").text
    assert "conclusion" not in page
    full_url = next(url for url in list_session_links(page) if "full=" in url)
    assert "conclusion" in client.get(full_url).text


def test_captured_text_is_escaped(client):
    path = "/shop/<img src=x>\x1b.py"
    url = f"/session/{build_repeated_diff_session(HOSTILE_TEXT, path, [HOSTILE_TEXT]).id}"
    agent_url = f"/session/{build_agent_session(HOSTILE_TEXT).id}"
    urls = [url, f"{url}/message/2", f"{url}/file?path={quote(path)}"]
    urls += [agent_url, f"{agent_url}/message/1", f"{agent_url}/agent/a1b2c3d4"]
    for view_url in urls:
        page = client.get(view_url).text
        assert "&lt;img src=x" in page
        assert not re.search("[\x1b\x07\u202e]|<img", page)


def test_keyboard_back_and_reload_in_a_browser(example, open_url):
    miss = example.cache_misses[0]
    page = open_url(f"/session/{example.session_id}", viewport={"width": 375, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.locator("#messages .head a", has_text="cost").press("Enter")
    page.wait_for_url("**sort=cost**")
    page.locator(".miss summary").press("Enter")
    page.wait_for_url(f"**open=miss-{miss.call}")
    page.reload()
    page.get_by_role("link", name="What was injected with it").press("Enter")
    page.get_by_role("link", name="Why this diff was sent").press("Enter")
    page.locator(f"li:focus[id^=diff-{miss.call}-]").wait_for()
    page.go_back()
    page.locator(".injection[open] > summary:focus").wait_for()
    cost_cell = page.locator(f"#call-{miss.call} td").nth(1).bounding_box()
    assert cost_cell["x"] + cost_cell["width"] <= 375
    page.go_back()
    page.locator(".miss[open]").wait_for()
    assert page.inner_text("#messages [data-order]") == "cost"
    page.locator("#plot").press("Enter")
    page.wait_for_url(f"**/call/{example.totals.calls}")
