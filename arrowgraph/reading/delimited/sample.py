"""A file's first rows, split at the delimiter that suits them best."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading import limits
from arrowgraph.reading.cells import is_number
from arrowgraph.reading.delimited.fields import WHITESPACE, Grammar
from arrowgraph.reading.lines import Block, Rejects, read_blocks, without_damage
from arrowgraph.reading.source import ReadOptions

# `# text` and `%%` are never data; `#python` and `##ing` may be keys.
PLAIN_COMMENT = r"^[ \t]*(?:(?:[#%]+|//)[ \t\n]|%%|```)"
ANY_COMMENT = r"^[ \t]*(?:[#%]|//|```)"
TITLE_ROWS = 30

_DELIMITERS = "\t;,|"
_SPELLED = {"\\t": "\t", "tab": "\t", "space": WHITESPACE, "whitespace": WHITESPACE}
_SAMPLE_ROWS = 200
_SAMPLE_BYTES = 1 << 16
_IS_FILLER = re.compile(PLAIN_COMMENT.encode() + rb"|\s*$")
_EXCEL_HINT = re.compile(rb'"?sep=([\t-~])"?[,;\t]*\n', re.IGNORECASE)
# Its first row has the matrix's sizes, and is no edge.
_MATRIX_MARKET_START = re.compile(rb"%%MatrixMarket matrix coordinate.*\n(?:%.*\n|\n)*+.*\n")
# A cell that looks like several fields, or like a piece of a quoted one.
_TORN = re.compile(r'[\t;|]|^[",]|[",]$|^[-+\d.,]+( +[-+\d.,]+)+$|^[\d.]+,[\d.]+,')


@dataclass(frozen=True)
class Row:
    line: int
    text: str
    cells: list[str]

    @property
    def is_marked(self) -> bool:
        return bool(re.match(ANY_COMMENT, self.text))


@dataclass(frozen=True)
class Sample:
    """`rows` are those of `head` that are neither empty nor plainly comments."""

    head: Block
    grammar: Grammar
    rows: list[Row]
    rejects: Rejects

    @property
    def width(self) -> int:
        return _usual_width(_unmarked(self.rows))


def take_sample(path: Path, options: ReadOptions) -> Sample:
    head, is_whole = _head(path, options)
    delimiter = _checked(options.delimiter)
    if hint := _EXCEL_HINT.match(head.data):
        delimiter = delimiter or _checked(hint[1].decode())
        head = head.from_line(head.first_line + 1)
    if sizes := _MATRIX_MARKET_START.match(head.data):
        head = head.from_line(head.first_line + sizes[0].count(b"\n"))
    if delimiter:
        return _split(head, is_whole, delimiter)
    present = [each for each in _DELIMITERS if each.encode() in head.data]
    if not present or b" " in head.data or b"\t" in head.data:
        present.append(WHITESPACE)
    best = max((_split(head, is_whole, each) for each in present), key=_score)
    # With one column, a space in a later cell does not split it.
    return _split(head, is_whole, ",") if best.width == 1 else best


def _head(path: Path, options: ReadOptions) -> tuple[Block, bool]:
    """Enough lines to judge by, past any comments, and whether they are the whole file."""
    first_line, lines, rows, size = 1 + (options.skip_rows or 0), [], 0, 0
    for block in read_blocks(path, str(path), options.encoding, _SAMPLE_BYTES):
        for line in without_damage(block)[0].from_line(first_line).data.splitlines(True):
            lines.append(line)
            if not _IS_FILLER.match(line):
                rows, size = rows + 1, size + len(line)
            if rows >= _SAMPLE_ROWS or (size >= _SAMPLE_BYTES and rows >= 8):
                return Block(b"".join(lines), first_line), False
        if len(lines) > limits.MAX_LEADING_LINES:
            raise InputError(
                f"{path} starts with more than {limits.MAX_LEADING_LINES:,} blank or comment "
                "lines, which is the limit. Pass over them with skip_rows=."
            )
    return Block(b"".join(lines), first_line), True


def _checked(delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    delimiter = _SPELLED.get(delimiter, delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ArgumentError(
            f"delimiter must be one ASCII character, 'tab' or 'whitespace', not {delimiter!r}. "
            "Replace a longer one first, as in: sed 's/::/\\t/g' old.dat > new.tsv"
        )
    return delimiter


def _split(head: Block, is_whole: bool, delimiter: str) -> Sample:
    grammar = Grammar(delimiter)
    records = grammar.records(head, is_whole, PLAIN_COMMENT)
    fields = grammar.split(records.text)
    texts = records.text.view(pa.string()).to_pylist()
    rows = map(Row, records.lines.tolist(), texts, fields.to_pylist())
    return Sample(head, grammar, [row for row in rows if any(row.cells)], records.rejects)


def _unmarked(rows: Sequence[Row]) -> Sequence[Row]:
    return [row for row in rows if not row.is_marked] or rows


def _usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of fields. A tie goes to the wider rows."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _score(sample: Sample) -> float:
    """How even the rows are, less how torn their cells look."""
    rows = _unmarked(sample.rows)
    width = _usual_width([row for row in rows if len(row.cells) > 1])
    if not width:
        return 0
    # Titles do not count, but a header that this delimiter leaves in one piece does.
    start = next(place for place, row in enumerate(rows) if len(row.cells) == width)
    table = rows[max(start - 1, 0) :] if start <= TITLE_ROWS else rows
    full = [row for row in table if len(row.cells) == width]
    cells = [cell for row in full[:20] for cell in row.cells[:20]]
    torn = sum(bool(_TORN.search(cell)) for cell in cells) / len(cells)
    if sample.grammar.delimiter == WHITESPACE:
        # Dates and names hold spaces, so another delimiter that splits all rows is preferred.
        torn = max(torn, 2 * sum(map(_holds_delimiter, full)) / len(full) - 1)
    return len(full) / len(table) - torn / 2


def _holds_delimiter(row: Row) -> bool:
    words = re.sub(r'"[^"]*"', "", row.text).split()[:20]
    return any(re.search("[,;|]", word) and not is_number(word) for word in words)
