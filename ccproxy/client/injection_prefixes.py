"""The text prefixes that identify an injection when no transcript line gives its type."""

import re
from functools import cache

from msgspec import Struct

from ccproxy.client.injection_sources import CLIENT, USER

OTHER = "other"
# Injected text that is inferred from prompt growth, for clients that do not log it.
UNLOGGED = "unlogged"
# A prompt that the user sent during a turn, which the client wraps like an injection.
QUEUED_PROMPT = "queued_prompt"
# The prompt of a side call. It never enters the conversation.
SIDE_PROMPT = "side_prompt"
NON_INJECTION_KINDS = (QUEUED_PROMPT, SIDE_PROMPT)


class PrefixRule(Struct, frozen=True):
    kind: str
    # A regular expression. Its first group that matches, if any, is the subject.
    pattern: str
    subject: str | None = None
    # Whether the text can span blank lines. In a system message, it then extends to the next known prefix.
    is_multi_paragraph: bool = False
    # Whether it also occurs as a user text block without <system-reminder> tags.
    can_be_unwrapped: bool = False
    # None if the source has to be determined from the rest of the text.
    added_by: str | None = CLIENT
    # The text continues the preceding injection, if that one starts with this prefix.
    preceding_prefix: str | None = None


_PATH_GROUP = r"([^\n]{1,4096}?)"
_JSON_STRING_GROUP = r'((?:[^"\\]|\\.)*)'
_TOOL_CALL_PREFIX = "Called the "

SUMMARY_RULE = PrefixRule(
    "compaction",
    r"This session is being continued from",
    "summary",
    is_multi_paragraph=True,
    can_be_unwrapped=True,
)
PREFIX_RULES = (
    PrefixRule("file_change", rf"Note: {_PATH_GROUP} (?:was modified,|changed on disk)"),
    PrefixRule("skill_listing", r"The following skills are available", is_multi_paragraph=True),
    PrefixRule(
        "skill_listing", r"Skills relevant to your task|New skills discovered", is_multi_paragraph=True
    ),
    PrefixRule(
        "skill_body",
        r"Base directory for this skill: [^\n]*?([^\n/\\]{1,255})$",
        is_multi_paragraph=True,
        can_be_unwrapped=True,
        added_by=None,
    ),
    PrefixRule("skill_body", r"The following skills were invoked", is_multi_paragraph=True, added_by=None),
    PrefixRule(
        "instructions",
        rf"Contents of {_PATH_GROUP}(?: \([^()\n]* [^()\n]*\))?:$",
        is_multi_paragraph=True,
        added_by=None,
    ),
    PrefixRule(
        "instructions",
        r"Codebase and user instructions|As you answer the user's questions",
        is_multi_paragraph=True,
    ),
    PrefixRule(
        "instructions",
        r"Auto-memory is shown|(?:These i|I)nstruction files (?:were re|changed)",
        is_multi_paragraph=True,
    ),
    PrefixRule(
        "instructions",
        rf"(?:Retrieved for possible[^\n]*\n\n)?Memory(?: \([^\n)]*\))?: {_PATH_GROUP}:$",
        is_multi_paragraph=True,
    ),
    PrefixRule(
        "hook",
        r"(\S{1,200}) hook (?:success|additional context|blocking error|stopped)",
        is_multi_paragraph=True,
        added_by=None,
    ),
    PrefixRule(
        "hook",
        r"(\w{1,40}) hook feedback:|<user-prompt-submit-hook>",
        is_multi_paragraph=True,
        can_be_unwrapped=True,
        added_by=None,
    ),
    PrefixRule(
        "file_mention",
        rf'Called the (?:Read tool with the following input: \{{"file_path": ?"{_JSON_STRING_GROUP}"'
        rf'|Bash tool [^\n]*?"Lists files in {_JSON_STRING_GROUP}")',
        added_by=USER,
    ),
    PrefixRule(
        "file_mention", r"Called the \w+ tool with|<mcp-resource |The user @-mentioned", added_by=USER
    ),
    PrefixRule(
        "file_mention", r"Result of calling the \w+ tool", added_by=USER, preceding_prefix=_TOOL_CALL_PREFIX
    ),
    PrefixRule(
        "file_mention",
        rf"Note: The file {_PATH_GROUP} was too large",
        added_by=USER,
        preceding_prefix=_TOOL_CALL_PREFIX,
    ),
    PrefixRule("file_mention", rf"PDF file: {_PATH_GROUP} \(\d", added_by=USER),
    PrefixRule(
        "read_note", r"Whenever you read a file|Warning: the file exists but|This memory is \d+ days old"
    ),
    PrefixRule(
        "agent_listing",
        r"Available agent types|New agent types are now|The following agent types",
        is_multi_paragraph=True,
    ),
    PrefixRule(
        "deferred_tools",
        r"The following deferred tools|<available-deferred-tools>",
        is_multi_paragraph=True,
        can_be_unwrapped=True,
    ),
    PrefixRule(
        "deferred_tools",
        r"The following MCP servers (?:are|require) |\d+ deferred tools? (?:is|are) ",
        is_multi_paragraph=True,
        preceding_prefix="The following deferred",
    ),
    PrefixRule(
        "mcp_instructions", r"# MCP Server Instructions|The following MCP servers", is_multi_paragraph=True
    ),
    PrefixRule("environment", r"# Environment$", is_multi_paragraph=True),
    PrefixRule("environment", r"You are powered by the model", "model"),
    PrefixRule("environment", r"Today's date is|The date has changed|# currentDate$", "date"),
    PrefixRule("environment", r"# (gitStatus|userEmail|directoryStructure)$", is_multi_paragraph=True),
    PrefixRule("environment", r"Attribution for git commits", "attribution", is_multi_paragraph=True),
    PrefixRule("budget", r"<total_tokens>|Token usage: \d|USD budget: "),
    PrefixRule("todo", r"The (?:TodoWrite tool|task tools) ha(?:s|ve)n't been used", is_multi_paragraph=True),
    PrefixRule(
        "todo", r"This is a reminder that your todo list|Your todo list has changed", is_multi_paragraph=True
    ),
    SUMMARY_RULE,
    PrefixRule(
        "compaction",
        rf'Note: (?:the file "{_PATH_GROUP}" was read or changed|{_PATH_GROUP} was read) before th',
    ),
    PrefixRule(SIDE_PROMPT, r"CRITICAL: Respond with TEXT ONLY", "compaction", can_be_unwrapped=True),
    PrefixRule(
        SIDE_PROMPT, r"Your task is to create a detailed summary", "compaction", can_be_unwrapped=True
    ),
    PrefixRule(SIDE_PROMPT, r"\[SUGGESTION MODE", "suggestion", can_be_unwrapped=True),
    PrefixRule("compaction", r"<tools-used-before-summary>", "tools used"),
    PrefixRule(
        "mode",
        r"Plan mode (?:is|still) active|## (?:Re-entering|Exited) Plan Mode",
        "plan",
        is_multi_paragraph=True,
    ),
    PrefixRule("mode", r"A plan file exists from plan mode", "plan", is_multi_paragraph=True),
    PrefixRule(
        "mode",
        r"#* ?Auto [Mm]ode (?:is |still )?[Aa]ctive|## Exited Auto Mode",
        "auto",
        is_multi_paragraph=True,
    ),
    PrefixRule("mode", r"While (?:auto|bypass permissions) mode is active", "auto", is_multi_paragraph=True),
    PrefixRule("mode", r"Ultracode is (?:on|off|still)", "effort"),
    PrefixRule("mode", r"# Output Style: ([^\n]{1,80})$", is_multi_paragraph=True, added_by=None),
    PrefixRule("mode", r"([^\n]{1,80}) output style is active"),
    PrefixRule("ide", r"<ide_\w+>|<new-diagnostics>", is_multi_paragraph=True, can_be_unwrapped=True),
    PrefixRule("ide", r"The user (?:opened the file|selected the lines)", is_multi_paragraph=True),
    PrefixRule(
        "notification",
        r"\[SYSTEM NOTIFICATION|<teammate-message",
        is_multi_paragraph=True,
        can_be_unwrapped=True,
    ),
    PrefixRule(
        "notification",
        r"<task-notification>",
        is_multi_paragraph=True,
        can_be_unwrapped=True,
        preceding_prefix="[SYSTEM NOTIFICATION",
    ),
    PrefixRule("notification", r"\[Request interrupted by user", "interrupt", can_be_unwrapped=True),
    PrefixRule(
        "nudge", r"The user hasn't heard from you|The user has (?:expressed a desire|requested reasoning)"
    ),
    PrefixRule(
        "mode",
        r"A session-scoped Stop hook is now",
        "goal",
        is_multi_paragraph=True,
        can_be_unwrapped=True,
        added_by=USER,
    ),
    PrefixRule("nudge", r"The user included the keyword"),
    PrefixRule(
        "nudge",
        r"Output token limit hit|\[Your previous response had no visible output",
        can_be_unwrapped=True,
    ),
    PrefixRule(
        "command_output",
        r"<local-command-caveat>|Caveat: The messages below",
        "caveat",
        can_be_unwrapped=True,
    ),
    PrefixRule(
        "command_output",
        r"<(?:local-command|bash)-std(?:out|err)>",
        is_multi_paragraph=True,
        can_be_unwrapped=True,
        added_by=USER,
    ),
    PrefixRule(QUEUED_PROMPT, r"The user sent (?:a new|the following) message", is_multi_paragraph=True),
)
# The result of the Skill tool. The skill's text follows it, and has no prefix if the skill is bundled.
LAUNCHED_SKILL_PATTERN = re.compile(r"Launching skill: /?(\S{1,255})")

_ANY_PREFIX_PATTERN = "|".join(f"(?:{rule.pattern})" for rule in PREFIX_RULES)
# No prefix is longer. The limit bounds the matching time on a very long line.
_MAX_PREFIX_LENGTH = 4400


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` on first use: most commands import this module only for its constants."""
    return re.compile(pattern, re.MULTILINE)


def match_prefix_rule(text: str, position: int = 0) -> tuple[PrefixRule, str | None] | None:
    """Return the rule whose prefix matches `text` at `position`, and the injection's subject."""
    end_position = position + _MAX_PREFIX_LENGTH
    if _compile_pattern(_ANY_PREFIX_PATTERN).match(text, position, end_position):
        for rule in PREFIX_RULES:
            if match := _compile_pattern(rule.pattern).match(text, position, end_position):
                subject = next(filter(None, match.groups()), rule.subject)
                return rule, subject
    return None
