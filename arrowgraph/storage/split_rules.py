"""Where a split by ratios cuts. `split()` and the report both follow these rules.

`ratios` are the shares of training, validation and test. Boundaries are the first times of the
validation and the test part.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import floor

DEFAULT_RATIOS = (0.7, 0.15, 0.15)

_BEFORE_ALL, _AFTER_ALL = -(2**63), 2**63


def are_ratios(ratios: Sequence[float]) -> bool:
    return len(ratios) == 3 and min(ratios) >= 0 and abs(sum(ratios) - 1) <= 1e-6


def span_boundaries(ratios: Sequence[float], first: int, last: int) -> tuple[int, int]:
    """By shares of the time from the `first` event to the `last`, both included."""
    train, val = (floor((last - first + 1) * share) for share in _exact(ratios))
    return _without_unwanted_parts(ratios, first + train, first + train + val)


def count_boundaries(
    ratios: Sequence[float], edges: int, time_at: Callable[[int], int]
) -> tuple[int, int]:
    """By shares of the edges, with equal times kept together. `time_at` takes an edge's rank."""
    val_time, test_time = (time_at(row) + 1 for _, row in last_rows(ratios, edges))
    return _without_unwanted_parts(ratios, val_time, test_time)


def last_rows(ratios: Sequence[float], edges: int) -> list[tuple[Fraction, int]]:
    """For training and validation: the share of edges up to its end, and its last edge's rank."""
    train, val = _exact(ratios)
    shares = (min(share, Fraction(1)) for share in (train, train + val))
    # An interpolated quantile lies below the next edge's time, so the lower edge decides.
    return [(share, floor((edges - 1) * share)) for share in shares]


def _exact(ratios: Sequence[float]) -> list[Fraction]:
    # As the user meant them: the float 0.7 is a little less than seven tenths.
    return [Fraction(float(share)).limit_denominator(10**9) for share in ratios[:2]]


def _without_unwanted_parts(
    ratios: Sequence[float], val_time: int, test_time: int
) -> tuple[int, int]:
    """A part with ratio 0 gets no event, whatever the rounding."""
    train, val, test = ratios
    val_time = val_time if train else _BEFORE_ALL
    test_time = test_time if test else _AFTER_ALL
    if not val:
        val_time = test_time = test_time if train else val_time
    return val_time, test_time
