"""The distinct nodes of a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from arrowgraph.constants import PADDED_NODE_ID
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, InvalidNodeIDError
from arrowgraph.hooks.base import SeedableHook, StatefulHook, as_array, as_settings, as_tensor
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook
from arrowgraph.sampling.sorted_rows import distinct

_USUAL_KEYS = ("neg", "nbr_nids", "node_x_nids", "node_y_nids")


@dataclass(eq=False)
class GlobalToLocal:
    """Maps ids, of any shape, to int32 positions in `unique_nids`. Padding stays -1."""

    unique_nids: Tensor

    def __call__(self, ids: Tensor) -> Tensor:
        ids = torch.as_tensor(ids, device=self.unique_nids.device).contiguous()
        # With the padding id in front, every id has an entry at or below it to be compared with.
        known = torch.nn.functional.pad(self.unique_nids, (1, 0), value=PADDED_NODE_ID)
        positions = torch.searchsorted(self.unique_nids, ids, right=True, out_int32=True)
        absent = known[positions] != ids
        if absent.any():
            raise InvalidNodeIDError(
                f"Node {int(ids[absent][0])} is not among this batch's unique_nids. Name the "
                "attribute that holds it in DeduplicationHook(seed_nodes_keys=[...])."
            )
        return positions - 1


@hook
class DeduplicationHook(StatefulHook, SeedableHook):
    """Gives `unique_nids`, ascending and without padding, and the function `global_to_local`.

    It covers the edges' endpoints and the attributes in `seed_nodes_keys`, each a tensor, a list
    of tensors or None. Left out, those are whichever of `neg`, `nbr_nids`, `node_x_nids` and
    `node_y_nids` the batch has. It runs after all hooks that do not need its output.
    """

    _cls_produces = {"unique_nids", "global_to_local"}

    def __init__(self, seed_nodes_keys: Sequence[str] | None = None, id: str | None = None) -> None:
        self._arguments = as_settings(locals())
        if isinstance(seed_nodes_keys, str):
            raise ArgumentTypeError(f"seed_nodes_keys must be a list: [{seed_nodes_keys!r}]")
        self.seed_keys = None if seed_nodes_keys is None else list(seed_nodes_keys)
        self._id = id

    def __hook_contract__(self) -> HookContract:
        # TGM's tutorial lists it as stateful, but it remembers nothing.
        return HookContract(pure=True, stage="deduplication", settings=self._arguments)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        ids = distinct(as_array(batch.edge_src), as_array(batch.edge_dst), *self._more_ids(batch))
        if len(ids) and ids[0] == PADDED_NODE_ID:
            ids = ids[1:]
        unique_nids = as_tensor(ids, batch)
        self.add_batch_attribute(batch, "unique_nids", unique_nids)
        self.add_batch_attribute(batch, "global_to_local", GlobalToLocal(unique_nids))
        return batch

    def _more_ids(self, batch: DGBatch) -> Iterator[np.ndarray]:
        for key in _USUAL_KEYS if self.seed_keys is None else self.seed_keys:
            if self.seed_keys is not None and not hasattr(batch, key):
                raise ArgumentError(f"{self!r} takes ids from {key!r}, which the batch lacks")
            value = getattr(batch, key, None)
            for ids in value if isinstance(value, list | tuple) else [value]:
                if ids is None:
                    continue
                if not isinstance(ids, Tensor) or (ids.is_floating_point() and ids.numel()):
                    raise ArgumentError(f"{self!r} needs integer tensors in {key!r}")
                if ids.numel():
                    yield as_array(ids)
