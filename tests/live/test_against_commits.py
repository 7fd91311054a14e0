"""A live graph against its twin: the same version, with the pending rows really appended."""

import pickle
import shutil
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.hooks import SubgraphSamplerHook
from arrowgraph.writing.pending import shortcuts
from tests.datasets import convert
from tests.support import fuzz_seeds

SAMPLINGS = [
    {},
    {"strategy": "uniform", "directed": True},
    {"edge_types": [0], "lookback": 40},
    {"strategy": "weighted"},
    {"strategy": "uniform", "replace": True, "decay": 0.01},
]


class Shop:
    """Text keys of two types, categories, vectors, node events, and times as timestamps."""

    samplings = SAMPLINGS[:3]
    subgraphs = [{}, {"strategy": "recent", "merge": True, "direction": "in", "inclusive": True}]

    def __init__(self, rng):
        self.rng, self.now, self.serial = rng, 60, 0

    def first(self):
        return [self.items(8), self.edges(60), self.events(30)]

    def batch(self):
        make = self.rng.choice([self.edges, self.edges, self.edges, self.events, self.items])
        return make(self.rng.choice([1, 1, 2, 7]))

    def keys(self, prefix, count):
        return [f"{prefix}{n}" for n in self.rng.integers(0, self.now // 5, count)]

    def times(self, count):
        self.now += 2
        return (self.now - self.rng.choice([0, 0, 0, 1, 30], count)).tolist()

    def numbers(self, count):
        self.serial += count
        return list(range(self.serial - count, self.serial))

    def edges(self, count):
        rows = {
            "src": self.keys("k", count),
            "dst": self.keys("k", count),
            "time": [datetime.fromtimestamp(time, UTC) for time in self.times(count)],
            "price": self.rng.random(count).tolist(),
            "via": self.rng.choice(["web", "app", f"till {self.now // 30}"], count).tolist(),
        }
        roles = {"features": ["price", "via"], "categorical": ["via"], "time_unit": "s"}
        to = "item" if count > 9 or self.rng.random() < 0.7 else "user"  # one type, two relations
        return ag.Edges(rows, src_type="user", dst_type=to, edge_type="paid", **roles)

    def events(self, count):
        rows = {"key": self.keys("k", count), "time": self.times(count)}
        rows["mood"] = self.rng.random((count, 2)).tolist()
        roles = {"time": "time", "time_unit": "s", "features": ["mood"]}
        return ag.Nodes(rows, key="key", node_type="user", **roles)

    def items(self, count):
        """Some have been mentioned before."""
        rows = {"key": [f"k{3 * n}" for n in self.numbers(count)], "size": self.rng.random(count)}
        return ag.Nodes(rows, key="key", node_type="item", features=["size"])


class Calls(Shop):
    """Kept ids, row keys, a column of types, weights and removals."""

    samplings = SAMPLINGS

    def first(self):
        return [self.edges(70)]

    def batch(self):
        return self.edges(self.rng.choice([1, 1, 1, 3, 11]))

    def edges(self, count):
        times, ends = self.times(count), self.rng.integers(0, self.now // 5, (2, count))
        rows = {
            "id": self.numbers(count),
            "src": ends[0],
            "dst": ends[1],
            "time": times,
            "type": self.rng.choice(["call", "call", f"kind {self.now // 40}"], count).tolist(),
            "weight": self.rng.integers(0, 4, count),
            "removed_at": pa.array([t + 9 if t % 5 == 0 else None for t in times], pa.int64()),
            "x": self.rng.random(count, np.float32),
        }
        return ag.Edges(pa.table(rows), row_key="id", features=["x"])


class Orders(Shop):
    """Foreign keys whose parents come before or after, and timeless edges."""

    samplings = SAMPLINGS[:3]

    def __init__(self, rng):
        super().__init__(rng)
        self.customers_made = 0

    def first(self):
        return [self.customers(6), self.orders(30), self.shelves(10)]

    def batch(self):
        make = self.rng.choice([self.orders, self.orders, self.customers, self.shelves])
        return make(self.rng.choice([1, 1, 2]))

    def customers(self, count):
        self.customers_made += count
        keys = list(range(self.customers_made - count, self.customers_made))
        rows = {"key": keys, "joined": self.times(count), "age": self.rng.random(count)}
        return ag.Nodes(
            rows, key="key", node_type="customer", created_at="joined", features=["age"]
        )

    def orders(self, count):
        buyers = self.rng.integers(0, self.customers_made + 3, count).tolist()
        rows = {"key": self.numbers(count), "at": self.times(count), "buyer": buyers}
        rows["total"] = self.rng.random(count)
        roles = {"created_at": "at", "links": {"buyer": "customer"}, "features": ["total"]}
        return ag.Nodes(rows, key="key", node_type="order", **roles)

    def shelves(self, count):
        rows = {"src": self.rng.integers(0, 6, count), "dst": self.rng.integers(0, 9, count)}
        rows["x"] = self.rng.random(count)
        return ag.Edges(rows, time=False, src_type="customer", dst_type="shelf", features=["x"])


class Static(Shop):
    samplings = [SAMPLINGS[0], SAMPLINGS[1]]

    def first(self):
        return [self.batch(40)]

    def batch(self, count=2):
        self.now += 2
        rows = {"src": self.keys("", count), "dst": self.keys("n", count)}
        return ag.Edges(rows | {"x": self.rng.random(count)}, features=["x"])


def assert_equal(ours, theirs, what):
    if isinstance(theirs, torch.Tensor):
        assert ours.dtype == theirs.dtype and torch.equal(ours, theirs), what
    elif isinstance(theirs, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_equal(one, other, what)
    elif isinstance(theirs, ag.Batch):
        assert_equal(*(sorted(each.asdict().items()) for each in (ours, theirs)), what)
    elif hasattr(theirs, "__dict__"):
        for name, value in vars(theirs).items():
            assert_equal(getattr(ours, name), value, (what, name))
    else:
        assert ours == theirs, what


def assert_same_graph(live, twin, world, thoroughly):
    dg = twin.graph()
    ids = dg.node_ids()
    assert_equal(live.node_ids(), ids, "ids")
    assert live.to_keys(ids).tolist() == twin.to_keys(ids).tolist()
    for type in twin.info()["node_types"]:
        own = dg.node_ids(type)
        keys = twin.to_keys(own)
        assert live.to_ids(keys.repeat(3), type).tolist() == own.repeat_interleave(3).tolist()
        assert [live.to_ids(key, type) for key in keys[-3:]] == own[-3:].tolist()
        assert_equal(live.node_features(own, type), dg.node_features(own, type), type)
    is_timed = not isinstance(world, Static)
    times = world.rng.integers(20, world.now + 3, len(ids)) if is_timed else None
    if is_timed:
        assert_equal(*(g.node_features(ids, times=times) for g in (live, dg)), "as of")
    for sampling in world.samplings if thoroughly else [{}]:
        for when in (times, None):
            found = (g.neighbors(ids, when, [3, 2], seed=1, **sampling) for g in (live, dg))
            assert_equal(*found, sampling)
    for options in world.subgraphs if thoroughly else world.subgraphs[:1]:
        hook = SubgraphSamplerHook([3, 2], seed=1, **options)
        (ours, seeds), (theirs, expected) = (hook.sample(g, ids, times) for g in (live, dg))
        assert_equal([seeds, ours.edge_index], [expected, theirs.edge_index], options)
        assert_equal([ours.ndata, ours.edata], [theirs.ndata, theirs.edata], options)
    assert (live.start_time, live.end_time) == (dg.start_time, dg.end_time)
    if thoroughly:
        assert_equal(live.materialize(), dg.materialize(), "events")


def assert_same_views(live, twin):
    dg = twin.graph()
    ids, views = dg.node_ids(), [lambda g: g.where("src % 2 = 0"), lambda g: g.slice_events(9, 50)]
    for view in (*views, lambda g: pickle.loads(pickle.dumps(g))):
        assert_equal(view(live).materialize(), view(dg).materialize(), "events")
        assert_equal(view(live).neighbors(ids), view(dg).neighbors(ids), "neighbours")
    assert_equal(live.static_node_x, dg.static_node_x, "static_node_x")


@pytest.mark.parametrize("seed", fuzz_seeds(1))
@pytest.mark.parametrize("kind", [Shop, Calls, Orders, Static])
def test_fuzz_adds_appends_and_refreshes_give_the_committed_graph(
    tmp_path, monkeypatch, kind, seed
):
    for module in ("index.live", "index.live_adjacency", "core.live"):
        monkeypatch.setattr(f"arrowgraph.{module}.FULL_ROWS", 3)
    monkeypatch.setattr("arrowgraph.index.live._GROWTH", 2)
    long_ways, take_in = [], shortcuts.take_in
    monkeypatch.setattr(shortcuts, "take_in", lambda *a: long_ways.append(1) or take_in(*a))
    rng = np.random.default_rng(seed)
    world, real, pending, adds = kind(rng), tmp_path / "real", [], 0
    ds = convert(world.first(), real, binary=False)
    ds = ds.delete("eid = 17", progress=False) if kind is not Orders else ds
    live = ds.graph().live()
    for turn in range(3):
        folder = shutil.copytree(real, tmp_path / str(turn))
        twin = ag.open(folder)
        twin = convert(pending, folder, mode="append") if pending else twin
        if turn:
            assert_same_graph(live, twin, world, thoroughly=False)
        # The edges of links are numbered commit by commit, so each add needs one of its own.
        for size in (1, 1, 1) if kind is Orders else (7,):
            pending += (batches := [world.batch() for _ in range(size)])
            for batch in batches:
                assert live.add(batch) == len(pa.table(batch.source))
                live.neighbors([0])  # so that its segments have parts when they merge
            twin, adds = convert(batches, folder, mode="append"), adds + size
        assert_same_graph(live, twin, world, thoroughly=turn == 2)
        if turn == 2:
            break
        before = live.pinned()
        chosen = rng.random(len(pending)) < 0.6
        committed = [batch for batch, goes in zip(pending, chosen, strict=True) if goes]
        pending = [batch for batch, goes in zip(pending, chosen, strict=True) if not goes]
        ds = convert([world.batch(), *committed[::-1]], real, mode="append")
        if turn and kind is not Orders:  # also of rows that were pending just now
            ds = ds.delete("eid % 23 = 0 OR eid = (SELECT max(eid) FROM edges)", progress=False)
            ds = ds.compact(progress=False) if seed % 2 else ds
        live.refresh()
        assert_equal(before.materialize(), twin.graph().materialize(), "the earlier view")
    assert_same_views(live, twin)
    assert seed or 0 < len(long_ways) < adds  # the usual run has both ways
