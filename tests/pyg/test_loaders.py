"""PyG's loaders on a dataset: models, draws, queries, refusals, and every way to make a batch."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph.index import reads
from arrowgraph.pyg import LinkNeighborLoader, NeighborLoader
from tests.datasets import column, convert
from tests.hooks import shop
from tests.pyg import graphs
from tests.pyg.peer import plain_stores
from tests.support import peer

nn = peer("torch_geometric.nn")

LIKES, BUYER = ("customer", "likes", "product"), ("order", "f2p_buyer", "customer")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "ds"
    shop.write(folder)
    return shop.change(folder)


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    return convert(graphs.plain(0)[0], tmp_path_factory.mktemp("plain") / "ds", binary=False)


def listed(loader):
    return list(map(plain_stores, loader))


def customers(graph, counts=(3, 2), **options):
    options = {"batch_size": 4, "shuffle": True, "seed": 0, "time_attr": "time"} | options
    times = torch.arange(shop.CUSTOMERS) + 20
    return NeighborLoader(graph, counts, "customer", times, **options)


def likes(graph, **options):
    links = torch.arange(18).view(2, 9) % shop.PRODUCTS
    options = {"neg_sampling": "triplet", "time_attr": "time", "batch_size": 3, "seed": 0} | options
    return LinkNeighborLoader(graph, [2, 2], (LIKES, links), None, torch.arange(9) * 4, **options)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_to_hetero_and_hetero_conv_models_learn_on_the_batches(dataset):
    torch.manual_seed(0)
    loader = customers(dataset.graph(), batch_size=shop.CUSTOMERS, undirected=True, epoch=0)
    batch = next(iter(loader))
    assert batch.validate() and batch["customer"].batch_size == shop.CUSTOMERS
    convs = nn.HeteroConv({each: nn.SAGEConv((-1, -1), 1) for each in batch.edge_types})
    for model in (nn.to_hetero(nn.GraphSAGE(-1, 8, 2, 1), batch.metadata()), convs):
        losses, optimizer = [], None
        for _ in range(8):
            out = model(batch.x_dict, batch.edge_index_dict)["customer"][: shop.CUSTOMERS, 0]
            optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.005)
            optimizer.zero_grad()
            (loss := (out - batch["customer"].x[: shop.CUSTOMERS, 0]).square().mean()).backward()
            optimizer.step()
            losses.append(loss.item())
        assert losses[-1] < losses[0] * 0.9


def test_a_model_that_trims_its_layers_gives_the_same_for_the_seeds(static):
    batch, model = (
        next(iter(NeighborLoader(static.graph(), [3, 3], batch_size=4))),
        nn.GraphSAGE(3, 4, 2),
    )
    counts = {"num_sampled_nodes_per_hop": batch.num_sampled_nodes}
    counts["num_sampled_edges_per_hop"] = batch.num_sampled_edges
    whole, trimmed = model(batch.x, batch.edge_index), model(batch.x, batch.edge_index, **counts)
    assert len(trimmed) < len(whole) and torch.allclose(whole[:4], trimmed[:4], atol=1e-5)


def test_positions_count_within_a_type_after_appends_and_deletes(dataset):
    graph, checked = dataset.graph(), 0
    batch = next(iter(customers(graph, [-1, -1], batch_size=shop.CUSTOMERS)))
    for name, store in batch.node_items():
        assert torch.equal(graph.node_ids(name)[store.n_id].long(), store.node_id)
    for (src, name, dst), store in batch.edge_items():
        edges = dataset.sql(
            "SELECT eid, src, dst FROM edges e JOIN nodes s ON s.id = src "
            "JOIN nodes d ON d.id = dst "
            "WHERE (s.type_name, e.type_name, d.type_name) = (?, ?, ?) ORDER BY eid",
            [src, name, dst],
        )
        ends = batch[src].node_id[store.edge_index[0]], batch[dst].node_id[store.edge_index[1]]
        found = torch.stack([store.edge_id, *ends], dim=1)
        assert torch.equal(torch.tensor(edges.fetchall())[store.e_id], found)
        checked += len(found) > 0
    assert checked >= 4


def test_nodes_edges_and_values_reach_the_seeds_time_and_no_further(dataset):
    graph, reached = dataset.graph(), Counter()
    for batch in customers(graph, [9, 9], undirected=True):
        times = {name: batch["customer"].seed_time[own.batch] for name, own in batch.node_items()}
        own = batch["customer"]
        assert torch.equal(
            own.x, graph.node_features(own.node_id, "customer", times=times["customer"] + 1)
        )
        ages = {"value": times["customer"] - (own.x[:, -1] - 0.5).clamp(min=0)}
        ages |= {name: times[name] - each for name, each in batch.time_dict.items()}
        for relation, each in batch.edge_time_dict.items():
            ages[relation[1]] = times[relation[2]][batch[relation].edge_index[1]] - each
        for name, age in ages.items():
            assert (age >= 0).all(), name
            reached[name] += int((age == 0).sum())
    assert reached["value"] and reached["order"] and reached["likes"]


def test_last_takes_the_newest_neighbours(dataset):
    every, last = (
        next(iter(customers(dataset.graph(), [k], shuffle=False, temporal_strategy="last")))
        for k in (-1, 2)
    )
    for seed in range(4):
        own = [sorted(each["order"].time[each["order"].batch == seed]) for each in (every, last)]
        assert own[1] == own[0][-2:] and len(own[0]) > 2


def test_a_query_gives_nodes_times_and_labels(dataset):
    query = """SELECT id, 10 + id AS time, id % 2 AS churned FROM nodes
               WHERE type_name = 'customer' ORDER BY id DESC"""
    batch = next(iter(NeighborLoader(dataset.graph(), [-1], query, batch_size=5)))
    own, ids = batch["customer"], torch.tensor(column(dataset, f"SELECT id FROM ({query})")[:5])
    assert torch.equal(own.node_id[:5], ids) and torch.equal(own.y, ids % 2)
    assert torch.equal(own.seed_time, 10 + ids) and own.input_id.tolist() == [0, 1, 2, 3, 4]
    assert (batch["order"].time <= own.seed_time[batch["order"].batch]).all()
    assert batch["order"].num_nodes


def test_without_time_attr_a_merged_batch_sees_up_to_the_views_end(dataset):
    view = dataset.graph().slice_time(None, 10)
    seeds = "customer", [0, 0, 1]
    batch = next(
        iter(NeighborLoader(view, [-1, -1], seeds, batch_size=3, transform=lambda b: [b]))
    )[0]
    own = batch["customer"]
    assert own.n_id[:3].tolist() == [0, 0, 1] and "batch" not in own
    assert len(own.n_id.unique()) == own.num_nodes - 1 and own.x.shape[1] == 1
    assert own.time[3:].max() < 10 and batch["order"].time.max() < 10


def test_replace_draws_each_place_independently(static):
    ends = torch.tensor(static.sql("SELECT dst, eid FROM edges").fetchall())
    hub = int(ends[:, 0].mode().values)
    eids = ends[ends[:, 0] == hub, 1].tolist()
    batch = next(iter(NeighborLoader(static.graph(), [6000], [hub], replace=True, seed=0)))
    pairs = Counter(map(tuple, batch.e_id.view(-1, 2).tolist()))
    mean = 3000 / len(eids) ** 2
    assert set(pairs) == {(a, b) for a in eids for b in eids}
    assert sum((count - mean) ** 2 / mean for count in pairs.values()) < 2 * len(pairs)


def test_negatives_are_even_among_the_nodes_that_exist(dataset):
    graph, count = dataset.graph(), 3000
    links, times = torch.zeros(2, count, dtype=torch.long), torch.full((count,), 9)
    options = {"neg_sampling_ratio": 1, "time_attr": "time", "batch_size": count, "seed": 0}
    [batch] = LinkNeighborLoader(graph, [], (BUYER, links), None, times, **options)
    assert batch[BUYER].edge_label.tolist() == [1] * count + [0] * count
    for name, rows in zip(BUYER[::2], batch[BUYER].edge_label_index[:, count:], strict=True):
        drawn = Counter(batch[name].node_id[rows].tolist())
        query = f"SELECT id FROM nodes WHERE type_name = '{name}' AND created_at <= 9"
        assert set(drawn) == set(column(dataset, query))
        mean = count / len(drawn)
        assert sum((each - mean) ** 2 / mean for each in drawn.values()) < 2 * len(drawn) + 15


def test_a_fraction_of_negatives_keeps_each_links_own_subgraph(static):
    links, negatives = torch.arange(8).view(2, 4), {"mode": "binary", "amount": 0.5}
    options = {"neg_sampling": negatives, "disjoint": True, "batch_size": 4}
    [batch] = LinkNeighborLoader(static.graph(), [2], links, **options)
    assert batch.batch[batch.edge_label_index].tolist() == [[0, 1, 2, 3, 0, 1]] * 2


@pytest.mark.parametrize("make", [customers, likes])
def test_every_way_to_make_a_batch_gives_the_same(dataset, make, monkeypatch):
    graph = dataset.graph()
    expected = listed(first := make(graph))
    assert len(expected) == len(first) and listed(first) != expected
    assert listed(make(graph, num_workers=1)) == listed(make(graph, prefetch=2)) == expected
    assert plain_stores(next(iter(make(dataset.graph(engine="sql"))))) == expected[0]
    stopped, resumed = make(graph), make(graph, seed=0)
    next(iter(stopped))
    resumed.load_state_dict(pickle.loads(pickle.dumps(stopped.state_dict())))
    assert listed(resumed) == expected[1:]
    shares = [next(iter(make(graph, rank=rank, world_size=2))) for rank in (0, 1)]
    for name in ("customer", "product", "order"):
        found = torch.cat([share[name].node_id for share in shares]).tolist()
        assert sorted(found) == sorted(expected[0][name]["node_id"][0])
    alone = listed(make(graph, batch_size=1))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert len(alone) > 8 and listed(make(graph, batch_size=1)) == alone
    monkeypatch.setattr(reads, "FEW", 8)
    assert listed(make(dataset.graph(reads="planned"))) == expected


def test_the_audit_knows_the_inclusive_bound(dataset):
    assert customers(dataset.graph()).audit(batches=1) == {}


def test_a_checkpoint_of_other_settings_is_refused(dataset):
    with pytest.raises(ag.ArgumentError, match="fanouts"):
        customers(dataset.graph()).load_state_dict(customers(dataset.graph(), [3]).state_dict())


@pytest.mark.parametrize("loader", [NeighborLoader, LinkNeighborLoader])
def test_what_is_not_supported_is_refused_by_name(static, loader):
    for name, value in {
        "subgraph_type": "induced",
        "directed": False,
        "weight_attr": "edge_weight",
        "transform_sampler_output": print,
        "neighbor_sampler": object(),
        "sampler": [0],
        "collate_fn": print,
        "hooks": [],
        "batchsize": 4,
    }.items():
        with pytest.raises((ag.UnsupportedError, ag.ArgumentTypeError), match=name):
            loader(static.graph(), [2], **{name: value})
    with pytest.raises(ag.ArgumentTypeError, match="pass ds.graph()"):
        loader(static, [2])
    with pytest.raises(ag.ArgumentError, match="no times"):
        loader(static.graph(), [2], time_attr="time")


def test_bad_inputs_say_what_is_wrong(dataset):
    graph, timed, links = dataset.graph(), {"time_attr": "time"}, (LIKES, np.zeros((2, 3), int))
    for loader, arguments, options, message in (
        (NeighborLoader, (), {}, "must name one"),
        (NeighborLoader, ("client",), {}, "no node type 'client'"),
        (NeighborLoader, (("product", [9]),), {}, "has 9, but its type has 9 nodes"),
        (NeighborLoader, (("product", [True]),), {}, "a mask of 1 nodes"),
        (NeighborLoader, ("SELECT id FROM nodes",), {}, "of one type"),
        (NeighborLoader, ("product",), timed, "needs input_time"),
        (NeighborLoader, ("product", [1] * 9), {}, "needs time_attr"),
        (NeighborLoader, ("product", [1]), timed, "9 input_nodes, but 1 input_time"),
        (NeighborLoader, ("order",), {"time_attr": "price"}, "not a time of this graph"),
        (NeighborLoader, ("order",), {"temporal_strategy": "recent"}, "'uniform' or 'last'"),
        (LinkNeighborLoader, (links[1],), {}, "must name a relation"),
        (LinkNeighborLoader, ((LIKES, [1, 2]),), {}, r"shape \[2, links\]"),
        (LinkNeighborLoader, (links, [1]), {}, "3 links, but edge_label"),
        (LinkNeighborLoader, (links,), timed, "needs edge_label_time"),
        (LinkNeighborLoader, (links, [1, 1, 1]), {"neg_sampling": "triplet"}, "no edge_label"),
        (LinkNeighborLoader, (links,), {"neg_sampling": ("triplet", 0.5)}, "whole amount"),
        (LinkNeighborLoader, (links,), {"neg_sampling": ("binary", 1, [1])}, "src_weight"),
    ):
        with pytest.raises(ag.ArrowGraphError, match=message):
            loader(graph, [2], *arguments, **options)
    with pytest.raises(ag.ArgumentError, match="no counts for .*follows"):
        NeighborLoader(graph, {LIKES: [2]}, "order")
