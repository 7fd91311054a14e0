"""The engine that answers every question with a query on the Parquet, and needs no index."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import pyarrow as pa

from arrowgraph.core.engine import Engine
from arrowgraph.index.adjacency import Hop, Sampling, Seeds
from arrowgraph.index.arrays import rows_per_chunk
from arrowgraph.index.columns import EARLIEST, EDGES, LATEST, NODES, Column
from arrowgraph.index.expansion import Drawn, Expansion, chosen_among
from arrowgraph.index.node_events import Latest
from arrowgraph.index.nodes import check_found, locate
from arrowgraph.index.rows import Reader
from arrowgraph.sampling import choose, draws, entries, merge
from arrowgraph.storage.neighbor_sql import (
    Direction,
    by_channel_sql,
    candidates_sql,
    recent_neighbors_sql,
)
from arrowgraph.storage.sql import among, quote_name

_PAGE_ROWS = 1 << 16
_PAGES_KEPT = 8


class SqlEngine(Engine):
    def filtered(self, predicate: str) -> SqlEngine:
        return SqlEngine(self.store, predicate)

    def count(self, table: str) -> int:
        if table != EDGES or self.predicate is None:
            stored = self.store.meta.tables.get(table)
            return stored.rows if stored else 0
        if "count" not in self.cache:
            self.cache["count"] = self._count(self.rows_sql(table))
        return self.cache["count"]

    def key(self, table: str, row: int) -> tuple[int, int]:
        times, eids = self._key_page(table, row // _PAGE_ROWS)
        return int(times[row % _PAGE_ROWS]), int(eids[row % _PAGE_ROWS])

    def rank(self, table: str, time: int, eid: int = EARLIEST) -> int:
        if time < EARLIEST or not self.count(table):
            return 0
        if time > LATEST:
            return self.count(table)
        return self._count(f"{self.rows_sql(table)} AND {self.key_sql(table, '<', time, eid)}")

    def read(self, column: Column, start: int, stop: int) -> np.ndarray:
        if start >= stop:
            return column.empty()
        rows = self.store.query(
            f"SELECT {_sources(column)} FROM ({self.rows_sql(column.table, start, stop)}) "
            f"ORDER BY {self.time_sql(column.table)}, eid"
        )
        return np.array(column.extract(rows))

    def reader(self, column: Column) -> Reader:
        return _ReadAhead(self, column)

    def take(self, column: Column, rows: np.ndarray) -> np.ndarray:
        numbered = self.store.query(
            f"SELECT row_number() OVER (ORDER BY {self.time_sql(EDGES)}, eid) - 1 AS place, eid "
            f'FROM (SELECT eid, "time" FROM ({self.rows_sql(EDGES)})) '
            "QUALIFY place IN (FROM wanted) ORDER BY place",
            wanted=pa.table({"place": rows}),
        )
        eids = numbered["eid"].to_numpy()[locate(numbered["place"].to_numpy(), rows)[0]]
        return self._by_key(column, "eid", eids)[0]

    def values_sql(self, column: Column, start: int, stop: int) -> tuple[str, dict[str, Any]]:
        is_time = column is self.own.time[column.table]
        value = self.time_sql(column.table) if is_time else _sources(column)
        return f"SELECT {value} AS value FROM ({self.rows_sql(column.table, start, stop)})", {}

    def sample(self, sampling: Sampling, seeds: Seeds, k: int) -> Hop:
        hop = Hop(*np.empty((4, len(seeds.nodes), k), np.int64))
        for batch, end_edge in enumerate(seeds.end_edges.tolist()):
            own = seeds.batches == batch
            found = self._candidates(sampling, some := seeds.at(own), end_edge, k)
            chosen = _choose(sampling, found, some, k)
            for values, name in zip(hop, ("neighbor", "time", "eid", "eid"), strict=True):
                values[own] = np.append(found[name].to_numpy(), 0 if name == "time" else -1)[chosen]
        return hop._replace(nodes=hop.nodes.astype(self.own.id_dtype))

    def expand(self, expansion: Expansion, seeds: Seeds) -> Drawn:
        pieces = []
        for batch, end_edge in enumerate(seeds.end_edges.tolist()):
            own = np.flatnonzero(seeds.batches == batch)
            found = self._by_channel(expansion, some := seeds.at(own), end_edge)
            drawn = chosen_among(found, expansion.rules, some)
            pieces.append(drawn._replace(owners=own[drawn.owners]))
        return Drawn.joined(pieces)

    def edge_features(self, column: Column, rows: np.ndarray) -> Reader:
        def read(start: int, stop: int) -> np.ndarray:
            eids = rows[start:stop]
            values = self._by_key(column, "eid", eids.reshape(-1))[0]
            return values.reshape(eids.shape + column.row_shape)

        return read

    def count_edges(
        self, src: np.ndarray, dst: np.ndarray | None, start: int, stop: int
    ) -> np.ndarray:
        pairs = {"src": src} if dst is None else {"src": src, "dst": dst}
        counts = self.store.query(
            f"SELECT count(e.eid) FROM wanted LEFT JOIN ({self.rows_sql(EDGES, start, stop)}) AS e "
            f"USING ({', '.join(pairs)}) GROUP BY wanted.seed ORDER BY wanted.seed",
            wanted=pa.table({"seed": np.arange(len(src)), **pairs}),
        )
        return np.array(counts[0])

    def nth_destination(self, src: np.ndarray, n: np.ndarray, start: int, stop: int) -> np.ndarray:
        destinations = self.store.query(
            "SELECT coalesce(dst, -1) FROM wanted LEFT JOIN ("
            "  SELECT src, dst, row_number() OVER ("
            f"    PARTITION BY src ORDER BY {self.time_sql(EDGES)}, eid) - 1 AS n"
            f" FROM ({self.rows_sql(EDGES, start, stop)}) WHERE src IN (SELECT src FROM wanted)"
            ") USING (src, n) ORDER BY seed",
            wanted=pa.table({"seed": np.arange(len(src)), "src": src, "n": n}),
        )
        return np.array(destinations[0], self.own.id_dtype)

    def last_created(self, least: int) -> int:
        if "last created" not in self.cache:
            query = f"SELECT coalesce(max(created_at), {EARLIEST})::BIGINT FROM nodes"
            self.cache["last created"] = self.store.query(query)[0][0].as_py()
        return max(least, self.cache["last created"])

    def node_ids(self, of_type: int | None) -> np.ndarray:
        if (NODES, of_type) not in self.cache:
            condition = "true" if of_type is None else f"type = {of_type}"
            ids = self.store.query(f"SELECT id FROM nodes WHERE {condition} ORDER BY id")
            self.cache[NODES, of_type] = np.array(ids[0], self.own.id_dtype)
        return self.cache[NODES, of_type].copy()

    def node_values(self, column: Column, ids: np.ndarray, width: int | None = None) -> np.ndarray:
        values, found = self._by_key(column, "id", ids)
        check_found(ids, found)
        return values if width is None else np.ascontiguousarray(values[:, :width])

    def latest_events(self, column: Column, ids: np.ndarray, times: np.ndarray, end: int) -> Latest:
        events = self.rows_sql(column.table, 0, end)
        last = self.store.query(
            'SELECT place, arg_max(eid, ("time", eid)) AS eid FROM wanted '
            f'JOIN (SELECT id, "time", eid FROM ({events})) USING (id) '
            'WHERE "time" < before GROUP BY place',
            wanted=pa.table({"place": np.arange(len(ids)), "id": ids, "before": times}),
        )
        eids = np.full(len(ids), -1)
        eids[last["place"].to_numpy()] = last["eid"].to_numpy()
        values, found = self._by_key(column, "eid", eids, f"({events})")
        return Latest(found, lambda start, stop: values[start:stop].copy())

    def _candidates(self, sampling: Sampling, seeds: Seeds, end_edge: int, k: int) -> pa.Table:
        query, tables = _for_seeds(self._candidates_sql(sampling, end_edge), seeds)
        if sampling.strategy == "recent":
            query = recent_neighbors_sql(query, str(k))
        return self.store.query(
            f'SELECT seed, neighbor, {self.time_sql(EDGES)} AS "time", eid, weight '
            f"FROM ({query}) ORDER BY 1, 3, 4",
            **tables,
        )

    def _by_channel(self, expansion: Expansion, seeds: Seeds, end_edge: int) -> Drawn:
        """All candidates, in event order within a seed's channel."""
        meta, table = self.store.meta, expansion.channels
        rows, ways = np.nonzero(table >= 0)
        triples = expansion.relations or [(0, type, 0) for type in range(len(table))]
        channels = dict(
            zip(("src_type", "type", "dst_type"), np.array(triples)[rows].T, strict=True)
        )
        channels |= {"incoming": ways == 1, "channel": table[rows, ways]}
        bound = "s.before::HUGEINT + 1" if expansion.inclusive else "s.before"
        sides = []
        for way, direction in enumerate(("out", "in")):
            untimed = np.zeros(len(table), bool)
            if expansion.untimed is not None:  # only links are, which have types of their own
                untimed = expansion.untimed[table[:, way]] & (table[:, way] >= 0)
            types = among("e.type", np.array(triples)[untimed, 1].tolist())
            sides.append(
                candidates_sql(
                    f"({self.rows_sql(EDGES, 0, end_edge)})",
                    "seeds",
                    direction=cast(Direction, direction),
                    temporal=meta.temporal,
                    timeless=bool(meta.timeless_edges),
                    removals=self.own.removed_at is not None,
                    lookback=None if expansion.lookback is None else str(expansion.lookback),
                    bound=f"if({types}, {LATEST}, {bound})",
                )
            )
        query = by_channel_sql(sides[0], sides[1], expansion.pooled, bool(expansion.relations))
        query, tables = _for_seeds(query, seeds)
        found = self.store.query(
            f"SELECT seed, channel, neighbor, {self.time_sql(EDGES)}, eid, eid "
            f"FROM ({query}) ORDER BY 1, 2, 4, 5",
            channels=pa.table(channels),
            **tables,
        )
        return Drawn(*(np.array(column, np.int64) for column in found.columns))

    def _candidates_sql(self, sampling: Sampling, end_edge: int) -> str:
        allowed = ""
        if sampling.types is not None:
            allowed = f" AND type IN {list(sampling.types)}"
        if sampling.strategy == "weighted":
            allowed += " AND weight > 0 AND isfinite(weight)"
        return candidates_sql(
            f"({self.rows_sql(EDGES, 0, end_edge)}{allowed})",
            "seeds",
            direction="out" if sampling.directed else "both",
            temporal=self.store.meta.temporal,
            timeless=bool(self.store.meta.timeless_edges),
            removals=self.own.removed_at is not None,
            lookback=None if sampling.lookback is None else str(sampling.lookback),
        )

    def _by_key(
        self, column: Column, key: str, keys: np.ndarray, source: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The column where `key` has each of `keys`, else `column.missing`; and which it has."""
        rows = self.store.query(
            f"SELECT {_sources(column, key)} FROM {source or column.table} "
            f"WHERE {key} IN (FROM wanted) ORDER BY {key}",
            wanted=pa.table({key: keys}),
        )
        positions, found = locate(rows[key].to_numpy(), keys)
        values = np.full((len(keys), *column.row_shape), column.missing, column.dtype)
        if rows.num_rows:
            values[found] = column.extract(rows)[positions[found]]
        return values, found

    def _count(self, rows_sql: str) -> int:
        return self.store.query(f"SELECT count(*) FROM ({rows_sql})")[0][0].as_py()

    def _key_page(self, table: str, number: int) -> tuple[np.ndarray, np.ndarray]:
        """A page of times and eids, read on from the nearest page whose last key is known."""
        pages = self.cache.setdefault("pages", {})
        if (page := pages.get((table, number))) is None:
            last_keys = self.cache.setdefault(("last keys", table), {})
            known = max((each for each in list(last_keys) if each < number), default=-1)
            after = self.key_sql(table, ">", *last_keys[known]) if known >= 0 else "true"
            keys = self.store.query(
                f"SELECT {self.time_sql(table)}, eid FROM ({self.rows_sql(table)} AND {after}) "
                f"ORDER BY ALL LIMIT {_PAGE_ROWS} OFFSET {(number - known - 1) * _PAGE_ROWS}"
            )
            page = pages[table, number] = keys[0].to_numpy(), keys[1].to_numpy()
            last_keys[number] = int(page[0][-1]), int(page[1][-1])
            if len(pages) > _PAGES_KEPT:
                del pages[next(iter(pages))]
        return page


class _ReadAhead:
    """Serves many batches from one query."""

    def __init__(self, engine: SqlEngine, column: Column) -> None:
        self._engine = engine
        self._column = column
        self._first, self._rows = 0, column.empty()

    def __call__(self, start: int, stop: int) -> np.ndarray:
        if start < self._first or stop > self._first + len(self._rows):
            ahead = min(_PAGE_ROWS, rows_per_chunk(4 * sum(self._column.row_shape)))
            end = min(max(stop, start + ahead), self._engine.count(self._column.table))
            self._first, self._rows = start, self._engine.read(self._column, start, end)
        return self._rows[start - self._first : stop - self._first].copy()


def _for_seeds(candidates: str, seeds: Seeds) -> tuple[str, dict[str, pa.Table]]:
    """The query without the seeds' hidden edges, and the tables that it needs."""
    numbers = np.arange(len(seeds.nodes))
    tables = {"seeds": pa.table({"seed": numbers, "node": seeds.nodes, "before": seeds.times})}
    if seeds.hidden is None:
        return candidates, tables
    counts = np.diff(seeds.hidden)[:, 0]
    places = np.arange(counts.sum()) + (seeds.hidden[:, 1] - counts.cumsum()).repeat(counts)
    tables["hidden"] = pa.table({"seed": numbers.repeat(counts), "eid": seeds.hidden_eids[places]})
    return f"FROM ({candidates}) ANTI JOIN hidden USING (seed, eid)", tables


def _choose(sampling: Sampling, found: pa.Table, seeds: Seeds, k: int) -> np.ndarray:
    """Each seed's candidates are one span of the table, from which to draw as the index does."""
    nodes, keys = seeds.nodes, seeds.keys[seeds.batches]
    seed, firsts = found["seed"].to_numpy(), np.arange(len(nodes) + 1)
    bounds, chosen = np.searchsorted(seed, firsts), np.empty((len(nodes), k), np.int64)
    spans, weighted = np.stack([bounds[:-1], bounds[1:]], axis=1), sampling.strategy == "weighted"
    values = np.array(found["time"])
    if weighted:
        opens_run = np.diff(seed, prepend=-1) != 0
        values = entries.running_totals(np.array(found["weight"]), opens_run, 0.0)
    place = {entries.ENTRIES: values.ctypes.data, entries.WIDTH: values.itemsize}
    table = entries.table_row({"total" if weighted else "time": (0, 64, 0)}, place)[None]
    candidates = table, firsts, spans, spans, 0 * nodes
    if sampling.decay:
        draws.choose_by_age(candidates, sampling.decay, sampling.replace, seeds.states(), chosen)
    elif sampling.replace:
        draws.choose_with_replacement(candidates, weighted, seeds.states(), chosen)
    elif weighted:
        merge.choose_weighted(*candidates, nodes, keys, chosen)
    elif sampling.strategy == "recent":
        choose.choose_recent(firsts, spans, chosen)
    else:
        choose.choose_uniform(firsts, spans, nodes, keys, chosen)
    return chosen


def _sources(column: Column, *more: str) -> str:
    return ", ".join(map(quote_name, dict.fromkeys((*column.sources, *more))))
