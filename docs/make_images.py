"""Render the documentation's images from the example: uv run python -m docs.make_images

It needs Chromium on PATH, and a Chinese font for one of the prompts.
"""

import asyncio
import io
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser
from rich.console import Console
from rich.terminal_theme import TerminalTheme

from ccproxy.live.poller import create_poller
from ccproxy.sessions.report_loader import load_report
from ccproxy.views.tui.app import WatchApp
from tests.browser import launch_chromium
from tests.web.servers import start_server

DOCS_DIRECTORY = Path(__file__).parent
EXAMPLE_PATH = str(DOCS_DIRECTORY.parent / "captures" / "example.ccproxy")
PAGE_WIDTH = 1060
SCALE = 1.5
INDEX_TIMEOUT_MS = 120_000
TERMINAL_SIZE = (102, 40)
# Black, red, green, yellow, blue, magenta, cyan and white, from the HTML report's dark theme.
COLOURS = ["14171c", "ff9783", "8fd19e", "f0a32a", "7d9fd0", "d6a3e8", "a3d4f4", "e4e7ec"]
HTML_TEMPLATE = """<meta charset="utf-8"><style>
body {{ background: {background}; }}
pre {{ display: inline-block; margin: 0; padding: 16px 20px; background: {background}; color: {foreground};
  font: 15px/20px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
</style><pre>{code}</pre>"""


async def render_watch_html(data_directory: Path) -> str:
    """Return `watch` as HTML, 255 seconds after the example's last call, just before the cache expires."""
    now = max(call.started for call in load_report(EXAMPLE_PATH, data_directory).calls()) + 255
    app = WatchApp(create_poller(EXAMPLE_PATH, data_directory), lambda: now)
    console = Console(width=TERMINAL_SIZE[0], file=io.StringIO(), record=True, force_terminal=True)
    async with app.run_test(size=TERMINAL_SIZE) as pilot:
        while not app.snapshot:
            await pilot.pause(0.1)
        await pilot.pause(0.5)
        # Textual's own screenshot links to a web font.
        console.print(app.screen._compositor.render_update(full=True, simplify=True))
    colours = [tuple(bytes.fromhex(colour)) for colour in COLOURS]
    theme = TerminalTheme(colours[0], colours[-1], colours)
    return console.export_html(theme=theme, code_format=HTML_TEMPLATE, inline_styles=True)


def save_image(path: Path, screenshot: bytes) -> None:
    image = (
        Image.open(io.BytesIO(screenshot)).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=20)
    )
    image.save(path, optimize=True)


def capture_history(browser: Browser) -> bytes:
    """Return a screenshot of `ccproxy --example web`, down to the end of the flame graph."""
    with start_server(global_arguments=["--example"]) as server:
        page = browser.new_page(viewport={"width": PAGE_WIDTH, "height": 1800}, device_scale_factor=SCALE)
        page.goto(server.login_url)
        box = page.locator("#flame").bounding_box(timeout=INDEX_TIMEOUT_MS)
        return page.screenshot(
            clip={"x": 0, "y": 0, "width": PAGE_WIDTH, "height": box["y"] + box["height"] + 6}
        )


def capture_watch(browser: Browser, watch_html: str) -> bytes:
    page = browser.new_page(device_scale_factor=SCALE)
    page.set_content(watch_html)
    return page.locator("pre").screenshot()


def render_images(output_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as data_directory:
        watch_html = asyncio.run(render_watch_html(Path(data_directory)))
    with launch_chromium() as browser:
        save_image(output_directory / "watch.png", capture_watch(browser, watch_html))
        save_image(output_directory / "history.png", capture_history(browser))


if __name__ == "__main__":
    render_images(DOCS_DIRECTORY / "images")
