"""The features of a neighbour hook's nodes, in the shapes of its output."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.node_features import is_as_of
from arrowgraph.hooks.base import StatelessHook, as_settings
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook

_SAMPLED = ("seed_nids", "seed_times", "nbr_nids")


@hook
class NodeFeatureHook(StatelessHook):
    """Adds the features of a neighbour hook's nodes, as of each seed's time.

    `seed_node_x` is float32 `[S, D]`, for the seeds of hop 0, and `nbr_node_x` has `[S, k, D]` for
    each hop, with zeros for padding. A row is that of `dg.node_features(ids, times=...)`: the
    static features, then those of the node's last event strictly before the time of the seed of
    hop 0 that led to it. `neighbors_id` is the `id` of the neighbour hook to read.
    """

    _cls_produces = {"seed_node_x", "nbr_node_x"}

    def __init__(self, *, neighbors_id: str | None = None, id: str | None = None) -> None:
        self._arguments = as_settings(locals())
        self._sources = [f"{name}_{neighbors_id}" if neighbors_id else name for name in _SAMPLED]
        self._requires.update(self._sources)
        self._id = id

    def __hook_contract__(self) -> HookContract:
        return HookContract(pure=True, prepare=self.__prepare, settings=self._arguments)

    def __prepare(self, view: DGraph) -> None:
        view.node_features([], times=0)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        seeds, seed_times, hops = (getattr(batch, name) for name in self._sources)
        times = seed_times[0] if is_as_of(dg, "as_of") else None
        self.add_batch_attribute(batch, "seed_node_x", features_of(dg, seeds[0], times))
        self.add_batch_attribute(
            batch, "nbr_node_x", [features_of(dg, each, times) for each in hops]
        )
        return batch


def features_of(dg: DGraph, ids: Any, seed_times: Tensor | int | None) -> Tensor:
    """For seeds or one of their hops, in which each seed has an equally long stretch."""
    times = seed_times
    if isinstance(times, Tensor):
        times = times.repeat_interleave(ids.numel() // max(len(times), 1)).reshape(ids.shape)
    return dg.node_features(ids, times=times).to(ids.device)
