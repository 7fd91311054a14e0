"""Shortcuts against the long way, which is an append's own: the same rows, or the same error."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.writing.pending import shortcuts
from tests.datasets import convert
from tests.support import fuzz_seeds

MOMENTS = [datetime(2024, 3, 31, hour, 30) for hour in (0, 2, 5)]
NUMBERS = [1, 2, 0, -1, 2**62, 2**63 - 1, None]
# For each column, arrays to draw a row from. A table's first row has the first value of the first.
COLUMNS = {
    "src": [["a", "b", "7", "-1", "", "é\0", None], pa.array([7, -1, 8], pa.int32()), [1.0, 1.5]],
    "dst": [["b", "c", "-1"], pa.array(["a", "d"], pa.large_string())],
    "type": [["x", "y", "", None], [0, 1]],
    "weight": [[1.0, 0.0, -1.0, float("inf"), None], [2, 2**62]],
    "amount": [[0.5, float("nan"), None], [3, 2**53 + 1], [True], ["text"], [None]],
    "vector": [[[1.0, 2.0], [1.0], [], None, [None, 1.0]], [[1, 2]], [None]],
    "via": [["web", "app", None], pa.array(["web", "fax"]).dictionary_encode(), [5]],
}
TIMES = {
    "ticks": ({}, [NUMBERS, pa.array([3, 4], pa.int16()), [1.0, 1.5], ["5", "x"]]),
    "seconds": ({"time_unit": "s"}, [[1.25, 2.0, 0.0001], NUMBERS, [MOMENTS[0]]]),
    "local": (
        {"time_zone": "Europe/Berlin"},
        [
            pa.array(MOMENTS, pa.timestamp("ms")),
            [each.replace(tzinfo=UTC, microsecond=n) for n in (0, 1) for each in MOMENTS],
            [date(2024, 1, 1)],
        ],
    ),
    "text": ({}, [["2024-03-13 10:00:00", "2024-03-01 10:00:00", "soon", "13/03/2024"], MOMENTS]),
}


def outcome(live, rows):
    try:
        return live.add(rows)
    except ag.ArrowGraphError as error:
        return str(error)


@pytest.mark.parametrize("seed", fuzz_seeds(1))
@pytest.mark.parametrize("times", TIMES)
def test_fuzz_a_shortcut_changes_nothing(tmp_path, monkeypatch, times, seed):
    options, kinds = TIMES[times]
    columns = COLUMNS | {"time": kinds, "removed_at": [pa.nulls(1), *kinds[:2]]}
    columns = {name: list(map(pa.array, arrays)) for name, arrays in columns.items()}
    usual = {name: arrays[0].slice(0, 1) for name, arrays in columns.items()}
    roles = {"features": ["amount", "vector", "via"], "categorical": ["via"], "binary": False}
    dg = convert(pa.table(usual), tmp_path, **options, **roles).graph()
    quick, plain, rng, taken = dg.live(), dg.live(), np.random.default_rng(seed), []
    addition = shortcuts._Shortcut.addition
    monkeypatch.setattr(
        shortcuts._Shortcut, "addition", lambda *a: (addition(*a), taken.append(1))[0]
    )
    monkeypatch.setattr(plain._updates._intake, "learn", lambda: None)
    for _ in range(9):
        name = rng.choice([*columns, "time", "time"])
        values = columns[name][rng.integers(len(columns[name]))]
        for place in (0, *rng.permutation(len(values))):
            rows = pa.table(usual | {name: values.slice(place, 1)})
            assert outcome(quick, rows) == outcome(plain, rows), rows
    ours, theirs = (live._engine.store for live in (quick, plain))
    for table, rows in theirs.pending_rows().items():
        same = (each.drop_columns("arrowgraph_mark") for each in (ours.pending_rows()[table], rows))
        assert len({repr(each.to_pylist()) for each in same}) == 1
    assert ours.keys.meta == theirs.keys.meta and taken
