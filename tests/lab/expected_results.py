"""The expected lab results on real clients, read from the tables in docs/reinjection.md."""

from tests.clients import ROOT, VERSIONS

VERSIONS_AND_MODES = [(version, mode) for version in VERSIONS for mode in ("sdk", "interactive")]
_HEADINGS = {
    ("2.1.71", "sdk"): "2.1.71 SDK",
    ("2.1.71", "interactive"): "2.1.71 interactive",
}


def read_expected_patterns(version, mode):
    """Return the pattern of each scenario. A cell that differs by mode reads "SDK / interactive"."""
    patterns = {}
    column = None
    for line in (ROOT / "docs" / "reinjection.md").read_text(encoding="utf-8").splitlines():
        cells = [cell.strip(" *`") for cell in line.strip("|").split("|")]
        if cells[0] == "Scenario":
            column = cells.index(_HEADINGS.get((version, mode), version))
        elif not line.startswith("|"):
            column = None
        elif column and not cells[0].startswith("-"):
            patterns[cells[0]] = cells[column].split(" / ")[0 if mode == "sdk" else -1]
    return patterns
