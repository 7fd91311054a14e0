"""Which stored rows a table's row keys are compared with: order 1 is not review 1."""

from collections.abc import Sequence
from dataclasses import replace

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.rows.checked import Keyed
from arrowgraph.storage.meta import RowKey
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.schema import RENAMED_PREFIX
from arrowgraph.writing.staging import StagedRows

NO_ROW_KEY = (
    "An upsert of edges needs the column that identifies a row. Name it with --row-key (row_key=), "
    'or add the rows with --append (mode="append").'
)


def row_key_of(chunk: StagedRows, catalog: Catalog, mode: str) -> int | None:
    """The place of the chunk's key in `catalog.row_keys`, which it may add to; None without one."""
    if chunk.table not in catalog.row_keys:
        return None
    keys, keyed = catalog.row_keys[chunk.table], chunk.keyed
    names = catalog.edge_types if chunk.table == "edges" else catalog.node_types
    if keyed is None:
        if chunk.table == "edges" and mode == "upsert":
            raise ArgumentError(NO_ROW_KEY)
        if chunk.table == "edges" and keys:
            _check_unclaimed(chunk, catalog, keys, None)
        return None
    place = _place(chunk, keyed, catalog)
    if chunk.table == "edges" and chunk.is_deletes:
        types = set()
    elif chunk.table == "edges":
        types = _check_unclaimed(chunk, catalog, keys, place)
    else:
        types = {names.number(chunk.type_labels[0], chunk.origin)}
    sequence = keyed.sequence and _stored_name(keyed.sequence, chunk.table, catalog)
    keys[place] = replace(
        keys[place],
        sequence=sequence or keys[place].sequence,
        types=tuple(sorted({*keys[place].types, *types})),
    )
    return place


def check_key_names(chunk: StagedRows, final_names: Sequence[str], catalog: Catalog) -> None:
    """A column whose type does not fit is renamed, and a key there would never be found again."""
    roles = (chunk.keyed.key, chunk.keyed.sequence) if chunk.keyed else ()
    for column, final in zip(chunk.columns, final_names, strict=True):
        name = column.field.name
        if name in roles and final.casefold() != _free_name(name, chunk.table, catalog).casefold():
            raise InputError(
                f"{chunk.origin}: column {name!r} holds {column.field.type}, which does not go "
                "with its earlier rows. A row key or sequence needs one type throughout."
            )


def _place(chunk: StagedRows, keyed: Keyed, catalog: Catalog) -> int:
    keys = catalog.row_keys[chunk.table]
    if keyed.key is None:
        places = [place for place, key in enumerate(keys) if key.source == keyed.source]
        keys += [] if places else [RowKey(keyed.source, None)]
        return places[0] if places else len(keys) - 1
    column, known = _stored_name(keyed.key, "edges", catalog), catalog.edge_types.names
    for place, key in enumerate(keys):
        # A table with a column of types may be continued by a file of one type.
        continued = keyed.source[0] in {known[number] for number in key.types}
        if key.source == keyed.source or (continued and key.source[1:] == keyed.source[1:]):
            if str(key.column).casefold() != column.casefold():
                raise ArgumentError(
                    f"{chunk.origin}: these edges have the row key {key.column!r} in the dataset, "
                    f"so it cannot be {keyed.key!r} here."
                )
            return place
    keys.append(RowKey(keyed.source, column, types=_earlier_types(keyed, column, catalog)))
    return len(keys) - 1


def _earlier_types(keyed: Keyed, column: str, catalog: Catalog) -> tuple[int, ...]:
    """The types of the table's stored rows, if it gets a row key only now."""
    edge_type, base = keyed.source[0], catalog.base
    tables = [table for table in catalog.tables if table["kind"] == "edges"]
    ends = {
        (t.get("src_type"), t.get("dst_type")) for t in tables if t.get("edge_type") == edge_type
    }
    if len(ends) > 1:
        raise ArgumentError(
            "Edges between different node types share their edge type, so their row keys could "
            "not be told apart. Give each table an edge_type of its own."
        )
    if base is None:
        return ()
    others = {table.get("edge_type") for table in tables} - {edge_type}
    claimed = {number for key in catalog.row_keys["edges"] for number in key.types}
    claimed |= catalog.edge_types.links
    types = tuple(
        number
        for number, name in enumerate(base.edge_types)
        if (name == edge_type if edge_type else name not in others) and number not in claimed
    )
    if column not in base.tables["edges"].schema.names and any(base.edge_counts[n] for n in types):
        raise ArgumentError(
            f"The dataset's edges have no column {column!r}, so it cannot be their row key. Name "
            "one of their own columns, or convert again with --row-key and --overwrite."
        )
    return types


def _check_unclaimed(
    chunk: StagedRows, catalog: Catalog, keys: Sequence[RowKey], own: int | None
) -> set[int]:
    """The chunk's edge types, none of which may belong to a key but its `own`."""
    types = {catalog.edge_types.number(label, chunk.origin) for label in chunk.type_labels}
    for place, key in enumerate(keys):
        if place != own and (shared := types.intersection(key.types)):
            raise InputError(
                f"{chunk.origin}: edges of the type {catalog.edge_types.names[min(shared)]!r} come "
                f"from another table, with the row key {key.column!r}. Give these rows that "
                "table's arguments, or a type of their own."
            )
    return types


def _stored_name(name: str, table: str, catalog: Catalog) -> str:
    name = _free_name(name, table, catalog)
    stored = catalog.base.tables[table].schema.names if catalog.base else ()
    return next((each for each in stored if each.casefold() == name.casefold()), name)


def _free_name(name: str, table: str, catalog: Catalog) -> str:
    return RENAMED_PREFIX + name if name.casefold() in catalog.own_columns(table) else name
