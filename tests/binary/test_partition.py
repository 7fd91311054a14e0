import json

import numpy as np
import pytest

from arrowgraph.binary.partition import PartitionWriter, deepgnn_keys
from arrowgraph.exceptions import ArgumentError, InputError, WriteError
from tests.binary import golden, plain


def write(folder, records, number=0, watermark=None, step=1000):
    writer, table = PartitionWriter(folder, number, watermark=watermark), plain.as_table(records)
    for start in range(0, len(table), step):
        writer.write(table.slice(start, step))
    return writer.close()


@pytest.mark.parametrize("step", [1, 3, 1000])
@pytest.mark.parametrize("case", golden.CASES)
def test_golden_bytes_and_keys(case, step, tmp_path):
    watermark = golden.read(case, "case.json")["watermark"]
    stats = {
        number: write(tmp_path, records, number, watermark, step)
        for number, records in enumerate(golden.partitions(case))
    }
    keys = deepgnn_keys(tmp_path, stats, watermark=watermark)
    assert json.loads(json.dumps(keys)) == golden.read(case, "bin/meta.json")
    assert plain.binaries_in(tmp_path) == plain.binaries_in(golden.folder(case))


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_match_the_plain_writer(seed, tmp_path):
    watermark = 20 if seed % 4 else None
    [records] = plain.random_graph(seed, temporal=watermark is not None)
    write(tmp_path, records, 2, watermark, step=5 + 20 * seed)
    assert plain.binaries_in(tmp_path) == plain.files(records, 2, watermark)


def test_a_long_alias_table_rounds_as_the_plain_one(tmp_path):
    weights = np.random.default_rng(0).pareto(1.5, 30_000).tolist()
    records = [(0, dst, 0, weight, 0, -1, []) for dst, weight in enumerate(weights)]
    write(tmp_path, records, step=7000)
    assert plain.binaries_in(tmp_path) == plain.files(records)


def test_an_empty_partition_has_its_trailers(tmp_path):
    write(tmp_path, [], watermark=3)
    assert plain.binaries_in(tmp_path) == plain.files([], watermark=3)


def test_unusable_weights_are_never_drawn(tmp_path):
    weights = [-2.0, float("nan"), float("inf"), 1e300, 3.0]
    stats = write(tmp_path, [(0, dst, 0, each, 0, -1, []) for dst, each in enumerate(weights)])
    expected = plain.alias_table([((0, dst), 3.0 * (dst == 4)) for dst in range(5)])
    assert (tmp_path / "edge_0_0.alias").read_bytes() == expected
    assert stats["edge"].weights.tolist() == [3.0]


def test_an_append_pads_old_partitions_without_touching_their_files(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir(), new.mkdir()
    first = write(old, [(1, -1, 0, 2.0, 0, -1, ["a"]), (1, 2, 1, 1.0, -9, -1, [])], 0, -9)
    previous = deepgnn_keys(old, {0: first}, watermark=-9)
    assert previous["watermark"] == 0
    second = write(new, [(2, -1, 1, 0.5, 0, -1, [])], 1, 7)
    keys = deepgnn_keys(new, {1: second}, watermark=7, previous=previous, node_type_count=3)
    assert keys["partitions"] == {
        "0": {"node_weight": [2.0, 0, 0], "edge_weight": [0, 1.0]},
        "1": {"node_weight": [0, 0.5, 0], "edge_weight": [0, 0]},
    }
    assert (keys["node_count_per_type"], keys["edge_count_per_type"]) == ([1, 1, 0], [0, 1])
    assert (keys["node_count"], keys["node_feature_count"], keys["watermark"]) == (2, 1, 7)
    assert sorted(path.stem for path in new.glob("*.alias")) == [
        *("edge_0_1", "edge_1_1", "node_0_1", "node_1_0", "node_1_1", "node_2_0", "node_2_1")
    ]
    with pytest.raises(ArgumentError, match="without gaps"):
        deepgnn_keys(new, {2: second}, watermark=7, previous=previous)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ((1, 3, 0), "type 0 after one of type 1"),
        ((-4, 3, 1), "-4 is negative"),
        ((1, -2, 1), "-2 is negative"),
        ((1, 3, 2**31 - 1), "outside 0..65535"),
    ],
)
def test_bad_records_are_refused(record, message, step, tmp_path):
    with pytest.raises(InputError, match=message):
        write(tmp_path, [(*each, 1.0, 0, -1, []) for each in [(1, 2, 1), record]], step=step)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(WriteError, match="absent"):
        PartitionWriter(tmp_path / "absent", 0, watermark=None)
