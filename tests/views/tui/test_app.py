import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from ccproxy.live.poller import create_poller
from ccproxy.paths import get_data_directory
from ccproxy.views.tui.app import WatchApp
from tests.builders import SessionBuilder, make_reply, make_usage
from tests.views.sample_sessions import (
    EXAMPLE_CAPTURE,
    HOSTILE_TEXT,
    backdate_transcript,
    build_repeated_diff_session,
    build_transcript_session,
    set_status,
)


def get_screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


def run_watch_app(drive_app, session_ref=None, clock=time.time):
    """Run `drive_app(pilot, wait_for_text)` at 80x24. `wait_for_text` returns the screen's text."""

    async def run_app():
        app = WatchApp(create_poller(session_ref, get_data_directory()), clock)
        async with app.run_test(size=(80, 24)) as pilot:

            async def wait_for_text(text):
                deadline = time.monotonic() + 60
                while text not in get_screen_text(app):
                    assert time.monotonic() < deadline, get_screen_text(app)
                    await pilot.pause(0.05)
                return get_screen_text(app)

            await drive_app(pilot, wait_for_text)

    # Playwright may be holding this thread's event loop.
    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, run_app()).result()


def test_app_waits_for_a_session_and_rings_the_bell_on_a_permission_prompt():
    async def drive_app(pilot, wait_for_text):
        bell_calls = []
        pilot.app.bell = lambda: bell_calls.append(1)
        await wait_for_text("Waiting for a session")
        await pilot.press("enter", "i", "f", "end")
        session = build_transcript_session()
        await wait_for_text("#1 prompt 1")
        assert not bell_calls
        set_status(session, "waiting", waitingFor="permission prompt")
        await wait_for_text("! This session is waiting for you: permission prompt")
        assert len(bell_calls) == 1

    run_watch_app(drive_app, clock=lambda: time.time() + 400)


def test_app_shows_context_quota_countdown_and_repeats():
    session = build_repeated_diff_session()
    now = [session.time + 100]

    async def drive_app(pilot, wait_for_text):
        await wait_for_text("cart.py diff was injected again unchanged")
        screen_text = await wait_for_text("(repeat)")
        for expected_text in (
            "Context 3,010 of",
            "baseline",
            "5-hour at 14%",
            "whole percents",
            "warm ~3:20",
        ):
            assert expected_text in screen_text
        now[0] += 200
        assert "cache cold" in await wait_for_text("The cache has expired")

    run_watch_app(drive_app, clock=lambda: now[0])


def test_app_shows_unused_cache():
    session = SessionBuilder()
    for context_tokens in (25_000, 28_000):
        session.log_user("next")
        session.log_reply(make_reply(tokens=make_usage(context_tokens)))

    async def drive_app(pilot, wait_for_text):
        assert "Nothing was read" in await wait_for_text("cache unused 25,000")

    run_watch_app(drive_app, session.id)


def test_an_opened_injection_shows_escaped_text():
    build_repeated_diff_session(HOSTILE_TEXT, lines=[HOSTILE_TEXT])

    async def drive_app(pilot, wait_for_text):
        await wait_for_text("(repeat)")
        await pilot.press("enter")
        screen_text = await wait_for_text("esc back")
        assert "[red]x[/]" in screen_text
        assert "\\x1b[2J" in screen_text
        assert "\x1b" not in screen_text
        await pilot.press("s", "q")
        assert "</pre></script>" in await wait_for_text("enter open")

    run_watch_app(drive_app)


def test_a_subagent_is_collapsed_under_its_spawning_call():
    async def drive_app(pilot, wait_for_text):
        await wait_for_text("good, bye")
        line_list = pilot.app.line_list
        line_list.move_to(next(index for index, row in enumerate(line_list.items) if row.key[0] == "agent"))
        assert "│" not in await wait_for_text("▸ general-purpose claude-sonnet-4-6 · 1% of 200,000")
        await pilot.press("enter", "down")
        assert "6 │" in await wait_for_text("▾ general-purpose")

    run_watch_app(drive_app, EXAMPLE_CAPTURE)


def test_the_keyboard_switches_sessions():
    backdate_transcript(build_transcript_session(1), 100)
    build_transcript_session(2)

    async def drive_app(pilot, wait_for_text):
        await wait_for_text("#1 prompt 2")
        await pilot.press("s", "down", "enter")
        assert "[pinned]" in await wait_for_text("#1 prompt 1")
        await pilot.press("f")
        assert "[following]" in await wait_for_text("#1 prompt 2")

    run_watch_app(drive_app)


def test_the_view_scrolls_to_new_rows_unless_the_user_moved_the_cursor():
    session = build_transcript_session()

    def append_turns(first, last):
        for number in range(first, last):
            session.log_user(f"turn {number}.")
            session.log_reply()

    async def drive_app(pilot, wait_for_text):
        await wait_for_text("#1 prompt 1")
        append_turns(2, 30)
        await wait_for_text("turn 29.")
        await pilot.press("home")
        append_turns(30, 32)
        assert "#1 prompt 1" in await wait_for_text("31 messages")

    run_watch_app(drive_app)
