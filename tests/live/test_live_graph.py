import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, NodeLoader
from arrowgraph.hooks import RecencyNeighborHook, SubgraphSamplerHook
from arrowgraph.index.live import LiveStore
from arrowgraph.writing.pending import shortcuts
from tests.datasets import convert
from tests.support import peer

ROW = {"src": "ann", "dst": "bob", "time": 30, "weight": 1.0, "x": [1.0, 2.0], "via": "web"}


def payments(folder, **options):
    rows = [ROW | {"time": 10}, ROW | {"src": "bob", "dst": "cy", "time": 20}]
    options |= {"features": ["x", "via"], "categorical": ["via"], "time_unit": "s"}
    return convert(rows, folder, binary=False, **options)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return payments(tmp_path_factory.mktemp("live") / "pay")


def edges(dg):
    ends = (dg.to_keys(end).tolist() for end in (dg.edge_src, dg.edge_dst))
    return list(zip(*ends, dg.edge_time.tolist(), strict=True))


def test_an_add_takes_one_row_or_any_source_of_an_append(shared, tmp_path):
    live, pandas = shared.graph().live(), peer("pandas")
    (tmp_path / "late.csv").write_text('src,dst,time,weight,x,via\ndee,ann,5,1,"[3,4]",app\n')
    renamed = {"payer" if name == "src" else name: value for name, value in ROW.items()}
    for _ in range(2):  # the second time, by a shortcut
        assert live.add(ROW) == live.add([ROW]) == live.add(pa.Table.from_pylist([ROW])) == 1
        assert live.add(pandas.DataFrame([ROW, ROW])) == 2
        assert live.add(renamed, src="payer") == live.add(ag.Edges(ROW)) == 1
        assert live.add(ROW | {"time": datetime(1970, 1, 1, 0, 0, 30)}) == 1
    assert live.add([]) == live.add({name: [] for name in ROW}) == 0
    assert [live.add(tmp_path / "late.csv"), live.add(tmp_path / "late.csv")] == [1, 0]
    assert edges(live) == [("dee", "ann", 5), *edges(shared.graph()), *[("ann", "bob", 30)] * 16]
    assert live.neighbors(live.to_ids(["dee"]), num_nbrs=1).nbr_edge_x[0].tolist() == [[[3, 4, 1]]]
    assert shared.to_ids("dee", missing=-1) == -1 and repr(live).startswith("LiveGraph(edges=19")


BAD = {
    "is empty": [{"src": None}, {"dst": ""}, {"time": None}],
    "finite number": [{"weight": float("nan")}, {"weight": 1e300}],
    "2 values a row": [{"x": [1.0]}, {"x": [1.0, 2.0, 3.0]}],
    "finer than": [{"time": 30.5}],
    "NUL": [{"via": "a\0"}],
}


@pytest.mark.parametrize("problem", BAD)
def test_a_bad_row_is_refused_with_its_whole_add(shared, problem):
    live = shared.graph().live()
    live.add([ROW, ROW])
    before = live.pinned()
    for change in BAD[problem]:
        with pytest.raises(ag.InputError, match=problem) as refusal:
            live.add([ROW | {"src": "new", "via": "web"}, ROW | change])
        assert "on_error" not in str(refusal.value)  # which add() does not take
    assert live.pinned() is before and live.to_ids("new", missing=-1) == -1
    live.add(ROW | {"src": "next"})
    assert live.to_ids("next") == 3 and live.eid.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_a_row_on_which_an_expression_fails_is_refused(shared, engine):
    live = shared.graph(features=["x[1]::TINYINT"], engine=engine).live()
    live.add(ROW | {"x": [7.0, 0.0]})
    with pytest.raises(ag.QueryError, match="TINYINT"):
        live.add(ROW | {"x": [999.0, 0.0]})
    assert live.edge_x.flatten().tolist() == [1, 1, 7]


def test_calls_that_cannot_work_say_why(shared, tmp_path):
    dg = shared.graph()
    for view in (dg.slice_time(15), dg.where("src = 0"), dg.slice_events(1)):
        with pytest.raises(ag.UsageError, match="whole dataset"):
            view.live()
    live = dg.live()
    with pytest.raises(ag.UsageError, match="live already"):
        live.live()
    with pytest.raises(ag.ArgumentTypeError, match="no argument 'mode'"):
        live.add(ROW, mode="upsert")
    with pytest.raises(ag.InputError, match="no column 'time'"):
        live.add({name: value for name, value in ROW.items() if name != "time"})
    live = convert({"src": [0, 1], "dst": [1, 2]}, tmp_path, binary=False).graph().live()
    live.add({"src": 2, "dst": 2**40})
    assert live.neighbors([2], num_nbrs=2).nbr_nids[0].tolist() == [[1, 2**40]]
    for key, problem in ((-5, "negative"), ("x", "not a plain 64-bit integer")):
        with pytest.raises(ag.InputError, match=problem):
            live.add({"src": 2, "dst": key})
    with pytest.raises(ag.InputError, match="already has the node"):
        live.add(ag.Nodes({"key": [2**40]}, key="key"))


def test_rows_do_not_follow_the_callers_memory(shared):
    live, times, x = shared.graph().live(), np.zeros(1, np.int64), np.zeros(2)
    rows = {name: [value] for name, value in ROW.items()}
    rows |= {"time": times, "x": pa.ListArray.from_arrays([0, 2], x)}
    seen = []
    for number in (1, 2, 3):
        times[:], x[:] = 30 + number, number
        live.add(pa.table(rows))
        seen.append(live.pinned())
    x[:] = -1
    for count, dg in enumerate(seen, 1):
        assert dg.edge_x[2:, 0].tolist() == [1, 2, 3][:count]


def test_memory_is_bounded_until_a_refresh_frees_it(tmp_path):
    live = payments(tmp_path).graph().live(memory_limit="20KB")
    with pytest.raises(ag.UsageError, match="limit of 20"):
        live.add([ROW] * 1000)
    with pytest.raises(ag.UsageError, match="call refresh"):
        for _ in range(1000):
            live.add(ROW)
    held = live.num_edge_events - 2
    assert 10 < held < 100
    convert([ROW] * (held - 1), tmp_path, mode="append")
    assert live.refresh().add(ROW) == 1 and live.num_edge_events == 2 + held + 1


def test_a_committed_row_stands_for_one_like_it(tmp_path):
    live = payments(tmp_path / "pay").graph().live()
    rounded = ROW | {"x": [0.1, 1 / 3]}
    live.add([rounded, rounded, ROW | {"x": [9.0, 9.0]}, ROW | {"src": "dee"}])
    assert live.to_ids("dee") == 3
    (tmp_path / "a.csv").write_text(
        'src,dst,time,weight,x,via,note\neve,bob,30,1,"[1,2]",web,\n'
        'ann,bob,30,1,"[0.1,0.33333334]",web,checked\nann,bob,30,1,"[8,8]",web,\n'
    )
    convert(tmp_path / "a.csv", tmp_path / "pay", mode="append")
    live.refresh().refresh()
    assert live.edge_x[2:, 0].tolist() == pytest.approx([1, 0.1, 8, 0.1, 9, 1])
    assert live.to_ids(["eve", "dee"]).tolist() == [3, 4]


def test_a_blank_value_is_like_a_missing_one(tmp_path):
    live = payments(tmp_path).graph().live()
    live.add([ROW | {"fee": float("nan"), "note": ""}, ROW | {"fee": 1.0, "note": "kept"}])
    convert([ROW | {"fee": None, "note": None}], tmp_path, mode="append")
    assert live.refresh().num_edge_events == 4


@pytest.mark.parametrize("types", [{}, {"src_type": "user", "dst_type": "shop"}])
def test_a_node_keeps_its_values_when_only_its_edges_are_committed(tmp_path, types):
    type = types.get("src_type")

    def ages(**given):
        rows = {"key": list(given), "age": list(given.values())}
        return ag.Nodes(rows, key="key", node_type=type, features=["age"])

    def seen():
        live.refresh()
        assert len(live.node_ids()) == ds.num_nodes
        return live.node_features(live.to_ids(["ann", "dee"], type), type).flatten().tolist()

    payments(tmp_path, **types)
    live = convert(ages(ann=30.0), tmp_path, mode="upsert").graph().live()
    live.add(ages(dee=40.0))
    for time in (31, 32):
        ds = convert([ROW | {"src": "dee", "time": time}], tmp_path, mode="append")
        assert seen() == [30, 40]
    convert(ages(dee=41.0), tmp_path, mode="upsert")
    assert seen() == [30, 41]


def test_a_refresh_follows_an_erasure_and_an_overwrite(tmp_path):
    ds = payments(tmp_path)
    live = ds.graph().live()
    live.add([ROW | {"dst": "cy"}, ROW, ROW | {"time": 40}])
    ds.erase(["cy"], progress=False)
    assert edges(live.refresh()) == [("ann", "bob", 10), ("ann", "bob", 30), ("ann", "bob", 40)]
    assert live.to_ids("cy", missing=-1) == -1
    live.add(passing := ROW | {"src": "dee"})
    convert([passing], tmp_path, mode="append").erase(["dee"], progress=False)
    assert live.refresh().to_ids("dee", missing=-1) == -1 and live.num_edge_events == 3
    roles = {"features": ["x", "via"], "categorical": ["via"], "time_unit": "ms"}
    convert([ROW | {"src": "zoe"}, ROW | {"time": 40_000}], tmp_path, mode="overwrite", **roles)
    expected = [("zoe", "bob", 30), ("ann", "bob", 30_000), ("ann", "bob", 40_000)]
    assert edges(live.refresh()) == expected


def test_a_remote_graph_keeps_its_keys_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    live = payments(f"memory://{tmp_path.name}/pay").graph().live()
    live.add(ROW | {"src": "dee"})
    assert live.refresh().neighbors(live.to_ids(["dee"]), num_nbrs=1).nbr_nids[0].item() == 1
    assert list(tmp_path.glob("*/*/nodes-*/keys*"))


def test_row_keys_are_skipped_as_by_an_append(tmp_path, capsys):
    def row(key, **changes):
        return {"id": key, "src": "a", "dst": "b", "time": 1, "x": 0.0} | changes

    ds = convert([row("one"), row("gone")], tmp_path, row_key="id", features=["x"], binary=False)
    live = ds.delete("id = 'gone'", progress=False).graph().live()
    counts = [live.add(row(key)) for key in ("two", "three", "one", "three", "gone")]
    assert counts == [1, 1, 0, 0, 1] and "1 row is skipped" in capsys.readouterr().err
    with pytest.raises(ag.InputError, match="only once"):
        live.add([row("four"), row("four")])
    convert([row("two", x=5.0)], tmp_path, mode="upsert")
    assert live.refresh().edge_x.flatten().tolist() == [0, 5, 0, 0]
    assert live.add(row("three")) == 0
    convert([row("three", time=9)], tmp_path, mode="upsert").delete("id = 'three'", progress=False)
    assert live.refresh().num_edge_events == 3  # one and two, and the live row "gone"


def test_a_parent_cannot_move_the_edges_of_its_children(tmp_path):
    def customer(key, joined):
        rows = {"key": [key], "joined": [joined]}
        return ag.Nodes(rows, key="key", node_type="customer", created_at="joined")

    orders = {"key": [1, 2], "at": [5, 5], "buyer": [7, 8]}
    roles = {"node_type": "order", "created_at": "at", "links": {"buyer": "customer"}}
    calls = ag.Edges(
        {"src": [7], "dst": [8], "time": [1]}, src_type="customer", dst_type="customer"
    )
    tables = [customer(0, 0), calls, ag.Nodes(orders, key="key", **roles)]
    live = convert(tables, tmp_path, binary=False).graph().live()
    with pytest.raises(ag.InputError, match="cannot move"):
        live.add(customer(7, 6))
    assert live.add(customer(8, 4)) == 1 and live.num_edge_events == 5


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_a_loader_keeps_the_rows_that_there_were(shared, engine):
    live, hooks = shared.graph(engine=engine).live(), [RecencyNeighborHook(num_nbrs=[3])]
    live.add(ROW | {"dst": "dee"})
    by_edge = DGDataLoader(live, batch_size=9, hooks=hooks)
    by_node = NodeLoader(live, live.to_ids(["ann"]), hooks=[RecencyNeighborHook(num_nbrs=[3])])
    live.add(ROW | {"time": 1})
    assert next(iter(by_edge)).edge_time.tolist() == [10, 20, 30]
    assert next(iter(by_node)).nbr_nids[0].tolist() == [[-1, 1, 3]]


def test_readers_see_each_add_whole_while_it_merges_and_refreshes(tmp_path, monkeypatch):
    monkeypatch.setattr(shortcuts, "MOST_ROWS", 3)
    live, done = payments(tmp_path).graph().live(), threading.Event()

    hook = SubgraphSamplerHook([-1])

    def spokes(number):
        """Three late edges of the hub, to new nodes, each with its own key as a feature."""
        own = [3 * number + n for n in range(3)]
        return [ROW | {"src": "cy", "dst": f"n{n}", "time": n % 17, "x": [n, 0.5]} for n in own]

    def read():
        counts = [0]
        while not done.is_set():
            assert (live.neighbors([2], num_nbrs=400).nbr_nids[0] >= 0).sum() % 3 == 1
            assert len(hook.sample(live, [2])[0].edata) % 3 == 1
            dg = live.pinned()
            found = dg.neighbors(dg.to_ids(["cy"]), 17, 400)
            ids = found.nbr_nids[0][found.nbr_nids[0] >= 0]
            x = found.nbr_edge_x[0][found.nbr_nids[0] >= 0][:, 0].int().tolist()
            assert dg.to_keys(ids).tolist() == [f"n{n}" for n in x]
            assert sorted(x) == list(range(len(x))) and len(x) % 3 == 0 and len(x) >= counts[-1]
            assert dg.to_ids(f"n{len(x)}", missing=-1) == -1
            counts.append(len(x))
        return counts

    live.neighbors([2]), hook.sample(live, [2])
    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for number in range(100):
                live.add(spokes(number))
                if number == 60:
                    convert(spokes(50) + spokes(7), tmp_path, mode="append")
                    live.refresh()
        finally:
            done.set()
        assert all(len(set(reader.result())) > 2 for reader in readers)
    assert live.num_edge_events == 302


def test_relations_that_are_not_on_record_are_scanned_for_only_when_new(tmp_path, monkeypatch):
    edges = {"src": [0], "dst": [1], "time": [1], "type": ["a"]}
    ds = convert(edges, tmp_path, src_type="user", dst_type="item", binary=False)
    unrecorded = replace(ds._snapshot.meta, relations=(), node_schemas=())  # as in format 1
    live = ag.Dataset(replace(ds._snapshot, meta=unrecorded)).graph().live()
    hook, queries, query = SubgraphSamplerHook([9]), [], LiveStore.query
    monkeypatch.setattr(LiveStore, "query", lambda *given: queries.append(1) or query(*given))
    for count, type in enumerate("aaaabbb", 2):
        live.add({"src": 0, "dst": count, "time": count, "type": type})
        assert sorted(hook.sample(live, [0])[0].ndata.n_id.tolist()) == list(range(count + 1))
    assert len(queries) == 2
