import pytest

from ccproxy.harness.token_estimates import create_token_counter
from tests.builders import MODEL, SessionBuilder, make_reply, make_tool_result, make_tool_use, make_usage
from tests.cached_session_builder import find_action

PROMPT_COUNT = 12


def make_lines(count, name):
    return "".join(f"{name}_{number} = {number}\n" for number in range(count))


def log_old_session(line_counts_by_path, growth_tokens, entrypoint="sdk-cli", hook_tokens=0, spike_tokens=0):
    """Log a Write and an Edit of each file, then prompts that each grow by `growth_tokens`.

    Every prompt also has `hook_tokens` of unlogged text, and the last one `spike_tokens`.
    """
    session = SessionBuilder(version="2.1.71")
    count_tokens = create_token_counter()
    cached_tokens = 0
    new_tokens = 10_000

    def log_reply(block):
        nonlocal cached_tokens, new_tokens
        output_tokens = count_tokens(MODEL, block)
        usage = make_usage(0, cached_tokens, new_tokens, output=output_tokens)
        session.log_reply(make_reply([block], usage), entrypoint=entrypoint)
        cached_tokens += new_tokens
        new_tokens = output_tokens + 12

    session.log_user("hello")
    log_reply({"type": "text", "text": "Done."})
    session.log_user("add the modules")
    new_tokens += hook_tokens
    for path, line_count in line_counts_by_path.items():
        old_text = make_lines(line_count, "item")
        edit = make_tool_use(
            "Edit", file_path=path, old_string=old_text, new_string=make_lines(line_count, "total")
        )
        for tool_use in (make_tool_use("Write", file_path=path, content=old_text), edit):
            log_reply(tool_use)
            session.log_user(make_tool_result(tool_use, "ok"))
    log_reply({"type": "text", "text": "Done."})
    for number in range(PROMPT_COUNT):
        session.log_user(f"ok {number}")
        new_tokens += growth_tokens + hook_tokens
        if number == PROMPT_COUNT - 1:
            new_tokens += spike_tokens
        log_reply({"type": "text", "text": "Done."})
    return session.report()


def test_unlogged_growth_is_attributed_to_the_expected_diffs():
    report = log_old_session({"/shop/tax.py": 300}, 3000)
    (finding,) = report.findings
    assert finding.title == "The diff of tax.py was injected again unchanged (12×, inferred)"
    assert finding.cost_usd == pytest.approx(report.totals.injected_cost_usd)
    assert find_action(finding, "upgrade").version == "2.1.86"
    assert find_action(finding, "read").basis == "inferred"
    assert report.files[0].events[-1].tokens == pytest.approx(3000, abs=30)
    assert report.files[0].events[-1].estimated


@pytest.mark.parametrize("other_text", [{"hook_tokens": 900}, {"spike_tokens": 900}])
def test_other_unlogged_text_is_not_attributed_to_a_diff(other_text):
    report = log_old_session({"/shop/tax.py": 300}, 3000, **other_text)
    (finding,) = report.findings
    assert finding.tokens == pytest.approx(3000 * PROMPT_COUNT, rel=0.01)


def test_growth_that_several_diffs_share_is_counted_once():
    report = log_old_session({"/shop/tax.py": 300, "/shop/cart.py": 50}, 3500)
    (finding,) = report.findings
    tokens_by_path = {file.key: file.events[-1].tokens for file in report.files}
    assert finding.tokens == pytest.approx(3500 * PROMPT_COUNT, rel=0.01)
    assert finding.cost_usd == pytest.approx(report.totals.injected_cost_usd, rel=0.01)
    assert tokens_by_path["/shop/tax.py"] > tokens_by_path["/shop/cart.py"]


@pytest.mark.parametrize(
    ("line_count", "growth_tokens", "entrypoint"),
    [(2, 3000, "sdk-cli"), (300, 0, "sdk-cli"), (300, 3000, "cli")],
    ids=["growth_exceeds_edit", "no_growth", "no_diff_expected"],
)
def test_growth_without_a_matching_diff_is_not_attributed(line_count, growth_tokens, entrypoint):
    report = log_old_session({"/shop/tax.py": line_count}, growth_tokens, entrypoint)
    assert "file_repeat" not in [finding.kind for finding in report.findings]
    assert not any(event.tokens for event in report.files[0].events)
