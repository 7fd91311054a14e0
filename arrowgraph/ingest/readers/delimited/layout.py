"""Finding a text table's delimiter, header and columns from its first lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.ingest.readers.base import ReadOptions
from arrowgraph.ingest.readers.cells import MISSING, decimal_mark_of, is_number
from arrowgraph.ingest.readers.delimited.fields import WHITESPACE, Grammar
from arrowgraph.ingest.readers.delimited.header import (
    is_header,
    is_value,
    names_both_ends,
    usual_names,
)
from arrowgraph.ingest.readers.limits import check_column_count
from arrowgraph.ingest.readers.lines import Block, read_blocks, without_damage

_DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)
_SPELLED = {"\\t": "\t", "tab": "\t", "space": WHITESPACE, "whitespace": WHITESPACE}
_SAMPLE_ROWS = 200
_SAMPLE_BYTES = 1 << 16
_TITLE_ROWS = 30
# `# text` and `%%` are never data; `#python` may be a key.
PLAIN_COMMENT = r"^[ \t]*(?:(?:[#%]+|//)[ \t\n]|##|%%|```)"
ANY_COMMENT = r"^[ \t]*(?:[#%]|//|```)"


@dataclass(frozen=True)
class Layout:
    """Where a file's table starts and what its rows hold.

    A row has `width` fields, and may have empty ones after them (`padding` is how many the first
    rows have). If `header` has fewer names than that, the last names all the fields that remain.
    `marked_keys` says that a full row which starts with `#` or `%` is data.
    """

    grammar: Grammar
    first_line: int
    header: Sequence[str] | None
    width: int
    padding: int
    marked_keys: bool
    decimal: str | None
    notices: Sequence[str]


@dataclass(frozen=True)
class _Row:
    line: int
    last_line: int
    text: str
    cells: list[str]

    @property
    def is_marked(self) -> bool:
        return bool(re.match(ANY_COMMENT, self.text))


def find_layout(
    path: Path, options: ReadOptions, mentioned: Collection[str], undecided: bool | None = None
) -> Layout | None:
    """None if the file has no rows. `undecided` is whether there is a header if nothing tells."""
    origin = str(path)
    head, is_whole = _head(path, options)
    delimiter = _checked(options.delimiter)
    if told := re.match(rb'"?sep=([\t-~])"?[,;\t]*\n', head.data, re.IGNORECASE):
        delimiter = delimiter or told[1].decode()
        head = Block(head.data[told.end() :], head.first_line + 1)
    grammar, rows = _best_grammar(head, is_whole, delimiter, origin)
    marked_keys = _has_marked_keys(rows)
    width = _usual_width([row for row in rows if not row.is_marked] or rows)
    comments = [row for row in rows if row.is_marked and len(row.cells) == width]
    rows = [row for row in rows if not row.is_marked or (marked_keys and len(row.cells) == width)]
    if not rows:
        return None

    known = {name.casefold() for name in (*mentioned, *(options.names or ()))}
    start, has_header = _table_start(rows, width, options, known)
    first = rows[start]
    if has_header is None:
        has_header = False if options.names is not None else undecided
    if has_header is None:
        raise InputError(
            f"{origin}, line {first.line}: cannot tell whether {first.text[:80]!r} names the "
            "columns or is the first row. Say so with header=True or header=False."
        )
    data = rows[start + has_header :]
    header = first.cells if has_header else None
    if header and first.is_marked:
        header = [header[0].lstrip("#%/ "), *header[1:]]
    if header is None and options.header is None:
        header = _commented_header(head, first.line, grammar, width, known)
    notices = []
    if start:
        notices.append(
            f"{origin}: the table starts at line {first.line}, and the text above it "
            f"({rows[0].text[:40]!r}) is left out; skip_rows= changes that."
        )
    if marked_keys and (kept := [row for row in comments if row in data]):
        notices.append(
            f"{origin}: rows such as line {kept[0].line} ({kept[0].text[:40]!r}) are read as data. "
            "A comment needs a space after its mark."
        )
    header, filled = _fit(header, [row for row in data if len(row.cells) == width], width)
    return Layout(
        grammar=grammar,
        first_line=first.last_line + 1 if has_header else first.line,
        header=header,
        width=filled,
        padding=max(width - filled, 0),
        marked_keys=marked_keys,
        decimal=options.decimal or _decimal_mark(data, grammar),
        notices=notices,
    )


def from_line(block: Block, line: int) -> Block:
    """The part of a block from `line` on."""
    if line <= block.first_line:
        return block
    *skipped, rest = block.data.split(b"\n", line - block.first_line)
    return Block(rest, block.first_line + len(skipped))


def _head(path: Path, options: ReadOptions) -> tuple[Block, bool]:
    """Enough lines to judge by, past any comments, and whether they are the whole file."""
    first_line, lines, rows, size = 1 + (options.skip_rows or 0), [], 0, 0
    is_filler = re.compile(PLAIN_COMMENT.encode() + rb"|\s*$").match
    with closing(read_blocks(path, str(path), options.encoding, _SAMPLE_BYTES)) as blocks:
        for block in blocks:
            for line in from_line(without_damage(block)[0], first_line).data.splitlines(True):
                lines.append(line)
                if not is_filler(line):
                    rows, size = rows + 1, size + len(line)
                if rows >= _SAMPLE_ROWS or (size >= _SAMPLE_BYTES and rows >= 8):
                    return Block(b"".join(lines), first_line), False
    return Block(b"".join(lines), first_line), True


def _checked(delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    delimiter = _SPELLED.get(delimiter, delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ArgumentError(
            f"delimiter must be one ASCII character, 'tab' or 'whitespace', not {delimiter!r}."
        )
    return delimiter


def _best_grammar(
    head: Block, is_whole: bool, delimiter: str | None, origin: str
) -> tuple[Grammar, list[_Row]]:
    present = [each for each in _DELIMITERS[:-1] if each.encode() in head.data]
    grammars = map(Grammar, [delimiter] if delimiter else [*present, WHITESPACE])
    tried = [(grammar, _rows(head, is_whole, grammar, origin)) for grammar in grammars]
    grammar, rows = max(tried, key=lambda attempt: _score(*attempt))
    if delimiter is None and _usual_width(rows) == 1:
        grammar = Grammar(",")  # one column, whose cells may hold spaces
        rows = _rows(head, is_whole, grammar, origin)
    return grammar, rows


def _rows(head: Block, is_whole: bool, grammar: Grammar, origin: str) -> list[_Row]:
    records = grammar.records(head, is_whole, PLAIN_COMMENT)
    fields = grammar.split(records.text)
    if grammar.delimiter != WHITESPACE or b"," not in head.data:
        check_column_count(pc.min(pc.list_value_length(fields[-8:])).as_py() or 0, origin)
    texts = records.text.view(pa.string()).to_pylist()
    return [
        _Row(line, line + text.count("\n"), text, cells)
        for line, text, cells in zip(records.lines.tolist(), texts, fields.to_pylist(), strict=True)
        if any(cells)
    ]


def _usual_width(rows: Sequence[_Row]) -> int:
    """The commonest number of fields. A tie goes to the wider rows."""
    widths = Counter(len(row.cells) for row in reversed(rows)).most_common()
    tied = [width for width, count in widths if count == widths[0][1]]
    return max(tied, default=0)


def _score(grammar: Grammar, rows: Sequence[_Row]) -> tuple[float, float]:
    """How even the rows are under a delimiter, then how clean their cells look."""
    rows = [row for row in rows if not row.is_marked] or rows
    width = _usual_width([row for row in rows if len(row.cells) > 1])
    if not width:
        return 0, -1
    # Titles do not count, but a header that this delimiter leaves in one piece does.
    start = next(place for place, row in enumerate(rows) if len(row.cells) == width)
    table = rows[max(start - 1, 0) :] if start <= _TITLE_ROWS else rows
    full = [row for row in table if len(row.cells) == width]
    cells = [cell for row in full[:20] for cell in row.cells[:20]]
    torn = sum(map(_is_torn, cells)) / len(cells)
    if grammar.delimiter == WHITESPACE:
        # Dates and names hold spaces, so any other delimiter that splits all rows is preferred.
        torn = max(torn, 2 * sum(_holds_delimiter(row) for row in full) / len(full) - 1)
    return len(full) / len(table) - torn / 2, -torn


def _is_torn(cell: str) -> bool:
    """Whether a cell looks like several fields, or like a piece of a quoted one."""
    return bool(re.search(r'[\t;|]|^"|"$|^,|,$|^[-+\d.,]+ +[-+\d.,]+$|^[\d.]+(,[\d.]+){2}', cell))


def _holds_delimiter(row: _Row) -> bool:
    unquoted = re.sub(r'"[^"]*"', "", row.text)
    return any(re.search("[,;|]", cell) and not is_number(cell) for cell in unquoted.split()[:20])


def _has_marked_keys(rows: Sequence[_Row]) -> bool:
    """Where the first column holds numbers, `#12` is a row that was commented out."""
    firsts = [row.cells[0] for row in rows if not row.is_marked][-50:]
    return 2 * sum(map(is_value, firsts)) < len(firsts) or (not firsts and len(rows) > 1)


def _table_start(
    rows: Sequence[_Row], width: int, options: ReadOptions, known: Collection[str]
) -> tuple[int, bool | None]:
    """The place of the table's first row, and whether that is a header."""
    if options.skip_rows is not None or options.header is False:
        candidates = rows[:1]
    else:
        candidates = rows[:_TITLE_ROWS]
    best, verdicts = None, []
    for place, row in enumerate(candidates):
        below = [other.cells for other in rows[place + 1 :] if len(other.cells) == width]
        verdicts.append(is_header(row.cells, below, known))
        filled = sum(map(bool, row.cells))
        is_full = len(row.cells) == width and 2 * filled > width
        named = sum(cell.casefold() in known for cell in row.cells) + usual_names(row.cells)
        if verdicts[-1] and (is_full or named > 1 or (filled > 1 and _is_ragged(row, below))):
            rank = (named if is_full or not _is_prose(row) else 0, is_full, filled, place)
            best = max(best, rank) if best else rank
        elif is_full and (best or not _is_prose(row)) and (width > 2 or not _is_label(row)):
            break
    if best:
        start, verdict = best[-1], True
    else:
        start = next((at for at, row in enumerate(candidates) if not _is_title(row, width)), 0)
        verdict = verdicts[start] if start < len(verdicts) else False
    return start, verdict if options.header is None else options.header


def _is_ragged(row: _Row, below: Sequence[Sequence[str]]) -> bool:
    return not _is_prose(row) and bool(below) and len(row.cells) != len(below[0])


def _is_label(row: _Row) -> bool:
    """`Exported:` and its value."""
    return row.cells[0].endswith(":")


def _is_prose(row: _Row) -> bool:
    return _is_label(row) or (row.cells == row.text.split() and not names_both_ends(row.cells))


def _is_title(row: _Row, width: int) -> bool:
    """Above a table with no header, only what cannot be a broken row is left out."""
    filled = [cell for cell in row.cells if cell]
    if _is_label(row) or (len(filled) == 1 < width and " " in filled[0] and row.cells[0]):
        return not is_value(filled[0].split()[0])
    return len(row.cells) != width and not any(map(is_value, filled[:2])) and row.text[0].isupper()


def _commented_header(
    head: Block, before: int, grammar: Grammar, width: int, known: Collection[str]
) -> list[str] | None:
    """Names in the last comment above the rows, as SNAP and NumPy write them."""
    above = head.data.split(b"\n")[: before - head.first_line]
    comment = next((line for line in reversed(above) if line.strip(b"#% \t")), b"")
    cells = grammar.split(pa.array([comment.lstrip(b"#% \t")]))[0].as_py()
    names_columns = names_both_ends(cells) or any(cell.casefold() in known for cell in cells)
    return cells if len(cells) == width and names_columns else None


def _fit(
    header: list[str] | None, data: Sequence[_Row], width: int
) -> tuple[list[str] | None, int]:
    """The names and the number of fields, without empty columns at the end."""
    used = max((_filled_width(row.cells) for row in data), default=0)
    if header is None:
        return None, used or width
    named = _filled_width(header)
    if used <= len(header):
        return header[: max(used, named)], max(used, named)
    if used == named + 1 and all(row.text.startswith(f'"{n}"') for n, row in enumerate(data, 1)):
        return ["", *header[:named]], used  # R writes row numbers under no name
    tails = [cell for row in data[:20] for cell in row.cells[named - 1 : used] if cell]
    if all(is_number(cell) or cell in MISSING for cell in tails):
        return header[:named], used
    return header, len(header)


def _filled_width(cells: Sequence[str]) -> int:
    return next((place + 1 for place in reversed(range(len(cells))) if cells[place]), 0)


def _decimal_mark(data: Sequence[_Row], grammar: Grammar) -> str | None:
    cells = [cell for row in data for cell in row.cells[:50] if "," in cell or "." in cell]
    marks = Counter(filter(None, map(decimal_mark_of, cells[:500])))
    if marks:
        return marks.most_common(1)[0][0]
    if grammar.delimiter == ";" and any("," in cell and is_number(cell) for cell in cells):
        return ","
    return None
