"""Sample classes and generators that the tests share."""

import torch
from torch import Tensor

import arrowgraph as ag


class Point(ag.Batchable):
    x: Tensor
    n: int = 0

    SCALE = 10

    @property
    def doubled(self):
        return self.x * 2

    @staticmethod
    def origin():
        return "origin"

    @classmethod
    def kind(cls):
        return cls.__name__

    def total(self):
        return self.x.sum()

    def batch_count(self, extra=0):
        return len(self) + extra


class Sentence(ag.Batchable):
    """Its words are concatenated, so that field has more rows than the batch has items."""

    words: Tensor
    label: int

    @staticmethod
    def collate_words(values):
        return torch.cat(values), torch.tensor([0, *map(len, values)]).cumsum(0)

    @staticmethod
    def index_words(batched, index):
        words, offsets = batched
        return words[offsets[index] : offsets[index + 1]]


class Atom(ag.Batchable):
    position: Tensor
    point: Point


class Bond(ag.Batchable):
    order: Tensor


class Molecule(ag.Graph[Atom, Bond]):
    def batch_sizes(self):
        return [span.stop - span.start for span in self.node_slices]


def points(count):
    return [Point(torch.tensor([i, i + 0.5]), i) for i in range(count)]


def sentences():
    return [Sentence(torch.arange(length) + 10 * length, length) for length in (3, 1, 2)]


def random_molecule(rng):
    nodes = int(rng.integers(0, 6))
    edges = rng.integers(0, max(nodes, 1), (int(rng.integers(0, 7)) if nodes else 0, 2))

    def floats(*shape):
        return torch.tensor(rng.random(shape), dtype=torch.float32)

    point = ag.Batch(Point, x=floats(nodes, 2), n=torch.arange(nodes))
    atoms = ag.Batch(Atom, position=floats(nodes, 3), point=point)
    molecule = Molecule(atoms, edges, ag.Batch(Bond, order=floats(len(edges), 1)), directed=True)
    molecule.energy = floats(2)
    return molecule
