import bz2
import json
import lzma
import random
import zlib

import cramjam
import pytest

from arrowgraph.exceptions import InputError
from arrowgraph.reading.avro import blocks
from arrowgraph.reading.avro import container as framing
from tests.reading.avro.files import (
    CODECS,
    SYNC,
    array,
    chunks,
    container,
    long,
    read,
    record,
    sized,
    write,
)
from tests.reading.avro.random_schemas import random_record
from tests.support import fuzz_seeds

LINKED = record("Link", next=["null", "Link"])


def refusal(tmp_path, data):
    path = tmp_path / "bad.avro"
    path.write_bytes(data)
    with pytest.raises(InputError) as caught:
        chunks(path)
    assert str(path) in str(caught.value)
    return str(caught.value)


def test_a_file_cut_anywhere_but_between_blocks_says_so(tmp_path):
    whole = container(record(x="long"), (2, long(1) + long(2)), (1, long(300)))
    for size in range(4, len(whole)):
        if not whole[:size].endswith(SYNC):
            assert f"cut off at byte {size}" in refusal(tmp_path, whole[:size])
    assert f"from record 3 (the Avro block at byte {len(whole) - 20})" in refusal(
        tmp_path, whole[:-1]
    )


@pytest.mark.parametrize(
    ("avro_type", "good", "bad", "cause"),
    [
        ("long", long(1), b"\x80", "'a.x' runs past the end"),
        ("long", long(1), b"\xff" * 9 + b"\x02", "more than 64 bits"),
        ("int", long(1), long(2**31), "the value 2147483648, outside"),
        ("boolean", b"\1", b"\2", "the value 2, outside 0..1"),
        ("double", bytes(8), bytes(7), "runs past the end"),
        ("bytes", long(0), long(2**50), "a length of 1125899906842624"),
        ("string", long(0), long(-1), "a length of -1"),
        ("string", sized("é".encode()), sized(b"\xe9"), "not valid UTF-8"),
        (["null", "int"], long(0), long(2), "the union branch 2, outside 0..1"),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, long(0), long(1), "outside 0..0"),
        (array("float"), long(0), long(2**30), "a length of 1073741824"),
        (array("int"), long(0), long(-(2**63)) + long(0), "a length of -9223372036854775808"),
        (array("null"), long(0), long(2**30) + long(0), "empty values, which is the limit"),
        (LINKED, long(0), long(1) * 100_000 + long(0), "nests more than 256 deep"),
    ],
)
def test_a_bad_value_is_named_with_its_record_and_field(avro_type, good, bad, cause, tmp_path):
    schema = record(a=record("A", x=avro_type))
    message = refusal(tmp_path, container(schema, (3, good * 3), (2, good + bad)))
    assert "record 5 " in message
    assert cause in message


def nested(depth):
    return "int" if depth == 0 else array(nested(depth - 1))


def doubling(levels):
    schema = record("L0", x="int")
    for level in range(1, levels):
        schema = record(f"L{level}", a=schema, b=f"L{level - 1}")
    return schema


DECIMAL = record(x={"type": "bytes", "logicalType": "decimal", "precision": 2})
WIDE_ENUM = record(x={"type": "enum", "name": "E", "symbols": ["A" * 100_000]})
FILES = {
    "is empty": b"",
    "does not start with 'Obj'": b"src,dst\n1,2\n",
    "the limit is 16 MiB": b"Obj\x01" + long(1) + long(2**40),
    "it has no schema": b"Obj\x01" + long(0) + SYNC,
    "codec 'lzo' is not supported": container("int", codec="lzo"),
    "not valid JSON": container(b"{"),
    "unknown type 'Missing'": container(record(x="Missing")),
    "has no valid 'items'": container(record(x={"type": "array"})),
    "has no fields": container(record()),
    "nest more than 32 deep": container(record(x=nested(32))),
    "nest more than 32": container(b"[" * 100_000),
    "more than 100,000 types": container(doubling(30)),
    "the limit for a block is 256 MiB": container("int") + long(1) + long(2**40),
    "claims -1 records": container("int", (-1, b"")),
    "claims 1,000,000,000,000 records in 1 bytes": container("int", (10**12, b"\0")),
    "over 4,194,304 empty values": container(record(x="null"), (10**12, b"")),
    "more than 256 deep": container(record("Loop", again="Loop"), (1, b"")),
    "1 bytes are left": container("int", (1, b"\0\0")),
    "sync marker": container("int", (1, b"\0"))[:-1] + b"?",
    "more than its 2 digits": container(DECIMAL, (1, sized(b"\x64"))),
    "over 1024 MiB in columns": container(WIDE_ENUM, (20_000, bytes(20_000))),
    "checksum does not match": container("int", (1, b"\1\0\0" + bytes(4)), codec="snappy"),
    "claim to hold": container("int", (1, b"\xff\xff\xff\x7f" + bytes(4)), codec="snappy"),
    "ends too early": container("int", (1, bz2.compress(b"\0")[:-5]), codec="bzip2"),
    "xz data is damaged": container("int", (1, b"\xff" * 40), codec="xz"),
}


@pytest.mark.parametrize("cause", FILES)
def test_a_bad_file_is_refused_with_its_cause(cause, tmp_path):
    assert cause in refusal(tmp_path, FILES[cause])


def test_the_deepest_allowed_schema_reads(tmp_path):
    value = 7
    for _ in range(31):
        value = [value]
    path = write(tmp_path / "a.avro", record(x=nested(31)), [{"x": value}])
    assert read(path)["x"].to_pylist() == [value]


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("snappy", lambda data: bytes(cramjam.snappy.compress_raw(data)) + bytes(4)),
        ("bzip2", bz2.compress),
        ("xz", lzma.compress),
        ("zstandard", lambda data: framing.zstd.compress(data[:60_000]) * 2),
    ],
)
def test_decompression_stops_at_the_block_limit(codec, compress, tmp_path, monkeypatch):
    monkeypatch.setattr(framing, "MAX_BLOCK_BYTES", 100_000)
    data = container("int", (100_001, compress(bytes(100_001))), codec=codec)
    assert "the limit for a block" in refusal(tmp_path, data)


def test_blocks_that_are_too_large_only_together_are_read_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_COLUMN_BYTES", 2000)
    rows = [{"x": number} for number in range(2000)]
    path = write(tmp_path / "a.avro", record(x="long"), rows, sync_interval=100)
    found = chunks(path)
    assert len(found) > 8
    assert [row for chunk in found for row in chunk.rows] == list(range(1, 2001))
    assert read(path).to_pylist() == rows


def test_text_is_valid_exactly_when_python_says_so(tmp_path):
    rng, path = random.Random(0), tmp_path / "a.avro"
    edges = b"\x00\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5"
    for _ in range(600):
        text = bytes([rng.choice(edges[8:]), *rng.choices(edges[1:9], k=rng.randint(0, 3))])
        path.write_bytes(container("string", (1, sized(text))))
        try:
            expected = text.decode()
        except UnicodeDecodeError:
            with pytest.raises(InputError, match="UTF-8"):
                chunks(path)
        else:
            assert read(path)["value"].to_pylist() == [expected]


def mutated(rng, data, start):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at = rng.randrange(start, len(data))
        piece = rng.choice([rng.randbytes(1), b"\xff" * 9, long(2**31 - 1), long(-(2**62)), b"\0"])
        keeps_size = rng.random() < 0.8
        data[at : at + (len(piece) if keeps_size else 0)] = piece
    return bytes(data)


def mutated_json(rng, value):
    if rng.random() < 0.04:
        return rng.choice(
            [None, -1, 2**40, 1.5, "", "Link", "\ud800", [], {}, [value], {"type": value}]
        )
    if isinstance(value, dict):
        return {key: mutated_json(rng, item) for key, item in value.items()}
    return [mutated_json(rng, item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", fuzz_seeds(6))
def test_fuzzed_files_end_in_our_error_or_in_valid_columns(seed, tmp_path):
    rng, path, refused = random.Random(seed), tmp_path / "a.avro", 0
    for _ in range(10):
        schema, make = random_record(rng)
        schema["fields"].append({"name": "link", "type": LINKED})
        rows = [{**make(), "link": {"next": {"next": None}}} for _ in range(8)]
        codec = rng.choice([*CODECS, *["null"] * 6])
        whole = write(path, schema, rows, codec=codec, sync_interval=200).read_bytes()
        body = whole.index(SYNC) + len(SYNC)
        original = write(tmp_path / "original.avro", schema, rows)
        for _ in range(25):
            if rng.random() < 0.3:
                text = json.dumps(mutated_json(rng, schema)).encode()
                path.write_bytes(container(text, codec=codec) + whole[body:])
            else:
                path.write_bytes(mutated(rng, whole, rng.choice([0, body, body, body])))
            try:
                for chunk in chunks(path, original):
                    chunk.table.validate(full=True)
                    assert chunk.table.nbytes < 64 << 20
            except InputError as error:
                assert ".avro" in str(error)
                refused += 1
    assert 50 < refused < 250
