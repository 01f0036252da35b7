"""Check the documentation against the program's behaviour."""

import re
import shlex
import time

import pytest

from ccproxy.cli import COMMANDS, main
from tests.builders import run_cli
from tests.clients import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "captures" / "README.md"]
PAGES += sorted((ROOT / "docs").glob("*.md"))
CONSOLE_EXAMPLES = [
    example
    for page in PAGES
    for example in re.findall(
        r"```console\n\$ ccproxy ([^\n]*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL
    )
]
parametrize_by_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def repository_cwd(monkeypatch):
    with monkeypatch.context() as patch:
        patch.chdir(ROOT)
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("command", "expected_output"), CONSOLE_EXAMPLES, ids=[command for command, _ in CONSOLE_EXAMPLES]
)
def test_console_example_matches_actual_output(capsys, repository_cwd, command, expected_output):
    exit_code, stdout, stderr = run_cli(capsys, *shlex.split(command))
    line_patterns = (
        r"(?:.*\n)*?" if line == "..." else re.escape(line) + "\n" for line in expected_output.splitlines()
    )
    assert exit_code == 0, stdout
    assert stderr == "", stdout
    assert re.fullmatch("".join(line_patterns), stdout), stdout


def test_console_examples_are_found():
    commands = {command.split()[1] for command, _ in CONSOLE_EXAMPLES}
    assert commands >= {"report", "show", "files", "advise", "compare", "quota"}


def test_documented_json_fields_exist():
    blocks = re.findall(r"```\n(.*?)```", (ROOT / "docs" / "json.md").read_text("utf-8"), re.DOTALL)
    documented_names = set(re.findall(r"[a-z]\w+", " ".join(blocks)))
    source_names = set()
    for package in ("schemas", "models", "cli", "live", "views", "startup"):
        for path in (ROOT / "ccproxy" / package).rglob("*.py"):
            source_names.update(re.findall(r'^    (\w+): |"(\w+)"', path.read_text("utf-8"), re.MULTILINE))
    assert documented_names - {field or literal for field, literal in source_names} == {"null"}


def collect_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@parametrize_by_page
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), f"{path}#{anchor}"
        assert not anchor or anchor in collect_anchors(target), f"{path}#{anchor}"


def test_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    unlisted = [page.name for page in (ROOT / "docs").glob("*.md") if f"](docs/{page.name}) |" not in readme]
    assert unlisted == []


@parametrize_by_page
def test_documented_options_exist(capsys, page):
    command_pattern = rf"(?:`|ccproxy |--example )({'|'.join(COMMANDS)}) ([^`#|\n]*)"
    for command, arguments in re.findall(command_pattern, page.read_text("utf-8")):
        with pytest.raises(SystemExit):
            main([command, "--help"])
        known_options = re.findall(r"--[a-z-]+", capsys.readouterr().out)
        assert set(re.findall(r"--[a-z-]+", f" {arguments} ".partition(" -- ")[0])) <= set(known_options), (
            command
        )
