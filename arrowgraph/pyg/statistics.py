"""A node type's columns, summed up to a time by DuckDB, under pytorch-frame's names."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from arrowgraph.index.columns import NODES, Column
from arrowgraph.index.store import Store
from arrowgraph.storage.computed import Derived, values_sql, vocabulary
from arrowgraph.storage.features import category_codes, single_array
from arrowgraph.storage.meta import Feature

Kind = Literal["numerical", "categorical", "timestamp", "embedding"]

# An exact quantile holds its column in memory. Beyond this many values it is estimated.
_MOST_EXACT = 20_000_000


@dataclass(frozen=True)
class Summary:
    """For a category, `ranks` has each code's place by frequency or -1, and a last -1."""

    stats: dict[str, Any]
    ranks: Tensor = field(default_factory=lambda: torch.empty(0))


def kind_of(feature: Feature) -> Kind:
    if feature.kind == "category":
        return "categorical"
    if isinstance(feature, Derived) and feature.is_moment:
        return "timestamp"
    return "embedding" if feature.width > 1 else "numerical"


def summarize(store: Store, column: Column, type: int, last: int) -> list[Summary]:
    """For each of the type's features, over its rows up to and with the time `last`."""
    meta, table, features = store.meta, column.table, column.features_of(type)
    rows = f"FROM {store.table_sql(table)} WHERE type = {type}"
    if table != NODES:
        rows += f' AND "time" <= {last}'
    elif meta.has_created_at:
        rows += f" AND coalesce(created_at <= {last}, true)"
    count = meta.node_counts[type] if table == NODES else meta.tables[table].rows
    exact = count * len(features) <= _MOST_EXACT
    ordered = [each for each in features if kind_of(each) in ("numerical", "timestamp")]
    found: dict[Feature, list[Any]] = {}
    if ordered:
        inputs, outputs = [], []
        for place, each in enumerate(ordered):
            name = f"c{place}"
            if kind_of(each) == "timestamp":
                inputs.append(f"floor(epoch({name}::TIMESTAMP)) AS {name}")
                # Of two in the middle, the later one.
                middle = f"-{'quantile_disc' if exact else 'approx_quantile'}(-{name}, 0.5)"
            else:
                # A list of one number is that number.
                inputs.append(f"unnest([{name}], recursive := true)::DOUBLE AS {name}")
                quartiles = "quantile_cont" if exact else "approx_quantile"
                middle = f"{quartiles}({name}, [0.25, 0.5, 0.75])"
            outputs.append(f"(min({name}), max({name}), avg({name}), stddev_pop({name}), {middle})")
        values = f"SELECT {', '.join(inputs)} {values_sql(table, ordered, f'({rows})')}"
        finite = (
            f"SELECT CASE WHEN isfinite(COLUMNS(*)) THEN COLUMNS(*) END AS '\\0' FROM ({values})"
        )
        with store.session() as cursor:
            [row] = cursor.sql(f"SELECT {', '.join(outputs)} FROM ({finite})").fetchall()
        found = dict(zip(ordered, row, strict=True))

    def summary(feature: Feature) -> Summary:
        if (kind := kind_of(feature)) == "categorical":
            return _counted(store, column, feature, f"({rows})")
        if kind == "embedding":
            return Summary({"EMB_DIM": feature.width})
        return Summary((_of_moments if kind == "timestamp" else _of_numbers)(*found[feature]))

    return list(map(summary, features))


def _of_numbers(low: Any, high: Any, mean: Any, deviation: Any, middle: Any) -> dict[str, Any]:
    if low is None:  # no value yet; later ones then pass unscaled
        return {"MEAN": 0.0, "STD": 1.0, "QUANTILES": [0.0] * 5}
    return {"MEAN": mean, "STD": deviation, "QUANTILES": [low, *middle, high]}


def _of_moments(first: Any, last: Any, _mean: Any, _deviation: Any, middle: Any) -> dict[str, Any]:
    moments = [
        datetime(1970, 1, 1) + timedelta(seconds=each or 0) for each in (first, last, middle)
    ]
    oldest, newest, median = (
        torch.tensor([m.year, m.month - 1, m.day - 1, m.weekday(), m.hour, m.minute, m.second])
        for m in moments
    )
    years = [moments[0].year, moments[1].year]
    return {
        "YEAR_RANGE": years,
        "OLDEST_TIME": oldest,
        "NEWEST_TIME": newest,
        "MEDIAN_TIME": median,
    }


def _counted(store: Store, column: Column, feature: Feature, rows: str) -> Summary:
    values = vocabulary(feature, column.categories)
    found = store.query(
        f"SELECT c0, count(*) {values_sql(column.table, [feature], rows)} GROUP BY 1"
    )
    counts = np.zeros(len(values) + 1, np.int64)
    np.add.at(
        counts, category_codes(single_array(found[0]), values).to_numpy(), found[1].to_numpy()
    )
    order = np.argsort(-counts[:-1], kind="stable")[: np.count_nonzero(counts[:-1])]
    ranks = np.full(len(counts), -1)
    ranks[order] = np.arange(len(order))
    stats = {"COUNT": ([values[code] for code in order], counts[order].tolist())}
    return Summary(stats, torch.from_numpy(ranks))
