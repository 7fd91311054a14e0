"""Damaged files end in our own errors."""

import json
import shutil
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from arrowgraph.binary import EdgeSampler, MemoryGraph, NodeSampler
from arrowgraph.binary.mapped import summarize
from arrowgraph.exceptions import ArrowGraphError, DatasetError, NotFoundError
from arrowgraph.reading.deepgnn_folder import read_deepgnn
from tests.binary import plain
from tests.binary.model import Model
from tests.support import fuzz_seeds

RECORDS = plain.random_graph(4, nodes=8, partitions=2, temporal=True)
NODES = Model(RECORDS).ids
EDGES = np.array([each[:3] for records in RECORDS for each in records if each[1] != -1]).T
DTYPES = {f"{kind}.{n}": name for kind in ("node", "edge") for n, name in enumerate(plain.DTYPES)}
NUMBERS = [0, 1, -1, -2, 7, 2**31 - 1, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]


@pytest.fixture
def folder(tmp_path):
    return plain.write_folder(tmp_path, RECORDS, 20)


def every_use(folder):
    """Each way to read the folder, as a call."""
    yield partial(summarize, folder)
    yield lambda: [chunk.edges.validate(full=True) for chunk in read_deepgnn(folder, DTYPES, 9999)]
    graph, types = MemoryGraph(folder), [0, 1, 3, 7]
    for kind, items in (("node", [NODES]), ("edge", EDGES)):
        for times in (None, [9] * len(items[0])):
            for form, slots, dtype in (
                ("", [[slot, 5] for slot in range(6)], np.float32),
                ("_string", range(6), np.uint8),
                ("_sparse", [2], np.int16),
            ):
                yield partial(getattr(graph, f"{kind}{form}_features"), *items, slots, dtype, times)
    for times in (None, [9] * len(NODES)):
        yield partial(graph.neighbors, NODES, types, times, True)
        yield partial(graph.weighted_sample_neighbors, NODES, types, seed=0, timestamps=times)
        yield partial(graph.ppr_neighbors, NODES, types, timestamps=times)
        yield partial(graph.random_walk, NODES, types, 4, 0.01, 2, seed=0, timestamps=times)
        for distinct in (False, True):
            yield partial(
                graph.uniform_sample_neighbors, distinct, NODES, types, seed=0, timestamps=times
            )
    yield partial(graph.lastn_neighbors, NODES, types, [9] * len(NODES))
    yield partial(graph.get_node_type_count, types)
    for sampler in (NodeSampler, EdgeSampler):
        for kind in ("weighted", "uniform"):
            yield lambda sampler=sampler, kind=kind: sampler(graph, -1, kind).sample(999, 0)


def use(folder):
    for call in every_use(folder):
        call()


def replace(path, content):
    path.unlink()  # an earlier graph may still map the old file
    path.write_bytes(content)


def test_a_missing_short_or_long_file_is_named(folder):
    use(folder)
    for name, content in plain.binaries_in(folder).items():
        if not content:
            continue
        path = folder / name
        for wrong in (b"", content[:-1], content[:-8], content + bytes(360)):
            replace(path, wrong)
            with pytest.raises(DatasetError, match=name):
                use(folder)
        path.unlink()
        with pytest.raises(NotFoundError, match=name):
            use(folder)
        path.write_bytes(content)


@pytest.mark.parametrize("value", [-1, 2**40])
@pytest.mark.parametrize(
    ("name", "at"),
    [
        ("node_1_0.map", 28),
        ("node_1_0.index", 8),
        ("neighbors_1_0.index", 8),
        ("node_features_1_0.index", 8),
        ("edge_features_1_0.index", 0),
        ("edge_1_0.index", 8),
    ],
)
def test_an_offset_out_of_range_is_named_by_every_reader(folder, name, at, value):
    content = bytearray((folder / name).read_bytes())
    content[at : at + 8] = np.int64(value).tobytes()
    replace(folder / name, content)

    def query():
        graph = MemoryGraph(folder)
        graph.node_string_features(NODES, range(5), np.uint8)
        graph.edge_string_features(*EDGES, range(5), np.uint8)

    for read in (query, partial(summarize, folder), lambda: list(read_deepgnn(folder, {}, 999))):
        with pytest.raises(DatasetError, match=name):
            read()


def test_versions_outside_their_slot_are_named(graph_of):
    payload = bytearray(plain.payload(plain.Versions([(1, np.ones(2))])))
    payload[20:28] = np.int64(999).tobytes()
    graph = graph_of([(1, -1, 0, 1, 0, 0, [np.frombuffer(payload, np.uint8)])])
    with pytest.raises(DatasetError, match="node_features_0_0.data"):
        graph.node_features([1], [[0, 2]], np.float64, [5])


def test_a_damaged_meta_json_is_named(folder):
    path = folder / "meta.json"
    keys = json.loads(path.read_text())
    texts = ["", "[]", "7", "[" * 100_000, json.dumps({**keys, "binary_data_version": "v1"})]
    for key in keys:
        texts.append(json.dumps({name: keys[name] for name in keys.keys() - {key}}))
        texts += [json.dumps({**keys, key: wrong}) for wrong in (None, "x", [None], float("nan"))]
    for sums in (
        {},
        {"0": {}},
        {"x": keys["partitions"]["0"]},
        {"0": {"node_weight": [], "edge_weight": []}},
    ):
        texts.append(json.dumps({**keys, "partitions": sums}))
    for text in texts:
        path.write_text(text)
        with pytest.raises(DatasetError, match="meta.json"):
            use(folder)
    shutil.rmtree(folder)
    with pytest.raises(NotFoundError, match="meta.json"):
        MemoryGraph(folder)


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 5)):
        at, width = int(rng.integers(len(content))), int(rng.choice([1, 4, 8]))
        at -= at % int(rng.choice([1, 4]))
        width = min(width, len(content) - at)
        old = int.from_bytes(content[at : at + width], "little")
        choices = [
            NUMBERS[rng.integers(len(NUMBERS))],
            old + int(rng.integers(-9, 9)),
            int(rng.integers(2**63)),
        ]
        content[at : at + width] = (choices[rng.integers(3)] % 256**width).to_bytes(width, "little")
    return content


def test_fuzzed_files_end_in_an_answer_or_an_error_of_ours(folder):
    files = {path: path.read_bytes() for path in sorted(folder.iterdir()) if path.stat().st_size}
    answered = refused = 0
    for seed in fuzz_seeds(150):
        rng = np.random.default_rng(seed)
        path = list(files)[rng.integers(len(files))]
        replace(path, mutated(files[path], rng))
        with suppress(DatasetError, NotFoundError):  # from opening the graph
            for call in every_use(folder):
                try:
                    call()
                    answered += 1
                except ArrowGraphError:
                    refused += 1
        replace(path, files[path])
    assert answered > refused > 0
