"""The queries answered the obvious way, from the records themselves."""

from collections import defaultdict, namedtuple

import numpy as np

from tests.binary import plain

Edge = namedtuple("Edge", "dst type weight created removed features")


class Model:
    def __init__(self, partitions):
        self.declared, self.edges = defaultdict(list), defaultdict(list)
        for records in partitions:
            for src, dst, type_, weight, created, removed, features in records:
                if dst == -1:
                    self.declared[src].append((type_, features))
                else:
                    edge = Edge(dst, type_, weight, created or 0, removed or -1, features)
                    self.edges[src].append(edge)
        self.known = {*self.declared, *self.edges}
        ends = {edge.dst for edges in self.edges.values() for edge in edges}
        self.ids = [*sorted(self.known | ends), -1, 987654]

    def node_type(self, node, default):
        if self.declared[node]:
            return self.declared[node][0][0]
        return -1 if node in self.known else default

    def live(self, node, types, time=None, at_removal=False):
        return [
            edge
            for edge in self.edges[node]
            if edge.type in types
            and (
                time is None
                or (
                    edge.created <= time
                    and (edge.removed == -1 or time < edge.removed + at_removal)
                )
            )
        ]

    def node_slot(self, node, slot, time=None, pass_empty=True):
        held = [features[slot] for _, features in self.declared[node] if 0 <= slot < len(features)]
        return _bytes(
            next((each for each in held if each is not None or not pass_empty), None), time
        )

    def edge_slot(self, src, dst, type_, slot, time=None):
        features = next((edge.features for edge in self.live(src, [type_]) if edge.dst == dst), [])
        return _bytes(features[slot] if 0 <= slot < len(features) else None, time)

    def pagerank(self, start, types, alpha, time=None):
        """Exact scores: the expected visits of a walk that stops with chance `alpha` a step."""
        steps = np.zeros((len(self.ids), len(self.ids)))
        for row, node in enumerate(self.ids):
            edges = self.live(node, types, time)
            for edge in edges:
                steps[self.ids.index(edge.dst), row] += (1 - alpha) / len(edges)
        restart = alpha * (np.array(self.ids) == start)
        scores = np.linalg.solve(np.eye(len(steps)) - steps, restart)
        return dict(zip(self.ids, scores, strict=True))


def _bytes(feature, time):
    if time is not None and isinstance(feature, plain.Versions):
        return [b"", *(values.tobytes() for start, values in feature if start <= time)][-1]
    return plain.payload(feature)
