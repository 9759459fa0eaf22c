"""Each algorithm agrees with plain Python, at a first size and once its sizes have varied."""

import copy

import numpy as np
import pytest
from control_flow.algorithms import CASES

import tostatic
from support.agreement import assert_same

NATIVE = [
    "cholesky",
    "edit_distance_on_lists",
    "kruskal",
    "maze_distances",
    "merge_sort_by_buffers",
    "quicksort_with_a_stack",
    "run_lengths",
    "trajectory",
]


def check(name, backend, sizes):
    function, make = CASES[name]
    compiled = tostatic.to_static(function, backend=backend)
    rng = np.random.default_rng(0)
    for size in sizes:
        args = make(rng, size)
        plain_args = copy.deepcopy(args)
        assert_same((compiled(*args), args), (function(*plain_args), plain_args))
    assert compiled.cache_info().misses


@pytest.mark.parametrize("name", CASES)
def test_on_reference(name):
    check(name, "reference", (7, 8, 6))


@pytest.mark.parametrize(
    "name", [x if x in NATIVE else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_on_cpu(name):
    check(name, "cpu", (9, 9))
