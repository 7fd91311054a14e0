"""A small GNN for two of rel-f1's tasks, on PyG's layers.

    python examples/formula1_gnn.py FOLDER driver-dnf|driver-position [--seeds 5] [--stale 4]

FOLDER is the dataset of formula1.py. Each part is scored in two ways. Frozen, its seeds see nothing
after the part's first day, however late they are: that is how RelBench's test scores are made.
Rolling, each sees everything up to its own time. The epoch with the best frozen validation score is
the one that is tested.

A frozen seed knows nothing of its last years, so half of the training seeds are kept from up to
`--stale` years of theirs too. With 0, training is as in RelBench.
"""

import argparse
import copy

import numpy as np
import torch
from formula1 import CUT_OFFS, auroc, labels_sql
from torch import nn
from torch_geometric.nn import SAGEConv

import arrowgraph as ag
from arrowgraph.pyg import NeighborLoader

WIDTH, YEAR = 32, 365 * 86_400
FEATURES = {
    "drivers": ["(year(dob) - 1970) / 10", "nationality"],
    "results": [
        *("grid / 10", "positionOrder / 10", "position IS NULL", "statusId = 1"),
        *("ln(1 + points)", "laps / 50"),
    ],
    "standings": ["position / 20", "ln(1 + points) / 2", "ln(1 + wins)"],
    "qualifying": ["position / 10"],
    "constructors": ["nationality"],
    "races": ["round / 10"],
}
# For each hop, the relations that it follows and how many of their newest edges.
HOPS = [
    {
        ("results", "f2p_driverId", "drivers"): 24,
        ("standings", "f2p_driverId", "drivers"): 4,
        ("qualifying", "f2p_driverId", "drivers"): 8,
    },
    {
        ("constructors", "rev_f2p_constructorId", "results"): 1,
        ("races", "rev_f2p_raceId", "standings"): 1,
    },
]
NAMES = [
    f"{side}f2p_{to}Id"
    for side in ("", "rev_")
    for to in ("circuit", "constructor", "driver", "race")
]
FAN_OUT = dict.fromkeys(NAMES, (0, 0)) | {
    relation: [each.get(relation, 0) for each in HOPS] for hop in HOPS for relation in hop
}


class Encoder(nn.Module):
    """One node type's numbers and categories, and how long before the label each node is."""

    def __init__(self, layout: ag.FeatureLayout) -> None:
        super().__init__()
        self.layout, self.linear = layout, nn.Linear(len(layout.numbers) + 2, WIDTH)
        sizes = [len(values) + 1 for values in layout.categories.values()]
        self.embeddings = nn.ModuleList(nn.Embedding(size, WIDTH) for size in sizes)
        for embedding in self.embeddings:
            nn.init.zeros_(embedding.weight)

    def forward(self, x: torch.Tensor, ages: torch.Tensor) -> torch.Tensor:
        numbers, codes = self.layout.split(x)
        hidden = self.linear(torch.cat([numbers, ages], 1))
        for embedding, column in zip(self.embeddings, codes.T + 1, strict=True):
            hidden = hidden + embedding(column)
        return hidden.relu()


class Model(nn.Module):
    def __init__(self, dg: ag.DGraph, most_stale: float) -> None:
        super().__init__()
        self.most_stale = most_stale
        self.encoders = nn.ModuleDict({type: Encoder(dg.feature_layout(type)) for type in FEATURES})
        self.convs = nn.ModuleDict(
            {each[0]: SAGEConv(WIDTH, WIDTH) for hop in HOPS for each in hop}
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(WIDTH, 1))

    def forward(self, batch, times: torch.Tensor, staleness: torch.Tensor) -> torch.Tensor:
        hidden = {}
        for type, encoder in self.encoders.items():
            nodes = batch[type]
            ages = torch.zeros(len(nodes.x), 2)
            if "time" in nodes:
                years = (times[nodes.batch] - nodes.time) / YEAR
                ages = torch.stack([years.log1p(), (-4 * years).exp()], 1)
            elif type == "drivers":  # the driver's age, and how many years are unknown
                age = (times[nodes.batch] / YEAR - 30) / 10 - nodes.x[:, 0]
                ages = torch.stack([age, staleness[nodes.batch].clamp(max=self.most_stale) / 2], 1)
            hidden[type] = encoder(nodes.x, ages)
        for hop in HOPS[::-1]:
            sums = {}
            for far, name, near in hop:
                ends, links = (hidden[far], hidden[near]), batch[far, name, near].edge_index
                sums[near] = sums.get(near, 0) + self.convs[far](ends, links)
            hidden |= {type: each.relu() for type, each in sums.items()}
        return self.head(hidden["drivers"][: batch["drivers"].batch_size])[:, 0]


class Seeds:
    """One part's label rows."""

    def __init__(self, ds: ag.Dataset, dg: ag.DGraph, task: str, part: str) -> None:
        query = f"FROM ({labels_sql(task)}) WHERE part = '{part}' ORDER BY timestamp, driverId"
        rows = ds.sql(query, CUT_OFFS).fetchnumpy()
        ids = torch.as_tensor(ds.to_ids(rows["driverId"], "drivers"))
        self.drivers = torch.searchsorted(dg.node_ids("drivers"), ids)
        self.times = torch.from_numpy(rows["timestamp"].astype("datetime64[s]").astype(np.int64))
        self.labels, self.dg = torch.from_numpy(rows["label"]).float(), dg

    def outputs(self, model: Model, known_until: torch.Tensor, **options):
        """Each batch's predictions and labels."""
        loader = NeighborLoader(
            self.dg,
            FAN_OUT,
            input_nodes=("drivers", self.drivers),
            input_time=known_until,
            time_attr="time",
            temporal_strategy="last",
            batch_size=256,
            **options,
        )
        staleness = (self.times - known_until) / YEAR
        for batch in loader:
            rows = batch["drivers"].input_id
            yield model(batch, self.times[rows], staleness[rows]), self.labels[rows]


def run(model: Model, parts: dict[str, Seeds], binary: bool, epochs: int) -> dict[str, float]:
    train = parts["train"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.005, weight_decay=0.01)
    middle, spread = (0, 1) if binary else (train.labels.median(), train.labels.std())
    loss = nn.BCEWithLogitsLoss() if binary else nn.L1Loss()

    @torch.no_grad()
    def score(part: str, way: str) -> float:
        seeds = parts[part]
        first_day = int(np.datetime64(CUT_OFFS[part], "s").astype(np.int64))
        known_until = seeds.times.clamp(max=first_day) if way == "frozen" else seeds.times
        outputs = torch.cat([each for each, _ in seeds.outputs(model.eval(), known_until, epoch=0)])
        if binary:
            return 100 * auroc(seeds.labels.numpy(), outputs.numpy())
        return (outputs * spread + middle - seeds.labels).abs().mean().item()

    states = []
    for epoch in range(epochs):
        stale = (torch.rand(len(train.times)) * 2 - 1).relu() * model.most_stale * YEAR
        batches = train.outputs(
            model.train(), train.times - stale.long(), shuffle=True, epoch=epoch
        )
        for outputs, labels in batches:
            optimizer.zero_grad()
            loss(outputs, (labels - middle) / spread).backward()
            optimizer.step()
        states.append((score("validation", "frozen"), copy.deepcopy(model.state_dict())))
    model.load_state_dict((max if binary else min)(states, key=lambda each: each[0])[1])
    return {
        f"{part}, {way}": score(part, way)
        for part in parts
        if part != "train"
        for way in ("frozen", "rolling")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("task", choices=["driver-dnf", "driver-position"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--stale", type=float, default=4)
    parser.add_argument("--no-test", action="store_true", help="while you choose settings")
    arguments = parser.parse_args()

    ds, binary = ag.open(arguments.dataset), arguments.task == "driver-dnf"
    dg = ds.graph(node_features=FEATURES)
    names = ["train", "validation"] + ["test"] * (not arguments.no_test)
    parts = {part: Seeds(ds, dg, arguments.task, part) for part in names}
    runs = []
    for seed in range(arguments.seeds):
        torch.manual_seed(seed)
        runs.append(run(Model(dg, arguments.stale), parts, binary, arguments.epochs))
    for name in runs[0]:
        scores = np.array([each[name] for each in runs])
        print(f"{name}: {'AUROC' if binary else 'MAE'} {scores.mean():.2f} ± {scores.std():.2f}")


if __name__ == "__main__":
    main()
