import pickle
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from arrowgraph.hooks import (
    BaseDGHook,
    DGHook,
    EdgeEventsSeenNodesTrackHook,
    HistoricalNegativeEdgeSamplerHook,
    HookManager,
    NodeAnalyticsHook,
    RecencyNeighborHook,
    SeedableHook,
    StatefulHook,
    StatelessHook,
)
from arrowgraph.hooks.registry import hook, list_hooks


class Passing:
    def __call__(self, dg, batch):
        return batch


class Suffixed(StatelessHook, SeedableHook):
    _cls_requires = {"edge_src"}
    _cls_produces = {"out"}

    def __init__(self, id=None, seed_keys=None):
        super().__init__()
        self._id = id
        self.seed_keys = seed_keys
        self.__post_init__()

    def __call__(self, dg, batch):
        self.add_batch_attribute(batch, "out", 1)
        return batch


def test_bases_supply_the_whole_protocol():
    for base, has_state in ((StatelessHook, False), (StatefulHook, True), (BaseDGHook, False)):
        made = type("Made", (Passing, base), {})()
        assert isinstance(made, DGHook)
        assert (made.requires, made.produces, made.has_state) == (set(), set(), has_state)
        assert made.reset_state() is None


def test_an_id_suffixes_products_and_the_name():
    made = Suffixed("a", seed_keys=["neg"])
    assert (made.requires, made.produces) == ({"edge_src", "neg"}, {"out_a"})
    assert repr(made) == "Suffixed_a"
    assert vars(made(None, SimpleNamespace())) == {"out_a": 1}
    assert (Suffixed().requires, Suffixed().produces) == ({"edge_src"}, {"out"})
    assert pickle.loads(pickle.dumps(made)).produces == {"out_a"}


@pytest.mark.parametrize(
    "made",
    [
        RecencyNeighborHook(2, [1], ["edge_src"], ["edge_time"]),
        HistoricalNegativeEdgeSamplerHook(),
        EdgeEventsSeenNodesTrackHook(2),
        NodeAnalyticsHook([0], 2),
    ],
    ids=repr,
)
def test_m5_a_stateful_hook_says_so_on_the_instance_too(made):
    assert made.has_state is type(made).has_state is True


def test_m6_hooks_may_assign_their_sets_and_skip_the_base_constructor():
    class Assigning(Passing, StatelessHook):
        def __init__(self):
            self.produces = {"x"}

    class Declaring(Passing, StatefulHook):
        requires = {"x"}

        def __init__(self):
            pass

    manager = HookManager(["train"])
    manager.register("train", second := Declaring())
    manager.register("train", first := Assigning())
    with manager.activate("train"):
        assert manager.active_hooks == (first, second)


def test_m7_a_subclass_inherits_what_its_parent_declares():
    class Child(Suffixed):
        pass

    assert Child("b").produces == {"out_b"}
    assert Child.produces == {"out"}


def test_adding_to_one_hooks_sets_leaves_the_others_alone():
    one, other = Suffixed(), Suffixed()
    one.requires.add("foo")
    one._produces.add("bar")
    assert (one.requires, one.produces) == ({"edge_src", "foo"}, {"out", "bar"})
    assert (other.requires, other.produces) == ({"edge_src"}, {"out"})


def test_dataclasses_can_be_hooks():
    @dataclass(frozen=True)
    class Scale(Passing, StatelessHook):
        factor: float
        _cls_produces = {"scaled"}

    assert Scale(2.0).produces == {"scaled"}


def test_the_registry_records_a_class_once_and_returns_it(monkeypatch):
    monkeypatch.setattr("arrowgraph.hooks.registry._classes", list_hooks())
    assert hook(hook(Suffixed)) is Suffixed
    assert list_hooks().count(Suffixed) == 1
    assert {"DeduplicationHook", "RecencyNeighborHook"} <= {cls.__name__ for cls in list_hooks()}
