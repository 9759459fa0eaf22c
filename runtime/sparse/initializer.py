"""The initial values of a table's row, as a function of the seed and the id alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType

from .id_index import Integers

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ITEMS_PER_PASS = 2**14
"""The number of items drawn at a time: few enough for the temporaries to stay in the cache."""


@dataclass(frozen=True)
class Uniform:
    """A uniform initializer: an id's row is the first outputs of its own SplitMix64 stream.

    Saved tables go on growing by this rule, so it must never change.
    """

    low: float = 0.0
    high: float = 0.0
    seed: int = 0

    def rows(self, ids: Integers, width: int, dtype: DType) -> Any:
        """The initial row of each id, as a matrix on the host."""
        result = np.empty((len(ids), width), dtype)
        if self.low == self.high:
            result[...] = self.low
            return result
        key = _mixed(np.array([self.seed % 2**64], np.uint64) + _GOLDEN)
        steps = np.arange(1, width + 1, dtype=np.uint64) * _GOLDEN
        lowest, highest = self._bounds(dtype)
        batch = max(1, _ITEMS_PER_PASS // width)
        for start in range(0, len(ids), batch):
            states = _mixed(ids[start : start + batch].view(np.uint64) ^ key)
            fractions = (_mixed(states[:, None] + steps) >> 11).view(np.int64) * 2.0**-53
            part = result[start : start + batch]
            part[...] = fractions * (self.high - self.low) + self.low
            np.clip(part, lowest, highest, out=part)
        return result

    def _bounds(self, dtype: DType) -> tuple[Any, Any]:
        """The extreme numbers of this dtype in [low, high), which rounding must not pass."""
        low, high = dtype.type(self.low), dtype.type(self.high)
        low = low if float(low) >= self.low else np.nextafter(low, dtype.type(np.inf))
        high = high if float(high) < self.high else np.nextafter(high, dtype.type(-np.inf))
        return low, high


def _mixed(bits: Any) -> Any:
    """SplitMix64's finalizer, applied in place."""
    bits ^= bits >> 30
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> 27
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return bits
