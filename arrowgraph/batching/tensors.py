"""Tensor subclasses that tell `collate` how to treat them: category codes, and varying shapes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor

from arrowgraph.batching.containers import CollateError
from arrowgraph.batching.transfer import Change, TensorTree, for_pickle
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, UnsupportedError


class TensorWrapper(TensorTree, Tensor):
    """A tensor that shares the memory of the plain `tensor`, and stays what it is when moved."""

    tensor: Tensor

    def __new__(cls, tensor: Tensor, *args: Any, **kwargs: Any) -> Self:
        wrapper = unwrap(tensor).as_subclass(cls)
        wrapper.tensor = unwrap(tensor)
        return wrapper

    def __init__(self, tensor: Tensor) -> None:
        pass

    def _arguments(self) -> tuple[Any, ...]:
        """What the constructor takes after the tensor."""
        return ()

    def _map_values(self, change: Change) -> Self:
        return type(self)(change(self.tensor), *self._arguments())

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.to`, keeping this class."""
        return self._map_values(lambda tensor: tensor.to(*args, **kwargs))

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.cpu`, keeping this class."""
        return self._map_values(lambda tensor: tensor.cpu(*args, **kwargs))

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.cuda`, keeping this class."""
        return self._map_values(lambda tensor: tensor.cuda(*args, **kwargs))

    def pin_memory(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.pin_memory`, keeping this class."""
        return self._map_values(lambda tensor: tensor.pin_memory(*args, **kwargs))

    def __copy__(self) -> Self:
        return self._map_values(lambda tensor: tensor)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._map_values(lambda tensor: copy.deepcopy(for_pickle(tensor), memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (for_pickle(self.tensor), *self._arguments())


class NoStack:
    """Marks the tensors that `collate` leaves in a list."""


class NoStackTensor(NoStack, TensorWrapper):
    """A tensor whose shape may differ between items. Operations on it give plain tensors."""

    __torch_function__ = torch.nn.Parameter.__torch_function__

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.tensor)


def unwrap(value: Any) -> Any:
    return value.tensor if isinstance(value, TensorWrapper) else value


class CategoryError(ArgumentError, ArgumentTypeError, AssertionError):
    """Codes and class counts that do not make a `CategoricalTensor`, as Terrace's errors too."""


class CategoricalTensor(TensorWrapper):
    """int64 codes (`.tensor`), with a class count for each position of the last axis.

    One int stands for every position. `categories`, if given, are the values that the codes stand
    for. Codes are not range-checked. It can be moved, indexed, stacked, split and concatenated
    (`torch.cat` defaults to the last axis). Arithmetic on codes is refused: use `.tensor`.
    """

    def __init__(
        self,
        tensor: Tensor,
        num_classes: int | Sequence[int],
        categories: Sequence[Any] | None = None,
    ) -> None:
        if self.tensor.dtype != torch.int64:
            raise CategoryError(f"Codes must be int64, not {self.tensor.dtype}. Pass codes.long().")
        counts: Any = num_classes
        if not isinstance(counts, Integral):
            counts = tuple(map(int, counts))
            if len(counts) != self._width():
                raise CategoryError(
                    f"Got {len(counts)} class counts for codes of shape {list(self.shape)}. Give "
                    "one for each position of the last axis, or one int."
                )
            counts = counts[0] if len(set(counts)) == 1 else counts
        # An int while all positions agree, so that a column of n codes does not carry n counts.
        self._counts: int | tuple[int, ...] = counts if isinstance(counts, tuple) else int(counts)
        self.categories = None if categories is None else tuple(categories)

    @property
    def num_classes(self) -> tuple[int, ...]:
        """The class count of each position of the last axis."""
        return (self._counts,) * self._width() if isinstance(self._counts, int) else self._counts

    def _width(self) -> int:
        return self.tensor.shape[-1] if self.tensor.ndim else 1

    def _arguments(self) -> tuple[Any, ...]:
        return self._counts, self.categories

    def __getitem__(self, index: Any) -> CategoricalTensor:
        codes, counts = self.tensor[index], self._counts
        only_rows = isinstance(index, int | slice) or getattr(index, "ndim", None) == 1
        if isinstance(counts, tuple) and not (only_rows and self.tensor.ndim > 1):
            counts = self._counts_at(index)
        return CategoricalTensor(codes, counts, self.categories)

    def _counts_at(self, index: Any) -> tuple[int, ...]:
        shape = [max(size, 1) for size in self.shape]  # a batch without rows still has counts
        device = "cpu" if self.tensor.is_meta else self.device
        counts = torch.atleast_1d(torch.tensor(self._counts, device=device).expand(shape)[index])
        if not counts.numel():
            return self.num_classes[: counts.shape[-1]]
        rows = counts.reshape(-1, counts.shape[-1])
        if not (rows == rows[0]).all():
            raise UnsupportedError(
                "This index mixes codes with different class counts in one position. Index "
                "`.tensor` instead."
            )
        width = self.tensor[index].shape[-1:] or (1,)
        return tuple(rows[0].tolist())[: width[0]]

    def __iter__(self) -> Iterator[CategoricalTensor]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{type(self).__name__}(tensor={self.tensor}, num_classes={self.num_classes})"

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in _OPERATIONS:
            return _OPERATIONS[name](*args, **(kwargs or {}))
        if name in _READERS:
            return func(*map(unwrap, args), **(kwargs or {}))
        raise UnsupportedError(
            f"{name} is not defined on a CategoricalTensor. Apply it to the codes, `.tensor`."
        )


class NoStackCatTensor(NoStack, CategoricalTensor):
    """A `CategoricalTensor` whose shape may differ between items."""


def _stack(tensors: Sequence[CategoricalTensor], dim: int = 0) -> CategoricalTensor:
    codes = torch.stack([unwrap(each) for each in tensors], dim)
    if dim % codes.ndim != codes.ndim - 1:
        return _joined(codes, tensors, side_by_side=False)
    if not all(isinstance(getattr(each, "_counts", 0), int) for each in tensors):
        raise UnsupportedError("Codes with several class counts cannot stack on the last axis.")
    return _joined(codes, tensors, side_by_side=True, width=1)


def _cat(tensors: Sequence[CategoricalTensor], dim: int = -1) -> CategoricalTensor:
    codes = torch.cat([unwrap(each) for each in tensors], dim)
    return _joined(codes, tensors, side_by_side=dim % codes.ndim == codes.ndim - 1)


def _joined(
    codes: Tensor, parts: Sequence[CategoricalTensor], side_by_side: bool, width: int | None = None
) -> CategoricalTensor:
    if not all(isinstance(each, CategoricalTensor) for each in parts):
        raise UnsupportedError("A CategoricalTensor can only be joined with other ones.")
    first = parts[0]
    named_alike = all(
        each.categories is first.categories or each.categories == first.categories for each in parts
    )
    if not named_alike and not (side_by_side and codes.ndim > 1):
        raise CollateError("These codes stand for different categories, so they cannot be joined.")
    counts = first._counts
    uniform = all(each._counts == counts for each in parts)
    if side_by_side and not (uniform and isinstance(counts, int)):
        counts = tuple(count for each in parts for count in each.num_classes[:width])
    elif not uniform:
        found = list(dict.fromkeys(each.num_classes for each in parts))
        raise CollateError(f"The class counts differ: {found[0]} and {found[1]}.")
    return CategoricalTensor(codes, counts, first.categories if named_alike else None)


def _split(
    tensor: CategoricalTensor, split_size_or_sections: Any, dim: int = 0
) -> list[CategoricalTensor]:
    before = (slice(None),) * (dim % tensor.ndim)
    pieces, start = [], 0
    for piece in tensor.tensor.split(split_size_or_sections, dim):
        span = slice(start, start + piece.shape[dim])
        pieces.append(tensor[(*before, span) if before else span])
        start = span.stop
    return pieces


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "stack": _stack,
    "cat": _cat,
    "concat": _cat,
    "split": _split,
    "clone": lambda tensor: tensor._map_values(torch.clone),
    "detach": lambda tensor: tensor._map_values(torch.detach),
}

# "__get__" is how torch reports the reading of a property, such as `shape` or `device`.
_READERS = frozenset(
    {"__get__", "__len__", "__int__", "__array__", "size", "dim", "numel", "item", "tolist"}
    | {"numpy", "data_ptr", "is_pinned", "is_floating_point", "is_complex", "equal"}
)
