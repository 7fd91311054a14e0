"""The type and weight columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.reading.rows.keys import clean_keys
from arrowgraph.reading.rows.model import TypeLabel
from arrowgraph.reading.rows.rejects import Screen
from arrowgraph.reading.rows.unions import union_as_numbers
from arrowgraph.storage.feature_types import is_number
from arrowgraph.storage.meta import MAX_TYPES


def read_types(column: pa.Array, name: str, screen: Screen) -> tuple[np.ndarray, list[TypeLabel]]:
    """Each row's position in the list of this chunk's types, and that list."""
    labels = clean_keys(column, name, screen)
    if labels.type == pa.int64():
        numbers = labels.to_numpy()
        reason = f"types go from 0 to {MAX_TYPES - 1:,}, but column {name!r} has"
        screen.refuse((numbers < 0) | (numbers >= MAX_TYPES), reason, labels)
    encoded = pc.dictionary_encode(labels)
    if labels.type != pa.int64() and len(encoded.dictionary) > MAX_TYPES:
        raise InputError(
            f"{screen.origin}: column {name!r} has more than {MAX_TYPES:,} different types, which "
            "is the limit. Keep it as an ordinary column with --no-type (type=False)."
        )
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def read_weights(column: pa.Array, name: str, screen: Screen, notices: list[str]) -> np.ndarray:
    column = union_as_numbers(column)
    if not (is_number(column.type) or column.type == pa.null()):
        raise InputError(
            f"{screen.origin}: the weight column {name!r} holds {column.type}, not numbers. Keep "
            "it as an ordinary column with --no-weight (weight=False)."
        )
    floats = column.cast(pa.float64(), safe=False)
    weights = floats.to_numpy(zero_copy_only=False)
    usable = np.abs(weights) <= np.finfo(np.float32).max  # the binaries hold float32
    screen.refuse(~usable, f"a weight is a finite number, but column {name!r} has", floats)
    if (weights < 0).any():
        notices.append(
            f"Some weights in {name!r} are negative. Weighted sampling counts them as 0."
        )
    return weights
