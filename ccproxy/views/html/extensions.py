"""List the skills and MCP servers available to a session, with their cost and whether they were used."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.cost_records import INJECTIONS, CostRecord
from ccproxy.schemas.session import Report

_SERVER_LISTING_PATHS = ((INJECTIONS, "deferred_tools"), (INJECTIONS, "mcp_instructions"))


class ExtensionRow(Struct, kw_only=True):
    name: str
    kind: str
    added_by: str | None = None
    # None for a server of a fork, in an export that has no `listed_servers`.
    tokens: int | None
    cost_usd: float | None
    # None for a server, in an export that has no `listed_servers`.
    used: bool | None
    estimated: bool = False


def build_extension_rows(report: Report) -> list[ExtensionRow]:
    """Return a row for each skill and MCP server, the most expensive first."""
    rows = [*_build_skill_rows(report), *_generate_server_rows(report)]
    return sorted(rows, key=lambda row: (-(row.cost_usd or 0), -(row.tokens or 0)))


def _build_skill_rows(report: Report) -> Iterator[ExtensionRow]:
    """Return a row for each skill. Its cost is its share, by tokens, of the cost of all listings."""
    skills: dict[str, ExtensionRow] = {}
    for listing in (*report.inherited_listings, *report.injections()):
        for listed_skill in listing.skills:
            skill = skills.setdefault(
                listed_skill.name,
                ExtensionRow(
                    name=listed_skill.name,
                    kind="skill",
                    added_by=listed_skill.added_by,
                    tokens=0,
                    cost_usd=None,
                    used=False,
                ),
            )
            cost = listing.lifetime_cost_usd
            skill.cost_usd = sum_known_costs(
                [skill.cost_usd, cost and cost * listed_skill.tokens / max(1, listing.tokens)]
            )
            skill.tokens = max(skill.tokens or 0, listed_skill.tokens)
            skill.used = skill.used or listed_skill.used
            skill.estimated |= listing.estimated
    return iter(skills.values())


def _generate_server_rows(report: Report) -> Iterator[ExtensionRow]:
    if not report.baseline:
        yield from _generate_deferred_server_rows(report)
        return
    for server in report.baseline.mcp_servers:
        yield ExtensionRow(
            name=server.name,
            kind=_format_server_kind(not server.baseline_tokens and bool(server.injected_tokens)),
            tokens=server.tokens,
            cost_usd=server.cost_usd,
            used=server.used,
        )


def _generate_deferred_server_rows(report: Report) -> Iterator[ExtensionRow]:
    """Yield the servers of a report with no baseline, from its deferred tool and instruction listings."""
    records_by_server: defaultdict[str, list[CostRecord]] = defaultdict(list)
    for record in report.leaves:
        if record.path[:2] in _SERVER_LISTING_PATHS and "".join(record.path[2:3]).startswith("mcp:"):
            records_by_server[record.path[2].removeprefix("mcp:")].append(record)
    servers = {server.name: server for server in report.listed_servers}
    for name, records in records_by_server.items():
        server = servers.get(name)
        entered_sizes = {record.path: record.tokens // record.times for record in records if record.times}
        yield ExtensionRow(
            name=name,
            kind=_format_server_kind(is_deferred=True),
            tokens=server.tokens if server else sum(entered_sizes.values()) or None,
            cost_usd=sum_known_costs(record.cost_usd for record in records),
            used=server.used if server else None,
            estimated=any(record.basis == "estimated" for record in records),
        )


def _format_server_kind(is_deferred: bool) -> str:
    return "MCP server, deferred" if is_deferred else "MCP server"
