"""Turning a list of values into one batched value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from arrowgraph.batching.batchable import BATCH_TYPES, Batchable, field_hook
from arrowgraph.batching.containers import CollateError, Positions, Rows, by_key, by_position
from arrowgraph.batching.tensors import NoStack
from arrowgraph.batching.transfer import like_dict, like_sequence
from arrowgraph.exceptions import ArgumentTypeError

_NUMBERS = (int, float, complex, np.number, np.bool_)


def collate(batch: Any, lazy: bool = False) -> Any:
    """One batched value for a list of values of one kind. The result owns its memory.

    - `Batchable`s and views give their class's batch type; with `lazy`, a `LazyBatch`.
    - Tensors and arrays are stacked on a new first axis. Python's ints, floats and bools give
      int64, float64 and bool tensors.
    - Tuples, lists and dicts are collated by position or key, and must agree in those.
    - Anything else stays a list: text, `NoStackTensor`s, values mixed with None.

    No values give an empty `Batch`, and a batch is returned as it is.
    """
    if type(batch) is not list:
        if isinstance(batch, Rows):
            return batch
        batch = list(batch)
    if not batch:
        return BATCH_TYPES["eager"](batch)
    first = batch[0]
    if type(first) is Tensor:
        return _stack(batch)
    if isinstance(first, Batchable):
        return _items(batch, lazy)
    if isinstance(first, _NUMBERS):
        return _numbers(batch)
    if isinstance(first, dict) and _all_are(batch, dict):
        return like_dict(first, collate_fields(object, batch, lazy))
    if isinstance(first, tuple | list) and _all_are(batch, (tuple, list)):
        parts = [collate(part, lazy) for part in by_position(batch)]
        return Positions(parts) if isinstance(first, list) else like_sequence(first, parts)
    if isinstance(first, np.ndarray) and first.dtype.kind in "biufc":
        return _stack_arrays(batch) if _all_are(batch, (np.ndarray, Tensor)) else batch
    if isinstance(first, Tensor) and not isinstance(first, NoStack):
        return _stack(batch)
    return batch


def collate_fields(
    cls: type, dicts: Sequence[dict[Any, Any]], lazy: bool = False, skip: Sequence[str] = ()
) -> dict[Any, Any]:
    """Each field of `dicts` collated, by the class's `collate_<field>` where it has one."""
    fields = by_key(dicts)
    for name in skip:
        fields.pop(name, None)
    for name, values in fields.items():
        hook = None if cls is object else field_hook(cls, "collate", name)
        try:
            if hook:
                fields[name] = hook(values)
            else:
                fields[name] = (
                    _stack(values) if type(values[0]) is Tensor else collate(values, lazy)
                )
        except CollateError as error:
            raise CollateError(f"In {name!r}: {error}") from error.__cause__
    return fields


def _items(items: list[Any], lazy: bool) -> Any:
    cls = type(items[0])
    alike = len(set(map(type, items))) == 1
    if not alike and not _all_are(items, Batchable):
        return items
    batch_type = items[0]._item_class().get_batch_type()
    if batch_type is BATCH_TYPES["eager"]:
        if lazy:
            return BATCH_TYPES["lazy"](items)
        if alike and cls.asdict is Batchable.asdict:  # the usual case, without a call for each item
            fields = collate_fields(cls, [item.__dict__ for item in items])
            return batch_type._of(cls, len(items), fields)
    return batch_type(items)


def _all_are(values: list[Any], kind: Any) -> bool:
    """False if some values are None; an error if some are of yet another kind."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        return False
    for other in kinds:
        if not issubclass(other, kind):
            place = list(map(type, values)).index(other)
            raise CollateError(
                f"Item 0 is a {type(values[0]).__name__}, but item {place} is a {other.__name__}."
            )
    return True


def _stack(tensors: list[Any]) -> Any:
    try:
        if get_worker_info() is not None and _can_share(tensors):
            return default_collate(tensors)  # stacks straight into shared memory
        return torch.stack(tensors)
    except TypeError:
        if not _all_are(tensors, (Tensor, np.ndarray, *_NUMBERS)):
            return tensors
        return _stack(
            [each if isinstance(each, Tensor) else torch.tensor(np.array(each)) for each in tensors]
        )
    except RuntimeError as error:
        _check_shapes(tensors)
        raise CollateError(str(error)) from error


def _can_share(tensors: list[Any]) -> bool:
    dtype = tensors[0].dtype
    return tensors[0].layout is torch.strided and all(
        type(each) is Tensor and each.dtype is dtype and not each.requires_grad for each in tensors
    )


def _stack_arrays(arrays: list[Any]) -> Tensor:
    _check_shapes(arrays)
    return torch.from_numpy(np.stack(arrays))


def _check_shapes(values: list[Any]) -> None:
    shape = tuple(values[0].shape)
    for place, value in enumerate(values):
        if tuple(value.shape) != shape:
            raise CollateError(
                f"Item 0 has shape {list(shape)}, but item {place} has shape {list(value.shape)}. "
                "Pad them, or wrap them in NoStackTensor."
            )


def _numbers(numbers: list[Any]) -> Any:
    # 0-d tensors are what views give for numbers, and views may be collated with items.
    if not _all_are(numbers, (*_NUMBERS, Tensor)):
        return numbers
    array = np.array(numbers)
    if array.dtype.kind != "i" and (array.dtype == object or _all_python_ints(numbers)):
        raise CollateError(f"{max(numbers, key=abs)} does not fit in int64.")
    return torch.from_numpy(array)


def _all_python_ints(numbers: list[Any]) -> bool:
    return all(type(number) is int for number in numbers)


class DataLoader(torch.utils.data.DataLoader[Any]):
    """`torch.utils.data.DataLoader` with `collate` as its `collate_fn`."""

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, shuffle: bool = False, **kwargs: Any
    ) -> None:
        if "collate_fn" in kwargs:
            raise ArgumentTypeError(
                "This DataLoader always uses collate. To change how a field is batched, give its "
                "class a collate_<field> method; for a collate_fn, use torch's DataLoader."
            )
        if batch_size is not None:  # None is torch's way to turn batching off
            kwargs["collate_fn"] = collate
        super().__init__(dataset, batch_size, shuffle, **kwargs)
