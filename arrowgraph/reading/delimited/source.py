"""Delimited text files as one typed table, with each row's line."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from arrowgraph.exceptions import InputError
from arrowgraph.reading.cells import tidy
from arrowgraph.reading.delimited.fields import WHITESPACE, Records
from arrowgraph.reading.delimited.layout import Layout, find_layout
from arrowgraph.reading.delimited.sample import ANY_COMMENT, PLAIN_COMMENT
from arrowgraph.reading.lines import Block, Rejects, count_lines, read_blocks, without_damage
from arrowgraph.reading.source import Chunk, ReadOptions, Spellings, given_names, unique_names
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


@dataclass(frozen=True)
class TextRows:
    """One string array a field, without stray spaces and with null for an empty cell."""

    columns: Sequence[pa.StringArray]
    lines: np.ndarray
    rejects: Rejects


def read_rows(blocks: Iterator[Block], layout: Layout) -> Iterator[TextRows]:
    for rows in _split_rows(blocks, layout):
        yield _without_header(rows, layout.header) if layout.header else rows


def _without_header(rows: TextRows, header: Sequence[str]) -> TextRows:
    """Files that were joined end to end repeat it, and it would pass for an edge."""
    repeats = np.ones(len(rows.lines), bool)
    for name, column in zip(header, rows.columns, strict=False):
        same = pc.equal(column, name).fill_null(False) if name else column.is_null()
        repeats &= same.to_numpy(zero_copy_only=False)
        if not repeats.any():
            return rows
    rejects = [(line, "the row repeats the header") for line in rows.lines[repeats].tolist()]
    columns = [column.filter(~repeats) for column in rows.columns]
    return TextRows(columns, rows.lines[~repeats], sorted(rows.rejects + rejects))


def _split_rows(blocks: Iterator[Block], layout: Layout) -> Iterator[TextRows]:
    comment = PLAIN_COMMENT if layout.marked_keys else ANY_COMMENT
    unfinished = None
    for block in blocks:
        block, damaged = without_damage(block.from_line(layout.first_line))
        if unfinished:
            block = Block(unfinished.data + block.data, unfinished.first_line)
        if not block.data:
            continue
        if not damaged and (rows := regular_rows(block, layout)):
            unfinished = None
            yield rows
            continue
        records = layout.grammar.records(block, False, comment)
        unfinished = records.unfinished
        yield any_rows(records, layout, damaged)
    if unfinished:
        yield any_rows(layout.grammar.records(unfinished, True, comment), layout, [])


def regular_rows(block: Block, layout: Layout) -> TextRows | None:
    """The fast way, for a block in which every line is a full row; None for any other."""
    data, delimiter = block.data, layout.grammar.delimiter
    runs = delimiter == WHITESPACE
    if runs and b'"' not in data:
        data = _single_spaced(data)
    elif runs and b"\t" in data:
        return None
    if not layout.grammar.is_regular(data):
        return None
    names = [str(place) for place in range(layout.width + layout.padding)]
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, block_size=max(len(data) // 2 + 1, 1 << 20)),
            csv.ParseOptions(delimiter=delimiter),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    if _may_have_spaces(data, delimiter):
        columns = [tidy(column) for column in columns]
    columns, padding = columns[: layout.width], columns[layout.width :]
    if (
        len(table) != count_lines(data)
        or any(column.null_count < len(column) for column in padding)
        or (runs and any(column.null_count for column in columns))
        or _has_empty_row(columns)
        or _may_have_comment(data, columns[0])
    ):
        return None
    return TextRows(columns, np.arange(block.first_line, block.first_line + len(table)), [])


def any_rows(records: Records, layout: Layout, rejects: Rejects) -> TextRows:
    """The general way: leaves out empty rows and comments, and rejects rows of another width."""
    fields = layout.grammar.split(records.text)
    cells, offsets = tidy(fields.values), fields.offsets.to_numpy()
    starts, ends, widths = offsets[:-1], offsets[1:], np.diff(offsets)
    filled = np.concatenate([[0], np.cumsum(cells.is_valid().to_numpy(zero_copy_only=False))])
    has_surplus = filled[ends] > filled[np.minimum(starts + layout.width, ends)]
    fits = (widths >= layout.width) & ~has_surplus
    is_empty = filled[ends] == filled[starts]
    is_marked = pc.match_substring_regex(records.text, ANY_COMMENT).to_numpy(zero_copy_only=False)
    broken = np.flatnonzero(~fits & ~is_empty & ~is_marked)
    rejects = rejects + records.rejects
    rejects += [
        (line, f"expected {layout.width} fields, found {width}: {_excerpt(text)!r}")
        for line, width, text in zip(
            records.lines[broken].tolist(),
            widths[broken].tolist(),
            records.text.take(broken).to_pylist(),
            strict=True,
        )
    ]
    kept = fits & ~is_empty
    columns = [cells.take(starts[kept] + place) for place in range(layout.width)]
    return TextRows(columns, records.lines[kept], sorted(rejects))


def _single_spaced(data: bytes) -> bytes:
    """With one space between fields, and none at the ends of a line."""
    text = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    is_space = text == ord(" ")
    spare = is_space & np.roll(is_space | (text == ord("\n")), -1)
    text = text[~spare] if spare.any() else text
    leading = (text == ord(" ")) & np.roll(text == ord("\n"), 1)
    return (text[~leading] if leading.any() else text).tobytes()


def _excerpt(text: bytes) -> str:
    return text[:60].decode(errors="ignore") + "..." * (len(text) > 60)


def _may_have_spaces(data: bytes, delimiter: str) -> bool:
    spaces = b" \t\v\f\x1c\x1d\x1e\x1f".replace(delimiter.encode(), b"")
    return b'"' in data or not data.isascii() or any(space in data for space in spaces)


def _has_empty_row(columns: Sequence[pa.StringArray]) -> bool:
    if not all(column.null_count for column in columns):
        return False
    return bool(pc.coalesce(*columns).null_count)


def _may_have_comment(data: bytes, first_column: pa.StringArray) -> bool:
    if not any(mark in data for mark in b"#%/`"):
        return False
    marks = [mark for mark in ("#", "%", "//", "```") if mark[0].encode() in data]
    return any(pc.any(pc.starts_with(first_column, mark)).as_py() for mark in marks)
