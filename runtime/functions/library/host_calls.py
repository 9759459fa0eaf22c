"""Host calls that receive arrays in NumPy's layout and may write to their arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.index import Index
from tostatic.kernels.scalar import DTYPES
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Copy, Nest, Transposed
from tostatic.runtime.base.trees import leaves, map_leaves
from tostatic.runtime.functions import conversion, layout
from tostatic.runtime.functions.selection import copyto
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.values import Array, Deferred, Rows, Staged

from .operands import operand, order_of
from .purity import is_unchanging


class Expected(NamedTuple):
    """An expected host result: an example of its type, dtype and layout, and its sizes."""

    model: Any
    sizes: Sequence[Index | None]


def is_numeric(value: Any) -> bool:
    """Whether a concrete value is an array or a number that a Program can hold."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype in DTYPES
    return type(value) in (bool, int, float, complex)


def plain_arguments(name: str, arguments: Any) -> Any:
    """Convert lists that grew at run time to arrays, and refuse arguments that are not data."""
    if type(arguments) is list and any(isinstance(item, Rows) for item in arguments):
        return operand(arguments)
    if type(arguments) in (list, tuple):
        return type(arguments)(plain_arguments(name, item) for item in arguments)
    if type(arguments) is dict:
        return {key: plain_arguments(name, item) for key, item in arguments.items()}
    for leaf in leaves(arguments):
        if not _is_plain(leaf):
            what = "a function" if callable(leaf) else f"a `{type(leaf).__name__}`"
            raise TranslationError(
                f"`{name}` runs outside the compiled code, and cannot be given {what}",
                "wrap the call in `tostatic.py_func`",
            )
    return arguments


def _is_plain(value: Any) -> bool:
    """Whether `value` is pure data: using it neither runs user code nor reads mutable state."""
    if isinstance(value, type):
        return (
            issubclass(value, np.generic) or is_unchanging(value) or value.__module__ == "builtins"
        )
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    constants = (int, float, complex, str, bytes, range, np.generic, np.dtype, Staged, Deferred)
    return value is None or value is ... or isinstance(value, constants)


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(list(order).index(axis) for axis in range(len(order)))


def _for_host(value: Any, written: Sequence[Array]) -> Any:
    """Wrap a staged array so that the callee gets it in NumPy's layout, and not in C order."""
    if not isinstance(value, Array):
        return value
    order = tuple(layout.memory_order(value))
    # Two arrays with equal contents may arrive as one object, so a written one needs its own.
    is_written = any(value is array for array in written)
    if not is_written and order == tuple(range(value.ndim)):
        return value

    def restored(stored: Nest) -> Nest:
        return Transposed(Copy(stored) if is_written else stored, _inverse(order))

    return Deferred.described(np.ndarray, restored, layout.transposed(value, order))


@dataclass(frozen=True)
class AsComplex:
    """Wraps `function` to return whether its last result is real, then each result as complex."""

    function: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        results = leaves(self.function(*args, **kwargs))
        widened = [each.astype(np.result_type(each.dtype, 1j), order="C") for each in results]
        return [np.bool_(results[-1].dtype.kind != "c"), *widened]


def run_on_host(
    name: str,
    function: Callable[..., Sequence[Any]] | str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    expected: Sequence[Expected],
    written: Sequence[Array] = (),
    raises: tuple[type[BaseException], ...] = (ValueError,),
    is_pure: bool = True,
    chosen: Callable[[], Array] | None = None,
) -> list[Any]:
    """Stage `function(*args, **kwargs)`, which returns the `expected` values in a sequence.

    What it leaves in the `written` arrays, which are among its arguments, is stored in them. If it
    writes only some of their items, `chosen` gives a mask of those, once the call has succeeded.
    """
    for array in written:
        conversion.destination(array)
    flat = leaves((tuple(args), dict(kwargs)))
    places = [[k for k, leaf in enumerate(flat) if leaf is array] for array in written]
    orders = [order_of(np.asarray(model)) for model, _ in expected]

    results = [
        Result(np.asarray(model).dtype, tuple(sizes[axis] for axis in order), _kind(model))
        for (model, sizes), order in zip(expected, orders, strict=True)
    ]
    results += [Result(array.dtype, array.sizes) for array in written]
    args, kwargs = map_leaves(lambda value: _for_host(value, written), (tuple(args), dict(kwargs)))
    staged = call_on_host(
        name,
        function,
        args,
        kwargs,
        results,
        raises,
        is_pure=is_pure,
        orders=orders,
        written=places,
    )
    for array, contents in zip(written, staged[len(expected) :], strict=True):
        if chosen is None or array.storage.external is None:
            array.write(contents.read())
        else:
            copyto(array, contents, where=chosen())
    return [
        layout.Layout(order, _shows_layout(*each)).new(value.read()) if order else value
        for value, order, each in zip(staged, orders, expected, strict=False)
    ]


def _shows_layout(model: Any, sizes: Sequence[Index | None]) -> bool:
    """Whether the run-time result is sure to be dense, with its axes in the order of `model`."""
    if not model.transpose(order_of(model)).flags.c_contiguous:
        return False
    return model.ndim == 1 or all(n > 1 or n == m for n, m in zip(model.shape, sizes, strict=True))


def _kind(model: Any) -> str:
    if isinstance(model, np.ndarray):
        return "array"
    return "numpy" if isinstance(model, np.generic) else "python"
