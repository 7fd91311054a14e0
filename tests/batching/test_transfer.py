import copy
import dataclasses
import pickle
from collections import defaultdict

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import arrowgraph as ag
from arrowgraph.batching.transfer import record_stream
from arrowgraph.core.batch import DGBatch
from tests.batching.items import Point, points
from tests.support import peer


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


@pytest.mark.parametrize(("device", "asynchronous"), [("cuda", True), ("mps", False)])
def test_mps_gets_neither_pinning_nor_copies_that_do_not_block(monkeypatch, device, asynchronous):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(device))
    batch = dg_batch(torch.zeros(2))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 1)
    monkeypatch.setattr(torch.Tensor, "to", lambda t, *_, non_blocking=False: t + non_blocking)
    for moved in (batch.pin_memory(), batch.to(device, non_blocking=True)):
        assert [each.tolist() for each in tensors_in(moved)] == [[asynchronous] * 2] * 9


@pytest.fixture
def recorded(monkeypatch):
    """The addresses that reach `record_stream`. Every tensor but those of bools is "on CUDA"."""
    addresses = set()

    def record(tensor, stream):
        assert stream == "main" and tensor.is_cuda and tensor.layout is torch.strided
        addresses.add(tensor.data_ptr())

    on_cuda = property(lambda tensor: tensor.dtype != torch.bool)
    monkeypatch.setattr(torch.Tensor, "is_cuda", on_cuda, raising=False)
    monkeypatch.setattr(torch.Tensor, "record_stream", record, raising=False)
    return addresses


@pytest.mark.filterwarnings("ignore:Sparse")
def test_record_stream_reaches_sparse_tensors_and_category_codes(recorded):
    coo, csr, csc = (
        torch.eye(2).to_sparse(),
        torch.eye(2).to_sparse_csr(),
        torch.eye(2).to_sparse_csc(),
    )
    codes, batch = torch.arange(2), dg_batch(torch.zeros(2))
    batch.more = [coo, csr, csc, ag.CategoricalTensor(codes, 2), torch.tensor([True])]
    record_stream(batch, "main")
    parts = [batch.edge_src, *tensors_in(batch), batch.graph.edge_index, codes]
    parts += [coo.indices(), csr.crow_indices(), csr.col_indices(), csc.ccol_indices()]
    parts += [csc.row_indices(), coo.values(), csr.values(), csc.values()]
    assert recorded == {part.data_ptr() for part in parts}


def test_record_stream_reaches_into_pyg_graphs(recorded):
    pyg = peer("torch_geometric.data")
    data = pyg.Data(x=torch.ones(2), mask=torch.tensor([True]), adj=torch.eye(2).to_sparse())
    hetero = pyg.HeteroData(user={"x": torch.ones(3)})
    events = pyg.TemporalData(t=torch.ones(4))
    record_stream([data, hetero, events], "main")
    parts = data.x, data.adj.indices(), data.adj.values(), hetero["user"].x, events.t
    assert recorded == {part.data_ptr() for part in parts}


def test_pickles_of_the_first_release_find_their_classes():
    former = {
        "categorical": ["CategoricalTensor", "NoStackCatTensor"],
        "dataframe": ["DFRow"],
        "graph_batch": ["GraphBatch", "GraphBatchView"],
        "rows": ["Positions"],
        "view": ["BatchView"],
        "wrappers": ["NoStackTensor"],
    }
    for module, names in former.items():
        for name in names:
            assert (
                pickle.loads(f"carrowgraph.batching.{module}\n{name}\n.".encode()).__name__ == name
            )
