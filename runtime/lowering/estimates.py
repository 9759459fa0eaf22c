"""Guesses at run-time sizes. They steer choices between correct schedules, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tostatic.kernels.index import Index, Symbol, substitute

_TYPICAL_SIZE = 512


def estimate(index: Index) -> int:
    if isinstance(index, int):
        return index
    value = substitute(index, {symbol: _guess(symbol) for symbol in index.symbols})
    assert isinstance(value, int)
    return value


def _guess(symbol: Symbol) -> int:
    if isinstance(symbol.upper, int) and symbol.upper < 2 * _TYPICAL_SIZE:
        return (symbol.upper + 1) // 2
    return _TYPICAL_SIZE


def estimate_size(shape: Iterable[Index]) -> int:
    # A difference of two unknowns would otherwise pass for an empty axis.
    return math.prod(size if isinstance(size, int) else max(estimate(size), 2) for size in shape)
