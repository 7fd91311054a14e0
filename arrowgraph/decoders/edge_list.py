"""DeepGNN's EdgeList text: one node or one edge a line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from arrowgraph.decoders.base import Decoder, Feature, Record
from arrowgraph.decoders.values import (
    DTYPES,
    INT64,
    brief,
    check_destination,
    parse_array,
    parse_float,
    parse_integer,
    text_of,
)
from arrowgraph.exceptions import ArgumentError, DecoderError

_TEXT = "binary"

_Lengths = Sequence[int]


@dataclass(frozen=True)
class _Defaults:
    """What the lines of nodes, or of edges, leave out."""

    type: int | None
    weight: float | None
    features: Sequence[tuple[str | None, _Lengths | None]]


class EdgeListDecoder(Decoder):
    """Reads one node or edge a line. On an edge's line the type comes before the destination.

        id,-1,type,weight[,created_at,removed_at][,feature...]
        src,type,dst,weight[,created_at,removed_at][,feature...]

    A feature is `dtype,n,values...` (dense; `n = 0` is a gap), `dtype,n/d,coordinates...,values...`
    (sparse; `d = 0` for flat coordinates) or `binary,1,text`. The times are read only with
    `is_temporal`. Each `default_*` argument stands in for a column that the lines leave out; the
    lists go by feature, with None where the column is present.
    """

    parallel = True

    def __init__(
        self,
        default_node_type: int | None = None,
        default_edge_type: int | None = None,
        default_node_weight: float | None = None,
        default_edge_weight: float | None = None,
        default_node_feature_types: Sequence[Any] | None = None,
        default_edge_feature_types: Sequence[Any] | None = None,
        default_node_feature_lens: Sequence[_Lengths | None] | None = None,
        default_edge_feature_lens: Sequence[_Lengths | None] | None = None,
        delimiter: str = ",",
        length_delimiter: str = "/",
        binary_escape: str = "\\",
        default_created_at: int | None = None,
        default_removed_at: int | None = None,
        is_temporal: bool = False,
    ) -> None:
        marks = (delimiter, length_delimiter, binary_escape)
        if not all(marks) or len(set(marks)) < len(marks):
            raise ArgumentError(
                "delimiter, length_delimiter and binary_escape must be non-empty and all "
                f"different; got {marks}."
            )
        self.delimiter, self.length_delimiter, self.binary_escape = marks
        self.is_temporal = is_temporal
        self._default_times = (default_created_at, default_removed_at)
        self._node = _Defaults(
            default_node_type,
            default_node_weight,
            _default_features(
                "default_node_feature", default_node_feature_types, default_node_feature_lens
            ),
        )
        self._edge = _Defaults(
            default_edge_type,
            default_edge_weight,
            _default_features(
                "default_edge_feature", default_edge_feature_types, default_edge_feature_lens
            ),
        )

    def decode(self, line: str) -> Iterator[Record]:
        columns = _Columns(text_of(line, self).split(self.delimiter))
        if columns.rest_is_blank():
            return
        try:
            src = columns.integer("node id")
        except DecoderError as error:
            hint = f"The format has no header or quotes, and the delimiter is {self.delimiter!r}."
            raise DecoderError(f"{error} {hint}") from None
        second = columns.integer("type, or -1 for a node,")
        defaults = self._node if second == -1 else self._edge
        if second == -1:
            dst, kind = -1, columns.integer("node type") if defaults.type is None else defaults.type
        elif defaults.type is None:
            dst, kind = check_destination(columns.integer("destination")), second
        else:
            dst, kind = second, defaults.type
        weight = defaults.weight
        if weight is None:
            weight = parse_float(columns.one("weight"), "weight")
        created_at, removed_at = self._default_times
        if self.is_temporal:
            created_at = columns.time("creation time") if created_at is None else created_at
            removed_at = columns.time("removal time") if removed_at is None else removed_at
        yield src, dst, kind, weight, created_at, removed_at, self._features(columns, defaults)

    def _features(self, columns: _Columns, defaults: _Defaults) -> list[Feature]:
        features: list[Feature] = []
        while columns.left:
            slot = len(features)
            name, lengths = (
                defaults.features[slot] if slot < len(defaults.features) else (None, None)
            )
            if columns.rest_is_blank() and not (name == _TEXT and lengths):
                break
            try:
                name = name or columns.one("dtype").strip()
                if name != _TEXT and name not in DTYPES:
                    raise DecoderError(self._not_a_dtype(name, slot))
                if lengths is None:
                    parts = columns.one("length").split(self.length_delimiter)
                    lengths = [parse_integer(part, "length") for part in parts]
                features.append(self._feature(columns, name, lengths))
            except DecoderError as error:
                raise type(error)(f"Feature {slot}: {error}") from None
        return features

    def _feature(self, columns: _Columns, name: str, lengths: _Lengths) -> Feature:
        if not _are_lengths(lengths) or (name == _TEXT and list(lengths) not in ([0], [1])):
            form = "0 or 1" if name == _TEXT else f"n or n{self.length_delimiter}d"
            given = self.length_delimiter.join(map(str, lengths))
            raise DecoderError(f"The length must be {form}, not {brief(given)}.")
        count = lengths[0]
        if count == 0:
            return None
        if name == _TEXT:
            return self._text(columns)
        if len(lengths) == 1:
            return parse_array(columns.many(count, "values"), DTYPES[name])
        coordinates = parse_array(columns.many(count * max(lengths[1], 1), "coordinates"), INT64)
        values = parse_array(columns.many(count, "values"), DTYPES[name])
        return coordinates.reshape(count, -1) if lengths[1] else coordinates, values

    def _text(self, columns: _Columns) -> str:
        parts = [columns.one("text")]
        while columns.left and self._ends_in_escape(parts[-1]):
            parts[-1] = parts[-1].removesuffix(self.binary_escape)
            parts.append(columns.one("text"))
        return self.delimiter.join(parts)

    def _ends_in_escape(self, text: str) -> bool:
        """A doubled escape is plain text."""
        end, size = len(text), len(self.binary_escape)
        while text.endswith(self.binary_escape, 0, end):
            end -= size
        return (len(text) - end) // size % 2 == 1

    def _not_a_dtype(self, name: str, slot: int) -> str:
        hint = "The length of the feature before it may be wrong."
        if slot == 0:
            hint = "" if self.is_temporal else "If the lines have times, pass is_temporal=True."
        return (
            f"Expected a dtype such as float32, int64 or binary, not {brief(name)}. {hint}".strip()
        )


class _Columns:
    """A line's columns, read from left to right."""

    def __init__(self, columns: list[str]) -> None:
        self._columns = columns
        self.left = len(columns)

    def rest_is_blank(self) -> bool:
        return not (
            self._columns[-self.left].strip() or "".join(self._columns[-self.left :]).strip()
        )

    def one(self, what: str) -> str:
        if not self.left:
            raise DecoderError(f"The line ends before the {what.rstrip(',')}.")
        self.left -= 1
        return self._columns[-self.left - 1]

    def many(self, count: int, what: str) -> list[str]:
        if count > self.left:
            raise DecoderError(
                f"Expected {brief(count)} {what}, but the line has only {self.left}."
            )
        start = len(self._columns) - self.left
        self.left -= count
        return self._columns[start : start + count]

    def integer(self, what: str) -> int:
        return parse_integer(self.one(what), what)

    def time(self, what: str) -> int | None:
        text = self.one(what)
        return parse_integer(text, what) if text.strip() else None


def _are_lengths(lengths: Any) -> bool:
    return 1 <= len(lengths) <= 2 and min(lengths) >= 0


def _default_features(
    prefix: str, types: Sequence[Any] | None, lens: Sequence[_Lengths | None] | None
) -> list[tuple[str | None, _Lengths | None]]:
    if types and lens and len(types) != len(lens):
        raise ArgumentError(
            f"{prefix}_types has {len(types)} entries and {prefix}_lens has {len(lens)}. Give both "
            "one entry a feature, with None where the lines have the column."
        )
    names = [n if n is None or isinstance(n, str) else np.dtype(n).name for n in types or ()]
    for name in names:
        if name not in (None, _TEXT, *DTYPES):
            raise ArgumentError(
                f"{prefix}_types has {name!r}; use a numeric dtype, 'binary' or None."
            )
    for lengths in lens or ():
        if lengths is not None and not (
            isinstance(lengths, list | tuple) and _are_lengths(lengths)
        ):
            raise ArgumentError(f"{prefix}_lens has {lengths!r}; use [n], [n, d] or None.")
    return list(zip_longest(names, lens or ()))
