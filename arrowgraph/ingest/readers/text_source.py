"""What delimited and JSON files share: one pass settles the types, and the next applies them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from arrowgraph.ingest.readers.base import Chunk, ReadOptions, Wanted
from arrowgraph.ingest.readers.cells import TEXT, ColumnType, Reading
from arrowgraph.ingest.readers.columnar import wanted_places
from arrowgraph.ingest.readers.files import is_compressed
from arrowgraph.ingest.readers.leaves import Leaf, leaves_of, with_leaves
from arrowgraph.ingest.readers.names import merged_schema

_SCHEMA_BYTES = 1 << 16
# Text grows by an offset a cell, and is held beside its parsed form.
_CHUNK_TO_BLOCK = 4


class TextSource:
    """A subclass gives tables whose leaves are all strings, and this class types them."""

    named = True

    def __init__(self, files: Sequence[Path], options: ReadOptions, decimal: str | None) -> None:
        self.files, self.name, self._options = files, str(files[0]), options
        self.decimal, self._known_decimal = decimal or ".", decimal
        self._block_bytes = max(options.chunk_bytes // _CHUNK_TO_BLOCK, 1)
        self._settled: dict[tuple[str, bool], tuple[ColumnType, Reading]] = {}
        self._told: set[str] = set()
        self._text_schema, self.schema = self._first_schemas()

    def _text_chunks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Chunk]:
        """At least one chunk, and about one for each `block_bytes` of the file."""
        raise NotImplementedError

    def _cells(self, leaf: Leaf) -> tuple[pa.StringArray, bool]:
        """A leaf's text, and whether the file itself says that some of it is text."""
        return leaf.cells, False

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        def notify(notice: str) -> None:
            if notice not in self._told:
                self._told.add(notice)
                wanted.notify(notice)

        self._settle(wanted, notify)
        for done, path in enumerate(self.files):
            blocks = None if is_compressed(path) else path.stat().st_size / self._block_bytes
            for count, chunk in enumerate(self._wanted_chunks(path, wanted, notify), 1):
                share = min(count / blocks, 1) if blocks else 0
                if len(chunk.table) or chunk.rejects:
                    chunk = self._typed(chunk, wanted)
                    yield replace(chunk, progress=(done + share) / len(self.files))

    def _wanted_chunks(
        self, path: Path, wanted: Wanted, notify: Callable[[str], None]
    ) -> Iterator[Chunk]:
        for chunk in self._text_chunks(path, self._block_bytes, notify):
            yield replace(
                chunk, table=chunk.table.select(wanted_places(chunk.table.schema, wanted))
            )

    def _first_schemas(self) -> tuple[pa.Schema, pa.Schema]:
        """The columns of every file's first rows, as text and typed."""
        tables, columns = [], {}
        for path in self.files:
            with closing(self._text_chunks(path, _SCHEMA_BYTES, lambda notice: None)) as chunks:
                for chunk in chunks:
                    if len(chunk.table):
                        break
            self._observe(chunk, Wanted(), columns)
            tables.append(chunk.table.schema.empty_table())
        self._first_readings = {path: each.settle(self.name) for path, each in columns.items()}

        def typed(leaf: Leaf) -> pa.Array:
            return pa.array([], self._first_readings[leaf.path].type)

        text = merged_schema(table.schema for table in tables)
        return text, with_leaves(text.empty_table(), typed).schema

    def _settle(self, wanted: Wanted, notify: Callable[[str], None]) -> None:
        expected = self._text_schema.empty_table().select(wanted_places(self._text_schema, wanted))
        if not any(self._is_open(leaf.path, wanted) for leaf in leaves_of(expected)):
            return
        columns: dict[str, ColumnType] = {}
        for path in self.files:
            for chunk in self._wanted_chunks(path, wanted, notify):
                for leaf in self._observe(chunk, wanted, columns):
                    if self._first_readings.get(leaf.path, TEXT) is not TEXT:
                        notify(self._change_notice(chunk, leaf, columns[leaf.path]))
        for name, column in columns.items():
            self._settled[name, _within(name, wanted.numeric)] = column, column.settle(self.name)

    def _is_open(self, path: str, wanted: Wanted) -> bool:
        is_settled = (path, _within(path, wanted.numeric)) in self._settled
        return not is_settled and not _within(path, wanted.verbatim)

    def _observe(self, chunk: Chunk, wanted: Wanted, columns: dict[str, ColumnType]) -> list[Leaf]:
        """Show a chunk to the open columns. Returns the leaves that made theirs text."""
        turned = []
        for leaf in leaves_of(chunk.table):
            if not self._is_open(leaf.path, wanted):
                continue
            numeric = _within(leaf.path, wanted.numeric)
            if leaf.path not in columns:
                is_given = self._options.decimal is not None
                columns[leaf.path] = ColumnType(leaf.path, numeric, self._known_decimal, is_given)
            column = columns[leaf.path]
            if column.is_text:
                continue
            cells, has_text = self._cells(leaf)
            if has_text and not numeric:
                column.keep_as_text()
            column.add(cells)
            if column.is_text:
                turned.append(leaf)
        return turned

    def _change_notice(self, chunk: Chunk, leaf: Leaf, column: ColumnType) -> str:
        cells = self._cells(leaf)[0]
        misfits = column.misfits(cells, self._first_readings[leaf.path])
        at = int(misfits[0]) if len(misfits) else 0
        return (
            f"Column {leaf.path!r} is kept as text: it starts with other values, but changes near "
            f"{chunk.unit} {chunk.rows[leaf.row_of(at)]} of {chunk.origin} ({cells[at].as_py()!r})."
        )

    def _typed(self, chunk: Chunk, wanted: Wanted) -> Chunk:
        reasons: dict[int, str] = {}

        def typed(leaf: Leaf) -> pa.Array:
            cells = self._cells(leaf)[0]
            if _within(leaf.path, wanted.verbatim):
                return cells
            column, reading = self._settled[leaf.path, _within(leaf.path, wanted.numeric)]
            values, bad = column.convert(cells, reading)
            for at, cell in zip(bad.tolist(), cells.take(bad).to_pylist(), strict=True):
                reason = f"column {leaf.path!r} has {cell[:60]!r}, which is not {reading.noun}"
                reasons.setdefault(leaf.row_of(at), reason)
            return values

        table = with_leaves(chunk.table, typed)
        if not reasons:
            return replace(chunk, table=table)
        kept = np.ones(len(table), bool)
        kept[list(reasons)] = False
        rejects = [*chunk.rejects, *((int(chunk.rows[at]), why) for at, why in reasons.items())]
        return replace(
            chunk, table=table.filter(kept), rows=chunk.rows[kept], rejects=sorted(rejects)
        )


def _within(path: str, names: Collection[str]) -> bool:
    """Whether a leaf's dotted path, or that of a struct round it, is among `names`."""
    while path not in names:
        path, dot, _ = path.rpartition(".")
        if not dot:
            return False
    return True
