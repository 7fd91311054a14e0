import sys

import numpy as np
import pytest
import torch

from arrowgraph import DGraph
from arrowgraph.core import TGB_SEQ_TIME_DELTAS, TGB_TIME_DELTAS
from arrowgraph.data import DGData, TemporalRatioSplit
from tests.hooks.tgb_files import link_dataset, relative_root, write_dataset
from tests.support import peer

FIELDS = ("edge_src", "edge_dst", "edge_time", "edge_x", "edge_type", "node_y_nids", "node_y_time")


@pytest.mark.parametrize("name", ["tgbl-wiki", "thgl-software", "tkgl-smallpedia", "tkgl-yago"])
def test_the_parts_are_py_tgbs_masks(tmp_path, name):
    dataset = link_dataset(tmp_path, name)
    data = DGData.from_tgb(name, root=tmp_path, download=False)
    assert data.time_delta == TGB_TIME_DELTAS[name]
    edges = dataset.full_data
    order = np.argsort(edges["timestamps"], kind="stable")
    masks = dataset.train_mask, dataset.val_mask, dataset.test_mask
    for part, mask in zip(map(DGraph, data.split()), masks, strict=True):
        rows = order[mask[order]]
        assert part.edge_src.tolist() == edges["sources"][rows].tolist()
        assert part.edge_dst.tolist() == edges["destinations"][rows].tolist()
        assert part.edge_time.tolist() == edges["timestamps"][rows].tolist()
        assert len(part.edge_x) == len(rows)
        if "edge_type" in edges:
            assert part.edge_type.tolist() == edges["edge_type"][rows].tolist()
    with pytest.raises(ValueError):
        data.split(TemporalRatioSplit())


def rows_of(*columns):
    """Sorted, since TGM does not keep the order of ties."""
    present = [column.tolist() for column in columns if column is not None]
    return sorted(zip(*present, strict=True))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["tgbl-wiki", "thgl-software", "tgbn-trade"])
def test_it_loads_what_tgm_loads(tmp_path, name):
    write_dataset(tmp_path, name)
    options = {"root": relative_root(tmp_path), "download": False}
    theirs, ours = (
        peer("tgm.data").DGData.from_tgb(name, **options),
        DGData.from_tgb(name, **options),
    )
    if theirs.node_type is not None:
        assert torch.equal(ours.node_type, theirs.node_type)
    for our_part, their_part in zip(ours.split(), theirs.split(), strict=True):
        got, expected = DGraph(our_part).materialize(), peer("tgm").DGraph(their_part).materialize()
        for group in (FIELDS[:5], (*FIELDS[5:], "node_y")):
            assert rows_of(*(getattr(got, field) for field in group)) == rows_of(
                *(getattr(expected, field) for field in group)
            )


def test_units_are_tgms():
    theirs = peer("tgm.core.timedelta")
    for table, expected in (
        (TGB_TIME_DELTAS, theirs.TGB_TIME_DELTAS),
        (TGB_SEQ_TIME_DELTAS, theirs.TGB_SEQ_TIME_DELTAS),
    ):
        differing = {name for name, delta in expected.items() if table[name].unit != delta.unit}
        assert differing <= {"tkgl-polecat", "tkgl-icews"}


def test_the_names_are_py_tgbs():
    assert set(TGB_TIME_DELTAS) == set(peer("tgb.utils.info").DATA_URL_DICT)
    with pytest.raises(ValueError, match="'tgbl-mooc' is not a TGB dataset(?!.*mooc)"):
        DGData.from_tgb("tgbl-mooc", download=False)


@pytest.mark.parametrize("name", ["tkgl-polecat", "tkgl-icews"])
def test_daily_knowledge_graphs_count_unix_seconds(tmp_path, name):
    peer("tgb.utils.info")
    write_dataset(tmp_path, name)
    data = DGData.from_tgb(name, root=tmp_path, download=False)
    days = DGraph(data.discretize("D")).edge_time
    assert set(days.tolist()) == set((DGraph(data).edge_time // 86_400).tolist())


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="'wiki' is not a TGB dataset.*tgbl-wiki"):
        DGData.from_tgb("wiki", download=False)


def test_without_py_tgb_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tgb.linkproppred.dataset", None)
    with pytest.raises(ImportError, match="pip install py-tgb"):
        DGData.from_tgb("tgbl-wiki", download=False)
