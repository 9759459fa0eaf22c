"""Ordinary mistakes: each shows the user's line, none of our frames, and a way to the cure."""

import inspect
import logging
import math
import pickle
import traceback
import zlib

import numpy as np
import pytest
import scipy.optimize

from tostatic import InputSpec, TranslationError, py_func, to_static

MISTAKES = {}


def mistake(kind, *words):
    """The line marked `# here` is to blame."""

    def register(function):
        MISTAKES[function.__name__] = function, kind, words
        return function

    return register


@mistake(ValueError, "3 and 4")
def inner_sizes(x):
    return x @ x  # here


@mistake(ValueError, "(4,3)", "(5,)")
def broadcast(x):
    return x + np.ones(5)  # here


@mistake(ValueError, "any()")
def ambiguous_truth(x):
    if x > 0:  # here
        return x


@mistake(AttributeError, "sqr")
def misspelt_function(x):
    return np.sqr(x)  # here


@mistake(np.exceptions.AxisError, "axis 2")
def missing_axis(x):
    return x.sum(axis=2)  # here


@mistake(ValueError, "size 12")
def impossible_reshape(x):
    return x.reshape(5, -1)  # here


@mistake(IndexError, "index 12", "size 4")
def index_from_data(x):
    return x[int(x.sum())]  # here


@mistake(TypeError, "float64", "int64")
def narrowing_update(x):
    counts = np.zeros(3, int)
    counts += x[0]  # here


@mistake(np.linalg.LinAlgError, "Singular")
def singular(x):
    return np.linalg.inv(x.T @ x * 0)  # here


@mistake(UnboundLocalError, "scaled")
def assigned_on_one_path(x):
    if x.sum() < 0:
        scaled = x
    return scaled  # here


@mistake(TypeError, "float64", "integer")
def range_of_a_float(x):
    for _ in range(x.sum()):  # here
        x = x + 1


@mistake(TypeError, "scalars")
def math_on_an_array(x):
    return math.exp(x)  # here


@mistake(AssertionError, "got 12.0")
def failed_assert(x):
    if x.sum() > 1:
        raise AssertionError(f"got {x.sum()}")  # here


@mistake(TranslationError, "zlib.crc32", "py_func")
def unknown_extension(x):
    return zlib.crc32(x)  # here


@mistake(TranslationError, "open", "py_func")
def file_access(x):
    return open("absent.txt").read()  # here


@mistake(TranslationError, "brentq", "py_func")
def foreign_solver(x):
    return scipy.optimize.brentq(lambda t: t - x.sum(), 0, 100)  # here


@mistake(TranslationError, "`grid`", "Fix")
def rank_grows_in_a_loop(grid):
    while grid.sum() < 100:  # here
        grid = grid[None] * 2
    return grid


@mistake(TranslationError, "float64[3]", "float32[4]")
def wrong_declaration(x):
    return py_func(np.mean, x, 0, out=InputSpec([4], "float32"))  # here


@mistake(TranslationError, "np.isfinite")
def floating_point_traps(x):
    with np.errstate(all="raise"):  # here
        return x / 0


@mistake(TranslationError, "<U1", "Fix")
def array_of_text(x):
    return np.array(["a", "b"])[x.argmax()]  # here


def error_of(function, backend="reference"):
    with pytest.raises(Exception) as caught:
        to_static(function, backend=backend)(np.ones((4, 3)))
    return caught.value


def assert_is_clear(name, backend):
    function, kind, words = MISTAKES[name]
    error = error_of(function, backend)
    assert isinstance(error, kind)
    assert all(word in str(error) for word in words), str(error)
    shown = "".join(traceback.format_exception(error))
    (line,) = [line.strip() for line in inspect.getsourcelines(function)[0] if "# here" in line]
    assert line in shown
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    assert not [module for module in modules if module.startswith("tostatic")]
    assert "tostatic.runtime" not in shown and "tostatic.translator" not in shown


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake(name):
    assert_is_clear(name, "reference")


@pytest.mark.parametrize("name", ["index_from_data", "singular", "failed_assert"])
def test_a_mistake_met_by_machine_code(name):
    assert_is_clear(name, "cpu")


def test_debug_logging_brings_our_frames_back(caplog):
    with caplog.at_level(logging.DEBUG, "tostatic"):
        assert "static_function.py" in "".join(traceback.format_exception(error_of(broadcast)))


def test_a_refusal_survives_the_trip_from_a_worker():
    error = error_of(unknown_extension)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
