"""The lab's scenarios. `scenario_parser.py` defines the syntax of their scripts."""

from msgspec import Struct


class Scenario(Struct, frozen=True):
    name: str
    title: str
    # The setup, then "|", then the part whose prompts are measured.
    script: str
    # The event on which a formatter hook runs.
    hook: str | None = None
    # The injection kind that is counted.
    counts: str = "file_change"
    # The modes in which it belongs to the default set.
    default: tuple[str, ...] = ("sdk", "interactive")


_CHANGED_SETUP = "read+edit change ? ? ?"
_SDK_ONLY = ("sdk",)
_NO_MODES = ()


def _build_path_variant_scenario(name: str, description: str) -> Scenario:
    """Build a scenario that reads a written file by a variant of its path.

    A Read with the same key stops change tracking, so the shell command's change causes no diff.
    """
    return Scenario(
        f"key-{name}", f"Write, Read {description}, changed", f"| write+read:{name}+shell", default=_NO_MODES
    )


SCENARIOS = (
    Scenario("edit", "Read, Edit; nothing else", "read+edit | ? ? R ? ? R ?"),
    Scenario("edit-read", "Read, Edit, Read", "read+edit+read | ? ? R ? ? R ?"),
    Scenario("changed", "Read, Edit, changed", "read+edit change | ? ? ?"),
    Scenario("changed-read", "… then Read", f"{_CHANGED_SETUP} read | ? ? R ? ?"),
    Scenario("changed-peek", "… a one-line Read instead", f"{_CHANGED_SETUP} peek | ? ? R ? ?"),
    Scenario("read-only", "Read only, changed", "read change | ? ? R ? ?"),
    Scenario("write", "Write, changed", "write change | R ? ? R ? R ?"),
    Scenario("write-read", "… resume with Read", "write change R read | R ? R ?"),
    Scenario(
        "write-peek", "… resume with a one-line Read", "write change R peek | R ? R ?", default=_SDK_ONLY
    ),
    Scenario("write-stay", "… never resumed", "write change | ? ? ?", default=_SDK_ONLY),
    Scenario("dozen", "Write 12 files, all changed", "write:dozen change:dozen | ? ? R ? ?"),
    Scenario(
        "together", "… 3 files in one reply", "write:together change:together | ? ? R ? ?", default=_NO_MODES
    ),
    Scenario(
        "together-read",
        "Write 3, changed, Reads in one reply",
        "write:three change:three read:together | R ?",
        default=_NO_MODES,
    ),
    Scenario("symlink", "Write by a link, changed, Read real", "write:link change read | ? ?"),
    Scenario(
        "symlink-read", "… Read by the link instead", "write:link change read:link | ? ?", default=_SDK_ONLY
    ),
    Scenario("claude-md", "CLAUDE.md changed", "? change:instructions | ? ? R ?"),
    Scenario("compact", "Write, changed, /compact", "write change ? compact | ? R ?", default=_NO_MODES),
    Scenario(
        "hook", "3 Edits, formatter after each", "| write+edit+edit+edit ?", "PostToolUse", default=_NO_MODES
    ),
    Scenario(
        "hook-stop", "… formatter on Stop instead", "| write+edit+edit+edit ?", "Stop", default=_NO_MODES
    ),
    Scenario("skills", "Skill lists, not diffs", "| ? ? R ? ?", counts="skill_listing", default=_SDK_ONLY),
    Scenario("key-none", "Write, no Read, changed", "| write+shell", default=_NO_MODES),
    _build_path_variant_scenario("plain", "alike"),
    _build_path_variant_scenario("link", "by a symlink"),
    _build_path_variant_scenario("relative", "by a relative path"),
    _build_path_variant_scenario("dots", "by a path with .."),
    _build_path_variant_scenario("tilde", "by a path with ~"),
    _build_path_variant_scenario("case", "in other letter case"),
    _build_path_variant_scenario("unicode", "in decomposed Unicode"),
    _build_path_variant_scenario("slashes", "with / on Windows"),
    _build_path_variant_scenario("drive", "with c: for C:"),
    Scenario(
        "moved", "Write, changed, resume in a subdirectory", "write change | R:moved ?", default=_NO_MODES
    ),
)
