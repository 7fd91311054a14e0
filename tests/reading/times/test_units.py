import random
from fractions import Fraction

import numpy as np
import pytest

from arrowgraph.exceptions import InputError
from arrowgraph.reading.times.units import finest_unit, rescale
from arrowgraph.timedelta import UNIT_NANOSECONDS, TimeDeltaDG

SECOND, ORDER = TimeDeltaDG("s"), TimeDeltaDG("r")


@pytest.mark.parametrize(
    ("unit", "gcd", "expected"),
    [
        ("r", 0, "r"),
        ("W", 0, "W"),
        ("s", 250_000_000, "ms"),
        ("s", 10_000, "us"),
        ("s", 3, "ns"),
        ("ms", 500_000_000, "us"),
        ("D", 500_000_000, "h"),
    ],
)
def test_finest_unit(unit, gcd, expected):
    assert finest_unit(TimeDeltaDG(unit), gcd) == TimeDeltaDG(expected)


@pytest.mark.parametrize("unit", ["r", "ns"])
def test_fractions_that_no_unit_holds(unit):
    with pytest.raises(InputError, match="time_unit="):
        finest_unit(TimeDeltaDG(unit), 500_000_000)


def test_an_order_has_no_other_unit():
    assert rescale(np.array([5]), None, ORDER, ORDER).tolist() == [5]
    with pytest.raises(InputError, match="only an order"):
        rescale(np.array([5]), None, ORDER, SECOND)
    with pytest.raises(InputError, match="fractions"):
        rescale(np.array([5]), np.array([1], np.int32), ORDER, ORDER)


def test_rescale_agrees_with_fractions():
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        unit, target = (
            TimeDeltaDG(rng.choice(list(UNIT_NANOSECONDS)), rng.choice([1, 1, 7])) for _ in range(2)
        )
        whole = rng.randrange(-(2**63), 2**63) >> rng.randrange(64)
        part = rng.choice([0, 500_000_000, rng.randrange(10**9)])
        exact = (whole + Fraction(part, 10**9)) * unit.nanoseconds / target.nanoseconds
        arguments = np.array([whole]), np.array([part], np.int32), unit, target
        fault = "finer" if exact % 1 else None if -(2**63) <= exact < 2**63 else "64 bits"
        outcomes.add(fault)
        if fault:
            with pytest.raises(InputError, match=fault):
                rescale(*arguments)
        else:
            assert rescale(*arguments).tolist() == [exact]
    assert len(outcomes) == 3
