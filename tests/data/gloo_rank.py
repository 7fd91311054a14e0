"""One rank of a process group: writes what its loaders gave, and which index parts it built."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import arrowgraph as ag
from arrowgraph.index import folder
from tests.data.loaders import LOADERS, edge_loader, listed

dist.init_process_group("gloo")
rank, dataset = dist.get_rank(), ag.open(sys.argv[1])
report, draft = {"built": []}, folder.IndexFolder._draft


def noting(index, recipe):
    report["built"].append(recipe.name)
    return draft(index, recipe)


folder.IndexFolder._draft = noting
for make in LOADERS:
    torch.manual_seed(rank)
    report[make.__name__] = listed(make(dataset, distributed=True))
try:
    edge_loader(dataset, batch_size=20 + rank, distributed=True)
except ag.ArgumentError as error:
    report["refusal"] = str(error)
Path(sys.argv[2], f"{rank}.json").write_text(json.dumps(report))
dist.destroy_process_group()
