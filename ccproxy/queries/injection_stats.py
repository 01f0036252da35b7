"""What injections cost over many sessions, by kind, file and skill."""

from collections import defaultdict

from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import Query, SelectedSession
from ccproxy.queries.history import IndexedHistory
from ccproxy.schemas.cost_records import INJECTIONS, CostRecord
from ccproxy.schemas.stats import InjectionStats, InjectionTotals

_TABLE_BY_KIND = {
    "file_change": "file",
    "instructions": "file",
    "file_mention": "file",
    "skill_body": "skill",
    "skill_listing": "skill",
}


def sum_injections(
    history: IndexedHistory, session_filter: SessionFilter, selected: list[SelectedSession]
) -> InjectionStats:
    query = Query(session_filter)
    incomplete_count = 0
    tables: defaultdict[str, dict[str, InjectionTotals]] = defaultdict(dict)
    for session, analysis in history.load_analyses(selected):
        incomplete_count += analysis.lacks_injections
        session_id = session.indexed.entry.session_id
        partitions = query.select_costs(session.indexed, analysis.cost_rollups)
        for record in (record for partition in partitions for record in partition.records):
            if record.path[0] != INJECTIONS:
                continue
            _, kind, _, *subject = record.path
            for table, name in (("total", "all"), ("kind", kind), ("session", session_id)):
                _add_record(tables[table], name, record, record.injections)
            if subject and kind in _TABLE_BY_KIND:
                _add_record(tables[_TABLE_BY_KIND[kind]], subject[0], record, record.times)

    def rank_rows(table: str) -> list[InjectionTotals]:
        return sorted(tables[table].values(), key=lambda row: (-(row.cost_usd or 0), -row.tokens, row.name))

    return InjectionStats(
        total=tables["total"].get("all", InjectionTotals(name="all", cost_usd=0.0)),
        by_kind=rank_rows("kind"),
        by_file=rank_rows("file"),
        by_skill=rank_rows("skill"),
        worst_sessions=rank_rows("session"),
        incomplete_sessions=incomplete_count,
    )


def _add_record(rows: dict[str, InjectionTotals], name: str, record: CostRecord, entry_count: int) -> None:
    row = rows.get(name) or rows.setdefault(name, InjectionTotals(name=name))
    row.entries += entry_count
    row.tokens += record.tokens
    row.repeat_tokens += record.repeat_tokens
    row.estimated |= record.basis == "estimated"
    if record.cost_usd is not None:
        row.cost_usd = (row.cost_usd or 0) + record.cost_usd
