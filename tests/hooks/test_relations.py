"""The neighbour hooks on tables with foreign keys: edge types, and hops that equal times empty."""

import warnings

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph import hooks
from arrowgraph.data import DGDataLoader, NodeLoader
from tests.hooks.small_graphs import graph_of, random_edges


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    numbers = np.arange(40)
    orders = {"no": numbers, "buyer": numbers % 7, "item": numbers % 5, "at": numbers}
    links = {"buyer": "customer", "item": "product"}
    tables = [
        ag.Nodes(pa.table({"no": numbers[:7]}), key="no", node_type="customer"),
        ag.Nodes(pa.table({"no": numbers[:5]}), key="no", node_type="product"),
        ag.Nodes(pa.table(orders), key="no", node_type="order", created_at="at", links=links),
    ]
    folder = tmp_path_factory.mktemp("shop") / "graph"
    return ag.convert(tables, folder, time_unit="s", binary=False, progress=False)


@pytest.mark.parametrize("way", [{"reads": "mapped"}, {"reads": "planned"}, {"engine": "sql"}])
def test_samples_carry_each_edges_type(shop, way):
    by_eid = shop.sql("SELECT type FROM edges ORDER BY eid").fetchall()
    types, dg = torch.tensor([*(type for (type,) in by_eid), -1]), shop.graph(**way)
    for sampler in (hooks.RecencyNeighborHook, hooks.NeighborSamplerHook):
        chosen = [
            sampler(num_nbrs=[3, 2], return_types=True, id="a"),
            hooks.SubgraphHook(neighbors_id="a"),
        ]
        for batch in NodeLoader(dg, dg.node_ids("order"), 9, hooks=chosen, epoch=0):
            for found, eids in zip(batch.nbr_edge_type_a, batch.nbr_eids_a, strict=True):
                assert torch.equal(found, types[eids]) and (found >= 0).any()
            assert torch.equal(batch.subgraph.edata.edge_type, types[batch.subgraph.edata.e_id])
    found = dg.neighbors(dg.node_ids("customer"), num_nbrs=20, return_types=True)
    assert torch.equal(found.nbr_edge_type[0], types[found.nbr_eids[0]])
    assert dg.neighbors([0]).nbr_edge_type is None


def test_a_hop_that_equal_times_empty_is_reported_once(shop):
    dg = shop.graph()
    for hook in (hooks.RecencyNeighborHook(num_nbrs=[4, 2]), hooks.NeighborSamplerHook([4, 2])):
        loader = NodeLoader(dg, dg.node_ids("customer"), 2, hooks=[hook], epoch=0)
        with pytest.warns(UserWarning, match="Hop 2 of .* is empty.*SubgraphSamplerHook") as seen:
            batches = [*loader, *loader]
        assert len(seen) == 1 and all((each.nbr_eids[1] < 0).all() for each in batches)


def test_other_empty_hops_are_not(shop):
    dg = shop.graph()
    dead_ends = hooks.RecencyNeighborHook(
        num_nbrs=[4, 2], edge_types=["f2p_buyer", "rev_f2p_buyer"]
    )
    usual = hooks.RecencyNeighborHook(num_nbrs=[4, 2])
    with warnings.catch_warnings(action="error"):
        batches = list(NodeLoader(dg, dg.node_ids("customer"), 2, hooks=[dead_ends]))
        list(DGDataLoader(graph_of(random_edges(0)), 10, hooks=[usual]))
    assert all((each.nbr_eids[1] < 0).all() for each in batches)
