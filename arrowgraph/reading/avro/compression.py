"""The six codecs of the Avro specification, each stopped at the block size limit."""

import bz2
import lzma
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import cramjam

from arrowgraph.reading.avro.limits import MAX_BLOCK_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Bytes = bytes | memoryview

_SNAPPY_MAX_RATIO = 22  # at best, three bytes stand for 64
_TOO_LARGE = f"it holds more than {MAX_BLOCK_BYTES >> 20} MiB, which is the limit for a block"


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
