"""Python's operators and number builtins, on any mix of staged and plain values."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, product
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.numpy_release import numpy_is_before
from tostatic.runtime.ir.program import BOOL, COMPLEX128, FLOAT64, INT64, Variable
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.values import COMPARISONS, Array, Scalar, Staged, from_index
from tostatic.runtime.staging.wrapper import Wrapper

from . import exact_arithmetic, integers, long_integers, python_numbers
from .bounds import fits, proves
from .casting import converted, is_weak, quietly, result_type, scalar
from .checks import require_at_least, require_equal
from .conversion import SEQUENCES, as_array, constant, operand, to_index, unwrapped
from .layout import first_along
from .products import matmul
from .python_numbers import UFUNCS, is_nonzero, kind_of, python_bool, whole_number
from .registry import ObjectStandIn
from .selection import round_
from .ufuncs import Frame, call_ufunc, preferred_exponent
from .unrecorded import obeys_no_grad
from .variables import apply, cast, literal, reduced

_NUMBERS = (Staged, np.ndarray, np.generic, int, float, complex)
_EMPTY_IS_FALSE = numpy_is_before(2, 2)


@obeys_no_grad()
def binary(name: str, left: Any, right: Any) -> Any:
    """Stage the binary operator that the `operator` module calls `name`."""
    for one, other in ((left, right), (right, left)):
        if isinstance(other, ObjectStandIn):
            return other.operate(name, left, right)
        if not isinstance(other, _NUMBERS) and not _takes_sequence(name, one, other):
            return _with_other_object(name, one, other)
    if name == "pow":
        right = preferred_exponent(right)
    left, right = long_integers.beside_floats(name, left, right)
    if _is_complex_with_float64(name, left, right):
        right = Scalar(right.read(), weak=True) if isinstance(right, Scalar) else float(right)
    if is_weak(left) and is_weak(right):
        return python_numbers.binary(name, left, right)
    if name == "matmul":
        if not any(isinstance(side, Array | np.ndarray) for side in (left, right)):
            return NotImplemented
        return matmul(left, right)
    if not any(isinstance(side, (Staged, np.ndarray, range, *SEQUENCES)) for side in (left, right)):
        with quietly():
            return getattr(operator, name, divmod)(left, right)
    if (exact := _on_indices(name, left, right)) is not None:
        return exact
    ufunc, operands = _ufunc_for(name, left, right)
    scalars = all(isinstance(side, Scalar | np.generic | float | int) for side in (left, right))
    return call_ufunc(ufunc, *operands, scalar_math=scalars)


def _takes_sequence(name: str, number: Any, other: Any) -> bool:
    """Whether the sequence `other` acts as an array. Times a scalar, a list is repeated instead."""
    if not isinstance(other, (range, *SEQUENCES)) or is_weak(number):
        return False
    return name != "mul" or not isinstance(number, Scalar | np.generic) or isinstance(other, range)


def _with_other_object(name: str, value: Any, other: Any) -> Any:
    """Stage an operator whose `other` operand is neither a number nor an array.

    It gives `NotImplemented`, so that Python asks that object, except where NumPy would compare
    each element with it.
    """
    if isinstance(other, numbers.Number):
        raise TranslationError(
            f"arithmetic with a `{type(other).__name__}` cannot be compiled",
            "convert it to a float or an int first",
        )
    if name not in ("eq", "ne") or isinstance(other, Wrapper):
        return NotImplemented
    if not isinstance(value, Array):
        as_text = isinstance(other, str | bytes) and not is_weak(value)
        return np.bool_(name == "ne") if as_text else NotImplemented
    if getattr(other, "__array_ufunc__", True) is None:
        return NotImplemented
    by_identity = other is None or vars(object)["__eq__"] is type(other).__eq__
    if not by_identity and not isinstance(other, str | bytes):
        raise TranslationError(
            f"comparing each element with a `{type(other).__name__}` cannot be compiled",
            "compare with a number or an array",
        )
    return Frame([value]).new(literal(name == "ne", BOOL)) if value.ndim else np.bool_(name == "ne")


def _is_complex_with_float64(name: str, left: Any, right: Any) -> bool:
    """Whether a Python complex meets an `np.float64`, which it treats as a plain float subclass."""
    return (
        name in ("add", "sub", "mul", "truediv", "pow", "eq", "ne")
        and is_weak(left)
        and kind_of(left) is complex
        and isinstance(right, Scalar | np.generic)
        and right.dtype == FLOAT64
    )


def _int64_index(value: Any) -> Index | None:
    if isinstance(value, Scalar) and value.dtype == INT64:
        return value.expression
    return int(value) if type(value) in (int, np.int64) and fits(int(value)) else None


def _on_indices(name: str, left: Any, right: Any) -> Any:
    """Apply an operator to int64 scalars as index expressions; None if it could wrap around."""
    first, second = _int64_index(left), _int64_index(right)
    if first is None or second is None:
        return None
    if name in COMPARISONS:
        holds = integers.compare(name, first, second)
        return np.bool_(holds) if isinstance(holds, bool) else Scalar(holds)
    exact = integers.without_overflow(name, first, second)
    if exact is None:
        return None
    return np.int64(exact) if isinstance(exact, int) else Scalar(exact)


def _ufunc_for(name: str, left: Any, right: Any) -> tuple[np.ufunc, tuple[Any, ...]]:
    """Return the ufunc and operands for an operator.

    An array's `**` calls other ufuncs for the exponents 2, -1 and 0.5, which affects dtypes and
    signed zeros.
    """
    if name == "pow" and isinstance(left, Array | np.ndarray):
        inexact = left.dtype.kind in "fc"
        if type(right) is int and (right == 2 or (right == -1 and inexact)):
            return (np.square if right == 2 else np.reciprocal), (left,)
        if type(right) is float and right == 0.5 and inexact:
            return np.sqrt, (left,)
    return UFUNCS[name], (left, right)


@obeys_no_grad(lambda name, left, right: (left,))
def in_place(name: str, left: Any, right: Any) -> Any:
    """Stage an augmented assignment, such as `left += right`."""
    if not isinstance(left, Array | np.ndarray):
        return binary(name, left, right)
    right = unwrapped(right)
    if isinstance(right, ObjectStandIn):
        right = as_array(right)
    if not isinstance(right, (*_NUMBERS, range, *SEQUENCES)):
        return _with_other_object(name, left, right)
    if name == "matmul":
        if not left.ndim or as_array(right).ndim < 2:
            raise ValueError(
                "inplace matrix multiplication requires the first operand to have at least one "
                "and the second at least two dimensions."
            )
        return matmul(left, right, out=left)
    left, right = long_integers.beside_floats(name, left, right)
    ufunc, operands = _ufunc_for(name, left, preferred_exponent(right) if name == "pow" else right)
    return call_ufunc(ufunc, *operands, out=left)


@obeys_no_grad()
def unary(name: str, value: Any) -> Any:
    if not isinstance(value, Staged | np.ndarray):
        return getattr(operator, name)(value)
    if isinstance(value, Scalar) and value.weak:
        return python_numbers.unary(name, value)
    exact = _on_indices("sub", 0, value) if name == "neg" else None
    return call_ufunc(UFUNCS[name], value) if exact is None else exact


def only_element(value: Staged, kind: type[Exception], message: str) -> Variable:
    """Return the one element of a value, or raise `kind(message)` if it has another number."""
    if isinstance(value, Array):
        require_equal(product(value.sizes), 1, kind, message)
        value = scalar(first_along(value, range(value.ndim)).read())
    return value.read()


def truth(value: Any) -> Any:
    """Stage `bool(value)`, giving a plain or a staged Python bool."""
    value = unwrapped(value)
    if not isinstance(value, Staged):
        return bool(value)
    message = (
        "The truth value of an array with other than one element is ambiguous. "
        "Use a.any() or a.all()"
    )
    if _EMPTY_IS_FALSE and isinstance(value, Array) and product(value.sizes) != 1:
        require_at_least(1, product(value.sizes), ValueError, message)
        return python_bool(reduced("logical_or", cast(value.read(), BOOL)))
    return python_bool(is_nonzero(only_element(value, ValueError, message)))


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Stage `if_true if condition else if_false`, for two scalars that are already evaluated."""
    condition = truth(condition)
    if isinstance(condition, bool):
        return if_true if condition else if_false
    weak = is_weak(if_true) and is_weak(if_false)
    left, right = _int64_index(if_true), _int64_index(if_false)
    if left is not None and right is not None:
        return Scalar(python_numbers.selected_index(condition.read(), left, right), weak)
    options = operand(if_true), operand(if_false)
    dtype = result_type(*options)
    return scalar(apply("where", condition.read(), *(converted(x, dtype) for x in options)), weak)


def as_number(kind: Callable[[Any], Any], value: Staged) -> Variable:
    """Return the element that `int`, `float` or `complex` would convert, or raise as it would."""
    with quietly():
        kind(value.present(np.zeros((1,) * value.ndim, value.dtype)))
    message = "only length-1 arrays can be converted to Python scalars"
    return only_element(value, TypeError, message)


def _builtin(function: Callable[..., Any], staged: Callable[..., Any]) -> Callable[..., Any]:
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        args = unwrapped(args)
        if any(isinstance(value, Staged) for value in (*args, *kwargs.values())):
            return staged(*args, **kwargs)
        return function(*args, **kwargs)

    return dispatch


def to_int(value: Any, /, base: Any = None) -> Any:
    """Stage `int(value, base)`."""
    if base is not None:
        return int(constant(value, "parsing an int"), constant(base, "parsing an int"))
    return whole_number(as_number(int, value))


@obeys_no_grad()
def to_float(value: Staged, /) -> Scalar:
    return Scalar(cast(as_number(float, long_integers.as_float(value)), FLOAT64), weak=True)


def _to_complex(real: Any = 0, imag: Any = None) -> Any:
    """Stage `complex(real, imag)`, either of which may be complex itself."""

    def part(value: Any) -> Variable:
        return as_number(complex, value if isinstance(value, Staged) else as_array(value))

    first = part(real)
    if imag is None:
        return Scalar(cast(first, COMPLEX128), weak=True)
    second = part(imag)
    re, im = cast(first, FLOAT64), cast(second, FLOAT64)
    if second.dtype.kind == "c":
        re = apply("subtract", re, cast(apply("imag", second), FLOAT64))
    if first.dtype.kind == "c":
        im = apply("add", im, cast(apply("imag", first), FLOAT64))
    return Scalar(apply("make_complex", re, im), weak=True)


def _round(number: Any, ndigits: Any = None) -> Any:
    """Stage `round(number, ndigits)`."""
    kind = number.python_type if isinstance(number, Staged) else type(number)
    if not hasattr(kind, "__round__"):
        raise TypeError(f"type {kind.__name__} doesn't define __round__ method")
    if ndigits is None:
        variable = number.read()
        return whole_number(apply("rint", variable) if variable.dtype.kind == "f" else variable)
    if not is_weak(number):
        return round_(number, ndigits)
    if kind is not float and isinstance(ndigits, int) and ndigits >= 0:
        return to_int(number)
    digits = to_index(ndigits)
    if kind is float and isinstance(digits, int):
        if 0 <= digits <= exact_arithmetic.MOST_EXACT_DIGITS:
            return exact_arithmetic.rounded(number, digits)
    declared = Result(FLOAT64 if kind is float else INT64, kind="python")
    arguments = (number, from_index(digits))
    return call_on_host(
        "round", lambda *args: [round(*args)], arguments, {}, [declared], is_pure=True
    )[0]


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    """Stage `pow(base, exp, mod)`. Huge constants and modular inverses go to a host op."""
    if mod is None or not any(isinstance(each, Staged) for each in (base, exp, mod)):
        return pow(base, exp, mod)
    if not all(is_weak(each) and kind_of(each) in (bool, int) for each in (base, exp, mod)):
        raise TypeError("pow() 3rd argument not allowed unless all arguments are integers")
    indices = [python_numbers.int_index(each) for each in (base, exp, mod)]
    is_huge = any(isinstance(index, int) and not fits(index) for index in indices)
    if not is_huge and not proves(-1, indices[1]):
        return exact_arithmetic.modular_power(*indices)
    declared = [Result(INT64, kind="python")]
    return call_on_host(
        "pow",
        lambda *args: [pow(*args)],
        (base, exp, mod),
        {},
        declared,
        (ValueError,),
        is_pure=True,
    )[0]


NUMBER_BUILTINS: dict[Callable[..., Any], Callable[..., Any]] = {
    int: _builtin(int, to_int),
    float: _builtin(float, to_float),
    bool: _builtin(bool, truth),
    complex: _builtin(complex, _to_complex),
    round: _builtin(round, _round),
    operator.index: _builtin(operator.index, lambda value: from_index(to_index(value))),
    pow: _pow,
    abs: abs,
    divmod: divmod,
}
