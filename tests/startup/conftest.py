import contextlib

import pytest

from tests.clients import VERSIONS, get_client_command
from tests.proxy.helpers import create_server
from tests.startup.user_environment import UserEnvironment


@pytest.fixture
def version():
    return VERSIONS[-1]


@pytest.fixture
def user_environment(tmp_path, version):
    return UserEnvironment(tmp_path / "user", get_client_command(version))


@pytest.fixture
def start_server():
    with contextlib.ExitStack() as cleanup:
        yield lambda *args: cleanup.enter_context(create_server(*args))
