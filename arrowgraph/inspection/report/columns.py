"""Statistics of the features, the labels and the user's other columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from arrowgraph.inspection.queries import Connection
from arrowgraph.storage.feature_types import is_list, is_number, is_number_list, is_text
from arrowgraph.storage.graph_schema import Named
from arrowgraph.storage.meta import Meta, TableMeta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name
from arrowgraph.storage.views import OWN_COLUMNS

Role = Literal["feature", "label", "other"]

_COLUMNS_A_QUERY = 32
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Column:
    """One column, over the `rows` of the types that it serves.

    `missing` counts null cells and empty lists. `not_finite` counts the numbers that are NaN or
    infinite as float32; the statistics leave them out. For a list, they are over all its numbers,
    and `flat_dimensions` of its `dimensions` never change. `distinct` is an estimate.
    """

    table: str
    name: str
    role: Role
    type: pa.DataType
    types: tuple[int, ...] | None
    rows: int = 0
    missing: int = 0
    not_finite: int = 0
    constant: bool = False
    least: float | None = None
    most: float | None = None
    mean: float | None = None
    deviation: float | None = None
    distinct: int | None = None
    dimensions: int = 0
    flat_dimensions: int = 0


def measure_columns(connection: Connection, snapshot: Snapshot) -> list[Column]:
    measured: list[Column] = []
    for table, stored in snapshot.meta.tables.items():
        if table == "rejects":
            continue
        by_types: dict[tuple[int, ...] | None, list[Column]] = {}
        for column in _columns(table, stored, _owners(snapshot.meta, table)):
            by_types.setdefault(column.types, []).append(column)
        for types, columns in by_types.items():
            source = snapshot.table_sql(table)
            if types is not None:
                source = f"(FROM {source} WHERE type IN {list(types)})"
            for start in range(0, len(columns), _COLUMNS_A_QUERY):
                measured += _measure(connection, source, columns[start : start + _COLUMNS_A_QUERY])
    return measured


def _owners(meta: Meta, table: str) -> dict[str, tuple[int, ...]]:
    """The types that have a column, where that is on record and not all of them do."""
    tables: list[tuple[int, Sequence[Named] | None]] = []
    if table == "nodes":
        tables = [(n, meta.node_schema(n).columns) for n in range(len(meta.node_types))]
    elif table == "edges" and meta.knows_relations:
        tables = [(each.type, each.columns) for each in meta.relations]
    owners = defaultdict(set)
    for number, columns in tables:
        if columns is None:
            return {}
        for column in columns:
            owners[column.stored].add(number)
    count = len(dict(tables))
    return {name: tuple(sorted(types)) for name, types in owners.items() if len(types) < count}


def _columns(
    table: str, stored: TableMeta, owners: Mapping[str, tuple[int, ...]]
) -> Iterator[Column]:
    roles: dict[Role, Sequence] = {"feature": stored.features, "label": stored.labels}
    for field in stored.schema:
        for role, features in roles.items():
            if own := [each.types for each in features if each.column == field.name]:
                types = None if None in own else tuple(sorted({n for each in own for n in each}))
                is_label = table == "node_labels"
                yield Column(table, field.name, "label" if is_label else role, field.type, types)
                break
        else:
            if field.name not in OWN_COLUMNS[table]:
                yield Column(table, field.name, "other", field.type, owners.get(field.name))


def _measure(connection: Connection, source: str, columns: Sequence[Column]) -> Iterator[Column]:
    structs = ", ".join(map(_statistics_sql, columns))
    rows, *found = connection.sql(f"SELECT count(*), {structs} FROM {source}").fetchall()[0]
    for column, statistics in zip(columns, found, strict=True):
        column = replace(column, rows=rows, **statistics)
        yield (
            _with_dimensions(connection, source, column) if is_number_list(column.type) else column
        )


def _statistics_sql(column: Column) -> str:
    name = quote_name(column.name)
    present = f"nullif(len({name}), 0)" if is_list(column.type) else name
    parts = [f"missing := count(*) - count({present})"]
    if is_number(column.type) or is_text(column.type) or pa.types.is_temporal(column.type):
        parts.append(f"constant := coalesce(min({name}) = max({name}), false)")
    if is_number(column.type):
        parts.append(_number_statistics_sql(name))
    elif is_text(column.type):
        parts.append(f"{quote_name('distinct')} := approx_count_distinct({name})")
    return f"struct_pack({', '.join(parts)})"


def _number_statistics_sql(value: str) -> str:
    number = f"{value}::DOUBLE"
    finite = f"CASE WHEN isfinite({number}) AND abs({number}) <= {_FLOAT32_MAX} THEN {number} END"
    return f"""not_finite := count({value}) - count({finite}),
        "least" := min({finite}), most := max({finite}),
        mean := avg({finite}), deviation := stddev_pop({finite})"""


def _with_dimensions(connection: Connection, source: str, column: Column) -> Column:
    name = quote_name(column.name)
    query = f"""
        WITH by_dimension AS (
            SELECT count(value) AS present, unnest(struct_pack({_number_statistics_sql("value")})),
                count(*) - count(value) AS nulls
            FROM (
                SELECT unnest({name}) AS value, generate_subscripts({name}, 1) AS dimension
                FROM {source})
            GROUP BY dimension),
        weighted AS (SELECT *, present - not_finite AS n FROM by_dimension),
        overall AS (SELECT sum(mean * n) / sum(n) AS center FROM weighted)
        SELECT count(*), count(*) FILTER ("least" IS NOT DISTINCT FROM most),
            coalesce(sum(not_finite + nulls), 0), min("least"), max(most), min(center),
            sqrt(sum(n * (deviation ** 2 + (mean - center) ** 2)) / sum(n))
        FROM weighted, overall"""
    dimensions, flat, not_finite, least, most, mean, deviation = connection.sql(query).fetchall()[0]
    return replace(
        column,
        dimensions=dimensions,
        flat_dimensions=flat,
        constant=0 < flat == dimensions,
        not_finite=not_finite,
        least=least,
        most=most,
        mean=mean,
        deviation=deviation,
    )
