"""The three loaders on one small dataset, with hooks of every kind."""

import gc
import random
import resource
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, NodeLoader
from arrowgraph.hooks import (
    NegativeEdgeSamplerHook,
    NeighborSamplerHook,
    RecencyNeighborHook,
    StatefulHook,
    StatelessHook,
)
from tests.datasets import convert, random_edges

EDGES, NODES = 121, 13  # each leaves a last step of one row


class Noise(StatelessHook):
    produces = {"noise"}

    def __call__(self, dg, batch):
        batch.noise = torch.rand(2), np.random.random(), random.random()
        return batch


class Counter(StatefulHook):
    produces = {"so_far"}
    requires = {"nbr_nids", "nbr_nids_u"}

    def __init__(self):
        self.count = torch.zeros((), dtype=torch.int64)

    def __call__(self, dg, batch):
        self.count += 1 + dg.num_edge_events
        batch.so_far = int(self.count)
        return batch

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def write(folder):
    edges = ag.Edges(random_edges(EDGES, nodes=NODES, times=40), features=["x"], time_unit="s")
    nodes = pa.table({"k": np.arange(NODES), "size": np.arange(NODES) / 2})
    return convert([edges, ag.Nodes(nodes, key="k", features=["size"])], folder, binary=False)


def samplers():
    return [RecencyNeighborHook(num_nbrs=[3, 2]), NeighborSamplerHook([2, 2], id="u")]


def edge_loader(dataset, more=(), **options):
    hooks = [NegativeEdgeSamplerHook(), *samplers(), *(hook() for hook in more)]
    options = {"batch_size": 20, "shuffle": True} | options
    return DGDataLoader(dataset.graph(), hooks=hooks, **options)


def node_loader(dataset, more=(), **options):
    hooks = [*samplers(), *(hook() for hook in more)]
    query = "SELECT src AS id, max(time) AS time, count(*) AS label FROM edges GROUP BY src"
    options = {"batch_size": 4, "shuffle": True} | options
    return NodeLoader(dataset.graph(), query, hooks=hooks, **options)


def row_stream(dataset, more=(), **options):
    options = {"batch_size": 20, "shuffle": True, "shuffle_buffer": 30} | options
    return dataset.batches("SELECT eid, src, x FROM edges", ag.DFRow, **options)


LOADERS = (edge_loader, node_loader, row_stream)


def fields(batch):
    """Every value of a batch as a plain list, with a name for each hop."""
    values = batch.asdict() if isinstance(batch, ag.Batch) else vars(batch)
    flat = {}
    for name, value in values.items():
        if isinstance(value, list | tuple):
            flat |= {f"{name}.{hop}": each for hop, each in enumerate(value)}
        elif value is not None and not name.startswith("seed_node_nbr_mask"):
            flat[name] = value
    return {name: each.tolist() if torch.is_tensor(each) else each for name, each in flat.items()}


def listed(loader):
    return list(map(fields, loader))


@contextmanager
def few_descriptors(most):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    gc.collect()
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, limits[0]), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
