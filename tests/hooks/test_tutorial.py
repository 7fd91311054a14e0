"""What TGM's tutorial on hook management promises, section by section."""

import pytest
import torch

import arrowgraph
from arrowgraph import DGraph
from arrowgraph.constants import RECIPE_TGB_LINK_PRED
from arrowgraph.data import DGData, DGDataLoader
from arrowgraph.exceptions import UndefinedRecipe
from arrowgraph.hooks import (
    DeduplicationHook,
    HookManager,
    NegativeEdgeSamplerHook,
    NeighborSamplerHook,
    RecencyNeighborSampler,
    RecipeRegistry,
    StatefulHook,
    StatelessHook,
    TGBNegativeEdgeSamplerHook,
)
from tests.hooks.small_graphs import data_of, random_edges
from tests.hooks.tgb_files import link_dataset, relative_root
from tests.support import peer


class Decoys(StatelessHook):
    produces = {"decoy", "decoy_time"}
    requires = set()

    def __call__(self, dg, batch):
        batch.decoy = torch.randint(10, 100, (len(batch.dst),))
        batch.decoy_time = batch.edge_time.clone()
        return batch


class Counter(StatefulHook):
    produces = {"edges_so_far"}
    edges = 0

    def __call__(self, dg, batch):
        batch.edges_so_far = self.edges = self.edges + dg.num_edge_events
        return batch

    def reset_state(self):
        self.edges = 0


@pytest.fixture(params=["in memory", "on disk"])
def graphs(request, tmp_path):
    data = data_of(random_edges(0, count=40))
    if request.param == "on disk":
        data.save(tmp_path / "ds")
        data = DGData.load(tmp_path / "ds")
    train, _, test = map(DGraph, data.split())
    return train, test


def loaders(graphs, manager):
    return [DGDataLoader(dg, hook_manager=manager) for dg in graphs]


def test_built_in_hooks_declare_their_products():
    neighbors = {"nbr_nids", "nbr_edge_time", "nbr_edge_x"}
    for hook, products, has_state in [
        (NegativeEdgeSamplerHook(low=0, high=9), {"neg", "neg_time"}, False),
        (NeighborSamplerHook(num_nbrs=[2]), neighbors, False),
        (RecencyNeighborSampler(num_nbrs=[2]), neighbors, True),
        (DeduplicationHook(), {"unique_nids", "global_to_local"}, True),
    ]:
        assert products <= hook.produces and hook.has_state == has_state
        assert hook.requires == set()


def test_a_batch_has_the_products_of_the_active_key_only(graphs):
    manager = HookManager(keys=["train", "test"])
    manager.register("train", NegativeEdgeSamplerHook(low=0, high=graphs[0].num_nodes))
    manager.register("test", Decoys())
    train_loader, test_loader = loaders(graphs, manager)
    with pytest.raises(AttributeError, match="neg"):
        _ = next(iter(train_loader)).neg

    with manager.activate("train"):
        passed = list(train_loader)
    assert len(passed) == graphs[0].num_events
    assert all(batch.dst.shape == batch.neg.shape for batch in passed)
    assert not hasattr(passed[0], "decoy")

    manager.set_active_hooks("test")
    for batch in test_loader:
        assert batch.dst.shape == batch.decoy.shape and 10 <= batch.decoy < 100
        assert torch.equal(batch.decoy_time, batch.edge_time)
    manager.set_active_hooks(None)
    assert not hasattr(next(iter(test_loader)), "decoy")


def test_a_shared_hook_carries_its_state_from_key_to_key_until_a_reset(graphs):
    manager = HookManager(keys=["train", "test"])
    manager.register_shared(Counter())
    for reset in (manager.reset_state, lambda: manager.reset_state("train"), lambda: None):
        counts = []
        for key, loader in zip(manager.keys, loaders(graphs, manager), strict=True):
            with manager.activate(key):
                counts += [batch.edges_so_far for batch in loader]
        assert counts == list(range(1, 1 + sum(dg.num_events for dg in graphs)))
        reset()


def test_an_unmet_requirement_raises_on_activation_or_on_request():
    needy = Decoys()
    needy.requires = {"foo"}
    manager = HookManager(keys=["train", "test"])
    manager.register("train", needy)
    error = arrowgraph.UnresolvableHookDependenciesError
    with pytest.raises(error, match="Decoys requires 'foo'"), manager.activate("train"):
        pytest.fail("the block ran")
    with pytest.raises(error):
        manager.resolve_hooks("train")
    assert "- Decoys (requires={'foo'}, produces={'decoy', 'decoy_time'})" in str(manager)


def test_a_users_recipe_replaces_the_built_in_one_and_may_pass_a_sampler(tmp_path, monkeypatch):
    monkeypatch.setattr(RecipeRegistry, "_recipes", dict(RecipeRegistry._recipes))
    link_dataset(tmp_path, "tgbl-wiki")
    options = {"root": relative_root(tmp_path), "download": False}

    @RecipeRegistry.register(RECIPE_TGB_LINK_PRED)
    def recipe(dataset_name, train_dg):
        module = peer("tgb.linkproppred.dataset_pyg")
        dataset = module.PyGLinkPropPredDataset(name=dataset_name, **options)
        dataset.load_val_ns()
        dataset.load_test_ns()
        manager = HookManager(keys=["train", "val", "test"])
        low, high = map(int, train_dg.edge_dst.aminmax())
        manager.register("train", NegativeEdgeSamplerHook(low=low, high=high))
        for key in ("val", "test"):
            hook = TGBNegativeEdgeSamplerHook(dataset.negative_sampler, split_mode=key)
            manager.register(key, hook)
        return manager

    graphs = [DGraph(part) for part in DGData.from_tgb("tgbl-wiki", **options).split()]
    manager = RecipeRegistry.build(
        RECIPE_TGB_LINK_PRED, dataset_name="tgbl-wiki", train_dg=graphs[0]
    )
    assert recipe.__name__ == "recipe"
    for key, loader in zip(manager.keys, loaders(graphs, manager), strict=True):
        with manager.activate(key):
            batch = next(iter(loader))
        assert len(batch.neg) and hasattr(batch, "neg_batch_list") == (key != "train")


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(UndefinedRecipe, match=f"'mine'.*{RECIPE_TGB_LINK_PRED}"):
        RecipeRegistry.build("mine")
