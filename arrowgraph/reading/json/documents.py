"""Finding the records of a JSON file, and cutting it into blocks of whole ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from arrowgraph.exceptions import InputError
from arrowgraph.reading import limits
from arrowgraph.reading.encodings import utf8_pieces
from arrowgraph.reading.files import open_bytes
from arrowgraph.reading.json.scanning import Scan
from arrowgraph.reading.lines import Block, count_lines

FILLER = re.compile(rb"(?:\s|(?://|#|```).*)*+")
_ARRAY_OF_RECORDS = re.compile(rb"\[\s*[\[{\]]")
_NEXT_LINE_STARTS_RECORD = re.compile(rb".+[^\s,\[] *\n+\{")
_LIST_NAMES = (b"edges", b"links", b"data", b"records", b"rows", b"items", b"results")
_NAMED_LIST = re.compile(rb'"(%b)"\s*:\s*(?=\[\s*[\[{])' % b"|".join(_LIST_NAMES))
_PIECE_BYTES = 1 << 16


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
    notify: Callable[[str], None],
) -> Iterator[Block]:
    """Whole records with the commas between them. A block need not end with a line."""
    line, skip, begun = 1, document.start, b""
    with closing(_pieces(path, encoding, block_bytes, notify)) as pieces:
        for piece in pieces:
            line += piece.count(b"\n", 0, skip)
            data, skip = begun + piece[skip:], max(skip - len(piece), 0)
            # Taking as much again keeps the scans of one long record linear.
            while len(data) < 2 * len(begun) and (more := next(pieces, None)):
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
            if len(begun) > limits.MAX_LINE_BYTES:
                raise limits.too_long("JSON record", str(path), line)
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
