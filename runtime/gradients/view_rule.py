"""The gradient of `view`: the cheapest op that sends each element back where it came from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import permutations

from tostatic.kernels.index import (
    Index,
    Shape,
    Symbol,
    at_least,
    contiguous_strides,
    dot,
    product,
    stride_of,
    symbols_in,
)
from tostatic.runtime.ir.program import AXES, Operation, substitute_in

from .cotangents import Sweep
from .rule_table import reverses

_MOST_AXES_PERMUTED = 5
"""The highest rank at which the search for an inverse tries every order of the axes."""


@reverses("view")
def _reverse_view(sweep: Sweep, op: Operation) -> None:
    (base,), emit = op.inputs, sweep.emit
    g = sweep.exact(op.outputs[0])
    map, base_shape = sweep.residuals.indices(op.attributes["map"]), sweep.residuals.shape(base)

    used = symbols_in(map)
    kept = [axis for axis in range(g.ndim) if AXES[axis] in used and g.shape[axis] != 1]
    summed = [axis for axis in range(g.ndim) if axis not in kept and g.shape[axis] != 1]
    remaining = [axis for axis in range(g.ndim) if axis not in summed]
    renamed: dict[Symbol, Index] = dict.fromkeys(AXES[: g.ndim], 0)
    renamed.update({AXES[axis]: AXES[position] for position, axis in enumerate(kept)})
    map, shape = substitute_in(map, renamed), tuple(g.shape[axis] for axis in kept)
    squeezing = tuple(renamed[AXES[axis]] for axis in remaining)
    g = emit.sum(g, summed)
    if g.shape != shape:
        g = emit.view(g, squeezing, shape)

    inverse = _inverse(map, shape, base_shape)
    if inverse is not None:
        is_same = inverse == AXES[: len(shape)] and shape == base_shape
        sweep.add(base, g if is_same else emit.view(g, inverse, base_shape))
    elif _is_injective(map, shape, base_shape):
        sweep.add_at(base, g, map)
    else:
        sweep.scatter(base, g, [emit.index(index, shape) for index in map])


def _inverse(map: Shape, shape: Shape, base_shape: Shape) -> Shape | None:
    """The inverse of a view's map, if it transposes or reshapes the whole base, or both."""
    axes = AXES[: len(shape)]
    if product(shape) != product(base_shape):
        return None
    sizes: Mapping[Index, Index] = {0: 1, **dict(zip(axes, shape, strict=True))}
    if all(sizes.get(index) == size for index, size in zip(map, base_shape, strict=True)):
        if all(map.count(axis) == 1 for axis in axes):
            return tuple(AXES[map.index(axis)] for axis in axes)
    for order, base_order in _axis_orders(len(shape), len(base_shape)):
        ordered = [shape[axis] for axis in order]
        strides = contiguous_strides(ordered)
        base_strides = contiguous_strides([base_shape[axis] for axis in base_order])
        read = dot([map[axis] for axis in base_order], base_strides)
        if read != dot([AXES[axis] for axis in order], strides):
            continue
        flat = dot([AXES[axis] for axis in base_order], base_strides)
        # Each position is what the earlier ones leave, so that flattening them gives `flat` again.
        quotients = [flat // stride for stride in strides]
        positions = [
            quotient - (quotients[k - 1] * ordered[k] if k else 0)
            for k, quotient in enumerate(quotients)
        ]
        return tuple(positions[order.index(axis)] for axis in range(len(shape)))
    return None


def _axis_orders(rank: int, base_rank: int) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Orders of a view's axes and of its base's, in which the view may be a plain reshape.

    A transposition after a reshape splits the heads of attention, and one before it merges them.
    """
    order, base_order = tuple(range(rank)), tuple(range(base_rank))
    yield order, base_order
    if rank <= _MOST_AXES_PERMUTED:
        yield from ((each, base_order) for each in permutations(order) if each != order)
    if base_rank <= _MOST_AXES_PERMUTED:
        yield from ((order, each) for each in permutations(base_order) if each != base_order)


def _is_injective(map: Shape, shape: Shape, base_shape: Shape) -> bool:
    """Whether a view provably reads no element twice."""
    distinguished: set[Symbol] = set()
    for index in (*map, dot(map, contiguous_strides(base_shape))):
        axes = [axis for axis in AXES[: len(shape)] if axis in symbols_in([index])]
        strides = [stride_of(index, axis) for axis in axes]
        steps = [
            (-stride if at_least(0, stride) else stride, shape[AXES.index(axis)])
            for axis, stride in zip(axes, strides, strict=True)
            if stride is not None and symbols_in([stride]).isdisjoint(AXES)
        ]
        if len(steps) == len(axes) and _are_digits(steps, 1):
            distinguished.update(axes)
    return len(distinguished) == len(shape)


def _are_digits(steps: list[tuple[Index, Index]], reach: Index) -> bool:
    """Whether, in some order, each (stride, size) steps past all that the earlier ones reach."""
    if not all(at_least(stride, reach) for stride, _ in steps):
        return False
    return not steps or any(
        _are_digits(steps[:k] + steps[k + 1 :], reach + stride * (size - 1))
        for k, (stride, size) in reversed([*enumerate(steps)])
    )
