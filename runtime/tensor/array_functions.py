"""The array functions that have Paddle's signatures. They give Tensors, with NumPy's dtypes.

A Tensor also has each of them as a method, unless NumPy's arrays have one of that name.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.functions.checks import require

from .tensor import Tensor, apply, unwrapped

Axes = int | Sequence[int] | None


def computed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
    """`apply`, typed for a function that gives one array."""
    result: Tensor = apply(function, *args, **kwargs)
    return result


def _tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else computed(np.copy, x)


def _axes(axis: Axes) -> Any:
    return tuple(axis) if isinstance(axis, list) else axis


def _position(axis: int, x: Any) -> int:
    return np.lib.array_utils.normalize_axis_index(axis, np.ndim(x))


def _named(made: Any, name: str, function: Callable[..., Any]) -> Any:
    made.__name__ = made.__qualname__ = name
    made.__doc__ = f"`numpy.{function.__name__}`, giving a Tensor."
    return made


# Element by element


def _unary(name: str) -> Callable[[Any], Tensor]:
    function = getattr(np, name)
    return _named(lambda x: computed(function, x), name, function)  # type: ignore[no-any-return]


def _binary(name: str, function: Any = None) -> Callable[[Any, Any], Tensor]:
    function = function or getattr(np, name)
    return _named(lambda x, y: computed(function, x, y), name, function)  # type: ignore[no-any-return]


abs, sign, floor, ceil, square, sqrt = map(_unary, "abs sign floor ceil square sqrt".split())
exp, log, log1p, sin, cos, tanh = map(_unary, "exp log log1p sin cos tanh".split())
isnan, isfinite, logical_not = map(_unary, "isnan isfinite logical_not".split())
add, subtract, multiply, divide = map(_binary, "add subtract multiply divide".split())
maximum, minimum, equal, not_equal = map(_binary, "maximum minimum equal not_equal".split())
logical_and, logical_or = map(_binary, "logical_and logical_or".split())
less_equal, greater_equal = map(_binary, "less_equal greater_equal".split())
less_than, greater_than = _binary("less_than", np.less), _binary("greater_than", np.greater)
pow = _binary("pow", np.power)


def rsqrt(x: Any) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


def cast(x: Any, dtype: Any) -> Tensor:
    """A copy with another dtype."""
    converted: Tensor = _tensor(x).astype(dtype)
    return converted


def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """`numpy.clip`, giving a Tensor."""
    return computed(np.clip, x, min, max)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where the condition holds, and `y` elsewhere."""
    return computed(np.where, condition, x, y)


def allclose(
    x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether all elements are close, as a Tensor of one bool."""
    return all(computed(np.isclose, x, y, rtol, atol, equal_nan))


# Reductions


def _reduction(name: str) -> Callable[..., Tensor]:
    function = getattr(np, name)

    def reduce(x: Any, axis: Axes = None, keepdim: bool = False) -> Tensor:
        return computed(function, x, _axes(axis), keepdims=keepdim)

    return _named(reduce, name, function)  # type: ignore[no-any-return]


mean, max, min, all, any = map(_reduction, "mean max min all any".split())


def sum(x: Any, axis: Axes = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    """`numpy.sum`, giving a Tensor."""
    return computed(np.sum, x, _axes(axis), dtype, keepdims=keepdim)


def prod(x: Any, axis: Axes = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    """`numpy.prod`, giving a Tensor."""
    return computed(np.prod, x, _axes(axis), dtype, keepdims=keepdim)


def argmax(x: Any, axis: int | None = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    """The position of the first maximum: with no `axis`, in the flattened `x`."""
    return cast(computed(np.argmax, x, axis, keepdims=keepdim), dtype)


def argmin(x: Any, axis: int | None = None, keepdim: bool = False, dtype: Any = "int64") -> Tensor:
    """The position of the first minimum: with no `axis`, in the flattened `x`."""
    return cast(computed(np.argmin, x, axis, keepdims=keepdim), dtype)


def _in_single_precision(function: Callable[[Tensor], Tensor], x: Any) -> Tensor:
    """Computes `function(x)` in float32 for float16, whose squares or sums would overflow."""
    x = _tensor(x)
    return cast(function(cast(x, "float32")), x.dtype) if x.dtype == np.float16 else function(x)


def var(x: Any, axis: Axes = None, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    """The variance. By default it divides by n - 1, as Paddle's does, unlike the method."""
    return _in_single_precision(
        lambda x: computed(np.var, x, _axes(axis), ddof=int(unbiased), keepdims=keepdim), x
    )


def std(x: Any, axis: Axes = None, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    """The square root of `var`."""
    return _in_single_precision(lambda x: sqrt(var(x, axis, unbiased, keepdim)), x)


def logsumexp(x: Any, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, computed without overflow."""
    x = _tensor(x)
    peak = max(x.detach(), axis, keepdim=True)
    shift = where(isfinite(peak), peak, 0)
    result = _in_single_precision(lambda x: log(sum(exp(x - shift), axis, keepdim=True)) + shift, x)
    if keepdim:
        return result
    return result.reshape(()) if axis is None else computed(np.squeeze, result, _axes(axis))


def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running sums: with no `axis`, of the flattened `x`."""
    return computed(np.cumsum, x, axis, dtype)


# Products


def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """`x @ y`. Either may first have its last two axes swapped."""
    x = x.mT if transpose_x and x.ndim > 1 else x
    return computed(np.matmul, x, y.mT if transpose_y and y.ndim > 1 else y)


def einsum(equation: str, *operands: Any) -> Tensor:
    """`numpy.einsum`, giving a Tensor."""
    return computed(np.einsum, equation, *operands)


# Shapes


def shape(x: Any) -> Tensor:
    """The sizes, as a vector."""
    return computed(np.array, list(x.shape), np.int64)


def numel(x: Any) -> Tensor:
    """The number of elements."""
    return computed(np.array, x.size, np.int64)


def reshape(x: Any, shape: Any) -> Tensor:
    """`numpy.reshape`, in which a size of 0 keeps that size of `x`, unless `x` is empty."""
    if isinstance(shape, list | tuple) and not (isinstance(x.size, int) and x.size == 0):
        shape = [
            x.shape[k] if type(size) is int and not size else size for k, size in enumerate(shape)
        ]
    return computed(np.reshape, x, shape)


def transpose(x: Any, perm: Sequence[int]) -> Tensor:
    """A view whose axis `k` is axis `perm[k]` of `x`."""
    return computed(np.transpose, x, perm)


def squeeze(x: Any, axis: Axes = None) -> Tensor:
    """Removes axes of size 1. As in NumPy, it is an error to name any other."""
    return computed(np.squeeze, x, _axes(axis))


def unsqueeze(x: Any, axis: int | Sequence[int]) -> Tensor:
    """Adds an axis of size 1. Given several axes, it adds them one after another."""
    for each in axis if isinstance(axis, list | tuple) else [axis]:
        x = computed(np.expand_dims, x, each)
    return _tensor(x)


def flatten(x: Any, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Merges the axes from `start_axis` to `stop_axis`, both included."""
    x = computed(np.atleast_1d, x)
    start, stop, sizes = _position(start_axis, x), _position(stop_axis, x) + 1, x.shape
    if start >= stop:
        raise ValueError(f"start_axis={start_axis} comes after stop_axis={stop_axis}")
    return computed(np.reshape, x, (*sizes[:start], math.prod(sizes[start:stop]), *sizes[stop:]))


def expand(x: Any, shape: Sequence[Any]) -> Tensor:
    """A copy of `x`, broadcast to `shape`, in which -1 keeps a size."""
    added = len(shape) - x.ndim
    sizes = [
        x.shape[k - added] if type(size) is int and size == -1 and k >= added else size
        for k, size in enumerate(shape)
    ]
    return computed(np.broadcast_to, x, sizes).clone()


def tile(x: Any, repeat_times: Sequence[Any]) -> Tensor:
    """`numpy.tile`, giving a Tensor."""
    return computed(np.tile, x, repeat_times)


def flip(x: Any, axis: int | Sequence[int]) -> Tensor:
    """A copy, reversed along these axes."""
    return computed(np.flip, x, _axes(axis)).clone()


def concat(x: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins Tensors along an axis that they have."""
    return computed(np.concatenate, x, axis)


def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins Tensors of one shape along a new axis."""
    return computed(np.stack, x, axis)


def split(x: Any, num_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Splits `x` into views: that many equal parts, or parts of these sizes (-1 for the rest)."""
    if not isinstance(num_or_sections, list | tuple):
        return list(apply(np.split, x, num_or_sections, axis))
    x, axis = _tensor(x), _position(axis, x)
    is_rest = [type(size) is int and size == -1 for size in num_or_sections]
    given = builtins.sum(num_or_sections) + builtins.sum(is_rest)
    rest = x.shape[axis] - given
    if builtins.sum(is_rest) > 1:
        raise ValueError(f"only one of the sections {num_or_sections} may be -1")
    if builtins.any(type(size) is int and size < -1 for size in num_or_sections):
        raise ValueError(f"a section's size is at least 0, or -1, unlike one of {num_or_sections}")
    message = "sections with a total of {} do not fit an axis of size {}"
    _require(rest >= 0 if True in is_rest else rest == 0, message, given, x.shape[axis])
    parts, start = [], 0
    for size, takes_rest in zip(num_or_sections, is_rest, strict=True):
        stop = start + (rest if takes_rest else size)
        parts.append(x[(*[slice(None)] * axis, slice(start, stop))])
        start = stop
    return parts


def _require(condition: Any, template: str, *details: Any) -> None:
    """Raises `ValueError` unless `condition`, which may depend on run-time sizes."""
    condition, *given = unwrapped((condition, *details), Tensor._untracked)
    require(condition, ValueError, template, *given)


# Selecting and ordering


def gather(x: Any, index: Any, axis: int = 0) -> Tensor:
    """The slices of `x` at `index`, which is a number, a vector or one column."""
    return computed(np.take, x, index[:, 0] if np.shape(index)[1:] == (1,) else index, axis)


def tril(x: Any, diagonal: int = 0) -> Tensor:
    """A copy with zeros above that diagonal."""
    return computed(np.tril, x, diagonal)


def triu(x: Any, diagonal: int = 0) -> Tensor:
    """A copy with zeros below that diagonal."""
    return computed(np.triu, x, diagonal)


def argsort(x: Any, axis: int = -1, descending: bool = False) -> Tensor:
    """The positions that sort `x`. Equal elements keep their order, in either direction."""
    if not descending:
        return computed(np.argsort, x, axis, kind="stable")
    return computed(np.subtract, x.shape[axis] - 1, flip(argsort(flip(x, axis), axis), axis))


def sort(x: Any, axis: int = -1, descending: bool = False) -> Tensor:
    """A sorted copy."""
    ascending = computed(np.sort, x, axis)
    return flip(ascending, axis) if descending else ascending


def topk(x: Any, k: Any, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along an axis, in order, and their positions."""
    axis = _position(axis, x)
    _require((k >= 0) & (k <= x.shape[axis]), "cannot take {} of {} elements", k, x.shape[axis])
    positions = argsort(x, axis, largest)[(*[slice(None)] * axis, slice(k))]
    return computed(np.take_along_axis, x, positions, axis), positions


METHODS: dict[str, Callable[..., Any]] = {
    name: function
    for name, function in dict(globals()).items()
    if getattr(function, "__module__", None) == __name__ and not name.startswith("_")
    if name not in ("computed", "concat", "stack", "einsum") and not hasattr(np.ndarray, name)
}
