"""Run one lab experiment: select the scenarios, store their captures, and collect the results."""

import itertools
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.client.read_file_state_rules import ClientMode
from ccproxy.client.releases import (
    NEWEST_MEASURED,
    OLDEST_MEASURED,
    RELEASE_CHANGES,
    get_release_behaviours,
    parse_version,
)
from ccproxy.errors import CcproxyError
from ccproxy.harness.client_session import UnavailableError
from ccproxy.harness.npm_install import install_temporarily, validate_release
from ccproxy.harness.sandbox import resolve_client_command
from ccproxy.lab.behaviour_checks import CHECKS, run_checks
from ccproxy.lab.prediction import score_predictions
from ccproxy.lab.runner import Command, LabRunner, open_runner
from ccproxy.lab.scenario_runner import create_scenario_run, run_scenarios
from ccproxy.lab.scenario_summary import summarize_outcomes
from ccproxy.lab.scenarios import SCENARIOS, Scenario
from ccproxy.lab.validation import ReleaseProvider, run_validation_cases
from ccproxy.lab.validation_cases import VALIDATION_CASES, ValidationCase
from ccproxy.paths import LAB_RUN_GLOB, create_private_directory
from ccproxy.schemas.lab import ClientResults, LabReport

type ScenarioWithMode = tuple[Scenario, ClientMode]

MAX_RETAINED_RUNS = 5
# A more recent directory may belong to an experiment that is still running.
_MIN_RETENTION_SECONDS = 3600


def select_scenarios(
    names: Sequence[str], modes: Sequence[ClientMode], include_all: bool
) -> list[ScenarioWithMode]:
    """Return the scenarios in `names` for each mode, or with no names the default set or all of them."""
    known_names = [scenario.name for scenario in SCENARIOS]
    if unknown_names := [name for name in names if name not in known_names]:
        raise CcproxyError(f"Unknown scenario {unknown_names[0]}. See them with: ccproxy lab --list")

    def is_selected(scenario: Scenario, mode: ClientMode) -> bool:
        if names:
            return scenario.name in names
        return include_all or mode in scenario.default

    return [(scenario, mode) for mode in modes for scenario in SCENARIOS if is_selected(scenario, mode)]


class ExperimentPlan(Struct, kw_only=True):
    """What to run on one client: a program on this machine, or a release from npm."""

    client: str
    is_release: bool = False
    scenarios: list[ScenarioWithMode] = []
    checks: list[str] = []
    validation_cases: list[ValidationCase] = []

    @property
    def job_count(self) -> int:
        return len(self.scenarios) + len(self.checks) + 2 * len(self.validation_cases)


def select_validation_cases(names: Sequence[str]) -> list[ValidationCase]:
    if unknown_names := set(names) - {case.name for case in VALIDATION_CASES}:
        raise CcproxyError(f"Unknown advice test {min(unknown_names)}. See them with: ccproxy lab --list")
    return [case for case in VALIDATION_CASES if case.name in names or not names]


def plan_release_sweep(checks: list[str], cases: list[ValidationCase]) -> list[ExperimentPlan]:
    """Plan each check and case on the oldest and newest measured releases.

    Each also runs on both sides of every release change that it depends on.
    """
    behaviours_by_release = {OLDEST_MEASURED: set(CHECKS), NEWEST_MEASURED: set(CHECKS)}
    for change in RELEASE_CHANGES:
        for release in (change.previous, change.release):
            behaviours_by_release.setdefault(release, set()).update(change.changed)
    plans = (
        ExperimentPlan(
            client=release,
            is_release=True,
            checks=[name for name in checks if name in behaviour_names],
            validation_cases=[
                case
                for case in cases
                if behaviour_names == set(CHECKS) or behaviour_names.intersection(case.dependencies)
            ],
        )
        for release, behaviour_names in behaviours_by_release.items()
    )
    return sorted((plan for plan in plans if plan.job_count), key=lambda plan: parse_version(plan.client))


def run_experiment(
    plans: Sequence[ExperimentPlan], data_directory: Path, report_progress: Callable[[int, int], None]
) -> LabReport:
    programs = {plan.client: resolve_client_command(plan.client) for plan in plans if not plan.is_release}
    for plan in plans:
        if plan.is_release:
            validate_release(plan.client)
    output_directory = _create_output_directory(data_directory / "lab")
    job_count = sum(plan.job_count for plan in plans)
    completed_counter = itertools.count(1)
    results = []
    with open_runner() as runner:
        runner.on_job_done = lambda: report_progress(next(completed_counter), job_count)
        report_progress(0, job_count)
        may_install = any(plan.is_release for plan in plans)
        provide_release = (
            install_temporarily
            if may_install
            else partial(_find_equivalent_client, runner, list(programs.values()))
        )
        for number, plan in enumerate(plans, 1):
            client_context = (
                install_temporarily(plan.client) if plan.is_release else nullcontext(programs[plan.client])
            )
            with client_context as command:
                results.append(
                    _run_plan(runner, plan, command, provide_release, output_directory / str(number))
                )
    return LabReport(folder=str(output_directory), clients=results)


def _find_equivalent_client(
    runner: LabRunner, commands: list[list[str]], release: str
) -> nullcontext[Command]:
    """Return a client among `commands` that behaves like `release`.

    Nothing is installed unless the user asked for a release.
    """
    for command in commands:
        version = runner.detect_version(command)
        if version and _is_equivalent(version, release):
            return nullcontext(command)
    raise UnavailableError(f"it requires {release}; add --release {release}")


def _is_equivalent(version: str, release: str) -> bool:
    """Compare behaviours, except those of compaction, which no upgrade case reaches."""
    expected = get_release_behaviours(release)
    actual = replace(
        get_release_behaviours(version),
        has_default_compact_window=expected.has_default_compact_window,
        compaction_restores_files=expected.compaction_restores_files,
    )
    return actual == expected


def _run_plan(
    runner: LabRunner,
    plan: ExperimentPlan,
    command: Command,
    provide_release: ReleaseProvider,
    capture_prefix: Path,
) -> ClientResults:
    runs = [
        create_scenario_run(command, scenario, mode, Path(f"{capture_prefix}-{mode}-{scenario.name}.ccproxy"))
        for scenario, mode in plan.scenarios
    ]
    run_scenarios(runner, runs)
    version = runner.detect_version(command)
    outcomes = [run.outcome for run in runs]
    random_runs = [run for run in runs if run.scenario not in SCENARIOS]
    return ClientResults(
        client=plan.client,
        version=version,
        outcomes=outcomes,
        conclusions=summarize_outcomes(version or plan.client, outcomes),
        scores=[
            score_predictions(random_runs, mode)
            for mode in dict.fromkeys(run.outcome.mode for run in random_runs)
        ],
        checks=run_checks(runner, command, plan.checks, version),
        proofs=run_validation_cases(runner, command, plan.validation_cases, provide_release, capture_prefix),
    )


def _create_output_directory(root: Path) -> Path:
    """Delete old runs under `root`, and create a directory for a new one.

    It is separate from the user's capture store, so that no statistic counts these sessions.
    """
    for old_directory in sorted(create_private_directory(root).glob(LAB_RUN_GLOB), reverse=True)[
        MAX_RETAINED_RUNS - 1 :
    ]:
        if time.time() - old_directory.stat().st_mtime > _MIN_RETENTION_SECONDS:
            shutil.rmtree(old_directory, ignore_errors=True)
    return Path(tempfile.mkdtemp(dir=root, prefix=time.strftime("%Y%m%d-%H%M%S-")))
