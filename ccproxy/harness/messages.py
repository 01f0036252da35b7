"""Build the messages, errors and stream events of the Messages API."""

import json
from collections.abc import Iterator

from ccproxy.models import Json


def build_tool_call(name: str, /, **arguments: object) -> Json:
    """Build a script step in which the model calls a tool, which the client then really runs."""
    return {"type": "tool_use", "name": name, "input": arguments}


def build_message(message_id: str, model: str, content: list[Json], usage: Json) -> Json:
    return {
        "id": message_id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
        "stop_sequence": None,
        "usage": usage,
    }


def build_error(error_type: str, message: str, error_code: str | None = None) -> Json:
    error: Json = {"type": error_type, "message": message}
    if error_code:
        error["details"] = {"error_code": error_code}
    return {"type": "error", "error": error}


def get_content_blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def generate_stream_events(message: Json) -> Iterator[Json]:
    """Yield the events that stream a finished `message`."""
    usage = message["usage"]
    start: Json = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(message["content"]):
        empty_fields: Json = {"text": ""}
        delta = {"type": "text_delta", "text": block.get("text")}
        if block["type"] == "tool_use":
            empty_fields = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty_fields}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop_fields = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop_fields, "usage": {"output_tokens": usage["output_tokens"]}}
    yield {"type": "message_stop"}


def encode_sse(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
