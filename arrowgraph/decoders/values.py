"""Numbers and arrays from text, exactly or not at all."""

import re
import reprlib
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from arrowgraph.exceptions import DecoderError

_STRUCT_CODES = {np.dtype(code): code for code in "?bhiqBHIQefd"}
# As a spreadsheet writes an integer. With more digits, it may have been rounded on the way.
_WITH_POINT = re.compile(r"\s*(-?[0-9]{1,15})\.0+\s*")
_BOOLEANS = {"0": False, "false": False, "1": True, "true": True}

INT64 = np.dtype(np.int64)

# Every way in which NumPy spells a dtype that a feature can have.
DTYPES: dict[str, np.dtype] = {
    name: dtype
    for alias, dtype in ((alias, np.dtype(scalar)) for alias, scalar in np.sctypeDict.items())
    if dtype in _STRUCT_CODES
    for name in (alias, dtype.char, dtype.str, dtype.str[1:])
}


class _TooLargeError(DecoderError, OverflowError):
    """DeepGNN raises OverflowError here."""


def brief(value: Any) -> str:
    """A value as a message shows it."""
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = 60
    return shown.repr(value)


def text_of(line: Any, decoder: object) -> str:
    if isinstance(line, str):
        return line
    raise DecoderError(f"{type(decoder).__name__} reads lines of text, and got {brief(line)}.")


def parse_integer(text: str, what: str) -> int:
    try:
        return int(text)
    except ValueError:
        if whole := _WITH_POINT.fullmatch(text):
            return int(whole[1])
        raise DecoderError(f"The {what} must be an integer, not {brief(text)}.") from None


def parse_float(text: str, what: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise DecoderError(f"The {what} must be a number, not {brief(text)}.") from None


def parse_array(texts: Sequence[str], dtype: np.dtype) -> np.ndarray:
    parse = float if dtype.kind == "f" else _parse_boolean if dtype.kind == "b" else _parse_item
    numbers: list[float] = []
    try:
        numbers.extend(map(parse, texts))
    except (ValueError, KeyError):
        raise DecoderError(f"{brief(texts[len(numbers)])} is not a valid {dtype}.") from None
    return to_array(numbers, dtype)


def to_array(numbers: Sequence[Any], dtype: np.dtype) -> np.ndarray:
    """Unlike `np.array`, refuses to cut off a fraction or to overflow into infinity."""
    code = _STRUCT_CODES[dtype]
    try:
        packed = struct.pack(f"={len(numbers)}{code}", *numbers)
    except (struct.error, OverflowError):
        packed = b"".join(_pack_one(number, dtype) for number in numbers)
    return np.frombuffer(bytearray(packed), dtype)


def is_whole(number: Any) -> bool:
    """Whether it is a float that can stand for only one integer."""
    return isinstance(number, float) and number.is_integer() and abs(number) < 2**53


def _pack_one(number: Any, dtype: np.dtype) -> bytes:
    if dtype.kind != "f" and is_whole(number):
        number = int(number)
    if not isinstance(number, (int | float) if dtype.kind == "f" else int):
        raise DecoderError(f"{brief(number)} is not a valid {dtype}.")
    try:
        return struct.pack(f"={_STRUCT_CODES[dtype]}", number)
    except (struct.error, OverflowError):
        raise _TooLargeError(f"{brief(number)} does not fit in {dtype}.") from None


def _parse_item(text: str) -> int:
    return parse_integer(text, "value")


def _parse_boolean(text: str) -> bool:
    return _BOOLEANS[text.strip().lower()]


def check_destination(dst: int) -> int:
    if dst == -1:
        raise DecoderError("An edge cannot have the destination -1, which marks a node.")
    return dst
