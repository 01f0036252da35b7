"""Show what each message of a session cost, what was injected with it, and what to do about it."""

import argparse
from typing import TYPE_CHECKING

from ccproxy import api
from ccproxy.cli import budgets, html_options, options
from ccproxy.errors import CcproxyError

if TYPE_CHECKING:
    from ccproxy.sessions.detail_inputs import DetailInputs
    from ccproxy.sessions.session_repository import LoadedReport

EXAMPLES = """\
ccproxy report
ccproxy report 3bf62753 --message 11
ccproxy report --unit quota
ccproxy report 3bf62753 --agent a6a2e1cf
ccproxy report 3bf62753 --html report.html
ccproxy report --last --max-context 300000 || echo 'time for a fresh session'"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_session(parser)
    options.add_selection(parser)
    options.add_unit(parser)
    options.add_json(parser)
    html_options.add_options(parser)
    budgets.add_options(parser)


def run(args: argparse.Namespace) -> int:
    html_options.validate_options(args, "report")
    limits = budgets.get_limits(args)
    if args.last and not limits:
        raise CcproxyError(f"--last requires one of these limits: {', '.join(budgets.FLAGS)}.")
    if options.format_selection_flags(args):
        if limits or args.html:
            raise CcproxyError(
                "--html and the --max-* limits apply to a whole session. Omit --message and --agent."
            )
        _print_detail(args)
        return 0
    if not args.session and limits:
        from ccproxy.paths import get_data_directory
        from ccproxy.sessions.session_repository import SessionRepository

        args.session = SessionRepository(get_data_directory()).find_current_session().session_id
    loaded, inputs = _load_report_for_page(args) if args.html else (None, None)
    report = loaded.report if loaded else options.load_selected_report(args)
    if args.json:
        from ccproxy.views.json_output import print_json, serialize_without_texts

        print_json(serialize_without_texts(report))
    elif not args.html:
        from ccproxy.views.terminal.layout import create_console
        from ccproxy.views.terminal.report import print_report

        print_report(create_console(), report, options.format_session_ref(args, report))
    if loaded:
        _write_page(loaded, inputs, args)
    return budgets.check_limits(report, report.messages[-1:] if args.last else report.messages, limits)


def _print_detail(args: argparse.Namespace) -> None:
    from ccproxy.views.json_output import print_json
    from ccproxy.views.progress import show_elapsed_time
    from ccproxy.views.terminal.detail import print_detail
    from ccproxy.views.terminal.layout import create_console

    with show_elapsed_time("Counting tokens"):
        detail = api.report(
            args.session, message=args.message, agent=args.agent, tokenizer=args.tokenizer, unit=args.unit
        )
    options.print_skipped_lines(detail.skipped)
    if args.json:
        print_json(detail)
    else:
        print_detail(create_console(), detail, options.format_session_ref(args, detail))


def _load_report_for_page(args: argparse.Namespace) -> "tuple[LoadedReport, DetailInputs | None]":
    from ccproxy.views.progress import show_elapsed_time

    with show_elapsed_time("Counting tokens"):
        loaded, inputs = api.load_report_for_page(args.session, args.tokenizer, args.unit)
    options.print_skipped_lines(loaded.report.skipped)
    return loaded, inputs


def _write_page(loaded: "LoadedReport", inputs: "DetailInputs | None", args: argparse.Namespace) -> None:
    from ccproxy.export.redaction import redact_report
    from ccproxy.queries.session_page import build_most_expensive_details
    from ccproxy.views.html.session import render_session_page

    report = loaded.report
    # A redacted page has no session reference, which can be a private path, and no text from the analysis.
    session_ref = None if args.redact else options.format_session_ref(args, report)
    if args.redact:
        loaded = loaded._replace(report=redact_report(report), analysis=None)
        inputs = None
    page = render_session_page(
        loaded.report, session_ref, build_most_expensive_details(loaded, inputs=inputs)
    )
    private_content = None if args.redact or report.redacted else "your prompts and the injected text"
    html_options.write_page(args.html, page, private_content)
