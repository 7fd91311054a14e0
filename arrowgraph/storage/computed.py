"""Features that SQL computes from their row, and the matrices that hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import QueryError
from arrowgraph.storage.columns import Column, matrix_column
from arrowgraph.storage.expressions import database
from arrowgraph.storage.features import MISSING_CATEGORY, feature_matrix, single_array
from arrowgraph.storage.meta import Feature, Meta
from arrowgraph.storage.sql import quote_name

# A moment takes these seven places, each counted as pytorch-frame does.
_CALENDAR = (
    "[year({0}), month({0}) - 1, day({0}) - 1, isodow({0}) - 1, "
    "hour({0}), minute({0}), second({0})]"
)
CALENDAR_WIDTH = 7


class Input(NamedTuple):
    """A `name` that an expression may use: `sql` over the stored column `source`, of `type`."""

    name: str
    sql: str
    source: str
    type: str


@dataclass(frozen=True)
class Derived(Feature):
    """The expression `text`, named `column`. `values` are the categories of an ENUM.

    All that decides its numbers is among its fields, since those name its parts in the index.
    """

    text: str = ""
    inputs: tuple[Input, ...] = ()
    values: tuple[str, ...] = ()
    is_moment: bool = False
    engine: str = duckdb.__version__

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(each.source for each in self.inputs)


@dataclass(frozen=True, eq=False)
class Computed(Column):
    """A matrix with `Derived` features, or with `null` in place of a missing number."""

    null: float = 0.0
    number: str = field(default="eid", repr=False)  # read so that a constant has rows to fill

    def of_type(self, type: int | None) -> Column | None:
        features = self.features_of(type)
        sources = "type", self.number, *(name for each in features for name in sources_of(each))
        own = replace(self, sources=tuple(dict.fromkeys(sources)), features=features)
        return own if features else None

    def extract(self, rows: pa.Table | pa.RecordBatch) -> np.ndarray:
        if all(each.types is None for each in self.features or ()):
            return self._matrix(rows)
        matrix, types = np.zeros((rows.num_rows, *self.row_shape), self.dtype), rows.column("type")
        for number in types.unique().to_pylist():  # so no expression meets another type's rows
            if (own := self.of_type(number)) is not None:
                chosen = np.flatnonzero(np.asarray(types) == number)
                matrix[chosen, : own.row_shape[0]] = own.extract(
                    rows.select(own.sources).take(chosen)
                )
        return matrix

    def blank(self, type: int | None) -> np.ndarray:
        """The row of a type in which every value is missing."""
        row, start = np.zeros(self.row_shape, self.dtype), 0
        for each in self.features_of(type):
            value = MISSING_CATEGORY if each.kind == "category" else self.null
            row[start : (start := start + each.width)] = value
        return row

    def _matrix(self, rows: pa.Table | pa.RecordBatch) -> np.ndarray:
        features = self.features_of(None)
        derived = [each for each in features if isinstance(each, Derived)]
        computed = iter(
            evaluated(self.table, derived, rows.select(self.sources)) if derived else ()
        )
        columns = {
            str(place): next(computed) if isinstance(each, Derived) else rows.column(each.column)
            for place, each in enumerate(features)
        }
        named = dict(zip(columns, features, strict=True))
        plain = [Feature(name, int(name), each.kind, each.width) for name, each in named.items()]
        categories = {name: vocabulary(each, self.categories) for name, each in named.items()}
        return feature_matrix(pa.table(columns), plain, categories, self.null)


def feature_column(
    meta: Meta, table: str, features: Sequence[Feature], missing: float = 0.0
) -> Column | None:
    """As `matrix_column`, for any features."""
    features = tuple(each for each in features if each.width)
    if not features or (missing == 0 and not any(isinstance(each, Derived) for each in features)):
        return matrix_column(meta, table, features)
    stored = meta.tables[table]
    sources = [stored.number, *(name for each in features for name in sources_of(each))]
    sources += ["type"] * any(each.types is not None for each in features)
    read = tuple(dict.fromkeys(sources))
    float32 = np.dtype(np.float32)
    return Computed(table, read, float32, 0, features, stored.categories, missing, stored.number)


def sources_of(feature: Feature) -> tuple[str, ...]:
    return feature.sources if isinstance(feature, Derived) else (feature.column,)


def vocabulary(feature: Feature, categories: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """A category's values, by code. `categories` are those of its table."""
    return feature.values if isinstance(feature, Derived) else categories.get(feature.column, ())


def described(column: Column) -> list[str]:
    """What tells a column from another one in a checkpoint."""
    if not isinstance(column, Computed):
        return list(column.sources)
    texts = [getattr(each, "text", each.column) for each in column.features or ()]
    return [*texts, f"missing={column.null}"]


def values_sql(table: str, features: Sequence[Feature], source: str) -> str:
    """A SELECT of the features as `c0`, `c1` and so on. `source` has the table's raw columns."""
    inputs: dict[str, tuple[str, str]] = {}
    texts = []
    for each in features:
        if isinstance(each, Derived):
            inputs |= {own.name.casefold(): (own.sql, own.name) for own in each.inputs}
        else:
            inputs[each.column.casefold()] = f"stored.{quote_name(each.column)}", each.column
        texts.append(each.text if isinstance(each, Derived) else quote_name(each.column))
    given = ", ".join(f"{sql} AS {quote_name(name)}" for sql, name in inputs.values()) or "NULL"
    chosen, names = "\n, ".join(texts), ", ".join(f"c{place}" for place in range(len(texts)))
    return f"FROM (SELECT {chosen}\n FROM (SELECT {given} FROM {source} stored) {table}) t({names})"


def evaluated(
    table: str, features: Sequence[Derived], rows: pa.Table | pa.RecordBatch
) -> list[pa.Array]:
    """Each feature's values for these raw rows, in their order."""
    # The views give categories as dictionaries, and the files as text.
    columns = [
        each.cast(each.type.value_type) if pa.types.is_dictionary(each.type) else each
        for each in rows.columns
    ]
    results = ", ".join(
        calendar_sql(f"c{place}") if each.is_moment else f"c{place}"
        for place, each in enumerate(features)
    )
    try:
        with database.cursor() as cursor:
            cursor.register("arrowgraph_rows", pa.table(columns, names=rows.schema.names))
            query = f"SELECT {results} {values_sql(table, features, 'arrowgraph_rows')}"
            return list(map(single_array, cursor.sql(query).to_arrow_table().columns))
    except duckdb.Error as error:
        if len(features) > 1:
            for each in features:  # to name the one that fails
                evaluated(table, [each], rows)
        raise QueryError(
            f"The feature {features[0].text!r} fails on a row of {table}: {error}\nWrite "
            "try(...) around it to make such values missing. Deleted and replaced rows are "
            "computed too, until the dataset is compacted."
        ) from None


def calendar_sql(moment: str) -> str:
    return _CALENDAR.format(f"{moment}::TIMESTAMP")
