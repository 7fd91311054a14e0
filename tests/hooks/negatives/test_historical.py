from collections import Counter

import pytest

from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import HistoricalNegativeEdgeSamplerHook, RecencyNeighborHook
from tests.hooks.small_graphs import batches, graph_of, pairs, random_edges


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [1, 9])
def test_each_source_gets_one_of_its_earlier_destinations(seed, size):
    edges = random_edges(seed, nodes=6)
    passed = batches(
        graph_of(edges).slice_events(10, 120), HistoricalNegativeEdgeSamplerHook(), size=size
    )
    for start, batch in zip(range(10, 120, size), passed, strict=True):
        unused = {edge[:2] for edge in edges[:start]} - set(pairs(batch.edge_src, batch.edge_dst))
        drawn = set(pairs(batch.edge_src, batch.neg))
        assert len(drawn) == len(batch.edge_src.unique())
        for src, neg in drawn:
            assert neg in ({dst for source, dst in unused if source == src} or {-1})
        assert batch.valid_neg_mask.tolist() == (batch.neg != -1).tolist()
        assert batch.neg_time.tolist() == batch.edge_time.tolist()


def test_draws_are_weighted_by_frequency_even_when_most_of_the_past_is_the_positive():
    edges = [(0, dst, time) for time, dst in enumerate([1, 1, 1, 2, *[3] * 200])]
    last = graph_of(edges).slice_events(203, 204)
    loader = DGDataLoader(last, hooks=[HistoricalNegativeEdgeSamplerHook(seed=0)])
    counts = Counter(batch.neg.item() for _ in range(600) for batch in loader)
    assert set(counts) == {1, 2} and 110 < counts[2] < 190


@pytest.mark.parametrize("second", [(0, 3, 2), (1, 2, 2)], ids=["n4_no_past", "n5_the_positive"])
def test_a_source_with_nothing_to_offer_gets_no_negative(second):
    last = batches(graph_of([(1, 2, 1), second]), HistoricalNegativeEdgeSamplerHook())[-1]
    assert (last.neg.tolist(), last.valid_neg_mask.tolist()) == ([-1], [False])


def test_n6_missing_negatives_get_padded_neighbors_and_empty_windows_nothing():
    recency = RecencyNeighborHook(4, [2], ["neg"], ["neg_time"])
    dg = graph_of([(1, 2, 1), (1, 3, 3)])
    first, empty, last = batches(
        dg, HistoricalNegativeEdgeSamplerHook(), recency, unit="s", on_empty=None
    )
    assert first.nbr_nids[0].tolist() == [[-1, -1]]
    assert (len(empty.neg), len(empty.valid_neg_mask), len(empty.nbr_nids[0])) == (0, 0, 0)
    assert (last.neg.tolist(), last.nbr_nids[0].tolist()) == ([2], [[-1, 1]])


def test_a_separately_built_graph_is_history_until_a_reset():
    hook = HistoricalNegativeEdgeSamplerHook(seed=0)
    batches(graph_of([(0, 1, 1), (0, 2, 2), (0, 9, 3)]), hook)
    later = graph_of([(0, 3, 4), *((0, 9, time) for time in range(5, 60))])
    assert {batch.neg.item() for batch in batches(later, hook)[1:]} == {1, 2, 3}
    hook.reset_state()
    assert {batch.neg.item() for batch in batches(later, hook)} == {-1, 3}
