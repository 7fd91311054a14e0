"""Delimited text files as one typed table, with each row's line."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.reading.cells import with_nulls
from arrowgraph.reading.delimited.fields import SAY_ESCAPE
from arrowgraph.reading.delimited.layout import Layout, find_layout
from arrowgraph.reading.delimited.splitting import TextRows, read_rows
from arrowgraph.reading.lines import read_blocks
from arrowgraph.reading.source import (
    FORMAT_OPTIONS,
    Chunk,
    ReadOptions,
    Spellings,
    Traits,
    counted,
    given_names,
    unique_names,
)
from arrowgraph.reading.text_source import TextSource


@dataclass(frozen=True)
class _File:
    layout: Layout
    names: list[str]


class DelimitedSource(TextSource[_File]):
    """Each file has its own layout. One with no header takes the names of the file before it."""

    def __init__(
        self, files: Sequence[Path], options: ReadOptions, mentioned: Collection[str] = ()
    ) -> None:
        found: dict[Path, _File] = {}
        spellings, previous = Spellings(), None
        for path in files:
            if previous is None:
                layout = find_layout(path, options, mentioned)
            else:
                known = [*mentioned, *(previous.layout.header or ())]
                layout = find_layout(path, options, known, undecided=False)
            if layout is not None:
                if layout.ragged:
                    layout = layout.widened(_widest(path, layout, options))
                names = spellings.align(_names(layout, previous, options, str(path)))
                found[path] = previous = _File(layout, names)
        if not found:
            raise InputError(f"{files[0]} has no rows.")
        layouts = [file.layout for file in found.values()]
        self.named = options.names is not None or layouts[0].header is not None
        decimal = next(
            (layout.decimal for layout in layouts if layout.decimal), options.usual_decimal
        )
        spaces = layouts[0].banner.id_spaces
        self.traits = Traits(is_delimited=True, id_spaces=spaces)
        self.takes = FORMAT_OPTIONS - {"sheet"}
        self._commas_delimit = any(layout.grammar.delimiter == "," for layout in layouts)
        super().__init__(found, options, decimal)

    def _text_chunks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Chunk]:
        layout, names = self._forms[path].layout, self._forms[path].names
        for notice in layout.notices:
            notify(notice)
        blocks = read_blocks(path, str(path), self._options.encoding, block_bytes, notify)
        tally = _Tally()
        for rows in read_rows(blocks, layout):
            tally.add(rows)
            columns = [with_nulls(column, layout.banner.null_values) for column in rows.columns]
            yield Chunk(_table(columns, layout, names), str(path), rows.lines, "line", rows.rejects)
        if not tally.rows:
            columns = [pa.array([], pa.string())] * layout.width
            yield Chunk(_table(columns, layout, names), str(path), np.empty(0, np.int64), "line")
        if layout.banner.row_count not in (None, tally.rows):
            raise InputError(
                f"{path} declares {layout.banner.row_count:,} entries and has {tally.rows:,}. If "
                "it is cut short, copy it again; skip_rows= passes over the declaration."
            )
        for notice in tally.notices():
            notify(f"{path}: {notice}")


class _Tally:
    """Counts a file's rows, and those that may have been meant otherwise."""

    def __init__(self) -> None:
        self.rows = self._comments = self._escaped = 0
        self._first_comment = self._first_escaped = ""

    def add(self, rows: TextRows) -> None:
        self.rows += len(rows.lines) + len(rows.rejects)
        self._comments += rows.commented.count
        self._escaped += rows.escaped.count
        self._first_comment = self._first_comment or rows.commented.first
        self._first_escaped = self._first_escaped or rows.escaped.first

    def notices(self) -> Iterator[str]:
        if self._comments:
            yield (
                f"{counted(self._comments, 'full row')} left out as comments, first at "
                f"{self._first_comment}. --no-comments (comments=False) reads them as data."
            )
        if self._escaped:
            yield (
                f"{counted(self._escaped, 'row')} read with a backslash before a quote, first at "
                f"{self._first_escaped}. If it is an escape, {SAY_ESCAPE}."
            )


def _widest(path: Path, layout: Layout, options: ReadOptions) -> int:
    blocks = read_blocks(path, str(path), options.encoding, max(options.chunk_bytes // 4, 1))
    widest = max((rows.widest for rows in read_rows(blocks, layout)), default=0)
    return max(widest, len(options.names or ()) + len(layout.joined[1:]))


def _names(layout: Layout, previous: _File | None, options: ReadOptions, origin: str) -> list[str]:
    if options.names is not None:
        return given_names(options.names, layout.column_count, origin)
    if layout.header is not None:
        return unique_names(layout.header, origin)
    if previous and (previous.layout.width, previous.layout.joined) == (
        layout.width,
        layout.joined,
    ):
        return previous.names
    return unique_names([""] * layout.column_count, origin)


def _table(columns: Sequence[pa.StringArray], layout: Layout, names: list[str]) -> pa.Table:
    """Fields beyond the names join the last named one, as a list."""
    if joined := layout.joined:
        time = pc.binary_join_element_wise(*columns[joined.start : joined.stop], " ")
        columns = [*columns[: joined.start], time, *columns[joined.stop :]]
    if len(columns) == len(names):
        return pa.table(list(columns), names)
    tail = columns[len(names) - 1 :]
    by_row = np.arange(len(tail) * len(tail[0])).reshape(len(tail), -1).T.ravel()
    lists = pa.FixedSizeListArray.from_arrays(pa.concat_arrays(tail).take(by_row), len(tail))
    return pa.table([*columns[: len(names) - 1], lists], names)
