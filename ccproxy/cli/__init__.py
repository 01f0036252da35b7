"""The command line. Each command is a module with `EXAMPLES`, `add_arguments` and `run`."""

import argparse
import gc
import importlib
import io
import os
import sys
import textwrap
from collections.abc import Sequence

from ccproxy.errors import CcproxyError

EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130

_COMMAND_GROUPS = {
    "analyze costs": {
        "profile": "costs as a tree, down to the file, command and skill",
        "quota": "what used a subscription's 5-hour and weekly limits",
        "sessions": "all sessions, with their cost and state",
        "stats": "totals and distributions over all sessions",
        "web": "explore it all in a browser, from a week down to one request",
    },
    "reduce costs": {
        "advise": "what to change, ranked by what it would save",
        "startup": "what every session starts with, and the settings that reduce it",
        "setup": "get warnings and a status line inside Claude Code",
        "compare": "whether a change worked: before and after, or two sessions",
    },
    "inspect one session": {
        "report": "each message's cost, what was injected with it, and what to do",
        "show": "one message's injected text, or one call's whole request",
        "files": "why each file diff was injected, and whether a Read stops it",
        "cache": "each cache miss, with its cause and cost",
        "watch": "follow a session live, in a second pane",
        "statusline": "one line for Claude Code's status bar",
    },
    "capture what Claude Code's transcripts omit": {
        "run": "run Claude Code, or an Agent SDK program, through the proxy",
        "serve": "keep a proxy running, for editors and services",
        "stop": "stop a proxy's recording, and keep its programs connected",
        "doctor": "check why calls are not captured",
        "lab": "experiment on your own client, with no account or tokens",
    },
    "share and clean up": {
        "export": "write a session to share, or rows to query",
        "import": "add exports, or other tools' captures, to your history",
        "prune": "delete captured text, and keep the totals",
    },
}
COMMANDS = [name for commands in _COMMAND_GROUPS.values() for name in commands]
# The commands that only read the history, and so can run on the example.
_EXAMPLE_COMMANDS = (
    "profile",
    "quota",
    "sessions",
    "stats",
    "advise",
    "compare",
    "report",
    "show",
    "files",
    "cache",
    "watch",
    "web",
    "export",
)

_DESCRIPTION = "See what Claude Code adds to its requests, what it costs, and what to change."

_EXAMPLES = """\
ccproxy profile          start here: it reads your existing transcripts
ccproxy run -- claude    use Claude Code as usual, and capture its calls
ccproxy COMMAND --help   a command's options"""


def _format_overview() -> str:
    """Return the description and the grouped command list, which argparse cannot format."""
    width = max(map(len, COMMANDS))
    groups = (
        "\n".join([f"{heading}:", *(f"  {name:{width}}  {summary}" for name, summary in commands.items())])
        for heading, commands in _COMMAND_GROUPS.items()
    )
    return "\n".join([_DESCRIPTION, "", *groups])


def _format_epilog(examples: str) -> str:
    return "examples:\n" + "".join(f"  {line}\n" for line in examples.splitlines())


def _format_usage(parser: argparse.ArgumentParser) -> str:
    """Return a usage of one line. By default argparse repeats every option in it."""
    formatter = argparse.HelpFormatter("%(prog)s [OPTIONS]")
    formatter.add_usage(None, parser._get_positional_actions(), [], prefix="")
    return formatter.format_help().strip()


def _wrap_paragraphs(description: str) -> str:
    return "\n\n".join(textwrap.fill(paragraph, 78) for paragraph in description.strip().split("\n\n"))


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"ccproxy {version('ccproxy')}")
        parser.exit()


def _build_parser(selected_command: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ccproxy",
        usage="%(prog)s [-h] [--version] [--example] COMMAND ...",
        add_help=False,
        description=_format_overview(),
        epilog=_format_epilog(_EXAMPLES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    # The usage line lists these two.
    parser.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
    parser.add_argument("--version", action=_VersionAction, nargs=0, help=argparse.SUPPRESS)
    parser.add_argument("--example", action="store_true", help="use the example sessions instead of yours")
    subparsers = parser.add_subparsers(prog=parser.prog, metavar="COMMAND", help=argparse.SUPPRESS)
    # Without a valid command, the error message must list all of them.
    names = [selected_command] if selected_command in COMMANDS else list(COMMANDS)
    for name in names:
        subparser = subparsers.add_parser(name, formatter_class=argparse.RawDescriptionHelpFormatter)
        # Only the selected command is imported, to avoid the import time of the others.
        if name == selected_command:
            module_name = "import_" if name == "import" else name
            module = importlib.import_module(f"ccproxy.cli.{module_name}")
            subparser.description = _wrap_paragraphs(module.__doc__ or "")
            subparser.epilog = _format_epilog(module.EXAMPLES)
            subparser.set_defaults(handler=module.run, usage_error=subparser.error)
            module.add_arguments(subparser)
            subparser.usage = subparser.usage or _format_usage(subparser)
    return parser


def _configure_output_encoding() -> None:
    """Write UTF-8 to pipes and files, as `--json` does. Windows would use a code page such as cp1252."""
    for stream, errors in ((sys.stdout, "replace"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors=errors)


def _run_on_example(args: argparse.Namespace) -> int:
    from ccproxy.example import use_example_history
    from ccproxy.views.suggested_commands import suggest_example_commands

    with use_example_history(), suggest_example_commands(_EXAMPLE_COMMANDS):
        exit_code: int = args.handler(args)
    return exit_code


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    _configure_output_encoding()
    command = next((argument for argument in argv if not argument.startswith("-")), None)
    parser = _build_parser(command)
    args, unknown_arguments = parser.parse_known_args(argv)
    if "--example" in unknown_arguments:
        parser.error(f"put --example before the command: ccproxy --example {command}")
    if args.example and command not in _EXAMPLE_COMMANDS:
        supported_commands = ", ".join(name for name in COMMANDS if name in _EXAMPLE_COMMANDS)
        parser.error(f"--example needs one of these commands: {supported_commands}")
    if unknown_arguments:
        # Print the subcommand's usage. argparse would print the top-level usage.
        getattr(args, "usage_error", parser.error)(f"unrecognized arguments: {' '.join(unknown_arguments)}")
    if "handler" not in args:
        parser.print_help()
        return 0
    try:
        exit_code: int = _run_on_example(args) if args.example else args.handler(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python would flush stdout again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (CcproxyError, OSError) as error:
        from ccproxy.views.formatting import print_notice

        hint = "" if isinstance(error, CcproxyError) else ". Check the path and its permissions."
        print_notice(f"{error}{hint}")
        return EXIT_FAILURE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return exit_code


def script() -> int:
    """Run `main` as the installed console script."""
    # Reading a session allocates millions of objects and few reference cycles, so garbage
    # collection only costs time, especially at exit.
    gc.set_threshold(200_000)
    exit_code = main()
    gc.freeze()
    return exit_code
