"""Build typical sessions, for tests of the commands that aggregate many sessions."""

from tests.builders import (
    MODEL,
    START_TIME,
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
)

SECONDS_PER_DAY = 86400


def build_work_session(
    number,
    day=0,
    messages=2,
    baseline=20_000,
    model=MODEL,
    pause=10,
    path="/shop/cart.py",
    tool="Read",
    session=None,
    **options,
):
    """Log `messages` messages. Each has a diff of `path`, a call that reads it, and a final reply."""
    if not session:
        session = SessionBuilder(f"{number:08x}-0000-4000-8000-000000000001", **options)
        session.time = START_TIME + day * SECONDS_PER_DAY
    context_tokens = baseline
    cached_tokens = 0
    for _ in range(messages):
        session.log_user("fix the totals")
        session.log_attachment("edited_text_file", filename=path, snippet="1\ttotal = 0")
        tool_use = make_tool_use(tool, file_path=path)
        for blocks, added_tokens in (([tool_use], 100), (["Done."], 480)):
            context_tokens += added_tokens
            tokens = make_usage(3, read=cached_tokens, write=context_tokens - cached_tokens, output=60)
            session.log_reply(make_reply(blocks, tokens, model))
            cached_tokens = context_tokens
            if blocks == [tool_use]:
                session.log_user(make_tool_result(tool_use, "total = 0\n" * 80))
        session.time += pause
        if pause >= 300:
            cached_tokens = 0
    return session
