"""The definitions of the terms that the pages use."""

DEFINITIONS = {
    "agent": "A subagent: a separate conversation that the session starts for a task, with its own context.",
    "baseline": "What every call carries before the conversation: the system prompt and tool definitions.",
    "cache": "The API stores the start of each request for 5 minutes or 1 hour. Reading it again costs a "
    "fraction of the input price, and writing it costs more than that price.",
    "cache boundary": "The point up to which a request was read from the cache. The rest was billed as new.",
    "cache miss": "A call that wrote context to the cache again, although an earlier call had cached it.",
    "call": "One request to the API. Each tool use needs another, and each carries the whole context.",
    "compaction": "Claude Code replaces the conversation with a summary, to make the context smaller.",
    "context": "All tokens that one call sends: the baseline and the conversation so far.",
    "injection": "Text that Claude Code adds to the conversation and you never typed, such as reminders, "
    "file diffs, CLAUDE.md and hook output.",
    "message": "One prompt, with all the calls that answer it.",
    "quota": "A subscription's usage limit, which applies to a 5-hour and to a weekly window.",
    "readFileState": "Claude Code's record of the files that it has read. When one of them changes on disk, "
    "it injects a diff.",
    "repeat": "Injected text that the context already contained.",
    "thinking": "The model's reasoning, which is billed as output.",
    "unexplained": "The difference between the tokens that the API measured and the parts that ccproxy "
    "counted.",
}
# These are explained wherever a sentence contains them. The others are too frequent for that.
SPECIALIZED_TERMS = ("baseline", "cache miss", "compaction", "injection")
