"""Letting the disk work while a conversion computes."""

import ctypes
from pathlib import Path

_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)  # only Linux has it
_WRITE = 2


def start_writeback(path: Path) -> None:
    """A hint that shortens the commit's `fsync`. It promises nothing, and does not wait."""
    if _sync_file_range is not None:
        whole = ctypes.c_int64(0), ctypes.c_int64(0)
        with path.open("rb") as file:
            _sync_file_range(file.fileno(), *whole, _WRITE)
