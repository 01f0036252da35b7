"""The parts of a captured request that are not content, and so are not in its baseline or its turns."""

from msgspec import Struct

from ccproxy.models.turns import TurnList


class Breakpoint(Struct, frozen=True):
    """A `cache_control` on a block of the last turn of `history`."""

    history: TurnList
    # Negative, because a server-side compaction drops the first blocks of its turn.
    block_index: int
    ttl: str


class WireDetails(Struct, frozen=True):
    # Joined, they are the body without its messages. Calls share the large ones.
    chunks: tuple[bytes, ...]
    breakpoints: tuple[Breakpoint, ...]
    # The number of messages in the body. In a message thread the server supplies the earlier ones.
    message_count: int
    # The `anthropic-beta` header.
    betas: str
