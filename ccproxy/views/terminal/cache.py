"""Print `ccproxy cache` in the terminal."""

from rich.console import Console

from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.session import CacheMiss, LifetimeSwitch, Report
from ccproxy.views.formatting import format_count, format_number, format_percent, format_usd, to_single_line
from ccproxy.views.messages import cache as cache_messages
from ccproxy.views.messages import labels
from ccproxy.views.terminal.layout import print_paragraph, print_section, print_verbatim


def serialize_cache_report(report: Report) -> dict[str, object]:
    misses = report.cache_misses
    return {
        "schema": report.schema,
        "session_id": report.session_id,
        "totals": {
            "misses": len(misses),
            "tokens": sum(miss.tokens for miss in misses),
            "extra_cost_usd": sum_known_costs(miss.extra_cost_usd for miss in misses),
            "unused_tokens": sum(row.tokens for row in report.unused_cache),
            "unused_cost_usd": sum_known_costs(row.extra_cost_usd for row in report.unused_cache),
        },
        "misses": misses,
        "unused": report.unused_cache,
        "lifetime_switches": report.lifetime_switches,
    }


def print_cache(console: Console, report: Report) -> None:
    totals = report.totals
    misses = report.cache_misses
    total_input_tokens = totals.input_tokens + totals.cache_read_tokens + totals.cache_write_tokens
    print_paragraph(console, labels.format_heading(report), "bold")
    if not total_input_tokens:
        print_paragraph(console, "No call has reported its usage." if totals.calls else labels.NO_CALL)
        return
    hit_rate = format_percent(totals.cache_read_tokens, total_input_tokens)
    print_paragraph(
        console, f"{hit_rate} of {format_number(total_input_tokens)} input tokens came from the cache."
    )
    if misses:
        extra_cost = format_usd(sum_known_costs(miss.extra_cost_usd for miss in misses))
        tokens = format_number(sum(miss.tokens for miss in misses))
        print_paragraph(
            console,
            f"{format_count(len(misses), 'call')} paid again for {tokens} cached tokens: {extra_cost} extra.",
        )
    elif not report.unused_cache:
        print_paragraph(console, "No call paid again for context that was in the cache.")
    for first_row, total in cache_messages.summarize_unused_cache(report.unused_cache):
        print_section(console, total)
        reason = cache_messages.describe_unused_reason(first_row)
        print_paragraph(
            console, f"{reason} First at message {first_row.message}, call {first_row.call}.", indent=2
        )
    for miss in misses:
        _print_miss(console, miss)
    for switch in report.lifetime_switches:
        _print_ttl_change(console, switch)
    if misses or report.unused_cache or report.lifetime_switches:
        console.line()
        if misses and report.source != "wire":
            print_paragraph(
                console, "With a capture (`ccproxy run`), a miss shows the first block that differed.", "dim"
            )
        print_paragraph(
            console, f"Extra is the cost above that of a cache read. {labels.API_EQUIVALENT}", "dim"
        )


def _format_location(event: CacheMiss | LifetimeSwitch) -> str:
    agent = f", subagent {to_single_line(event.agent_id, 20)}" if event.agent_id else ""
    return f"Message {event.message}, call {event.call}{agent}"


def _print_miss(console: Console, miss: CacheMiss) -> None:
    print_section(
        console,
        f"{_format_location(miss)}: {format_number(miss.tokens)} tokens, "
        f"{format_usd(miss.extra_cost_usd)} extra",
    )
    print_paragraph(console, cache_messages.describe_miss(miss), indent=2)
    if miss.first_difference and miss.cause != "compaction":
        print_paragraph(console, f"First difference: {to_single_line(miss.first_difference)}", indent=2)
        print_verbatim(console, miss.diff, indent=4, is_diff=True)


def _print_ttl_change(console: Console, switch: LifetimeSwitch) -> None:
    old_ttl = cache_messages.format_cache_ttl(switch.from_seconds)
    new_ttl = cache_messages.format_cache_ttl(switch.to_seconds)
    print_section(console, f"{_format_location(switch)}: from the {old_ttl} to the {new_ttl} cache")
    write_cost_change = switch.write_cost_change_usd
    direction = "less" if write_cost_change and write_cost_change < 0 else "more"
    text = f"Later writes cost {format_usd(write_cost_change and abs(write_cost_change))} {direction}."
    if switch.expiry_cost_usd:
        text += (
            f" Expirations that the {old_ttl} cache would have avoided cost "
            f"{format_usd(switch.expiry_cost_usd)}."
        )
        net_cost = switch.expiry_cost_usd + (write_cost_change or 0)
        text += f" That is a net {'loss' if net_cost > 0 else 'gain'} of {format_usd(abs(net_cost))}."
    print_paragraph(console, text, indent=2)
