"""Reading mapped files by address.

A graph has any number of partitions, and their payloads have no alignment, so kernels take tables
of addresses in place of arrays. Nothing here checks bounds: an address must come from offsets that
were checked, and the caller keeps the maps alive.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from arrowgraph._jit import inline

AHEAD = 8  # items of a batch between asking for a cache line and reading it


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


def _loader(number_type: Any) -> Any:
    def load(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            stored = context.get_value_type(number_type)
            return builder.load(builder.inttoptr(arguments[0], stored.as_pointer()), align=1)

        return number_type(types.int64), generate

    return intrinsic(load)


def _copy_bytes(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, origin = (builder.inttoptr(each, cgutils.voidptr_t) for each in arguments[:2])
        cgutils.raw_memcpy(builder, to, origin, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


def _prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading the cache line at `address`. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        read, keep, data = map(cgutils.int32_t, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, read, keep, data])

    return types.void(types.int64), generate


def _borrow(typing_context: Any, value: Any) -> Any:
    """An argument of a kernel that Python calls, an array or a tuple of them, uncounted.

    numba counts references atomically at each inlined call, which can cost more than the work.
    The caller's reference keeps the arrays alive.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def uncounted(array_type: Any, array: Any) -> Any:
            fields = context.make_array(array_type)(context, builder, array)
            fields.meminfo = cgutils.get_null_value(fields.meminfo.type)
            return fields._getvalue()

        if isinstance(value, types.Array):
            return uncounted(value, arguments[0])
        arrays = map(uncounted, value, cgutils.unpack_tuple(builder, arguments[0]))
        return context.make_tuple(builder, value, list(arrays))

    return value(value), generate


@inline
def prefetch_item(array: np.ndarray, at: int) -> None:
    prefetch(np.int64(array.ctypes.data) + at * array.itemsize)


borrow = intrinsic(_borrow)
prefetch = intrinsic(_prefetch)
int32_at = _loader(types.int32)
int64_at = _loader(types.int64)
float32_at = _loader(types.float32)
copy_bytes = intrinsic(_copy_bytes)
