"""A TGM script ports by replacing `tgm` with `arrowgraph` in its imports."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

from tests.hooks.tgb_files import add_negatives, relative_root, write_table
from tests.support import peer

GRAPH_NAMES = "DGraph DGBatch TimeDeltaDG"
UNIT_NAMES = "TGB_TIME_DELTAS TGB_SEQ_TIME_DELTAS"
IMPORT_PATHS = {
    "": f"{GRAPH_NAMES} __version__ UnresolvableHookDependenciesError",
    ".graph": "DGBatch",
    ".core": f"{GRAPH_NAMES} {UNIT_NAMES}",
    ".core.graph": "DGraph",
    ".core.batch": "DGBatch",
    ".core.timedelta": f"TimeDeltaDG {UNIT_NAMES}",
    ".data": "DGData DGDataLoader TemporalSplit TemporalRatioSplit",
    ".data.split": "TemporalSplit TemporalRatioSplit SplitStrategy TGBSplit",
    ".hooks": """
        DGHook BaseDGHook SeedableHook StatelessHook StatefulHook HookManager RecipeRegistry
        NegativeEdgeSamplerHook RandomNegativeEdgeSamplerHook HistoricalNegativeEdgeSamplerHook
        TGBNegativeEdgeSamplerHook TGBTHGNegativeEdgeSamplerHook TGBTKGNegativeEdgeSamplerHook
        RecencyNeighborHook RecencyNeighborSamplerHook RecencyNeighborSampler NeighborSamplerHook
        DeduplicationHook DeviceTransferHook PinMemoryHook EdgeEventsSeenNodesTrackHook
        BatchAnalyticsHook NodeAnalyticsHook""",
    ".hooks.hook_manager": "HookManager",
    ".hooks.registry": "hook list_hooks",
    ".hooks.batch_analytics": "BatchAnalyticsHook",
    ".hooks.node_analytics": "NodeAnalyticsHook",
    ".hooks.analytics": "BatchAnalyticsHook NodeAnalyticsHook",
    ".hooks.analytics.batch_analytics": "BatchAnalyticsHook",
    ".hooks.analytics.node_analytics": "NodeAnalyticsHook",
    ".constants": """
        PADDED_NODE_ID RECIPE_TGB_LINK_PRED METRIC_TGB_LINKPROPPRED METRIC_TGB_NODEPROPPRED""",
    ".exceptions": """
        TGMError BadHookProtocolError UnresolvableHookDependenciesError InvalidNodeIDError
        EmptyGraphError EventOrderedConversionError InvalidDiscretizationError EmptyBatchError
        UndefinedRecipe BadEncoderProtocolError BadAggregatorProtocolError""",
    ".util.seed": "seed_everything",
    ".util.logging": "enable_logging log_latency log_gpu log_metric log_metrics_dict",
}


@pytest.mark.parametrize("path", IMPORT_PATHS)
def test_every_import_path_exists(path):
    module = importlib.import_module(f"arrowgraph{path}")
    assert [name for name in IMPORT_PATHS[path].split() if not hasattr(module, name)] == []


def test_constants_have_tgms_values():
    ours, theirs = importlib.import_module("arrowgraph.constants"), peer("tgm.constants")
    for name in IMPORT_PATHS[".constants"].split():
        assert getattr(ours, name) == getattr(theirs, name)


def run_script(package, root):
    path = Path(__file__).with_name("tgm_script.py")
    source = re.sub(r"^from tgm\b", f"from {package}", path.read_text(), flags=re.MULTILINE)
    names = {}
    exec(compile(source, path, "exec"), names)
    assert names["DGraph"].__module__.startswith(package)
    return names["main"](root)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_training_script_runs_under_both_packages(tmp_path, monkeypatch):
    peer("tgm")
    rng = np.random.default_rng(0)
    # Each of 8 users has a favourite page. Times are distinct, since TGM is wrong about ties.
    users = rng.integers(0, 8, 600)
    pages = np.where(rng.random(600) < 0.9, users, rng.integers(0, 12, 600))
    rows = list(zip(users, pages, range(600), [0] * 600, *rng.random((2, 600)), strict=True))
    write_table(tmp_path / "datasets/tgbl_wiki/tgbl-wiki_edgelist_v2.csv", rows)
    add_negatives(tmp_path / "datasets", "tgbl-wiki")
    root = relative_root(tmp_path / "datasets")
    monkeypatch.setattr(peer("tgb.utils.info"), "PROJ_DIR", f"{tmp_path}/")

    theirs, ours = run_script("tgm", root), run_script("arrowgraph", root)
    assert ours["edges"] == theirs["edges"] == 420
    assert ours["untrained"] == pytest.approx(theirs["untrained"], abs=1e-6)
    for results in (theirs, ours):
        assert min(results["val"], results["test"]) > results["untrained"] + 0.2
