"""Turns a function into a test that holds its compiled form to the plain one."""

import collections
import contextlib
import copy
import enum
import inspect
import io
import os
import types

import numpy as np
import pytest

import tostatic
from conformance.compare import Node, difference

X = np.array([0.5, -1.5, 2.0, 3.5])
Y = np.array([-2.0, -0.25, 1.0, -4.0])
M = np.array([[4.0, 1.0], [1.0, 3.0]])
BOTH = ((X,), (Y,))
"""The arguments of two calls, with a positive and a negative sum."""

BACKENDS = os.environ.get("TOSTATIC_TEST_BACKENDS", "reference").split()


def frozen(value):
    """A value as it is now, in the form that `difference` compares."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value)
    if value is None or type(value) in (bool, int, float, complex, str):
        return value
    if isinstance(value, BaseException):
        parts = [str(value), value.__cause__, vars(value).copy()]
        parts[-1].pop("__notes__", None)
        return Node(kind, list(enumerate(map(frozen, parts))))
    if isinstance(value, dict):
        return Node(kind, [(key, frozen(item)) for key, item in value.items()])
    if isinstance(value, list | tuple | collections.deque):
        return Node(kind, list(enumerate(map(frozen, value))))
    if isinstance(value, set | frozenset):
        return Node(kind, list(enumerate(sorted(map(repr, value)))))
    if isinstance(value, type | enum.Enum):
        return repr(value)
    if isinstance(value, types.FunctionType):
        return value.__name__
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    if not names and type(value).__repr__ is not object.__repr__:
        return repr(value)
    return Node(kind, [(name, frozen(getattr(value, name, "unset"))) for name in names])


def _observe(function, args):
    args, printed = copy.deepcopy(args), io.StringIO()
    with contextlib.redirect_stdout(printed), np.errstate(all="ignore"):
        try:
            result = function(*args)
        except tostatic.TranslationError:
            raise
        except Exception as error:  # noqa: BLE001
            result = error
    return result, frozen({"result": result, "arguments": args, "printed": printed.getvalue()})


def _require_same(function, compiled, args, raises):
    (plain, wanted), (result, got) = _observe(function, args), _observe(compiled, args)
    for outcome, expected in ((plain, raises), (result, type(plain))):
        if isinstance(outcome, Exception) and not isinstance(outcome, expected):
            raise outcome
    assert not (found := difference(wanted, got, "call")), found


def _as_test(check, cpu):
    @pytest.mark.parametrize("backend", sorted({*BACKENDS, *["cpu"] * cpu}))
    def test(backend):
        check(backend)

    return test


def agrees(*calls, raises=(), cpu=False, programs=None):
    """Each of `calls` is the arguments of one call. `raises` is what the plain one may raise."""

    def decorate(function):
        def check(backend):
            compiled = tostatic.to_static(function, backend=backend)
            for args in calls or BOTH:
                _require_same(function, compiled, args, raises)
            info = compiled.cache_info()
            assert info.hits + info.misses == len(calls or BOTH)
            assert programs is None or info.misses <= programs, info

        return _as_test(check, cpu)

    return decorate


def scenario(steps):
    """`steps(jit)` yields what it sees, and runs once with a `jit` that changes nothing."""

    def check(backend):
        compiled = []

        def jit(function):
            compiled.append(tostatic.to_static(function, backend=backend))
            return compiled[-1]

        def run(decorator):
            return [frozen(each) for each in steps(decorator)]

        (wanted, plain), (got, static) = (_observe(lambda d=d: run(d), ()) for d in (_same, jit))
        for outcome in (wanted, got):
            if isinstance(outcome, Exception):
                raise outcome
        assert wanted
        found = difference(Node("", [*enumerate(wanted)]), Node("", [*enumerate(got)]), "step")
        assert not found, found
        assert dict(plain.items)["printed"] == dict(static.items)["printed"]
        assert any(function.cache_info().misses for function in compiled)

    return _as_test(check, False)


def _same(function):
    return function


def refused(cause, *args):
    """The refusal matches `cause`, gives a fix, and names the line marked `# refused`."""

    def decorate(function):
        def check(backend):
            with pytest.raises(tostatic.TranslationError, match=cause) as caught:
                tostatic.to_static(function, backend=backend)(*copy.deepcopy(args or (X,)))
            location = caught.value.location
            assert caught.value.fix
            assert location.file == inspect.getsourcefile(function)
            assert "# refused" in str(location)

        return _as_test(check, False)

    return decorate
