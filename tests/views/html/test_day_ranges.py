"""The profile page of a session that ran on several days."""

import re

import pytest

from ccproxy.views.formatting import format_usd
from tests.builders import make_reply, run_cli, run_cli_json
from tests.history_builder import build_work_session

DAY_SECONDS = 86400


@pytest.fixture
def write_page(capsys, tmp_path):
    def write(*arguments):
        path = tmp_path / "profile.html"
        exit_code, _, error = run_cli(capsys, "profile", *arguments, "--timezone", "UTC", "--html", path)
        assert exit_code == 0, error
        return path.read_text("utf-8")

    return write


@pytest.mark.parametrize("day_count", [2, 5])
@pytest.mark.parametrize("options", [(), ("--redact",)])
def test_session_row_gives_each_days_cost(capsys, open_page, write_page, day_count, options):
    build_work_session(1, messages=day_count, pause=DAY_SECONDS)
    days = run_cli_json(capsys, "profile", "--by", "day", "--timezone", "UTC")["tree"]
    row_text = open_page(write_page(*options)).text_content("#most-expensive tbody tr")
    assert len(days) == day_count
    assert re.findall(r"(\d{4}-\d\d-\d\d) (\$[\d.]+)", row_text) == [
        (day["name"], format_usd(day["cost_usd"])) for day in days
    ]


@pytest.mark.parametrize("options", [(), ("--redact",)])
def test_only_the_day_with_an_unpriced_call_is_a_lower_bound(open_page, write_page, options):
    session = build_work_session(1, messages=1, pause=DAY_SECONDS)
    build_work_session(1, messages=1, session=session)
    session.log_reply(make_reply(model="a-model-with-no-price"))
    page = open_page(write_page(*options))
    assert page.inner_text("#most-expensive tbody b").startswith("≥")
    for selector in ("#most-expensive tbody td div", "#periods tbody tr"):
        assert ["≥" in text for text in page.locator(selector).all_text_contents()] == [False, True]
    page = open_page(write_page(session.id, *options))
    assert ["≥" in text for text in page.locator("#periods tbody tr").all_text_contents()] == [False, True]
