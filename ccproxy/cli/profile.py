"""Show costs as a tree, for all sessions or for one. It needs no capture."""

import argparse
import shlex
from typing import TYPE_CHECKING

from ccproxy import api
from ccproxy.cli import html_options, options
from ccproxy.errors import CcproxyError

if TYPE_CHECKING:
    from ccproxy.schemas.profile import Profile
    from ccproxy.schemas.profile_page import ProfilePageData

EXAMPLES = """\
ccproxy profile
ccproxy profile --since 2026-12-01 --by week
ccproxy profile --html costs.html --redact
ccproxy profile --open tool_results/Read
ccproxy profile 3bf62753 --message 11
ccproxy profile 3bf62753 --format folded | flamegraph.pl > costs.svg"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_session_or_history(parser)
    options.add_selection(parser)
    options.add_filters(parser)
    options.add_grouping(parser, "a tree for each")
    options.add_unit(parser)
    parser.add_argument("--open", metavar="PART", help="only this branch, such as Bash or injections/hook")
    parser.add_argument(
        "--lines", type=options.parse_non_negative_int, metavar="N", help="show up to N parts"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--format", choices=("text", "json", "folded"), default="text", help="folded is for flame graph tools"
    )
    output.add_argument("--json", dest="format", action="store_const", const="json", help="print JSON")
    html_options.add_options(parser)
    parser.add_argument(
        "--weight",
        choices=("cost", "tokens"),
        default="cost",
        help="the value of folded stacks (default: cost, in millionths of a dollar or in quota units)",
    )


def run(args: argparse.Namespace) -> int:
    from ccproxy.queries.subtree import select_subtree
    from ccproxy.views.messages.profile import format_node_name

    html_options.validate_options(args, "profile")
    if args.html:
        _write_page(args)
        return 0
    observer = options.TerminalObserver()
    profile = api.profile(
        args.session or None,
        **options.get_filter_arguments(args),
        by=args.by,
        message=args.message,
        agent=args.agent,
        unit=args.unit,
        observer=observer,
        max_detailed_periods=_get_max_detailed_periods(args),
    )
    if args.open and profile.sessions:
        profile = select_subtree(profile, args.open, format_node_name)
    if args.format == "json":
        from ccproxy.views.json_output import print_json

        print_json(profile)
    elif args.format == "folded":
        _print_folded(profile, args.weight)
    elif args.session and (args.since or args.until) and not profile.calls:
        print(options.NO_MATCH_MESSAGE)
    elif profile.sessions:
        _print_text(profile, args)
    elif observer.has_history:
        print(options.NO_MATCH_MESSAGE)
    return 0


def _get_max_detailed_periods(args: argparse.Namespace) -> int | None:
    """Return the text's line limit: periods that exceed it leave no line for a child."""
    if args.format != "text" or args.open:
        return None
    from ccproxy.views.terminal.profile import DEFAULT_LINE_COUNT

    return args.lines or DEFAULT_LINE_COUNT


def _write_page(args: argparse.Namespace) -> None:
    from ccproxy.export.redact_profile import redact_profile_page
    from ccproxy.views.html.profile import render_profile_page

    if args.open or args.lines or args.format != "text" or options.format_selection_flags(args):
        raise CcproxyError(
            "The page contains the whole tree. Omit --open, --lines, --json, --format, --message and --agent."
        )
    page_data = _build_page_data(args)
    if args.redact:
        html_options.write_page(args.html, render_profile_page(redact_profile_page(page_data)), None)
    else:
        private_content = None if page_data.redacted else "your paths, commands and the start of some prompts"
        html_options.write_page(
            args.html,
            render_profile_page(page_data, args.session and shlex.quote(args.session)),
            private_content,
        )


def _build_page_data(args: argparse.Namespace) -> "ProfilePageData":
    from ccproxy.paths import get_data_directory
    from ccproxy.queries.advice import advise_history
    from ccproxy.queries.cost_selection import Focus
    from ccproxy.queries.grouping import Query
    from ccproxy.queries.history import load_named_session
    from ccproxy.queries.history_cache import HistoryCache
    from ccproxy.queries.history_page import build_history_page
    from ccproxy.queries.profile_page import build_session_page
    from ccproxy.queries.quota_unit import load_history_unit

    observer = options.TerminalObserver()
    session_filter = options.build_filter(args)
    if args.session:
        from ccproxy.queries.session_quota import load_session_unit

        loaded_report = load_named_session(args.session, get_data_directory(), session_filter, observer)
        calls = loaded_report.report.calls()
        unit = load_session_unit(loaded_report, calls, session_filter) if args.unit == "quota" else None
        return build_session_page(loaded_report, session_filter, args.by, unit)
    history = options.load_history(observer)
    if not Query(session_filter).select_sessions(history.sessions):
        raise CcproxyError(
            options.NO_MATCH_MESSAGE if history.sessions else "With no session, no page was written."
        )
    unit = load_history_unit(history) if args.unit == "quota" else None
    page_data = build_history_page(HistoryCache(), history, session_filter, Focus(args.by), unit)
    page_data.advice = advise_history(history, session_filter, unit)
    return page_data


def _print_folded(profile: "Profile", weight: str) -> None:
    from ccproxy.views.folded_stacks import generate_stacks
    from ccproxy.views.formatting import print_notice
    from ccproxy.views.messages.omissions import summarize_omissions
    from ccproxy.views.messages.quota_use import list_scale_notes

    for stack, value in generate_stacks(profile.tree, weight, profile.parent_path):
        if value > 0:
            print(stack, value)
        else:
            print_notice(f"Omitted, because a flame graph cannot show a negative value: {stack} {value}")
    if profile.unpriced_calls and weight == "cost" and not profile.total_quota_use:
        print_notice("Calls with no known price are omitted. To see them, add --weight tokens.")
    omissions = [omission for omission in profile.omissions if omission.reason != "unpriced_calls"]
    for sentence in (*summarize_omissions(omissions), *list_scale_notes(profile.quota_scale)):
        print_notice(sentence)


def _print_text(profile: "Profile", args: argparse.Namespace) -> None:
    from ccproxy.views.terminal.layout import create_console, print_command
    from ccproxy.views.terminal.profile import DEFAULT_LINE_COUNT, print_profile

    terminal = create_console()
    session_ref = args.session or (profile.session_id or "")[:8]
    session_arguments = [session_ref] if session_ref else []
    selection_arguments = options.format_selection_flags(args)
    collapsed_paths = print_profile(terminal, profile, args.lines)
    unit_arguments = options.format_unit_flags(args)
    filter_arguments = [*options.format_filter_flags(args), *unit_arguments]
    base_command = ["ccproxy", "profile", *session_arguments, *selection_arguments, *filter_arguments]
    if args.by:
        base_command += ["--by", args.by]
    if collapsed_paths and list(collapsed_paths[0]) == profile.opened:
        lines_arguments = ["--lines", str(4 * (args.lines or DEFAULT_LINE_COUNT))]
        print_command(
            terminal, "See more", shlex.join([*base_command, "--open", args.open, *lines_arguments])
        )
    elif collapsed_paths:
        branch_path = collapsed_paths[0]
        if profile.grouped_by and not profile.parent_path and branch_path[0] not in profile.opened[:1]:
            # The branch is open in each group, and the line limit can collapse a node above it.
            branch_path = max(branch_path, (branch_path[0], *profile.opened), key=len)
        print_command(terminal, "Open a branch", shlex.join([*base_command, "--open", "/".join(branch_path)]))
    if selection_arguments:
        report_command = ["ccproxy", "report", *session_arguments, *selection_arguments, *unit_arguments]
        print_command(terminal, "What it did", shlex.join(report_command))
    print_command(
        terminal, "What to change", shlex.join(["ccproxy", "advise", *session_arguments, *filter_arguments])
    )
