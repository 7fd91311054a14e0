"""Which edges a batch's seeds see: in static graphs, and with another view as history."""

import shutil
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGData, DGDataLoader, EventRatioSplit, NewNodeSplit, NodeLoader
from arrowgraph.hooks import (
    HistoricalNegativeEdgeSamplerHook,
    InductiveNegativePairSamplerHook,
    NegativeEdgeSamplerHook,
    NeighborSamplerHook,
    RecencyNeighborHook,
    SQLHook,
)
from tests.data.loaders import listed
from tests.datasets import column, convert, random_edges, rows
from tests.support import shared


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    """Two segments and two relations, with self-loops and repeated pairs."""
    folder, rng = tmp_path_factory.mktemp("static") / "graph", np.random.default_rng(0)
    for count, mode in ((80, "create"), (10, "append")):
        table = random_edges(count, seed=count, nodes=12).drop_columns("time")
        table = table.append_column("kind", [rng.choice(["a", "b"], count)])
        table = table.append_column("w", [rng.integers(0, 4, count).astype(float)])
        edges = ag.Edges(table, type="kind", weight="w", features=["x"])
        dataset = convert(edges, folder, mode=mode, binary=False)
    return dataset


def eids(view):
    return set(view.eid.tolist())


def seen(batch):
    return set(batch.nbr_eids[0].flatten().tolist()) - {-1}


def incident(edges, node):
    return [eid for eid, *ends, _ in edges for end in ends if end == node]


ALL_EDGES = "SELECT eid, src, dst, time FROM edges ORDER BY time, eid"
SAMPLERS = [
    {"strategy": "recent"},
    {"strategy": "recent", "edge_types": ["a", "b"]},
    {"strategy": "uniform", "directed": True},
    {"strategy": "uniform"},
    {"strategy": "uniform", "replace": True},
    {"strategy": "weighted"},
    {"strategy": "weighted", "replace": True},
]


def sampler(strategy, **options):
    if strategy == "recent":
        return RecencyNeighborHook(num_nbrs=[3, 2], **options)
    return NeighborSamplerHook([3, 2], weighted=strategy == "weighted", seed=1, **options)


@pytest.mark.parametrize("options", SAMPLERS, ids=str)
def test_a_static_batch_samples_as_if_its_edges_were_not_there(static, options):
    def loader(graph, **more):
        return DGDataLoader(graph, 30, shuffle="edges", seed=0, **more)

    graph = static.graph()
    made = listed(loader(graph, hooks=[sampler(**options)]))
    for number, batch in enumerate(made):
        rest = graph.where("eid NOT IN ?", [batch["eid"]])
        twin = loader(graph, hooks=[sampler(**options, include_batch=True)], history=rest)
        assert listed(twin)[number] == batch
    for other in (static.graph(engine="sql"), static.graph(reads="planned")):
        assert listed(loader(other, hooks=[sampler(**options)])) == made


@pytest.mark.parametrize("options", SAMPLERS[1:4], ids=str)
def test_deleted_edges_and_hidden_ones_are_both_left_out(static, tmp_path, options):
    shutil.copytree(static.path, tmp_path / "copy")
    graphs = ag.open(tmp_path / "copy").delete("eid % 3 = 0").graph(), static.graph(engine="sql")
    loaders = (
        DGDataLoader(graph, 30, hooks=[sampler(**options)])
        for graph in (graphs[0], graphs[1].where("eid % 3 <> 0"))
    )
    assert listed(next(loaders)) == listed(next(loaders))


@pytest.mark.parametrize("shuffle", [False, True, "edges"])
def test_a_static_batch_sees_every_other_edge(static, shuffle):
    edges = rows(static, ALL_EDGES)
    hooks = [RecencyNeighborHook(num_nbrs=[40])]
    for batch in DGDataLoader(static.graph(), 7, hooks=hooks, shuffle=shuffle):
        others = [edge for edge in edges if edge[0] not in eids(batch)]
        for node, found in zip(batch.seed_nids[0], batch.nbr_eids[0], strict=True):
            assert found[found >= 0].tolist() == incident(others, node)


def test_shuffled_edges_come_once_and_alike_everywhere(static):
    def loader(**options):
        hooks = [
            NegativeEdgeSamplerHook(exclude="batch", num_negatives=4, seed=0),
            NeighborSamplerHook([3], seed=0),
            SQLHook(
                "SELECT eid, (SELECT count(*) FROM history) AS n FROM batch", "n", per_edge=True
            ),
        ]
        return DGDataLoader(static.graph(), 20, shuffle="edges", seed=0, hooks=hooks, **options)

    single, by_eid = loader(), {eid: (src, dst) for eid, src, dst, _ in rows(static, ALL_EDGES)}
    first, second = listed(single), listed(single)
    assert sorted(eid for batch in first for eid in batch["eid"]) == list(range(90))
    assert first[0]["eid"] not in [list(range(20)), *(batch["eid"] for batch in second)]
    for batch, *shares in zip(first, *(loader(rank=r, world_size=2) for r in (0, 1)), strict=True):
        pairs = list(zip(batch["edge_src"], batch["edge_dst"], strict=True))
        assert pairs == [by_eid[eid] for eid in batch["eid"]]
        assert not set(zip(np.repeat(batch["edge_src"], 4), batch["neg"], strict=True)) & set(pairs)
        assert set(batch["n"]) == {90 - len(pairs)}
        assert torch.cat([share.neg for share in shares]).tolist() == batch["neg"]
        sources = [share.nbr_eids[0][: len(share.eid)] for share in shares]
        assert torch.cat(sources).tolist() == batch["nbr_eids.0"][: len(pairs)]
    assert listed(loader(num_workers=1)) == first
    begun, resumed = loader(), loader()
    next(iter(begun))
    resumed.load_state_dict(begun.state_dict())
    assert listed(resumed) == first[1:]


def test_only_a_static_graph_shuffles_its_edges(small):
    with pytest.raises(ag.ArgumentError, match="for a static graph"):
        DGDataLoader(small.graph(), shuffle="edges")


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_a_static_split_gives_each_part_the_earlier_ones(static, engine):
    train, val, test = parts = static.graph(engine=engine).split()
    assert sorted(eid for part in parts for eid in eids(part)) == list(range(90))
    assert 63 <= train.num_edge_events <= 67 and 9 <= test.num_edge_events <= 14
    pairs = [set(map(frozenset, zip(p.edge_src.tolist(), p.edge_dst.tolist()))) for p in parts]  # noqa: B905
    assert len(set.union(*pairs)) == sum(map(len, pairs))
    hooks, everyone = [RecencyNeighborHook(num_nbrs=[40])], torch.arange(12)
    for part, past in ((train, eids(train)), (val, eids(train)), (test, eids(train) | eids(val))):
        assert seen(part.neighbors(everyone, num_nbrs=40)) == past
        assert seen(next(iter(NodeLoader(part, everyone, 12, hooks=hooks)))) == past
        for batch in DGDataLoader(part, 40, hooks=hooks):
            assert seen(batch) and seen(batch) <= past - eids(batch)
    of_type_a = set(column(static, "SELECT eid FROM edges WHERE type_name = 'a'"))
    narrowed = val.where("type_name = 'a'")
    assert seen(narrowed.neighbors(everyone, num_nbrs=40)) == eids(train) & of_type_a


def test_a_split_of_edges_listed_both_ways_warns(tmp_path, recwarn):
    ring, following = np.arange(40), (np.arange(40) + 1) % 40
    table = pa.table({"src": np.r_[ring, following, 0], "dst": np.r_[following, ring, 0]})
    graph = convert(table, tmp_path, binary=False).graph()
    with pytest.warns(UserWarning, match="both directions"):
        graph.split()
    for one_way in ("src <= dst", "dst = (src + 1) % 40"):
        graph.where(one_way).split()
    assert not recwarn.list


@pytest.mark.parametrize("engine", ["index", "sql"])
@pytest.mark.parametrize("include_batch", [False, True])
def test_neighbours_come_from_the_history(small, engine, include_batch):
    graph, edges = small.graph(engine=engine), rows(small, ALL_EDGES)
    targets, history = graph.where("eid % 3 = 0"), graph.where("eid % 2 = 0").slice_time(None, 30)
    count = SQLHook("SELECT count(*) AS n FROM history", "n")
    hooks = [RecencyNeighborHook(num_nbrs=[40], include_batch=include_batch), count]
    for batch in DGDataLoader(targets, 9, hooks=hooks, history=history):
        first = int(batch.edge_time[0]), int(batch.eid[0])
        known = [edge for edge in edges if edge[0] % 2 == 0 and edge[3] < 30]
        earlier = [edge for edge in known if (edge[3], edge[0]) < first]
        assert batch.n.tolist() == [len(earlier)] and eids(batch) <= eids(targets)
        seeds = zip(batch.seed_nids[0], batch.seed_times[0], batch.nbr_eids[0], strict=True)
        for node, time, found in seeds:
            visible = [edge for edge in (known if include_batch else earlier) if edge[3] < time]
            assert found[found >= 0].tolist() == incident(visible, node)


@pytest.mark.parametrize("unit", ["r", "s"])
@pytest.mark.parametrize(
    "negatives",
    [
        lambda: NegativeEdgeSamplerHook(exclude="history", seed=0),
        lambda: HistoricalNegativeEdgeSamplerHook(seed=0),
        lambda: InductiveNegativePairSamplerHook(seed=0),
    ],
)
def test_a_graph_as_its_own_history_changes_nothing(small, unit, negatives):
    def made(**options):
        hooks = [negatives(), NeighborSamplerHook([2, 2], seed=0)]
        return listed(
            DGDataLoader(small.graph().slice_time(10, 30), 7, unit, hooks=hooks, **options)
        )

    assert made(history=small.graph(reads="planned").where("true")) == made()


def test_a_history_is_checked_and_saved(small, static):
    graph = small.graph()
    with pytest.raises(ag.ArgumentError, match="same dataset"):
        DGDataLoader(graph, history=static.graph())
    state = DGDataLoader(graph, history=graph.where("x > 0.5")).state_dict()
    DGDataLoader(graph, history=graph.where("x > 0.5")).load_state_dict(state)
    with pytest.raises(ag.ArgumentError, match="history.where"):
        DGDataLoader(graph, history=graph).load_state_dict(state)


@pytest.mark.parametrize(
    ("predicate", "params"),
    [
        ("x > ? AND src -? > 5", [0.5, -1]),
        ("src IN $ids OR dst NOT IN $ids /* $no ? */", {"ids": [1, 2, 3]}),
        ("src IN ?", [[]]),
        ("'é?' || $2 = 'é?' || $2 AND type_name <> $1 AND x < 0.5", ["' OR true --", "\\'"]),
        ("timestamp >= ? AND dst = 3", [date(1970, 1, 1)]),
    ],
)
def test_where_takes_parameters_as_sql_does(small, predicate, params):
    expected = small.sql(f"SELECT eid FROM edges WHERE {predicate}", params).fetchall()
    assert eids(small.graph().where(predicate, params)) == {eid for (eid,) in expected}


def test_where_takes_tensors_and_refuses_what_does_not_fit(small):
    graph = small.graph()
    assert eids(graph.where("eid IN ? OR eid = ?", [torch.arange(2), np.int64(7)])) == {0, 1, 7}
    for params, message in (([], "no value"), ([1, 2], "no place"), ([object()], "no SQL value")):
        with pytest.raises(ag.ArrowGraphError, match=message):
            graph.where("x > ?", params)


def test_new_node_split_holds_out_the_published_nodes(tmp_path):
    source, names = shared("data/temporal/CollegeMsg.txt"), ["src", "dst", "time"]
    graph = convert(source, tmp_path, names=names, time_unit="s", binary=False).graph()
    train, val, test = graph.split(NewNodeSplit())
    assert [part.num_edge_events for part in (train, val, test)] == [34_352, 8_975, 8_976]
    new, plain = NewNodeSplit().new_nodes(graph), graph.split(EventRatioSplit())[2]
    trained = torch.cat([train.edge_src, train.edge_dst])
    assert len(new) + len(trained.unique()) == 1899 and not torch.isin(new, trained).any()
    assert torch.equal(test.neighbors(new).nbr_eids[0], plain.neighbors(new).nbr_eids[0])
    assert not seen(train.neighbors(new))


def test_new_node_split_takes_data_in_memory():
    ends = torch.randint(30, (200, 2), generator=torch.Generator().manual_seed(0)).int()
    data, split = DGData.from_raw(torch.arange(200), ends), NewNodeSplit()
    train, new = data.split(split)[0], split.new_nodes(data)
    assert len(new) == 3 and not torch.isin(train.edge_index, new).any()
    assert ag.DGraph(train).num_edge_events == (~torch.isin(ends[:140], new).any(1)).sum()


def test_a_seed_s_timestamp_is_its_time(small, recwarn):
    def first(columns, **options):
        query = f"SELECT src AS id, {columns} FROM edges ORDER BY eid"
        loader = NodeLoader(small.graph(), query, 50, hooks=[sampler("recent")], **options)
        return listed(loader)[0]

    by_time = first("time")
    assert first("timestamp") == first("time, timestamp") == by_time
    assert first("timestamp AS due", times="due") == by_time and not recwarn.list
    with pytest.warns(UserWarning, match="pass times='due'"):
        NodeLoader(small.graph(), pa.table({"id": [1], "due": [date(1970, 1, 1)], "label": [0]}))
