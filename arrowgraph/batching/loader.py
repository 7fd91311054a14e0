"""Torch's loader, with our collation."""

from typing import Any

import torch.utils.data

from arrowgraph.batching.collation import collate
from arrowgraph.exceptions import ArgumentTypeError


class DataLoader(torch.utils.data.DataLoader[Any]):
    """`torch.utils.data.DataLoader` with `collate` as its `collate_fn`."""

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, shuffle: bool = False, **kwargs: Any
    ) -> None:
        if "collate_fn" in kwargs:
            raise ArgumentTypeError(
                "This DataLoader always uses collate. To change how a field is batched, give its "
                "class a collate_<field> method; for a collate_fn, use torch's DataLoader."
            )
        if batch_size is not None:  # None is torch's way to turn batching off
            kwargs["collate_fn"] = collate
        super().__init__(dataset, batch_size, shuffle, **kwargs)
