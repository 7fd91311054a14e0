"""A text file of any encoding, in blocks of whole UTF-8 lines."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading import limits
from arrowgraph.reading.files import open_bytes

Rejects = list[tuple[int, str]]

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ACCENTS = re.compile(rb"[\x80-\xff]+")
_UTF8_WORD = re.compile(rb"(?:[\xc2-\xde][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2,3})+")  # \xdf is ß
_UTF8_LETTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")
# Windows-1252, with Latin-1's meaning for the five bytes that it leaves out.
_WESTERN = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_HEAD_BYTES = 4096
_SAMPLE_RUNS = 200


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
    if is_utf8(block.data):
        return block, []
    lines = block.data.split(b"\n")
    damaged = [place for place, line in enumerate(lines) if not is_utf8(line)]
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


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def check_encoding(encoding: str) -> str:
    """Python's own name for a text encoding."""
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        raise ArgumentError(
            f"Unknown encoding {encoding!r}. Use a name such as 'utf-8', 'cp1252' or 'shift_jis'."
        ) from None


def evident_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark, or UTF-16's zero bytes, gives away."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_western(runs: list[bytes]) -> bool:
    """Whether these runs of bytes beyond ASCII are cp1252, rather than UTF-8 or another script."""
    from charset_normalizer import from_bytes

    if from_bytes(b" ".join(runs), cp_isolation=["utf_8"], threshold=math.inf):
        return False
    # Any bytes pass for cp1252, so the library cannot tell it from damaged UTF-8, or from a
    # script whose words are all such bytes.
    in_utf8 = sum(bool(_UTF8_WORD.fullmatch(run)) for run in runs)
    in_words = sum(len(run) for run in runs if len(set(run)) > 2)
    return 2 * in_utf8 < len(runs) and 2 * in_words <= sum(map(len, runs))


def utf8_pieces(
    stream: BinaryIO, origin: str, encoding: str | None, size: int, notify: Callable[[str], None]
) -> Iterator[bytes]:
    """The text in pieces of about `size` bytes, cut anywhere, with every line end as `\\n`.

    Damaged bytes of a UTF-8 file pass through, so that the caller can name their line.
    """
    head = stream.read(max(size, _HEAD_BYTES))
    encoding = check_encoding(encoding) if encoding else evident_encoding(head[:_HEAD_BYTES])
    pieces: Iterator[bytes] = chain([head], iter(lambda: stream.read(size), b""))
    if encoding is None:
        pieces = _utf8_or_western(pieces, origin, notify)
    elif encoding != "utf-8":
        pieces = _transcoded(pieces, origin, encoding)
    pieces = chain([next(pieces).removeprefix(codecs.BOM_UTF8)], pieces)
    after_return = False
    for piece in filter(None, pieces):
        rest = piece.removeprefix(b"\n") if after_return else piece
        after_return = piece.endswith(b"\r")
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest


def _transcoded(pieces: Iterator[bytes], origin: str, encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for piece in pieces:
            yield decoder.decode(piece).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise InputError(
            f"{origin} is not valid {encoding} ({error}). Give its encoding with encoding=."
        ) from None


def _utf8_or_western(
    pieces: Iterator[bytes], origin: str, notify: Callable[[str], None]
) -> Iterator[bytes]:
    """The first text that is not ASCII decides. Lines that fit neither are left to the caller."""
    for piece in pieces:
        if not piece.isascii():
            break
        yield piece
    else:
        return
    piece += next(pieces, b"")  # the first letter may be cut in two
    pieces = chain([piece], pieces)
    if not _is_western([run[0] for run in islice(_ACCENTS.finditer(piece), _SAMPLE_RUNS)]):
        yield from pieces
        return
    notify(f"{origin} is not UTF-8 and is read as Latin-1 (cp1252); encoding= changes that.")
    for piece in pieces:
        if mixed := _UTF8_LETTER.search(piece):
            raise InputError(
                f"{origin} mixes Latin-1 with UTF-8 ({mixed[0].decode()!r}). Save it in one "
                "encoding, or choose one with encoding=."
            )
        yield codecs.charmap_decode(piece, "strict", _WESTERN)[0].encode()
