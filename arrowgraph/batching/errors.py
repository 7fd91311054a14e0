"""Our errors, joined with the built-in ones that torch and Terrace raise for the same faults.

Their names are not public: callers catch one of the bases.
"""

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError


class CollateError(ArgumentError, RuntimeError):
    """Values differ in a way that one batch cannot hold."""


class CategoryError(ArgumentError, ArgumentTypeError, AssertionError):
    """Codes and class counts that do not make a `CategoricalTensor`."""
