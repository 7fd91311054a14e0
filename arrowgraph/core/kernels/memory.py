"""Control over memory that numba does not offer. The operations take C-contiguous arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from arrowgraph._jit import Function, _compile


def borrowing(function: Function) -> Function:
    """A kernel that cannot allocate, and so counts no references to its arrays.

    Otherwise each call of an inlined helper costs two atomic operations for each array.
    """
    return _compile(function, _nrt=False)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """`prefetch(array, offset)`: start loading the flat item `offset`. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature.args[0], *arguments)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read, keep, data = int32(0), int32(3), int32(1)
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), read, keep, data])

    return types.void(array, types.intp), generate


def _copy_items(
    typing_context: Any, target: Any, to: Any, source: Any, start: Any, count: Any
) -> Any:
    """`copy_items(target, to, source, start, count)`: one unchecked memcpy of flat items."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        destination = _address(context, builder, signature.args[0], *arguments[:2])
        origin = _address(context, builder, signature.args[2], *arguments[2:4])
        item_bytes = context.get_abi_sizeof(context.get_data_type(signature.args[0].dtype))
        cgutils.raw_memcpy(builder, destination, origin, arguments[4], item_bytes)

    if target.dtype != source.dtype or target.layout != "C" or source.layout != "C":
        return None
    return types.void(target, types.intp, source, types.intp, types.intp), generate


def _clear_items(typing_context: Any, target: Any, to: Any, count: Any) -> Any:
    """`clear_items(target, to, count)`: one unchecked memset of flat items to zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        destination = _address(context, builder, signature.args[0], *arguments[:2])
        size = builder.mul(arguments[2], arguments[2].type(target.dtype.bitwidth // 8))
        cgutils.memset(builder, destination, size, 0)

    return types.void(target, types.intp, types.intp), generate


clear_items = intrinsic(_clear_items)
prefetch = intrinsic(_prefetch)
copy_items = intrinsic(_copy_items)
