"""Control over memory that numba does not offer, for use inside kernels.

Nothing here checks bounds: an address must come from offsets that were checked, and the caller
keeps the memory alive. Arrays are C-contiguous. Addresses need no alignment.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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


def _clear_bytes(typing_context: Any, target: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t), arguments[1], 0)

    return types.void(types.int64, types.int64), generate


def _item_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """For an intrinsic whose first arguments are an array and a flat position in it."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _emit_prefetch(builder: Any, pointer: Any) -> None:
    read, keep, data = map(cgutils.int32_t, (0, 3, 1))
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), read, keep, data])


def _prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading the cache line at `address`. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _emit_prefetch(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t))

    return types.void(types.int64), generate


def _prefetch_item(typing_context: Any, array: Any, at: Any) -> Any:
    """Start loading the flat item `at`. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _emit_prefetch(builder, _item_pointer(context, builder, signature, arguments))

    return types.void(array, types.intp), generate


def _atomic(operation: str) -> Any:
    """`(array, at, value)` changes an int64 item in one step, and gives what it was."""

    def change(typing_context: Any, array: Any, at: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = _item_pointer(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, pointer, arguments[2], "seq_cst")

        return types.int64(array, types.intp, types.int64), generate

    return intrinsic(change)


def _yield_core(typing_context: Any) -> Any:
    """Let another thread run, if one is waiting for this core."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(cgutils.int32_t, [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.void(), generate


def _madvise(typing_context: Any, address: Any, size: Any, advice: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, size, advice = arguments
        kind = ir.FunctionType(cgutils.int32_t, [cgutils.voidptr_t, size.type, cgutils.int32_t])
        pointer = builder.inttoptr(address, cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, kind, "madvise")
        builder.call(function, [pointer, size, builder.trunc(advice, cgutils.int32_t)])

    return types.void(types.int64, types.int64, types.int64), generate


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


borrow = intrinsic(_borrow)
prefetch = intrinsic(_prefetch)
prefetch_item = intrinsic(_prefetch_item)
int32_at = _loader(types.int32)
int64_at = _loader(types.int64)
float32_at = _loader(types.float32)
float64_at = _loader(types.float64)
madvise = intrinsic(_madvise)
copy_bytes = intrinsic(_copy_bytes)
clear_bytes = intrinsic(_clear_bytes)
atomic_add = _atomic("add")
atomic_swap = _atomic("xchg")
yield_core = intrinsic(_yield_core)
