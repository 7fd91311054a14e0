"""One table's schema, features and labels, out of many chunks and an earlier version."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.records import slot_of
from arrowgraph.storage.feature_types import is_number_list, kind_of
from arrowgraph.storage.meta import MAX_FEATURE_WIDTH, Feature, TableMeta
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.schema import Columns
from arrowgraph.writing.staging import StagedRows

Span = tuple[int, int]  # the shortest and longest cell that is not empty
Slots = dict[int, set[tuple[int, str]]]  # for each type, its (slot, column) pairs

_EMPTY: Span = (0, 0)
_RAGGED: Span = (1, 2)


class Layout:
    """`earlier_types` are the types that the `previous` version had rows of."""

    def __init__(
        self,
        table: str,
        previous: TableMeta | None,
        earlier_types: Collection[int],
        catalog: Catalog,
        notify: Callable[[str], None],
    ) -> None:
        self._table, self._notify = table, notify
        self._columns = Columns(table, previous, catalog, notify)
        self._slots: dict[str, Slots] = {"features": defaultdict(set), "labels": defaultdict(set)}
        self._spans: dict[tuple[str, int | None], Span] = defaultdict(lambda: _EMPTY)
        self._settled: dict[tuple[str, int], int] = {}
        self._earlier_features: Slots = {}
        if previous is None:
            return
        for column in previous.schema:
            if is_number_list(column.type):
                width = previous.widths.get(column.name)
                self._spans[column.name, None] = _RAGGED if width is None else (width, width)
        for use, slots in self._slots.items():
            for feature in getattr(previous, use):
                for number in feature.types or earlier_types:
                    slots[number].add((feature.slot, feature.column))
                    span = _RAGGED if feature.kind == "ragged" else (feature.width, feature.width)
                    self._spans[feature.column, number] = span
                    if feature.kind == "dense" and feature.width:
                        self._settled[feature.column, number] = feature.width
        self._earlier_features = {n: set(each) for n, each in self._slots["features"].items()}

    def add(self, chunk: StagedRows, types: Sequence[int], *, merges: bool = False) -> list[str]:
        """The final names of the chunk's columns. `types` has the number of each local type.

        If the rows are merged into stored ones, their features and labels join the type's.
        """
        names = self._columns.add(chunk)
        for name, column in zip(names, chunk.columns, strict=True):
            slot = slot_of(column.field)
            for local, span in column.lengths.items():
                self._widen(name, types[local], span, chunk.origin)
                if slot is not None:
                    self._slots["features"][types[local]].add((slot, name))
        final = {column.field.name: name for name, column in zip(names, chunk.columns, strict=True)}
        for use, slots in self._slots.items():
            chosen = set(enumerate(final[name] for name in getattr(chunk, use)))
            for number in types if chosen else ():
                if merges:
                    had = {name for _, name in slots[number]}
                    new = [name for _, name in sorted(chosen) if name not in had]
                    after = max((slot + 1 for slot, _ in slots[number]), default=0)
                    slots[number] |= set(enumerate(new, after))
                elif self._table == "nodes" and chosen < slots[number] and self._earlier_features:
                    self._notify(
                        f"The new nodes lack the {use} {_listed(slots[number] - chosen)}, which "
                        "are 0 in tensors until an upsert brings them."
                    )
                elif slots[number] and slots[number] != chosen:
                    raise InputError(
                        f"{chunk.origin}: its {use} are {_listed(chosen)}, but earlier "
                        f"{self._table} of the same type have {_listed(slots[number])}. Give the "
                        f"same {use}, in the same types, or give these rows a type of their own."
                    )
                else:
                    slots[number] = chosen
        if chunk.featureless and not merges:
            self._check_featureless(chunk, names, types)
        return names

    def meta(self, own: Sequence[pa.Field], types: Collection[int]) -> TableMeta:
        """The table without its files. `own` are our columns, and `types` all that have rows."""
        lists = [each.name for each in self._columns.fields if is_number_list(each.type)]
        spans = {name: self._spans[name, None] for name in lists}
        return TableMeta(
            schema=pa.schema([*own, *self._columns.fields]),
            features=self._features("features", types),
            labels=self._features("labels", types),
            widths={
                name: longest for name, (shortest, longest) in spans.items() if shortest == longest
            },
            categories={name: tuple(values) for name, values in self._columns.categories.items()},
        )

    def _check_featureless(
        self, chunk: StagedRows, names: Sequence[str], types: Sequence[int]
    ) -> None:
        """A type has one list of features, so its rows can go without only by having no values."""
        for slots in filter(None, (self._earlier_features.get(number) for number in types)):
            filled = {
                name for name, column in zip(names, chunk.columns, strict=True) if column.lengths
            }
            if used := {slot for slot in slots if slot[1] in filled}:
                raise InputError(
                    f"{chunk.origin}: no features are asked for, but it has values in "
                    f"{_listed(used)}, which earlier {self._table} of its type have as features. "
                    "Leave out the argument or those columns, or give these rows their own type."
                )
            self._notify(
                f"The new {self._table} have no features, but their type has {_listed(slots)}. "
                "Those are missing in the new rows, and so 0 in tensors."
            )

    def _widen(self, name: str, number: int, span: Span, origin: str) -> None:
        if span == _EMPTY:
            return
        width = self._settled.get((name, number))
        if width is not None and span != (width, width):
            raise InputError(
                f"{origin}: the feature {name!r} has {width} values a row in the dataset, but "
                f"{span[span[0] == width]} here. Correct it, or convert all the files again."
            )
        if span[1] > MAX_FEATURE_WIDTH:
            raise InputError(
                f"{origin}: column {name!r} has {span[1]:,} values in one row, and the limit is "
                f"{MAX_FEATURE_WIDTH:,}. Split it, or store it as a sparse feature."
            )
        for key in ((name, number), (name, None)):
            shortest, longest = self._spans[key]
            self._spans[key] = (min(shortest or span[0], span[0]), max(longest, span[1]))

    def _features(self, use: str, all_types: Collection[int]) -> tuple[Feature, ...]:
        types_of: dict[Feature, list[int]] = defaultdict(list)
        for number, slots in sorted(self._slots[use].items()):
            for slot, name in sorted(slots):
                types_of[self._feature(name, slot, number)].append(number)
        features = (
            feature if set(types) >= set(all_types) else replace(feature, types=tuple(types))
            for feature, types in types_of.items()
        )
        return tuple(sorted(features, key=lambda feature: feature.slot))

    def _feature(self, name: str, slot: int, number: int) -> Feature:
        kind = self._columns.type_of(name)
        if name in self._columns.categories:
            return Feature(name, slot, "category", 1)
        if not is_number_list(kind):
            plain = kind_of(kind) or "dense"  # a column of nothing but nulls
            return Feature(name, slot, plain, int(plain == "dense"))
        shortest, longest = self._spans[name, number]
        if shortest == longest:
            return Feature(name, slot, "dense", longest)
        self._notify(
            f"In {self._table}, the rows of {name!r} differ in length, so tensors leave it out."
        )
        return Feature(name, slot, "ragged", 0)


def _listed(slots: set[tuple[int, str]]) -> str:
    return ", ".join(repr(name) for _, name in sorted(slots))
