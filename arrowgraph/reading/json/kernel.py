"""The fast way from a block of valid JSON records to columns of text.

One compiled pass finds the tree of fields and lists every value on a tape; a second sorts the tape
into Arrow's buffers. At anything unusual it gives up, and the general way reads the block.
"""

from __future__ import annotations

import json

import numpy as np
import pyarrow as pa

from arrowgraph._jit import borrowing, inline
from arrowgraph.reading.json.documents import STRING_MARK
from arrowgraph.reading.limits import MAX_JSON_DEPTH, MAX_JSON_FIELDS

# The tree has a row for each field and for the items of each list. Row 0 is the record. A value's
# slot is its place in its column: that of its object or, in a list, the number of items before it.
_PARENT, _KIND, _NAME, _NAME_SIZE, _CHILD, _SIBLING, _LAST_CHILD, _LAST_SLOT, _BYTES = range(9)
_NULL, _SCALAR, _OBJECT, _LIST = range(4)
_GIVE_UP = -1

_QUOTE, _BACKSLASH, _COMMA, _COLON, _NEWLINE, _SPACE, _TAB, _U = b'"\\,:\n \tu'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_N, _L = b"nl"
_MARK = ord(STRING_MARK)


def _table(values: dict[int, int], default: int = 0) -> np.ndarray:
    return np.array([values.get(byte, default) for byte in range(256)], np.int32)


_STARTS_BARE = _table(dict.fromkeys(b"-0123456789tfNI", 1))
_IN_BARE = _table({byte: 1 for byte in range(128) if chr(byte).isalnum() or byte in b"+-."})
_ESCAPED = _table(dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True)))
_HEX = _table({byte: int(chr(byte), 16) for byte in b"0123456789abcdefABCDEF"}, -(1 << 16))


def read_records(data: bytes, by_line: bool, max_slots: int) -> tuple[pa.Array, np.ndarray] | None:
    """The records as the general way marks them, and the line of each, counted from 0.

    `data` is UTF-8. None also if the columns would have more than `max_slots` values and nulls.
    """
    # Arrow's allocator reuses freed memory, where NumPy's would fault in fresh pages.
    most = len(data) // 2 + 1
    tape, lines = _empty(3 * most, np.int32).reshape(-1, 3), _empty(most, np.int32)
    text = _empty(len(data), np.uint8)
    tree = np.zeros((MAX_JSON_FIELDS, 9), np.int64)
    stack = np.zeros((MAX_JSON_DEPTH + 1, 4), np.int64)
    values, fields = _scan(np.frombuffer(data, np.uint8), by_line, tree, stack, tape, text, lines)
    if values == _GIVE_UP or fields < 2:
        return None
    nodes = tree[:fields].tolist()
    lengths: list[int] = []
    for node in nodes:
        is_field = node is not nodes[0] and nodes[node[_PARENT]][_KIND] == _OBJECT
        lengths.append(lengths[node[_PARENT]] if is_field else node[_LAST_SLOT] + 1)
    if sum(lengths) > max_slots:
        return None
    columns = _Columns(data, tree[:fields], lengths, tape[:values], text)
    try:
        return columns.array(0), lines[: lengths[0]].astype(np.int64)
    except ValueError:
        return None


class _Columns:
    """The tape, sorted by node. `lengths` has each node's number of slots."""

    def __init__(
        self, data: bytes, tree: np.ndarray, lengths: list[int], tape: np.ndarray, text: np.ndarray
    ) -> None:
        self._data, self._nodes, self._lengths = data, tree.tolist(), lengths
        self._slots = slots = np.append(0, np.cumsum(np.add(lengths, 1)))
        self._bytes = np.append(0, np.cumsum(tree[:, _BYTES]))
        self._sizes, self._valid = np.zeros(slots[-1], np.int32), np.zeros(slots[-1], np.bool_)
        self._text = _empty(self._bytes[-1], np.uint8)
        _scatter(tape, text, tree, slots, self._bytes.copy(), self._sizes, self._valid, self._text)

    def array(self, number: int) -> pa.Array:
        node, length, first = self._nodes[number], self._lengths[number], self._slots[number]
        if node[_KIND] == _NULL:
            return pa.nulls(length)
        valid = self._valid[first : first + length]
        bits = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
        if node[_KIND] == _OBJECT:
            fields = self._fields(node[_CHILD])
            kind = pa.struct([(name, each.type) for name, each in fields.items()])
            return pa.Array.from_buffers(kind, length, [bits], children=list(fields.values()))
        offsets = pa.py_buffer(np.cumsum(self._sizes[first : first + length + 1], dtype=np.int32))
        if node[_KIND] == _LIST:
            items = self.array(node[_CHILD]) if node[_CHILD] else pa.nulls(0)
            kind = pa.list_(items.type)
            return pa.Array.from_buffers(kind, length, [bits, offsets], children=[items])
        cells = pa.py_buffer(self._text[self._bytes[number] : self._bytes[number + 1]])
        return pa.Array.from_buffers(pa.string(), length, [bits, offsets, cells])

    def _fields(self, number: int) -> dict[str, pa.Array]:
        fields = {}
        while number:
            node = self._nodes[number]
            quoted = self._data[node[_NAME] - 1 : node[_NAME] + node[_NAME_SIZE] + 1]
            if (name := STRING_MARK + json.loads(quoted.decode())) in fields:
                raise ValueError("one name is spelled in two ways")
            fields[name], number = self.array(number), node[_SIBLING]
        return fields


def _empty(count: int, dtype: type) -> np.ndarray:
    return np.frombuffer(pa.allocate_buffer(int(count) * np.dtype(dtype).itemsize), dtype)


@borrowing
def _scan(
    data: np.ndarray,
    by_line: bool,
    tree: np.ndarray,
    stack: np.ndarray,
    tape: np.ndarray,
    text: np.ndarray,
    lines: np.ndarray,
) -> tuple[int, int]:
    """Fill `tape` with (node, slot, size) and `text` with the scalars; give both row counts.

    A row of `stack` has an open object's or list's node, slot, row of the tape and last field.
    """
    end, at, line, written, values, fields, depth = len(data), 0, 0, 0, 0, 1, 0
    tree[0, _LAST_SLOT] = -1
    after_value, after_comma = True, False  # a block of an array starts with a comma
    while at < end:
        byte = data[at]
        if byte <= _SPACE:
            if byte == _NEWLINE and not (by_line and depth):
                line += 1
            elif byte != _SPACE and byte != _TAB:
                return _GIVE_UP, 0
            at += 1
            continue
        if byte == _COMMA and after_value:
            at, after_value, after_comma = at + 1, False, True
            continue
        parent = stack[depth, 0]
        in_object = depth > 0 and tree[parent, _KIND] == _OBJECT
        if byte == (_CLOSE_OBJECT if in_object else _CLOSE_LIST):
            if after_comma or not depth:
                return _GIVE_UP, 0
            at, depth, after_value = at + 1, depth - 1, True
            continue
        if after_value and depth:
            return _GIVE_UP, 0
        after_comma = False

        if in_object:
            name, at = at + 1, _string_end(data, at + 1)
            if byte != _QUOTE or at >= end:
                return _GIVE_UP, 0
            node = _find_field(data, name, at - name, tree, parent, stack[depth, 3])
            if not node:
                if fields == len(tree):
                    return _GIVE_UP, 0
                node, fields = fields, fields + 1
                _add_node(tree, node, parent, name, at - name)
            slot, stack[depth, 3] = stack[depth, 1], node
            at = _after_blanks(data, at + 1)
            if tree[node, _LAST_SLOT] == slot or at >= end or data[at] != _COLON:
                return _GIVE_UP, 0
            at = _after_blanks(data, at + 1)
            if at >= end:
                return _GIVE_UP, 0
            byte = data[at]
        elif depth:
            node = tree[parent, _CHILD]
            if not node:
                if fields == len(tree):
                    return _GIVE_UP, 0
                node, fields = fields, fields + 1
                _add_node(tree, node, parent, 0, 0)
            slot = tree[node, _LAST_SLOT] + 1
            tape[stack[depth, 2], 2] += 1
        else:
            node, slot = 0, tree[0, _LAST_SLOT] + 1
            if byte != _OPEN_OBJECT and byte != _OPEN_LIST:
                return _GIVE_UP, 0
            lines[slot] = line
        tree[node, _LAST_SLOT] = slot

        kind, start, after_value = _SCALAR, written, True
        if _STARTS_BARE[byte]:
            while at < end and _IN_BARE[data[at]]:
                text[written] = data[at]
                at, written = at + 1, written + 1
        elif byte == _QUOTE:
            text[written] = _MARK
            at, written = _copy_string(data, at + 1, text, written + 1)
            if at == _GIVE_UP:
                return _GIVE_UP, 0
        elif (byte == _OPEN_OBJECT) | (byte == _OPEN_LIST) and depth < MAX_JSON_DEPTH:
            kind = _OBJECT if byte == _OPEN_OBJECT else _LIST
            at, depth, after_value = at + 1, depth + 1, False
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = node, slot, values
            stack[depth, 3] = 0
        elif at + 3 < end and _is_null(data, at):
            at += 4
            continue
        else:
            return _GIVE_UP, 0
        if tree[node, _KIND] != kind and tree[node, _KIND] != _NULL:
            return _GIVE_UP, 0
        tree[node, _KIND] = kind
        tree[node, _BYTES] += written - start
        if values == len(tape):
            return _GIVE_UP, 0
        tape[values, 0], tape[values, 1], tape[values, 2] = node, slot, written - start
        values += 1
    return _GIVE_UP if depth else values, fields


@inline
def _is_null(data: np.ndarray, at: int) -> bool:
    return data[at] == _N and data[at + 1] == _U and data[at + 2] == _L and data[at + 3] == _L


@inline
def _after_blanks(data: np.ndarray, at: int) -> int:
    while at < len(data) and (data[at] == _SPACE or data[at] == _TAB):
        at += 1
    return at


@inline
def _string_end(data: np.ndarray, at: int) -> int:
    while at < len(data) and data[at] != _QUOTE:
        at += 2 if data[at] == _BACKSLASH else 1
    return at


@inline
def _find_field(
    data: np.ndarray, name: int, size: int, tree: np.ndarray, parent: int, previous: int
) -> int:
    """The node of a field, or 0. The search starts after the previous field, where it mostly is."""
    first = (tree[previous, _SIBLING] if previous else 0) or tree[parent, _CHILD]
    node = first
    while node:
        if tree[node, _NAME_SIZE] == size:
            known, same = tree[node, _NAME], 0
            while same < size and data[known + same] == data[name + same]:
                same += 1
            if same == size:
                break
        node = tree[node, _SIBLING] or tree[parent, _CHILD]
        if node == first:
            node = 0
    return node


@inline
def _add_node(tree: np.ndarray, node: int, parent: int, name: int, size: int) -> None:
    tree[node, _PARENT], tree[node, _NAME], tree[node, _NAME_SIZE] = parent, name, size
    tree[node, _LAST_SLOT] = -1
    if tree[parent, _CHILD]:
        tree[tree[parent, _LAST_CHILD], _SIBLING] = node
    else:
        tree[parent, _CHILD] = node
    tree[parent, _LAST_CHILD] = node


@borrowing
def _copy_string(data: np.ndarray, at: int, text: np.ndarray, written: int) -> tuple[int, int]:
    """Copy a string without its escapes, and give the positions after it in both arrays."""
    while at + 1 < len(data):
        byte = data[at]
        if byte == _QUOTE:
            return at + 1, written
        if byte < _SPACE:
            break
        if byte != _BACKSLASH:
            text[written] = byte
            at, written = at + 1, written + 1
        elif _ESCAPED[data[at + 1]]:
            text[written] = _ESCAPED[data[at + 1]]
            at, written = at + 2, written + 1
        else:
            code, at = _code_unit(data, at), at + 6
            low = _code_unit(data, at)
            if code >> 10 == 0xD800 >> 10 and low >> 10 == 0xDC00 >> 10:  # a surrogate pair
                code, at = 0x10000 + ((code - 0xD800) << 10) + low - 0xDC00, at + 6
            elif code < 0 or code >> 11 == 0xD800 >> 11:
                break
            more = int(code >= 0x80) + int(code >= 0x800) + int(code >= 0x10000)
            text[written] = (code >> 6 * more) | ((0xFF80 >> more) & 0xFF if more else 0)
            for place in range(1, more + 1):
                text[written + place] = 0x80 | (code >> 6 * (more - place)) & 0x3F
            written += more + 1
    return _GIVE_UP, written


@borrowing
def _code_unit(data: np.ndarray, at: int) -> int:
    """The number that `\\uXXXX` spells; negative if that is not what stands there."""
    if at + 6 > len(data) or data[at] != _BACKSLASH or data[at + 1] != _U:
        return -1
    code = 0
    for place in range(at + 2, at + 6):
        code = 16 * code + _HEX[data[place]]
    return code


@borrowing
def _scatter(
    tape: np.ndarray,
    text: np.ndarray,
    tree: np.ndarray,
    first_slots: np.ndarray,
    cursors: np.ndarray,
    sizes: np.ndarray,
    valid: np.ndarray,
    sorted_text: np.ndarray,
) -> None:
    at = 0
    for value in range(len(tape)):
        node, size = tape[value, 0], tape[value, 2]
        slot = first_slots[node] + tape[value, 1]
        valid[slot], sizes[slot + 1] = True, size
        if tree[node, _KIND] == _SCALAR:
            cursor = cursors[node]
            for place in range(size):
                sorted_text[cursor + place] = text[at + place]
            at, cursors[node] = at + size, cursor + size
