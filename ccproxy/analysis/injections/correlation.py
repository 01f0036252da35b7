"""Find the transcript line that records an injection, if there is one."""

from bisect import bisect_left
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.injections.classifier import TurnClassifier
from ccproxy.analysis.injections.splitter import InjectionFragment, get_first_half_prefix
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.models import Conversation

# An injection's line comes shortly before its call's line. This bounds the search when it has none.
_MAX_CANDIDATES = 64


class LoggedInjection(Struct, frozen=True, eq=False):
    line: int
    content: str
    # The line has only the injection's fields, so its content is a part of what was sent.
    is_partial: bool
    kind: str
    added_by: str | None

    def apply_metadata(self, fragment: InjectionFragment) -> InjectionFragment:
        """Return `fragment` with this line's kind and source.

        The text does not determine them: it can come from two hooks, or from a mention and a compaction.
        """
        return replace(fragment, kind=self.kind, added_by=self.added_by or fragment.added_by)


class TranscriptCorrelator:
    """One conversation's logged injections. Each line matches one injection, and never its repeats."""

    def __init__(self, conversation: Conversation, classifier: TurnClassifier, undo_log: UndoLog) -> None:
        self._conversation = conversation
        self._classifier = classifier
        self._undo_log = undo_log
        self._indexed_turn_count = 0
        self._used_lines: dict[int, bool] = {}
        self._claimed: dict[tuple[LoggedInjection, bool], bool] = {}
        # By family, subject and tool call id.
        self._injections: defaultdict[tuple[str, str | None, str | None], list[LoggedInjection]] = (
            defaultdict(list)
        )

    def mark_line_used(self, line: int) -> None:
        """Record that a call that was not captured has sent the injections of `line`."""
        self._undo_log.put(self._used_lines, line, True)

    def _index_turns(self, before_line: float) -> None:
        """Index turns only up to `before_line`, because the tool of a later result is not known yet."""
        turns = self._conversation.turns
        while self._indexed_turn_count < len(turns):
            turn = turns[self._indexed_turn_count]
            location = turn.location
            assert location
            if location.line >= before_line:
                return
            self._indexed_turn_count += 1
            is_partial = not location.is_verbatim
            for fragment, tool_id in self._classifier.classify_turn(turn).injections:
                injection = LoggedInjection(
                    location.line, fragment.content(), is_partial, fragment.kind, fragment.added_by
                )
                self._injections[fragment.family, fragment.subject, tool_id].append(injection)

    def claim_match(
        self, fragment: InjectionFragment, tool_id: str | None, before_line: float
    ) -> LoggedInjection | None:
        """Claim and return the latest unclaimed injection before `before_line` that matches `fragment`."""
        self._index_turns(before_line)
        content = fragment.content()
        # If the halves of a mention come in two messages, one line matches both.
        is_second_half = fragment.kind != "notification" and get_first_half_prefix(fragment) is not None
        family = fragment.family
        # An attachment is logged separately from its tool result, and its fields may not name a subject.
        keys = ((family, fragment.subject, tool_id), (family, fragment.subject, None), (family, None, None))
        for key in dict.fromkeys(keys):
            candidates = self._injections.get(key, [])
            end = bisect_left(candidates, before_line, key=lambda candidate: candidate.line)
            for candidate in reversed(candidates[max(0, end - _MAX_CANDIDATES) : end]):
                if candidate.line in self._used_lines or (candidate, is_second_half) in self._claimed:
                    continue
                if _is_match(candidate, fragment, content):
                    self._undo_log.put(self._claimed, (candidate, is_second_half), True)
                    return candidate
        return None


def _is_match(candidate: LoggedInjection, fragment: InjectionFragment, content: str) -> bool:
    if candidate.content == content:
        return True
    if fragment.kind == "file_change":
        return False
    if fragment.kind == "notification" and _strip_notification_introduction(candidate.content) in content:
        return True
    if not candidate.is_partial:
        return fragment.family == "file_mention" and content in candidate.content
    # A file's lines are numbered in more than one way. Other fields are sent with wrapper text between them.
    return (
        fragment.family == "file_mention"
        or candidate.content in content
        or all(line in content for line in candidate.content.split("\n"))
    )


def _strip_notification_introduction(content: str) -> str:
    """Remove the introduction, which depends on whether a prompt accompanies the notification."""
    return content[max(0, content.find("\n<")) :].strip()
