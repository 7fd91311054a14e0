"""Batches that are made a block at a time are those that are made one by one."""

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph import hooks
from arrowgraph.data import DGDataLoader, NodeLoader, blocks
from arrowgraph.sampling import buffers
from tests.core import plain
from tests.data.loaders import Noise, few_descriptors
from tests.hooks.small_graphs import graph_of, random_edges

pytestmark = pytest.mark.filterwarnings("error:A call_block raised")

MODES = [{}, {"prefetch": 2}, {"num_workers": 1}]


class Plain(hooks.StatelessHook):
    """Runs a hook under its contract, but without its block call."""

    def __init__(self, hook):
        self.hook, self.requires, self.produces = hook, hook.requires, hook.produces
        self.whole_step = getattr(hook, "whole_step", False)

    def __call__(self, dg, batch):
        return self.hook(dg, batch)

    def __hook_contract__(self):
        contract = self.hook.__hook_contract__()
        return hooks.HookContract(prepare=contract.prepare, ranks=contract.ranks)


class Scaled(hooks.StatelessHook):
    """A user's block hook. Each batch says how long its block was, and when it was finished."""

    produces = {"scaled", "block"}

    def __init__(self, fail_at=None, lazily=True):
        self.factor, self.fail_at, self.lazily = torch.tensor([1, 1]), fail_at, lazily
        self.finished = []

    def __hook_contract__(self):
        return hooks.HookContract(pure=True, call_block=self.on_block)

    def __call__(self, dg, batch, block=0):
        if dg.context.position == self.fail_at:
            raise KeyError("from the hook")
        batch.scaled, batch.block = batch.eid * self.factor[0], block
        self.finished.append(weakref.ref(batch.scaled))
        return batch

    def on_block(self, views, batches):
        made = (self(dg, batch, len(views)) for dg, batch in zip(views, batches, strict=True))
        return made if self.lazily else list(made)


@pytest.fixture(scope="module")
def graph():
    edges = random_edges(0, count=150)
    events = [(time % 9, time) for time in range(0, 60, 7)]
    return graph_of(edges, events, events, edge_x=torch.rand(150, 2))


def samplers():
    return [
        hooks.RecencyNeighborHook(num_nbrs=[3, 2], include_batch=True),
        hooks.NeighborSamplerHook([2, 2], id="drawn", seed=1),
        hooks.RecencyNeighborHook(num_nbrs=[2], lookback=9, directed=True, id="near"),
    ]


def edge_hooks():
    return [
        hooks.NegativeEdgeSamplerHook(num_negatives=2, seed=2),
        hooks.NegativeEdgeSamplerHook(0, 99, 0.5, id="half", seed=3),
        hooks.NegativeEdgeSamplerHook(exclude="batch", id="absent", seed=4),
        hooks.HistoricalNegativeEdgeSamplerHook(id="past", seed=5),
        *samplers(),
        hooks.NeighborSamplerHook([2], ["neg_half"], ["neg_time_half"], id="of_half", seed=6),
    ]


def described(batches):
    return [(plain.plain(batch), repr(batch)) for batch in batches]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 7},
        {"batch_size": 9, "stride": 4, "shuffle": True, "prefetch": 2},
        {"batch_size": 1, "batch_unit": "s", "on_empty": None},
        {"batch_size": 4, "rank": 2, "world_size": 3},
        {"batch_size": 6, "rank": 0, "world_size": 2, "num_workers": 2},
    ],
    ids=str,
)
def test_edge_batches_are_those_made_one_by_one(graph, options):
    def run(made):
        return described(DGDataLoader(graph, hooks=[*made, Noise()], seed=0, **options))

    assert run(edge_hooks()) == run(map(Plain, edge_hooks()))


@pytest.mark.parametrize("options", [*MODES, {"rank": 1, "world_size": 2}], ids=str)
@pytest.mark.parametrize("times", [None, np.arange(45)], ids=["timeless", "timed"])
def test_node_batches_are_those_made_one_by_one(graph, times, options):
    def run(made):
        nodes = np.arange(45) % 9
        return described(NodeLoader(graph, nodes, 2, hooks=list(made), times=times, **options))

    assert run(samplers()) == run(map(Plain, samplers()))


@pytest.mark.parametrize("options", [*MODES, {"rank": 1, "world_size": 2}], ids=str)
def test_blocks_grow_from_one_batch(graph, options):
    sizes = [batch.block for batch in DGDataLoader(graph, 2, hooks=[Scaled()], **options)]
    assert sizes[0] == 1 and 16 <= max(sizes) <= blocks._MOST_BATCHES


def test_blocks_stay_within_their_bytes(graph, monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_BYTES", 20_000)
    made = [Scaled(), hooks.RecencyNeighborHook(num_nbrs=[50])]
    batches = list(DGDataLoader(graph.slice_time(1, 7), 1, hooks=made))
    assert max(batch.block for batch in batches) == 20_000 // (2 * 50 * 28 + 100)


def test_hooks_after_one_without_a_block_call_run_batch_by_batch(graph):
    assert {batch.block for batch in DGDataLoader(graph, 9, hooks=[Noise(), Scaled()])} == {0}


def test_a_batch_is_finished_when_it_is_handed_out_and_then_let_go(graph):
    first = Scaled()
    made = [first, hooks.NeighborSamplerHook([1])]
    for count, _ in enumerate(DGDataLoader(graph, 2, hooks=made), 1):
        assert len(first.finished) == count
        assert sum(scaled() is not None for scaled in first.finished) == 1


def test_a_block_call_sees_what_it_requires_of_an_earlier_one(graph):
    made = [Scaled(), hooks.RecencyNeighborHook(None, [1], ["scaled"], ["edge_time"])]
    for batch in DGDataLoader(graph, 5, hooks=made):
        assert batch.block and batch.seed_nids[0].tolist() == batch.eid.tolist()


@pytest.mark.parametrize("options", MODES, ids=str)
def test_a_kept_batch_holds_and_pickles_only_its_own(options):
    made = [hooks.NegativeEdgeSamplerHook(num_negatives=50), hooks.RecencyNeighborHook(None, 3)]
    loader = DGDataLoader(graph_of(random_edges(0, count=1280)), 20, hooks=made, **options)
    first = next(iter(loader))
    tracemalloc.start()  # NumPy reports to it
    kept = list(loader)[-1]
    gc.collect()
    buffers._free.clear()  # spare memory, which no batch holds
    held = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    )
    tracemalloc.stop()
    size = len(pickle.dumps(kept))
    assert size < 1.1 * len(pickle.dumps(first))
    assert size / 4 < sum(trace.size for trace in held.traces) < 1.5 * size
    assert not kept.neg.is_shared()


def _assign(manager, scaled, negatives, recent):
    scaled.factor = torch.tensor([2, 2])
    negatives.seed = 99


def _resize(manager, scaled, negatives, recent):
    recent.num_nbrs[0] = 4


def _reset(manager, scaled, negatives, recent):
    recent.reset_state()


def _load(manager, scaled, negatives, recent):
    state = manager.state_dict()
    state["hooks"]["hooks['on'][1]"]["seed"] = 5
    manager.load_state_dict(state)


def _reset_in_place(manager, scaled, negatives, recent):
    scaled.factor += 1
    manager.reset_state()


def _meet_another_graph(manager, scaled, negatives, recent):
    list(DGDataLoader(graph_of([(node, 20, 25) for node in range(9)]), 9, hooks=[recent]))


def _switch(manager, scaled, negatives, recent):
    manager.set_active_hooks("off")


@pytest.mark.parametrize("options", MODES, ids=str)
@pytest.mark.parametrize(
    "change", [_assign, _resize, _reset, _load, _reset_in_place, _meet_another_graph, _switch]
)
def test_a_change_takes_effect_at_the_next_batch(change, options):
    graph, earlier = graph_of(random_edges(1)), graph_of([(node, 30, -1) for node in range(9)])

    def run(at, **options):
        manager = hooks.HookManager(["on", "off"])
        made = Scaled(), hooks.NegativeEdgeSamplerHook(seed=0), hooks.RecencyNeighborHook(None, 40)
        for hook in made:
            manager.register("on", hook)
        manager.set_active_hooks("on")
        list(DGDataLoader(earlier, 9, hooks=made[2:]))
        if at == 0:
            change(manager, *made)
        batches = []
        for batch in DGDataLoader(graph, 8, hook_manager=manager, **options):
            vars(batch).pop("block", None)
            batches.append(plain.plain(batch))
            if len(batches) == at:
                change(manager, *made)
        return batches

    before, after = run(None), run(0)
    assert before[9] != after[9]
    assert run(9, **options) == before[:9] + after[9:]


@pytest.mark.parametrize("options", MODES, ids=str)
@pytest.mark.parametrize("lazily", [True, False])
def test_an_error_comes_at_its_own_batch(graph, lazily, options):
    delivered = []
    with pytest.raises(KeyError, match="from the hook"):
        for batch in DGDataLoader(graph, 2, hooks=[Scaled(42, lazily)], **options):
            delivered.append(batch)
    assert len(delivered) == 21


def test_a_faulty_block_call_is_named(graph):
    class Failing(Scaled):
        __hook_contract__ = Scaled.__hook_contract__

        def on_block(self, views, batches):
            raise KeyError("only in blocks")

    class Reversing(Scaled):
        __hook_contract__ = Scaled.__hook_contract__

        def on_block(self, views, batches):
            return reversed(batches)

    with pytest.warns(UserWarning, match="only in blocks"):
        assert len(list(DGDataLoader(graph, 100, hooks=[Failing()]))) == 2
    with pytest.raises(ag.BadHookProtocolError, match="call_block of Reversing"):
        list(DGDataLoader(graph, 2, hooks=[Reversing()]))


class Many(hooks.StatelessHook):
    produces = {"many", "odd"}

    def __call__(self, dg, batch):
        batch.many = list(torch.arange(1500).split(3))
        batch.odd = {
            "half": torch.ones(2, dtype=torch.bfloat16),
            "turned": torch.arange(12).view(3, 4).T[::2],
            "sparse": torch.eye(2).to_sparse(),
            "scalar": torch.tensor(True),
            "nothing": torch.empty(0, 3),
            "learnt": torch.ones(1, requires_grad=True),
        }
        return batch


def test_workers_bring_any_number_and_kind_of_tensors(graph):
    expected = list(DGDataLoader(graph, 25, hooks=[Many()]))
    with few_descriptors(1024):
        found = list(DGDataLoader(graph, 25, hooks=[Many()], num_workers=2, timeout=60))
    for one, other in zip(found, expected, strict=True):
        assert torch.equal(torch.stack(one.many), torch.stack(other.many))
        torch.testing.assert_close(one.odd, other.odd, rtol=0, atol=0)
        assert one.odd["learnt"].requires_grad
        one.many[0] += 1


def test_workers_leave_a_device_to_the_main_process(graph, monkeypatch):
    class Witness(hooks.StatelessHook):
        requires = {"nbr_nids"}

        def __call__(self, dg, batch):
            batch.devices = dg.device.type, batch.nbr_nids[0].device.type
            return batch

    to = torch.Tensor.to

    def guarded(tensor, *args, **kwargs):
        moved = to(tensor, *args, **kwargs)
        assert moved.is_cpu or torch.utils.data.get_worker_info() is None
        return moved

    monkeypatch.setattr(torch.Tensor, "to", guarded)
    on_meta, options = graph.to("meta"), {"num_workers": 1}
    for loader in (
        DGDataLoader(on_meta, 60, hooks=[*edge_hooks(), Witness()], **options),
        NodeLoader(on_meta, range(9), 4, hooks=[*samplers(), Witness()], **options),
    ):
        assert [batch.devices for batch in loader] == [("meta", "meta")] * 3
