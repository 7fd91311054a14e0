"""What a node's neighbours are, in SQL. The compiled kernels are tested against this."""

from typing import Literal

Direction = Literal["out", "in", "both"]

_ENDS = {
    "out": [("src", "dst")],
    "in": [("dst", "src")],
    "both": [("src", "dst"), ("dst", "src")],
}


def candidates_sql(
    edges: str,
    seeds: str,
    *,
    direction: Direction = "both",
    temporal: bool = True,
    timeless: bool = False,
    removals: bool = False,
    lookback: str | None = None,
) -> str:
    """A SELECT of `seed, neighbor, eid, time, type, weight`: the edges that each seed may see.

    `edges` is a FROM expression with the columns of the `edges` view, and `seeds` one with `seed`
    (any distinct value), `node` and `before`. A seed sees its node's edges that are strictly
    earlier than `before`, at most `lookback` (an SQL expression) earlier, and not removed by then.
    A static graph shows all, and any seed sees an edge whose time is null, if there are `timeless`
    ones. In both directions, a self-loop is listed twice.
    """
    visible = []
    if temporal:
        visible.append('e."time" < s.before')
        if lookback is not None:
            visible.append(f'e."time" >= s.before::HUGEINT - ({lookback})')
        if timeless:
            visible = [f'(e."time" IS NULL OR {" AND ".join(visible)})']
        if removals:
            visible.append("(e.removed_at IS NULL OR e.removed_at > s.before)")
    return " UNION ALL ".join(
        f'SELECT s.seed, e.{far} AS neighbor, e.eid, e."time", e.type, e.weight '
        f"FROM {seeds} AS s JOIN {edges} AS e ON {' AND '.join([f'e.{near} = s.node', *visible])}"
        for near, far in _ENDS[direction]
    )


def recent_neighbors_sql(candidates: str, k: str) -> str:
    """The last `k` (an SQL expression) of each seed's `candidates_sql` rows, in event order.

    It adds the column `recency`, which is 1 for a seed's newest edge.
    """
    return (
        'SELECT *, row_number() OVER (PARTITION BY seed ORDER BY "time" DESC NULLS LAST, eid DESC)'
        f" AS recency FROM ({candidates}) QUALIFY recency <= ({k})"
    )
