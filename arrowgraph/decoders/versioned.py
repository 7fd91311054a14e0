"""A dense feature whose value changes over time."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from arrowgraph.exceptions import ArgumentError


class VersionedFeature(np.ndarray):
    """`VersionedFeature([(created_at, values), ...])`, where all `values` share one dtype.

    Each version holds from its time until the next one's, and lengths may differ. The object is
    the feature's read-only bytes in DeepGNN's layout, so a `BinaryWriter` takes it like any array.
    `versions` has the pairs in time order, and is empty on an array derived from this one.
    """

    versions: tuple[tuple[int, np.ndarray], ...] = ()

    def __new__(cls, versions: Iterable[tuple[int, np.ndarray]]) -> VersionedFeature:
        pairs = [(time, np.array(values).ravel()) for time, values in versions]
        dtypes = {values.dtype for _, values in pairs}
        if len(dtypes) != 1:
            raise ArgumentError(
                "A versioned feature needs at least one version, and one dtype for all; got "
                f"{sorted(map(str, dtypes))}."
            )
        offsets_at = 12 + 16 * len(pairs)
        try:
            pairs.sort(key=lambda pair: pair[0])
            offsets = accumulate((values.nbytes for _, values in pairs), initial=offsets_at)
            times = [time for time, _ in pairs]
            header = struct.pack(f"<i{2 * len(pairs) + 1}q", len(pairs), *times, *offsets)
        except (struct.error, TypeError):
            raise ArgumentError("The time of a version must be a 64-bit integer.") from None
        payload = b"".join([header, *(values.tobytes() for _, values in pairs), bytes(8)])
        feature = np.frombuffer(payload, np.uint8).view(cls)
        feature.versions = tuple(pairs)
        return feature

    def __reduce__(self) -> Any:
        return (VersionedFeature, (self.versions,)) if self.versions else super().__reduce__()

    def __deepcopy__(self, memo: Any) -> Any:
        return VersionedFeature(self.versions) if self.versions else super().__deepcopy__(memo)

    def __copy__(self) -> Any:
        return self.__deepcopy__({})
