"""Edges without a time beside timed ones: in every history, and in no window or split."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from arrowgraph import Edges, Nodes
from arrowgraph.binary import MemoryGraph
from arrowgraph.core.lookups import first_events, relations
from arrowgraph.data import DGDataLoader
from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook
from tests.datasets import column, convert, random_edges, rows

NODES = np.arange(14)


def timed(count, seed):
    edges = random_edges(count, seed=seed, nodes=12, times=60)
    return Edges(edges.set_column(2, "time", [edges["time"].to_numpy() - 30]), edge_type="met")


def timeless(count, seed):
    edges = random_edges(count, seed=seed, nodes=14).drop_columns("time")
    return Edges(edges, edge_type="knows", time=False)


@pytest.fixture(scope="module", params=["plain", "changed", "once static"])
def dataset(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("timeless")
    if request.param == "plain":
        return convert([timed(150, 0), timeless(30, 1)], path)
    if request.param == "changed":
        convert([timed(150, 0), timeless(30, 1)], path)
        convert([timeless(5, 2), timed(5, 3)], path, mode="append")
        return convert(timed(1, 4), path, mode="append").delete("eid % 31 = 0", progress=False)
    static = convert(timeless(40, 1), path).delete("eid = 3", progress=False)
    static.graph().neighbors(NODES)  # an index in which their time is 0
    return convert(timed(8, 0), path, mode="append")


def test_they_are_in_no_window_or_split(dataset):
    dataset.verify()
    eids = column(dataset, "SELECT eid FROM edges WHERE type_name = 'met' ORDER BY time, eid")
    assert len(eids) == column(dataset, "SELECT count(time) FROM edges")[0]
    span = rows(dataset, "SELECT min(time), max(time) FROM edges")[0]
    assert dataset._snapshot.meta.time_span == span
    for engine in ("index", "sql"):
        dg = dataset.graph(engine=engine)
        assert (dg.start_time, dg.end_time, dg.num_nodes) == (*span, 14)
        assert dg.slice_time(None, 99).eid.tolist() == eids
        assert dg.slice_events(0, 3).eid.tolist() == eids[:3]
        assert torch.cat([part.eid for part in dg.split()]).tolist() == eids
        assert dg.where("eid % 2 = 0").eid.tolist() == [eid for eid in eids if eid % 2 == 0]
        assert sum(len(batch.edge_src) for batch in DGDataLoader(dg, 50)) == len(eids)


@pytest.mark.parametrize("lookback", [None, 7])
def test_they_are_in_every_history(dataset, lookback):
    edges = rows(dataset, "SELECT src, dst, time, eid FROM edges ORDER BY time NULLS FIRST, eid")

    def plain(node, before):
        return [
            (eid, before - 1 if time is None else time, before if time is None else time)
            for src, dst, time, eid in edges
            for end in (src, dst)
            if end == node and (time is None or before - (lookback or 99) <= time < before)
        ][-8:]

    times = np.linspace(-35, 35, 14).astype(np.int64)
    graphs = dataset.graph(), dataset.graph(engine="sql")
    found = graphs[0].neighbors(NODES, times, [8, 8], lookback=lookback)
    for hop in range(2):
        seeds = zip(found.seed_nids[hop].tolist(), found.seed_times[hop].tolist(), strict=True)
        for place, (node, before) in enumerate(seeds):
            real = found.nbr_eids[hop][place] >= 0
            got = [found.nbr_eids[hop][place], found.nbr_edge_time[hop][place]]
            got += [found.seed_times[1].view(-1, 8)[place]] if hop == 0 else []
            expected = [each[: len(got)] for each in plain(node, before)]
            assert list(zip(*(each[real].tolist() for each in got), strict=True)) == expected
    for strategy in ("recent", "uniform", "weighted"):
        options = {"strategy": strategy, "lookback": lookback, "seed": 1}
        ours, sql = (dg.neighbors(NODES, times, [3, 2], **options) for dg in graphs)
        for name in ("nbr_eids", "nbr_edge_time", "seed_times"):
            assert all(map(torch.equal, getattr(ours, name), getattr(sql, name)))


def test_the_first_batch_and_the_macros_see_them(dataset):
    always = set(column(dataset, "SELECT eid FROM edges WHERE time IS NULL"))
    loader = DGDataLoader(dataset.graph(), 5, hooks=[RecencyNeighborHook(num_nbrs=[20])])
    assert {-1} < set(next(iter(loader)).nbr_eids[0].flatten().tolist()) <= always | {-1}
    assert set(column(dataset, "SELECT eid FROM snapshot(-99)")) == always
    assert set() < set(column(dataset, "SELECT eid FROM recent_neighbors(3, -99, 50)")) < always
    assert column(dataset, "SELECT sum(edges) FROM activity(9)") == [
        dataset.num_edges - len(always)
    ]
    with pytest.raises(ArgumentError, match="'knows' have no time"):
        dataset.graph().neighbors(NODES, strategy="uniform", decay=0.1)
    dataset.graph().neighbors(NODES, strategy="uniform", decay=0.1, edge_types="met")


def test_the_binaries_have_them_at_any_time(tmp_path):
    ds = convert([timed(40, 0), timeless(40, 1)], tmp_path)
    found = MemoryGraph(ds.path).neighbors([3], [0, 1], [-99])[0]
    expected = column(ds, "SELECT dst FROM edges WHERE src = 3 AND time IS NULL")
    assert sorted(found.tolist()) == sorted(expected) != []


def test_a_table_without_times_must_say_so(tmp_path):
    silent = Edges(pa.table({"src": [1], "dst": [2]}), edge_type="knows")
    with pytest.raises(InputError, match="time=False"):
        convert([timed(5, 0), silent], tmp_path)


def test_expiry_leaves_them(tmp_path):
    ds = convert([timed(3, 0), timeless(60, 1)], tmp_path).expire(99, progress=False)
    ds.verify()
    assert (ds.num_edges, ds.graph().num_events, ds._snapshot.meta.time_span) == (60, 0, None)
    assert [(each.src, each.type, each.dst) for each in relations(ds.graph())][-1] == (0, 1, 0)


def test_existing_negatives_go_by_created_at(tmp_path):
    items = Nodes(pa.table({"no": [0, 1, 2, 3], "at": [-9, -9, 5, 9]}), key="no", created_at="at")
    edges = Edges(pa.table({"src": [0, 0], "dst": [2, 4], "time": [1, 7]}))
    dg = convert([items, edges], tmp_path).graph()
    assert [each.tolist() for each in first_events(dg)] == [[0, 1, 2, 4, 3], [-9, -9, 5, 7, 9]]
    hook = NegativeEdgeSamplerHook(0, 5, num_negatives=50, existing=True)
    assert set(next(iter(DGDataLoader(dg, 1, hooks=[hook]))).neg.flatten().tolist()) == {0, 1}


def test_a_seed_without_a_time_comes_after_every_node(tmp_path):
    columns = {"no": range(14), "at": [-5] * 12 + [70, 90]}
    ds = convert([Nodes(columns, key="no", created_at="at"), timeless(9, 1)], tmp_path)
    for dataset, last in ((ds, 90), (ds.delete("id = 13", "nodes", progress=False), 70)):
        for dg in (dataset.graph(), dataset.graph(engine="sql")):
            assert dg.neighbors([0]).seed_times[0].tolist() == [last + 1]
            assert dg.slice_time(None, 20).neighbors([0]).seed_times[0].tolist() == [20]
    (live := ds.graph().live()).add(Nodes({"no": [14], "at": [95]}, key="no"))
    assert live.neighbors([0]).seed_times[0].tolist() == [96]
