"""`export`."""

import os
from collections.abc import Sequence
from pathlib import Path

from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.export.flat import TABLES, flat_rows
from arrowgraph.inspection.new_file import new_file
from arrowgraph.inspection.queries import connected
from arrowgraph.inspection.results import check_compression, compression_of, format_of, write_rows
from arrowgraph.inspection.selection import Selection
from arrowgraph.storage.location import locate
from arrowgraph.storage.snapshot import Snapshot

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
    if format == "dataset":
        from arrowgraph.inspection.export.subset import write_subset

        if table != "edges" or columns is not None or timestamps:
            raise ArgumentError(
                "table, columns and timestamps are for a file. A dataset gets everything."
            )
        return write_subset(snapshot, locate(dest), selection, overwrite, memory_limit)
    present = [name for name in TABLES if name in snapshot.meta.tables]
    if table not in present:
        raise ArgumentError(f"table must be one of {', '.join(present)}, not {table!r}.")
    check_compression(path, format)
    with (
        new_file(dest, overwrite=overwrite) as scratch,
        connected(snapshot, memory_limit) as cursor,
    ):
        rows = flat_rows(cursor, snapshot, selection, table, columns, timestamps)
        if format != "avro":
            return write_rows(rows, scratch, format, compression_of(path))
        from arrowgraph.inspection.export.avro_file import write_avro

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
    """Rows for a block of about half a million values."""
    stored = snapshot.meta.tables[table]
    return max(1, 2**19 // (len(stored.schema) + sum(stored.widths.values())))
