"""List each call that paid again for cached context, with the cause and the extra cost."""

import argparse

from ccproxy.cli import options

EXAMPLES = """\
ccproxy cache
ccproxy cache 3bf62753 --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_session(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from ccproxy.views.json_output import print_json
    from ccproxy.views.terminal.cache import print_cache, serialize_cache_report
    from ccproxy.views.terminal.layout import create_console

    report = options.load_selected_report(args)
    if args.json:
        print_json(serialize_cache_report(report))
    else:
        print_cache(create_console(), report)
    return 0
