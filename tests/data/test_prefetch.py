import threading
from unittest.mock import MagicMock

import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.data.prefetch import on_side_stream, prefetched
from arrowgraph.hooks import HookManager, NegativeEdgeSamplerHook, StatelessHook
from tests.data.loaders import LOADERS, Counter, Noise, edge_loader, fields


class Witness(StatelessHook):
    uses_global_rng = False

    def __init__(self, fail_at=None):
        self.calls, self.fail_at = threading.Semaphore(0), fail_at

    def __call__(self, dg, batch):
        if batch.eid[0] == self.fail_at:
            raise KeyError("from the hook")
        batch.thread = threading.current_thread()
        self.calls.release()
        return batch


def threads():
    return [each for each in threading.enumerate() if each.name.startswith("arrowgraph-prefetch")]


@pytest.mark.parametrize("make", LOADERS)
@pytest.mark.parametrize("more", [[], [Noise, Counter], [Counter]])
def test_neither_the_batches_nor_the_callers_draws_change(small, make, more):
    def run(prefetch):
        torch.manual_seed(0)
        loader = make(small, more, prefetch=prefetch)
        return [(fields(batch), torch.rand(1)) for _ in range(2) for batch in loader]

    assert run(3) == run(0)
    assert not threads()


def test_it_runs_ahead_by_its_depth(small):
    witness = Witness()
    batches = iter(DGDataLoader(small.graph(), 10, hooks=[witness], prefetch=2))
    assert next(batches).thread in threads()
    assert all(witness.calls.acquire(timeout=60) for _ in range(3))
    batches.close()
    assert not witness.calls.acquire(blocking=False)


@pytest.mark.parametrize("first", [Noise, Counter])
def test_hooks_with_state_or_global_draws_stay_with_the_caller(small, first):
    class After(Witness):
        requires = first.produces

    loader = edge_loader(small, [first, After], prefetch=2)
    assert {batch.thread for batch in loader} == {threading.current_thread()}


def test_an_error_comes_in_its_turn(small):
    graph, delivered = small.graph(), []
    loader = DGDataLoader(graph, 10, hooks=[Witness(fail_at=graph.eid[30])], prefetch=5)
    with pytest.raises(KeyError, match="from the hook"):
        for batch in loader:
            delivered.append(batch)
    assert len(delivered) == loader.state_dict()["step"] == 3
    assert not threads()


@pytest.mark.parametrize("make", LOADERS)
def test_leaving_the_loop_ends_the_thread(small, make):
    for _ in make(small, prefetch=2):
        assert threads()
        break
    assert not threads()


@pytest.mark.parametrize("options", [{"prefetch": 3}, {"num_workers": 1}])
def test_a_change_of_key_takes_effect_at_the_next_batch(small, options):
    manager = HookManager(["with", "without"])
    manager.register("with", NegativeEdgeSamplerHook())
    manager.set_active_hooks("with")
    batches = iter(DGDataLoader(small.graph(), 50, hook_manager=manager, **options))
    first = next(batches)
    manager.set_active_hooks("without")
    assert [hasattr(batch, "neg") for batch in (first, *batches)] == [True, False, False]


@pytest.mark.parametrize("options", [{"prefetch": -1}, {"prefetch": 1, "num_workers": 1}])
def test_bad_options_are_refused(small, options):
    with pytest.raises(ag.ArgumentError, match="prefetch"):
        edge_loader(small, **options)


def test_an_item_is_made_on_the_side_stream_and_waited_for(monkeypatch):
    """With a stand-in for CUDA, so it checks only the order of the calls."""
    cuda = MagicMock()
    monkeypatch.setattr(torch, "cuda", cuda)
    items = (cuda.make() and (number, torch.ones(1)) for number in range(2))
    ready = prefetched(on_side_stream(items, torch.device("cuda")), 1)
    assert [number for number, _ in ready] == [0, 1]
    calls = [name for name, *_ in cuda.mock_calls if "bool" not in name]
    assert calls[:12] == [
        *("current_stream", "Stream", "Stream().wait_stream"),
        *("is_initialized", "current_device", "set_device", "set_device"),
        *("stream", "stream().__enter__", "make", "stream().__exit__", "Stream().synchronize"),
    ]
    cuda.set_device.assert_called_with(cuda.current_stream().device)


def test_the_thread_takes_the_callers_device(monkeypatch):
    current = threading.local()
    current.device = 3
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(current, "device", 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: setattr(current, "device", index))
    assert list(prefetched((torch.cuda.current_device() for _ in range(2)), 1)) == [3, 3]


def test_category_codes_pass_the_side_stream(monkeypatch):
    monkeypatch.setattr(torch, "cuda", MagicMock())
    batch = ag.Batch(ag.DFRow, kind=ag.CategoricalTensor(torch.arange(2), 2))
    (handed,) = on_side_stream(iter([batch]), torch.device("cuda"))
    assert handed is batch
