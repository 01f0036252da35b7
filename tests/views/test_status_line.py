"""The status line follows the clock and the terminal's width."""

import pytest
from rich.cells import cell_len

from ccproxy.formats.rate_limit_reports import ReportedValue
from ccproxy.live.status_metrics import compute_metrics
from ccproxy.views.status_line import format_status
from tests.logged_session_builder import load_analysis, start_session

EXPIRY = 1_800_000_000
METRICS = {
    "message": 3,
    "injected_tokens": 4824,
    "estimated": False,
    "context_tokens": 475_000,
    "cache_expires_at": EXPIRY,
    "warm_call_usd": 0.24,
    "cold_call_usd": 4.75,
    "repeating_files": ["/shop/cart.py"],
}
FIVE_HOUR_READING = ReportedValue("reading", "five_hour", 62.0, EXPIRY + 600)


def format_line(now=EXPIRY, columns=None, values=(FIVE_HOUR_READING,), **metrics):
    return format_status(METRICS | metrics, values, now, columns)["line"]


def test_a_cold_session_shows_every_segment():
    assert format_line() == (
        "475k context · cache cold: next ~$4.75 · 5h 62% · last message +4.8k injected · cart.py repeats"
    )


def test_the_same_metrics_turn_cold_at_the_expiry():
    agent = start_session()
    agent.new_tokens = 100_000
    agent.reply()
    metrics = compute_metrics(load_analysis(agent.session))
    warm = format_status(metrics, [], metrics["cache_expires_at"] - 1, None)
    cold = format_status(metrics, [], metrics["cache_expires_at"], None)
    assert "cache warm until " in warm["line"]
    assert warm["next_call_usd"] == pytest.approx(100_000 * 0.3e-6, 0.01)
    assert "cache cold: next ~$0.38" in cold["line"]
    assert cold["is_cache_warm"] is False


@pytest.mark.parametrize("path", ["/shop/cart.py", "/shop/" + "购物车" * 20])
@pytest.mark.parametrize("now", [EXPIRY - 1, EXPIRY])
def test_every_width_keeps_the_next_cost(path, now):
    for columns in range(24, 140):
        line = format_line(now, columns, repeating_files=[path, "/other"])
        assert cell_len(line) < columns
        assert "next ~$" in line


def test_80_columns_keep_every_figure():
    assert (
        format_line(columns=80)
        == "475k · cache cold: next ~$4.75 · 5h 62% · +4.8k injected · cart.py repeats"
    )


def test_a_window_that_has_reset_is_omitted():
    assert "5h" not in format_line(EXPIRY + 600)


@pytest.mark.parametrize(("percent", "expected_text"), [(41.0, "· 5h 62% ·"), (93.0, "· 5h 62%, week 93% ·")])
def test_the_week_is_shown_only_if_it_is_fuller(percent, expected_text):
    week_reading = ReportedValue("reading", "seven_day", percent)
    assert expected_text in format_line(values=[FIVE_HOUR_READING, week_reading])


def test_unknown_values_are_not_zero():
    line = format_line(values=[], cache_expires_at=None, cold_call_usd=None, injected_tokens=None)
    assert line == "475k context · cache ?: next ? · last message ? injected · cart.py repeats"


def test_a_subagent_loop_is_shown_until_a_later_message():
    main_agent = start_session()
    agent, tool_use = main_agent.spawn_agent("a1")
    for _ in range(8):
        agent.run_command("npm ci", "Cannot resolve", is_error=True)
    agent.reply()
    metrics = compute_metrics(load_analysis(main_agent.session))
    assert format_line(**metrics).startswith("loop: 7 calls · ")
    assert format_line(columns=40, **metrics).startswith("loop: 7 calls · ")
    main_agent.log_result(tool_use)
    for _ in range(4):
        main_agent.reply()
        main_agent.log_user("Go on")
    assert "loop" not in format_line(**compute_metrics(load_analysis(main_agent.session)))
