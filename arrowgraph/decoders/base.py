"""The contract of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Feature = np.ndarray | str | bytes | tuple[np.ndarray, np.ndarray] | None
Record = tuple[int, int, int, float, int | None, int | None, list[Feature]]

MAX_FEATURES = 4096  # of one node or edge; each is a column

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class Decoder(ABC):
    """Turns one record of a source into any number of nodes and edges.

    `node_feature_names` and `edge_feature_names` name the features' columns, by position. Set them
    on the class or on an instance. A feature without a name is `feature_<position>`.
    """

    node_feature_names: Sequence[str | None] = ()
    edge_feature_names: Sequence[str | None] = ()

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
