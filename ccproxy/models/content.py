"""The components of a request and a response."""

from typing import Any

from msgspec import Struct

type Json = dict[str, Any]


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """The token counts that the API reports for one call."""

    input: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    output: int = 0
    # The prompt's size. With server tools the counts above are the sum of several passes over it.
    context: int = 0
    web_searches: int = 0
    fast: bool = False
    us_only: bool = False
    # Passes that are billed in addition to the counts above, each with its model if that differs.
    extra: "tuple[tuple[str | None, Usage], ...]" = ()

    # The part of `output` that was thinking, if the API reports it.
    thinking: int | None = None
    # A regional endpoint of Bedrock or Vertex served it.
    regional: bool = False
    # The API refused before any output, in a category that it does not bill.
    is_waived: bool = False
    # The type of a pass in `extra`: "compaction", "advisor" or "declined attempt".
    kind: str | None = None
    # If the API processed the prompt several times: the pass over the prompt as it was sent.
    first_pass: "Usage | None" = None
    # These counts were estimated from a sum of passes.
    estimated: bool = False

    @property
    def cache_write(self) -> int:
        return self.cache_write_5m + self.cache_write_1h

    @property
    def is_empty(self) -> bool:
        """Whether all counts are 0, as from a gateway that counts no tokens. The cost is then unknown."""
        return not (self.context or self.output or self.extra)

    @property
    def passes(self) -> "tuple[Usage, ...]":
        return (self, *(usage for _, usage in self.extra)) if self.extra else (self,)

    @property
    def size(self) -> int:
        """The total input tokens, on which capture and transcript agree even after server tools."""
        return self.input + self.cache_read + self.cache_write_5m + self.cache_write_1h

    @property
    def prompt(self) -> "Usage":
        """The usage of the prompt as it was sent. Its input counts sum to `context`."""
        return self.first_pass or self


class Block(Struct, frozen=True, cache_hash=True, gc=False):
    """One content block. `text` is a tool call's input as JSON, and a tool result's text."""

    type: str
    text: str = ""
    tool_id: str | None = None
    name: str | None = None
    is_error: bool = False
    # It has content other than its text: an image, a PDF, hidden thinking, encrypted search results.
    opaque: bool = False
    # The deferred tools that it loads into the prompt.
    loads: tuple[str, ...] = ()
    # A suffix of a thinking block's signature, long enough to identify the block.
    signature: str = ""
    # The width and height of each image that it is or holds.
    images: tuple[tuple[int, int], ...] = ()
    pdf_pages: int = 0
    # The size of the text that it holds only in encrypted form.
    encrypted_bytes: int = 0
    # A CRC of its images, PDFs and encrypted text, which differs if one is replaced by another of its size.
    data_checksum: int = 0

    @property
    def is_thinking(self) -> bool:
        return self.type in ("thinking", "redacted_thinking")


class Tool(Struct, frozen=True, cache_hash=True):
    name: str
    definition: str
    deferred: bool = False
    # Set for a tool that the API defines, such as "web_search_20250305".
    type: str | None = None
    # A JSON object of the fields that are in no other attribute, such as `strict`. Empty if it has none.
    other_fields: str = ""


class RequestOptions(Struct, frozen=True, cache_hash=True):
    """The parameters of a request that change the size of its prompt."""

    forces_tool: bool = False
    output_schema: str | None = None
    # The type of its `thinking` parameter.
    thinking: str | None = None
    has_task_budget: bool = False
    may_compact: bool = False
    # Whether thinking stays in the prompt after its turn. None means the model's default.
    keeps_thinking: bool | None = None


class Baseline(Struct, frozen=True, cache_hash=True):
    system: tuple[str, ...] = ()
    tools: tuple[Tool, ...] = ()
    options: RequestOptions = RequestOptions()
