"""Our errors, joined with the built-in ones that torch and Terrace raise for the same faults."""

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError


class CollateError(ArgumentError, RuntimeError):
    """Values differ in a way that one batch cannot hold."""


class CategoryError(ArgumentError, ArgumentTypeError, AssertionError):
    """Codes and class counts that do not make a `CategoricalTensor`."""
