"""Estimate what an old client injected and did not log, from the growth of its prompt."""

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.injection_items import get_fragment_path
from ccproxy.analysis.attribution.prompt_tree import InjectionItem
from ccproxy.analysis.injections.splitter import InjectionFragment
from ccproxy.client.injection_prefixes import UNLOGGED
from ccproxy.tokens.usage_estimates import has_placeholder_output

# Below this, growth that the transcript does not explain is more likely a counting error.
MIN_UNLOGGED_TOKENS = 60
_COUNTING_ERROR_RATIO = 0.03
# The relative error allowed in the count of a reply that no output token count confirms.
_UNCONFIRMED_REPLY_ERROR_RATIO = 0.25


def estimate_unlogged_injection(
    previous_call: AttributedCall | None, attributed_call: AttributedCall
) -> tuple[bool, InjectionItem | None]:
    """Return whether the prompt's growth is inconclusive, and the injection that it implies, if any."""
    growth = _measure_growth(previous_call, attributed_call)
    if not growth:
        return True, None
    measured_growth, logged_growth = growth
    unlogged_tokens = measured_growth - logged_growth
    if unlogged_tokens <= MIN_UNLOGGED_TOKENS + _COUNTING_ERROR_RATIO * abs(logged_growth):
        return unlogged_tokens <= -MIN_UNLOGGED_TOKENS, None
    if previous_call and has_placeholder_output(previous_call.call):
        reply_tokens = sum(item.tokens for item in previous_call.output_items)
        if unlogged_tokens <= MIN_UNLOGGED_TOKENS + _UNCONFIRMED_REPLY_ERROR_RATIO * reply_tokens:
            return True, None
    fragment = InjectionFragment(UNLOGGED, None, "")
    return False, InjectionItem(
        get_fragment_path(fragment), unlogged_tokens, "estimated", fragment=fragment, in_transcript=False
    )


def has_lost_estimates(previous_call: AttributedCall | None, attributed_call: AttributedCall) -> bool:
    """Return whether the prompt's growth falls short by more than half of the estimated injections."""
    growth = _measure_growth(previous_call, attributed_call)
    estimated_tokens = attributed_call.last_node.unlogged_tokens if attributed_call.last_node else 0
    if not (growth and estimated_tokens):
        return False
    measured_growth, logged_growth = growth
    return logged_growth - measured_growth > estimated_tokens / 2


def _measure_growth(
    previous_call: AttributedCall | None, attributed_call: AttributedCall
) -> tuple[int, int] | None:
    """Return the measured and logged token growth, if the prompts differ only by turns of known size."""
    if not (previous_call and previous_call.last_node and attributed_call.last_node):
        return None
    old_node = previous_call.last_node
    new_node = attributed_call.last_node
    if old_node.opaque_block_count != new_node.opaque_block_count:
        return None
    old_call = previous_call.call
    new_call = attributed_call.call
    if not (old_call.usage and new_call.usage and old_call.history):
        return None
    if old_call.source != new_call.source or old_call.model != new_call.model:
        return None
    history = new_call.history
    while history and history.length > old_call.history.length:
        history = history.before
    if history is not old_call.history or new_call.history is old_call.history:
        return None
    old_logged_tokens = old_node.tokens - old_node.unlogged_tokens
    new_logged_tokens = new_node.tokens - new_node.unlogged_tokens
    return new_call.usage.context - old_call.usage.context, new_logged_tokens - old_logged_tokens
