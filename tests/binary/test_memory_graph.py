import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.binary import EdgeSampler, MemoryGraph
from arrowgraph.exceptions import (
    ArgumentError,
    DatasetError,
    NotFoundError,
    StaleDatasetError,
    UsageError,
)
from tests.binary import golden
from tests.binary.answers import assert_same


def convert(folder, dst, **options):
    ag.convert(pa.table({"src": [0], "dst": [dst]}), folder, ids="keep", progress=False, **options)


def neighbors(graph):
    return graph.neighbors([0], 0)[0].tolist()


def test_partitions_are_all_or_those_named(tmp_path):
    folder = golden.folder("partitions3")
    shutil.copy(folder / "meta.json", tmp_path)
    assert MemoryGraph(folder).node_types([0, 1, 2], -9).tolist() == [0, 1, 0]
    assert MemoryGraph(folder, np.array([1])).node_types([0, 1, 2], -9).tolist() == [-9, 1, -9]
    elsewhere = MemoryGraph(str(tmp_path), [(str(folder), 1)])
    assert set(EdgeSampler(elsewhere, -1).sample(50)[0].tolist()) == {1, 4}
    assert (elsewhere.meta.partition_count, elsewhere.get_node_type_count([0, 0, -1])) == (3, 5)
    with pytest.raises(NotFoundError, match="node_3_0.map"):
        MemoryGraph(folder, [3])
    for partitions in ([], [0, (folder, 0)]):
        with pytest.raises(ArgumentError, match="each partition once"):
            MemoryGraph(folder, partitions)


def test_an_empty_graph_answers_with_defaults(graph_of):
    graph = graph_of([], watermark=0)
    assert graph.node_types([0], -9).tolist() == [-9]
    assert graph.weighted_sample_neighbors([0], 0, 1, timestamps=[1])[0].tolist() == [[-1]]
    assert graph.edge_features([0], [0], [0], [[0, 1]], np.int8).tolist() == [[0]]


def test_ids_in_any_integer_form(graph_of):
    graph, ids = graph_of([(1, -1, 2, 1)]), np.array([1, 7, 0])
    frozen = np.frombuffer(np.array([1, 0]).tobytes(), np.int64)
    for nodes in (ids[::2], frozen, torch.tensor([1, 0]).int(), np.array([[1], [0]], np.uint8)):
        assert graph.node_types(nodes, -9).tolist() == [2, -9]


def test_many_partitions_hold_no_descriptors(graph_of):
    before = len(os.listdir("/dev/fd"))
    graph = graph_of(*([(0, dst, 0, 1)] for dst in range(50)))
    assert neighbors(graph) == list(range(50))
    assert len(os.listdir("/dev/fd")) <= before


def test_threads_share_a_graph(case):
    def sample(seed):
        return case.graph.weighted_sample_neighbors(case.model.ids * 50, [0, 1, 3], seed=seed)

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(sample, range(16))), list(map(sample, range(16))))


class Samples(torch.utils.data.Dataset):
    def __init__(self, graph):
        self.graph = graph

    def __len__(self):
        return 4

    def __getitem__(self, _):
        return self.graph.weighted_sample_neighbors([0], 0)[0][0]


def test_loader_workers_draw_different_samples(graph_of):
    samples = Samples(graph_of([(0, dst, 0, 1 + dst) for dst in range(99)]))
    samples[0]
    drawn = torch.cat(list(torch.utils.data.DataLoader(samples, num_workers=2)))
    assert len(drawn.unique(dim=0)) == 4
    assert drawn.min() >= 0


def test_a_pickle_is_small_and_opens_in_another_process(graph_of):
    copy = pickle.dumps(graph_of([(0, dst, 0, 1) for dst in range(5000)]))
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).neighbor_counts([0], 0)[0])"
    assert subprocess.check_output([sys.executable, "-c", code], input=copy).strip() == b"5000"
    assert len(copy) < 2000


def test_a_pickle_keeps_its_version_across_an_append_and_refuses_an_overwrite(tmp_path):
    convert(tmp_path, 1)
    graph = MemoryGraph(tmp_path)
    copy = pickle.dumps(graph)
    convert(tmp_path, 2, mode="append")
    assert neighbors(MemoryGraph(tmp_path)) == [1, 2]
    assert neighbors(graph) == neighbors(pickle.loads(copy)) == [1]
    assert EdgeSampler(graph, 0).sample(9)[1].tolist() == [1] * 9
    convert(tmp_path, 3, mode="overwrite")
    assert neighbors(graph) == [1]
    for stale in (lambda: pickle.loads(copy), lambda: EdgeSampler(graph, 0)):
        with pytest.raises(StaleDatasetError, match="after it was opened"):
            stale()


@pytest.mark.parametrize("changed", [(0, 1, 0, 2), (0, 1, 0, 1, 0, 0, ["longer"])])
def test_a_pickle_refuses_rewritten_binaries(graph_of, changed):
    copy = pickle.dumps(graph_of([(0, 1, 0, 1, 0, 0, ["text"])]))
    graph_of([changed])
    with pytest.raises(StaleDatasetError, match="changed after"):
        pickle.loads(copy)


def test_a_dataset_without_binaries(tmp_path):
    convert(tmp_path / "plain", 1, binary=False)
    with pytest.raises(DatasetError, match="offers no DeepGNN binaries"):
        MemoryGraph(tmp_path / "plain")
    convert(tmp_path / "cut", 1)
    with pytest.raises(ArgumentError, match="no partition 1"):
        MemoryGraph(tmp_path / "cut", [1])
    copy, path = pickle.dumps(MemoryGraph(tmp_path / "cut")), tmp_path / "cut" / "meta.json"
    path.write_text(json.dumps({"arrowgraph": json.loads(path.read_text())["arrowgraph"]}))
    with pytest.raises(DatasetError, match="interrupted"):
        pickle.loads(copy)


def test_reset(graph_of):
    graph = graph_of([(0, 1, 0, 1)])
    graph.reset()
    with pytest.raises(UsageError, match="reset"):
        neighbors(graph)


def test_a_summary_does_not_import_numba():
    code = (
        "import sys; from arrowgraph.binary.mapped import summarize; "
        "print(summarize(sys.argv[1])['node_count'], 'numba' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, golden.folder("seed")])
    assert output.split() == [b"2", b"False"]
