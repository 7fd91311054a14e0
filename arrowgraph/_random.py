"""Random numbers as a function of a key, so that no generator has to be saved or shared."""

import struct

import numpy as np
import xxhash

from arrowgraph._jit import inline

STEP = np.uint64(0x9E3779B97F4A7C15)
_WORD = 2**64 - 1


def hash_key(*numbers: int) -> int:
    """A number in [0, 2**63) that is the same on every machine."""
    words = struct.pack(f"<{len(numbers)}Q", *[int(number) & _WORD for number in numbers])
    return xxhash.xxh3_64_intdigest(words) >> 1


@inline
def mix(state: np.uint64) -> np.uint64:
    """SplitMix64's output for `state`. A stream is `mix(state + i * STEP)`."""
    bits = np.uint64(state) + STEP
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def fraction(bits: np.uint64) -> float:
    """Uniform in [0, 1)."""
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@inline
def below(bits: np.uint64, n: int) -> int:
    """Uniform in 0..n-1, for n > 0."""
    if n < 2**32:
        return min(int(fraction(bits) * n), n - 1)
    return int(np.int64(bits % np.uint64(n)))
