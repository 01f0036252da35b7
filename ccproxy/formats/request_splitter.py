"""Split a request body at its messages, without parsing those that an earlier request contained."""

import json
import re
from itertools import pairwise

from ccproxy.formats.prefix_cache import PrefixCache
from ccproxy.models import RequestBody

_OBJECT_KEY = re.compile(r'\s*[{,]\s*"([^"\\]*)"\s*:\s*')
_SEPARATOR = re.compile(r"\s*,?\s*")
_OBJECT_END = re.compile(r"\s*}\s*\Z")
# The API's maximum number of messages. A body with more chunks is not split.
_MAX_CHUNKS = 100_000

# Only a value's end offset is needed, so objects are discarded as soon as they are parsed.
_decode_value = json.JSONDecoder(object_pairs_hook=len).raw_decode


class RequestSplitter:
    """Caches recent conversations, so that a split compares the known prefix and parses only the rest."""

    def __init__(self) -> None:
        self._prefix_cache = PrefixCache[tuple[bytes, ...]]()
        self._previous_tools = b"[]"

    def split_body(self, body: bytes) -> RequestBody:
        try:
            return self._split_object(body)
        except (ValueError, RecursionError):
            return RequestBody((body,))

    def _split_object(self, body: bytes) -> RequestBody:
        # In Latin-1 a character's offset is its byte's offset, and no byte is invalid.
        text = body.decode("latin-1")
        head_offsets = [0]
        tail_offsets: list[int] = []
        offsets = head_offsets
        position = 0
        messages: tuple[bytes, ...] = ()
        while key_match := _OBJECT_KEY.match(text, position):
            if len(offsets) > _MAX_CHUNKS:
                raise ValueError(f"body has more than {_MAX_CHUNKS} chunks")
            start = key_match.end()
            is_list = text.startswith("[", start)
            if key_match[1] == "messages" and is_list and offsets is head_offsets:
                head_offsets.append(start + 1)
                messages, end = self._split_messages(body, text, start + 1)
                offsets = tail_offsets
                offsets.append(end)
                position = text.index("]", end) + 1
            elif key_match[1] == "system" and is_list:
                # The first block changes on every call; the others rarely do.
                offsets += [start + 1, *_find_element_ends(text, start + 1)]
                position = text.index("]", offsets[-1]) + 1
            elif key_match[1] == "tools" and is_list:
                if not body.startswith(self._previous_tools, start):
                    self._previous_tools = body[start : _decode_value(text, start)[1]]
                position = start + len(self._previous_tools)
                offsets += [start, position]
            else:
                position = _decode_value(text, start)[1]
                if key_match[1] == "system":
                    offsets += [start, position]
        if not _OBJECT_END.match(text, position):
            raise ValueError(f"body is not a single JSON object: unexpected data at offset {position}")
        offsets.append(len(body))
        return RequestBody(
            _slice_at_offsets(body, head_offsets), messages, _slice_at_offsets(body, tail_offsets)
        )

    def _split_messages(self, body: bytes, text: str, position: int) -> tuple[tuple[bytes, ...], int]:
        """Return each message with its leading separator, and the end offset of the last one."""
        start = position
        ends = _find_element_ends(text, position, max_count=1)
        if not ends:
            return (), position
        first_message = body[position : ends[0]]
        previous_messages = self._prefix_cache.pop(first_message) or ()
        shared_count = 0
        for message in previous_messages:
            # A closing brace shows that the match cannot be the start of something longer.
            if not (body.startswith(message, position) and message.endswith(b"}")):
                break
            position += len(message)
            shared_count += 1
        offsets = [position, *_find_element_ends(text, position)]
        messages = previous_messages[:shared_count] + _slice_at_offsets(body, offsets)
        self._prefix_cache.put(first_message, messages, offsets[-1] - start)
        return messages, offsets[-1]


def _find_element_ends(text: str, position: int, max_count: int | None = None) -> list[int]:
    ends: list[int] = []
    while len(ends) != max_count and (separator := _SEPARATOR.match(text, position)):
        if text.startswith("]", separator.end()):
            break
        position = _decode_value(text, separator.end())[1]
        ends.append(position)
        if len(ends) > _MAX_CHUNKS:
            raise ValueError(f"array has more than {_MAX_CHUNKS} elements at offset {position}")
    return ends


def _slice_at_offsets(body: bytes, offsets: list[int]) -> tuple[bytes, ...]:
    return tuple(body[start:end] for start, end in pairwise(offsets))
