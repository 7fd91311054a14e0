import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.deepgnn_folder import is_deepgnn_folder, read_deepgnn
from arrowgraph.reading.records import slot_of
from tests.binary import golden, plain
from tests.binary.answers import assert_same

DTYPES = {f"{kind}.{n}": name for kind in ("node", "edge") for n, name in enumerate(plain.DTYPES)}


def as_rows(tables):
    """Each record's type, times and filled slots."""
    for table in tables:
        slots = [
            (slot_of(field), column.to_pylist())
            for field, column in zip(table.schema, table.columns, strict=True)
        ]
        for at, row in enumerate(
            table.select(["src", "type", "created_at", "removed_at"]).to_pylist()
        ):
            filled = {
                slot: cells[at]
                for slot, cells in slots
                if slot is not None and cells[at] is not None
            }
            yield *row.values(), filled


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_come_back(seed, typed, tmp_path):
    records = plain.random_graph(seed, partitions=2, temporal=seed > 0)
    plain.write_folder(tmp_path, records, 20 if seed else None)
    chunks = list(read_deepgnn(tmp_path, DTYPES if typed else None, 3000))
    expected = {True: [], False: []}
    for src, dst, type_, _, created, removed, features in records[0] + records[1]:
        convert = plain.cell if typed else plain.payload
        filled = {slot: convert(each) for slot, each in enumerate(features) if each is not None}
        expected[dst == -1].append((src, type_, created, removed, filled))
    assert list(as_rows(chunk.nodes for chunk in chunks)) == expected[True]
    assert list(as_rows(chunk.edges for chunk in chunks)) == expected[False]
    assert chunks[-1].progress == 1


@pytest.fixture
def mixed(tmp_path):
    features = [np.array([1.5], np.float32), "é!", np.array([True, False])]
    return plain.write_folder(
        tmp_path, [[(n, -1, n, 1, 0, 0, [each]) for n, each in enumerate(features)]]
    )


def test_a_dtype_for_each_type(mixed):
    [chunk] = read_deepgnn(mixed, {"node.0": np.float32, "node.0@1": str, "node.0@2": "bool"}, 999)
    assert [row[-1] for row in as_rows([chunk.nodes])] == [
        {0: [1.5]},
        {0: "é!"},
        {0: [True, False]},
    ]
    [chunk] = read_deepgnn(mixed, {"node.0@1": "string"}, 999)
    assert [field.type for field in chunk.nodes.schema][-2:] == [pa.binary(), pa.string()]


@pytest.mark.parametrize(
    ("dtypes", "error", "message"),
    [
        ({"node.0": "float32"}, InputError, "node slot 0 .* float32: a value of 3 bytes"),
        ({"node.0": "string"}, InputError, "not UTF-8"),
        ({"node.0": "sparse:int8"}, InputError, "not a sparse vector"),
        ({"node.0@0": "versioned:int8"}, InputError, "not a versioned vector"),
        ({"node.0": "float"}, ArgumentError, "not a feature dtype"),
        ({"node.0": "sparse:string"}, ArgumentError, "not a feature dtype"),
        ({"nodes.0": "int8"}, ArgumentError, "names no feature slot"),
        ({"node.1": "int8"}, ArgumentError, "have 1 feature slots"),
        ({"node.0@3": "int8"}, ArgumentError, "3 types"),
    ],
)
def test_wrong_dtypes(mixed, dtypes, error, message):
    with pytest.raises(error, match=message):
        list(read_deepgnn(mixed, dtypes, 999))


def test_which_folders_are_deepgnns(mixed, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    assert not is_deepgnn_folder(other)
    (other / "meta.json").write_text("[]")
    assert not is_deepgnn_folder(other)
    assert not is_deepgnn_folder(other / "meta.json")
    assert is_deepgnn_folder(mixed)


def assert_same_graph(ours, theirs, records):
    nodes = sorted({each[0] for own in records for each in own})
    assert_same(ours.node_types(nodes, -9), theirs.node_types(nodes, -9))
    assert ours.meta.node_count_per_type == theirs.meta.node_count_per_type
    assert_same(*(each.node_string_features(nodes, range(14), np.uint8) for each in (ours, theirs)))
    for time in [None, *range(0, 22, 3)] if theirs.meta.temporal else [None]:
        for node in nodes:
            found = [
                each.neighbors([node], range(4), None if time is None else [time])[:3]
                for each in (ours, theirs)
            ]
            assert sorted(zip(*found[0], strict=True)) == sorted(zip(*found[1], strict=True))
    edges = (
        np.array([each[:3] for own in records for each in own if each[1] != -1]).reshape(-1, 3).T
    )
    assert_same(
        *(each.edge_string_features(*edges, range(14), np.uint8) for each in (ours, theirs))
    )


@pytest.mark.parametrize("case", golden.CASES)
def test_a_golden_folder_converts_to_the_same_graph(case, tmp_path):
    dataset = ag.convert(golden.folder(case), tmp_path, progress=False)
    assert dataset.num_edges == golden.read(case, "bin/meta.json")["edge_count"]
    assert_same_graph(
        MemoryGraph(tmp_path), MemoryGraph(golden.folder(case)), golden.partitions(case)
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_a_typed_round_trip_through_a_dataset(seed, tmp_path_factory):
    records = plain.random_graph(seed, partitions=2, temporal=seed > 0, tidy=True)
    source = plain.write_folder(tmp_path_factory.mktemp("source"), records, 20 if seed else None)
    dest = tmp_path_factory.mktemp("dest")
    dataset = ag.convert(source, dest, dtypes=DTYPES, partitions=3, progress=False)
    assert_same_graph(MemoryGraph(dest), MemoryGraph(source), records)
    texts = dataset.sql("SELECT DISTINCT feature_1 FROM edges WHERE feature_1 IS NOT NULL")
    assert sorted(texts.fetchall()) == [("né'" * n,) for n in (1, 2, 3)]
