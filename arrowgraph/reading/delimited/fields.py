"""Lines to records and records to fields: the one definition of quoting.

A field is quoted if, but for spaces, it starts and ends with `"`. Any other quote is text.
Escaped characters and a delimiter of several bytes are masked first, so that one grammar does.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.reading import limits
from arrowgraph.reading.lines import Block, Rejects, cut

WHITESPACE = " "
_QUOTED = r'"(?:[^"]|"")*"'
_FIELD_END = b"\xff"  # never part of UTF-8
_ONE_BYTE_DELIMITER = "\x01"
_MASKS = "\ufdd0\ufdd1\ufdd2\ufdd3"  # Unicode keeps these for a program's own use
_STAYS_QUOTED = re.compile(rb'(?:[^"]++|"")*+')
SAY_ESCAPE = "say so with --escape '\\' (escape=\"\\\\\")"


@dataclass(frozen=True)
class Records:
    """Records without line ends, and the line on which each starts.

    `unfinished` has the lines from a quote that the next block may close. `comments` are
    the comment lines, and `comment_lines` their numbers.
    """

    text: pa.BinaryArray
    lines: np.ndarray
    rejects: Rejects
    unfinished: Block | None
    comments: pa.BinaryArray
    comment_lines: np.ndarray


class Grammar:
    """The syntax of a file with one delimiter; `WHITESPACE` stands for any run of blanks."""

    def __init__(self, delimiter: str, escape: str | None = None) -> None:
        self.escape = escape
        self._masks: list[tuple[str, str, str]] = []  # as written, as parsed, and as meant
        if escape:
            escaped = zip((escape, '"', delimiter), _MASKS, strict=False)
            self._masks += [(escape + meant, mask, meant) for meant, mask in escaped]
        if len(delimiter.encode()) > 1:
            self._masks += [
                (_ONE_BYTE_DELIMITER, _MASKS[-1], _ONE_BYTE_DELIMITER),
                (delimiter, _ONE_BYTE_DELIMITER, delimiter),
            ]
            delimiter = _ONE_BYTE_DELIMITER
        self.delimiter = delimiter
        runs = delimiter == WHITESPACE
        marks = r" \t" if runs else rf"\x{ord(delimiter):02x}"
        end = f"[{marks}]+" if runs else f"[{marks}]"
        blank = "" if runs else " *" if delimiter == "\t" else r"[ \t]*"
        self._field = rf"{blank}({_QUOTED}){blank}{end}|([^{marks}]*){end}"
        bare = rf'(?:[^{marks}" \t\n][^{marks}\n]*)?'
        after_quote = rf'(?:[^{marks}"\n][^{marks}\n]*)?'
        self._closed_line = _repeated(rf"{blank}(?:{_QUOTED}{after_quote}|{bare})", end) + r"\n"
        # Possessive, so that Python's matcher never backtracks.
        whole = rf'(?>{blank}(?:"(?:[^"]++|"")*+"{blank}|{bare}))'
        self._record = re.compile((r" *+" + _repeated(whole, end) + r"+\n").encode())
        self._open_quote = re.compile(rf' *+(?:{whole}{end})*+{blank}"(?:[^"]++|"")*+\Z'.encode())
        self._regular = _repeated(rf'(?:"(?:[^"\n]|"")*"|[^{marks}"\n]*)', end)

    def mask(self, block: Block) -> Block:
        """The block as the other methods take it."""
        data = block.data
        if self._masks and not data.isascii() and any(mask.encode() in data for mask in _MASKS):
            raise InputError(
                f"From line {block.first_line} on, the text has one of the non-characters U+FDD0 "
                "to U+FDD3, which do not go with escape= or a long delimiter. Remove it."
            )
        for written, mask, _ in self._masks:
            data = data.replace(written.encode(), mask.encode())
        return Block(data, block.first_line)

    def unmask(self, cells: pa.StringArray) -> pa.StringArray:
        for _, mask, meant in reversed(self._masks):
            cells = pc.replace_substring(cells, mask, meant)
        return cells

    def as_written(self, record: str) -> str:
        for written, mask, _ in reversed(self._masks):
            record = record.replace(mask, written)
        return record

    def escape_hint(self, record: bytes) -> str:
        """The end of a bad row's reason, if a backslash may be its cause."""
        pairs = (b'\\"', b"\\" + self.delimiter.encode())
        if self.escape or not any(pair in record for pair in pairs):
            return ""
        return f"; if a backslash escapes, {SAY_ESCAPE}"

    def record_end(self, data: bytes) -> int | None:
        """Where the first record ends: 0 if it cannot, and None if a quote is still open."""
        if record := self._record.match(data):
            return record.end()
        return None if self._open_quote.match(data) else 0

    def is_regular(self, data: bytes) -> bool:
        """Whether each line is a record in which every CSV parser sees the same fields."""
        if b'"' not in data:
            return True
        whole = cut(data, np.array([0, len(data)]))
        return pc.match_substring_regex(whole, rf"^(?:{self._regular}\n)*$")[0].as_py()

    def records(self, block: Block, is_last: bool, comment: str | None = None) -> Records:
        """Lines that match the pattern `comment` are left out, unless they lie within quotes."""
        lines = block.lines()
        offsets = np.frombuffer(lines.buffers()[1], np.int32)
        is_comment = matching(lines, comment) if comment else np.zeros(len(lines), bool)
        starts, kept = np.ones(len(lines), bool), ~is_comment
        rejects, unfinished, resume = [], None, 0
        if b'"' in block.data:
            is_open = ~matching(lines, rf"^[ ]*{self._closed_line}$") & kept
            for place in np.flatnonzero(is_open).tolist():
                if place < resume:
                    continue
                start = int(offsets[place])
                if record := self._record.match(block.data, start):
                    resume = int(np.searchsorted(offsets, np.int32(record.end())))
                    starts[place + 1 : resume] = False
                elif (
                    not is_last
                    and len(block.data) - start < limits.MAX_LINE_BYTES
                    and self._open_quote.match(block.data, start)
                ):
                    unfinished = Block(block.data[start:], block.first_line + place)
                    kept[place:] = is_comment[place:] = False
                    break
                else:
                    hint = self.escape_hint(lines[place].as_py())
                    rejects.append(
                        (block.first_line + place, "a quote opens and is not closed" + hint)
                    )
                    kept[place] = False
        places = np.flatnonzero(starts)
        text = cut(block.data, np.append(offsets[places], offsets[-1])).filter(kept[places])
        numbers = block.first_line + places[kept[places]]
        if (too_wide := self._too_wide(text)).any():
            reason = f"the row has more fields than the limit of {limits.MAX_COLUMNS:,} columns"
            rejects += [(line, reason) for line in numbers[too_wide].tolist()]
            text, numbers = text.filter(~too_wide), numbers[~too_wide]
        marked = np.flatnonzero(is_comment & starts)
        text, comments = (pc.binary_slice(each, 0, -1) for each in (text, lines.take(marked)))
        return Records(text, numbers, rejects, unfinished, comments, block.first_line + marked)

    def _too_wide(self, records: pa.BinaryArray) -> np.ndarray:
        """Counts delimiters without splitting, which would take many times a row's size."""
        too_wide = pc.binary_length(records).to_numpy() > limits.MAX_COLUMNS
        for place in np.flatnonzero(too_wide).tolist():
            unquoted = b"x".join(records[place].as_py().split(b'"')[::2])
            if self.delimiter == WHITESPACE:
                fields = len(unquoted.split(None, limits.MAX_COLUMNS))
            else:
                fields = unquoted.count(self.delimiter.encode()) + 1
            too_wide[place] = fields > limits.MAX_COLUMNS
        return too_wide

    def split(self, records: pa.BinaryArray) -> pa.ListArray:
        """Each record's fields as strings, without quotes and stray spaces."""
        if self.delimiter == WHITESPACE:
            records = pc.ascii_trim_whitespace(records.view(pa.string())).view(pa.binary())
        if pc.any(pc.match_substring(records, '"')).as_py():
            ended = pc.binary_join_element_wise(records, b"", self.delimiter.encode())
            marked = pc.replace_substring_regex(ended, self._field, rb"\1\2" + _FIELD_END)
            fields = pc.split_pattern(pc.binary_slice(marked, 0, -1), _FIELD_END)
            cells = _unquoted(fields.values)
        elif self.delimiter == WHITESPACE:
            fields = pc.ascii_split_whitespace(records.view(pa.string()))
            cells = fields.values
        else:
            fields = pc.split_pattern(records, self.delimiter)
            cells = fields.values
        cells = pc.utf8_trim_whitespace(self.unmask(cells.view(pa.string())))
        return pa.ListArray.from_arrays(fields.offsets, cells)


def may_close_quote(block: Block) -> bool:
    return b'"' in block.data and not _STAYS_QUOTED.fullmatch(block.data)


def _repeated(field: str, end: str) -> str:
    return f"{field}(?:{end}{field})*"


def matching(lines: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(lines, pattern).to_numpy(zero_copy_only=False)


def _unquoted(cells: pa.BinaryArray) -> pa.BinaryArray:
    inner = pc.replace_substring(pc.binary_slice(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, f"^{_QUOTED}$"), inner, cells)
