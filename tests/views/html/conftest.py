import pytest

from tests.browser import launch_chromium


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens HTML. An error, a dialog or a request for another file fails the test."""
    unexpected_events = []
    pages = []
    path = tmp_path / "report.html"

    def check_request(request):
        if not request.url.startswith(path.as_uri()):
            unexpected_events.append(request)

    def open_html(html, **options):
        path.write_text(html, "utf-8")
        page = browser.new_page(offline=True, **options)
        pages.append(page)
        for event_name in ("pageerror", "console", "dialog"):
            page.on(event_name, lambda event: unexpected_events.append(event))
        page.on("request", check_request)
        page.goto(path.as_uri())
        return page

    yield open_html
    for page in pages:
        page.close()
    assert not unexpected_events
