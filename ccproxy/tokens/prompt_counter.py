"""Count the tokens of each part of a prompt, for one model."""

import json
from bisect import bisect_right
from math import ceil

from ccproxy.client.deferred_tools import get_typical_definition_tokens
from ccproxy.client.model_ids import get_model_family, get_model_generation
from ccproxy.client.releases import requests_thinking_retention
from ccproxy.formats.json_utils import parse_object_or_empty
from ccproxy.models import Baseline, Block, Call, Tool, Turn
from ccproxy.tokens.bounded_cache import BoundedCache
from ccproxy.tokens.counting import CountFunction
from ccproxy.tokens.token_overhead import get_token_overhead

_PATCH_PIXELS = 28


class PromptCounter:
    def __init__(self, model: str | None, count: CountFunction) -> None:
        self.count = count
        self._model = model or ""
        self.generation = get_model_generation(self._model)
        self._overhead = get_token_overhead(self._model)
        self._tool_input_tokens = BoundedCache[str, int](self._count_tool_input)
        # If false, the overhead is that of the nearest known model, and the counts are estimates.
        self.is_known = self._overhead.is_known
        # Included in the output tokens of every finished reply, but in none of its blocks.
        self.reply_end_tokens = self._overhead.reply_end
        # Added to the overhead of each tool result if its reply made several tool calls.
        self.parallel_result_tokens = self._overhead.parallel_result
        # Included in `count_tool_preamble` if a request has a deferred tool.
        self.deferral_notice_tokens = self._overhead.deferral_notice

    def count_request_overhead(self, call: Call) -> int:
        """Return the tokens that the API adds once per request, excluding turns, system prompt and tools."""
        overhead = self._overhead
        baseline = call.baseline or Baseline()
        options = baseline.options
        tokens = overhead.request + self.count_tool_preamble(baseline)
        if options.has_task_budget:
            tokens += overhead.task_budget
        if options.output_schema:
            tokens += overhead.output_schema + self.count(options.output_schema)
        if not options.forces_tool:
            tokens += overhead.thinking_modes.get(options.thinking or "", 0)
        if options.thinking == "enabled" and baseline.tools and options.keeps_thinking is not None:
            tokens += overhead.interleaved_thinking
        if call.usage and call.usage.prompt.kind == "compaction":
            tokens += overhead.compaction_request
        return tokens

    def count_tool_preamble(self, baseline: Baseline) -> int:
        """Return the part of `count_request_overhead` that instructs the model how to call tools."""
        if not baseline.tools:
            return 0
        overhead = self._overhead
        tokens = overhead.forced_preamble if baseline.options.forces_tool else overhead.preamble
        if any(tool.deferred for tool in baseline.tools):
            tokens += overhead.deferral_notice
        return tokens

    def count_tool_definition(self, tool: Tool) -> int:
        """Return the tokens of a definition. A deferred tool has them only from the block that loads it."""
        if tool.type:
            unversioned_type = tool.type.rpartition("_")[0]
            if tokens := self._overhead.api_tools.get(unversioned_type):
                return tokens
        return self.count(tool.definition) + self._overhead.tool

    def estimate_tool_definition(self, name: str) -> int | None:
        """Estimate the tokens of a built-in tool whose definition is not known."""
        reference_tokens = get_typical_definition_tokens(name, get_model_generation(self._model))
        if reference_tokens is None:
            return None
        return self.scale_reference_tokens(reference_tokens) + self._overhead.tool

    def scale_reference_tokens(self, reference_tokens: int) -> int:
        """Convert `reference_tokens`, of English text in Opus 4.7's tokenizer, to this model's vocabulary."""
        return round(reference_tokens * self._overhead.vocabulary_ratio)

    def count_turn_overhead(self, turn: Turn, previous_turn: Turn | None) -> int:
        """Return the tokens of `turn`, excluding its blocks."""
        if turn.transient:
            return 0
        if previous_turn and previous_turn.role == turn.role:
            # Consecutive turns of one role are joined, and a transcript has a line for each block of a reply.
            return 0 if turn.role == "assistant" else 1
        return self._overhead.system_turn if turn.role == "system" else self._overhead.turn

    def count_block_overhead(self, block: Block, previous_block: Block | None = None) -> int:
        """Return the prompt tokens of `block`, excluding its text and images.

        The overhead of a tool call is not included here, but in `_count_tool_call`.
        """
        overhead = self._overhead
        if block.type.endswith("tool_result"):
            tokens = overhead.tool_result
            if block.is_error:
                tokens += overhead.error
            if block.loads:
                tokens += overhead.tool_loading
            return tokens
        if block.is_thinking:
            return overhead.thinking_in_prompt
        match block.type:
            case "compaction":
                return overhead.summary_wrapper if block.text else 0
            case "document":
                return overhead.document
            case "tool_addition":
                return overhead.tool_addition
        follows_text = previous_block is not None and previous_block.type == "text"
        return 1 if follows_text and block.type != "text" else 0

    def count_media_tokens(self, block: Block) -> int:
        """Return the tokens of the images, PDF pages and encrypted search results in `block`."""
        overhead = self._overhead
        tokens = sum(
            self._count_image_patches(width, height) + overhead.image for width, height in block.images
        )
        encrypted_tokens = round(block.encrypted_bytes * overhead.tokens_per_encrypted_byte)
        return tokens + block.pdf_pages * overhead.pdf_page + encrypted_tokens

    def is_estimate(self, block: Block) -> bool:
        return bool(block.pdf_pages or block.encrypted_bytes)

    def count_output_tokens(self, block: Block, previous_block: Block | None = None) -> int:
        """Return the output tokens of a reply's `block`."""
        if block.type.endswith("tool_use"):
            return self._count_tool_call(block, previous_block)
        if block.is_thinking:
            return self._overhead.thinking + self.count(block.text)
        # A server tool's result is not model output, and a summary is billed separately.
        return self.count(block.text) if block.type == "text" else 0

    def count_prompt_tokens(self, block: Block, previous_block: Block | None = None) -> int:
        """Return the prompt tokens of `block`, excluding the tools that it loads and hidden thinking."""
        if block.type.endswith("tool_use"):
            return self._count_tool_call(block, previous_block)
        text_tokens = self.count_output_tokens(block) if block.is_thinking else self.count(block.text)
        return self.count_block_overhead(block, previous_block) + text_tokens + self.count_media_tokens(block)

    def keeps_thinking(self, call: Call) -> bool:
        """Return whether thinking from before the latest prompt is still in the context of `call`."""
        if call.baseline and call.baseline.options.keeps_thinking is not None:
            return call.baseline.options.keeps_thinking
        if (
            call.source == "transcript"
            and not call.baseline
            and requests_thinking_retention(call.client_version)
        ):
            return True
        first_retaining_generation = (4, 5) if get_model_family(self._model) == "opus" else (4, 6)
        return get_model_generation(self._model) >= first_retaining_generation

    def _count_tool_call(self, block: Block, previous_block: Block | None) -> int:
        overhead = self._overhead
        previous_type = previous_block.type if previous_block else ""
        tokens = overhead.tool_call + self.count(block.name or "")
        if not previous_type.endswith("tool_use"):
            tokens += overhead.tool_call_wrapper
        if previous_type == "text":
            tokens += 1
        return tokens + self._tool_input_tokens[block.text]

    def _count_tool_input(self, input_json: str) -> int:
        """Count `input_json` as the model writes it: each parameter is a tag around its raw value."""
        tokens = 0
        for name, value in parse_object_or_empty(input_json.encode(errors="replace")).items():
            raw_value = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            # The brackets prevent the ends of the value from being tokenized as message boundaries.
            tokens += self._overhead.parameter + self.count(name) + self.count(f">{raw_value}<") - 2
        return tokens

    def _count_image_patches(self, width: int, height: int) -> int:
        """Count the patches of an image, which the API scales down to fit its side and token limits."""
        long_side = max(width, height)
        short_side = min(width, height)

        def count_patches(scaled_long_side: int) -> int:
            scaled_short_side = max(1, round(short_side * scaled_long_side / long_side))
            return ceil(scaled_long_side / _PATCH_PIXELS) * ceil(scaled_short_side / _PATCH_PIXELS)

        candidate_sides = range(1, min(long_side, self._overhead.max_image_side) + 1)
        largest_side = bisect_right(candidate_sides, self._overhead.max_image_tokens, key=count_patches)
        return count_patches(largest_side)
