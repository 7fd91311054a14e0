from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGData, NodeLoader
from arrowgraph.hooks import (
    DeduplicationHook,
    HookManager,
    NeighborSamplerHook,
    RecencyNeighborHook,
    StatelessHook,
    SubgraphHook,
)
from tests.datasets import convert

ENGINES = pytest.mark.parametrize("engine", ["index", "sql"])


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    """Static. Paper i has the features (i, -i), cites i + 1, and is "even" or "odd"."""
    keys = [f"p{i}" for i in range(20)]
    papers = {"k": keys, "x": [[i, -i] for i in range(20)], "parity": ["even", "odd"] * 10}
    sources = [
        ag.Nodes(pa.table(papers), key="k", features=["x"], label="parity"),
        ag.Edges(pa.table({"src": keys, "dst": keys[1:] + keys[:1]})),
    ]
    return convert(sources, tmp_path_factory.mktemp("ring") / "ds", binary=False)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Users with one feature buy items with three, at seconds 10, 20, 30 and 40."""
    users = pa.table({"k": [1, 2], "age": [30.0, 40.0]})
    items = pa.table({"k": [1, 2, 3], "v": [[1.0, 2, 3], [4.0, 5, 6], [7.0, 8, 9]]})
    buys = pa.table({"src": [1, 2, 1, 1], "dst": [1, 1, 2, 3], "time": [10, 20, 30, 40]})
    churn = pa.table({"k": [1, 2, 1], "time": [10, 25, 35], "risk": [0.5, 0.25, 0.75]})
    sources = [
        ag.Nodes(users, key="k", node_type="user", features=["age"]),
        ag.Nodes(items, key="k", node_type="item", features=["v"]),
        ag.Edges(buys, src_type="user", dst_type="item", time_unit="s"),
        ag.Nodes(churn, key="k", node_type="user", time="time", time_unit="s", label="risk"),
    ]
    return convert(sources, tmp_path_factory.mktemp("shop") / "ds", binary=False)


def only_batch(dg, nodes, **options):
    (batch,) = NodeLoader(dg, nodes, 100, **options)
    return batch


def seen_times(batch):
    pairs = zip(batch.nbr_edge_time[0], batch.nbr_nids[0], strict=True)
    return [times[ids >= 0].tolist() for times, ids in pairs]


@ENGINES
def test_a_static_graph_gives_labels_neighbours_and_their_features(ring, engine):
    ids = ring.to_ids(["p3", "p0"])
    batch = only_batch(ring.graph(engine=engine), ids, hooks=[NeighborSamplerHook([3, 2])])
    assert (batch.node_y_nids.dtype, batch.node_y_time, len(batch.edge_src)) == (
        torch.int32,
        None,
        0,
    )
    assert (batch.node_y.tolist(), batch.seed_x.tolist()) == ([1, 0], [[3, -3], [0, 0]])
    assert ring.to_keys(batch.nbr_nids[0]).tolist() == [["p2", "p4", None], ["p1", "p19", None]]
    assert batch.nbr_node_x[0][0].tolist() == [[2, -2], [4, -4], [0, 0]]
    assert batch.nbr_node_x[1][0, :, 0].tolist() == [1, 3]


def test_only_the_sampled_nodes_features_are_read(ring, monkeypatch):
    dg, asked = ring.graph(), []
    read = type(dg._engine).node_values

    def spy(engine, column, ids, *more):
        asked.extend(ids.tolist() if column is dg._fields.node_x else [])
        return read(engine, column, ids, *more)

    monkeypatch.setattr(type(dg._engine), "node_values", spy)
    hooks = [NeighborSamplerHook([2]), SubgraphHook(merge=True)]
    batch = only_batch(dg, ring.to_ids(["p5"]), hooks=hooks)
    assert sorted(ring.to_keys(asked)) == ["p4", "p5", "p5", "p6"]
    assert not hasattr(batch, "nbr_node_x")
    asked.clear()
    assert not hasattr(only_batch(dg, [5], hooks=hooks[:1], node_features=False), "seed_x")
    assert not asked


@pytest.mark.parametrize("size", [1, 6, 20, 50])
def test_each_seed_comes_once_with_its_own_time_and_label(ring, size):
    ids = torch.arange(20)
    loader = NodeLoader(
        ring.graph(), ids, size, shuffle=True, times=ids * 2, labels=ids * 3, seed=1
    )
    epochs = []
    for _ in range(2):
        batches = list(loader)
        assert len(batches) == len(loader) == -(-20 // size)
        rows = torch.cat(
            [torch.stack([b.node_y_nids, b.node_y_time, b.node_y], 1) for b in batches]
        )
        assert sorted(rows.tolist()) == [[i, 2 * i, 3 * i] for i in range(20)]
        epochs.append(rows.tolist())
        batches[0].node_y.zero_(), batches[0].node_y_nids.zero_(), ids.zero_()
    assert epochs[0] != epochs[1]
    loader.set_epoch(0)
    assert [n for batch in loader for n in batch.node_y_nids.tolist()] == [r[0] for r in epochs[0]]


def test_drop_last_and_no_seeds(ring):
    assert [len(b.node_y) for b in NodeLoader(ring.graph(), range(20), 8, drop_last=True)] == [8, 8]
    assert list(NodeLoader(ring.graph(), "SELECT id FROM nodes WHERE false", 8)) == []


@pytest.mark.parametrize(
    ("columns", "options", "labels"),
    [
        ("id", {}, [0, 1]),
        ("*", {}, [0, 1]),
        ("id, key, parity", {}, [0, 1]),
        ("id, x[1] * 10 AS score", {}, [20, 30]),
        ("id, x, 7 AS label", {}, [7, 7]),
        ("id, 0.5 AS a, x[2] AS b", {}, [[0.5, -2], [0.5, -3]]),
        ("*", {"labels": "x"}, [[2, -2], [3, -3]]),
        ("id", {"labels": [8, 9]}, [8, 9]),
    ],
)
def test_labels_from_a_query(ring, columns, options, labels):
    query = f"SELECT {columns} FROM nodes WHERE key IN ('p2', 'p3') ORDER BY key"
    for nodes in (query, ring.sql(query)):
        batch = only_batch(ring.graph(), nodes, **options)
        assert ring.to_keys(batch.node_y_nids).tolist() == ["p2", "p3"]
        assert batch.node_y.tolist() == labels
        assert batch.node_y.dtype in (torch.int64, torch.float32)


@ENGINES
@pytest.mark.parametrize("sampler", [RecencyNeighborHook, NeighborSamplerHook])
def test_a_seed_sees_only_what_precedes_its_time(shop, engine, sampler):
    query = "SELECT * FROM node_labels ORDER BY time"
    batch = only_batch(shop.graph(engine=engine), query, hooks=[sampler(num_nbrs=[3])])
    assert (batch.node_y_time.tolist(), batch.node_y.tolist()) == ([10, 25, 35], [0.5, 0.25, 0.75])
    assert seen_times(batch) == [[], [20], [10, 30]]


def test_a_seed_without_a_time_sees_up_to_the_views_end(shop):
    user, hooks = shop.to_ids([1], "user"), [RecencyNeighborHook(num_nbrs=[3])]
    assert seen_times(only_batch(shop.graph(), user, hooks=hooks)) == [[10, 30, 40]]
    assert seen_times(only_batch(shop.graph().slice_time(20, 40), user, hooks=hooks)) == [[10, 30]]
    assert seen_times(only_batch(shop.graph().where("time > 10"), user, hooks=hooks)) == [[30, 40]]


@pytest.mark.parametrize(
    "times",
    [
        31,
        "1970-01-01T00:00:31",
        [datetime(1970, 1, 1, 0, 0, 30, 1, UTC)],
        np.array([30_001], "datetime64[ms]"),
    ],
)
def test_times_in_any_form(shop, times):
    assert only_batch(shop.graph(), [0], times=times).node_y_time.tolist() == [31]


@pytest.mark.parametrize("kind", ["TIMESTAMP", "TIMESTAMPTZ", "DATE"])
def test_a_querys_times_may_be_moments(shop, kind):
    batch = only_batch(shop.graph(), f"SELECT 0 AS id, {kind} '1970-01-02' AS due", times="due")
    assert (batch.node_y_time.tolist(), batch.node_y) == ([86_400], None)


@ENGINES
def test_types_of_different_widths_and_results_under_the_users_keys(shop, engine):
    dg = shop.graph(engine=engine)
    users = dg.node_ids("user")
    assert dg.node_features(users, "user").tolist() == [[30], [40]]
    hooks = [NeighborSamplerHook([3]), SubgraphHook()]
    nodes = only_batch(dg, users, hooks=hooks).subgraph[1].ndata
    assert nodes.x.tolist() == [[40, 0, 0], [1, 2, 3]]
    items = nodes.n_id[nodes.node_type != nodes.node_type[0]]
    assert dg.node_features(items, "item").tolist() == [[1, 2, 3]]
    assert shop.node_table(nodes.n_id, embedding=nodes.x).drop_columns("id").to_pylist() == [
        {"key": 2, "type_name": "user", "embedding": [40, 0, 0]},
        {"key": 1, "type_name": "item", "embedding": [1, 2, 3]},
    ]


class Score(ag.Batchable):
    value: torch.Tensor


class ScoreHook(StatelessHook):
    requires = {"node_y_nids"}
    produces = {"scores"}

    def __call__(self, dg, batch):
        batch.scores = ag.Batch(Score, value=torch.rand(len(batch.node_y_nids)))
        return batch


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_give_the_same_batches(ring, context):
    def run(**options):
        manager = HookManager(["train"])
        sampler = NeighborSamplerHook([1, 1], seed=3)
        for hook in (ScoreHook(), DeduplicationHook(), SubgraphHook(), sampler):
            manager.register("train", hook)
        loader = NodeLoader(
            ring.graph(), "FROM nodes ORDER BY id", 6, True, manager, seed=0, **options
        )
        with manager.activate("train"):
            return [
                (list(b.subgraph), list(b.scores), b.unique_nids.tolist(), b.node_y.tolist())
                for b in loader
            ]

    assert run(num_workers=1 + (context == "fork"), multiprocessing_context=context) == run()


def test_an_in_memory_graph():
    edges = torch.tensor([[0, 1], [1, 2]], dtype=torch.int32)
    data = DGData.from_raw(torch.tensor([1, 2]), edges, static_node_x=torch.eye(3))
    batch = only_batch(ag.DGraph(data), [1], hooks=[NeighborSamplerHook([2]), SubgraphHook(True)])
    assert batch.subgraph.ndata.x.argmax(1).tolist() == [1, 0, 2]
    assert batch.to("meta").subgraph.edge_index.is_meta


@pytest.mark.parametrize(
    ("nodes", "options", "error", "message"),
    [
        ([20], {}, ag.InvalidNodeIDError, "no node 20"),
        ([-1], {}, ag.InvalidNodeIDError, "no node -1"),
        ([0.5], {}, TypeError, "integers"),
        ([[0]], {}, ValueError, "1-D"),
        (torch.ones(20, dtype=torch.bool), {}, ValueError, "mask"),
        ([0], {"times": [1, 2]}, ValueError, "times has shape"),
        ([0], {"times": [1.5]}, TypeError, "integers"),
        ([0], {"labels": [1, 2]}, ValueError, "labels has shape"),
        ([0], {"labels": "parity"}, ValueError, "only if the nodes are a query"),
        ([0], {"batch_size": 0}, ValueError, "batch_size"),
        ("SELECT key FROM nodes", {}, ValueError, "`id`"),
        ("SELECT key, x FROM nodes", {}, ValueError, "named 'id'"),
        ("SELECT id FROM nodes", {"times": "due"}, ValueError, "named 'due'"),
        ("SELECT id, NULL::INT AS label FROM nodes", {}, ValueError, "'label' has 20 null"),
        ("SELECT id, key AS label FROM nodes", {}, ValueError, "'label' holds string"),
        ("SELECT nothing FROM nodes", {}, ag.QueryError, "nothing"),
    ],
)
def test_bad_seeds_are_refused_at_once(ring, nodes, options, error, message):
    with pytest.raises(error, match=message):
        NodeLoader(ring.graph(), nodes, **options)
