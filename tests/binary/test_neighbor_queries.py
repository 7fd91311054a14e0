import random
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from arrowgraph.exceptions import ArgumentError
from tests.binary.answers import assert_drawn_by, assert_same

TYPES = [3, 0, 0, 1, 99, -1]


def queries(case):
    """Each `(types, time, timestamps)` for a query of all the model's ids."""
    for time in case.times:
        for types in (TYPES, [0]):
            yield types, time, None if time is None else [time] * len(case.model.ids)


def shares(edges, weighted):
    found = Counter()
    for edge in edges:
        found[edge.dst, edge.type] += edge.weight if weighted else 1
    return +found or {(-7, -8): 1}


def test_types_and_neighbors_match_the_model(case):
    graph, model, nodes = case.graph, case.model, case.model.ids
    assert graph.node_types(nodes, -5).tolist() == [model.node_type(node, -5) for node in nodes]
    for types, time, times in queries(case):
        live = [model.live(node, types, time) for node in nodes]
        flat = [edge for edges in live for edge in edges]
        expected = (
            np.array([edge.dst for edge in flat], np.int64),
            np.array([edge.weight for edge in flat], np.float32),
            np.array([edge.type for edge in flat], np.int32),
            np.array(list(map(len, live)), np.uint64),
            np.array([-1 if time is None else edge.created for edge in flat], np.int64),
        )
        assert_same(graph.neighbors(nodes, types, times, True), expected)
        assert_same(graph.neighbor_counts(nodes, types, times), expected[3])


def test_draws_with_replacement_follow_the_model(case):
    graph, nodes = case.graph, case.model.ids
    for types, time, times in queries(case):
        ids, weights, kinds = graph.weighted_sample_neighbors(
            nodes, types, 1500, -7, 9.0, -8, 1, times
        )
        even_ids, even_kinds = graph.uniform_sample_neighbors(
            False, nodes, types, 1500, -7, -8, 2, times
        )
        assert (np.diff(kinds) >= 0).all()
        assert (weights > 0).all()
        assert ((weights == 9) == (ids == -7)).all()
        for row, node in enumerate(nodes):
            live = case.model.live(node, types, time)
            assert_drawn_by(
                zip(ids[row].tolist(), kinds[row].tolist(), strict=True), shares(live, True)
            )
            even = zip(even_ids[row].tolist(), even_kinds[row].tolist(), strict=True)
            assert_drawn_by(even, shares(live, False))


@pytest.mark.parametrize("count", [0, 4, 50])
def test_draws_without_replacement_take_each_edge_once(case, count):
    graph, nodes = case.graph, case.model.ids
    for types, time, times in queries(case):
        ids, kinds = graph.uniform_sample_neighbors(True, nodes, types, count, -7, -8, 3, times)
        for row, node in enumerate(nodes):
            live = Counter((edge.dst, edge.type) for edge in case.model.live(node, types, time))
            drawn = list(zip(ids[row].tolist(), kinds[row].tolist(), strict=True))
            taken = min(count, live.total())
            assert Counter(drawn[:taken]) <= live
            assert drawn[taken:] == [(-7, -8)] * (count - taken)


@pytest.mark.parametrize(("degree", "count"), [(6, 3), (40, 39)])
def test_every_subset_is_as_likely(graph_of, degree, count):
    graph = graph_of([(0, dst, dst * 2 // degree, 1 + dst) for dst in range(degree)])
    ids, _ = graph.uniform_sample_neighbors(True, [0] * 8000, [0, 1], count, seed=0)
    subsets = dict.fromkeys(combinations(range(degree), count), 1)
    assert_drawn_by(map(tuple, np.sort(ids).tolist()), subsets)


def test_weighted_draws_across_partitions_are_unbiased(graph_of):
    graph = graph_of(
        [(0, 1, 0, 1)], [(0, 2, 0, 3)], [(0, 3, 0, 0.5), (0, 4, 0, -2), (0, 5, 0, np.nan)]
    )
    ids, _, _ = graph.weighted_sample_neighbors([0] * 2000, 0, 10, seed=0)
    assert_drawn_by(ids[:, 0].tolist(), {1: 1, 2: 3, 3: 0.5})
    assert_drawn_by(ids.ravel().tolist(), {1: 1, 2: 3, 3: 0.5})


def test_a_small_weight_after_a_large_one_is_exact(graph_of):
    graph = graph_of([(0, 1, 0, 1e8, 1, 2), (0, 2, 0, 1, 1), (0, 3, 0, 3, 1)], watermark=5)
    assert graph.neighbors([0], 0)[1].tolist() == [1e8, 1, 3]
    ids, _, _, created = graph.weighted_sample_neighbors(
        [0], 0, 4000, seed=0, timestamps=[4], return_edge_created_ts=True
    )
    assert_drawn_by(ids[0].tolist(), {2: 1, 3: 3})
    assert (created == 1).all()


@pytest.mark.parametrize("count", [0, 1, 5])
def test_latest_neighbors_match_the_model(case, count):
    graph, nodes = case.graph, case.model.ids
    if not case.temporal:
        with pytest.raises(ArgumentError, match="static graph"):
            graph.lastn_neighbors(nodes, 0, [1] * len(nodes), count)
    for types, time, times in queries(case):
        if time is None:
            continue
        ids, _, kinds, created = graph.lastn_neighbors(
            nodes, types, times, count, -7, 0, -8, -9, True
        )
        for row, node in enumerate(nodes):
            live = sorted(case.model.live(node, types, time, True), key=lambda edge: edge.created)
            latest = [(edge.dst, edge.type, edge.created) for edge in reversed(live)]
            found = list(zip(ids[row], kinds[row], created[row], strict=True))
            assert found == [*latest, *[(-7, -8, -9)] * count][:count]


def test_pagerank_converges_to_the_exact_scores(case):
    graph, nodes, time = case.graph, case.model.ids, case.times[-2:][0]
    times = None if time is None else [time] * len(nodes)
    ids, scores = graph.ppr_neighbors(nodes, TYPES, 40, 0.6, 1e-6, -7, 2.0, times)
    best, _ = graph.ppr_neighbors(nodes, TYPES, 3, 0.6, 1e-6, -7, 2.0, times)
    for row, node in enumerate(nodes):
        assert (np.diff(scores[row]) >= 0).all()
        assert [*ids[row][ids[row] != -7][-3:], -7, -7][:3] == best[row].tolist()
        found = dict(zip(ids[row].tolist(), scores[row].tolist(), strict=True))
        for other, exact in case.model.pagerank(node, TYPES, 0.6, time).items():
            assert found.get(other, 0) == pytest.approx(exact, abs=3e-4)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.3, 4), (5, 0.5), (1e-4, 3), (np.inf, np.inf)])
def test_walks_follow_node2vec(case, p, q):
    model, time = case.model, case.times[-2:][0]
    start = max(model.ids, key=lambda node: min(len(model.live(node, TYPES, time)), 6))
    first, expected = [edge for edge in model.live(start, TYPES, time) if edge.weight], Counter()
    near = {edge.dst for edge in model.live(start, TYPES, time)}
    for edge in first:
        second = Counter()
        for step in model.live(edge.dst, TYPES, time):
            second[step.dst] += step.weight / (
                p if step.dst == start else 1 if step.dst in near else q
            )
        second = +second or Counter({-7: 1})
        for dst, weight in second.items():
            expected[start, edge.dst, dst] += edge.weight * weight / second.total()
    times = None if time is None else [time] * 6000
    walks = case.graph.random_walk([start] * 6000, TYPES, 2, p, q, -7, 4, times)
    assert_drawn_by(map(tuple, walks.tolist()), expected)


def test_walks_keep_to_the_edges_direction_and_take_self_loops(graph_of):
    graph = graph_of([(0, 1, 0, 1), (1, 2, 0, 1), (5, 5, 0, 1)])
    walks = graph.random_walk([0, 5, 9], 0, 3, 0.001, 1)
    assert walks.tolist() == [[0, 1, 2, -1], [5, 5, 5, 5], [9, -1, -1, -1]]


def test_a_seed_or_pythons_random_repeats_a_draw(graph_of):
    graph = graph_of([(0, dst, 0, 1 + dst) for dst in range(50)])
    for draw in (
        lambda seed: graph.weighted_sample_neighbors([0], 0, seed=seed)[0].tolist(),
        lambda seed: graph.uniform_sample_neighbors(False, [0], 0, seed=seed)[0].tolist(),
        lambda seed: graph.uniform_sample_neighbors(True, [0], 0, seed=seed)[0].tolist(),
        lambda seed: graph.random_walk([0] * 9, 0, 1, 1, 1, seed=seed).tolist(),
    ):
        assert draw(2**64 - 1) == draw(2**64 - 1) != draw(6)
        random.seed(1)
        first, second = draw(None), draw(None)
        random.seed(1)
        assert draw(None) == first != second


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("neighbors", {"timestamps": [1]}, "static graph"),
        ("neighbor_counts", {"timestamps": [1]}, "static graph"),
        ("weighted_sample_neighbors", {"return_edge_created_ts": True}, "static graph"),
        ("weighted_sample_neighbors", {"count": -1}, "count must lie in 0"),
        ("weighted_sample_neighbors", {"default_edge_type": 2**31}, "default type"),
        ("ppr_neighbors", {"alpha": 0}, "alpha must"),
        ("ppr_neighbors", {"eps": 0}, "eps above 0"),
        ("random_walk", {"walk_len": 2, "p": 0, "q": 1}, "p and q"),
    ],
)
def test_bad_arguments(graph_of, method, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        getattr(graph_of([(0, 1, 0, 1)]), method)([0], 0, **arguments)
