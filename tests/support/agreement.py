"""Runs a function plainly and staged, and compares all that a caller can observe."""

import copy
import warnings

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.backends import reference
from tostatic.runtime.errors import TranslationError
from tostatic.runtime.ir.program import Program, Type
from tostatic.runtime.ir.verifier import verify
from tostatic.runtime.staging.stage import Stage
from tostatic.runtime.staging.values import Array, Scalar


def run_staged(function, args, dynamic=False):
    program = Program()
    stage = Stage(program)
    block, values = program.global_block(), []

    def parameter(variable, value):
        block.parameters.append(variable)
        values.append(value)
        return variable

    def staged(value):
        if isinstance(value, np.ndarray):
            order = sorted(range(value.ndim), key=lambda axis: -abs(value.strides[axis]))
            dense = value.transpose(order)
            shape = tuple(parameter(stage.builder.size(), n) if dynamic else n for n in dense.shape)
            variable = parameter(stage.builder.variable(Type(value.dtype, shape)), dense)
            variable.home = variable if shape else None
            return Array.new(variable, order)
        if isinstance(value, int | float | complex | np.generic):
            variable = stage.builder.variable(Type(np.asarray(value).dtype))
            return Scalar(parameter(variable, value), weak=not isinstance(value, np.generic))
        return value

    import types

    class Shim:
        def __init__(self, target):
            self.target = target

        def __getattr__(self, name):
            value = getattr(self.target, name)
            if isinstance(value, types.ModuleType) or functions.is_array_function(value):
                return Shim(value)
            return value

        def __call__(self, *args, **kwargs):
            un = lambda v: v.target if isinstance(v, Shim) else v
            return functions.call(
                self.target, [*map(un, args)], {k: un(v) for k, v in kwargs.items()}
            )

    names = {
        k: Shim(v) if isinstance(v, types.ModuleType) and k != "operator" else v
        for k, v in function.__globals__.items()
    }
    names.update({f.__name__: g for f, g in functions.NUMBER_BUILTINS.items()})
    names["len"] = lambda x: x.shape[0] if isinstance(x, Array) else len(x)
    function = types.FunctionType(
        function.__code__, names, "f", function.__defaults__, function.__closure__
    )
    with stage.active():
        packer = stage.packer()
        make = packer.pack(function(*map(staged, args)))
    block.results = packer.variables
    verify(program)
    return make(reference.run(program, *values))


def outcome(function, args):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*args)
        except TranslationError:
            raise
        except Exception as error:  # noqa: BLE001
            return error


def assert_same(actual, expected, exact=False):
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        if isinstance(actual, Exception) and type(actual) is not type(expected):
            raise AssertionError(f"expected {expected!r}, got {actual!r}") from actual
        assert type(actual) is type(expected), f"expected {expected!r}, got {actual!r}"
        return
    assert type(actual) is type(expected), f"expected {expected!r}, got {actual!r}"
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, exact)
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if exact or expected.dtype.kind not in "fc":
            np.testing.assert_array_equal(actual, expected)
        else:
            tolerance = 16 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        assert actual == expected


def assert_agrees(function, *args, exact=False, run_time_sizes=True):
    """With constant sizes, and again with every size known only at run time."""
    plain_args = copy.deepcopy(args)
    expected = outcome(function, plain_args)
    for dynamic in (False, True)[: 1 + run_time_sizes]:
        staged_args = copy.deepcopy(args)
        actual = outcome(lambda *a, dynamic=dynamic: run_staged(function, a, dynamic), staged_args)
        assert_same(actual, expected, exact)
        if not isinstance(expected, Exception):
            assert_same(staged_args, plain_args, exact)


def assert_agrees_on(function, calls, exact=False):
    for args in calls:
        try:
            assert_agrees(
                function,
                *args,
                exact=exact,
                run_time_sizes=any(isinstance(a, np.ndarray) for a in args),
            )
        except AssertionError as error:
            raise AssertionError(f"{args}: {error}") from error
