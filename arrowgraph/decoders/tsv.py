"""DeepGNN's TSV text: one node and all its edges a line."""

import re
from collections.abc import Iterator

import numpy as np

from arrowgraph.decoders.base import Decoder, Feature, Record
from arrowgraph.decoders.values import (
    brief,
    check_destination,
    parse_array,
    parse_float,
    parse_integer,
    text_of,
)
from arrowgraph.exceptions import DecoderError

_CODES: dict[str, np.dtype] = {
    "f": np.dtype(np.float32),
    "d": np.dtype(np.float64),
    "i": np.dtype(np.int64),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
# CSV's quoting. The csv module would refuse a node with more than 128 KiB of edges.
_COLUMN = re.compile(r'(?:^|\t)(?:"((?:[^"]++|"")*+)")?([^\t]*)')


class TsvDecoder(Decoder):
    """Reads five tab-separated columns: id, type, weight, features and edges.

    Features are joined by `;`, each as `code:values` (`f:0.5 2`, `i32:7`, `b:text`) or empty for a
    gap. Edges are joined by `|`, each as `dst,type,weight,features`, and come out by type and
    destination. Trailing columns may be missing; an empty type or weight is 0.
    """

    parallel = True

    def decode(self, line: str) -> Iterator[Record]:
        line = text_of(line, self).rstrip("\r\n")
        if not line.strip():
            return
        columns = _split(line)
        if "".join(columns[5:]).strip():
            raise DecoderError(
                f"The line has {len(columns)} columns; expected id, type, weight, features, edges."
            )
        node, kind, weight, features, edge_list = (*columns, "", "", "", "")[:5]
        src = parse_integer(node, "node id (the columns are separated by tabs)")
        node_type = parse_integer(kind, "node type") if kind.strip() else 0
        record = (src, -1, node_type, _weight(weight), None, None, _features(features))
        edges = []
        for position, edge in enumerate(edge_list.split("|")):
            try:
                if edge.strip():
                    edges.append(_edge(src, edge))
            except DecoderError as error:
                raise type(error)(f"Edge {position}: {error}") from None
        yield record
        yield from sorted(edges, key=lambda edge: (edge[2], edge[1]))


def _split(line: str) -> list[str]:
    if '"' not in line:
        return line.split("\t")
    return [quoted.replace('""', '"') + rest for quoted, rest in _COLUMN.findall(line)]


def _weight(text: str) -> float:
    return parse_float(text, "weight") if text.strip() else 0.0


def _edge(src: int, text: str) -> Record:
    dst, kind, weight, features = (*text.split(",", 3), "", "", "")[:4]
    label, comma, rest = features.partition(",")
    if comma and ":" not in label:
        features = rest
    return (
        src,
        check_destination(parse_integer(dst, "destination")),
        parse_integer(kind, "edge type"),
        _weight(weight),
        None,
        None,
        _features(features),
    )


def _features(text: str) -> list[Feature]:
    features: list[Feature] = []
    for item in text.split(";") if text.strip() else ():
        try:
            features.append(_feature(item) if item.strip() else None)
        except DecoderError as error:
            raise type(error)(f"Feature {len(features)}: {error}") from None
    return features


def _feature(item: str) -> Feature:
    code, colon, values = item.lstrip().partition(":")
    if colon and code == "b":
        return values
    if colon and code in _CODES:
        return parse_array(values.split(), _CODES[code])
    raise DecoderError(
        f"Expected code:values, not {brief(item)}. The codes are b (text), {', '.join(_CODES)}."
    )
