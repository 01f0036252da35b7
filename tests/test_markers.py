import subprocess

import pytest

from tests import browser, clients
from tests.markers import find_required_markers


class ClientUser:
    def start_client(self):
        return [clients.get_client_command(version) for version in clients.VERSIONS]


def open_browser_and_client():
    return browser.launch_chromium(), ClientUser()


def test_markers_are_found_through_modules_classes_and_functions():
    assert find_required_markers(open_browser_and_client) == {"browser", "real_client"}


def test_a_test_without_an_external_program_is_quick(request):
    assert {marker.name for marker in request.node.iter_markers()} == {"quick"}


@pytest.mark.parametrize(
    ("helper", "marker"), [(clients.get_client_path, "real_client"), (browser.launch_chromium, "browser")]
)
def test_an_unmarked_test_cannot_start_an_external_program(helper, marker):
    # A parameter hides the helper from the automatic marking.
    with pytest.raises(pytest.fail.Exception, match=f"needs @pytest.mark.{marker}"):
        helper()


@pytest.mark.parametrize(
    ("program", "marker"),
    [
        ("chromium", "browser"),
        ("node_modules/@anthropic-ai/claude-code/cli.js", "real_client"),
        ("export/engines.py", "database_engine"),
    ],
)
def test_an_unmarked_test_cannot_start_one_without_its_helper(tmp_path, program, marker):
    with pytest.raises(pytest.fail.Exception, match=f"needs @pytest.mark.{marker}"):
        subprocess.run([tmp_path / program], check=False)
