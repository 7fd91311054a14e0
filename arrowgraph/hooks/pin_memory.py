"""Page-locking a finished batch."""

from arrowgraph.batching.transfer import can_pin
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.hooks.base import Stage, StatelessHook
from arrowgraph.hooks.registry import hook


@hook
class PinMemoryHook(StatelessHook):
    """Page-locks every tensor of the batch, at any depth. Does nothing without an accelerator."""

    _stage = Stage.PINNING

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        if can_pin():
            vars(batch).update(vars(batch.pin_memory()))
        return batch
