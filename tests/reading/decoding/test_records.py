"""What a decoder is given, and what becomes of what it yields."""

import datetime
import gzip
import random

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.decoders import Decoder, EdgeListDecoder
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, DecoderError, InputError
from tests.reading.avro import files as avro
from tests.reading.avro.random_schemas import random_record
from tests.reading.decoding.random_records import expected_rows, random_records
from tests.reading.decoding.running import Calling, node, rows_of, run
from tests.support import shared


@pytest.mark.parametrize("seed", range(3))
def test_random_records_become_typed_columns(seed):
    records = random_records(seed, 500)
    chunks = run(records, lambda record: [record], chunk_bytes=[100_000, 1 << 20, 1 << 25][seed])
    for table in ("nodes", "edges"):
        assert rows_of(chunks, table) == expected_rows(records, table)


def test_edges_take_the_times_of_the_node_in_the_same_call():
    def edge(created, removed):
        return 1, 2, 0, 1.0, created, removed, []

    calls = [
        [(1, -1, 0, 1.0, 4, 9, []), edge(None, None), edge(0, 0), edge(5, 7), edge(5, -1)],
        [edge(None, None), edge(-3, -1)],
    ]
    times = [(row["created_at"], row["removed_at"]) for row in rows_of(run(calls, iter), "edges")]
    assert times == [(4, 9), (4, 9), (5, 7), (5, None), (None, None), (-3, None)]


def test_a_feature_is_copied_as_it_is_yielded():
    def reuse_one_array(count):
        buffer = np.zeros(1, np.int8)
        for buffer[0] in range(count):
            yield node(0, buffer)

    rows = rows_of(run([3], reuse_one_array), "nodes")
    assert [row["features"][0][1] for row in rows] == [[0], [1], [2]]


def test_any_array_layout_gives_its_values():
    features = [
        np.array([1, 2], ">i2"),
        np.arange(4, dtype=np.int16).reshape(2, 2).T,
        np.int16(7),
        np.array([3], ">i2"),
    ]
    (chunk,) = run(features, lambda feature: [node(0, feature)])
    assert chunk.nodes["feature_0"].to_pylist() == [[1, 2], [0, 2, 1, 3], [7], [3]]


def test_sparse_coordinates_are_widened_and_one_value_has_one_point():
    pairs = [(np.int32([7, 3]), np.int8([1, 2])), (np.int64([7, 3]), np.int8([1])), (None, None)]
    (chunk,) = run(pairs, lambda pair: [node(0, pair)])
    points = [value and value["coordinates"] for value in chunk.nodes["feature_0"].to_pylist()]
    assert points == [[[7], [3]], [[7, 3]], None]


@pytest.mark.parametrize(
    ("yielded", "message"),
    [
        ([(1, -1, 0, 1.0, [])], "must yield tuples of seven"),
        (node(1), "must yield tuples of seven.*not 1"),
        (7, "Calling.decode must yield its records"),
        ([node("a")], "src must be an integer from 0 to 2.63-1, not 'a'"),
        ([node(1.0)], "src must be an integer"),
        ([node(-1)], "src must be an integer"),
        ([node(2**63)], "src must be an integer"),
        ([(1, -2, 0, 1.0, None, None, [])], "dst must be an integer"),
        ([(1, 2, -1, 1.0, None, None, [])], "type must be an integer from 0"),
        ([(1, 2, 0, "heavy", None, None, [])], "weight must be a number, not 'heavy'"),
        ([(1, 2, 0, 1.0, 1.5, None, [])], "created_at must be an integer"),
        (
            [(1, 2, 0, 1.0, datetime.datetime(2020, 1, 1), None, [])],
            "created_at must be an integer",
        ),
        ([(1, 2, 0, 1.0, None, None, np.ones(2))], "features must be a list"),
        ([(1, -1, 0, 1.0, 5, None, []), (1, 2, 0, 1.0, 4, None, [])], "outside its node's"),
        ([node(1, None, [0.5])], r"Feature 1: \[0.5\] is not a feature. Use a NumPy array"),
        ([node(1, np.array(["a"]))], "Feature 0: an array must hold integers, floats or booleans"),
        ([node(1, "\ud800")], "not valid Unicode"),
        ([node(1, (np.ones(2), np.ones(2)))], "coordinates must fit in int64; these are float64"),
        ([node(1, (np.arange(3), np.ones(2)))], r"needs coordinates of shape \(2,\)"),
        ([node(1, *["x"] * 4097)], "at most 4096 features"),
    ],
)
def test_what_is_no_record_is_refused_with_its_place(yielded, message):
    with pytest.raises(DecoderError, match=f"^the list, record 2: .*{message}"):
        run([[node(0)], yielded], lambda records: records)


def test_a_skipped_record_leaves_nothing_behind():
    def decode(number):
        yield node(number, np.int8([number]))
        yield number, 0, 0, 1.0, None, None, ["text", 1 / (number % 2) * np.ones(1)]

    (chunk,) = run([1, 2, 3], decode, skip_errors=True)
    assert chunk.rejects == [(2, "Calling raised ZeroDivisionError: division by zero")]
    assert chunk.nodes["feature_0"].to_pylist() == [[1], [3]]
    assert chunk.edges["row"].to_pylist() == [1, 3]


def test_decoders_and_names_that_cannot_work_are_refused():
    with pytest.raises(ArgumentTypeError, match="must be a Decoder"):
        run([1], "module:Class")
    with pytest.raises(ArgumentTypeError, match="class gave no instance"):
        run([1], Calling)
    with pytest.raises(ArgumentTypeError, match="not 7"):
        run(7, EdgeListDecoder)
    decoder = EdgeListDecoder()
    for decoder.edge_feature_names in ("age", ["a", "a"], [1]):
        with pytest.raises(ArgumentError, match="edge_feature_names"):
            run([], decoder)


def given(source):
    """The records that a decoder gets."""
    seen = []
    run(source, seen.append)
    return seen


def test_avro_records_arrive_as_fastavro_gives_them(tmp_path):
    rng = random.Random(0)
    paths = [path for path in shared("data/avro").rglob("*.avro") if path.name != "syncInMeta.avro"]
    for number in range(60):
        schema, make = random_record(rng, depth=2 + number % 2)
        paths.append(avro.write(tmp_path / f"{number}.avro", schema, [make() for _ in range(90)]))
    for path in paths:
        assert repr(given(path)) == repr(avro.reference(path))


def test_a_damaged_block_never_reaches_fastavro(tmp_path):
    schema = avro.record(x={"type": "map", "values": avro.array("null")})
    block = avro.long(1) + avro.sized(b"k") + avro.long(2**30) + bytes(2)
    (tmp_path / "a.avro").write_bytes(avro.container(schema, (1, block)))
    with pytest.raises(InputError, match="a.avro, record 1 .* empty values"):
        given(tmp_path / "a.avro")


def test_a_value_that_python_cannot_hold_names_its_record(tmp_path):
    schema = avro.record(x={"type": "long", "logicalType": "timestamp-millis"})
    (tmp_path / "a.avro").write_bytes(avro.container(schema, (2, avro.long(0) + avro.long(2**62))))
    with pytest.raises(InputError, match="a.avro, record 2: it has no Python form"):
        given(tmp_path / "a.avro")


def test_lines_arrive_without_their_ends_and_are_numbered_in_each_file(tmp_path):
    (tmp_path / "1.txt").write_bytes("\ufeffa\u2028b\r\n\r\nc".encode())
    (tmp_path / "2.txt.gz").write_bytes(gzip.compress(b"d\n"))
    assert given(tmp_path) == ["a\u2028b", "", "c", "d"]
    chunks = run(tmp_path, lambda line: [node(0)] if line else None)
    assert [(chunk.origin, chunk.unit, chunk.nodes["row"].to_pylist()) for chunk in chunks] == [
        (str(tmp_path / "1.txt"), "line", [1, 3]),
        (str(tmp_path / "2.txt.gz"), "line", [1]),
    ]


def test_tables_arrive_as_dicts(tmp_path):
    rows = [{"a": number, "b": [0.5] * number, "c": {"d": "x"}} for number in range(300)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    for source in (
        pa.Table.from_pylist(rows),
        pd.DataFrame(rows),
        tmp_path / "a.parquet",
        iter(rows),
    ):
        assert given(source) == rows


class WalkthroughDecoder(Decoder):
    def __init__(self):
        pass

    def decode(self, line):
        sparse = np.array(line["sparse_int16_coords"]), np.int16(line["sparse_int16_feature"])
        features = [np.float32(line["float_feature"]), sparse]
        yield line["src"], line["dst"], line["type"], line["weight"], None, None, features


def test_one_call_converts_unsorted_avro_to_parquet_and_binaries(tmp_path):
    case = shared("data/deepgnn-golden/seed")
    with open(case / "graph.avro", "rb") as file:
        reader = fastavro.reader(file)
        records = sorted(reader, key=lambda record: -record["dst"])
    path = avro.write(tmp_path / "data.avro", reader.writer_schema, records)
    ds = ag.convert(path, tmp_path / "ds", decoder=WalkthroughDecoder(), progress=False)
    assert ds.sql(
        "SELECT src, dst, feature_0, feature_1.values FROM edges ORDER BY src"
    ).fetchall() == [
        (0, 1, [4.0, 7.0], [16, 244]),
        (1, 0, [5.0, 1.0], [51, 255]),
    ]
    graph = MemoryGraph(tmp_path / "ds")
    assert graph.node_features([0, 1], [[0, 2]], np.float32).tolist() == [[3.5, 6], [2, 3]]
    for file in (case / "bin").glob("*_0*"):
        assert (tmp_path / "ds" / file.name).read_bytes() == file.read_bytes()


def test_a_decoder_names_its_features(tmp_path):
    decoder = EdgeListDecoder()
    decoder.node_feature_names, decoder.edge_feature_names = ["age"], [None, "note"]
    lines = ["1,-1,0,1,int8,1,30", "1,0,1,1,int8,1,5,binary,1,hello"]
    ds = ag.convert(lines, tmp_path / "ds", decoder=decoder, progress=False)
    assert ds.sql("SELECT age[1] FROM nodes").fetchall() == [(30,)]
    assert ds.sql("SELECT feature_0[1], note FROM edges").fetchall() == [(5, "hello")]
