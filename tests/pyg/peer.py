"""Runs PyG's loaders on pyg-lib, in that environment: `python peer.py CASES RESULTS`.

Both files are pickles of plain values, so that the two sides need no library in common.
"""

import pickle
import sys
from pathlib import Path

import torch


def tensors(value):
    """A tensor travels as a list under the key "tensor"."""
    if isinstance(value, dict):
        if "tensor" in value:
            return torch.tensor(value["tensor"])
        return {name: tensors(each) for name, each in value.items()}
    return tuple(map(tensors, value)) if isinstance(value, tuple) else value


def plain_stores(batch):
    """Each store's attributes as plain values, and the dtypes of its tensors."""
    stores = {None: batch.to_dict()}
    if hasattr(batch, "edge_items"):
        stores = {key: dict(store) for key, store in (*batch.node_items(), *batch.edge_items())}
    return {
        key: {
            name: (value.tolist(), str(value.dtype)) if torch.is_tensor(value) else (value, None)
            for name, value in store.items()
        }
        for key, store in stores.items()
    }


def run(stores, loader, options):
    from torch_geometric import data, transforms
    from torch_geometric import loader as loaders

    graph = data.Data(**tensors(stores[None])) if None in stores else data.HeteroData()
    for key, attributes in stores.items() if None not in stores else ():
        graph[key].update(tensors(attributes))
    options = tensors(options)
    if options.pop("undirected", False):
        graph = transforms.ToUndirected()(graph)
    return list(map(plain_stores, getattr(loaders, loader)(graph, **options)))


if __name__ == "__main__":
    import torch_geometric.typing

    assert torch_geometric.typing.WITH_PYG_LIB
    cases = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps({name: run(*case) for name, case in cases.items()}))
