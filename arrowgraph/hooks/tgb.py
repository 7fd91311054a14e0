"""The fixed evaluation negatives of the Temporal Graph Benchmark's three families of datasets."""

import os
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arrowgraph.compat.tgb_negatives import StoredNegatives
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.hooks.base import StatelessHook, as_array, as_settings, as_tensor
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook
from arrowgraph.sampling.sorted_rows import distinct

Root = str | os.PathLike[str]


class TGBHook(StatelessHook):
    """Asks a sampler for each edge's candidates. A subclass names its family in `_prefix`."""

    _cls_produces = {"neg", "neg_time", "neg_batch_list"}
    _prefix: str

    def __init__(
        self,
        source: Any,
        split_mode: str,
        id: str | None,
        root: Root,
        destinations: range | None = None,
    ) -> None:
        if split_mode not in ("val", "test"):
            raise ArgumentError(f"split_mode must be 'val' or 'test', not {split_mode!r}")
        if isinstance(source, str):
            if not source.startswith(self._prefix):
                raise ArgumentError(
                    f"{type(self).__name__} is for {self._prefix}* datasets, not {source!r}"
                )
            source = StoredNegatives(source, split_mode, root, destinations)
        elif not callable(getattr(source, "query_batch", None)):
            raise ArgumentTypeError(
                f"{type(self).__name__} takes a dataset name or a py-tgb sampler, not {source!r}"
            )
        elif isinstance(loaded := getattr(source, "eval_set", None), dict) and (
            loaded.get(split_mode) is None
        ):
            raise ArgumentError(
                f"The sampler has no {split_mode} negatives. Call load_{split_mode}_ns() on its "
                "dataset first."
            )
        self.neg_sampler = source
        self.split_mode = split_mode
        self._id = id

    def __hook_contract__(self) -> HookContract:
        return HookContract(pure=True, call_block=partial(map, self), settings=self._arguments)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        time = as_array(batch.edge_time)
        lists = self._candidates(batch) if len(time) else []
        flat = np.concatenate([[], *lists], dtype=np.int64, casting="unsafe")  # [] is float
        if batch.edge_dst.dtype == torch.int32 and flat.max(initial=0) < 2**31:
            flat = flat.astype(np.int32)
        neg = distinct(flat)
        neg_time = torch.empty(len(neg), dtype=torch.int64)
        if len(neg):
            # Always the same draws, so that every model is scored on the same queries.
            generator = torch.Generator().manual_seed(0)
            neg_time.random_(int(time.min()), int(time.max()) + 1, generator=generator)
        by_edge = list(as_tensor(flat, batch).split_with_sizes([len(each) for each in lists]))
        self.add_batch_attribute(batch, "neg", as_tensor(neg, batch))
        self.add_batch_attribute(batch, "neg_time", neg_time.to(batch.edge_src.device))
        self.add_batch_attribute(batch, "neg_batch_list", by_edge)
        return batch

    def _candidates(self, batch: DGBatch) -> list[Any]:
        columns = [batch.edge_src, batch.edge_dst, batch.edge_time]
        if "edge_type" in self._cls_requires:
            if batch.edge_type is None:
                raise ArgumentError(f"{self!r} needs edge types, and this graph has none")
            columns.append(batch.edge_type)
        return self.neg_sampler.query_batch(*map(as_array, columns), split_mode=self.split_mode)


@hook
class TGBNegativeEdgeSamplerHook(TGBHook):
    """The official validation or test negatives of a `tgbl-*` dataset.

    `neg_batch_list` has each edge's candidates, `neg` their sorted union, and `neg_time` a time
    within the batch for each of those. `dataset_name` is a name, or a py-tgb sampler with the
    split loaded. Given a name, the hook reads the dataset's folder under `root` (if relative,
    inside py-tgb's package folder); it converts the pickle to Parquet once and reads that by batch.
    """

    _prefix = "tgbl-"

    def __init__(
        self, dataset_name: Any, split_mode: str, id: str | None = None, *, root: Root = "datasets"
    ) -> None:
        self._arguments = as_settings(locals())
        super().__init__(dataset_name, split_mode, id, root)


@hook
class TGBTHGNegativeEdgeSamplerHook(TGBHook):
    """As `TGBNegativeEdgeSamplerHook`, for a `thgl-*` dataset.

    The file holds the lists in full, so the id bounds and `node_type` are only checked.
    """

    _cls_requires = {"edge_type"}
    _prefix = "thgl-"

    def __init__(
        self,
        dataset_name: Any,
        split_mode: str,
        first_node_id: int | None = None,
        last_node_id: int | None = None,
        node_type: Tensor | None = None,
        id: str | None = None,
        *,
        root: Root = "datasets",
    ) -> None:
        self._arguments = as_settings(locals())
        _check_bounds("node", first_node_id, last_node_id)
        if node_type is not None and last_node_id is not None and len(node_type) < last_node_id:
            raise ArgumentError(
                f"node_type has {len(node_type)} entries, too few for last_node_id={last_node_id}"
            )
        super().__init__(dataset_name, split_mode, id, root)


@hook
class TGBTKGNegativeEdgeSamplerHook(TGBHook):
    """As `TGBNegativeEdgeSamplerHook`, for a `tkgl-*` dataset.

    An edge's candidates are the ids from `first_dst_id` to `last_dst_id`, both included, less
    those that the file rules out. The file of `tkgl-wikidata` lists the candidates themselves.
    """

    _cls_requires = {"edge_type"}
    _prefix = "tkgl-"

    def __init__(
        self,
        dataset_name: Any,
        split_mode: str,
        first_dst_id: int | None = None,
        last_dst_id: int | None = None,
        id: str | None = None,
        *,
        root: Root = "datasets",
    ) -> None:
        self._arguments = as_settings(locals())
        _check_bounds("dst", first_dst_id, last_dst_id)
        destinations = None
        if isinstance(dataset_name, str) and dataset_name != "tkgl-wikidata":
            if first_dst_id is None or last_dst_id is None:
                raise ArgumentError(f"{dataset_name} needs first_dst_id and last_dst_id")
            destinations = range(first_dst_id, last_dst_id + 1)
        super().__init__(dataset_name, split_mode, id, root, destinations)


def _check_bounds(kind: str, first: int | None, last: int | None) -> None:
    if (first or 0) < 0 or (last is not None and last < (first or 0)):
        raise ArgumentError(
            f"Need 0 <= first_{kind}_id <= last_{kind}_id, but they are {first} and {last}"
        )
