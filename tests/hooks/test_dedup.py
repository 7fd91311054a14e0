import pickle

import pytest
import torch

from arrowgraph import DGBatch
from arrowgraph.exceptions import InvalidNodeIDError
from arrowgraph.hooks import DeduplicationHook, NegativeEdgeSamplerHook, RecencyNeighborHook
from tests.hooks.small_graphs import batches, graph_of, random_edges


def ids(*values):
    return torch.tensor(values, dtype=torch.int32)


def batch_with(**more):
    return DGBatch(ids(7, 2), ids(2, 4), torch.tensor([1, 2]), **more)


def test_without_keys_it_covers_all_that_the_batch_has():
    dg = graph_of(random_edges(0, nodes=40), events=[(41, 3)], labels=[(39, 7), (38, 50)])
    hooks = (
        DeduplicationHook(),
        RecencyNeighborHook(num_nbrs=[2, 2]),
        NegativeEdgeSamplerHook(0, 42),
    )
    for batch in batches(dg, *hooks, size=5):
        parts = [batch.src, batch.dst, batch.neg, *batch.nbr_nids]
        parts += [part for part in (batch.node_x_nids, batch.node_y_nids) if part is not None]
        expected = sorted({node for part in parts for node in part.flatten().tolist()} - {-1})
        assert batch.unique_nids.tolist() == expected
        for part in parts:
            local = batch.global_to_local(part)
            assert local.dtype == batch.unique_nids.dtype == torch.int32
            assert torch.equal(torch.where(local < 0, -1, batch.unique_nids[local]), part)


def test_with_keys_it_covers_only_those():
    batch = batch_with(neg=ids(9), mine=[ids(5, -1), ids()], absent=None)
    assert DeduplicationHook([])(None, batch).unique_nids.tolist() == [2, 4, 7]
    hook = DeduplicationHook(["mine", "absent"], id="a")
    assert hook(None, batch).unique_nids_a.tolist() == [2, 4, 5, 7]
    assert hook.requires == {"mine", "absent"}
    with pytest.raises(ValueError, match="'other', which the batch lacks"):
        DeduplicationHook(["other"])(None, batch)
    with pytest.raises(ValueError, match="integer tensors in 'mine'"):
        DeduplicationHook(["mine"])(None, batch_with(mine=torch.tensor([0.5])))


@pytest.mark.parametrize("absent", [-2, 0, 3, 8, 2**32 + 2])
def test_m3_an_absent_id_is_an_error_and_the_batch_pickles(absent):
    batch = pickle.loads(pickle.dumps(DeduplicationHook()(None, batch_with())))
    assert batch.global_to_local(torch.tensor([7, -1, 2])).tolist() == [2, -1, 0]
    with pytest.raises(InvalidNodeIDError, match=f"Node {absent} "):
        batch.global_to_local(torch.tensor([2, absent]))


def test_m4_it_takes_a_suffixed_neighbor_attribute():
    recency = RecencyNeighborHook(4, [1], ["edge_src"], ["edge_time"], id="a")
    last = batches(graph_of([(0, 3, 1), (0, 1, 2)]), DeduplicationHook(["nbr_nids_a"]), recency)[-1]
    assert last.unique_nids.tolist() == [0, 1, 3]


def test_an_empty_batch():
    batch = DeduplicationHook()(None, DGBatch(ids(), ids(), torch.empty(0, dtype=torch.int64)))
    assert batch.unique_nids.tolist() == batch.global_to_local(ids()).tolist() == []
    assert batch.global_to_local(ids(-1)).tolist() == [-1]
