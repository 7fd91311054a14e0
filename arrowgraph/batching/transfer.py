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
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class TensorTree:
    """An object that holds tensors, at any depth.

    A pickle carries only the elements that each tensor shows, never the rest of the memory that
    it is a slice of.
    """

    __slots__ = ()

    def _map_values(self, change: Change) -> Self:
        """A new object like this one, with `change` applied to each attribute."""
        return _with_attributes(self, change)

    def __copy__(self) -> Self:
        return _with_attributes(self, lambda value: value)

    def __getstate__(self) -> Any:
        return for_pickle(object.__getstate__(self))


class TensorHolder(TensorTree):
    """A `TensorTree` that moves as a tensor does. Each method leaves this object as it is."""

    __slots__ = ()

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.to(device, dtype, non_blocking=, copy=)`; only floats change their dtype."""
        return to(self, *args, **kwargs)

    def cpu(self) -> Self:
        """Short for `to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: torch.device | int | None = None, **options: Any) -> Self:
        """Short for `to` a CUDA device, by default the current one."""
        return self.to("cuda" if device is None else device, **options)

    def pin_memory(self) -> Self:
        """The same in page-locked memory. Without an accelerator, or on MPS, nothing changes."""
        return pin_memory(self)


def map_leaves(
    value: Value, change: Change, is_leaf: Callable[[Any], bool] = lambda item: False
) -> Value:
    """`value` rebuilt with `change` applied to each tensor, and to each object of an unknown kind.

    Lists, tuples, dicts, dataclasses and `TensorTree`s are entered and keep their class, unless
    `is_leaf` picks them. An object that occurs twice is changed once.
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
        if type(item) is torch.Tensor or is_leaf(item):
            return change(item)
        if isinstance(item, TensorTree):
            return item._map_values(visit)
        if isinstance(item, list | tuple):
            return like_sequence(item, [visit(each) for each in item])
        if isinstance(item, dict):
            return like_dict(item, {key: visit(each) for key, each in item.items()})
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            return _with_attributes(item, visit)
        return change(item)

    try:
        return visit(value)
    finally:
        done.clear()  # the closures form a cycle, which would hold the tensors until a collection


def to(value: Value, *args: Any, **kwargs: Any) -> Value:
    """`value` with every tensor moved; the arguments are those of `TensorHolder.to`.

    An object inside it that has a `to` of its own moves itself. One of another library, such as a
    PyG or DGL graph, is given the device alone.
    """
    device, dtype, options = _parse_target(*args, **kwargs)

    def moves_itself(item: Any) -> bool:
        if item is value or isinstance(item, torch.Tensor | type):
            return False
        method = getattr(item, "to", None)
        return callable(method) and getattr(method, "__func__", None) is not TensorHolder.to

    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(device, dtype if leaf.is_floating_point() else None, **options)
        if not moves_itself(leaf):
            return leaf
        if isinstance(leaf, TensorHolder):
            return leaf.to(*args, **kwargs)
        return leaf if device is None else copy.copy(leaf).to(device)  # PyG's works in place

    return map_leaves(value, move, moves_itself)


def can_pin(device: torch.device | None = None) -> bool:
    """Whether copies to `device` may come from pinned memory, and need not block.

    Left out, it is this machine's accelerator. Torch cannot pin for MPS, where a copy that does
    not block goes wrong if its source is freed. One to the CPU could be read before it arrives.
    """
    if device is None:
        if not torch.accelerator.is_available():
            return False
        device = torch.accelerator.current_accelerator()
    return getattr(device, "type", None) not in ("cpu", "mps")


def pin_memory(value: Value) -> Value:
    """`value` with every dense CPU tensor page-locked, if the accelerator can use that."""
    useful = can_pin()

    def pin(leaf: Any) -> Any:
        return leaf.pin_memory() if useful and _is_dense(leaf) and leaf.is_cpu else leaf

    return map_leaves(value, pin)


def record_stream(value: Any, stream: torch.cuda.Stream) -> None:
    """Keep all CUDA memory in `value` from being reused while kernels on `stream` may read it."""

    def record(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            for part in _dense_parts(leaf) if leaf.is_cuda else ():
                part.record_stream(stream)
        elif hasattr(type(leaf), "stores"):  # PyG's own method fails on sparse and CPU tensors
            record_stream([store.to_dict() for store in leaf.stores], stream)
        elif hasattr(type(leaf), "record_stream") and _is_on_cuda(leaf):  # such as a DGL graph
            leaf.record_stream(stream)
        return leaf

    map_leaves(value, record)


def for_pickle(value: Any) -> Any:
    """`value` with a copy in place of each tensor that shows only part of its storage."""
    return map_leaves(value, _pickled_form, lambda item: isinstance(item, torch.Tensor))


def like_sequence(model: list[Any] | tuple[Any, ...], items: list[Any]) -> Any:
    """`items` in the class of `model`, which may be a named tuple."""
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def like_dict(model: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    """`items`, which has the keys of `model`, in the class of `model`."""
    if type(model) is dict:
        return items
    rebuilt = copy.copy(model)
    rebuilt.update(items)
    return rebuilt


def _pickled_form(leaf: Any) -> Any:
    if type(leaf) is not torch.Tensor or not _is_dense(leaf):  # a subclass pickles itself
        return leaf
    if leaf.untyped_storage().nbytes() > leaf.nbytes:
        leaf = leaf.detach().clone().requires_grad_(leaf.requires_grad)
    return _Unsigned(leaf) if leaf.dtype in SIGNED else leaf


class _Unsigned:
    """Unpickles as its tensor, whose dtype torch can pickle but not unpickle."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __reduce__(self) -> Any:
        signed = self._tensor.view(SIGNED[self._tensor.dtype])
        return torch.Tensor.view, (signed, self._tensor.dtype)


def _dense_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if tensor.layout is torch.sparse_coo:
        return tensor._indices(), tensor._values()  # the public ones need it coalesced
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    if tensor.layout is torch.jagged:
        return tensor.values(), tensor.offsets()  # type: ignore[attr-defined]
    return (tensor.values() if tensor.is_nested else tensor,)


def _is_on_cuda(holder: Any) -> bool:
    """Also true for one that does not say."""
    return bool(getattr(getattr(holder, "device", None), "type", "cuda") == "cuda")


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
    target = None if device is None else torch.device(device)
    if target is not None and target.type != "cpu" and not can_pin(target):
        options.pop("non_blocking", None)
    return target, dtype, options


def _with_attributes(model: Value, change: Change) -> Value:
    rebuilt = object.__new__(type(model))
    state: Any = object.__getstate__(model)
    for attributes in state if isinstance(state, tuple) else (state,):  # the second part is slots
        for name, value in (attributes or {}).items():
            object.__setattr__(rebuilt, name, change(value))  # a dataclass may be frozen
    return rebuilt
