"""The size of the built-in tools that a search can load, for transcripts that do not log definitions."""

# In tokens of the vocabulary from Opus 4.7 on, as 2.1.199 sends them. Most are the same from 2.1.114 to
# 2.1.250. The last entry is behind a feature flag, and was derived from a real session's context growth.
_DEFINITION_TOKENS = {
    "AskUserQuestion": 1456,
    "CronCreate": 1688,
    "CronDelete": 172,
    "CronList": 112,
    "EnterPlanMode": 1604,
    "EnterWorktree": 1325,
    "ExitPlanMode": 893,
    "ExitWorktree": 917,
    "NotebookEdit": 632,
    "ScheduleWakeup": 1459,
    "SendMessage": 481,
    "TaskCreate": 989,
    "TaskGet": 383,
    "TaskList": 437,
    "TaskOutput": 546,
    "TaskStop": 294,
    "TaskUpdate": 1407,
    "WebFetch": 683,
    "WebSearch": 648,
    "Monitor": 2480,
}
# Models from this generation on get shorter descriptions of some tools.
_FIRST_SHORT_DESCRIPTION_GENERATION = (4, 8)
_SHORT_DEFINITION_TOKENS = _DEFINITION_TOKENS | {"WebFetch": 294, "WebSearch": 303}


def get_typical_definition_tokens(tool_name: str, generation: tuple[int, int]) -> int | None:
    if generation >= _FIRST_SHORT_DESCRIPTION_GENERATION:
        return _SHORT_DEFINITION_TOKENS.get(tool_name)
    return _DEFINITION_TOKENS.get(tool_name)
