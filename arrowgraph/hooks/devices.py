"""Page-locking and moving a finished batch."""

import torch

from arrowgraph.batching.transfer import can_pin
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.hooks.base import StatelessHook
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook


@hook
class PinMemoryHook(StatelessHook):
    """Page-locks every tensor of the batch, at any depth. Does nothing without an accelerator."""

    def __hook_contract__(self) -> HookContract:
        return HookContract(pure=True, stage="pinning")

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        if can_pin():
            vars(batch).update(vars(batch.pin_memory()))
        return batch


@hook
class DeviceTransferHook(StatelessHook):
    """Moves every tensor of the batch, at any depth, to `device`."""

    def __init__(self, device: str | torch.device) -> None:
        self.device = torch.device(device)

    def __hook_contract__(self) -> HookContract:
        return HookContract(pure=True, stage="transfer", device=self.device)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        moved = batch.to(self.device, non_blocking=can_pin(self.device))
        vars(batch).update(vars(moved))
        return batch
