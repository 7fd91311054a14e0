"""Moving a finished batch."""

import torch

from arrowgraph.batching.transfer import can_pin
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
        moved = batch.to(self.device, non_blocking=can_pin(self.device))
        vars(batch).update(vars(moved))
        return batch
