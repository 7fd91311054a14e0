"""Random schemas, each with a function that makes its values."""

import datetime
import decimal
import itertools
import struct
import uuid

import fastavro

from tests.reading.avro.files import array, record

_names = (f"T{number}" for number in itertools.count())
_LEAST_FIXED = int(fastavro.__version_info__ >= (1, 15))  # which no longer writes a size of 0
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def random_record(rng, depth=3):
    fields = {f"f{i}": random_type(rng, depth - 1) for i in range(rng.randint(1, 5))}
    schema = record(next(_names), **{name: schema for name, (schema, _) in fields.items()})
    return schema, lambda: {name: make() for name, (_, make) in fields.items()}


def random_type(rng, depth, in_union=False):
    kind = rng.choice(["leaf", "leaf", "record", "array", "map", "union"]) if depth else "leaf"
    if kind == "leaf" or (kind == "union" and in_union):
        return _leaf(rng)
    if kind == "record":
        return random_record(rng, depth)
    if kind == "union":
        return _union(rng, depth)
    items, make = random_type(rng, depth - 1)
    if kind == "array":
        return array(items), lambda: [make() for _ in range(rng.randint(0, 4))]
    schema = {"type": "map", "values": items}
    return schema, lambda: {_text(rng): make() for _ in range(rng.randint(0, 3))}


def _union(rng, depth):
    branches = {"null": ("null", lambda: None)} if rng.random() < 0.7 else {}
    for _ in range(rng.choice([1, 1, 2, 3])):
        schema, make = random_type(rng, depth - 1, in_union=True)
        branches[schema if isinstance(schema, str) else schema["type"]] = schema, make
    chosen = rng.sample(list(branches.values()), len(branches))

    def make_one():
        schema, make = rng.choice(chosen)
        is_named = isinstance(schema, dict) and "name" in schema and "logicalType" not in schema
        return (schema["name"], make()) if is_named else make()

    return [schema for schema, _ in chosen], make_one


def _integer(rng, bits):
    half = 1 << (rng.randint(1, bits) - 1)
    return rng.choice([-half, half - 1, rng.randrange(-half, half)])


def _text(rng):
    return "".join(rng.choices("ab \0é図\ud7ff\U0001f600\U0010ffff", k=rng.randint(0, 6)))


def _leaf(rng):
    size, digits = rng.randint(_LEAST_FIXED, 5), rng.choice([4, 18, 38, 39, 76])
    money = {"logicalType": "decimal", "precision": digits, "scale": 2}

    def amount():
        bound = 10 ** rng.randint(1, digits)
        return decimal.Decimal(f"{rng.randrange(1 - bound, bound)}e-2")

    def moment():
        return _EPOCH + datetime.timedelta(milliseconds=_integer(rng, 44))

    def logical(kind, name):
        return {"type": kind, "logicalType": name}

    return rng.choice(
        [
            ("null", lambda: None),
            ("boolean", lambda: rng.random() < 0.5),
            ("int", lambda: _integer(rng, 32)),
            ("long", lambda: _integer(rng, 64)),
            ("float", lambda: struct.unpack("f", rng.randbytes(4))[0]),
            ("double", lambda: struct.unpack("d", rng.randbytes(8))[0]),
            ("string", lambda: _text(rng)),
            ("bytes", lambda: rng.randbytes(rng.randint(0, 200))),
            ({"type": "fixed", "name": next(_names), "size": size}, lambda: rng.randbytes(size)),
            (
                {"type": "enum", "name": next(_names), "symbols": ["A", "B"]},
                lambda: rng.choice("AB"),
            ),
            ({"type": "bytes", **money}, amount),
            ({"type": "fixed", "name": next(_names), "size": 33, **money}, amount),
            (logical("long", "timestamp-millis"), moment),
            (logical("long", "timestamp-micros"), moment),
            (logical("string", "uuid"), lambda: uuid.UUID(int=rng.getrandbits(128))),
        ]
    )
