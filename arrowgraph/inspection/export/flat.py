"""A table as a source would have it: keys for ids, and only the columns that say something."""

import warnings
from collections.abc import Sequence

import duckdb
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.queries import Connection
from arrowgraph.inspection.selection import Selection, type_sql, user_columns
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name
from arrowgraph.storage.views import fits_timestamps, timestamp_sql

TABLES = ("edges", "nodes", "node_events", "node_labels")
_SQL_DIGITS = 38


def flat_rows(
    connection: Connection,
    snapshot: Snapshot,
    selection: Selection,
    table: str,
    columns: Sequence[str] | None,
    timestamps: bool,
) -> duckdb.DuckDBPyRelation:
    meta = snapshot.meta
    if timestamps and not (meta.temporal and meta.time_unit.is_time_ordered):
        raise ArgumentError("This dataset's times have no unit, so they cannot be timestamps.")
    if timestamps and (span := meta.time_span) and not fits_timestamps(span, meta.time_unit):
        warnings.warn(
            f"The times run from {span[0]} to {span[1]}, and those too far off for a timestamp "
            "are left empty. An export without timestamps keeps them.",
            stacklevel=2,
        )
    chosen = user_columns(meta, table, columns)
    for column in map(meta.tables[table].schema.field, chosen):
        if pa.types.is_decimal(column.type) and column.type.precision > _SQL_DIGITS:
            warnings.warn(
                f"The column {column.name!r} has decimals of more than {_SQL_DIGITS} digits, which "
                "a file gets rounded to float64. An export as a dataset keeps them.",
                stacklevel=2,
            )
    own = [f"r.{quote_name(name)}" for name in chosen]
    stored = meta.tables[table].schema.names
    times = [
        f"{timestamp_sql(f'r.{name}', meta.time_unit) if timestamps else f'r.{name}'} AS {name}"
        for name in ("time", "removed_at")
        if name in stored and table != "nodes" and (name == "time" or table == "edges")
    ]
    if table == "edges":
        query = _edges(meta, selection, [*_weight(connection, table), *times, *own])
    else:
        selection.fix(connection)
        query = _node_rows(connection, snapshot, selection, table, [*times, *own])
    return connection.sql(query).project("*")  # which renames a user's column that is named as ours


def _edges(meta: Meta, selection: Selection, more: Sequence[str]) -> str:
    columns, joins = ["r.src_key AS src", "r.dst_key AS dst"], ""
    if meta.typed_keys:
        columns += ["s.type_name AS src_type", "d.type_name AS dst_type"]
        joins = "JOIN nodes s ON s.id = r.src JOIN nodes d ON d.id = r.dst"
    columns += _type("r", meta.edge_types)
    # One commit's files are in event order already, and sorting wide rows is dear.
    one_commit = len({file.version for file in meta.tables["edges"].files}) == 1
    in_order = one_commit and selection.is_whole and not joins
    order = "" if in_order else 'ORDER BY r."time", r.eid'
    return f"SELECT {', '.join([*columns, *more])} FROM ({selection.edges_sql()}) r {joins} {order}"


def _node_rows(
    connection: Connection,
    snapshot: Snapshot,
    selection: Selection,
    table: str,
    more: Sequence[str],
) -> str:
    if table == "nodes":
        columns = ['r."key"', *_type("r", snapshot.meta.node_types), *_weight(connection, table)]
        return f"SELECT {', '.join([*columns, *more])} FROM chosen_nodes r ORDER BY r.id"
    columns = ['n."key"', *_type("n", snapshot.meta.node_types), *more]
    return f"""
        SELECT {", ".join(columns)}
        FROM (FROM {snapshot.table_sql(table)} WHERE {selection.rows_filter(table)}) r
        JOIN nodes n ON n.id = r.id ORDER BY r."time", r.eid"""


def _type(alias: str, names: Sequence[str]) -> list[str]:
    column = type_sql(names)
    return [] if column is None else [f"{alias}.{column} AS type"]


def _weight(connection: Connection, table: str) -> list[str]:
    weighted = connection.sql(f"SELECT 1 FROM {table} WHERE weight != 1 LIMIT 1").fetchall()
    return ["r.weight"] if weighted else []
