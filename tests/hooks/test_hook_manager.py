from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from arrowgraph.exceptions import (
    BadEncoderProtocolError,
    BadHookProtocolError,
    UnresolvableHookDependenciesError,
)
from arrowgraph.hooks import (
    DeduplicationHook,
    DeviceTransferHook,
    HookManager,
    PinMemoryHook,
    StatelessHook,
)


class Step:
    """A hook by structure alone."""

    has_state = False

    def __init__(self, name, requires=(), produces=()):
        self.name, self.requires, self.produces = name, set(requires), set(produces)
        self.resets = 0

    def __call__(self, dg, batch):
        batch.ran.append(self.name)
        return batch

    def reset_state(self):
        self.resets += 1


def manager_of(*hooks):
    manager = HookManager(["train", "val"])
    for hook in hooks:
        manager.register("train", hook)
    return manager


def ran(manager):
    return manager.execute_active_hooks(None, SimpleNamespace(ran=[])).ran


def order(*hooks):
    manager = manager_of(*hooks)
    with manager.activate("train"):
        return [getattr(hook, "name", type(hook).__name__) for hook in manager.active_hooks]


def test_keys():
    assert HookManager(keys=["b", "a"]).keys == ["b", "a"]
    with pytest.raises(ValueError, match="at least one key"):
        HookManager([])
    with pytest.raises(TypeError, match=r"\['train'\]"):
        HookManager("train")


@pytest.mark.parametrize("method", ["set_active_hooks", "resolve_hooks", "reset_state"])
def test_an_unknown_key_lists_the_known_ones(method):
    with pytest.raises(KeyError, match=r"'test'.*\['train', 'val'\]"):
        getattr(manager_of(), method)("test")
    with pytest.raises(KeyError):
        manager_of().register("test", Step("a"))


def test_activation_nests_and_survives_an_exception():
    manager = manager_of(Step("train"))
    manager.register("val", Step("val"))
    manager.register_shared(Step("shared"))
    assert ran(manager) == []
    with manager.activate("train"):
        with pytest.raises(ZeroDivisionError), manager.activate("val"):
            assert ran(manager) == ["shared", "val"]
            raise ZeroDivisionError
        assert ran(manager) == ["shared", "train"]
    assert ran(manager) == []


def test_nothing_is_registered_while_a_key_is_active():
    manager = manager_of()
    manager.set_active_hooks("val")
    with pytest.raises(RuntimeError, match="'val' is active"):
        manager.register("train", Step("a"))
    with pytest.raises(RuntimeError):
        manager.register_shared(Step("a"))
    manager.set_active_hooks(None)
    manager.register("train", Step("a"))


def test_the_order_is_cached_until_the_next_registration():
    first = Step("first")
    manager = manager_of(first)
    manager.resolve_hooks()
    first.requires = {"x"}
    with manager.activate("train"):
        assert ran(manager) == ["first"]
    manager.register("train", Step("maker", produces={"x"}))
    with manager.activate("train"):
        assert ran(manager) == ["maker", "first"]
    manager.register_shared(Step("shared"))
    with manager.activate("train"):
        assert ran(manager) == ["shared", "maker", "first"]


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (object(), "`requires`.*`produces`.*`has_state`.*reset_state.*__call__"),
        (lambda dg, batch: batch, "`requires`"),
        (PinMemoryHook, r"an instance, PinMemoryHook\(...\)"),
        (StatelessHook(), "`__call__\\(dg, batch\\)` is missing"),
        (type("Text", (PinMemoryHook,), {"produces": "neg"})(), "`produces` must be a set"),
    ],
)
def test_what_is_not_a_hook_is_refused(thing, message):
    with pytest.raises(BadHookProtocolError, match=message):
        manager_of(thing)
    with pytest.raises(BadHookProtocolError, match=message):
        manager_of().register_shared(thing)


def test_a_hook_that_forgets_to_return_the_batch_is_named():
    class Forgetful(StatelessHook):
        def __call__(self, dg, batch):
            pass

    manager = manager_of(Forgetful())
    with manager.activate("train"), pytest.raises(BadHookProtocolError, match="Forgetful returned"):
        ran(manager)


def test_ready_hooks_run_first_in_first_out():
    hooks = Step("B", requires={"x"}), Step("A", produces={"x"}), Step("C")
    assert order(*hooks) == ["A", "C", "B"]


def test_negatives_come_before_neighbors_unless_they_need_them():
    neighbors = Step("neighbors", produces={"nbr_nids_a"})
    assert order(neighbors, Step("neg", produces={"neg"})) == ["neg", "neighbors"]
    assert order(Step("hard", {"nbr_nids_a"}, {"neg"}), neighbors) == ["neighbors", "hard"]


def test_hooks_that_rewrite_an_attribute_keep_their_order():
    scale, clip = Step("scale", {"x"}, {"x"}), Step("clip", {"x"}, {"x"})
    hooks = Step("use", {"x"}), scale, clip, Step("make", produces={"x"})
    assert order(*hooks) == ["make", "scale", "clip", "use"]


def test_deduplication_waits_for_all_but_its_consumers_and_device_hooks_for_all():
    assert order(
        DeviceTransferHook("cpu"),
        PinMemoryHook(),
        Step("local", requires={"unique_nids"}),
        DeduplicationHook(),
        Step("b", requires={"x"}),
        Step("a", produces={"x"}),
    ) == ["a", "b", "DeduplicationHook", "local", "PinMemoryHook", "DeviceTransferHook"]


@given(st.lists(st.sets(st.integers(0, 7)), max_size=8), st.randoms())
def test_producers_precede_consumers_in_any_order_of_registration(needs, random):
    hooks = [
        Step(index, {f"a{need}" for need in needed if need < index}, {f"a{index}"})
        for index, needed in enumerate(needs)
    ]
    names = order(*random.sample(hooks, len(hooks)))
    assert sorted(names) == list(range(len(hooks)))
    for position, name in enumerate(names):
        assert hooks[name].requires <= {f"a{earlier}" for earlier in names[:position]}


@pytest.mark.parametrize("field", ["edge_x", "node_x", "node_y", "eid", "dst"])
def test_m1_a_hook_may_require_any_field_of_the_batch(field):
    assert order(Step("a", requires={field})) == ["a"]


def test_a_hook_may_require_a_declared_column():
    manager = manager_of(Step("a", requires={"rating"}))
    with pytest.raises(UnresolvableHookDependenciesError, match="add_batch_fields"):
        manager.resolve_hooks()
    manager.add_batch_fields(["rating"])
    manager.resolve_hooks()


@pytest.mark.parametrize(
    ("needed", "advice"),
    [
        ("my_ngs", "Did you mean 'my_negs'?"),
        ("edge_tim", "Did you mean 'edge_time'?"),
        ("unique_nids", "Register a hook that produces it: DeduplicationHook"),
        ("uniq_nids", "Did you mean 'unique_nids'? It comes from DeduplicationHook"),
        ("accelerator", "These hooks mention it: PinMemoryHook"),
    ],
)
def test_an_unmet_requirement_names_the_hook_the_attribute_and_a_way_out(needed, advice):
    manager = manager_of(Step("a", requires={needed}), Step("b", produces={"my_negs"}))
    with pytest.raises(UnresolvableHookDependenciesError) as raised, manager.activate("train"):
        pass
    assert f"Step requires {needed!r}, which no other hook of key 'train'" in str(raised.value)
    assert advice in str(raised.value)
    assert "Active key: None" in str(manager)
    manager.resolve_hooks("val")


def test_a_cycle_is_spelled_out_without_the_hooks_that_only_wait_for_it():
    def named(name, *sets):
        return type(name, (Step,), {})(name, *sets)

    manager = manager_of(named("Late", {"x"}), named("A", {"y"}, {"x"}), named("B", {"x"}, {"y"}))
    with pytest.raises(UnresolvableHookDependenciesError, match="cycle") as raised:
        manager.resolve_hooks("train")
    message = str(raised.value)
    assert "A requires 'y' from B" in message and "B requires 'x' from A" in message
    assert "Late" not in message


def test_a_reset_reaches_the_keys_hooks_and_always_the_shared_ones():
    train, val, shared = Step("train"), Step("val"), Step("shared")
    manager = manager_of(train)
    manager.register("val", val)
    manager.register_shared(shared)
    manager.reset_state("train")
    assert (train.resets, val.resets, shared.resets) == (1, 0, 1)
    manager.reset_state()
    assert (train.resets, val.resets, shared.resets) == (2, 1, 2)


def test_validate_requirement():
    class Encoder:
        requires = {"edge_src", "neg"}

        def __call__(self, batch):
            pass

    manager = manager_of(Step("a", produces={"neg"}))
    manager.validate_requirement(Encoder(), "train")
    with pytest.raises(UnresolvableHookDependenciesError, match="'neg'.*'val'.*NegativeEdgeSampl"):
        manager.validate_requirement(Encoder())
    for module in (lambda: None, SimpleNamespace(requires=set())):
        with pytest.raises(BadEncoderProtocolError):
            manager.validate_requirement(module)


def test_str_shows_resolved_keys_in_running_order():
    manager = manager_of(Step("a", produces={"y", "x"}))
    manager.register_shared(Step("shared", requires={"x"}))
    with manager.activate("train"):
        assert str(manager).splitlines() == [
            "HookManager:",
            "  Shared hooks:",
            "    - Step (requires={'x'}, produces=set())",
            "  Active key: train",
            "  Keyed hooks:",
            "    train:",
            "    - Step (requires=set(), produces={'x', 'y'})",
            "    - Step (requires={'x'}, produces=set())",
            "    val:",
        ]
