from dataclasses import dataclass

import torch

from arrowgraph.hooks import (
    DeduplicationHook,
    DeviceTransferHook,
    NegativeEdgeSamplerHook,
    PinMemoryHook,
    RecencyNeighborHook,
)
from tests.hooks.small_graphs import batches, graph_of


@dataclass
class Holder:
    tensor: torch.Tensor


def nested_batch():
    batch = graph_of([(0, 1, 1)]).materialize()
    batch.nested = {"a": [(torch.zeros(1), "text")], "b": Holder(torch.zeros(1))}
    return batch


def tensors_of(batch):
    return [batch.edge_src, batch.nested["a"][0][0], batch.nested["b"].tensor]


def test_the_transfer_reaches_nested_tensors_of_the_same_batch():
    batch = nested_batch()
    assert DeviceTransferHook("meta")(None, batch) is batch
    assert all(tensor.is_meta for tensor in tensors_of(batch))
    assert batch.nested["a"][0][1] == "text"


def test_m2_the_transfer_runs_after_the_neighbors_exist():
    recency = RecencyNeighborHook(3, [2], ["neg"], ["neg_time"])
    hooks = NegativeEdgeSamplerHook(0, 3), recency, DeviceTransferHook("meta"), DeduplicationHook()
    batch = batches(graph_of([(0, 1, 1), (0, 2, 2)]), *hooks)[-1]
    assert batch.neg.is_meta and batch.nbr_nids[0].is_meta
    assert batch.seed_node_nbr_mask["neg"].is_meta and batch.global_to_local.unique_nids.is_meta


def test_pinning_does_nothing_without_an_accelerator(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    batch = nested_batch()
    before = tensors_of(batch)
    after = tensors_of(PinMemoryHook()(None, batch))
    assert all(old is new for old, new in zip(before, after, strict=True))


def test_with_an_accelerator_each_tensor_is_replaced_by_its_pinned_copy(monkeypatch):
    batch = nested_batch()
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 7)
    assert [tensor.item() for tensor in tensors_of(PinMemoryHook()(None, batch))] == [7, 7, 7]
