"""Moving, pinning and pickling every tensor of a nested value."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch

from arrowgraph.exceptions import ArgumentTypeError

Value = TypeVar("Value")
Change = Callable[[Any], Any]

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})


class TensorHolder:
    """An object whose attributes hold tensors, at any depth.

    `to` and `pin_memory` return a new object and leave this one as it is. A pickle carries only
    the elements that each tensor shows, never the rest of the memory that it is a slice of.
    """

    __slots__ = ()

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.to(device, dtype, non_blocking=, copy=)`; only floats change their dtype."""
        return to(self, *args, **kwargs)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: torch.device | int | None = None, non_blocking: bool = False) -> Self:
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def pin_memory(self) -> Self:
        """The same in page-locked memory. Without an accelerator the tensors stay as they are."""
        return pin_memory(self)

    def _map_values(self, change: Change) -> Self:
        """A new object like this one, with `change` applied to each value that it holds."""
        return _with_attributes(self, _changed(vars(self), change))

    def __copy__(self) -> Self:
        return self._map_values(lambda value: value)

    def __getstate__(self) -> dict[str, Any]:
        return compact(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def map_leaves(value: Value, change: Change) -> Value:
    """`value` rebuilt with `change` applied to each tensor, and to each object of an unknown kind.

    Lists, tuples, dicts, dataclasses and `TensorHolder`s are entered and keep their class. An
    object that occurs twice is changed once.
    """
    done: dict[int, tuple[Any, Any]] = {}

    def visit(item: Any) -> Any:
        if type(item) in _PLAIN:
            return item
        if id(item) not in done:
            # The item is kept too, so that its id is not given to another.
            done[id(item)] = item, rebuild(item)
        return done[id(item)][1]

    def rebuild(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return change(item)
        if isinstance(item, TensorHolder):
            return item._map_values(visit)
        if isinstance(item, list | tuple):
            return like_sequence(item, [visit(each) for each in item])
        if isinstance(item, dict):
            rebuilt = copy.copy(item)
            rebuilt.update(_changed(item, visit))
            return rebuilt
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            names = [field.name for field in dataclasses.fields(item) if hasattr(item, field.name)]
            attributes = {name: getattr(item, name) for name in names} | getattr(
                item, "__dict__", {}
            )
            return _with_attributes(item, _changed(attributes, visit))
        return change(item)

    return visit(value)


def to(value: Value, *args: Any, **kwargs: Any) -> Value:
    """`value` with every tensor moved; the arguments are those of `TensorHolder.to`.

    Other objects that have a `to` method, such as PyG and DGL graphs, get the device alone.
    """
    device, dtype, options = _parse_target(*args, **kwargs)

    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(device, dtype if leaf.is_floating_point() else None, **options)
        if device is not None and not isinstance(leaf, type) and callable(getattr(leaf, "to", 0)):
            return copy.copy(leaf).to(device)  # PyG's `to` works in place
        return leaf

    return map_leaves(value, move)


def pin_memory(value: Value) -> Value:
    """`value` with every dense CPU tensor page-locked, if there is an accelerator to copy to."""
    useful = torch.accelerator.is_available()

    def pin(leaf: Any) -> Any:
        return leaf.pin_memory() if useful and _is_dense(leaf) and leaf.is_cpu else leaf

    return map_leaves(value, pin)


def compact(value: Value) -> Value:
    """`value` with a copy in place of each tensor that shows only part of its storage."""
    return map_leaves(value, _own_storage)


def like_sequence(model: list[Any] | tuple[Any, ...], items: list[Any]) -> Any:
    """`items` in the class of `model`, which may be a named tuple."""
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def _own_storage(leaf: Any) -> Any:
    if not _is_dense(leaf) or leaf.untyped_storage().nbytes() <= leaf.nbytes:
        return leaf
    return leaf.detach().clone().requires_grad_(leaf.requires_grad)


def _is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided and not leaf.is_nested


def _parse_target(*args: Any, **options: Any) -> tuple[Any, torch.dtype | None, dict[str, Any]]:
    device, dtype = options.pop("device", None), options.pop("dtype", None)
    for argument in args:
        if isinstance(argument, torch.dtype):
            dtype = argument
        elif isinstance(argument, torch.Tensor):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, bool):
            options["non_blocking"] = argument
        else:
            device = argument
    if dtype is not None and not dtype.is_floating_point:
        raise ArgumentTypeError(
            f"to() converts only the floating-point fields, so it cannot take {dtype}. "
            "Convert the field that you mean by itself."
        )
    return None if device is None else torch.device(device), dtype, options


def _changed(values: dict[Any, Any], change: Change) -> dict[Any, Any]:
    return {name: change(value) for name, value in values.items()}


def _with_attributes(model: Value, attributes: dict[str, Any]) -> Value:
    rebuilt = object.__new__(type(model))
    for name, value in attributes.items():
        object.__setattr__(rebuilt, name, value)  # a dataclass may be frozen or have slots
    return rebuilt
