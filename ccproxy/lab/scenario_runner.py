"""Run scenarios, and count the injections of each of their prompts."""

from functools import partial
from pathlib import Path

from msgspec import Struct

from ccproxy.client.read_file_state_rules import ClientMode
from ccproxy.errors import CcproxyError
from ccproxy.harness.client_session import ClientSession, SentPrompt, ToolCallError, UnavailableError
from ccproxy.lab import scenario_parser
from ccproxy.lab.runner import Command, LabRunner
from ccproxy.lab.scenarios import Scenario
from ccproxy.lab.workspace import ScenarioWorkspace
from ccproxy.schemas.lab import PromptMeasurement, ScenarioResult
from ccproxy.schemas.session import Report


class ScenarioRun(Struct, eq=False):
    """One scenario on one client in one mode, with its results."""

    command: Command
    scenario: Scenario
    outcome: ScenarioResult
    capture_path: Path
    sent_prompts: list[SentPrompt] = []
    report: Report | None = None


def create_scenario_run(
    command: Command, scenario: Scenario, mode: ClientMode, capture_path: Path
) -> ScenarioRun:
    return ScenarioRun(
        command,
        scenario,
        ScenarioResult(scenario=scenario.name, title=scenario.title, mode=mode),
        capture_path,
    )


def run_scenarios(runner: LabRunner, runs: list[ScenarioRun]) -> None:
    sessions = {run: runner.create_session(run.command, run.outcome.mode) for run in runs}
    runner.run_jobs([(sessions[run], partial(execute_scenario, run.scenario), run.outcome) for run in runs])
    for run, session in sessions.items():
        if not (run.outcome.error or run.outcome.unavailable):
            _record_measurements(runner, run, session)
        runner.remove_sandbox(session)


def execute_scenario(scenario: Scenario, session: ClientSession) -> None:
    steps = scenario_parser.parse_script(scenario.script)
    workspace = ScenarioWorkspace(session, steps, scenario.hook)
    has_changed_directory = False
    for step in steps:
        if step.verb == scenario_parser.CHANGE:
            workspace.modify_files(step.operations[0].target)
        elif step.verb == scenario_parser.COMPACT:
            session.send_command("/compact")
        elif step.verb == scenario_parser.RESUME:
            session.resume()
            has_changed_directory = step.operations[0].target == "moved"
            if has_changed_directory:
                session.sandbox.project /= "sub"
        else:
            operations = [
                operation for operation in step.operations if operation.verb != scenario_parser.NO_TOOLS
            ]
            try:
                session.send_prompt(
                    *(reply for operation in operations for reply in workspace.build_replies(operation))
                )
            except CcproxyError as error:
                if has_changed_directory:
                    raise UnavailableError("this client does not resume in another directory") from error
                if isinstance(error, ToolCallError) and any(
                    operation.target == "unicode" for operation in operations
                ):
                    raise UnavailableError(
                        "on this file system, that form of the path does not exist"
                    ) from error
                raise


def _record_measurements(runner: LabRunner, run: ScenarioRun, session: ClientSession) -> None:
    try:
        run.report = runner.export_report(session, run.capture_path)
    except CcproxyError as error:
        run.outcome.error = str(error)
        return
    run.sent_prompts = session.sent_prompts
    run.outcome.capture = str(run.capture_path)
    messages = {message.prompt: message for message in run.report.messages}
    prompt_steps = [step for step in scenario_parser.parse_script(run.scenario.script) if step.is_prompt]
    for sent_prompt, step in zip(run.sent_prompts, prompt_steps, strict=True):
        if not step.is_measured:
            continue
        token_counts = [
            injection.tokens
            for injection in messages[sent_prompt.prompt].injections
            if injection.kind == run.scenario.counts
        ]
        run.outcome.probes.append(
            PromptMeasurement(
                after_resume=sent_prompt.after_resume, entered=len(token_counts), tokens=sum(token_counts)
            )
        )
