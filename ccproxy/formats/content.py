"""Parse the Messages format's content blocks, system prompt and tools."""

import json
import sys
import zlib
from collections.abc import Iterator

from ccproxy.formats.json_utils import as_object, as_objects, as_text
from ccproxy.formats.media import count_pdf_pages, read_image_size
from ccproxy.models import Baseline, Block, Json, RequestOptions, Tool, Turn

# The billing block changes on every call, is not billed, and does not break the cache.
BILLING_BLOCK_PREFIX = "x-anthropic-billing-header:"
# Signatures have a common prefix and end in a checksum.
_SIGNATURE_CHARACTERS = 24
_DEFAULT_TTL = "5m"
_TEXT_FIELDS = ("title", "url", "context", "text", "content", "stdout", "stderr")
_DATA_FIELDS = ("data", "media_type", "file_id", "encrypted_content")
_PARSED_TOOL_FIELDS = ("name", "type", "description", "input_schema", "defer_loading", "cache_control")
_NESTING_FIELDS = ("content", "source", "tool_references")


def _serialize_json(value: object, ascii_only: bool = False) -> str:
    try:
        return json.dumps(value, ensure_ascii=ascii_only)
    except RecursionError:
        return ""


def parse_blocks(content: object) -> tuple[Block, ...]:
    if isinstance(content, str):
        return (Block("text", content),)
    return tuple(map(_parse_block, as_objects(content)))


def _parse_block(raw: Json) -> Block:
    match kind := sys.intern(as_text(raw.get("type"))):
        case "text":
            return Block(kind, as_text(raw.get("text")))
        case "thinking" | "redacted_thinking":
            text = as_text(raw.get("thinking"))
            signature = as_text(raw.get("signature") or raw.get("data"))
            return Block(kind, text, opaque=not text, signature=signature[-_SIGNATURE_CHARACTERS:])
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            return Block(
                kind, _serialize_json(raw.get("input", {})), as_text(raw.get("id")), as_text(raw.get("name"))
            )
        case "tool_result" if isinstance(result := raw.get("content"), str):
            return Block(kind, result, as_text(raw.get("tool_use_id")), is_error=raw.get("is_error") is True)
        case "tool_addition" if name := as_text(as_object(raw.get("tool")).get("name")):
            return Block(kind, loads=(name,))
    return _parse_container_block(kind, raw)


def _parse_container_block(kind: str, raw: Json) -> Block:
    """Flatten a result, an image, a document or a summary, with its nested objects, into one block."""
    texts: list[str] = []
    loaded_tools: list[str] = []
    images: list[tuple[int, int]] = []
    page_count = 0
    encrypted_bytes = 0
    data_checksum = 0
    is_opaque = False
    for part in _iterate_nested_objects(raw):
        texts += (text for field in _TEXT_FIELDS if (text := as_text(part.get(field))))
        for field in _DATA_FIELDS:
            data_checksum = zlib.crc32(as_text(part.get(field)).encode(errors="replace"), data_checksum)
        source = as_object(part.get("source"))
        match part.get("type"):
            case "tool_reference":
                loaded_tools.append(as_text(part.get("tool_name")))
            case "document" if source.get("type") in ("text", "content"):
                if document_text := as_text(source.get("data")):
                    texts.append(document_text)
            case "document":
                page_count += count_pdf_pages(as_text(source.get("data")))
                is_opaque = True
            case "image":
                if dimensions := read_image_size(as_text(source.get("data"))):
                    images.append(dimensions)
                is_opaque = True
            case "web_search_result":
                encrypted_bytes += len(as_text(part.get("encrypted_content"))) * 3 // 4
                is_opaque = True
    return Block(
        kind,
        "\n\n".join(texts),
        as_text(raw.get("tool_use_id")) if kind.endswith("tool_result") else None,
        is_error=raw.get("is_error") is True,
        opaque=is_opaque or not (texts or loaded_tools or kind.endswith("tool_result")),
        loads=tuple(loaded_tools),
        images=tuple(images),
        pdf_pages=page_count,
        encrypted_bytes=encrypted_bytes,
        data_checksum=data_checksum,
    )


def _iterate_nested_objects(raw: Json) -> Iterator[Json]:
    """Yield `raw` and its nested objects in document order. Recursion would let input overflow the stack."""
    pending = [raw]
    while pending:
        part = pending.pop()
        yield part
        for field in _NESTING_FIELDS:
            child = part.get(field)
            if isinstance(child, dict):
                pending.append(child)
            else:
                pending += reversed(as_objects(child))


def parse_cache_ttl(raw: Json) -> str | None:
    """Return the TTL of the `cache_control` on `raw` or on an object nested in it, if there is one."""
    for part in _iterate_nested_objects(raw):
        if cache_control := as_object(part.get("cache_control")):
            return as_text(cache_control.get("ttl")) or _DEFAULT_TTL
    return None


def parse_turn(message: Json) -> Turn:
    transient = message.get("clear_at") not in (None, "never")
    return Turn(as_text(message.get("role")), parse_blocks(message.get("content")), transient)


def parse_system(system: object) -> tuple[str, ...]:
    return tuple(
        block.text for block in parse_blocks(system) if not block.text.startswith(BILLING_BLOCK_PREFIX)
    )


def parse_tools(tools: object) -> tuple[Tool, ...]:
    return tuple(map(_parse_tool, as_objects(tools)))


def _parse_tool(raw: Json) -> Tool:
    name = as_text(raw.get("name"))
    # The serialization whose token count is closest to the API's.
    fields = {"description": raw.get("description", ""), "name": name, "parameters": raw.get("input_schema")}
    if not fields["description"]:
        del fields["description"]
    kind = None if "input_schema" in raw else (as_text(raw.get("type")) or None)
    other_fields = {field: raw[field] for field in sorted(raw) if field not in _PARSED_TOOL_FIELDS}
    return Tool(
        name,
        _serialize_json(fields, ascii_only=True),
        raw.get("defer_loading") is True,
        kind,
        _serialize_json(other_fields) if other_fields else "",
    )


def parse_baseline(request: Json) -> Baseline:
    return Baseline(
        parse_system(request.get("system")), parse_tools(request.get("tools")), parse_options(request)
    )


def parse_options(request: Json) -> RequestOptions:
    output_config = as_object(request.get("output_config"))
    schema = as_object(output_config.get("format") or request.get("output_format")).get("schema")
    edits = {
        as_text(edit.get("type")).rpartition("_")[0]: edit
        for edit in as_objects(as_object(request.get("context_management")).get("edits"))
    }
    keep = edits.get("clear_thinking", {}).get("keep")
    return RequestOptions(
        forces_tool=as_object(request.get("tool_choice")).get("type") in ("any", "tool"),
        output_schema=_serialize_json(schema) if schema else None,
        thinking=as_text(as_object(request.get("thinking")).get("type")) or None,
        has_task_budget=bool(output_config.get("task_budget")),
        may_compact="compact" in edits,
        keeps_thinking="all" in (keep, as_object(keep).get("type")) if keep else None,
    )


def parse_settings(request: Json) -> dict[str, str]:
    effort = as_object(request.get("output_config")).get("effort")
    values = {"effort": effort, "thinking": request.get("thinking"), "speed": request.get("speed")}
    return {
        name: (as_text(value) or _serialize_json(value)) if value else "default"
        for name, value in values.items()
    }


def parse_miss_reason(message: Json) -> str | None:
    """Return the API's explanation of a cache miss, if `message` has one."""
    reason = as_object(message.get("diagnostics")).get("cache_miss_reason")
    return as_text(as_object(reason).get("type") or reason) or None
