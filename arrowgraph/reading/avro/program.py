"""Compiles a schema into instructions, so that one cached kernel can decode any schema.

An instruction is `(code, output, a, b, c)`. It reads one thing and appends to its output, a
growing run of bytes. Values of varying length append their end offset to `output` and their
content to `output + 1`. A union appends the branch taken, and a branch's outputs hold only the
values that took it.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from arrowgraph.reading.avro.schema import Node

# These begin with a variable-length integer.
INT = 0  # a 32-bit value from a to b
LONG = 1  # a 64-bit value from a to b
BYTES = 2  # a: whether it must be UTF-8
UNION = 3  # a branch from a to b; one JUMP for each branch follows
ITEMS = 4  # a run of items; a: where to go after the last run; b: the least size of an item
PACKED_ITEMS = 5  # as ITEMS, for items of exactly b bytes; c: the values in one if b is 0
BYTES_DECIMAL = 6  # b: the Arrow width
# These do not.
COPY = 7  # a bytes
BOOLEAN = 8
FIXED_DECIMAL = 9  # a bytes; b: the Arrow width
JUMP = 10  # to a
NEXT_ITEM = 11  # a: its ITEMS
CALL = 12  # check the record at a, which ends at b, and append its bytes undecoded
RETURN = 13
END = 14

# What the kernel found.
DONE = 0
PAST_END = 1
BAD_NUMBER = 2
OUT_OF_RANGE = 3
BAD_LENGTH = 4
BAD_TEXT = 5
TOO_DEEP = 6
TOO_MANY_EMPTY = 7
LEFT_OVER = 8

_DAY = {pa.time32("ms"): 86_400_000, pa.time64("us"): 86_400_000_000}
_WIDTHS = {"float": 4, "double": 8}


class Program:
    """`code` is int64 `[n, 5]`, and `paths[i]` names the field that instruction i reads.

    `outputs` gives each node's first output. An output starts with `reserved` bytes in use: 4 for
    the leading zero of offsets. The last two outputs take what a CALL reads, and are thrown away.
    """

    def __init__(self, root: Node) -> None:
        self.outputs: dict[Node, int] = {}
        self.paths: list[str] = []
        self._code: list[list[int]] = []
        self._reserved: list[int] = []
        self._calls: dict[Node | None, list[int]] = {}
        self._compile(root, "" if root.kind == "record" else "value")
        self._emit(END, "")
        self.code = np.array(self._code, np.int64)
        self.reserved = np.array([*self._reserved, 0, 0], np.int64)
        self.empty_values = 0 if least_size(root) else _value_count(root)

    def _emit(self, code: int, path: str, output: int = 0, *operands: int) -> list[int]:
        self._code.append([code, output, *operands, 0, 0, 0][:5])
        self.paths.append(path)
        return self._code[-1]

    def _allocate(self, node: Node, *reserved: int) -> int:
        self.outputs[node] = len(self._reserved)
        self._reserved.extend(reserved)
        return self.outputs[node]

    def _compile(self, node: Node, path: str) -> None:
        if node.kind == "record":
            self._record(node, path)
        elif node.kind == "union":
            self._union(node, path)
        elif node.kind in ("array", "map"):
            self._items(node, path)
        elif node.kind == "recursive":
            self._calls.setdefault(node.target, []).append(len(self._code))
            self._emit(CALL, path, self._allocate(node, 4, 0))
        elif node.kind not in ("null", "absent"):
            self._leaf(node, path)

    def _leaf(self, node: Node, path: str) -> None:
        assert node.leaf_type is not None
        if pa.types.is_decimal(node.leaf_type):
            code = FIXED_DECIMAL if node.kind == "fixed" else BYTES_DECIMAL
            self._emit(code, path, self._allocate(node, 0), node.size, node.leaf_type.byte_width)
        elif node.kind in ("string", "bytes"):
            self._emit(BYTES, path, self._allocate(node, 4, 0), node.kind == "string")
        elif node.kind in ("int", "long"):
            half = 1 << (node.leaf_type.bit_width - 1)
            low, stop = (0, _DAY[node.leaf_type]) if node.leaf_type in _DAY else (-half, half)
            self._emit(
                INT if node.kind == "int" else LONG, path, self._allocate(node, 0), low, stop - 1
            )
        elif node.kind == "enum":
            self._emit(INT, path, self._allocate(node, 0), 0, len(node.symbols) - 1)
        elif node.kind == "boolean":
            self._emit(BOOLEAN, path, self._allocate(node, 0), 0, 1)
        else:
            output = self._allocate(node, 0)
            if size := least_size(node):
                self._emit(COPY, path, output, size)

    def _record(self, node: Node, path: str) -> None:
        start = len(self._code)
        for child in node.children:
            self._compile(child, f"{path}.{child.name}" if path else child.name)
        if calls := self._calls.get(node):
            for call in calls:
                self._code[call][2:4] = start, len(self._code)
            self._emit(RETURN, path)

    def _union(self, node: Node, path: str) -> None:
        self._emit(UNION, path, self._allocate(node, 0), 0, len(node.children) - 1)
        entries = [self._emit(JUMP, path) for _ in node.children]
        exits = []
        last = node.branches[-1:]
        for entry, branch in zip(entries, node.children, strict=True):
            if branch.kind == "null":
                exits.append(entry)
                continue
            entry[2] = len(self._code)
            self._compile(branch, path)
            if branch not in last:
                exits.append(self._emit(JUMP, path))
        for jump in exits:
            jump[2] = len(self._code)

    def _items(self, node: Node, path: str) -> None:
        start, size = len(self._code), sum(map(least_size, node.children))
        run = self._emit(ITEMS, path, self._allocate(node, 4), 0, size, _value_count(node) - 1)
        if node.kind == "array" and node.children[0].kind in _WIDTHS:
            run[0] = PACKED_ITEMS
            self._allocate(node.children[0], 0)
        else:
            for child in node.children:
                self._compile(child, path)
            if len(self._code) == start + 1:
                run[0] = PACKED_ITEMS
            else:
                self._emit(NEXT_ITEM, path, 0, start)
        run[2] = len(self._code)


def least_size(node: Node) -> int:
    """The fewest bytes that a value can take."""
    if node.kind == "record":
        return sum(map(least_size, node.children))
    if node.kind in ("null", "absent", "fixed", "recursive"):
        return node.size
    return _WIDTHS.get(node.kind, 1)


def _value_count(node: Node) -> int:
    return sum(1 for _ in node.walk())
