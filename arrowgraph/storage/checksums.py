"""File checksums, as meta.json records them."""

from pathlib import Path

import xxhash

_BLOCK = 1 << 20


def checksum(path: Path, size: int | None = None) -> str:
    """The XXH3-128 hash of a file, or of its first `size` bytes."""
    digest = xxhash.xxh3_128()
    left = path.stat().st_size if size is None else size
    with path.open("rb", buffering=0) as file:
        while left and (block := file.read(min(left, _BLOCK))):
            digest.update(block)
            left -= len(block)
    return f"xxh3-128:{digest.hexdigest()}"
