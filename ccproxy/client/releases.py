"""The behaviours that differ between Claude Code releases. A new release is one row of `RELEASE_CHANGES`.

The rows were found by bisecting the npm builds, and `ccproxy lab --check --sweep` measures them again.
To add a release, run `ccproxy lab --check --release latest`. If nothing differs, raise `NEWEST_MEASURED`.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct

NPM_PACKAGE = "@anthropic-ai/claude-code"


class ReleaseBehaviours(Struct, frozen=True, kw_only=True):
    """The behaviours of one release. The defaults are those of the oldest measured release."""

    # In SDK mode the read-file state is rebuilt for every prompt, and not only at a resume.
    sdk_rebuilds_every_prompt: bool = True
    # A resume retains only one of the tool calls in a reply: usually the last.
    resume_drops_parallel_calls: bool = True
    # A rebuild tracks Edits, and does not watch a file that was only read. Otherwise it watches full Reads.
    rebuild_follows_edits: bool = False
    rebuild_follows_partial_reads: bool = False
    # A rebuild accounts for the diffs that were already sent.
    rebuild_follows_diffs: bool = False
    # A Read of a file whose diff was just sent is answered "unchanged", and a rebuild ignores that.
    stubs_reads: bool = False
    # The read-file state retains more than the 100 most recent files.
    keeps_many_files: bool = False
    # The keys of the read-file state are normalized to Unicode NFC.
    composes_keys: bool = True
    # A hook that changes a file after an edit causes a diff injection instead of a short note.
    diffs_hook_changes: bool = True
    # A resume sends the earlier messages unchanged, so they are still cached.
    resume_keeps_history: bool = False
    # A resume also preserves the diffs in those messages.
    resume_keeps_diffs: bool = False
    # A resume also preserves the system prompt, even if the repository's status has changed.
    resume_keeps_system: bool = False
    # A subagent that is woken by a message sends its earlier tools and messages unchanged.
    wake_keeps_prompt: bool = False
    # The `additionalContext` of a hook on this event is reformatted at the next prompt, causing a cache miss.
    post_tool_context_moves: bool = True
    pre_tool_context_moves: bool = False
    # The transcript contains attachments, including diffs.
    logs_injections: bool = False
    # The transcript contains the text of each attachment as it was sent.
    logs_wording: bool = False
    # The transcript contains each request.
    logs_requests: bool = False
    # The last line of a finished reply always has a stop reason.
    logs_stop_reasons: bool = False
    # A running client writes its status (busy, idle or waiting) to a file.
    keeps_status: bool = False
    # On Anthropic's API, models from Opus 4.7 on have the long context window without the `[1m]` suffix.
    long_window_by_default: bool = False
    # In the settings: `skillOverrides`; `skillListingMaxDescChars`; `disableBundledSkills`.
    has_skill_overrides: bool = False
    has_description_limit: bool = False
    has_bundled_skills_switch: bool = False
    # ENABLE_PROMPT_CACHING_1H; `promptCacheTtl` in the settings.
    has_hour_cache_variable: bool = False
    has_cache_ttl_setting: bool = False
    # CLAUDE_CODE_AUTO_COMPACT_WINDOW; `autoCompactWindow` in the settings.
    has_compact_window_variable: bool = False
    has_compact_window_setting: bool = False
    # A model whose long window is the default is compacted within `compaction.DEFAULT_WINDOW`.
    has_default_compact_window: bool = False
    # An automatic compaction retains the latest reply and what follows it, and summarizes only the rest.
    compaction_keeps_latest_turn: bool = False
    # The summary request has the conversation's system prompt and tools, and so reads its cache entry.
    compaction_reads_cache: bool = False
    # After a compaction, the latest files are sent again, instead of only their paths.
    compaction_restores_files: bool = True
    # `modelSettings.MODEL.effortLevel` in the settings.
    has_model_effort_setting: bool = False
    # The models of `cost_settings.PINNED_EFFORT_MODELS` ignore the effort in the settings files.
    pins_launch_effort: bool = True
    # A model in an agent's definition or spawn call takes precedence over CLAUDE_CODE_SUBAGENT_MODEL.
    subagent_model_is_default: bool = False
    # CLAUDE_CODE_SUBAGENT_MODEL_FORCE restores the precedence of that variable.
    has_subagent_force_variable: bool = False
    # The bundled claude-api skill includes its reference documents, instead of naming their files.
    inlines_api_skill_docs: bool = True
    # A Read in one of the client's worktrees loads the worktree's copy of the project's instructions.
    loads_worktree_instructions: bool = True
    # A turn ends after `STOP_HOOK_BLOCK_CAP` blocks of a Stop hook with no tool call between them.
    caps_stop_hook_blocks: bool = False
    # CLAUDE_CODE_MAX_SUBAGENT_SPAWN_DEPTH determines whether a subagent can start another.
    has_spawn_depth_variable: bool = False
    # The context's size is taken as the sum of the passes around an advisor call, so compaction comes early.
    sums_advisor_passes: bool = True
    # The size of the first prompt of a fresh install in SDK mode, on Sonnet 4.6, to within 10%.
    opening_tokens: int = 5_000


class ReleaseChange(Struct, frozen=True):
    release: str
    # The preceding release on npm, which was also measured.
    previous: str
    changed: dict[str, Any]


# The relative error of `opening_tokens`, which drifts between the measured releases.
OPENING_TOKENS_ERROR = 0.1
OLDEST_MEASURED = "2.1.71"
NEWEST_MEASURED = "2.1.361"
RELEASE_CHANGES = (
    ReleaseChange(
        "2.1.75", "2.1.74", {"sdk_rebuilds_every_prompt": False, "has_compact_window_variable": True}
    ),
    ReleaseChange("2.1.80", "2.1.79", {"resume_drops_parallel_calls": False}),
    ReleaseChange("2.1.83", "2.1.81", {"opening_tokens": 7_500}),
    ReleaseChange("2.1.84", "2.1.83", {"opening_tokens": 15_400}),
    ReleaseChange(
        "2.1.86",
        "2.1.85",
        {"rebuild_follows_edits": True, "stubs_reads": True, "compaction_reads_cache": True},
    ),
    ReleaseChange("2.1.89", "2.1.88", {"has_compact_window_setting": True}),
    ReleaseChange("2.1.90", "2.1.89", {"diffs_hook_changes": False}),
    ReleaseChange("2.1.94", "2.1.92", {"resume_keeps_history": True}),
    ReleaseChange(
        "2.1.97", "2.1.96", {"logs_injections": True, "logs_stop_reasons": True, "resume_keeps_diffs": True}
    ),
    ReleaseChange("2.1.105", "2.1.104", {"has_description_limit": True}),
    ReleaseChange("2.1.108", "2.1.107", {"has_hour_cache_variable": True}),
    ReleaseChange("2.1.117", "2.1.116", {"long_window_by_default": True}),
    ReleaseChange("2.1.119", "2.1.118", {"keeps_status": True}),
    ReleaseChange("2.1.129", "2.1.128", {"has_skill_overrides": True}),
    ReleaseChange("2.1.132", "2.1.131", {"opening_tokens": 17_000}),
    ReleaseChange("2.1.143", "2.1.142", {"caps_stop_hook_blocks": True}),
    ReleaseChange("2.1.153", "2.1.152", {"compaction_keeps_latest_turn": True}),
    ReleaseChange("2.1.154", "2.1.153", {"pre_tool_context_moves": True, "opening_tokens": 22_600}),
    ReleaseChange("2.1.160", "2.1.159", {"composes_keys": False}),
    ReleaseChange("2.1.161", "2.1.160", {"keeps_many_files": True}),
    ReleaseChange("2.1.169", "2.1.168", {"has_bundled_skills_switch": True}),
    ReleaseChange("2.1.212", "2.1.211", {"rebuild_follows_partial_reads": True}),
    ReleaseChange("2.1.217", "2.1.216", {"has_spawn_depth_variable": True}),
    ReleaseChange("2.1.228", "2.1.227", {"post_tool_context_moves": False, "pre_tool_context_moves": False}),
    ReleaseChange("2.1.234", "2.1.233", {"inlines_api_skill_docs": False}),
    ReleaseChange("2.1.242", "2.1.241", {"has_cache_ttl_setting": True}),
    ReleaseChange("2.1.248", "2.1.247", {"opening_tokens": 20_100}),
    ReleaseChange(
        "2.1.251", "2.1.250", {"has_model_effort_setting": True, "subagent_model_is_default": True}
    ),
    ReleaseChange("2.1.257", "2.1.252", {"has_subagent_force_variable": True}),
    ReleaseChange("2.1.265", "2.1.263", {"wake_keeps_prompt": True}),
    ReleaseChange("2.1.268", "2.1.267", {"logs_wording": True, "resume_keeps_system": True}),
    ReleaseChange("2.1.273", "2.1.272", {"sums_advisor_passes": False}),
    ReleaseChange("2.1.280", "2.1.278", {"pins_launch_effort": False}),
    ReleaseChange("2.1.286", "2.1.285", {"loads_worktree_instructions": False}),
    ReleaseChange("2.1.300", "2.1.299", {"logs_requests": True, "opening_tokens": 21_200}),
    ReleaseChange("2.1.317", "2.1.316", {"rebuild_follows_diffs": True, "stubs_reads": False}),
    # The changelog calls this a gradual rollout when telemetry is on. The lab runs with it off.
    ReleaseChange("2.1.334", "2.1.333", {"has_default_compact_window": True}),
    ReleaseChange("2.1.345", "2.1.341", {"compaction_restores_files": False}),
)
# For each model from generation 4.6 on: the first release in the measured range that supports it.
MODEL_RELEASES = {
    "claude-opus-4-6": OLDEST_MEASURED,
    "claude-sonnet-4-6": OLDEST_MEASURED,
    "claude-opus-4-7": "2.1.111",
    "claude-opus-4-8": "2.1.154",
    "claude-fable-5": "2.1.170",
    "claude-mythos-5": "2.1.170",
    "claude-sonnet-5": "2.1.197",
    "claude-opus-5": "2.1.219",
    "claude-fable-5-1": "2.1.257",
    "claude-mythos-5-1": "2.1.257",
    "claude-opus-5-5": "2.1.280",
    "claude-sonnet-5-5": "2.1.284",
    "claude-haiku-5-5": "2.1.293",
    "claude-fable-5-2": "2.1.321",
    "claude-mythos-5-2": "2.1.321",
    "claude-opus-5-6": "2.1.354",
    "claude-sonnet-5-6": "2.1.354",
}


def parse_version(version: str | None) -> tuple[int, ...]:
    """Parse a client version into a comparable tuple. An unknown version sorts first."""
    return tuple(map(int, re.findall(r"\d{1,9}", version or "")[:3]))


@lru_cache(maxsize=1024)
def get_release_behaviours(version: str | None) -> ReleaseBehaviours:
    """Return the behaviours of `version`.

    A release outside the measured range gets those of the nearest one, and None those of the newest.
    """
    parsed_version = parse_version(version or NEWEST_MEASURED)
    fields: dict[str, Any] = {}
    for change in RELEASE_CHANGES:
        if parse_version(change.release) <= parsed_version:
            fields.update(change.changed)
    return ReleaseBehaviours(**fields)


def list_releases_after(version: str) -> Iterator[str]:
    """Return the releases after `version` that changed a behaviour, oldest first."""
    return (
        change.release for change in RELEASE_CHANGES if parse_version(change.release) > parse_version(version)
    )


def find_fix_release(version: str | None, is_fixed: Callable[[ReleaseBehaviours], bool]) -> str | None:
    """Return the first release after `version` from which `is_fixed` always holds.

    Return None if it holds for `version` already, or if there is no such release.
    """
    if not version or is_fixed(get_release_behaviours(version)):
        return None
    fix_release = None
    for release in list_releases_after(version):
        if not is_fixed(get_release_behaviours(release)):
            fix_release = None
        elif fix_release is None:
            fix_release = release
    return fix_release


def is_newer_than_measured(version: str | None) -> bool:
    return parse_version(version) > parse_version(NEWEST_MEASURED)


def is_measured(version: str | None) -> bool:
    """Return whether `version` is in the range that was bisected."""
    return parse_version(OLDEST_MEASURED) <= parse_version(version) <= parse_version(NEWEST_MEASURED)


def logs_injections(version: str) -> bool:
    return get_release_behaviours(version).logs_injections


def has_status_file(version: str | None) -> bool:
    return bool(version) and get_release_behaviours(version).keeps_status


@lru_cache(maxsize=1024)
def logs_stop_reasons(version: str | None) -> bool:
    return bool(version) and get_release_behaviours(version).logs_stop_reasons


@lru_cache(maxsize=1024)
def requests_thinking_retention(version: str | None) -> bool:
    """Return whether requests ask every model to retain all thinking. 2.1.76 is the earliest observed."""
    return parse_version(version) >= (2, 1, 76)


def writes_plans_to_files(version: str | None) -> bool:
    """Return whether the model exits plan mode without repeating its plan. First observed in 2.0.55."""
    return parse_version(version) >= (2, 0, 55)


def has_stable_resume(release: ReleaseBehaviours) -> bool:
    return release.resume_keeps_history and release.resume_keeps_diffs and release.resume_keeps_system


def has_cache_stable_resume(version: str | None) -> bool:
    return has_stable_resume(get_release_behaviours(version))


def has_stable_hook_context(release: ReleaseBehaviours) -> bool:
    return not (release.post_tool_context_moves or release.pre_tool_context_moves)


def get_unstable_hook_events(version: str | None) -> set[str]:
    """Return the hook events whose `additionalContext` is reformatted at the next prompt."""
    release = get_release_behaviours(version)
    events = {"PostToolUse": release.post_tool_context_moves, "PreToolUse": release.pre_tool_context_moves}
    return {event for event, is_unstable in events.items() if is_unstable}
