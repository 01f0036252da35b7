"""The views of a session with `unit=quota`."""

from ccproxy import api
from ccproxy.views.messages.quota_use import describe_use
from tests.builders import SessionBuilder, make_usage, make_user_turn
from tests.quota.test_command import FIRST_ID, fixed_clock, log_message  # noqa: F401
from tests.quota.test_unit import write_growing_session, write_interleaved_sessions
from tests.web.test_session_views import get_text, list_session_links


def test_the_pages_have_the_percents_of_the_report_and_leave_the_dollar_pages_unchanged(client):
    write_interleaved_sessions()
    report = api.report(FIRST_ID, unit="quota")
    url = f"/session/{FIRST_ID}"
    dollar_text = get_text(client, url)
    for _ in range(2):
        assert f"session used {describe_use(report.totals.quota_use)}" in get_text(
            client, f"{url}?unit=quota"
        )
    message_text = get_text(client, f"{url}/message/2?unit=quota")
    assert f"It used {describe_use(report.messages[1].quota_use)}" in message_text
    assert get_text(client, url) == dollar_text


def test_findings_are_in_the_unit_of_the_page(client):
    write_growing_session(has_readings=True)
    title = next(finding.title for finding in api.report(FIRST_ID).findings if finding.kind == "cache_ttl")
    # The one-hour cache costs more dollars, but no more quota.
    assert title in get_text(client, f"/session/{FIRST_ID}")
    assert title not in get_text(client, f"/session/{FIRST_ID}?unit=quota")
    assert title in get_text(client, f"/session/{FIRST_ID}")


def test_a_session_with_an_api_key_says_why_it_is_in_dollars(client):
    headers = {"anthropic-ratelimit-requests-limit": "50"}
    SessionBuilder(FIRST_ID).call([make_user_turn("Hello")], response_headers=headers)
    text = get_text(client, f"/session/{FIRST_ID}?unit=quota")
    assert "There is no subscription window" in text.partition("Findings")[0]


def test_the_most_expensive_message_is_that_of_the_unit(client):
    session = SessionBuilder(FIRST_ID)
    log_message(session, 0, make_usage(0, write_1h=10_000, output=0))
    log_message(session, 60, make_usage(16_000, output=0))
    assert "most expensive was message 1" in get_text(client, f"/session/{FIRST_ID}")
    quota_text = get_text(client, f"/session/{FIRST_ID}?unit=quota")
    assert "most expensive was message 2" in quota_text
    assert "The largest part of its cost" in quota_text


def test_links_keep_the_unit(client):
    write_interleaved_sessions()
    url = f"/session/{FIRST_ID}"
    for path in ("/sessions", url, f"{url}/message/2", f"{url}/call/2"):
        links = list_session_links(client.get(f"{path}?unit=quota").text)
        assert links
        # The Dollars tab links to `path`.
        assert {link for link in links if "unit=quota" not in link} <= {path}
        assert {client.get(link).status_code for link in links} == {200}
