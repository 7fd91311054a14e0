"""`NeighborLoader` and `LinkNeighborLoader`, with PyG's arguments and PyG's batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from arrowgraph._optional import require
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.channels import checked_fanouts
from arrowgraph.core.graph import pinned
from arrowgraph.core.lookups import dataset_meta
from arrowgraph.core.subgraphs import SubgraphSampler
from arrowgraph.data import NodeLoader
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, UnsupportedError
from arrowgraph.pyg.frames import TensorFrames
from arrowgraph.pyg.links import link_inputs, named_relation
from arrowgraph.pyg.nodes import node_inputs
from arrowgraph.pyg.sampling import Inputs, StoresHook
from arrowgraph.pyg.stores import Layout
from arrowgraph.util.settings import default_seed, plain

Fanout = Sequence[int] | Mapping[Any, Sequence[int]]

_TIME_ATTRS = ("time", "edge_time", "t")
_NODE_LOADERS_OWN = ("nodes", "times", "labels", "node_features", "hooks", "hook_manager", "dg")


class _Loader(NodeLoader):
    """A `NodeLoader` of the inputs' rows, whose one hook makes PyG's stores."""

    def _check(self, given: Mapping[str, Any], times: str) -> SubgraphSampler:
        """Refuse what is not supported. `given` has the constructor's arguments."""
        dg, time_attr, name = given["data"], given["time_attr"], type(self).__name__
        if not isinstance(dg, DGraph):
            raise ArgumentTypeError(
                f"{name} takes a DGraph, not {type(dg).__name__}. Convert it once, with "
                "ds = arrowgraph.convert(data, path), and pass ds.graph()."
            )
        require("torch_geometric.data", name, "torch_geometric")
        kind = getattr(given["subgraph_type"], "value", given["subgraph_type"])
        refused = {
            f"subgraph_type={kind!r}": kind != "directional",
            "directed=False": not given["directed"],
            "replace=True with temporal_strategy='last'": given["replace"]
            and given["temporal_strategy"] == "last",
        }
        for each in ("weight_attr", "transform_sampler_output", "neighbor_sampler"):
            refused[each] = given[each] is not None
        for each in (*_NODE_LOADERS_OWN, "hook_key"):
            refused[each] = each in given["options"]
        if found := [each for each, is_refused in refused.items() if is_refused]:
            raise UnsupportedError(f"arrowgraph's {name} does not support {' or '.join(found)}.")
        if (strategy := given["temporal_strategy"]) not in ("uniform", "last"):
            raise ArgumentError(f"temporal_strategy must be 'uniform' or 'last', not {strategy!r}.")
        if time_attr is None and given[times] is not None and not isinstance(given[times], str):
            raise ArgumentError(f"{times} needs time_attr='time', which turns on sampling by time.")
        if time_attr is not None:
            _check_time_attr(dg, time_attr)
        counts = given["num_neighbors"]
        if isinstance(counts, Mapping):
            counts = {_relation(key): each for key, each in counts.items()}
        return SubgraphSampler(
            checked_fanouts(counts, "num_neighbors"),
            "recent" if strategy == "last" else "uniform",
            "both" if given["undirected"] else "in",
            inclusive=True,
            replace=bool(given["replace"]),
            pooled=len(dataset_meta(dg).node_types) <= 1 and not isinstance(counts, Mapping),
            keeps_repeats=True,
            free_seeds=True,
        )

    def _begin(
        self, given: Mapping[str, Any], sampler: SubgraphSampler, inputs: Inputs, labels: bool
    ) -> None:
        dg, options, timed = given["data"], dict(given["options"]), inputs.times is not None
        sampler = replace(sampler, timed=timed, merge=not (timed or given["disjoint"]))
        if not timed:
            sampler = replace(sampler, strategy="uniform", inclusive=False, free_seeds=False)
        _check_complete(sampler, dg)
        if not isinstance(frames := given["frames"], TensorFrames | None):
            raise ArgumentTypeError(f"frames takes a TensorFrames, not {type(frames).__name__}.")
        dg = dg if frames is None else frames._graph(dg)
        layout = Layout(dg, sampler, given["time_attr"], labels)
        for name in ("sampler", "batch_sampler", "collate_fn"):
            if options.get(name) is None:  # torch's default
                options.pop(name, None)
        seed = options.pop("seed", None)
        settings = plain(vars(sampler) | vars(inputs))
        settings["negatives"] = plain(getattr(vars(inputs).get("negatives"), "__dict__", None))
        hook_seed = default_seed(options.get("generator")) if seed is None else seed
        # A trainer finds a constructor's arguments by their names.
        vars(self).update(
            {name: given[name] for name in ("data", "num_neighbors", "transform", "frames")}
        )
        self._is_hetero = layout.is_hetero
        super().__init__(
            dg,
            inputs.ids,
            hooks=[StoresHook(layout, inputs, hook_seed, settings)],
            times=inputs.times,
            labels=torch.arange(len(inputs.ids)),
            node_features=False,
            seed=seed,
            **options,
        )

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return map(self._as_data, super().__iter__())

    def _as_data(self, batch: DGBatch) -> Any:
        from torch_geometric.data import Data, HeteroData

        stores, data = vars(batch).pop("stores"), HeteroData() if self._is_hetero else Data()
        for key, attributes in stores.items():
            store = data if key is None else data[key]
            if (frames := vars(self)["frames"]) is not None and "node_id" in attributes:
                ids = attributes["node_id"]
                x = attributes.pop("x", torch.empty(len(ids), 0, device=ids.device))
                attributes["tf"] = frames._frame(key, x)
            for name, value in attributes.items():
                store[name] = value
        transform = vars(self)["transform"]
        return data if transform is None else transform(data)

    def _audited(self, batches: Any, number: int) -> tuple[Any, int, int]:
        batches, number, last_time = super()._audited(batches, number)
        return batches, number, last_time + 1  # the bound is inclusive


class NeighborLoader(_Loader):
    """PyG's `NeighborLoader`, with a `DGraph` as its `data`. The arguments keep their meanings.

    It yields `HeteroData` if the graph has several node types or an argument names a type, and
    otherwise `Data`. `input_nodes` and `n_id` count within a type, in the order of
    `dg.node_ids(type)`; `node_id` and `edge_id` have the dataset's own ids. `input_nodes` may also
    be a query, as in `NodeLoader`, whose times turn on sampling by time and whose labels become the
    seeds' `y`.

    With `time_attr="time"`, each seed has its own subgraph, and sees the nodes, edges and values up
    to and with its time. `undirected` adds the reverse of each relation that has none. With
    `frames`, nodes have a `tf` in place of `x`.

    `options` are `batch_size`, `shuffle` and the others of `NodeLoader`. `is_sorted` and
    `filter_per_worker` change nothing. An argument that is not supported raises by its name.
    """

    def __init__(
        self,
        data: DGraph,
        num_neighbors: Fanout,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: None = None,
        directed: bool = True,
        *,
        undirected: bool = False,
        frames: TensorFrames | None = None,
        **options: Any,
    ) -> None:
        if self._stand_in(options):
            return
        data = pinned(data)
        given = _arguments(locals())
        sampler = self._check(given, "input_time")
        inputs = node_inputs(data, input_nodes, input_time, time_attr, not sampler.pooled)
        sampler = _pooled(sampler, inputs.store is None)
        self._begin(given, sampler, inputs, labels=inputs.labels is None)


class LinkNeighborLoader(_Loader):
    """PyG's `LinkNeighborLoader`, with a `DGraph` as its `data`; see `NeighborLoader`.

    Without positions in `edge_label_index`, the links are the view's edges of that relation, in the
    order of their `eid`s. A link sees itself if it is an edge of the graph, at its own time too.
    Negatives are drawn among the nodes that exist by their link's time, and may be true links.
    """

    def __init__(
        self,
        data: DGraph,
        num_neighbors: Fanout,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: None = None,
        directed: bool = True,
        *,
        undirected: bool = False,
        frames: TensorFrames | None = None,
        **options: Any,
    ) -> None:
        if self._stand_in(options):
            return
        data = pinned(data)
        given = _arguments(locals())
        sampler = self._check(given, "edge_label_time")
        if time_attr is not None and edge_label_time is None:
            raise ArgumentError(f"time_attr={time_attr!r} needs edge_label_time.")
        if neg_sampling_ratio:
            neg_sampling = "binary", neg_sampling_ratio
        sampler = _pooled(sampler, named_relation(edge_label_index)[0] is None)
        inputs = link_inputs(
            data,
            sampler.channels(data),
            edge_label_index,
            edge_label,
            edge_label_time,
            neg_sampling,
            bool(disjoint) or time_attr is not None,
        )
        self._begin(given, sampler, inputs, labels=True)


def _arguments(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if name != "self"}


def _pooled(sampler: SubgraphSampler, names_no_type: bool) -> SubgraphSampler:
    return replace(sampler, pooled=sampler.pooled and names_no_type)


def _relation(key: Any) -> Any:
    return tuple(key.split("__")) if isinstance(key, str) and key.count("__") == 2 else key


def _check_time_attr(dg: DGraph, time_attr: Any) -> None:
    meta = dataset_meta(dg)
    if not meta.temporal:
        raise ArgumentError(
            f"This graph has no times, so time_attr={time_attr!r} cannot apply to it. Convert it "
            "with Edges(time=...) or Nodes(created_at=...), or a PyG graph with time='time'."
        )
    tables: list[Any] = [*meta.relations, *map(meta.node_schema, meta.timed_node_types)]
    columns = (column for table in tables for column in table.columns or ())
    own = {column.name for column in columns if column.stored in ("time", "created_at")}
    if time_attr not in (*_TIME_ATTRS, *own):
        raise ArgumentError(
            f"time_attr={time_attr!r} is not a time of this graph. Pass 'time' for those that it "
            "was converted with."
        )


def _check_complete(sampler: SubgraphSampler, dg: DGraph) -> None:
    """As in PyG, a dict of fan-outs leaves nothing out by accident."""
    if None in (named := dict(sampler.fanouts)):
        return
    for channel in sampler.channels(dg):
        if channel.name not in named and channel.name[1] not in named:
            raise ArgumentError(
                f"num_neighbors has no counts for {channel.name}. Give it zeros to leave it out."
            )
