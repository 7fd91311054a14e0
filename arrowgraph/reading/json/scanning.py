"""The structure of JSON text, found with array operations."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from arrowgraph.reading import limits
from arrowgraph.reading.lines import cut

# Arrow would guess dates in strings, and read 64-bit integers and long fractions as floats. So it
# gets every scalar as a string, and those that were strings already start with this mark.
STRING_MARK = " "

_BLANK, _COMMA, _COLON, _QUOTE, _OPEN, _CLOSE, _BARE = range(7)
_KIND_OF = {" \t\n": _BLANK, ",": _COMMA, ":": _COLON, '"': _QUOTE, "[{": _OPEN, "]}": _CLOSE}
_KINDS = bytes(
    next((kind for marks, kind in _KIND_OF.items() if chr(byte) in marks), _BARE)
    for byte in range(256)
)
_STARTS_SCALAR = np.isin(np.arange(256), list(b"-0123456789tfNI"))


class Scan:
    """Text that starts outside any string. Positions count bytes; depths count from its start."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.bytes = np.frombuffer(data, np.uint8)
        plain = data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data
        kinds = np.frombuffer(plain.translate(_KINDS), np.uint8)
        self._quotes = np.flatnonzero(kinds == _QUOTE)
        lengths = np.diff(self._quotes, prepend=0, append=len(data))
        self._outside = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
        self._kinds = kinds * self._outside
        self._brackets = np.flatnonzero((self._kinds == _OPEN) | (self._kinds == _CLOSE))
        self._opens = self._kinds[self._brackets] == _OPEN
        self._depths = np.cumsum(np.where(self._opens, 1, -1))  # after each bracket

    @cached_property
    def line_ends(self) -> np.ndarray:
        return np.flatnonzero(self.bytes == ord("\n"))

    def starts(self) -> np.ndarray:
        """Where each outermost object or array opens."""
        return self._brackets[self._opens & (self._depths == 1)]

    def closings(self, depth: int) -> np.ndarray:
        """The brackets that close down to `depth`."""
        return self._brackets[~self._opens & (self._depths == depth)]

    def check_depth(self, origin: str, first_line: int) -> None:
        deeper = self._brackets[self._depths > limits.MAX_JSON_DEPTH]
        if len(deeper):
            raise limits.too_deep(origin, first_line + self.data.count(b"\n", 0, deeper[0]))

    def depth_at(self, positions: np.ndarray | int) -> np.ndarray:
        """How many brackets are open just before each position."""
        return np.append(0, self._depths)[np.searchsorted(self._brackets, positions)]

    def last_break(self) -> int:
        """The position after the last comma or closing bracket; 0 if there is none."""
        kinds = self._kinds.tobytes()
        return max(kinds.rfind(_COMMA), kinds.rfind(_CLOSE)) + 1

    def has_whole_lines(self) -> bool:
        """Whether no string, object or array runs past the end of its line."""
        ends = self.line_ends
        return bool(self._outside[ends].all() and not self.depth_at(ends).any())

    def count_names(self) -> int:
        """The number of different field names, at any depth."""
        closing = np.searchsorted(self._quotes, np.flatnonzero(self._kinds == _COLON)) - 1
        if not len(closing) or closing[0] < 1:
            return 0
        return len(cut(self.data, self._quotes).take(closing - 1).unique())

    def all_strings(self) -> np.ndarray:
        """The text with scalars in quotes, strings marked, and no commas between records."""
        is_bare = self._kinds == _BARE
        edges = np.flatnonzero(np.diff(is_bare, prepend=False, append=False)).reshape(-1, 2)
        inserted = np.zeros(len(self.bytes) + 1, np.uint8)
        inserted[edges[_STARTS_SCALAR[self.bytes[edges[:, 0]]]]] = ord('"')
        inserted[self._quotes[::2] + 1] = ord(STRING_MARK)
        places = np.flatnonzero(inserted != 0)
        text = self.bytes.copy()
        commas = np.flatnonzero(self._kinds == _COMMA)
        following = np.searchsorted(commas, np.append(0, self.closings(0)))
        commas = commas[following[following < len(commas)]]
        text[commas[self.depth_at(commas) == 0]] = ord(" ")
        moved = places + np.arange(len(places))
        is_old = np.ones(len(text) + len(places), bool)
        is_old[moved] = False
        result = np.empty(len(is_old), np.uint8)
        result[is_old], result[moved] = text, inserted[places]
        return result
