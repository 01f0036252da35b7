"""Measure what your Claude Code does, and whether ccproxy's advice lowers its cost.

The client runs in a scratch home, through the proxy, against a scripted API.
It needs no account and spends no tokens. Only --release and --sweep reach a
network, to install releases from npm.
"""

import argparse
import sys
from functools import partial
from typing import TYPE_CHECKING

from ccproxy.cli import EXIT_FAILURE, options
from ccproxy.errors import CcproxyError

if TYPE_CHECKING:
    from ccproxy.lab.experiment import ExperimentPlan, ScenarioWithMode

EXAMPLES = """\
ccproxy lab
ccproxy lab --all --client claude --client old/cli.js
ccproxy lab write write-read --mode sdk
ccproxy lab --check
ccproxy lab --prove
ccproxy lab --prove read skills --sweep"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="run only these; see --list")
    parser.add_argument(
        "--client",
        action="append",
        metavar="PATH",
        help="a Claude Code program or cli.js; repeat it to compare (default: claude)",
    )
    parser.add_argument(
        "--release",
        action="append",
        metavar="VERSION",
        help="a release to install from npm for this run, or latest; repeat it to compare",
    )
    parser.add_argument(
        "--sweep", action="store_true", help="run on the releases before and after each behaviour change"
    )
    parser.add_argument("--mode", choices=("sdk", "interactive"), help="run in this mode only")
    action_group = parser.add_mutually_exclusive_group()
    action_group.add_argument(
        "--all", action="store_true", help="every scenario, in place of the default set"
    )
    action_group.add_argument(
        "--check", action="store_true", help="test what ccproxy assumes of this release"
    )
    action_group.add_argument(
        "--prove", action="store_true", help="follow ccproxy's advice, and measure the saving"
    )
    action_group.add_argument("--list", action="store_true", help="list the scenarios and run none")
    action_group.add_argument(
        "--random",
        type=options.parse_non_negative_int,
        metavar="N",
        help="test ccproxy's model of the client on N random scenarios",
    )
    parser.add_argument(
        "--seed",
        type=options.parse_non_negative_int,
        default=1,
        metavar="N",
        help="the seed of the first random scenario (default: 1)",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.lab.experiment import run_experiment
    from ccproxy.paths import get_data_directory
    from ccproxy.views.json_output import print_json
    from ccproxy.views.terminal.lab import print_lab
    from ccproxy.views.terminal.layout import create_console

    if args.list:
        return _print_scenario_list(args.json)
    report = run_experiment(_build_plans(args), get_data_directory(), _print_progress)
    if args.json:
        print_json(report)
    else:
        print_lab(create_console(), report)
    return EXIT_FAILURE if any(client.has_failed for client in report.clients) else 0


def _build_plans(args: argparse.Namespace) -> "list[ExperimentPlan]":
    from ccproxy.lab.behaviour_checks import CHECKS
    from ccproxy.lab.experiment import ExperimentPlan, plan_release_sweep, select_validation_cases

    if args.sweep and not (args.check or args.prove):
        raise CcproxyError("--sweep requires --check or --prove.")
    if args.check and args.scenarios:
        raise CcproxyError("--check takes no SCENARIO. Omit it.")
    if args.mode and (args.check or args.prove):
        raise CcproxyError("--check and --prove choose the mode themselves. Omit --mode.")
    checks = list(CHECKS) if args.check else []
    cases = select_validation_cases(args.scenarios) if args.prove else []
    scenarios = [] if checks or cases else _select_scenario_modes(args)
    create_plan = partial(ExperimentPlan, scenarios=scenarios, checks=checks, validation_cases=cases)
    plans = plan_release_sweep(checks, cases) if args.sweep else []
    plans += [create_plan(client=release, is_release=True) for release in args.release or ()]
    default_clients = [] if plans else ["claude"]
    clients = dict.fromkeys(args.client or default_clients)
    return plans + [create_plan(client=client) for client in clients]


def _select_scenario_modes(args: argparse.Namespace) -> "list[ScenarioWithMode]":
    from ccproxy.client.read_file_state_rules import ClientMode
    from ccproxy.lab.experiment import select_scenarios
    from ccproxy.lab.prediction import generate_random_scenario

    modes: list[ClientMode] = [args.mode] if args.mode else ["sdk", "interactive"]
    if args.random is None:
        return select_scenarios(args.scenarios, modes, args.all)
    if args.scenarios or not 0 < args.random <= 200:
        raise CcproxyError("--random takes a number from 1 to 200, and no SCENARIO.")
    return [
        (generate_random_scenario(args.seed + offset), mode)
        for mode in modes
        for offset in range(args.random)
    ]


def _print_progress(completed_count: int, job_count: int) -> None:
    line = f"ccproxy: {completed_count} of {job_count} conversations finished"
    if sys.stderr.isatty():
        print(
            f"\r{line}" if completed_count < job_count else f"\r{' ' * len(line)}\r",
            end="",
            file=sys.stderr,
            flush=True,
        )
    elif completed_count % 10 == 0 or completed_count == job_count:
        print(line, file=sys.stderr)


def _print_scenario_list(as_json: bool) -> int:
    from ccproxy.lab.scenarios import SCENARIOS
    from ccproxy.lab.validation_cases import VALIDATION_CASES
    from ccproxy.views.json_output import print_json
    from ccproxy.views.terminal.layout import create_console, print_table

    if as_json:
        cases = [{"name": case.name, "title": case.title, "action": case.action} for case in VALIDATION_CASES]
        print_json({"schema": 1, "scenarios": SCENARIOS, "proofs": cases})
    else:
        rows = [
            [scenario.name, scenario.title, ", ".join(scenario.default) or "no"] for scenario in SCENARIOS
        ]
        output = create_console()
        print_table(output, ["Scenario", "What happens", "In the default set"], rows, shrink=1)
        output.line()
        rows = [[case.name, case.title, case.action] for case in VALIDATION_CASES]
        print_table(output, ["With --prove", "What happens", "Action"], rows, shrink=1)
    return 0
