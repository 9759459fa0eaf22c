"""The ops that `append_op` knows, under Paddle's names and with its slots and attributes.

Each is written with the array functions, so it has their checks, kernels and gradients.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.ops.elementwise import ELEMENTWISE

from .lookups import lookup_sparse_table
from .pooling import sequence_pool

_LIST = "[]"
"""The suffix, in this table, of an input slot that takes any number of variables."""


class SlottedOp(NamedTuple):
    """An op of Paddle's, with its input slots and its output slot.

    `build` takes the inputs in order, and the attributes, with their defaults, by keyword.
    """

    inputs: tuple[str, ...]
    output: str
    build: Callable[..., Any]
    takes_list: bool
    """Whether the op's one input slot takes any number of variables."""

    @property
    def attributes(self) -> dict[str, Any]:
        parameters = inspect.signature(self.build).parameters.values()
        return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


_Build = TypeVar("_Build", bound=Callable[..., Any])

OPS: dict[str, SlottedOp] = {}


def _add(names: str, inputs: str, build: Callable[..., Any], output: str = "Out") -> None:
    slots = tuple(inputs.removesuffix(_LIST).split())
    for name in names.split():
        OPS[name] = SlottedOp(slots, output, build, inputs.endswith(_LIST))


def _op(names: str, inputs: str, output: str = "Out") -> Callable[[_Build], _Build]:
    def register(build: _Build) -> _Build:
        _add(names, inputs, build, output)
        return build

    return register


def _aligned(ufunc: np.ufunc) -> Callable[..., Any]:
    def build(x: Any, y: Any, *, axis: int = -1) -> Any:
        """Paddle's broadcasting: `axis` is where the axes of Y start among those of X."""
        trailing = 0 if axis == -1 else x.ndim - y.ndim - axis
        return ufunc(x, y[(..., *[None] * trailing)] if trailing > 0 else y)

    return build


for _name in ELEMENTWISE:
    if isinstance(_ufunc := getattr(np, _name, None), np.ufunc) and _ufunc.nout == 1:
        _add(_name, "X Y"[: 2 * _ufunc.nin], functools.partial(lambda f, *x: f(*x), _ufunc))

for _names, _ufunc in {
    "elementwise_add": np.add,
    "elementwise_sub": np.subtract,
    "elementwise_mul": np.multiply,
    "elementwise_div": np.divide,
    "elementwise_max": np.maximum,
    "elementwise_min": np.minimum,
    "elementwise_pow": np.power,
    "elementwise_mod": np.remainder,
    "elementwise_floordiv": np.floor_divide,
    "less_than": np.less,
    "greater_than": np.greater,
}.items():
    _add(_names, "X Y", _aligned(_ufunc))


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def build(x: Any, *, dim: Any = (0,), keep_dim: bool = False, reduce_all: bool = False) -> Any:
        axes = tuple(dim) if isinstance(dim, list | tuple) else (dim,)
        return function(x, None if reduce_all or not axes else axes, keepdims=keep_dim)

    return build


for _function in (np.sum, np.mean, np.max, np.min, np.prod, np.all, np.any):
    _add(f"reduce_{_function.__name__}", "X", _reduction(_function))

_add("assign copy", "X", lambda x: x.copy())
_add("abs", "X", lambda x: np.abs(x))
_add("square", "X", lambda x: x * x)
_add("relu", "X", lambda x: np.where(x <= 0, x.dtype.type(0), x))
_add("mean", "X", lambda x: np.mean(x))
_add("sum", "X[]", lambda xs: functools.reduce(operator.add, xs))
_add("concat", "X[]", lambda xs, *, axis=0: np.concatenate(xs, axis))
_add("stack", "X[]", lambda xs, *, axis=0: np.stack(xs, axis), "Y")
_add("cast", "X", lambda x, *, out_dtype: x.astype(out_dtype))
_add("clip", "X", lambda x, *, min, max: np.clip(x, min, max))
_add("transpose transpose2", "X", lambda x, *, axis: np.transpose(x, axis))
_add("where", "Condition X Y", lambda condition, x, y: np.where(condition, x, y))
_add("gather", "X Index", lambda x, index, *, axis=0: np.take(x, index, axis))
_add("cumsum", "X", lambda x, *, axis=-1: np.cumsum(x, axis))
_add("sort", "X", lambda x, *, axis=-1: np.sort(x, axis))
_add("arg_max", "X", lambda x, *, axis=-1, keepdims=False: np.argmax(x, axis, keepdims=keepdims))
_add("arg_min", "X", lambda x, *, axis=-1, keepdims=False: np.argmin(x, axis, keepdims=keepdims))
_add("sequence_pool", "X", lambda x, *, pooltype="AVERAGE": sequence_pool(x, pooltype))


@_op("fill_constant", "")
def _fill_constant(*, shape: Any, value: Any = 0.0, dtype: Any = "float32") -> Any:
    return functions.call(np.full, (tuple(shape), value, dtype), {})


@_op("scale", "X")
def _scale(x: Any, *, scale: float = 1, bias: float = 0, bias_after_scale: bool = True) -> Any:
    return (x * scale + bias if bias_after_scale else (x + bias) * scale).astype(
        x.dtype, copy=False
    )


@_op("sigmoid", "X")
def _sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


@_op("softmax", "X")
def _softmax(x: Any, *, axis: int = -1) -> Any:
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@_op("sigmoid_cross_entropy_with_logits", "X Label")
def _cross_entropy_with_logits(x: Any, label: Any) -> Any:
    return np.logaddexp(0, x) - x * label.astype(x.dtype)


@_op("reshape reshape2", "X")
def _reshape(x: Any, *, shape: Any) -> Any:
    """Paddle's reshape, in which a size of 0 is copied from X."""
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)])


@_op("matmul", "X Y")
def _matmul(
    x: Any, y: Any, *, transpose_X: bool = False, transpose_Y: bool = False, alpha: float = 1
) -> Any:
    product = (x.mT if transpose_X else x) @ (y.mT if transpose_Y else y)
    return product if alpha == 1 else product * alpha


@_op("matmul_v2", "X Y")
def _matmul_v2(x: Any, y: Any, *, trans_x: bool = False, trans_y: bool = False) -> Any:
    return _matmul(x, y, transpose_X=trans_x, transpose_Y=trans_y)


@_op("mul", "X Y")
def _mul(x: Any, y: Any, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Any:
    """A matrix product, in which each operand's leading axes make its rows."""

    def matrix(array: Any, axes: int) -> Any:
        return array.reshape(math.prod(array.shape[:axes]), math.prod(array.shape[axes:]))

    product = matrix(x, x_num_col_dims) @ matrix(y, y_num_col_dims)
    return product.reshape(*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:])


@_op("lookup_table_v2", "W Ids")
def _dense_lookup(w: Any, ids: Any, *, padding_idx: int = -1) -> Any:
    rows = w[ids]
    return rows if padding_idx == -1 else np.where((ids == padding_idx)[..., None], 0, rows)


@_op("lookup_table", "W Ids")
def _dense_lookup_of_column(w: Any, ids: Any, *, padding_idx: int = -1) -> Any:
    return _dense_lookup(w, ids.squeeze(-1), padding_idx=padding_idx)


@_op("lookup_sparse_table", "W Ids")
def _sparse_lookup(
    w: Any,
    ids: Any,
    *,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    padding_idx: int | None = None,
    is_test: bool = False,
    auto_grown_table: bool = True,
) -> Any:
    """`lookup_sparse_table`, with Paddle's -1 for "no padding"."""
    if not auto_grown_table:
        raise ValueError("a sparse table always grows: use `is_test` to add no rows")
    padding_idx = None if padding_idx == -1 else padding_idx
    return lookup_sparse_table(w, ids, min, max, seed, padding_idx, is_test)


@_op("sgd", "Param Grad LearningRate", "ParamOut")
def _sgd(parameter: Any, gradient: Any, rate: Any) -> Any:
    return parameter - rate.astype(parameter.dtype).reshape(()) * gradient
