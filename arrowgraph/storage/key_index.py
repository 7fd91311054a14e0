"""Finding a stored row by its key or its number, without a scan.

Each segment has its rows' numbers, types and keys in file order, and a sorted table with one word
for each key: its hash in the high bits, and its row in the low ones. Dead rows are in there too.
One more pair of arrays has, for each number with a tombstone, the last version whose row is dead.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.key_files import PREFIX, Arrays, Draft, arrays_of
from arrowgraph.storage.meta import ALWAYS
from arrowgraph.storage.segments import Segment, deletes_of, segments_of
from arrowgraph.storage.snapshot import Snapshot

Key = int | str
Types = Collection[int] | None

_SPREAD, _WORD = 0x9E3779B97F4A7C15, 2**64 - 1
_HASHED_TOGETHER = 1 << 16
_SORTED_TOGETHER = 1 << 21
# A writer leaves no index behind for a segment that is quicker to read than this.
_KEPT_FROM_ROWS, _KEPT_FROM_FILES = 1 << 14, 8


class Found(NamedTuple):
    """For each key, its node's id, type and whether it is declared; -1, -1 and False for none."""

    ids: np.ndarray
    types: np.ndarray
    declared: np.ndarray


class KeyIndex:
    """The live nodes of one version by key and by id, or the live rows of `table` by a `column`.

    Keys are int64 or text, as `is_text` says. `types` are those that a row may have. A writer
    gives its `scratch` folder. Threads may share an index.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        table: str = "nodes",
        column: str | None = None,
        scratch: Path | None = None,
    ) -> None:
        self._snapshot, self._scratch, self.meta = snapshot, scratch, snapshot.meta
        self._table, self._stored = table, self.meta.tables[table]
        self._column = column or ("key" if self.meta.ids == "dense" else "id")
        self._by_id = column is None
        self._has_since = self._by_id and self.meta.has_created_at
        kind = self._stored.schema.field(self._column).type
        self.is_text = not pa.types.is_signed_integer(kind)

    def find(self, keys: pa.Array, types: Types = None) -> Found:
        """A null is no row's key."""
        found = Found(
            np.full(len(keys), -1), np.full(len(keys), -1, np.int32), np.zeros(len(keys), bool)
        )
        left = np.flatnonzero(keys.is_valid())
        keys = keys.cast(pa.large_string() if self.is_text else pa.int64())
        hashes = _hashes(keys.fill_null("" if self.is_text else 0)) if self._segments else left
        for segment in self._segments:
            fits = partial(self._fit, segment, types)
            rows = segment.by_key.rows(keys.take(left), hashes[left], fits)
            places, rows, left = left[rows >= 0], rows[rows >= 0], left[rows < 0]
            for output, name in zip(found, Found._fields, strict=True):
                output[places] = segment.arrays[name][rows]
        return found

    def find_one(self, key: Key, types: Types = None) -> tuple[int, int, bool] | None:
        """As `find`, without the cost of arrays."""
        return next(self.find_all(key, types), None)

    def find_all(self, key: Key, types: Types = None) -> Iterator[tuple[int, int, bool]]:
        """Each live row that has the key, the last one first."""
        hashed = _hash(key)
        for segment in self._segments:
            for row in segment.by_key.rows_of(key, hashed):
                number, type = segment.ids[row], segment.types[row]
                if (types is None or type in types) and self._is_live(segment, row, number):
                    yield number, type, bool(segment.declared[row])

    def nodes(self, ids: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """The keys and types of int64 `ids`; null and -1 where there is no such node."""
        kind = pa.large_string() if self.is_text else pa.int64()
        types, left = np.full(len(ids), -1, np.int32), np.arange(len(ids))
        pieces, order, count = [pa.nulls(1, kind)], np.zeros(len(ids), np.int64), 1
        for segment in self._segments:
            wanted, fits = pa.array(ids[left]), partial(self._fit, segment, None)
            rows = segment.by_id.rows(wanted, _hashes(wanted), fits)
            places, rows, left = left[rows >= 0], rows[rows >= 0], left[rows < 0]
            pieces.append(segment.by_key.values.take(rows))
            types[places], order[places] = segment.arrays["types"][rows], _counting(count, rows)
            count += len(rows)
        return pa.concat_arrays(pieces).take(order), types

    def key_of(self, id: int) -> Key | None:
        """As `nodes`, without the cost of arrays."""
        found = self._row_of(id)
        return found and found[0].by_key.value(found[1])

    def created_at(self, id: int) -> int:
        """`ALWAYS` for a node that has none."""
        found = self._row_of(id) if self._has_since else None
        return int(found[0].arrays[CREATED_AT][found[1]]) if found else ALWAYS

    def build(self) -> None:
        """Now, and not on first use."""
        self._segments, self._dead  # noqa: B018

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyIndex, (self._snapshot, self._table, None if self._by_id else self._column)

    def _row_of(self, id: int) -> tuple[_Rows, int] | None:
        for segment in self._segments:
            for row in segment.by_id.rows_of(id, _hash(id)):
                if self._is_live(segment, row, id):
                    return segment, row
        return None

    def _fit(self, segment: _Rows, types: Types, rows: np.ndarray) -> np.ndarray:
        fits = np.ones(len(rows), bool)
        if types is not None:
            fits = np.isin(segment.arrays["types"][rows], list(types))
        if self._dead is not None:
            dead, numbers = self._dead, segment.arrays["ids"][rows]
            places = np.minimum(dead["ids"].searchsorted(numbers), len(dead["ids"]) - 1)
            versions = np.array(segment.versions)[np.searchsorted(segment.ends, rows, "right")]
            fits &= (dead["ids"][places] != numbers) | (dead["versions"][places] < versions)
        return fits

    def _is_live(self, segment: _Rows, row: int, number: int) -> bool:
        if self._dead is None:
            return True
        numbers = self._dead["ids"].data
        if (place := bisect_left(numbers, number)) == len(numbers) or numbers[place] != number:
            return True
        return self._dead["versions"][place] < segment.versions[bisect_right(segment.ends, row)]

    @cached_property
    def _segments(self) -> list[_Rows]:
        """The newest first: of format 1's two rows of a node, the later one counts."""
        form = self._column, self.is_text, self._by_id, self._has_since
        digest = xxhash.xxh3_64_hexdigest(repr(form).encode())
        return [
            _Rows(self._arrays(segment, f"{PREFIX}-{digest}", self._write_rows), segment)
            for segment in segments_of(self.meta, self._table)[::-1]
            if segment.rows
        ]

    @cached_property
    def _dead(self) -> Arrays | None:
        deletes = deletes_of(self.meta, self._table)
        return self._arrays(deletes, PREFIX, self._write_dead) if deletes.rows else None

    def _arrays(self, segment: Segment, name: str, write: Callable[..., None]) -> Arrays:
        is_small = segment.rows < _KEPT_FROM_ROWS and len(segment.files) < _KEPT_FROM_FILES
        unkept = self._scratch if is_small else None
        return arrays_of(self._snapshot, segment, name, partial(write, segment), unkept)

    def _write_rows(self, segment: Segment, draft: Draft) -> None:
        number, column, snapshot = self._stored.number, self._column, self._snapshot
        snapshot.check_small_files(segment.files)
        by_key = None if column == number else _TableWriter(draft, "by_key", segment.rows)
        more = [*["declared"] * self._by_id, *[CREATED_AT] * self._has_since]
        columns = dict.fromkeys([number, "type", column, *more])
        first, last, ascends, size = 0, -1, True, 0
        if self.is_text:
            draft.append("offsets", np.zeros(1, np.int64))
        for batch in snapshot.scan(self._table, list(columns), segment.files):
            ids = batch[number].to_numpy()
            ascends = ascends and bool((np.diff(ids, prepend=last) > 0).all())
            draft.append("ids", ids)
            draft.append("types", batch["type"].to_numpy())
            declared = batch["declared"] if self._by_id else np.ones(len(ids), bool)
            draft.append("declared", np.asarray(declared))
            if self._has_since:
                draft.append(CREATED_AT, batch[CREATED_AT].fill_null(ALWAYS).to_numpy())
            if by_key is not None:
                keys = batch[column].cast(pa.large_string() if self.is_text else pa.int64())
                present = np.asarray(keys.is_valid())
                keys = keys.fill_null("" if self.is_text else 0)
                by_key.add(_hashes(keys)[present], _counting(first, ids)[present])
                size = _append_keys(draft, keys, size)
            first, last = first + len(ids), ids[-1] if len(ids) else last
        if by_key is not None:
            by_key.finish()
        if not ascends and (self._by_id or by_key is None):
            by_id, ids = _TableWriter(draft, "by_id", segment.rows), draft.read("ids")
            for start in range(0, len(ids), _SORTED_TOGETHER):
                piece = ids[start : start + _SORTED_TOGETHER]
                by_id.add(_hashes(pa.array(piece)), _counting(start, piece))
            by_id.finish()

    def _write_dead(self, deletes: Segment, draft: Draft) -> None:
        self._snapshot.check_small_files(deletes.files)
        tombstones = self._snapshot.tombstones(self._table)
        numbers, versions = (tombstones[name].to_numpy() for name in (0, "version"))
        order = np.lexsort((versions, numbers))
        last = order[np.append(np.diff(numbers[order]) != 0, True)]
        draft.append("ids", numbers[last])
        draft.append("versions", versions[last])


class _Rows:
    """One segment's arrays. The single columns are views, which give Python's own numbers."""

    def __init__(self, arrays: Arrays, segment: Segment) -> None:
        self.arrays = arrays
        self.ids, self.types, self.declared = (arrays[name].data for name in Found._fields)
        self.versions = [file.version for file in segment.files]
        self.ends = np.cumsum([file.rows or 0 for file in segment.files]).tolist()
        self.by_id = self.by_key = _Finder(arrays.get("by_id"), arrays["ids"])
        if "by_key" in arrays:
            self.by_key = _Finder(arrays["by_key"], arrays["keys"], arrays.get("offsets"))


class _Finder:
    """The rows that have a value: by a `table` of hashes or, without one, in ascending `data`.

    With `offsets` the values are text.
    """

    def __init__(
        self, table: np.ndarray | None, data: np.ndarray, offsets: np.ndarray | None = None
    ) -> None:
        self._table, self._data = table, data
        self._items: Any = data.data
        self._offsets: Any = None if offsets is None else offsets.data
        if offsets is None:
            self.values = pa.array(data)
        else:
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
            self.values = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
        self._bits = len(self.values).bit_length()

    def value(self, row: int) -> Any:
        if self._offsets is None:
            return self._items[row]
        return str(self._items[self._offsets[row] : self._offsets[row + 1]], "utf-8")

    def rows_of(self, value: Any, hashed: int) -> Iterator[int]:
        """The last one first."""
        if self._table is None:
            row = bisect_left(self._items, value)
            if row < len(self._items) and self._items[row] == value:
                yield row
            return
        words, low = self._table.data, (1 << self._bits) - 1
        place = bisect_right(words, hashed | low) - 1
        while place >= 0 and words[place] | low == hashed | low:
            if self.value(words[place] & low) == value:
                yield words[place] & low
            place -= 1

    def rows(
        self, wanted: pa.Array, hashes: np.ndarray, fit: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """For each value, the last of its rows that `fit`, or -1."""
        if self._table is None:
            values = wanted.to_numpy()
            rows = np.minimum(self._data.searchsorted(values), len(self._data) - 1)
            return np.where((self._data[rows] == values) & fit(rows), rows, -1)
        found, low = np.full(len(wanted), -1), np.uint64((1 << self._bits) - 1)
        left = np.argsort(hashes)  # so that the table is read in order
        places = self._table.searchsorted(hashes[left] | low, "right") - 1
        while len(self._table) and len(left):
            words = self._table[places]
            alike = (places >= 0) & (words | low == hashes[left] | low)
            left, places, rows = left[alike], places[alike], (words[alike] & low).view(np.int64)
            hits = np.asarray(pc.equal(self.values.take(rows), wanted.take(left))) & fit(rows)
            found[left[hits]] = rows[hits]
            left, places = left[~hits], places[~hits] - 1
        return found


class _TableWriter:
    """Sorts out of core: the words go to files by their first bits, and each is sorted alone."""

    def __init__(self, draft: Draft, name: str, rows: int) -> None:
        self._draft, self._name = draft, name
        self._low = np.uint64((1 << rows.bit_length()) - 1)
        count = -(-rows // _SORTED_TOGETHER)
        self._bounds = np.array([(n << 64) // count for n in range(1, count)], np.uint64)
        self._names = [f"{name}-{number}" for number in range(count)]
        self._held: list[np.ndarray] = []

    def add(self, hashes: np.ndarray, rows: np.ndarray) -> None:
        self._held.append(hashes & ~self._low | rows.view(np.uint64))
        if sum(map(len, self._held)) >= _SORTED_TOGETHER:
            self._spill()

    def finish(self) -> None:
        self._spill()
        for name in self._names:
            self._draft.append(self._name, np.sort(self._draft.take_out(name)))

    def _spill(self) -> None:
        words, self._held = np.concatenate([np.empty(0, np.uint64), *self._held]), []
        if len(self._bounds):
            words.sort()
        pieces = np.split(words, words.searchsorted(self._bounds))
        for name, piece in zip(self._names, pieces, strict=True):
            self._draft.append(name, piece)


def _counting(first: int, like: Sequence[Any] | np.ndarray) -> np.ndarray:
    return np.arange(first, first + len(like))


def _append_keys(draft: Draft, keys: pa.Array, size: int) -> int:
    """`size` is the bytes of text so far. Gives the new one."""
    if keys.type == pa.int64():
        draft.append("keys", keys.to_numpy())
        return 0
    _, offsets, text = keys.buffers()
    bounds = np.frombuffer(offsets, np.int64)[keys.offset : keys.offset + len(keys) + 1]
    draft.append("keys", np.frombuffer(text or b"", np.uint8)[bounds[0] : bounds[-1]])
    draft.append("offsets", bounds[1:] - bounds[0] + size)
    return size + int(bounds[-1] - bounds[0])


def _hash(key: Key) -> int:
    if isinstance(key, str):
        return xxhash.xxh3_64_intdigest(key.encode(errors="surrogatepass"))
    return key * _SPREAD & _WORD


def _hashes(keys: pa.Array) -> np.ndarray:
    """`_hash` of int64 or large strings."""
    if keys.type == pa.int64():
        return keys.to_numpy().view(np.uint64) * np.uint64(_SPREAD)
    hashes, raw = np.empty(len(keys), np.uint64), keys.view(pa.large_binary())
    for start in range(0, len(keys), _HASHED_TOGETHER):
        piece = raw.slice(start, _HASHED_TOGETHER).to_numpy(zero_copy_only=False)
        hashed = map(xxhash.xxh3_64_intdigest, piece)
        hashes[start : start + len(piece)] = np.fromiter(hashed, np.uint64, len(piece))
    return hashes
