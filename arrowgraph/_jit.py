"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    # Never parallel=True: its thread pool kills forked DataLoader workers.
    options.update(nogil=True, error_model="numpy")
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and cache on disk where that is possible."""
    return _compile(function)


def borrowing(function: Function) -> Function:
    """A kernel that cannot allocate, and so counts no references to its arrays.

    Otherwise each call of an inlined helper costs two atomic operations for each array.
    """
    return _compile(function, _nrt=False)


def subroutine(function: Function) -> Function:
    """As `borrowing`, for kernels alone to call. It is compiled once, and not for each constant."""
    return cast(Function, register_jitable(_nrt=False, error_model="numpy")(function))


def inline(function: Function) -> Function:
    """A small kernel that is compiled into its callers."""
    return _compile(function, inline="always")
