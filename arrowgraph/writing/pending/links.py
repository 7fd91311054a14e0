"""The edges that the foreign keys of pending nodes give, as `writing/links.py` would write them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from arrowgraph.exceptions import InputError
from arrowgraph.storage.graph_schema import FORWARD, Relation
from arrowgraph.writing.pending.keys import Node
from arrowgraph.writing.pending.state import MARK, Addition, Pending, as_key, batch_of, counted


def linked(addition: Addition, pending: Pending) -> Addition:
    """With an edge each way wherever its nodes complete a pair of a child and a parent."""
    meta = addition.meta
    if not (addition.nodes and (links := [r for r in meta.relations if r.link])):
        return addition
    back = {(each.dst, each.link): each.type for each in links if each.reverse}
    edges: list[tuple[Node, Node, int]] = []
    waiting: list[tuple[tuple[int, str], Node]] = []
    for link in (each for each in links if not each.reverse):
        pairs = [*_to_parents(addition, pending, link, waiting)]
        pairs += _to_waiting_children(addition, pending, link)
        pairs.sort(key=lambda pair: pair[0].id)
        edges += [(child, parent, link.type) for child, parent in pairs]
        edges += [(parent, child, back[link.src, link.link]) for child, parent in pairs]
    if not edges:
        return replace(addition, waiting=waiting)
    stored, (src, dst, types) = meta.tables["edges"], map(list, zip(*edges, strict=True))
    columns = {
        "eid": list(range(stored.eids_used, stored.eids_used + len(edges))),
        "src": [each.id for each in src],
        "dst": [each.id for each in dst],
        "src_key": [each.key for each in src],
        "dst_key": [each.key for each in dst],
        "type": types,
        "weight": [1.0] * len(edges),
        "time": [max(one.since, other.since) for one, other, _ in edges],
    }
    rows = batch_of(columns, stored.schema.append(MARK), len(edges), addition.rows.get("edges"))
    tables = {**meta.tables, "edges": replace(stored, next_eid=stored.eids_used + len(edges))}
    meta = replace(meta, tables=tables, edge_counts=counted(meta.edge_counts, types))
    return replace(addition, meta=meta, rows={**addition.rows, "edges": rows}, waiting=waiting)


def _to_parents(
    addition: Addition,
    pending: Pending,
    link: Relation,
    waiting: list[tuple[tuple[int, str], Node]],
) -> Iterator[tuple[Node, Node]]:
    """Of the addition's children. Those whose parent is not declared yet go into `waiting`."""
    if not any(node.type == link.src for node in addition.nodes):
        return
    meta, keys, dangling = addition.meta, addition.rows["nodes"][link.link].to_pylist(), False
    is_text = meta.key_type == "string"
    own = {str(node.key): node for node in addition.nodes if node.type == link.dst}
    for child, key in zip(addition.nodes, keys, strict=True):
        if child.type != link.src or key is None:
            continue
        parent = own.get(str(key)) or pending.keys.node(as_key(key, is_text), link.dst)
        if parent is None or not parent.declared:
            waiting.append(((link.type, str(key)), child))
        if parent is None:
            dangling = True
        else:
            yield child, parent
    if dangling:
        child_type, name, parent_type = meta.triple(link)
        pending.reporter.notice(
            f"{child_type}.{name.removeprefix(FORWARD)} has a dangling key. No {parent_type} has "
            "it, so there is no edge until one arrives."
        )


def _to_waiting_children(
    addition: Addition, pending: Pending, link: Relation
) -> Iterator[tuple[Node, Node]]:
    for parent in (node for node in addition.nodes if node.type == link.dst):
        was_known = pending.keys.find_one(parent.key, (link.dst,)) is not None
        for child in pending.children(link, parent.key, only_dangling=not was_known):
            if not was_known:
                yield child, parent
            elif parent.since > child.since:
                raise InputError(
                    f"The node {parent.key!r} is created after its child {child.key!r}, whose "
                    "edges to it are there already. A live graph cannot move them, so append this "
                    "row to the dataset, and call refresh()."
                )
