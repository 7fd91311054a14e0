import datetime
import gzip
import json
import pickle
import random
import subprocess
import sys
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from arrowgraph.reading.avro.source import AvroSource
from arrowgraph.reading.source import ColumnRequest, ReadOptions
from tests.reading.avro.files import (
    CODECS,
    array,
    assert_same,
    chunks,
    container,
    long,
    read,
    record,
    reference,
    sized,
    write,
)
from tests.reading.avro.random_schemas import random_record
from tests.support import peer, shared


def test_a_fixed_of_no_bytes_is_read(tmp_path):
    schema = record(mark={"type": "fixed", "name": "Mark", "size": 0}, n="long")
    (tmp_path / "a.avro").write_bytes(container(schema, (2, long(7) + long(8))))
    assert read(tmp_path / "a.avro").to_pydict() == {"mark": [b"", b""], "n": [7, 8]}


def test_published_files_read_as_fastavro_reads_them():
    paths = sorted(shared("data/avro").rglob("*.avro"))
    assert len(paths) == 39
    for path in paths:
        if path.name == "syncInMeta.avro":
            continue
        table = read(path)
        assert table.schema == AvroSource([path], ReadOptions()).schema
        for place, column in enumerate(table.schema):
            if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
                # fastavro leaves these as integers.
                table = table.set_column(place, column.name, table[place].cast(pa.int64()))
        assert_same(table, reference(path))


def test_a_binary_header_value_reads_as_apache_avro_reads_it():
    path = shared("data/avro/apache-avro/syncInMeta.avro")
    with peer("avro.datafile").DataFileReader(
        path.open("rb"), peer("avro.io").DatumReader()
    ) as rows:
        assert_same(read(path), list(rows))


@pytest.mark.parametrize("seed", range(12))
def test_random_schemas_read_as_fastavro_reads_them(seed, tmp_path):
    rng = random.Random(seed)
    for _ in range(15):
        schema, make = random_record(rng)
        records = [make() for _ in range(rng.choice([1, 10, 80]))]
        options = {"codec": CODECS[seed % 6], "sync_interval": rng.choice([1, 300, 16000])}
        path = write(tmp_path / "a.avro", schema, records, **options)
        assert_same(read(path, chunk_bytes=rng.choice([1, 5000, 1 << 20])), reference(path))


@pytest.mark.parametrize(
    ("avro_type", "stored", "arrow_type", "value"),
    [
        (
            {"type": "int", "logicalType": "date"},
            long(-1),
            pa.date32(),
            datetime.date(1969, 12, 31),
        ),
        (
            {"type": "int", "logicalType": "time-millis"},
            long(1500),
            pa.time32("ms"),
            datetime.time(0, 0, 1, 500_000),
        ),
        (
            {"type": "long", "logicalType": "local-timestamp-micros"},
            long(7),
            pa.timestamp("us"),
            datetime.datetime(1970, 1, 1, microsecond=7),
        ),
        ({"type": "long", "logicalType": "unheard-of"}, long(7), pa.int64(), 7),
        (
            {"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"},
            bytes(range(16)),
            pa.string(),
            str(uuid.UUID(bytes=bytes(range(16)))),
        ),
        (
            {"type": "bytes", "logicalType": "decimal", "precision": 3},
            sized(b"\xff" * 40),
            pa.decimal128(3, 0),
            Decimal(-1),
        ),
        ({"type": "bytes", "logicalType": "decimal"}, sized(b"\1"), pa.binary(), b"\1"),
        (["int", "null", "long"], long(0) + long(5), pa.int64(), 5),
        (["int", "float"], long(0) + long(2**31 - 1), pa.float64(), 2**31 - 1),
        (
            ["long", "double"],
            long(0) + long(2**62 + 1),
            pa.struct({"long": pa.int64(), "double": pa.float64()}),
            {"long": 2**62 + 1, "double": None},
        ),
        (["null", record("Mark")], long(1), pa.bool_(), True),
        # A negative count is followed by the run's size in bytes.
        (array("int"), bytes([3, 4, 2, 4, 2, 6, 0]), pa.list_(pa.int32()), [1, 2, 3]),
        (array("null"), long(2) + long(0), pa.list_(pa.null()), [None, None]),
    ],
)
def test_each_type_takes_its_arrow_type(avro_type, stored, arrow_type, value, tmp_path):
    path = tmp_path / "a.avro"
    path.write_bytes(container(record(x=avro_type), (1, stored)))
    column = read(path)["x"]
    assert (column.type, column.to_pylist()) == (arrow_type, [value])


def test_a_record_inside_itself_is_json_text(tmp_path):
    branch = record("Branch", up=["null", "Tree"], side=["null", "Branch"])
    schema = {**record("Tree", id="int", children=array("Tree"), branch=branch), "namespace": "a.b"}
    rng = random.Random(0)

    def tree(depth):
        children = [tree(depth - 1) for _ in range(rng.randint(0, depth))]
        return {"id": rng.randrange(99), "children": children, "branch": make_branch(depth)}

    def make_branch(depth):
        up = tree(depth - 1) if rng.randint(0, depth) else None
        return {"up": up, "side": make_branch(depth - 1) if rng.randint(0, depth) else None}

    records = [tree(3) for _ in range(20)]
    table = read(write(tmp_path / "a.avro", schema, records))
    assert table["children"].type == pa.list_(pa.string())
    assert_same(table, records)


def test_a_named_type_can_be_used_again_from_another_namespace(tmp_path):
    point = {**record("Point", x="int"), "namespace": "geo"}
    schema = {**record(a=point, b="geo.Point", c=array("geo.Point")), "namespace": "other"}
    records = [{"a": {"x": 1}, "b": {"x": 2}, "c": [{"x": 3}]}]
    assert read(write(tmp_path / "a.avro", schema, records)).to_pylist() == records


def test_a_schema_that_is_no_record_gives_one_column(tmp_path):
    assert read(write(tmp_path / "a.avro", "long", [4, 5])).to_pydict() == {"value": [4, 5]}


def test_a_file_may_be_compressed_as_a_whole(tmp_path):
    path = tmp_path / "a.avro.gz"
    path.write_bytes(gzip.compress(container(record(x="int"), (2, long(4) + long(5)))))
    assert read(path).to_pydict() == {"x": [4, 5]}


def test_chunks_come_in_order_with_their_places(tmp_path):
    schema = record(x="long", y="string")
    rows = [{"x": number, "y": "y"} for number in range(3000)]
    paths = [write(tmp_path / f"{name}.avro", schema, rows, sync_interval=100) for name in "ab"]
    empty = write(tmp_path / "empty.avro", schema, [])
    found = chunks(paths[0], empty, paths[1], chunk_bytes=8000, wanted=ColumnRequest(only=["x"]))
    assert len(found) > 10
    assert [chunk.progress for chunk in found] == sorted(chunk.progress for chunk in found)
    assert found[-1].progress == 1
    for path in paths:
        own = [chunk for chunk in found if chunk.origin == str(path)]
        assert [row for chunk in own for row in chunk.rows] == list(range(1, 3001))
        assert pa.concat_tables(chunk.table for chunk in own).to_pydict() == {
            "x": list(range(3000))
        }


def test_chunks_stay_small_when_blocks_inflate_a_thousandfold(tmp_path):
    rows = [{"x": bytes(100_000)}] * 300
    path = write(tmp_path / "a.avro", record(x="bytes"), rows, codec="deflate")
    sizes = [chunk.table.nbytes for chunk in chunks(path, chunk_bytes=1 << 20)]
    assert sum(sizes) > 30_000_000
    assert max(sizes) < 3 << 20


def test_files_share_renamed_and_added_fields(tmp_path):
    old = record(src="int", user=record("User", name="string"), gone="int")
    new = record(source="long", user=record("User", name="string", age="int"), tags=array("string"))
    new["fields"][0]["aliases"] = ["src"]
    new["fields"][1]["type"]["fields"][1]["default"] = -1
    new["fields"][2]["default"] = ["none"]
    first = write(tmp_path / "1.avro", old, [{"src": 1, "user": {"name": "a"}, "gone": 9}])
    newer = {"source": 2**40, "user": {"name": "b", "age": 3}, "tags": []}
    second = write(tmp_path / "2.avro", new, [newer])
    source = AvroSource([first, second], ReadOptions())
    assert source.schema.field("source").type == pa.int64()
    assert [row for chunk in source.chunks(ColumnRequest()) for row in chunk.table.to_pylist()] == [
        {"source": 1, "user": {"name": "a", "age": -1}, "gone": 9, "tags": ["none"]},
        {**newer, "gone": None},
    ]
    parts = [pickle.loads(pickle.dumps(part)) for part in source.split(ColumnRequest())]
    assert [part.files for part in parts] == [[first], [second]]
    assert [chunk.table for part in parts for chunk in part.chunks(ColumnRequest())] == [
        chunk.table for chunk in source.chunks(ColumnRequest())
    ]


@pytest.mark.parametrize(
    ("avro_type", "default", "value"),
    [
        ("bytes", "\u00ff", b"\xff"),
        (["string", "null"], "x", "x"),
        (["string", "int"], "x", {"string": "x", "int": None}),
        ({"type": "map", "values": "int"}, {"k": 1}, [("k", 1)]),
        (record("R", a="double"), {"a": 1}, {"a": 1.0}),
        ({"type": "int", "logicalType": "date"}, 1, datetime.date(1970, 1, 2)),
        (
            {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1},
            "\u00ff",
            Decimal("-0.1"),
        ),
        ("int", "not a number", None),
    ],
)
def test_a_missing_field_takes_its_default(avro_type, default, value, tmp_path):
    new = record(x="int", added=avro_type)
    new["fields"][1]["default"] = default
    (tmp_path / "1.avro").write_bytes(container(record(x="int"), (1, long(1))))
    (tmp_path / "2.avro").write_bytes(container(new))
    assert read(tmp_path / "1.avro", tmp_path / "2.avro")["added"].to_pylist() == [value]


def test_opening_a_file_does_not_import_numba(tmp_path):
    path = write(tmp_path / "a.avro", record(x="int"), [{"x": 1}])
    code = (
        "import json, sys; from arrowgraph.reading import source as base;"
        "from arrowgraph.reading.opening import open_source;"
        "source = open_source(sys.argv[1], base.ReadOptions());"
        "print(json.dumps([source.schema.names, 'numba' in sys.modules]))"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", code, path])) == [["x"], False]
