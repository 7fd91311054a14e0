"""The inputs on which Terrace goes wrong, each with the right answer."""

from collections import namedtuple

import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph.batching import view as view_module
from tests.batching.items import Bond, Molecule, Point, points, random_molecule, sentences


def batch_of(*values):
    return ag.collate([ag.DFRow(field=value) for value in values])


def test_w1_a_list_field_comes_back_as_that_items_list():
    batch = batch_of([1, 2, 3], [4, 5, 6])
    assert [each.tolist() for each in batch.field] == [[1, 4], [2, 5], [3, 6]]
    assert batch[1].field == [4, 5, 6]
    assert ag.Batch(ag.DFRow, **batch.to("cpu").asdict())[1].field == [4, 5, 6]


@pytest.mark.parametrize(
    "values",
    [([1], [2, 3]), ([2, 3], [1]), ({"a": 1}, {"a": 1, "b": 2}), ({"a": 1}, {"b": 2})],
)
def test_w2_unequal_lists_and_dicts_are_refused(values):
    with pytest.raises(ValueError, match="In 'field'.*item 1"):
        batch_of(*values)


def test_w3_length_does_not_depend_on_the_first_field():
    assert len(batch_of((1, 2, 3), (4, 5, 6)).to("cpu")) == 2
    batch = ag.collate(sentences()[:2])
    assert len(batch.to("cpu")) == len(ag.Batch(batch.item_type(), **batch.asdict())) == 2


@pytest.mark.parametrize("place", [0, 1])
def test_w4_a_field_that_one_item_lacks_is_refused(place):
    items = points(2)
    items[place].extra = 1
    with pytest.raises(ValueError, match="extra"):
        ag.collate(items)


def test_w5_nested_dicts_and_named_tuples():
    assert batch_of({"a": {"b": 1}}, {"a": {"b": 2}})[1].field == {"a": {"b": 2}}
    Pair = namedtuple("Pair", "left right")
    batch = batch_of(Pair(1, "a"), Pair(2, "b"))
    assert (batch.field.left.tolist(), batch[1].field.right) == ([1, 2], "b")


def test_w6_empty_batches_and_index_arrays():
    batch = ag.collate(points(3))
    assert (len(batch[0:0]), batch[0:0].x.shape, len(batch[[]])) == (0, (0, 2), 0)
    for index in ([2, 0], torch.tensor([2, 0]), np.array([2, 0], np.uint8)):
        assert batch[index].n.tolist() == [2, 0]
    assert batch[np.int64(1)].n == batch[torch.tensor(1)].n == 1
    assert (len(ag.collate([])), list(ag.collate([]))) == (0, [])


def test_w7_a_view_has_the_class_attributes():
    view = ag.collate(points(2))[1]
    assert view.doubled.tolist() == [2, 3]
    assert (view.SCALE, view.origin(), view.kind()) == (10, "origin", "Point")


def test_w8_wrapped_fields_must_agree_in_length():
    with pytest.raises(ValueError, match="'q' has 5 rows, but the batch has 2"):
        ag.Batch(Point, x=torch.zeros(2), q=torch.zeros(5))


def test_w9_to_takes_torchs_arguments_and_casts_only_floats():
    batch = ag.collate(points(2))
    assert batch.to("meta", non_blocking=True).n.is_meta
    half = batch.to(torch.float16)
    assert (half.x.dtype, half.n.dtype, batch.x.dtype) == (torch.half, torch.int64, torch.float32)
    assert list(batch.pin_memory()) == points(2)


def test_w10_a_lazy_batch_acts_as_an_eager_one():
    lazy, eager = ag.collate(sentences(), lazy=True), ag.collate(sentences())
    torch.testing.assert_close(lazy.asdict(), eager.asdict())
    assert lazy.item_type() is eager.item_type()
    assert lazy.to("meta").label.is_meta and lazy.to("meta")[0].words.is_meta
    assert not lazy.label.is_meta


def test_w11_empty_graphs_work_and_surplus_edata_is_refused():
    bonds = [Bond(torch.ones(1))]
    full = ag.Graph(points(2), [(0, 1)], bonds)
    batch = ag.collate([ag.Graph([], []), ag.Graph(points(1), [], []), full])
    assert (batch.edges, len(batch.ndata), len(batch.edata)) == ([(1, 2), (2, 1)], 3, 2)
    assert (len(batch[0].ndata), batch[1].edges) == (0, [])
    with pytest.raises(ValueError, match="edata has 2 items, but 1"):
        ag.Graph(points(2), [(0, 1)], bonds * 2)


def test_w12_assigned_node_data_is_kept():
    graph = ag.Graph(points(2), [(0, 1)])
    graph.ndata.x = torch.ones(2, 5)
    batch = ag.collate([graph, graph])
    assert batch.ndata.x.shape == (4, 5)
    batch.ndata.x = torch.arange(4)
    assert batch[1].ndata.x.tolist() == [2, 3]
    with pytest.raises(ValueError, match="3 rows"):
        graph.ndata.x = torch.ones(3)


def test_w13_categorical_node_data_and_scalars():
    nodes = [ag.DFRow(kind=ag.CategoricalTensor(torch.tensor(i), 3)) for i in (2, 0)]
    graph = ag.Graph(nodes, [(0, 1)])
    kinds = ag.collate([graph, graph]).ndata.kind
    assert (kinds.tensor.tolist(), set(kinds.num_classes)) == ([2, 0, 2, 0], {3})
    assert (graph.ndata[0].kind.tensor, graph.ndata[0].kind.num_classes) == (2, (3,))


def test_w14_graph_views_keep_their_class_and_move():
    rng = np.random.default_rng(0)
    batch = ag.collate([random_molecule(rng) for _ in range(3)])
    assert ag.collate([batch[2], batch[0]]).item_type() is Molecule
    assert batch[0].to("meta").ndata.position.is_meta


def test_w15_slices_and_graph_views_visit_no_item(monkeypatch):
    rng = np.random.default_rng(0)
    batch, graphs = ag.collate(points(50)), ag.collate([random_molecule(rng) for _ in range(50)])
    made = []
    construct = view_module.BatchView.__init__
    monkeypatch.setattr(
        view_module.BatchView, "__init__", lambda *args: made.append(construct(*args))
    )
    assert len(batch[5:45]) == len(graphs[5:45]) == 40
    assert graphs[0].ndata.position.data_ptr() == graphs.ndata.position.data_ptr()
    assert len(made) == 1
