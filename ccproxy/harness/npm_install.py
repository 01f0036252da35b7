"""Install releases of Claude Code from npm."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ccproxy.client.releases import NPM_PACKAGE
from ccproxy.errors import CcproxyError
from ccproxy.harness.sandbox import resolve_client_command


def validate_release(version: str) -> None:
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+|latest", version):
        raise CcproxyError(f"{version!r} is not a release. Use a version such as 2.1.71, or latest.")


def install_release(version: str, directory: Path) -> None:
    """Install `version` in `directory`, without running package scripts or passing API keys to npm."""
    validate_release(version)
    if not (npm := shutil.which("npm")):
        raise CcproxyError(
            "Installing a release requires npm. Install it, or specify a program with --client PATH."
        )
    env = {name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC_", "CLAUDE"))}
    flags = ("--ignore-scripts", "--no-audit", "--no-fund", "--prefix", str(directory))
    result = subprocess.run(
        [npm, "install", *flags, f"{NPM_PACKAGE}@{version}"], env=env, capture_output=True
    )
    if result.returncode:
        stderr = " ".join(result.stderr.decode(errors="replace").split())[:300]
        raise CcproxyError(f"npm could not install {version}. Its output: {stderr}")


def find_client_program(directory: Path) -> str:
    """Return the path of the native build in its platform package, or else of `cli.js`."""
    package = directory / "node_modules" / NPM_PACKAGE
    return str(min(package.parent.glob(f"{package.name}-*/claude*"), default=package / "cli.js"))


@contextmanager
def install_temporarily(version: str) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(prefix="ccproxy-release-", ignore_cleanup_errors=True) as directory:
        install_release(version, Path(directory))
        yield resolve_client_command(find_client_program(Path(directory)))
