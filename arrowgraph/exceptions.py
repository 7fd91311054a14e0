"""The errors to catch. Where a caller would expect a built-in error, ours is that too."""

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "ArrowGraphError",
    "BadAggregatorProtocolError",
    "BadEncoderProtocolError",
    "BadHookProtocolError",
    "ConcurrentWriteError",
    "DatasetError",
    "DecoderError",
    "DestinationError",
    "EmptyBatchError",
    "EmptyGraphError",
    "EventOrderedConversionError",
    "FormatVersionError",
    "InputError",
    "InvalidDiscretizationError",
    "InvalidNodeIDError",
    "MissingAttributeError",
    "MissingDependencyError",
    "NotFoundError",
    "OutOfRangeError",
    "QueryError",
    "StaleDatasetError",
    "StoreError",
    "TGMError",
    "UndefinedRecipe",
    "UnknownKeyError",
    "UnknownOutcomeError",
    "UnresolvableHookDependenciesError",
    "UnsupportedError",
    "UsageError",
    "WriteError",
]


class ArrowGraphError(Exception):
    """The base of all our errors."""


class ArgumentError(ArrowGraphError, ValueError):
    """An argument has a value that cannot work."""


class ArgumentTypeError(ArrowGraphError, TypeError):
    """An argument has the wrong type."""


class UnknownKeyError(ArrowGraphError, KeyError):
    """A key or name that is not there."""

    # KeyError would show the message in quotes.
    __str__ = Exception.__str__


class OutOfRangeError(ArrowGraphError, IndexError):
    """A position past the end."""


class MissingAttributeError(ArrowGraphError, AttributeError):
    """A batch has no such field."""


class UsageError(ArrowGraphError, RuntimeError):
    """A call that the object's present state does not allow."""


class UnsupportedError(ArrowGraphError, NotImplementedError):
    """An operation that this kind of object does not have."""


class MissingDependencyError(ArrowGraphError, ImportError):
    """An optional package is needed; the message gives the install command."""


class InputError(ArrowGraphError, ValueError):
    """A source holds something that cannot be read; the message names the file and place."""


class DecoderError(InputError):
    """A decoder raised, or yielded something that is not a record."""


class NotFoundError(ArrowGraphError, FileNotFoundError):
    """A source, a dataset or one of its files does not exist."""


class DestinationError(ArrowGraphError, FileExistsError):
    """The destination holds something that this mode may not replace."""


class WriteError(ArrowGraphError, OSError):
    """A write failed. Unless the message says otherwise, nothing was committed."""


class ConcurrentWriteError(WriteError):
    """Another process is writing to the dataset."""


class UnknownOutcomeError(WriteError):
    """An object store gave no clear answer, so the write may or may not have been committed."""


class StoreError(ArrowGraphError, OSError):
    """An object store cannot be reached, or refused a request."""


class DatasetError(ArrowGraphError):
    """A dataset or DeepGNN folder is damaged or cannot be used."""


class FormatVersionError(DatasetError):
    """The dataset was written in a newer format."""


class StaleDatasetError(DatasetError):
    """The version was vacuumed, overwritten or changed by an erasure."""


class QueryError(ArrowGraphError):
    """DuckDB refused a query; the message is DuckDB's."""


# TGM's names.

TGMError = ArrowGraphError


class BadHookProtocolError(ArrowGraphError):
    """An object registered as a hook lacks part of the hook protocol."""


class BadEncoderProtocolError(ArrowGraphError):
    """A module is not callable or does not declare `requires`."""


class BadAggregatorProtocolError(ArrowGraphError):
    """For TGM's models to raise: an aggregator does not follow its protocol."""


class UnresolvableHookDependenciesError(ArrowGraphError):
    """A hook needs an attribute that nothing produces, or hooks form a cycle."""


class InvalidNodeIDError(ArrowGraphError):
    """A node id is negative or outside the graph."""


class EmptyGraphError(ArrowGraphError):
    """A graph has no edges."""


class EventOrderedConversionError(ArrowGraphError):
    """Times that only give an order were used as if they had a unit."""


class InvalidDiscretizationError(ArrowGraphError):
    """A window or bucket is finer than the graph's ticks."""


class EmptyBatchError(ArrowGraphError):
    """A window has no events and the loader has `on_empty="raise"`."""


class UndefinedRecipe(ArrowGraphError):
    """No recipe is registered under that name."""
