"""Runs a function plainly and compiled, and compares all that a caller can observe."""

import copy
import itertools
import linecache
import os
import warnings

import numpy as np

import tostatic

BACKEND = os.environ.get("TOSTATIC_TEST_BACKEND", "reference")
_SERIAL_NUMBERS = itertools.count()


def compiled(function, input_spec=None, backend=BACKEND):
    return tostatic.to_static(function, input_spec=input_spec, backend=backend)


def defined(expression, names, namespace):
    """A function of `names` that returns `expression`, with its source kept as a notebook does."""
    source = f"def function({', '.join(names)}):\n    return {expression}\n"
    file = f"<expression {next(_SERIAL_NUMBERS)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"__name__": "expressions", **namespace}
    exec(compile(source, file, "exec"), scope)
    return scope["function"]


def host_ops_of(function, *args):
    program = compiled(function).get_program(*args)
    ops = [op for block in program.blocks for op in block.ops if op.type == "host"]
    return [op.attributes["function"].name for op in ops]


def outcome(function, args):
    """The result, or the exception. A refusal is never an outcome of the plain function."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*args)
        except tostatic.TranslationError:
            raise
        except Exception as error:  # noqa: BLE001
            return error


def assert_same(actual, expected, exact=False):
    if type(actual) is not type(expected):
        cause = actual if isinstance(actual, Exception) else None
        raise AssertionError(f"expected {expected!r}, got {actual!r}") from cause
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"expected {expected!r}, got {actual!r}"
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, exact)
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        if exact or expected.dtype.kind not in "fc":
            np.testing.assert_array_equal(actual, expected, strict=True)
        else:
            tolerance = 16 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    elif not isinstance(expected, Exception):
        assert actual == expected, f"expected {expected!r}, got {actual!r}"


def _assert_call_agrees(function, static, args, exact):
    plain_args, static_args = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(outcome(static, static_args), outcome(function, plain_args), exact)
    for actual, expected in zip(static_args, plain_args, strict=True):
        if isinstance(expected, np.ndarray | list | tuple):
            assert_same(actual, expected, exact)


def _with_nothing_fixed(function, args, backend=BACKEND):
    """Compiled so that the sizes and ints in calls like this one are known only at run time."""
    is_int = tuple(type(arg) is int and -(2**63) <= arg < 2**63 for arg in args)

    def with_python_ints(values):
        return function(*[int(x) if flag else x for x, flag in zip(values, is_int, strict=True)])

    specs = [
        tostatic.InputSpec([None] * arg.ndim, arg.dtype) if isinstance(arg, np.ndarray) else None
        for arg in args
    ]
    static = compiled(with_python_ints, [specs], backend)
    return lambda *values: static(
        tuple(np.int64(x) if flag else x for x, flag in zip(values, is_int, strict=True))
    )


def assert_agrees(function, *args, exact=False, run_time_sizes=True, backend=BACKEND):
    """Results, their types, written arguments and the type of any exception are the same.

    With `run_time_sizes`, that holds again when sizes and ints are known only at run time.
    """
    _assert_call_agrees(function, compiled(function, backend=backend), args, exact)
    if run_time_sizes:
        _assert_call_agrees(function, _with_nothing_fixed(function, args, backend), args, exact)


def assert_agrees_on(function, calls, exact=False, backend=BACKEND):
    """For many calls with arguments of the same types, which share one compiled function."""
    static = _with_nothing_fixed(function, calls[0], backend)
    for args in calls:
        try:
            _assert_call_agrees(function, static, args, exact)
        except AssertionError as error:
            error.add_note(f"with the arguments {args}")
            raise
