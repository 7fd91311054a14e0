"""Batches of seed nodes, for node tasks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from arrowgraph._random import hash_key
from arrowgraph.batching.graph import GraphParts
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import node_step
from arrowgraph.core.graph import pinned
from arrowgraph.core.lookups import is_temporal
from arrowgraph.core.neighbors import time_after
from arrowgraph.core.node_features import NodeFeatures, checked_choice, is_as_of, node_width
from arrowgraph.data.node_seeds import NodeSeeds, read_seeds
from arrowgraph.data.passes import HookedLoader
from arrowgraph.data.ranks import Ranks
from arrowgraph.exceptions import UsageError
from arrowgraph.hooks import DGHook, HookManager
from arrowgraph.hooks.node_features import features_of
from arrowgraph.util.settings import check_whole

_SEED_KEYS = (("node_y_nids", "node_y_time"),)


class NodeLoader(HookedLoader):
    """Yields a `DGBatch` for each `batch_size` seed nodes, after running the active hooks on it.

    `nodes` is a 1-D tensor of ids, or an SQL query (or its result) with a column `id`. `times` has
    a time for each seed or one for all, and `labels` a row for each; with a query they may name
    columns. Left out, a query's column `time` or `timestamp` gives the times, and its column
    `label`, or else its further columns, the labels. Without any, the labels are the graph's static
    ones.

    A batch has no edges. Its seeds are `node_y_nids`, with `node_y_time` and `node_y` (None if
    there are none), and neighbour hooks start from them. A seed sees the edges strictly before its
    time; without one, all up to the end of `dg`.

    Static features are read for the sampled nodes only: `seed_x` `[B, D]` and, after a neighbour
    hook, `nbr_node_x`, with `[S, k, D]` for each hop and zeros for padding. A `SubgraphHook` reads
    each node once and takes the place of `nbr_node_x`. `node_features=False` leaves both out.
    With `node_features="as_of"`, each row goes on with the values of its node's last event strictly
    before the seed's time, as in `dg.node_features(ids, times=...)`.

    `shuffle` draws an order from `seed` and the epoch. Other options are `DGDataLoader`'s.
    """

    def __init__(
        self,
        dg: DGraph,
        nodes: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        hook_manager: HookManager | None = None,
        *,
        hooks: Iterable[DGHook] | None = None,
        times: Any = None,
        labels: Any = None,
        node_features: NodeFeatures = True,
        seed: int | None = None,
        drop_last: bool = False,
        prefetch: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        distributed: bool = False,
        hook_key: str | None = None,
        epoch: int | None = None,
        **torch_options: Any,
    ) -> None:
        if self._stand_in(torch_options):
            return
        dg = pinned(dg)
        self._batch_size = check_whole("batch_size", batch_size, least=1)
        ranks = Ranks.of(rank, world_size, distributed)
        super().__init__(
            dg, hook_manager, hooks, seed, ranks, prefetch, hook_key, epoch, torch_options
        )
        self._seeds = read_seeds(dg, nodes, times, labels)
        self.nodes = self._seeds.ids  # a trainer finds a constructor's arguments by their names
        self._shuffle = shuffle
        self._drop_last = drop_last
        choice = checked_choice(node_features)
        self._as_of = is_as_of(dg, choice)
        self._node_features = bool(choice and node_width(dg, as_of=self._as_of))
        self._options = {
            "nodes": self._seeds.ids,
            "batch_size": batch_size,
            "shuffle": bool(shuffle),
            "seed_times": self._seeds.times,
            "labels": self._seeds.labels,
            "node_features": "as_of" if self._as_of else self._node_features,
            "drop_last": bool(drop_last),
        }
        self._complete()

    def _length(self) -> int:
        whole, rest = divmod(len(self._seeds.ids), self._batch_size)
        return whole + bool(rest and not self._drop_last)

    def _pass(self, epoch: int) -> _NodePass:
        order = np.arange(len(self._seeds.ids))
        if self._shuffle:
            np.random.default_rng(hash_key(self._progress.seed, epoch)).shuffle(order)
        if self._seeds.labels is None:
            self._dg.node_labels([])  # builds the column now, and not once in each worker
        if self._node_features:
            # So that the first reads are planned with them in mind.
            self._dg.node_features([], times=0 if self._as_of else None)
        size, count = self._batch_size, self._length()
        return _NodePass(self._dg, self._seeds, order, size, count, epoch, self._ranks)

    def _audited(self, batches: Any, number: int) -> tuple[_NodePass, int, int]:
        """Each seed has a future of its own, so it keeps those that share the first one's."""
        if not is_temporal(self._dg):
            raise UsageError("The nodes of a static graph have no future, so nothing to audit.")
        rows = batches.order[number * self._batch_size :][: self._batch_size]
        before = time_after(self._dg)
        if (times := self._seeds.times) is not None:
            before = int(times[rows[0]])
            rows = rows[times[rows] == before]
        return replace(batches, order=rows, count=1), 0, before - 1

    def _finish(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        if not self._node_features:
            return batch

        attributes, times = dict(vars(batch)), None
        if self._as_of:
            times = time_after(dg) if batch.node_y_time is None else batch.node_y_time
        batch.seed_x = features_of(dg, batch.node_y_nids, times)
        if not any(isinstance(value, GraphParts) for value in attributes.values()):
            for name, hops in attributes.items():
                if name.startswith("nbr_nids") and isinstance(hops, list):
                    if self._as_of:
                        times = attributes[name.replace("nbr_nids", "seed_times", 1)][0]
                    found = [features_of(dg, ids, times) for ids in hops]
                    setattr(batch, name.replace("nids", "node_x", 1), found)
        return batch


@dataclass(frozen=True)
class _NodePass:
    dg: DGraph
    seeds: NodeSeeds
    order: np.ndarray
    batch_size: int
    count: int
    epoch: int
    ranks: Ranks

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> tuple[DGraph, DGBatch]:
        rows = self.order[number * self.batch_size : (number + 1) * self.batch_size]
        rows = rows[slice(*self.ranks.share(0, len(rows)))]
        ids, times, labels = self.seeds.ids[rows], self.seeds.times, self.seeds.labels
        nids = torch.from_numpy(ids)
        batch = DGBatch(
            nids.new_empty(0),
            nids.new_empty(0),
            nids.new_empty(0, dtype=torch.int64),
            node_y_time=None if times is None else torch.from_numpy(times[rows]),
            node_y_nids=nids,
            node_y=self.dg.node_labels(ids) if labels is None else labels[torch.from_numpy(rows)],
        )
        device = self.dg.device
        return self.view(number), batch if device.type == "cpu" else batch.to(device)

    def view(self, number: int) -> DGraph:
        position, shared = number * self.batch_size, self.ranks.world_size > 1
        return node_step(self.dg, self.epoch, position, _SEED_KEYS, shared=shared)

    def rows(self, number: int) -> int:
        return self.batch_size

    def on(self, dg: DGraph) -> _NodePass:
        return replace(self, dg=dg)
