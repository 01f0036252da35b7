"""A prompt cache that follows the API's documented rules, for the mock API's usage fields.

Its only input is requests. It shares no logic with the analysis, because it tests the analysis' predictions.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from ccproxy.client.model_ids import normalize_model_id
from ccproxy.formats.content import BILLING_BLOCK_PREFIX, parse_blocks
from ccproxy.harness.messages import get_content_blocks
from ccproxy.models import Json
from ccproxy.tokens.token_overhead import get_token_overhead

LIFETIMES = {"5m": 300, "1h": 3600}
# A breakpoint checks this many positions, including its own.
_LOOKBACK_POSITIONS = 20
# A run of blocks of one of these types is a single position.
_GROUPED_TYPES = ("tool_use", "tool_result")
_MIN_PREFIX_TOKENS = (
    (r"opus-4-[56]|haiku-4-5", 4096),
    (r"opus-4-7|mythos-preview|3(-5)?-haiku", 2048),
    (r"opus-5|fable|mythos|(sonnet|haiku)-5-[5-9]", 512),
    (r"", 1024),
)


class _Prefix(Struct, frozen=True):
    digest: bytes
    tokens: int
    position: int
    # The TTL of its last block, if that block is a breakpoint.
    ttl: str | None


class _CacheEntry(Struct):
    last_used: float
    lifetime: int


def _iterate_prompt_blocks(request: Json) -> Iterator[tuple[object, Json]]:
    """Yield each block in prompt order, with the settings that its cache entry also depends on."""
    tools = request.get("tools", [])
    model = request.get("model")
    yield from ((model, tool) for tool in tools if not tool.get("defer_loading"))
    for block in get_content_blocks(request.get("system", [])):
        if not block["text"].startswith(BILLING_BLOCK_PREFIX):
            yield (model, request.get("speed")), block
    effort = request.get("output_config", {}).get("effort")
    settings = model, effort, *(request.get(name) for name in ("speed", "thinking", "tool_choice"))
    for message in request["messages"]:
        for block in get_content_blocks(message["content"]):
            yield (message["role"], settings), block
            # A deferred tool joins the prompt where a search loads it.
            for name in parse_blocks([block])[0].loads:
                yield from (
                    (settings, tool) for tool in tools if tool.get("defer_loading") and tool["name"] == name
                )


class PromptCache:
    def __init__(self, count_tokens: Callable[[str, Json], int]) -> None:
        self._count_tokens = count_tokens
        self._entries: dict[bytes, _CacheEntry] = {}

    def compute_usage(self, request: Json, now: float) -> Json:
        """Return the input usage of `request`. Reads refresh entries, and breakpoints write them."""
        prefixes = list(self._iterate_prefixes(request))
        breakpoints = [(index, prefix.ttl) for index, prefix in enumerate(prefixes) if prefix.ttl]
        if automatic_cache_control := request.get("cache_control"):
            breakpoints.append((len(prefixes) - 1, automatic_cache_control.get("ttl", "5m")))
        read_tokens = max(
            (self._read_longest_prefix(prefixes, index, now) for index, _ in breakpoints), default=0
        )
        model = normalize_model_id(request.get("model", ""))
        min_tokens = next(tokens for models, tokens in _MIN_PREFIX_TOKENS if re.search(models, model))
        cached_tokens = read_tokens
        written_tokens = dict.fromkeys(LIFETIMES, 0)
        for index, ttl in breakpoints:
            prefix = prefixes[index]
            if prefix.tokens >= min_tokens and not self._get_unexpired_entry(prefix, now):
                self._entries[prefix.digest] = _CacheEntry(now, LIFETIMES[ttl])
                written_tokens[ttl] += max(0, prefix.tokens - cached_tokens)
                cached_tokens = max(cached_tokens, prefix.tokens)
        return {
            "input_tokens": (prefixes[-1].tokens if prefixes else 0) - cached_tokens,
            "cache_read_input_tokens": read_tokens,
            "cache_creation_input_tokens": cached_tokens - read_tokens,
            "cache_creation": {
                f"ephemeral_{ttl}_input_tokens": tokens for ttl, tokens in written_tokens.items()
            },
        }

    def _iterate_prefixes(self, request: Json) -> Iterator[_Prefix]:
        model = request.get("model", "")
        hasher = hashlib.sha256()
        tokens = get_token_overhead(model).preamble if request.get("tools") else 0
        position = 0
        previous_type = None
        for settings, block in _iterate_prompt_blocks(request):
            content = {key: value for key, value in block.items() if key != "cache_control"}
            hasher.update(json.dumps([settings, content], sort_keys=True).encode())
            tokens += self._count_tokens(model, content)
            if "type" in block or previous_type not in _GROUPED_TYPES:
                continues_group = previous_type in _GROUPED_TYPES and block["type"] == previous_type
                if not continues_group:
                    position += 1
                previous_type = block.get("type")
            cache_control = block.get("cache_control")
            yield _Prefix(
                hasher.digest(), tokens, position, cache_control.get("ttl", "5m") if cache_control else None
            )

    def _read_longest_prefix(self, prefixes: list[_Prefix], index: int, now: float) -> int:
        """Return the size of the longest cached prefix that the breakpoint at `index` reaches."""
        for prefix in reversed(prefixes[: index + 1]):
            if prefixes[index].position - prefix.position >= _LOOKBACK_POSITIONS:
                break
            if entry := self._get_unexpired_entry(prefix, now):
                entry.last_used = now
                return prefix.tokens
        return 0

    def _get_unexpired_entry(self, prefix: _Prefix, now: float) -> _CacheEntry | None:
        entry = self._entries.get(prefix.digest)
        return entry if entry and now - entry.last_used < entry.lifetime else None
