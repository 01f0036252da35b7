import re
import shlex

import pytest
from rich.cells import cell_len

from tests.builders import run_cli, run_cli_json
from tests.cached_session_builder import CachedSessionBuilder
from tests.clients import ROOT, require_public_data
from tests.history_builder import build_work_session

DEEP_PATH_TEMPLATE = "/srv/{}/services/billing/internal/reconciliation/{}"


def render_profile(capsys, *arguments):
    exit_code, stdout, stderr = run_cli(capsys, "profile", *arguments)
    assert exit_code == 0, stderr
    assert max(map(cell_len, stdout.splitlines()[:-2])) <= 80
    return stdout


def test_default_output_fits_one_screen_and_suggested_command_works(capsys, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data("sessions")))
    lines = render_profile(capsys).splitlines()
    assert len(lines) <= 30
    assert lines[0].endswith("1,649 calls · ≥ $246.26")
    assert re.search(r"^baseline +~\$", "\n".join(lines), re.M)
    assert lines[-1].endswith("ccproxy advise")
    assert ".go " in render_profile(
        capsys, *shlex.split(lines[-2].partition("ccproxy profile")[2]), "--lines", "60"
    )


def test_example_profile_includes_the_file_name(capsys):
    assert "cart.py" in render_profile(capsys, ROOT / "captures" / "example.ccproxy")


def test_truncated_paths_stay_distinguishable(capsys):
    names = [
        ("alpha", "plan.go"),
        ("bravo", "plan.go"),
        ("alpha", "plan_test.go"),
        ("alpha", "车" * 30 + "一.go"),
    ]
    for number, name in enumerate(names):
        build_work_session(number, path=DEEP_PATH_TEMPLATE.format(*name))
    stdout = render_profile(capsys, "--open", "tool results/read")
    for expected_pattern in ("alpha.*plan.go", "bravo.*plan.go", "/plan_test.go", "一.go"):
        assert re.search(expected_pattern, stdout)


@pytest.mark.parametrize("name", ["tool_results/Read//shop/cart.py", "Read/shop/cart.py"])
def test_open_selects_subtree_by_path(capsys, name):
    build_work_session(1)
    profile = run_cli_json(capsys, "profile", "--open", name)
    assert profile["opened"] == ["tool_results", "Read", "/shop/cart.py"]
    assert [part["times"] for part in profile["tree"]] == [2]


def test_open_selects_subtree_by_display_name(capsys):
    session = build_work_session(1)
    session.log_attachment("skill_listing", content="- ship: Ships it.")
    build_work_session(1, session=session)
    assert run_cli_json(capsys, "profile", "--open", "skills")["opened"] == ["injections", "skill_listing"]


def test_open_selects_subtree_in_each_group(capsys):
    build_work_session(1)
    build_work_session(2, day=40, messages=4)
    months = run_cli_json(capsys, "profile", "--by", "month", "--open", "Read")["tree"]
    assert [(month["name"], month["times"]) for month in months] == [("2026-12", 2), ("2027-01", 4)]
    tool_results = run_cli_json(capsys, "profile", "--by", "month", "--open", "2027-01/tool_results")["tree"]
    assert tool_results[0]["times"] == 4
    folded = run_cli(capsys, "profile", "--by", "month", "--open", "Read", "--format", "folded")[1]
    assert folded.startswith("2026-12;tool_results;Read;/shop/cart.py ")


def test_unknown_subtree_error_lists_valid_names(capsys):
    build_work_session(1)
    exit_code, _, stderr = run_cli(capsys, "profile", "--open", "tools")
    assert exit_code == 1
    assert "tool_results" in stderr


@pytest.mark.parametrize(
    "path", ["/shop/a;b 12", "/shop/a\nbaseline;forged 99\r\n\x1b[2J\u2028x", "/shop/车.py"]
)
def test_folded_stacks_sum_to_total_and_escape_names(capsys, path):
    build_work_session(1, path=path)
    exit_code, stdout, stderr = run_cli(capsys, "profile", "--format", "folded")
    stacks = [re.fullmatch(r"(.*[^ \d.]|.*[^ ]\d+) (\d+)", line).groups() for line in stdout.splitlines()]
    omitted_weight = sum(int(line.rpartition(" ")[2]) for line in stderr.splitlines())
    total_microdollars = run_cli_json(capsys, "stats")["totals"]["cost_usd"] * 1e6
    assert exit_code == 0
    assert sum(int(weight) for _, weight in stacks) + omitted_weight == pytest.approx(
        total_microdollars, abs=9
    )
    assert [stack.count(";") for stack, _ in stacks if stack.startswith("tool_results")] == [2]
    assert all(stack.isprintable() and not re.search(r" \d+$", stack) for stack, _ in stacks)


def test_unpriced_model_shows_tokens(capsys):
    build_work_session(1, model="a-model-with-no-price")
    stdout = render_profile(capsys)
    assert "no price known" in stdout
    assert "$" not in stdout
    assert "tokens" in stdout
    assert "baseline" in run_cli(capsys, "profile", "--format", "folded", "--weight", "tokens")[1]


def test_empty_result_prints_notice(capsys):
    assert "No sessions found" in run_cli(capsys, "profile")[2]
    build_work_session(1)
    assert "No session matches" in run_cli(capsys, "profile", "--project", "farm")[1]


def test_group_cost_is_measured_and_category_costs_are_estimated(capsys):
    build_work_session(1)
    lines = run_cli(capsys, "profile", "--by", "month")[1].splitlines()
    month, baseline = (
        next(line for line in lines if line.startswith(prefix)) for prefix in ("2026-", "  baseline")
    )
    assert month.split()[1].startswith("$")
    assert baseline.split()[1].startswith("~$")
    subtree_lines = run_cli(capsys, "profile", "--by", "month", "--open", "baseline")[1].splitlines()
    assert "~$" in next(line for line in subtree_lines if line.startswith("2026-"))


def test_hint_keeps_the_branch_that_is_open_in_each_group(capsys):
    for number in range(1, 4):
        build_work_session(number)
    stdout = run_cli(capsys, "profile", "--by", "session", "--open", "Read", "--lines", "4")[1]
    hint = next(line for line in stdout.splitlines() if line.startswith("Open a branch"))
    arguments = shlex.split(hint[hint.index("ccproxy") :])[1:]
    assert run_cli_json(capsys, *arguments)["opened"][1:] == ["tool_results", "Read"]


@pytest.mark.parametrize(("pause_minutes", "has_misses"), [(0, False), (120, True)])
def test_misses_column_is_shown_only_with_a_cache_miss(capsys, pause_minutes, has_misses):
    CachedSessionBuilder().send_prompt().pause(pause_minutes).send_prompt()
    header = next(line for line in run_cli(capsys, "profile")[1].splitlines() if " share " in line)
    assert header.endswith("misses") == has_misses
