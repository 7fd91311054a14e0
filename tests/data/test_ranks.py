"""The ranks' batches, laid side by side, are those of a single process."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import (
    EdgeEventsSeenNodesTrackHook,
    HistoricalNegativeEdgeSamplerHook,
    HistoricalNegativePairSamplerHook,
    NegativeEdgeSamplerHook,
    NeighborSamplerHook,
    RecencyNeighborHook,
    StatefulHook,
    StatelessHook,
)
from tests.core import plain
from tests.data import loaders
from tests.data.launch import run_ranks
from tests.data.loaders import LOADERS, Noise, edge_loader, listed, row_stream
from tests.datasets import convert


def every_rank(make, world_size):
    def run(**options):
        torch.manual_seed(0)
        return listed(make(seed=3, **options))

    return run(), [run(rank=rank, world_size=world_size) for rank in range(world_size)]


def check_shares(whole, ranks):
    assert [len(steps) for steps in ranks] == [len(whole)] * len(ranks)
    for step, *shares in zip(whole, *ranks, strict=True):
        assert all(share.keys() == step.keys() for share in shares)
        for name, expected in step.items():
            # Rows about seeds come as all sources, all destinations, then all negatives.
            by_seed = step.get("edge_src") and name.startswith(("seed_", "nbr_"))
            groups = 2 + ("neg" in step) if by_seed else 1
            joined = [
                row
                for group in range(groups)
                for rows in (share[name] for share in shares)
                for row in rows[len(rows) // groups * group : len(rows) // groups * (group + 1)]
            ]
            assert joined == expected, name
        first = next(iter(step))
        assert np.ptp([len(share[first]) for share in shares]) <= 1


@pytest.mark.parametrize("make", LOADERS)
@pytest.mark.parametrize("world_size", [1, 3])
def test_ranks_divide_each_step(small, make, world_size):
    check_shares(*every_rank(lambda **options: make(small, **options), world_size))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 3, "batch_unit": "s", "on_empty": None},
        {"stride": 15, "drop_last": True, "prefetch": 2},
        {"batch_size": 60, "num_workers": 1},
    ],
    ids=str,
)
def test_every_kind_of_window_is_divided(small, options):
    check_shares(*every_rank(lambda **more: edge_loader(small, **options, **more), 2))


@pytest.mark.parametrize(
    "hooks",
    [
        lambda: [NegativeEdgeSamplerHook(num_negatives=3, exclude="batch", id="a")],
        lambda: [NegativeEdgeSamplerHook(exclude="history")],
        lambda: [HistoricalNegativeEdgeSamplerHook()],
        lambda: [HistoricalNegativePairSamplerHook()],
        lambda: [RecencyNeighborHook(num_nbrs=[4], include_batch=True)],
        lambda: [NeighborSamplerHook([2], ["edge_src", "edge_dst"], [None, None], weighted=True)],
    ],
)
def test_hooks_give_what_they_give_a_single_process(small, hooks):
    graph = small.graph().where("x > 0.1").slice_time(5)
    check_shares(*every_rank(lambda **more: DGDataLoader(graph, 25, hooks=hooks(), **more), 4))


def test_node_events_and_labels_are_divided_too():
    edges = [(at, at + 1, at) for at in range(9)]
    graph = plain.graph_of(edges, [(1, 0), (2, 3), (3, 3)], [(4, 0), (9, 1), (5, 1), (8, 8)])
    check_shares(*every_rank(lambda **more: DGDataLoader(graph, 5, "s", **more), 3))

    def seen(**more):
        return DGDataLoader(graph, 5, "s", hooks=[EdgeEventsSeenNodesTrackHook()], **more)

    whole, ranks = every_rank(seen, 3)
    assert [node for steps in ranks for node in steps[0]["seen_nodes"]] == [4, 5]
    assert whole[0]["seen_nodes"] == [4, 5]


def test_an_empty_share_keeps_its_shapes(small):
    last = list(edge_loader(small, shuffle=False, rank=1, world_size=2))[-1]
    assert (last.edge_x.shape, last.neg.shape) == ((0, 1), (0,))
    assert [hop.shape for hop in last.nbr_edge_x] == [(0, 3, 1), (0, 2, 1)]


@pytest.mark.parametrize("make", LOADERS)
def test_ranks_with_different_generators_agree_on_the_order(small, make):
    def rows(rank):
        torch.manual_seed(rank)
        steps = listed(make(small, rank=rank, world_size=2))
        return [row for step in steps for row in step.get("node_y_nids", step.get("eid"))]

    delivered = rows(0) + rows(1)
    assert sorted(delivered) == list(range(len(delivered))) != delivered
    assert len(delivered) in (loaders.EDGES, loaders.NODES)


class Reverse(StatelessHook):
    requires = produces = {"edge_time"}

    def __call__(self, dg, batch):
        batch.edge_time = -batch.edge_time
        return batch


@pytest.mark.parametrize(
    "hooks",
    [
        lambda: [NegativeEdgeSamplerHook(0, 10**9, neg_ratio=0.5, seed=0), Noise()],
        lambda: [Reverse(), NegativeEdgeSamplerHook(0, 10**9, seed=0), Noise()],
    ],
)
def test_draws_that_cannot_be_shared_differ_between_ranks(small, hooks):
    first, second = (
        next(iter(DGDataLoader(small.graph(), 40, hooks=hooks(), rank=rank, world_size=2)))
        for rank in range(2)
    )
    assert len(first.neg) == len(second.neg) >= 10
    assert not set(first.neg.tolist()) & set(second.neg.tolist())
    assert torch.equal(second.neg_time, second.edge_time[: len(second.neg)])
    assert first.noise[1:] != second.noise[1:]


@pytest.mark.parametrize(("sees_step", "expected"), [(False, 60), (True, 121)])
def test_a_stateful_hook_may_follow_the_whole_step(small, sees_step, expected):
    class Memory(StatefulHook):
        whole_step, edges = sees_step, 0

        def __call__(self, dg, batch):
            self.edges += len(dg.edge_src)
            return batch

    memory = Memory()
    loader = DGDataLoader(small.graph(), 20, hooks=[memory], rank=1, world_size=2)
    assert sum(len(batch.edge_src) for batch in loader) == 60
    assert memory.edges == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"rank": -1, "world_size": 2}, "rank must be"),
        ({"rank": 0, "world_size": 1, "distributed": True}, "not both"),
        ({"distributed": True}, "init_process_group"),
    ],
)
@pytest.mark.parametrize("make", [edge_loader, row_stream])
def test_bad_ranks_are_refused(small, make, options, message):
    with pytest.raises(ag.ArrowGraphError, match=message):
        make(small, **options)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT src AS n FROM edges GROUP BY src; -- é", range(50)),
        ("SELECT 'é' AS a, id AS n FROM nodes JOIN edges ON id = src;", range(50)),
        ("SELECT src AS n FROM edges WHERE time >= 0", range(49, -1, -1)),
        ("SELECT src AS n FROM edges GROUP BY src ORDER BY -src", range(49, -1, -1)),
        (
            "WITH a AS MATERIALIZED (SELECT DISTINCT src AS n FROM edges) FROM a ORDER BY -n",
            range(49, -1, -1),
        ),
    ],
)
def test_a_query_is_sorted_only_if_its_order_is_open(descending, query, expected):
    ranks = [descending.batches(query, ag.DFRow, 50, rank=rank, world_size=2) for rank in (0, 1)]
    assert [n for rank in ranks for batch in rank for n in batch.n.tolist()] == list(expected)


@pytest.fixture(scope="module")
def descending(tmp_path_factory):
    edges = pa.table({"src": range(49, -1, -1), "dst": range(50), "time": range(50)})
    return convert(edges, tmp_path_factory.mktemp("descending") / "graph", binary=False)


@pytest.mark.long
def test_two_gloo_ranks_share_the_steps_and_one_index(small, tmp_path):
    folder = shutil.copytree(small.path, tmp_path / "graph", ignore=lambda *_: [".index"])
    run_ranks("-m", "tests.data.gloo_rank", folder, tmp_path)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]

    built = reports[0]["built"] + reports[1]["built"]
    assert any(name.startswith("adjacency") for name in built)
    assert sorted(built) == sorted(each.name for each in folder.glob(".index/*-*/*"))
    assert len(set(built)) == len(built)
    for make in LOADERS:
        torch.manual_seed(0)
        check_shares(listed(make(small)), [report[make.__name__] for report in reports])
    assert all("batch_size: rank 0 20, rank 1 21" in report["refusal"] for report in reports)
