"""Blocks of JSON records as tables in which every scalar is text."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from arrowgraph._machine import cores
from arrowgraph.exceptions import InputError
from arrowgraph.reading import limits
from arrowgraph.reading.json.documents import FILLER, STRING_MARK, Scan
from arrowgraph.reading.lines import Block, Rejects, cut, is_utf8

_OBJECT, _LIST, _SCALAR = "an object", "a list", "a single value"
_ITEMS = "[]"
_MAX_THREADS = 4
_ARROW_RECORD_BYTES = 400_000  # Arrow refuses a megabyte, and our quotes can double a record
_COMPILED_FROM = 2 << 20  # a smaller file is read before the compiler has loaded

# What stands at each path of field names; the empty path is the record.
_Structure = dict[tuple[str, ...], str]


@dataclass(frozen=True)
class Parsed:
    """`records` is a struct array, or a list array if the records are arrays."""

    records: pa.Array
    lines: np.ndarray
    rejects: Rejects


class RecordParser:
    """Reads one file in order. A record that is built unlike those before it is a reject."""

    def __init__(self, origin: str, by_line: bool, block_bytes: int, file_bytes: int) -> None:
        self._origin, self._by_line, self._block_bytes = origin, by_line, block_bytes
        self._structure: _Structure = {}
        self._bytes_seen = file_bytes  # a compressed file shows its size only as it is read

    def parse_all(self, blocks: Iterator[Block]) -> Iterator[Parsed]:
        """The blocks' records, in order. Threads run the kernel a few blocks ahead."""
        threads, ahead = min(cores(), _MAX_THREADS), deque[tuple[Block, Future]]()
        with ThreadPoolExecutor(threads, thread_name_prefix="arrowgraph-json") as pool:
            for block in blocks:
                self._bytes_seen += len(block.data)
                if self._bytes_seen < _COMPILED_FROM:
                    yield from self.parse(block)
                    continue
                ahead.append((block, pool.submit(self._compiled, block)))
                while sum(len(each.data) for each, _ in ahead) > threads * self._block_bytes:
                    yield from self._finish(*ahead.popleft())
            while ahead:
                yield from self._finish(*ahead.popleft())

    def _compiled(self, block: Block) -> Parsed | None:
        from arrowgraph.reading.json.kernel import read_records

        most = max(self._block_bytes, len(block.data))
        found = read_records(block.data, self._by_line, most) if is_utf8(block.data) else None
        return found and Parsed(found[0], block.first_line + found[1], [])

    def _finish(self, block: Block, compiled: Future) -> Iterator[Parsed]:
        if (parsed := compiled.result()) and self._continues(parsed.records.type):
            self._check_field_count(0, block.first_line)
            yield parsed
        else:
            yield from self.parse(block)

    def parse(self, block: Block) -> Iterator[Parsed]:
        """The general way, which also finds the bad records."""
        scan = Scan(block.data)
        starts = scan.starts()
        lines = block.first_line + np.searchsorted(scan.line_ends, starts)
        if not self._by_line or scan.has_whole_lines():
            scan.check_depth(self._origin, block.first_line)
            names = scan.count_names()
            self._check_field_count(names, block.first_line)
            # Every record takes room in every column, even in those that it lacks.
            if names * len(starts) > max(self._block_bytes, len(block.data)) and len(starts) > 1:
                middle = len(starts) // 2
                yield from self.parse(Block(block.data[: starts[middle]], block.first_line))
                yield from self.parse(Block(block.data[starts[middle] :], int(lines[middle])))
                return
            if (records := self._read(scan, len(starts))) is not None:
                yield Parsed(records, lines, [])
                return
        yield from self._parse_good_ones(block, scan)

    def _continues(self, kind: pa.DataType) -> bool:
        """Whether records of this type are built like those before. If so, they are noted."""
        found, known = dict(_structure_of_type(kind, ())), self._structure
        if any(known.get(path, each) != each for path, each in found.items()):
            return False
        known.update(found)
        return True

    def _read(self, scan: Scan, count: int) -> pa.Array | None:
        """None unless all records are valid and built alike."""
        if not count:
            return None
        text = scan.all_strings()
        are_arrays = scan.data[scan.starts()[0]] == ord("[")
        if are_arrays:
            bounds = np.concatenate([[0], Scan(text.tobytes()).starts()[1:], [len(text)]])
            objects = pc.binary_join_element_wise(b'{"":', cut(text, bounds), b"}", b"")
            text = np.frombuffer(objects.buffers()[2], np.uint8)
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        try:
            table = pyarrow.json.read_json(pa.BufferReader(pa.py_buffer(text)), options)
            records = (table[0] if are_arrays else table.to_struct_array()).combine_chunks()
            return records if len(table) == count and self._continues(records.type) else None
        except (pa.ArrowException, ValueError):
            return None

    def _parse_good_ones(self, block: Block, scan: Scan) -> Iterator[Parsed]:
        """Python's parser finds the faulty records, and the others go the usual way."""
        good, lines, rejects = [], [], []
        for line, text in self._texts(block, scan):
            try:
                self._check(text, line)
            except InputError:
                raise
            except ValueError as error:
                rejects.append((line, _reason(error, text)))
            else:
                good.append(text)
                lines.append(line)
        yield Parsed(pa.array([], pa.struct([])), np.empty(0, np.int64), rejects)
        step = max(max(self._block_bytes, len(block.data)) // max(len(self._structure), 1), 1)
        for first in range(0, len(good), step):
            some = good[first : first + step]
            if max(map(len, some)) < _ARROW_RECORD_BYTES:
                records = self._read(Scan(b"\n".join(some)), len(some))
            else:
                records = _read_long(some)
            if records is None:
                raise InputError(f"{self._origin}: cannot read the JSON from line {lines[first]}.")
            yield Parsed(records, np.array(lines[first : first + step]), [])

    def _texts(self, block: Block, scan: Scan) -> Iterator[tuple[int, bytes]]:
        """Each record, and whatever else stands between records."""
        if self._by_line:
            bounds = scan.line_ends + 1
        else:
            bounds = np.union1d(scan.starts(), scan.closings(0) + 1)
        line, start = block.first_line, 0
        for end in [*bounds.tolist(), len(block.data)]:
            piece = block.data[start:end]
            text = piece.strip(b", \t\n")
            if not FILLER.fullmatch(text):
                yield line + piece.count(b"\n", 0, piece.find(text)), text
            line, start = line + piece.count(b"\n"), end

    def _check(self, text: bytes, line: int) -> None:
        try:
            record = json.loads(text.decode(), object_pairs_hook=_unique, parse_int=str)
        except RecursionError:
            raise limits.too_deep(self._origin, line) from None
        if not isinstance(record, dict | list):
            raise ValueError("a record must be an object or an array")
        found: _Structure = {}
        for path, kind in _structure_of_value(record, ()):
            if len(path) > limits.MAX_JSON_DEPTH:
                raise limits.too_deep(self._origin, line)
            expected = self._structure.get(path) or found.setdefault(path, kind)
            if kind != expected:
                name = repr(".".join(path).replace(f".{_ITEMS}", _ITEMS)) if path else "the record"
                raise ValueError(f"{name} is {kind} here, and {expected} before")
        self._structure.update(found)
        self._check_field_count(len(self._structure), line)

    def _check_field_count(self, count: int, line: int) -> None:
        if max(count, len(self._structure)) > limits.MAX_JSON_FIELDS:
            raise InputError(
                f"{self._origin}, from line {line}: the records have more than "
                f"{limits.MAX_JSON_FIELDS:,} different fields, which is the limit. Write one "
                "object a row, with column names as its keys (in pandas: orient='records')."
            )


def _read_long(valid: list[bytes]) -> pa.Array | None:
    from arrowgraph.reading.json.kernel import read_records

    found = read_records(b" ".join(valid).replace(b"\n", b" "), False, 1 << 62)
    return found and found[0]


def _structure_of_type(
    kind: pa.DataType, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str]]:
    if pa.types.is_struct(kind):
        yield path, _OBJECT
        for child in kind:
            if not child.name.startswith(STRING_MARK):
                raise ValueError("a name has no quotes")
            yield from _structure_of_type(child.type, (*path, child.name[1:]))
    elif pa.types.is_list(kind):
        yield path, _LIST
        yield from _structure_of_type(kind.value_type, (*path, _ITEMS))
    elif pa.types.is_string(kind):
        yield path, _SCALAR
    elif not pa.types.is_null(kind):
        raise ValueError("a date has no quotes")


def _structure_of_value(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        yield path, _OBJECT
        for name, child in value.items():
            name.encode()
            yield from _structure_of_value(child, (*path, name))
    elif isinstance(value, list):
        yield path, _LIST
        for item in value:
            yield from _structure_of_value(item, (*path, _ITEMS))
    elif value is not None:
        str(value).encode()  # refuses half a surrogate pair, as Arrow does
        yield path, _SCALAR


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("an object has the same name twice")
    return fields


def _reason(error: ValueError, text: bytes) -> str:
    if isinstance(error, UnicodeError):
        return "the record is not valid Unicode; if the file is not UTF-8, give encoding="
    if isinstance(error, json.JSONDecodeError):
        near = error.doc[max(error.pos - 30, 0) : error.pos + 30]
        return f"not valid JSON ({error.msg}) near {near!r}"
    return f"{error}: {text[:60].decode(errors='ignore')!r}"
