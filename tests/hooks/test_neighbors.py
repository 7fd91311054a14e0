"""Both neighbour hooks against brute force."""

import itertools
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, TemporalSplit
from arrowgraph.hooks import (
    NegativeEdgeSamplerHook,
    NeighborSamplerHook,
    RecencyNeighborHook,
    RecencyNeighborSampler,
    RecencyNeighborSamplerHook,
)
from tests.core import plain
from tests.core.plain import Edge, data_of, graph_of, last_batch

HOPS = st.lists(st.integers(1, 4), min_size=1, max_size=2)
KINDS = [(RecencyNeighborHook, plain.check_recent), (NeighborSamplerHook, plain.check_random)]


@pytest.mark.parametrize(("hook_class", "check"), KINDS)
@settings(max_examples=60)
@given(
    plain.small_edges(), HOPS, st.integers(1, 9), st.booleans(), st.booleans(), st.integers(0, 9)
)
def test_a_later_split_equals_brute_force(
    hook_class, check, edges, hops, batch_size, directed, include_batch, train_share
):
    ordered = plain.numbered(edges)
    val_time = ordered[len(ordered) * train_share // 10].time
    val = data_of(edges).split(TemporalSplit(val_time, val_time + 100))[-1]
    places = torch.tensor(sorted(range(len(edges)), key=lambda place: edges[place][2]))
    hook = hook_class(num_nbrs=hops, directed=directed, include_batch=include_batch)
    for batch in DGDataLoader(ag.DGraph(val), batch_size, hooks=[hook], shuffle=True):
        assert batch.seed_nids[0].tolist() == batch.edge_src.tolist() + batch.edge_dst.tolist()
        assert batch.seed_times[0].tolist() == batch.edge_time.tolist() * 2
        check(batch, ordered if include_batch else ordered[: batch.eid[0]], hops, directed=directed)
        for hop, eids in enumerate(batch.nbr_eids):
            assert torch.equal(batch.nbr_edge_x[hop][:, :, 0], places[eids].float() * (eids >= 0))
            in_the_past = batch.nbr_edge_time[hop] < batch.seed_times[hop][:, None]
            assert (in_the_past | (eids == -1)).all()
            assert batch.nbr_nids[hop].dtype == batch.seed_nids[hop].dtype == batch.edge_src.dtype


@pytest.fixture(scope="module", params=["one commit", "appends with removals"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("neighbors") / "graph"
    if request.param == "one commit":
        edges = plain.random_edges(1)
        return plain.write(folder, edges), sorted(edges)
    edges = []
    for part in range(3):
        new = plain.random_edges(
            part, 100, 8 + 2 * part, (30 * part, 30 * part + 31), len(edges), True
        )
        dataset, edges = plain.write(folder, new, "append" if edges else "create"), edges + new
        for options in OPTIONS:  # so that each append adds a segment
            for strategy in ("recent", "weighted"):
                dataset.graph().neighbors([0], strategy=strategy, **options)
    return dataset, sorted(edges)


OPTIONS = [{}, {"directed": True, "lookback": 9}, {"edge_types": [0, 2], "lookback": 25}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("kind", ["recent", "uniform", "weighted"])
@pytest.mark.parametrize("predicate", [None, "rating > -2"])
def test_options_on_disk_equal_brute_force(stored, kind, options, predicate):
    dataset, edges = stored
    graph = dataset.graph().slice_time(20)
    if predicate:
        graph, edges = graph.where(predicate), [edge for edge in edges if edge.eid % 7 - 3 > -2]
    if kind == "recent":
        hook, check = RecencyNeighborHook(num_nbrs=[3, 2], **options), plain.check_recent
    else:
        hook = NeighborSamplerHook([3, 2], weighted=kind == "weighted", **options)
        check = plain.check_random
    place = {edge.eid: at for at, edge in enumerate(edges)}
    for batch in itertools.islice(DGDataLoader(graph, 8, hooks=[hook], shuffle=True, seed=0), 8):
        history = edges[: place[int(batch.eid[0])]]
        check(batch, [e for e in history if kind != "weighted" or e.weight > 0], [3, 2], **options)
        plain.check_features(batch)


def test_neighbors_gives_the_hooks_answer(stored):
    graph = stored[0].graph()
    for batch in DGDataLoader(
        graph, 50, hooks=[RecencyNeighborHook(None, [4, 2], include_batch=True)]
    ):
        found = graph.neighbors(batch.seed_nids[0], batch.seed_times[0], [4, 2])
        assert plain.plain(found) == plain.plain({name: vars(batch)[name] for name in vars(found)})


def test_searches_far_from_the_cursor():
    rng = np.random.default_rng(0)
    edges = [(0, int(dst), int(time)) for dst, time in rng.integers(0, 400, (900, 2))]
    times = np.concatenate([rng.integers(-5, 410, 100), 200 + rng.integers(-6, 7, 100).cumsum()])
    found = graph_of(edges).neighbors(np.zeros(200, int), times, [3])
    plain.check_recent(found, plain.numbered(edges), [3])


def inclusion_counts(graph, strategy, k, draws):
    samples = (graph.neighbors([0], None, k, strategy=strategy, seed=seed) for seed in range(draws))
    return Counter(frozenset(sample.nbr_nids[0][0].tolist()) for sample in samples)


def test_uniform_draws_every_subset_equally_often():
    counts = inclusion_counts(graph_of([(0, dst, dst) for dst in range(1, 7)]), "uniform", 3, 4000)
    assert len(counts) == 20
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 43.8  # p = 0.001


@pytest.mark.parametrize("degree", [1000, 3000])
def test_uniform_draws_many_distinct_edges_of_a_hub(degree):
    graph = graph_of([(0, dst + 1, dst) for dst in range(degree)])
    eids = graph.neighbors([0, 0], None, 900, strategy="uniform", seed=0).nbr_eids[0]
    assert torch.equal(eids[0], eids[1]) and len(eids.unique()) == 900
    assert abs(eids.float().mean() / degree - 0.5) < 0.03


def test_weighted_draws_one_after_another_by_weight(tmp_path):
    weights = {1: 1.0, 2: 2.0, 3: 0.0, 4: 3.0, 5: -4.0, 6: 4.0}
    edges = [Edge(dst, dst - 1, 0, dst, 0, weight) for dst, weight in weights.items()]
    counts = inclusion_counts(plain.write(tmp_path / "g", edges).graph(), "weighted", 2, 4000)
    expected = Counter()
    for a, b in itertools.permutations([1, 2, 4, 6], 2):
        expected[frozenset([a, b])] += 4000 * weights[a] / 10 * weights[b] / (10 - weights[a])
    assert counts.keys() == expected.keys()
    assert sum((counts[pair] - mean) ** 2 / mean for pair, mean in expected.items()) < 20.5


def test_weights_too_far_apart_to_add_still_give_distinct_edges(tmp_path):
    edges = [Edge(at, at, 0, at + 1, 0, 1e30 if at == 0 else 1.0) for at in range(6)]
    for sample in inclusion_counts(plain.write(tmp_path / "g", edges).graph(), "weighted", 3, 20):
        assert len(sample) == 3 and 1 in sample


STAR = [(0, 1, 1), (0, 2, 2), (0, 4, 4)]


def test_padding_sides_and_default_seeds():
    assert RecencyNeighborSampler is RecencyNeighborSamplerHook is RecencyNeighborHook
    hooks = [RecencyNeighborHook(num_nbrs=[3]), NeighborSamplerHook([3], id="u")]
    *_, batch = DGDataLoader(graph_of(STAR), hooks=[*hooks, NegativeEdgeSamplerHook(2, 3)])
    assert batch.nbr_nids[0].tolist() == [[-1, 1, 2], [-1, -1, -1], [-1, -1, 0]]
    assert batch.nbr_nids_u[0].tolist() == [[1, 2, -1], [-1, -1, -1], [0, -1, -1]]
    rows = {name: each.tolist() for name, each in batch.seed_node_nbr_mask.items()}
    assert rows == {"edge_src": [0], "edge_dst": [1], "neg": [2]}


def test_the_current_batch_is_hidden_unless_asked_for():
    graph = graph_of([(0, 1, 1), (0, 2, 2), (0, 3, 3)])
    for batch_size, include_batch, expected in [
        (1, False, [1, 2]),
        (3, False, [-1, -1]),
        (3, True, [1, 2]),
    ]:
        hook = RecencyNeighborHook(4, [2], ["edge_src"], ["edge_time"], include_batch=include_batch)
        assert last_batch(graph, hook, batch_size).nbr_nids[0][-1].tolist() == expected


def test_features_can_be_skipped_and_lookback_can_be_a_duration():
    hook = RecencyNeighborHook(num_nbrs=[3], features=False, lookback=timedelta(minutes=2))
    batch = last_batch(graph_of(STAR, unit="m"), hook)
    assert batch.nbr_nids[0][0].tolist() == [-1, -1, 2]
    assert batch.nbr_edge_x[0].shape == (2, 3, 0)


def test_draws_change_with_the_epoch_and_return_with_set_epoch():
    graph = graph_of([(0, dst, dst) for dst in range(40)])
    loader = DGDataLoader(graph, 10, hooks=[NeighborSamplerHook([3])])
    first, second = plain.plain(list(loader)), plain.plain(list(loader))
    loader.set_epoch(0)
    assert plain.plain(list(loader)) == first != second


def test_separate_graphs_stay_history_until_reset():
    train, val = graph_of([(0, 1, 1), (0, 2, 5)]), graph_of([(0, 3, 5), (0, 4, 9)])
    hook = RecencyNeighborHook(num_nbrs=[4, 1])
    for _ in range(2):
        last_batch(train, hook)
        batch = last_batch(val, hook)
        assert batch.nbr_nids[0][0].tolist() == [-1, 1, 2, 3]
        assert batch.nbr_edge_x[0][0, :, 0].tolist() == [0, 0, 1, 0]
    hook.reset_state()
    assert last_batch(val, hook).nbr_nids[0][0].tolist() == [-1, -1, -1, 3]


def test_two_graphs_of_one_data_are_not_each_others_history():
    data, hook = data_of(STAR), RecencyNeighborHook(num_nbrs=[4])
    for _ in range(2):
        assert last_batch(ag.DGraph(data), hook).nbr_nids[0][0].tolist() == [-1, -1, 1, 2]


def test_a_batch_without_seeds_has_flat_tensors_and_warns_once():
    hook = RecencyNeighborHook(5, [2, 2], ["node_y_nids"], ["node_y_time"])
    with pytest.warns(UserWarning, match="node_y_nids is None") as caught:
        batch = last_batch(graph_of(STAR), hook)
    assert len(caught) == 1
    assert [hop.shape for hop in batch.nbr_nids + batch.nbr_edge_x] == [(0,), (0,), (0, 1), (0, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_nbrs": []}, "positive int for each hop"),
        ({"num_nbrs": [2, 0]}, "positive int for each hop"),
        ({"num_nbrs": [2.5]}, "positive int for each hop"),
        ({"seed_nodes_keys": ["edge_src"], "seed_times_keys": []}, "in pairs"),
        ({"seed_nodes_keys": "edge_src"}, "lists of attribute names"),
        ({"lookback": -1}, "not negative"),
        ({"edge_types": []}, "at least one type"),
        ({"edge_types": ["buys"]}, "no edge type 'buys'"),
        ({"num_nodes": 3}, "id 4, but num_nodes is 3"),
        ({"num_nodes": [10]}, r"Write num_nbrs=\[10\]"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ag.ArgumentError, match=message):
        last_batch(graph_of(STAR), RecencyNeighborHook(**{"num_nbrs": [2], **arguments}))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "Cannot take seeds from 'mine'"),
        ({"mine": [0]}, "1-D tensor, not list"),
        ({"mine": torch.zeros(3, 1, dtype=torch.int32)}, "1-D tensor"),
        ({"mine": torch.zeros(3)}, "must hold integers"),
        ({"mine": torch.tensor([0, -2, 1])}, "id -2"),
        ({"mine": torch.tensor([0])}, "1 seeds, but batch.edge_time has 3"),
    ],
)
def test_bad_seeds(attributes, message):
    graph = graph_of(STAR)
    batch = graph.materialize()
    vars(batch).update(attributes)
    with pytest.raises(ValueError, match=message):
        NeighborSamplerHook([2], ["mine"], ["edge_time"])(graph, batch)
