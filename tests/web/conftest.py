import pytest

from ccproxy.web.app import create_app
from ccproxy.web.security import AccessControl
from tests.browser import launch_chromium
from tests.web.servers import start_server

_TOKEN = "test-token"


@pytest.fixture
def client():
    """An authenticated Flask test client. An unexpected exception is raised in the test."""
    app = create_app(AccessControl(_TOKEN))
    app.testing = True
    test_client = app.test_client()
    test_client.get(f"/?token={_TOKEN}")
    return test_client


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def server():
    with start_server() as running_server:
        yield running_server


@pytest.fixture
def open_url(browser, server):
    """Return a function that opens a path. A script error, a dialog or a foreign request fails the test."""
    unexpected_events = []
    contexts = []

    def check_request(request):
        if not request.url.startswith(server.origin + "/"):
            unexpected_events.append(request)

    def check_console_message(message):
        # Chromium logs each 4xx response and each refused connection.
        if not message.text.startswith("Failed to load resource"):
            unexpected_events.append(message)

    def open_path(path, **options):
        context = browser.new_context(base_url=server.origin, **options)
        contexts.append(context)
        context.request.get(server.login_url, max_redirects=0)
        page = context.new_page()
        for event_name in ("pageerror", "dialog"):
            page.on(event_name, lambda event: unexpected_events.append(event))
        page.on("console", check_console_message)
        page.on("request", check_request)
        page.goto(path)
        page.locator("#index-progress").wait_for(state="detached")
        return page

    yield open_path
    for context in contexts:
        context.close()
    assert not unexpected_events
