"""Counting, picking, joining and printing the rows of a batched value, whatever its structure.

Tuples, dicts and `Positions` hold batched values. Tensors, arrays, plain lists and `Rows` have one
row an item. Anything else (None, a number, text, a 0-d tensor) is shared by all items.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from arrowgraph.batching.transfer import SIGNED, TensorHolder, like_dict, like_sequence
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, OutOfRangeError

# A slice (of step 1, within bounds) shares memory; an int64 array of valid positions copies.
Selection = slice | np.ndarray


class CollateError(ArgumentError, RuntimeError):
    """Values differ in a way that one batch cannot hold. Torch raises a RuntimeError."""


class Positions(list[Any]):
    """A list field after collation: one batched value for each position, not one for each item."""


class Rows(TensorHolder):
    """A container of rows that knows how to pick and join them."""

    __slots__ = ()

    def __len__(self) -> int:
        raise NotImplementedError

    def _row(self, position: int) -> Any:
        raise NotImplementedError

    def _take(self, selection: Selection) -> Self:
        raise NotImplementedError

    @classmethod
    def _concat(cls, parts: Sequence[Any]) -> Self:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        """One row for an int; a copy of several for a slice, an index array or a mask."""
        chosen = resolve_index(index, len(self))
        return self._row(chosen) if isinstance(chosen, int) else self._take(chosen)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))


def resolve_index(index: Any, length: int) -> int | np.ndarray:
    """A position, or an int64 array of them, checked and counted from the front."""
    if isinstance(index, slice):
        return np.arange(*index.indices(length))
    if not isinstance(index, int):
        array = np.asarray(index.cpu() if isinstance(index, Tensor) else index)
        if array.ndim > 1 or (array.size and array.dtype.kind not in "iub"):
            raise ArgumentTypeError(
                f"Cannot index a batch with {index!r}. Use an int, a slice, a list or 1-D array of "
                "ints, or a mask."
            )
        if array.ndim:
            return _positions(array, length)
        index = int(array)
    if not -length <= index < length:
        raise OutOfRangeError(f"Index {index} is out of range for {length} items.")
    return index % length


def _positions(array: np.ndarray, length: int) -> np.ndarray:
    if array.dtype == bool:
        if len(array) != length:
            raise OutOfRangeError(f"A mask of length {len(array)} does not fit {length} items.")
        return np.flatnonzero(array)
    outside = (array < -length) | (array >= length)
    if outside.any():
        raise OutOfRangeError(f"Index {array[outside][0]} is out of range for {length} items.")
    return array.astype(np.int64) % max(length, 1)


def row_counts(value: Any) -> Iterator[int]:
    """The number of rows of each part of `value` that has rows."""
    if isinstance(value, tuple | Positions | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from row_counts(part)
    elif _has_rows(value):
        yield len(value)


def row_at(value: Any, position: int) -> Any:
    if type(value) is Tensor and value.ndim:
        return value[position]
    if isinstance(value, Positions):
        return [row_at(part, position) for part in value]
    if isinstance(value, tuple | dict):
        return _each_part(value, lambda part: row_at(part, position))
    return value[position] if _has_rows(value) else value


def take(value: Any, selection: Selection) -> Any:
    if isinstance(value, tuple | Positions | dict):
        return _each_part(value, lambda part: take(part, selection))
    if not _has_rows(value):
        return value
    if isinstance(value, Rows):
        return value._take(selection)
    if isinstance(selection, slice) or isinstance(value, np.ndarray):
        return value[selection]
    if isinstance(value, Tensor):
        index = torch.from_numpy(selection)
        if value.layout is not torch.strided:
            return value.index_select(0, index.to(value.device))
        if signed := SIGNED.get(value.dtype):  # older versions of torch cannot index these
            return value.view(signed)[index].view(value.dtype)
        return value[index]
    return [value[position] for position in selection.tolist()]


def concat(parts: Sequence[Any]) -> Any:
    """The rows of all `parts`, which have the same structure, one after the other."""
    first = parts[0]
    if isinstance(first, Tensor) and first.ndim:
        try:
            return torch.cat(parts, 0)  # type: ignore[arg-type]
        except (RuntimeError, TypeError) as error:
            raise CollateError(f"The rows cannot be joined: {error}") from error
    if isinstance(first, Rows):
        return first._concat(parts)
    if isinstance(first, dict):
        return like_dict(first, {key: concat(part) for key, part in by_key(parts).items()})
    if isinstance(first, tuple | Positions):
        return like_sequence(first, [concat(part) for part in by_position(parts)])
    if isinstance(first, np.ndarray) and first.ndim:
        return np.concatenate(parts)
    if _has_rows(first):
        return list(chain.from_iterable(parts))
    if not all(part is first or part == first for part in parts):
        raise CollateError(f"{first!r} is shared by some rows and not by others.")
    return first


def by_key(dicts: Sequence[dict[Any, Any]]) -> dict[Any, list[Any]]:
    """Each key's values. Every dict must have the same keys."""
    first = dicts[0]
    try:
        if sum(map(len, dicts)) == len(first) * len(dicts):
            return {key: list(map(itemgetter(key), dicts)) for key in first}
    except KeyError:
        pass
    place, other = next((i, each) for i, each in enumerate(dicts) if each.keys() != first.keys())
    raise CollateError(
        f"Item 0 has {list(first)}, but item {place} has {list(other)}. All need the same ones."
    )


def by_position(sequences: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Each position's values. Every sequence must have the same length."""
    lengths = list(map(len, sequences))
    if len(set(lengths)) > 1:
        place = next(i for i, length in enumerate(lengths) if length != lengths[0])
        raise CollateError(
            f"Item 0 has length {lengths[0]}, but item {place} has length {lengths[place]}. For "
            "ragged data use NoStackTensor, or give the class a collate_<field> method."
        )
    return list(map(list, zip(*sequences, strict=True)))


def _has_rows(value: Any) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return value.ndim > 0
    kind = type(value)
    is_text = isinstance(value, str | bytes)
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__") and not is_text


def _each_part(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return like_dict(value, {key: change(part) for key, part in value.items()})
    return like_sequence(value, [change(part) for part in value])


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"Tensor(shape={value.shape}, dtype={value.dtype})"
    return repr(value)


def block(title: str, fields: Mapping[str, Any]) -> str:
    """`title(`, an indented line for each field, and `)`."""
    lines = "".join(f"{name}={describe(value)}\n" for name, value in fields.items())
    return f"{title}(\n{textwrap.indent(lines, ' ' * 3)})"
