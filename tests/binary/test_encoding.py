import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from arrowgraph.binary.encoding import encode_slots
from arrowgraph.exceptions import ArgumentTypeError, InputError
from arrowgraph.storage.feature_types import sparse_type, versioned_type
from tests.binary import plain

TYPES = [
    pa.list_(pa.float32()),
    pa.string(),
    sparse_type(pa.int16()),
    versioned_type(pa.float64()),
    pa.list_(pa.uint8(), 3),
]


def encoded(slots, rows):
    return list(zip(*(column.to_pylist() for column in encode_slots(slots, rows)), strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_every_kind_matches_the_plain_payloads(seed):
    rng = np.random.default_rng(seed)
    rows = [[*plain.random_features(rng), *[None] * 5][:5] for _ in range(80)]
    slots = [
        [pa.array([plain.cell(row[slot]) for row in rows], arrow_type).slice(seed)]
        for slot, arrow_type in enumerate(TYPES)
    ]
    expected = []
    for row in rows[seed:]:
        while row and row[-1] is None:
            row.pop()
        payloads = list(map(plain.payload, row))
        expected.append((list(map(len, payloads)), b"".join(payloads)))
    assert encoded(slots, 80 - seed) == expected


@pytest.mark.parametrize(
    ("column", "payload"),
    [
        (pa.array([True]), b"\1"),
        (pa.array([[True, None, False]]), b"\1\0\0"),
        (pa.array([Decimal("1.25")]), struct.pack("d", 1.25)),
        (pa.array([[1.5, None]], pa.large_list(pa.float16())), struct.pack("2e", 1.5, 0)),
        (pa.array([2**64 - 1], pa.uint64()), b"\xff" * 8),
        (pa.array([b"\0x"]), b"\0x"),
        (pa.array(["é"]).dictionary_encode(), "é".encode()),
        (pa.chunked_array([[], ["ab"]], pa.large_string()), b"ab"),
        (pa.array([[]], pa.list_(pa.int8())), b""),
        (pa.array([{"coordinates": [], "values": []}], TYPES[2]), b""),
        (pa.array([[]], TYPES[3]), b""),
    ],
)
def test_one_value(column, payload):
    assert encoded([[column]], 1) == [([len(payload)], payload)]


def test_the_first_column_that_is_not_null_fills_a_slot():
    columns = [pa.array([1, None, None], pa.int8()), pa.array(["no", "yes", None]), pa.nulls(3)]
    assert encoded([[], columns], 3) == [([0, 1], b"\1"), ([0, 3], b"yes"), ([], b"")]


def test_no_slots_and_no_rows():
    assert encoded([], 2) == [([], b"")] * 2
    assert encoded([[pa.array([], each)] for each in TYPES], 0) == []


@pytest.mark.parametrize("coordinates", [[[1]], [[1], [2, 3]]])
def test_uneven_sparse_features_are_refused(coordinates):
    with pytest.raises(InputError, match="one list of coordinates for each value"):
        encode_slots([[pa.array([{"coordinates": coordinates, "values": [1, 2]}], TYPES[2])]], 1)


def test_other_types_are_refused():
    with pytest.raises(ArgumentTypeError, match="cannot be a feature"):
        encode_slots([[pa.array([["a"]])]], 1)


@pytest.mark.parametrize("seed", range(8))
def test_even_rows_match_the_plain_payloads(seed):
    rng = np.random.default_rng(seed)
    shapes = [(), (3,), (0,), (1,)]
    arrays = [
        rng.integers(0, 99, (9, *shapes[rng.integers(4)])).astype(
            rng.choice(["?", "i2", "f4", "f8"])
        )
        for _ in range(1 + seed % 4)
    ]
    slots = []
    for array in arrays:
        kind = pa.from_numpy_dtype(array.dtype)
        slots.append([pa.array(array.tolist(), pa.list_(kind) if array.ndim > 1 else kind)[2:]])
    payloads = [[array[row].tobytes() for array in arrays] for row in range(2, 9)]
    assert encoded(slots, 7) == [(list(map(len, each)), b"".join(each)) for each in payloads]
