"""`SubgraphSamplerHook` against its plain definition, and the same however a batch is made."""

import pickle
from collections import Counter
from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, NodeLoader
from arrowgraph.hooks import NegativeEdgeSamplerHook, SubgraphSamplerHook
from arrowgraph.index import reads
from tests.datasets import convert, random_edges
from tests.hooks import shop


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "ds"
    shop.write(folder)
    return {"changed": shop.change(folder), "fresh": ag.open(folder, version=1)}


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    edges = random_edges(150, nodes=20).drop_columns("time")
    edges = edges.append_column("type", pa.array(np.arange(150) % 2))
    folder = tmp_path_factory.mktemp("static") / "ds"
    return convert(ag.Edges(edges, features=["x"]), folder, binary=False)


def seeds_of(dataset, count, seed=0):
    rng, ids = np.random.default_rng(seed), dataset.graph().node_ids().numpy()
    hubs = ids[: shop.CUSTOMERS + shop.PRODUCTS]
    chosen = np.where(rng.random(count) < 0.7, rng.choice(hubs, count), rng.choice(ids, count))
    return chosen, rng.integers(shop.END + 2, size=count)


def values(graph):
    fields = graph.ndata.asdict() | graph.edata.asdict() | {"edges": graph.edge_index}
    return {name: each.tolist() for name, each in fields.items()}


def listed(loader):
    return [(values(batch.subgraph), batch.seed_index.tolist()) for batch in loader]


@pytest.mark.parametrize("version", ["fresh", "changed"])
def test_every_option_gives_what_the_plain_definition_allows(versions, version):
    dataset, edges = versions[version], 0
    plain, graph = shop.Plain(dataset), dataset.graph()
    cases = product(("both", "in", "out"), ("uniform", "recent"), ([-1, 1], [2, 3], [4, 0, 2]))
    for number, (direction, strategy, counts) in enumerate(cases):
        options = {"direction": direction, "inclusive": number % 2 == 0}
        options["lookback"] = 9 if number % 4 > 1 else None
        ids, times = seeds_of(dataset, 3, number)
        hook = SubgraphSamplerHook(counts, strategy=strategy, seed=number, **options)
        sampled, seed_index = hook.sample(graph, ids, times)
        assert sampled.ndata.n_id[seed_index].tolist() == ids.tolist()
        assert torch.equal(seed_index, sampled.ptr[:-1])
        for own, time in zip(sampled, times.tolist(), strict=True):
            edges += plain.check(own, [0], time, counts, strategy == "recent", **options)
    assert edges > 500


def test_equal_times_do_not_end_a_path(versions):
    dataset = versions["fresh"]
    hook = SubgraphSamplerHook({"f2p_buyer": [-1, 0], "rev_f2p_item": [0, -1]})
    sampled, _ = hook.sample(dataset.graph(), dataset.to_ids([0], type="customer"))
    query = "SELECT count(*), count(DISTINCT item) FROM nodes WHERE buyer = 0"
    [(orders, products)] = dataset.sql(query).fetchall()
    found = Counter(
        dataset._snapshot.meta.node_types[each] for each in sampled.ndata.node_type.tolist()
    )
    assert found == {"customer": 1, "order": orders, "product": products} and products > 1


def test_each_relation_has_its_own_fan_out(versions):
    dataset = versions["fresh"]
    counts = {
        "likes": [3, 1],
        "f2p_item": [2, 0],
        dataset._snapshot.meta.edge_types.index("follows"): [0, 2],
    }
    by_type = [
        counts.get(name, counts.get(at, [0, 0]))
        for at, name in enumerate(dataset._snapshot.meta.edge_types)
    ]
    hops = [lambda type, hop=hop: by_type[type][hop] for hop in (0, 1)]
    ids = dataset.to_ids([0, 1], type="product")
    for own in SubgraphSamplerHook(counts).sample(dataset.graph(), ids, 30)[0]:
        assert shop.Plain(dataset).check(own, [0], 30, hops) > 8
    hook = SubgraphSamplerHook({"likes": [1], ("product", "likes", "product"): [4]})
    types = hook.sample(dataset.graph(), ids[:1], 30)[0]
    found = Counter(types.ndata.node_type[types.edge_index[0]].tolist())
    assert {dataset._snapshot.meta.node_types[type]: n for type, n in found.items()} == {
        "customer": 1,
        "product": 4,
    }


def test_merging_shares_nodes_among_seeds_of_one_time_only(versions):
    dataset = versions["changed"]
    ids, _ = seeds_of(dataset, 8)
    ids[5] = ids[0]
    hook = SubgraphSamplerHook([2, 2], merge=True, seed=0)
    late, seed_index = hook.sample(dataset.graph(), ids, 35)
    assert isinstance(late, ag.Graph) and seed_index[5] == seed_index[0] == 0
    assert late.ndata.n_id[seed_index].tolist() == ids.tolist()
    assert shop.Plain(dataset).check(late, seed_index.tolist(), 35, [2, 2]) > 30
    early, _ = hook.sample(dataset.graph(), ids, 12)
    both, _ = hook.sample(dataset.graph(), np.tile(ids, 2), np.repeat([35, 12], 8))
    assert both.num_nodes == late.num_nodes + early.num_nodes
    assert sorted(both.edata.e_id) == sorted(torch.cat([late.edata.e_id, early.edata.e_id]))


@pytest.mark.parametrize("version", ["fresh", "changed"])
def test_no_node_edge_or_value_is_later_than_its_seed(versions, version):
    dataset = versions[version]
    plain, graph, reached = shop.Plain(dataset), dataset.graph(), Counter()
    for seed, inclusive in product(range(6), (False, True)):
        ids, times = seeds_of(dataset, 50, seed)
        strategy = "recent" if seed % 2 else "uniform"
        hook = SubgraphSamplerHook([3, 3, 2], strategy=strategy, inclusive=inclusive, seed=seed)
        sampled, seed_index = hook.sample(graph, ids, times)
        nodes, last = sampled.ndata, (times - 1 + inclusive)[sampled.batch]
        created = np.array([plain.created[id] or 0 for id in nodes.n_id.tolist()], float)
        created[[plain.created[id] is None for id in nodes.n_id.tolist()]] = -np.inf
        created[seed_index] = -np.inf  # a seed is the caller's choice
        stored = [plain.edges[eid]["time"] for eid in sampled.edata.e_id.tolist()]
        changed = np.where(nodes.x[:, -1] > 0, nodes.x[:, -1] - 0.5, -np.inf)  # its own time
        of_edges = last[sampled.edge_index[1]]
        for name, found, bound in (
            ("node", created, last),
            ("value", changed, last),
            ("edge", np.array([-np.inf if each is None else each for each in stored]), of_edges),
            ("edge_time", sampled.edata.edge_time.numpy(), of_edges),
        ):
            assert (found <= bound).all(), name
            reached[name, inclusive] += (found == bound).sum()
        assert torch.equal(nodes.x, graph.node_features(nodes.n_id, times=last + 1))
    assert min(reached.values()) > 0  # or a bound that is too early would pass


def test_edge_features_are_those_of_their_edges(versions):
    dataset = versions["changed"]
    edges = SubgraphSamplerHook([3, 3]).sample(dataset.graph(), *seeds_of(dataset, 9))[0].edata
    rows = shop.Plain(dataset).edges
    stars = [rows[eid]["stars"] or 0 for eid in edges.e_id.tolist()]
    assert edges.edge_attr[:, 0].tolist() == pytest.approx(stars) and any(stars)
    bare = SubgraphSamplerHook([3], features=False, node_features=False)
    sampled, _ = bare.sample(dataset.graph(), [0])
    assert set(values(sampled)) == {"n_id", "node_type", "e_id", "edge_type", "edge_time", "edges"}


def test_a_view_and_a_history_hide_edges_and_later_nodes(versions):
    dataset = versions["changed"]
    view = dataset.graph().where("eid % 3 > 0").slice_time(5, 12)
    plain, (ids, _) = shop.Plain(dataset, "eid % 3 > 0", end=12), seeds_of(dataset, 6)
    hook = SubgraphSamplerHook([-1, 2], seed=0)
    [batch] = NodeLoader(view, ids, 6, hooks=[hook], times=30)
    assert sum(plain.check(own, [0], 30, [-1, 2]) for own in batch.subgraph) > 50
    targets = dataset.graph().slice_time(30, 31).slice_events(None, None)
    batch = next(iter(DGDataLoader(targets, 3, hooks=[hook], history=view)))
    assert sum(plain.check(own, [0], 30, [-1, 2]) for own in batch.subgraph) > 10


def test_a_static_batch_does_not_see_its_own_edges(static):
    plain = shop.Plain(static)
    for merge, include_batch in product((False, True), repeat=2):
        hook = SubgraphSamplerHook([-1, 2], merge=merge, include_batch=include_batch)
        batch = next(iter(DGDataLoader(static.graph(), 5, hooks=[hook])))
        hidden = () if include_batch else batch.eid.tolist()
        seeds = torch.cat([batch.edge_src, batch.edge_dst])
        assert torch.equal(batch.subgraph.ndata.n_id[batch.seed_index], seeds)
        for own in [batch.subgraph] if merge else batch.subgraph:
            rows = batch.seed_index.tolist() if merge else [0]
            assert plain.check(own, rows, 0, [-1, 2], hidden=hidden)


def loaders(dataset, graph, **options):
    ids, times = seeds_of(dataset, 40)
    for number, strategy in enumerate(("uniform", "recent")):
        choices = {"strategy": strategy, "inclusive": not number, "lookback": 20 * number or None}
        hook = SubgraphSamplerHook([3, 2], merge=bool(number), seed=1, **choices)
        yield NodeLoader(graph, ids, 10, True, hooks=[hook], times=times, seed=0, **options)
    hooks = [NegativeEdgeSamplerHook(0, 10, seed=0), SubgraphSamplerHook([2, 2], seed=2)]
    yield DGDataLoader(graph.slice_time(20, 21), 12, hooks=hooks, **options)


def test_the_sql_engine_gives_the_same(versions, static):
    dataset = versions["changed"]
    both = (loaders(dataset, dataset.graph(engine=engine)) for engine in ("index", "sql"))
    for index, sql in zip(*both, strict=True):
        assert listed([next(iter(index))]) == listed([next(iter(sql))])
    index, sql = (
        next(iter(DGDataLoader(graph, 9, hooks=[SubgraphSamplerHook([2, 2], seed=0)])))
        for graph in (static.graph(), static.graph(engine="sql"))
    )
    assert listed([index]) == listed([sql])


@pytest.mark.parametrize("version", ["fresh", "changed"])
def test_planned_reads_give_the_same(versions, version, monkeypatch):
    dataset = versions[version]
    expected = list(map(listed, loaders(dataset, dataset.graph(reads="mapped"))))
    direct, read = [], reads._read
    monkeypatch.setattr(reads, "FEW", 8)
    monkeypatch.setattr(reads, "WINDOW_BYTES", 3000)
    monkeypatch.setattr(reads, "available_memory", lambda: 0)
    monkeypatch.setattr(reads.Reads, "span_bytes", lambda *_: 300_000)
    monkeypatch.setattr(reads, "_read", lambda *arguments: direct.append(1) or read(*arguments))
    assert list(map(listed, loaders(dataset, dataset.graph()))) == expected and direct


def test_workers_ranks_and_resuming_give_the_same(versions):
    dataset = versions["fresh"]

    def loader(**options):
        return next(loaders(dataset, dataset.graph(), **options))

    whole = list(first := loader())
    expected = listed(whole)
    assert listed(loader(num_workers=1)) == listed(loader(prefetch=2)) == expected
    assert listed(first) != expected  # the next epoch
    shares = zip(*(loader(rank=rank, world_size=3) for rank in range(3)), strict=True)
    for batch, own in zip(whole, shares, strict=True):
        graphs = [values(graph) for share in own for graph in share.subgraph]
        assert graphs == list(map(values, batch.subgraph))
    stopped, resumed = loader(), loader()
    next(iter(stopped))
    resumed.load_state_dict(pickle.loads(pickle.dumps(stopped.state_dict())))
    assert listed(resumed) == expected[1:]
    other = NodeLoader(dataset.graph(), [0], hooks=[SubgraphSamplerHook([3, 3])])
    with pytest.raises(ag.ArgumentError, match="num_nbrs"):
        NodeLoader(dataset.graph(), [0], hooks=[SubgraphSamplerHook([3, 2])]).load_state_dict(
            other.state_dict()
        )


def is_even(counts, cells):
    """A chi-squared test that fair draws fail about once in 100,000."""
    mean = sum(counts.values()) / cells
    statistic = sum((count - mean) ** 2 / mean for count in counts.values())
    return len(counts) == cells and abs(statistic - cells) < 6 * (2 * cells) ** 0.5


@pytest.mark.parametrize("relation", ["f2p_buyer", "follows", "likes"])
def test_every_subset_of_the_candidates_is_as_likely(versions, relation):
    dataset = versions["changed"]
    graph, customers = dataset.graph().slice_time(None, 30), np.arange(shop.CUSTOMERS)
    every, _ = SubgraphSamplerHook({relation: [-1]}).sample(graph, customers, 1000)
    [*_, (seed, size)] = (
        (seed, size)
        for seed, own in enumerate(every)
        if 5 <= (size := len(set(own.edata.e_id.tolist()))) == own.num_edges <= 14
    )
    # Past the view's end all times see the same, but draw apart.
    hook = SubgraphSamplerHook({relation: [2]}, node_features=False, seed=3)
    drawn, _ = hook.sample(graph, np.full(4000, seed), 1000 + np.arange(4000))
    pairs = Counter(map(tuple, drawn.edata.e_id.view(-1, 2).sort().values.tolist()))
    assert set(pairs) == set(combinations(sorted(every[seed].edata.e_id.tolist()), 2))
    assert is_even(pairs, size * (size - 1) // 2)


def test_a_hub_draws_distinct_edges_evenly_and_apart_in_each_relation():
    degree, k = 10_000, 500
    ends = torch.stack([torch.zeros(2 * degree), torch.arange(2 * degree) % degree + 1], dim=1)
    types = torch.arange(2 * degree) // degree
    graph = ag.DGraph(
        ag.data.DGData.from_raw(torch.zeros(2 * degree).long(), ends.int(), edge_type=types)
    )
    drawn, _ = SubgraphSamplerHook([k], seed=0).sample(graph, [0] * 40, 1 + np.arange(40))
    eids = drawn.edata.e_id.view(40, 2, k) % degree
    assert all(len(set(each)) == k for each in eids.view(-1, k).tolist())
    assert is_even(Counter((eids // 100).flatten().tolist()), 100)
    assert (eids[:, 0] == eids[:, 1]).float().mean() < 0.01


@pytest.mark.parametrize("version", ["fresh", "changed"])
def test_the_index_draws_timeless_edges_as_if_it_had_looked_at_them_all(versions, version):
    """A live graph does look at them all."""
    dataset = versions[version]
    graphs, edges = (dataset.graph(), dataset.graph().live()), 0
    assert [each._engine.orders_by_creation for each in graphs] == [True, False]
    for number, (direction, strategy) in enumerate(product(("both", "in"), ("uniform", "recent"))):
        options = {"inclusive": number % 3 == 0, "lookback": 5 * number or None, "seed": 0}
        hook = SubgraphSamplerHook([3, 2], direction=direction, strategy=strategy, **options)
        fast, plain = (
            hook.sample(each.slice_time(None, 40 - 10 * number), *seeds_of(dataset, 30, number))[0]
            for each in graphs
        )
        assert values(fast) == values(plain)
        edges += fast.num_edges
    assert edges > 1000


def test_the_order_by_creation_follows_the_nodes_and_is_then_let_go(tmp_path):
    def papers(keys, years):
        return ag.Nodes(pa.table({"key": keys, "year": years}), key="key", created_at="year")

    def newest(dataset):
        hook = SubgraphSamplerHook([1], strategy="recent")
        return hook.sample(dataset.graph(), [0], 10)[0].ndata.n_id.tolist()

    cites = ag.Edges(pa.table({"src": [1, 2, 3], "dst": [0, 0, 0]}), time=False)
    assert newest(convert([papers([0, 1, 2, 3], [0, 5, 3, 20]), cites], tmp_path / "ds")) == [0, 1]
    [before] = (tmp_path / "ds").glob(".index/joint-*")
    assert newest(convert(papers([3], [7]), tmp_path / "ds", mode="upsert")) == [0, 3]
    [after] = (tmp_path / "ds").glob(".index/joint-*")
    assert after != before


def test_undeclared_nodes_padding_and_no_seeds(tmp_path):
    (tmp_path / "records").write_text("0,-1,0,1\n0,0,1,1\n0,0,2,1\n1,-1,1,1\n1,0,3,1\n")
    decoder = ag.decoders.EdgeListDecoder()
    graph = convert(tmp_path / "records", tmp_path / "ds", decoder=decoder, binary=False).graph()
    hook = SubgraphSamplerHook([1, 1])
    sampled, _ = hook.sample(graph, [0, -1])
    assert sampled.ndata.n_id.tolist() == [0, 2, 1, 3, -1]
    assert sampled.ndata.node_type.tolist() == [0, -1, 1, -1, -1]
    assert len(hook.sample(graph, [])[0]) == 0
    assert SubgraphSamplerHook([1], merge=True).sample(graph, [])[0].num_nodes == 0


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ([2, -2], {}, "-1 for all"),
        ([1.5], {}, "a count for each hop"),
        ({}, {}, "no relation"),
        ({0: [1], 1: [1, 1]}, {}, "same number of hops"),
        ({"sold": [1]}, {}, "'sold', but the graph has no such relation"),
        ([1], {"strategy": "last"}, "'uniform' or 'recent'"),
        ([1], {"direction": "up"}, "'both', 'in' or 'out'"),
        ([1], {"lookback": 5}, "no times"),
    ],
)
def test_bad_arguments(static, counts, options, message):
    with pytest.raises(ag.ArgumentError, match=message):
        SubgraphSamplerHook(counts, **options).sample(static.graph(), [0])
