"""Rows of different lengths, held as values plus offsets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from arrowgraph.batching.containers import Rows, Selection, block, concat, row_counts, take
from arrowgraph.batching.tensors import CategoricalTensor, NoStackCatTensor, NoStackTensor
from arrowgraph.exceptions import ArgumentError


class Ragged(Rows):
    """Row i is `values[offsets[i]:offsets[i + 1]]`.

    `values` is any batched value: a tensor, a `Batch`, a list, another `Ragged`. `offsets` is an
    int32 or int64 tensor of `len(self) + 1` that runs from 0 to `len(values)`, which is what
    `torch.nn.EmbeddingBag(include_last_offset=True)` takes. A row shares the memory of `values`.
    """

    def __init__(self, values: Any, offsets: Tensor) -> None:
        total = next(row_counts(values), 0)
        if (
            offsets.ndim != 1
            or offsets.dtype not in (torch.int32, torch.int64)
            or offsets[:1].tolist() != [0]
            or offsets[-1] != total
            or (offsets.diff() < 0).any()
        ):
            raise ArgumentError(
                f"The offsets must be ints that rise from 0 to {total}, the number of values; "
                f"got {offsets}."
            )
        self.values = values
        self.offsets = offsets

    @property
    def lengths(self) -> Tensor:
        """`[len]`: the number of values in each row."""
        return self.offsets.diff()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        return block("Ragged", vars(self))

    def _row(self, position: int) -> Any:
        row = take(self.values, slice(*self.offsets[position : position + 2].tolist()))
        # Marked, so that rows can be collated again whatever their lengths.
        if isinstance(row, CategoricalTensor):
            return NoStackCatTensor(row, *row._arguments())
        return NoStackTensor(row) if isinstance(row, Tensor) else row

    def _take(self, selection: Selection) -> Self:
        inner, offsets = take_spans(self.offsets.cpu().numpy(), selection)
        return type(self)(
            take(self.values, inner), torch.from_numpy(offsets).to(self.offsets.device)
        )

    @classmethod
    def _concat(cls, parts: Sequence[Ragged]) -> Self:
        lengths = torch.cat([part.lengths for part in parts])
        offsets = torch.from_numpy(offsets_of(lengths.cpu().numpy())).to(lengths.device)
        return cls(concat([part.values for part in parts]), offsets)


def offsets_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def take_spans(offsets: np.ndarray, selection: Selection) -> tuple[Selection, np.ndarray]:
    """Where the values of the selected rows lie, and the offsets that they have once taken."""
    if isinstance(selection, slice):
        kept = offsets[selection.start : selection.stop + 1]
        return slice(int(kept[0]), int(kept[-1])), kept - kept[0]
    lengths = offsets[selection + 1] - offsets[selection]
    taken = offsets_of(lengths)
    return np.arange(taken[-1]) + np.repeat(offsets[selection] - taken[:-1], lengths), taken
