"""Sampled subgraphs as the attributes of PyG's stores: one for each node type and relation."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.core import DGraph
from arrowgraph.core.channels import Channel, Name, node_type_name
from arrowgraph.core.context import history_of
from arrowgraph.core.lookups import dataset_meta
from arrowgraph.core.node_features import is_as_of, node_width
from arrowgraph.core.positions import Numbering, edge_numbering, node_numbering
from arrowgraph.core.subgraph_values import edge_rows, node_rows
from arrowgraph.core.subgraphs import Subgraph, SubgraphSampler, in_turn
from arrowgraph.index.columns import EDGES, NODES, Column
from arrowgraph.sampling.numbering import by_label
from arrowgraph.storage.columns import label_column, value_column
from arrowgraph.storage.features import feature_width, features_by_type
from arrowgraph.storage.meta import Feature, Meta

# A `Data` has the one store None.
Stores = dict[str | Name | None, dict[str, Any]]
Rows = np.ndarray | slice
_Finish = Callable[[np.ndarray], np.ndarray]
# An attribute that is stored: its name, its column, and what is still to be done to the values.
_Stored = tuple[str, Column, _Finish]
_Values = tuple[str | Name | None, str, Iterator[np.ndarray]]  # a store's attribute, batch by batch
_INTEGERS = re.compile(r"\bu?int\d")  # in the name of an Arrow type


@dataclass(frozen=True)
class NodeStore:
    name: str | None
    type: int | None
    ids: Numbering
    has_x: bool
    stored: tuple[_Stored, ...]


@dataclass(frozen=True)
class EdgeStore:
    name: Name | None
    eids: Numbering
    time_name: str | None
    stored: tuple[_Stored, ...]


class Layout:
    """Which stores and attributes a loader's batches have. `time_attr` is None without times."""

    def __init__(
        self, dg: DGraph, sampler: SubgraphSampler, time_attr: str | None, labels: bool
    ) -> None:
        meta, channels = dataset_meta(dg), sampler.channels(history_of(dg))
        self.sampler, self.is_hetero = sampler, not sampler.pooled
        self._as_of = is_as_of(dg, "as_of" if sampler.timed else True)
        self._is_typed = len(meta.node_types) > 1
        self._far = np.array([each.far for each in channels], np.int64)
        numbers = {*range(len(meta.node_types)), *self._far.tolist()}
        numbers |= {each.near for each in channels}
        self.nodes = {
            number: self._node_store(dg, number, time_attr or "time", labels)
            for number in (sorted(numbers, key=lambda each: (each < 0, each)) or [0])
        }
        edge_time = "edge_time" if meta.has_created_at else time_attr or "time"
        self.edges = [self._edge_store(dg, each, edge_time) for each in channels]

    def fill(
        self, view: DGraph, subgraphs: Sequence[Subgraph], seed_types: Sequence[np.ndarray]
    ) -> Iterator[tuple[Stores, np.ndarray]]:
        """Each subgraph's stores, of arrays and lists; and its seeds' rows in theirs.

        The stored values are gathered in each one's turn.
        """
        graph, inclusive = history_of(view), self.sampler.inclusive
        splits = list(map(self._split, subgraphs, seed_types))
        values: list[_Values] = []
        for number, store in self.nodes.items():
            ids = [each.ids[number] for each in splits]
            if store.has_x:
                times = [each.times(number) for each in splits] if self._as_of else None
                values.append((store.name, "x", node_rows(view, store.type, ids, times, inclusive)))
            for name, column, finish in store.stored:
                read = in_turn(partial(view._engine.node_reader, column, width=None), ids)
                values.append((store.name, name, map(finish, read)))
        for number, edges in enumerate(self.edges):
            rows = [each.edges("rows", number) for each in splits] if edges.stored else []
            for name, column, finish in edges.stored:
                values.append((edges.name, name, map(finish, edge_rows(graph, column, rows))))
        return self._filled(splits, values)

    def _filled(
        self, splits: list[_Split], values: Sequence[_Values]
    ) -> Iterator[tuple[Stores, np.ndarray]]:
        while splits:
            stores, seed_rows = self._structure(splits.pop(0))
            for key, name, coming in values:
                stores[key][name] = next(coming)
            yield stores, seed_rows

    def _split(self, subgraph: Subgraph, seed_types: np.ndarray) -> _Split:
        types = None
        if self._is_typed:
            found = zip(subgraph.hops, subgraph.firsts, strict=True)
            types = np.concatenate([seed_types, *(self._far[h.channels[at]] for h, at in found)])
        return _Split(subgraph, types, list(self.nodes), len(self.edges))

    def _structure(self, split: _Split) -> tuple[Stores, np.ndarray]:
        stores: Stores = {}
        for number, store in self.nodes.items():
            own = stores[store.name] = {"node_id": split.ids[number]}
            own["n_id"] = store.ids.positions(split.ids[number])
            own["num_sampled_nodes"] = split.node_counts[number]
            if not self.sampler.merge:
                own["batch"] = split.parts(number)
        for number, edges in enumerate(self.edges):
            own, eids = stores.setdefault(edges.name, {}), split.edges("eids", number)
            own["edge_index"], own["edge_id"] = split.edge_index(number), eids
            own["e_id"] = edges.eids.positions(eids)
            own["num_sampled_edges"] = split.edge_counts[number]
            if edges.time_name is not None:
                own[edges.time_name] = split.edges("times", number)
        return stores, split.seed_rows

    def _node_store(self, dg: DGraph, number: int, time_name: str, labels: bool) -> NodeStore:
        meta, type = dataset_meta(dg), number if self._is_typed else None
        stored: list[_Stored] = []
        by_type = features_by_type(meta.tables[NODES].labels)
        own = by_type.get(number, by_type[None])
        if labels and (column := label_column(meta, NODES, own)) is not None:
            stored.append(("y", column, _as_labels(meta, number, own)))
        if number in meta.timed_node_types and dg._engine.own.created_at is not None:
            stored.append((time_name, dg._engine.own.created_at, np.asarray))
        for name, source in _masks(meta, number):
            if (column := value_column(meta, NODES, source)) is not None:
                stored.append((name, column, partial(np.equal, 1)))
        key = node_type_name(meta, number) if self.is_hetero else None
        has_x = node_width(dg, type, self._as_of) > 0
        return NodeStore(key, type, node_numbering(dg, number), has_x, tuple(stored))

    def _edge_store(self, dg: DGraph, channel: Channel, time_name: str) -> EdgeStore:
        meta, relation, graph = dataset_meta(dg), channel.relation, history_of(dg)
        own, columns = graph._engine.own, graph._fields.events
        relations = meta.relations if relation is None else [relation]
        stored: list[_Stored] = []
        features, type = columns.get("edge_x"), None if relation is None else relation.type
        if features is not None and (width := features.width_of(type)):
            stored.append(("edge_attr", features, partial(_narrowed, width)))
        if any(column.stored == "weight" for each in relations for column in each.columns):
            stored.append(("edge_weight", own.weight, partial(np.asarray, dtype=np.float32)))
        if relation is None and len(meta.edge_types) > 1:
            stored.append(("edge_type", own.type[EDGES], partial(np.asarray, dtype=np.int64)))
        stored += [(name, columns[name], np.asarray) for name in graph._fields.extra]
        # A link's time only repeats those of its nodes.
        has_none = bool(relations) and all(each.link or each.timeless for each in relations)
        name = channel.name if self.is_hetero else None
        time = time_name if meta.temporal and not has_none else None
        return EdgeStore(name, edge_numbering(dg, relation), time, tuple(stored))


class _Split:
    """A subgraph's nodes by type, if `types` has one for each, and its edges by channel."""

    def __init__(
        self, subgraph: Subgraph, types: np.ndarray | None, numbers: list[int], channels: int
    ) -> None:
        self._subgraph, self._ends = subgraph, subgraph.edge_index()
        self._fields: dict[str, np.ndarray] = {}
        self.seed_rows = subgraph.seed_index
        self._nodes: dict[int, Rows] = {numbers[0]: slice(None)}
        self.node_counts = {numbers[0]: np.diff(subgraph.node_bounds).tolist()}
        if types is not None:
            labels = types + 1  # an unknown type is -1
            order, places, starts = by_label(
                labels, max(numbers) + 2, np.array(subgraph.node_bounds)
            )
            places -= starts[:, 0][labels]
            self._ends, self.seed_rows = places[self._ends], places[self.seed_rows]
            self._nodes = {n: order[starts[n + 1, 0] : starts[n + 1, -1]] for n in numbers}
            counts = np.diff(starts).tolist()
            self.node_counts = {number: counts[number + 1] for number in numbers}
        self._edges: list[Rows] = [slice(None)]
        self.edge_counts = [np.diff(subgraph.edge_bounds).tolist()]
        if channels > 1:
            bounds = np.array(subgraph.edge_bounds)
            order, _, starts = by_label(subgraph.edges("channels"), channels, bounds)
            self._edges = [order[own[0] : own[-1]] for own in starts.tolist()]
            self.edge_counts = np.diff(starts).tolist()
        self.ids = {number: subgraph.ids[rows] for number, rows in self._nodes.items()}

    def parts(self, type: int) -> np.ndarray:
        return self._subgraph.parts[self._nodes[type]]

    def times(self, type: int) -> np.ndarray:
        return self._subgraph.times[self.parts(type)]

    def edges(self, field: str, channel: int) -> np.ndarray:
        if field not in self._fields:
            self._fields[field] = self._subgraph.edges(field)
        return self._fields[field][self._edges[channel]]

    def edge_index(self, channel: int) -> np.ndarray:
        rows = self._edges[channel]
        return self._ends if isinstance(rows, slice) else self._ends.take(rows, axis=1)


def _masks(meta: Meta, type: int) -> Iterator[tuple[str, str]]:
    """The user's and the stored name of each of the type's boolean columns like `train_mask`."""
    schema, own = meta.tables[NODES].schema, meta.node_schema(type).columns
    names = [(name, name) for name in schema.names]
    for name, stored in names if own is None else [(each.name, each.stored) for each in own]:
        is_stored = name.endswith("_mask") and stored in schema.names
        if is_stored and pa.types.is_boolean(schema.field(stored).type):
            yield name, stored


def _narrowed(width: int, values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values[:, :width])


def _as_labels(meta: Meta, type: int, labels: Sequence[Feature]) -> _Finish:
    """Integers stay so in a vector, like OGB's classes, and beside another type's floats."""
    schema = meta.tables[NODES].schema
    given = {each.stored: each.type for each in meta.node_schema(type).columns or ()}
    kinds = [given.get(each.column) or str(schema.field(each.column).type) for each in labels]
    are_whole = len(kinds) == 1 and _INTEGERS.search(kinds[0]) is not None
    return partial(_shaped, feature_width(labels), are_whole)


def _shaped(width: int, are_whole: bool, values: np.ndarray) -> np.ndarray:
    if values.ndim > 1:
        values = np.ascontiguousarray(values[:, :width])
    if are_whole and values.dtype.kind == "f":
        return np.nan_to_num(values, nan=-1).astype(np.int64)
    return values
