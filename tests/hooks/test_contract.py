"""A user's hook can have all that a built-in one has, and loses nothing by knowing none of it."""

import dataclasses
import os
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph import hooks
from arrowgraph.data import DGDataLoader, NodeLoader
from arrowgraph.exceptions import ArgumentError, ArrowGraphError, UsageError
from arrowgraph.hooks import HookContract, neighbors
from arrowgraph.hooks.adapter import contract_of
from tests.core import plain
from tests.data.released import job
from tests.hooks.small_graphs import batches, graph_of, random_edges


@pytest.fixture(scope="module")
def graph():
    return graph_of(random_edges(0))


class Jitter(hooks.StatelessHook):
    produces = {"jitter"}

    def __init__(self, width, seed):
        self.width, self.seed, self.prepared = width, seed, []

    def __hook_contract__(self):
        return HookContract(
            pure=True,
            prepare=lambda view: self.prepared.append((view, os.getpid())),
            ranks="edges",
            settings={"width": self.width},
            seeded=True,
        )

    def __call__(self, dg, batch):
        generator = np.random.default_rng(dg.context.key(self.seed))
        batch.jitter = torch.from_numpy(generator.random((len(batch.edge_src), self.width)))
        return batch


class Context(hooks.StatelessHook):
    uses_global_rng = False

    def __call__(self, dg, batch):
        context = dg.context
        batch.seen = context.epoch, context.position, context.history.eid, context.step.eid
        batch.view = context.view
        return batch


def test_a_users_hook_is_prepared_divided_and_saved(graph):
    def loader(width=2, seed=1, **options):
        return DGDataLoader(graph, 25, hooks=[Jitter(width, seed)], seed=0, **options)

    whole = [batch.jitter for batch in loader()]
    shares = zip(*(loader(rank=rank, world_size=3) for rank in range(3)), strict=True)
    assert plain.plain([torch.cat([each.jitter for each in step]) for step in shares]) == (
        plain.plain(whole)
    )
    resumed = loader(seed=2)
    resumed.load_state_dict(loader().state_dict())
    assert torch.equal(next(iter(resumed)).jitter, whole[0])
    with pytest.raises(ag.ArgumentError, match="width: saved 2, now 3"):
        loader(width=3).load_state_dict(loader().state_dict())

    hook = Jitter(1, 0)
    batches(graph, hook, size=50, num_workers=1, multiprocessing_context="fork")
    assert [(view is graph, process) for view, process in hook.prepared] == [(True, os.getpid())]


def test_the_context_names_the_batchs_place(graph):
    view = graph.slice_events(30, 70)
    loader = DGDataLoader(view, 20, hooks=[Context()], rank=1, world_size=2)
    loader.set_epoch(3)
    batch = list(loader)[1]
    assert plain.plain(batch.seen) == plain.plain((3, 50, graph.eid[:50], graph.eid[50:70]))
    assert batch.view is view and batch.eid.tolist() == list(range(60, 70))

    batch = list(NodeLoader(view, range(9), 4, hooks=[Context()]))[1]
    assert plain.plain(batch.seen) == plain.plain((0, 4, graph.eid[:70], view.eid))

    assert (view.context.position, view.context.history.num_events) == (30, 30)
    with pytest.raises(dataclasses.FrozenInstanceError):
        view.context.epoch = 1


@pytest.mark.parametrize(  # only a forked worker has the patch
    "options", [{"prefetch": 1}, {"num_workers": 1, "multiprocessing_context": "fork"}], ids=str
)
def test_an_empty_subclass_runs_where_its_parent_does(graph, options, monkeypatch):
    class Empty(hooks.RecencyNeighborHook):
        pass

    def noting(self, dg, batch, *found):
        batch.place = os.getpid(), threading.get_ident()
        return batch

    monkeypatch.setattr(neighbors.NeighborHook, "_NeighborHook__set_neighbors", noting)
    loader = DGDataLoader(graph, 50, hooks=[Empty(num_nbrs=[2])], **options)
    assert (os.getpid(), threading.get_ident()) not in [batch.place for batch in loader]
    loader.load_state_dict(loader.state_dict())


@pytest.mark.parametrize("options", [{}, {"prefetch": 2}], ids=str)
@pytest.mark.parametrize("method", ["__call__", "add_batch_attribute"])
@pytest.mark.parametrize("base", [hooks.NegativeEdgeSamplerHook, hooks.RecencyNeighborHook])
def test_a_subclass_with_code_of_its_own_sees_the_loop(graph, base, method, options):
    loop = {"step": 0}

    def override(self, *arguments):
        next(each for each in arguments if isinstance(each, ag.DGBatch)).step = loop["step"]
        return getattr(base, method)(self, *arguments)

    hook = type("Own", (base,), {method: override})(None, 9)
    for step, batch in enumerate(DGDataLoader(graph, 10, hooks=[hook], **options)):
        assert batch.step == step
        loop["step"] += 1


def test_a_subclass_may_compute_an_attribute_from_the_loop(graph):
    loop = {"step": 0}

    class Growing(hooks.NegativeEdgeSamplerHook):
        num_negatives = property(lambda self: loop["step"] + 1, lambda self, value: None)

    for batch in DGDataLoader(graph, 10, hooks=[Growing()]):
        loop["step"] += 1
        assert len(batch.neg) == 10 * loop["step"]


def test_the_built_in_hooks_are_pure():
    _, loader = job.loaders()
    made = loader._hook_manager.active_hooks
    impure = {type(hook).__name__ for hook in made if not contract_of(hook).pure}
    assert impure == {"NodeAnalyticsHook", "Noise", "Shifted", "Counting"}


@pytest.mark.parametrize("base", [hooks.StatelessHook, hooks.NeighborSamplerHook])
def test_the_contracts_words_mean_nothing_on_a_hook(graph, base):
    def refuse(*arguments):
        raise AssertionError("This is the user's own.")

    names = [field.name for field in dataclasses.fields(HookContract)] + ["contract", "context"]
    members = dict.fromkeys(names, refuse)
    if base is hooks.StatelessHook:
        hook = type("Old", (base,), members | {"__call__": lambda self, dg, batch: batch})()
    else:
        hook = type("Old", (base,), members)([2])
    loader = DGDataLoader(graph, 10, hooks=[hook], rank=0, world_size=2)
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 12


def test_a_bad_contract_is_refused(graph):
    with pytest.raises(ag.ArgumentError, match="ranks must be one of"):
        HookContract(ranks="all")
    with pytest.raises(ag.ArgumentError, match="needs pure=True"):
        HookContract(call_block=zip)
    hook = type("Wrong", (Context,), {"__hook_contract__": lambda self: {"pure": True}})()
    with pytest.raises(ag.BadHookProtocolError, match="must return a HookContract"):
        batches(graph, hook)


class Memory(hooks.StatefulHook):
    produces = {"seen"}

    def __init__(self, **declared):
        self.memory = torch.nn.Module()
        self.memory.register_buffer("seen", torch.zeros(()))
        self.declared = {"state": self.memory} | declared

    def __hook_contract__(self):
        return HookContract(**self.declared)

    def __call__(self, dg, batch):
        batch.seen = int(self.memory.seen.add_(1))
        return batch


def test_a_stateful_hook_is_saved_through_its_contract_alone(graph):
    class WithMore(Memory):
        def __call__(self, dg, batch):
            return batch

    first, second = (DGDataLoader(graph, 5, hooks=[Memory()]) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert next(iter(second)).seen == 2
    with pytest.raises(UsageError, match="which a resume would lose"):
        DGDataLoader(graph, 5, hooks=[WithMore()]).state_dict()


def test_settings_of_any_kind_are_compared(graph):
    def loader(value):
        return DGDataLoader(graph, 5, hooks=[Memory(settings={"own": [value]})])

    loader(object()).load_state_dict(loader(object()).state_dict())
    for saved, now in [(torch.half, torch.float), (Path("a"), Path("b")), (batches, graph_of)]:
        loader(saved).load_state_dict(state := loader(saved).state_dict())
        with pytest.raises(ArgumentError, match="own: saved"):
            loader(now).load_state_dict(state)


@pytest.mark.parametrize("declared", [{"seeded": True}, {"state": {}}, {"settings": [1]}])
def test_a_contract_that_cannot_be_kept_is_refused_at_once(graph, declared):
    with pytest.raises(ArrowGraphError, match=next(iter(declared))):
        next(iter(DGDataLoader(graph, 5, hooks=[Memory(**declared)])))
