"""Conversion of users' arguments to the arrays, indices, shapes and axes that lowerings use."""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape, maximum
from tostatic.kernels.ir import DType
from tostatic.runtime.base import exchange
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import flatten
from tostatic.runtime.ir.program import AXES, FLOAT64, INT64, MAXIMUM_SIZE, Type, Variable
from tostatic.runtime.staging.context import active_context, current_context
from tostatic.runtime.staging.values import Array, Deferred, Rows, Scalar, Staged, snapshot
from tostatic.runtime.staging.wrapper import Wrapper

from .bounds import LARGEST, interval, is_small, proves
from .casting import Operand, converted, quietly, require_integer, scalar, stored
from .casting import supported_dtype as supported_dtype
from .checks import all_of, is_at_least, is_equal, refuse_unless, require, require_at_least
from .layout import Layout, expanded, layout_like, reindexed, replaced, sliced, transposed
from .registry import NoLowering
from .variables import apply, bounded, cast, index_of, integer, literal, positions

SEQUENCES = (list, tuple, collections.deque)
STAYED_EMPTY = "this list stayed empty, so its array has another dtype or rank than otherwise"


OVERLAPPING: Any = "overlapping"
"""Value of `writeable` for a view with overlapping items, where the order of writes matters."""


def unwrapped(value: Any) -> Any:
    """Replace each Tensor in `value` with its data."""
    if isinstance(value, Wrapper):
        return value._data
    if type(value) in (list, tuple) and any(isinstance(x, Wrapper) for x in leaves(value)):
        return type(value)(map(unwrapped, value))
    return value


def leaves(value: Any) -> Iterator[Any]:
    return flatten(value, (*SEQUENCES, slice))


def holds_staged(value: Any) -> bool:
    return any(isinstance(leaf, Staged | Rows | Deferred | Wrapper) for leaf in leaves(value))


def has_axes(value: Any) -> bool:
    return isinstance(value, Array | np.ndarray) and value.ndim > 0


def result(variable: Variable) -> Any:
    """Wrap a Variable as most NumPy functions return it: a scalar if 0-d, else a fresh array."""
    return Array.new(snapshot(variable)) if variable.shape else scalar(variable)


def scalar_if_0d(array: Array) -> Any:
    return array if array.ndim else scalar(array.read())


def operand(value: Any) -> Operand:
    """Convert a value to a ufunc operand, leaving Python ints, floats and complexes weak."""
    if isinstance(value, Staged):
        return value
    if type(value) in (int, float, complex):
        return value  # type: ignore[no-any-return]
    array = as_array(value)
    return scalar(array.read()) if isinstance(value, np.generic | bool) else array


def refuse_foreign_while_tracing() -> None:
    """Refuses another library's array: no guard watches it, so it would become a constant."""
    context = active_context()
    if context is not None and not context.is_by_hand:
        raise TranslationError(
            "another library's array cannot be converted in compiled code", exchange.IMPORT_FIRST
        )


def as_array(value: Any, dtype: Any = None) -> Array:
    """Convert `value` to a staged array, as `np.asarray` does."""
    dtype = None if dtype is None else supported_dtype(dtype)
    if isinstance(value, Wrapper):
        return as_array(value._data, dtype)
    if isinstance(value, Array):
        return value if dtype is None or dtype == value.dtype else as_type(value, dtype)
    if isinstance(value, Scalar):
        return Array.new(snapshot(converted(value, value.dtype if dtype is None else dtype)))
    if isinstance(value, range) and len(value) > 1 and dtype in (None, INT64):
        if is_small(expression := value.start + value.step * AXES[0]):
            return Array.new(positions(expression, (len(value),)))
    if isinstance(value, SEQUENCES) and holds_staged(value):
        return _assembled(list(value), dtype)
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray:
        raise NoLowering(f"{type(value).__name__}, a subclass of ndarray, cannot be compiled")
    if exchange.is_foreign(value):
        refuse_foreign_while_tracing()
    with quietly():
        return _constant_array(np.asarray(value, dtype))


def as_type(array: Array, dtype: DType, order: str | None = "K") -> Array:
    """Stage `array.astype(dtype, order)`, which always copies."""
    layout = layout_like(array, order)
    return layout.new(cast(layout.read(array), dtype))


def _constant_array(array: np.ndarray[Any, Any]) -> Array:
    supported_dtype(array.dtype)
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    layout = Layout.of(order, array.shape)
    return layout.new(current_context().builder.constant(array.transpose(layout.order)))


def _assembled(items: list[Any], dtype: DType | None) -> Array:
    """Build an array from a list that has staged items."""
    blocks = []
    for item in items:
        if isinstance(item, Rows):
            blocks.append(item.array)
        elif isinstance(item, Scalar) and dtype is not None:
            blocks.append(expanded(Array.new(stored(item, dtype)), [0]))
        else:
            blocks.append(expanded(as_array(item, dtype), [0]))
    for block in blocks[1:]:
        alike = block.ndim == blocks[0].ndim and all_of(
            *map(is_equal, block.sizes[1:], blocks[0].sizes[1:])
        )
        message = "setting an array element with a sequence: the shape is inhomogeneous"
        require(alike, ValueError, message)
    common = joined_dtype(blocks) if dtype is None else dtype
    array = joined(blocks, 0, common, Layout(tuple(range(blocks[0].ndim))))
    if array.ndim > 1 or (dtype is None and common != FLOAT64):
        refuse_unless(
            is_at_least(array.sizes[0], 1),
            STAYED_EMPTY,
            "handle the empty list in a branch of its own",
        )
    return array


def joined_dtype(blocks: Sequence[Array]) -> DType:
    """Return the common dtype of a list's blocks of items, which may be empty at run time."""
    common: DType = np.result_type(*(block.dtype for block in blocks))
    certain = [block.dtype for block in blocks if proves(block.sizes[0], 1)]
    mixed = any(block.dtype != common for block in blocks)
    if mixed and not (certain and np.result_type(*certain) == common):
        refuse_unless(
            all_of(*(is_at_least(block.sizes[0], 1) for block in blocks)),
            "the dtype of this list's array depends on how many items were appended",
            "give all the items one dtype",
        )
    return common


def joined(blocks: Sequence[Array], axis: int, dtype: DType, layout: Layout) -> Array:
    """Concatenate arrays whose other sizes are known to be equal."""
    if len(blocks) == 1:
        return layout.new(cast(layout.read(blocks[0]), dtype))
    sizes = zip(*(block.sizes for block in blocks), strict=True)
    shape = tuple(min(each, key=lambda size: not isinstance(size, int)) for each in sizes)
    length = sum(block.sizes[axis] for block in blocks)
    if not all(is_small(block.sizes[axis]) for block in blocks):
        # In a chain of joins, each length would otherwise spell out all the earlier ones.
        length = bounded(length, 0, MAXIMUM_SIZE)
    shape = replaced(shape, axis, length)
    whole = layout.new(current_context().placeholder(Type(dtype, layout.arrange(shape))))
    start: Index = 0
    for block in blocks:
        part = sliced(whole, axis, start, block.sizes[axis])
        if 0 not in part.sizes:
            source = reindexed(block, part.sizes, AXES[: block.ndim])
            transposed(part, layout.order).write(cast(layout.read(source), dtype))
        start = start + block.sizes[axis]
    return whole


def destination(value: Any, message: str = "return arrays must be of ArrayType") -> Array:
    """Check that an argument is a staged array that may be written to, and return it."""
    if isinstance(value, np.ndarray):
        raise TranslationError(
            "this writes to an array that the compiled function does not track",
            "pass the array as an argument, or create it inside the function",
        )
    if not isinstance(value, Array):
        raise TypeError(message)
    if not value.writeable:
        raise ValueError("assignment destination is read-only")
    if value.writeable is OVERLAPPING:
        raise TranslationError(
            "this writes to a view in which several items may share their memory",
            "copy the view first, or write to the original array",
        )
    return value


def to_index(value: Any, clamps: bool = False) -> Index:
    """Convert `value` to an index expression, as `operator.index` does.

    A uint64 past the range of int64 raises `OverflowError`. With `clamps` it becomes the largest
    int64 instead, which needs no check and means the same in a subscript.
    """
    value = unwrapped(value)
    if not isinstance(value, Staged):
        return operator.index(value)
    if isinstance(value, Array) and (value.ndim or value.dtype.kind not in "iu"):
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    if value.dtype.kind not in "iu":
        operator.index(value.present(np.zeros((), value.dtype)))  # a Python bool passes
    if isinstance(value, Scalar) and value.dtype == INT64:
        index = value.expression
    else:
        variable = snapshot(value.read())
        if variable.dtype == np.uint64 and clamps:
            variable = apply("minimum", variable, literal(LARGEST, variable.dtype))
        elif variable.dtype == np.uint64:
            require_integer(variable, INT64)
        index = index_of(variable)
    evaluator = current_context().evaluator
    if isinstance(index, int) or any(map(evaluator.sources, index.symbols)):  # type: ignore[arg-type]
        return index
    known = evaluator.known(integer(index))
    return index if known is None else int(known)


def to_indices(value: Any) -> Shape:
    """Convert an integer or a sequence of integers to a tuple of indices."""
    value = unwrapped(value)
    if isinstance(value, (*SEQUENCES, range)) or has_axes(value):
        return tuple(to_index(item) for item in value)
    return (to_index(value),)


def to_shape(value: Any) -> Shape:
    """Convert a user's shape to sizes, checking that they are neither negative nor too large."""
    sizes = to_indices(value)
    for size in sizes:
        require_at_least(size, 0, ValueError, "negative dimensions are not allowed")
    shape = tuple(maximum(size, 0) for size in sizes)
    require_addressable(shape)
    return shape


def require_addressable(shape: Shape) -> None:
    """Check that data-dependent sizes cannot overflow the arithmetic on offsets."""
    if any(interval(size)[1] > 64 * MAXIMUM_SIZE for size in shape):
        total = literal(1, FLOAT64)
        for size in shape:
            total = apply("multiply", total, cast(integer(maximum(size, 1)), FLOAT64))
        small = apply("less_equal", total, literal(MAXIMUM_SIZE, FLOAT64))
        require(small, ValueError, "array is too big")


def constant(value: Any, purpose: str) -> Any:
    """Return the plain Python value of an option that must be known while tracing."""
    value = unwrapped(value)
    if isinstance(value, Staged):
        return value.concrete(purpose)
    if type(value) in (list, tuple):
        return type(value)(constant(item, purpose) for item in value)
    return value


def to_axis(axis: Any, ndim: int) -> int:
    """Normalise one axis to a non-negative int, which must be known while tracing."""
    number = operator.index(constant(axis, "choosing an axis"))
    if not -ndim <= number < ndim:
        raise np.exceptions.AxisError(number, ndim)
    return number % ndim


def to_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Normalise an `axis` argument to distinct non-negative axes. None stands for all."""
    if axis is None:
        return tuple(range(ndim))
    axis = constant(axis, "choosing an axis")
    axes = tuple(to_axis(each, ndim) for each in (axis if np.ndim(axis) else [axis]))
    if len(set(axes)) < len(axes):
        raise ValueError("duplicate value in 'axis'")
    return axes
