"""Planned, mapped and SQL reads give the same batches."""

import threading

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph import hooks
from arrowgraph.data import DGDataLoader, NodeLoader, planning
from arrowgraph.index import reads, rows
from tests.core import plain
from tests.data.loaders import Noise

NODES = 40


def edge_input(edges):
    table = plain.edge_table(edges)
    if "removed_at" not in table.schema.names:
        table = table.append_column("removed_at", pa.nulls(len(edges), pa.int64()))
    return ag.Edges(table, features=["x"])


def grown(folder, seed, removals, sizes=(900, 120, 20, 3), nodes=NODES):
    """Appends that are late or in order, and that declare nodes which earlier edges had named."""
    rng, edges = np.random.default_rng(seed), []
    for number, size in enumerate(sizes):
        times = (0, 80 + 10 * number) if rng.integers(3) else (70 + 10 * number, 80 + 10 * number)
        edges += (
            new := plain.random_edges(seed + number, size, nodes, times, len(edges), removals)
        )
        keys = np.arange(number, nodes, len(sizes))
        values = pa.table({"key": keys, "v": [[key + 0.5] * 300 for key in keys]})
        tables = [edge_input(new), ag.Nodes(values, key="key", features=["v"])]
        options = (
            {"mode": "append"} if number else {"time_unit": "s", "ids": "keep", "binary": False}
        )
        dataset = ag.convert(tables, folder, progress=False, **options)
    return dataset, edges


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return grown(tmp_path_factory.mktemp("planned") / "graph", 0, removals=True)[0]


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """Tiny budgets, and a note of the spans, the direct reads and the temporary files."""
    seen = {"spans": [], "reads": [], "spills": []}

    def noting(owner, name, kind, what):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: (seen[kind].append(what(*a)), original(*a))[1])

    monkeypatch.setattr(reads, "FEW", 8)
    monkeypatch.setattr(reads, "WINDOW_BYTES", 3000)
    monkeypatch.setattr(reads.Reads, "span_bytes", lambda *_: seen.get("budget", 300_000))
    noting(planning, "make_block", "spans", lambda batches, numbers, calls: numbers)
    noting(reads, "_read", "reads", lambda descriptor, buffer, offset: offset)
    noting(rows, "_Copied", "spills", lambda copy, places, on_disk: on_disk)
    return seen


def out_of_memory(monkeypatch):
    monkeypatch.setattr(reads, "available_memory", lambda: 0)


def sampler(strategy, **options):
    if strategy == "recent":
        return hooks.RecencyNeighborHook(num_nbrs=[3, 2], **options)
    return hooks.NeighborSamplerHook([3, 2], weighted=strategy == "weighted", seed=1, **options)


def edge_loader(graph, *more, strategy="uniform", **options):
    chosen = [hooks.NegativeEdgeSamplerHook(0, NODES, seed=2), sampler(strategy), *more]
    return DGDataLoader(graph, 25, hooks=chosen, seed=3, **options)


def node_loader(graph, *more, strategy="uniform", **options):
    seeds = {"times": np.arange(3 * NODES), "seed": 3}
    chosen = [sampler(strategy), *more]
    return NodeLoader(graph, np.arange(3 * NODES) % NODES, 4, hooks=chosen, **seeds, **options)


def same(one, other):
    """As `plain.plain` compares, without making lists of wide features."""
    if isinstance(one, torch.Tensor):
        return one.dtype == other.dtype and torch.equal(one, other)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
    return same(vars(one), vars(other)) if hasattr(one, "__dict__") else one == other


@pytest.mark.parametrize("seed", range(4))
def test_all_three_ways_agree_through_appends_and_late_events(tmp_path, seen, monkeypatch, seed):
    dataset, _ = grown(tmp_path / "graph", seed, removals=seed > 0)
    rng = np.random.default_rng(seed)
    for strategy in ("recent", "uniform", "weighted"):
        options = {
            "directed": bool(rng.integers(2)),
            "include_batch": bool(rng.integers(2)),
            "edge_types": [None, None, [1], [0, 2]][rng.integers(4)],
            "lookback": [None, 30][rng.integers(2)],
        }
        predicate = [None, "rating > -2"][rng.integers(2)]

        def batches(strategy=strategy, options=options, predicate=predicate, **way):
            graph = dataset.graph(**way)
            graph = graph.where(predicate) if predicate else graph
            return list(DGDataLoader(graph, 270, hooks=[sampler(strategy, **options)]))

        mapped = batches(reads="mapped")
        assert same(mapped, batches(engine="sql")) and same(mapped, batches(reads="planned"))
        with monkeypatch.context() as patch:
            out_of_memory(patch)
            assert same(mapped, batches(reads="mapped")) and same(mapped, batches(reads="auto"))
    assert seen["reads"]


@pytest.mark.parametrize("lifetime", [2, 40, None])
def test_hubs_with_removed_edges_equal_sql(tmp_path, lifetime):
    """Runs of some thousand entries, of which few, about half or all but a few are removed."""
    rng = np.random.default_rng(0)
    for count, options in ((3000, {"ids": "keep", "binary": False}), (200, {"mode": "append"})):
        time, ends = rng.integers(100, size=count), rng.integers(2, size=(2, count))
        kept = rng.random(count) < (0.01 if lifetime else 0.999)
        columns = {"src": ends[0], "dst": ends[1], "time": time, "weight": rng.random(count)}
        removed_at = pa.array(time + rng.integers(1, (lifetime or 9) + 1, count), mask=kept)
        table = pa.table(columns | {"removed_at": removed_at})
        dataset = ag.convert(table, tmp_path / "graph", progress=False, **options)
        for strategy in ("recent", "uniform", "weighted"):
            for more in ({}, {"directed": True, "lookback": 33}):
                ours, theirs = (
                    dataset.graph(engine=engine).neighbors(
                        np.arange(50) % 2, np.arange(50) * 3, 7, strategy=strategy, seed=0, **more
                    )
                    for engine in ("index", "sql")
                )
                assert same(ours, theirs)


def test_runs_that_end_at_a_leaf_s_end_equal_sql(tmp_path):
    lengths = np.array([63, 64, 65, 127, 128, 129, 256])
    src, time = np.arange(7).repeat(lengths), np.concatenate([np.arange(n) for n in lengths])
    removed_at = pa.array(time + 3, mask=time % 31 == 0)
    table = pa.table({"src": src, "dst": 0 * src + 9, "time": time, "removed_at": removed_at})
    dataset = ag.convert(table, tmp_path / "graph", ids="keep", binary=False, progress=False)
    for strategy in ("recent", "uniform", "weighted"):
        graphs = dataset.graph(), dataset.graph(engine="sql")
        assert same(*(g.neighbors(range(7), lengths, 3, strategy=strategy, seed=0) for g in graphs))


def test_directed_samples_among_many_types_equal_sql(tmp_path):
    src, dst, types, time = np.random.default_rng(0).integers(12, size=(4, 500))
    table = pa.table({"src": src, "dst": dst, "type": types, "time": time})
    dataset = ag.convert(table, tmp_path / "graph", ids="keep", binary=False, progress=False)
    graphs, options = (dataset.graph(), dataset.graph(engine="sql")), {"directed": True, "seed": 0}
    assert same(*(g.neighbors(range(12), 9, 3, strategy="uniform", **options) for g in graphs))
    assert [path.name for path in dataset.path.glob(".index/*/adj*")] == ["adjacency-by-direction"]


def test_a_span_is_cut_short_when_its_batches_cost_more_than_the_last(tmp_path, monkeypatch):
    events = pa.table({"key": np.arange(2000) % 5, "t": np.arange(2000) - 2000, "v": [1.0] * 2000})
    tables = [edge_input(plain.random_edges(0, 2000)), ag.Nodes(events, key="key", time="t")]
    dataset = ag.convert(tables, tmp_path / "graph", ids="keep", binary=False, progress=False)
    shares, prepare = [], planning.Planner._prepare

    def noting(planner, span, *more):
        prepared = prepare(planner, span, *more)
        shares.append(span.memory / span.memory_limit)
        return prepared

    monkeypatch.setattr(planning.Planner, "_prepare", noting)
    hook = hooks.RecencyNeighborHook(num_nbrs=[20])
    ways = (dataset.graph(reads=way) for way in ("mapped", "planned"))
    assert same(*(list(DGDataLoader(graph, 50, hooks=[hook])) for graph in ways))
    assert 0.5 < max(shares) < 1.7


def test_a_pure_hook_that_changes_the_edges_runs_before_the_next(dataset):
    class Halved(hooks.StatelessHook):
        produces = {"halved"}

        def __hook_contract__(self):
            return hooks.HookContract(pure=True)

        def __call__(self, dg, batch):
            for name in ("edge_src", "edge_dst", "edge_time"):
                setattr(batch, name, getattr(batch, name)[::2])
            batch.halved = True
            return batch

    for batch in DGDataLoader(dataset.graph(), 50, hooks=[Halved(), sampler("recent")]):
        assert len(batch.seed_nids[0]) == 2 * len(batch.edge_src)


@pytest.mark.parametrize("make", [edge_loader, node_loader])
@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "recent", "shuffle": True},
        {"rank": 1, "world_size": 3},
        {"prefetch": 2},
        {"num_workers": 2},
    ],
    ids=str,
)
def test_loader_options_change_nothing(dataset, seen, make, options):
    for more in ((), (Noise(), hooks.SubgraphHook(merge=True))):
        mapped = list(make(dataset.graph(reads="mapped"), *more, **options))
        assert not seen["spans"]
        assert same(mapped, list(make(dataset.graph(reads="planned"), *more, **options)))
        assert len(seen["spans"][0]) == 1 < max(map(len, seen["spans"])) < len(mapped) - 1
        seen["spans"].clear()


@pytest.mark.parametrize("make", [edge_loader, node_loader])
def test_a_checkpoint_resumes_the_other_way(dataset, make):
    loader = make(dataset.graph(reads="planned"), shuffle=True)
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    for step, reads_as in ((4, "mapped"), (17, "planned")):
        resumed = make(dataset.graph(reads=reads_as), shuffle=True)
        resumed.load_state_dict(states[step])
        assert same(list(resumed), batches[step + 1 :])


def test_features_that_memory_cannot_hold_go_through_a_file(dataset, seen, monkeypatch):
    monkeypatch.setattr(rows, "_SPILLED_FROM", 0)
    seen["budget"] = 8000
    for make in (edge_loader, node_loader):
        assert same(*(list(make(dataset.graph(reads=way))) for way in ("mapped", "planned")))
        assert any(seen["spills"])
        seen["spills"].clear()


def test_node_features_are_planned_once_the_loop_asks_for_them(dataset, monkeypatch):
    graph, on_caller = dataset.graph(reads="planned"), []
    reader, caller = graph._engine.nodes.reader, threading.current_thread()

    def noting(*arguments):
        on_caller.append(threading.current_thread() is caller)
        return reader(*arguments)

    monkeypatch.setattr(graph._engine.nodes, "reader", noting)
    reference = dataset.graph(reads="mapped")
    for batch in edge_loader(graph):
        on_caller.clear()
        ids = batch.nbr_nids[1]
        assert torch.equal(graph.node_features(ids), reference.node_features(ids))
    assert not any(on_caller)


def test_auto_follows_the_memory_within_a_pass(dataset, seen, monkeypatch):
    monkeypatch.setattr(reads, "_SECONDS_BETWEEN_CHECKS", 0)
    expected, found = list(edge_loader(dataset.graph())), []
    assert not seen["spans"]
    for batch in edge_loader(dataset.graph()):
        found.append(batch)
        if len(found) == 5:
            out_of_memory(monkeypatch)
    assert same(found, expected) and seen["spans"][0] == range(5, 6)


class Seeds(hooks.StatelessHook):
    """Reads what the loop has set, so it must not run ahead."""

    produces = {"neg", "neg_time"}

    def __call__(self, dg, batch):
        batch.neg, batch.neg_time = torch.full_like(batch.edge_dst, self.node), batch.edge_time
        return batch


class PureSeeds(Seeds):
    def __hook_contract__(self):
        return hooks.HookContract(pure=True)


@pytest.mark.parametrize("kind", [Seeds, PureSeeds])
def test_only_pure_hooks_are_planned_and_all_see_the_loop(dataset, seen, kind):
    seeds, seeds.node = kind(), 0
    graph = dataset.graph(reads="planned")
    for step, batch in enumerate(DGDataLoader(graph, 50, hooks=[seeds, sampler("recent")])):
        assert batch.seed_nids[0][-1] == seeds.node
        seeds.node = step // 8
    assert bool(seen["spans"]) == (kind is PureSeeds)


def test_leaving_a_pass_ends_its_threads(dataset):
    before = threading.active_count()
    batches = iter(edge_loader(dataset.graph(reads="planned")))
    next(batches)
    assert threading.active_count() > before
    batches.close()
    assert not [each for each in threading.enumerate() if each.name.startswith("arrowgraph-read")]
    assert not [each for each in threading.enumerate() if "prefetch" in each.name]


def test_an_unknown_way_is_refused(dataset):
    with pytest.raises(ag.ArgumentError, match="'auto', 'mapped' or 'planned', not 'direct'"):
        dataset.graph(reads="direct")
