"""Reading mapped files by address.

A graph has any number of partitions, and their payloads have no alignment, so kernels take tables
of addresses in place of arrays. Nothing here checks bounds: an address must come from offsets that
were checked, and the caller keeps the maps alive.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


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


int32_at = _loader(types.int32)
int64_at = _loader(types.int64)
float32_at = _loader(types.float32)
copy_bytes = intrinsic(_copy_bytes)
