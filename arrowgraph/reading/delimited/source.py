"""Delimited text files as one typed table."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.reading.base import Chunk, ReadOptions
from arrowgraph.reading.delimited.layout import Layout, find_layout
from arrowgraph.reading.delimited.rows import read_rows
from arrowgraph.reading.lines import read_blocks
from arrowgraph.reading.names import Spellings, given_names, unique_names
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
                names = spellings.align(_names(layout, previous, options, str(path)))
                found[path] = previous = _File(layout, names)
        if not found:
            raise InputError(f"{files[0]} has no rows.")
        layouts = [file.layout for file in found.values()]
        self.named = options.names is not None or layouts[0].header is not None
        decimal = next(
            (layout.decimal for layout in layouts if layout.decimal), options.usual_decimal
        )
        super().__init__(found, options, decimal)

    def _text_chunks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Chunk]:
        layout, names = self._forms[path].layout, self._forms[path].names
        for notice in layout.notices:
            notify(notice)
        blocks = read_blocks(path, str(path), self._options.encoding, block_bytes, notify)
        is_empty = True
        for rows in read_rows(blocks, layout):
            is_empty = False
            yield Chunk(
                _table(rows.columns, layout, names), str(path), rows.lines, "line", rows.rejects
            )
        if is_empty:
            columns = [pa.array([], pa.string())] * layout.width
            yield Chunk(_table(columns, layout, names), str(path), np.empty(0, np.int64), "line")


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
