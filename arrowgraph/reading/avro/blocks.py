"""Runs the kernel on blocks of one schema, and puts its faults into words."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.avro import program as op
from arrowgraph.reading.avro.columns import ColumnError, Columns, slot_size
from arrowgraph.reading.avro.container import AvroFile, Block
from arrowgraph.reading.avro.schema import Node, columns_of
from arrowgraph.reading.limits import (
    MAX_COLUMN_BYTES,
    MAX_EMPTY_VALUES,
    MAX_VALUE_DEPTH,
)

_ALIGNMENT = 64
_HEADROOM = 1.15
_FAULTS = {
    op.PAST_END: "{field} runs past the end of the block",
    op.BAD_NUMBER: "{field} holds a number of more than 64 bits",
    op.OUT_OF_RANGE: "{field} holds {what} {value}, outside {low}..{high}",
    op.BAD_LENGTH: "{field} claims a length of {value}, which cannot be right",
    op.BAD_TEXT: "{field} is not valid UTF-8",
    op.TOO_DEEP: f"{{field}} nests more than {MAX_VALUE_DEPTH} deep, which is the limit",
    op.TOO_MANY_EMPTY: f"{{field}} has over {MAX_EMPTY_VALUES:,} empty values, which is the limit",
    op.LEFT_OVER: "{value} bytes are left after its last record",
}


class BlockDecoder:
    """Decodes decompressed blocks. Several threads may use one at a time."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.row_bytes = slot_size(root)
        self._program = op.Program(root)
        # Each output's bytes for a byte of input, as last seen: a guess that saves a second run.
        self._growth = np.zeros(len(self._program.reserved))

    def check(self, file: AvroFile, blocks: Sequence[Block]) -> None:
        """Raise unless the blocks hold exactly their records, well formed and within the limits."""
        self._run(file, blocks, _join(blocks), np.zeros_like(self._program.reserved))

    def tables(
        self, file: AvroFile, blocks: Sequence[Block], only: Collection[str] | None = None
    ) -> Iterator[pa.Table]:
        """The blocks' records: in one table, unless that would be over the size limit."""
        count = sum(block.count for block in blocks)
        columns = self._columns(file, blocks)
        try:
            if columns is None or columns.size(self.root, count) > MAX_COLUMN_BYTES:
                raise ColumnError(
                    f"it takes over {MAX_COLUMN_BYTES >> 20} MiB in columns, which is the limit"
                )
            nodes = columns_of(self.root)
            nodes = [node for node in nodes if only is None or node.name in only] or nodes
            table = pa.table({node.name: columns.array(node, count) for node in nodes})
        except ColumnError as error:
            if len(blocks) == 1:
                raise file.block_error(blocks[0], str(error)) from None
        else:
            yield table
            return
        del columns
        yield from self.tables(file, blocks[: len(blocks) // 2], only)
        yield from self.tables(file, blocks[len(blocks) // 2 :], only)

    def _columns(self, file: AvroFile, blocks: Sequence[Block]) -> Columns | None:
        """None if they would be too large."""
        data = _join(blocks)
        room = (self._growth * (len(data) * _HEADROOM)).astype(np.int64) + _ALIGNMENT
        if room.sum() > MAX_COLUMN_BYTES:
            room[:] = 0
        arena, starts, sizes = self._run(file, blocks, data, room)
        if sizes.sum() > MAX_COLUMN_BYTES:
            return None
        if (sizes > room).any():
            arena, starts, sizes = self._run(file, blocks, data, sizes)
        self._growth = (sizes - self._program.reserved) / max(len(data), 1)
        outputs = [arena[start : start + size] for start, size in zip(starts, sizes, strict=True)]
        return Columns(self._program, outputs, file.schema_text)

    def _run(
        self, file: AvroFile, blocks: Sequence[Block], data: np.ndarray, room: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The arena, and each output's start and full size, which may exceed its `room`."""
        from arrowgraph.reading.avro.kernel import decode_blocks

        program = self._program
        for block in blocks:
            if block.count * program.empty_values > MAX_EMPTY_VALUES:
                raise file.block_error(block, _FAULTS[op.TOO_MANY_EMPTY].format(field="it"))
            if block.count > len(block.data) and not program.empty_values:
                cause = f"it claims {block.count:,} records in {len(block.data):,} bytes"
                raise file.block_error(block, cause)
        padded = -(-room // _ALIGNMENT) * _ALIGNMENT
        starts = np.cumsum(padded) - padded
        # Arrow's allocator reuses freed memory, where NumPy's would fault in fresh pages.
        arena = np.frombuffer(pa.allocate_buffer(int(padded.sum())), np.uint8)
        cursors, limits = starts + program.reserved, starts + room
        limits[-2:] = 0
        ends = np.cumsum([len(block.data) for block in blocks], dtype=np.int64)
        counts = np.array([block.count for block in blocks], np.int64)
        status, index, record, pc, value = decode_blocks(
            data, ends, counts, program.code, arena, cursors, limits
        )
        if status != op.DONE:
            raise self._fault(file, blocks[index], status, record, pc, value)
        cursors[-2:] = starts[-2:]
        return arena, starts, cursors - starts

    def _fault(
        self, file: AvroFile, block: Block, status: int, record: int, pc: int, value: int
    ) -> InputError:
        kind, _, low, high, _ = self._program.code[pc]
        cause = _FAULTS[status].format(
            field=f"the field {self._program.paths[pc]!r}",
            what="the union branch" if kind == op.UNION else "the value",
            value=value,
            low=low,
            high=high,
        )
        return file.block_error(
            block, cause, None if status == op.LEFT_OVER else block.first + record
        )


def _join(blocks: Sequence[Block]) -> np.ndarray:
    return np.frombuffer(b"".join(block.data for block in blocks), np.uint8)
