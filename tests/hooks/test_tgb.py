import numpy as np
import pytest
import torch

from arrowgraph import DGraph
from arrowgraph.constants import RECIPE_TGB_LINK_PRED
from arrowgraph.data import DGData, DGDataLoader
from arrowgraph.hooks import (
    RecipeRegistry,
    TGBNegativeEdgeSamplerHook,
    TGBTHGNegativeEdgeSamplerHook,
    TGBTKGNegativeEdgeSamplerHook,
)
from tests.data.loaders import few_descriptors
from tests.hooks.small_graphs import batches, graph_of, joined
from tests.hooks.tgb_files import link_dataset, write_pickle
from tests.support import peer

HOOKS = {
    "tgbl-wiki": (TGBNegativeEdgeSamplerHook, ()),
    "thgl-software": (TGBTHGNegativeEdgeSamplerHook, (0, 19, torch.zeros(20))),
    "tkgl-smallpedia": (TGBTKGNegativeEdgeSamplerHook, (0, 11)),
}


@pytest.fixture(scope="module", params=list(HOOKS))
def made(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("tgb")
    dataset = link_dataset(root, request.param)
    parts = DGData.from_tgb(request.param, root=root, download=False).split()
    return request.param, root, dataset.negative_sampler, [DGraph(part) for part in parts]


def check_against(sampler, split, passed):
    assert passed
    for batch in passed:
        official = sampler.query_batch(
            batch.src, batch.dst, batch.time, batch.edge_type, split_mode=split
        )
        official = [list(map(int, each)) for each in official]
        assert [each.tolist() for each in batch.neg_batch_list] == official
        assert batch.neg.tolist() == sorted({node for each in official for node in each})
        assert batch.neg.dtype == batch.neg_batch_list[0].dtype == torch.int32
        assert batch.neg_time.shape == batch.neg.shape
        assert batch.time[0] <= batch.neg_time.min() <= batch.neg_time.max() <= batch.time[-1]


@pytest.mark.parametrize("from_name", [True, False])
def test_candidates_are_those_of_py_tgb(made, from_name):
    name, root, sampler, (_, val, test) = made
    cls, bounds = HOOKS[name]
    for split, dg in (("val", val), ("test", test)):
        hook = cls(name, split, *bounds, root=root) if from_name else cls(sampler, split)
        check_against(sampler, split, batches(dg, hook, size=5))
    check_against(sampler, "test", batches(test, hook, size=5, num_workers=2, shuffle=True))


def test_the_recipe_finds_py_tgbs_own_folder(made, monkeypatch, tmp_path):
    name, root, sampler, graphs = made
    (tmp_path / "datasets").symlink_to(root)
    monkeypatch.setattr(peer("tgb.utils.info"), "PROJ_DIR", f"{tmp_path}/")
    manager = RecipeRegistry.build(RECIPE_TGB_LINK_PRED, dataset_name=name, train_dg=graphs[0])
    assert manager.keys == ["train", "val", "test"]
    for key, dg in zip(manager.keys[1:], graphs[1:], strict=True):
        with manager.activate(key):
            check_against(sampler, key, list(DGDataLoader(dg, 7, hook_manager=manager)))


def test_an_edge_of_another_split_is_named(made):
    name, root, _, (train, _, _) = made
    cls, bounds = HOOKS[name]
    with pytest.raises(ValueError, match=f"at time {train.start_time} is not among the val neg"):
        batches(train, cls(name, "val", *bounds, root=root))


def write_wiki(root, entries):
    for split in ("val", "test"):
        write_pickle(root / "tgbl_wiki" / f"tgbl-wiki_{split}_ns_v2.pkl", entries)


def test_n1_the_recipe_draws_the_highest_destination_too(tmp_path):
    write_wiki(tmp_path, {})
    dg = graph_of([(0, 1 + time % 2, time) for time in range(100)])
    manager = RecipeRegistry.build(
        RECIPE_TGB_LINK_PRED, dataset_name="tgbl-wiki", train_dg=dg, root=tmp_path
    )
    with manager.activate("train"):
        assert set(joined(DGDataLoader(dg, 10, hook_manager=manager), "neg")) == {1, 2}


def test_empty_windows_and_writes_to_a_batch(tmp_path):
    write_wiki(tmp_path, {(0, 1, 1): np.array([5, 4]), (0, 1, 3): np.array([6])})
    hook = TGBNegativeEdgeSamplerHook("tgbl-wiki", "val", id="a", root=tmp_path)
    for _ in range(2):
        first, empty, _ = batches(graph_of([(0, 1, 1), (0, 1, 3)]), hook, unit="s", on_empty=None)
        assert first.neg_batch_list_a[0].tolist() == [5, 4]
        assert (len(empty.neg_a), len(empty.neg_time_a), empty.neg_batch_list_a) == (0, 0, [])
        first.neg_batch_list_a[0].zero_()


def test_a_candidate_beyond_32_bits_is_not_cut_off(tmp_path):
    write_wiki(tmp_path, {(0, 1, 1): np.array([2**60 + 1])})
    hook = TGBNegativeEdgeSamplerHook("tgbl-wiki", "val", root=tmp_path)
    assert joined(batches(graph_of([(0, 1, 1)]), hook), "neg") == [2**60 + 1]


@pytest.mark.parametrize(
    ("name", "expected"), [("tkgl-wikidata", [3, 1]), ("tkgl-icews", [2, 4, 6])]
)
def test_knowledge_graph_files_list_candidates_or_positions_to_drop(tmp_path, name, expected):
    folder = tmp_path / name.replace("-", "_")
    write_pickle(folder / f"{name}_test_ns.pkl", {(9, 0, 7): np.array([3, 1])})
    hook = TGBTKGNegativeEdgeSamplerHook(name, "test", 2, 6, root=tmp_path)
    [batch] = batches(graph_of([(0, 5, 9)], edge_type=torch.tensor([7])), hook)
    assert batch.neg_batch_list[0].tolist() == expected
    with pytest.raises(ValueError, match="needs edge types"):
        batches(graph_of([(0, 5, 9)]), hook)


def test_bad_arguments(tmp_path):
    unloaded = peer("tgb.linkproppred.negative_sampler").NegativeEdgeSampler("tgbl-wiki")
    for cls, arguments, error, message in [
        (TGBNegativeEdgeSamplerHook, ("tgbl-wiki", "train"), ValueError, "'val' or 'test'"),
        (TGBNegativeEdgeSamplerHook, ("thgl-forum", "val"), ValueError, "for tgbl-"),
        (TGBNegativeEdgeSamplerHook, (3, "val"), TypeError, "name or a py-tgb sampler"),
        (TGBNegativeEdgeSamplerHook, (unloaded, "val"), ValueError, "load_val_ns"),
        (TGBNegativeEdgeSamplerHook, ("tgbl-uci", "val"), FileNotFoundError, "tgbl-uci_val_ns.pkl"),
        (TGBTHGNegativeEdgeSamplerHook, ("thgl-forum", "val", -1, 4), ValueError, "first_node_id"),
        (TGBTKGNegativeEdgeSamplerHook, ("tkgl-icews", "val", 0, -4), ValueError, "last_dst_id"),
        (TGBTKGNegativeEdgeSamplerHook, ("tkgl-icews", "val"), ValueError, "needs first_dst_id"),
    ]:
        with pytest.raises(error, match=message):
            cls(*arguments, root=tmp_path)


def test_large_batches_of_lists_come_through_workers_with_few_descriptors(tmp_path):
    edges = [(time % 7, time % 11, time) for time in range(2500)]
    lists = {edge: np.arange(edge[2] % 5) for edge in edges}
    write_pickle(tmp_path / "tgbl_wiki" / "tgbl-wiki_val_ns_v2.pkl", lists)
    hook = TGBNegativeEdgeSamplerHook("tgbl-wiki", "val", root=tmp_path)
    with few_descriptors(1024):
        passed = batches(graph_of(edges), hook, size=500, num_workers=2, timeout=60)
    found = [each.tolist() for batch in passed for each in batch.neg_batch_list]
    assert found == [each.tolist() for each in lists.values()]
