"""Every kind of write, in random order, against a plain model. Each kept version must agree."""

import copy
import random
import shutil
import tempfile
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import arrowgraph as ag
from arrowgraph.binary.folder import read_graph_meta
from arrowgraph.binary.layout import PartitionFiles
from arrowgraph.binary.mapped import Partition
from arrowgraph.binary.records import partition_records
from arrowgraph.writing import removal
from tests.datasets import convert, rows
from tests.support import fuzz_seeds
from tests.writing.model import FEED_OPTIONS, Model, delete_of, edges_of, feed_table, holders

KEYS = [f"node-{letter}" for letter in "abcdefghijkl"]
TIMES = 12
seeds = st.integers(0, 2**32)


class Changes(RuleBasedStateMachine):
    """A seed stands for each write's rows, so that even the simplest example has many."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.path, self.model, self.kept, self.tags = self.root / "graph", Model(), {}, {}
        self.ids, self.rng, self.dataset, self.steps = {}, random.Random(), None, 0

    @initialize(seed=seeds, share=st.sampled_from([0.9, 0.1]))
    def create(self, seed, share):
        removal.MOST_DEAD_SHARE = share  # tables this small would hardly ever keep a tombstone
        self.rng.seed(seed)
        changes = self.changes(24, "c")
        self.model.feed(changes, upsert=True)
        self.wrote(convert(feed_table(changes), self.path, **FEED_OPTIONS))
        self.add_events(seed)

    def reseed(self, seed):
        self.steps += 1
        self.rng.seed(f"{seed} {self.steps} {self.rng.random()}")
        return self.rng

    def changes(self, count, ops):
        rng, found = self.rng, []
        for op in rng.choices(ops, k=count):
            key, seq = rng.randrange(30), rng.randrange(self.steps + 3)
            row = *rng.choices(KEYS, k=2), rng.randrange(TIMES), float(rng.randrange(99))
            found.append(delete_of(key, seq) if op == "d" else (key, *row, seq, op))
        return found

    @rule(seed=seeds, mode=st.sampled_from(["upsert", "upsert", "append"]))
    def feed(self, seed, mode):
        count = self.reseed(seed).randint(1, 8)
        changes = self.changes(count, "uud" if mode == "upsert" else "c")
        self.model.feed(changes, upsert=mode == "upsert")
        self.wrote(convert(feed_table(changes), self.path, mode=mode))

    @rule(seed=seeds, name=st.sampled_from(["age", "rank"]))
    def upsert_nodes(self, seed, name):
        rng = self.reseed(seed)
        values = {key: float(rng.randrange(1, 99)) for key in rng.sample(KEYS, rng.randint(1, 6))}
        for key, value in values.items():
            self.model.nodes.setdefault(key, {})[name] = value
        table = pa.table({"name": list(values), name: list(values.values())})
        self.wrote(convert(ag.Nodes(table, key="name", features=[name]), self.path, mode="upsert"))

    @rule(seed=seeds)
    def add_events(self, seed):
        rng = self.reseed(seed)
        new = [(rng.choice(KEYS), rng.randrange(TIMES), float(rng.randrange(99))) for _ in range(6)]
        self.model.add_nodes(*(each[0] for each in new))
        self.model.events += new
        self.model.labels += new
        table = pa.table(list(map(list, zip(*new, strict=True))), ["name", "time", "v"])
        nodes = ag.Nodes(table, key="name", time="time", features=["v"], label="v")
        self.wrote(convert(nodes, self.path, mode="append"))

    @rule(seed=seeds)
    def delete_edges(self, seed):
        rest = self.reseed(seed).randrange(7)
        self.model.drop_edges(lambda key, edge: key % 7 == rest)
        self.wrote(self.dataset.delete(f"id % 7 = {rest}"))

    @rule(seed=seeds)
    def delete_node(self, seed):
        key = self.reseed(seed).choice(KEYS)
        self.model.drop_nodes({key})
        self.wrote(self.dataset.delete(f"key = '{key}'", table="nodes"))

    @rule(seed=seeds)
    def expire(self, seed):
        before = self.reseed(seed).randint(1, 5)
        self.model.expire(before)
        self.wrote(self.dataset.expire(before))

    @rule(seed=seeds)
    def erase(self, seed):
        key = self.reseed(seed).choice(sorted(self.model.nodes) or KEYS)
        try:
            dataset = self.dataset.erase([key])
        except ag.UnknownKeyError:
            assert not any(key in model.nodes for model in self.kept.values())
            return
        models = [self.model, *self.kept.values()]
        theirs = {row for each in models for row, edge in each.edges.items() if key in edge[1:3]}
        for model in models:
            model.drop_nodes({key})
            model.deleted = {row: seq for row, seq in model.deleted.items() if row not in theirs}
        assert not holders(key, self.root)
        self.wrote(dataset)

    @rule()
    def compact(self):
        self.wrote(self.dataset.compact(progress=False))
        assert self.dataset.info()["binary_partitions"]

    @rule()
    def tag(self):
        self.tags[f"tag-{len(self.tags)}"] = self.dataset.tag(f"tag-{len(self.tags)}").version

    @rule(seed=seeds)
    def restore(self, seed):
        version, used = self.reseed(seed).choice(sorted(self.kept)), self.model.next_eid
        self.model = copy.deepcopy(self.kept[version])
        self.model.next_eid = used
        self.wrote(self.dataset.restore(version))

    @rule()
    def vacuum(self):
        self.check_kept_versions()
        self.dataset.vacuum(keep=timedelta(0))
        for version in self.kept.keys() - {self.dataset.version, *self.tags.values()}:
            del self.kept[version]
            with pytest.raises(ag.StaleDatasetError, match="vacuumed"):
                ag.open(self.path, version=version)

    def wrote(self, dataset):
        self.dataset, self.kept[dataset.version] = dataset, copy.deepcopy(self.model)
        self.check_sql(dataset, self.model)
        self.check_binaries(dataset, self.model)

    def teardown(self):
        try:
            if self.dataset is not None:
                self.check_kept_versions()
        finally:
            shutil.rmtree(self.root)

    def check_kept_versions(self):
        assert [each["version"] for each in self.dataset.versions()] == sorted(self.kept)
        for name, version in self.tags.items():
            assert ag.open(self.path, version=name).version == version
        for version, model in self.kept.items():
            dataset = ag.open(self.path, version=version)
            self.check_sql(dataset, model)
            for engine in ("index", "sql"):
                self.check_graph(dataset, model, engine)
            dataset.verify()

    def check_sql(self, dataset, model):
        assert edges_of(dataset) == model.edges
        nodes = dataset.sql("FROM nodes").to_arrow_table().to_pylist()
        own = {n["key"]: {c: n[c] for c in ("age", "rank") if n.get(c)} for n in nodes}
        assert own == model.nodes and len(nodes) == dataset.num_nodes == len(own)
        for node in nodes:
            assert self.ids.setdefault(node["id"], node["key"]) == node["key"]
        for table, expected in (("node_events", model.events), ("node_labels", model.labels)):
            found = (
                rows(dataset, f'SELECT id, "time", v FROM {table}')
                if table in dataset.info()["tables"]
                else []
            )
            assert sorted((self.ids[n], *rest) for n, *rest in found) == sorted(expected)
        times = [e[3] for e in model.edges.values()] + [e[1] for e in model.events + model.labels]
        span = dataset.info()["time"]
        assert (span["first"], span["last"]) == (min(times, default=None), max(times, default=None))

    def check_graph(self, dataset, model, engine):
        graph = dataset.graph(engine=engine)
        batch = graph.materialize()
        columns = batch.edge_src.tolist(), batch.edge_dst.tolist(), batch.edge_time.tolist()
        found = [(self.ids[s], self.ids[d], t) for s, d, t in zip(*columns, strict=True)]
        assert found == [edge[1:4] for edge in model.in_order]
        if model.edges:
            assert batch.edge_x[:, 0].tolist() == [edge[4] for edge in model.in_order]
        if model.events:
            in_order = sorted(model.events, key=lambda event: event[1])
            assert batch.node_x[:, 0].tolist() == [event[2] for event in in_order]
        keys = sorted(model.nodes)
        ids = dataset.to_ids(keys)
        if keys:
            recent = graph.neighbors(ids, [TIMES] * len(keys), 3, directed=True).nbr_nids[0]
            for key, near in zip(keys, recent.tolist(), strict=True):
                last = [edge[2] for edge in model.in_order if edge[1] == key][-3:]
                assert [self.ids[n] for n in near if n >= 0] == last
        if names := [each["column"] for each in dataset.info()["tables"]["nodes"]["features"]]:
            expected = [[model.nodes[key].get(name, 0) for name in names] for key in keys]
            assert graph.node_features(ids).tolist() == expected

    def check_binaries(self, dataset, model):
        if not (partitions := dataset.info()["binary_partitions"]):
            assert not list(self.path.glob("*_*.index"))
            return
        described = read_graph_meta(self.path)
        mapped = [Partition(PartitionFiles(self.path, n), described) for n in range(partitions)]
        records = [r for p in mapped for t in partition_records(p, 1 << 20) for r in t.to_pylist()]
        edges = [r for r in records if r["dst"] >= 0]
        found = [(self.ids[r["src"]], self.ids[r["dst"]], r["created_at"]) for r in edges]
        assert sorted(found) == sorted(edge[1:4] for edge in model.edges.values())
        assert {self.ids[r["src"]] for r in records} <= model.nodes.keys()


def test_fuzz_every_kept_version_agrees_with_the_model(monkeypatch, tmp_path):
    monkeypatch.setattr(removal, "MOST_DEAD_SHARE", removal.MOST_DEAD_SHARE)  # to put it back
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    options = {"max_examples": len(fuzz_seeds(3)), "stateful_step_count": 10}
    run_state_machine_as_test(Changes, settings=settings(phases=[Phase.generate], **options))


def test_every_rule_once(monkeypatch, tmp_path):
    """A few drawn examples may leave some out."""
    monkeypatch.setattr(removal, "MOST_DEAD_SHARE", removal.MOST_DEAD_SHARE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    machine = Changes()
    machine.create(seed=1, share=0.9)
    for name, arguments in {
        "feed": {"seed": 2, "mode": "upsert"},
        "upsert_nodes": {"seed": 3, "name": "age"},
        "tag": {},
        **{name: {"seed": 4} for name in ("delete_edges", "expire", "delete_node", "erase")},
        "restore": {"seed": 5},
        "compact": {},
        "vacuum": {},
    }.items():
        getattr(machine, name)(**arguments)
    machine.teardown()
