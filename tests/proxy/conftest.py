import contextlib
import os
import socket

import psutil
import pytest

from ccproxy.harness.mock_api import MockApi
from ccproxy.paths import get_data_directory
from ccproxy.proxy.config import build_proxy_config
from ccproxy.proxy.process import ProxyProcess
from tests.proxy.helpers import CompanyCa, create_server, find_processes_by_environment
from tests.proxy.providers import create_provider_responder


@pytest.fixture
def data_directory(isolated_environment):
    return get_data_directory()


@pytest.fixture
def kill_leftover_processes(tmp_path):
    """Kill every process that the test started, even detached: all have `tmp_path` in a variable."""
    yield
    while processes := find_processes_by_environment(f"{tmp_path}{os.sep}"):
        # Suspend them all first, so that none can restart another.
        for send_signal in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    send_signal(process)


@pytest.fixture
def api():
    with MockApi() as mock_api:
        yield mock_api


@pytest.fixture
def model_responder(api):
    return create_provider_responder(api)


@pytest.fixture
def start_server():
    with contextlib.ExitStack() as exit_stack:
        yield lambda *args, **options: exit_stack.enter_context(create_server(*args, **options))


@pytest.fixture
def create_proxy(data_directory):
    return lambda server: ProxyProcess(data_directory, build_proxy_config({}, server.url))


@pytest.fixture
def company_ca(tmp_path):
    return CompanyCa(tmp_path)


@pytest.fixture
def closed_port():
    """Bound, so that no other test gets it, but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]
