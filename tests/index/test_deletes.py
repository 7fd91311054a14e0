"""The index of a version with tombstones answers as SQL does, and costs what they touch."""

import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.core import lookups
from arrowgraph.data import DGDataLoader
from arrowgraph.index import reads
from tests.index.test_planned import same, sampler

ROWS, NODES = 2000, 25


def edges(rng, keys, shape):
    count = len(keys)
    src, dst = (NODES * rng.random((2, count)) ** 3).astype(int)
    columns = {"k": keys, "src": src, "dst": dst, "type": rng.integers(3, size=count)}
    columns |= {"weight": rng.integers(4, size=count) / 2, "x": rng.random(count)}
    if shape != "static":
        columns["time"] = keys * 7 % 30 + rng.integers(2, size=count)  # many keep their times
    if shape == "removals":
        lives = rng.integers(1, 20, count)
        columns["removed_at"] = pa.array(columns["time"] + lives, mask=rng.random(count) < 0.6)
    return pa.table(columns)


def answers(graph, rng):
    src, dst, n = rng.integers(NODES, size=(3, 60)) // [[3], [3], [1]]
    view = graph.slice_events(100, 1500)
    found = [view.materialize(), graph.node_ids(), graph.where("x < 0.5").neighbors(src, 20)]
    found += [lookups.count_edges(view, src).tolist(), lookups.count_edges(view, src, dst).tolist()]
    found.append(lookups.nth_destination(view, src, n).tolist())
    for strategy in ("recent", "uniform", "weighted"):
        options = [{}, {"directed": True}, {"edge_types": [0, 2]}][rng.integers(3)]
        tail = graph.slice_events(graph.num_events - 200)
        found.append(list(DGDataLoader(tail, 100, hooks=[sampler(strategy, **options)])))
    return found


@pytest.mark.parametrize("shape", ["static", "temporal", "removals"])
def test_upserts_and_deletes_equal_sql(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(reads, "FEW", 8)
    rng, folder = np.random.default_rng(0), tmp_path / "graph"
    options = {"row_key": "k", "features": ["x"], "ids": "keep", "binary": False}
    dataset = ag.convert(edges(rng, np.arange(ROWS), shape), folder, progress=False, **options)
    dataset.graph().neighbors([0])
    first_segments = set(folder.glob(".index/edges-*"))
    for step in range(2):
        for count in (30, 10):  # the second joins the first's segment, and replaces some of it
            keys = rng.permutation(np.arange(0, ROWS + 200, 50))[:count]
            dataset = ag.convert(edges(rng, keys, shape), folder, mode="upsert", progress=False)
        dataset = dataset.delete(f"k % 97 = {step} OR k BETWEEN 900 AND 910")
        if step:
            dataset = dataset.delete(f"id = {NODES - 1}", table="nodes")
        assert dataset._snapshot.meta.tables["edges"].deletes
        expected = answers(dataset.graph(engine="sql"), np.random.default_rng(step))
        for way in ("mapped", "planned"):
            assert same(answers(dataset.graph(reads=way), np.random.default_rng(step)), expected)
    assert first_segments < set(folder.glob(".index/edges-*"))
    with pytest.raises(ag.InvalidNodeIDError):
        dataset.graph()._engine.node_values(
            dataset.graph()._engine.own.type["nodes"], np.array([24])
        )
