"""SQL expressions that check and convert the arguments of the table macros.

A macro's argument may have any type, and every branch of a CASE must bind for all of them. So
values are converted by way of text, and `typeof` picks the branch.
"""

from collections.abc import Sequence

from arrowgraph.storage.meta import Meta
from arrowgraph.storage.sql import quote_text, text_list

_MOST_NAMES = 12


def helper_macros(meta: Meta) -> dict[str, str]:
    """Scalar macros, as signature: body, for the expressions that several table macros share."""
    return {
        "arrowgraph_edge_type(x)": _type_number(meta.edge_types),
        "arrowgraph_node_type(x)": _type_number(meta.node_types),
        "arrowgraph_ticks(x, up)": _ticks(meta),
    }


def edge_type(meta: Meta, *, or_node_type: bool = False) -> str:
    """The number of the edge type that `type` names; NULL for any."""
    unknown = _refuse_type("edge", "type", meta.edge_types)
    node = "WHEN arrowgraph_node_type(type) IS NOT NULL AND node_type IS NULL THEN NULL"
    return f"""CASE WHEN type IS NULL THEN NULL
        WHEN arrowgraph_edge_type(type) IS NOT NULL THEN arrowgraph_edge_type(type)
        {node if or_node_type and meta.typed_keys else ""} ELSE {unknown} END"""


def node_type(meta: Meta) -> str:
    """The number of the key's node type: `node_type`, or a `type` that names no edge type."""
    return f"""CASE WHEN node_type IS NOT NULL THEN {named_node_type(meta)}
        WHEN arrowgraph_edge_type(type) IS NULL THEN arrowgraph_node_type(type) END"""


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


def _refuse_type(kind: str, argument: str, names: Sequence[str]) -> str:
    listed = ", ".join(names[:_MOST_NAMES]) + (", ..." if len(names) > _MOST_NAMES else "")
    return refuse(f"{argument} must be one of the {kind} types ({listed}), not ", argument)


def _ticks(meta: Meta) -> str:
    """The tick at or before the number or moment `x` or, with `up`, at or after it."""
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
        WHEN x::VARCHAR SIMILAR TO '-?[0-9]+' THEN x::VARCHAR::BIGINT
        WHEN up THEN ceil(x::VARCHAR::DECIMAL(38, 18))::BIGINT
        ELSE floor(x::VARCHAR::DECIMAL(38, 18))::BIGINT END"""
