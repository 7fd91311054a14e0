from types import SimpleNamespace

import pytest

from arrowgraph.binary import MemoryGraph
from tests.binary import plain
from tests.binary.model import Model


@pytest.fixture(scope="module", params=range(8))
def case(request, tmp_path_factory):
    """A random graph, its model, and the times to query: None for all edges, and ticks."""
    seed = request.param
    temporal = seed >= 3
    records = plain.random_graph(
        seed, partitions=1 + seed % 3, temporal=temporal, tidy=seed in (2, 7)
    )
    folder = plain.write_folder(tmp_path_factory.mktemp("graph"), records, 20 if temporal else None)
    times = [None, 0, 6, 11, 99] if temporal else [None]
    return SimpleNamespace(
        graph=MemoryGraph(folder),
        model=Model(records),
        records=records,
        folder=folder,
        times=times,
        temporal=temporal,
    )


@pytest.fixture
def graph_of(tmp_path):
    """Opens partitions of records, which may stop after the weight."""

    def make(*partitions, watermark=None):
        full = [[(*each, *(None, None, [])[len(each) - 4 :]) for each in own] for own in partitions]
        return MemoryGraph(plain.write_folder(tmp_path, full, watermark))

    return make
