"""Each seed's neighbours: the most recent ones, or a random sample."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from datetime import timedelta

import numpy as np
import torch
from torch import Tensor

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import SeedKeys, is_shared, seed_keys, visible_edges
from arrowgraph.core.neighbors import Neighbors, NeighborSampler, time_after
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import SeedableHook, StatefulHook, StatelessHook, as_settings
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.graph_state import VisitedGraphs
from arrowgraph.hooks.registry import hook
from arrowgraph.index.adjacency import Strategy
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.util.settings import default_seed

_ENDPOINTS: SeedKeys = (("edge_src", "edge_time"), ("edge_dst", "edge_time"))
_WITH_NEGATIVES: SeedKeys = (*_ENDPOINTS, ("neg", "neg_time"))
_NO_SEEDS = np.empty(0, np.int64)


class _Seeds:
    """The seeds of one batch after another. `rows` has each attribute's among its batch's."""

    def __init__(self) -> None:
        self.nodes, self.times = [_NO_SEEDS], [_NO_SEEDS]
        self.bounds = [0]
        self.rows: list[dict[str, tuple[int, int]]] = []

    def joined(self) -> tuple[np.ndarray, np.ndarray]:
        nodes = np.concatenate(self.nodes, dtype=np.int64)
        return nodes, np.concatenate(self.times, dtype=np.int64)


class NeighborHook(SeedableHook):
    """Finds the seeds on a batch, and puts their neighbours on it."""

    whole_step = True
    _cls_produces = {
        *("seed_nids", "seed_times", "seed_node_nbr_mask"),
        *("nbr_nids", "nbr_edge_time", "nbr_edge_x", "nbr_eids"),
    }

    def __init__(
        self,
        sampler: NeighborSampler,
        nodes_keys: Sequence[str] | None,
        times_keys: Sequence[str | None] | None,
        include_batch: bool,
        id: str | None,
    ) -> None:
        self._sampler = sampler
        self._keys = _paired(nodes_keys, times_keys)
        self._include_batch = include_batch
        self._id = id
        self._warned: set[str] = set()  # not a flag, whose assignment would void work made ahead
        self.seed_keys = nodes_keys

    @property
    def num_nbrs(self) -> list[int]:
        """How many neighbours a seed gets, for each hop."""
        return self._sampler.num_nbrs

    def _prepare(self, view: DGraph) -> None:
        """Build the index before a pass, so that workers share it."""
        nothing = np.empty(0, np.int64)
        self._sampler.sample(view.to("cpu"), 0, nothing, nothing)

    def _add_neighbors(
        self, dg: DGraph, batch: DGBatch, key: int = 0, earlier: Sequence[DGraph] = ()
    ) -> DGBatch:
        seeds = self._seeds([dg], [batch])
        end_edge = visible_edges(dg, self._include_batch)
        found = self._sampler.sample(dg, end_edge, *seeds.joined(), key, earlier)
        return self.__set_neighbors(dg, batch, found, seeds.rows[0])

    def _add_block_neighbors(
        self,
        views: Sequence[DGraph],
        batches: Sequence[DGBatch],
        keys: Sequence[int],
        earlier: Sequence[DGraph] = (),
    ) -> Iterable[DGBatch]:
        seeds = self._seeds(views, batches)
        end_edges = [visible_edges(dg, self._include_batch) for dg in views]
        found = self._sampler.sample_block(
            views[0].context.view, *seeds.joined(), seeds.bounds, end_edges, keys, earlier
        )
        return map(self.__set_neighbors, views, batches, found, seeds.rows)

    def __set_neighbors(
        self, dg: DGraph, batch: DGBatch, found: Neighbors, rows: dict[str, tuple[int, int]]
    ) -> DGBatch:
        # In TGM, a batch without seeds has flat empty tensors. A rank's share keeps its shape.
        flat = not found.seed_nids[0].numel() and not is_shared(dg)
        for name, hops in vars(found).items():
            self.add_batch_attribute(batch, name, list(map(_flat, hops)) if flat else hops)
        mask = {name: torch.from_numpy(np.arange(*span)) for name, span in rows.items()}
        if not found.seed_nids[0].is_cpu:
            mask = {name: each.to(dg.device) for name, each in mask.items()}
        self.add_batch_attribute(batch, "seed_node_nbr_mask", mask)
        return batch

    def _seeds(self, views: Sequence[DGraph], batches: Sequence[DGBatch]) -> _Seeds:
        seeds, given = _Seeds(), self._keys or seed_keys(views[0])
        for dg, batch in zip(views, batches, strict=True):
            attributes, rows, count = vars(batch), {}, 0
            keys = given or (_ENDPOINTS if attributes.get("neg") is None else _WITH_NEGATIVES)
            for nodes_key, times_key in keys:
                if (ids := _integers(batch, nodes_key)) is None:
                    self._warn_once(nodes_key)
                    continue
                has_time = self._keys or times_key in attributes
                times = _integers(batch, times_key) if times_key and has_time else None
                if times is None:
                    times = np.full(len(ids), time_after(dg))
                elif len(times) != len(ids):
                    raise ArgumentError(
                        f"batch.{nodes_key} has {len(ids)} seeds, but batch.{times_key} has "
                        f"{len(times)} times."
                    )
                seeds.nodes.append(ids)
                seeds.times.append(times)
                rows[nodes_key] = count, (count := count + len(ids))
            seeds.rows.append(rows)
            seeds.bounds.append(seeds.bounds[-1] + count)
        return seeds

    def _warn_once(self, key: str) -> None:
        if not self._warned:
            self._warned.add(key)
            warnings.warn(f"batch.{key} is None, so {self!r} takes no seeds from it.", stacklevel=2)


@hook
class RecencyNeighborHook(NeighborHook, StatefulHook):
    """The last `num_nbrs[h]` neighbours of each seed at hop h: oldest first, padded on the left.

    A seed sees edges that are strictly before its time and, unless `include_batch`, before the
    batch. `directed` keeps only outgoing edges, `edge_types` only those types (names or numbers),
    and `lookback` only edges at most that much earlier (ticks or a timedelta). Without
    `features`, `nbr_edge_x` has width 0. `num_nodes` only bounds the seeds' ids.

    The seeds are the batch attributes in `seed_nodes_keys`, at the times in `seed_times_keys`;
    left out, source, destination and any negatives. The output is described in `Neighbors`, and
    `seed_node_nbr_mask` has each key's rows in hop 0.

    The only state: separately built graphs that the hook has run on stay history for one another
    until `reset_state()`.
    """

    def __init__(
        self,
        num_nodes: int | None = None,
        num_nbrs: int | Sequence[int] = (),
        seed_nodes_keys: Sequence[str] | None = None,
        seed_times_keys: Sequence[str | None] | None = None,
        directed: bool = False,
        id: str | None = None,
        *,
        include_batch: bool = False,
        edge_types: str | int | Sequence[str | int] | None = None,
        lookback: int | timedelta | TimeDeltaDG | None = None,
        features: bool = True,
    ) -> None:
        self._arguments = as_settings(locals())
        if isinstance(num_nodes, Sequence):
            raise ArgumentError(f"The first argument is num_nodes. Write num_nbrs={num_nodes}.")
        sampler = NeighborSampler(
            num_nbrs, "recent", directed, edge_types, lookback, features, num_nodes
        )
        super().__init__(sampler, seed_nodes_keys, seed_times_keys, include_batch, id)
        self._graphs = VisitedGraphs()

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            call_block=self.__sample_for_block,
            watch=lambda: (*self._sampler.num_nbrs, self._graphs.revision),
            settings=self._arguments,
            state=self._graphs,
        )

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return self._add_neighbors(dg, batch, earlier=self._graphs.visit(dg.context.view))

    def __sample_for_block(
        self, views: Sequence[DGraph], batches: Sequence[DGBatch]
    ) -> Iterable[DGBatch]:
        earlier = self._graphs.visit(views[0].context.view)
        return self._add_block_neighbors(views, batches, [0] * len(views), earlier)

    def _prepare(self, view: DGraph) -> None:
        super()._prepare(view)
        self._graphs.visit(view)

    def reset_state(self) -> None:
        self._graphs = VisitedGraphs()


@hook
class NeighborSamplerHook(NeighborHook, StatelessHook):
    """Up to `num_nbrs[h]` of each seed's edges at hop h, drawn at random and padded on the right.

    The draw is without replacement, and uniform or, if `weighted`, by edge weight; an edge whose
    weight is not positive is then never drawn. If there are no more candidates than places, they
    come in event order. Draws depend only on `seed`, the epoch and the batch's position, and
    repeated seeds with the same candidates get the same row. The other arguments and the output
    are `RecencyNeighborHook`'s.
    """

    def __init__(
        self,
        num_nbrs: int | Sequence[int],
        seed_nodes_keys: Sequence[str] | None = None,
        seed_times_keys: Sequence[str | None] | None = None,
        directed: bool = False,
        id: str | None = None,
        *,
        weighted: bool = False,
        include_batch: bool = False,
        edge_types: str | int | Sequence[str | int] | None = None,
        lookback: int | timedelta | TimeDeltaDG | None = None,
        features: bool = True,
        seed: int | None = None,
    ) -> None:
        self._arguments = as_settings(locals())
        strategy: Strategy = "weighted" if weighted else "uniform"
        sampler = NeighborSampler(num_nbrs, strategy, directed, edge_types, lookback, features)
        super().__init__(sampler, seed_nodes_keys, seed_times_keys, include_batch, id)
        self.seed = default_seed() if seed is None else seed

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            call_block=self.__sample_for_block,
            watch=self._sampler.num_nbrs.copy,
            settings=self._arguments,
            seeded=True,
        )

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return self._add_neighbors(dg, batch, dg.context.key(self.seed))

    def __sample_for_block(
        self, views: Sequence[DGraph], batches: Sequence[DGBatch]
    ) -> Iterable[DGBatch]:
        keys = [dg.context.key(self.seed) for dg in views]
        return self._add_block_neighbors(views, batches, keys)


def _paired(
    nodes_keys: Sequence[str] | None, times_keys: Sequence[str | None] | None
) -> SeedKeys | None:
    if isinstance(nodes_keys, str) or isinstance(times_keys, str):
        raise ArgumentError("seed_nodes_keys and seed_times_keys must be lists of attribute names.")
    if nodes_keys is None and times_keys is None:
        return None
    if times_keys is None:
        known = dict(_WITH_NEGATIVES, node_x_nids="node_x_time", node_y_nids="node_y_time")
        times_keys = [known.get(key) for key in nodes_keys or ()]
    if not nodes_keys or len(nodes_keys) != len(times_keys):
        raise ArgumentError(
            f"seed_nodes_keys {nodes_keys} and seed_times_keys {times_keys} must name batch "
            "attributes in pairs, and at least one."
        )
    return tuple(zip(nodes_keys, times_keys, strict=True))


def _integers(batch: DGBatch, name: str) -> np.ndarray | None:
    try:
        value = getattr(batch, name)
    except AttributeError as error:
        raise ArgumentError(f"Cannot take seeds from {name!r}. {error}") from None
    if value is None:
        return None
    if not isinstance(value, Tensor):
        found = type(value).__name__
        raise ArgumentError(f"The seed attribute {name!r} must be a 1-D tensor, not {found}.")
    try:
        array = value.numpy()
    except (TypeError, RuntimeError):  # on another device; asking first would cost every batch
        array = value.numpy(force=True)
    if array.ndim != 1:
        raise ArgumentError(f"The seed attribute {name!r} must be a 1-D tensor, not {array.shape}.")
    if array.dtype.kind not in "iu":
        if len(array):
            raise ArgumentError(
                f"The seed attribute {name!r} must hold integers, not {value.dtype}."
            )
        return array.astype(np.int64)
    return array


def _flat(empty: Tensor) -> Tensor:
    return empty.flatten(0, 1) if empty.dim() > 1 else empty
