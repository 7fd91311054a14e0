"""Which node type each table's keys belong to."""

from collections.abc import Sequence
from dataclasses import replace

from arrowgraph.exceptions import ArgumentError
from arrowgraph.reading.specs import Edges, Nodes
from arrowgraph.storage.meta import Meta


def node_types_of(spec: Edges | Nodes) -> list[str | None]:
    return [spec.src_type, spec.dst_type] if isinstance(spec, Edges) else [spec.node_type]


def with_node_types(specs: Sequence[Edges | Nodes], base: Meta | None) -> list[Edges | Nodes]:
    """Either no table names a node type or all do. Where there is only one, it is filled in."""
    if any(len({name is None for name in node_types_of(spec)}) > 1 for spec in specs):
        raise ArgumentError("Give both src_type and dst_type, or neither.")
    named = {name for spec in specs for name in node_types_of(spec) if name is not None}
    if base is not None:
        if named and not base.typed_keys:
            raise ArgumentError(
                "The dataset's nodes share one key space, so an append cannot name node types. "
                "Leave them out, or convert all the tables again with --overwrite."
            )
        named |= set(base.node_types if base.typed_keys else ())
    if not named or all(None not in node_types_of(spec) for spec in specs):
        return list(specs)
    if len(named) > 1:
        raise ArgumentError(
            f"There are several node types ({', '.join(map(repr, sorted(named)))}), so each Edges "
            "needs src_type and dst_type, and each Nodes a node_type."
        )
    (only,) = named
    return [
        replace(spec, src_type=only, dst_type=only)
        if isinstance(spec, Edges)
        else replace(spec, node_type=only)
        for spec in specs
    ]
