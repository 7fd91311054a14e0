"""A graph, or a part of it, as a file or as a smaller dataset.

A file has a table as a source would: keys for ids, and only the columns that say something.
"""

import os
import tempfile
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
    type_sql,
    user_columns,
)
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.location import locate
from arrowgraph.storage.macros import tables_read
from arrowgraph.storage.meta import ALWAYS, Meta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Scratch
from arrowgraph.storage.sql import quote_name
from arrowgraph.storage.views import fits_timestamps, timestamp_sql
from arrowgraph.writing.settings import Settings
from arrowgraph.writing.sorting import plan_parts, write_runs

TABLES = ("edges", "nodes", "node_events", "node_labels")
_SQL_DIGITS = 38
_ROWS_AT_ONCE = 2048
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
    settings = Settings(memory_limit=memory_limit)
    with (
        new_file(dest, overwrite=overwrite) as scratch,
        connected(snapshot, settings.database_bytes, checked=tables) as cursor,
        tempfile.TemporaryDirectory(prefix="arrowgraph-") as folder,
    ):
        rows, keys = _flat_rows(cursor, snapshot, selection, table, columns, timestamps)
        if keys:
            rows = _sorted(cursor, rows, keys, Scratch(Path(folder), settings.held_bytes), settings)
        if format == "avro":
            from arrowgraph.inspection.avro import write_avro

            return write_avro(rows.to_arrow_reader(_avro_rows(snapshot, table)), scratch, table)
        compression = compression_of(path)
        return write_rows(
            cursor, rows, scratch, format, compression, escape_formulas=escape_formulas
        )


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
    return min(_ROWS_AT_ONCE, 1 + 2**19 // (len(stored.schema) + sum(stored.widths.values())))


def _sorted(
    connection: Connection,
    rows: duckdb.DuckDBPyRelation,
    keys: int,
    scratch: Scratch,
    settings: Settings,
) -> duckdb.DuckDBPyRelation:
    """`rows` in order of their first `keys` columns, and without them. It can be read once.

    DuckDB's own sort runs out of memory on wide rows.
    """
    names = list(map(quote_name, rows.columns))
    kinds = ["VARCHAR" if kind.id == "enum" else str(kind) for kind in rows.types]
    casts = [f"{name}::{kind} AS {name}" for name, kind in zip(names, kinds, strict=True)]
    reader = rows.project(", ".join(casts)).to_arrow_reader(_ROWS_AT_ONCE)
    by = rows.columns[:keys]
    runs = write_runs(map(pa.table, reader), by, scratch, settings.part_bytes)
    parts = plan_parts(runs, by, settings.part_bytes)
    batches = (batch for part in parts for batch in part.read().to_batches(_ROWS_AT_ONCE))
    # Given the reader itself, DuckDB would scan it through pyarrow, which reads far ahead.
    stream = pa.RecordBatchReader.from_batches(reader.schema, batches).__arrow_c_stream__()
    return connection.from_arrow(stream).project(", ".join(casts[keys:]))


def _flat_rows(
    connection: Connection,
    snapshot: Snapshot,
    selection: Selection,
    table: str,
    columns: Sequence[str] | None,
    timestamps: bool,
) -> tuple[duckdb.DuckDBPyRelation, int]:
    """The file's columns, after so many more that the rows must still be sorted by."""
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
    if timestamps and table == "nodes" and meta.has_created_at and CREATED_AT in chosen:
        moment = timestamp_sql(f"r.{CREATED_AT}", meta.time_unit)
        own[chosen.index(CREATED_AT)] = f"{moment} AS {CREATED_AT}"
    stored = meta.tables[table].schema.names
    times = [
        f"{timestamp_sql(f'r.{name}', meta.time_unit) if timestamps else f'r.{name}'} AS {name}"
        for name in ("time", "removed_at")
        if name in stored and table != "nodes" and (name == "time" or table == "edges")
    ]
    time = f'coalesce(r."time", {ALWAYS})::BIGINT'
    order = ["r.id"] if table == "nodes" else [time] * meta.temporal + ["r.eid"]
    if table == "edges":
        first, source = _edges(connection, meta, selection)
        edges = meta.tables["edges"]
        one_commit = len({(f.version, f.replaces) for f in edges.files}) == 1 and not edges.deletes
        if one_commit and selection.is_whole and not meta.typed_keys:
            order = []  # the files are in event order
    else:
        first, source = _node_rows(connection, snapshot, selection, table)
    keys = [f"{key} AS arrowgraph_key_{number}" for number, key in enumerate(order)]
    query = f"SELECT {', '.join([*keys, *first, *times, *own])} FROM {source}"
    # The projection renames a user's column that is named as one of ours.
    return connection.sql(query).project("*"), len(keys)


def _edges(connection: Connection, meta: Meta, selection: Selection) -> tuple[list[str], str]:
    """The first columns, and a FROM clause in which the table's rows are `r`."""
    columns, source = ["r.src_key AS src", "r.dst_key AS dst"], f"({selection.edges_sql()}) r"
    if selection.limit is not None:  # so that only narrow rows compete for the first places
        selection.fix(connection)
        source = f"(FROM edges WHERE {selection.edges_filter()}) r"
    if meta.typed_keys:
        columns += ["s.type_name AS src_type", "d.type_name AS dst_type"]
        source += " JOIN nodes s ON s.id = r.src JOIN nodes d ON d.id = r.dst"
    return [*columns, *_type("r", meta.edge_types), *_weight(connection, "edges")], source


def _node_rows(
    connection: Connection, snapshot: Snapshot, selection: Selection, table: str
) -> tuple[list[str], str]:
    """As `_edges`, for the other tables."""
    selection.fix(connection)
    types = snapshot.meta.node_types
    if table == "nodes":
        return ['r."key"', *_type("r", types), *_weight(connection, table)], "chosen_nodes r"
    chosen = selection.events_filter(connection, snapshot, table)
    source = f"(FROM {snapshot.table_sql(table)} WHERE {chosen}) r JOIN nodes n ON n.id = r.id"
    return ['n."key"', *_type("n", types)], source


def _type(alias: str, names: Sequence[str]) -> list[str]:
    column = type_sql(names)
    return [] if column is None else [f"{alias}.{column} AS type"]


def _weight(connection: Connection, table: str) -> list[str]:
    weighted = connection.sql(f"SELECT 1 FROM {table} WHERE weight != 1 LIMIT 1").fetchall()
    return ["r.weight"] if weighted else []
