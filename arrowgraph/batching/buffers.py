"""Tensors over Arrow's buffers, and Arrow arrays over tensors."""

from __future__ import annotations

import ctypes
import os

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor


def tensor_of(array: pa.Array, copy: bool | None = None) -> Tensor:
    """An array of ints or floats without nulls, as a 1-D tensor.

    Torch has no read-only tensors, and a write to read-only pages kills the process. So with
    `copy=None` the memory is shared only if it can be written.
    """
    dtype = np.dtype(array.type.to_pandas_dtype())
    if not len(array):
        return torch.from_numpy(np.empty(0, dtype))
    buffer = array.buffers()[1]
    address = buffer.address + array.offset * dtype.itemsize
    values = np.asarray(_Memory(buffer, address, dtype, len(array)))
    if copy is None:
        copy = not (buffer.is_mutable or _is_writable(address))
    return torch.from_numpy(values.copy() if copy or not values.flags.aligned else values)


def array_of(tensor: Tensor) -> pa.Array:
    """A tensor's elements in row order; shared if they are contiguous numbers on the CPU."""
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype == torch.bfloat16:  # Arrow has no such type
        tensor = tensor.float()
    return pa.array(tensor.contiguous().numpy(force=True).reshape(-1))


class _Memory:
    """Shows part of a buffer to NumPy as writable, and keeps the buffer alive."""

    def __init__(self, owner: pa.Buffer, address: int, dtype: np.dtype, length: int) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": dtype.str,
            "shape": (length,),
        }


def _is_writable(address: int) -> bool:
    """Whether the page allows writes.

    Arrow calls every imported buffer immutable, DuckDB's and Polars's too, though they are on the
    heap. So the kernel is asked to write a byte over itself, which it refuses with an error where
    our own write would crash.
    """
    if not hasattr(os, "readv"):
        return False
    byte = (ctypes.c_char * 1).from_address(address)
    reader, writer = os.pipe()
    try:
        os.write(writer, byte)
        return os.readv(reader, [byte]) == 1
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)
