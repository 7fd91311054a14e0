"""The columns of a change feed: row keys, sequences, and the rows that are deletes."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.rows.checked import Screen, is_null
from arrowgraph.reading.rows.roles import find_column, has_column, read_column
from arrowgraph.reading.rows.values import clean_keys, union_as_text
from arrowgraph.reading.source import Chunk, Source
from arrowgraph.reading.specs import Edges, Nodes
from arrowgraph.storage.connection import Database
from arrowgraph.storage.expressions import beyond_its_row
from arrowgraph.storage.feature_types import is_number, is_text

# Debezium's envelope has the row after the change and, for a delete, only the one before it.
AFTER, BEFORE = "after.", "before."


def split_deletes(chunk: Chunk, condition: str) -> tuple[Chunk, Chunk]:
    """The rows that fail the SQL `condition`, and those that pass it."""
    names = chunk.table.schema.names
    # DuckDB need not be able to read the columns that the condition does not name.
    named = [name for name in names if name.replace('"', '""').casefold() in condition.casefold()]
    try:
        expression = duckdb.SQLExpression(condition)
        # It sees a chunk at a time, and later writes run it as the dataset has stored it.
        if used := beyond_its_row(condition):
            raise ArgumentError(
                f"deleted must be a condition on the values of one row, and {condition!r} uses "
                f"{used}. Compute that as a column of the source, and name the column."
            )
        with Database() as database:
            rows = database.cursor().from_arrow(chunk.table.select(named or names[:1]))
            marks = rows.select(expression.cast(duckdb.sqltypes.BOOLEAN))
            deleted = np.asarray(marks.to_arrow_table().column(0).fill_null(False))
    except duckdb.Error as error:
        raise ArgumentError(
            f"{chunk.origin}: deleted must be an SQL condition on its columns "
            f"({', '.join(names[:30])}), and {condition!r} fails: {str(error).splitlines()[0]} "
            "If no row is a delete, say so with --no-deleted (deleted=False)."
        ) from None
    kept = replace(chunk, table=chunk.table.filter(~deleted), rows=chunk.rows[~deleted])
    return kept, replace(chunk, table=chunk.table.filter(deleted), rows=chunk.rows[deleted])


def roles_of_deletes(spec: Edges | Nodes, source: Source) -> Edges | Nodes | None:
    """`spec` with its key and sequence as the source spells them; None if it lacks one."""
    found: dict[str, Any] = {}
    for role in (
        "key" if isinstance(spec, Nodes) else "row_key",
        *["sequence"] * bool(spec.sequence),
    ):
        name = str(getattr(spec, role))
        if has_column(source, name):
            found[role] = find_column(source, name, role)
        elif not (name.startswith(AFTER) and has_column(source, _before(name))):
            return None
    return replace(spec, **found)


def _before(name: str) -> str:
    return BEFORE + name.removeprefix(AFTER)


def column_of_deletes(chunk: Chunk, name: str) -> pa.Array:
    """Where `after.x` is empty, it is `before.x`."""
    column = read_column(chunk, name, required=not name.startswith(AFTER))
    if not (name.startswith(AFTER) and column.null_count):
        return column
    before = read_column(chunk, _before(name), required=False)
    if column.null_count == len(column):
        return before
    return pc.coalesce(union_as_text(column), union_as_text(before).cast(column.type))


def as_row_key(column: pa.Array, name: str, screen: Screen) -> pa.Array:
    """Integers and text keep their type. Rows without a key are refused."""
    cleaned = clean_keys(column, name, screen)
    return column if pa.types.is_signed_integer(column.type) or is_text(column.type) else cleaned


def as_sequence(column: pa.Array, name: str, screen: Screen) -> pa.Array:
    """Numbers or times, because as text "9" would follow "10". Rows without one are refused."""
    column = union_as_text(column)
    missing = is_null(column)
    if pa.types.is_floating(column.type):
        missing = np.isnan(column.to_numpy(zero_copy_only=False))
    screen.refuse(missing, f"the sequence column {name!r} is empty")
    if missing.all() or is_number(column.type) or pa.types.is_temporal(column.type):
        return column
    if is_text(column.type):
        for kind in (pa.int64(), pa.float64(), pa.timestamp("us", "UTC"), pa.timestamp("us")):
            with suppress(pa.ArrowInvalid):
                return column.cast(kind)
    raise InputError(
        f"{screen.origin}: the sequence column {name!r} holds {column.type}, such as "
        f"{column.drop_null()[0].as_py()!r}. It must hold numbers, or times in ISO 8601."
    )
