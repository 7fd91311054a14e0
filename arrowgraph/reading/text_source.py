"""What delimited and JSON files share: one pass settles the types, and the next applies them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa

from arrowgraph.reading.cells import TEXT, ColumnType, Reading, text_buffers, with_nulls
from arrowgraph.reading.columnar import requested_places
from arrowgraph.reading.files import is_compressed
from arrowgraph.reading.source import Chunk, ColumnRequest, ReadOptions, Source, merged_schema

Form = TypeVar("Form")

_SCHEMA_BYTES = 1 << 16
# Text grows by an offset a cell, and is held beside its parsed form.
_CHUNK_TO_BLOCK = 4


@dataclass(frozen=True)
class Leaf:
    """`path` is dotted through structs; `row_of` gives the table's row for a place in `cells`."""

    path: str
    cells: pa.Array
    row_of: Callable[[int], int]


def leaf_columns(table: pa.Table) -> list[Leaf]:
    leaves = []

    def collect(leaf: Leaf) -> pa.Array:
        leaves.append(leaf)
        return leaf.cells

    map_leaf_columns(table, collect)
    return leaves


def map_leaf_columns(table: pa.Table, change: Callable[[Leaf], pa.Array]) -> pa.Table:
    """The table with each leaf replaced by `change(leaf)`, which has the same length."""
    columns = [
        _changed(Leaf(name, column.combine_chunks(), int), change)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.table(columns, table.column_names)


def _changed(node: Leaf, change: Callable[[Leaf], pa.Array]) -> pa.Array:
    array = node.cells
    if not pa.types.is_nested(array.type):
        return change(node)
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(array.type):
        names = array.type.names
        children = [
            _changed(Leaf(f"{node.path}.{name}", child, node.row_of), change)
            for name, child in zip(names, array.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(children, names, mask=mask) if names else array
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        items = Leaf(node.path, array.flatten(), lambda at: node.row_of(at // size))
        return pa.FixedSizeListArray.from_arrays(_changed(items, change), size)
    offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int32)
    items = Leaf(
        node.path,
        array.values[offsets[0] : offsets[-1]],
        lambda at: node.row_of(int(np.searchsorted(offsets, at + offsets[0], "right")) - 1),
    )
    return pa.ListArray.from_arrays(offsets - offsets[0], _changed(items, change), mask=mask)


@dataclass(frozen=True)
class _Settled:
    column: ColumnType
    reading: Reading
    notice: str | None


class TextSource(Source, Generic[Form]):
    """A subclass gives tables whose leaves are all strings, and this class types them.

    `forms` has what the subclass found out about each file.
    """

    columns_come_late = False
    _commas_delimit = False

    def __init__(self, forms: dict[Path, Form], options: ReadOptions, decimal: str | None) -> None:
        self.files: Sequence[Path] = list(forms)
        self.name, self._forms, self._options = str(self.files[0]), forms, options
        self.decimal, self._known_decimal = decimal or ".", decimal
        self._block_bytes = max(options.chunk_bytes // _CHUNK_TO_BLOCK, 1)
        self._settled: dict[tuple[str, bool], _Settled] = {}
        if self.columns_come_late:
            text, settled = self._survey(self._all_chunks(ColumnRequest()), ColumnRequest())
            self._settled = {(path, False): each for path, each in settled.items()}
        else:
            text, settled = self._survey(map(self._first_chunk, forms), ColumnRequest())
        self._text = text.empty_table()

        def typed(leaf: Leaf) -> pa.Array:
            return pa.array([], settled[leaf.path].reading.type if leaf.path in settled else None)

        self.schema = map_leaf_columns(self._text, typed).schema

    def _text_chunks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Chunk]:
        """About one chunk for each `block_bytes` of the file."""
        raise NotImplementedError

    def _cells(self, leaf: Leaf) -> pa.StringArray:
        return leaf.cells

    def _has_strings(self, leaf: Leaf) -> bool:
        """Whether the file itself says that some of the cells are text."""
        return False

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        request = _with_sets(request)
        self._settle(request)
        for chunk in self._all_chunks(request):
            if len(chunk.table) or chunk.rejects:
                yield self._typed(chunk, request)

    def split(self, request: ColumnRequest) -> list[Self]:
        self._settle(_with_sets(request))
        told = {key: replace(each, notice=None) for key, each in self._settled.items()}
        return [self._part(path, told) for path in self.files]

    def _part(self, path: Path, settled: dict[tuple[str, bool], _Settled]) -> Self:
        part = copy(self)
        part.files, part.name, part._settled = [path], str(path), settled
        part._forms = {path: self._forms[path]}
        return part

    def _all_chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        for done, path in enumerate(self.files):
            blocks = None if is_compressed(path) else path.stat().st_size / self._block_bytes
            chunks = self._nulled_chunks(path, self._block_bytes, request.notify)
            for count, chunk in enumerate(chunks, 1):
                progress = (done + (min(count / blocks, 1) if blocks else 0)) / len(self.files)
                table = chunk.table.select(requested_places(chunk.table.schema, request))
                yield replace(chunk, table=table, progress=progress)

    def _nulled_chunks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Chunk]:
        nulls = self._options.null_values
        for chunk in self._text_chunks(path, block_bytes, notify):
            if chunk.rejects and not self.traits.advice:
                advice = "{}, line {}: {}.".format(chunk.origin, *chunk.rejects[0])
                self.traits = replace(self.traits, advice=advice)
            if nulls:
                table = map_leaf_columns(chunk.table, lambda leaf: with_nulls(leaf.cells, nulls))
                chunk = replace(chunk, table=table)
            yield chunk

    def _first_chunk(self, path: Path) -> Chunk:
        for chunk in self._nulled_chunks(path, _SCHEMA_BYTES, lambda notice: None):
            if len(chunk.table) or chunk.rejects:
                break
        return chunk

    def _settle(self, request: ColumnRequest) -> None:
        leaves = leaf_columns(self._text.select(requested_places(self._text.schema, request)))
        paths = [leaf.path for leaf in leaves if leaf.cells.type != pa.null()]
        if any(self._is_open(path, request) for path in paths):
            chunks = self._all_chunks(replace(request, notify=lambda notice: None))
            for path, found in self._survey(chunks, request)[1].items():
                self._settled[path, _within(path, request.numeric)] = found
        for path in paths:
            if (settled := self._outcome(path, request)) and settled.notice:
                request.notify(settled.notice)

    def _outcome(self, path: str, request: ColumnRequest) -> _Settled | None:
        if _within(path, request.verbatim):
            return None
        lossless = self._settled.get((path, False))
        if _within(path, request.numeric) and not (lossless and lossless.reading != TEXT):
            return self._settled.get((path, True))
        return lossless

    def _is_open(self, path: str, request: ColumnRequest) -> bool:
        return not _within(path, request.verbatim) and self._outcome(path, request) is None

    def _survey(
        self, chunks: Iterator[Chunk], request: ColumnRequest
    ) -> tuple[pa.Schema, dict[str, _Settled]]:
        """The chunks' columns, and the type of each leaf that has none yet."""
        schema, notices = pa.schema([]), {}
        columns: dict[str, ColumnType] = {}
        for chunk in chunks:
            if chunk.table.schema != schema:
                schema = merged_schema([schema, chunk.table.schema])
            for leaf in leaf_columns(chunk.table):
                if leaf.cells.type == pa.null() or not self._is_open(leaf.path, request):
                    continue
                if leaf.path not in columns:
                    numeric, is_given = _within(leaf.path, request.numeric), self._options.decimal
                    columns[leaf.path] = ColumnType(
                        leaf.path, numeric, self._known_decimal, only_decimal=bool(is_given)
                    )
                if notice := self._observe(columns[leaf.path], leaf, chunk):
                    notices[leaf.path] = notice
        return schema, {
            path: self._settled_as(path, column, notices.get(path))
            for path, column in columns.items()
        }

    def _settled_as(self, path: str, column: ColumnType, notice: str | None) -> _Settled:
        reading, example = column.settle(self.name), column.comma_example
        is_guess = self._commas_delimit and not self._options.decimal
        if is_guess and reading.decimal == "," and example:
            notice = (
                f"{self.name}: in column {path!r}, {example!r} is read with a decimal comma. If "
                'it is a list, give the column as a feature, with --decimal . (decimal=".").'
            )
        return _Settled(column, reading, notice)

    def _observe(self, column: ColumnType, leaf: Leaf, chunk: Chunk) -> str | None:
        """Returns a notice if a column of numbers turns out to be text here."""
        if column.is_text:
            return None
        cells = self._cells(leaf)
        if (change := column.add(cells, self._has_strings(leaf))) is None:
            return None
        line, cell = chunk.rows[leaf.row_of(change)], cells[change].as_py()
        return (
            f"Column {leaf.path!r} starts with numbers but is kept as text, because line "
            f"{line} of {chunk.origin} has {cell[:60]!r}."
        )

    def _typed(self, chunk: Chunk, request: ColumnRequest) -> Chunk:
        reasons: dict[int, str] = {}

        def typed(leaf: Leaf) -> pa.Array:
            if _within(leaf.path, request.verbatim):
                cells = self._cells(leaf)
                if _has_loose_accents(cells):
                    request.notify(
                        f"Column {leaf.path!r} of {chunk.origin} has accents as separate "
                        "characters (Unicode NFD). Such a key differs from the same word in NFC."
                    )
                return cells
            if (
                settled := self._outcome(leaf.path, request)
            ) is None or leaf.cells.type == pa.null():
                return leaf.cells
            cells, noun = self._cells(leaf), settled.reading.noun
            if not settled.column.has_numbers:
                noun += ". No cell there is; a feature of text must be in --categorical too"
            values, bad = settled.column.convert(cells, settled.reading)
            for at, cell in zip(bad.tolist(), cells.take(bad).to_pylist(), strict=True):
                reason = f"column {leaf.path!r} has {cell[:60]!r}, which is not {noun}"
                reasons.setdefault(leaf.row_of(at), reason)
            return values

        table = map_leaf_columns(chunk.table, typed)
        if not reasons:
            return replace(chunk, table=table)
        kept = np.ones(len(table), bool)
        kept[list(reasons)] = False
        rejects = [*chunk.rejects, *((int(chunk.rows[at]), why) for at, why in reasons.items())]
        return replace(
            chunk, table=table.filter(kept), rows=chunk.rows[kept], rejects=sorted(rejects)
        )


def _with_sets(request: ColumnRequest) -> ColumnRequest:
    return replace(request, verbatim=set(request.verbatim), numeric=set(request.numeric))


def _has_loose_accents(cells: pa.StringArray) -> bool:
    return bool((text_buffers(cells)[1] == 0xCC).any())  # starts U+0300 to U+033F


def _within(path: str, names: Collection[str]) -> bool:
    """Whether a leaf's dotted path, or that of a struct round it, is among `names`."""
    while path not in names:
        path, dot, _ = path.rpartition(".")
        if not dot:
            return False
    return True
