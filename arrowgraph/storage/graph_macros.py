"""The table macros that walk the graph: `k_hop`, `reach`, `components` and `pagerank`.

Each is one recursive query, which reads its arguments as `macros` says.

DuckDB would keep the edges in a hash table from round to round, and that cannot spill. So each
round filters them by something of its own, and they stream past a hash table of nodes.
"""

from arrowgraph.storage import macro_arguments as arguments
from arrowgraph.storage.macro_arguments import NODES, OF_TYPE, SEED, deferred
from arrowgraph.storage.meta import Meta

_FILTERS = "type := NULL, before := NULL"
_NODE = 'n.id, n."key", n.type, n.type_name'
_IS_FILTERED = "(SELECT _edge_types IS NOT NULL OR _before IS NOT NULL FROM _given)"
_RANKS_SETTLE_AT = 1e-8  # the sum of one round's changes


def graph_macros(meta: Meta) -> dict[str, str]:
    """Each one's signature and body."""
    before = "arrowgraph_ticks(before, true) AS _before"
    filters = f"{arguments.edge_types(meta)} AS _edge_types", before
    seed = *arguments.of_seed(meta), before
    options = "type := NULL, direction := '{}', node_type := NULL, before := NULL"
    hops = f"{arguments.whole_number('hops', 0)} AS _hops"
    span = "arrowgraph_ticks(start, true) AS _start", 'arrowgraph_ticks("end", true) AS _end'
    ranking = (
        f"{arguments.direction()} AS _direction",
        f"{arguments.share('damping')} AS _damping",
        "weighted::BOOLEAN AS _weighted",
    )
    how = "direction := 'out', damping := 0.85, weighted := false"
    return {
        **deferred("k_hop", f"node, hops, {options.format('both')}", [*seed, hops], _k_hop(meta)),
        **deferred(
            "reach", f'node, start, "end", {options.format("out")}', [*seed, *span], _reach(meta)
        ),
        **deferred("components", _FILTERS, filters, _components(meta)),
        **deferred("pagerank", f"{_FILTERS}, {how}", [*filters, *ranking], _pagerank(meta)),
    }


def _edges(meta: Meta) -> str:
    """The chosen types' edges, as `recent_neighbors` sees them at `_before`, if that is given."""
    seen, before = [OF_TYPE], "(SELECT _before FROM _given)"
    if meta.temporal:
        seen.append(f'coalesce(e."time" < {before}, true)')
    if "removed_at" in meta.tables["edges"].schema.names:
        seen.append(f"coalesce(e.removed_at > {before}, true)")
    if meta.has_created_at:
        later = f"(SELECT n.id FROM nodes n WHERE n.created_at >= {before})"
        seen.append(f"e.src NOT IN {later} AND e.dst NOT IN {later}")
    # As several conditions, they would make the planner expect fewer edges than nodes.
    return f"""(SELECT e.src, e.dst, e.weight, e."time" FROM edges e
            WHERE if({" AND ".join(seen)}, true, false)) e"""


def _steps(meta: Meta, *columns: str) -> str:
    """A query for the `near` and `far` end of each edge, in each way that `_direction` allows."""
    return "\n        UNION ALL ".join(
        f"""SELECT {", ".join([f"e.{near} AS near", f"e.{far} AS far", *columns])}
        FROM {_edges(meta)}, (FROM _given WHERE _direction != '{opposite}')"""
        for near, far, opposite in (("src", "dst", "in"), ("dst", "src", "out"))
    )


def _members(*ends: str) -> str:
    """A query for the ids of all nodes or, under a filter, of the `ends` of `_links`."""
    return f"""
        SELECT n.id FROM {NODES} WHERE NOT {_IS_FILTERED} OR n.id IN (
            SELECT DISTINCT unnest([{", ".join(ends)}]) FROM _links WHERE {_IS_FILTERED})"""


def _k_hop(meta: Meta) -> str:
    # Written as a join, a hop would put all edges in a hash table. IN inside CASE streams them.
    frontier = "(SELECT id FROM _reached)"
    return f"""
    WITH RECURSIVE {SEED},
    _reached(id, hop) USING KEY (id) AS (
        SELECT _id, 0 FROM _seed WHERE _id IS NOT NULL
        UNION ALL
        SELECT id, (SELECT min(hop) + 1 FROM _reached)
        FROM (
            SELECT DISTINCT unnest([ahead, behind]) AS id
            FROM (
                SELECT CASE WHEN _direction != 'in' AND e.src IN {frontier} THEN e.dst END AS ahead,
                    CASE WHEN _direction != 'out' AND e.dst IN {frontier} THEN e.src END AS behind
                FROM {_edges(meta)}, (FROM _seed WHERE _hops > (SELECT min(hop) FROM _reached)))
            WHERE coalesce(ahead, behind) IS NOT NULL)
        WHERE id IS NOT NULL AND id NOT IN (SELECT id FROM recurring._reached))
    SELECT {_NODE}, r.hop
    FROM _reached r JOIN {NODES} ON n.id = r.id
    ORDER BY r.hop, n.id"""


def _reach(meta: Meta) -> str:
    """A node is followed again whenever it is reached earlier. `since` is lowest at the start."""
    first = -(2**63)
    return f"""
    WITH RECURSIVE {SEED},
    _links AS MATERIALIZED (
        FROM ({_steps(meta, 'e."time"')})
        WHERE coalesce("time" >= (SELECT _start FROM _given), true)
            AND coalesce("time" < (SELECT _end FROM _given), true)),
    _reached(id, since) USING KEY (id) AS (
        SELECT _id, ({first})::BIGINT FROM _seed WHERE _id IS NOT NULL
        UNION ALL
        SELECT step.id, step.since
        FROM (
            SELECT l.far AS id, min(coalesce(l."time", r.since)) AS since
            FROM (FROM _links WHERE coalesce("time" > (SELECT min(since) FROM _reached), true)) l
            JOIN _reached r ON l.near = r.id
            WHERE coalesce(l."time" > r.since, true) GROUP BY 1) step
        LEFT JOIN recurring._reached known ON known.id = step.id
        WHERE coalesce(step.since < known.since, true))
    SELECT {_NODE}, coalesce(nullif(r.since, {first}), (SELECT _start FROM _given)) AS arrival
    FROM _reached r JOIN {NODES} ON n.id = r.id
    ORDER BY r.since, n.id"""


def _components(meta: Meta) -> str:
    """Each node points at a lower one of its component.

    In a round, an edge points the higher of its ends' targets at the lower, and each node skips to
    its target's target. So a long chain takes few rounds.
    """
    return f"""
    WITH RECURSIVE _links AS MATERIALIZED (SELECT e.src, e.dst FROM {_edges(meta)}),
    _targets(id, target) USING KEY (id) AS (
        SELECT m.id, least(m.id, lowest)
        FROM ({_members("src", "dst")}) m
        LEFT JOIN (SELECT greatest(src, dst) AS id, min(least(src, dst)) AS lowest
            FROM _links GROUP BY 1) USING (id)
        UNION ALL
        SELECT offer.id, offer.target
        FROM (
            SELECT id, min(target) AS target FROM (
                SELECT greatest(a.target, b.target) AS id, least(a.target, b.target) AS target
                FROM (FROM _links WHERE (SELECT count(*) FROM _targets) > 0) l
                LEFT JOIN recurring._targets a ON a.id = l.src
                LEFT JOIN recurring._targets b ON b.id = l.dst
                WHERE a.target IS DISTINCT FROM b.target
                UNION ALL
                SELECT a.id, b.target
                FROM recurring._targets a JOIN recurring._targets b ON b.id = a.target
                WHERE b.target < a.target)
            GROUP BY id) offer
        JOIN recurring._targets known ON known.id = offer.id
        WHERE offer.target < known.target)
    SELECT {_NODE}, t.target AS component, count(*) OVER (PARTITION BY t.target) AS size
    FROM _targets t JOIN {NODES} ON n.id = t.id
    ORDER BY size DESC, component, n.id"""


def _pagerank(meta: Meta) -> str:
    """Power iteration. A node that no edge leaves shares its rank among all."""
    refusal = arguments.refuse(
        "A weighted pagerank needs finite weights from 0 up, not ", "e.weight"
    )
    weight = f"""CASE WHEN NOT _weighted THEN 1
            WHEN e.weight >= 0 AND isfinite(e.weight) THEN e.weight ELSE {refusal} END AS weight"""
    # Both uses must agree, and a sum of integers does not depend on the threads.
    goes_on = f"sum((change * 1e18)::BIGINT) > {int(_RANKS_SETTLE_AT * 1e18)}"
    return f"""
    WITH RECURSIVE _links AS MATERIALIZED ({_steps(meta, weight)}),
    _ranks(id, leaving, rank, change) USING KEY (id) AS (
        SELECT m.id, coalesce(leaving, 0), 1 / count(*) OVER (), 1::DOUBLE
        FROM ({_members("near", "far")}) m
        LEFT JOIN (SELECT near AS id, sum(weight) AS leaving FROM _links GROUP BY 1) USING (id)
        UNION ALL
        SELECT r.id, r.leaving, even + damping * coalesce(arriving, 0) AS next, abs(next - r.rank)
        FROM _ranks r
        LEFT JOIN (
            SELECT l.far AS id, sum(l.weight * s.share) AS arriving
            FROM (FROM _links WHERE (SELECT {goes_on} FROM _ranks)) l
            LEFT JOIN (SELECT id, rank / leaving AS share FROM _ranks WHERE leaving > 0) s
            ON s.id = l.near GROUP BY 1) USING (id),
        (
            SELECT min(_damping) AS damping,
                (1 - damping * sum(if(leaving > 0, rank, 0))) / count(*) AS even
            FROM _ranks, _given HAVING {goes_on}))
    SELECT {_NODE}, r.rank
    FROM _ranks r JOIN {NODES} ON n.id = r.id
    ORDER BY r.rank DESC, n.id"""
