"""What each node type and relation has, out of many chunks and an earlier version."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.graph_schema import (
    FORWARD,
    REVERSE,
    Named,
    NodeSchema,
    Relation,
    in_order,
)
from arrowgraph.storage.meta import Meta
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.staging import StagedRows


class TypeSchemas:
    """A type whose earlier rows are not on record stays off it, since it would be incomplete."""

    def __init__(self, catalog: Catalog, base: Meta | None) -> None:
        self._catalog, self._base = catalog, base
        counts = enumerate(base.node_counts if base else ())
        self._nodes = {number: NodeSchema(number) for number, count in counts if count}
        self._nodes |= {each.type: each for each in (base.node_schemas if base else ())}
        earlier = base.relations if base else ()
        self._relations = {(each.src, each.type, each.dst): each for each in earlier}
        self._unknown = {n for n, count in enumerate(base.edge_counts if base else ()) if count}
        self._unknown -= {each.type for each in earlier}
        # By child type and stored column: the parent type, and the user's name for the column.
        self._links = {(r.src, r.link): (r.dst, "") for r in earlier if r.link and not r.reverse}

    def add(self, chunk: StagedRows, types: Sequence[int], names: Sequence[str]) -> None:
        """`types` has the number of each of the chunk's types, and `names` its final columns."""
        final = {column.field.name: name for column, name in zip(chunk.columns, names, strict=True)}
        columns = None
        if chunk.named is not None and not self._catalog.from_records:
            columns = tuple(replace(n, stored=n.stored or final[n.name]) for n in chunk.named)
        for space, are_integers in zip(chunk.spaces, chunk.integer_keys, strict=True):
            known = self._nodes.setdefault(space, NodeSchema(space, True, False, ()))
            if known.integer_keys and not are_integers:
                self._nodes[space] = replace(known, integer_keys=False)
        if chunk.table == "edges":
            self._add_edges(chunk, types, columns)
        elif chunk.table == "nodes":
            for column, parent in chunk.links.items():
                self._add_link(chunk, column, final[column], parent)
            for number in types:
                known = self._nodes.get(number, NodeSchema(number))
                merged = None
                if columns is not None and known.columns is not None:
                    merged = _merged(known.columns, columns)
                timed = known.timed or chunk.has_created_at
                self._nodes[number] = replace(known, timed=timed, columns=merged)

    def is_timed(self, number: int) -> bool:
        return number in self._nodes and self._nodes[number].timed

    def untimed_notices(self) -> Iterator[str]:
        """For new tables of links that seem to have been meant to get a `created_at`."""
        names, earlier = (
            self._catalog.node_types.names,
            self._base.node_counts if self._base else (),
        )
        for child in sorted({child for child, _ in self._links}):
            if self.is_timed(child) or any(earlier[child : child + 1]):
                continue
            columns = self._nodes.get(child, NodeSchema(child)).columns or ()
            dates = [c.name for c in columns if (c.type or "").startswith(("timestamp", "date"))]
            parents = (parent for (own, _), (parent, _) in self._links.items() if own == child)
            if dates or any(map(self.is_timed, parents)):
                yield (
                    f"{names[child]} has no created_at, so a sample can reach its rows before they "
                    "happened. If they have a time, "
                    + (f"pass created_at={dates[0]!r}." if dates else "name it with created_at.")
                )

    def nodes(self) -> tuple[NodeSchema, ...]:
        described = not self._catalog.from_records
        return tuple(
            each
            for _, each in sorted(self._nodes.items())
            if each.timed or (described and each.columns is not None)
        )

    def relations(self) -> tuple[Relation, ...]:
        """New links get their types only now, so that types given as numbers keep theirs."""
        for (child, link), (parent, name) in self._links.items():
            if name:
                self._links[child, link] = parent, ""
                forward, back = (
                    self._catalog.edge_types.add_link(prefix + name)
                    for prefix in (FORWARD, REVERSE)
                )
                self._relations[child, forward, parent] = Relation(child, forward, parent, link)
                self._relations[parent, back, child] = Relation(parent, back, child, link, True)
        if self._catalog.from_records:
            return ()
        return in_order(r for r in self._relations.values() if r.type not in self._unknown)

    def _add_edges(
        self, chunk: StagedRows, types: Sequence[int], columns: tuple[Named, ...] | None
    ) -> None:
        if columns is None:
            self._unknown.update(types)
            return
        src, dst = chunk.spaces
        for number in types:
            known = self._relations.get((src, number, dst))
            timeless = chunk.timeless and (known is None or known.timeless)
            if known is None or (known.columns, known.timeless) != (columns, timeless):
                own = columns if known is None else _merged(known.columns, columns)
                relation = Relation(src, number, dst, timeless=timeless, columns=own)
                self._relations[src, number, dst] = relation

    def _add_link(self, chunk: StagedRows, column: str, stored: str, parent_name: str) -> None:
        names, (child,) = self._catalog.node_types, chunk.spaces
        parent = names.number(parent_name, chunk.origin)
        known, is_new = self._links.setdefault((child, stored), (parent, column))
        if known != parent:
            raise ArgumentError(
                f"{chunk.origin}: {column!r} links to {names.names[known]!r} in other rows of "
                f"{names.names[child]!r}, so it cannot link to {parent_name!r} here."
            )
        earlier = self._base.node_schema(child).columns if self._base else ()
        if is_new and any(each.name.casefold() == column.casefold() for each in earlier or ()):
            raise ArgumentError(
                f"{chunk.origin}: the dataset has {column!r} as an ordinary column of "
                f"{names.names[child]!r}, so it cannot become a link. Convert all the tables again "
                "with --overwrite."
            )


def _merged(known: tuple[Named, ...], new: Sequence[Named]) -> tuple[Named, ...]:
    """A stored column keeps its first name, and a name its first column."""
    merged: dict[str, Named] = {each.stored: each for each in known}
    taken = {each.name.casefold() for each in known}
    for column in new:
        if (first := merged.get(column.stored)) is None:
            is_free = column.name.casefold() not in taken
            merged[column.stored] = column if is_free else replace(column, name=column.stored)
        elif column.type not in (first.type, "null"):
            kind = column.type if first.type == "null" else None
            merged[column.stored] = replace(first, type=kind)
    return tuple(merged.values())
