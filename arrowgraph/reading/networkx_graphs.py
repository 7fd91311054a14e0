"""NetworkX's graphs and the files that it reads: GraphML, GEXF, GML, Pajek and its edge lists.

A graph is two tables: nodes with a `key`, and edges with `src` and `dst`. Attributes follow.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from arrowgraph._optional import require
from arrowgraph.exceptions import InputError
from arrowgraph.reading.files import open_bytes
from arrowgraph.reading.json.source import JsonSource
from arrowgraph.reading.libraries import reporting_errors
from arrowgraph.reading.lines import Block, read_blocks, read_lines, without_damage
from arrowgraph.reading.memory import MemorySource, is_instance
from arrowgraph.reading.source import (
    ONE_DIRECTION,
    Chunk,
    ColumnRequest,
    ReadOptions,
    Source,
    counted,
    merged_schema,
    unique_names,
)

_NOTICES = object()  # the key of what a file's reader has to say, among a graph's attributes
_XML = r"\s*(?:<[?!](?:--(?s:.*?)--|[^>]*)>\s*)*+<(?:\w+:)?"
GRAPH_FORMATS = {
    "GraphML": re.compile(_XML + r"graphml[\s>]"),
    "GEXF": re.compile(_XML + r"gexf[\s>]"),
    "GML": re.compile(r'(?:\s|#.*|(?!graph\b)\w+[ \t]+(?:"[^"]*"|[\d.]+))*+graph\s*\[\s'),
    "Pajek": re.compile(r"(?i)(?:\s|%.*)*+\*(?:network\b.*\n(?:\s|%.*)*+\*)?vertices[ \t]+\d"),
}
# Two nodes and a dict, which ends the line or is cut short. The group is the delimiter.
_EDGE_LIST = re.compile(
    r"(?:\s|#.*)*+(?=[^{\[\n]+?([ \t,;|])\{)(?:(?:(?!\1)[^{\[\n])++\1){2}"
    r"\{(?:(?>'.*?': ).*?)?(?:\}[ \t]*$|\Z)",
    re.MULTILINE,
)


def format_of_graph(head: str, options: ReadOptions) -> str | None:
    """The format whose own first words a file's text starts with, if any."""
    found = _EDGE_LIST.match(head) if options.names is None else None
    if found and (found[1] == " " or "{'" in head):  # in a table, `{}` may be JSON or an array
        return "NetworkX's edge list"
    return next((name for name, start in GRAPH_FORMATS.items() if start.match(head)), None)


def is_graph(source: Any) -> bool:
    return is_instance(source, "networkx", "Graph")


def graph_source(graph: Any, options: ReadOptions) -> Source:
    return _GraphSource({f"the {type(graph).__name__}": graph}.items(), options)


def graph_file_source(files: Sequence[Path], format: str, options: ReadOptions) -> Source:
    graphs = ((str(path), _read_graph(path, format, options.encoding)) for path in files)
    source = _GraphSource(graphs, options)
    if format in ("GML", "Pajek"):
        source.takes |= {"encoding"}
    return source


class _GraphSource(Source):
    """The nodes or the edges of some graphs. A node that several have is read from the first."""

    def __init__(self, graphs: Iterable[tuple[str, Any]], options: ReadOptions) -> None:
        self._parts: list[MemorySource] = []
        self._notices: list[str] = []
        seen: set[Any] = set()
        for origin, graph in graphs:
            if options.as_nodes:
                table = self._nodes(graph, origin, seen)
            else:
                table = self._edges(graph, origin)
            self._parts.append(MemorySource(table, options, origin))
        self.name = self._parts[0].name
        self.schema = merged_schema(part.schema for part in self._parts)

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        for notice in self._notices:
            request.notify(notice)
        for part in self._parts:
            yield from part.chunks(request)

    def _nodes(self, graph: Any, origin: str, seen: set[Any]) -> pa.Table:
        nodes = [node for node in graph if node not in seen]
        if len(nodes) < len(graph):
            self._notices.append("A node that is in several files has the first one's attributes.")
        seen.update(nodes)
        defaults = graph.graph.get("node_default", {})
        attributes = [defaults | graph.nodes[node] for node in nodes]
        return self._table({"key": _keys(nodes, graph, origin)}, attributes, origin)

    def _edges(self, graph: Any, origin: str) -> pa.Table:
        if not graph.is_directed():
            self._notices.append(f"{origin} is undirected. {ONE_DIRECTION}")
        self._notices += graph.graph.get(_NOTICES, ())
        edges = list(graph.edges(data=True, **({"keys": True} if graph.is_multigraph() else {})))
        defaults = graph.graph.get("edge_default", {})
        if any("weight" in edge[-1] for edge in edges):
            defaults = {"weight": 1} | defaults  # as NetworkX counts an edge without one
        own = {
            name: _keys([edge[place] for edge in edges], graph, origin)
            for place, name in enumerate(("src", "dst"))
        }
        if graph.is_multigraph() and any(edge[2] not in range(len(edges)) for edge in edges):
            own["edge_key"] = self._column([edge[2] for edge in edges], "edge_key", origin)
        return self._table(own, [defaults | edge[-1] for edge in edges], origin)

    def _table(self, own: dict[str, pa.Array], rows: list[dict], origin: str) -> pa.Table:
        names = list(dict.fromkeys(name for row in rows for name in row))
        columns = [self._column([row.get(name) for row in rows], name, origin) for name in names]
        return pa.table([*own.values(), *columns], unique_names([*own, *map(str, names)], origin))

    def _column(self, values: list[Any], name: object, origin: str) -> pa.Array:
        values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, TypeError):
            self._notices.append(
                f"{origin}: the attribute {name!r} has several types, and is kept as text."
            )
        return pa.array(
            [
                value if value is None or isinstance(value, str) else json.dumps(value, default=str)
                for value in values
            ]
        )


def _keys(nodes: list[Any], graph: Any, origin: str) -> pa.Array:
    """Integers if all the graph's nodes are, and else their text."""
    if all(isinstance(node, int | np.integer) and -(2**63) <= node < 2**63 for node in graph):
        return pa.array(map(int, nodes), pa.int64())
    if len(set(map(str, graph))) < len(graph):
        raise InputError(
            f"{origin} has nodes that differ only in type, such as 1 and '1'. Give them other "
            "names, with networkx.relabel_nodes."
        )
    return pa.array(map(str, nodes), pa.string())


def _read_graph(path: Path, format: str, encoding: str | None) -> Any:
    networkx = require("networkx", f"Reading the {format} file {path}", "networkx")
    with reporting_errors(path, format):
        if format in ("GML", "Pajek"):
            lines = [line for _, some in read_lines(path, encoding) for line in some]
            return (_gml if format == "GML" else _pajek)(networkx, lines, path)
        with open_bytes(path) as stream:
            data = stream.read()
        read = networkx.read_gexf if format == "GEXF" else networkx.read_graphml
        graph = read(io.BytesIO(data))
        nodes, edges = _count_elements(data)
    if len(graph) < nodes or graph.number_of_edges() < edges:
        raise InputError(
            f"{path} has {nodes:,} nodes and {edges:,} edges, of which NetworkX reads "
            f"{len(graph):,} and {graph.number_of_edges():,}. Save it as one graph, with none "
            "inside a node, and give each edge an id of its own."
        )
    return graph


def _count_elements(xml: bytes) -> tuple[int, int]:
    """The nodes and edges of GraphML or GEXF, of which NetworkX passes over some with no word."""
    nodes, edges = set(), 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        name = element.tag.rpartition("}")[2]
        if name == "node":
            nodes.add(element.get("id"))
        edges += name == "edge"
        element.clear()
    return len(nodes), edges


def _gml(networkx: Any, lines: list[str], path: Path) -> Any:
    """Nodes go by their labels, as NetworkX writes them, if those tell all of them apart."""
    graph = networkx.parse_gml(lines, label=None)
    labels = networkx.get_node_attributes(graph, "label")
    if len(set(map(str, labels.values()))) < len(graph):
        return graph
    for node in graph:
        del graph.nodes[node]["label"]
    return networkx.relabel_nodes(graph, labels)


def _pajek(networkx: Any, lines: list[str], path: Path) -> Any:
    """NetworkX takes any line after the first list of edges for an edge, so those are checked."""
    lines = [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("%")]
    heads = [line.lower().split() for line in lines if line.startswith("*")]
    count = int(next(head for head in heads if head[0] == "*vertices")[1])
    lists = [head for head in heads if head[0] not in ("*network", "*vertices")]
    plain, written = (["*arcs"], ["*edges"]), [line.lower() for line in lines]
    is_mixed = len(lists) > 1 and all(head in plain for head in lists)
    if is_mixed:
        # As arcs, all keep the direction in which they are written.
        lines = ["*arcs" if line.lower().split() in plain else line for line in lines]
    elif len(lists) > 1 or any(head[0] not in ("*arcs", "*edges", "*matrix") for head in lists):
        raise InputError(
            f"{path} has the sections {', '.join(head[0] for head in lists)}, which NetworkX would "
            "misread. Save it as one relation, in *Arcs or *Edges."
        )
    start = next(at for at, line in enumerate(lines) if line.lower().startswith("*vertices")) + 1
    if ["*matrix"] not in lists:
        lines[start - 1] = f"*vertices {count}"  # two modes add the size of the first
    if start == len(lines) or lines[start].startswith("*"):  # the nodes are only their numbers
        lines[start:start] = [f"{number} {number}" for number in range(1, count + 1)]
    graph = networkx.parse_pajek(lines)
    if len(graph) != count:
        raise InputError(
            f"{path} declares {count:,} nodes, and has {len(graph):,} different labels. Give each "
            "node a label of its own."
        )
    rows = [line for line in lines[start + count :] if not line.startswith("*")]
    if ["*matrix"] not in lists and (short := [row for row in rows if len(row.split()) < 2]):
        raise InputError(f"{path}: the line {short[0][:60]!r} is no edge. Correct or remove it.")
    graph.graph[_NOTICES] = notices = []
    if is_mixed and any(a == "*edges" and b[0] != "*" for a, b in pairwise(written)):
        notices.append(f"{path} has undirected *Edges. {ONE_DIRECTION}")
    if timed := sum(bool(re.search(r"\s\[[-\d*, ]+\]", row)) for row in rows):
        notices.append(f"{path}: {counted(timed, 'edge')} read without their [times].")
    for attributes in graph.nodes.values():
        attributes["vertex"] = int(attributes.pop("id"))  # the dataset has an id of its own
    return graph


class EdgeListSource(JsonSource):
    """Lines like `1 2 {'weight': 0.5}`, streamed. NetworkX parses each, and it goes on as JSON."""

    takes = JsonSource.takes | {"comments"}

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self._reasons: dict[tuple[str, int], str] = {}
        super().__init__(files, options)

    def _document(self, path: Path, encoding: str | None) -> None:
        return None

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        for chunk in super().chunks(request):
            table = chunk.table
            if "weight" in self.schema.names and request.only is None:
                if "weight" not in table.schema.names or table["weight"].type == pa.null():
                    table = table.select([name for name in table.schema.names if name != "weight"])
                    table = table.append_column("weight", pa.array(np.ones(len(table))))
                elif not pa.types.is_string(table["weight"].type):
                    place = table.schema.get_field_index("weight")
                    table = table.set_column(place, "weight", table["weight"].fill_null(1))
            yield replace(chunk, table=table)

    def _text_chunks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Chunk]:
        for chunk in super()._text_chunks(path, block_bytes, notify):
            rejects = [
                (line, self._reasons.pop((chunk.origin, line), why)) for line, why in chunk.rejects
            ]
            yield replace(chunk, rejects=rejects)

    def _blocks(
        self, path: Path, block_bytes: int, notify: Callable[[str], None]
    ) -> Iterator[Block]:
        networkx = require("networkx", f"Reading NetworkX's edge list {path}", "networkx")
        edges = []

        class Recorder(networkx.DiGraph):  # type: ignore[name-defined]
            def add_edge(self, src: str, dst: str, /, **attributes: Any) -> None:
                names = unique_names(["src", "dst", *attributes], str(path))
                edges.append(dict(zip(names, (src, dst, *attributes.values()), strict=True)))

        recorder, delimiter, commented = Recorder(), None, 0
        for block in read_blocks(path, str(path), self._options.encoding, block_bytes, notify):
            block, damaged = without_damage(block)
            records = [""] * block.data.count(b"\n")
            for place, line in enumerate(block.data.decode().split("\n")):
                if not (line := line.strip()):
                    continue
                if line.startswith("#") and self._options.comments is not False:
                    commented += line.endswith("}") and self._options.comments is None
                    continue
                if delimiter is None and (found := _EDGE_LIST.match(line.lstrip("#"))):
                    delimiter = found[1]
                try:
                    networkx.parse_edgelist([line], None, delimiter, recorder)
                    records[place] = json.dumps(edges.pop(), default=str)
                except (TypeError, IndexError):
                    reason = f"it is not two nodes and a dict of plain values: {line[:60]!r}"
                    damaged.append((block.first_line + place, reason))
            for number, reason in damaged:
                self._reasons[str(path), number] = reason
                records[number - block.first_line] = "0"  # no record, and so a bad row
            yield Block("".join(f"{each}\n" for each in records).encode(), block.first_line)
        if commented:
            notify(
                f"{path}: {counted(commented, 'edge')} left out as comments. --no-comments "
                "(comments=False) reads them as data."
            )
