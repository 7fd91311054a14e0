"""Making a batch twice, with its future and without, and comparing the two."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import history_of, whole, with_history, without_edges
from arrowgraph.core.lookups import graph_identity, is_temporal
from arrowgraph.core.past import without_future
from arrowgraph.data.blocks import Pass
from arrowgraph.data.pipeline import Pipeline
from arrowgraph.data.ranks import Ranks
from arrowgraph.hooks import DGHook
from arrowgraph.hooks.adapter import hook_name
from arrowgraph.hooks.base import as_array
from arrowgraph.util.seed import seeded

_Finish = Callable[[DGraph, DGBatch], DGBatch]


def audit_batch(
    batches: Pass,
    number: int,
    last_time: int,
    hooks: Sequence[DGHook],
    seed: int,
    ranks: Ranks,
    finish: _Finish,
) -> dict[str, str]:
    """An example for each attribute that depends on events after `last_time`.

    In a static graph, the batch's own edges stand for those.
    """
    context = batches.view(number).context
    view = context.view
    if is_temporal(view):
        where = f"the batch at position {context.position}, with no event after time {last_time}"

        def cut(graph: DGraph) -> DGraph:
            return without_future(graph, last_time)

        past = cut(view)
    else:
        where = f"the batch at position {context.position}, without its own edges"

        def cut(graph: DGraph) -> DGraph:
            return without_edges(graph, as_array(context.step.eid))

        history = whole(view) if history_of(view) is view else history_of(view)
        view, past = with_history(view, history), with_history(view, cut(history))

    def made(graph: DGraph, held: Callable[[DGraph], DGraph]) -> Iterator[tuple[DGHook, DGBatch]]:
        pipeline = Pipeline([_twin(hook, view, held) for hook in hooks], graph, seed, ranks)
        dg, batch = batches.on(graph)[number]
        for call in pipeline.split(0, graph)[1]:
            with seeded(seed):  # a stateful hook draws from the caller's generators
                batch = call(dg, batch)
            yield call.hook, batch
        yield hooks[-1], finish(dg, batch)

    *_, (_, real) = made(view, lambda graph: graph)
    done, remade = 0, real
    try:
        for _, remade in made(past, cut):  # noqa: B007
            done += 1
    except Exception as error:
        failed = hooks[min(done, len(hooks) - 1)]
        message = f"In {where}, {hook_name(failed)} raised {error!r}"
        return dict.fromkeys(sorted(failed.produces) or [hook_name(failed)], message)
    examples = (
        (name, _difference(name, vars(real).get(name), vars(remade).get(name)))
        for name in vars(real) | vars(remade)
    )
    return {name: f"{example} in {where}" for name, example in examples if example}


def _twin(hook: DGHook, view: DGraph, held: Callable[[DGraph], DGraph]) -> DGHook:
    """A copy whose state may change. Its own views of the dataset are replaced through `held`."""
    if (twin := copy.copy(hook)) is hook or not hasattr(hook, "__dict__"):
        return twin
    memo: dict[int, Any] = {id(hook): twin}
    for value in _reachable(vars(hook), set()):
        if isinstance(value, DGraph):
            memo[id(value)] = (
                held(value) if graph_identity(value) == graph_identity(view) else value
            )
        elif isinstance(value, torch.Tensor | np.ndarray) and not hook.has_state:
            memo[id(value)] = value
    for name, value in vars(hook).items():
        try:
            vars(twin)[name] = copy.deepcopy(value, memo)
        except Exception:  # such as a connection, which the two then share
            continue
    return twin


def _reachable(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) not in seen:
        seen.add(id(value))
        yield value
        for _, part in _parts(value):
            yield from _reachable(part, seen)


def _parts(value: Any) -> list[tuple[str, Any]]:
    """What a container or a plain object holds, each with the text that selects it."""
    if isinstance(value, DGraph | torch.Tensor | type | FunctionType | ModuleType):
        return []
    if isinstance(value, MethodType):
        return [(".__self__", value.__self__)]
    if isinstance(value, partial):
        return [(f".{name}", getattr(value, name)) for name in ("func", "args", "keywords")]
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", each) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{number}]", each) for number, each in enumerate(value)]
    slots = (name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()))
    names = [*getattr(value, "__dict__", ()), *slots]
    return [(f".{name}", getattr(value, name, None)) for name in names if name[:2] != "__"]


def _difference(path: str, real: Any, remade: Any) -> str | None:
    """The first place where they differ, with both values."""
    if real is remade or isinstance(real, FunctionType):
        return None
    if type(real) is not type(remade):
        return f"{path} is {real!r:.60}, but {remade!r:.60}"
    if isinstance(real, DGraph):
        return _difference(path, real.materialize(), remade.materialize())
    if isinstance(real, torch.Tensor):
        real, remade = (each.detach().to_dense().cpu() for each in (real, remade))
        real, remade = (
            (t.double() if t.is_floating_point() else t).numpy() for t in (real, remade)
        )
    if isinstance(real, np.ndarray | np.generic | float):
        return _array_difference(path, np.asarray(real), np.asarray(remade))
    ours, theirs = dict(_parts(real)), dict(_parts(remade))
    if ours or theirs:
        found = (_difference(path + key, ours.get(key), theirs.get(key)) for key in ours | theirs)
        return next(filter(None, found), None)
    return None if real == remade else f"{path} is {real!r:.60}, but {remade!r:.60}"


def _array_difference(path: str, real: np.ndarray, remade: np.ndarray) -> str | None:
    if real.shape != remade.shape:
        return f"{path} has shape {list(real.shape)}, but {list(remade.shape)}"
    if real.dtype.kind == "f":  # a query may add in another order
        differs = ~np.isclose(real, remade, rtol=1e-6, atol=0, equal_nan=True)
    else:
        differs = np.asarray(real != remade)
    if not differs.any():
        return None
    at = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
    return f"{path}{list(at) if at else ''} is {real[at]}, but {remade[at]}"
