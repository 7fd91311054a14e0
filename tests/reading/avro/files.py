"""Avro files to test with, and Arrow values in the form that fastavro gives."""

import datetime
import json
import uuid

import fastavro
import pyarrow as pa

from arrowgraph.reading.avro.source import AvroSource
from arrowgraph.reading.source import ColumnRequest, ReadOptions

CODECS = ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"]
SYNC = b"0123456789abcdef"


def record(name="Row", /, **fields):
    entries = [{"name": key, "type": value} for key, value in fields.items()]
    return {"type": "record", "name": name, "fields": entries}


def array(items):
    return {"type": "array", "items": items}


def write(path, schema, records, **options):
    with open(path, "wb") as file:
        fastavro.writer(file, schema, records, sync_marker=SYNC, **options)
    return path


def long(value):
    bits, encoded = (value << 1) ^ (value >> 63), bytearray()
    while bits > 0x7F:
        encoded.append(bits & 0x7F | 0x80)
        bits >>= 7
    return bytes([*encoded, bits])


def sized(data):
    return long(len(data)) + data


def container(schema, *blocks, codec="null"):
    """A file's bytes from `(count, stored bytes)` blocks, however wrong they are."""
    text = schema if isinstance(schema, bytes) else json.dumps(schema).encode()
    entries = map(sized, (b"avro.schema", text, b"avro.codec", codec.encode()))
    header = b"Obj\x01" + long(2) + b"".join(entries) + long(0) + SYNC
    return header + b"".join(long(count) + sized(data) + SYNC for count, data in blocks)


def chunks(*paths, wanted=None, **options):
    return list(AvroSource(paths, ReadOptions(**options)).chunks(wanted or ColumnRequest()))


def read(*paths, **options):
    tables = [chunk.table for chunk in chunks(*paths, **options)]
    for table in tables:
        table.validate(full=True)
    return pa.concat_tables(tables)


def reference(path):
    with open(path, "rb") as file:
        return list(fastavro.reader(file))


def assert_same(table, records):
    rows = table.to_pylist(maps_as_pydicts="strict")
    assert len(rows) == len(records)
    for row, expected in zip(rows, records, strict=True):
        assert _same(row, expected), f"{row} != {expected}"


def _same(ours, theirs):
    if isinstance(theirs, uuid.UUID) and isinstance(ours, str):
        return ours == str(theirs)
    if isinstance(theirs, datetime.timedelta):
        days = 30 * ours["months"] + ours["days"]
        return theirs == datetime.timedelta(days=days, milliseconds=ours["millis"])
    if isinstance(ours, dict):
        is_alike = isinstance(theirs, dict) and ours.keys() == theirs.keys()
        if is_alike and all(_same(ours[key], theirs[key]) for key in ours):
            return True
        branches = [value for value in ours.values() if value is not None]
        return len(branches) == 1 and _same(branches[0], theirs)
    if isinstance(ours, list):
        return (
            isinstance(theirs, list) and len(ours) == len(theirs) and all(map(_same, ours, theirs))
        )
    if isinstance(ours, str) and isinstance(theirs, dict):  # a recursive value
        return ours.startswith("{") and json.loads(ours) == theirs
    return ours == theirs or (ours != ours and theirs != theirs) or (ours is True and theirs == {})
