"""NumPy's ways of running Python over items, as loops that roll like the user's own."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, contiguous_strides, product
from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions import bounds, checks, conversion, layout
from tostatic.runtime.ir.program import Type, Variable
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Scalar, from_index
from tostatic.runtime.tensor.tensor import Tensor, apply
from tostatic.translator.operators.array_calls import array_operand
from tostatic.translator.operators.callee_table import Handler, handles, on_each_option, rule
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.comprehensions import Accumulator, collect
from tostatic.translator.operators.iterables import Cursor, Indexed
from tostatic.translator.operators.loops import for_each
from tostatic.translator.operators.members import load_attribute
from tostatic.translator.operators.ranges import make_range, to_index
from tostatic.translator.tracing.paths import Variables


def _array(value: Any, dtype: Any = None) -> Any:
    return functions.as_array(array_operand(value, tensors=False), dtype)


def _coordinates(position: Index, sizes: tuple[Index, ...]) -> tuple[Any, ...]:
    """Convert a flat position in C order to coordinates, as `np.unravel_index` does."""
    strides = contiguous_strides(sizes)
    return tuple(
        from_index(position // stride % size if axis else position // stride)
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True))
    )


def _at_each_point(sizes: tuple[Index, ...], visit: Callable[..., Any], *outer: Any) -> None:
    if not sizes:
        visit(*outer)
        return
    for_each(
        make_range(from_index(sizes[0])),
        lambda position: _at_each_point(sizes[1:], visit, *outer, position),
        Variables(),
    )


@handles(np.ndenumerate)
def _ndenumerate(arr: Any) -> Cursor:
    array = _array(arr)

    def item(position: Index) -> tuple[Any, Any]:
        point = _coordinates(position, array.sizes)
        return point, array[point]

    return Cursor(Indexed(product(array.sizes), item))


@handles(np.broadcast)
class _Broadcast(Cursor):
    """A traceable `np.broadcast`."""

    stands_for = np.broadcast

    def __init__(self, *operands: Any) -> None:
        arrays = [_array(each) for each in operands]
        sizes = layout.broadcast_shapes(*(array.sizes for array in arrays))
        views = [layout.stretched(array, sizes) for array in arrays]
        self.shape, self.size = tuple(map(from_index, sizes)), from_index(product(sizes))
        self.ndim = self.nd = len(sizes)
        self.numiter = len(arrays)

        def item(position: Index) -> tuple[Any, ...]:
            return tuple(view[_coordinates(position, sizes)] for view in views)

        super().__init__(Indexed(product(sizes), item))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.broadcast, name):
            raise AttributeError(name)
        raise TranslationError(f"`broadcast.{name}` cannot be compiled", "use `broadcast_arrays`")


class _Walk(Cursor):
    """A traceable `np.nditer`, advanced by a `for` loop or by `finished` and `iternext`."""

    stands_for = np.nditer

    def __init__(
        self, arrays: list[Array], views: list[Array], order: tuple[int, ...], tracks_index: bool
    ) -> None:
        self.operands = tuple(arrays)
        self._views: list[Any] = [layout.transposed(view, order) for view in views]
        self._sizes = self._views[0].sizes
        self._order, self._tracks_index = order, tracks_index
        self._position = Accumulator(0)
        self._count = product(self._sizes)
        self._manners: set[str] = set()
        super().__init__(Indexed(self._count, self._visit))

    def _advance(self, manner: str, position: Index) -> None:
        self._manners.add(manner)
        if len(self._manners) > 1:
            raise TranslationError(
                "this `np.nditer` is advanced both by a loop and by `iternext`", "use one of them"
            )
        self._position.set(from_index(position))

    def _visit(self, position: Index) -> Any:
        self._advance("loop", position)
        return self._at(_coordinates(position, self._sizes))

    def _at(self, point: tuple[Any, ...]) -> Any:
        items = tuple(view[(*point, ...)] for view in self._views)
        return items if len(items) > 1 else items[0]

    def _point(self) -> tuple[Any, ...]:
        position = to_index(self._position.value)
        checks.require_at_least(self._count, position + 1, ValueError, "Iterator is past the end")
        return _coordinates(position, self._sizes)

    @property
    def multi_index(self) -> tuple[Any, ...]:
        if not self._tracks_index:
            raise ValueError("Iterator is not tracking a multi-index")
        point = self._point()
        return tuple(point[self._order.index(axis)] for axis in range(len(point)))

    @property
    def value(self) -> Any:
        return self._at(self._point())

    @property
    def finished(self) -> Any:
        self._advance("iternext", to_index(self._position.value))
        return self._position.value >= from_index(self._count)

    def iternext(self) -> Any:
        self._advance("iternext", to_index(self._position.value) + 1)
        return self._position.value < from_index(self._count)

    def __getitem__(self, operand: int) -> Any:
        return self._views[operand][(*self._point(), ...)]

    def __enter__(self) -> _Walk:
        return self

    def __exit__(self, *exception: object) -> None:
        """Do nothing: there are no buffers to write back."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.nditer, name):
            raise AttributeError(name)
        raise TranslationError(f"`nditer.{name}` cannot be compiled", "loop over `np.ndindex`")


@handles(np.nditer)
def _nditer(op: Any, flags: Any = None, op_flags: Any = None, order: str = "K", **rest: Any) -> Any:
    given = list(op) if isinstance(op, list | tuple) else [op]
    arrays = [None if each is None else _array(each) for each in given]
    inputs = [array for array in arrays if array is not None]
    sizes = layout.broadcast_shapes(*(array.sizes for array in inputs))
    letter = layout.order_letter(order, "K", inputs[0] if len(arrays) == 1 else None)
    walk = (
        layout.common_layout(inputs, sizes) if letter == "K" else layout.layout_for(letter, sizes)
    )
    modes = [
        *conversion.leaves(
            op_flags or ["readonly" if x is not None else "writeonly" for x in given]
        )
    ]
    modes = modes * len(given) if len(modes) == 1 else modes
    # In memory order, NumPy walks a reversed array backwards.
    runs_forward = all(
        bounds.proves(stride, 0) for x in inputs for stride in x.window.strides or (-1,) * x.ndim
    )
    if (
        rest
        or not {*(flags or ())} <= {"multi_index"}
        or len(modes) != len(given)
        or not {*modes} <= {"readonly", "readwrite", "writeonly"}
        or (op_flags and len(inputs) < len(arrays))
        or not (letter in "CF" or (letter == "K" and runs_forward and walk.certain))
    ):
        raise TranslationError(
            "`np.nditer` is compiled with no flag but `multi_index`, and no reversed array",
            "loop over `np.ndindex(a.shape)`",
        )
    message = "Iteration of zero-sized operands is not enabled"
    checks.require_at_least(product(sizes), 1, ValueError, message)
    blank = Type(np.result_type(*(array.dtype for array in inputs)), walk.arrange(sizes))
    operands = [walk.new(current_context().placeholder(blank)) if x is None else x for x in arrays]
    views = [layout.stretched(array, sizes) for array in operands]
    for array, view, mode in zip(operands, views, modes, strict=True):
        if mode != "readonly":
            message = "output operand requires a reduction, but the iterator does not allow one"
            checks.require_equal(product(array.sizes), product(sizes), ValueError, message)
            view.writeable = conversion.destination(array).writeable
    return _Walk(operands, views, walk.order, tracks_index=bool(flags))


@handles(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    array = _array(collect("list", iter), dtype)
    if array.ndim != 1:
        raise ValueError("setting an array element with a sequence.")
    if not (isinstance(count, int) and count < 0):
        wanted, size = to_index(count), array.sizes[0]
        checks.require_at_least(size, wanted, ValueError, "iterator too short: expected {}", wanted)
        checks.refuse_unless(
            checks.any_of(checks.is_equal(size, wanted), checks.is_at_least(-1, wanted)),
            "`np.fromiter` would leave items in this iterator",
            "shorten it with `itertools.islice`",
        )
    return array


@handles(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(arr, Tensor):
        return apply(_apply_along_axis, func1d, axis, arr, *args, **kwargs)
    array, function = _array(arr), convert_call(func1d)
    axis = conversion.to_axis(axis, array.ndim)
    lines: Any = np.moveaxis(array, axis, -1)
    outer = lines.sizes[:-1]
    message = "Cannot apply_along_axis when any iteration dimensions are 0"
    checks.require_at_least(product(outer), 1, ValueError, message)

    def result(position: Any) -> Any:
        return function(lines[(*_coordinates(to_index(position), outer), ...)], *args, **kwargs)

    first = result(0)
    _require_one_type(first, func1d, "np.apply_along_axis", "return floats on every path")
    model = _array(first)
    results = functions.call(
        np.empty, ((from_index(product(outer)), *model.shape), model.dtype), {}
    )
    results[0] = model
    for_each(
        make_range(1, from_index(product(outer))),
        lambda position: functions.set_item(results, (position, ...), _array(result(position))),
        Variables(),
    )
    results = results.reshape(lines.shape[:-1] + model.shape)
    added = range(model.ndim)
    return np.moveaxis(results, [len(outer) + k for k in added], [axis + k for k in added])


def _require_one_type(first: Any, function: Any, name: str, fix: str) -> None:
    """Refuse a first result that may have been an int, to which NumPy would truncate the others."""
    if not isinstance(first, Scalar) or first.dtype.kind != "f":
        return
    floats = _floats_in(getattr(function, "__code__", None))
    if _may_have_been_int(first.read(), floats, set(), merged=False):
        checks.refuse_unless(
            np.floor(first) != first,
            f"the function given to `{name}` may have returned an int for the first item, which "
            "would make all its results ints",
            fix,
        )


def _floats_in(constant: Any) -> set[float]:
    if isinstance(constant, CodeType):
        return set().union(*map(_floats_in, constant.co_consts))
    return {constant} if type(constant) is float else set()


def _may_have_been_int(
    variable: Variable, floats: set[float], seen: set[Variable], merged: bool
) -> bool:
    """Whether control flow merged an int, rather than one of `floats`, into this float."""
    op = variable.producer
    if op is None or variable in seen:
        return False
    seen.add(variable)
    if op.type == "constant":
        value = float(op.attributes["value"])
        return merged and math.isfinite(value) and value.is_integer() and value not in floats
    if op.type == "cast":
        return merged and op.inputs[0].dtype.kind in "biu"
    if op.type == "where":
        options = op.inputs[1:]
    elif op.type == "cond":
        options = [block.results[op.outputs.index(variable)] for block in op.blocks]
    elif op.type == "while":
        place = op.outputs.index(variable) + 1
        options = [op.inputs[place], op.blocks[0].results[place]]
    else:
        return False
    return any(_may_have_been_int(option, floats, seen, merged=True) for option in options)


@handles(np.vectorize)
def _vectorize(*args: Any, **options: Any) -> Any:
    return np.vectorize(*args, **options)


def _call_vectorized(wrapper: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
    pyfunc, otypes, signature, excluded, cache = (
        load_attribute(wrapper, name) for name in "pyfunc otypes signature excluded cache".split()
    )
    if signature is not None or cache or pyfunc is np._NoValue:
        raise TranslationError(
            "`np.vectorize` cannot be compiled with `signature` or `cache`, or as a decorator with "
            "options inside the function",
            "write a `for` loop, which compiles to one loop",
        )
    function = convert_call(pyfunc)
    given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
    arrays = {key: _array(value) for key, value in given.items() if key not in excluded}
    shape = layout.broadcast_shapes((), *(array.sizes for array in arrays.values()))

    def on(item: Callable[[Array], Any]) -> Any:
        values = given | {key: item(array) for key, array in arrays.items()}
        return function(*(values[k] for k in range(len(args))), **{k: values[k] for k in kwargs})

    def several(result: Any) -> tuple[Any, ...]:
        return result if isinstance(result, tuple) else (result,)

    if otypes is None:
        message = "cannot call `vectorize` on size 0 inputs unless `otypes` is set"
        checks.require_at_least(product(shape), 1, ValueError, message)
        firsts = several(on(lambda array: array[(0,) * array.ndim]))
        for first in firsts:
            _require_one_type(first, pyfunc, "np.vectorize", "pass `otypes=[float]`")
        otypes = [_array(first).dtype for first in firsts]
    sizes = tuple(map(from_index, shape))
    outputs = [functions.call(np.empty, (sizes, np.dtype(each)), {}) for each in otypes]

    def visit(*point: Any) -> None:
        # NumPy goes through arrays of objects, so the function sees Python numbers.
        results = several(on(lambda array: layout.stretched(array, shape)[point].item()))
        for output, result in zip(outputs, results, strict=True):
            on_each_option(lambda item, to=output: to.__setitem__(point, array_operand(item)))(
                result
            )

    _at_each_point(shape, visit)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@rule
def _vectorized(callee: Any) -> Handler | None:
    if type(callee) is not np.vectorize:
        return None
    return on_each_option(lambda *args, **kwargs: _call_vectorized(callee, *args, **kwargs))
