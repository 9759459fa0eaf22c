"""The primitives that are not elementwise: data movement, reductions, effects and control flow.

No op here checks an index or a size at run time. Whoever builds one has proved it safe, or has
put a `check` before it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tostatic.kernels.index import Compound, Expression, Index, Shape, stride_of, substitute, terms
from tostatic.kernels.ir import DType
from tostatic.runtime.base import texts
from tostatic.runtime.base.nests import Nest, Slot
from tostatic.runtime.ir.program import AXES, BOOL, INT64, Type

from .table import Primitive, require

if TYPE_CHECKING:
    from tostatic.runtime.ir.named_functions import HostOp

Array = np.ndarray[Any, Any]


def _positions(index: Index, shape: tuple[int, ...]) -> Any:
    """The value of an index at every point of `shape`, as an array that broadcasts to it."""
    if not isinstance(index, Expression):
        return index
    if isinstance(index, Compound):
        function = getattr(np, index.kind)
        return function(_positions(index.left, shape), _positions(index.right, shape))
    if index in AXES[: len(shape)]:
        axis = AXES.index(index)
        return np.arange(shape[axis]).reshape((-1,) + (1,) * (len(shape) - axis - 1))
    total: Any = 0
    for monomial, term in terms(index).items():
        for atom in monomial:
            term = term * _positions(atom, shape)
        total = total + term
    return total


def window_of(base: Array, map: Shape, shape: tuple[int, ...]) -> Array | None:
    """The mapped elements as a NumPy view of `base`, if the map is linear."""
    if not map or 0 in shape:
        return None
    steps = [[stride_of(index, axis) for index in map] for axis in AXES[: len(shape)]]
    if not all(isinstance(step, int) for row in steps for step in row):
        return None
    origin: Any = [substitute(index, dict.fromkeys(AXES[: len(shape)], 0)) for index in map]
    corner = base[tuple(slice(start, None) for start in origin)]
    strides = [int(np.dot(np.array(row), base.strides)) for row in steps]
    return np.lib.stride_tricks.as_strided(corner, shape, strides)


def _subscripts(map: Shape, shape: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(np.broadcast_to(_positions(index, shape), shape) for index in map)


def _view(base: Array, *, map: Shape, shape: tuple[int, ...]) -> Array:
    if not map:
        return np.full(shape, base)
    window = window_of(base, map, shape)
    return base[_subscripts(map, shape)] if window is None else window.copy()


def write_into(base: Array, value: Array, *mask: Array, map: Shape, shape: tuple[int, ...]) -> None:
    """Applies a `write` to `base` in place."""
    window = window_of(base, map, shape)
    if mask:
        chosen = np.array(np.broadcast_to(mask[0], shape))
        items = np.broadcast_to(value, shape)[chosen]
        if window is None:
            base[tuple(subscript[chosen] for subscript in _subscripts(map, shape))] = items
        else:
            window[chosen] = items
    elif window is None:
        base[_subscripts(map, shape)] = value
    else:
        window[...] = value


def scatter_into(base: Array, value: Array, *indices: Array, combine: Primitive | None) -> None:
    """Applies a `scatter` to `base` in place."""
    if combine is None:
        base[indices] = value
    else:
        getattr(np, combine.name).at(base, indices, value)


IN_PLACE: dict[str, Callable[..., None]] = {"write": write_into, "scatter": scatter_into}
"""The in-place evaluation of each op that `updates` its first input."""


def _on_a_copy(update: Callable[..., None]) -> Callable[..., Array]:
    def evaluate(base: Array, *others: Array, **attributes: Any) -> Array:
        result = base.copy()
        update(result, *others, **attributes)
        return result

    return evaluate


def _infer_view(base: Type, *, map: Shape, shape: Shape) -> Type:
    require(len(map) == len(base.shape), "a map has one index for each axis of the base")
    return Type(base.dtype, shape)


def _infer_write(base: Type, value: Type, *mask: Type, map: Shape, shape: Shape) -> Type:
    require(base.shape and len(map) == len(base.shape), "a map has one index for each axis")
    require(value.dtype == base.dtype and value.shape in (shape, ()), "the value does not fit")
    require(mask in ((), (Type(BOOL),), (Type(BOOL, shape),)), "the mask does not fit")
    return base


def _infer_gather(base: Type, *indices: Type) -> Type:
    require(indices and len(indices) == len(base.shape), "one index for each axis of the base")
    require(all(index.dtype == INT64 for index in indices), "indices are int64")
    shapes = {index.shape for index in indices} - {()}
    require(len(shapes) <= 1, "indices are scalars or have one shape")
    return Type(base.dtype, shapes.pop() if shapes else ())


def _infer_scatter(base: Type, value: Type, *indices: Type, combine: Primitive | None) -> Type:
    picked = _infer_gather(base, *indices)
    require(value.dtype == base.dtype and value.shape in (picked.shape, ()), "the value differs")
    return base


def _infer_append(base: Type, item: Type) -> Type:
    require(base.shape and item == Type(base.dtype, base.shape[1:]), "the item does not fit")
    return Type(base.dtype, (base.shape[0] + 1, *base.shape[1:]))


def _without(shape: Shape, axes: tuple[int, ...]) -> Shape:
    require(axes and list(axes) == sorted(set(axes)), "axes are sorted and distinct")
    require(0 <= axes[0] and axes[-1] < len(shape), "an axis is out of range")
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def identity(combine: Primitive, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if combine.name not in ("maximum", "minimum"):
        return np.asarray(getattr(np, combine.name).identity).astype(dtype)[()]
    if dtype.kind == "b":
        low, high = False, True
    elif dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max  # type: ignore[assignment]
    else:
        high = complex(np.inf, np.inf) if dtype.kind == "c" else np.inf  # type: ignore[assignment]
        low = -high  # type: ignore[assignment]
    return dtype.type(low if combine.name == "maximum" else high)


def _reduce(x: Array, *, axes: tuple[int, ...], combine: Primitive, any_order: bool = False) -> Any:
    ufunc = getattr(np, combine.name)
    return ufunc.reduce(x, axes, x.dtype, initial=identity(combine, x.dtype))


def _infer_matmul(left: Type, right: Type) -> Type:
    require(left.dtype == right.dtype, "dtypes differ")
    require(len(left.shape) == len(right.shape) >= 2, "operands have one rank, at least 2")
    require(left.shape[:-2] == right.shape[:-2], "batch sizes differ")
    require(left.shape[-1] == right.shape[-2], "inner sizes differ")
    return Type(left.dtype, (*left.shape[:-1], right.shape[-1]))


def _infer_nonzero(mask: Type, *, count: Index) -> Type:
    require(mask.dtype == BOOL and len(mask.shape) == 1, "the mask is a bool vector")
    return Type(INT64, (count,))


def _typed_by_builder(*inputs: Any, **attributes: Any) -> NoReturn:
    raise TypeError("this op has no rule of its own: its builder and interpreter handle it")


constant = Primitive("constant", lambda value: Type(value.dtype, value.shape), lambda value: value)
"""The constant `value`, a C-contiguous array that nothing changes."""

empty = Primitive(
    "empty", lambda dtype, shape: Type(dtype, shape), lambda dtype, shape: np.zeros(shape, dtype)
)
"""An array or scalar of unspecified contents."""

index = Primitive(
    "index",
    lambda expression, shape: Type(INT64, shape),
    lambda expression, shape: np.full(shape, _positions(expression, shape), np.int64),
)
"""The value of `expression` at every point of `shape`, with `AXES` for the position."""

bounded = Primitive("bounded", lambda x, lower, upper: x, lambda x, lower, upper: x)
"""A copy of an int64 scalar that is known to lie within `lower` and `upper` (None: no bound).

It follows the check that makes this true, and never moves ahead of it.
"""

view = Primitive("view", _infer_view, _view)
"""`result[AXES] = base[map]` over `shape`: slices, transposes, reshapes and broadcasts."""

write = Primitive("write", _infer_write, _on_a_copy(write_into), updates=True)
"""A new version of `base`, with `base[map] = value[AXES]` over `shape`. No position repeats.

With a third input, a mask, only the chosen elements are stored. Only back ends are given that form.
"""

gather = Primitive("gather", _infer_gather, lambda base, *indices: base[indices])
"""Advanced indexing, `base[indices]`, where no index is negative."""

scatter = Primitive("scatter", _infer_scatter, _on_a_copy(scatter_into), updates=True)
"""A new version of `base` with `base[indices] = value` in C order; with `combine`, `ufunc.at`."""

append = Primitive("append", _infer_append, lambda base, item: np.concatenate([base, [item]]))
"""A copy of `base` with one more row, in amortised constant time if `base` is not used again."""

reduce = Primitive(
    "reduce",
    lambda x, axes, combine, any_order=False: Type(x.dtype, _without(x.shape, axes)),
    _reduce,
)
"""A reduction over `axes`, from `identity`. `combine` is one that `kernels.ir.Reduction` lists.

A floating-point product takes its factors in order, as NumPy's does, since part of it can overflow
where the running product does not. A pass that has ruled that out sets `any_order`. On a sum,
`any_order` marks a dot product, whose terms need not be rounded by themselves.
"""

arg_reduce = Primitive(
    "arg_reduce",
    lambda x, axis, combine: Type(INT64, _without(x.shape, (axis,))),
    lambda x, axis, combine: (np.argmax if combine.name == "maximum" else np.argmin)(x, axis),
)
"""`argmax` or `argmin` along an axis that is not empty; `combine` is maximum or minimum."""

scan = Primitive(
    "scan",
    lambda x, axis, combine, any_order=False: x,
    lambda x, axis, combine, any_order=False: getattr(np, combine.name).accumulate(
        x, axis, x.dtype
    ),
)
"""`ufunc.accumulate`, for any binary elementwise `combine` that keeps the dtype.

`any_order` is as for `reduce`.
"""

matmul = Primitive("matmul", _infer_matmul, np.matmul)

sort = Primitive(
    "sort",
    lambda x, positions: Type(INT64, x.shape) if positions else x,
    lambda x, positions: (np.argsort if positions else np.sort)(x, kind="stable"),
)
"""A stable sort of the last axis: the values, or with `positions` where they came from."""

nonzero = Primitive("nonzero", _infer_nonzero, lambda mask, count: np.flatnonzero(mask))
"""The positions of the true items of `mask`, of which there are exactly `count`."""


@dataclass(frozen=True)
class Failure:
    """The exception of a failed check: `build(*details)`, given the details as NumPy values."""

    kind: type[BaseException]
    build: Callable[..., BaseException]
    arguments: Nest = field(default=None, compare=False)
    """The exception's arguments as a nest over the details, for saving; None if not known."""

    @staticmethod
    def with_message(kind: type[BaseException], template: str) -> Failure:
        """`kind(template.format(*details))`, where the details are scalars."""
        details = [Slot(position, "numpy") for position in range(template.count("{"))]
        text = texts.from_format(template, details, {})
        assert text is not None, template
        return Failure(kind, lambda *details: kind(text.make(details)), (text,))

    @property
    def name(self) -> str:
        return self.kind.__name__

    @property
    def key(self) -> Hashable:
        """Equal for failures that are known to raise the same exception, so one can serve both."""
        kind: Any = self.kind
        return id(self) if self.arguments is None else (kind, repr(self.arguments))


@dataclass(frozen=True)
class HostFunction:
    """The record of a host op: Python that runs on every call, in order with other effects."""

    name: str
    run: Callable[..., Any]
    """Takes copies of the op's inputs, with scalars as NumPy scalars. Returns a sequence of its
    results, run-time sizes included, exactly in their declared dtypes and shapes."""
    raises: tuple[type[BaseException], ...] = ()
    """The exceptions that the data may cause, which an enclosing `except` has to know."""
    shortcut: Callable[[], Any] | None = None
    """A faster way to `run` that a back end may use: see `kernels.ir.HostCall.shortcut`."""
    _: KW_ONLY
    is_pure: bool = False
    """Whether the op depends only on its inputs, and does nothing but return, raise or warn."""
    callee: Callable[..., Any] | str | None = field(default=None, compare=False)
    """The function that `run` calls, or the name of a method of the first argument."""
    arguments: Nest = field(default=None, compare=False)
    """The callee's `(args, kwargs)`, as a nest over the op's inputs."""
    orders: Sequence[tuple[int, ...]] | None = field(default=None, compare=False)
    """For a library routine: the order in which the op gives the axes of each result."""
    written: Sequence[Sequence[int]] = field(default=(), compare=False)
    """For each array that the callee writes, its places among the leaves of the arguments.

    The op gives the new contents of these arrays after the callee's results.
    """
    gradient: Callable[..., list[Any]] | None = field(default=None, compare=False)
    """The op's reverse rule: `gradient(emit, cotangents, inputs)` gives the inputs' cotangents."""
    reported: HostFunction | None = field(default=None, compare=False)
    """The wrapped function, if this op catches its exception and reports it in two last results.

    Those results are -1 and 0 if nothing was raised.
    """
    definition: HostOp | None = None
    """For a named op, which is saved as its name and `settings`."""
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)


WRITE_OBJECTS = "write_objects"
"""The name of the host op that applies pending writes to the caller's objects before another op.

The writes are also replayed at the end of the call, so it matters only if that op raises or reads
the objects.
"""

check = Primitive("check", _typed_by_builder, _typed_by_builder, effect=True)
"""`check(condition, *details, error=Failure)` raises unless `condition`. It has no results."""

host = Primitive("host", _typed_by_builder, _typed_by_builder, effect=True)
"""A call into Python, `host(*arguments, function=HostFunction)`, with any number of results."""

call = Primitive("call", _typed_by_builder, _typed_by_builder, effect=True)
"""`call(*arguments, callee=Function)` runs the function's Program on the arguments.

Its first results are the new versions of the arguments that the function writes, each with that
argument's home. The others are the function's results.
"""

cond = Primitive("cond", _typed_by_builder, _typed_by_builder)
"""`cond(condition)` runs the first of its two blocks if true, else the second.

Its results are those of the block that ran. Their dtypes and ranks agree; their shapes agree
at run time, where a size of a result may be an earlier result of the same op. A block that
always raises yields `empty` values, whose shapes need not agree.
"""

while_loop = Primitive("while", _typed_by_builder, _typed_by_builder)
"""`while(proceed, *initial, count=Index | None)` has one block, `(counter, *carried)`.

The block yields `(proceed, *carried)`, and runs with `counter` = 0, 1, ... while `proceed` and
`counter < count`. The op's results are the last carried values. A size of a carried value may be
an earlier carried value, and correspondingly for the results. A carried value with a home is
that input's current version.
"""
