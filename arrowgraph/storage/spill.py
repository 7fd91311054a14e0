"""Tables parked on disk."""

from pathlib import Path

import pyarrow as pa


def spill(path: Path, table: pa.Table) -> None:
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)


def unspill(path: Path) -> pa.Table:
    """The table over a read-only map, which lasts as long as any of its buffers."""
    with pa.memory_map(str(path)) as source:
        return pa.ipc.open_file(source).read_all()
