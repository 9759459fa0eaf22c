"""Standard functions that depend only on their arguments, and so run while tracing."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Sized
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.values import Deferred, Scalar
from tostatic.translator.operators import lists
from tostatic.translator.operators.callee_table import Handler, handles, on_each_option, rule
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.container_methods import to_list
from tostatic.translator.operators.protocols import adopt, concretely
from tostatic.translator.operators.text import make_text, may_vary
from tostatic.translator.tracing.markers import UNBOUND
from tostatic.translator.tracing.trace import current_trace

from .values import pure

_PURE = {
    "fractions": "Fraction",
    "inspect": "isclass isfunction ismethod",
    "json": "loads",
    "posixpath": "basename dirname join split splitext",
    "re": "compile escape findall finditer fullmatch match search split sub",
    "textwrap": "dedent fill indent wrap",
}
"""Pure functions by the name of their module, so that none has to be imported."""
_PURE_TYPES = {"fractions.Fraction", "re.Match", "re.Pattern"}
_GIVE_TEXT = {"json": "dumps", "pprint": "pformat"}
_STATISTICS = {
    "statistics": "fmean geometric_mean harmonic_mean mean median median_high median_low pstdev "
    "pvariance stdev variance"
}


def _is_listed(callee: Any, table: dict[str, str]) -> bool:
    if not isinstance(callee, FunctionType | type):
        return False
    return callee.__qualname__ in table.get(callee.__module__, "").split()


def _with_new_containers(value: Any) -> Any:
    for item in value.values() if type(value) is dict else value if type(value) is list else ():
        _with_new_containers(item)
    return adopt(value)


def _run(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function.__module__ == "inspect":
        return function(*args, **kwargs)
    args = tuple(map(_as_callback, args))
    kwargs = {name: _as_callback(value) for name, value in kwargs.items()}
    return _with_new_containers(pure(function, *args, **kwargs))


def _as_callback(argument: Any) -> Any:
    """Convert a function that `re.sub` or `json.loads` will call, so that its reads are guarded."""
    if not callable(argument) or isinstance(argument, type):
        return argument

    def call(*args: Any) -> Any:
        result = convert_call(argument)(*args)
        return result.concrete("this callback's text") if isinstance(result, Deferred) else result

    return call


def _summarize(function: Any, /, data: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a function of `statistics`: as a host op on run-time floats, and otherwise now."""
    items = to_list(data)
    packed = lists.as_rows(items, numbers_only=True) if may_vary(items) else None
    if packed is None or packed.array.dtype.kind != "f" or may_vary((args, kwargs)):
        return pure(function, items, *args, **kwargs)
    sample = np.array([1, 2], packed.array.dtype)
    # The result's type is found on a sample, which needs a sample of any weights too.
    options = [[1, 1] if isinstance(x, Sized) else x for x in (*args, *kwargs.values())]
    model = function(sample.tolist() if packed.kind == "python" else [*sample], *options)
    result = Result(np.asarray(model).dtype, kind="python" if type(model) is float else "numpy")

    def run(values: Any) -> tuple[Any]:
        return (function(values, *args, **kwargs),)

    name = f"statistics.{function.__name__}"
    (summary,) = call_on_host(name, run, ([packed],), {}, [result], (ValueError,), is_pure=True)
    assert isinstance(summary, Scalar)
    return summary


@rule
def _pure_functions(callee: Any) -> Handler | None:
    if isinstance(callee, MethodType | BuiltinMethodType):
        kind = callee.__self__ if isinstance(callee.__self__, type) else type(callee.__self__)
        is_pure = f"{kind.__module__}.{kind.__qualname__}" in _PURE_TYPES
    else:
        is_pure = _is_listed(callee, _PURE)
    if is_pure:
        return on_each_option(functools.partial(_run, callee))
    if _is_listed(callee, _GIVE_TEXT):
        return functools.partial(make_text, callee)
    if _is_listed(callee, _STATISTICS):
        return on_each_option(functools.partial(_summarize, callee))
    return None


def look_up(function: Any, /, *args: Any) -> Any:
    """Read a process-wide setting now, and guard it so that every call reads it again."""
    args = concretely(args, f"`{function.__name__}`")
    value = current_trace().captures.observe(function, args, f"{function.__name__}{args}")
    return function(*args) if value is UNBOUND else value


handles(os.cpu_count)(functools.partial(look_up, os.cpu_count))


@handles(os.getenv)
def _get_variable(key: Any, default: Any = None) -> Any:
    value = look_up(os.getenv, key)
    return default if value is None else value


@handles(inspect.signature)
def _signature(obj: Any, **options: Any) -> Any:
    """Return the signature unguarded: the guard on the function's code already covers it."""
    return inspect.signature(obj, **options)
