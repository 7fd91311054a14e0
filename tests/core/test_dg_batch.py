import dataclasses

import pytest
import torch

from arrowgraph.core.batch import DGBatch
from tests.support import peer

IDS = torch.arange(4)


def test_both_spellings_are_one_attribute():
    batch = DGBatch(src=IDS, dst=IDS + 1, time=IDS + 2)
    assert (batch.edge_src[0], batch.edge_dst[0], batch.edge_time[0]) == (0, 1, 2)
    batch.dst = IDS
    assert batch.edge_dst is IDS and "dst" not in vars(batch)


def test_it_is_a_dataclass_that_takes_any_attribute():
    batch = DGBatch(IDS, IDS, IDS)
    batch.neg = IDS
    assert (batch.eid, batch.edge_y, batch.neg is IDS) == (None, None, True)
    assert dataclasses.replace(batch, edge_x=IDS).edge_x is IDS
    with pytest.raises(AttributeError, match="no attribute 'nbr_nids'.*edge_time, neg"):
        _ = batch.nbr_nids
    with pytest.raises(TypeError, match="edge_time"):
        DGBatch(IDS, IDS)


def test_fields_and_text_are_tgms():
    theirs, ours = peer("tgm").DGBatch(IDS, IDS, IDS), DGBatch(IDS, IDS, IDS)
    for batch in (theirs, ours):
        batch.hops, batch.mask, batch.note = [IDS, IDS], {"a": IDS}, "text"
    assert str(ours).replace("eid = NoneType, edge_y = NoneType, ", "") == str(theirs)
