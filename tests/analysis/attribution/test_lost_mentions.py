"""A client that logs no injections drops a mentioned file at a resume."""

import pytest

from tests.builders import SessionBuilder, make_reply, make_usage

FIRST_CONTEXT_TOKENS = 30_000
FILE_TOKENS = 5000
TURN_TOKENS = 12
# Longer than a file, so that no context is smaller than the first estimate of the baseline.
PASTED_TEXT = " word" * 2 * FILE_TOKENS


def build_calls(prompts, file_counts, exit_index=None):
    """`file_counts` has the number of files in each call's context."""
    session = SessionBuilder(version="2.1.71")
    for index, (prompt, file_count) in enumerate(zip(prompts, file_counts, strict=True)):
        if index == exit_index:
            session.log_line("last-prompt")
        session.log_user(prompt if index else prompt + PASTED_TEXT)
        context_tokens = FIRST_CONTEXT_TOKENS + FILE_TOKENS * file_count + TURN_TOKENS * index
        session.log_reply(make_reply(tokens=make_usage(context_tokens, output=2)))
    return list(session.report().calls())


@pytest.mark.parametrize(
    ("prompts", "file_counts"),
    [
        (("@a.py", "two", "three", "four"), (1, 1, 0, 0)),
        (("one", "@a.py", "three", "four"), (0, 1, 0, 0)),
        (("@a.py", "@b.py", "three", "four"), (1, 2, 0, 0)),
    ],
)
def test_a_resume_removes_mentioned_files_from_the_next_call(prompts, file_counts):
    calls = build_calls(prompts, file_counts, exit_index=2)
    baseline_tokens = calls[0].baseline_tokens - FILE_TOKENS * file_counts[0]
    counted_tokens = calls[1].baseline_tokens + calls[1].injected_tokens
    assert counted_tokens == pytest.approx(baseline_tokens + FILE_TOKENS * file_counts[1], abs=30)
    for call in calls[2:]:
        assert call.injected_tokens == 0
        assert call.baseline_tokens == pytest.approx(baseline_tokens, abs=30)
        assert call.unexplained_tokens == pytest.approx(0, abs=30)


@pytest.mark.parametrize(("first_prompt", "exit_index"), [("one", 1), ("@a.py", None)])
def test_a_smaller_context_without_both_a_mention_and_a_resume_stays_unexplained(first_prompt, exit_index):
    first_call, second_call = build_calls((first_prompt, "two"), (1, 0), exit_index)
    assert second_call.baseline_tokens == first_call.baseline_tokens
    assert second_call.unexplained_tokens == pytest.approx(-FILE_TOKENS, abs=30)
