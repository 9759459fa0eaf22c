"""Calls of ufuncs: promotion, broadcasting, `out=` and `where=`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Shape, product
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import AXES, BOOL, Variable
from tostatic.runtime.ops.elementwise import ELEMENTWISE
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Scalar, Staged

from .bounds import any_element, limits, proves
from .casting import Operand, converted, promotion_type, supported_dtype
from .checks import any_of, is_equal, require, require_equal
from .conversion import as_array, destination, operand, scalar_if_0d
from .layout import (
    broadcast_shapes,
    broadcast_to,
    common_layout,
    expanded,
    layout_for,
    layout_like,
    order_letter,
    reindexed,
    stretched,
    transposed,
)
from .registry import NoLowering
from .variables import apply, cast, filled, literal, literal_value, reduced

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_SEVERAL_RESULTS = {
    "divmod": ("floor_divide", "remainder"),
    "frexp": ("frexp_mantissa", "frexp_exponent"),
    "modf": ("modf_fraction", "modf_integer"),
}


class Frame:
    """The iteration space of an elementwise operation: the broadcast shape and its axis order."""

    def __init__(self, operands: Sequence[Operand], out: Array | None = None, order: str = "K"):
        arrays = [each for each in operands if isinstance(each, Array)]
        if out is not None:
            self.shape, self.layout = out.sizes, layout_like(out)
            template = "operand of shape {} could not be broadcast to the output's shape {}"
            for array in arrays:
                broadcast_to(array, self.shape, template)
            return
        self.shape = broadcast_shapes(*(array.sizes for array in arrays))
        self.layout = (
            common_layout(arrays, self.shape) if order == "K" else layout_for(order, self.shape)
        )

    def read(self, value: Operand, dtype: DType) -> Variable:
        if not isinstance(value, Array) or not value.ndim:
            return converted(value, dtype)
        return cast(self.layout.read(stretched(value, self.shape)), dtype)

    def new(self, variable: Variable) -> Array:
        return self.layout.new(filled(variable, self.layout.arrange(self.shape)))

    def write(self, out: Array, variable: Variable, mask: Variable | None = None) -> None:
        target = transposed(out, self.layout.order)
        variable = cast(variable, out.dtype)
        target.write(variable if mask is None else apply("where", mask, variable, target.read()))


def op_names(ufunc: np.ufunc) -> tuple[str, ...]:
    """The elementwise op for each result of a ufunc."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc and (name in ELEMENTWISE or name in _SEVERAL_RESULTS):
        return _SEVERAL_RESULTS.get(name, (name,))
    raise NoLowering(f"the ufunc {name} has no compiled form")


def call_ufunc(
    ufunc: np.ufunc,
    /,
    *arguments: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str | None = "K",
    subok: bool = True,
    scalar_math: bool = False,
) -> Any:
    """Stage a call of a ufunc. With `scalar_math` it stands for an operator between scalars."""
    names = op_names(ufunc)
    keeps_0d = out is Ellipsis
    outs = _outputs(ufunc, arguments, None if keeps_0d else out)
    inputs = [operand(argument) for argument in arguments[: ufunc.nin]]
    if ufunc is np.power:
        inputs[1] = preferred_exponent(inputs[1])
    if ufunc in _COMPARISONS:
        ufunc, inputs = _with_any_integer(ufunc, inputs)
        names = op_names(ufunc)
    loop = resolve_loop(ufunc, inputs, outs, dtype, casting)[: ufunc.nin]
    if not all(ELEMENTWISE[name].supports(*loop) for name in names):
        raise NoLowering(f"{ufunc.__name__} has no compiled form for {loop[0]}")
    letter = order_letter(order, "K")
    if letter == "A":
        raise NoLowering("order='A' has no compiled form for ufuncs")
    masks = [] if where is True else [as_mask(where)]
    given = [each for each in outs if each is not None]
    frame = Frame([*inputs, *masks], given[0] if given else None, letter)
    if any(each.sizes != frame.shape for each in given):
        raise NoLowering(f"the outputs of {ufunc.__name__} are not known to have one shape")
    operands = [frame.read(each, kind) for each, kind in zip(inputs, loop, strict=True)]
    mask = frame.read(masks[0], BOOL) if masks else None
    if ufunc is np.power:
        repeated = not scalar_math and _is_one_item_repeated(inputs[1], frame.shape)
        values = [_power(operands[0], operands[1], mask, frame.shape, repeated)]
    else:
        values = [apply(name, *operands) for name in names]
    results = []
    for value, target in zip(values, outs, strict=True):
        if target is not None:
            frame.write(target, value, mask)
            results.append(target)
        else:
            results.append(frame.new(value) if keeps_0d else scalar_if_0d(frame.new(value)))
    return results[0] if len(results) == 1 else tuple(results)


def _outputs(ufunc: np.ufunc, arguments: Sequence[Any], out: Any) -> list[Array | None]:
    """Return the target of each result, or None, from the positional arguments and from `out`."""
    if not ufunc.nin <= len(arguments) <= ufunc.nargs:
        raise TypeError(
            f"{ufunc.__name__}() takes from {ufunc.nin} to {ufunc.nargs} positional arguments "
            f"but {len(arguments)} were given"
        )
    outs = list(arguments[ufunc.nin :])
    if out is not None:
        if outs:
            raise TypeError("cannot specify 'out' as both a positional and keyword argument")
        outs = list(out) if isinstance(out, tuple) else [out]
        if len(outs) != ufunc.nout:
            kind = ValueError if isinstance(out, tuple) else TypeError
            raise kind("'out' must be a tuple with exactly one entry per ufunc output")
    outs += [None] * (ufunc.nout - len(outs))
    return [None if each is None else destination(each) for each in outs]


def resolve_loop(
    ufunc: np.ufunc,
    inputs: Sequence[Operand],
    outs: Sequence[Array | None],
    dtype: Any = None,
    casting: Any = "same_kind",
) -> tuple[DType, ...]:
    """The dtypes of the inputs and outputs of the loop that NumPy would run."""
    kinds = [promotion_type(each) for each in inputs]
    if len(kinds) == 1 or ufunc in _COMPARISONS and all(kind is int for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    results = [None if out is None else out.dtype for out in outs]
    return tuple(map(supported_dtype, ufunc.resolve_dtypes((*kinds, *results), **options)))


def as_mask(where: Any) -> Array:
    """Convert the `where` argument of a ufunc or a reduction to a bool array."""
    if isinstance(where, Array | np.ndarray) and where.dtype != BOOL:
        raise TypeError(
            f"Cannot cast array data from {where.dtype!r} to dtype('bool') "
            "according to the rule 'safe'"
        )
    return as_array(where, BOOL)


def _with_any_integer(ufunc: np.ufunc, inputs: list[Operand]) -> tuple[np.ufunc, list[Operand]]:
    """Rewrite a comparison of integers with a Python int, which need not fit their dtype."""
    for side in (0, 1):
        number, other = inputs[side], inputs[1 - side]
        if promotion_type(number) is not int or not isinstance(other, Staged):
            continue
        if other.dtype.kind not in "iu":
            continue
        if isinstance(number, Scalar):
            inputs[side] = Scalar(number.expression)
        elif isinstance(number, int):
            low, high = limits(other.dtype)
            if not low <= number <= high:
                holds = ufunc(*((1 if number > high else -1, 0)[:: -1 if side else 1]))
                return (np.equal if holds else np.not_equal), [other, other]
    return ufunc, inputs


def _is_one_item_repeated(value: Operand, shape: Shape) -> bool:
    """Whether NumPy's inner loop would see this operand with a stride of 0."""
    if not isinstance(value, Array) or not value.ndim:
        return True
    return product(value.sizes) == 1 and product(shape) != 1


def _power(
    base: Variable, exponent: Variable, mask: Variable | None, shape: Shape, repeated: bool
) -> Variable:
    """Stage `base ** exponent`. NumPy takes a square root for a `repeated` exponent of 0.5."""
    value, dtype = literal_value(exponent), base.dtype
    if dtype.kind == "i" and not proves(any_element(exponent), 0):
        if mask is not None:
            exponent = apply("where", mask, exponent, literal(0, dtype))
        allowed = reduced("logical_and", apply("greater_equal", exponent, literal(0, dtype)))
        message = "Integers to negative integer powers are not allowed."
        require(any_of(allowed, is_equal(product(shape), 0)), ValueError, message)
    if value is not None and value == 2:
        return apply("square", base)
    if repeated and dtype.char in "fd" and _may_be_half(exponent):
        return _power_or_root(base, exponent) if value is None else apply("sqrt", base)
    if value is not None and dtype.kind != "c" and dtype != np.float16:
        # NumPy's loop has the first two shortcuts too. The others stay within its rounding.
        if value == 1:
            return base
        if value == -1 and dtype.kind == "f" and base.shape:
            return apply("reciprocal", base)
        if value in (3, 4) and (base.shape or dtype.kind != "f"):
            square = apply("square", base)
            return apply("multiply", square, base if value == 3 else square)
    return apply("power", base, exponent)


def _may_be_half(exponent: Variable) -> bool:
    op = exponent.producer
    if op is not None and op.primitive is ELEMENTWISE["cast"]:
        return op.inputs[0].dtype.kind == "f"
    return literal_value(exponent) in (None, 0.5)


def _power_or_root(base: Variable, exponent: Variable) -> Variable:
    """Stage a power that matches `sqrt` if the exponent is 0.5: NaN at -inf, and -0.0 at -0.0."""
    half, zero, one, lowest, nan = (literal(x, base.dtype) for x in (0.5, 0, 1, -np.inf, np.nan))
    sign = apply("where", apply("signbit", base), literal(-1, base.dtype), one)
    factor = apply("where", apply("equal", base, zero), sign, one)
    factor = apply("where", apply("equal", base, lowest), nan, factor)
    factor = apply("where", apply("equal", exponent, half), factor, one)
    return apply("multiply", apply("power", base, exponent), factor)


def preferred_exponent(exponent: Any) -> Any:
    """Specialise on a Python exponent if it is a preferred constant; else return it unchanged."""
    if isinstance(exponent, Scalar) and exponent.weak:
        if exponent.expression in current_context().evaluator.preferred_constants:
            return exponent.concrete("specialising on an exponent")
    return exponent


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    """Stage `ufunc.outer`."""
    if ufunc.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    if not options.keys() <= {"out", "where", "dtype", "casting", "order"}:
        raise NoLowering
    left, right = as_array(a), as_array(b)
    left = expanded(left, range(left.ndim, left.ndim + right.ndim))
    return call_ufunc(ufunc, left, right, **options)


def require_castable(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(
            f"Cannot cast array data from {source!r} to {target!r} "
            f"according to the rule {casting!r}"
        )


def deliver(value: Any, out: Any, casting: str = "same_kind") -> Any:
    """Store `value` in `out`, which must have its shape, and return that; `value` if no `out`."""
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is None:
        return value
    source = as_array(value)
    if out is Ellipsis:
        return source
    target = destination(out)
    require_castable(source.dtype, target.dtype, casting)
    template = "output array has shape {}, but the result has shape {}"
    require(source.ndim == target.ndim, ValueError, template, target.sizes, source.sizes)
    for size, wanted in zip(target.sizes, source.sizes, strict=True):
        require_equal(size, wanted, ValueError, template, target.sizes, source.sizes)
    frame = Frame([], target)
    frame.write(target, frame.layout.read(reindexed(source, target.sizes, AXES[: source.ndim])))
    return target
