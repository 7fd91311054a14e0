"""Tables that wait for a later stage: in memory while there is room, and then on disk."""

from __future__ import annotations

import threading
import uuid
from pathlib import Path

import pyarrow as pa

_counting = threading.Lock()


class Scratch:
    """A temporary folder, and `room` bytes of memory. With no room, any process may use it."""

    def __init__(self, folder: Path, room: int = 0) -> None:
        self.folder, self._room = folder, room

    def new_path(self, suffix: str = "") -> Path:
        return self.folder / f"{uuid.uuid4().hex}{suffix}"

    def put(self, table: pa.Table) -> Spill:
        size = table.get_total_buffer_size() + 1024 * table.num_columns  # Arrow's own objects
        if self._reserve(size):
            return Spill(self, table, size)
        path = self.new_path(".arrow")
        with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        return Spill(self, path, 0)

    def _reserve(self, size: int) -> bool:
        with _counting:
            fits = size < self._room
            self._room -= size * fits
        return fits


class Spill:
    """One table in a `Scratch`."""

    def __init__(self, scratch: Scratch, place: pa.Table | Path, reserved: int) -> None:
        self._scratch, self._place, self._reserved = scratch, place, reserved

    def read(self) -> pa.Table:
        """From disk, the table lies over a read-only map that lasts as long as its buffers."""
        if not isinstance(self._place, Path):
            return self._place
        with pa.memory_map(str(self._place)) as source:
            return pa.ipc.open_file(source).read_all()

    def discard(self) -> None:
        if isinstance(self._place, Path):
            self._place.unlink()
        del self._place
        self._scratch._reserve(-self._reserved)
