"""Parking checked rows on disk, with all that the later stages must know about them.

Ids, type numbers, the time unit and the final columns depend on the whole input. So each chunk is
staged on its own, with local codes for its keys and types, and these are settled afterwards.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arrowgraph.reading.rows.checked import CheckedChunk, Rows, TypeLabel, is_null, settle
from arrowgraph.reading.rows.values import as_integers
from arrowgraph.storage.feature_types import is_number_list, kind_of
from arrowgraph.storage.features import single_array
from arrowgraph.storage.spill import spill, unspill
from arrowgraph.timedelta import TimeDeltaDG


@dataclass(frozen=True)
class StagedColumn:
    """One of the user's columns.

    `lengths` has an entry for each local type with a value here: for a list of numbers, the
    shortest and longest cell that is not empty; else, or if all are empty, (0, 0).
    """

    field: pa.Field
    lengths: Mapping[int, tuple[int, int]]
    categories: Sequence[str] | None


@dataclass(frozen=True)
class StagedRows:
    """`Rows` on disk. `timed` is None where all times are 0, which suits a static graph too.

    The mentions file has each distinct (space, key) in order of first appearance; for a node
    table, each row's. `text_key` is one of them that is not an integer.
    """

    table: str
    path: Path
    origin: str
    unit: str
    count: int
    size: int
    mentions: int
    mentions_bytes: int
    spaces: Sequence[int]
    text_key: str | None
    type_labels: Sequence[TypeLabel]
    time_unit: TimeDeltaDG | None
    timed: bool | None
    has_removals: bool
    columns: Sequence[StagedColumn]
    features: Sequence[str]
    labels: Sequence[str]

    @property
    def mentions_path(self) -> Path:
        return self.path.with_suffix(".parquet")

    def read(self) -> tuple[pa.Table, list[pa.ChunkedArray]]:
        """`Rows.own` with a column `mention<n>` for each key, and the user's columns."""
        table = unspill(self.path)
        own = table.num_columns - len(self.columns)
        return table.select(range(own)), table.columns[own:]


@dataclass(frozen=True)
class StagedChunk:
    rows: Sequence[StagedRows]
    rejects: Path | None
    from_records: bool
    notices: Sequence[str]
    progress: float | None


def stage_chunk(
    rules: Callable[[Any], CheckedChunk], scratch: Path, skip_errors: bool, chunk: Any
) -> StagedChunk:
    checked = rules(chunk)
    rejects = park_rejects(checked.rejects, checked.unit, scratch, skip_errors)
    rows = [_stage(each, checked, scratch) for each in checked.rows if each.own.num_rows]
    return StagedChunk(rows, rejects, checked.from_records, checked.notices, checked.progress)


def park_rejects(rejects: pa.Table, unit: str, scratch: Path, skip_errors: bool) -> Path | None:
    if not rejects.num_rows:
        return None
    path = scratch / f"rejects-{uuid.uuid4().hex}.arrow"
    spill(path, settle(rejects, unit, skip_errors))
    return path


def _stage(rows: Rows, chunk: CheckedChunk, scratch: Path) -> StagedRows:
    path = scratch / f"rows-{uuid.uuid4().hex}.arrow"
    mentions, codes = _mentions(rows)
    pq.write_table(
        mentions,
        path.with_suffix(".parquet"),
        compression="none",
        use_dictionary=["space"],
        write_statistics=False,
    )
    # Types that only refused rows had must not become types of the dataset.
    used = pc.dictionary_encode(single_array(rows.own["type"]))
    types = used.indices.to_numpy()
    table = rows.own.set_column(rows.own.schema.get_field_index("type"), "type", used.indices)
    for number, column in enumerate(codes):
        table = table.append_column(f"mention{number}", pa.array(column))
    values = list(map(single_array, rows.values.columns))
    names = [*table.schema.names, *map(str, range(len(values)))]
    table = pa.table([*table.columns, *values], names)
    spill(path, table)
    removals = "removed_at" in rows.own.schema.names and rows.own["removed_at"].null_count < len(
        types
    )
    return StagedRows(
        table=rows.table,
        path=path,
        origin=chunk.origin,
        unit=chunk.unit,
        count=table.num_rows,
        size=table.nbytes,
        mentions=mentions.num_rows,
        mentions_bytes=mentions.nbytes,
        spaces=[space for space, _ in rows.keys],
        text_key=_text_key(mentions["key"]),
        type_labels=[rows.type_labels[code] for code in used.dictionary.to_pylist()],
        time_unit=rows.time_unit,
        timed=_timed(rows, removals),
        has_removals=removals,
        columns=[
            _describe(field, column, types, field.name in rows.categorical)
            for field, column in zip(rows.values.schema, values, strict=True)
        ],
        features=rows.features,
        labels=rows.labels,
    )


def _mentions(rows: Rows) -> tuple[pa.Table, list[np.ndarray]]:
    """The chunk's mentions, and for each key column each row's place among them."""
    count, declares = rows.own.num_rows, rows.table == "nodes"
    columns = [keys for _, keys in rows.keys]
    if len({keys.type for keys in columns}) > 1:
        columns = [keys.cast(pa.string()) for keys in columns]
    keys = pa.concat_arrays(columns)
    spaces = np.array([space for space, _ in rows.keys], np.int32)
    if declares:  # kept apart, so that a node that is declared twice shows
        codes, space_of = np.arange(count, dtype=np.int32), np.repeat(spaces, count)
    else:
        apart = len(set(spaces)) > 1
        encoded = list(map(pc.dictionary_encode, columns if apart else [keys]))
        sizes = [len(each.dictionary) for each in encoded]
        keys = pa.concat_arrays([each.dictionary for each in encoded])
        codes = np.concatenate([each.indices.to_numpy() for each in encoded])
        if apart:
            codes[count:] += sizes[0]
        # Row by row, the source before the destination.
        places = np.arange(len(codes), dtype=np.int32).reshape(count, -1).T.ravel()
        first = np.full(len(keys), len(codes), np.int32)
        np.minimum.at(first, codes, places)
        order = np.argsort(first)
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order), dtype=np.int32)
        keys, codes = keys.take(order), rank[codes]
        space_of = np.repeat(spaces[: len(sizes)], sizes)[order]
    integers = as_integers(keys)
    mentions = {
        "space": space_of,
        "key": keys if integers is None else integers,
        "declares": pa.repeat(declares, len(keys)),
    }
    return pa.table(mentions), np.split(codes, len(columns))


def _text_key(keys: pa.ChunkedArray) -> str | None:
    if keys.type == pa.int64():
        return None
    pieces = (keys.slice(start, 4096) for start in range(0, len(keys), 4096))
    texts = (
        piece.filter(pc.invert(pc.match_substring_regex(piece, r"^(0|-?[1-9]\d{0,17})$")))
        for piece in pieces
    )
    return next(str(text[0].as_py()) for text in texts if len(text))


def _timed(rows: Rows, has_removals: bool) -> bool | None:
    versioned = any(kind_of(column.type) == "versioned" for column in rows.values.schema)
    if "time" not in rows.own.schema.names:
        return False if rows.table == "edges" else None
    if rows.time_optional and not (has_removals or versioned or rows.own["time"].to_numpy().any()):
        return None
    return True


def _describe(
    field: pa.Field, column: pa.Array, types: np.ndarray, categorical: bool
) -> StagedColumn:
    present = np.bincount(types[~is_null(column)] if column.null_count else types)
    shortest, longest = (
        np.full(len(present), np.iinfo(np.int64).max),
        np.zeros(len(present), np.int64),
    )
    if is_number_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        filled = lengths > 0
        np.minimum.at(shortest, types[filled], lengths[filled])
        np.maximum.at(longest, types[filled], lengths[filled])
    spans = {
        int(code): (int(min(shortest[code], longest[code])), int(longest[code]))
        for code in np.flatnonzero(present)
    }
    categories = (
        pc.unique(column.drop_null().cast(pa.string())).to_pylist() if categorical else None
    )
    return StagedColumn(field, spans, categories)
