"""ONNX converters for views, writes, gathers and scatters.

Any index map can be a Gather of computed positions. The usual ones are recognised and become
Slice, Reshape and Transpose, which runtimes fold into weights and fuse with their neighbours.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tostatic.kernels.index import (
    Compound,
    Index,
    Shape,
    Symbol,
    atoms,
    contiguous_strides,
    dot,
    product,
    split_multiples,
    stride_of,
    substitute,
    symbols_in,
)
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import AXES, Operation, Variable
from tostatic.runtime.ops import structure

from .elementwise_converters import is_nan, widened
from .graph import NotConvertible, Value, where
from .tensors import Compact, Tensors

_SCATTER_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


def view(tensors: Tensors, op: Operation) -> Compact:
    """Converts a view to slices, reshapes and a transpose if it can, or else to a Gather."""
    (base,), shape = op.inputs, op.attributes["shape"]
    value = tensors.full(base)
    units: Any = {axis: 0 for axis, size in zip(AXES, shape, strict=False) if size == 1}
    indices = [substitute(index, units) for index in op.attributes["map"]]
    if not indices:
        return Compact(value, frozenset())
    flat = dot(indices, contiguous_strides(base.shape))
    for base_shape, candidate in ((base.shape, indices), ((product(base.shape),), [flat])):
        window = _Window(candidate, shape)
        if window.runs is not None:
            return window.take(tensors, tensors.reshape(value, base.shape, base_shape), base_shape)
    positions = tensors.positions(flat, shape)
    return Compact(_flat(tensors, value).apply("Gather", positions.value), positions.axes)


class _Window:
    """Matches an index map in which each base axis is a slice, perhaps split into several axes."""

    def __init__(self, indices: Sequence[Index], shape: Shape) -> None:
        self._indices, self._shape = [*indices], shape
        self._used = frozenset(k for k in range(len(shape)) if AXES[k] in symbols_in(indices))
        self._sizes: dict[Symbol, Index] = {AXES[k]: shape[k] for k in sorted(self._used)}
        while self._split_an_axis():
            pass
        runs = [self._run(index) for index in self._indices]
        found = [run for run in runs if run is not None]
        self._order = [axis for _, _, axes in found for axis in axes]
        covers = len(self._order) == len(set(self._order)) == len(self._sizes)
        self.runs = found if covers and len(found) == len(runs) else None
        """The start, step and view axes of each base axis; None if the map does not match."""

    def _split_an_axis(self) -> bool:
        """Split an axis that a reshape merged from two, to make the map linear. False if none."""
        for atom in _quotients(self._indices):
            axis: Any = atom.left
            if axis not in self._sizes or not symbols_in([atom.right]).isdisjoint(self._sizes):
                continue
            count, rest = split_multiples(self._sizes[axis], atom.right)
            if rest == 0 and count != 1:
                outer, inner = Symbol("outer", 0), Symbol("inner", 0, atom.right - 1)
                joined = {axis: outer * atom.right + inner}
                self._indices = [substitute(index, joined) for index in self._indices]
                sizes = [*self._sizes.items()]
                place = [*self._sizes].index(axis)
                sizes[place : place + 1] = [(outer, count), (inner, atom.right)]
                self._sizes = dict(sizes)
                return len(self._sizes) < 16
        return False

    def _run(self, index: Index) -> tuple[Index, int, list[Symbol]] | None:
        """Matches one base index as `start + step * position`, where `position` merges axes.

        Gives the start, the step and those axes, outermost first, or None if it has another form.
        """
        strides = {x: stride_of(index, x) for x in self._sizes if x in symbols_in([index])}
        step = min((x for x in strides.values() if isinstance(x, int)), default=1)
        axes: list[Symbol] = []
        wanted: Index = step
        while strides:
            axis = next((x for x, stride in strides.items() if stride == wanted), None)
            if axis is None or step <= 0:
                return None
            del strides[axis]
            axes.insert(0, axis)
            wanted = wanted * self._sizes[axis]
        return substitute(index, dict.fromkeys(axes, 0)), step, axes

    def take(self, tensors: Tensors, base: Value, base_shape: Shape) -> Compact:
        """Appends the Slice, Reshape and Transpose nodes of a map that matched."""
        assert self.runs is not None
        counts = tuple(product(self._sizes[x] for x in axes) for _, _, axes in self.runs)
        slices = [
            (start, start + count * step, axis, step)
            for axis, ((start, step, _), count) in enumerate(zip(self.runs, counts, strict=True))
            if (start, step, count) != (0, 1, base_shape[axis])
        ]
        if slices:
            base = base.apply("Slice", *map(tensors.vector, zip(*slices, strict=True)))
        shape = counts
        if self._order != [*self._sizes]:
            base = tensors.reshape(base, counts, tuple(self._sizes[x] for x in self._order))
            base = base.apply("Transpose", perm=[*map(self._order.index, self._sizes)])
            shape = tuple(self._sizes.values())
        wanted = Compact(base, self._used).shape_within(self._shape)
        return Compact(tensors.reshape(base, shape, wanted), self._used)


def _quotients(indices: Sequence[Index]) -> Iterator[Compound]:
    found = {atom for index in indices for atom in atoms(index) if isinstance(atom, Compound)}
    for atom in sorted(found, key=lambda atom: atom.order):
        if atom.kind == "floor_divide":
            yield atom


def _flat(tensors: Tensors, value: Value) -> Value:
    return value.apply("Reshape", tensors.graph.integers([-1]))


def _flat_positions(tensors: Tensors, base: Variable, indices: Sequence[Variable]) -> Compact:
    total, axes = tensors.compact(indices[0])
    for index, size in zip(indices[1:], base.shape[1:], strict=True):
        compact = tensors.compact(index)
        total, axes = total * tensors.scalar(size) + compact.value, axes | compact.axes
    return Compact(total, axes)


def gather(tensors: Tensors, op: Operation) -> Compact:
    """Converts a gather: along one axis if it is an `np.take`, or else of the flattened base."""
    (base, *indices), shape = op.inputs, op.outputs[0].shape
    for axis, index in enumerate(indices):
        # Recognise `np.take`, in which every other axis of the base is traversed in order.
        end = len(shape) - (base.ndim - 1 - axis)
        others = [*range(axis), *range(end, len(shape))]
        sizes = base.shape[:axis] + base.shape[axis + 1 :]
        walks = indices[:axis] + indices[axis + 1 :]
        if end < axis or sizes != tuple(shape[k] for k in others):
            continue
        picks = tensors.compact(index)
        if picks.axes.isdisjoint(others) and all(map(_counts_along, walks, others)):
            middle = tuple(shape[k] if k in picks.axes else 1 for k in range(axis, end))
            positions = tensors.reshape(picks.value, picks.shape_within(shape), middle)
            taken = tensors.full(base).apply("Gather", positions, axis=axis)
            axes = picks.axes.union(others)
            return Compact(taken if axes else tensors.reshape(taken, middle, ()), axes)
    flat = _flat_positions(tensors, base, indices)
    return Compact(_flat(tensors, tensors.full(base)).apply("Gather", flat.value), flat.axes)


def _counts_along(index: Variable, axis: int) -> bool:
    op = made_by(index, structure.index)
    return op is not None and op.attributes["expression"] == AXES[axis]


def write(tensors: Tensors, op: Operation) -> Value:
    shape = op.attributes["shape"]
    flat = dot(op.attributes["map"], contiguous_strides(op.inputs[0].shape))
    return _store(tensors, op, tensors.positions(flat, shape), shape, None)


def scatter(tensors: Tensors, op: Operation) -> Value:
    (base, _, *indices), combine = op.inputs, op.attributes["combine"]
    shape = max((index.shape for index in indices), key=len)
    positions = _flat_positions(tensors, base, indices)
    return _store(tensors, op, positions, shape, None if combine is None else combine.name)


def _store(
    tensors: Tensors, op: Operation, positions: Compact, shape: Shape, combine: str | None
) -> Value:
    """Scatters the op's values to flat `positions` of its base, combining them if asked to."""
    base = op.inputs[0]
    target, places, items = (
        _flat(tensors, value)
        for value in (
            tensors.full(base),
            tensors.expand(positions, shape),
            tensors.expand(tensors.compact(op.inputs[1]), shape),
        )
    )
    if combine is None:
        stored = target.apply("ScatterElements", places, items)
    else:
        stored = _combined(widened(target), places, widened(items), combine).cast(base.dtype)
    return tensors.reshape(stored, (product(base.shape),), base.shape)


def _combined(target: Value, places: Value, items: Value, combine: str) -> Value:
    """A scatter with a reduction. ONNX leaves NaN open in a maximum, so it is tracked apart."""
    if combine == "subtract":
        combine, items = "add", -items
    if combine not in _SCATTER_REDUCTIONS:
        raise NotConvertible(f"ONNX cannot scatter with `{combine}`")
    reduction = _SCATTER_REDUCTIONS[combine]
    stored = target.apply("ScatterElements", places, items, reduction=reduction)
    if target.dtype.kind != "f" or reduction in ("add", "mul"):
        return stored
    old, new = (is_nan(x).cast(x.dtype) for x in (target, items))
    has_nan = old.apply("ScatterElements", places, new, reduction="add") > 0
    return where(has_nan, float("nan"), stored)


def append(tensors: Tensors, op: Operation) -> Value:
    base, item = op.inputs
    row = tensors.full(item).apply("Unsqueeze", tensors.graph.integers([0]))
    return tensors.full(base).apply("Concat", row, axis=0)
