"""Neighbours with replacement, with a decay in time, and for distinct seeds only."""

from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.hooks import NegativeEdgeSamplerHook, NeighborSamplerHook, RecencyNeighborHook
from arrowgraph.sampling.draws import permuted
from tests.data.loaders import fields
from tests.datasets import convert, random_edges
from tests.hooks.small_graphs import batches

TIMES = np.array([0, 1, 1, 5, 6, 9, 9, 10, 14, 15, 19])
WEIGHTS = np.arange(len(TIMES)) % 4.0
HUBS = 4000


@pytest.fixture(scope="module")
def stars(tmp_path_factory):
    """Many hubs with the same edges, so that one call makes many draws."""
    columns = {"dst": np.arange(len(TIMES)), "time": TIMES, "weight": WEIGHTS}
    table = {name: np.tile(values, HUBS) for name, values in columns.items()}
    table["src"] = 100 + np.arange(HUBS).repeat(len(TIMES))
    folder = tmp_path_factory.mktemp("stars") / "graph"
    return convert(ag.Edges(pa.table(table), weight="weight"), folder, binary=False).graph()


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """With late events, so that a seed's candidates interleave."""
    folder = tmp_path_factory.mktemp("late") / "graph"
    convert(random_edges(150, nodes=10, times=60), folder, features=["x"], binary=False)
    return convert(random_edges(30, seed=1, nodes=10, times=60), folder, mode="append")


def drawn(stars, k, **options):
    options = {"strategy": "uniform", "seed": 0} | options
    return stars.neighbors(100 + np.arange(HUBS), 20, k, **options).nbr_nids[0].numpy()


def assert_frequencies(counts, chances):
    expected = np.asarray(chances) / np.sum(chances) * np.sum(counts)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected) + (expected > 0)).all()


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({}, np.ones(len(TIMES))),
        ({"strategy": "weighted"}, WEIGHTS),
        ({"decay": 0.2}, np.exp(0.2 * TIMES)),
        ({"decay": 1e3}, TIMES == 19),
    ],
)
def test_draws_with_replacement_are_independent_and_in_proportion(stars, options, chances):
    found, size = drawn(stars, 16, replace=True, **options), len(TIMES)
    assert_frequencies(np.bincount(found.ravel(), minlength=size), chances)
    pairs = np.bincount((found[:, ::2] * size + found[:, 1::2]).ravel(), minlength=size**2)
    assert_frequencies(pairs, np.outer(chances, chances).ravel())


def test_a_decay_without_replacement_draws_one_after_another(stars):
    p = np.exp(0.2 * TIMES) / np.exp(0.2 * TIMES).sum()
    pairs, found = list(combinations(range(len(p)), 2)), drawn(stars, 2, decay=0.2)
    counts = np.array([(found == pair).all(axis=1).sum() for pair in pairs])
    assert counts.sum() == HUBS
    assert_frequencies(counts, [p[a] * p[b] * (1 / (1 - p[a]) + 1 / (1 - p[b])) for a, b in pairs])
    assert (drawn(stars, 3, decay=1e3) == [8, 9, 10]).all()
    assert (drawn(stars, 12, decay=0.2) == [*range(11), -1]).all()


@pytest.mark.parametrize("options", [{"decay": 0.1}, {"replace": True, "decay": 0.1}], ids=str)
def test_walks_go_back_in_time_and_are_alike_on_every_path(late, options):
    def made(graph, **more):
        return batches(graph, NeighborSamplerHook([8, 1], seed=0, **options), size=60, **more)

    expected = made(late.graph())
    for other in (late.graph(engine="sql"), late.graph(reads="planned")):
        assert list(map(fields, made(other))) == list(map(fields, expected))
    batch, share = expected[-1], made(late.graph(), rank=0, world_size=2)[-1]
    assert torch.equal(share.nbr_eids[1][: 30 * 8], batch.nbr_eids[1][: 30 * 8])
    for hop in (0, 1):
        is_earlier = batch.nbr_edge_time[hop] < batch.seed_times[hop][:, None]
        assert is_earlier[batch.nbr_eids[hop] >= 0].all()
    if options.get("replace"):  # walks that share their first step part again
        first, second = batch.nbr_eids[0], batch.nbr_eids[1].view(-1, 8)
        assert (second[:, 0] != second[:, 1])[first[:, 0] == first[:, 1]].any()


@pytest.mark.parametrize("unique", [True, "history"])
@pytest.mark.parametrize(
    "make",
    [
        lambda **more: RecencyNeighborHook(num_nbrs=[3, 2], **more),
        lambda **more: RecencyNeighborHook(num_nbrs=[3, 2], lookback=9, **more),
        lambda **more: NeighborSamplerHook([3, 2], include_batch=True, seed=0, **more),
        lambda **more: NeighborSamplerHook([3, 2], replace=True, decay=0.1, seed=0, **more),
    ],
)
def test_unique_rows_expand_to_the_plain_ones(late, make, unique):
    graph, negatives = late.graph(), NegativeEdgeSamplerHook(num_negatives=5, seed=0)
    both = (batches(graph, negatives, h, size=25, epoch=0) for h in (make(), make(unique=unique)))
    for plain, batch in zip(*both, strict=True):
        rows, inverse = len(batch.seed_nids[0]), batch.seed_inverse
        keys = set(zip(batch.seed_nids[0].tolist(), batch.seed_times[0].tolist(), strict=True))
        assert rows == len(keys) == len(inverse.unique())
        assert torch.equal(batch.seed_nids[0][inverse], plain.seed_nids[0])
        if unique is True:
            assert torch.equal(batch.seed_times[0][inverse], plain.seed_times[0])
        for name in ("nbr_nids", "nbr_eids", "nbr_edge_time", "nbr_edge_x"):
            for few, full in zip(getattr(batch, name), getattr(plain, name), strict=True):
                assert torch.equal(few.view(rows, -1)[inverse], full.view(len(inverse), -1))
        assert torch.equal(batch.seed_nids[0][batch.seed_node_nbr_mask["neg"]], batch.neg)


def test_rows_by_history_do_not_grow_with_the_times(late):
    hooks = (
        NegativeEdgeSamplerHook(num_negatives=50),
        RecencyNeighborHook(num_nbrs=3, unique="history"),
    )
    # Ten nodes, each at the time that the history ends with, and after it.
    assert all(len(batch.seed_nids[0]) <= 20 for batch in batches(late.graph(), *hooks, size=60))


@pytest.mark.parametrize(
    "options", [{"decay": -1}, {"decay": 1, "weighted": True}, {"unique": "nodes"}]
)
def test_options_that_cannot_apply_are_refused(options):
    with pytest.raises(ag.ArgumentError, match=next(iter(options))):
        NeighborSamplerHook([2], **options)


@pytest.mark.parametrize("size", [1, 3, 20, 65])
def test_keyed_permutations_are_whole_and_even(size):
    places = permuted(np.arange(20_000), np.full(20_000, size), 0, size + 1)
    assert (np.sort(places) == np.arange(-1, size)).all()
    if size > 1:
        pairs = np.bincount(places[:, 0] * size + places[:, 1], minlength=size**2)
        expected = 20_000 / (size * (size - 1))
        chi2 = ((pairs[np.eye(size).ravel() == 0] - expected) ** 2 / expected).sum()
        assert chi2 < size * (size - 1) + 5 * np.sqrt(2) * size
