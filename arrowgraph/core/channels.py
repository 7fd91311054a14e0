"""The ways along which a subgraph grows, and each one's fan-out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np
from torch import Tensor

from arrowgraph.core.lookups import relations
from arrowgraph.exceptions import ArgumentError
from arrowgraph.index.columns import NODES
from arrowgraph.sampling.fanout import ALL
from arrowgraph.storage.graph_schema import Relation, with_found
from arrowgraph.storage.meta import Meta

Direction = Literal["both", "in", "out"]
Name = tuple[str, str, str]
# Pairs of a relation, in any form that a caller may name it, and a count for each hop. The relation
# None stands for all.
Fanouts = tuple[tuple[Any, tuple[int, ...]], ...]

_REVERSE = "rev_"
# A node that no table declared has the type -1, and no relation on record leads to it.
_WITH_UNDECLARED = """
    SELECT DISTINCT s.type AS src, e.type, d.type AS dst
    FROM edges e JOIN nodes s ON s.id = e.src JOIN nodes d ON d.id = e.dst"""


@dataclass(frozen=True)
class Channel:
    """Edges that share a fan-out: those of `relation`, or all, that go out of a node or come in.

    `near` is that node's type and `far` the neighbour's. In `name`, the neighbour's comes first.
    `twin` is the stored relation whose way out this one stands for.
    """

    relation: Relation | None
    outgoing: bool
    incoming: bool
    near: int
    far: int
    name: Name
    twin: Name | None = None


def channels_of(dg: Any, direction: Direction, pooled: bool) -> tuple[Channel, ...]:
    """One for all edges if `pooled`; else one for each relation and type of neighbour.

    With "both", a relation whose reverse is stored is only followed in: the reverse does the rest.
    """
    meta: Meta = dg._engine.store.meta
    stored = _relations(dg)
    names = [_name(meta, each) for each in stored]
    reverses = {(dst, _REVERSE + name, src): (src, name, dst) for src, name, dst in names}
    twins = {name: reverses[name] for name in names if name in reverses and direction == "both"}
    twins |= {twin: name for name, twin in twins.items()}
    channels = []
    for relation, name in zip(stored, names, strict=True):
        src, dst = relation.src, relation.dst
        incoming = direction != "out"
        outgoing = direction == "out" or (direction == "both" and name not in twins)
        if incoming:
            channels.append(
                Channel(relation, outgoing and src == dst, True, dst, src, name, twins.get(name))
            )
        if outgoing and not (incoming and src == dst):
            reverse = name[2], _REVERSE + name[1], name[0]
            channels.append(Channel(relation, True, False, src, dst, reverse))
    if not pooled:
        return tuple(channels)
    outgoing = any(each.outgoing for each in channels)
    return (Channel(None, outgoing, direction != "out", 0, 0, ("", "", "")),)


def node_type_name(meta: Meta, number: int) -> str:
    return "unknown" if number < 0 else meta.node_types[number]


def checked_fanouts(num_nbrs: Any, argument: str) -> Fanouts:
    given = num_nbrs.items() if isinstance(num_nbrs, Mapping) else [(None, num_nbrs)]
    fanouts = tuple((key, _checked_counts(counts, argument)) for key, counts in given)
    if len(lengths := {len(counts) for _, counts in fanouts}) != 1:
        raise ArgumentError(
            f"{argument} needs the same number of hops for every relation, but has "
            f"{sorted(lengths) or 'no relation'}. A count of 0 leaves a relation out of a hop."
        )
    return fanouts


def limits_of(meta: Meta, channels: Sequence[Channel], fanouts: Fanouts) -> np.ndarray:
    """`[hops, channels]`. A channel that nothing names gets 0, and the closest name counts."""
    counts = {key: [ALL if k < 0 else min(k, ALL) for k in each] for key, each in fanouts}
    limits, unused = np.zeros((len(fanouts[0][1]), len(channels)), np.int64), set(counts) - {None}
    for number, channel in enumerate(channels):
        keys: list[Any] = [None]
        if (relation := channel.relation) is not None:
            stored = _name(meta, relation)
            keys = [channel.name, stored, channel.name[1], stored[1], relation.type]
            keys += [channel.twin, channel.twin[1], None] if channel.twin else [None]
        unused.difference_update(keys)
        limits[:, number] = next((counts[key] for key in keys if key in counts), 0)
    if unused:
        known = ", ".join(str(each.name) for each in channels[:40])
        raise ArgumentError(
            f"A fan-out is given for {min(unused, key=repr)!r}, but the graph has no such "
            f"relation. It has: {known}."
        )
    return limits


def _relations(dg: Any) -> Sequence[Relation]:
    meta = dg._engine.store.meta
    if len(meta.node_types) > 1 and sum(meta.node_counts) < meta.tables[NODES].rows:
        found = dg._engine.store.query(_WITH_UNDECLARED).to_pydict().values()
        return with_found(meta.relations, zip(*found, strict=True))
    if len(meta.node_types) > 1:
        return relations(dg)
    # Nodes that no table declared do not make relations of their own.
    known = {each.type: each for each in meta.relations if each.src == each.dst == 0}
    return [known.get(type) or Relation(0, type, 0) for type in range(len(meta.edge_types))]


def _name(meta: Meta, relation: Relation) -> Name:
    src, dst = (node_type_name(meta, end) for end in (relation.src, relation.dst))
    return src, meta.edge_types[relation.type], dst


def _checked_counts(given: Any, argument: str) -> tuple[int, ...]:
    counts = given.tolist() if isinstance(given, np.ndarray | Tensor) else given
    counts = list(counts) if hasattr(counts, "__iter__") else [counts]
    if not all(
        isinstance(k, Integral) and not isinstance(k, bool) and int(k) >= -1 for k in counts
    ):
        raise ArgumentError(
            f"{argument} must hold a count for each hop, such as [10, 5], with -1 for all "
            f"neighbours; not {given!r}."
        )
    return tuple(map(int, counts))
