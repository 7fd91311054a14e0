"""Moving a finished batch."""

import torch

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.hooks.base import Stage, StatelessHook
from arrowgraph.hooks.registry import hook


@hook
class DeviceTransferHook(StatelessHook):
    """Moves every tensor of the batch, at any depth, to `device`."""

    _stage = Stage.TRANSFER

    def __init__(self, device: str | torch.device) -> None:
        self.device = torch.device(device)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        # A copy to the CPU that does not block could be read before it has arrived.
        moved = batch.to(self.device, non_blocking=self.device.type != "cpu")
        vars(batch).update(vars(moved))
        return batch
