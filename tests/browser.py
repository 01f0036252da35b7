"""Launch the Chromium on PATH with its background network traffic disabled."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.clients import skip_or_fail
from tests.markers import BROWSER_NAMES, requires_marker

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@requires_marker("browser")
@contextmanager
def launch_chromium():
    program = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    if not program:
        skip_or_fail("Chromium is needed to test the HTML page")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()
