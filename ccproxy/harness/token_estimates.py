"""Token counts for the mock API that are close to what the real API would report."""

from collections.abc import Callable

from ccproxy.formats.content import parse_blocks, parse_tools
from ccproxy.models import Json
from ccproxy.tokens.counting import Tokenizer
from ccproxy.tokens.prompt_counter import PromptCounter


def create_token_counter() -> Callable[[str, Json], int]:
    """Return a function of a model and a tool or content block that counts the block's tokens."""
    tokenizer = Tokenizer()

    def count_tokens(model: str, block: Json) -> int:
        counter = PromptCounter(model, tokenizer.get_count_function(model))
        if "input_schema" in block:
            return counter.count_tool_definition(parse_tools([block])[0])
        return counter.count_prompt_tokens(parse_blocks([block])[0])

    return count_tokens
