"""The loaded partitions, and the tables through which kernels find their way in them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from arrowgraph._memory import address_of
from arrowgraph.binary.arguments import NO_TIMES, integers, type_set
from arrowgraph.binary.folder import GraphMeta, damaged
from arrowgraph.binary.kernels import edges, slots
from arrowgraph.binary.kernels.nodes import NODE, build_table, find_entries
from arrowgraph.binary.kernels.spans import SPAN, View
from arrowgraph.binary.layout import KINDS, PLACEHOLDER, Kind, PartitionFiles
from arrowgraph.binary.mapped import Partition
from arrowgraph.binary.ragged import offsets_of
from arrowgraph.exceptions import ArgumentError

UNKNOWN = -2  # the type of the unknown node


class GraphIndex:
    """Built in one pass over the edges, in memory that follows the nodes.

    It owns the maps that its tables point into, so hold on to it while a kernel runs.
    """

    def __init__(self, meta: GraphMeta, files: Sequence[PartitionFiles]) -> None:
        self.meta = meta
        self.mapped = [Partition(each, meta) for each in files]
        self.partitions = np.array([_edge_addresses(each) for each in self.mapped], edges.PARTITION)
        self.stores = {
            kind: np.array([_feature_addresses(each, kind) for each in self.mapped], slots.STORE)
            for kind in KINDS
        }
        ids = np.concatenate([each.nodes["id"] for each in self.mapped])
        order = np.argsort(ids, kind="stable")  # a node's rows together, in load order
        self.rows = self._slot_rows(order)
        self.runs, first_runs = self._find_runs(order)
        types = np.concatenate([each.nodes["type"] for each in self.mapped])
        self.nodes = _node_entries(ids[order], types[order], first_runs)
        self.table = build_table(self.nodes)
        self._most_spans = self._count_spans()

    def entries(self, ids: np.ndarray) -> np.ndarray:
        return find_entries(self.nodes, self.table, ids)

    def view(self, items: int, edge_types: ArrayLike, timestamps: ArrayLike | None) -> View:
        times = NO_TIMES
        if timestamps is not None:
            self.require_time("timestamps")
            times = integers("timestamps", timestamps, items)
        types = type_set("edge_types", edge_types)
        spans = np.empty(self._most_spans[timestamps is not None], SPAN)
        return View(self.partitions, self.nodes, self.runs, types, times, spans)

    def require_time(self, wanted: str) -> None:
        if not self.meta.temporal:
            raise ArgumentError(
                f"{self.meta.path} is a static graph, whose edges have no times, so {wanted} "
                "cannot be used. Convert it with a time column, or write it with a watermark."
            )

    @cached_property
    def weight_sums(self) -> np.ndarray:
        """8 bytes for each edge of a run with uneven weights; made on first use."""
        uneven = self.runs["sums"] != edges.EVEN
        sums = np.empty((self.runs["count"][uneven] + 1).sum())
        edges.sum_weights(self.partitions, self.runs, sums)
        return sums

    def members(self, kind: Kind, partition: int) -> dict[int, int]:
        """How many nodes or edges the files of a loaded partition hold, by type."""
        if kind == "node":
            types, counts = self.mapped[partition].nodes["type"], None
        else:
            runs = self.runs[self.runs["first"] >> edges.ROW_BITS == partition]
            types, counts = runs["type"], runs["count"]
        numbers, which = np.unique(types, return_inverse=True)
        totals = np.bincount(which, counts).astype(np.int64)
        found = zip(numbers.tolist(), totals.tolist(), strict=True)
        return {number: total for number, total in found if number != PLACEHOLDER}

    def sizes(self) -> list[tuple[int, ...]]:
        """Each partition's rows and bytes, which tell one graph from most others."""
        return [
            (len(each.nodes), len(each.edges), *map(len, each.data.values()))
            for each in self.mapped
        ]

    def _slot_rows(self, order: np.ndarray) -> np.ndarray:
        rows = np.empty(len(order), slots.ROW)
        firsts = [each.first_slots["node"] for each in self.mapped]
        rows["partition"] = np.repeat(np.arange(len(firsts)), [len(each) - 1 for each in firsts])
        rows["first"] = np.concatenate([each[:-1] for each in firsts])
        rows["count"] = np.concatenate([np.diff(each) for each in firsts])
        return rows[order]

    def _find_runs(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bounds = [each.first_edges for each in self.mapped]
        firsts = np.concatenate([each[:-1] for each in bounds])[order]
        firsts |= self.rows["partition"] << edges.ROW_BITS
        counts = np.concatenate([np.diff(each) for each in bounds])[order]
        runs = np.empty(np.count_nonzero(counts), edges.RUN)
        starts = edges.find_runs(self.partitions, firsts, counts, runs)
        if starts[-1] > len(runs):  # some nodes have edges of several types
            runs = np.empty(starts[-1], edges.RUN)
            edges.find_runs(self.partitions, firsts, counts, runs)
        for first in runs["first"][runs["type"] < 0][:1]:
            path = self.mapped[first >> edges.ROW_BITS].files.edge_index
            raise damaged(path, "an edge has a negative type")
        uneven = runs["sums"] != edges.EVEN
        runs["sums"][uneven] = offsets_of(runs["count"][uneven] + 1)[:-1]
        return runs, starts

    def _count_spans(self) -> tuple[int, int]:
        """The most spans that one node can have, without times and with."""
        runs, firsts = self.runs, self.nodes["runs"]
        whole = runs["by_time"] & ~runs["removals"]
        timed = offsets_of(np.where(whole, 1, (runs["count"] + 1) // 2))
        return int(np.diff(firsts).max()), int(np.diff(timed[firsts]).max())


def _edge_addresses(partition: Partition) -> tuple[int, int]:
    lifetimes = partition.lifetimes
    return address_of(partition.edges), 0 if lifetimes is None else address_of(lifetimes)


def _feature_addresses(partition: Partition, kind: Kind) -> tuple[int, int, int, int]:
    offsets, data = partition.offsets[kind], partition.data[kind]
    return address_of(offsets), len(offsets) - 1, address_of(data), len(data)


def _node_entries(ids: np.ndarray, types: np.ndarray, first_runs: np.ndarray) -> np.ndarray:
    """From node rows in order of id. A node's type is the first that its rows declare."""
    opens = np.append(True, ids[1:] != ids[:-1])[: len(ids)]
    firsts = np.flatnonzero(opens)
    nodes = np.zeros(len(firsts) + 2, NODE)
    nodes["id"][:-2] = ids[firsts]
    nodes["rows"] = np.append(firsts, [len(ids)] * 2)
    nodes["runs"] = first_runs[nodes["rows"]]
    declaring = np.flatnonzero(types != PLACEHOLDER)
    entries, first = np.unique(np.cumsum(opens)[declaring] - 1, return_index=True)
    nodes["type"][:-2], nodes["type"][-2:] = PLACEHOLDER, UNKNOWN
    nodes["type"][entries] = types[declaring[first]]
    return nodes
