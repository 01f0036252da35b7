"""Open the app in the user's browser."""

import html
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ccproxy.paths import write_private_file


@contextmanager
def open_in_browser(login_url: str) -> Iterator[None]:
    """Open `login_url` through an owner-only file, because every user can read the browser's command line."""
    url = html.escape(login_url)
    page = f'<!doctype html><meta http-equiv="refresh" content="0;url={url}"><a href="{url}">Open ccproxy</a>'
    with tempfile.TemporaryDirectory(prefix="ccproxy-web-", ignore_cleanup_errors=True) as directory:
        path = Path(directory, "open.html")
        write_private_file(path, page.encode())
        # For some browsers the call returns only when they exit.
        threading.Thread(target=webbrowser.open, args=(path.as_uri(),), daemon=True).start()
        yield
