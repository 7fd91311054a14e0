"""A text file in blocks of whole lines."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading import limits
from arrowgraph.reading.encodings import utf8_pieces
from arrowgraph.reading.files import open_bytes

Rejects = list[tuple[int, str]]


@dataclass(frozen=True)
class Block:
    """Lines of UTF-8, each ending in `\\n`. `first_line` counts from 1."""

    data: bytes
    first_line: int

    def lines(self) -> pa.BinaryArray:
        """The lines with their ends, over the block's own memory."""
        ends = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1
        return cut(self.data, np.concatenate([[0], ends]))

    def from_line(self, line: int) -> Block:
        if line <= self.first_line:
            return self
        *skipped, rest = self.data.split(b"\n", line - self.first_line)
        return Block(rest, self.first_line + len(skipped))


def read_lines(
    path: Path, encoding: str | None = None, block_bytes: int = 1 << 20
) -> Iterator[tuple[int, list[str]]]:
    """Batches of `(number of the first line, lines)`, from 1. Lines have no ends; blanks stay."""
    for block in read_blocks(path, str(path), encoding, block_bytes):
        if damaged := without_damage(block)[1]:
            raise InputError(f"{path}, line {damaged[0][0]}: {damaged[0][1]}.")
        yield block.first_line, block.data[:-1].decode().split("\n")


def read_blocks(
    path: Path,
    origin: str,
    encoding: str | None,
    block_bytes: int,
    notify: Callable[[str], None] = lambda notice: None,
) -> Iterator[Block]:
    """Blocks of about `block_bytes`, which may hold bytes for `without_damage` to find."""
    line, begun = 1, bytearray()
    size = min(block_bytes, limits.MAX_LINE_BYTES)
    with open_bytes(path) as stream:
        for piece in chain(utf8_pieces(stream, origin, encoding, size, notify), [None]):
            if piece is None:
                piece = b"\n" if begun else b""
            end = piece.rfind(b"\n") + 1
            if len(begun) + (piece.find(b"\n") if end else len(piece)) > limits.MAX_LINE_BYTES:
                raise limits.too_long("line", origin, line)
            if end:
                data = b"".join([begun, memoryview(piece)[:end]])
                begun.clear()
                # Files that were joined end to end keep their byte-order marks.
                if not data.isascii():
                    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n\xef\xbb\xbf", b"\n")
                yield Block(data, line)
                line += count_lines(data)
            begun += piece[end:]


def without_damage(block: Block) -> tuple[Block, Rejects]:
    """The block with every line that is not UTF-8 emptied, and those lines as rejects."""
    if _is_utf8(block.data):
        return block, []
    lines = block.data.split(b"\n")
    damaged = [place for place, line in enumerate(lines) if not _is_utf8(line)]
    for place in damaged:
        lines[place] = b""
    reason = "the line is not UTF-8; if the file has another encoding, give it with encoding="
    rejects = [(block.first_line + place, reason) for place in damaged]
    return Block(b"\n".join(lines), block.first_line), rejects


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def cut(data: bytes | np.ndarray, offsets: np.ndarray) -> pa.BinaryArray:
    """`data[offsets[i]:offsets[i + 1]]` for each i, without a copy."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
