"""The links that `LinkNeighborLoader` serves, and their negatives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arrowgraph._random import hash_key
from arrowgraph.core import DGraph
from arrowgraph.core.arguments import as_int64
from arrowgraph.core.channels import Channel, Name, node_type_name
from arrowgraph.core.lookups import creation_times, dataset_meta
from arrowgraph.core.positions import ends_by_eid, first_created, node_numbering
from arrowgraph.core.subgraphs import horizon_of
from arrowgraph.exceptions import ArgumentError
from arrowgraph.index.columns import LATEST
from arrowgraph.pyg.nodes import checked_times, ids_at
from arrowgraph.pyg.sampling import Seeds
from arrowgraph.pyg.stores import Stores
from arrowgraph.sampling.draws import hashed

_MOST_DRAWS = 32  # of one negative, until a node that exists is found
_NEGATIVES = ("mode", "amount", "src_weight", "dst_weight")


@dataclass(frozen=True, eq=False)
class Negatives:
    """`amount` for each link. `totals` has each end's running total of weights, or None."""

    is_binary: bool
    amount: float
    totals: tuple[np.ndarray | None, ...]

    def draw(
        self, view: DGraph, end: int, type: int, keys: np.ndarray, times: np.ndarray | None
    ) -> np.ndarray:
        """A node for each key; if possible, one that exists at its time and by the view's end."""
        ids, totals = node_numbering(view, type), self.totals[end]
        drawn, again = np.empty(len(keys), np.int64), np.arange(len(keys))
        if (horizon := horizon_of(view)) < LATEST:
            times = (
                np.full(len(keys), horizon - 1) if times is None else times.clip(max=horizon - 1)
            )
        for attempt in range(_MOST_DRAWS):
            shares = (hashed(keys[again], 2 * attempt + end) >> 11) * 2.0**-52
            if totals is None:
                drawn[again] = ids.at((shares * ids.count).astype(np.int64))
            else:
                drawn[again] = ids.at(totals.searchsorted(shares * totals[-1], "right"))
            if times is None or type not in dataset_meta(view).timed_node_types:
                return drawn
            if not len(again := again[creation_times(view, drawn[again]) > times[again]]):
                return drawn
        drawn[again] = first_created(view, type)
        return drawn


@dataclass(frozen=True, eq=False)
class LinkInputs:
    """`ids` are the sources. `types` and `node_stores` are those of both ends."""

    ids: np.ndarray
    dst: np.ndarray
    times: np.ndarray | None
    labels: Tensor | None
    types: tuple[int, int]
    store: Name | None
    negatives: Negatives | None
    disjoint: bool

    def seeds(self, view: DGraph, rows: np.ndarray, key: int) -> Seeds:
        """Sources, then destinations, each followed by its negatives. Negative i is link i's,
        counting round the batch.
        """
        ends, extra = [self.ids[rows], self.dst[rows]], self._extra(len(rows))
        owners = [np.resize(rows, len(rows) + count) for count in extra]
        for end in (0, 1):
            if self.negatives is not None:
                links = owners[end][len(rows) :]
                turns = np.arange(len(links)) // max(len(rows), 1)
                keys = hashed(hashed(hash_key(key, 1), links), turns)
                times = None if self.times is None else self.times[links]
                drawn = self.negatives.draw(view, end, self.types[end], keys, times)
                ends[end] = np.concatenate([ends[end], drawn])
        ids = np.concatenate(ends, dtype=np.int64)
        types = np.repeat(self.types, [len(each) for each in ends])
        if self.disjoint:
            times = None if self.times is None else self.times[np.concatenate(owners)]
            return Seeds(ids, types, times)
        ids, firsts, inverse = np.unique(ids, return_index=True, return_inverse=True)
        return Seeds(ids, types[firsts], None, inverse)

    def describe(self, stores: Stores, rows: np.ndarray, seeds: Seeds, places: np.ndarray) -> None:
        count, own = len(rows), stores.setdefault(self.store, {})
        extra = self._extra(count)
        places = places if seeds.inverse is None else places[seeds.inverse]
        src, dst = np.split(places, [count + extra[0]])
        if self.disjoint:
            links = np.concatenate([np.resize(np.arange(count), count + each) for each in extra])
            for store in stores.values():
                if "batch" in store:
                    store["batch"] = links[store["batch"]]
        own["input_id"] = rows.copy()
        if self.negatives is None or self.negatives.is_binary:
            own["edge_label_index"] = np.stack([src, dst])
            if (labels := self._labels(rows, extra[0])) is not None:
                own["edge_label"] = labels
            if self.times is not None:
                own["edge_label_time"] = np.resize(self.times[rows], len(src))
            return
        sources, targets = (stores[self.store and self.store[end]] for end in (0, 2))
        sources["src_index"], targets["dst_pos_index"] = src, dst[:count].copy()
        amount = int(self.negatives.amount)
        negatives = dst[count:].reshape(amount, count).T
        targets["dst_neg_index"] = (negatives[:, 0] if amount == 1 else negatives).copy()
        if self.times is not None:
            sources["seed_time"], targets["seed_time"] = self.times[rows], self.times[rows]

    def _extra(self, count: int) -> tuple[int, int]:
        """The negative sources and destinations of so many links."""
        if self.negatives is None:
            return 0, 0
        extra = ceil(count * self.negatives.amount)
        return extra if self.negatives.is_binary else 0, extra

    def _labels(self, rows: np.ndarray, negatives: int) -> Tensor | None:
        labels = None if self.labels is None else self.labels[torch.from_numpy(rows)]
        if self.negatives is None:
            return labels
        labels = torch.ones(len(rows)) if labels is None else labels
        return torch.cat([labels, labels.new_zeros((negatives, *labels.shape[1:]))])


def named_relation(edge_label_index: Any) -> tuple[Name | None, Any]:
    """The relation that it names, if any, and its positions, if any."""

    def is_name(value: Any) -> bool:
        return isinstance(value, tuple | list) and list(map(type, value)) == [str] * 3

    if is_name(edge_label_index):
        return tuple(edge_label_index), None
    is_pair = isinstance(edge_label_index, tuple | list) and len(edge_label_index) == 2
    if is_pair and is_name(edge_label_index[0]):
        return tuple(edge_label_index[0]), edge_label_index[1]
    return None, edge_label_index


def link_inputs(
    dg: DGraph,
    channels: Sequence[Channel],
    edge_label_index: Any,
    edge_label: Any,
    edge_label_time: Any,
    neg_sampling: Any,
    disjoint: bool,
) -> LinkInputs:
    name, positions = named_relation(edge_label_index)
    channel = _channel(channels, name)
    if channel is not None:
        types = channel.far, channel.near
    else:
        types = _types_of_new_relation(dg, channels, name, positions)
    if positions is None:
        assert channel is not None
        ends = ends_by_eid(dg, channel.relation)[:: 1 if channel.incoming else -1]
    else:
        positions = as_int64(positions, "edge_label_index")
        if positions.ndim != 2 or len(positions) != 2:
            shape = list(positions.shape)
            raise ArgumentError(f"edge_label_index must have the shape [2, links], not {shape}.")
        ends = [ids_at(dg, types[end], positions[end], "edge_label_index") for end in (0, 1)]
    labels = None if edge_label is None else torch.as_tensor(edge_label).detach().cpu().clone()
    times = None
    if edge_label_time is not None:
        times = checked_times(dg, edge_label_time, "edge_label_time")
    for argument, values in (("edge_label", labels), ("edge_label_time", times)):
        if values is not None and values.shape[:1] != ends[0].shape:
            raise ArgumentError(
                f"There are {len(ends[0]):,} links, but {argument} has shape {list(values.shape)}."
            )
    negatives = None if neg_sampling is None else _negatives(dg, neg_sampling, types)
    if negatives is not None and labels is not None:
        if not negatives.is_binary:
            raise ArgumentError("Triplets have no edge_label. Leave it out, or use mode='binary'.")
        if labels.numel() and labels.min() == 0:
            labels = labels + 1  # 0 is the negatives'
    return LinkInputs(ends[0], ends[1], times, labels, types, name, negatives, disjoint)


def _channel(channels: Sequence[Channel], name: Name | None) -> Channel | None:
    own = (each for each in channels if (each.name == name if name else each.relation is None))
    return next(own, None)


def _types_of_new_relation(
    dg: DGraph, channels: Sequence[Channel], name: Name | None, positions: Any
) -> tuple[int, int]:
    """Links need not be edges of the graph, as long as their nodes are its nodes."""
    meta = dataset_meta(dg)
    numbers = {node_type_name(meta, number): number for number in range(len(meta.node_types))}
    if name is None or positions is None or not {name[0], name[2]} <= numbers.keys():
        known = ", ".join(str(each.name) for each in channels[:40])
        raise ArgumentError(
            f"edge_label_index must name a relation, as in (relation, positions), but names "
            f"{name or 'none'}. The graph has: {known}."
        )
    return numbers[name[0]], numbers[name[2]]


def _negatives(dg: DGraph, given: Any, types: tuple[int, int]) -> Negatives:
    """From PyG's `NegativeSampling`, or its arguments in any form."""
    if isinstance(given, str | tuple | list):
        given = dict(zip(_NEGATIVES, [given] if isinstance(given, str) else given, strict=False))
    elif not isinstance(given, Mapping):
        given = {name: getattr(given, name, None) for name in _NEGATIVES}
    if unknown := given.keys() - set(_NEGATIVES):
        raise ArgumentError(
            f"neg_sampling has no option {min(unknown)!r}. It takes: {', '.join(_NEGATIVES)}."
        )
    mode, amount = getattr(given.get("mode"), "value", given.get("mode")), given.get("amount", 1)
    if mode not in ("binary", "triplet"):
        raise ArgumentError(f"neg_sampling's mode must be 'binary' or 'triplet', not {mode!r}.")
    if not isinstance(amount, Real) or not 0 < float(amount) < np.inf:
        raise ArgumentError(f"neg_sampling's amount must be above 0, not {amount!r}.")
    if mode == "triplet" and amount != ceil(amount):
        raise ArgumentError(f"Triplets need a whole amount of negatives, not {amount!r}.")
    totals = (
        _totals(name, given.get(name), node_numbering(dg, type).count)
        for name, type in zip(_NEGATIVES[2:], types, strict=True)
    )
    return Negatives(mode == "binary", float(amount), tuple(totals))


def _totals(name: str, weights: Any, count: int) -> np.ndarray | None:
    if weights is None:
        return None
    weights = torch.as_tensor(weights).double().numpy(force=True)
    if weights.shape != (count,) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise ArgumentError(
            f"neg_sampling's {name} needs a finite weight for each of the {count:,} nodes, none "
            "negative and not all 0."
        )
    return np.cumsum(weights)
