"""Making blocks in worker processes, and bringing their batches back.

torch would share each tensor through a file descriptor of its own, and a batch may have hundreds.
So a block's tensors travel in one piece of shared memory, from which each batch copies its own.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import DataLoader, Dataset

from arrowgraph.core import DGBatch
from arrowgraph.data.blocks import Pass, make_block
from arrowgraph.data.pipeline import HookCall, run_calls

WORKER_OPTIONS = (
    *("num_workers", "timeout", "worker_init_fn", "multiprocessing_context", "prefetch_factor"),
)


def made_in_workers(
    batches: Pass,
    blocks: Iterable[range | PackedBlock],
    calls: Sequence[HookCall],
    seed: int,
    options: Mapping[str, Any],
) -> Generator[tuple[int, DGBatch], None, None]:
    """Each batch after `calls`, with its number. `options` are torch's `WORKER_OPTIONS`.

    A block is the numbers of batches to make, or batches that were begun here.
    """
    workers = DataLoader(
        _Blocks(batches, calls),
        batch_size=None,
        sampler=blocks,
        collate_fn=_unchanged,
        generator=torch.Generator().manual_seed(seed),  # not the global one
        **options,
    )
    for block in workers:
        yield from enumerate(block, block.first)


class PackedBlock:
    """The batches that could be made, and the error that ended them early, if any."""

    def __init__(self, first: int, batches: Iterable[DGBatch]) -> None:
        self.first = first
        self._pickles: list[tuple[bytes, int]] = []  # each with its number of buffers
        self._error: ExceptionWrapper | None = None
        buffers: list[np.ndarray] = []
        try:
            for batch in batches:
                file, own = io.BytesIO(), []  # type: ignore[var-annotated]
                _TensorPickler(file, protocol=5, buffer_callback=own.append).dump(batch)
                buffers += [np.frombuffer(each.raw(), np.uint8) for each in own]
                self._pickles.append((file.getvalue(), len(own)))
        except Exception:
            self._error = ExceptionWrapper(where="in a loader's worker process")
        self._bounds = [0, *accumulate(map(len, buffers))]
        # As torch's own collation does it: `share_memory_()` would first copy a private buffer.
        storage = torch.UntypedStorage._new_shared(self._bounds[-1] + 1)  # noqa: SLF001
        self._memory = torch.empty(0, dtype=torch.uint8).set_(storage)
        np.concatenate([*buffers, np.zeros(1, np.uint8)], out=self._memory.numpy())

    def __iter__(self) -> Iterator[DGBatch]:
        memory, bounds, used = self._memory.numpy(), self._bounds, 0
        for pickled, size in self._pickles:
            buffers = [
                memory[bounds[at] : bounds[at + 1]].copy() for at in range(used, used + size)
            ]
            used += size
            yield pickle.loads(pickled, buffers=buffers)
        if self._error is not None:
            self._error.reraise()


class _Blocks(Dataset[PackedBlock]):
    def __init__(self, batches: Pass, calls: Sequence[HookCall]) -> None:
        self._batches = batches
        self._calls = calls

    def __getitem__(self, block: range | PackedBlock) -> PackedBlock:
        if isinstance(block, range):
            made = make_block(self._batches, block, self._calls)
            return PackedBlock(block.start, (batch for _, batch in made))
        begun = enumerate(block, block.first)
        done = (run_calls(self._calls, self._batches.view(at), batch) for at, batch in begun)
        return PackedBlock(block.first, done)


class _TensorPickler(pickle.Pickler):
    """Pickles a plain tensor as its array, whose bytes stay out of band."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is DGBatch:  # its own pickling would copy each slice first
            return object.__new__, (DGBatch,), vars(value)
        if type(value) is not torch.Tensor or vars(value):
            return NotImplemented
        try:
            return torch.from_numpy, (value.numpy(),)
        except (TypeError, RuntimeError):  # sparse, with a gradient, or of a dtype that NumPy lacks
            return NotImplemented


def _unchanged(block: Any) -> Any:
    return block
