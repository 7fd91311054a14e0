"""The index engine of a store with live segments. One is made for each addition, so cheaply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from arrowgraph.core.fields import Fields
from arrowgraph.core.index_engine import IndexEngine
from arrowgraph.index.adjacency import Adjacency
from arrowgraph.index.arrays import Array, Cache
from arrowgraph.index.by_nodes import RelationSource, Triple, order_by
from arrowgraph.index.columns import EDGES, NODE_EVENTS, NODES, Column
from arrowgraph.index.live import LiveStore
from arrowgraph.index.live_adjacency import live_adjacency
from arrowgraph.index.node_events import EventIndex
from arrowgraph.index.nodes import NodeIndex
from arrowgraph.index.packing import Order
from arrowgraph.index.timeline import Timeline, Timelines
from arrowgraph.writing.pending.state import Addition

_NOBODY = np.empty(0, np.int64)


class LiveEngine(IndexEngine):
    """`stored` is the engine of the version alone, whose deletes no pending row changes."""

    store: LiveStore

    def __init__(self, store: LiveStore, stored: IndexEngine) -> None:
        super().__init__(store)
        self.stored = stored
        self.nodes = _Nodes(self._timelines[NODES], stored.nodes)
        self.events = _Events(self._timelines, stored)

    def following(self, store: LiveStore, addition: Addition) -> LiveEngine:
        """For the store that has this addition too, which must be alike."""
        engine, changed = object.__new__(LiveEngine), addition.rows
        vars(engine).update(vars(self), store=store, cache=Cache())
        engine._timelines = timelines = Timelines(store, self.own)
        timelines.update({t: each for t, each in list(self._timelines.items()) if t not in changed})
        if NODES in changed:
            engine.nodes = _Nodes(timelines[NODES], self.stored.nodes)
        if NODE_EVENTS in changed:
            engine.events = _Events(timelines, self.stored)
        knows_relations = store.meta.knows_relations or engine._has_relations_of(addition)
        if not knows_relations or bool(engine.timeless()) != bool(self.timeless()):
            engine.plans = Cache()
        return engine

    def key(self, table: str, row: int) -> tuple[int, int]:
        """The first and last event, which every sample asks for, are found without ranking any."""
        segments, first = self.store.pending.get(table), self.timeless() * (table == EDGES)
        if not segments or row < first or row not in (first, self.count(table) - 1):
            return super().key(table, row)
        stored = self.stored
        if ("ends", table) not in stored.cache:
            rows = stored.timeless() * (table == EDGES), stored.count(table) - 1
            ends = [stored.key(table, each) for each in rows if rows[0] <= rows[1]]
            stored.cache["ends", table] = ends
        keys = [*stored.cache["ends", table], *(key for each in segments for key in each.ends)]
        return min(keys) if row == first else max(keys)

    def prepare(self, fields: Fields, like: LiveEngine) -> None:
        """Build what has been asked of `like`, so that no reader has to."""
        used = like.store.opened_parts()
        for name in list(like.stored.cache):
            if name[0] == "adjacency":
                (self._adjacency if len(name) == 3 else self._by_relation)(*name[1:])
        for column in fields.events.values():
            if column.name in used:
                self.build(column)
        if any(name.startswith("directory") for name in used):
            for each in (fields.node_x, fields.node_type):
                if isinstance(each, Column):
                    self.build(each)
        if any(name.startswith("runs") for name in used) and "node_x" in fields.events:
            self.latest_events(fields.events["node_x"], _NOBODY, _NOBODY, 0)

    def build(self, column: Column) -> None:
        if column.table != NODES:
            self._timelines[column.table][column]
            return
        self.nodes.reader(column, _NOBODY)
        if column.features is not None and "type" in column.sources:  # each has its own matrix
            for number in range(len(self.store.meta.node_types)):
                self.nodes._matrix_of_type(column, number)

    def _adjacency(self, by: str | None, weighted: bool = False) -> Adjacency:
        if (adjacency := self.cache.get(("adjacency", by, weighted))) is None:
            stored = self.stored._adjacency(by, weighted)
            adjacency = live_adjacency(stored, self._timelines[EDGES], Order(by, weighted))
            self.cache["adjacency", by, weighted] = adjacency
        return adjacency

    def _by_relation(self, relations: tuple[Triple, ...]) -> Adjacency:
        if not self.store.meta.typed_keys and NODES in self.store.pending:
            return super()._by_relation(relations)  # a record may have given a stored node its type
        if (adjacency := self.cache.get(("adjacency", relations))) is None:
            types = partial(self.nodes.values, self.own.type[NODES], width=None)
            source = partial(RelationSource, relations=relations, node_types=types)
            stored, timeline = self.stored._by_relation(relations), self._timelines[EDGES]
            adjacency = live_adjacency(stored, timeline, order_by(relations), source)
            self.cache["adjacency", relations] = adjacency
        return adjacency

    def _has_relations_of(self, addition: Addition) -> bool:
        """Whether those that a scan has found cover it, so that no scan is needed again."""
        meta, found = self.store.meta, self.plans.get("relations")
        if len(meta.node_types) == 1 and not meta.options["from_records"] and found is None:
            return True  # the edge types say it all
        if found is None or (meta.options["from_records"] and NODES in addition.rows):
            return False
        if (edges := addition.rows.get(EDGES)) is None:
            return True
        ends = (np.array(edges[end]) for end in ("src", "dst"))
        src, dst = (self.node_values(self.own.type[NODES], ids).tolist() for ids in ends)
        known = {(each.src, each.type, each.dst) for each in found}
        return known.issuperset(zip(src, edges["type"].to_pylist(), dst, strict=True))


class _Nodes(NodeIndex):
    def __init__(self, timeline: Timeline, stored: NodeIndex) -> None:
        super().__init__(timeline)
        self._stored = stored

    def _deleted(self) -> np.ndarray:
        return self._stored._deleted()


class _Events(EventIndex):
    def __init__(self, timelines: Timelines, stored: IndexEngine) -> None:
        super().__init__(timelines)
        self._stored = stored

    def _dead(self, parts: Sequence[Mapping[str, Array]]) -> list[Array]:
        dead = []
        if self._timeline.deletes.rows:
            dead = [runs.dead for runs in self._stored.events._segments()]
        return dead + [Array.of(np.empty((0, 2), np.int64))] * (len(parts) - len(dead))
