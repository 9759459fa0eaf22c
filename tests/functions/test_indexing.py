import itertools

import numpy as np
import pytest

from support.agreement import assert_agrees, assert_agrees_on
from support.samples import each, numbers

S = np.s_
ROWS, MASK = np.array([1, 0, -1]), np.array([True, False, True])
KEYS = [
    *(0, -1, 2, (), ..., None, (1, 2, 3), (1, 2, 3, ...), (0, 0, 0, 0), (..., ...), 1.0, "a"),
    *(S[1:], S[::-1], S[:, 5:1:-2], S[..., -9:9:3], S[1, None, :, -2], S[2:1], S[::0], S[1.0:]),
    *(ROWS, [], [0, 2], [[0], [1]], [0.5], np.array(1), (np.array(1), 1, 1), (ROWS, ROWS, ROWS)),
    *(S[:, ROWS], S[ROWS, :, ROWS], S[1, :, ROWS], S[:, 1, ROWS], S[:, ROWS, ..., ROWS]),
    *(S[ROWS[:, None], ROWS], S[ROWS, [0, 1]], S[None, ROWS, 1:], S[::-1, ::2, ROWS]),
    *(S[:, MASK], S[1, MASK], S[0, :, [True] * 4], S[:, MASK, [0, 1]], MASK, True, S[:, False]),
    *(numbers(2, 3) > 0, numbers(2, 3, 4) > 0, S[:, numbers(3, 4) > 0], S[[], [9]]),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(repr(key).split())[:60])
def test_subscripts(key):
    def write_scalar(x):
        x[key] = 9

    def update(x):
        x[key] += np.arange(x[key].size).reshape(x[key].shape)

    def write_to_result(x):
        part = np.asarray(x[key])
        part *= 2

    x = numbers(2, 3, 4)
    assert_agrees(lambda x: x[key], x)
    assert_agrees(update, np.asfortranarray(x))
    assert_agrees(write_scalar, x, run_time_sizes=False)
    assert_agrees(write_to_result, x, run_time_sizes=False)


@pytest.mark.parametrize("size", [0, 1, 4])
def test_run_time_slices(size):
    def slices(x, i, j, k):
        return x[i:j], x[i:], x[:j:k], x[i::k], x[i:j:k], x[i:j:-1], x[1:][:-1] + x[:-2]

    bounds = [-(2**63), -5, -1, 0, 2, 2**63 - 1]
    calls = itertools.product(bounds, bounds, [-2, 1, 3])
    assert_agrees_on(slices, [(numbers(size), *call) for call in calls])


def test_run_time_integers():
    calls = [(numbers(3), np.int8(i)) for i in range(-4, 4)]
    assert_agrees_on(lambda x, i: (x[i], x[[0, i]], x[i % len(x)], x.item(i)), calls)


def store(x, key, value):
    x[key] = value


@each(
    lambda x, m: store(x, m, x[m] ** 2 + (x + 1)[m]),
    lambda x, m: store(x, m, x[~m][:1]),
    lambda x, m: store(x, m, x[~m]),
    lambda x, m: store(x, m, x),
    lambda x, m: store(x, m[:, 0], x[0]),
    lambda x, m: store(x, (slice(None), m[0]), x[:, :1]),
    lambda x, m: store(x, 0, x[None, 1:2]),
    lambda x, m: store(x, 0, x),
    lambda x, m: store(x, (0, 0), x[0]),
    lambda x, m: store(x, (0, 0), x[0, 1:2]),
    lambda x, m: store(x, (0, 0), [1]),
    lambda x, m: store(x, (0, 0), 1j),
    lambda x, m: store(x, 0, [x[1, 1], 2, 3.5]),
    lambda x, m: store(x, ..., x.T),
    lambda x, m: store(x, [0, 0], x[1:]),
    lambda x, m: store(x.reshape(-1), [8, 0], 7),
    lambda x, m: store(x[0, 0], (), 1),
    lambda x, m: store(x.flat, slice(1, 8), [1, 2]),
    lambda x, m: store(x.T.flat, [1, 2], 0),
    lambda x, m: (x.flat[4], x.T.flat[::2], x.flat[[1, 2]]),
    lambda x, m: store(np.zeros(2, np.int8), 0, x[0, 0] * np.nan),
    lambda x, m: store(np.zeros(2, np.int8), 0, m.sum() + 300),
    lambda x, m: store(np.zeros(2, np.uint8), 0, m.sum() + 300),
    lambda x, m: (np.nonzero(x), np.where(m), x[x.nonzero()], x[x > 99]),
    lambda x, m: (x.take([0, 8]), x.take(1), np.take(x, [[2], [0]], 1), x.take(2, axis=0)),
    lambda x, m: (x.take([-1, 10], mode="wrap"), x.take([-1, 10], mode="clip")),
    lambda x, m: x.take([9]),
)
def test_writes_and_masks(function):
    x = numbers(3, 3)
    assert_agrees(function, x, x > 0)
