"""Loaders in the loops of others, and under the real Lightning."""

import json
import warnings

import pytest

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, NodeLoader
from arrowgraph.hooks import HookManager, NegativeEdgeSamplerHook
from tests.data.launch import run_ranks
from tests.data.loaders import listed
from tests.support import need


@pytest.fixture
def script():
    need("lightning")
    from tests.data import lightning_rank

    return lightning_rank


def pairs(loader):
    return [list(pair) for b in listed(loader) for pair in zip(b["eid"], b["neg"], strict=True)]


def test_a_short_pass_warns_if_its_length_was_asked_for(small):
    gappy = small.graph().where("time // 5 <> 2")
    skipping, dropping = (DGDataLoader(gappy, 5, "s", each) for each in ("skip", "drop"))
    with warnings.catch_warnings(action="error"):
        assert len(dropping) == 7 and listed(dropping) == listed(skipping)
        assert len(list(skipping)) == len(list(skipping)) == 7
    assert len(skipping) == 8
    with pytest.warns(UserWarning, match="had 7 batches, but len.loader. is 8.*on_empty='drop'"):
        listed(skipping)


def test_a_loader_keeps_its_key_and_its_epoch(small):
    manager = HookManager(["train", "val"])
    manager.register("val", NegativeEdgeSamplerHook())
    tied = DGDataLoader(small.graph(), 20, hook_manager=manager, hook_key="val", epoch=2)
    free = DGDataLoader(small.graph(), 20, hook_manager=manager)
    free.set_epoch(2)
    with manager.activate("val"):
        expected = pairs(free)
    with manager.activate("train"):
        assert pairs(tied) == pairs(tied) == expected
    tied.set_epoch(5)
    assert pairs(tied) == expected and tied.batch_size == 20
    with pytest.raises(ag.UnknownKeyError):
        DGDataLoader(small.graph(), hook_manager=manager, hook_key="test")


def test_a_new_loader_that_repeats_its_draws_warns(small):
    graph, hooks = small.graph(), [NegativeEdgeSamplerHook()]
    fixed = [NegativeEdgeSamplerHook(fixed=True)]
    with warnings.catch_warnings(action="error"):
        first = pairs(DGDataLoader(graph, 20, hooks=hooks))
        pairs(DGDataLoader(graph.slice_time(20), 20, hooks=hooks))
        pairs(DGDataLoader(graph, 20, hooks=hooks, epoch=0))
        for epoch in range(2):
            pairs(DGDataLoader(graph, 20, hooks=fixed))
            told = DGDataLoader(graph, 20, hooks=hooks)
            told.set_epoch(epoch)
            pairs(told)
    with pytest.warns(UserWarning, match="NegativeEdgeSamplerHook repeated the draws"):
        assert pairs(DGDataLoader(small.graph(), 20, hooks=hooks)) == first


def test_lightning_fits_validates_and_predicts(small, script):
    model, (train, val) = script.Recorder(), script.loaders(small)
    script.trainer(max_epochs=3, num_sanity_val_steps=0).fit(model, train, val)
    plain_train, plain_val = script.loaders(small)
    assert model.train_log == {epoch: pairs(plain_train) for epoch in range(3)}
    assert model.val_log == dict.fromkeys(range(3), expected := pairs(plain_val))

    model, run = script.Recorder(), script.trainer()
    run.validate(model, val, verbose=False)
    assert model.val_log == {0: expected}
    assert [pair for batch in run.predict(model, val) for pair in batch] == expected
    model.predict_dataloader = lambda: script.loaders(small)[1]
    assert [pair for batch in run.predict(model) for pair in batch] == expected
    model.predict_step = lambda batch: batch.node_y_nids.tolist()
    assert run.predict(model, NodeLoader(small.graph(), [3, 1, 2], 2)) == [[3, 1], [2]]


@pytest.mark.parametrize("when", [{"every_n_epochs": 1}, {"every_n_train_steps": 1}], ids=str)
def test_lightning_resumes_with_the_same_batches(small, script, tmp_path, when):
    from lightning.pytorch.callbacks import ModelCheckpoint

    whole, saver = script.Recorder(), ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    options = {"enable_checkpointing": True, "callbacks": saver}
    script.trainer(max_epochs=3, **options).fit(whole, *script.loaders(small))
    plain = script.loaders(small)[0]
    sizes = [len(batch.eid) for _ in range(3) for batch in plain]
    expected = [pair for epoch in range(3) for pair in whole.train_log[epoch]]
    steps = [len(plain), 2 * len(plain)] + [2, len(plain) + 1] * ("every_n_train_steps" in when)
    for step in steps:
        model, saved = script.Recorder(), tmp_path / f"step={step}.ckpt"
        script.trainer(max_epochs=3).fit(model, *script.loaders(small), ckpt_path=saved)
        rest = [pair for log in model.train_log.values() for pair in log]
        assert rest == expected[sum(sizes[:step]) :], step


@pytest.mark.long
def test_lightning_divides_each_step_between_two_ranks(small, script):
    output = run_ranks("tests/data/lightning_rank.py", small.path)
    train, val = script.loaders(small)
    expected = [pairs(train), pairs(train), pairs(val), pairs(val)]
    for whole, first, second in zip(expected, *json.loads(output.splitlines()[-1]), strict=True):
        assert first and second and sorted(first + second) == sorted(whole)
        assert first == [pair for pair in whole if pair in first]
