"""Ids for the keys of pending rows: what `KeyMap` gives them, without a database."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from arrowgraph.storage.key_index import Key
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Scratch, Spill
from arrowgraph.writing.key_map import MAPPED, cannot_keep, key_type_of
from arrowgraph.writing.pending.keys import PendingKeys
from arrowgraph.writing.staging import StagedRows


@dataclass(frozen=True)
class _Ids:
    """As `key_map.Ids`, in memory."""

    mapped: np.ndarray
    codes: Spill | None

    def read(self) -> np.ndarray:
        return self.mapped


class Numbering:
    """New keys get their ids in the order of `arrivals`, which has a number for each row.

    With `redeclares`, a node's row may take the place of a declared one.
    """

    def __init__(
        self,
        known: PendingKeys,
        previous: Snapshot,
        chunks: Sequence[StagedRows],
        arrivals: Sequence[np.ndarray],
        scratch: Scratch,
        redeclares: bool,
    ) -> None:
        self._redeclares = redeclares
        meta = self._meta = known.meta
        self._known, self._previous, self._chunks, self._scratch = known, previous, chunks, scratch
        self.ids, self.key_type = meta.ids, key_type_of(chunks, previous, meta.ids)
        self.max_id = meta.max_node_id
        self._new: dict[tuple[int, Key], int] = {}
        self._given: set[int] = set()
        self._declared: set[int] = set()
        self._mapped = [np.zeros((len(each.spaces), each.count), MAPPED) for each in chunks]
        unknown = [
            mention
            for number, arrival in enumerate(arrivals)
            for mention in self._look_up(number, arrival)
        ]
        for _, end, number, row, key in sorted(unknown):
            self._mapped[number][end, row]["id"] = self._id_of(chunks[number], end, key)
        for chunk, mapped in zip(chunks, self._mapped, strict=True):
            for row, id in enumerate(mapped["id"][0].tolist() if chunk.table == "nodes" else ()):
                mapped["repeated"][0, row] |= id in self._declared
                self._declared.add(id)

    def write_ids(self, path: Path) -> list[_Ids]:
        found = []
        for chunk, mapped in zip(self._chunks, self._mapped, strict=True):
            codes = pa.table(list(np.arange(mapped.size).reshape(mapped.shape)), [""] * len(mapped))
            spilled = None if chunk.table == "nodes" else self._scratch.put(codes)
            found.append(_Ids(mapped.reshape(-1), spilled))
        return found

    def undeclared(self, rows: int) -> Iterator[pa.RecordBatch]:
        if new := [(id, *key) for key, id in self._new.items() if id not in self._declared]:
            ids, spaces, keys = zip(*new, strict=True)
            columns = [pa.array(ids), pa.array(keys), pa.array(spaces, pa.int32())]
            yield pa.record_batch(columns, ["id", "key", "space"])

    def _look_up(
        self, number: int, arrivals: np.ndarray
    ) -> Iterator[tuple[int, int, int, int, Key]]:
        """Fill in the chunk's known keys, and give each mention of another."""
        chunk = self._chunks[number]
        for end, (space, keys) in enumerate(zip(chunk.spaces, chunk.read()[0], strict=True)):
            keys, mapped = keys.cast(self.key_type), self._mapped[number][end]
            found = self._known.find(keys, [space] if self._meta.typed_keys else None)
            mapped["id"], mapped["known"] = found.ids, found.ids >= 0
            mapped["repeated"] = found.declared & (chunk.table == "nodes" and not self._redeclares)
            rows = np.flatnonzero(found.ids < 0)
            listed = arrivals[rows].tolist(), rows.tolist(), keys.take(rows).to_pylist()
            yield from ((at, end, number, row, key) for at, row, key in zip(*listed, strict=True))

    def _id_of(self, chunk: StagedRows, end: int, key: Key) -> int:
        space = chunk.spaces[end]
        if (id := self._new.get((space, key))) is None:
            id = self._new[space, key] = int(key) if self.ids == "keep" else self.max_id + 1
            if id < 0:
                raise cannot_keep(chunk.origin, f"the key {key} is negative", self._previous)
            if self.ids == "keep" and (id in self._given or self._known.find_one(key)):
                problem = f"two node types have the key {key}"
                raise cannot_keep(chunk.origin, problem, self._previous)
            self._given.add(id)
            self.max_id = max(self.max_id, id)
        return id
