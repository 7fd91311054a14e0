"""A delimited file's blocks as columns of text, with each row's line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from arrowgraph.reading import limits
from arrowgraph.reading.cells import tidy
from arrowgraph.reading.delimited.fields import WHITESPACE, Records, matching, may_close_quote
from arrowgraph.reading.delimited.layout import Layout
from arrowgraph.reading.delimited.sample import ANY_COMMENT, PLAIN_COMMENT
from arrowgraph.reading.lines import Block, Rejects, count_lines, without_damage

_ESCAPED_QUOTE = re.compile(rb'\\"(?!")')


class Sighting(NamedTuple):
    """How many rows are of some kind, and the line and text of the first."""

    count: int = 0  # type: ignore[assignment]
    first: str = ""


_NONE = Sighting()


@dataclass(frozen=True)
class TextRows:
    """One string array a field, without stray spaces and with null for an empty cell.

    `widest` is the most fields that a row has filled, the bad rows included. `commented` are the
    comments that would make full rows, and `escaped` the rows that keep a `\\"` as text.
    """

    columns: Sequence[pa.StringArray]
    lines: np.ndarray
    rejects: Rejects
    widest: int = 0
    commented: Sighting = _NONE
    escaped: Sighting = _NONE


class _Blocks:
    """A file's masked blocks, each with its damaged lines. Those read ahead can be put back."""

    def __init__(self, blocks: Iterator[Block], layout: Layout) -> None:
        self._blocks, self._layout = blocks, layout
        self._ahead: list[tuple[Block, Rejects]] = []

    def __iter__(self) -> _Blocks:
        return self

    def __next__(self) -> tuple[Block, Rejects]:
        if self._ahead:
            return self._ahead.pop()
        block, damaged = without_damage(next(self._blocks).from_line(self._layout.first_line))
        return self._layout.grammar.mask(block), damaged

    def put_back(self, blocks: Sequence[tuple[Block, Rejects]]) -> None:
        self._ahead += reversed(blocks)


def read_rows(blocks: Iterator[Block], layout: Layout) -> Iterator[TextRows]:
    for rows in _split_rows(_Blocks(blocks, layout), layout):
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
    rejects = sorted(rows.rejects + rejects)
    return replace(rows, columns=columns, lines=rows.lines[~repeats], rejects=rejects)


def _split_rows(blocks: _Blocks, layout: Layout) -> Iterator[TextRows]:
    for block, damaged in blocks:
        if not block.data:
            continue
        if not damaged and (rows := regular_rows(block, layout)):
            yield rows
            continue
        records = layout.grammar.records(block, False, layout.comment)
        yield any_rows(records, layout, damaged)
        if records.unfinished and (unclosed := _close_quote(records.unfinished, blocks, layout)):
            yield any_rows(layout.grammar.records(unclosed, True), layout, [])


def _close_quote(begun: Block, blocks: _Blocks, layout: Layout) -> Block | None:
    """Read on to the end of `begun`'s record, and put it back as one block.

    If it has none, its first line is returned and the others are put back. Blocks without a quote
    are only held, so the time is linear.
    """
    held: list[tuple[Block, Rejects]] = [(begun, [])]
    size = len(begun.data)
    for block, damaged in blocks:
        held.append((block, damaged))
        if may_close_quote(block):
            data = b"".join(each.data for each, _ in held)
            if end := layout.grammar.record_end(data):
                record = Block(data[:end], begun.first_line)
                rest = Block(data[end:], begun.first_line + count_lines(record.data))
                blocks.put_back([(record, [bad for _, some in held for bad in some]), (rest, [])])
                return None
            if end == 0:
                break
        if (size := size + len(block.data)) > limits.MAX_LINE_BYTES:
            break
    blocks.put_back([(begun.from_line(begun.first_line + 1), []), *held[1:]])
    return Block(begun.data[: begun.data.index(b"\n") + 1], begun.first_line)


def regular_rows(block: Block, layout: Layout) -> TextRows | None:
    """The fast way, for a block in which every line is a full row; None for any other."""
    data, delimiter = block.data, layout.grammar.delimiter
    runs = delimiter == WHITESPACE
    if runs and b'"' not in data:
        data = _single_spaced(data)
    elif runs and b"\t" in data:
        return None
    if not layout.grammar.is_regular(data) or (b'"' in data and _ESCAPED_QUOTE.search(data)):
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
        or (layout.comment and _may_have_comment(data, columns[0]))
    ):
        return None
    lines = np.arange(block.first_line, block.first_line + len(table))
    return TextRows(list(map(layout.grammar.unmask, columns)), lines, [])


def any_rows(records: Records, layout: Layout, rejects: Rejects) -> TextRows:
    """The general way: leaves out empty rows and comments, and rejects rows of another width."""
    fields = layout.grammar.split(records.text)
    cells, offsets = tidy(fields.values), fields.offsets.to_numpy()
    starts, ends, widths = offsets[:-1], offsets[1:], np.diff(offsets)
    filled = np.concatenate([[0], np.cumsum(cells.is_valid().to_numpy(zero_copy_only=False))])
    has_surplus = filled[ends] > filled[np.minimum(starts + layout.width, ends)]
    is_empty = filled[ends] == filled[starts]
    is_marked = matching(records.text, ANY_COMMENT) & bool(layout.comment)
    least = np.where(is_marked, layout.usual_width, 1) if layout.ragged else layout.width
    fits = (widths >= least) & ~has_surplus
    broken = np.flatnonzero(~fits & ~is_empty & ~is_marked)
    rejects = rejects + records.rejects
    rejects += [
        (line, _misfit(text, width, layout))
        for line, width, text in zip(
            records.lines[broken].tolist(),
            widths[broken].tolist(),
            records.text.take(broken).to_pylist(),
            strict=True,
        )
    ]
    kept = fits & ~is_empty
    firsts, counts = starts[kept], widths[kept]
    columns = [
        cells.take(pa.array(firsts + place, mask=counts <= place if layout.ragged else None))
        for place in range(layout.width)
    ]
    widest = np.searchsorted(filled, filled[ends[broken]]) - starts[broken]
    escaped = matching(records.text, r'\\"[^"]') & kept & (not layout.grammar.escape)
    if escaped.any():  # "C:\" is a whole field
        inside = np.append(0, np.cumsum(matching(cells.fill_null(""), r'\\"')))
        escaped &= inside[ends] > inside[starts]
    return TextRows(
        columns,
        records.lines[kept],
        sorted(rejects),
        int(widest.max(initial=0)),
        _commented_rows(records, layout),
        _sighting(records.text, records.lines, escaped, layout),
    )


def _misfit(text: bytes, width: int, layout: Layout) -> str:
    hint = layout.grammar.escape_hint(text)
    hint = hint or "; if rows may differ in length, say so with --ragged (ragged=True)"
    return f"expected {layout.width} fields, found {width}: {_excerpt(text, layout)!r}{hint}"


def _commented_rows(records: Records, layout: Layout) -> Sighting:
    comments, lines = records.comments, records.comment_lines
    if layout.comments or not len(comments):
        return _NONE
    widths = pc.list_value_length(layout.grammar.split(comments)).to_numpy()
    is_full = (widths >= layout.usual_width) & (widths <= layout.width + layout.padding)
    # Prose has spaces, and above the table it may have any delimiter.
    may_be_prose = (lines < layout.first_row) | (layout.grammar.delimiter == WHITESPACE)
    is_full &= ~(may_be_prose & matching(comments, PLAIN_COMMENT)) & ~matching(comments, "^```")
    return _sighting(comments, lines, is_full & (lines != layout.header_line), layout)


def _sighting(text: pa.Array, lines: np.ndarray, chosen: np.ndarray, layout: Layout) -> Sighting:
    if not chosen.any():
        return _NONE
    first = int(chosen.argmax())
    excerpt = _excerpt(text[first].as_py(), layout)
    return Sighting(int(chosen.sum()), f"line {lines[first]} ({excerpt!r})")


def _single_spaced(data: bytes) -> bytes:
    """With one space between fields, and none at the ends of a line."""
    text = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    is_space = text == ord(" ")
    spare = is_space & np.roll(is_space | (text == ord("\n")), -1)
    text = text[~spare] if spare.any() else text
    leading = (text == ord(" ")) & np.roll(text == ord("\n"), 1)
    return (text[~leading] if leading.any() else text).tobytes()


def _excerpt(text: bytes, layout: Layout) -> str:
    return layout.grammar.as_written(text[:60].decode(errors="ignore")) + "..." * (len(text) > 60)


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
