"""`collate` beside torch's `default_collate`, and graph collation beside PyG's.

python -m benchmarks.collate

Each row's results must be equal. Memory is what one call adds, in whole pages.
"""

import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.data import default_collate
from torch_geometric.data import Batch as PygBatch

import arrowgraph as ag
from benchmarks.harness import exit_if_failed, peak_bytes, print_table, verdict

ROUNDS = 41


class Sample(ag.Batchable):
    x: torch.Tensor
    mask: torch.Tensor
    y: torch.Tensor | int


def compare(ours: Callable[[], object], theirs: Callable[[], object]) -> list[str]:
    """Median microseconds of each, taken in turns so that drift hits both alike, and the ratio."""
    calls = max(1, int(0.005 / min(timeit.repeat(theirs, number=1, repeat=3))))
    rounds = [[timeit.timeit(work, number=calls) for work in (ours, theirs)] for _ in range(ROUNDS)]
    our_time, their_time = (statistics.median(each) / calls for each in zip(*rounds, strict=True))
    return [f"{our_time * 1e6:,.1f}", f"{their_time * 1e6:,.1f}", f"{their_time / our_time:.2f}x"]


def with_memory(rows: list[list[Any]]) -> list[list[object]]:
    """Measures the calls that end each row. It trims the heap, so it follows all the timings."""
    return [[*row, *(f"{peak_bytes(work) / 1e3:,.0f}" for work in works)] for *row, works in rows]


def check(ours: Any, theirs: Any) -> None:
    if isinstance(ours, ag.Batch):
        ours = ours.asdict()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def tensor_rows() -> list[list[object]]:
    rows: list[list[object]] = []
    for count, shape in ((8, (16,)), (64, (128,)), (1024, (128,)), (32, (3, 64, 64))):
        samples = [
            Sample(torch.rand(shape), torch.rand(16) < 0.5, torch.tensor(i)) for i in range(count)
        ]
        dicts, tensors = [dict(vars(each)) for each in samples], [each.x for each in samples]
        labelled = [Sample(each.x, each.mask, int(each.y)) for each in samples]
        for title, ours, theirs in (
            ("Batchables (torch: dicts) of 3 tensors", samples, dicts),
            ("the same with an int label", labelled, [dict(vars(each)) for each in labelled]),
            ("dicts of 3 tensors", dicts, dicts),
            ("bare tensors", tensors, tensors),
        ):
            works = partial(ag.collate, ours), partial(default_collate, theirs)
            checked = verdict(check, *(work() for work in works))
            rows.append([title, count, list(shape), *compare(*works), checked, works])
    return rows


def random_graph(nodes: int) -> ag.Graph:
    atoms = ag.Batch(ag.DFRow, x=torch.rand(nodes, 32), pos=torch.rand(nodes, 3))
    bonds = ag.Batch(ag.DFRow, edge_attr=torch.rand(nodes, 8))
    return ag.Graph(atoms, torch.randint(nodes, (nodes, 2)), bonds)


def graph_rows() -> list[list[object]]:
    rows: list[list[object]] = []
    for count, nodes in ((8, 25), (128, 25), (1024, 25), (32, 1000)):
        graphs = [random_graph(nodes) for _ in range(count)]
        datas = [graph.pyg() for graph in graphs]
        expected = PygBatch.from_data_list(datas).to_dict()
        checked = verdict(check, ag.collate(graphs).pyg().to_dict(), expected)
        works = partial(with_owners, graphs), partial(PygBatch.from_data_list, datas)
        rows.append([count, nodes, *compare(*works), checked, works])
    return rows


def with_owners(graphs: list[ag.Graph]) -> object:
    """PyG always builds `batch` and `ptr`, which we build on demand; so they are demanded."""
    joined = ag.collate(graphs)
    return joined, joined.batch, joined.ptr


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # as in a DataLoader worker
    tensors, graphs = tensor_rows(), graph_rows()
    more = ["check", "peak memory, kB", "peer's memory, kB"]
    header = ["input", "items", "shape of x", "collate, µs", "default_collate, µs", "speed-up"]
    print_table("Collating tensors, one thread", header + more, with_memory(tensors))
    header = ["graphs", "nodes each", "collate, µs", "from_data_list, µs", "speed-up"]
    print_table(
        "Collating graphs with two edges a node, one thread", header + more, with_memory(graphs)
    )
    exit_if_failed()


if __name__ == "__main__":
    main()
