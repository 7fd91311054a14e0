"""The same hooks from tgm-lib and from us, on inputs where TGM is right."""

import importlib

import numpy as np
import pytest
import torch

from tests.hooks.small_graphs import data_of
from tests.hooks.tgb_files import link_dataset, relative_root
from tests.support import peer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NODES = 25


def run(package, make_data, make_hooks, part=None, **loading):
    """Each batch's hook products, as plain values."""
    peer(package)
    top, data, hooks = (importlib.import_module(package + path) for path in ("", ".data", ".hooks"))
    manager, made = hooks.HookManager(["all"]), make_hooks(hooks)
    for hook in made:
        manager.register_shared(hook)
    source = make_data(data.DGData)
    loader = data.DGDataLoader(
        top.DGraph(source if part is None else source.split()[part]),
        hook_manager=manager,
        **loading,
    )
    names = sorted(set().union(*(hook.produces for hook in made)))
    with manager.activate("all"):
        return [{name: plain(getattr(batch, name), batch) for name in names} for batch in loader]


def plain(value, batch):
    if callable(value):
        value = value(batch.edge_dst)
    if isinstance(value, torch.Tensor):
        return value.dtype, value.tolist()
    if isinstance(value, list):
        return [plain(each, batch) for each in value]
    if isinstance(value, dict):
        return {name: plain(each, batch) for name, each in value.items()}
    return round(value, 5)


def assert_same(*arguments, **options):
    ours, theirs = (run(package, *arguments, **options) for package in ("arrowgraph", "tgm"))
    assert len(ours) > 3
    assert ours == theirs


def random_data(seed, with_events):
    """Events of one kind share a time only as exact copies, since TGM scrambles ties."""
    rng = np.random.default_rng(seed)

    def rows(id_columns, count):
        ids = rng.integers(0, NODES - 1, (count, id_columns))
        distinct = np.column_stack([ids, np.sort(rng.choice(80, count, replace=False))])
        return distinct.repeat(rng.integers(1, 3, count), axis=0).tolist()

    edges, events, labels = [*rows(2, 70), (0, NODES - 1, 80)], rows(1, 40), rows(1, 40)
    return lambda cls: data_of(edges, events if with_events else (), labels, data_class=cls)


@pytest.mark.parametrize("seed", range(3))
def test_deduplication_seen_nodes_and_batch_analytics(seed):
    assert_same(
        random_data(seed, with_events=True),
        lambda hooks: [
            hooks.DeduplicationHook(),
            hooks.EdgeEventsSeenNodesTrackHook(NODES),
            hooks.BatchAnalyticsHook(),
        ],
        batch_size=4,
        batch_unit="s",
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("with_events", [False, True])
def test_node_analytics(seed, with_events):
    def make_hooks(hooks):
        hook = hooks.NodeAnalyticsHook(torch.tensor([0, 3, 4, 20]), NODES)
        if with_events:  # TGM counts the wrong nodes as new
            hook.produces = {"node_stats", "edge_stats"}
        return [hook]

    assert_same(random_data(seed, with_events), make_hooks, batch_size=4, batch_unit="s")


@pytest.mark.parametrize("name", ["tgbl-wiki", "thgl-software"])
def test_tgb_negatives_and_their_times(tmp_path, monkeypatch, name):
    dataset = link_dataset(tmp_path / "datasets", name)
    options = {"root": relative_root(tmp_path / "datasets"), "download": False}
    loaded = {
        cls: cls.from_tgb(name, **options)
        for cls in (peer("tgm.data").DGData, importlib.import_module("arrowgraph.data").DGData)
    }
    monkeypatch.setattr(peer("tgb.utils.info"), "PROJ_DIR", f"{tmp_path}/")

    def make_hooks(hooks):
        if name == "tgbl-wiki":
            return [hooks.TGBNegativeEdgeSamplerHook(name, "val")]
        node_type = torch.from_numpy(dataset.node_type).int()
        return [hooks.TGBTHGNegativeEdgeSamplerHook(name, "val", 0, 19, node_type)]

    assert_same(loaded.get, make_hooks, part=1, batch_size=4)
