import subprocess
import sys

import numpy as np
import pytest
import torch

import arrowgraph as ag
from tests.batching.items import Atom, Bond, Molecule, Point, points, random_molecule
from tests.support import peer


def molecules(seed, count=6):
    rng = np.random.default_rng(seed)
    return [random_molecule(rng) for _ in range(count)]


def test_each_undirected_edge_is_followed_by_its_reverse():
    bonds = [Bond(torch.tensor([1.0])), Bond(torch.tensor([2.0]))]
    graph = ag.Graph(points(3), [(0, 1), (2, 2)], bonds)
    assert graph.edges == [(0, 1), (1, 0), (2, 2), (2, 2)]
    assert graph.edata.order.flatten().tolist() == [1, 1, 2, 2]
    directed = ag.Graph(points(3), [(0, 1), (2, 2)], directed=True)
    assert (directed.edges, directed.edata) == ([(0, 1), (2, 2)], None)


@pytest.mark.parametrize("edges", [[(0, 2)], [(-1, 0)], [(0.5, 1)], [(0, 1, 1)], [(0, 1), (1,)]])
def test_bad_edges_are_refused(edges):
    with pytest.raises(ag.ArgumentError, match="[Ee]dge"):
        ag.Graph(points(2), edges)


def test_node_fields_must_be_tensors():
    with pytest.raises(NotImplementedError, match="nodes.name"):
        ag.Graph([ag.DFRow(name="a")], [])


def test_replacing_parts_is_checked():
    graph = ag.Graph(points(2), [(0, 1)])
    batch = ag.collate([graph, graph])
    batch.ndata = ag.Batch(ag.DFRow, h=torch.arange(4))
    assert batch[1].ndata.h.tolist() == [2, 3]
    for each in (graph, batch):
        with pytest.raises(ValueError, match="ndata has 3 items"):
            each.ndata = points(3)
        with pytest.raises(NotImplementedError, match="fixed"):
            each.edge_index = torch.zeros(2, 0)


def test_graphs_with_and_without_edata_do_not_mix():
    bare = ag.Graph(points(2), [(0, 1)])
    with pytest.raises(ValueError, match="Graph 1 has edges without edata"):
        ag.collate([ag.Graph(points(2), [(0, 1)], [Bond(torch.ones(1))]), bare])


@pytest.mark.parametrize("seed", range(5))
def test_a_batch_is_the_disjoint_union(seed):
    graphs = molecules(seed)
    batch = ag.collate(graphs)
    edges, atoms, owners = [], [], []
    for number, graph in enumerate(graphs):
        assert batch.node_slices[number] == slice(len(atoms), len(atoms) + graph.num_nodes)
        assert batch.edge_slices[number] == slice(len(edges), len(edges) + graph.num_edges)
        edges += [(src + len(atoms), dst + len(atoms)) for src, dst in graph.edges]
        atoms += graph.ndata
        owners += [number] * graph.num_nodes
    assert (batch.edges, list(batch.ndata), batch.batch.tolist()) == (edges, atoms, owners)
    assert (len(batch), batch.item_type(), batch.energy.shape) == (6, Molecule, (6, 2))
    assert batch.sizes() == [graph.num_nodes for graph in graphs]
    assert list(batch) == graphs and batch[-1] == graphs[-1]
    assert list(batch[[4, 1, 4]]) == [graphs[4], graphs[1], graphs[4]]
    assert batch.to("meta").edge_index.is_meta and graphs[0].to("meta").ndata.point.x.is_meta


def test_titles():
    batch = ag.collate(molecules(0))
    titles = [repr(each).partition("\n")[0] for each in (molecules(0)[0], batch, batch[0])]
    assert titles == ["Graph(", "GraphBatch(", "GraphBatchView("]


def test_graphs_need_neither_dgl_nor_pyg():
    script = """
import sys
sys.modules["dgl"] = sys.modules["torch_geometric"] = None
import arrowgraph as ag
batch = ag.collate([ag.Graph([ag.DFRow(x=1), ag.DFRow(x=2)], [(0, 1)])] * 2)
print(batch.edges)
for convert in (batch.dgl, batch.pyg):
    try:
        convert()
    except ImportError as error:
        print(str(error).rpartition(": ")[2])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert printed == [
        "[(0, 1), (1, 0), (2, 3), (3, 2)]",
        "pip install dgl==1.1.3 packaging",
        "pip install torch_geometric",
    ]


def test_dgl_gets_what_its_own_batching_gives():
    dgl = peer("dgl")
    graphs = molecules(1)
    ours, theirs = ag.collate(graphs).dgl(), dgl.batch([graph.dgl() for graph in graphs])
    assert (ours.idtype, set(ours.ndata)) == (torch.int32, {"position", "point/x", "point/n"})
    for read in (
        lambda graph: (graph.edges(), graph.batch_num_nodes(), graph.batch_num_edges()),
        lambda graph: (dict(graph.ndata), dict(graph.edata)),
    ):
        torch.testing.assert_close(read(ours), read(theirs))
    assert list(zip(*(ends.tolist() for ends in dgl.unbatch(ours)[3].edges()), strict=True)) == (
        graphs[3].edges
    )
    assert ag.collate(graphs)[3].dgl().num_nodes() == graphs[3].num_nodes


@pytest.mark.parametrize("seed", range(4))
def test_pyg_gets_what_its_own_batching_gives(seed):
    pyg = peer("torch_geometric.data")
    graphs = molecules(seed)
    ours = ag.collate(graphs).pyg()
    theirs = pyg.Batch.from_data_list([graph.pyg() for graph in graphs])
    assert isinstance(ours, pyg.Batch) and ours.num_graphs == 6
    torch.testing.assert_close(ours.to_dict(), theirs.to_dict())
    for each, graph in zip(ours.to_data_list(), graphs, strict=True):
        torch.testing.assert_close(each.to_dict(), graph.pyg().to_dict())
    assert list(Molecule.from_pyg(theirs, Atom, Bond)) == graphs
    assert isinstance(ag.GraphBatch.from_pyg(theirs, Atom).ndata.point[0], ag.BatchView)


def test_from_pyg_sorts_attributes_and_shares_them():
    pyg = peer("torch_geometric.data")
    triangle = torch.tensor([[0, 1, 2], [1, 2, 0]])
    data = pyg.Data(torch.rand(3, 4), triangle, torch.rand(3, 2), torch.tensor([1]), name="a")
    graph = ag.Graph.from_pyg(data)
    assert graph.ndata.x is data.x and graph.edata.edge_attr is data.edge_attr
    assert (graph.edges, graph.y.tolist(), graph.name) == ([(0, 1), (1, 2), (2, 0)], [1], "a")
    assert graph.pyg().x is data.x and graph.pyg().validate()
    assert ag.GraphBatch.from_pyg(data).pyg().name == ["a"]
    with pytest.raises(ValueError, match="Point.n needs"):
        ag.Graph.from_pyg(data, Point)
    with pytest.raises(TypeError, match="to_homogeneous"):
        ag.Graph.from_pyg(pyg.HeteroData())


def test_a_name_on_both_nodes_and_edges_survives_pyg():
    peer("torch_geometric")
    graph = ag.Graph(points(2), [(0, 1)], points(1))
    assert {"x", "edge_x"} <= set(graph.pyg().keys())
    assert ag.Graph.from_pyg(graph.pyg(), Point, Point) == graph
