"""Run `ccproxy web` in a child process."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass
class RunningServer:
    process: subprocess.Popen
    login_url: str
    origin: str


@contextmanager
def start_server(arguments=("--no-open", "--port", "0"), global_arguments=(), **options):
    command = [sys.executable, "-m", "ccproxy", *global_arguments, "web", "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            login_url = json.loads(process.stdout.readline())["url"]
            yield RunningServer(process, login_url, f"http://{urlsplit(login_url).netloc}")
        finally:
            process.terminate()
