"""Count tokens offline, and cache the count of each text."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from msgspec import msgpack

from ccproxy.client.model_ids import get_model_generation
from ccproxy.errors import CcproxyError
from ccproxy.store.disk_cache import DiskCache
from ccproxy.tokens.bounded_cache import BoundedCache

type CountFunction = Callable[[str], int]

TOKENIZERS = ("ctok", "tiktoken")
# For analyses that need a session's structure and usage, and report no counted value.
UNCOUNTED = "uncounted"
# A shorter text is cached with its session: few recur elsewhere, and each row costs a query.
_MIN_DISK_CACHE_LENGTH = 4000

_decode_counts = msgpack.Decoder(dict[bytes, int]).decode


@cache
def _load_ctok(family: str) -> CountFunction:
    from ccproxy.tokens.fast_ctok import CtokCounter

    return CtokCounter(family).count


@cache
def _load_tiktoken(name: str) -> CountFunction:
    import tiktoken

    try:
        encoding = tiktoken.get_encoding(name)
    except (OSError, ValueError) as error:
        raise CcproxyError(
            f"tiktoken could not load its vocabulary {name}, which it downloads on first use. Go online "
            "once, point TIKTOKEN_CACHE_DIR at a copy, or omit --tokenizer to count offline."
        ) from error
    return lambda text: len(encoding.encode_ordinary(text))


class _VocabularyCounts(BoundedCache[str, int]):
    def __init__(self, tokenizer: "Tokenizer", vocabulary: str) -> None:
        super().__init__(partial(tokenizer.count_tokens, vocabulary))
        self.count: CountFunction = self.__getitem__
        self._tokenizer = tokenizer
        self._vocabulary = vocabulary

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle it as a reference, because count functions are compared to detect a change of vocabulary."""
        return self._tokenizer.get_counts, (self._vocabulary,)


class Tokenizer:
    """Provides the count function for a model. Counts are cached under `data_directory`, by text hash."""

    def __init__(self, name: str = "ctok", data_directory: Path | None = None) -> None:
        if name not in (*TOKENIZERS, UNCOUNTED):
            raise CcproxyError(f"Unknown tokenizer {name}. Choose {' or '.join(TOKENIZERS)}.")
        self.name = name
        self._disk_cache = DiskCache(
            data_directory if name in TOKENIZERS else None, f"tokens-{name}-1", library=name
        )
        self._counts_by_vocabulary: dict[str, _VocabularyCounts] = {}
        self._short_text_counts: dict[bytes, int] | None = None

    def get_count_function(self, model: str | None) -> CountFunction:
        if self.name == UNCOUNTED:
            return len
        return self.get_counts(self._select_vocabulary(model or "")).count

    def get_counts(self, vocabulary: str) -> _VocabularyCounts:
        if vocabulary not in self._counts_by_vocabulary:
            self._counts_by_vocabulary[vocabulary] = _VocabularyCounts(self, vocabulary)
        return self._counts_by_vocabulary[vocabulary]

    @contextmanager
    def cache_session_counts(self, session_id: str) -> Iterator[None]:
        """Cache the counts of a session's short texts in one row, so that a repeat counts nothing."""
        if self._short_text_counts is not None:
            # An enclosing block stores the counts.
            yield
            return
        key = b"short " + session_id.encode(errors="surrogatepass")
        cached_row = self._disk_cache.get(key)
        counts = _decode_counts(cached_row) if cached_row else {}
        initial_size = len(counts)
        self._short_text_counts = counts
        try:
            yield
        finally:
            self._short_text_counts = None
            if len(counts) > initial_size:
                self._disk_cache.put(key, msgpack.encode(counts))

    def save(self) -> None:
        """Write the new counts, unless a session's block is open: its caller writes them all at once."""
        if self._short_text_counts is None:
            self._disk_cache.save()

    def _select_vocabulary(self, model: str) -> str:
        if self.name == "tiktoken":
            return "o200k_base" if re.search(r"gpt-(4o|4\.1|[5-9]|oss)|\bo[1-9]\b", model) else "cl100k_base"
        # 4.8 and later have the vocabulary of 4.7, and differ only in the overhead of a message.
        return "4.7" if get_model_generation(model) >= (4, 7) else "3.0"

    def count_tokens(self, vocabulary: str, text: str) -> int:
        key = hashlib.sha256(f"{vocabulary} {text}".encode(errors="surrogatepass")).digest()[:16]
        if self.name == "ctok" and len(text) < _MIN_DISK_CACHE_LENGTH:
            counts = {} if self._short_text_counts is None else self._short_text_counts
            if key not in counts:
                counts[key] = _load_ctok(vocabulary)(text)
            return counts[key]
        if cached_count := self._disk_cache.get(key):
            return int(cached_count)
        count_tokens = _load_ctok(vocabulary) if self.name == "ctok" else _load_tiktoken(vocabulary)
        token_count = count_tokens(text)
        self._disk_cache.put(key, b"%d" % token_count)
        return token_count
