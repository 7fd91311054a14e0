"""The tensors of `DGData.from_raw`, from the columns of CSV files or DataFrames."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import torch
from torch import Tensor

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, InputError, NotFoundError


class Frame(ABC):
    """Named columns. `label` says where they come from, for messages."""

    label: str
    names: Sequence[Any]

    @abstractmethod
    def __init__(self, source: Any, role: str) -> None: ...

    @abstractmethod
    def _array(self, name: str, dtype: type) -> np.ndarray:
        """`[rows]`, or `[rows, D]` for a column of lists."""

    def integers(self, name: str) -> Tensor:
        return torch.tensor(self._checked(name, np.int64))

    def features(self, names: str | Sequence[str]) -> Tensor:
        columns = [names] if isinstance(names, str) else names
        return torch.tensor(np.column_stack([self._checked(name, np.float32) for name in columns]))

    def _checked(self, name: str, dtype: type) -> np.ndarray:
        if name not in self.names:
            raise InputError(f"{self.label} has no column {name!r}. It has: {list(self.names)}.")
        try:
            return self._array(name, dtype)
        except ValueError as error:
            wanted = "integers" if dtype is np.int64 else "numbers, or equally long lists of them"
            raise InputError(
                f"Column {name!r} of {self.label} must hold {wanted}: {error}"
            ) from None


class CsvFrame(Frame):
    def __init__(self, source: Any, role: str) -> None:
        self.label = os.fspath(source)
        try:
            with pyarrow.csv.open_csv(self.label) as reader:
                self.names = reader.schema.names
            # As text, so that no guessed type rounds a value.
            text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string()))
            self._table = pyarrow.csv.read_csv(self.label, convert_options=text)
        except FileNotFoundError:
            raise NotFoundError(f"The {role} file {self.label} does not exist.") from None
        except pa.ArrowInvalid as error:
            raise InputError(f"{self.label} cannot be read as CSV: {error}") from None

    def _array(self, name: str, dtype: type) -> np.ndarray:
        text = pc.utf8_trim_whitespace(self._table[name])
        return text.cast(pa.from_numpy_dtype(dtype)).to_numpy()


class PandasFrame(Frame):
    def __init__(self, source: Any, role: str) -> None:
        if not hasattr(source, "columns"):
            raise ArgumentTypeError(f"{role}_df must be a DataFrame, not {type(source).__name__}.")
        self.label, self.names, self._frame = f"{role}_df", list(source.columns), source

    def _array(self, name: str, dtype: type) -> np.ndarray:
        values = self._frame[name].to_numpy()
        if values.dtype == object:
            values = np.array(values.tolist())
        if dtype is np.int64 and values.dtype.kind == "f":
            if not ((values == np.floor(values)) & (np.abs(values) <= 2**53)).all():
                raise ValueError("it has fractions, missing values or floats too large to be exact")
        elif values.dtype.kind not in ("iu" if dtype is np.int64 else "biuf"):
            raise ValueError(f"it has {values.dtype}")
        return values.astype(dtype)


def read_tensors(
    frame_class: type[Frame],
    edges: Sequence[Any],
    node_x: Sequence[Any],
    node_y: Sequence[Any],
    static: Sequence[Any],
) -> dict[str, Any]:
    """Each group is a source, or None, and then its column names in the constructors' order."""
    source, src, dst, time, values, types = edges
    frame = frame_class(source, "edge")
    tensors = {
        "edge_time": frame.integers(time),
        "edge_index": torch.stack([frame.integers(src), frame.integers(dst)], dim=1),
        "edge_x": frame.features(values) if values else None,
        "edge_type": None if types is None else frame.integers(types),
    }
    for role, (source, ids, time, values) in (("node_x", node_x), ("node_y", node_y)):
        if source is None:
            continue
        if ids is None or time is None:
            raise ArgumentError(f"The {role} table needs {role}_nids_col and {role}_time_col.")
        frame = frame_class(source, role)
        tensors |= {f"{role}_nids": frame.integers(ids), f"{role}_time": frame.integers(time)}
        tensors[role] = frame.features(values) if values else None
    source, values, types = static
    if source is not None:
        if not values and types is None:
            raise ArgumentError("The static node table needs static_node_x_col or node_type_col.")
        frame = frame_class(source, "static_node_x")
        tensors["static_node_x"] = frame.features(values) if values else None
        tensors["node_type"] = None if types is None else frame.integers(types)
    return tensors
