"""Tensor subclasses that tell `collate` how to treat a tensor."""

from __future__ import annotations

import copy
from typing import Any, Self

import torch
from torch import Tensor

from arrowgraph.batching.transfer import Change, TensorTree, for_pickle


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
