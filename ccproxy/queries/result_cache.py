"""Store the results of queries in the index, for as long as no session changes."""

from collections.abc import Callable

import msgspec

from ccproxy.sessions.indexer import SessionIndexer
from ccproxy.store.disk_cache import encode_exactly, hash_key


class ResultCache:
    """`state` is the hash of all sessions' states. The index deletes the rows of every other one."""

    def __init__(self, indexer: SessionIndexer, state: bytes) -> None:
        self._catalog = indexer.catalog
        self._database = indexer.database
        self._state = state

    def load_result[Result](
        self, name: str, inputs: object, result_type: type[Result], compute: Callable[[], Result]
    ) -> Result:
        """Return the stored result, or compute and store it. Only the latest result of `name` is retained.

        The `repr` of `inputs` must change with every input of `compute` other than the sessions.
        """
        result = self.read_result(name, inputs, result_type)
        if result is None:
            result = compute()
            self.write_result(name, inputs, result_type, result)
        return result

    def read_result[Result](self, name: str, inputs: object, result_type: type[Result]) -> Result | None:
        key = self._build_key(name)
        rows = self._database.read("results", [key]).get(key)
        self._database.close()
        if not rows or self._catalog.has_faults:
            return None
        inputs_hash, encoded = rows[0]
        is_current = inputs_hash == hash_key(ascii(inputs))
        return msgspec.msgpack.decode(encoded, type=result_type) if is_current else None

    def write_result[Result](
        self, name: str, inputs: object, result_type: type[Result], result: Result
    ) -> None:
        # Without a stored result, every run reports a fault, and retries a write, until it is repaired.
        if not self._catalog.has_faults and (encoded := encode_exactly(result, result_type)):
            self._database.write("results", self._build_key(name), [(hash_key(ascii(inputs)), encoded)])
            self._database.close()

    def _build_key(self, name: str) -> bytes:
        return self._state + hash_key(name, 8)
