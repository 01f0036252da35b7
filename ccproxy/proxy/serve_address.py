"""The port and password of `ccproxy serve`, which persist so that an editor is configured only once."""

import contextlib
import random
import socket
from pathlib import Path

from ccproxy.formats.proxy_password import generate_password, is_password
from ccproxy.paths import write_private_file

_PORT_FILE = "serve-port"
_PASSWORD_FILE = "serve-password"
# Below the ephemeral range, where an outgoing connection could take the port between runs.
_PORT_RANGE = range(20000, 30000)


def read_saved_port(data_directory: Path) -> int | None:
    try:
        port = int((data_directory / _PORT_FILE).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return None
    return port if 0 < port < 65536 else None


def save_port(data_directory: Path, port: int) -> None:
    write_private_file(data_directory / _PORT_FILE, f"{port}\n".encode())


def load_or_create_serve_password(data_directory: Path) -> str:
    path = data_directory / _PASSWORD_FILE
    with contextlib.suppress(OSError, ValueError):
        saved_password = path.read_text(encoding="utf-8-sig").strip()
        if is_password(saved_password):
            return saved_password
    password = generate_password()
    with contextlib.suppress(OSError):
        write_private_file(path, f"{password}\n".encode())
    return password


def find_unused_port() -> int:
    return next((port for port in random.sample(_PORT_RANGE, 20) if _can_bind(port)), 0)


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True


def _can_bind(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
