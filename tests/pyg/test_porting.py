"""What a PyG script or a warehouse query takes for granted, and must not get wrong in silence."""

import warnings
from datetime import datetime

import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import NodeLoader
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks import SubgraphSamplerHook
from arrowgraph.pyg import LinkNeighborLoader, NeighborLoader
from tests.support import peer

pyg = peer("torch_geometric.data")

APRIL = 1_711_929_600  # in seconds; the dataset counts microseconds


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    orders = {"id": [1, 2, 3, 4], "buyer": [1, 1, 2, 2], "item": [7, 8, 7, 8]}
    orders["at"] = [datetime(2024, month, 2) for month in (6, 2, 3, 5)]
    links = {"buyer": "customer", "item": "product"}
    tables = [
        ag.Nodes({"id": [1, 2, 3]}, key="id", node_type="customer"),
        ag.Nodes({"id": [7, 8]}, key="id", node_type="product"),
        ag.Nodes(orders, key="id", node_type="order", created_at="at", links=links),
    ]
    return ag.convert(tables, tmp_path_factory.mktemp("shop") / "ds", binary=False, progress=False)


def first(loader):
    return next(iter(loader))


def test_a_view_has_no_later_nodes_as_default_seeds_or_as_negatives(shop):
    past, bought = (
        shop.graph().slice_time(None, "2024-04-01"),
        ("customer", "rev_f2p_buyer", "order"),
    )
    seeds = first(NeighborLoader(past, [0], "order", batch_size=9))["order"]
    assert seeds.n_id.tolist() == seeds.input_id.tolist() == [1, 2]
    for times in ({}, {"edge_label_time": ["2025-01-01"] * 2, "time_attr": "time"}):
        links = LinkNeighborLoader(
            past, [0], bought, neg_sampling=("binary", 20), batch_size=2, **times
        )
        assert set(first(links)["order"].n_id.tolist()) == {1, 2}
    assert first(NeighborLoader(past, [0], ("order", [0])))["order"].n_id.tolist() == [0]
    assert len(NeighborLoader(shop.graph(), [0], "order")) == 4


def test_keys_from_a_types_view_are_not_taken_for_ids(shop):
    graph = shop.graph()
    for query in (
        "SELECT id FROM node.customer WHERE id = 1",
        "WITH b AS (FROM edge.f2p_buyer) SELECT buyer AS id, t AS time FROM b, range(2) r(t)",
        shop.sql("SELECT id FROM node.customer WHERE id = 1"),
    ):
        with pytest.raises(ArgumentError, match="your own keys and not the dataset's ids"):
            NodeLoader(graph, query)
    joined = """SELECT n.id, created_at FROM node.order o JOIN nodes n
        ON n.key = o.id AND type_name = 'order' WHERE o.id = 3"""
    seeds = first(NeighborLoader(graph, [0], joined, time_attr="time"))["order"]
    assert seeds.n_id.tolist() == [2] and "y" not in seeds
    with pytest.warns(UserWarning, match="pass input_time='day'"):
        NeighborLoader(graph, [0], "SELECT 0 AS id, DATE '2024-04-01' AS day")


def test_times_in_another_unit_bring_a_warning(shop):
    graph = shop.graph()
    for ask in (
        lambda time: NeighborLoader(graph, [1], ("customer", [0]), [time], time_attr="time"),
        lambda time: NodeLoader(graph, [0], times=time),
        lambda time: graph.node_features([0], times=time),
        lambda time: SubgraphSamplerHook([1]).sample(graph, [0], times=time),
    ):
        with pytest.warns(UserWarning, match="counted in seconds.*see nothing"):
            ask(APRIL)
        with pytest.warns(UserWarning, match="counted in nanoseconds.*the future too"):
            ask(APRIL * 10**9)
        with warnings.catch_warnings(action="error"):
            for time in (APRIL * 10**6, 0, 10**18, 2**62):
                ask(time)


def test_a_fan_out_for_either_name_of_a_link_follows_it(shop):
    def reached(counts, **options):
        subgraph, _ = SubgraphSamplerHook(counts, **options).sample(shop.graph(), [0], "2024-04-01")
        return shop.to_keys(subgraph.ndata.n_id).tolist()

    assert reached({"rev_f2p_buyer": [5, 0], "f2p_item": [0, 5]}) == [1, 2, 8]
    assert reached({"f2p_buyer": [5, 0], "rev_f2p_item": [0, 5]}) == [1, 2, 8]
    assert reached({"rev_f2p_buyer": [5], "f2p_buyer": [0]}) == [1]
    assert reached({"rev_f2p_buyer": [5]}, direction="in") == [1]


def test_labels_keep_their_shape_and_kind_and_an_empty_relation_is_named(tmp_path, capsys):
    data = pyg.HeteroData()
    labels = {"a": torch.arange(3)[:, None], "b": torch.rand(3, 1), "c": torch.arange(3)}
    labels["d"] = torch.rand(3)
    for name, y in labels.items():
        data[name].num_nodes, data[name].y = 3, y
    data["a", "to", "b"].edge_index = torch.tensor([[0], [1]])
    data["b", "to", "c"].edge_index = torch.empty(2, 0, dtype=torch.int64)
    graph = ag.convert(data, tmp_path / "ds", binary=False).graph()
    assert "('b', 'to', 'c') have no edges" in "".join(capsys.readouterr())
    for name, y in labels.items():
        found = first(NeighborLoader(graph, [0], name, batch_size=3, sampler=None))[name].y
        assert found.dtype == y.dtype and torch.equal(found, y)


def test_a_table_of_links_that_lacks_its_time_is_named_once(tmp_path, capsys):
    def orders(key):
        rows = {"id": [key], "buyer": [1], "at": [datetime(2024, 2, 1)]}
        return ag.Nodes(rows, key="id", node_type="order", links={"buyer": "customer"})

    joined = {"id": [1], "at": [datetime(2024, 1, 1)]}
    customers = ag.Nodes(joined, key="id", node_type="customer", created_at="at")
    ag.convert([customers, orders(1)], tmp_path / "ds", binary=False)
    assert "order has no created_at" in (said := "".join(capsys.readouterr()))
    assert "created_at='at'" in said
    ag.convert(orders(2), tmp_path / "ds", mode="append")
    assert "has no created_at" not in "".join(capsys.readouterr())
