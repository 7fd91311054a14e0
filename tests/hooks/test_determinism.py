"""A built-in hook's output is a function of the data and the batch, however the batch is made."""

import pickle

import pytest
import torch

import arrowgraph as ag
from arrowgraph import hooks
from arrowgraph.data import DGDataLoader
from tests.hooks.small_graphs import data_of, random_edges

SIZE = 15


def all_hooks():
    torch.manual_seed(0)
    return [
        hooks.NegativeEdgeSamplerHook(),
        hooks.NegativeEdgeSamplerHook(exclude="history", num_negatives=2, id="absent"),
        hooks.NegativeEdgeSamplerHook(same_type=True, id="typed"),
        hooks.HistoricalNegativeEdgeSamplerHook(id="past"),
        hooks.HistoricalNegativePairSamplerHook(id="pairs"),
        hooks.InductiveNegativePairSamplerHook(id="new"),
        hooks.EdgeEventsSeenNodesTrackHook(),
        hooks.SQLHook("SELECT count(*) AS earlier FROM history", "earlier"),
        hooks.BatchAnalyticsHook(),
        hooks.DeduplicationHook(),
    ]


def products(dg, made=None, **options):
    made = made or all_hooks()
    names = sorted(set().union(*(hook.produces for hook in made)) - {"global_to_local"})
    passed = DGDataLoader(dg.slice_events(30, 90), SIZE, hooks=made, **options)
    return {
        (*batch.eid.tolist(),): {n: torch.as_tensor(getattr(batch, n)).tolist() for n in names}
        for batch in passed
    }


@pytest.fixture(scope="module")
def data():
    labels = [(time % 20, time) for time in range(0, 60, 3)]
    return data_of(random_edges(0, nodes=20), labels=labels, node_type=torch.arange(20) % 3)


@pytest.fixture(scope="module")
def dataset(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("hooks") / "ds"
    data.save(path)
    return ag.open(path)


@pytest.fixture(scope="module")
def expected(data):
    found = products(ag.DGraph(data))
    assert len(found) == 60 // SIZE
    return found


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 1, "multiprocessing_context": "spawn"},
    ],
    ids=["plain", "shuffled", "fork", "spawn"],
)
def test_on_disk_as_in_memory(dataset, expected, options):
    assert products(dataset.graph(), **options) == expected


def test_the_sql_engine_agrees(dataset, expected):
    assert products(dataset.graph(engine="sql")) == expected


def test_hooks_that_have_run_still_pickle(dataset, expected):
    made = all_hooks()
    products(dataset.graph(), made)
    assert products(dataset.graph(), pickle.loads(pickle.dumps(made))) == expected
