"""The estimated cost of a session's next calls. It excludes the next prompt and the replies."""

from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

type NextAction = Literal["continue", "compact", "clear"]


class NextOption(Struct, kw_only=True):
    action: NextAction
    # The size of the prompt that the next call would send.
    context_tokens: int
    # The input cost of the next call. For "compact", this includes `summary_call_usd`.
    first_call_usd: float | None
    # The cost of reading that prompt from the cache.
    later_call_usd: float | None
    # The number of later calls after which it has cost no more than continuing. 0 if the first call is
    # cheaper, and None if it never saves or a price is unknown.
    break_even_calls: int | None = None
    # The cost of the call that writes the summary.
    summary_call_usd: float | None = None


class NextCall(Struct, kw_only=True):
    context_tokens: int
    # A compaction followed the latest call, so `context_tokens` is estimated and not measured.
    is_context_estimated: bool = False
    # The start of the main agent's last call plus its TTL. Both fields are None if no call shows a TTL.
    cache_expires_at: float | None
    is_cache_warm: bool | None
    basis: Literal["estimated"] = "estimated"
    # The prices at the current time, also in an export.
    options: list[NextOption]
    # What `options` becomes at `cache_expires_at`.
    options_after_expiry: list[NextOption]

    def get_option(self, action: NextAction) -> NextOption:
        return next(option for option in self.options if option.action == action)

    def advance_to(self, now: float) -> Self:
        """Return the estimate for the time `now`, at which the cache may have expired."""
        if self.cache_expires_at is None or now < self.cache_expires_at:
            return self
        return replace(self, is_cache_warm=False, options=self.options_after_expiry)
