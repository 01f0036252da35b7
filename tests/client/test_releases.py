import pytest

from ccproxy.client import releases
from ccproxy.client.releases import RELEASE_CHANGES, find_fix_release, get_release_behaviours, parse_version
from ccproxy.views.messages.behaviours import BEHAVIOUR_DESCRIPTIONS
from tests.clients import ROOT


def test_changes_are_sorted_and_each_changes_its_fields():
    versions = [parse_version(change.release) for change in RELEASE_CHANGES]
    assert versions == sorted(set(versions))
    for change in RELEASE_CHANGES:
        assert releases.is_measured(change.previous)
        for name, value in change.changed.items():
            assert getattr(get_release_behaviours(change.previous), name) != value
            assert getattr(get_release_behaviours(change.release), name) == value


@pytest.mark.parametrize(
    ("version", "expected_release"),
    [("2.1.71", "2.1.228"), ("2.1.227", "2.1.228"), ("2.1.228", None), (None, None)],
)
def test_fix_release_is_the_first_with_the_fix(version, expected_release):
    assert find_fix_release(version, lambda release: not release.post_tool_context_moves) == expected_release


def test_reverted_fix_has_no_fix_release():
    assert find_fix_release("2.1.71", lambda release: release.stubs_reads) is None


@pytest.mark.parametrize(
    ("version", "is_newer", "is_measured", "equivalent_version"),
    [
        ("2.0.77", False, False, releases.OLDEST_MEASURED),
        ("2.1.100", False, True, "2.1.98"),
        ("2.10.0-beta.1", True, False, releases.NEWEST_MEASURED),
        (None, False, False, releases.NEWEST_MEASURED),
    ],
)
def test_unmeasured_release_has_the_behaviours_of_the_nearest(
    version, is_newer, is_measured, equivalent_version
):
    assert releases.is_newer_than_measured(version) == is_newer
    assert releases.is_measured(version) == is_measured
    assert get_release_behaviours(version) == get_release_behaviours(equivalent_version)


def test_docs_list_every_release_change():
    page = (ROOT / "docs" / "lab.md").read_text(encoding="utf-8")
    unwrapped_page = " ".join(page.split())
    for change in RELEASE_CHANGES:
        if "opening_tokens" in change.changed:
            assert f"{change.changed['opening_tokens']:,} from {change.release}" in unwrapped_page
    for name, description in BEHAVIOUR_DESCRIPTIONS.items():
        if name == "opening_tokens":
            continue
        initial_value = "yes" if getattr(get_release_behaviours(releases.OLDEST_MEASURED), name) else "no"
        changing_releases = ", ".join(change.release for change in RELEASE_CHANGES if name in change.changed)
        assert f"| {description} | {initial_value} | {changing_releases} |" in page
