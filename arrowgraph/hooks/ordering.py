"""The order in which hooks run."""

from collections.abc import Iterable, Sequence, Set
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from arrowgraph.exceptions import UnresolvableHookDependenciesError
from arrowgraph.hooks.adapter import contract_of, hook_name, optional_inputs
from arrowgraph.hooks.contract import STAGES, DGHook
from arrowgraph.hooks.registry import advice

# For each hook's position, the positions of the hooks that must run first, and over which name.
Needs = dict[int, dict[int, str]]


def running_order(hooks: Sequence[DGHook], present: Set[str], key: str) -> tuple[DGHook, ...]:
    """Producers before consumers; otherwise first ready, first run, stage by stage.

    `present` is what a batch has before any hook runs. `key` only serves the messages.
    """
    needs = _declared_needs(hooks, present, key)
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise _cycle_error(hooks, needs, error.args[1], key) from None
    _add_optional_needs(hooks, needs)
    stages = [STAGES.index(contract_of(hook).stage) for hook in hooks]

    ready = [position for position in needs if not needs[position]]
    order = []
    while ready:
        first = min(ready, key=stages.__getitem__)
        ready.remove(first)
        order.append(hooks[first])
        for position, waiting_for in needs.items():
            if waiting_for.pop(first, None) is not None and not waiting_for:
                ready.append(position)
    return tuple(order)


def available_names(hooks: Iterable[DGHook], present: Set[str]) -> set[str]:
    return set(present).union(*(hook.produces for hook in hooks))


def _declared_needs(hooks: Sequence[DGHook], present: Set[str], key: str) -> Needs:
    needs: Needs = {position: {} for position in range(len(hooks))}
    unmet = []
    for position, hook in enumerate(hooks):
        for name in sorted(hook.requires):
            makers = [maker for maker in _makers(hooks, name) if maker != position]
            if name in hook.produces:
                # Hooks that rewrite one attribute do so in the order of their registration.
                makers = [m for m in makers if m < position or name not in hooks[m].requires]
            if not makers and name not in present:
                others = available_names(hooks, present) - set(hook.produces)
                unmet.append(
                    f"{hook_name(hook)} requires {name!r}, which no other hook of key {key!r} "
                    f"produces. {advice(name, others)}"
                )
            needs[position].update(dict.fromkeys(makers, name))
    if unmet:
        raise UnresolvableHookDependenciesError("\n".join(unmet))
    return needs


def _add_optional_needs(hooks: Sequence[DGHook], needs: Needs) -> None:
    """A hook also waits for what it uses if it is there, unless that is made from its output."""
    for maker, making in enumerate(hooks):
        for user, using in enumerate(hooks):
            for name in set(optional_inputs(using)).intersection(making.produces):
                if not _depends_on(needs, maker, user):
                    needs[user].setdefault(maker, name)


def _makers(hooks: Sequence[DGHook], name: str) -> list[int]:
    return [position for position, hook in enumerate(hooks) if name in hook.produces]


def _depends_on(needs: Needs, later: int, earlier: int) -> bool:
    reached, frontier = set(), {later}
    while frontier:
        reached |= frontier
        frontier = {first for position in frontier for first in needs[position]} - reached
    return earlier in reached


def _cycle_error(
    hooks: Sequence[DGHook], needs: Needs, cycle: list[int], key: str
) -> UnresolvableHookDependenciesError:
    links = "; ".join(
        f"{hook_name(hooks[later])} requires {needs[later][earlier]!r} "
        f"from {hook_name(hooks[earlier])}"
        for earlier, later in pairwise(cycle)
    )
    return UnresolvableHookDependenciesError(
        f"The hooks of key {key!r} form a cycle: {links}. Drop one of these requirements."
    )
