"""Text with its digits blurred: a million numbers or dates have only a few such shapes.

Python examines each shape once, and Arrow or NumPy then treat all values of that shape.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

_BLUR = bytes.maketrans(b"0123456789", b"1111111111")


def text_buffers(values: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets (int32, from 0, one more than values) and the bytes of a string array."""
    _, offsets, data = values.buffers()
    offsets = np.frombuffer(offsets, np.int32)[values.offset : values.offset + len(values) + 1]
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def shapes_of(values: pa.StringArray) -> pa.StringArray:
    """Each value with its digits as `1`, but for a zero that leads it, after any sign."""
    offsets, data = text_buffers(values)
    blurred = np.frombuffer(bytearray(data.data).translate(_BLUR), np.uint8)
    if len(data):
        first = offsets[:-1][offsets[1:] > offsets[:-1]]
        leading = data.take(first)
        signed = first[(leading == ord("-")) | (leading == ord("+"))]
        second = np.minimum(signed + 1, len(data) - 1)
        blurred[first[leading == ord("0")]] = ord("0")
        blurred[second[data[second] == ord("0")]] = ord("0")
    valid = values.is_valid().buffers()[1] if values.null_count else None
    return pa.StringArray.from_buffers(
        len(values), pa.py_buffer(offsets), pa.py_buffer(blurred), valid
    )
