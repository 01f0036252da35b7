"""Convert a transcript's `attachment` lines to the turns that the client sent for them."""

from collections.abc import Iterator

from msgspec.structs import replace

from ccproxy.client import injection_sources
from ccproxy.client.attachments import (
    FILE_TYPE,
    HOOK_CONTEXT_TYPE,
    AttachmentRule,
    find_attachment_rule,
    get_field_texts,
    get_field_values,
)
from ccproxy.client.prompts import CLIENT_TEXT_PREFIXES, LOCAL_INPUT_TAGS
from ccproxy.formats.content import parse_blocks
from ccproxy.formats.json_utils import as_object, as_objects, as_text, parse_object_or_empty
from ccproxy.models import AttachmentPart, Block, Json, TranscriptLocation, Turn

_OPENING_TAG = "<system-reminder>\n"
_CLOSING_TAG = "\n</system-reminder>"
_CHARACTERS_PER_PATH_TOKEN = 2.3
_MAX_PENDING_HOOK_OUTPUTS = 256


class AttachmentContext:
    """The state that a conversation's earlier lines give its next attachment. It must observe every line."""

    def __init__(self) -> None:
        # The files that follow a compaction are attached by the client, not by a prompt.
        self.is_restoring = False
        # The context that each hook of the latest events returned, with the hook's command.
        self._hook_outputs: list[tuple[str, str]] = []

    def observe_record(self, record: Json) -> None:
        match record.get("type"):
            case "assistant":
                self.is_restoring = False
            case "user" if record.get("isCompactSummary"):
                self.is_restoring = True
            case "user" if self.is_restoring and not record.get("isMeta"):
                blocks = parse_blocks(as_object(record.get("message")).get("content"))
                self.is_restoring = all(
                    block.text.startswith(CLIENT_TEXT_PREFIXES + LOCAL_INPUT_TAGS) for block in blocks
                )
            case "attachment":
                self._record_hook_output(as_object(record.get("attachment")))

    def _record_hook_output(self, fields: Json) -> None:
        command = as_text(fields.get("command"))
        stdout = as_text(fields.get("stdout"))
        if command and "additionalContext" in stdout:
            output = parse_object_or_empty(stdout.encode(errors="replace"))
            self._hook_outputs += [
                (text, command) for text in get_field_texts(output, "hookSpecificOutput.additionalContext")
            ]
            del self._hook_outputs[:-_MAX_PENDING_HOOK_OUTPUTS]

    def pop_hook_source(self, additional_context: str) -> str | None:
        """Return the source name of the hook that returned `additional_context`, and remove its entry."""
        for index, (text, command) in enumerate(self._hook_outputs):
            if text == additional_context:
                del self._hook_outputs[index]
                return injection_sources.format_hook_source(command)
        return None


def parse_attachment_turns(
    record: Json, line_number: int, client_renders: bool, context: AttachmentContext
) -> Iterator[Turn]:
    """Yield the turns of an attachment line: none if the attachment is never sent.

    `client_renders` is true if the client logs the text that it sends.
    """
    fields = as_object(record.get("attachment"))
    location = TranscriptLocation(line_number, as_text(fields.get("type")))
    row = find_attachment_rule(location.origin, fields)
    if row and row.kind:
        location = _classify_attachment(location, row, fields, context)
    if client_renders and (rendered := as_objects(record.get("rendered"))):
        blocks = tuple(block for entry in rendered for block in parse_blocks(entry.get("content")))
        if record.get("renderedRole") == "system":
            yield Turn("system", tuple(map(_strip_reminder_tags, blocks)), False, location)
        else:
            yield Turn("user", blocks, False, location)
    # A client that logs text logs only the role for an attachment that holds an image.
    elif row and row.kind and (not client_renders or "renderedRole" in record):
        wrapper_tokens = row.get_wrapper_tokens(as_text(record.get("version")))
        location = replace(location, is_verbatim=False, framing_tokens=wrapper_tokens)
        yield from _build_turns_from_fields(location, row, fields)


def _classify_attachment(
    location: TranscriptLocation, row: AttachmentRule, fields: Json, context: AttachmentContext
) -> TranscriptLocation:
    location = replace(
        location, kind=row.kind, subject=_get_subject(row, fields), added_by=row.added_by(fields)
    )
    if row.type == FILE_TYPE and context.is_restoring:
        return replace(location, kind="compaction", added_by=injection_sources.CLIENT)
    if row.type == HOOK_CONTEXT_TYPE:
        hook_texts = get_field_texts(fields, row.text_paths)
        parts = [AttachmentPart(location.subject, context.pop_hook_source(text), text) for text in hook_texts]
    elif row.items_path:
        items = as_objects(fields.get(row.items_path))
        parts = [
            AttachmentPart(
                _get_subject(row, item), row.added_by(item), "\n".join(_extract_counted_texts(row, item))
            )
            for item in items
        ]
    else:
        built_in = get_field_texts(fields, "builtInTypes")
        parts = [
            AttachmentPart(name, injection_sources.CLIENT if name in built_in else None)
            for name in get_field_texts(fields, row.entry_names_path)
        ]
    return replace(location, parts=tuple(parts))


def _build_turns_from_fields(
    location: TranscriptLocation, row: AttachmentRule, fields: Json
) -> Iterator[Turn]:
    if row.items_path or row.type == HOOK_CONTEXT_TYPE:
        for index, part in enumerate(location.parts):
            # The client sends one introduction for all the parts.
            framing_tokens = row.tokens_per_value if index else location.framing_tokens
            if row.items_path or not index:
                framing_tokens += _estimate_subject_tokens(row, part.subject)
            part_location = replace(
                location, subject=part.subject, added_by=part.added_by, framing_tokens=framing_tokens
            )
            yield Turn("system", (Block("text", part.text),), False, part_location)
        return
    counted_texts = _extract_counted_texts(row, fields)
    framing_tokens = (
        location.framing_tokens
        + row.tokens_per_value * len(counted_texts)
        + _estimate_subject_tokens(row, location.subject)
    )
    framing_tokens += sum(tokens for name, tokens in row.tokens_per_field.items() if fields.get(name))
    # A list with no entries is not sent.
    if counted_texts or not row.entry_names_path:
        blocks = (Block("text", "\n".join(counted_texts)), *_parse_media_blocks(fields))
        yield Turn("system", blocks, False, replace(location, framing_tokens=framing_tokens))


def _get_subject(row: AttachmentRule, fields: Json) -> str | None:
    return next(iter(get_field_texts(fields, row.subject_path)), row.subject)


def _estimate_subject_tokens(row: AttachmentRule, subject: str | None) -> int:
    return round(len(subject) / _CHARACTERS_PER_PATH_TOKEN) if row.subject_path and subject else 0


def _extract_counted_texts(row: AttachmentRule, fields: Json) -> list[str]:
    counted_texts = [text for path in row.text_paths.split() for text in get_field_texts(fields, path)]
    if row.type == FILE_TYPE and counted_texts:
        start_lines = get_field_values(fields, "content.file.startLine")
        start_line = next((value for value in start_lines if isinstance(value, int)), 1)
        return [
            f"{line_number}\t{text}"
            for line_number, text in enumerate(counted_texts[0].split("\n"), start_line)
        ]
    return counted_texts


def _parse_media_blocks(fields: Json) -> tuple[Block, ...]:
    """Return the images of a queued prompt, or a mentioned image."""
    blocks = [block for block in as_objects(fields.get("prompt")) if block.get("type") != "text"]
    if get_field_texts(fields, "content.type") == ["image"]:
        blocks += [
            {"type": "image", "source": {"data": data}}
            for data in get_field_texts(fields, "content.file.base64")
        ]
    return parse_blocks(blocks)


def _strip_reminder_tags(block: Block) -> Block:
    """Remove the tags, which the transcript contains but a system message is sent without."""
    if not block.text:
        return block
    return Block("text", block.text.removeprefix(_OPENING_TAG).removesuffix(_CLOSING_TAG))
