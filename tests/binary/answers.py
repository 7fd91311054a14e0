"""Comparing the results of queries."""

from collections import Counter

import numpy as np


def assert_same(found, expected, context="", tolerance=0):
    """Equal in structure, dtype, shape and bits; floats only within `tolerance`, if given."""
    if isinstance(expected, list | tuple):
        assert len(found) == len(expected), context
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, context, tolerance)
    elif not isinstance(expected, np.ndarray):
        assert found == expected, context
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), context
        if tolerance and expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=context)
        elif expected.dtype.kind == "f":
            assert found.tobytes() == expected.tobytes(), context
        else:
            np.testing.assert_array_equal(found, expected, context)


def sorted_rows(ids, weights, types, times):
    """A sample with each row in one fixed order."""
    order = np.lexsort((weights.round(3), types, ids, times))
    return [np.take_along_axis(each, order, 1) for each in (ids, weights, types, times)]


def assert_drawn_by(draws, weights):
    """Each item's count is within 5 standard deviations of its share, and no other item occurs."""
    weights = {item: weight for item, weight in weights.items() if weight > 0}
    counts, total = Counter(draws), sum(weights.values())
    assert set(counts) <= set(weights)
    for item, weight in weights.items():
        mean, share = counts.total() * weight / total, weight / total
        allowed = 5 * (mean * max(1 - share, 0)) ** 0.5 + 1
        assert abs(counts[item] - mean) <= allowed, (item, counts[item], mean)
