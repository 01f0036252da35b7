"""Make a real transcript grow like that of a running session."""

import re
from datetime import UTC, datetime

import orjson

_TIMESTAMP_PATTERN = re.compile(rb'(?<="timestamp":")[^"]+')


class TranscriptReplay:
    """Removes the last `message_count` messages from the transcript at `path`, to append them one by one.

    A message is a prompt or a tool result, with the reply to it. The rest is shifted to end at the present.
    """

    def __init__(self, path, message_count):
        self._path = path
        messages = _split_messages(path.read_bytes())
        assert len(messages) > message_count, f"{path} has only {len(messages)} messages"
        self._pending_messages = messages[-message_count:]
        history = b"".join(messages[:-message_count])
        last_time = max(map(_parse_timestamp, _TIMESTAMP_PATTERN.finditer(history)))
        offset = datetime.now(UTC) - last_time
        path.write_bytes(
            _TIMESTAMP_PATTERN.sub(lambda match: _format_timestamp(_parse_timestamp(match) + offset), history)
        )

    def append_next_message(self):
        message = self._pending_messages.pop(0)
        with self._path.open("ab") as file:
            file.write(_TIMESTAMP_PATTERN.sub(_format_timestamp(datetime.now(UTC)), message))


def _split_messages(data):
    """Split `data` after the last line of each reply."""
    lines = data.splitlines(keepends=True)
    end_by_reply_id = {}
    for end, record in enumerate(map(orjson.loads, lines), 1):
        if record.get("type") == "assistant":
            end_by_reply_id[record["message"].get("id")] = end
    ends = sorted(end_by_reply_id.values())
    return [b"".join(lines[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def _parse_timestamp(match):
    return datetime.fromisoformat(match[0].decode())


def _format_timestamp(timestamp):
    return timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z").encode()
