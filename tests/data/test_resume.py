import io

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, NodeLoader
from arrowgraph.data.stream import stream_batches
from arrowgraph.hooks import (
    HistoricalNegativeEdgeSamplerHook,
    HookManager,
    NodeAnalyticsHook,
    RecencyNeighborHook,
    StatefulHook,
)
from tests.core import plain
from tests.data import loaders
from tests.data.loaders import LOADERS, Counter, Noise, edge_loader, fields, listed, row_stream
from tests.data.released import job
from tests.datasets import convert, random_edges


def through_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    assert file.tell() < 10_000
    file.seek(0)
    return torch.load(file, weights_only=True)


def check_every_step(make, make_again=None):
    """Over two epochs. Each loader draws other default seeds, as a new process would."""
    loader, batches = make(), []
    states = [(loader.state_dict(), 0)]
    for _ in range(2):
        for batch in loader:
            batches.append(fields(batch))
            states.append((loader.state_dict(), len(batches)))
        states.append((loader.state_dict(), len(batches)))
    assert batches
    for state, done in states:
        resumed = (make_again or make)()
        resumed.load_state_dict(through_file(state))
        assert plain.plain(resumed.state_dict()) == plain.plain(state)
        rest = [batch for _ in range(state["epoch"], 2) for batch in listed(resumed)]
        assert rest == batches[done:]


@pytest.mark.parametrize("make", LOADERS)
@pytest.mark.parametrize("options", [{}, {"prefetch": 3, "rank": 1, "world_size": 2}], ids=str)
def test_a_resume_at_every_step(small, make, options):
    check_every_step(lambda: make(small, [Noise, Counter], **options))


def test_skipped_windows_and_running_statistics_resume(small):
    def make():
        hooks = [HistoricalNegativeEdgeSamplerHook(), NodeAnalyticsHook([1, 2], loaders.NODES)]
        graph = small.graph().where("time NOT BETWEEN 10 AND 29").slice_time(5, 35)
        return DGDataLoader(graph, 4, "s", hooks=hooks)

    check_every_step(make)


@pytest.mark.parametrize("make", LOADERS[:2])
@pytest.mark.parametrize(("before", "after"), [(2, 0), (0, 2)])
def test_the_number_of_workers_may_change(small, make, before, after):
    loader = make(small, [Noise, Counter], num_workers=before)
    batches = iter(loader)
    next(batches)
    resumed = make(small, [Noise, Counter], num_workers=after)
    resumed.load_state_dict(loader.state_dict())
    assert listed(resumed) == listed(batches) != []


@pytest.mark.parametrize("make", [edge_loader, row_stream])
def test_the_number_of_ranks_may_change(small, make):
    loader = make(small)
    batches = iter(loader)
    next(batches)
    ranks = [make(small, rank=rank, world_size=2) for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(loader.state_dict())
    joined = [one["eid"] + other["eid"] for one, other in zip(*map(listed, ranks), strict=True)]
    assert joined == [step["eid"] for step in listed(batches)]


def test_earlier_batches_are_not_made_again(small):
    calls = []

    class Noting(Noise):
        def __call__(self, dg, batch):
            calls.append(1)
            return batch

    loader = edge_loader(small, [Noting])
    for _ in zip(range(5), loader, strict=False):
        pass
    calls.clear()
    resumed = edge_loader(small, [Noting])
    resumed.load_state_dict(loader.state_dict())
    assert len(list(resumed)) == len(calls) == 2


@pytest.mark.parametrize("make", [edge_loader, row_stream])
@pytest.mark.parametrize(("epoch", "steps"), [(0, 6), (1, 7)])
def test_set_epoch_keeps_the_place_only_in_the_saved_epoch(small, make, epoch, steps):
    loader = make(small)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(epoch)
    assert len(listed(loader)) == steps
    assert len(listed(loader)) == 7


@pytest.mark.parametrize("make", LOADERS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 6}, "batch_size: saved 5, now 6"),
        ({"shuffle": False}, "shuffle: saved True, now False"),
        ({"seed": 2}, "seed: saved 1, now 2"),
        ({"drop_last": True}, "drop_last: saved False, now True"),
    ],
)
def test_other_settings_are_refused(small, make, options, message):
    saved = {"batch_size": 5, "seed": 1}
    with pytest.raises(ag.ArgumentError, match=message):
        make(small, **saved | options).load_state_dict(make(small, **saved).state_dict())


def test_other_data_is_refused(small, tmp_path):
    first = convert(random_edges(20), tmp_path / "graph", features=["x"], binary=False)
    second = convert(random_edges(5), tmp_path / "graph", mode="append", binary=False)
    graph = first.graph()
    cases = [
        (edge_loader(first), edge_loader(second), "dataset_version: saved 1, now 2"),
        (row_stream(first), row_stream(second), "dataset_version: saved 1, now 2"),
        (edge_loader(first), edge_loader(small), "dataset: saved"),
        (edge_loader(first), row_stream(first), "saved 'DGDataLoader', now 'BatchStream'"),
        (DGDataLoader(graph), DGDataLoader(graph.slice_events(3)), r"\[0, 20\], now \[3, 20\]"),
        (DGDataLoader(graph), DGDataLoader(graph.where("x >= 0")), "where: saved None"),
        (DGDataLoader(graph), DGDataLoader(first.graph(features=[])), "columns.edge_x"),
        (NodeLoader(graph, [0, 1] * 30), NodeLoader(graph, [1, 0] * 30), "nodes: saved '60 values"),
        (edge_loader(first), edge_loader(first, [Noise]), "saved None, now .*Noise"),
        (
            *(DGDataLoader(plain.graph_of([(0, dst, 5)])) for dst in (1, 2)),
            "saved 'in memory, with digest",
        ),
        (
            *(DGDataLoader(graph, hooks=[RecencyNeighborHook(num_nbrs=[k])]) for k in (2, 3)),
            r"num_nbrs: saved \[2\], now \[3\]",
        ),
    ]
    for saved, other, message in cases:
        before = other.state_dict()
        with pytest.raises(ag.ArgumentError, match=message):
            other.load_state_dict(saved.state_dict())
        assert other.state_dict() == before
    for wrong in (None, {"model": {}}):
        with pytest.raises(ag.ArgumentError, match="Expected the result of"):
            edge_loader(first).load_state_dict(wrong)


def test_a_query_that_changed_its_order_is_refused():
    def stream(values):
        return stream_batches(pa.table({"n": values}).to_reader, ag.DFRow, 2)

    first, second = stream([1, 2, 3, 4]), stream([3, 4, 1, 2])
    next(iter(first))
    second.load_state_dict(first.state_dict())
    with pytest.raises(ag.UsageError, match="ORDER BY"):
        list(second)


def test_separately_built_graphs_stay_history():
    def make(with_earlier=True):
        manager = HookManager(["train", "val"])
        manager.register_shared(RecencyNeighborHook(num_nbrs=[2]))
        manager.set_active_hooks("val")
        earlier = plain.graph_of([(0, 1, 1), (0, 2, 2)] if with_earlier else [(7, 7, 7)])
        graphs = earlier.slice_events(0, 1), plain.graph_of([(3, 4, 8), (0, 5, 9)])
        return manager, *(DGDataLoader(graph, hook_manager=manager) for graph in graphs)

    manager, train, val = make()
    list(train)
    state = through_file(manager.state_dict())
    expected = listed(val)
    assert expected[1]["nbr_nids.0"][0] == [-1, 1]
    manager, train, val = make()
    manager.load_state_dict(state)
    assert listed(val) == expected

    manager, train, val = make(with_earlier=False)
    manager.load_state_dict(state)
    with pytest.raises(ag.UsageError, match="make its loader"):
        list(val)
    manager.reset_state()
    assert len(list(val)) == 2


def test_another_view_of_the_same_dataset_needs_no_loader(small):
    hook = RecencyNeighborHook(num_nbrs=[2])
    loader = DGDataLoader(small.graph(), 50, hooks=[hook])
    list(DGDataLoader(small.graph().where("x > 0.25"), 50, hooks=[hook]))
    loader.load_state_dict(loader.state_dict())
    assert listed(loader) == listed(DGDataLoader(small.graph(), 50, hooks=[hook]))


def test_state_is_never_dropped_in_silence(small):
    class Forgetful(StatefulHook):
        def __call__(self, dg, batch):
            return batch

    class Derived(RecencyNeighborHook):
        def __call__(self, dg, batch):
            self.last = batch
            return super().__call__(dg, batch)

    class Unsafe(Forgetful):
        load_state_dict = Counter.load_state_dict

        def state_dict(self):
            return {"count": np.zeros(2)}

    cases = (Forgetful(), "Forgetful has"), (Derived(None, 2), "Derived"), (Unsafe(), "from_numpy")
    for hook, message in cases:
        with pytest.raises(ag.UsageError, match=message):
            DGDataLoader(small.graph(), hooks=[hook]).state_dict()


@pytest.mark.parametrize("ranks", job.RANKS)
def test_a_checkpoint_of_the_first_release_gives_the_batches_that_it_gave_there(ranks):
    saved = torch.load(job.CHECKPOINT, weights_only=True)
    _earlier, loader = job.loaders(**job.RANKS[ranks])
    loader.load_state_dict(saved["state"])
    assert job.digests(loader) == saved[ranks]
    assert len(saved[ranks]) == 5
