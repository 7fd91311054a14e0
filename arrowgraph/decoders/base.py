"""The contract of a decoder, and the one kind of feature that is no plain array."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from arrowgraph.exceptions import ArgumentError

Feature = np.ndarray | str | bytes | tuple[np.ndarray, np.ndarray] | None
Record = tuple[int, int, int, float, int | None, int | None, list[Feature]]

MAX_FEATURES = 4096  # of one node or edge; each is a column

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class Decoder(ABC):
    """Turns one record of a source into any number of nodes and edges.

    `node_feature_names` and `edge_feature_names` name the features' columns, by position. Set them
    on the class or on an instance. A feature without a name is `feature_<position>`.

    `parallel = True` says that no record's result depends on an earlier one, so that several
    processes may share the work. It is not inherited, as a subclass may add state.
    """

    node_feature_names: Sequence[str | None] = ()
    edge_feature_names: Sequence[str | None] = ()

    parallel: bool = False

    convert_map: Mapping[str, type] = {
        "float_feature": np.float32,
        "double_feature": np.float64,
        **{
            f"{name}_feature": np.dtype(name).type
            for name in ("float16", "float32", "float64", *_INTEGERS)
        },
    }

    @abstractmethod
    def decode(self, line: Any) -> Iterator[Record]:
        """Yield `(src, dst, type, weight, created_at, removed_at, features)` for each.

        `line` is a dict for a record of an Avro file or a table, and a str for a line of text.
        `dst = -1` makes `src` a node. Ids lie in 0..2^63-1, and types start at 0. A time is an
        integer, or None or 0 for none: an edge then takes the time of the latest node of the same
        call. `removed_at = -1` means never.

        A feature is None, a NumPy array of numbers, a str, a `(coordinates, values)` pair of
        arrays shaped `[n]` or `[n, d]` and `[n]`, or a `VersionedFeature`. It is copied as it is
        yielded.
        """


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
