import pytest

from ccproxy.queries.part_findings import select_findings
from ccproxy.queries.parts import select_categories
from ccproxy.schemas.advice import Finding, FindingDetails, Subject
from ccproxy.schemas.cost_records import CostRecord
from ccproxy.schemas.profile import Profile, build_profile_tree

PATHS = [
    ("baseline", "system prompt"),
    ("tool_results", "Read", "/a.py"),
    ("tool_results", "Read", "/b.py"),
    ("tool_results", "Bash", "git diff"),
    ("injections", "file_change", "client", "/a.py"),
    ("injections", "hook", "user", "PostToolUse:Edit"),
    ("injections", "hook", "user", "SessionStart"),
]
SUBJECTS_BY_KIND = {
    "file_repeat": Subject("file", "/a.py"),
    "file_reread": Subject("file", "/b.py"),
    "large_output": Subject("command", "git diff"),
    "hook_large": Subject("event", "PostToolUse"),
    "large_baseline": Subject("file", "/shop"),
    "cache_expiry": Subject("file", "/a.py"),
}


@pytest.mark.parametrize(
    ("part", "expected_kinds"),
    [
        ("baseline", ["large_baseline"]),
        ("injections", ["file_repeat", "hook_large"]),
        ("injections/hook/user", ["hook_large"]),
        ("injections/hook/user/PostToolUse:Edit", ["hook_large"]),
        ("injections/hook/user/SessionStart", []),
        ("tool_results/Read", ["file_reread"]),
        ("tool_results/Read//a.py", []),
        ("file:/a.py", ["file_repeat"]),
        ("file:/b.py", ["file_reread"]),
        ("command:git diff", ["large_output"]),
        ("thinking", []),
    ],
)
def test_findings_of_a_part(part, expected_kinds):
    tree = build_profile_tree(CostRecord(path, None, None, None, "counted", tokens=1) for path in PATHS)
    profile = Profile(sessions=1, total_cost_usd=None, tree=tree)
    findings = [
        Finding(kind=kind, tokens=1, cost_usd=None, facts=FindingDetails(subjects=[subject]))
        for kind, subject in SUBJECTS_BY_KIND.items()
    ]
    selected = select_findings(findings, part, select_categories(profile, part=part))
    assert [finding.kind for finding in selected] == expected_kinds
