import pickle
from collections import Counter

import numpy as np
import pytest

from arrowgraph.binary import Client, EdgeSampler, NodeSampler, SamplingStrategy
from arrowgraph.exceptions import ArgumentError, NotFoundError, UnsupportedError, UsageError
from tests.binary import golden
from tests.binary.answers import assert_drawn_by, assert_same


def population(case, sampler, types):
    weights = Counter()
    for src, dst, type_, weight, *_ in (each for records in case.records for each in records):
        if (dst == -1) == (sampler is NodeSampler) and (types == -1 or type_ in types):
            weights[(src, type_) if dst == -1 else (src, dst, type_)] += weight
    return weights


def items(sample):
    assert [each.dtype for each in sample] == [np.int64] * (len(sample) - 1) + [np.int32]
    assert (np.diff(sample[-1]) >= 0).all()
    return list(zip(*(each.tolist() for each in sample), strict=True))


@pytest.mark.parametrize("types", [-1, [3, 2, 0, 99]])
@pytest.mark.parametrize("sampler", [NodeSampler, EdgeSampler])
def test_draws_follow_the_records(case, sampler, types):
    weights = population(case, sampler, types)
    assert_drawn_by(items(sampler(case.graph, types).sample(30_000, 1)), weights)
    even = sampler(case.graph, types, "uniform").sample(30_000, 2)
    assert_drawn_by(items(even), dict.fromkeys(weights, 1))
    distinct = sampler(case.graph, types, "withoutreplacement")
    assert sorted(items(distinct.sample(len(weights), 3))) == sorted(weights)
    with pytest.raises(ArgumentError, match=f"only {len(weights)}"):
        distinct.sample(len(weights) + 1)


def test_draws_without_replacement_are_even(graph_of):
    sampler = NodeSampler(graph_of([(n, -1, n % 2, n) for n in range(5)]), -1, "withoutreplacement")
    drawn = [node for seed in range(1000) for node in sampler.sample(2, seed)[0].tolist()]
    assert_drawn_by(drawn, dict.fromkeys(range(5), 1))


@pytest.mark.parametrize("kind", ["weighted", "uniform", "withoutreplacement"])
def test_seeds_pickles_and_reset(graph_of, kind):
    graph = graph_of([(0, dst, 0, 1) for dst in range(99)])
    sampler = EdgeSampler(graph, 0, kind)
    copy = pickle.loads(pickle.dumps(sampler))
    graph.reset()
    assert items(sampler.sample(9, 1)) == items(copy.sample(9, 1)) != items(copy.sample(9, 2))
    assert items(sampler.sample(0)) == []
    sampler.reset()
    with pytest.raises(UsageError, match="reset"):
        sampler.sample(1)


def test_what_cannot_be_sampled(graph_of, tmp_path):
    graph = graph_of([(1, -1, 1, 0), (1, 2, 0, 1)])
    for types in (0, [-1], []):
        with pytest.raises(ArgumentError, match="no node of the types"):
            NodeSampler(graph, types)
    with pytest.raises(ArgumentError, match="all weigh 0"):
        NodeSampler(graph, 1)
    with pytest.raises(ArgumentError, match="kind is one of"):
        NodeSampler(graph, 1, "topk")
    (tmp_path / "edge_0_0.alias").unlink()
    with pytest.raises(NotFoundError, match="edge_0_0.alias"):
        EdgeSampler(graph, 0)


@pytest.fixture
def client():
    return Client(golden.folder("temporal"), [0])


def test_the_clients_look_ups(client):
    assert client.node_features([1], np.array([[0, 2]]), np.float32).tolist() == [[1, 1.5]]
    assert client.edge_features([[1, 3, 0]], [[0, 1]], np.float32).tolist() == [[0.25]]
    assert client.node_types([3, 77]).tolist() == [1, -1]
    assert (client.node_count(0), client.edge_count(np.array([0, 1])), client.node_count(-1)) == (
        2,
        8,
        0,
    )
    assert client.neighbor_count([1], 0, [3]).tolist() == [2]
    assert_same(client.neighbors([1], 0, [3], True), client.graph.neighbors([1], 0, [3], True))
    assert client.random_walk([2], 1, 2, 1, 1, -4, [5]).tolist() == [[2, 3, -4]]
    with pytest.raises(ArgumentError, match="rows of src, dst, type"):
        client.edge_features([[1, 3]], [[0, 1]], np.float32)
    client.reset()
    with pytest.raises(UsageError):
        client.node_types([1])


def test_the_client_loads_the_partitions_that_it_is_given():
    assert Client(golden.folder("partitions3"), [2]).node_types([0, 2]).tolist() == [-1, 0]


def test_the_clients_node_and_edge_samples(client):
    assert set(client.sample_nodes(50, 1, SamplingStrategy.Weighted).tolist()) <= {3, 4}
    ids, types = client.sample_nodes(4, np.array([0, 1]), SamplingStrategy.RandomWithoutReplacement)
    assert (sorted(ids), types.tolist()) == ([1, 2, 3, 4], [0, 0, 1, 1])
    assert client.sample_edges(9, 1, SamplingStrategy.Random).shape == (9, 3)
    edges = pickle.loads(pickle.dumps(client)).sample_edges(2, 1, SamplingStrategy(3))
    assert sorted(edges.tolist()) == [[1, 3, 1], [2, 3, 1]]
    with pytest.raises(UnsupportedError, match="TopK"):
        client.sample_nodes(1, 0, SamplingStrategy.TopK)


@pytest.mark.parametrize("strategy", ["byweight", "random", "randomwithoutreplacement", "lastn"])
def test_the_clients_neighbor_samples(client, strategy):
    arguments = ([1, 3], 1, 1, strategy, -7, 9.0, -8, 0.5, 1e-4, [4, 4])
    expected = [[[3], [-7]], [[0.5], [9]], [[1], [-8]]]
    timed, plain = client.sample_neighbors(*arguments, True), client.sample_neighbors(*arguments)
    assert [each.tolist() for each in timed] == [*expected, [[3], [-1]]]
    assert [each.tolist() for each in plain] == expected + [[[-1], [-1]]] * (strategy != "lastn")


def test_the_clients_other_strategies(client):
    found = client.sample_neighbors([3], 0, 2, "ppr-go")
    assert [each.tolist() for each in found] == [[[3, -1]], [[0.5, 0]], [], [[-1, -1]]]
    with pytest.raises(NotImplementedError, match="topk"):
        client.sample_neighbors([3], 0, 2, "topk")
