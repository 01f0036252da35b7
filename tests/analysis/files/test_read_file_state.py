import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.analysis.files.read_file_state import ReadFileState, find_pending_diffs
from ccproxy.client.read_file_state_rules import get_read_file_state_rules
from ccproxy.lab.prediction import generate_random_scenario, predict_diffs
from ccproxy.lab.scenario_parser import parse_script
from ccproxy.lab.scenarios import SCENARIOS
from tests.lab.expected_results import VERSIONS_AND_MODES, read_expected_patterns

# The predictor supports only plain files.
PLAIN_FILE_SCENARIOS = [
    scenario
    for scenario in SCENARIOS
    if ":" not in scenario.script and not scenario.hook and scenario.counts == "file_change"
]
RULES = st.sampled_from([get_read_file_state_rules(version, mode) for version, mode in VERSIONS_AND_MODES])
OPERATIONS = st.sampled_from(
    [
        ReadFileState.edit,
        ReadFileState.write,
        ReadFileState.mark_stale,
        ReadFileState.send_diff,
        ReadFileState.remove_key,
    ]
)


@pytest.mark.parametrize(("version", "mode"), VERSIONS_AND_MODES)
def test_predicted_diff_counts_match_the_measured_ones(version, mode):
    measured_results = read_expected_patterns(version, mode)
    for scenario in PLAIN_FILE_SCENARIOS:
        if scenario.name not in measured_results:
            continue
        prompts = [command for command in parse_script(scenario.script) if command.is_prompt]
        predictions = zip(
            prompts, predict_diffs(scenario, get_read_file_state_rules(version, mode)), strict=True
        )
        predicted_counts = [
            str(diff_counts.total()) for prompt, diff_counts in predictions if prompt.is_measured
        ]
        assert predicted_counts == measured_results[scenario.name].replace("R ", "").split(), scenario.name


def test_table_that_is_rebuilt_for_each_prompt_retains_the_latest_ten_files():
    table = ReadFileState(get_read_file_state_rules("2.1.71", "sdk"))
    for key in "abcdefghijkl":
        table.write(key)
        table.mark_stale(key)
    table.start_prompt()
    assert "".join(table.pending_diffs) == "cdefghijkl"


@given(RULES, st.lists(st.tuples(OPERATIONS, st.sampled_from("ab"))))
def test_pending_diffs_are_the_watched_and_stale_entries(rules, operations):
    table = ReadFileState(rules)
    for operation, key in operations:
        operation(table, key)
        assert table.pending_diffs.keys() == find_pending_diffs(table.live_entries).keys()


@pytest.mark.parametrize(("version", "expected_keys"), [("2.1.71", ["a"]), ("2.1.80", [])])
def test_resume_on_an_old_client_loses_a_read_that_was_not_last_in_its_reply(version, expected_keys):
    table = ReadFileState(get_read_file_state_rules(version, "interactive"))
    table.write("a")
    table.mark_stale("a")
    table.read("a", "whole", is_last_in_reply=False)
    table.resume()
    assert list(table.pending_diffs) == expected_keys


def test_seed_determines_the_scenario():
    assert generate_random_scenario(7) == generate_random_scenario(7)
    assert generate_random_scenario(7) != generate_random_scenario(8)


def test_unknown_release_gets_the_latest_rules():
    latest_rules = get_read_file_state_rules("2.1.358", "sdk")
    assert get_read_file_state_rules(None, "sdk") == latest_rules
    assert get_read_file_state_rules("3.0.0", "sdk") == latest_rules


@pytest.mark.parametrize("version", ["2.1.70", "2.1.79", "2.1.150"])
@pytest.mark.parametrize("mode", ["sdk", "interactive"])
def test_predictions_for_one_file_equal_a_rebuild_that_exceeds_its_capacity(version, mode):
    generator = random.Random(f"{version} {mode}")
    read_state = ReadFileState(get_read_file_state_rules(version, mode))
    keys = [f"file{index}" for index in range(200)]
    read_state.load_instructions(keys[0], at_start=True)
    for _ in range(300):
        read_state.write(generator.choice(keys), is_last_in_reply=generator.random() < 0.8)
        read_state.read(generator.choice(keys), "whole")
        read_state.mark_stale(generator.choice(keys))
    entries = read_state.compute_rebuilt_entries()
    watched_keys = {key for key, entry in entries.items() if entry.is_watched}
    assert len(entries) >= read_state.rules.capacity
    assert set(filter(read_state.is_watched_after_resume, keys)) == watched_keys
    assert set(filter(read_state.expects_diff_on_resume, keys)) == set(find_pending_diffs(entries))
