"""A conversation's turns, and the immutable list that holds them."""

from collections.abc import Iterator

from msgspec import Struct

from ccproxy.models.content import Block


class AttachmentPart(Struct, frozen=True):
    """One of the files, skills, servers or hooks that share an attachment."""

    subject: str | None
    added_by: str | None
    text: str = ""


class TranscriptLocation(Struct, frozen=True, gc=False):
    """The transcript line of a turn, and how that line classifies the turn."""

    line: int
    # "typed", "meta" for the client's own user lines, "result", "reply", or an attachment's type.
    origin: str
    # The kind that the line's fields give: a known attachment type, or `isCompactSummary`.
    kind: str | None = None
    subject: str | None = None
    # The estimated tokens of the wrapper that the client sent around the turn's text but did not log.
    framing_tokens: int = 0
    added_by: str | None = None
    parts: tuple[AttachmentPart, ...] = ()
    # False where the turn's text is only the attachment's fields.
    is_verbatim: bool = True
    # When a tool result was logged.
    time: float | None = None


class Turn(Struct, frozen=True, cache_hash=True, gc=False):
    """One entry of a request's `messages`."""

    role: str
    blocks: tuple[Block, ...]
    # The model sees it only until the next user turn.
    transient: bool = False
    location: TranscriptLocation | None = None


class TurnList(Struct, frozen=True, eq=False):
    """An immutable linked list of turns, newest first, so that calls share their common prefix."""

    before: "TurnList | None"
    turn: Turn
    length: int

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.length} turns)"


def append_turn(history: TurnList | None, turn: Turn) -> TurnList:
    """Return a new list that is `history` followed by `turn`."""
    return TurnList(history, turn, history.length + 1 if history else 1)


def iterate_newest_first(history: TurnList | None) -> Iterator[Turn]:
    while history:
        yield history.turn
        history = history.before
