"""Events in buckets of a coarser time unit."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import torch

from arrowgraph.core.raw import KINDS, checked_fields
from arrowgraph.exceptions import ArgumentError, InvalidDiscretizationError
from arrowgraph.index.store import query_errors
from arrowgraph.storage.connection import Database
from arrowgraph.timedelta import TimeDeltaDG, as_time_delta

if TYPE_CHECKING:
    from arrowgraph.core.data import DGData


def discretized(data: DGData, unit: TimeDeltaDG, reduce_op: str) -> dict[str, Any]:
    """The data's fields with just the first event of each pair or node in each bucket."""
    scale = Fraction(as_time_delta(data.time_delta).nanoseconds, unit.nanoseconds)
    if scale > 1:
        raise InvalidDiscretizationError(
            f"Cannot discretize {data.time_delta} to {unit}, which is finer."
        )
    if reduce_op != "first":
        raise ArgumentError(f"reduce_op must be 'first', not {reduce_op!r}.")
    fields: dict[str, Any] = checked_fields(data)
    static, times = ("static_node_x", "node_type"), []
    kept = fields | {name: fields[name].clone() for name in static if fields[name] is not None}
    # In 128 bits, so that nothing is rounded; `//` alone would round negative times up.
    scaled = f'("time"::HUGEINT * {scale.numerator})'
    bucket = (
        f"({scaled} // {scale.denominator} - ({scaled} % {scale.denominator} < 0)::INT)::BIGINT"
    )
    with query_errors(), Database() as database, database.cursor() as cursor:
        for mask_name, *row_names in KINDS:
            if (mask := fields[mask_name]) is None:
                continue
            ids = fields[row_names[0]].reshape(len(mask), -1).numpy()
            events = {
                "place": torch.arange(len(mask)).numpy(),
                "time": fields["time"][mask].numpy(),
            }
            cursor.register("events", pa.table(events | {"a": ids[:, 0], "b": ids[:, -1]}))
            firsts = cursor.sql(
                f"SELECT min(place) AS place, {bucket} AS bucket FROM events "
                "GROUP BY bucket, a, b ORDER BY 1"
            ).fetchnumpy()
            rows = torch.tensor(firsts["place"])
            times.append(torch.tensor(firsts["bucket"]))
            kept[mask_name] = torch.arange(-len(rows), 0) + sum(map(len, times))
            kept |= {name: fields[name][rows] for name in row_names if fields[name] is not None}
    return kept | {"time": torch.cat(times)}
