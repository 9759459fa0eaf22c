"""Eigenvalues, roots and the like, which NumPy gives as reals if they all happen to be real."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.functions.library.host_calls import AsComplex, Expected, run_on_host
from tostatic.runtime.functions.library.trees import map_leaves
from tostatic.runtime.tensor import Tensor
from tostatic.translator.tracing.branches import branch
from tostatic.translator.tracing.trace import current_trace

from ..array_calls import array_operand, call_array_function
from .table import handles


def _real_or_complex(function: Callable[..., Any], rank: int, /, *args: Any, **kwargs: Any) -> Any:
    """Both outcomes are traced, as after a branch. Code such as `abs(w)` joins them again."""
    trace = current_trace()
    is_plain = len(args) == 1 and not kwargs and not isinstance(args[0], Tensor)
    array = functions.as_array(array_operand(args[0])) if is_plain else None
    if (
        array is None
        or array.ndim != rank
        or array.dtype.kind == "c"
        or trace.knowledge.known(array.read()) is not None
    ):
        return call_array_function(function, args, kwargs)
    model = function(np.ones((2,) * rank, array.dtype))
    flag, *models = AsComplex(lambda: model)()
    size = None if function is np.roots else array.sizes[0]
    expected = [Expected(flag, ()), *(Expected(each, (size,) * each.ndim) for each in models)]
    is_real, *results = run_on_host(
        f"{function.__module__}.{function.__name__}",
        AsComplex(function),
        (array,),
        {},
        expected,
        raises=(np.linalg.LinAlgError,),
    )

    def arranged(convert: Callable[[Any], Any]) -> Any:
        converted = map(convert, results)
        return map_leaves(lambda _: next(converted), model)

    return branch(
        is_real.read(), lambda: arranged(lambda z: z.real.copy()), lambda: arranged(lambda z: z)
    )


for _function, _rank in ((np.linalg.eig, 2), (np.linalg.eigvals, 2), (np.roots, 1)):
    handles(_function)(functools.partial(_real_or_complex, _function, _rank))


def _widening(function: Any, leaves_domain: Callable[[Any], Any], /, x: Any) -> Any:
    """A function of `np.emath`, which turns to complex numbers if any item needs them."""
    if isinstance(x, Tensor):
        return call_array_function(function, (x,), {})
    array: Any = functions.as_array(array_operand(x))
    ufunc = getattr(np, function.__name__)
    if array.dtype.kind == "c":
        return ufunc(array)
    wide = np.complex64 if array.dtype.char in "fbBhH" else np.complex128
    needs_complex = leaves_domain(array).any().read()
    return branch(needs_complex, lambda: ufunc(array.astype(wide)), lambda: ufunc(array))


for _names, _test in (
    ("sqrt log log2 log10", lambda x: x < 0),
    ("arcsin arccos arctanh", lambda x: abs(x) > 1),
):
    for _function in (getattr(np.emath, _name) for _name in _names.split()):
        handles(_function)(functools.partial(_widening, _function, _test))


@handles(np.real_if_close)
def _real_if_close(a: Any, tol: Any = 100) -> Any:
    if isinstance(a, Tensor):
        return call_array_function(np.real_if_close, (a, tol), {})
    array: Any = functions.as_array(array_operand(a))
    if array.dtype.kind != "c":
        return array
    limit = functions.call(np.where, (tol > 1, np.finfo(array.dtype).eps * tol, tol), {})
    return branch((abs(array.imag) < limit).all().read(), lambda: array.real, lambda: array)
