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
    bound: str = "s.before",
) -> str:
    """A SELECT of `seed, neighbor, eid, time, type, weight`: the edges that each seed may see.

    `edges` is a FROM expression with the columns of the `edges` view, and `seeds` one with `seed`
    (any distinct value), `node` and `before`. A seed sees its node's edges that are strictly
    earlier than `before`, at most `lookback` (an SQL expression) earlier, and not removed by then.
    A static graph shows all, and any seed sees an edge whose time is null, if there are `timeless`
    ones. In both directions, a self-loop is listed twice. `bound` takes the place of `before` as
    the limit on an edge's own time.
    """
    visible = []
    if temporal:
        visible.append(f'e."time" < {bound}')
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


def by_channel_sql(outgoing: str, incoming: str, pooled: bool, by_node_types: bool) -> str:
    """The rows of `candidates_sql` for each direction, each with its `channel`.

    The table `channels` has `type`, `src_type`, `dst_type`, `incoming` and `channel`; an edge that
    it does not list is left out. The edge's type counts unless `pooled`, and the types of its nodes
    only `by_node_types`.
    """
    selects = []
    for candidates, is_incoming in ((outgoing, False), (incoming, True)):
        joins, matches = "", [f"c.incoming = {is_incoming}", *["c.type = e.type"] * (not pooled)]
        if by_node_types:
            joins = "JOIN seeds USING (seed) JOIN nodes AS near ON near.id = seeds.node "
            joins += "JOIN nodes AS far ON far.id = e.neighbor"
            src, dst = ("far", "near") if is_incoming else ("near", "far")
            matches += [f"c.src_type = {src}.type", f"c.dst_type = {dst}.type"]
        selects.append(
            f"SELECT e.*, c.channel FROM ({candidates}) AS e {joins} "
            f"JOIN channels AS c ON {' AND '.join(matches)}"
        )
    return " UNION ALL ".join(selects)


def recent_neighbors_sql(candidates: str, k: str) -> str:
    """The last `k` (an SQL expression) of each seed's `candidates_sql` rows, in event order.

    It adds the column `recency`, which is 1 for a seed's newest edge.
    """
    return (
        'SELECT *, row_number() OVER (PARTITION BY seed ORDER BY "time" DESC NULLS LAST, eid DESC)'
        f" AS recency FROM ({candidates}) QUALIFY recency <= ({k})"
    )
