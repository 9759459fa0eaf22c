"""Passes calls of NumPy's functions, with their arguments adapted, to `runtime.functions`."""

from __future__ import annotations

import collections
import enum
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import flatten
from tostatic.runtime.functions.library.assertions import is_assertion
from tostatic.runtime.functions.library.splitting import Pieces
from tostatic.runtime.functions.operators import only_element
from tostatic.runtime.staging.values import Array, Deferred, Rows, Scalar, Staged
from tostatic.runtime.tensor import tensor
from tostatic.runtime.tensor.tensor import NOT_ONE_NUMBER, Tensor
from tostatic.translator.tracing import abstract_values, boxed_items, facades, rows
from tostatic.translator.tracing.branches import dispatch, unless_none
from tostatic.translator.tracing.devices import is_cupy_function
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.records import Records
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import is_library_module

from .conditions import choose, truth
from .protocols import adopt, concretely, require_understood, user_method
from .ranges import StagedRange, unknowns_in

_MOST_ROWS_EXPANDED = 8
_MOST_COMBINATIONS = 16
"""The most combinations of its arrays' types for which one call is traced."""
_JOINERS = (np.concatenate, np.hstack, np.vstack, np.column_stack)
_STACKERS = (*_JOINERS, np.stack, np.dstack)


def array_operand(value: Any, tensors: bool = True) -> Any:
    """Adapt an argument for an array function. Unless `tensors`, Tensors are unwrapped."""
    if value is None or isinstance(value, Staged | int | float | str | type | slice | Rows):
        return value
    if isinstance(value, Tensor):
        return value if tensors else value._converted()
    if isinstance(value, Variant):
        return array_operand(unless_none(value), tensors)
    if isinstance(value, StagedRange):
        return functions.call(np.arange, (value.start, value.stop, value.step), {})
    if isinstance(value, Pieces):
        return [*value]
    if isinstance(value, Deferred):
        return value.concrete("passing this text to an array function")
    if method := user_method(value, "__array__"):
        return array_operand(method(), tensors)
    if isinstance(value, tuple):
        return tuple(array_operand(item, tensors) for item in value)
    if isinstance(value, list | collections.deque):
        length = rows.length(value) if rows.has_rows(value) else None
        few = isinstance(length, int) and length <= _MOST_ROWS_EXPANDED
        items = [current_trace().tape.joined(x) if isinstance(x, Rows) else x for x in value]
        return [array_operand(x, tensors) for x in (rows.expanded(items, "") if few else items)]
    if isinstance(value, FunctionType | MethodType | functools.partial):
        from .calls import convert_call

        return value if functions.is_array_function(value) else convert_call(value)
    if isinstance(value, Iterator):
        from .iterables import iterate

        return iterate(value)
    if isinstance(value, facades.Facade):
        value.refuse("used where numbers are needed")
    if user_method(value, "__len__") and user_method(value, "__getitem__"):
        from .iterables import iterate

        if not isinstance(value, Mapping):
            return [array_operand(item, tensors) for item in iterate(value)]
    if is_plain_object(value) and not isinstance(value, dict | set | enum.Enum):
        raise TranslationError(
            f"an array function cannot take a {type(value).__qualname__} in compiled code",
            "pass the array that it holds",
        )
    require_understood(value, "passed to an array function")
    return value


def _holds_tensor(value: Any) -> bool:
    return any(
        isinstance(x, Tensor) or (isinstance(x, Rows) and x.kind == "tensor")
        for x in flatten(value)
    )


def _box_recipe(items: Any) -> boxed_items.BoxRecipe | None:
    """The recipe of the items, if this is a staged list of arrays of different shapes."""
    runs = (x for x in items if isinstance(x, Records)) if type(items) is list else ()
    return next(filter(None, (abstract_values.box_recipe(run.abstract) for run in runs)), None)


def _override(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call an argument's own `__array_ufunc__` or `__array_function__`; else NotImplemented."""
    ufunc = getattr(function, "__self__", function)
    is_ufunc = isinstance(ufunc, np.ufunc)
    if not is_ufunc and type(function) is not type(np.sum):
        return NotImplemented
    protocol = "__array_ufunc__" if is_ufunc else "__array_function__"
    given = (*args, *kwargs.values())
    flat = [x for each in given for x in (each if type(each) in (list, tuple) else (each,))]
    methods = {type(each): method for each in flat if (method := user_method(each, protocol))}
    for method in methods.values():
        if is_ufunc:
            name = "__call__" if ufunc is function else function.__name__
            result = method(ufunc, name, *args, **kwargs)
        else:
            arrays = [np.ndarray] * any(isinstance(each, Array) for each in flat)
            result = method(function, (*methods, *arrays), tuple(args), adopt(dict(kwargs)))
        if result is not NotImplemented:
            return result
    if methods:
        raise TypeError(f"no implementation of `{function.__name__}` was found for these types")
    return NotImplemented


def call_array_function(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Trace a call of a NumPy function, an array's method or a function of `math`."""
    overridden = _override(function, args, kwargs)
    if overridden is NotImplemented:
        overridden = facades.call(function, args, kwargs)
    if overridden is not NotImplemented:
        return overridden
    if any(function is each for each in _JOINERS) and args and (recipe := _box_recipe(args[0])):
        options = {name: concretely(value, "this option") for name, value in kwargs.items()}
        rest = concretely(tuple(args[1:]), "this option")
        return boxed_items.joined(function, args[0], recipe, *rest, **options)
    if args and _has_arrays_of_several_types(args[0]):
        kind, rest = type(args[0]), args[1:]
        return dispatch(
            lambda *items: call_array_function(function, (kind(items), *rest), kwargs), *args[0]
        )
    for position, items in enumerate(args):
        if _changes_type_if_empty(function, items, (*args[1:], kwargs.get("dtype"))):
            emptied: list[Any] = [*args[:position], [], *args[position + 1 :]]
            return choose(
                items,
                lambda: _call_staged(function, args, kwargs),
                lambda: call_array_function(function, emptied, kwargs),  # noqa: B023
            )
    try:
        return _call_staged(function, args, kwargs)
    except (TypeError, ValueError, LookupError, AttributeError):
        if current_trace().inputs.has_lists and any(map(_has_runs, (*args, *kwargs.values()))):
            # The function may need the items one by one, as it does those of a shape.
            cause = "this function cannot take a list whose items are known only when it runs"
            raise TranslationError(cause, "pass a tuple") from None
        raise


def _has_arrays_of_several_types(items: Any) -> bool:
    """Whether a sequence holds a few arrays whose dtype or rank depends on the data."""
    variants = [x for x in items if type(x) is Variant] if type(items) in (list, tuple) else []
    options = [[*variant.options.values()] for variant in variants]
    are_arrays = all(isinstance(option, Array) for each in options for option in each)
    return bool(options) and are_arrays and math.prod(map(len, options)) <= _MOST_COMBINATIONS


def _has_runs(value: Any) -> bool:
    """Whether a value has `Rows`, at any depth of lists and tuples."""
    return isinstance(value, Rows) or (type(value) in (list, tuple) and any(map(_has_runs, value)))


def _changes_type_if_empty(function: Any, items: Any, options: Sequence[Any]) -> bool:
    """Whether `items` is a list that may be empty, and would then give another type of array.

    NumPy makes a vector of float64 of an empty list.
    """
    if not rows.has_rows(items) or any(function is each for each in _STACKERS):
        return False
    if not all(isinstance(run, Rows) for run in items) or _holds_tensor(items):
        return False
    is_flat = all(type(run) is Rows and run.array.ndim == 1 for run in items)
    has_dtype = any(isinstance(each, type | np.dtype | str) for each in options)
    if is_flat and (has_dtype or all(run.array.dtype == np.float64 for run in items)):
        return False
    # If sizes alone decide, the rare empty call gets its own Program, and the others need no
    # branch.
    by_data = unknowns_in(rows.length(items))
    return bool(by_data) and truth(items) is not True and current_trace().may_split_types()


_MATH_OF_SEQUENCES = ("dist", "fsum", "prod", "sumprod")


def _call_staged(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    # Functions that do not dispatch on their arguments (`np.array`, `math.sin`) take a Tensor's
    # values.
    owner = getattr(function, "__self__", function)
    tensors = isinstance(owner, np.ufunc | type(np.sum))

    def operand(value: Any) -> Any:
        takes_numbers = owner is math and function.__name__ not in _MATH_OF_SEQUENCES
        if takes_numbers and isinstance(value, Tensor):
            # Unlike `float`, this keeps the gradient under `grad`.
            data = functions.as_array(value._converted())
            return Scalar(only_element(data, TypeError, NOT_ONE_NUMBER))
        is_message = isinstance(value, Deferred) and is_assertion(function)
        return value if is_message else array_operand(value, tensors)

    args = [*map(operand, args)]
    kwargs = {name: operand(value) for name, value in kwargs.items()}
    if isinstance(function, functions.BoundMethod):
        args, kwargs = (
            array_operand(args, False),
            {k: array_operand(v, False) for k, v in kwargs.items()},
        )
        return adopt(function(*args, **kwargs))
    if _holds_tensor([*args, *kwargs.values()]):
        return adopt(tensor.apply(function, *args, **kwargs))
    if is_cupy_function(function):
        return adopt(current_trace().inputs.devices.call(function, args, kwargs))
    return adopt(functions.call(function, tuple(args), kwargs))


def is_ours(function: Any) -> bool:
    """Whether `function` belongs to tostatic's own API, which handles staged values itself."""
    namespace = getattr(getattr(function, "__func__", function), "__globals__", {})
    module = function.__module__ if isinstance(function, type) else namespace.get("__name__")
    return str(module).partition(".")[0] == "tostatic" and is_library_module(module)
