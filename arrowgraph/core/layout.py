"""What the places of a feature tensor hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from arrowgraph.exceptions import ArgumentError
from arrowgraph.index.columns import Column
from arrowgraph.storage.computed import vocabulary


@dataclass(frozen=True)
class FeatureLayout:
    """`numbers` names each number of a row, with `v[0]`, `v[1]` for a vector. `categories` has each
    categorical feature's values, where a value's position is its code.
    """

    numbers: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    # For each width that rows may have: the places of the numbers, and those of the codes.
    _places: dict[int, tuple[list[int], list[int]]] = field(
        default_factory=dict, init=False, repr=False
    )

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """float32 `[..., len(numbers)]` and int64 `[..., len(categories)]`, from rows of this type.

        They may be as wide as the type, or padded to the widest one. A missing category is -1.
        """
        if (places := self._places.get(x.shape[-1])) is None:
            raise ArgumentError(
                f"These rows have {x.shape[-1]} numbers, but the layout is for "
                f"{' or '.join(map(str, self._places))}. Check its type and as_of."
            )
        return x[..., places[0]], x[..., places[1]].to(torch.int64)


def layout_of(columns: Sequence[Column], type: int | None) -> FeatureLayout:
    """Of these matrices side by side."""
    numbers: list[str] = []
    categories: dict[str, tuple[str, ...]] = {}
    narrow: tuple[list[int], list[int]] = [], []
    padded: tuple[list[int], list[int]] = [], []
    start = padding = 0
    for column in columns:
        if type is None and any(each.types is not None for each in column.features or ()):
            raise ArgumentError("The types differ in their features, so name one.")
        for feature in column.features_of(type):
            name, is_category = feature.column, feature.kind == "category"
            if is_category:
                while name in categories:
                    name = f"event_{name}"
                categories[name] = tuple(vocabulary(feature, column.categories))
            else:
                is_vector = feature.width > 1
                numbers += [f"{name}[{at}]" if is_vector else name for at in range(feature.width)]
            narrow[is_category].extend(range(start, start + feature.width))
            padded[is_category].extend(range(start + padding, start + padding + feature.width))
            start += feature.width
        padding += column.row_shape[0] - column.width_of(type)
    layout = FeatureLayout(tuple(numbers), categories)
    layout._places.update({start: narrow, start + padding: padded})
    return layout
