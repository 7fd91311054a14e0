import os
import random

import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import (
    NegativeEdgeSamplerHook,
    NeighborSamplerHook,
    RecencyNeighborHook,
    StatefulHook,
    StatelessHook,
)
from tests.core import plain


class Noise(StatelessHook):
    """Draws from the global generators, as the hooks of TGM scripts do."""

    produces = {"noise"}

    def __call__(self, dg, batch):
        batch.noise = torch.rand(2), np.random.random(), random.random()
        batch.made_in = os.getpid()
        return batch


class Counter(StatefulHook):
    requires = {"noise", "nbr_nids", "nbr_nids_u"}
    produces = {"so_far"}
    count = 0

    def __call__(self, dg, batch):
        self.count += dg.num_edge_events
        batch.so_far = self.count
        return batch


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return plain.write(tmp_path_factory.mktemp("workers") / "graph", plain.random_edges(0))


def run(graph, earlier, epochs, **options):
    torch.manual_seed(0)
    recent, counter = RecencyNeighborHook(num_nbrs=[3]), Counter()
    list(DGDataLoader(earlier, hooks=[recent]))
    hooks = [NegativeEdgeSamplerHook(), recent, NeighborSamplerHook([2], id="u"), Noise(), counter]
    loader = DGDataLoader(graph, 20, "s", hooks=hooks, shuffle=True, **options)
    batches = [batch for _ in range(epochs) for batch in loader]
    assert counter.count == epochs * graph.num_edge_events
    processes = {vars(batch).pop("made_in") for batch in batches}
    assert (os.getpid() in processes) == (not options)
    assert len({str(batch.noise) for batch in batches}) == len(batches)
    return plain.plain(batches), torch.rand(1)


@pytest.mark.parametrize(
    ("context", "engine", "workers", "epochs"),
    [
        ("fork", "index", 2, 2),
        ("fork", "sql", 2, 1),
        ("spawn", "index", 1, 1),
        ("spawn", "sql", 1, 1),
    ],
)
def test_workers_give_the_same_batches(dataset, context, engine, workers, epochs):
    # On the index, a predicate is evaluated once, so even this one means the same in a worker.
    graph = dataset.graph(engine=engine).where(
        "random() < 0.8" if engine == "index" else "rating > 0"
    )
    earlier = plain.graph_of([(0, 1, -5)], edge_x=torch.ones(1, 5))
    expected = run(graph, earlier, epochs)
    assert (
        run(graph, earlier, epochs, num_workers=workers, multiprocessing_context=context)
        == expected
    )
    assert dataset.sql("SELECT count(*) FROM edges").fetchall() == [(300,)]


def test_a_subclass_of_the_recency_hook_stays_in_the_main_process(dataset):
    class Counting(RecencyNeighborHook):
        calls = 0

        def __call__(self, dg, batch):
            self.calls += 1
            return super().__call__(dg, batch)

    hook = Counting(num_nbrs=[2])
    assert len(list(DGDataLoader(dataset.graph(), 100, hooks=[hook], num_workers=1))) == hook.calls


def test_an_error_in_a_worker_keeps_its_class():
    graph = plain.graph_of([(0, 1, 0), (0, 1, 5)])
    with pytest.raises(ag.EmptyBatchError):
        list(DGDataLoader(graph, 1, "s", on_empty="raise", num_workers=1))
