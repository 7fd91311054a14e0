import copy
import pickle
from collections import namedtuple

import numpy as np
import pytest
import torch

import arrowgraph as ag
from tests.batching.items import Point, points, random_molecule, sentences

Pair = namedtuple("Pair", "left right")


def test_fields_and_views():
    batch = ag.collate(points(3))
    assert (len(batch), batch.item_type(), batch.attribute_names()) == (3, Point, ["x", "n"])
    assert batch["x"] is batch.x is batch.asdict()["x"]
    view = batch[-1]
    assert (view.n.shape, view.n.item(), view.get_type(), view.total()) == ((), 2, Point, 4.5)
    assert view.x is view.x
    assert isinstance(view, ag.Batchable) and not isinstance(view, Point)
    assert not hasattr(view, "to")
    view.n = 9
    assert batch.n.tolist() == [0, 1, 2]
    assert ag.collate([view, batch[0]]).n.tolist() == [9, 0]
    assert ag.collate([view]).item_type() is Point


@pytest.mark.parametrize("index", [3, -4, [0, 3], [True], torch.tensor([-4])])
def test_indexes_out_of_range(index):
    with pytest.raises(IndexError):
        ag.collate(points(3))[index]


def test_bad_names_and_indexes():
    batch = ag.collate(points(3))
    with pytest.raises(KeyError, match="x, n"):
        batch["y"]
    with pytest.raises(AttributeError, match="x, n"):
        _ = batch.y
    with pytest.raises(TypeError, match="Cannot index"):
        batch[1.0]
    with pytest.raises(TypeError, match="Item 1 is a int"):
        ag.Batch([*points(1), 3])


def test_assignment_adds_a_field_and_checks_its_length():
    batch = ag.collate(points(2))
    batch.score = torch.tensor([5, 6])
    batch["source"] = "train"
    assert (batch[1].score, batch[1].source, batch[:1].source) == (6, "train", "train")
    with pytest.raises(ValueError, match="3 rows"):
        batch.score = torch.zeros(3)


def test_wrapping_shares_and_needs_a_field():
    x = torch.zeros(4, 2)
    assert ag.Batch(Point, x=x).x is x
    assert len(ag.Batch(ag.DFRow, items=["a"], self=["b"])) == 1
    with pytest.raises(ValueError, match="needs a field"):
        ag.Batch(Point)


def test_calling_a_subscripted_class_adds_no_field():
    assert ag.Batch[Point](points(1)).attribute_names() == ["x", "n"]
    assert ag.Graph[Point, Point](points(1), []) == ag.Graph(points(1), [])


def test_sparse_fields_can_be_selected():
    batch = ag.collate([Point((torch.eye(2) * i).to_sparse()) for i in range(3)])
    assert batch[[2]].x.to_dense().tolist() == [[[2, 0], [0, 2]]]


def test_a_slice_is_a_copy():
    batch = ag.collate(points(3))
    batch[0:2].x.zero_()
    assert list(batch) == points(3)


def test_batch_methods_beat_our_own_and_lose_to_fields():
    class Loud(ag.Batchable):
        x: int

        def batch_to(self, device):
            return f"{len(self)} to {device}"

        def batch_x(self):
            return "method"

    batch = ag.collate([Loud(1)])
    assert (batch.to("meta"), batch.x.tolist()) == ("1 to meta", [1])
    assert ag.collate([ag.DFRow(inner=Loud(1))]).to("cpu").inner == "1 to cpu"
    assert ag.collate(points(2)).count(extra=1) == 3
    assert "count" in dir(ag.collate(points(2)))


def test_a_field_may_have_the_name_of_a_method():
    batch = ag.collate([ag.DFRow(to="ann", items=1), ag.DFRow(to="bob", items=2)])
    assert (batch.to, batch[1].to, batch[[1]].items.tolist()) == (["ann", "bob"], "bob", [2])


def test_own_collation_and_lookup():
    items = sentences()
    batch = ag.collate(items)
    assert batch.words[0].tolist() == [30, 31, 32, 10, 20, 21]
    assert list(batch) == items
    assert list(batch[[2, 0]]) == [items[2], items[0]]
    assert len(batch[0:0]) == 0


def test_concatenated_rows_are_never_looked_up_by_guess():
    class Joined(ag.Batchable):
        x: torch.Tensor
        collate_x = staticmethod(torch.cat)

    batch = ag.collate([Joined(torch.zeros(2)), Joined(torch.ones(1))])
    with pytest.raises(NotImplementedError, match="index_x"):
        _ = batch[1].x


def rich_item(rng):
    def floats(*shape):
        return torch.tensor(rng.random(shape))

    return ag.DFRow(
        tensor=floats(2, 3),
        text=str(rng.integers(99)),
        listed=[floats(1), "x", (floats(2), None)],
        pair=Pair(floats(1), {"a": {"b": floats(2)}}),
        point=Point(floats(2), torch.tensor(int(rng.integers(9)))),
        ragged=ag.NoStackTensor(floats(int(rng.integers(4)))),
        codes=ag.CategoricalTensor(torch.tensor(rng.integers(3, size=2)), (3, 4)),
        unsigned=torch.tensor(rng.integers(9, size=2).astype(np.uint32)),
        sentence=sentences()[rng.integers(3)],
        graph=random_molecule(rng),
    )


@pytest.mark.parametrize("seed", range(5))
def test_any_selection_equals_picking_from_the_list(seed):
    rng = np.random.default_rng(seed)
    items = [rich_item(rng) for _ in range(8)]
    batch = ag.collate(items)
    assert list(batch) == list(ag.Batch(items)) == items
    drawn, mask = rng.integers(-8, 8, 11), rng.random(8) < 0.5
    for index in (slice(2, 7), slice(None, None, -3), slice(4, 4), drawn, drawn.tolist(), mask):
        assert list(batch[index]) == [items[i] for i in np.arange(8)[index]]
    assert list(ag.collate(list(batch))) == items
    assert list(batch.to("cpu")) == items


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_everything_pickles_and_copies(clone):
    items = [rich_item(np.random.default_rng(seed)) for seed in range(3)]
    assert list(clone(ag.collate(items))) == items
    for item in items:
        del item.unsigned  # outside a batch, torch's own pickling applies and fails on these
    batch = ag.collate(items)
    assert clone(items) == items
    assert clone(batch[1]) == items[1]
    assert clone(batch.graph[2]).edges == items[2].graph.edges
    assert list(clone(ag.collate(items, lazy=True).to("cpu"))) == items
    assert type(clone(items[0].ragged)) is ag.NoStackTensor
    clone(batch).tensor.zero_()
    assert list(batch) == items


def test_lazy_batch():
    items = points(3)
    lazy = ag.collate(items, lazy=True)
    assert (repr(lazy), len(lazy), lazy.count(), lazy[1:]) == ("LazyBatch", 3, 3, items[1:])
    assert lazy[1] is items[1]
    assert lazy.doubled[2].tolist() == [4, 5]
    items[0].n = 7
    assert lazy["n"].tolist() == [7, 1, 2]
    with pytest.raises(AttributeError, match="no attribute 'y'"):
        _ = lazy.y
    nested = ag.collate([ag.DFRow(point=item) for item in items], lazy=True)
    assert isinstance(nested.point, ag.LazyBatch)
    assert nested.to("meta").point.n.is_meta
