"""Apply the transcript lines that remove or replace text which earlier lines added to the prompt.

An edit returns a new history and leaves the old one intact, since earlier calls did send that text.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ccproxy.formats.json_utils import as_object, as_objects, as_text
from ccproxy.models import Block, Call, Json, TurnList, append_turn

MICROCOMPACT_BOUNDARY = "microcompact_boundary"
TOOL_RESULTS_CUT = "tool_results_cut"
THINKING_STRIPPED = "thinking_stripped"
CONTENT_REPLACEMENT = "content-replacement"


def parse_microcompaction(record: Json) -> dict[str, str]:
    """Return empty replacement text by tool call id, because the client's placeholder is not logged."""
    metadata = as_object(record.get("microcompactMetadata"))
    return dict.fromkeys(_parse_ids(metadata.get("compactedToolIds")), "")


def parse_result_cut(attachment: Json) -> dict[str, str]:
    """Return the replacement text by tool call id."""
    return dict.fromkeys(_parse_ids(attachment.get("callIds")), as_text(attachment.get("standIn")))


def parse_content_replacement(record: Json) -> dict[str, str]:
    """Return the replacement text by tool call id, for results over the size limit of one message."""
    return {
        as_text(entry.get("toolUseId")): as_text(entry.get("replacement"))
        for entry in as_objects(record.get("replacements"))
        if entry.get("kind") == "tool-result"
    }


def replace_results(
    history: TurnList | None, replacements: Mapping[str, str], keep_errors: bool = False
) -> TurnList | None:
    """Return `history` with tool results replaced. `replacements` maps a tool call id to the new text."""
    remaining_ids = set(replacements)
    suffix = []
    while history and remaining_ids:
        blocks = history.turn.blocks
        remaining_ids -= {block.tool_id for block in blocks if block.type == "tool_result"}
        suffix.append((history, replace_result_blocks(blocks, replacements, keep_errors)))
        history = history.before
    return _rebuild_history(history, reversed(suffix))


def replace_result_blocks(
    blocks: tuple[Block, ...], replacements: Mapping[str, str], keep_errors: bool = False
) -> tuple[Block, ...]:
    def replace_block(block: Block) -> Block:
        text = replacements.get(block.tool_id or "") if block.type == "tool_result" else None
        if text is None or (keep_errors and block.is_error):
            return block
        if len(block.text) <= len(text) and not block.opaque:
            return block
        return Block(block.type, text, block.tool_id, is_error=block.is_error)

    return tuple(map(replace_block, blocks))


def strip_thinking(history: TurnList | None, attachment: Json, calls: list[Call]) -> TurnList | None:
    """Remove all thinking, or with scope "partial" the block that `attachment` names and all later ones."""
    first_block = None
    if attachment.get("scope") == "partial":
        first_block = _find_thinking_block(as_object(attachment.get("from")), calls)
        if first_block is None:
            return history
    suffix = []
    is_stripping = True
    while history and is_stripping:
        retained = []
        for block in reversed(history.turn.blocks):
            if not (is_stripping and block.is_thinking):
                retained.append(block)
            if block is first_block:
                is_stripping = False
        suffix.append((history, tuple(reversed(retained))))
        history = history.before
    return _rebuild_history(history, reversed(suffix))


def _find_thinking_block(reference: Json, calls: list[Call]) -> Block | None:
    call = next((call for call in reversed(calls) if call.message_id == reference.get("messageId")), None)
    blocks = [block for block in call.reply if block.is_thinking] if call else []
    index = reference.get("thinkingIndex")
    return blocks[index] if isinstance(index, int) and 0 <= index < len(blocks) else None


def _rebuild_history(
    prefix: TurnList | None, suffix: Iterable[tuple[TurnList, tuple[Block, ...]]]
) -> TurnList | None:
    """Append `suffix`, pairs of a node and its new blocks, to `prefix`. Reuse unchanged leading nodes."""
    history = prefix
    for node, blocks in suffix:
        turn = node.turn
        if blocks == turn.blocks:
            history = node if history is node.before else append_turn(history, turn)
        elif blocks:
            history = append_turn(history, replace(turn, blocks=blocks))
    return history


def _parse_ids(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
