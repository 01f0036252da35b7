"""The injection kind, subject and source of every type of `attachment` line.

A new type or kind is one rule here. Fields are addressed by dotted paths, which also traverse lists.
The rules cover every type of 2.1.337, the last release with readable source, and those observed since.
"""

from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from ccproxy.client import injection_sources
from ccproxy.client.injection_prefixes import QUEUED_PROMPT
from ccproxy.client.releases import NEWEST_MEASURED, parse_version
from ccproxy.models import Json

type SourceResolver = Callable[[Json], str | None]

# The tokens of the two <system-reminder> tags: the only wrapper where a field holds the whole text.
REMINDER_TAG_TOKENS = 15
STOP_EVENTS = ("Stop", "SubagentStop")


def get_field_values(fields: Json, path: str) -> list[object]:
    """Return the values at the dotted `path` that are not None. Lists along the path are flattened."""
    nodes: list[object] = [fields]
    for name in path.split("."):
        children = (node.get(name) for node in nodes if isinstance(node, dict))
        nodes = []
        for child in children:
            if isinstance(child, list):
                nodes += child
            else:
                nodes.append(child)
    return [node for node in nodes if node is not None]


def get_field_texts(fields: Json, path: str) -> list[str]:
    """Return the non-empty strings at the dotted `path`."""
    return [value for value in get_field_values(fields, path) if isinstance(value, str) and value]


def _build_fixed_resolver(source: str | None) -> SourceResolver:
    return lambda _: source


def _build_field_resolver(path: str, get_source: Callable[[str], str | None]) -> SourceResolver:
    """Return a resolver that applies `get_source` to the first string at `path`."""
    return lambda fields: next(map(get_source, get_field_texts(fields, path)), None)


_CLIENT_SOURCE = _build_fixed_resolver(injection_sources.CLIENT)
_USER_SOURCE = _build_fixed_resolver(injection_sources.USER)
_UNKNOWN_SOURCE = _build_fixed_resolver(None)


class AttachmentRule(Struct, frozen=True):
    """How to interpret one type of attachment."""

    type: str
    # None if the attachment is only recorded in the transcript, and does not enter the context.
    kind: str | None
    # Space-separated paths. Old clients log no rendered text, so it is counted as these fields and a wrapper.
    text_paths: str = ""
    # The tokens of the wrapper text, measured on real clients with Opus 4.7's tokenizer.
    wrapper_tokens: int = REMINDER_TAG_TOKENS
    # Additional wrapper tokens for each counted value.
    tokens_per_value: int = 0
    # Additional wrapper tokens, added once for each of these fields that is not empty.
    tokens_per_field: dict[str, int] = {}
    # The wrapper tokens in release 2.1.N, if the text changed. Other releases use the nearest entry.
    wrapper_tokens_by_release: dict[int, int] = {}
    # The path of the field that holds the subject. Without it, the fixed `subject` applies.
    subject_path: str = ""
    subject: str | None = None
    added_by: SourceResolver = _CLIENT_SOURCE
    # The path of a list whose items are separate injections. The other paths are then relative to an item.
    items_path: str = ""
    # The path of the entry names, in a listing of skills, agents or servers.
    entry_names_path: str = ""
    # A path and its accepted values. The first rule of a type whose condition holds applies.
    condition: tuple[str, tuple[object, ...]] | None = None

    def get_wrapper_tokens(self, version: str) -> int:
        return (
            _get_nearest_release_tokens(self.wrapper_tokens_by_release, version)
            if self.wrapper_tokens_by_release
            else self.wrapper_tokens
        )


def _get_nearest_release_tokens(tokens_by_release: dict[int, int], version: str) -> int:
    version_numbers = parse_version(version or NEWEST_MEASURED) or (0,)
    patch_number = version_numbers[-1]
    nearest_release = min(tokens_by_release, key=lambda release: abs(release - patch_number))
    return tokens_by_release[nearest_release]


def get_notification_wrapper_tokens(version: str) -> int:
    """Return the wrapper tokens of a task notification that starts a turn.

    The transcript has such a notification as a user line, without the wrapper.
    """
    return _get_nearest_release_tokens({204: 0, 205: 153, 221: 153, 250: 169}, version)


def is_sent_with_next_prompt(fields: Json, version: str) -> bool:
    """Return whether the attachment is first sent with the next prompt.

    Before 2.1.259, the calls that a Stop hook forces include its feedback line but not its attachment.
    """
    if fields.get("type") != "hook_blocking_error" or fields.get("hookEvent") not in STOP_EVENTS:
        return False
    return parse_version(version or NEWEST_MEASURED) < (2, 1, 259)


def get_tag_tokens(generation: tuple[int, int]) -> int:
    """Return the tokens of the tags around an attachment.

    A model that accepts system messages receives the attachment in one, without tags.
    """
    return 0 if generation >= (4, 8) else REMINDER_TAG_TOKENS


def _build_rules(
    kind: str | None, type_names: str, text_paths: str = "", added_by: SourceResolver = _CLIENT_SOURCE
) -> list[AttachmentRule]:
    """Return rules for the space-separated `type_names`. Each has its type name as the subject."""
    return [
        AttachmentRule(type_name, kind, text_paths, subject=type_name, added_by=added_by)
        for type_name in type_names.split()
    ]


_HOOK_SOURCE = _build_field_resolver("command", injection_sources.format_hook_source)
_SPARSE_CONDITION = ("reminderType", ("sparse",))
_NOTIFICATION_WRAPPER_TOKENS = {204: 95, 205: 169}
_COMMON_TEXT_PATHS = "text content lines"
HOOK_CONTEXT_TYPE = "hook_additional_context"
FILE_TYPE = "file"

ATTACHMENT_RULES = (
    AttachmentRule("edited_text_file", "file_change", "snippet", 108, subject_path="filename"),
    AttachmentRule(
        FILE_TYPE, "file_mention", "content.file.content", 66, subject_path="filename", added_by=_USER_SOURCE
    ),
    AttachmentRule(
        "directory", "file_mention", "content path", 76, subject_path="path", added_by=_USER_SOURCE
    ),
    AttachmentRule("pdf_reference", "file_mention", "", 145, subject_path="filename", added_by=_USER_SOURCE),
    AttachmentRule("at_mention_reference", "file_mention", subject_path="mentions", added_by=_USER_SOURCE),
    AttachmentRule(
        "mcp_resource",
        "file_mention",
        "content.contents.text",
        82,
        subject_path="uri",
        added_by=_build_field_resolver("server", injection_sources.format_mcp_source),
    ),
    *_build_rules("file_mention", "attached_file_names inlined_image_paths", added_by=_USER_SOURCE),
    AttachmentRule("compact_file_reference", "compaction", "", 57, subject_path="filename"),
    *_build_rules("read_note", "read_truncation_notice", "banner"),
    AttachmentRule("skill_listing", "skill_listing", "content", 33, entry_names_path="names"),
    AttachmentRule("dynamic_skill", "skill_listing", entry_names_path="skillNames"),
    AttachmentRule(
        "invoked_skills",
        "skill_body",
        "content",
        206,
        21,
        wrapper_tokens_by_release={114: 59, 150: 206, 199: 206, 250: 247},
        subject_path="name",
        items_path="skills",
        added_by=_build_field_resolver("path", injection_sources.get_scope_source),
    ),
    AttachmentRule(
        "agent_listing_delta",
        "agent_listing",
        "addedLines removedTypes",
        30,
        tokens_per_field={"showConcurrencyNote": 37},
        entry_names_path="addedTypes",
    ),
    AttachmentRule(
        "deferred_tools_delta",
        "deferred_tools",
        "addedLines removedNames pendingMcpServers",
        15,
        tokens_per_field={"addedLines": 85, "removedNames": 77, "readdedNames": 53, "pendingMcpServers": 129},
    ),
    AttachmentRule(
        "mcp_instructions_delta",
        "mcp_instructions",
        "addedBlocks removedNames",
        15,
        tokens_per_field={"addedBlocks": 36, "removedNames": 61},
        entry_names_path="addedNames",
    ),
    *_build_rules(
        "deferred_tools",
        "tool_search_usage_reminder mcp_dropped_tools_delta repl_mcp_needs_auth",
        "undiscoveredToolNames addedEntries",
    ),
    *_build_rules("mcp_instructions", "repl_mcp_servers", "content", _UNKNOWN_SOURCE),
    AttachmentRule(
        "instructions",
        "instructions",
        "content",
        subject_path="path",
        items_path="files",
        added_by=_build_field_resolver("type", injection_sources.get_scope_source),
    ),
    AttachmentRule(
        "nested_memory",
        "instructions",
        "content.content",
        24,
        subject_path="path",
        added_by=_build_field_resolver("content.type", injection_sources.get_scope_source),
    ),
    AttachmentRule(
        "relevant_memories", "instructions", "content", 113, 85, subject_path="path", items_path="memories"
    ),
    AttachmentRule(
        "memory_update", "instructions", "summary paths inContextPaths", 65, subject="memory_update"
    ),
    *_build_rules("instructions", "memory_location_notice instruction_files_not_loaded", _COMMON_TEXT_PATHS),
    *_build_rules(
        "instructions", "account_memory_recall cowork_memory_context fork_briefing", _COMMON_TEXT_PATHS
    ),
    *_build_rules(
        "instructions",
        "projects_instructions critical_system_reminder plugin_rules",
        _COMMON_TEXT_PATHS,
        _UNKNOWN_SOURCE,
    ),
    AttachmentRule(
        "plugin_note",
        "hook",
        "content",
        subject="plugin_note",
        added_by=_build_field_resolver("plugin", injection_sources.format_plugin_source),
    ),
    AttachmentRule("hook_success", None, condition=("content", ("",))),
    AttachmentRule(
        "hook_success",
        "hook",
        "content",
        20,
        subject_path="hookName",
        added_by=_HOOK_SOURCE,
        condition=("hookEvent", ("SessionStart", "UserPromptSubmit", "UserPromptExpansion")),
    ),
    # The plain output of other hooks is shown only to the user.
    AttachmentRule("hook_success", None),
    AttachmentRule(
        HOOK_CONTEXT_TYPE, "hook", "content", 22, subject_path="hookName", added_by=_UNKNOWN_SOURCE
    ),
    AttachmentRule(
        "hook_blocking_error",
        "hook",
        "blockingError.command blockingError.blockingError",
        26,
        subject_path="hookName",
        added_by=_build_field_resolver("blockingError.command", injection_sources.format_hook_source),
    ),
    AttachmentRule(
        "hook_stopped_continuation", "hook", "message", 25, subject_path="hookName", added_by=_HOOK_SOURCE
    ),
    AttachmentRule(
        "async_hook_response",
        "hook",
        "response.systemMessage response.hookSpecificOutput.additionalContext",
        11,
        subject_path="hookName",
        added_by=_HOOK_SOURCE,
    ),
    AttachmentRule("todo_reminder", "todo", "content.content", 136, 7, {"content": 13}, {114: 155, 150: 136}),
    AttachmentRule("task_reminder", "todo", "content.subject", 143, 7, {"content": 12}, {114: 159, 150: 143}),
    AttachmentRule("total_tokens_reminder", "budget", "text"),
    AttachmentRule("token_usage", "budget", "", 35),
    AttachmentRule("output_token_usage", "budget", "", 36),
    AttachmentRule("budget_usd", "budget", "", 33),
    *_build_rules("budget", "output_limit_note elapsed_time_reminder", "text"),
    AttachmentRule("plan_mode", "mode", "planFilePath", 115, subject="plan", condition=_SPARSE_CONDITION),
    AttachmentRule(
        "plan_mode", "mode", "planFilePath", 300, subject="plan", condition=("isSubAgent", (True,))
    ),
    AttachmentRule("plan_mode", "mode", "planFilePath", 1568, subject="plan"),
    AttachmentRule("plan_mode_reentry", "mode", "planFilePath", 308, subject="plan"),
    AttachmentRule("plan_mode_exit", "mode", "", 52, tokens_per_field={"planExists": 30}, subject="plan"),
    AttachmentRule("plan_file_reference", "mode", "planFilePath planContent", 60, subject="plan"),
    AttachmentRule("auto_mode", "mode", "", 56, subject="auto", condition=_SPARSE_CONDITION),
    AttachmentRule(
        "auto_mode",
        "mode",
        "",
        166,
        wrapper_tokens_by_release={114: 393, 150: 166, 199: 255, 250: 324},
        subject="auto",
    ),
    AttachmentRule("auto_mode_exit", "mode", "", 77, subject="auto"),
    AttachmentRule("auto_mode_rules", "mode", "text", subject="auto", added_by=_UNKNOWN_SOURCE),
    AttachmentRule("output_style", "mode", "", 38, subject_path="style"),
    AttachmentRule(
        "output_style_instructions",
        "mode",
        "style.prompt",
        subject_path="style.name",
        added_by=_UNKNOWN_SOURCE,
    ),
    AttachmentRule(
        "ultra_effort_enter", "mode", "", 120, subject="effort", condition=("reminderType", ("full",))
    ),
    AttachmentRule("ultra_effort_enter", "mode", "", 50, subject="effort"),
    AttachmentRule("ultra_effort_exit", "mode", "", 44, subject="effort"),
    *_build_rules("mode", "proactivity language advisor_tool workflow_size_guideline_change"),
    *_build_rules("mode", "coordinator_context team_context", _COMMON_TEXT_PATHS),
    AttachmentRule("selected_lines_in_ide", "ide", "filename content", 45),
    AttachmentRule("selected_lines_in_diff", "ide", "filePath content", 45),
    AttachmentRule("opened_file_in_ide", "ide", "filename", 40),
    AttachmentRule("diagnostics", "ide", "files.diagnostics.message files.diagnostics.code", 57, 15),
    AttachmentRule(
        "queued_command",
        "notification",
        "prompt prompt.text",
        95,
        wrapper_tokens_by_release=_NOTIFICATION_WRAPPER_TOKENS,
        condition=("commandMode", ("task-notification",)),
    ),
    AttachmentRule(
        "queued_command",
        "notification",
        "prompt prompt.text",
        95,
        wrapper_tokens_by_release=_NOTIFICATION_WRAPPER_TOKENS,
        condition=("origin.kind", ("task-notification",)),
    ),
    AttachmentRule(
        "queued_command",
        "notification",
        "prompt prompt.text",
        42,
        condition=("origin.kind", ("coordinator", "channel", "peer", "plugin")),
    ),
    AttachmentRule(
        "queued_command",
        QUEUED_PROMPT,
        "prompt prompt.text",
        64,
        wrapper_tokens_by_release={199: 64, 250: 96},
        added_by=_USER_SOURCE,
    ),
    AttachmentRule(
        "task_status", "notification", "description deltaSummary outputFilePath", 55, subject="task_status"
    ),
    AttachmentRule("teammate_mailbox", "notification", "messages.text"),
    *_build_rules(
        "notification",
        "poll_events routine_fire dir_sync_notice claude_app_notice agent_ask_notice",
        _COMMON_TEXT_PATHS,
    ),
    AttachmentRule("environment", "environment"),
    AttachmentRule("session_context", "environment"),
    AttachmentRule("model", "environment", "text", subject="model"),
    AttachmentRule("date", "environment", "date", subject="date"),
    AttachmentRule("date_change", "environment", "newDate", 50, subject="date"),
    AttachmentRule("remote_session_change", "environment", subject="attribution"),
    *_build_rules(
        "environment", "sandbox_instructions context_sections prefix_delta thread_state", _COMMON_TEXT_PATHS
    ),
    *_build_rules(
        "environment", "tool_hosts_notice tool_hosts_correction linked_plugin_tools_note", _COMMON_TEXT_PATHS
    ),
    *_build_rules(
        "environment",
        "web_fetch_scope_notice artifact_opening_prefetch widget_context_hint",
        _COMMON_TEXT_PATHS,
    ),
    AttachmentRule("agent_mention", "nudge", "agentType", 57, added_by=_USER_SOURCE),
    AttachmentRule("ultrathink_effort", "nudge", "", 61, added_by=_USER_SOURCE),
    AttachmentRule("workflow_keyword_request", "nudge", "", 61, added_by=_USER_SOURCE),
    *_build_rules("nudge", "skill_mention peer_mention ultrawork_request", added_by=_USER_SOURCE),
    *_build_rules(
        "nudge", "silent_turn_reminder batching_reminder secondary_reminder progress_reminder", "text"
    ),
    *_build_rules("nudge", "bash_output_audience_note unknown_command_fallback first_week"),
    *_build_rules("nudge", "thinking_reminder verify_plan_reminder"),
    *_build_rules(
        None,
        """
        advisor_stripped already_read_file async_hook_response_batch attachment_answer attention_budget
        batching_reminder_sent blocked_prompts_withdrawn command_permissions context_efficiency
        credential_org deferred_tools_record edited_image_file goal_status goals hook_cancelled
        hook_deferred_tool hook_error_during_execution hook_non_blocking_error hook_permission_decision
        hook_system_message max_turns_reached message_pdf_reads model_call progress_reminder_sent
        project_doc_reads projects_thread_ask prompt_as_file prompt_render_point prompt_snapshot
        secondary_reminder_sent session_cron_carry structured_output teammate_shutdown_batch thinking_drop
        thinking_stripped tool_host_result_lines tool_offer_record tool_results_cut whole_texts_withdrawn
        withheld_memory
        """,
    ),
)

_RULES_BY_TYPE: defaultdict[str, list[AttachmentRule]] = defaultdict(list)
for _rule in ATTACHMENT_RULES:
    _RULES_BY_TYPE[_rule.type].append(_rule)


def find_attachment_rule(type_name: str, fields: Json) -> AttachmentRule | None:
    """Return the first rule for `type_name` whose condition `fields` satisfies."""
    for rule in _RULES_BY_TYPE.get(type_name, ()):
        if not rule.condition:
            return rule
        path, accepted_values = rule.condition
        if any(value in accepted_values for value in get_field_values(fields, path)):
            return rule
    return None
