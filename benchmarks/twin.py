"""Temporal neighbours in plain NumPy, to check samples against. Edges are in order of time."""

import numpy as np


def same(found, expected, what):
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape, f"{what}: shape {found.shape}, not {expected.shape}"
    assert np.array_equal(found, expected), f"{what}: {(found != expected).sum()} values differ"


class Twin:
    """Samples are matrices of edge ids, padded with -1. A seed sees the ids below its `end`."""

    def __init__(self, src, dst, time, x=None):
        self.src, self.dst = np.asarray(src, np.int64), np.asarray(dst, np.int64)
        self.time, self.x, self.count = time, x, len(time)
        eids = np.arange(self.count)
        self.keys = np.concatenate([self.src * self.count + eids, self.dst * self.count + eids])
        self.keys.sort()

    def span(self, nodes, ends):
        first = np.asarray(nodes, np.int64) * self.count
        return self.keys.searchsorted(first), self.keys.searchsorted(first + ends)

    def recent(self, nodes, ends, k):
        start, stop = self.span(nodes, ends)
        places = stop[:, None] + np.arange(-k, 0)
        return np.where(places >= start[:, None], self.keys[places.clip(0)] % self.count, -1)

    def check_draws(self, eids, nodes, ends):
        """Each seed has as many of its own earlier edges as fit, and none twice but a loop."""
        start, stop = self.span(nodes, ends)
        eids = np.sort(eids)
        real = eids >= 0
        same(real.sum(1), np.minimum(stop - start, eids.shape[1]), "neighbours of each seed")
        assert (eids < np.reshape(ends, (-1, 1))).all(), "an edge is from the future"
        sides = sum(end[eids] == nodes[:, None] for end in (self.src, self.dst))
        copies = (eids[:, :, None] == eids[:, None, :]).sum(2)
        assert (copies <= sides)[real].all(), "an edge is another node's, or is drawn twice"

    def check_features(self, x, eids):
        for at in range(0, len(eids), 4096):  # a batch may have gigabytes
            part = eids[at : at + 4096]
            same(x[at : at + 4096], self.x[part] * (part >= 0)[..., None], "features")

    def check_batch(self, batch, first, hops, uniform=False, buffered=False):
        """A loader's batch, ours or TGM's, whose edges begin at `first`.

        A `buffered` sampler keeps only each node's last k edges before the batch.
        """
        src, dst, time, neg = map(
            _array, (batch.edge_src, batch.edge_dst, batch.edge_time, batch.neg)
        )
        for found, column in ((src, self.src), (dst, self.dst), (time, self.time)):
            same(found, column[first : first + len(src)], "the batch's edges")
        nodes = np.concatenate([src, dst, neg])
        times = np.concatenate([time, time, time.repeat(len(neg) // len(src))])
        rows = _array(batch.seed_inverse) if hasattr(batch, "seed_inverse") else slice(None)
        assert len(batch.nbr_nids) == len(hops)
        for hop, k in enumerate(hops):
            nids, when = _array(batch.nbr_nids[hop]), _array(batch.nbr_edge_time[hop])
            if hasattr(batch, "nbr_eids"):
                eids = _array(batch.nbr_eids[hop])
            else:  # TGM gives no ids, so times must be distinct
                eids = np.where(nids >= 0, self.time.searchsorted(when), -1)
            self.check_features(_array(batch.nbr_edge_x[hop]), eids)
            nids, when, eids, rows = nids[rows], when[rows], eids[rows], slice(None)
            ends = np.minimum(self.time.searchsorted(times), first)
            if uniform:
                same(eids.shape, (len(nodes), k), "the sample's shape")
                self.check_draws(eids, nodes, ends)
            elif buffered:
                kept = self.recent(nodes, first, k)
                same(eids, np.sort(np.where(kept < ends[:, None], kept, -1)), f"hop {hop + 1}")
            else:
                same(eids, self.recent(nodes, ends, k), f"hop {hop + 1}")
            others = self.src[eids] + self.dst[eids] - nodes[:, None]
            same(nids, np.where(eids >= 0, others, -1), "neighbours' ids")
            same(when[eids >= 0], self.time[eids[eids >= 0]], "neighbours' times")
            nodes, times = nids.reshape(-1), when.reshape(-1)


def _array(tensor):
    return tensor.numpy(force=True)
