"""Which columns are features and labels, and how they become arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import xxhash

from arrowgraph.storage.features import (
    category_codes,
    feature_matrix,
    feature_width,
    features_by_type,
    features_named,
    single_array,
)
from arrowgraph.storage.meta import Feature, Meta


@dataclass(frozen=True, eq=False)
class Column:
    """An array with one row for each row of `table`, made from its columns `sources`.

    With `features` it is their float32 matrix. Otherwise it is the one source as `dtype`, with
    `missing` for a null.
    """

    table: str
    sources: tuple[str, ...]
    dtype: np.dtype
    missing: float = -1
    features: tuple[Feature, ...] | None = None
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)

    @cached_property
    def name(self) -> str:
        """Equal for columns that hold the same, and fit for a file name."""
        return f"{self.table}-{xxhash.xxh3_64_hexdigest(repr(self).encode())}"

    @cached_property
    def row_shape(self) -> tuple[int, ...]:
        return () if self.features is None else (feature_width(self.features),)

    @cached_property
    def _by_type(self) -> dict[int | None, tuple[tuple[Feature, ...], int]]:
        return {
            number: (tuple(replace(each, types=None) for each in own), sum(f.width for f in own))
            for number, own in features_by_type(self.features or ()).items()
        }

    def features_of(self, type: int | None) -> tuple[Feature, ...]:
        """One type's, in order and as if they were for all; with None, those that all share."""
        return self._by_type.get(type, self._by_type[None])[0]

    def width_of(self, type: int | None) -> int:
        """The numbers in a row of one type or, with None, of the widest."""
        if type is None:
            return self.row_shape[0]
        return self._by_type.get(type, self._by_type[None])[1]

    def of_type(self, type: int | None) -> Column | None:
        """The matrix for the rows of one type, at its own width; None if it has no features."""
        features = self.features_of(type)
        sources = tuple(dict.fromkeys(["type", *(each.column for each in features)]))
        return replace(self, sources=sources, features=features) if features else None

    def empty(self) -> np.ndarray:
        return np.empty((0, *self.row_shape), self.dtype)

    def extract(self, rows: pa.Table | pa.RecordBatch) -> np.ndarray:
        """The array for `rows`. It may be read-only and share their memory."""
        if self.features is not None:
            return feature_matrix(rows, self.features, self.categories)
        values = single_array(rows.column(self.sources[0]))
        if self.sources[0] in self.categories:
            values = category_codes(values, self.categories[self.sources[0]])
        values = values.cast(pa.from_numpy_dtype(self.dtype), safe=self.dtype.kind != "f")
        return (values.fill_null(self.missing) if values.null_count else values).to_numpy()


def matrix_column(meta: Meta, table: str, features: Sequence[Feature]) -> Column | None:
    """The features side by side; None if none of them goes into a tensor."""
    features = tuple(feature for feature in features if feature.width)
    if not features:
        return None
    sources = [feature.column for feature in features]
    if any(feature.types is not None for feature in features):
        sources.append("type")
    categories = meta.tables[table].categories
    return Column(
        table, tuple(dict.fromkeys(sources)), np.dtype(np.float32), 0, features, categories
    )


def value_column(meta: Meta, table: str, name: str) -> Column | None:
    """One column: int64 for integers, booleans, timestamps and category codes (missing: -1),
    float32 for other numbers (missing: NaN), and a matrix for lists.
    """
    stored = meta.tables[table]
    place = stored.schema.get_field_index(name)
    if place >= 0 and pa.types.is_timestamp(stored.schema.field(place).type):
        return Column(table, (name,), np.dtype(np.int64))
    features = features_named(stored, [name])
    arrow_type = stored.schema.field(name).type
    if name in stored.categories:
        return Column(table, (name,), np.dtype(np.int64), categories=stored.categories)
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return Column(table, (name,), np.dtype(np.int64))
    if pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
        return Column(table, (name,), np.dtype(np.float32), missing=float("nan"))
    return matrix_column(meta, table, features)


def label_column(meta: Meta, table: str, labels: Sequence[Feature]) -> Column | None:
    """One label as `value_column` gives it, several as a matrix."""
    names = {label.column for label in labels}
    if len(names) == 1:
        return value_column(meta, table, names.pop())
    return matrix_column(meta, table, labels)


def as_names(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
