"""Test the `ReadFileState` model: predict seeded random scenarios from their scripts, then compare."""

import random
from collections import Counter

from ccproxy.analysis.files.read_file_state import ReadFileState
from ccproxy.client.read_file_state_rules import ClientMode, ReadFileStateRules, get_read_file_state_rules
from ccproxy.lab import scenario_parser
from ccproxy.lab.scenario_runner import ScenarioRun
from ccproxy.lab.scenarios import Scenario
from ccproxy.paths import get_basename
from ccproxy.schemas.files import ReadExtent
from ccproxy.schemas.lab import PredictionScore

_FILE_TARGETS = ("a", "b", "c")
_STEP_COUNT = 16
# The client refuses to edit a file that it has not just read, so a Read precedes each Edit.
_TOOL_SEQUENCES = (
    "read",
    "peek",
    "shell",
    "read+edit",
    "read+edit",
    "peek+edit",
    "read+edit+read",
    "read+edit+peek",
    "read+edit+shell",
    "read+write",
    "read+write",
    "read+write+shell",
    "read+write+edit",
)
_STEP_WEIGHTS = {
    "tools": 6,
    scenario_parser.NO_TOOLS: 3,
    scenario_parser.CHANGE: 5,
    scenario_parser.RESUME: 3,
    scenario_parser.COMPACT: 0.4,
}


def generate_random_scenario(seed: int) -> Scenario:
    rng = random.Random(seed)
    steps = [f"write:{_FILE_TARGETS[0]}"]
    for kind in rng.choices(list(_STEP_WEIGHTS), list(_STEP_WEIGHTS.values()), k=_STEP_COUNT):
        file = rng.choice(_FILE_TARGETS)
        if kind == "tools":
            steps.append("+".join(f"{verb}:{file}" for verb in rng.choice(_TOOL_SEQUENCES).split("+")))
        elif kind == scenario_parser.CHANGE:
            steps.append(f"{kind}:{file}")
        elif kind == scenario_parser.NO_TOOLS:
            steps.append(kind)
        else:
            steps += [kind, scenario_parser.NO_TOOLS]
    text = " ".join([*steps, scenario_parser.NO_TOOLS])
    return Scenario(f"random-{seed}", text, text)


def predict_diffs(scenario: Scenario, rules: ReadFileStateRules) -> list[Counter[str]]:
    """Return the predicted diff count of each file for each prompt, using only the script."""
    state = ReadFileState(rules)
    predicted = []
    for step in scenario_parser.parse_script(scenario.script):
        if step.verb == scenario_parser.CHANGE:
            state.mark_stale(step.operations[0].target)
        elif step.verb == scenario_parser.RESUME:
            state.resume()
        elif step.verb == scenario_parser.COMPACT:
            state.compact()
        else:
            state.start_prompt()
            diffs = _simulate_call(state)
            for operation in step.operations:
                _simulate_tool_call(state, operation)
                diffs += _simulate_call(state)
            predicted.append(Counter(diffs))
    return predicted


def _simulate_call(state: ReadFileState) -> list[str]:
    """Simulate one API call, and return the keys of the files whose diffs it sends."""
    pending_keys = list(state.pending_diffs)
    for key in pending_keys:
        state.send_diff(key)
    return pending_keys


def _simulate_tool_call(state: ReadFileState, operation: scenario_parser.ScriptOperation) -> None:
    if operation.verb in ("read", "peek"):
        extent: ReadExtent = "whole" if operation.verb == "read" else "partial"
        state.read(operation.target, state.predict_read_extent(operation.target, extent))
    elif operation.verb != scenario_parser.NO_TOOLS:
        handlers = {"edit": state.edit, "write": state.write, "shell": state.mark_stale}
        handlers[operation.verb](operation.target)


def count_observed_diffs(run: ScenarioRun) -> list[Counter[str]]:
    assert run.report
    messages = {message.prompt: message for message in run.report.messages}
    return [
        Counter(
            get_basename(injection.subject).removesuffix(".py")
            for injection in messages[sent_prompt.prompt].injections
            if injection.kind == "file_change"
        )
        for sent_prompt in run.sent_prompts
    ]


def score_predictions(runs: list[ScenarioRun], mode: ClientMode) -> PredictionScore:
    """Compare predicted and observed diff counts for the runs in `mode`.

    A file counts from the first prompt that accesses it: before that, predicting no diff is trivial.
    """
    result = PredictionScore(mode=mode)
    for run in runs:
        if not run.report or run.outcome.mode != mode:
            continue
        result.scenarios += 1
        expected = predict_diffs(run.scenario, get_read_file_state_rules(run.report.client_version, mode))
        prompt_steps = [step for step in scenario_parser.parse_script(run.scenario.script) if step.is_prompt]
        accessed_files: set[str] = set()
        for step, expected_counts, observed_counts in zip(
            prompt_steps, expected, count_observed_diffs(run), strict=True
        ):
            accessed_files |= {
                operation.target
                for operation in step.operations
                if operation.verb != scenario_parser.NO_TOOLS
            } | observed_counts.keys()
            for file in accessed_files:
                is_correct = expected_counts[file] == observed_counts[file]
                if observed_counts[file]:
                    result.injections += 1
                    result.injections_predicted += is_correct
                else:
                    result.non_injections += 1
                    result.non_injections_predicted += is_correct
                if not is_correct and run.scenario.name not in result.missed:
                    result.missed.append(run.scenario.name)
    return result
