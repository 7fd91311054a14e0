"""Reading TGB's pickles without running anything that they name.

NumPy's own pickle functions can build arrays of pointers, so a file gets stand-ins for them that
make only arrays of plain numbers.
"""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from arrowgraph.exceptions import InputError

_NUMBER_TYPES = frozenset({"i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"})


class _Dtype:
    __slots__ = ("code",)

    def __init__(self, code: str, *flags: object) -> None:
        if code not in _NUMBER_TYPES:
            raise pickle.UnpicklingError(f"it holds values of type {code!r}")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = (">" if state[1] == ">" else "<") + self.code


class _Array:
    __slots__ = ("values",)

    def __init__(self, *ignored: object) -> None:
        self.values = np.empty(0, np.int64)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.values = _from_buffer(state[4], state[2])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.values


def _from_buffer(data: bytes, dtype: _Dtype, *layout: object) -> np.ndarray:
    if not isinstance(dtype, _Dtype):
        raise pickle.UnpicklingError("it holds an array without a type")
    return np.frombuffer(data, dtype.code)


def _scalar(dtype: _Dtype, data: bytes) -> int | float:
    return _from_buffer(data, dtype).item()


def _latin1(text: str, encoding: str) -> bytes:
    """How protocols before 3 spell bytes."""
    return text.encode("latin1")


_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _latin1,
    ("__builtin__", "bytes"): lambda: b"",
}


class _NumbersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get((module.replace("numpy._core", "numpy.core"), name))
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which was not run")
        # A pickle may set attributes on what it is given, so it never gets the shared original.
        return lambda *arguments: stand_in(*arguments)


def load_negatives(path: Path) -> dict[Any, Any]:
    """The pickled dict. Its values are lists, or objects that `np.asarray` accepts."""
    with path.open("rb") as file:
        try:
            loaded = _NumbersOnly(file).load()
        except Exception as error:  # damaged pickles raise errors of many kinds
            raise not_negatives(path, str(error) or type(error).__name__) from error
    if not isinstance(loaded, dict):
        raise not_negatives(path, f"it holds a {type(loaded).__name__}, not a dict")
    return loaded


def not_negatives(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not a file of TGB negatives: {cause}. Fetch the dataset again.")
