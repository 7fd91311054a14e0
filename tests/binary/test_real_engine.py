"""DeepGNN's engine opens the folders that we write, and agrees with our answers."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph import binary
from arrowgraph.decoders import Decoder
from tests.binary import plain, real_engine
from tests.binary.answers import assert_drawn_by, assert_same

TYPES = [0, 1, 2, 3]
DRAWS = 4000


def by_writer(folder, seed, **options):
    records = plain.random_graph(seed, **options)
    watermark, stats = 20 if options.get("temporal") else None, {}
    for number, own in enumerate(records):
        with binary.BinaryWriter(folder, number, watermark=watermark) as writer:
            writer.add(plain.for_writer(own))
        stats[number] = writer._writer.stats
    plain.write_meta(folder, stats, watermark)


class Same(Decoder):
    def decode(self, line):
        yield line


def by_decoder(folder, seed, partitions, temporal=False):
    [records] = plain.random_graph(seed, temporal=temporal, tidy=True)
    backwards = plain.for_writer(reversed(records))
    ag.convert(backwards, folder, decoder=Same(), partitions=partitions, progress=False)


def by_table(folder, partitions, temporal=False, appends=0):
    rng = np.random.default_rng(partitions)
    for part in range(1 + appends):
        columns = {name: rng.integers(0, 20 + 5 * part, 500) for name in ("src", "dst")}
        columns |= {"type": rng.integers(0, 2 + part, 500), "weight": rng.random(500).round(2)}
        columns |= {"x": list(rng.random((500, 3), np.float32))}
        columns |= {"time": rng.integers(1, 15, 500)} if temporal else {}
        options = {"mode": "append"} if part else {"partitions": partitions, "features": ["x"]}
        ag.convert(pa.table(columns), folder, progress=False, **options)


# "tidy" folders have each node in one row, and edges in order of time that are never removed. Only
# on those do the engine's samplers and its counts at a time give right answers.
TIDY = {
    "writer": partial(by_writer, seed=0, tidy=True),
    "writer, temporal": partial(by_writer, seed=1, partitions=2, temporal=True, tidy=True),
    "decoder": partial(by_decoder, seed=2, partitions=3),
    "decoder, temporal": partial(by_decoder, seed=3, partitions=1, temporal=True),
    "table": partial(by_table, partitions=1),
    "table, temporal": partial(by_table, partitions=3, temporal=True),
}
UNTIDY = {
    "writer, repeats": partial(by_writer, seed=4, partitions=3),
    "writer, removals": partial(by_writer, seed=5, partitions=2, temporal=True),
    "table, appended": partial(by_table, partitions=2, appends=2),
    "table, temporal, appended": partial(by_table, partitions=1, temporal=True, appends=1),
}


def queries_for(graph, tidy):
    src, dst, types = binary.EdgeSampler(graph, -1, "uniform").sample(300, 0)
    nodes = np.unique([*src, *dst, 987654])
    if graph.meta.temporal or not tidy:
        # In a long run of unsorted destinations, the engine answers for any one of parallel edges.
        single = [
            (graph.neighbors([a], int(t))[0] == b).sum() == 1
            for a, b, t in as_items((src, dst, types))
        ]
        src, dst, types = src[single], dst[single], types[single]
    slots, widths = np.arange(6, dtype=np.int32), np.array([[0, 3], [4, 1], [9, 1]], np.int32)
    queries = [
        ("node_types", (nodes, -9)),
        ("get_edge_type_count", (TYPES,)),
        ("neighbor_counts", (nodes, TYPES)),
        ("neighbors", (nodes, TYPES)),
        ("neighbors", (nodes, [1])),
        ("ppr_neighbors", (nodes, TYPES, 50, 0.4, 1e-6)),
        ("node_features", (nodes, widths, np.float32)),
        ("edge_features", (src, dst, types, widths, np.float32)),
        ("edge_string_features", (src, dst, types, slots, np.uint8)),
        ("NodeSampler", (-1, "weighted", DRAWS)),
        ("EdgeSampler", (-1, "weighted", DRAWS)),
    ]
    if graph.meta.node_feature_count:
        # The engine takes whatever it finds for a version count, so only filled slots are asked.
        versioned = nodes[graph.node_features(nodes, [[3, 1]], np.int32)[:, 0] > 0]
        queries += [
            # Of a node declared twice, the engine gives the bytes of several slots out of order.
            *(
                ("node_string_features", (nodes, ids, np.uint8))
                for ids in ([slots] if tidy else slots[:, None])
            ),
            ("node_sparse_features", (nodes, slots[2:3], np.int16)),
            ("edge_sparse_features", (src, dst, types, slots[2:3], np.int16)),
            ("node_features", (versioned, np.array([[3, 2]]), np.float64, versioned % 20)),
        ]
    if graph.meta.temporal:
        times = np.arange(len(nodes)) % 16
        queries += [("neighbors", (nodes, TYPES, times, True))]
        queries += [("neighbor_counts", (nodes, TYPES, times))] * tidy
    if tidy:
        queries += [
            ("weighted_sample_neighbors", (nodes, TYPES, DRAWS, -1, 0.0, -1, 1)),
            ("uniform_sample_neighbors", (False, nodes, TYPES, DRAWS, -1, -1, 1)),
            ("NodeSampler", (-1, "uniform", DRAWS)),
            ("EdgeSampler", (-1, "uniform", DRAWS)),
        ]
    return queries


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    """For each name: its folder, its partition count, the queries and the engine's answers."""
    folders, questions = {}, {}
    for name, write in (TIDY | UNTIDY).items():
        folder = folders[name] = tmp_path_factory.mktemp("graph")
        write(folder)
        graph = binary.MemoryGraph(folder)
        questions[folder] = graph.meta.partition_count, queries_for(graph, name in TIDY)
    answers = real_engine.ask(questions)
    return {name: (each, *questions[each], answers[each]) for name, each in folders.items()}


def as_items(arrays):
    return zip(*(each.tolist() for each in arrays), strict=True)


def score_by_id(ids, scores):
    return {(row, node): scores[row, at] for (row, at), node in np.ndenumerate(ids) if node != -1}


@pytest.mark.parametrize("name", TIDY | UNTIDY)
def test_the_engine_agrees(asked, name):
    folder, partitions, queries, answers = asked[name]
    graph = binary.MemoryGraph(folder)
    for (method, arguments), theirs in zip(queries, answers, strict=True):
        # Our draws, 25 times as many, stand for the distribution that the engine's must follow.
        if method.endswith("Sampler"):
            more = [(method, (*arguments[:2], 25 * DRAWS))]
            [ours] = real_engine.answer(binary, folder, partitions, more)
            assert_drawn_by(as_items(theirs), Counter(as_items(ours)))
        elif "sample" in method:
            more = [25 * DRAWS if each is DRAWS else each for each in arguments]
            for ours, row in zip(getattr(graph, method)(*more)[0], theirs[0], strict=True):
                counts = as_items(np.unique(ours, return_counts=True))
                assert_drawn_by(row.tolist(), dict(counts))
        elif method == "ppr_neighbors":
            ours, theirs = score_by_id(*graph.ppr_neighbors(*arguments)), score_by_id(*theirs)
            for place in ours.keys() | theirs.keys():
                assert ours.get(place, 0) == pytest.approx(theirs.get(place, 0), abs=1e-4)
        else:
            tolerance = 1e-4 * (method == "neighbors")  # the engine's weights are rounded
            assert_same(getattr(graph, method)(*arguments), theirs, method, tolerance)
