"""SQL expressions that check and convert the arguments of the table macros.

A macro's argument may have any type, and every branch of a CASE must bind for all of them. So
values are converted by way of text, and `typeof` picks the branch.
"""

from collections.abc import Sequence

from arrowgraph.storage.meta import Meta
from arrowgraph.storage.sql import quote_text, text_list

_MOST_NAMES = 12
_UNKNOWN = "list_contains(arrowgraph_edge_types(type), -1)"

NODES = '(SELECT n.id, n."key", n.type, n.type_name FROM nodes n) n'
OF_TYPE = "coalesce(list_contains((SELECT _edge_types FROM _given), e.type), true)"
# Common tables, of which `_seed` has one row: the node's `_id` (or NULL) and all of `_given`.
SEED = f"""_found AS (
        SELECT CASE WHEN count(*) <= 1 THEN min(n.id) ELSE error(
            'Add node_type := ''...'', since nodes of several types have the key ' || min(_key)
        ) END AS _id
        FROM {NODES}, _given WHERE n."key" = _key AND (_node_type IS NULL OR n.type = _node_type)),
    _seed AS (FROM _given, _found)"""


def helper_macros(meta: Meta) -> dict[str, str]:
    """Scalar macros, as signature: body, for the expressions that several table macros share."""
    return {
        "arrowgraph_edge_types(x)": _type_numbers(meta.edge_types),
        "arrowgraph_node_type(x)": _type_number(meta.node_types),
        "arrowgraph_ticks(x, up)": _ticks(meta),
    }


def deferred(name: str, parameters: str, given: Sequence[str], query: str) -> dict[str, str]:
    """A table macro's signature and body. `query` may read `_given`, and has no user's text.

    DuckDB binds a macro as it is defined, which would slow down every first query. It cannot bind
    a string that depends on a parameter.
    """
    return {
        f"{name}({parameters}, arrowgraph_prefix := '')": f"""
    WITH _given AS (SELECT {", ".join(given)})
    FROM query(arrowgraph_prefix || $sql${query}$sql$)"""
    }


def of_seed(meta: Meta) -> list[str]:
    """The columns of `_given` that `SEED` needs, in a macro that takes a node.

    There, a `type` that names a node type and no edge type stands for `node_type`.
    """
    applies = f"node_type IS NULL AND {_UNKNOWN}"
    as_node_type = f"if({applies}, arrowgraph_node_type(type), NULL)" if meta.typed_keys else "NULL"
    return [
        f"node{'::VARCHAR' if meta.key_type == 'string' else ''} AS _key",
        f"coalesce({named_node_type(meta)}, {as_node_type}) AS _node_type",
        f"CASE WHEN {as_node_type} IS NULL THEN {edge_types(meta)} END AS _edge_types",
        f"{direction()} AS _direction",
    ]


def edge_types(meta: Meta) -> str:
    """The numbers of the edge types that `type`, or its items, name; NULL for any."""
    return f"""CASE WHEN {_UNKNOWN} THEN {_refuse_type("edge", "type", meta.edge_types)}
        ELSE arrowgraph_edge_types(type) END"""


def named_node_type(meta: Meta) -> str:
    """The number of the type that `node_type` names; NULL for any."""
    unknown = _refuse_type("node", "node_type", meta.node_types)
    return f"""CASE WHEN node_type IS NOT NULL
        THEN coalesce(arrowgraph_node_type(node_type), {unknown}) END"""


def direction() -> str:
    refusal = refuse("direction must be 'out', 'in' or 'both', not ", "direction")
    return f"CASE WHEN direction IN ('out', 'in', 'both') THEN direction ELSE {refusal} END"


def whole_number(name: str, least: int) -> str:
    refusal = refuse(f"{name} must be a whole number from {least} up, not ", name)
    return f"""CASE WHEN {name}::VARCHAR SIMILAR TO '[0-9]+(\\.0*)?'
        AND TRY_CAST({name}::VARCHAR AS BIGINT) >= {least}
        THEN {name}::VARCHAR::BIGINT ELSE {refusal} END"""


def share(name: str) -> str:
    refusal = refuse(f"{name} must be at least 0 and below 1, not ", name)
    return f"CASE WHEN {name} >= 0 AND {name} < 1 THEN {name}::DOUBLE ELSE {refusal} END"


def no_unit(what: str, value: str) -> str:
    return refuse(
        f"This dataset's times only give an order, so {what} must be a number, not ", value
    )


def interval(name: str) -> str:
    refusal = refuse(
        f"{name} must be a number of ticks or a positive interval such as '1 day', not ", name
    )
    # DuckDB would read a bare '5' as five seconds.
    return f"""CASE WHEN TRY_CAST({name}::VARCHAR AS INTERVAL) > INTERVAL 0 SECOND
        AND TRY_CAST({name}::VARCHAR AS DOUBLE) IS NULL
        THEN {name}::VARCHAR::INTERVAL ELSE {refusal} END"""


def is_number(name: str) -> str:
    return f"typeof({name}) SIMILAR TO '.*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*'"


def rounded_down(value: str, step: str) -> str:
    """The multiple of `step` at or below `value`. SQL's own division rounds towards zero."""
    return f"({value} - ({value} % {step} + {step}) % {step})"


def refuse(message: str, value: str) -> str:
    return f"error({quote_text(message)} || coalesce({value}::VARCHAR, 'NULL'))"


def _type_number(names: Sequence[str]) -> str:
    return f"""coalesce(list_position({text_list(names)}::VARCHAR[], x::VARCHAR) - 1,
        CASE WHEN {is_number("x")} AND x::VARCHAR SIMILAR TO '[0-9]{{1,9}}'
        AND TRY_CAST(x::VARCHAR AS INTEGER) < {len(names)} THEN x::VARCHAR::INTEGER END)"""


def _type_numbers(names: Sequence[str]) -> str:
    """For a name, a number or a list `x`. Several types may have one name, and -1 is no type."""
    numbers: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        numbers.setdefault(name, []).append(number)
    # The caller's `x` is pasted in, so the lambda's own name must be none of theirs.
    item = "arrowgraph_item"
    return f"""flatten(list_transform(
        CASE WHEN typeof(x) LIKE '%]' THEN TRY_CAST(x::VARCHAR AS VARCHAR[])
            WHEN x IS NOT NULL THEN [x::VARCHAR] END,
        lambda {item}: coalesce(
            ({[*numbers.values()]}::INTEGER[][])[
                list_position({text_list(numbers)}::VARCHAR[], {item})],
            CASE WHEN typeof(x) LIKE '%INT%' AND {item} SIMILAR TO '[0-9]{{1,9}}'
                AND TRY_CAST({item} AS INTEGER) < {len(names)} THEN [{item}::INTEGER] END,
            [-1])))"""


def _refuse_type(kind: str, argument: str, names: Sequence[str]) -> str:
    listed = ", ".join(names[:_MOST_NAMES]) + (", ..." if len(names) > _MOST_NAMES else "")
    return refuse(f"{argument} must be one of the {kind} types ({listed}), not ", argument)


def _ticks(meta: Meta) -> str:
    """The tick at or before the number or moment `x` or, with `up`, at or after it.

    Beyond 64 bits, as infinity is, it is the first or the last tick.
    """
    if not meta.temporal:
        return "NULL::BIGINT"
    if meta.time_unit.is_event_ordered:
        moment = no_unit("a time", "x")
    else:
        # A cast to TIMESTAMP drops an offset, and one to TIMESTAMPTZ assumes the session's zone.
        nanoseconds = r"""(1000::HUGEINT * CASE
            WHEN regexp_matches(x::VARCHAR, ':[0-9.]+ *[-+A-Za-z]')
            THEN epoch_us(x::VARCHAR::TIMESTAMPTZ) ELSE epoch_us(x::VARCHAR::TIMESTAMP) END
            + rpad(regexp_extract(x::VARCHAR, '\.\d{6}(\d{1,3})', 1), 3, '0')::INTEGER)"""
        tick = str(meta.time_unit.nanoseconds)
        later = f"({nanoseconds} + up::INTEGER * ({tick} - 1))"
        moment = f"{rounded_down(later, tick)} // {tick}"
    return f"""CASE WHEN x IS NULL THEN NULL
        WHEN NOT {is_number("x")}
        THEN greatest(least({moment}, {2**63 - 1}), {-(2**63)})::BIGINT
        WHEN TRY_CAST(x::VARCHAR AS BIGINT) IS NULL AND NOT isnan(x::VARCHAR::DOUBLE)
        THEN if(x::VARCHAR LIKE '-%', {-(2**63)}, {2**63 - 1})::BIGINT
        WHEN x::VARCHAR SIMILAR TO '-?[0-9]+' THEN x::VARCHAR::BIGINT
        WHEN up THEN ceil(x::VARCHAR::DECIMAL(38, 18))::BIGINT
        ELSE floor(x::VARCHAR::DECIMAL(38, 18))::BIGINT END"""
