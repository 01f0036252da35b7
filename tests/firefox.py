"""Drive the Firefox on PATH over Marionette, its own WebDriver protocol. Playwright needs a patched build."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from itertools import takewhile

import pytest

from tests.markers import requires_marker

_TIMEOUT_SECONDS = 120
_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}


class FirefoxSession:
    def __init__(self, stream):
        self._stream = stream
        self._read_message()
        self.run_command("NewSession", timeouts={"implicit": _TIMEOUT_SECONDS * 1000})

    def run_command(self, name, **parameters):
        """An open dialog, as from an injected `alert`, makes any command fail."""
        message = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read_message()
        assert error is None, f"{name} with {parameters} failed: {error}"
        return (result or {}).get("value")

    def wait_for_element(self, selector):
        """Return the id of the first element that matches the CSS `selector`."""
        (element_id,) = self.run_command("FindElement", using="css selector", value=selector).values()
        return element_id

    def click_element(self, selector):
        self.run_command("ElementClick", id=self.wait_for_element(selector))

    def type_text(self, selector, text):
        self.run_command("ElementSendKeys", id=self.wait_for_element(selector), text=text)

    def evaluate_expression(self, expression):
        return self.run_command("ExecuteScript", script=f"return {expression}", args=[])

    def _read_message(self):
        length = b"".join(takewhile(bytes.isdigit, iter(lambda: self._stream.read(1), b"")))
        return json.loads(self._stream.read(int(length)))


@requires_marker("browser")
@contextmanager
def launch_firefox(profile_directory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("Firefox is not installed")
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items()]
    (profile_directory / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile_directory]
    environment = {"PATH": os.environ["PATH"], "HOME": str(profile_directory)}
    with subprocess.Popen(command, env=environment) as process:
        try:
            address = ("127.0.0.1", _wait_for_port(profile_directory / "MarionetteActivePort"))
            with socket.create_connection(address) as connection, connection.makefile("rwb") as stream:
                yield FirefoxSession(stream)
        finally:
            process.terminate()


def _wait_for_port(path):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (path.exists() and (text := path.read_text())):
        assert time.monotonic() < deadline, f"Firefox did not write {path}"
        time.sleep(0.1)
    return int(text)
