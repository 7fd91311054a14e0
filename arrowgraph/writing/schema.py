"""One table's columns, out of those of many chunks."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.records import slot_of
from arrowgraph.storage.feature_types import is_list, is_number_list, is_text, kind_of
from arrowgraph.storage.meta import TableMeta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.staging import StagedColumn, StagedRows

MAX_CATEGORIES = 100_000  # meta.json lists them, and every query's views do
RENAMED_PREFIX = "original_"


class Columns:
    """Columns of one name are one column if their types widen to one without loss.

    Otherwise the later gets its type as a suffix. Names are compared as SQL does, without case.
    Foreign keys share a column only with each other, since theirs may widen from integers to text.
    """

    def __init__(
        self,
        table: str,
        previous: TableMeta | None,
        catalog: Catalog,
        notify: Callable[[str], None],
    ) -> None:
        self._table, self._notify, self._own = table, notify, catalog.own_columns(table)
        relations = catalog.base.relations if catalog.base and table == "nodes" else ()
        self._links = {each.link for each in relations}
        stored = previous.schema if previous else []
        self._fields = {each.name.casefold(): each for each in stored if each.name not in self._own}
        listed = previous.categories if previous else {}
        self.categories = {name: dict.fromkeys(values) for name, values in listed.items()}

    @property
    def fields(self) -> list[pa.Field]:
        return list(self._fields.values())

    def type_of(self, name: str) -> pa.DataType:
        return self._fields[name.casefold()].type

    def add(self, chunk: StagedRows) -> list[str]:
        """The final name of each of the chunk's columns."""
        own_names = {column.field.name.casefold() for column in chunk.columns}
        names: list[str] = []
        taken: set[str] = set()
        for column in chunk.columns:
            given = base = column.field.name.replace("\0", "") or "unnamed"
            if base.casefold() in self._own:
                base = RENAMED_PREFIX + base
                while base.casefold() in own_names:
                    base = RENAMED_PREFIX + base
            name = self._place(
                column, (each for each in _candidates(base, column) if each.casefold() not in taken)
            )
            # Such a column under another name is an error, and no notice should say otherwise.
            is_refused = chunk.keyed and given in (chunk.keyed.key, chunk.keyed.sequence)
            if name.casefold() != given.casefold() and (name == base or not is_refused):
                cause = (
                    "the dataset has a column of its own by that name"
                    if name == base
                    else "its type or use differs from earlier rows'"
                    if column.is_link or base in self._links
                    else "its type differs from earlier rows'"
                )
                self._notify(
                    f"In {self._table}, the column {given!r} is kept as {name!r}: {cause}."
                )
            if column.categories is not None:
                self._add_categories(name, column, chunk.origin)
            names.append(name)
            taken.add(name.casefold())
        return names

    def _place(self, column: StagedColumn, candidates: Iterator[str]) -> str:
        while (known := self._fields.get((name := next(candidates)).casefold())) is not None:
            same_use = (known.name in self.categories) == (column.categories is not None)
            same_use &= (known.name in self._links) == column.is_link
            new = _in_zones_of(known.type, column.field.type)
            common = _common_type(known.type, new, slot_of(column.field) is not None)
            if (column.categories is not None or column.is_link) and common is None:
                common = _category_type(known.type, column.field.type)
            if same_use and common is not None:
                self._fields[name.casefold()] = known.with_type(common)
                if new != column.field.type:
                    self._notify(
                        f"In {self._table}, the column {known.name!r} holds {known.type} and, in "
                        f"later rows, {column.field.type}. It keeps its first time zone, and a "
                        "time without one counts as UTC."
                    )
                return str(known.name)
        self._fields[name.casefold()] = pa.field(name, column.field.type)
        self._links.update([name] * column.is_link)
        return name

    def _add_categories(self, name: str, column: StagedColumn, origin: str) -> None:
        values = self.categories.setdefault(name, {})
        values.update(dict.fromkeys(column.categories or ()))
        if len(values) > MAX_CATEGORIES or any("\0" in each for each in column.categories or ()):
            raise InputError(
                f"{origin}: column {name!r} cannot be categorical: the limit is "
                f"{MAX_CATEGORIES:,} values, none with a NUL character. Keep it as an "
                "ordinary column."
            )


def check_widening(previous: Snapshot, tables: Mapping[str, TableMeta]) -> None:
    """Raise unless all stored values fit their new types. Reads only the columns that widen."""
    for table in tables.keys() & previous.meta.tables.keys():
        new, stored = tables[table].schema, previous.meta.tables[table].schema
        names = [
            each.name for each in stored if each.type not in (new.field(each.name).type, pa.null())
        ]
        # All at once: opening a file takes as long as it has columns.
        for batch in previous.scan(table, names) if names else ():
            for name, column in zip(names, batch.columns, strict=True):
                try:
                    column.cast(wider := new.field(name).type)
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
                    raise InputError(
                        f"The new rows need column {name!r} of {table} to be {wider}, and the "
                        f"{column.type} values in the dataset do not fit in that ({error}). Give "
                        "the new column the dataset's type, or another name."
                    ) from None


def _candidates(base: str, column: StagedColumn) -> Iterator[str]:
    yield base
    word = "category" if column.categories is not None else _type_word(column.field.type)
    typed = f"{base}_{'key' if column.is_link else word}"
    yield typed
    yield from (f"{typed}_{number}" for number in itertools.count(2))


def _type_word(kind: pa.DataType) -> str:
    if is_number_list(kind):
        return _type_word(kind.value_type)
    if (feature := kind_of(kind)) in ("sparse", "versioned"):
        holder = kind if feature == "sparse" else kind.value_type
        return f"{feature}_{_type_word(holder.field('values').type)}"
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    return re.split(r"\W", str(kind))[0]


def _category_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """A text file's categories are text, and the same ones may be numbers in another file."""
    spelled_alike = (is_text, pa.types.is_integer, pa.types.is_boolean)
    alike = all(any(is_kind(each) for is_kind in spelled_alike) for each in (first, second))
    return pa.string() if alike else None


def _in_zones_of(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """`second` with the time zones of `first`. A cast to it keeps each instant."""
    if first == second:
        return second
    if pa.types.is_timestamp(first) and pa.types.is_timestamp(second):
        return pa.timestamp(second.unit, first.tz)
    if is_list(first) and is_list(second):
        values = second.value_field.with_type(_in_zones_of(first.value_type, second.value_type))
        return pa.list_(values, getattr(second, "list_size", -1))
    if pa.types.is_map(first) and pa.types.is_map(second):
        items = second.item_field.with_type(_in_zones_of(first.item_type, second.item_type))
        return pa.map_(second.key_field, items, second.keys_sorted)
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        known = {child.name: child.type for child in first}
        return pa.struct(
            [
                each.with_type(_in_zones_of(known.get(each.name, each.type), each.type))
                for each in second
            ]
        )
    return second


def _common_type(first: pa.DataType, second: pa.DataType, exact: bool) -> pa.DataType | None:
    """`exact` is for feature slots, whose bytes in the binaries must stay as they were given."""
    if first == second or second == pa.null():
        return first
    if first == pa.null():
        return second
    if exact:
        return None
    if is_list(first) and is_list(second):
        values = _common_type(first.value_type, second.value_type, exact)
        sizes = {getattr(each, "list_size", -1) for each in (first, second)}
        return None if values is None else pa.list_(values, sizes.pop() if len(sizes) == 1 else -1)
    pair = (first, second)
    if any("duration[" in str(each) for each in pair):
        return None  # SQL sees a duration's bare ticks, so files of two units cannot share a column
    if any(map(pa.types.is_floating, pair)):
        if any(map(pa.types.is_decimal, pair)):
            return None
        if any(map(pa.types.is_integer, pair)):
            return pa.float64()  # the cast refuses an integer that it would round
    if pa.uint64() in pair and any(map(pa.types.is_signed_integer, pair)):
        return None
    if (kind_of(first) == "text") != (kind_of(second) == "text"):
        return None
    schemas = [pa.schema([("column", each)]) for each in pair]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None
