"""Where a text table starts, and which columns it has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.cells import decimal_mark_of, is_number
from arrowgraph.reading.delimited.banners import Banner
from arrowgraph.reading.delimited.fields import WHITESPACE, Grammar
from arrowgraph.reading.delimited.header import (
    is_header,
    is_value,
    mostly_values,
    names_both_ends,
    usual_names,
)
from arrowgraph.reading.delimited.sample import (
    ANY_COMMENT,
    PLAIN_COMMENT,
    TITLE_ROWS,
    Row,
    Sample,
    take_sample,
)
from arrowgraph.reading.lines import Block
from arrowgraph.reading.source import ReadOptions, unique_names

_SPACED_TIME = re.compile(
    r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}\n\d\d?:\d\d\S*(\n[AP]M)?(\n(UTC|GMT|[+-]\d\d:?\d\d))?$",
    re.MULTILINE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """A file's rows start at `first_line`, where comments may still precede `first_row`.

    A row has `width` fields, and may have empty ones after them (`padding` is how many the first
    rows have). If `header` has fewer names than that, the last names all the fields that remain.
    The fields `joined` make one column.
    `comment` matches the lines that are comments for sure, and `comments` is what the user or the
    file says about them. A `ragged` file's rows may be shorter; most have `usual_width` fields.
    """

    grammar: Grammar
    first_line: int
    first_row: int
    header_line: int
    header: Sequence[str] | None
    width: int
    padding: int
    joined: range
    comment: str | None
    comments: bool | None
    ragged: bool
    usual_width: int
    banner: Banner
    decimal: str | None
    notices: Sequence[str]

    @property
    def column_count(self) -> int:
        return len(self.header) if self.header else self.width - len(self.joined[1:])

    def widened(self, width: int) -> Layout:
        """With a column, which has no name, for each of `width` fields."""
        width = max(width, self.width)
        unnamed = width - len(self.joined[1:]) - len(self.header or ())
        header = self.header and [*self.header, *[""] * unnamed]
        return replace(self, header=header, width=width, padding=0)


def find_layout(
    path: Path, options: ReadOptions, mentioned: Collection[str], undecided: bool | None = None
) -> Layout | None:
    """None if the file has no rows. `undecided` is whether there is a header if nothing tells."""
    sample = take_sample(path, options)
    width, banner = sample.width, sample.banner
    comments = banner.comments if options.comments is None else options.comments
    marked_keys = comments is None and _has_marked_keys(sample.rows)
    rows = [r for r in sample.rows if not r.is_marked or (marked_keys and len(r.cells) == width)]
    if not rows and sample.rejects:
        raise InputError("{}, line {}: {}.".format(path, *sample.rejects[0]))
    if not rows:
        return None
    known = {name.strip().casefold() for name in (*mentioned, *(options.names or ()))}
    start, has_header = (0, False) if banner.header else _table_start(rows, width, options, known)
    first = rows[start]
    if has_header is None:
        has_header = False if options.names is not None else undecided
    if has_header is None:
        raise InputError(
            f"{path}, line {first.line}: cannot tell whether {first.text[:80]!r} names the "
            "columns or is the first row. Say so with header=True or header=False."
        )
    data = rows[start + has_header :]
    header: list[str] | None
    if has_header:
        header = [first.cells[0].lstrip("#%/ " if first.is_marked else ""), *first.cells[1:]]
        first_line = first.line + first.text.count("\n") + 1
    else:
        header = list(banner.header or ()) or _commented_header(sample, first, known)
        header = None if options.header is False else header
        # Lines above that could not be split are still to be rejected.
        first_line = first.line if start else sample.head.first_line
    if joined := _spaced_time(sample, header or options.names):
        names, filled = header, width
    else:
        names, filled = _fit(header, [row for row in data if len(row.cells) == width], width)

    notices = [*banner.notices, *sample.notices]
    for name, second in zip(names or (), unique_names(names or (), str(path)), strict=True):
        if name and name != second and options.names is None:
            notices.append(f"{path}: the name {name!r} occurs twice; the second is {second!r}.")
            break
    if start:
        notices.append(
            f"{path}: the table starts at line {first.line}, and the text above it "
            f"({rows[0].text[:40]!r}) is left out; skip_rows= changes that."
        )
    if marked := [row for row in data if row.is_marked]:
        notices.append(
            f"{path}: rows such as line {marked[0].line} ({marked[0].text[:40]!r}) are read as "
            "data. A comment needs a space after its mark, or comments=True."
        )
    if names and len(names) < filled and not joined and not options.ragged:
        notices.append(
            f"{path}: the rows have more fields than the header has names, so the last "
            f"{filled - len(names) + 1} make one list, {names[-1]!r}."
        )
    decimal = options.decimal or _decimal_mark(data, sample.grammar)
    return Layout(
        sample.grammar,
        first_line,
        first.line,
        first.line if has_header else _last_comment(sample, first)[0] if header else 0,
        names,
        width=filled,
        padding=max(width - filled, 0),
        joined=joined,
        comment=None if comments is False else PLAIN_COMMENT if marked_keys else ANY_COMMENT,
        comments=comments,
        ragged=bool(options.ragged),
        usual_width=min(width, filled),
        banner=banner,
        decimal=decimal,
        notices=notices,
    )


def _has_marked_keys(rows: Sequence[Row]) -> bool:
    """Where the first column holds numbers, `#12` is a row that was commented out."""
    firsts = [row.cells[0] for row in rows if not row.is_marked][-50:]
    return 2 * sum(map(is_value, firsts)) < len(firsts) or (not firsts and len(rows) > 1)


def _table_start(
    rows: Sequence[Row], width: int, options: ReadOptions, known: Collection[str]
) -> tuple[int, bool | None]:
    """The place of the table's first row, and whether that is a header."""

    def verdict(place: int) -> bool | None:
        below = [row.cells for row in rows[place + 1 :] if len(row.cells) == width]
        return is_header(rows[place].cells, below, known)

    candidates = rows[:TITLE_ROWS] if options.skip_rows is None else rows[:1]
    has_values = any(map(is_value, rows[-1].cells))
    headers, may_be_data = [], False
    for place, row in enumerate(candidates if options.header is not False else ()):
        if _is_label(row):
            continue
        filled = sum(map(bool, row.cells))
        is_full = len(row.cells) == width and 2 * filled > width
        is_complete = is_full and filled == width
        given = sum(cell.casefold() in known for cell in row.cells)
        is_sure = given > 1 or names_both_ends(row.cells)
        if (is_sure or not may_be_data) and _may_name_columns(row, width) and verdict(place):
            headers.append((is_sure, given + usual_names(row.cells), is_full, filled, place))
            # Among rows of words, any later one may be data that happens to sound like names.
            if is_full and (is_sure or (is_complete and not has_values)):
                break
        elif is_full and (headers or (is_complete and not (has_values and _is_prose(row)))):
            break
        else:
            may_be_data = may_be_data or is_full
    if headers:
        return max(headers)[-1], True
    start = next((at for at, row in enumerate(candidates) if not _is_title(row, width)), 0)
    if options.header is not None:
        return start, options.header
    return start, len(rows[start].cells) == width and verdict(start)


def _may_name_columns(row: Row, width: int) -> bool:
    filled = [cell for cell in row.cells if cell]
    if len(row.cells) == width:
        return 2 * len(filled) > width or names_both_ends(filled)
    # Words that are not as many as the fields are more often a title.
    has_spaces = row.cells == row.text.split() or any(" " in cell for cell in filled)
    return names_both_ends(filled) or (len(filled) > 1 and not has_spaces)


def _is_label(row: Row) -> bool:
    """`Exported:` and its value."""
    return row.cells[0].endswith(":")


def _is_title(row: Row, width: int) -> bool:
    """Above a table with no header, only what cannot be a broken row is left out."""
    filled = [cell for cell in row.cells if cell]
    if _is_label(row) or (len(filled) == 1 < width and " " in row.cells[0]):
        return not is_value(filled[0].split()[0])
    return len(row.cells) != width and _is_prose(row)


def _is_prose(row: Row) -> bool:
    return " " in row.text and row.text[0].isupper() and not any(map(is_value, row.cells[:2]))


def _spaced_time(sample: Sample, header: Sequence[str] | None) -> range:
    """The fields of `2024-01-31 2:05 PM`, if spaces delimit and the header has one name for it."""
    if sample.grammar.delimiter != WHITESPACE:
        return range(0)
    cells = next(row.cells for row in reversed(sample.rows) if len(row.cells) == sample.width)
    text = "\n".join(cells)
    if found := _SPACED_TIME.search(text):
        first, extra = text.count("\n", 0, found.start()), found[0].count("\n")
        if header is None or len(header) == len(cells) - extra:
            return range(first, first + extra + 1)
    return range(0)


def _last_comment(sample: Sample, first: Row) -> tuple[int, bytes]:
    """The number and text of the last line above `first` that says anything."""
    above = sample.head.data.split(b"\n")[: first.line - sample.head.first_line]
    lines = reversed(list(enumerate(above, sample.head.first_line)))
    return next(((line, text) for line, text in lines if text.strip(b"#% \t")), (0, b""))


def _commented_header(sample: Sample, first: Row, known: Collection[str]) -> list[str] | None:
    """Names in the last comment above the rows, as SNAP and NumPy write them."""
    comment = _last_comment(sample, first)[1]
    text = sample.grammar.mask(Block(comment.lstrip(b"#% \t"), first.line)).data
    cells = sample.grammar.split(pa.array([text]))[0].as_py()
    names_columns = names_both_ends(cells) or any(cell.casefold() in known for cell in cells)
    return cells if len(cells) == sample.width and names_columns else None


def _fit(header: list[str] | None, data: Sequence[Row], width: int) -> tuple[list[str] | None, int]:
    """The names and the number of fields, without empty columns at the end."""
    used = max((_filled_width(row.cells) for row in data), default=0)
    if header is None:
        return None, used or width
    named = _filled_width(header)
    if used <= len(header):
        return header[: max(used, named)], max(used, named)
    if used == named + 1 and all(row.text.startswith(f'"{n}"') for n, row in enumerate(data, 1)):
        return ["", *header[:named]], used  # R writes row numbers under no name
    if mostly_values([cell for row in data for cell in row.cells[named - 1 : used][:5] if cell]):
        return header[:named], used
    return header, len(header)


def _filled_width(cells: Sequence[str]) -> int:
    return next((place + 1 for place in reversed(range(len(cells))) if cells[place]), 0)


def _decimal_mark(data: Sequence[Row], grammar: Grammar) -> str | None:
    cells = [cell for row in data for cell in row.cells[:50] if "," in cell or "." in cell]
    if marks := Counter(filter(None, map(decimal_mark_of, cells[:500]))):
        return marks.most_common(1)[0][0]
    if grammar.delimiter == ";" and any("," in cell and is_number(cell) for cell in cells):
        return ","
    return None
