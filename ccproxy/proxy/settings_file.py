"""The private file that gives the client the proxy's variables through `--settings`.

It is a file because a command line is public, and because a background job is given the same arguments
whenever it is resumed. By then the proxy may have exited, and the file must no longer refer to it.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from ccproxy.client import processes
from ccproxy.models import Json
from ccproxy.paths import write_private_file
from ccproxy.proxy.config import EXTRA_CA_VARIABLE


def get_settings_path(variables: Mapping[str, str]) -> Path:
    url_digest = hashlib.sha256(variables["https_proxy"].encode()).hexdigest()[:16]
    return Path(variables[EXTRA_CA_VARIABLE]).with_name(f"settings-{url_digest}.json")


def write_settings(path: Path, merged_settings: Json, user_settings: Json) -> None:
    """Write `merged_settings`, and a backup of `user_settings`, the content of the user's `--settings`."""
    write_private_file(_get_user_settings_path(path), json.dumps(user_settings).encode())
    write_private_file(path, json.dumps(merged_settings).encode())


def find_jobs_using_settings(path: Path, config_directory: Path) -> list[int]:
    return list(processes.find_job_pids(config_directory, str(path))) if path.exists() else []


def restore_or_delete_settings(path: Path, config_directory: Path) -> None:
    """Restore the user's settings at `path`, and delete the file unless a background job refers to it."""
    with contextlib.suppress(OSError):
        _get_user_settings_path(path).replace(path)
        if not processes.is_referenced_by_job(config_directory, path.name):
            path.unlink()


def _get_user_settings_path(path: Path) -> Path:
    return path.with_suffix(".own")
