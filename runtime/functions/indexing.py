"""Reading and writing through subscripts, and `ufunc.at`."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.index import Index, Shape, Symbol, product, stride_of, substitute
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import AXES, BOOL, INT64, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import ELEMENTWISE, Elementwise
from tostatic.runtime.staging.stage import current_stage
from tostatic.runtime.staging.values import Array, Scalar, snapshot

from .casting import is_weak, quietly, scalar, stored
from .checks import is_at_least, is_equal, refuse_unless, require_equal
from .conversion import SEQUENCES, as_array, destination, has_axes, to_index, unwrapped
from .layout import (
    Layout,
    broadcast_shapes,
    broadcast_to,
    common_layout,
    copied,
    expanded,
    first_along,
    layout_like,
    reindexed,
    stretched,
)
from .registry import NoLowering
from .regrouping import Flat, flattened, regrouped
from .subscripts import (
    checked_position,
    checked_positions,
    run_of,
    true_coordinates,
    true_positions,
)
from .ufuncs import Frame, call_ufunc, op_names, resolve_loop
from .variables import apply, cast, integer, literal, positions

_NOT_AN_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
    "boolean arrays are valid indices"
)

# For `ufunc.at`, narrowing the operand first changes nothing, or only the rounding of a sum.
_WRAPPING = ("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")
_ROUNDING = ("add", "subtract", "maximum", "minimum")


class Pick(NamedTuple):
    """An index array or a mask, with its first axis in the view and in the original array."""

    indices: Array
    axis: int
    original_axis: int


@dataclass
class Selection:
    """A subscript, with integers, slices and new axes already applied to give `view`."""

    view: Array
    picks: list[Pick]
    place: int
    """How many of the view's other axes come before the picked ones in the result."""
    is_element: bool
    copies: bool

    def lone_mask(self) -> Pick | None:
        is_lone = len(self.picks) == 1 and self.picks[0].indices.dtype == BOOL
        return self.picks[0] if is_lone else None


def _entry(item: Any) -> Any:
    """None, Ellipsis, a slice, an Array, or an Index."""
    item = unwrapped(item)
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, bool | np.bool_) or (isinstance(item, Scalar) and item.dtype == BOOL):
        return as_array(item)
    if isinstance(item, (Array, np.ndarray, range, *SEQUENCES)):
        try:
            array = as_array(item)
        except NoLowering:
            raise IndexError(_NOT_AN_INDEX) from None
        if 0 in array.sizes and not isinstance(item, Array | np.ndarray):
            return as_array(array, INT64)
        if array.dtype.kind not in "biu":
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        return array
    try:
        return to_index(item)
    except TypeError:
        raise IndexError(_NOT_AN_INDEX) from None


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if isinstance(entry, Array) and entry.dtype == BOOL else 1


def _select(array: Array, key: Any) -> Selection:
    entries = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = sum(entry is Ellipsis for entry in entries)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    taken = sum(map(_axes_taken, entries))
    if taken > array.ndim:
        raise IndexError(
            f"too many indices for array: array is {array.ndim}-dimensional, "
            f"but {taken} were indexed"
        )
    shape: list[Index] = []
    places: list[Index] = []
    picks: list[Pick] = []
    advanced: list[tuple[int, int]] = []  # the number of the entry, and the view's axes before it

    def keep(count: int) -> None:
        for _ in range(count):
            shape.append(array.sizes[len(places)])
            places.append(AXES[len(shape) - 1])

    for number, entry in enumerate(entries):
        axis = len(places)
        if entry is None:
            shape.append(1)
        elif entry is Ellipsis:
            keep(array.ndim - taken)
        elif isinstance(entry, slice):
            run = run_of(entry, array.sizes[axis])
            places.append(run.start + run.step * AXES[len(shape)])
            shape.append(run.size)
        else:
            advanced.append((number, len(shape)))
            if isinstance(entry, Array) and entry.dtype == BOOL and not entry.ndim:
                picks.append(Pick(expanded(entry, [0]), len(shape), axis))
                shape.append(1)
            elif isinstance(entry, Array) and entry.ndim:
                indices = _fitted_mask(entry, array, axis) if entry.dtype == BOOL else entry
                picks.append(Pick(indices, len(shape), axis))
                keep(_axes_taken(entry))
            else:
                index = to_index(entry) if isinstance(entry, Array) else entry
                places.append(checked_position(index, array.sizes[axis], axis))
    keep(array.ndim - len(places))
    adjacent = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Selection(
        reindexed(array, shape, places),
        picks,
        place=advanced[0][1] if adjacent else 0,
        is_element=not shape and not ellipses,
        copies=any(isinstance(entry, Array) for entry in entries),
    )


def _fitted_mask(mask: Array, array: Array, first: int) -> Array:
    template = (
        "boolean index did not match indexed array along axis {}; size of axis is {} "
        "but size of corresponding boolean axis is {}"
    )
    for axis, size in enumerate(mask.sizes, first):
        require_equal(size, array.sizes[axis], IndexError, template, axis, array.sizes[axis], size)
    return reindexed(mask, array.sizes[first : first + mask.ndim], AXES[: mask.ndim])


class Picked(NamedTuple):
    """The elements that index arrays choose, which have `shape` and are walked in `layout`."""

    shape: Shape
    layout: Layout
    subscripts: list[Variable | int]
    """For each axis of the view: its positions, or the walked axis that runs along it."""


def _picked(selection: Selection, writing: bool) -> Picked:
    view = selection.view
    arrays: dict[int, Array] = {}
    for pick in selection.picks:
        is_mask = pick.indices.dtype == BOOL
        arrays.update(
            enumerate(true_coordinates(pick.indices) if is_mask else [pick.indices], pick.axis)
        )
    common = broadcast_shapes(*(array.sizes for array in arrays.values()), kind=IndexError)
    for indices, axis, original_axis in selection.picks:
        if indices.dtype != BOOL:
            unused = indices.sizes != common and is_equal(product(common), 0)
            arrays[axis] = checked_positions(indices, view.sizes[axis], original_axis, unused)
    others = [axis for axis in range(view.ndim) if axis not in arrays]
    place, rank = selection.place, len(common)
    sizes = [view.sizes[axis] for axis in others]
    shape = (*sizes[:place], *common, *sizes[place:])
    result_axis = {axis: k if k < place else k + rank for k, axis in enumerate(others)}
    # NumPy lays the picked axes out first. Repeated indices are written in C order.
    inner = layout_like(view)
    outer = Layout(tuple(range(rank)))
    if not writing and not others:
        outer = common_layout(list(arrays.values()), common)
    order = [place + axis for axis in outer.order]
    order += [result_axis[axis] for axis in inner.order if axis in result_axis]
    layout = Layout.of(order, shape, outer.certain and (inner.certain or len(others) < 2))
    subscripts: list[Variable | int] = []
    for axis in range(view.ndim):
        if axis in arrays:
            spread = reindexed(stretched(arrays[axis], common), shape, AXES[place : place + rank])
            subscripts.append(layout.read(spread))
        else:
            subscripts.append(layout.order.index(result_axis[axis]))
    return Picked(shape, layout, subscripts)


def _subscript_variables(picked: Picked) -> list[Variable]:
    walked = picked.layout.arrange(picked.shape)
    return [positions(AXES[x], walked) if isinstance(x, int) else x for x in picked.subscripts]


_MASKED: weakref.WeakKeyDictionary[Variable, tuple[Variable, Variable]]
_MASKED = weakref.WeakKeyDictionary()
"""For the result of `source[mask]`, where both have one shape: the mask and the source."""


def get_item(value: Any, key: Any) -> Any:
    if is_weak(value):
        raise TypeError(f"'{value.python_type.__name__}' object is not subscriptable")
    selection = _select(as_array(value), key)
    view, stage = selection.view, current_stage()
    if selection.is_element:
        return scalar(view.read())
    if not selection.picks:
        return copied(view) if selection.copies or isinstance(value, Flat) else view
    mask = selection.lone_mask()
    if mask is not None and mask.indices.ndim == view.ndim:
        chosen = stage.emit(structure.gather, flattened(view).read(), true_positions(mask.indices))
        _MASKED[chosen] = (mask.indices.read(), snapshot(view.read()))
        return Array.new(chosen)
    picked = _picked(selection, writing=False)
    gathered = stage.emit(structure.gather, view.read(), *_subscript_variables(picked))
    return picked.layout.new(gathered)


def set_item(array: Any, key: Any, value: Any) -> None:
    if isinstance(array, Scalar):
        raise TypeError(f"'{array.python_type.__name__}' object does not support item assignment")
    selection = _select(destination(array), key)
    view, value = selection.view, unwrapped(value)
    if isinstance(array, Flat) and not selection.is_element:
        value = _repeated(value, selection)
    if selection.picks:
        _assign_picked(selection, as_array(value, view.dtype))
        return
    if selection.is_element and (isinstance(value, SEQUENCES) or has_axes(value)):
        _require_element(value, view.dtype)
    assign(view, value)


def _require_element(value: Any, dtype: DType) -> None:
    """Whether an array of one item passes for a scalar depends on NumPy's version."""
    sizes = as_array(value).sizes
    sample = np.zeros([1 if size == 1 or not isinstance(size, int) else 2 for size in sizes])
    with quietly():
        np.zeros(1, dtype)[0] = sample.tolist() if isinstance(value, SEQUENCES) else sample


def _repeated(value: Any, selection: Selection) -> Any:
    source = flattened(as_array(value, selection.view.dtype))
    if source.sizes == (1,):
        return first_along(source, [0])
    shape = _picked(selection, writing=True).shape if selection.picks else selection.view.sizes
    refuse_unless(
        is_at_least(source.sizes[0], 1),
        "an empty array is assigned through `.flat`",
        "skip the assignment in that case",
    )
    flat = reindexed(source, (product(shape),), [AXES[0] % source.sizes[0]])
    return regrouped(flat, shape)


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`."""
    if isinstance(value, Scalar):
        target.write(stored(value, target.dtype))
    elif isinstance(value, np.generic):
        holder = np.empty((), target.dtype)
        with quietly():
            holder[()] = value
        target.write(literal(holder, target.dtype))
    elif (
        isinstance(value, Array)
        and value.storage is target.storage
        and value.window == target.window
    ):
        pass  # the second half of `a[i] += b`
    else:
        source = value if isinstance(value, Array) else as_array(value, target.dtype)
        source = fitted(source, target.sizes)
        frame = Frame([], target)
        frame.write(target, frame.read(source, target.dtype))


def fitted(source: Array, shape: Shape) -> Array:
    """A value that is assigned to `shape`, checked, and without its surplus leading axes."""
    surplus = range(source.ndim - len(shape))
    template = "could not broadcast input array from shape {} into shape {}"
    for axis in surplus:
        require_equal(source.sizes[axis], 1, ValueError, template, source.sizes, shape)
    source = first_along(source, surplus)
    broadcast_to(source, shape)
    return source


def _assign_picked(selection: Selection, source: Array) -> None:
    view, mask = selection.view, selection.lone_mask()
    if mask is not None:
        after = view.ndim - mask.axis - mask.indices.ndim
        if mask.indices.ndim == view.ndim and source.ndim > 1:
            raise TypeError(
                "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, "
                f"input has {source.ndim} dimensions"
            )
        if not source.ndim or (source.ndim <= after and selection.place == mask.axis):
            spread = expanded(mask.indices, range(mask.indices.ndim, mask.indices.ndim + after))
            frame = Frame([source], view)
            frame.write(view, frame.read(source, view.dtype), frame.read(spread, BOOL))
            return
        if mask.indices.ndim == view.ndim:
            condition = mask.indices.read()
            everywhere = _unmasked(source.read(), condition, {})
            if everywhere is not None:
                view.write(apply("where", condition, everywhere, view.read()))
                return
    _scatter(selection, source, None)


def _unmasked(
    variable: Variable, mask: Variable, seen: dict[Variable, Variable | None]
) -> Variable | None:
    """For `f(a[mask], b[mask])` with an elementwise `f`, the whole of `f(a, b)`.

    `z[mask] = f(z[mask])` then becomes one pass with no compaction.
    """
    if not variable.shape:
        return variable if variable.home is None else None
    if variable in _MASKED:
        return _MASKED[variable][1] if _MASKED[variable][0] is mask else None
    op = variable.producer
    if op is None or not isinstance(op.primitive, Elementwise) or len(seen) > 200:
        return None
    if op.type == "power" and variable.dtype.kind == "i":
        return None  # only the chosen exponents were checked
    if variable not in seen:
        seen[variable] = None
        found = [_unmasked(each, mask, seen) for each in op.inputs]
        inputs = [each for each in found if each is not None]
        if len(inputs) == len(found):
            seen[variable] = current_stage().emit(op.primitive, *inputs, **op.attributes)
    return seen[variable]


def _scatter(selection: Selection, source: Array, combine: Elementwise | None) -> None:
    view, stage = selection.view, current_stage()
    picked = _picked(selection, writing=True)
    source = fitted(source, picked.shape)
    value = picked.layout.read(stretched(source, picked.shape)) if source.ndim else source.read()
    value = cast(value, view.dtype)
    subscripts = _base_subscripts(view, picked)
    if subscripts:
        base = view.storage.read()
        view.storage.write(stage.emit(structure.scatter, base, value, *subscripts, combine=combine))
    else:
        old, subscripts = snapshot(view.read()), _subscript_variables(picked)
        view.write(stage.emit(structure.scatter, old, value, *subscripts, combine=combine))


def _base_subscripts(view: Array, picked: Picked) -> list[Variable] | None:
    """The picked positions in the view's storage, if the view's map is linear in them."""
    walked = picked.layout.arrange(picked.shape)
    rest: dict[Symbol, Index] = {
        axis: AXES[subscript] if isinstance(subscript, int) else 0
        for axis, subscript in zip(AXES, picked.subscripts, strict=False)
    }
    subscripts = []
    for index in view.window.map:
        parts = []
        for axis, subscript in zip(AXES, picked.subscripts, strict=False):
            step = 0 if isinstance(subscript, int) else stride_of(index, axis)
            if step is None:
                return None
            if isinstance(subscript, Variable) and step != 0:
                parts.append(
                    subscript if step == 1 else apply("multiply", subscript, integer(step))
                )
        offset = substitute(index, rest)
        total = parts.pop() if parts and offset == 0 else positions(offset, walked)
        for part in parts:
            total = apply("add", total, part)
        subscripts.append(total)
    return subscripts


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise NoLowering
    target, source = destination(a, "first operand must be array"), as_array(b)
    (name,) = op_names(ufunc)
    loop = resolve_loop(ufunc, [target, source], [target], casting="unsafe")
    dtype = target.dtype
    kinds = {dtype.kind, loop[2].kind}
    selection = _select(target, indices)
    if not selection.picks:
        call_ufunc(ufunc, selection.view, source, out=selection.view, casting="unsafe")
        return
    narrows = name in (_WRAPPING if kinds <= {"i", "u"} else _ROUNDING if len(kinds) == 1 else ())
    if not (narrows or loop == (dtype,) * 3) or (name == "power" and dtype.kind == "i"):
        raise NoLowering(f"{name}.at has no compiled form for {dtype} and {source.dtype}")
    _scatter(selection, source, ELEMENTWISE[name])
