"""The two ways to keep code out of the translation: `not_to_static` and `py_func`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn, TypeVar

import numpy as np

from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.base.trees import flatten
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.tensor.tape.recording import record
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.input_spec import InputSpec
from tostatic.translator.operators.calls import NOT_TO_STATIC
from tostatic.translator.tracing.memory import is_device_array
from tostatic.translator.tracing.places import same_items
from tostatic.translator.tracing.trace import current_trace

F = TypeVar("F", bound=Callable[..., Any])


def not_to_static(fn: F) -> F:
    """Have `fn` traced as it is, with its source not rewritten. It cannot branch on the data."""
    if not isinstance(fn, FunctionType):
        raise TypeError(f"not_to_static takes a Python function, not {fn!r}")
    setattr(fn, NOT_TO_STATIC, fn)
    return fn


def py_func(
    fn: Callable[..., Any], *args: Any, out: InputSpec | Sequence[InputSpec] | None = None
) -> Any:
    """Run `fn(*args)` on real arrays, on every call.

    It must not write to them, nor change anything else that the compiled code uses.
    `out` describes the array, or the tuple of arrays, that it returns; with None, the result is
    None. The arrays come back as Tensors if any argument is one.
    """
    specs = [out] if isinstance(out, InputSpec) else [*(out or ())]
    if not all(isinstance(spec, InputSpec) for spec in specs):
        raise TypeError(f"`out` is an InputSpec, a sequence of them or None, not {out!r}")
    location = user_location()

    def results(function: Callable[..., Any], *values: Any) -> list[Any]:
        returned = function(*values)
        if not specs and returned is not None:
            raise TranslationError(
                "the function given to `py_func` returned a value, but none is declared",
                "describe it with `out=InputSpec(shape, dtype)`",
                location,
            )
        arrays = [returned] if isinstance(out, InputSpec) else returned if specs else ()
        return [*map(_as_array, arrays)]

    def run(function: Callable[..., Any], *values: Any) -> list[Any]:
        arrays = [(array, array.tobytes()) for array in _arrays_in(values)]
        contents = watch()
        returned = results(function, *values)
        for path, now in watch().items():
            if not _is_unchanged(contents[path], now):
                cause = (
                    f"the function given to `py_func` changed `{path}`, which compiled code uses"
                )
                fix = "have it return the new value, and store that in the compiled function"
                raise TranslationError(cause, fix, location)
        if any(array.tobytes() != before for array, before in arrays):
            cause = "the function given to `py_func` wrote to an argument, which is only a copy"
            raise TranslationError(cause, "have it return the new array", location)
        return returned

    def refuse(cotangent: Any) -> NoReturn:
        cause = "the function given to `py_func` has no gradient"
        raise TranslationError(cause, "`detach` its arguments or its results", location)

    if active_context() is None:
        found = results(fn, *args)
    else:
        name, watch = getattr(fn, "__name__", "py_func"), current_trace().deferred.watcher()
        declared = [Result(spec.dtype, spec.shape) for spec in specs]
        found = call_on_host(name, run, (fn, *args), {}, declared, raises=(Exception,))
    if any(isinstance(arg, Tensor) for arg in args):
        parents = [arg for arg in args if isinstance(arg, Tensor) and active_context() is None]
        found = [record(each, parents if each.dtype.kind in "fc" else (), refuse) for each in found]
    return found[0] if isinstance(out, InputSpec) else tuple(found) if specs else None


def _is_unchanged(before: Any, after: Any) -> bool:
    """Whether a place has the same value. A container's contents are compared item by item."""
    if before is after or type(before) not in (list, dict) or type(after) is not type(before):
        return before is after
    old, new = ([*each, *each.values()] if type(each) is dict else each for each in (before, after))
    return same_items(old, new)


def _as_array(value: Any) -> Any:
    return value if is_device_array(value) else np.asarray(value)


def _arrays_in(value: Any) -> list[Any]:
    leaves = (x._data if isinstance(x, Tensor) else x for x in flatten(value, (dict, list, tuple)))
    return [x for x in leaves if isinstance(x, np.ndarray) or is_device_array(x)]
