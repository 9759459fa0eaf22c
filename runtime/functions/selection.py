"""`where`, `nonzero`, `clip`, `round`, `take` and `copyto`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tostatic.kernels.index import maximum, minimum
from tostatic.runtime.ir.program import BOOL, FLOAT64, INT64, Variable
from tostatic.runtime.staging.values import Array, Scalar, Staged, from_index

from .assignment import fitted
from .bounds import limits
from .casting import Operand, is_weak, promotion_type, quietly, result_type, supported_dtype
from .checks import any_of, is_at_least, is_equal, require
from .conversion import as_array, constant, destination, operand, scalar_if_0d
from .indexing import get_item
from .layout import Layout, copied, is_contiguous, layout_like
from .reductions import along
from .registry import NoLowering, implements, method
from .subscripts import true_coordinates
from .ufuncs import Frame, as_mask, call_ufunc, deliver, require_castable
from .variables import apply, cast, literal

_UNSET: Any = object()


@method("nonzero")
@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    mask = as_array(a, BOOL)
    if not mask.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(true_coordinates(mask))


@implements(np.where)
def where(condition: Any, x: Any = _UNSET, y: Any = _UNSET, /) -> Any:
    if x is _UNSET:
        return nonzero(condition)
    if y is _UNSET:
        raise ValueError("either both or neither of x and y should be given")
    mask, options = as_array(condition), (operand(x), operand(y))
    dtype = result_type(*options)
    frame = Frame([mask, *options])

    def read(option: Operand) -> Variable:
        # Here, unlike in ufuncs, a Python int that does not fit wraps around.
        if isinstance(option, Staged):
            return frame.read(as_array(option), dtype)
        with quietly():
            return literal(np.where(True, option, np.zeros((), dtype)), dtype)

    return frame.new(apply("where", frame.read(mask, BOOL), *map(read, options)))


def _within_dtype(bound: Any, array: Array, is_upper: bool) -> Any:
    """Clamp a Python int bound of `clip` to the range of the array's integer dtype."""
    if bound is None or array.dtype.kind not in "iu" or promotion_type(operand(bound)) is not int:
        return bound
    limit = limits(array.dtype)[is_upper]
    if not isinstance(bound, Scalar):
        return min(bound, limit) if is_upper else max(bound, limit)
    if abs(limit) >= 2**63 - 1:
        return bound
    return from_index((minimum if is_upper else maximum)(bound.expression, limit))


@method("clip")
def _clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    array = as_array(a)
    low, high = _within_dtype(min, array, False), _within_dtype(max, array, True)
    if low is None and high is None:
        return call_ufunc(np.positive, array, out=out)
    if low is None or high is None:
        ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
        return call_ufunc(ufunc, array, bound, out=out)
    dtype = result_type(array, operand(low), operand(high))
    if dtype != np.float16 and not any(getattr(operand(x), "ndim", 0) for x in (low, high)):
        # Of two zeros `maximum` gives the second, and NumPy's loop for fixed bounds keeps the item.
        raised = call_ufunc(np.maximum, low, array, dtype=dtype)
        return call_ufunc(np.minimum, high, raised, dtype=dtype, out=out)
    raised = call_ufunc(np.maximum, array, low, dtype=dtype)
    return call_ufunc(np.minimum, raised, high, dtype=dtype, out=out)


@implements(np.clip)
def _clip(
    a: Any,
    a_min: Any = _UNSET,
    a_max: Any = _UNSET,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if a_min is _UNSET and a_max is _UNSET:
        return _clip_method(a, min, max, out)
    if a_min is _UNSET or a_max is _UNSET:
        raise TypeError("clip() takes both of 'a_min' and 'a_max', or neither")
    if min is not None or max is not None:
        raise ValueError("`min` and `max` cannot be passed along with `a_min` and `a_max`")
    return _clip_method(a, a_min, a_max, out)


def _rounded(values: Variable, decimals: int) -> Variable:
    if values.dtype.kind == "c":
        parts = (_rounded(apply(part, values), decimals) for part in ("real", "imag"))
        return apply("make_complex", *parts)
    if not decimals:
        return apply("rint", values)
    scale = literal(float(f"1e{abs(decimals)}"), values.dtype)
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    return apply(back, apply("rint", apply(there, values, scale)), scale)


@method("round")
@implements(np.round, np.around)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    array, decimals = as_array(a), operator.index(constant(decimals, "choosing the decimals"))
    with quietly():
        dtype = supported_dtype(np.ones(1, array.dtype).round(decimals).dtype)
    layout = layout_like(array)
    if decimals:
        # The steps then run in an array that NumPy makes for them, which is C or F-ordered.
        order = layout_like(array, "F" if is_contiguous(array, "F") else "C").order
        layout = Layout.of(order, array.sizes, layout.certain)
    values = cast(layout.read(array), dtype)
    if dtype.kind not in "iu":
        values = _rounded(values, decimals)
    elif decimals < 0:
        values = cast(_rounded(cast(values, FLOAT64), decimals), dtype)
    return deliver(scalar_if_0d(layout.new(values)), out)


@method("take")
@implements(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise NoLowering
    array, axis = along(a, axis)
    if getattr(out, "dtype", array.dtype) != array.dtype:
        raise NoLowering  # NumPy casts by a rule of its own here
    if isinstance(indices, Array | np.ndarray):
        require_castable(indices.dtype, INT64, "same_kind")
    chosen, size = as_array(indices, INT64), array.sizes[axis]
    if mode != "raise":
        possible = any_of(is_at_least(size, 1), *(is_equal(each, 0) for each in chosen.sizes))
        require(possible, IndexError, "cannot do a non-empty take from an empty axes.")
        if mode == "wrap":
            chosen = call_ufunc(np.remainder, chosen, from_index(size))
        else:
            chosen = _clip_method(chosen, 0, from_index(size - 1))
    taken = as_array(get_item(array, (*[slice(None)] * axis, chosen)))
    return deliver(scalar_if_0d(copied(taken, "C")), out)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = destination(dst, "copyto() argument 1 must be numpy.ndarray")
    source = operand(src)
    if not is_weak(source) or result_type(target, source) != target.dtype:
        source = as_array(source)
        require_castable(source.dtype, target.dtype, casting)
        source = fitted(source, target.sizes)
    masks = [] if where is True else [as_mask(where)]
    frame = Frame(masks, target)
    mask = frame.read(masks[0], BOOL) if masks else None
    frame.write(target, frame.read(source, target.dtype), mask)
