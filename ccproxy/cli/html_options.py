"""The `--html` and `--redact` options of `report` and `profile`."""

import argparse
import re
from pathlib import Path

from ccproxy.errors import CcproxyError


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help="write one self-contained page")
    parser.add_argument("--redact", action="store_true", help="omit prompts, code and paths from the page")


def validate_options(args: argparse.Namespace, command: str) -> None:
    """Reject invalid uses of `--html` and `--redact`.

    Call it before any slow work. It also protects a transcript whose path was passed to `--html`.
    """
    example = f"--html {command}.html"
    if not args.html:
        if args.redact:
            raise CcproxyError("--redact requires --html. Add --html FILE, or share with: ccproxy export")
    elif args.redact and getattr(args, "json", False):
        raise CcproxyError("--redact does not apply to --json. For redacted JSON, use: ccproxy export")
    elif args.html.is_file() and args.html.suffix.lower() not in (".html", ".htm"):
        raise CcproxyError(f"{args.html} exists and is not an HTML file. Specify another file: {example}")
    elif not args.session and re.fullmatch(r"[0-9a-f-]{4,}", str(args.html)):
        raise CcproxyError(f"--html takes a file name. Try: ccproxy {command} {args.html} {example}")


def write_page(path: Path, page: str, private_content: str | None) -> None:
    """Write `page` to `path`. `private_content` describes any private data in it, for the notice."""
    from ccproxy.formats.proxy_password import mask_password
    from ccproxy.store.output_file import open_private_output
    from ccproxy.views.formatting import print_notice

    with open_private_output(path) as file:
        file.write(mask_password(page.encode(errors="replace")))
    message = f"Wrote {path}."
    if private_content:
        message += f" It contains {private_content}: to share it, add --redact."
    print_notice(message)
