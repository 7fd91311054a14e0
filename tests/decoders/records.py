"""Records in a form that `==` can compare."""

import numpy as np

from arrowgraph.decoders import VersionedFeature


def comparable(value):
    if isinstance(value, VersionedFeature):
        return comparable(value.versions)
    if isinstance(value, np.ndarray):
        return (value.dtype.name, value.tolist())
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return value


def decoded(decoder, line):
    return comparable(list(decoder.decode(line)))


def features(decoder, line):
    return decoded(decoder, line)[0][6]
