"""Select the findings that are about a part of the profile."""

from ccproxy.analysis.attribution.baseline import MCP
from ccproxy.client.tools import READ_TOOL, SHELL_TOOLS
from ccproxy.schemas.advice import Finding
from ccproxy.schemas.cost_records import BASELINE, INJECTIONS, THINKING, TOOL_RESULTS, CategoryPath
from ccproxy.schemas.finding_kinds import FindingKind
from ccproxy.schemas.profile import ProfileNode, walk_tree

_FILE_CHANGES = (INJECTIONS, "file_change")
_SKILL_LISTING = (INJECTIONS, "skill_listing")
_SKILL_BODIES = (INJECTIONS, "skill_body")
_MCP_BRANCHES = (MCP, (INJECTIONS, "mcp_instructions"), (INJECTIONS, "deferred_tools"))

# The other kinds are named after a kind of injection, or are about whole calls, as a cache miss is.
_BRANCHES_BY_KIND: dict[FindingKind, tuple[CategoryPath, ...]] = {
    "file_repeat": (_FILE_CHANGES,),
    "file_resumes": (_FILE_CHANGES,),
    "file_formatter": (_FILE_CHANGES,),
    "file_reread": ((TOOL_RESULTS, READ_TOOL),),
    "large_output": tuple((TOOL_RESULTS, tool) for tool in SHELL_TOOLS),
    "unused_skills": (_SKILL_LISTING,),
    "unused_bundled_skills": (_SKILL_LISTING,),
    "unused_plugins": (_SKILL_LISTING, (INJECTIONS, "agent_listing"), *_MCP_BRANCHES),
    "unused_mcp": _MCP_BRANCHES,
    "duplicate_text": ((INJECTIONS, "instructions"), (INJECTIONS, "hook"), _SKILL_BODIES),
    "skills_restored": (_SKILL_BODIES,),
    "large_baseline": ((BASELINE,),),
    "effort": ((THINKING,),),
}


def select_findings[Item: Finding](
    findings: list[Item], part: str, categories: list[ProfileNode]
) -> list[Item]:
    """`categories` hold the nodes of `part`. A finding is selected if `part` includes one of its branches, or
    a node in that branch that it names."""
    paths = [path for path, _ in walk_tree(categories)]
    return [finding for finding in findings if _is_about_part(finding, part, paths)]


def _is_about_part(finding: Finding, part: str, paths: list[CategoryPath]) -> bool:
    subjects = finding.facts.subjects if finding.facts else []
    names = {subject.name for subject in subjects if subject.type != "injection"}
    for branch in _list_branches(finding):
        includes_branch = "/".join((*branch, "")).startswith(f"{part}/")
        for path in paths:
            if path[: len(branch)] != branch:
                continue
            # A hook's node has a matcher after its event, and a source has a name after its type.
            if includes_branch or not names or not names.isdisjoint((path[-1], *path[-1].split(":", 1))):
                return True
    return False


def _list_branches(finding: Finding) -> tuple[CategoryPath, ...]:
    if finding.kind in _BRANCHES_BY_KIND:
        return _BRANCHES_BY_KIND[finding.kind]
    injection_kind, _, suffix = finding.kind.rpartition("_")
    return ((INJECTIONS, injection_kind),) if suffix in ("large", "repeat") else ()
