import json
import re

import numpy as np
import pytest

import arrowgraph as ag
from arrowgraph.binary import BinaryWriter, MemoryGraph
from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    DatasetError,
    InputError,
    NotFoundError,
    UsageError,
)
from tests.binary import golden, plain
from tests.support import need, shared


@pytest.mark.parametrize("case", golden.CASES)
def test_golden_bytes_and_attributes(case, tmp_path):
    meta, watermark = (
        golden.read(case, "bin/meta.json"),
        golden.read(case, "case.json")["watermark"],
    )
    writers = []
    for number, records in enumerate(golden.partitions(case)):
        with BinaryWriter(str(tmp_path), str(number), watermark=watermark) as writer:
            writer.add(plain.for_writer(records))
        writers.append(writer)
    written, expected = plain.binaries_in(tmp_path), plain.binaries_in(golden.folder(case))
    # The converter, not the writer, adds the empty alias files of the other partitions' types.
    assert {**{name: b"" for name in expected if ".alias" in name}, **written} == expected
    for kind in ("node", "edge"):
        assert sum(getattr(each, f"{kind}_count") for each in writers) == meta[f"{kind}_count"]
        assert (
            max(getattr(each, f"{kind}_type_num") for each in writers) == meta[f"{kind}_type_count"]
        )
        slots = max(getattr(each, f"{kind}_feature_count") for each in writers)
        assert slots == meta[f"{kind}_feature_count"]
        for writer, sums in zip(writers, meta["partitions"].values(), strict=True):
            weights = getattr(writer, f"{kind}_weight")
            assert weights == sums[f"{kind}_weight"][: getattr(writer, f"{kind}_type_num")]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_match_the_plain_writer(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("arrowgraph.binary.writer._BUFFER_RECORDS", 17)
    watermark = 20 if seed % 2 else None
    [records] = plain.random_graph(seed, temporal=watermark is not None)
    writer = BinaryWriter(tmp_path, 0, watermark=watermark)
    for record in plain.for_writer(records):
        writer.add([record])
    assert writer.node_count + writer.edge_count == len(records)
    writer.close()
    writer.close()
    assert plain.binaries_in(tmp_path) == plain.files(records, 0, watermark)
    with pytest.raises(UsageError, match="closed"):
        writer.add([])


def test_the_tutorial_runs_with_only_its_imports_changed():
    need("avro")
    text = shared("reference/tutorial-avro-decoder.txt").read_text()
    for theirs, ours in {
        "decoders": "decoders",
        "converter.writers": "binary",
        "client": "binary",
    }.items():
        text = text.replace(f"deepgnn.graph_engine.snark.{theirs}", f"arrowgraph.{ours}")
    assert "deepgnn" not in text
    names, shown = {}, []
    for statement, output in _statements(text):
        if output is None:
            exec(statement, names)
        else:
            shown.append(("".join(repr(eval(statement, names)).split()), "".join(output.split())))
    assert len(shown) == 5
    assert all(output.startswith(value) for value, output in shown), shown
    assert len(json.dumps(names["content"])) == 297
    names["working_dir"].cleanup()


def _statements(text):
    """The tutorial's code, with the indents that its text has lost, and what follows each value."""
    depths = {"writer.append": 1, "typ = dst": 2, "dst = -1": 2, "pass": 2, "yield": 2}
    for match in re.finditer(
        r"^>>> (.*)\n((?:\.\.\..*\n)*)((?:(?!>>>).*\n?)*)", text, re.MULTILINE
    ):
        head, rest, after = match.groups()
        lines = [line[4:] for line in rest.splitlines()]
        if head.endswith(":"):
            indents = [
                next((n for start, n in depths.items() if line.startswith(start)), 1)
                for line in lines
            ]
            lines = ["    " * depth + line for depth, line in zip(indents, lines, strict=True)]
        is_value = re.fullmatch(r"\w+|cl\.node_features.*", head)
        yield "\n".join([head, *lines]), after if is_value else None


def test_an_edge_inherits_its_nodes_times_within_one_call(tmp_path):
    with BinaryWriter(tmp_path, 0, watermark=9) as writer:
        times = [(None, None), (3, 0), (0, -1)]
        writer.add([(1, -1, 0, 1, 2, 8, []), *((1, 5, 0, 1, *each, []) for each in times)])
        writer.add([(1, 5, 0, 1, None, None, [])])
    stored = np.fromfile(tmp_path / "edge_0_0.timestamp", np.int64)
    assert stored.tolist() == [9, 2, 8, 3, 8, 2, -1, 0, -1]


def test_features_that_deepgnn_would_misread_or_refuse(tmp_path):
    one = np.array([7], np.int8)
    given = [(np.array([1], np.int32), one), ([1, 2], one), (None, one), b"ab", np.float32(1)]
    meant = [(np.array([1]), one), (np.array([[1, 2]]), one), None, "ab", np.ones(1, np.float32)]
    with BinaryWriter(tmp_path, 0) as writer:
        writer.add([(np.int64(1), -1, np.int8(0), np.float32(1), None, None, given)])
    assert plain.binaries_in(tmp_path) == plain.files([(1, -1, 0, 1, None, None, meant)])


def test_skipped_samplers_have_no_alias_files(tmp_path):
    with BinaryWriter(tmp_path, 3, skip_edge_sampler=True) as writer:
        writer.add([(1, -1, 0, 1, None, None, []), (1, 2, 0, 2.5, None, None, [])])
    assert [path.name for path in tmp_path.glob("*.alias")] == ["node_0_3.alias"]
    assert (writer.edge_weight, writer.edge_type_count) == ([2.5], [1])


@pytest.mark.parametrize(
    ("record", "error", "message"),
    [
        ((1, 2, 0, 1, 3, 4, []), InputError, "type 0 after one of type 1"),
        ((1, 2, 1, 1, 1, 4, []), InputError, "outside its node's"),
        ((1, 2, 1, 1, 3, 9, []), InputError, "outside its node's"),
        ((-1, 2, 1, 1, 3, 4, []), InputError, "ids lie in"),
        ((1, 2**63, 1, 1, 3, 4, []), InputError, "ids lie in"),
        ((1, 2, 1, 1, 2**63, 4, []), InputError, "int64"),
        ((1, 2, -1, 1, 3, 4, []), InputError, "Type -1"),
        ((1, 2.5, 1, 1, 3, 4, []), InputError, "A record is"),
        ((1, 2, 1, 1, []), InputError, "A record is"),
        ((1, 2, 1, 1, 3, 4, np.ones(2)), ArgumentTypeError, "features are a list"),
        ((1, 2, 1, 1, 3, 4, [[1.0]]), ArgumentTypeError, "A feature is"),
        ((1, 2, 1, 1, 3, 4, [np.array([None])]), ArgumentTypeError, "A feature is"),
        ((1, 2, 1, 1, 3, 4, [(np.arange(3), np.ones(2))]), InputError, "sparse feature"),
    ],
)
def test_a_refused_record_changes_nothing(record, error, message, tmp_path):
    good = [(1, -1, 0, 1, 2, 8, []), (1, 2, 1, 1, 3, 4, [])]
    with BinaryWriter(tmp_path, 0) as writer, pytest.raises(error, match=message):
        writer.add([*good, record])
    assert plain.binaries_in(tmp_path) == plain.files(good)


def test_bad_destinations(tmp_path):
    with pytest.raises(NotFoundError, match="absent"):
        BinaryWriter(tmp_path / "absent", 0)
    with pytest.raises(ArgumentError, match="suffix"):
        BinaryWriter(tmp_path, "../0")
    ag.convert(golden.folder("seed"), tmp_path / "dataset", progress=False)
    with pytest.raises(ArgumentError, match="is a dataset"):
        BinaryWriter(tmp_path / "dataset", 0)


def test_rewriting_a_folder_leaves_an_open_graph_whole(graph_of, tmp_path):
    graph = graph_of([(1, 2, 0, 1)])
    BinaryWriter(tmp_path, 0)
    assert graph.neighbors([1], 0)[0].tolist() == [2]
    with pytest.raises(DatasetError, match="unfinished"):
        MemoryGraph(tmp_path)
