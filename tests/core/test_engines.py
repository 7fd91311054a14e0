"""The index and the SQL engine give the same answers."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import arrowgraph as ag
from arrowgraph.core import lookups
from arrowgraph.data import DGDataLoader, EventRatioSplit
from arrowgraph.hooks import NeighborSamplerHook, RecencyNeighborHook
from tests.core import plain

ENGINES = ("index", "sql")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Removals, node events, labels, and an append of late edges."""
    folder = tmp_path_factory.mktemp("engines") / "graph"
    early = plain.random_edges(0, 120, removals=True)
    late = plain.random_edges(1, 40, 14, first_eid=120)
    events = pa.table({"key": np.arange(12), "t": np.arange(12) * 7 % 80, "v": np.arange(12.0)})
    tables = [
        ag.Edges(plain.edge_table(early), features=["x"]),
        ag.Nodes(events, key="key", time="t", features=["v"]),
        ag.Nodes(events.slice(3), key="key", time="t", label="v"),
    ]
    ag.convert(tables, folder, time_unit="s", ids="keep", binary=False, progress=False)
    table = plain.edge_table(late).append_column("removed_at", pa.nulls(40, pa.int64()))
    dataset = ag.convert(ag.Edges(table, features=["x"]), folder, mode="append", progress=False)
    return dataset, sorted(early + late)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("arrowgraph.core.sql_engine._PAGE_ROWS", 16)


@settings(max_examples=15)
@given(
    st.sampled_from([None, "rating > 0", "src = 0 OR type_name = '1'"]),
    st.integers(0, 170),
    st.sampled_from([(12, "r", None), (6, "s", None), (14, "r", 9)]),
    st.sampled_from(["recent", "uniform", "weighted"]),
    st.fixed_dictionaries(
        {
            "directed": st.booleans(),
            "include_batch": st.booleans(),
            "edge_types": st.sampled_from([None, [1], [0, 2]]),
            "lookback": st.none() | st.integers(0, 40),
        }
    ),
)
def test_batches_and_samples_are_equal(stored, predicate, start, windows, strategy, options):
    def batches(engine):
        graph = stored[0].graph(label="rating", columns=["weight"], engine=engine)
        graph = (graph.where(predicate) if predicate else graph).slice_events(start, start + 22)
        if strategy == "recent":
            hook = RecencyNeighborHook(num_nbrs=[3, 2], **options)
        else:
            hook = NeighborSamplerHook([3, 2], weighted=strategy == "weighted", seed=1, **options)
        size, unit, stride = windows
        return plain.plain(list(DGDataLoader(graph, size, unit, stride=stride, hooks=[hook])))

    assert batches("index") == batches("sql")


def test_views_are_equal(stored):
    def facts(engine):
        parts = stored[0].graph(engine=engine).where("rating <> 1").split(EventRatioSplit())
        return [
            (
                repr(view),
                view.start_time,
                view.end_time,
                view.num_nodes,
                len(view),
                view.materialize(),
            )
            for view in (*parts, parts[0].slice_time(10, 30), parts[1].slice_events(2, 9))
        ]

    assert plain.plain(facts("index")) == plain.plain(facts("sql"))


@pytest.mark.parametrize("engine", ENGINES)
def test_lookups_equal_brute_force(stored, engine):
    dataset, edges = stored
    view = dataset.graph(engine=engine).slice_time(9, 70).where("rating < 3")
    edges = [edge for edge in edges if 9 <= edge.time < 70 and edge.eid % 7 < 6]
    src, dst = np.random.default_rng(0).integers(-1, 8, (2, 80))
    reached = [[edge.dst for edge in edges if edge.src == node] for node in src]
    assert lookups.count_edges(view, src).tolist() == list(map(len, reached))
    assert lookups.count_edges(view, src, dst).tolist() == list(map(list.count, reached, dst))
    nth = [row[n] if 0 <= n < len(row) else -1 for row, n in zip(reached, 3 * dst, strict=True)]
    assert lookups.nth_destination(view, src, 3 * dst).tolist() == nth
    assert lookups.destinations(view).tolist() == sorted({edge.dst for edge in edges})
    ends = np.stack(lookups.edges_at(view, [7, 0, 7]), axis=1).tolist()
    assert ends == [[edges[row].src, edges[row].dst] for row in (7, 0, 7)]
    found = lookups.cursor(view).sql(f"SELECT eid FROM ({lookups.edges_sql(view)})").fetchall()
    assert sorted(found) == sorted((edge.eid,) for edge in edges)


@pytest.mark.parametrize("engine", ENGINES)
def test_large_views_are_summarized_by_a_query(stored, engine, monkeypatch):
    def summary():
        view = stored[0].graph(engine=engine).where("rating > 1").slice_time(5, 60)
        return len(view), lookups.destinations(view).tolist()

    in_memory = summary()
    for module in ("engine", "view"):
        monkeypatch.setattr(f"arrowgraph.core.{module}.SORTED_IN_MEMORY", 0)
    assert summary() == in_memory


def test_the_sql_engine_writes_no_index(tmp_path):
    edges = plain.random_edges(3, 50)
    graph = plain.write(tmp_path / "graph", edges).graph(engine="sql")
    batch = plain.last_batch(graph, RecencyNeighborHook(num_nbrs=[2]), 1, batch_unit="m")
    plain.check_recent(batch, [edge for edge in edges if edge.time < graph.start_time + 60], [2])
    assert not (tmp_path / "graph" / ".index").exists()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_static_graph_shows_everything_if_asked(tmp_path, engine):
    table = pa.table({"src": [0, 1, 2, 0], "dst": [1, 2, 0, 3]})
    graph = ag.convert(table, tmp_path / "graph", progress=False).graph(engine=engine)
    hook = NeighborSamplerHook([3, 2], include_batch=True)
    batch = next(iter(DGDataLoader(graph.slice_events(0, 2), hooks=[hook])))
    assert batch.edge_time.tolist() == [0]
    assert batch.nbr_nids[0].tolist() == [[1, 2, 3], [0, 2, -1]]
    assert batch.nbr_nids[1][:3].tolist() == [[0, 2], [1, 0], [0, -1]]
    assert graph.where("dst < 3").neighbors([0], None, 3).nbr_nids[0].tolist() == [[-1, 1, 2]]
    with pytest.raises(ag.ArgumentError, match="no times to split by"):
        graph.split(ag.data.TemporalSplit(1, 2))


@pytest.mark.parametrize("engine", ENGINES)
def test_nodes_of_types_with_different_widths(tmp_path, engine):
    def edges(users, items):
        return ag.Edges(pa.table({"src": users, "dst": items}), src_type="user", dst_type="item")

    def users(keys, ages, groups):
        table = pa.table({"key": keys, "age": ages, "group": groups})
        options = {"features": ["age"], "label": "group", "categorical": ["group"]}
        return ag.Nodes(table, key="key", node_type="user", **options)

    items = pa.table({"key": ["x", "y"], "vector": [[1.0, 2, 3], [4.0, 5, 6]]})
    items = ag.Nodes(items, key="key", node_type="item", features=["vector"])
    first = [
        edges(["a", "b", "c"], ["x", "y", "x"]),
        users(["a", "b"], [30, 40], ["p", None]),
        items,
    ]
    before = ag.convert(first, tmp_path / "graph", progress=False)
    ids = np.asarray(before.to_ids(["a", "b", "c"], type="user")).tolist()
    assert before.graph(engine=engine).node_features(ids, "user").tolist() == [[30], [40], [0]]

    more = [edges(["d"], ["y"]), users(["c", "d"], [50, 60], ["q", "p"])]
    dataset = ag.convert(more, tmp_path / "graph", mode="append", progress=False)
    graph = dataset.graph(engine=engine)
    ids = np.asarray(dataset.to_ids(["a", "b", "c", "d"], type="user")).tolist()
    [y] = np.asarray(dataset.to_ids(["y"], type="item")).tolist()
    assert graph.node_ids("user").tolist() == sorted(ids)
    assert graph.node_ids().tolist() == list(range(6))
    assert graph.node_features(ids, "user").tolist() == [[30], [40], [50], [60]]
    mixed = graph.node_features(torch.tensor([[y, -1, ids[2]]]))
    assert mixed.tolist() == [[[4, 5, 6], [0, 0, 0], [50, 0, 0]]]
    assert graph.node_labels([*ids, -1]).tolist() == [0, -1, 1, 0, -1]
    assert torch.equal(graph.static_node_x, graph.node_features(range(6)))
    assert (graph.node_type == graph.node_type[y]).sum() == 2
    assert graph.node_features([], "item").shape == (0, 3)
    with pytest.raises(ag.InvalidNodeIDError, match="id 6"):
        graph.node_features([6])
    with pytest.raises(ag.ArgumentError, match="not of type 'user'"):
        graph.node_features([y], "user")
    with pytest.raises(ag.ArgumentError, match="no node type 'users'"):
        graph.node_ids("users")


@pytest.mark.parametrize("engine", ENGINES)
def test_nothing_is_sized_by_the_largest_id(tmp_path, engine):
    ids = [5, 2**40, 2**62]
    nodes = ag.Nodes(pa.table({"key": ids, "v": [1.0, 2.0, 3.0]}), key="key", features=["v"])
    edges = ag.Edges(pa.table({"src": ids, "dst": ids[::-1], "time": [1, 2, 3]}))
    graph = ag.convert([edges, nodes], tmp_path / "g", ids="keep", progress=False).graph(
        engine=engine
    )
    assert graph.num_nodes == 2**62 + 1
    assert graph.neighbors([5, 6], None, 1).nbr_nids[0].tolist() == [[2**62], [-1]]
    assert graph.node_features(ids[::-1]).tolist() == [[3], [2], [1]]
    with pytest.raises(ag.UsageError, match="node_features"):
        _ = graph.static_node_x
