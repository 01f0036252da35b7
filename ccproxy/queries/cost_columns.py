"""Cost records as arrays, which a server can hold for all history and sum without decoding them again."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

from ccproxy.queries.parts import list_containing_parts
from ccproxy.schemas.cost_records import Basis, CategoryPath, CostRecord, QuotaUnits

_NO_UNITS = QuotaUnits()


class _RecordKey(NamedTuple):
    path: CategoryPath
    basis: Basis
    has_cost: bool
    has_miss_cost: bool


class CostColumns(NamedTuple):
    """One element of each array for each record."""

    key_ids: "array[int]"
    times: "array[int]"
    tokens: "array[int]"
    costs: "array[float]"
    miss_costs: "array[float]"
    fresh_units: "array[float]"
    read_units: "array[float]"
    missed_units: "array[float]"


class PartAmounts(NamedTuple):
    """The sum of some records of one top-level category."""

    category: str
    cost_usd: float | None
    fresh_units: float
    read_units: float
    is_estimate: bool


class ColumnCodec:
    """Converts between records and columns. The columns' key ids are valid only for this instance."""

    def __init__(self) -> None:
        self._keys: list[_RecordKey] = []
        self._key_ids: dict[tuple[CategoryPath, Basis, bool, bool], int] = {}
        self._part_key_ids: defaultdict[str, list[int]] = defaultdict(list)

    def encode_records(self, records: Iterable[CostRecord]) -> CostColumns:
        return _build_columns(map(self._encode_record, records))

    def decode_records(self, columns: CostColumns, is_estimate: bool) -> Iterator[CostRecord]:
        """Yield the records without their days and dimensions. `is_estimate` overrides their basis."""
        for key_id, times, tokens, cost, miss_cost, fresh, read, missed in zip(*columns, strict=True):
            key = self._keys[key_id]
            yield CostRecord(
                key.path,
                None,
                None,
                None,
                "estimated" if is_estimate else key.basis,
                times,
                tokens,
                cost if key.has_cost else None,
                miss_cost if key.has_miss_cost else None,
                quota_units=QuotaUnits(fresh, read, missed),
            )

    def find_key_ids(self, part: str) -> set[int]:
        return set(self._part_key_ids.get(part, ()))

    def sum_categories(self, columns: CostColumns, key_ids: set[int] | None = None) -> list[PartAmounts]:
        """Return the sum of each top-level category, by default of all records."""
        indexes: Iterable[int] = range(len(columns.key_ids))
        if key_ids is not None:
            indexes = compress(indexes, map(key_ids.__contains__, columns.key_ids))
        groups: defaultdict[tuple[str, bool, bool], list[int]] = defaultdict(list)
        for index in indexes:
            key = self._keys[columns.key_ids[index]]
            groups[key.path[0], key.has_cost, key.basis == "estimated"].append(index)
        return [
            PartAmounts(
                category,
                sum(map(columns.costs.__getitem__, group)) if has_cost else None,
                sum(map(columns.fresh_units.__getitem__, group)),
                sum(map(columns.read_units.__getitem__, group)),
                is_estimate,
            )
            for (category, has_cost, is_estimate), group in groups.items()
        ]

    def _encode_record(self, record: CostRecord) -> tuple[float, ...]:
        key = (record.path, record.basis, record.cost_usd is not None, record.miss_cost_usd is not None)
        key_id = self._key_ids.get(key)
        if key_id is None:
            key_id = len(self._keys)
            self._key_ids[key] = key_id
            self._keys.append(_RecordKey(*key))
            for part in list_containing_parts(record.path):
                self._part_key_ids[part].append(key_id)
        units = record.quota_units or _NO_UNITS
        return (
            key_id,
            record.times,
            record.tokens,
            record.cost_usd or 0.0,
            record.miss_cost_usd or 0.0,
            units.fresh,
            units.read,
            units.missed,
        )


def sum_columns(tables: Iterable[CostColumns]) -> CostColumns:
    """Return one record for each key that `tables` have."""
    totals: dict[int, list[float]] = {}
    for table in tables:
        for key_id, times, tokens, cost, miss_cost, fresh, read, missed in zip(*table, strict=True):
            total = totals.get(key_id)
            if total is None:
                totals[key_id] = [key_id, times, tokens, cost, miss_cost, fresh, read, missed]
                continue
            total[1] += times
            total[2] += tokens
            total[3] += cost
            total[4] += miss_cost
            total[5] += fresh
            total[6] += read
            total[7] += missed
    return _build_columns(totals.values())


def _build_columns(rows: Iterable[Iterable[float]]) -> CostColumns:
    type_codes = "Iqqddddd"
    columns = list(zip(*rows, strict=True)) or [()] * len(type_codes)
    return CostColumns._make(map(array, type_codes, columns))
