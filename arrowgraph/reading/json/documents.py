"""Finding the records of a JSON file with array operations, and cutting it into blocks of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from arrowgraph.exceptions import InputError
from arrowgraph.reading import limits
from arrowgraph.reading.files import open_bytes
from arrowgraph.reading.lines import Block, count_lines, cut, utf8_pieces

# Arrow would guess dates in strings, and read 64-bit integers and long fractions as floats. So it
# gets every scalar as a string, and those that were strings already start with this mark.
STRING_MARK = " "

_BLANK, _COMMA, _COLON, _QUOTE, _OPEN, _CLOSE, _BARE = range(7)
_KIND_OF = {" \t\n": _BLANK, ",": _COMMA, ":": _COLON, '"': _QUOTE, "[{": _OPEN, "]}": _CLOSE}
_KINDS = bytes(
    next((kind for marks, kind in _KIND_OF.items() if chr(byte) in marks), _BARE)
    for byte in range(256)
)
_STARTS_SCALAR = np.isin(np.arange(256), list(b"-0123456789tfNI"))

FILLER = re.compile(rb"(?:\s|(?://|#|```).*)*+")
_ARRAY_OF_RECORDS = re.compile(rb"\[\s*[\[{\]]")
_NEXT_LINE_STARTS_RECORD = re.compile(rb".+[^\s,\[] *\n+\{")
_LIST_NAMES = (b"edges", b"links", b"data", b"records", b"rows", b"items", b"results")
_NAMED_LIST = re.compile(rb'"(%b)"\s*:\s*(?=\[\s*[\[{])' % b"|".join(_LIST_NAMES))
_PIECE_BYTES = 1 << 16


class Scan:
    """Text that starts outside any string. Positions count bytes; depths count from its start."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.bytes = np.frombuffer(data, np.uint8)
        plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
        kinds = np.frombuffer(plain.translate(_KINDS), np.uint8)
        self._quotes = np.flatnonzero(kinds == _QUOTE)
        lengths = np.diff(self._quotes, prepend=0, append=len(data))
        self._outside = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
        self._kinds = kinds * self._outside
        self._brackets = np.flatnonzero((self._kinds == _OPEN) | (self._kinds == _CLOSE))
        self._opens = self._kinds[self._brackets] == _OPEN
        self._depths = np.cumsum(np.where(self._opens, 1, -1))  # after each bracket

    @cached_property
    def line_ends(self) -> np.ndarray:
        return np.flatnonzero(self.bytes == ord("\n"))

    def starts(self) -> np.ndarray:
        """Where each outermost object or array opens."""
        return self._brackets[self._opens & (self._depths == 1)]

    def closings(self, depth: int) -> np.ndarray:
        """The brackets that close down to `depth`."""
        return self._brackets[~self._opens & (self._depths == depth)]

    def check_depth(self, origin: str, first_line: int) -> None:
        deeper = self._brackets[self._depths > limits.MAX_JSON_DEPTH]
        if len(deeper):
            raise limits.too_deep(origin, first_line + self.data.count(b"\n", 0, deeper[0]))

    def depth_at(self, positions: np.ndarray | int) -> np.ndarray:
        """How many brackets are open just before each position."""
        return np.append(0, self._depths)[np.searchsorted(self._brackets, positions)]

    def last_break(self) -> int:
        """The position after the last comma or closing bracket; 0 if there is none."""
        kinds = self._kinds.tobytes()
        return max(kinds.rfind(_COMMA), kinds.rfind(_CLOSE)) + 1

    def has_whole_lines(self) -> bool:
        """Whether no string, object or array runs past the end of its line."""
        ends = self.line_ends
        return bool(self._outside[ends].all() and not self.depth_at(ends).any())

    def count_names(self) -> int:
        """The number of different field names, at any depth."""
        closing = np.searchsorted(self._quotes, np.flatnonzero(self._kinds == _COLON)) - 1
        if not len(closing) or closing[0] < 1:
            return 0
        return len(cut(self.data, self._quotes).take(closing - 1).unique())

    def all_strings(self) -> np.ndarray:
        """The text with scalars in quotes, strings marked, and no commas between records."""
        is_bare = self._kinds == _BARE
        edges = np.flatnonzero(np.diff(is_bare, prepend=False, append=False)).reshape(-1, 2)
        inserted = np.zeros(len(self.bytes) + 1, np.uint8)
        inserted[edges[_STARTS_SCALAR[self.bytes[edges[:, 0]]]]] = ord('"')
        inserted[self._quotes[::2] + 1] = ord(STRING_MARK)
        places = np.flatnonzero(inserted != 0)
        text = self.bytes.copy()
        commas = np.flatnonzero(self._kinds == _COMMA)
        following = np.searchsorted(commas, np.append(0, self.closings(0)))
        commas = commas[following[following < len(commas)]]
        text[commas[self.depth_at(commas) == 0]] = ord(" ")
        moved = places + np.arange(len(places))
        is_old = np.ones(len(text) + len(places), bool)
        is_old[moved] = False
        result = np.empty(len(is_old), np.uint8)
        result[is_old], result[moved] = text, inserted[places]
        return result


@dataclass(frozen=True)
class Document:
    """Records that may span lines, from byte `start` of the text on.

    They are the items of an array if `in_array`; `field` names it if it lies within an object.
    """

    start: int
    in_array: bool
    field: str | None = None


def find_document(path: Path, encoding: str | None) -> Document | None:
    """None for JSON Lines, where a broken record spoils only its own line."""
    with closing(_pieces(path, encoding, _PIECE_BYTES, lambda notice: None)) as pieces:
        head = next(pieces, b"")
        start = _after_filler(head)
        if _ARRAY_OF_RECORDS.match(head, start):
            return Document(start + 1, in_array=True)
        if head.startswith(b"[", start) or _NEXT_LINE_STARTS_RECORD.match(head, start):
            return None
        return _within_object(chain([head[start:]], pieces), start, str(path))


def document_blocks(
    path: Path,
    document: Document,
    encoding: str | None,
    block_bytes: int,
    chunk_bytes: int,
    notify: Callable[[str], None],
) -> Iterator[Block]:
    """Whole records with the commas between them. A block need not end with a line."""
    line, skip, begun = 1, document.start, b""
    with closing(_pieces(path, encoding, block_bytes, notify)) as pieces:
        for piece in pieces:
            line += piece.count(b"\n", 0, skip)
            data, skip = begun + piece[skip:], max(skip - len(piece), 0)
            # Growing by a share keeps the scans of one long record linear.
            while len(data) < 1.25 * len(begun) and (more := next(pieces, None)):
                data += more
            scan = Scan(data)
            scan.check_depth(str(path), line)
            if document.in_array and len(ends := scan.closings(-1)):
                yield Block(data[: ends[0]], line)
                if document.field is None:
                    line += data.count(b"\n", 0, ends[0])
                    _check_end(chain([data[ends[0] + 1 :]], pieces), path, line)
                return
            end = int(ends[-1]) + 1 if len(ends := scan.closings(0)) else 0
            if end:
                yield Block(data[:end], line)
                line += count_lines(data[:end])
            begun = data[end:]
            del scan, data
            limits.check_json_record(begun, len(begun), chunk_bytes, str(path), line)
    if document.in_array or not FILLER.fullmatch(begun):
        line += begun.count(b"\n", 0, len(begun) - len(begun.lstrip(b", \t\n")))
        raise InputError(
            f"{path}, line {line}: the JSON is cut short, or a quote or bracket from here on is "
            "not closed."
        )


def _pieces(
    path: Path, encoding: str | None, size: int, notify: Callable[[str], None]
) -> Generator[bytes, None, None]:
    with open_bytes(path) as stream:
        yield from utf8_pieces(stream, str(path), encoding, size, notify)


def _after_filler(data: bytes, start: int = 0) -> int:
    filler = FILLER.match(data, start)
    return filler.end() if filler else start


def _within_object(pieces: Iterator[bytes], start: int, origin: str) -> Document | None:
    """A file that is one object with a list of edges, or else the first of many records."""
    lists: dict[bytes, int] = {}
    offset, depth, begun, spans_lines = start, 0, b"", False
    for piece in pieces:
        data = begun + piece
        while len(data) < 2 * len(begun) and (more := next(pieces, None)):
            data += more
        scan = Scan(data)
        ends = scan.closings(-depth)
        end = int(ends[0]) + 1 if len(ends) else scan.last_break()
        spans_lines = spans_lines or b"\n" in data[:end]
        for found in _NAMED_LIST.finditer(data, 0, end):
            if depth + scan.depth_at(found.start()) == 1:
                lists.setdefault(found[1], offset + found.end() + 1)
        if len(ends):
            is_alone = FILLER.fullmatch(data[end:] + next(pieces, b""))
            if is_alone and (name := next(filter(lists.__contains__, _LIST_NAMES), None)):
                return Document(lists[name], in_array=True, field=name.decode())
            break
        if depth > limits.MAX_JSON_DEPTH + 2:  # the reading refuses it, with its line
            break
        offset, depth, begun = offset + end, depth + int(scan.depth_at(end)), data[end:]
        if len(begun) > limits.MAX_LINE_BYTES:
            raise limits.too_long("JSON record", origin, 1)
    return Document(start, in_array=False) if spans_lines else None


def _check_end(rest: Iterator[bytes], path: Path, line: int) -> None:
    for piece in rest:
        if (end := _after_filler(piece)) < len(piece):
            line += piece.count(b"\n", 0, end)
            raise InputError(
                f"{path}, line {line}: more text follows the JSON array. A file holds one array "
                "of records, or one record a line."
            )
        line += count_lines(piece)
