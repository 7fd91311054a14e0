"""The reader of graph records is held to schemas/graph_record.avsc."""

import json

import fastavro
import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.decoders import VersionedFeature
from arrowgraph.exceptions import InputError
from arrowgraph.reading.avro.source import AvroSource
from arrowgraph.reading.decoding.graph_records import DTYPES, graph_records, is_graph_records
from arrowgraph.reading.source import ReadOptions
from tests.reading.avro.files import write
from tests.reading.decoding.random_records import expected_rows, random_records
from tests.reading.decoding.running import rows_of
from tests.support import ROOT, peer

SCHEMA_TEXT = (ROOT / "schemas" / "graph_record.avsc").read_text()
SCHEMA = json.loads(SCHEMA_TEXT)


def numbers(values):
    if values.dtype.kind != "f":
        return {"longs": values.astype(np.int64).tolist()}
    return {"doubles" if values.itemsize == 8 else "floats": values.tolist()}


def as_avro(feature):
    if isinstance(feature, VersionedFeature):
        versions = [{"created_at": time, **numbers(values)} for time, values in feature.versions]
        return {"dtype": feature.versions[0][1].dtype.name, "versions": versions[::-1]}
    if isinstance(feature, tuple):
        return {**as_avro(feature[1]), "coordinates": feature[0].tolist()}
    if isinstance(feature, np.ndarray):
        return {"dtype": feature.dtype.name, **numbers(feature)}
    return feature


def write_records(path, records):
    names = [field["name"] for field in SCHEMA["fields"]]
    rows = [(*record[:6], list(map(as_avro, record[6]))) for record in records]
    return write(
        path, SCHEMA, [dict(zip(names, row, strict=True)) for row in rows], sync_interval=999
    )


def read(path, chunk_bytes=1 << 25):
    source = AvroSource([path], ReadOptions(chunk_bytes=chunk_bytes))
    assert is_graph_records(source.schema)
    return list(graph_records(source))


def test_the_code_knows_the_schemas_fields_and_dtypes(tmp_path):
    schema = AvroSource([write(tmp_path / "a.avro", SCHEMA, [])], ReadOptions()).schema
    assert is_graph_records(schema)
    assert not is_graph_records(schema.remove(len(schema) - 1))
    assert not is_graph_records(schema.append(pa.field("more", pa.int8())))
    named = {}
    fastavro.parse_schema(SCHEMA, named)
    assert tuple(named["arrowgraph.Dtype"]["symbols"]) == DTYPES


@pytest.mark.parametrize("seed", range(3))
def test_random_records_read_back(seed, tmp_path):
    records = random_records(seed, 400)
    chunks = read(write_records(tmp_path / "a.avro", records), [20_000, 1 << 25, 1 << 25][seed])
    assert not any(chunk.rejects for chunk in chunks)
    for table in ("nodes", "edges"):
        assert rows_of(chunks, table) == expected_rows(records, table)


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"src": -1}, "src must be 0 or more"),
        ({"dst": -2}, "dst must be 0 or more"),
        ({"type": -1}, "type must be from 0"),
        ({"features": ["x"] * 4097}, "4096 features"),
        (
            {"features": [None, {"doubles": [1.0]}]},
            "Feature 1: the values of a float32 vector belong in 'floats'",
        ),
        ({"features": [{"dtype": "int8", "longs": [1, 128]}]}, "does not fit in int8"),
        ({"features": [{"dtype": "uint32", "longs": [-1]}]}, "does not fit in uint32"),
        ({"features": [{"dtype": "bool", "longs": [2]}]}, "does not fit in bool"),
        ({"features": [{"dtype": "float16", "floats": [1e6]}]}, "does not fit in float16"),
        ({"features": [{"floats": [1.0], "coordinates": []}]}, "one list of coordinates"),
        ({"features": [{"floats": [1.0, 2.0], "coordinates": [[1], [1, 2]]}]}, "equally long"),
        ({"features": [{"floats": [1.0], "versions": []}]}, "no values or coordinates of its own"),
        ({"features": [{"versions": [{"created_at": 1, "longs": [1]}]}]}, "belong in 'floats'"),
    ],
)
def test_an_invalid_record_is_a_reject(record, reason, tmp_path):
    good = {"src": 1, "features": [{"dtype": "int8", "longs": [5]}]}
    (chunk,) = read(write(tmp_path / "a.avro", SCHEMA, [good, {"src": 2, **record}, good]))
    ((row, found),) = chunk.rejects
    assert row == 2
    assert reason in found
    assert chunk.nodes["feature_0"].to_pylist() == [[5], [5]]
    assert len(chunk.edges) == 0


def test_convert_needs_no_options_for_a_file_from_apache_avro(tmp_path):
    common = {"type": 0, "weight": 1.0}
    records = [
        {"src": 5, "dst": 9, **common, "created_at": 3, "removed_at": 8, "features": ["likes"]},
        {"src": 5, "dst": -1, **common, "features": [{"dtype": "float32", "floats": [0.5, 2.0]}]},
    ]
    schema, datum_writer = peer("avro.schema").parse(SCHEMA_TEXT), peer("avro.io").DatumWriter()
    with peer("avro.datafile").DataFileWriter(
        open(tmp_path / "a.avro", "wb"), datum_writer, schema
    ) as out:
        for record in records:
            out.append(record)
    ds = ag.convert(tmp_path / "a.avro", tmp_path / "ds", progress=False)
    edges = ds.sql("SELECT src, dst, time, removed_at, feature_0 FROM edges").fetchall()
    assert edges == [(5, 9, 3, 8, "likes")]
    assert MemoryGraph(tmp_path / "ds").node_features([5], [[0, 2]], np.float32).tolist() == [
        [0.5, 2]
    ]


def test_convert_stops_at_an_invalid_record(tmp_path):
    path = write(tmp_path / "a.avro", SCHEMA, [{"src": 1, "dst": 2}, {"src": -5}])
    with pytest.raises(InputError, match="a.avro, record 2: src must be 0 or more"):
        ag.convert(path, tmp_path / "ds", progress=False)
