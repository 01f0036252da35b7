"""Advice on real clients: following it lowers the cost by the predicted saving."""

import pytest

from ccproxy.lab.validation import compute_verdict
from ccproxy.lab.validation_cases import VALIDATION_CASES
from tests.builders import run_cli, run_cli_json
from tests.clients import get_client_path

# Each kind of action, with a release on which it saves and, where that changes, one on which it does not.
EXPECTED_VERDICTS = {
    ("2.1.71",): {
        "read": ["held"],
        "read-small": ["withheld"],
        "keep-running": ["held"],
        "formatter": ["held"],
        "hook-context": ["held"],
        "hour-cache": ["withheld"],
        "skills": ["held"],
        "worktrees": ["held"],
    },
    ("2.1.250", "2.1.361"): {
        "read-line": ["held", "withheld"],
        "keep-running": ["held", "withheld"],
        "upgrade-diffs": ["held", "not_advised"],
    },
    ("2.1.250", "2.1.265"): {"upgrade-wake": ["held", "not_advised"]},
    ("2.1.361",): {
        "hook-context": ["withheld"],
        "instructions": ["held"],
        "hook-once": ["held"],
        "hour-cache": ["held"],
        "break": ["held"],
        "agent-starts": ["held"],
        "no-cache": ["held"],
        "skill-effort": ["held"],
        "skills": ["held"],
        "server": ["held"],
        "bundled-skill": ["held"],
        "worktrees": ["withheld"],
        "clear": ["held"],
        "stop-hook": ["held"],
        "polling": ["held"],
        "spawn-depth": ["held"],
    },
}


@pytest.mark.parametrize("versions", EXPECTED_VERDICTS, ids="+".join)
def test_advice_saves_as_predicted_and_is_withheld_if_ineffective(versions, capsys):
    client_arguments = [
        argument for version in versions for argument in ("--client", get_client_path(version))
    ]
    report = run_cli_json(capsys, "lab", "--prove", *EXPECTED_VERDICTS[versions], *client_arguments)
    results = [result for client in report["clients"] for result in client["proofs"]]
    verdicts = {
        name: [result["verdict"] for result in results if result["proof"] == name]
        for name in EXPECTED_VERDICTS[versions]
    }
    assert verdicts == EXPECTED_VERDICTS[versions], results
    held_results = [result for result in results if result["verdict"] == "held"]
    for result in held_results:
        assert result["cost_usd"] - result["followed_cost_usd"] == pytest.approx(
            result["predicted_usd"], rel=0.2
        )
        assert result["advice"]
        assert len(result["captures"]) == 2
    small_diff_results = [result for result in results if result["proof"] == "read-small"]
    for result in small_diff_results:
        assert result["followed_cost_usd"] > 1.3 * result["cost_usd"]
        output = " ".join(run_cli(capsys, "files", result["captures"][0])[1].split())
        assert "Does a Read stop it? Yes" in output
        assert "Is that worth it? No." in output


@pytest.mark.parametrize(
    ("predicted_usd", "saving_usd", "expected"),
    [
        (1.0, 0.81, "held"),
        (1.0, 1.19, "held"),
        (1.0, 0.79, "missed"),
        (1.0, 1.21, "missed"),
        (0.0, 0.0, "missed"),
        (None, -1.0, "withheld"),
        (None, 0.1, "withheld"),
        (None, 0.3, "overlooked"),
    ],
)
def test_verdict_compares_predicted_and_measured_saving(predicted_usd, saving_usd, expected):
    assert compute_verdict(predicted_usd, saving_usd, cost_usd=10.0) == expected


def test_validation_cases_are_listed_and_an_unknown_name_is_rejected(capsys):
    assert [case["name"] for case in run_cli_json(capsys, "lab", "--list")["proofs"]] == [
        case.name for case in VALIDATION_CASES
    ]
    code, _, err = run_cli(capsys, "lab", "--prove", "nonesuch")
    assert code == 1
    assert "--list" in err
