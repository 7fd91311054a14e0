import dataclasses
import pickle

import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGData, TemporalSplit
from arrowgraph.data.split import TGBSplit
from tests.core import plain
from tests.support import peer

EDGES = [(0, 1, 5), (1, 2, 1), (2, 3, 9), (0, 3, 5)]


def full_data():
    return plain.data_of(
        EDGES,
        [(1, 5), (4, 0)],
        [(2, 5)],
        static_node_x=torch.arange(12.0).reshape(6, 2),
        edge_type=torch.tensor([0, 2, 1, 0], dtype=torch.int32),
        node_type=torch.tensor([0, 1, 0, 1, 1, 0], dtype=torch.int32),
    )


def fields_of(data):
    return plain.plain({each.name: getattr(data, each.name) for each in dataclasses.fields(data)})


def test_one_timeline_with_ties_by_kind():
    data = full_data()
    assert data.time.tolist() == [0, 1, 5, 5, 5, 5, 9]
    masks = data.edge_mask, data.node_x_mask, data.node_y_mask
    assert [mask.tolist() for mask in masks] == [[1, 2, 3, 6], [0, 4], [5]]
    assert data.edge_x[:, 0].tolist() == [1, 0, 3, 2]
    assert (data.edge_index.dtype, data.edge_mask.dtype, data.num_nodes) == (
        torch.int32,
        torch.int32,
        5,
    )
    assert ag.DGraph(data).node_ids(1).tolist() == [1, 3, 4]
    assert ag.DGraph(data).node_features([[5, -1]]).tolist() == [[[10, 11], [0, 0]]]


def test_copies_are_equal_and_independent():
    data = full_data()
    expected = fields_of(data)
    for copy in (data.clone(), pickle.loads(pickle.dumps(data)), data.discretize("s")):
        assert fields_of(copy) == expected
        copy.edge_x += 1
        copy.static_node_x.zero_()
        assert ag.DGraph(copy).edge_x[0].item() == 2
    assert fields_of(data) == expected


def test_changes_reach_later_graphs_and_splits_only():
    data = full_data()
    before, parts = ag.DGraph(data), data.split(TemporalSplit(5, 9))
    data.edge_x.mul_(10)
    data.static_node_x = torch.ones(5, 7)
    assert before.edge_x[0].item() == parts[0].edge_x[0].item() == 1
    test = ag.DGraph(data.split(TemporalSplit(5, 9))[2])
    assert (test.edge_x.item(), test.static_node_x_dim, before.static_node_x_dim) == (20, 7, 2)
    data.static_node_x = torch.ones(2, 7)
    with pytest.raises(ValueError, match="needs one for each id up to 4"):
        ag.DGraph(data)


@pytest.mark.parametrize("origin", ["raw", "part", "loaded"])
@pytest.mark.parametrize("alias", [torch.Tensor.numpy, lambda tensor: tensor.data])
def test_writes_that_torch_does_not_count_reach_later_graphs(origin, alias, tmp_path):
    edges = [(time % 7, time % 5, time) for time in range(99)]
    data = plain.data_of(edges, static_node_x=torch.zeros(50, 1))
    if origin == "loaded":
        data.save(tmp_path / "graph")
        data = DGData.load(tmp_path / "graph")
    data = data.split()[0] if origin == "part" else data
    aliases = [alias(each) for each in (data.edge_x, data.edge_index, data.static_node_x)]
    before = ag.DGraph(data)
    aliases[2][3] = 8
    assert ag.DGraph(data).node_features([3]).item() == 8
    aliases[0][40] = -1
    assert ag.DGraph(data).edge_x[40].item() == -1
    aliases[1][0, 0] = 20
    assert data.num_nodes == 21
    assert ag.DGraph(data.split()[0]).edge_src[0].item() == 20
    assert (before.edge_x[40].item(), before.edge_src[0].item()) == (40, 0)


def test_a_part_keeps_its_history_until_its_events_change():
    test = full_data().split(TemporalSplit(5, 9))[2]
    assert (test.time.tolist(), test.edge_mask.tolist(), test.node_x_mask) == ([9], [0], None)
    test.static_node_x = torch.zeros(9, 1)
    for each in (test, test.clone(), pickle.loads(pickle.dumps(test))):
        assert ag.DGraph(each).neighbors([2], 9, 1).nbr_nids[0].item() == 1
        assert each.static_node_x.shape == (9, 1)
    test.edge_x = torch.ones(1, 4)
    assert ag.DGraph(test).neighbors([2], 9, 1).nbr_nids[0].item() == -1


def test_save_and_load(tmp_path):
    data = full_data()
    data._split_strategy = TGBSplit({"train": (0, 4), "val": (5, 8), "test": (9, 9)})
    data.save(tmp_path / "graph")
    loaded = DGData.load(tmp_path / "graph")
    assert not (tmp_path / "graph" / ".index").exists()
    assert fields_of(loaded) == fields_of(data)
    assert list(map(fields_of, loaded.split())) == list(map(fields_of, data.split()))
    assert [part.num_events for part in ag.open(tmp_path / "graph").graph().split()] == [2, 4, 1]
    with pytest.raises(ValueError, match="official split"):
        loaded.split(TemporalSplit(1, 2))
    with pytest.raises(FileExistsError):
        data.save(tmp_path / "graph")

    loaded = DGData.load(tmp_path / "graph")
    loaded.static_node_x = torch.ones(5, 3)
    test = ag.DGraph(loaded.split()[2])
    assert (
        test.static_node_x.shape == (5, 3)
        and test._engine.store.snapshot.path == tmp_path / "graph"
    )
    loaded.split()[1].save(tmp_path / "part")
    assert ag.DGraph(DGData.load(tmp_path / "part")).edge_time.tolist() == [5, 5]


def test_discretize():
    edges = [(0, 1, -1), (0, 1, 0), (1, 0, 3), (0, 1, 59), (0, 1, 60)]
    data = plain.data_of(edges, [(0, 1), (0, 2), (1, 3)]).discretize("m")
    graph = ag.DGraph(data)
    assert (graph.edge_time.tolist(), graph.edge_x[:, 0].tolist()) == ([-1, 0, 0, 1], [0, 1, 2, 4])
    assert data.node_x[:, 0].tolist() == [0, 2]
    for arguments, error in [
        (("s",), ag.InvalidDiscretizationError),
        (("r",), ag.EventOrderedConversionError),
        (("h", "mean"), ValueError),
    ]:
        with pytest.raises(error):
            data.discretize(*arguments)


def test_csv_and_pandas_give_the_same(tmp_path):
    pandas = peer("pandas")
    (tmp_path / "e.csv").write_text("u,v,t,a,b,k\n0,1,9007199254740993,0.5,1,1\n1, 2,3,2,3,0\n")
    (tmp_path / "x.csv").write_text("n,t,a\n2,4,7\n")
    (tmp_path / "s.csv").write_text("a,k\n1,0\n2,1\n3,0\n")
    files = [tmp_path / name for name in ("e.csv", "x.csv", "x.csv", "s.csv")]

    def build(constructor, sources, edge_x):
        edges, node_x, node_y, static = sources
        nodes = (node_x, "n", "t", ["a"], node_y, "n", "t", ["a"], static, ["a"])
        return constructor(edges, "u", "v", "t", edge_x, *nodes, "s", "k", "k")

    data = build(DGData.from_csv, files, ["a", "b"])
    assert (data.time.tolist(), data.edge_x.tolist()) == ([3, 4, 4, 2**53 + 1], [[2, 3], [0.5, 1]])
    assert (data.edge_type.tolist(), data.node_type.tolist()) == ([0, 1], [0, 1, 0])
    frames = [pandas.read_csv(file) for file in files]
    frames[0]["both"] = [[0.5, 1], [2, 3]]
    assert fields_of(build(DGData.from_pandas, frames, "both")) == fields_of(data)

    with pytest.raises(ValueError, match="Column 'a' of .*e.csv must hold integers"):
        DGData.from_csv(files[0], "u", "v", "a")
    with pytest.raises(ValueError, match="Column 'a' of edge_df must hold integers"):
        DGData.from_pandas(frames[0], "u", "v", "a")
    with pytest.raises(ValueError, match="no column 'w'"):
        DGData.from_csv(files[0], "u", "w", "t")
    with pytest.raises(ValueError, match="needs node_x_nids_col"):
        DGData.from_csv(files[0], "u", "v", "t", node_x_file_path=files[1])
    with pytest.raises(ag.NotFoundError):
        DGData.from_csv(tmp_path / "none.csv", "u", "v", "t")


ONE, NONE = torch.tensor([1]), torch.empty(0, dtype=torch.int64)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"edge_time": [1]}, TypeError),
        ({"edge_time": torch.tensor([1.5])}, TypeError),
        ({"edge_index": torch.tensor([[0.0, 1.0]])}, TypeError),
        ({"edge_type": torch.tensor([0.5])}, TypeError),
        ({"edge_index": torch.tensor([0, 1])}, ValueError),
        ({"edge_x": torch.ones(2, 1)}, ValueError),
        ({"edge_x": torch.tensor([[torch.nan]])}, ValueError),
        ({"node_x_time": NONE, "node_x_nids": NONE}, ValueError),
        ({"node_x_time": ONE}, ValueError),
        ({"node_x_nids": ONE}, ValueError),
        ({"node_type": ONE}, ValueError),
        ({"node_y_time": ONE, "node_y_nids": ONE + 1}, ag.InvalidNodeIDError),
        ({"edge_time": NONE, "edge_index": NONE.reshape(0, 2)}, ag.EmptyGraphError),
    ],
)
def test_bad_input(arguments, error):
    with pytest.raises(error) as caught:
        DGData.from_raw(**{"edge_time": ONE, "edge_index": torch.tensor([[0, 1]]), **arguments})
    assert isinstance(caught.value, ag.ArrowGraphError)


def test_float64_is_narrowed_with_a_warning():
    with pytest.warns(UserWarning, match="float32"):
        assert plain.data_of(EDGES, edge_x=torch.ones(4, 1).double()).edge_x.dtype == torch.float32
