"""Lists that grow with the data, and whose items differ in size."""

import numpy as np
import pytest

import tostatic
from support.python_cases import X, agrees


@agrees(cpu=True, programs=1)
def test_pieces_are_joined(x):
    pieces, start = [], 0
    while start < len(x):
        size = 1 + int(x[start] > 0)
        pieces.append(x[start : start + size] * 2)
        start += size
    return np.concatenate(pieces), pieces, max(pieces, key=len), [each.sum() for each in pieces]


@agrees()
def test_records_of_arrays_and_lists(x):
    levels, history, rest = [], [], x
    while len(rest) > 1:
        rest = rest[1 + int(rest[0] > 0) :] * 2
        large = [item for item in rest if item > 1]
        levels.append((np.stack([rest, -rest], 1), large, None if large else rest))
        history.append(x * len(rest))
    return levels, np.array(history), np.vstack([level[0] for level in levels])


@agrees()
def test_a_counted_loop_adds_the_pieces(x):
    pieces = []
    for size in range(1, int(abs(x).sum()) % 3 + 3):
        pieces.append(x[:size] * 2)
    return np.concatenate(pieces)


def overwritten(x):
    pieces, start = [], 0
    while start < len(x):
        size = 1 + int(x[start] > 0)
        pieces.append(x[start : start + size])
        start += size
    x[:] = 0
    return np.concatenate(pieces)


def test_a_write_that_the_items_should_see_is_not_lost():
    with pytest.raises(tostatic.TranslationError, match="another name"):
        tostatic.to_static(overwritten, backend="reference")(X.copy())


def shrinking(x):
    pieces = []
    while x[0] > 0:
        x = x[1:]
        pieces.append(x)
    return np.concatenate(pieces).sum()


def test_no_gradient_is_lost_on_the_host():
    with pytest.raises(tostatic.TranslationError, match="must be alike"):
        tostatic.to_static(tostatic.grad(shrinking), backend="reference")(X)
