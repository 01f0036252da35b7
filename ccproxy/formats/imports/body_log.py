"""Import the directory that Claude Code writes under OTEL_LOG_RAW_API_BODIES=file:DIR."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ccproxy.formats.compression import MAX_BODY_BYTES
from ccproxy.formats.content import parse_blocks
from ccproxy.formats.http_sanitizer import RawExchange
from ccproxy.formats.imports.common import ImportedExchanges, ImportFailure
from ccproxy.formats.json_utils import (
    as_object,
    as_objects,
    as_text,
    parse_object,
    parse_object_or_empty,
    parse_time,
)
from ccproxy.formats.jsonl import JsonlReader

_INDEX_FILENAME = "index.jsonl"
_REQUEST_SUFFIX = ".request.json"
_RESPONSE_SUFFIX = ".response.json"
_PREVIOUS_REQUEST = re.compile(r"cc_prev_req=([\w-]+)")
_MAX_CALL_SECONDS = 3600


def is_body_log_file(path: Path) -> bool:
    if path.name == _INDEX_FILENAME:
        return any(path.parent.glob(f"*{_REQUEST_SUFFIX}"))
    return path.name.endswith((_REQUEST_SUFFIX, _RESPONSE_SUFFIX))


def read_directory(directory: Path) -> ImportedExchanges:
    """Yield the logged calls. A request without a response is skipped: it failed or is still running."""
    # Only files that are listed here are opened, whatever names the index holds.
    files = {
        path.name: path
        for path in directory.iterdir()
        if path.name.endswith((_REQUEST_SUFFIX, _RESPONSE_SUFFIX))
        and path.is_file()
        and not path.is_symlink()
    }
    if (directory / _INDEX_FILENAME).is_file():
        index = JsonlReader(directory / _INDEX_FILENAME, parse_object)
        for line_number, entry in index.read():
            request = files.pop(as_text(entry.get("request_file")), None)
            response = files.pop(as_text(entry.get("response_file")), None)
            if request and response:
                yield _build_exchange(request, response, parse_time(entry.get("timestamp")))
            else:
                yield ImportFailure(f"line {line_number} of {_INDEX_FILENAME}", "missing a file")
        yield from (
            ImportFailure(f"line {line_number} of {_INDEX_FILENAME}") for line_number in index.skipped
        )
    # Older clients write no index.
    if responses := [path for name, path in files.items() if name.endswith(_RESPONSE_SUFFIX)]:
        requests = [path for name, path in files.items() if name.endswith(_REQUEST_SUFFIX)]
        for response, request in _pair_responses(requests, responses):
            if request:
                yield _build_exchange(request, response, None)
            else:
                yield ImportFailure(response.name, "not matched to a request")


def _read_body(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BODY_BYTES + 1).removeprefix(codecs.BOM_UTF8)


def _build_exchange(request: Path, response: Path, ended: float | None) -> RawExchange | ImportFailure:
    request_body = _read_body(request)
    response_body = _read_body(response)
    request_fields = parse_object_or_empty(request_body)
    if not request_fields:
        return ImportFailure(request.name)
    if not parse_object_or_empty(response_body):
        return ImportFailure(response.name)
    ended = ended or response.stat().st_mtime
    # A copy of the directory may not have preserved the modification times.
    request_mtime = request.stat().st_mtime
    betas = request_fields.get("betas")
    request_headers = [("anthropic-beta", as_text(beta)) for beta in betas] if isinstance(betas, list) else []
    request_id = response.name.removesuffix(_RESPONSE_SUFFIX)
    return RawExchange(
        url="/v1/messages",
        started=request_mtime if 0 <= ended - request_mtime < _MAX_CALL_SECONDS else ended,
        ended=ended,
        request_headers=request_headers,
        request_body=request_body,
        status=200,
        response_headers=[("request-id", request_id)] if request_id.startswith("req_") else [],
        response_body=response_body,
    )


class _LoggedRequest(Struct, frozen=True):
    path: Path
    time: float
    # A hash of its conversation and of its position in that conversation. A retry has the same hash.
    position_hash: int
    # The id and the position hash of the preceding request.
    previous_request_id: str | None
    previous_position_hash: int


def _parse_logged_request(path: Path) -> _LoggedRequest:
    request = parse_object_or_empty(_read_body(path))
    messages = as_objects(request.get("messages"))
    reply_indexes = [index for index, message in enumerate(messages) if message.get("role") == "assistant"]

    def hash_position(end: int) -> int:
        user_messages = [message for message in messages[:end] if message.get("role") == "user"]
        first_and_last = [
            parse_blocks(message.get("content")) for message in user_messages[:1] + user_messages[-1:]
        ]
        user_id = as_text(as_object(request.get("metadata")).get("user_id"))
        return hash((user_id, len(user_messages), *first_and_last))

    system = parse_blocks(request.get("system"))
    previous_match = _PREVIOUS_REQUEST.search(system[0].text) if system else None
    return _LoggedRequest(
        path=path,
        time=path.stat().st_mtime,
        position_hash=hash_position(len(messages)),
        previous_request_id=previous_match[1] if previous_match else None,
        previous_position_hash=hash_position(reply_indexes[-1] if reply_indexes else 0),
    )


def _pair_responses(requests: list[Path], responses: list[Path]) -> Iterator[tuple[Path, Path | None]]:
    """Yield each response with its request, or with None if the request is ambiguous.

    A conversation's next request has the id of the preceding response. A response without such a
    reference is paired only if exactly one request was running at its time.
    """
    unsent = sorted(map(_parse_logged_request, requests), key=lambda request: request.time, reverse=True)
    positions_by_id = {request.previous_request_id: request.previous_position_hash for request in unsent}
    attempts_by_position: defaultdict[int, list[_LoggedRequest]] = defaultdict(list)
    timed_responses = sorted((path.stat().st_mtime, path) for path in responses)
    unpaired_responses = []
    for time, response in timed_responses:
        while unsent and unsent[-1].time <= time:
            request = unsent.pop()
            attempts_by_position[request.position_hash].append(request)
        position_hash = positions_by_id.get(response.name.removesuffix(_RESPONSE_SUFFIX))
        if position_hash and (attempts := attempts_by_position.pop(position_hash, None)):
            yield response, attempts[-1].path
        else:
            unpaired_responses.append((time, response))
    unpaired_requests = [attempts[-1] for attempts in attempts_by_position.values()]
    unpaired_requests.sort(key=lambda request: request.time, reverse=True)
    running: list[_LoggedRequest] = []
    for time, response in unpaired_responses:
        while unpaired_requests and unpaired_requests[-1].time <= time:
            running.append(unpaired_requests.pop())
        running = [request for request in running if time - request.time < _MAX_CALL_SECONDS]
        yield response, running.pop().path if len(running) == 1 else None
