from collections import Counter

import pytest

from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import HistoricalNegativePairSamplerHook, InductiveNegativePairSamplerHook
from tests.hooks.small_graphs import batches, graph_of, pairs, random_edges

START, SIZE = 40, 8


def pairs_of(edges):
    return {edge[:2] for edge in edges}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("protocol", ["historical", "inductive", "inductive since 5"])
def test_pairs_follow_the_protocol(protocol, seed):
    edges = random_edges(seed)
    hook, observed = {
        "historical": (HistoricalNegativePairSamplerHook(), []),
        "inductive": (InductiveNegativePairSamplerHook(), edges[:START]),
        "inductive since 5": (
            InductiveNegativePairSamplerHook(new_since="1970-01-01T00:00:05"),
            [edge for edge in edges if edge[2] < 5],
        ),
    }[protocol]
    passed = batches(graph_of(edges).slice_events(START, 120), hook, size=SIZE)
    for start, batch in zip(range(START, 120, SIZE), passed, strict=True):
        first, last = edges[start][2], edges[start + SIZE - 1][2]
        now = pairs_of(edge for edge in edges if first <= edge[2] <= last)
        candidates = pairs_of(edges[:start]) - pairs_of(observed) - now
        random = batch.random_neg_mask
        drawn = pairs(batch.neg_src[~random], batch.neg[~random])
        assert set(drawn) <= candidates
        assert len(set(drawn)) == len(drawn) == min(SIZE, len(candidates))
        assert not now & set(pairs(batch.neg_src, batch.neg))
        assert batch.neg_src[random].tolist() == batch.edge_src[random].tolist()
        assert set(batch.neg.tolist()) <= {edge[1] for edge in edges}
        assert batch.neg_time.tolist() == batch.edge_time.tolist()


def test_a_frequent_pair_is_no_more_likely_than_a_rare_one():
    edges = [(0, dst, time) for time, dst in enumerate([*[1] * 50, 2, 3, 4, 5])]
    last = graph_of(edges).slice_events(53, 54)
    loader = DGDataLoader(last, hooks=[HistoricalNegativePairSamplerHook(seed=0)])
    counts = Counter(batch.neg.item() for _ in range(400) for batch in loader)
    assert set(counts) == {1, 2, 3, 4} and all(65 < count < 135 for count in counts.values())


def test_the_first_batch_is_all_random_and_an_empty_window_is_empty():
    dg = graph_of([(0, 1, 1), (0, 2, 3)])
    first, empty, last = batches(dg, HistoricalNegativePairSamplerHook(), unit="s", on_empty=None)
    assert (first.neg.tolist(), first.random_neg_mask.tolist()) == ([2], [True])
    assert (len(empty.neg), len(empty.neg_src), len(empty.random_neg_mask)) == (0, 0, 0)
    assert (last.neg.tolist(), last.random_neg_mask.tolist()) == ([1], [False])
