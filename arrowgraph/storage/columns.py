"""Which columns are features and labels, and how they become arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import xxhash

from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.features import (
    category_codes,
    feature_matrix,
    feature_width,
    features_named,
    single_array,
)
from arrowgraph.storage.meta import Feature, Meta, TableMeta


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


def inputs_and_labels(
    table: TableMeta, features: str | Sequence[str] | None, label: str | Sequence[str] | None
) -> tuple[tuple[Feature, ...], tuple[Feature, ...]]:
    """The stored features and labels, unless others are named. A label is never a feature."""
    labels = table.labels if label is None else features_named(table, as_names(label))
    label_names = {each.column for each in labels}
    if features is None:
        inputs = tuple(each for each in table.features if each.column not in label_names)
    else:
        inputs = features_named(table, as_names(features))
        if label is None:
            named = set(as_names(features))
            labels = tuple(each for each in labels if each.column not in named)
        elif leaked := label_names.intersection(as_names(features)):
            raise ArgumentError(
                f"{min(leaked)!r} is both the label and a feature, so a model would be shown its "
                "answer. Take it out of features=."
            )
    return inputs, labels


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
