"""The type of a text column, settled over all its cells so that nothing is lost.

A cell's shape is its text with the digits blurred, and a million numbers or dates have only a few.
Python examines each shape once, and Arrow or NumPy then treat all cells of that shape.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError

MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"})

_GROUP_MARKS = " \u00a0\u202f'\u2019"
_MINUS = "\u2212"
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_NOT_FINITE = r"(?i:nan|inf|infinity)"
_ITEM = rf"[+-]?(?:(?:\d+\.\d*|\.\d+|\d{{1,15}}){_EXPONENT}|{_NOT_FINITE})"
_LIST = rf"^\[\s*(?:{_ITEM}(?:(?:\s*,\s*|\s+){_ITEM})*)?\s*\]$"
_BARE_LIST = rf"^{_ITEM}(?:\s*,\s*{_ITEM})+$"
_LONG_RUN = 100
_INTEGER_LIMITS = [str(2**63 - 1), str(-(2**63)), str(2**64 - 1)]

_BLUR = bytes.maketrans(b"0123456789", b"1111111111")


@dataclass(frozen=True)
class Reading:
    """One way to read a column. `drop` has the characters that only group digits."""

    type: pa.DataType = field(compare=False)
    pattern: str
    decimal: str | None = None
    drop: str = ""

    @property
    def noun(self) -> str:
        if self.type == LIST.type:
            return "a list of numbers"
        if self == BOOL:
            return "true or false"
        return "a number with a decimal comma" if self.decimal == "," else "a number"


def _number(decimal: str, group: str = "") -> Reading:
    point, drop = re.escape(decimal), group and group + _GROUP_MARKS
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{drop}]\d{{3}})+)" if group else r"\d+"
    digits = rf"(?:{whole}(?:{point}\d*)?|{point}\d+){_EXPONENT}"
    return Reading(pa.float64(), rf"[+\-{_MINUS}]?(?:{digits}|{_NOT_FINITE})", decimal, drop)


INT = Reading(pa.int64(), rf"[+\-{_MINUS}]?\d{{1,30}}")
UINT = Reading(pa.uint64(), r"\+?\d{1,30}")
POINT, POINT_GROUPED = _number("."), _number(".", ",")
COMMA, COMMA_GROUPED = _number(","), _number(",", ".")
BOOL = Reading(pa.bool_(), "(?i:true|false)")
LIST = Reading(pa.list_(pa.float64()), r"\[\]")
BARE_LIST = Reading(LIST.type, _BARE_LIST)  # as DGL writes vectors; only where numbers are wanted
TEXT = Reading(pa.string(), "")
_WITH_COMMAS = f"^(?:{POINT_GROUPED.pattern}|{COMMA_GROUPED.pattern})$"
_READINGS = (INT, UINT, POINT, POINT_GROUPED, COMMA, COMMA_GROUPED, BOOL, LIST)


class ColumnType:
    """Sees all cells of a column with `add`, then converts them.

    A `numeric` column takes the reading that fits most cells, and the others are bad. Any other
    column stays text unless one reading fits every cell without loss. `decimal` is the mark that
    the file is known to use; with `only_decimal`, the other is not tried.
    """

    def __init__(
        self, name: str, numeric: bool, decimal: str | None = None, only_decimal: bool = False
    ) -> None:
        self._name, self._numeric, self._decimal = name, numeric, decimal
        readings = sorted(_READINGS, key=lambda each: each.decimal not in (None, decimal or "."))
        self._misses = {
            each: 0 for each in readings if not only_decimal or each.decimal in (None, decimal)
        }
        if numeric and decimal != ",":
            self._misses[BARE_LIST] = 0
        self.comma_example = ""
        self._has_values, self._values = False, 0
        self._is_plain = True  # Arrow's cast reads every cell as it stands
        self._has_integers = False
        self.has_numbers = False
        self._example = ""

    @property
    def is_text(self) -> bool:
        """No later cell can change the type."""
        return not self._misses

    def add(self, cells: pa.StringArray, has_strings: bool = False) -> int | None:
        """`has_strings` says that the file marks some of the cells as text.

        Returns the position of the cell, if any, that turns a long run of numbers into text.
        """
        shapes = _telling_shapes(cells[:1] if _are_plain_integers(cells) else cells, self._numeric)
        weight = len(cells) // max(len(shapes), 1)
        counts = shapes.drop_null().value_counts()  # in order of first appearance
        for found, count in zip(counts.field(0), counts.field(1).to_numpy().tolist(), strict=True):
            shape = found.as_py()
            if shape in MISSING:
                self._is_plain = False
                continue
            self._is_plain &= shape.isascii() and not shape.startswith("+")
            fitting = _readings_of(shape, self._numeric)
            if "," in shape and not self.comma_example:
                self.comma_example = cells[pc.index(shapes, found).as_py()].as_py()[:60]
            self._has_integers |= INT in fitting
            self.has_numbers |= bool(fitting)
            if self._numeric:
                for reading in self._misses.keys() - fitting:
                    self._misses[reading] += count * weight
            else:
                self._misses = {each: 0 for each in self._misses if each in fitting}
            if self.is_text:
                place = pc.index(shapes, found).as_py()
                run = self._values + place - cells[:place].null_count
                return place if self._has_values and run >= _LONG_RUN else None
            self._has_values = True
        self._values += len(cells) - cells.null_count
        if has_strings and not self._numeric:
            self._misses = {}
        if not self._example and (pattern := self._doubtful_pattern()):
            doubtful = cells.filter(pc.match_substring_regex(cells, pattern))
            self._example = doubtful[0].as_py() if len(doubtful) else ""
        return None

    def settle(self, origin: str) -> Reading:
        if self.is_text or not self._has_values:
            return POINT if self._numeric else TEXT
        if not (self._example and self._doubtful_pattern()):
            return min(self._misses, key=self._misses.__getitem__)
        if not self._numeric:
            return TEXT
        raise InputError(
            f"{origin}: in column {self._name!r}, the mark in {self._example!r} may set off "
            "decimals or thousands. Give the decimal mark, with decimal=',' or decimal='.'."
        )

    def convert(self, cells: pa.StringArray, reading: Reading) -> tuple[pa.Array, np.ndarray]:
        """The values, and the positions of the cells that do not fit, which become null."""
        bad = np.empty(0, np.int64)
        if reading == TEXT:
            return cells, bad
        if self._misses.get(reading):
            bad = self.misfits(cells, reading)
            is_bad = np.zeros(len(cells), bool)
            is_bad[bad] = True
            cells = pc.if_else(is_bad, None, cells)
        if not self._is_plain:
            cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
            cells = pc.ascii_ltrim(pc.replace_substring(cells, _MINUS, "-"), "+")
        return _cast(cells, reading), bad

    def misfits(self, cells: pa.StringArray, reading: Reading) -> np.ndarray:
        shapes = _telling_shapes(cells, self._numeric).dictionary_encode()
        unfit = [
            shape not in MISSING and reading not in _readings_of(shape, self._numeric)
            for shape in shapes.dictionary.to_pylist()
        ]
        return pc.indices_nonzero(pa.array(unfit, pa.bool_()).take(shapes.indices)).to_numpy()

    def _doubtful_pattern(self) -> str | None:
        """What marks a cell as one of two numbers, for as long as no other cell tells which."""
        if self._decimal or not self._misses:
            return None
        fewest = min(self._misses.values())
        best = {each for each, misses in self._misses.items() if misses == fewest}
        if {POINT_GROUPED, COMMA} <= best and POINT not in best:
            return ","
        # Whoever writes 7 without decimals would write 1.2 and not 1.200.
        if {POINT, COMMA_GROUPED} <= best and COMMA not in best and self._has_integers:
            return r"\.\d\d0$"
        return None


def tidy(cells: pa.StringArray) -> pa.StringArray:
    """Without stray spaces, and null where nothing is left."""
    if len(data := text_buffers(cells)[1]) and data.view(np.int8).min() <= ord(" "):
        cells = pc.utf8_trim_whitespace(cells)
    if pc.min(pc.binary_length(cells)).as_py() != 0:
        return cells
    return pc.if_else(pc.equal(cells, ""), None, cells)


def with_nulls(cells: pa.Array, null_values: Sequence[str] | None) -> pa.Array:
    """Null for each text that, but for stray spaces, is one of `null_values`."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if not null_values or kind not in (pa.string(), pa.large_string()):
        return cells
    cells = cells.cast(kind)
    missing = pa.array([value.strip() for value in null_values], kind)
    return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(cells), missing), None, cells)


def decimal_mark_of(cell: str) -> str | None:
    """The decimal mark that a number can only be read with, if there is one."""
    marks = {reading.decimal for reading in _readings_of(cell, True) - {BARE_LIST}}
    return marks.pop() if len(marks) == 1 else None


def is_number(cell: str) -> bool:
    return any(reading.decimal for reading in _readings_of(cell, True))


@lru_cache(maxsize=4096)
def _readings_of(shape: str, numeric: bool) -> frozenset[Reading]:
    fitting = {each for each in _READINGS if re.fullmatch(each.pattern, shape, re.ASCII)}
    if numeric and re.match(_BARE_LIST, shape, re.ASCII):
        fitting.add(BARE_LIST)
    # Codes and phone numbers would lose their leading zero or plus.
    if not numeric and re.match(r"[+-]?0\d|\+\d{7,}$", shape):
        return frozenset()
    if INT in fitting:
        value = int(shape.replace(_MINUS, "-"))
        if not -(2**63) <= value < 2**63:
            fitting.discard(INT)
        if value >= 2**64:
            fitting.discard(UINT)
    if not numeric and re.fullmatch(r"[+-]?\d{16,}", shape):
        fitting &= {INT, UINT}
    if POINT in fitting and re.fullmatch(r"[+-]?[\d.]*[1-9][\d.]*[eE][+-]?\d+", shape):
        return frozenset(fitting if 0 < abs(float(shape)) < math.inf else ())
    return frozenset(fitting)


def _are_plain_integers(cells: pa.StringArray) -> bool:
    """Whether all cells fit the same readings as the first: short, and digits with no leading 0."""
    if not len(cells) or cells.null_count:
        return False
    offsets, data = text_buffers(cells)
    if not len(data) or data.min() < ord("0") or data.max() > ord("9"):
        return False
    lengths = np.diff(offsets)
    if lengths.min() < 1 or lengths.max() > 15:
        return False
    return not ((data[offsets[:-1]] == ord("0")) & (lengths > 1)).any()


def _telling_shapes(cells: pa.StringArray, numeric: bool) -> pa.StringArray:
    """Shapes that fit the same readings as their cells, even at the ends of a type's range."""
    shapes = shapes_of(cells)
    blurred = shapes.buffers()[2].to_pybytes()
    if b"[" in blurred:
        is_list = pc.match_substring_regex(shapes, _LIST)
        return pc.if_else(is_list, "[]", shapes)
    if numeric and b"," in blurred:  # vectors have too many shapes, and most are no numbers
        is_number = pc.match_substring_regex(shapes, _WITH_COMMAS)
        is_list = pc.and_not(pc.match_substring_regex(shapes, _BARE_LIST), is_number)
        shapes = pc.if_else(is_list, "1,1,1", shapes)
    if (pc.max(pc.binary_length(cells)).as_py() or 0) >= len(_INTEGER_LIMITS[0]):
        for limit in _INTEGER_LIMITS:
            alike = pc.equal(shapes, re.sub(r"\d", "1", limit))
            if pc.any(alike).as_py():
                beyond = pc.and_(alike, pc.greater(cells, limit))
                shapes = pc.if_else(beyond, re.sub(r"\d", "9", limit), shapes)
    if (b"e" in blurred or b"E" in blurred) and re.search(rb"1[eE][+-]?111", blurred):
        shapes = pc.if_else(pc.match_substring_regex(shapes, "[eE][+-]?111"), cells, shapes)
    return shapes


def _cast(cells: pa.StringArray, reading: Reading) -> pa.Array:
    if reading.type == LIST.type:
        inner = pc.ascii_trim(pc.replace_substring(cells, ",", " "), "[] \t\n")
        items = pc.ascii_split_whitespace(inner).cast(pa.list_(pa.string()))
        return pc.if_else(pc.equal(inner, ""), pa.scalar([], items.type), items).cast(LIST.type)
    for mark in reading.drop:
        cells = pc.replace_substring(cells, mark, "")
    if reading.decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    return cells.cast(reading.type)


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
