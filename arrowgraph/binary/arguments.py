"""Queries' arguments, checked and put into the one form that each kernel is compiled for."""

import operator
import random
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError

NO_TIMES = np.empty(0, np.int64)


def integers(name: str, values: ArrayLike, count: int | None = None) -> np.ndarray:
    """Flat, contiguous int64. `count`, if given, is how many there must be."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ArgumentError(f"{name} must be an array of integers: {error}") from error
    if array.dtype != np.int64 or not array.flags.carray:
        if array.dtype.kind not in "iu" and array.size:
            raise ArgumentTypeError(f"{name} must be 64-bit integers or less, not {array.dtype}.")
        array = np.array(array, np.int64, order="C")
    if count is not None and array.size != count:
        raise ArgumentError(f"{name} has {array.size:,} entries for {count:,} queried items.")
    return array.ravel()


def type_set(name: str, types: ArrayLike) -> np.ndarray:
    """Sorted, without repeats."""
    return np.array(sorted(set(integers(name, types).tolist())), np.int64)


def whole(name: str, value: Any, *, least: int | None = None, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}.") from None
    end = 1 << (bits - 1)
    low = -end if least is None else least
    if not low <= number < end:
        raise ArgumentError(f"{name} must lie in {low}..{end - 1}, and is {number}.")
    return number


def seed_of(seed: int | None) -> int:
    """None draws from Python's `random`, which a DataLoader seeds anew in each worker."""
    if seed is None:
        return random.getrandbits(63)
    if not isinstance(seed, int | np.integer):
        raise ArgumentTypeError(f"seed must be an integer or None, not {seed!r}.")
    return int(seed) % 2**63


def element_type(dtype: DTypeLike) -> np.dtype:
    try:
        element = np.dtype(dtype)
    except TypeError as error:
        raise ArgumentTypeError(f"dtype must be a NumPy dtype: {error}") from error
    if element.kind not in "biufcS" or not element.itemsize:
        raise ArgumentTypeError(
            f"Features cannot be read as {element}. Give a numeric dtype; np.uint8 reads text."
        )
    return element
