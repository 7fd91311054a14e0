import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGData, DGDataLoader, NodeLoader
from arrowgraph.hooks import (
    NegativeEdgeSamplerHook,
    NeighborSamplerHook,
    RecencyNeighborHook,
    SubgraphHook,
)
from tests.datasets import convert
from tests.support import peer

NODES = 12


def random_graph(seed, edges=60):
    rng = np.random.default_rng(seed)
    data = DGData.from_raw(
        edge_time=torch.tensor(np.sort(rng.integers(0, 30, edges))),
        edge_index=torch.tensor(rng.integers(0, NODES, (edges, 2)), dtype=torch.int32),
        edge_x=torch.tensor(rng.random((edges, 2)), dtype=torch.float32),
        static_node_x=torch.tensor(rng.random((NODES, 3)), dtype=torch.float32),
    )
    return ag.DGraph(data)


def plain_subgraph(batch, seed_rows):
    """Nodes in order of first appearance, and (neighbour, node, eid) edges, found row by row."""
    nodes = [batch.seed_nids[0][row].item() for row in seed_rows]
    edges, rows = [], seed_rows
    for targets, neighbors, eids in zip(
        batch.seed_nids, batch.nbr_nids, batch.nbr_eids, strict=True
    ):
        width = neighbors.shape[1]
        slots = [(row, place) for row in rows for place in range(width) if eids[row, place] >= 0]
        nodes += [neighbors[slot].item() for slot in slots]
        edges += [(neighbors[s].item(), targets[s[0]].item(), eids[s].item()) for s in slots]
        rows = [row * width + place for row, place in slots]
    return list(dict.fromkeys(nodes)), list(dict.fromkeys(edges))


def contents(graph):
    ids = graph.ndata.n_id
    edges = zip(*ids[graph.edge_index].tolist(), graph.edata.e_id.tolist(), strict=True)
    return ids.tolist(), list(edges)


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("sampler", [RecencyNeighborHook, NeighborSamplerHook])
@pytest.mark.parametrize("num_nbrs", [[3], [2, 3, 2]])
def test_it_equals_the_plain_walk(merge, sampler, num_nbrs):
    dg = random_graph(len(num_nbrs))
    hooks = [SubgraphHook(merge), sampler(num_nbrs=num_nbrs), NegativeEdgeSamplerHook()]
    edges = 0
    for batch in DGDataLoader(dg, 7, hooks=hooks):
        graph, seeds = batch.subgraph, batch.seed_nids[0]
        if merge:
            assert type(graph) is ag.Graph
            assert contents(graph) == plain_subgraph(batch, range(len(seeds)))
        else:
            assert list(map(contents, graph)) == [
                plain_subgraph(batch, [row]) for row in range(len(seeds))
            ]
        assert torch.equal(graph.ndata.n_id[batch.seed_index], seeds)
        assert torch.equal(graph.ndata.x, dg.static_node_x[graph.ndata.n_id])
        assert torch.equal(graph.edata.edge_attr, dg.edge_x[graph.edata.e_id])
        assert torch.equal(graph.edata.edge_time, dg.edge_time[graph.edata.e_id])
        edges += graph.num_edges
    assert edges > 100


@pytest.mark.parametrize("merge", [False, True])
def test_no_seeds_and_padded_seeds(merge):
    dg = random_graph(0)
    sampler = NeighborSamplerHook([2, 2], ["seeds"], [None], include_batch=True)
    for seeds in ([], [-1]):
        batch = dg.materialize()
        batch.seeds = torch.tensor(seeds, dtype=torch.int32)
        graph = SubgraphHook(merge)(dg, sampler(dg, batch)).subgraph
        assert (graph.ndata.n_id.tolist(), graph.edges) == (seeds, [])
        assert graph.ndata.x.tolist() == [[0, 0, 0]] * len(seeds)
        assert graph.edata.edge_attr.shape == (0, 2)


def test_ids_and_switches():
    hooks = [
        RecencyNeighborHook(num_nbrs=[2], id="near", features=False),
        SubgraphHook(node_features=False, neighbors_id="near", id="small"),
    ]
    batch = next(iter(NodeLoader(random_graph(0), [1, 2], 2, hooks=hooks)))
    assert batch.subgraph_small.ndata.attribute_names() == ["n_id", "node_type"]
    assert batch.subgraph_small.edata.attribute_names() == ["e_id", "edge_time"]
    assert batch.seed_index_small.tolist() == batch.subgraph_small.ptr[:-1].tolist()


def test_it_needs_a_neighbour_hook():
    with pytest.raises(ag.UnresolvableHookDependenciesError, match="nbr_"):
        next(iter(NodeLoader(random_graph(0), [1], hooks=[SubgraphHook()])))


@pytest.mark.parametrize("merge", [False, True])
def test_two_pyg_layers_give_the_whole_graphs_answer_if_nothing_is_left_out(merge, tmp_path):
    layer = peer("torch_geometric.nn").SAGEConv(3, 3)
    rng = np.random.default_rng(0)
    src, dst = rng.integers(0, NODES, (2, 15))
    x = torch.tensor(rng.random((NODES, 3)), dtype=torch.float32)
    sources = [
        ag.Nodes(pa.table({"k": range(NODES), "x": x.tolist()}), key="k", features=["x"]),
        ag.Edges(pa.table({"src": src, "dst": dst})),
    ]
    dg = convert(sources, tmp_path / "ds", binary=False).graph()
    both_ways = torch.tensor(np.hstack([[src, dst], np.array([dst, src])[:, src != dst]]))
    expected = layer(layer(x, both_ways), both_ways)

    hooks = [NeighborSamplerHook([30, 30]), SubgraphHook(merge)]
    for batch in NodeLoader(dg, dg.node_ids(), 5, shuffle=True, hooks=hooks):
        data = pickle.loads(pickle.dumps(batch)).subgraph.pyg()
        found = layer(layer(data.x, data.edge_index), data.edge_index)[batch.seed_index]
        torch.testing.assert_close(found, expected[batch.node_y_nids])
