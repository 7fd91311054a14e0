import copy
import dataclasses
import pickle
from collections import defaultdict

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import arrowgraph as ag
from arrowgraph.core.batch import DGBatch
from tests.batching.items import Point, points


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: torch.Tensor


def nested(tensor):
    return {
        "listed": [[tensor], (tensor, "text")],
        "by_key": defaultdict(list, a=tensor),
        "frozen": Frozen(tensor),
        "item": Point(tensor),
        "batch": ag.Batch(Point, x=tensor),
        "view": ag.Batch(Point, x=tensor[None])[0],
        "graph": ag.Graph(ag.Batch(Point, x=tensor), [(0, 1)]),
        "wrapped": ag.NoStackTensor(tensor),
    }


def tensors_in(holder):
    return [
        *(holder.listed[0][0], holder.listed[1][0], holder.by_key["a"], holder.frozen.x),
        *(holder.item.x, holder.batch.x, holder.view.x, holder.graph.ndata.x, holder.wrapped),
    ]


def dg_batch(tensor):
    ids = torch.arange(2)
    return DGBatch(ids, ids, ids, **nested(tensor))


def plain_batch(tensor):
    return ag.Batch._of(ag.DFRow, 2, nested(tensor))


HOLDERS = pytest.mark.parametrize("make", [dg_batch, plain_batch])


@HOLDERS
def test_to_reaches_every_tensor_and_leaves_the_original(make):
    holder = make(torch.zeros(2))
    moved = holder.to("meta", torch.float16, non_blocking=True)
    assert {(each.device.type, each.dtype) for each in tensors_in(moved)} == {("meta", torch.half)}
    assert {each.device.type for each in tensors_in(holder)} == {"cpu"}
    assert (type(moved), type(moved.by_key)) == (type(holder), defaultdict)
    assert moved.item.x is moved.batch.x


@HOLDERS
def test_pin_memory_reaches_every_tensor(make, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 1)
    pinned = make(torch.zeros(2)).pin_memory()
    assert [each.tolist() for each in tensors_in(pinned)] == [[1, 1]] * 9


@HOLDERS
def test_a_pickle_carries_only_the_slice(make):
    pickled = pickle.dumps(make(torch.arange(1e6)[10:12]))
    assert len(pickled) < 10_000
    assert [each.tolist() for each in tensors_in(pickle.loads(pickled))] == [[10, 11]] * 9


def test_a_pickled_view_leaves_its_batch_behind():
    assert len(pickle.dumps(ag.Batch(Point, x=torch.zeros(100_000, 2))[3])) < 2000


def test_a_shallow_copy_shares_the_tensors():
    batch = ag.Batch(Point, x=torch.zeros(9)[:2])
    assert copy.copy(batch).x is batch.x


def test_objects_with_their_own_to_move_themselves():
    batch = dg_batch(torch.zeros(2))
    batch.packed = pack_sequence([torch.zeros(2)])
    moved = batch.to("meta").packed
    assert (moved.data.is_meta, moved.batch_sizes.is_meta) == (True, False)


def test_to_refuses_an_integer_dtype():
    with pytest.raises(TypeError, match="floating-point"):
        ag.collate(points(1)).to(torch.int32)
