"""File checksums, as meta.json records them."""

import sys

import xxhash

from arrowgraph.storage.location import Location

_BLOCK = 1 << 20


def checksum(path: Location, size: int | None = None) -> str:
    """The XXH3-128 hash of a file, or of its first `size` bytes."""
    digest = xxhash.xxh3_128()
    left = sys.maxsize if size is None else size
    with path.open("rb") as file:
        while left and (block := file.read(min(left, _BLOCK))):
            digest.update(block)
            left -= len(block)
    return f"xxh3-128:{digest.hexdigest()}"
