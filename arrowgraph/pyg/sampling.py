"""The hook behind PyG's loaders: from a batch's inputs to its stores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from arrowgraph.batching import transfer
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import visible_end
from arrowgraph.core.neighbors import time_after
from arrowgraph.core.subgraphs import Request, together
from arrowgraph.hooks import HookContract, StatelessHook
from arrowgraph.hooks.base import as_array
from arrowgraph.pyg.stores import Layout, Stores
from arrowgraph.sampling import threads


class Seeds(NamedTuple):
    """A batch's int64 ids, their types and, if they have any, times; and what else `Inputs` need
    to remember of it.
    """

    ids: np.ndarray
    types: np.ndarray
    times: np.ndarray | None
    inverse: np.ndarray | None = None


class Inputs(Protocol):
    """The nodes or links that a loader serves."""

    @property
    def ids(self) -> np.ndarray:
        """A node of each."""

    @property
    def times(self) -> np.ndarray | None:
        """The time of each, if they have any."""

    def seeds(self, view: DGraph, rows: np.ndarray, key: int) -> Seeds:
        """Those of the batch that has these rows."""

    def describe(self, stores: Stores, rows: np.ndarray, seeds: Seeds, places: np.ndarray) -> None:
        """Add what the batch says about its inputs. `places` has each seed's row in its store."""


class StoresHook(StatelessHook):
    """For a `NodeLoader` whose labels are the inputs' rows."""

    _cls_produces = {"stores"}

    def __init__(
        self, layout: Layout, inputs: Inputs, seed: int, settings: Mapping[str, Any]
    ) -> None:
        self._layout, self._inputs, self.seed, self._arguments = layout, inputs, seed, settings

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            call_block=self._for_block,
            settings=self._arguments,
            seeded=True,
        )

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return next(iter(self._for_block([dg], [batch])))

    def _prepare(self, view: DGraph) -> None:
        next(self._stores(view.to("cpu"), [np.empty(0, np.int64)], [0]))

    def _for_block(self, views: Sequence[DGraph], batches: Sequence[DGBatch]) -> Iterable[DGBatch]:
        view, rows = views[0].context.view, [as_array(batch.node_y) for batch in batches]
        keys = [dg.context.key(self.seed) for dg in views]
        groups = together(len(views))
        made = threads.several_at_once(lambda own: self._stores(view, rows[own], keys[own]), groups)
        coming = chain.from_iterable(made)
        for batch in batches:
            self.add_batch_attribute(batch, "stores", next(coming))
            yield batch

    def _stores(
        self, view: DGraph, rows: Sequence[np.ndarray], keys: Sequence[int]
    ) -> Iterator[Stores]:
        inputs, end, requests = self._inputs, visible_end(view), []
        seeds = [inputs.seeds(view, own, key) for own, key in zip(rows, keys, strict=True)]
        for (ids, _, times, _), key in zip(seeds, keys, strict=True):
            times = np.full(len(ids), time_after(view)) if times is None else times
            requests.append(Request(ids, times, end, key))
        subgraphs = self._layout.sampler.sample(view, requests)
        filled = self._layout.fill(view, subgraphs, [each.types for each in seeds])

        def finish(rows: np.ndarray, seeds: Seeds, made: tuple[Stores, np.ndarray]) -> Stores:
            stores, places = made
            inputs.describe(stores, rows, seeds, places)
            for store in stores.values():
                arrays = [(name, each) for name, each in store.items() if type(each) is np.ndarray]
                store.update((name, torch.from_numpy(each)) for name, each in arrays)
            return stores if view.device.type == "cpu" else transfer.to(stores, view.device)

        return map(finish, rows, seeds, filled)
