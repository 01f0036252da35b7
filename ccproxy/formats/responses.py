"""Parse a response body into one message. The body may be streamed, and may be truncated."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from ccproxy.formats.aws_event_stream import is_event_stream, split_frames
from ccproxy.formats.content import parse_blocks, parse_miss_reason
from ccproxy.formats.json_utils import as_object, as_text, parse_object_or_empty
from ccproxy.formats.usage import parse_message_usage, parse_usage, replace_first_pass
from ccproxy.models import Block, Json, Usage

_SSE_DATA = re.compile(rb"^data: ?(.*)", re.MULTILINE)
_DELTA_FIELDS = ("text", "thinking", "partial_json", "signature", "content")


class ParsedResponse(Struct, frozen=True):
    message_id: str | None = None
    model: str | None = None
    blocks: tuple[Block, ...] = ()
    usage: Usage | None = None
    stop_reason: str | None = None
    miss_reason: str | None = None
    error: str | None = None


def parse_response(body: bytes) -> ParsedResponse:
    if is_event_stream(body):
        return _parse_stream(_decode_aws_events(body))
    if body.lstrip().startswith(b"{"):
        message = parse_object_or_empty(body)
        return _build_response(message, _parse_error(message) if "content" not in message else None)
    return _parse_stream(parse_object_or_empty(match[1]) for match in _SSE_DATA.finditer(body))


def _decode_aws_events(body: bytes) -> Iterator[Json]:
    frames, _ = split_frames(body)
    for frame in frames:
        payload = parse_object_or_empty(frame.payload)
        if "bytes" not in payload:
            yield {"type": "error", "error": payload}
            continue
        try:
            yield parse_object_or_empty(base64.b64decode(as_text(payload["bytes"])))
        except ValueError:
            return


def _parse_stream(events: Iterable[Json]) -> ParsedResponse:
    message: Json = {}
    blocks: dict[str, Json] = {}
    deltas: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    first_usage = None
    error = None
    is_finished = False
    for event in events:
        match event.get("type"):
            case "content_block_delta":
                delta = as_object(event.get("delta"))
                for field in _DELTA_FIELDS:
                    if field in delta:
                        deltas[str(event.get("index")), field].append(as_text(delta[field]))
            case "content_block_start":
                block = as_object(event.get("content_block"))
                blocks[str(event.get("index"))] = block
                if block.get("type") == "fallback" and (model := as_object(block.get("to")).get("model")):
                    message["model"] = model
            case "message_start":
                message = as_object(event.get("message"))
                first_usage = parse_usage(message.get("usage"))
            case "message_delta":
                # The final usage is cumulative, but lacks some of the first one's fields.
                final_usage = as_object(event.get("usage"))
                # A gateway sends 0 for a count that it omits. After several passes, 0 is a real count.
                unset_values: tuple[object, ...] = (
                    (None,) if final_usage.get("iterations") else (None, 0, "", {})
                )
                final_usage = {key: value for key, value in final_usage.items() if value not in unset_values}
                message |= {key: value for key, value in as_object(event.get("delta")).items() if value}
                message["usage"] = as_object(message.get("usage")) | final_usage
            case "message_stop":
                is_finished = True
            case "error":
                error = _parse_error(event) or "an error event"
    for (index, field), texts in deltas.items():
        block = blocks.setdefault(index, {})
        text = "".join(texts)
        if field == "partial_json":
            block["input"] = parse_object_or_empty(text.encode())
        else:
            block[field] = text
    if message and not is_finished:
        error = error or "the stream ended early"
    # Without server tools the final usage has the correct prompt size. Gateways report 0 at the start.
    has_server_tools = any(block.get("type") == "server_tool_use" for block in blocks.values())
    return _build_response(
        message | {"content": list(blocks.values())}, error, first_usage if has_server_tools else None
    )


def _build_response(message: Json, error: str | None, first_pass: Usage | None = None) -> ParsedResponse:
    usage = parse_message_usage(message)
    if (
        usage
        and first_pass
        and first_pass.context > 0
        and (not usage.first_pass or usage.first_pass.estimated)
    ):
        usage = replace_first_pass(usage, first_pass)
    return ParsedResponse(
        as_text(message.get("id")) or None,
        as_text(message.get("model")) or None,
        parse_blocks(message.get("content")),
        None if usage and usage.is_empty else usage,
        as_text(message.get("stop_reason")) or None,
        parse_miss_reason(message),
        error,
    )


def _parse_error(body: Json) -> str | None:
    error = as_object(body.get("error")) or body
    error_parts = [as_text(error.get("type")), as_text(error.get("message")) or as_text(body.get("error"))]
    return ": ".join(filter(None, error_parts)) or None
