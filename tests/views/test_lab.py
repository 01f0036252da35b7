from ccproxy.lab.scenarios import SCENARIOS
from ccproxy.schemas.lab import (
    BehaviourCheckResult,
    ClientResults,
    LabReport,
    PredictionScore,
    PromptMeasurement,
    ScenarioResult,
    ValidationResult,
)
from ccproxy.views.terminal.lab import print_lab
from ccproxy.views.terminal.layout import create_console

PROBES = [PromptMeasurement(after_resume=number == 2, entered=12, tokens=2400) for number in range(4)]


def render_lab_report(capsys, *clients):
    print_lab(create_console(), LabReport(folder="lab", clients=list(clients)))
    return capsys.readouterr().out


def build_client_results(version, **fields):
    outcomes = [
        ScenarioResult(scenario=scenario.name, title=scenario.title, mode="sdk", **fields)
        for scenario in SCENARIOS
    ]
    return ClientResults(client="claude", version=version, outcomes=outcomes)


def test_titles_are_shown_for_one_client_and_omitted_to_fit_three(capsys):
    assert "Write 12 files, all changed" in render_lab_report(
        capsys, build_client_results("1", probes=PROBES)
    )
    output = render_lab_report(capsys, *(build_client_results(version, probes=PROBES) for version in "123"))
    assert max(map(len, output.splitlines())) <= 80
    assert "together-read" + " 12 12 R 12 12 2,400" * 3 in " ".join(output.split())


def test_failure_is_reported_once_and_never_shown_as_zero(capsys):
    output = render_lab_report(
        capsys, build_client_results("1", probes=PROBES), build_client_results("2", error="It hung.\x1b[2J")
    )
    assert output.count("It hung.") == 1
    assert output.count("failed") == len(SCENARIOS)
    assert "\x1b" not in output


def test_score_separates_injections_from_non_injections(capsys):
    score = PredictionScore(
        mode="sdk", injections=4, injections_predicted=3, non_injections=6, missed=["random-2"]
    )
    output = " ".join(render_lab_report(capsys, ClientResults(client="claude", scores=[score])).split())
    assert "3 of 4 0 of 6 30.0%" in output
    assert "random-2" in output


def test_missed_prediction_is_reported_and_fails_the_run(capsys):
    common_fields = {
        "title": "",
        "action": "read",
        "action_type": "setting",
        "cost_usd": 10.0,
        "predicted_usd": 2.0,
    }
    results = [
        ValidationResult(proof="upgrade-diffs", fall_usd=-0.5, verdict="missed", **common_fields),
        ValidationResult(proof="read", fall_usd=2.1, verdict="held", **common_fields),
    ]
    client = ClientResults(client="claude", version="2.1.250", proofs=results)
    output = render_lab_report(capsys, client)
    assert max(map(len, output.splitlines())) <= 80
    assert client.has_failed
    for expected in ("upgrade-diffs setting", "-$0.5000 failed -125%", "passed +5%", "passed in 1 of 2"):
        assert expected in " ".join(output.split())


def test_unexpected_behaviour_is_reported_and_fails_the_run(capsys):
    checks = [
        BehaviourCheckResult(behaviour="stubs_reads", measured=True, expected=False),
        BehaviourCheckResult(behaviour="opening_tokens", measured=21_000, expected=20_000),
    ]
    client = ClientResults(client="claude", version="9.0.0", checks=checks)
    output = render_lab_report(capsys, client)
    assert "- 9.0.0: A Read after a diff says “unchanged”: yes" in output
    assert output.count("21,000") == 1
    assert client.has_failed
