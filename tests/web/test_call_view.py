import html
import re

import pytest

from ccproxy.views.suggested_commands import suggest_example_commands
from tests.builders import (
    SESSION_ID,
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_text_block,
    make_turn,
    make_usage,
    make_user_turn,
    wrap_in_reminder,
)

CALL_URL = f"/session/{SESSION_ID}/call"
HOSTILE_TEXT = "</pre><img src=x onerror=alert(1)><script>alert(2)</script>\"'"


@pytest.fixture
def session():
    """The second call changes the system prompt, and adds a file's diff."""
    builder = SessionBuilder()
    messages = [make_user_turn(HOSTILE_TEXT)]
    builder.call(messages, make_reply(tokens=make_usage(0, write=20_000)))
    reminder = wrap_in_reminder(make_diff_text(lines=[HOSTILE_TEXT]))
    messages += [
        make_assistant_turn(),
        make_turn(HOSTILE_TEXT, {"type": HOSTILE_TEXT}),
        make_user_turn(reminder, "two"),
    ]
    system = [make_text_block(f"Be useful.\n{HOSTILE_TEXT}")]
    builder.call(
        messages,
        make_reply(tokens=make_usage(0, write=20_100)),
        system=system,
        **{HOSTILE_TEXT: HOSTILE_TEXT},
    )
    return builder


@pytest.mark.parametrize("path", ["1", "1?diff=1", "2", "2?diff=1", "2/block/2?diff=1", "2/block/6"])
def test_every_link_opens_and_captured_text_stays_text(client, session, path):
    page = client.get(f"{CALL_URL}/{path}").text
    assert "<img" not in page
    assert "<script>alert" not in page
    urls = {html.unescape(url) for url in re.findall(r'href="(/session/[^"]*)"', page)}
    assert urls
    for url in urls:
        response = client.get(url)
        assert response.status_code == 200, url
        fragment = url.partition("#")[2]
        assert not fragment or f'id="{fragment}"' in response.text, url


@pytest.mark.parametrize(
    ("path", "expected_status", "expected_text"),
    [
        ("3", 404, "calls 1 to 2"),
        ("2/block/99", 404, "blocks 1 to 8"),
        ("2?diff=yes", 400, "must be one of"),
        ("2?block=-1", 400, "non-negative"),
    ],
)
def test_invalid_url_gets_a_clear_page(client, session, path, expected_status, expected_text):
    response = client.get(f"{CALL_URL}/{path}")
    assert response.status_code == expected_status
    assert expected_text in response.text


def test_large_request_is_sent_in_pages(client):
    long_text = "word " * 200_000 + "LAST"
    messages = [
        make_turn(("user", "assistant")[index % 2], f"{index} " + "text " * 600) for index in range(350)
    ]
    builder = SessionBuilder()
    builder.call([make_user_turn("one")])
    builder.call([make_user_turn(long_text), *messages[1:]])
    for path in ("2", "2?block=352", "2?diff=1", "2/block/3"):
        response = client.get(f"{CALL_URL}/{path}")
        assert len(response.data) < 350_000, path
        assert "LAST" not in response.text
    assert 'id="block-352"' in client.get(f"{CALL_URL}/2?block=352").text
    assert "LAST" in client.get(f"{CALL_URL}/2/block/3?page=11").text


def test_keyboard_leads_from_a_miss_to_its_first_difference_and_back(session, open_url):
    page = open_url(f"{CALL_URL}/2", viewport={"width": 375, "height": 700})
    page.locator("#block-6 > summary").press("Enter")
    assert HOSTILE_TEXT in page.locator("#block-6 mark").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_role("link", name="What changed").press("Enter")
    page.wait_for_url("**?diff=1#first-difference")
    page.reload()
    assert page.locator("#block-2 ins").inner_text() == HOSTILE_TEXT
    page.go_back()
    assert page.locator(".tabs [aria-current]").inner_text() == "Request"


def test_command_on_a_page_of_the_example_has_the_example_flag(client, session):
    with suggest_example_commands(["show"]):
        page = client.get(f"{CALL_URL}/2").text
    assert f"<code>ccproxy --example show {SESSION_ID[:8]} --call 2</code>" in page
