"""The interpreter of a compiled schema (see `program`). Every read and write is bounds-checked."""

from typing import Any

import numpy as np

from arrowgraph._jit import inline, kernel
from arrowgraph._memory import borrow, copy_bytes
from arrowgraph.reading.avro import program as op
from arrowgraph.reading.limits import MAX_EMPTY_VALUES, MAX_VALUE_DEPTH

_at = np.uint64  # an unsigned index spares the test for negative ones


@kernel
def decode_blocks(
    data: np.ndarray,
    ends: np.ndarray,
    counts: np.ndarray,
    code: np.ndarray,
    arena: np.ndarray,
    cursors: np.ndarray,
    limits: np.ndarray,
) -> tuple[int, int, int, int, Any]:
    """Decode blocks that lie end to end in `data`; block i has `counts[i]` records.

    Output k grows from `cursors[k]` in the uint8 `arena`. What would pass `limits[k]` is not
    written, though the cursor still moves, so a run with too little room measures the room needed.
    Returns the status, and for a fault its block, record in the block, instruction and value.
    """
    data, arena, cursors, limits = borrow((data, arena, cursors, limits))
    arena32, arena64 = arena.view(np.int32), arena.view(np.int64)
    totals = np.zeros(len(cursors), np.int64)  # the last offset of each output of offsets
    stack = np.empty(MAX_VALUE_DEPTH, np.int64)  # items left in a run, or ~place of a CALL
    discard = len(cursors) - 2
    position = 0
    for block in range(len(ends)):
        end, empty_values = ends[block], 0
        for record in range(counts[block]):
            pc = depth = calls = call_start = value = 0
            while True:
                kind = code[_at(pc), 0]
                out = _at(discard if calls else code[_at(pc), 1])
                a, b = code[_at(pc), 2], code[_at(pc), 3]
                cursor = cursors[out]
                if kind < op.COPY:
                    value, position = _read_long(data, position, end)
                    if position < 0:
                        return -position, block, record, pc, 0

                if kind == op.LONG:
                    if not a <= value <= b:
                        return op.OUT_OF_RANGE, block, record, pc, value
                    if cursor + 8 <= limits[out]:
                        arena64[_at(cursor >> 3)] = value
                    cursors[out] = cursor + 8
                    pc += 1

                elif kind == op.INT or kind == op.UNION:
                    if not a <= value <= b:
                        return op.OUT_OF_RANGE, block, record, pc, value
                    _append_int(arena32, cursors, limits, out, value)
                    pc = pc + 1 if kind == op.INT else code[_at(pc + 1 + value), 2]

                elif kind == op.COPY or kind == op.BOOLEAN:
                    size = a if kind == op.COPY else 1
                    if size > end - position:
                        return op.PAST_END, block, record, pc, 0
                    if kind == op.BOOLEAN and data[_at(position)] > 1:
                        return op.OUT_OF_RANGE, block, record, pc, np.int64(data[_at(position)])
                    _append_bytes(arena, cursors, limits, out, data, position, size)
                    position += size
                    pc += 1

                elif kind == op.BYTES:
                    if not 0 <= value <= end - position:
                        return op.BAD_LENGTH, block, record, pc, value
                    if a and not _is_utf8(data, position, position + value):
                        return op.BAD_TEXT, block, record, pc, 0
                    _append_bytes(arena, cursors, limits, out + _at(1), data, position, value)
                    totals[out] += value
                    _append_int(arena32, cursors, limits, out, totals[out])
                    position += value
                    pc += 1

                elif kind == op.ITEMS or kind == op.PACKED_ITEMS:
                    if value == 0:
                        _append_int(arena32, cursors, limits, out, totals[out])
                        pc = a
                        continue
                    if value < 0:  # the run's size in bytes follows
                        value = -value
                        _, position = _read_long(data, position, end)
                        if position < 0:
                            return -position, block, record, pc, 0
                    if not 0 < value < 1 << 31 or value * b > end - position:
                        return op.BAD_LENGTH, block, record, pc, value
                    totals[out] += value
                    if kind == op.ITEMS:
                        if depth == MAX_VALUE_DEPTH:
                            return op.TOO_DEEP, block, record, pc, 0
                        stack[depth] = value
                        depth += 1
                        pc += 1
                    elif b:
                        size = value * b
                        _append_bytes(arena, cursors, limits, out + _at(1), data, position, size)
                        position += size
                    else:
                        empty_values += value * code[pc, 4]
                        if empty_values > MAX_EMPTY_VALUES or totals[out] >= 1 << 31:
                            return op.TOO_MANY_EMPTY, block, record, pc, 0

                elif kind == op.END:
                    break

                elif kind == op.NEXT_ITEM:
                    stack[_at(depth - 1)] -= 1
                    if stack[_at(depth - 1)]:
                        pc = a + 1
                    else:
                        depth -= 1
                        pc = a

                elif kind == op.JUMP:
                    pc = a

                elif kind == op.BYTES_DECIMAL or kind == op.FIXED_DECIMAL:
                    size = value if kind == op.BYTES_DECIMAL else a
                    if not 0 <= size <= end - position:
                        return op.BAD_LENGTH, block, record, pc, size
                    if cursor + b <= limits[out] and not _widen(
                        data[position : position + size], arena[cursor : cursor + b]
                    ):
                        return op.BAD_LENGTH, block, record, pc, size
                    cursors[out] = cursor + b
                    position += size
                    pc += 1

                elif kind == op.CALL:
                    if depth == MAX_VALUE_DEPTH:
                        return op.TOO_DEEP, block, record, pc, 0
                    if calls == 0:
                        call_start = position
                    stack[depth] = ~pc
                    depth += 1
                    calls += 1
                    pc = a

                # RETURN. A record that was entered without a CALL just ends.
                elif calls == 0 or stack[depth - 1] > 0 or code[~stack[depth - 1], 3] != pc:
                    pc += 1
                else:
                    depth -= 1
                    calls -= 1
                    pc = ~stack[depth]
                    if calls == 0:
                        out, size = _at(code[pc, 1]), position - call_start
                        _append_bytes(arena, cursors, limits, out + _at(1), data, call_start, size)
                        totals[out] += size
                        _append_int(arena32, cursors, limits, out, totals[out])
                    pc += 1
        if position != end:
            return op.LEFT_OVER, block, 0, len(code) - 1, end - position
    return op.DONE, 0, 0, 0, 0


@inline
def _read_long(data: np.ndarray, position: int, end: int) -> tuple[Any, int]:
    """A zigzag integer and the position after it, or minus the status as the position."""
    bits, shift = _at(0), _at(0)
    while position < end:
        byte = _at(data[_at(position)])
        position += 1
        bits |= (byte & _at(0x7F)) << shift
        if shift == 63 and byte > 1:
            return 0, -op.BAD_NUMBER
        if byte < 0x80:
            return np.int64(bits >> _at(1)) ^ -np.int64(bits & _at(1)), position
        shift += _at(7)
    return 0, -op.PAST_END


@inline
def _append_int(
    arena32: np.ndarray, cursors: np.ndarray, limits: np.ndarray, out: np.uint64, value: int
) -> None:
    cursor = cursors[out]
    if cursor + 4 <= limits[out]:
        arena32[_at(cursor >> 2)] = value
    cursors[out] = cursor + 4


@inline
def _append_bytes(
    arena: np.ndarray,
    cursors: np.ndarray,
    limits: np.ndarray,
    out: np.uint64,
    data: np.ndarray,
    position: int,
    size: int,
) -> None:
    cursor = cursors[out]
    if cursor + size <= limits[out]:
        copy_bytes(
            np.int64(arena.ctypes.data) + cursor, np.int64(data.ctypes.data) + position, size
        )
    cursors[out] = cursor + size


@kernel
def _widen(big_endian: np.ndarray, little_endian: np.ndarray) -> bool:
    """Copy a two's complement number into another width, and say whether it fits."""
    size, width = len(big_endian), len(little_endian)
    sign = 0xFF if size and big_endian[0] >= 0x80 else 0
    for i in range(width):
        little_endian[i] = big_endian[size - 1 - i] if i < size else sign
    for i in range(size - width):
        if big_endian[i] != sign:
            return False
    return bool((little_endian[width - 1] ^ sign) < 0x80)


@inline
def _is_utf8(data: np.ndarray, position: int, end: int) -> bool:
    while position < end:
        lead = data[_at(position)]
        position += 1
        if lead < 0x80:
            continue
        more = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
        if not 0xC2 <= lead <= 0xF4 or more > end - position:
            return False
        # These bounds rule out overlong forms, surrogates and anything past U+10FFFF.
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        for _ in range(more):
            if not low <= data[_at(position)] <= high:
                return False
            low, high = 0x80, 0xBF
            position += 1
    return True
