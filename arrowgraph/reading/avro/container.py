"""The framing of an Avro container file: a header, then blocks in one of the six codecs."""

from __future__ import annotations

import bz2
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import cramjam

from arrowgraph.exceptions import InputError
from arrowgraph.reading.avro.schema import Node, SchemaError, parse_schema
from arrowgraph.reading.files import open_bytes, refuse_avro_message
from arrowgraph.reading.limits import MAX_BLOCK_BYTES, MAX_HEADER_BYTES

MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_WINDOW_BYTES = 1 << 20

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Bytes = bytes | memoryview

_SNAPPY_MAX_RATIO = 22  # at best, three bytes stand for 64
_TOO_LARGE = f"it holds more than {MAX_BLOCK_BYTES >> 20} MiB, which is the limit for a block"


class Block(NamedTuple):
    """`count` records, the first of which is number `first` (from 1), at byte `offset`."""

    data: Bytes
    count: int  # type: ignore[assignment]
    first: int
    offset: int


@dataclass(frozen=True)
class AvroFile:
    path: Path
    schema_text: str
    codec: str

    @classmethod
    def open(cls, path: Path) -> AvroFile:
        """Read the header. No file stays open."""
        with _scan(path, window_bytes=1 << 14) as scanner:
            metadata, _ = _read_header(scanner, path)
        codec = metadata.get(b"avro.codec", b"null").decode(errors="replace")
        if codec not in CODECS:
            raise InputError(
                f"{path}: the Avro codec {codec[:40]!r} is not supported. "
                f"Write the file with one of: {', '.join(CODECS)}."
            )
        try:
            return cls(path, metadata[b"avro.schema"].decode(), codec)
        except (KeyError, UnicodeDecodeError):
            raise InputError(f"{path}: the Avro header is damaged: it has no schema.") from None

    def parse_schema(self) -> Node:
        try:
            return parse_schema(self.schema_text)
        except SchemaError as error:
            raise InputError(f"{self.path}: the Avro schema cannot be used: {error}.") from None

    def blocks(self) -> Iterator[Block]:
        """The blocks as stored, still compressed."""
        with _scan(self.path, _WINDOW_BYTES) as scanner:
            _, sync = _read_header(scanner, self.path)
            first = 1
            while scanner.has(1):
                offset = scanner.offset
                try:
                    count, size = scanner.long(), scanner.long()
                    if count < 0 or size < 0:
                        raise _FramingError(f"it claims {count} records in {size} bytes")
                    if size > MAX_BLOCK_BYTES:
                        raise _FramingError(
                            f"it claims {size:,} bytes, and the limit for a block is "
                            f"{MAX_BLOCK_BYTES >> 20} MiB"
                        )
                    data = scanner.take(size + _SYNC_BYTES)
                    if bytes(data[size:]) != sync:
                        raise _FramingError("it does not end in the file's sync marker")
                except _FramingError as error:
                    raise self.block_error(Block(b"", 0, first, offset), str(error)) from None
                yield Block(data[:size], count, first, offset)
                first += count

    def decompressed(self, block: Block) -> Block:
        try:
            return Block(decompress(self.codec, block.data), *block[1:])
        except CodecError as error:
            raise self.block_error(block, str(error)) from None

    def block_error(self, block: Block, cause: str, record: int | None = None) -> InputError:
        place = f"from record {block.first}" if record is None else f"record {record}"
        return InputError(
            f"{self.path}, {place} (the Avro block at byte {block.offset}): {cause}. "
            "Copy or write the file again."
        )


class _FramingError(Exception):
    pass


class _Scanner:
    """Reads a stream a window at a time, so that a false length allocates nothing."""

    def __init__(self, stream: IO[bytes], window_bytes: int) -> None:
        self._stream = stream
        self._window_bytes = window_bytes
        self._window = memoryview(b"")
        self._window_offset = 0
        self._position = 0

    @property
    def offset(self) -> int:
        return self._window_offset + self._position

    def has(self, size: int) -> bool:
        held = len(self._window) - self._position
        if held < size:
            parts: list[Bytes] = [self._window[self._position :]]
            while held < size and (part := self._stream.read(self._window_bytes)):
                parts.append(part)
                held += len(part)
            self._window_offset, self._position = self.offset, 0
            self._window = memoryview(b"".join(parts))
        return held >= size

    def take(self, size: int) -> memoryview:
        if not self.has(size):
            raise self._cut_off()
        self._position += size
        return self._window[self._position - size : self._position]

    def long(self) -> int:
        self.has(10)
        value = shift = 0
        for byte in self._window[self._position : self._position + 10]:
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                self._position += shift // 7
                return (value >> 1) ^ -(value & 1)
        raise self._cut_off() if shift < 70 else _FramingError("a length is not a valid number")

    def _cut_off(self) -> _FramingError:
        return _FramingError(
            f"the file is cut off at byte {self._window_offset + len(self._window)}"
        )


@contextmanager
def _scan(path: Path, window_bytes: int) -> Iterator[_Scanner]:
    with open_bytes(path) as stream:
        yield _Scanner(stream, window_bytes)


def _read_header(scanner: _Scanner, path: Path) -> tuple[dict[bytes, bytes], bytes]:
    if (start := bytes(scanner.take(len(MAGIC))) if scanner.has(len(MAGIC)) else b"") != MAGIC:
        refuse_avro_message(start, path)
        cause = "does not start with 'Obj'" if scanner.offset or scanner.has(1) else "is empty"
        raise InputError(f"{path} is not an Avro container file: it {cause}.")

    def item() -> bytes:
        size = scanner.long()
        if not 0 <= size <= MAX_HEADER_BYTES - scanner.offset:
            raise _FramingError(
                f"an entry claims {size:,} bytes, and the limit is {MAX_HEADER_BYTES >> 20} MiB"
            )
        return bytes(scanner.take(size))

    metadata = {}
    try:
        while count := scanner.long():
            if count < 0:
                scanner.long()  # the run's size in bytes
            for _ in range(abs(count)):
                key = item()
                metadata[key] = item()
        return metadata, bytes(scanner.take(_SYNC_BYTES))
    except _FramingError as error:
        raise InputError(
            f"{path}: the Avro header is damaged: {error}. Copy or write the file again."
        ) from None


class CodecError(Exception):
    """A block does not decompress. The reader adds the file's name and the place."""


def decompress(codec: str, data: Bytes) -> Bytes:
    try:
        return CODECS[codec](data)
    except (zlib.error, lzma.LZMAError, zstd.ZstdError, cramjam.DecompressionError, OSError) as e:
        raise CodecError(f"its {codec} data is damaged ({e})") from None


def _first_stream(decompressor: Any, data: Bytes, limit: int) -> bytes:
    plain: bytes = decompressor.decompress(data, limit + 1)
    if len(plain) > limit:
        raise CodecError(_TOO_LARGE)
    if not decompressor.eof:
        raise CodecError("its compressed data ends too early")
    return plain


def _all_streams(new_decompressor: Callable[[], Any], data: Bytes) -> bytes:
    parts, room = [], MAX_BLOCK_BYTES
    while data:
        decompressor = new_decompressor()
        parts.append(_first_stream(decompressor, data, room))
        room -= len(parts[-1])
        data = decompressor.unused_data
    return b"".join(parts)


def _deflate(data: Bytes) -> bytes:
    # Python's Avro writers leave part of zlib's checksum after the stream.
    return _first_stream(zlib.decompressobj(-zlib.MAX_WBITS), data, MAX_BLOCK_BYTES)


def _snappy(data: Bytes) -> Bytes:
    packed, checksum = data[:-4], int.from_bytes(data[-4:], "big")
    size = cramjam.snappy.decompress_raw_len(packed)
    if size > _SNAPPY_MAX_RATIO * len(packed):
        raise CodecError(f"its snappy data is damaged ({len(packed)} bytes claim to hold {size})")
    if size > MAX_BLOCK_BYTES:
        raise CodecError(_TOO_LARGE)
    plain = memoryview(cramjam.snappy.decompress_raw(packed))
    if zlib.crc32(plain) != checksum:
        raise CodecError("its checksum does not match")
    return plain


CODECS: dict[str, Callable[[Bytes], Bytes]] = {
    "null": lambda data: data,
    "deflate": _deflate,
    "snappy": _snappy,
    "bzip2": partial(_all_streams, bz2.BZ2Decompressor),
    "xz": partial(_all_streams, partial(lzma.LZMADecompressor, memlimit=MAX_BLOCK_BYTES)),
    "zstandard": partial(_all_streams, zstd.ZstdDecompressor),
}
