"""Code written for NumPy alone compiles as it stands, and does what the plain function does."""

import copy
from unittest import mock

import numpy as np
import pytest
from real_code import catalogue

import tostatic
from tostatic.runtime.staging.stage import Stage

PROGRAMS = catalogue.load()
QUICK_ON_CPU = """differential_equations.shock_tube discrete.dijkstra linear_algebra.householder_qr
    machine_learning.convolution_by_strides signals_and_images.non_maximum_suppression
    statistics_and_finance.implied_volatility""".split()
SLOW_TO_TRACE = """deep_learning.kmeans_plus_plus machine_learning.best_split
    machine_learning.dbscan machine_learning.perplexity_search
    physics_and_geometry.lennard_jones""".split()


def assert_close(actual, expected):
    assert type(actual) is type(expected) or _is_merged_number(actual, expected)
    if isinstance(expected, dict):
        assert_close(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, np.ndarray | np.generic | float | complex | int):
        actual, expected = np.asarray(actual), np.asarray(expected)
        if expected.dtype.kind in "fc":
            error = float(np.finfo(expected.dtype).eps) ** 0.5
            scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
            np.testing.assert_allclose(actual, expected, error, error * scale, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, np.random.Generator):
        assert actual.bit_generator.state == expected.bit_generator.state
    elif hasattr(expected, "__dict__"):
        assert_close(vars(actual), vars(expected))
    else:
        assert actual == expected


def _is_merged_number(actual, expected):
    """A Python number that control flow merges with a NumPy scalar comes back as one."""
    return isinstance(actual, np.generic) and type(actual.item()) is type(expected)


def assert_program_agrees(name, backend, sizes=(8, 8, 11)):
    """Each call has other data. A second size makes a Program with run-time sizes."""
    function, arguments, host_ops = PROGRAMS[name]
    compiled = tostatic.to_static(function, backend=backend)
    for seed, size in enumerate(sizes):
        plain = arguments(np.random.default_rng(seed), size)
        given = copy.deepcopy(plain)
        np.random.seed(seed)
        expected = function(*plain)
        np.random.seed(seed)
        with mock.patch.object(Stage, "host", autospec=True, side_effect=Stage.host) as host:
            assert_close(compiled(*given), expected)
        assert host_ops or not host.called, [call.args[1].name for call in host.call_args_list]
        assert_close(given, plain)
        assert compiled.cache_info().misses >= 1


def _case(name, slow=False):
    return pytest.param(name, marks=[pytest.mark.slow] if slow else [])


@pytest.mark.parametrize("name", [_case(name, name in SLOW_TO_TRACE) for name in PROGRAMS])
def test_on_reference(name):
    assert_program_agrees(name, "reference", sizes=(8, 8))


@pytest.mark.parametrize("name", [_case(name, slow=True) for name in PROGRAMS])
def test_on_reference_with_run_time_sizes(name):
    assert_program_agrees(name, "reference")


@pytest.mark.parametrize("name", [_case(name, name not in QUICK_ON_CPU) for name in PROGRAMS])
def test_on_cpu(name):
    assert_program_agrees(name, "cpu")
