"""EdgeBank (Poursafaei et al., 2022): predict an edge if the same pair has occurred before.

    python examples/edgebank.py DATASET

Protocol, as in DyGLib (Yu et al., 2023), down to its random numbers: the last 15% of the edges are
the test. A tenth of the nodes lose their training edges. The memory is every other directed pair
before the batch. Each edge is scored against one random destination, and the results are means
over batches of 200. Needs scikit-learn.
"""

import sys

import numpy as np
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, NewNodeSplit
from arrowgraph.hooks import SQLHook, StatefulHook

SEEN_BEFORE = """
    SELECT b.eid, bool_or(h.dst = b.dst) AS pos_seen, bool_or(h.dst = b.neg) AS neg_seen
    FROM batch b JOIN (SELECT DISTINCT src, dst FROM history) h USING (src)
    GROUP BY b.eid
"""


class PublishedNegatives(StatefulHook):
    """The published draws. `NegativeEdgeSamplerHook()` has the same distribution."""

    produces = {"neg"}

    def __init__(self, graph):
        self.sources, self.destinations = graph.edge_src.unique(), graph.edge_dst.unique()
        self.reset_state()

    def reset_state(self):
        self.rng = np.random.RandomState(2)

    def __call__(self, dg, batch):
        count = len(batch.edge_src)
        self.rng.randint(len(self.sources), size=count)  # drawn there, and never used
        batch.neg = self.destinations[self.rng.randint(len(self.destinations), size=count)]
        return batch


def main(folder):
    graph, split = ag.open(folder).graph(), NewNodeSplit()
    _, val, test = graph.split(split)
    test = test.where(
        "time >= $later OR NOT (src IN $new OR dst IN $new)",
        {"later": val.start_time, "new": split.new_nodes(graph)},
    )

    seen = {"pos_seen", "neg_seen"}
    memory = SQLHook(SEEN_BEFORE, seen, requires={"neg"}, per_edge=True, fill_null=False)
    results = []
    for batch in DGDataLoader(test, 200, hooks=[PublishedNegatives(graph), memory]):
        scores = torch.cat([batch.pos_seen, batch.neg_seen])
        labels = torch.arange(len(scores)) < len(batch.pos_seen)
        results.append([average_precision_score(labels, scores), roc_auc_score(labels, scores)])
    print("test AP {:.2f}, AUC {:.2f}".format(*100 * np.mean(results, axis=0)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
