"""The report's data on each file that the client tracks.

Captured text is only in `key`, `real_path`, `aliases`, `path` and `other_key`, which are paths, and
in `command`, which is a program's name. Every other field is a code or a number.
"""

from typing import Literal

from msgspec import Struct

type ReadVerdict = Literal[
    "no_repeats",
    # After a Read, the event that had repeated the diff occurred again without it.
    "stopped",
    "did_not_stop",
    # The diff is repeating, and there has been no Read yet, or no such event since.
    "untested",
]
type FileEventType = Literal[
    "read",
    "edit",
    "write",
    # The client itself read the file: for an @-mention or after a compaction, or as instructions.
    "attached",
    "loaded",
    # The client reported that a hook had changed the file, and sent no diff.
    "reformatted",
    "resume",
    "compaction",
    "injection",
    # The read-file state model predicts a diff here. The client does not log diffs, or none came.
    "unlogged_injection",
    "missing_injection",
]
# "unchanged": the client answered that the model already has the file.
type ReadExtent = Literal["whole", "partial", "unchanged"]
type ChangeAuthor = Literal["own_edit", "hook", "bash", "subagent", "outside", "unknown"]
type DiffCause = ChangeAuthor | Literal["resume", "sdk_prompt", "always_tracked"]
# "sdk_prompt": a prompt for which the client rebuilt its read-file state.
type DiffTrigger = Literal["tool_result", "prompt", "sdk_prompt", "resume"]
type CauseEvidence = Literal[
    # Evidence of who changed a file.
    "edit_call",
    "hook_reported",
    "hook_ran",
    "right_after_edit",
    "command_names_file",
    "command_rewrites_files",
    "right_after_command",
    "nothing_ran",
    "commands_ran",
    # Evidence of a resume.
    "start_hook",
    "other_client",
    "earlier_history",
    "exit_line",
    "skills_again",
    "diff_needs_it",
]
type AliasKind = Literal["symlink", "same_content", "relative", "dots", "tilde", "case", "unicode", "windows"]
# "next_edit": no Read stops it, but an Edit of the file does, and so does a compaction.
type FileRemedy = Literal["read_whole", "read_part", "read_this_key", "next_edit", "keep_running", "upgrade"]


class FileEvent(Struct, kw_only=True, gc=False):
    message: int
    type: FileEventType
    cause: DiffCause | None = None
    transcript_line: int | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    # 0 for what is only in the history of the first call.
    call: int = 0
    # A subagent has its own read-file state and transcript.
    agent_id: str | None = None
    # The basis of an injection's cause, or else of the event itself.
    basis: Literal["observed", "inferred"] = "observed"
    evidence: CauseEvidence | None = None
    extent: ReadExtent | None = None
    # The key that the Read, or the edit behind the injection, used in place of this file's.
    other_key: str | None = None
    # Consecutive resumes or compactions with no event of this file between them are merged into the last.
    times: int = 1
    repeat: bool = False
    occasion: DiffTrigger | None = None
    # Who last changed the file, in which message, and the label of the shell or hook command.
    changed_by: ChangeAuthor | None = None
    changed_in: int | None = None
    command: str | None = None
    # That command is one that rewrites files as a whole, such as a formatter or a checkout.
    is_bulk_rewrite: bool = False
    # The read-file state model has the file unwatched or untracked here, but the diff was sent.
    unexpected: bool = False
    # A diff's index among the injections of its call.
    entry: int = 0
    # For a repeated diff: the approximate tokens of a full Read of the file at that time.
    read_tokens: int | None = None
    # Set for a diff whose wrapper text was not logged, or whose size is that of unlogged growth.
    estimated: bool = False


class PathAlias(Struct, kw_only=True):
    """Another path by which the session referred to the file."""

    path: str
    kind: AliasKind
    # The client normalizes it to this file's key, so a Read of it counts.
    same_key: bool


class ReadEffect(Struct, kw_only=True):
    """The file's latest repeating diff, and the Read that followed it, if one did."""

    occasion: DiffTrigger
    # For that diff only: from its first injection up to the Read, and in the messages since.
    tokens_per_message_before: int
    tokens_per_message_after: int | None = None
    read_message: int | None = None
    read_call: int | None = None
    read_tokens: int | None = None
    extent: ReadExtent | None = None
    other_key: str | None = None


class ReadSaving(Struct, kw_only=True):
    """The net saving of a Read that stops the diff, from a simulation of the session."""

    # The message of the actual Read, or else of the diff's first injection.
    message: int
    was_made: bool = False
    tokens: int
    saving_usd: float
    # Includes the Read's message. Projected if the saving is still negative; None if too distant.
    break_even_messages: int | None = None


class FileReport(Struct, kw_only=True):
    key: str
    # None where the file is not on this machine.
    real_path: str | None
    # The other keys and spellings that name this file; `spellings` says how each differs.
    aliases: list[str]
    # These three, and the verdict, are None if the client logs no diffs and there is no capture.
    injections: int | None
    repeat_tokens: int | None
    tokens: int | None = 0
    cost_usd: float | None = None
    events: list[FileEvent]
    read_verdict: ReadVerdict | None
    trial: ReadEffect | None = None
    # None where no Read stops the diff, or the file's size or the price is unknown.
    read_worth: ReadSaving | None = None
    spellings: list[PathAlias] = []
    # Predicted by the read-file state model. False: only if the file changes, or has since the last call.
    # None: the release is unknown, the client logs no diffs, or it last deviated from the model.
    expected_next_prompt: bool | None = None
    expected_next_resume: bool | None = None
    # It had redundant diffs, none is predicted, and a later matching prompt or resume sent none.
    has_ended: bool = False

    @property
    def is_estimated(self) -> bool:
        return any(event.estimated for event in self.events)

    # What stops this file's redundant diffs on this client, and the first release without them.
    remedies: list[FileRemedy] = []
    fixed_in: str | None = None


def has_diff_size(event: FileEvent) -> bool:
    """Return whether `event` is a diff that was seen, or an expected one that unlogged growth confirms."""
    return event.type == "injection" or (event.type == "unlogged_injection" and bool(event.tokens))


def is_redundant_diff(event: FileEvent) -> bool:
    """Return whether `event` is a diff that the model has already seen, or of its own edit."""
    is_own_edit = event.cause == "own_edit" and not event.other_key
    return has_diff_size(event) and (is_own_edit or _is_resent(event))


def group_diffs_by_change(events: list[FileEvent]) -> list[list[FileEvent]]:
    """Group the main agent's diffs by change: the first diff of the change, then its repeats."""
    groups: list[list[FileEvent]] = []
    for event in events:
        if not has_diff_size(event) or event.agent_id:
            continue
        if groups and _is_resent(event):
            groups[-1].append(event)
        else:
            groups.append([event])
    return groups


def _is_resent(event: FileEvent) -> bool:
    return event.cause in ("resume", "sdk_prompt") or (event.repeat and event.cause == "unknown")
