"""DeepGNN's JSON text: one node and all its edges a line."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from arrowgraph.decoders.base import MAX_FEATURES, Decoder, Feature, Record, VersionedFeature
from arrowgraph.decoders.values import INT64, brief, check_destination, is_whole, text_of, to_array
from arrowgraph.exceptions import ArgumentError, DecoderError

_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer", float: "a number"}


class _UnknownGroupError(DecoderError, KeyError):
    """DeepGNN raises KeyError here."""

    __str__ = Exception.__str__


class JsonDecoder(Decoder):
    """Reads a JSON object, as text or as a dict, and yields its node and then its edges.

    A node has `node_id`, `node_type`, `node_weight` and `edge`, a list. An edge has `src_id`,
    `dst_id`, `edge_type` and `weight`. Both may have `created_at`, `removed_at` and groups of
    features by id: `float_feature`, `int64_feature`, `sparse_float_feature`, `binary_feature`, ...
    Edges come out by type, creation time, removal time and destination. Times are always read:
    `is_temporal` is accepted for DeepGNN's sake.
    """

    parallel = True

    def __init__(self, is_temporal: bool = False) -> None:
        self.is_temporal = is_temporal

    def decode(self, line: str | bytes | dict[str, Any]) -> Iterator[Record]:
        if not isinstance(line, dict):
            if not (line if isinstance(line, bytes) else text_of(line, self)).strip():
                return
            line = _parse(line)
        node = _expect(line, dict, "A line")
        times = _times(node, 0, -1)
        record = (
            _member(node, "node_id", int),
            -1,
            _member(node, "node_type", int),
            _member(node, "node_weight", float),
            *times,
            self._features(node),
        )
        edges = []
        for position, edge in enumerate(_member(node, "edge", list)):
            try:
                edges.append(self._edge(_expect(edge, dict, "It"), times))
            except DecoderError as error:
                raise type(error)(f"Edge {position}: {error}") from None
        yield record
        edges.sort(key=lambda pair: pair[0])
        yield from (edge for _, edge in edges)

    def _edge(self, edge: dict[str, Any], node_times: tuple[int, int]) -> tuple[Any, Record]:
        """The edge's place in the order, and the edge."""
        src, dst = _member(edge, "src_id", int), check_destination(_member(edge, "dst_id", int))
        kind, weight = _member(edge, "edge_type", int), _member(edge, "weight", float)
        created_at, removed_at = _times(edge, 0, 0)
        order = (kind, created_at, math.inf if removed_at == -1 else removed_at, dst)
        return order, (src, dst, kind, weight, *_times(edge, *node_times), self._features(edge))

    def _features(self, item: dict[str, Any]) -> list[Feature]:
        found: dict[int, Feature] = {}
        for key, group in item.items():
            if "feature" not in key or group is None:
                continue
            dtype = None if key == "binary_feature" else self._dtype(key)
            for label, value in _expect(group, dict, repr(key)).items():
                slot = _slot(label, key)
                if slot in found:
                    raise DecoderError(f"Feature {slot} is given twice; all groups share the ids.")
                try:
                    found[slot] = _feature(value, dtype, key.startswith("sparse_"))
                except DecoderError as error:
                    raise type(error)(f"{key}[{label!r}]: {error}") from None
        return [found.get(slot) for slot in range(max(found, default=-1) + 1)]

    def _dtype(self, key: str) -> np.dtype:
        if scalar := self.convert_map.get(key.removeprefix("sparse_")):
            return np.dtype(scalar)
        raise _UnknownGroupError(
            f"{brief(key)} is not a group of features. Use binary_feature, or one of these, with "
            f"or without 'sparse_' before it: {', '.join(self.convert_map)}."
        )


def _parse(line: str | bytes) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at character {error.pos + 1}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise DecoderError(f"The line is not valid JSON: {cause}. Each line must be one whole object.")


def _expect(value: Any, kind: type, what: str) -> Any:
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    if kind is int and is_whole(value):
        return int(value)
    raise DecoderError(f"{what} must be {_KINDS[kind]}, not {brief(value)}.")


def _member(item: dict[str, Any], key: str, kind: type) -> Any:
    if key not in item:
        raise DecoderError(f"The key {key!r} is missing; there are {brief(list(item))}.")
    value = item[key]
    return value if type(value) is kind else _expect(value, kind, repr(key))


def _times(item: dict[str, Any], created_at: int, removed_at: int) -> tuple[int, int]:
    return (
        created_at if item.get("created_at") is None else _member(item, "created_at", int),
        removed_at if item.get("removed_at") is None else _member(item, "removed_at", int),
    )


def _slot(label: Any, key: str) -> int:
    text = str(label).strip()
    if text.isdecimal() and len(text) < 10 and int(text) < MAX_FEATURES:
        return int(text)
    raise DecoderError(f"{key} has the id {brief(label)}; ids go from 0 to {MAX_FEATURES - 1}.")


def _feature(value: Any, dtype: np.dtype | None, sparse: bool) -> Feature:
    if value is None:
        return None
    if dtype is None:
        return str(_expect(value, str, "It"))
    if sparse:
        coordinates = _numbers(_member(_expect(value, dict, "It"), "coordinates", list), INT64)
        return coordinates, _numbers(_member(value, "values", list), dtype)
    if not (_expect(value, list, "It") and isinstance(value[0], dict)):
        return _numbers(value, dtype)
    versions = [
        (
            _member(_expect(version, dict, "A version"), "created_at", int),
            _numbers(_member(version, "values", list), dtype),
        )
        for version in value
    ]
    try:
        return VersionedFeature(versions)
    except ArgumentError as error:
        raise DecoderError(str(error)) from None


def _numbers(values: list[Any], dtype: np.dtype) -> np.ndarray:
    """A list of numbers, or a list of equally long lists of numbers."""
    if not (values and isinstance(values[0], list)):
        return to_array(values, dtype)
    if any(not isinstance(row, list) or len(row) != len(values[0]) for row in values):
        raise DecoderError("The inner lists must all be equally long.")
    flat = to_array([number for row in values for number in row], dtype)
    return flat.reshape(len(values), len(values[0]))
