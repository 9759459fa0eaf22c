"""Writing through subscripts, and `ufunc.at`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape, Symbol, product, stride_of, substitute
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import AXES, BOOL, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import ELEMENTWISE, Elementwise
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Scalar, snapshot

from .casting import quietly, stored
from .checks import is_at_least, refuse_unless, require_equal
from .conversion import SEQUENCES, as_array, destination, has_axes, unwrapped
from .indexing import MASKED, Picked, Selection, picked_by, selection_of, subscript_variables
from .layout import (
    broadcast_to,
    expanded,
    first_along,
    reindexed,
    stretched,
)
from .registry import NoLowering
from .regrouping import Flat, flattened, regrouped
from .ufuncs import Frame, call_ufunc, op_names, resolve_loop
from .unrecorded import obeys_no_grad
from .variables import apply, cast, integer, literal, positions

# Ufuncs whose `at` may cast the operand to the target's dtype first: that changes nothing, or only
# the rounding of a sum.
_WRAPPING = ("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")
_ROUNDING = ("add", "subtract", "maximum", "minimum")
_MOST_UNMASKED_OPS = 200
"""The most ops that `_unmasked` rebuilds, which bounds its recursion."""


@obeys_no_grad(lambda array, key, value: (array,))
def set_item(array: Any, key: Any, value: Any) -> None:
    """Stage `array[key] = value`."""
    if isinstance(array, Scalar):
        raise TypeError(f"'{array.python_type.__name__}' object does not support item assignment")
    selection = selection_of(destination(array), key)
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
    """Raise if NumPy would not store `value` in one element.

    Whether an array of one item passes for a scalar depends on NumPy's version.
    """
    sizes = as_array(value).sizes
    sample = np.zeros([1 if size == 1 or not isinstance(size, int) else 2 for size in sizes])
    with quietly():
        np.zeros(1, dtype)[0] = sample.tolist() if isinstance(value, SEQUENCES) else sample


def _repeated(value: Any, selection: Selection) -> Any:
    """Cycle `value` to fill a selection, as an assignment through `.flat` does."""
    source = flattened(as_array(value, selection.view.dtype))
    if source.sizes == (1,):
        return first_along(source, [0])
    shape = picked_by(selection, writing=True).shape if selection.picks else selection.view.sizes
    refuse_unless(
        is_at_least(source.sizes[0], 1),
        "an empty array is assigned through `.flat`",
        "skip the assignment in that case",
    )
    flat = reindexed(source, (product(shape),), [AXES[0] % source.sizes[0]])
    return regrouped(flat, shape)


def assign(target: Array, value: Any) -> None:
    """Stage `target[...] = value`."""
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
    """Check that `source` can be assigned to `shape`, and drop its surplus leading axes."""
    surplus = range(source.ndim - len(shape))
    template = "could not broadcast input array from shape {} into shape {}"
    for axis in surplus:
        require_equal(source.sizes[axis], 1, ValueError, template, source.sizes, shape)
    source = first_along(source, surplus)
    broadcast_to(source, shape)
    return source


def _assign_picked(selection: Selection, source: Array) -> None:
    """Assign through advanced indices: by `where` for a lone mask if it can, else by `scatter`."""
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
    """Rebuild an elementwise `f(a[mask], b[mask])` as `f(a, b)`, or return None.

    `z[mask] = f(z[mask])` then becomes one pass with no compaction.
    """
    if not variable.shape:
        return _gated(variable, mask) if variable.home is None else None
    if variable in MASKED:
        return _gated(MASKED[variable][1], mask) if MASKED[variable][0] is mask else None
    op = variable.producer
    if op is None or not isinstance(op.primitive, Elementwise) or len(seen) > _MOST_UNMASKED_OPS:
        return None
    if op.type == "power" and variable.dtype.kind == "i":
        return None  # only the chosen exponents were checked
    if variable not in seen:
        seen[variable] = None
        found = [_unmasked(each, mask, seen) for each in op.inputs]
        inputs = [each for each in found if each is not None]
        if len(inputs) == len(found):
            seen[variable] = current_context().emit(op.primitive, *inputs, **op.attributes)
    return seen[variable]


def _gated(variable: Variable, mask: Variable) -> Variable:
    """Stop the gradient outside `mask`, where the derivative may be NaN."""
    context, op = current_context(), variable.producer
    is_constant = op is not None and op.primitive is structure.constant
    if (
        context.tape is None
        or not context.tape.is_live
        or variable.dtype.kind != "f"
        or is_constant
    ):
        return variable
    return apply("where", mask, variable, apply("stop_gradient", variable))


def _scatter(selection: Selection, source: Array, combine: Elementwise | None) -> None:
    """Store `source` at a selection's advanced indices, or with `combine` do `ufunc.at`."""
    view, context = selection.view, current_context()
    picked = picked_by(selection, writing=True)
    source = fitted(source, picked.shape)
    value = picked.layout.read(stretched(source, picked.shape)) if source.ndim else source.read()
    value = cast(value, view.dtype)
    subscripts = _base_subscripts(view, picked) or _looked_up_subscripts(selection, picked)
    if subscripts:
        base = view.storage.read()
        view.storage.write(
            context.emit(structure.scatter, base, value, *subscripts, combine=combine)
        )
    else:
        old, subscripts = snapshot(view.read()), subscript_variables(picked)
        view.write(context.emit(structure.scatter, old, value, *subscripts, combine=combine))


def _base_subscripts(view: Array, picked: Picked) -> list[Variable] | None:
    """Map the picked positions to the view's storage; None unless the map is linear in them."""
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


def _looked_up_subscripts(selection: Selection, picked: Picked) -> list[Variable] | None:
    """Map the picked positions through any view, such as a reshape, by gathering from its map.

    A mask gives None: it is as large as the view, and its picks are known not to repeat.
    """
    view, picks = selection.view, subscript_variables(picked)
    if any(x.producer and x.producer.primitive is structure.nonzero for x in picks):
        return None
    emit = current_context().emit
    return [emit(structure.gather, positions(x, view.sizes), *picks) for x in view.window.map]


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    """Stage `ufunc.at(a, indices, b)`."""
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise NoLowering
    target, source = destination(a, "first operand must be array"), as_array(b)
    (name,) = op_names(ufunc)
    loop = resolve_loop(ufunc, [target, source], [target], casting="unsafe")
    dtype = target.dtype
    kinds = {dtype.kind, loop[2].kind}
    selection = selection_of(target, indices)
    if not selection.picks:
        call_ufunc(ufunc, selection.view, source, out=selection.view, casting="unsafe")
        return
    narrows = name in (_WRAPPING if kinds <= {"i", "u"} else _ROUNDING if len(kinds) == 1 else ())
    if not (narrows or loop == (dtype,) * 3) or (name == "power" and dtype.kind == "i"):
        raise NoLowering(f"{name}.at has no compiled form for {dtype} and {source.dtype}")
    _scatter(selection, source, ELEMENTWISE[name])
