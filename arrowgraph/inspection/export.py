"""A graph, or a part of it, as a file or as a smaller dataset.

A file has a table as a source would: keys for ids, and only the columns that say something.
"""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import duckdb
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.output import (
    check_compression,
    check_escaping,
    compression_of,
    format_of,
    new_file,
    write_rows,
)
from arrowgraph.inspection.queries import (
    Connection,
    Selection,
    connected,
    tables_read,
    type_sql,
    user_columns,
)
from arrowgraph.storage.location import locate
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name
from arrowgraph.storage.views import fits_timestamps, timestamp_sql

TABLES = ("edges", "nodes", "node_events", "node_labels")
_SQL_DIGITS = 38
_FILE_FORMATS = ("avro", "csv", "jsonl", "parquet")


def export(
    snapshot: Snapshot,
    dest: str | os.PathLike[str],
    *,
    where: str | None = None,
    format: str | None = None,
    limit: int | None = None,
    table: str = "edges",
    columns: Sequence[str] | None = None,
    timestamps: bool = False,
    escape_formulas: bool = False,
    overwrite: bool = False,
    memory_limit: int | str | None = None,
) -> int:
    """Write the edges that pass `where`, or the first `limit` of them, and count the rows written.

    `format` is "avro", "csv", "jsonl", "parquet" or "dataset"; left out, it is what `dest` ends in,
    and a name without a suffix is a dataset. A file holds one `table`, under the original keys and
    in event order, with your own `columns` (left out: all) and with times as ticks or as
    `timestamps`. `dest` appears whole or not at all, and replaces nothing without `overwrite`.
    """
    selection, path = Selection(where, limit), Path(dest)
    format = _checked_format(path, format)
    check_escaping(format, escape_formulas)
    if format == "dataset":
        from arrowgraph.inspection.subset import write_subset

        if table != "edges" or columns is not None or timestamps:
            raise ArgumentError(
                "table, columns and timestamps are for a file. A dataset gets everything."
            )
        return write_subset(snapshot, locate(dest), selection, overwrite, memory_limit)
    present = [name for name in TABLES if name in snapshot.meta.tables]
    if table not in present:
        raise ArgumentError(f"table must be one of {', '.join(present)}, not {table!r}.")
    check_compression(path, format)
    needs_edges = "edges" if not selection.is_whole else None
    needs_nodes = "nodes" if table != "edges" or snapshot.meta.typed_keys else None
    tables = tables_read(snapshot.meta, table, where, needs_edges, needs_nodes)
    with (
        new_file(dest, overwrite=overwrite) as scratch,
        connected(snapshot, memory_limit, checked=tables) as cursor,
    ):
        rows = flat_rows(cursor, snapshot, selection, table, columns, timestamps)
        if format != "avro":
            return write_rows(
                cursor, rows, scratch, format, compression_of(path), escape_formulas=escape_formulas
            )
        from arrowgraph.inspection.avro import write_avro

        return write_avro(rows.to_arrow_reader(_avro_rows(snapshot, table)), scratch, table)


def _checked_format(path: Path, format: str | None) -> str:
    formats = (*_FILE_FORMATS, "dataset")
    if format is None:
        format = format_of(path, _FILE_FORMATS) if path.suffix else "dataset"
        if format is None:
            raise ArgumentError(
                f"The name {path.name} does not tell the format. Give one: {', '.join(formats)}."
            )
    if format not in formats:
        raise ArgumentError(f"format must be one of {', '.join(formats)}, not {format!r}.")
    return format


def _avro_rows(snapshot: Snapshot, table: str) -> int:
    """Rows to hold as Python objects at once: about half a million values, and few long texts."""
    stored = snapshot.meta.tables[table]
    return min(2048, 1 + 2**19 // (len(stored.schema) + sum(stored.widths.values())))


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
    chosen = selection.events_filter(connection, snapshot, table)
    return f"""
        SELECT {", ".join(columns)} FROM (FROM {snapshot.table_sql(table)} WHERE {chosen}) r
        JOIN nodes n ON n.id = r.id ORDER BY r."time", r.eid"""


def _type(alias: str, names: Sequence[str]) -> list[str]:
    column = type_sql(names)
    return [] if column is None else [f"{alias}.{column} AS type"]


def _weight(connection: Connection, table: str) -> list[str]:
    weighted = connection.sql(f"SELECT 1 FROM {table} WHERE weight != 1 LIMIT 1").fetchall()
    return ["r.weight"] if weighted else []
