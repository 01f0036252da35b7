"""When the client writes a `last-prompt` line: on exit, at a compaction, and periodically while it runs."""

from ccproxy.client.releases import parse_version

LAST_PROMPT = "last-prompt"
# The marker type of a `last-prompt` line that was written periodically, and so is no evidence of an exit.
PERIODIC_LAST_PROMPT = "periodic-last-prompt"

_PERIOD_BYTES = 32 * 1024
_FIRST_PERIODIC_RELEASE = (2, 1, 110)


def is_periodic_write(version: str | None, byte_count: int) -> bool:
    """Return whether a `last-prompt` line can be a periodic one.

    `byte_count` is the size of the transcript lines since the previous `last-prompt` line.
    """
    return byte_count >= _PERIOD_BYTES and parse_version(version) >= _FIRST_PERIODIC_RELEASE
