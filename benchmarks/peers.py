"""Install the tools that ccproxy is compared with, each in its own directory."""

import subprocess
import sys

from benchmarks.harness import ROOT

_PEERS_DIRECTORY = ROOT / ".cache" / "peers"
_CCUSAGE_VERSION = "20.0.24"


def install_claude_tap():
    return _install_python_program("claude-tap", "0.1.146")


def install_claudeglass():
    return _install_python_program("claudeglass", "0.15.0")


def install_ccusage():
    """Return the path of ccusage's native binary, so that timings exclude the Node.js launcher."""
    directory = _PEERS_DIRECTORY / f"ccusage-{_CCUSAGE_VERSION}"
    if not (directory / "node_modules").exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", directory]
        subprocess.run([*install, f"ccusage@{_CCUSAGE_VERSION}"], check=True)
    program = next(directory.glob("node_modules/@ccusage/*/bin/ccusage"))
    program.chmod(0o755)
    return program


def _install_python_program(name, version):
    directory = _PEERS_DIRECTORY / f"{name}-{version}"
    program = directory / "bin" / name
    if not program.exists():
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", sys.executable, directory], check=True)
        install = ["uv", "pip", "install", "-q", "--compile-bytecode"]
        subprocess.run([*install, "--python", program.with_name("python"), f"{name}=={version}"], check=True)
    return program
