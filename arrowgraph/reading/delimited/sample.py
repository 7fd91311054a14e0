"""A file's first rows, split at the delimiter that suits them best."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading import limits
from arrowgraph.reading.cells import is_number
from arrowgraph.reading.delimited.banners import Banner, read_banner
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
_LOOKED_AT = 1 << 16  # of a cell or a row, when delimiters are compared
_IS_FILLER = re.compile(PLAIN_COMMENT.encode() + rb"|\s*$")
# A cell that looks like several fields, or like a piece of a quoted one.
_TORN = re.compile(r'[\t;|]|^[",]|[",]$|^[-+\d.,]+( +[-+\d.,]+)+$|^[\d.]+,[\d.]+,')


@dataclass(frozen=True)
class Row:
    line: int
    text: str
    cells: list[str]
    is_marked: bool


@dataclass(frozen=True)
class Sample:
    """`rows` are those of `head` that are neither empty nor plainly comments."""

    head: Block
    grammar: Grammar
    rows: list[Row]
    rejects: Rejects
    banner: Banner
    notices: Sequence[str] = ()

    @property
    def width(self) -> int:
        return _usual_width(_unmarked(self.rows))


def take_sample(path: Path, options: ReadOptions) -> Sample:
    head, is_whole = _head(path, options)
    banner = read_banner(head, str(path))
    head = head.from_line(head.first_line + banner.lines)
    split = partial(_split, head, is_whole, banner, options)
    if delimiter := _checked(options.delimiter or banner.delimiter, options.escape):
        return split(delimiter)
    present = [each for each in _DELIMITERS if each.encode() in head.data]
    if not present or b" " in head.data or b"\t" in head.data:
        present.append(WHITESPACE)
    samples = list(map(split, present))
    best = max(samples, key=_score)
    if best.width == 1:  # a space in a later cell does not split the column
        return split(",")
    rival = next((each for each in samples if _competes(each, best)), None)
    if rival is None:
        return best
    first, second = (_delimiter_name(each.grammar.delimiter) for each in (best, rival))
    doubt = f"{path}: both {first} and {second} split rows like {best.rows[-1].text[:60]!r} evenly."
    ends = (cell for row in _unmarked(rival.rows)[-20:] for cell in row.cells[:2])
    if _score(rival) == _score(best) or all(map(str.isdigit, ends)):
        raise InputError(f"{doubt} Choose one with --delimiter (delimiter=).")
    return replace(best, notices=[f"{doubt} The first is used; delimiter= changes that."])


def _competes(rival: Sample, best: Sample) -> bool:
    """Whether `rival` splits all rows evenly too, and finds other nodes at their start."""
    ours, theirs = _unmarked(best.rows), _unmarked(rival.rows)
    if rival.rejects or rival.width < 2 or len(ours) != len(theirs):
        return False
    if any(len(row.cells) != rival.width for row in theirs):
        return False
    if all(one.cells[:2] == other.cells[:2] for one, other in zip(ours, theirs, strict=True)):
        return False
    if rival.grammar.delimiter == WHITESPACE and best.grammar.delimiter == "\t":
        return False  # tabs are there so that cells may hold spaces
    if _score(rival) == _score(best):
        return True
    used = " \t" if best.grammar.delimiter == WHITESPACE else best.grammar.delimiter
    return not any(mark in cell for row in theirs for cell in row.cells[:2] for mark in used)


def _delimiter_name(delimiter: str) -> str:
    return {WHITESPACE: "whitespace", "\t": "tab"}.get(delimiter, repr(delimiter))


def _head(path: Path, options: ReadOptions) -> tuple[Block, bool]:
    """Enough lines to judge by, past any comments, and whether they are the whole file."""
    first_line, lines, rows, size = 1 + (options.skip_rows or 0), [], 0, 0
    for block in read_blocks(path, str(path), options.encoding, _SAMPLE_BYTES):
        for line in without_damage(block)[0].from_line(first_line).data.splitlines(True):
            lines.append(line)
            if not _IS_FILLER.match(line):
                if not rows and len(line) > limits.MAX_NAMES_BYTES and _may_be_names(line, options):
                    raise InputError(
                        f"{path}, line {first_line + len(lines) - 1}: the first row is longer than "
                        f"the limit of {limits.MAX_NAMES_BYTES >> 20} MiB for a header. Check the "
                        "file's line ends or, if the row is data, give --no-header (header=False)."
                    )
                rows, size = rows + 1, size + len(line)
            if rows >= _SAMPLE_ROWS or (size >= _SAMPLE_BYTES and rows >= 8):
                return Block(b"".join(lines), first_line), False
        if len(lines) > limits.MAX_LEADING_LINES:
            raise InputError(
                f"{path} starts with more than {limits.MAX_LEADING_LINES:,} blank or comment "
                "lines, which is the limit. Pass over them with skip_rows=."
            )
    return Block(b"".join(lines), first_line), True


def _may_be_names(line: bytes, options: ReadOptions) -> bool:
    """Judged by its start, as splitting a row of megabytes in every way is slow."""
    if options.header is not None:
        return options.header
    cells = re.findall(r'[^\s;,|"]+', line[:_LOOKED_AT].decode(errors="ignore"))
    return options.names is None and not any(map(is_number, cells[:2]))


def _checked(delimiter: str | None, escape: str | None) -> str | None:
    if delimiter is None:
        return None
    delimiter = _SPELLED.get(delimiter, delimiter)
    if not delimiter or set(delimiter) & {'"', "\r", "\n", escape}:
        raise ArgumentError(
            "delimiter must be 'tab', 'whitespace', or text without a quote, a line break or the "
            f"escape character, not {delimiter!r}."
        )
    return delimiter


def _split(
    head: Block, is_whole: bool, banner: Banner, options: ReadOptions, delimiter: str
) -> Sample:
    grammar = Grammar(delimiter, options.escape)
    comments = banner.comments if options.comments is None else options.comments
    comment, masked = None if comments is False else PLAIN_COMMENT, grammar.mask(head)
    records = grammar.records(masked, is_whole, comment)
    if records.unfinished and len(records.text) < 2:  # a stray quote must not hide all the rows
        records = grammar.records(masked, True, comment)
    texts = map(grammar.as_written, records.text.view(pa.string()).to_pylist())
    rows = [
        Row(line, text, cells, comments is not False and bool(re.match(ANY_COMMENT, text)))
        for line, text, cells in zip(
            records.lines.tolist(), texts, grammar.split(records.text).to_pylist(), strict=True
        )
    ]
    return Sample(head, grammar, [row for row in rows if any(row.cells)], records.rejects, banner)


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
    torn = sum(bool(_TORN.search(cell[:_LOOKED_AT])) for cell in cells) / len(cells)
    if sample.grammar.delimiter == WHITESPACE:
        # Dates and names hold spaces, so another delimiter that splits all rows is preferred.
        torn = max(torn, 2 * sum(map(_holds_delimiter, full)) / len(full) - 1)
    return len(full) / len(table) - torn / 2


def _holds_delimiter(row: Row) -> bool:
    words = re.sub(r'"[^"]*"', "", row.text[:_LOOKED_AT]).split()[:20]
    return any(re.search("[,;|]", word) and not is_number(word) for word in words)
