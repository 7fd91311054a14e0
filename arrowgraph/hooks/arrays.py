"""Between a batch's tensors, on whatever device, and the arrays that hooks compute with."""

import numpy as np
import torch
from torch import Tensor

from arrowgraph.core import DGBatch


def as_array(tensor: Tensor | None) -> np.ndarray:
    """A view where that is possible. A field that the batch lacks reads as no ids."""
    return np.empty(0, np.int32) if tensor is None else tensor.numpy(force=True)


def as_tensor(array: np.ndarray, batch: DGBatch) -> Tensor:
    """`array` on the device of the batch's edges."""
    tensor = torch.from_numpy(array)
    return tensor if batch.edge_src.is_cpu else tensor.to(batch.edge_src.device)


def distinct(*arrays: np.ndarray) -> np.ndarray:
    """The values of all arrays, once each and ascending. Several times faster than np.unique."""
    values = np.concatenate(arrays, axis=None)
    values.sort()
    first = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return values[first]
