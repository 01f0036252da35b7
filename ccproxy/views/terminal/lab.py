"""Print `ccproxy lab` in the terminal."""

import os
import shlex
import subprocess
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from rich.console import Console

from ccproxy.schemas.lab import (
    BehaviourCheckResult,
    ClientResults,
    LabReport,
    LabResult,
    ScenarioResult,
    ValidationResult,
)
from ccproxy.views.formatting import format_count, format_number, to_single_line
from ccproxy.views.messages.behaviours import BEHAVIOUR_DESCRIPTIONS
from ccproxy.views.terminal.layout import (
    COLUMN_GAP,
    Cell,
    get_column_widths,
    print_paragraph,
    print_section,
    print_table,
    print_verbatim,
)

_MODES = {"sdk": "SDK mode", "interactive": "Interactive mode"}
_VALIDATION_LEGEND = (
    "Each conversation ran twice, the second time with the action applied. Advice passes if the cost "
    "fell by the predicted amount, within 20%. An action that ccproxy did not advise was also tested."
)
_VERDICTS = {
    "held": ("passed", "green"),
    "fell": ("saved", "green"),
    "missed": ("failed", "red"),
    "withheld": ("no gain", "dim"),
    "overlooked": ("overlooked", "yellow"),
    "not_advised": ("not advised", "dim"),
}
_DESCRIPTION_WIDTH = 40
_MIN_VALUE_WIDTH = 24
_MAX_NAMED_CLIENTS = 4
_LEGEND = (
    "Each value is the number of diffs injected with one prompt after the setup, and R is a resume. "
    "“Changed” means by another program. Tok is the mean diff tokens per prompt."
)


def print_lab(console: Console, report: LabReport) -> None:
    clients = report.clients
    names = ", ".join(map(_format_client_name, clients))
    if len(clients) > _MAX_NAMED_CLIENTS:
        first_name = _format_client_name(clients[0])
        last_name = _format_client_name(clients[-1])
        names = f"{first_name} to {last_name}, {len(clients)} releases,"
    print_paragraph(console, f"Claude Code {names} against a scripted API", "bold")
    if any(client.checks for client in clients):
        _print_checks(console, clients)
    elif any(client.proofs for client in clients):
        _print_validation_results(console, clients)
    elif any(client.scores for client in clients):
        _print_scores(console, clients)
    elif any(outcome.probes for client in clients for outcome in client.outcomes):
        print_paragraph(console, _LEGEND, "dim")
        for mode in _MODES:
            _print_outcomes(console, mode, clients)
    if conclusions := [sentence for client in clients for sentence in client.conclusions]:
        print_section(console, "Conclusions")
        for sentence in conclusions:
            print_paragraph(console, f"- {to_single_line(sentence, 400)}", hanging_indent=2)
    _print_unmeasured(console, clients)
    _print_capture_hint(console, report)


def _format_client_name(client: ClientResults) -> str:
    return to_single_line(client.version or client.client, 40)


def _print_outcomes(console: Console, mode: str, clients: list[ClientResults]) -> None:
    columns = ([outcome for outcome in client.outcomes if outcome.mode == mode] for client in clients)
    grid = list(zip(*columns, strict=True))
    if not grid:
        return
    headers = [
        _MODES[mode].removesuffix(" mode"),
        "",
        *(header for client in clients for header in (_format_client_name(client), ">Tok")),
    ]
    rows: list[list[Cell]] = [
        [row[0].scenario, row[0].title, *(cell for outcome in row for cell in _format_outcome_cells(outcome))]
        for row in grid
    ]
    if sum(get_column_widths(headers, rows)) + len(COLUMN_GAP) * (len(headers) - 1) > console.width:
        # Drop the title column.
        headers = [headers[0], *headers[2:]]
        rows = [[row[0], *row[2:]] for row in rows]
    console.line()
    print_table(console, headers, rows, shrink=0)


def _format_outcome_cells(outcome: ScenarioResult) -> Sequence[Cell]:
    if not outcome.probes:
        return [("failed", "red") if outcome.error else ("n/a", "dim"), ""]
    tokens = round(sum(probe.tokens for probe in outcome.probes) / len(outcome.probes))
    return [(outcome.format_pattern(), "" if tokens else "dim"), format_number(tokens)]


def _print_checks(console: Console, clients: list[ClientResults]) -> None:
    """Print each behaviour's value on the first client, and each client on which the value changes."""
    measured_checks = [
        (_format_client_name(client), check)
        for client in clients
        for check in client.checks
        if check.measured is not None
    ]
    rows: list[list[Cell]] = []
    for name, description in BEHAVIOUR_DESCRIPTIONS.items():
        behaviour_checks = [(client, check) for client, check in measured_checks if check.behaviour == name]
        runs = groupby(
            behaviour_checks, key=lambda pair: pair[1].measured if pair[1].differs else pair[1].expected
        )
        run_starts = [next(run) for _, run in runs]
        # Underscores prevent a line break inside an item, and are replaced after wrapping.
        text = ", ".join(
            _format_measured_value(check) + (f"_from_{client}" if index else "")
            for index, (client, check) in enumerate(run_starts)
        )
        style = "red" if any(check.differs for _, check in behaviour_checks) else ""
        for line in textwrap.wrap(text, max(_MIN_VALUE_WIDTH, console.width - _DESCRIPTION_WIDTH)):
            rows.append([description, (line.replace("_", " "), style)])
            description = ""
    if not rows:
        return
    console.line()
    print_table(console, ["Behaviour", "Measured"], rows, shrink=0)
    console.line()
    mismatches = [(client, check) for client, check in measured_checks if check.differs]
    if not mismatches:
        print_paragraph(console, f"All {len(measured_checks)} measurements are as ccproxy assumes.", "green")
        return
    print_paragraph(console, "These are not as ccproxy assumes, so its advice on them may be wrong:", "red")
    for client, check in mismatches:
        print_paragraph(
            console,
            f"- {client}: {BEHAVIOUR_DESCRIPTIONS[check.behaviour]}: {_format_measured_value(check)}",
            hanging_indent=2,
        )


def _print_validation_results(console: Console, clients: list[ClientResults]) -> None:
    print_paragraph(console, _VALIDATION_LEGEND, "dim")
    judged_results = [(client, result) for client in clients for result in client.proofs if result.verdict]
    names = list(dict.fromkeys(result.proof for client in clients for result in client.proofs))
    rows: list[list[Cell]] = [
        [
            result.proof,
            result.action_type or "–",
            _format_client_name(client),
            *map(_format_precise_usd, (result.cost_usd, result.predicted_usd, result.fall_usd)),
            _format_verdict(result),
        ]
        for client, result in sorted(judged_results, key=lambda pair: names.index(pair[1].proof))
    ]
    console.line()
    print_table(
        console, ["Test", "Action", "Release", ">Cost", ">Predicted", ">Saved", "Verdict"], rows, shrink=0
    )
    verdicts = Counter(result.verdict for _, result in judged_results)
    case_count = verdicts["held"] + verdicts["missed"]
    summary = f"Advice passed in {verdicts['held']} of {format_count(case_count, 'case')}."
    if verdicts["fell"]:
        summary += (
            f" The cost also fell in {format_count(verdicts['fell'], 'case')} with no predicted amount."
        )
    if unadvised_count := verdicts["withheld"] + verdicts["overlooked"]:
        summary += (
            f" Of {format_count(unadvised_count, 'action')} not advised, "
            f"{verdicts['overlooked']} would have saved money."
        )
    console.line()
    print_paragraph(console, summary, "red" if verdicts["missed"] else "green")


def _format_precise_usd(amount: float | None) -> str:
    """Format `amount` to a hundredth of a cent, because the lab's conversations are short."""
    if amount is None:
        return "–"
    sign = "-" if round(amount, 4) < 0 else ""
    return f"{sign}${abs(amount):.4f}"


def _format_verdict(result: ValidationResult) -> Cell:
    label, style = _VERDICTS[str(result.verdict)]
    if result.predicted_usd and result.fall_usd is not None:
        label += f" {round(100 * (result.fall_usd / result.predicted_usd - 1)):+}%"
    return label, style


def _format_measured_value(check: BehaviourCheckResult) -> str:
    if isinstance(check.measured, bool):
        return "yes" if check.measured else "no"
    return format_number(check.measured)


def _print_scores(console: Console, clients: list[ClientResults]) -> None:
    print_paragraph(
        console, "How well ccproxy's model of the client predicts each file's diffs in each prompt.", "dim"
    )
    rows = []
    for client in clients:
        for score in client.scores:
            correct_count = score.injections_predicted + score.non_injections_predicted
            case_count = score.injections + score.non_injections
            rows.append(
                [
                    _format_client_name(client),
                    score.mode,
                    format_number(score.scenarios),
                    f"{score.injections_predicted} of {score.injections}",
                    f"{score.non_injections_predicted} of {score.non_injections}",
                    f"{correct_count / case_count:.1%}" if case_count else "?",
                ]
            )
    console.line()
    print_table(
        console,
        ["Client", "Mode", ">Scenarios", ">Injections", ">Non-injections", ">Predicted"],
        rows,
        shrink=0,
    )
    for client in clients:
        for score in client.scores:
            if score.missed:
                print_paragraph(
                    console,
                    f"Missed on {_format_client_name(client)}, {score.mode}: {', '.join(score.missed)}",
                    hanging_indent=2,
                )


def _print_unmeasured(console: Console, clients: list[ClientResults]) -> None:
    names_by_reason: defaultdict[tuple[bool, str], dict[str, None]] = defaultdict(dict)
    for client in clients:
        attempts: list[tuple[LabResult, str, str]] = [
            *((outcome, outcome.scenario, f", {outcome.mode}") for outcome in client.outcomes),
            *((check, check.behaviour, "") for check in client.checks),
            *((result, result.proof, "") for result in client.proofs),
        ]
        for attempt, name, mode in attempts:
            if attempt.error or attempt.unavailable:
                location = f" on {_format_client_name(client)}{mode}" if attempt.error else ""
                names_by_reason[bool(attempt.error), f"{location}: {attempt.error or attempt.unavailable}"][
                    name
                ] = None
    if names_by_reason:
        print_section(console, "Not measured")
    for (is_error, reason), names in names_by_reason.items():
        subject = ", ".join(names) if len(names) <= 4 else format_count(len(names), "scenario")
        print_paragraph(
            console, to_single_line(f"- {subject}{reason}", 700), "red" if is_error else "", hanging_indent=2
        )


def _print_capture_hint(console: Console, report: LabReport) -> None:
    captured_outcomes = [
        outcome for client in report.clients for outcome in client.outcomes if outcome.capture
    ]
    if captured_outcomes:
        example_outcome = max(
            captured_outcomes, key=lambda outcome: sum(bool(probe.entered) for probe in outcome.probes)
        )
        path = str(example_outcome.capture)
        quoted_path = subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(path)
        console.line()
        print_paragraph(
            console,
            f"Each scenario saved a capture outside your history. To open “{example_outcome.scenario}”:",
        )
        print_verbatim(console, [f"ccproxy files {quoted_path}", f"ccproxy report {quoted_path}"])
