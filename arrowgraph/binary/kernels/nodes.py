"""From a node's id to its entry."""

import numpy as np

from arrowgraph._jit import inline, kernel
from arrowgraph._memory import borrow
from arrowgraph._random import mix

# A node owns the rows and runs from its own entry's up to the next entry's. The last two entries
# are the unknown node, which owns none, and the end.
NODE = np.dtype([("id", np.int64), ("rows", np.int64), ("runs", np.int64), ("type", np.int64)])


@kernel
def build_table(nodes: np.ndarray) -> np.ndarray:
    """An open-addressed hash table of entries, at most half full."""
    unknown, size = len(nodes) - 2, 2
    while size < 2 * unknown:
        size *= 2
    table = np.full(size, unknown)
    for entry in range(unknown):
        table[_place(nodes, table, nodes[entry].id)] = entry
    return table


@inline
def _place(nodes: np.ndarray, table: np.ndarray, node: int) -> int:
    mask, unknown = len(table) - 1, len(nodes) - 2
    # Entries are in order of id. Where all ids are below the table's size, none need collide.
    small = nodes[0].id >= 0 and nodes[unknown - 1].id <= mask
    place = (node if small else int(np.int64(mix(np.uint64(node))))) & mask
    while not small and table[place] != unknown and nodes[table[place]].id != node:
        place = (place + 1) & mask
    return place


@inline
def entry_of(nodes: np.ndarray, table: np.ndarray, node: int) -> int:
    entry = table[_place(nodes, table, node)]
    return entry if nodes[entry].id == node else len(nodes) - 2


@kernel
def find_entries(nodes: np.ndarray, table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    nodes, table = borrow((nodes, table))
    entries = np.empty(len(ids), np.int64)
    for item in range(len(ids)):
        entries[item] = entry_of(nodes, table, ids[item])
    return entries
