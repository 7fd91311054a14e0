"""The keys of a version together with those that pending rows have brought."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowgraph.storage.key_index import Found, Key, KeyIndex, Types
from arrowgraph.storage.meta import ALWAYS, Meta


class Node(NamedTuple):
    """`since` is its `created_at`."""

    key: Key
    id: int
    type: int
    declared: bool
    since: int = ALWAYS


class _Entry(NamedTuple):
    serial: int
    node: Node
    earlier: _Entry | None  # of the same key, in any key space


@dataclass(frozen=True)
class PendingKeys:
    """A `KeyIndex` as of the `serial`-th addition to `stored`.

    Its successors share its dictionaries, and it ignores their entries. So an addition copies
    nothing, and readers need no lock.
    """

    stored: KeyIndex
    meta: Meta
    serial: int = 0
    _by_key: dict[Key, _Entry] = field(default_factory=dict, repr=False)
    _by_id: dict[int, Key] = field(default_factory=dict, repr=False)

    def following(self, meta: Meta) -> PendingKeys:
        """With the nodes that it is then told to `enter`."""
        return PendingKeys(self.stored, meta, self.serial + 1, self._by_key, self._by_id)

    def enter(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._by_id[node.id] = node.key
            self._by_key[node.key] = _Entry(self.serial, node, self._by_key.get(node.key))

    def withdraw(self, nodes: Iterable[Node]) -> None:
        """Undo an `enter`, which may have been cut short."""
        for node in nodes:
            while (entry := self._by_key.get(node.key)) and entry.serial == self.serial:
                if entry.earlier is None:
                    del self._by_key[node.key]
                else:
                    self._by_key[node.key] = entry.earlier

    def find_one(self, key: Key, types: Types = None) -> tuple[int, int, bool] | None:
        if (node := self._pending(key, types)) is not None:
            return node[1:4]
        return self.stored.find_one(key, types)

    def node(self, key: Key | None, type: int) -> Node | None:
        if key is None:
            return None
        if (node := self._pending(key, (type,))) is not None:
            return node
        found = self.stored.find_one(key, (type,))
        return found and Node(key, *found, self.stored.created_at(found[0]))

    def find(self, keys: pa.Array, types: Types = None) -> Found:
        found = self.stored.find(keys, types)
        # Only a node that is unknown or undeclared can have a pending row.
        places = np.flatnonzero(~found.declared) if self._by_key else np.empty(0, np.int64)
        for place, key in zip(places.tolist(), keys.take(places).to_pylist(), strict=True):
            if (node := self._pending(key, types)) is not None:
                found.ids[place], found.types[place], found.declared[place] = node[1:4]
        return found

    def key_of(self, id: int) -> Key | None:
        node = self._with_id(id)
        return self.stored.key_of(id) if node is None else node.key

    def nodes(self, ids: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        keys, types = self.stored.nodes(ids)
        unknown = np.asarray(keys.is_null())
        nodes = list(map(self._with_id, ids[unknown].tolist()))
        types[unknown] = [node.type if node else -1 for node in nodes]
        order = np.arange(len(ids))
        order[unknown] = len(ids) + np.arange(len(nodes))
        more = pa.array([node and node.key for node in nodes], keys.type)
        return pa.concat_arrays([keys, more]).take(order), types

    def __reduce__(self) -> tuple[Any, ...]:
        """The dictionaries may grow while they are pickled."""
        shared = dict(self._by_key), dict(self._by_id)
        return PendingKeys, (self.stored, self.meta, self.serial, *shared)

    def _pending(self, key: Key, types: Types) -> Node | None:
        entry = self._by_key.get(key)
        while entry is not None:
            if entry.serial <= self.serial and (types is None or entry.node.type in types):
                return entry.node
            entry = entry.earlier
        return None

    def _with_id(self, id: int) -> Node | None:
        entry = self._by_key.get(self._by_id.get(id, ""))
        while entry is not None and (entry.serial > self.serial or entry.node.id != id):
            entry = entry.earlier
        return entry and entry.node
