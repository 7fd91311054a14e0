"""Files that must last: their checksums, and getting them onto the disk."""

import ctypes
import errno
import os
import sys
from pathlib import Path

import xxhash

from arrowgraph.storage.location import Location

_BLOCK = 1 << 20
_START_WRITING = 2
# What network, FUSE and shared-folder file systems answer if they have no fsync for folders.
_UNSUPPORTED = {errno.EINVAL, errno.EBADF, errno.ENOTSUP, errno.ENOSYS, errno.EACCES, errno.EPERM}

_sync_file_range = ctypes.CDLL(None).sync_file_range if sys.platform == "linux" else None


def checksum(path: Location, size: int | None = None) -> str:
    """The XXH3-128 hash of a file, or of its first `size` bytes."""
    digest = xxhash.xxh3_128()
    left = sys.maxsize if size is None else size
    with path.open("rb") as file:
        while left and (block := file.read(min(left, _BLOCK))):
            digest.update(block)
            left -= len(block)
    return f"xxh3-128:{digest.hexdigest()}"


def sync(path: Path) -> None:
    """Make a file's bytes survive a power cut, or a folder's names where the file system can."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not (error.errno in _UNSUPPORTED and path.is_dir()):
            raise
    finally:
        os.close(descriptor)


def start_writeback(path: Path) -> None:
    """A hint that shortens the commit's `fsync`. It promises nothing, and does not wait."""
    if _sync_file_range is not None:
        whole = ctypes.c_int64(0), ctypes.c_int64(0)
        with path.open("rb") as file:
            _sync_file_range(file.fileno(), *whole, _START_WRITING)
