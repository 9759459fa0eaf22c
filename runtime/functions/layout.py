"""Views, broadcasting, and the order in memory that NumPy would give a result."""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tostatic.kernels.index import (
    Atom,
    Compound,
    Index,
    Shape,
    Symbol,
    atoms,
    contiguous_strides,
    dot,
    maximum,
    minimum,
    stride_of,
    substitute,
    symbols_in,
    terms,
)
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import AXES, MAXIMUM_SIZE, Variable
from tostatic.runtime.ir.view import View
from tostatic.runtime.staging.values import Array, snapshot

from .bounds import same
from .checks import Condition, any_of, choose, is_equal, require
from .variables import bounded


def reindexed(
    array: Array, shape: Sequence[Index], positions: Sequence[Index], writeable: bool = True
) -> Array:
    """Return the view whose element at `AXES` is `array[positions]`, without bounds checks."""
    shape, axes = tuple(shape), AXES[: len(shape)]
    moved: dict[Symbol, Index] = dict(zip(AXES, positions, strict=False))
    map = tuple(substitute(index, moved) for index in array.window.map)
    compounds = [atom for index in map for atom in atoms(index) if isinstance(atom, Compound)]
    if not symbols_in(compounds).isdisjoint(axes):
        # The quotients that a reshape brought in simplify only with bounds on the positions.
        inside = {axis: Symbol("position", 0, n - 1) for axis, n in zip(axes, shape, strict=True)}
        back: dict[Symbol, Index] = {symbol: axis for axis, symbol in inside.items()}
        map = tuple(substitute(substitute(index, inside), back) for index in map)
    strides = None
    if array.window.strides is not None:
        offset = dot(positions, array.window.strides)
        steps = [stride_of(offset, axis) for axis in axes]
        if all(step is not None for step in steps):
            strides = tuple(step for step in steps if step is not None)
    return Array(array.storage, View(shape, map, strides), writeable and array.writeable)


def alias(array: Array) -> Array:
    """Return a new array object that views the same elements."""
    return Array(array.storage, array.window, array.writeable)


def transposed(array: Array, axes: Sequence[int]) -> Array:
    positions = [AXES[list(axes).index(axis)] for axis in range(array.ndim)]
    return reindexed(array, [array.sizes[axis] for axis in axes], positions)


def flipped(array: Array, axes: Iterable[int]) -> Array:
    positions: list[Index] = list(AXES[: array.ndim])
    for axis in axes:
        positions[axis] = array.sizes[axis] - 1 - AXES[axis]
    return reindexed(array, array.sizes, positions)


def sliced(array: Array, axis: int, start: Index, size: Index) -> Array:
    """Return the view of `size` items from `start` along `axis`, without a bounds check."""
    positions = replaced(AXES[: array.ndim], axis, start + AXES[axis])
    return reindexed(array, replaced(array.sizes, axis, size), positions)


def expanded(array: Array, axes: Sequence[int]) -> Array:
    """Insert axes of size 1 at positions `axes` of the result, as `np.expand_dims` does."""
    rank = array.ndim + len(axes)
    old = iter(array.sizes)
    shape = [1 if axis in axes else next(old) for axis in range(rank)]
    return reindexed(array, shape, [AXES[axis] for axis in range(rank) if axis not in axes])


def first_along(array: Array, axes: Sequence[int]) -> Array:
    """Drop `axes` by taking position 0 on each."""
    kept = iter(AXES)
    positions = [0 if axis in axes else next(kept) for axis in range(array.ndim)]
    return reindexed(
        array, [n for axis, n in enumerate(array.sizes) if axis not in axes], positions
    )


def replaced(indices: Sequence[Index], axis: int, index: Index) -> Shape:
    return (*indices[:axis], index, *indices[axis + 1 :])


# Broadcasting

_SOURCES: weakref.WeakKeyDictionary[Variable, frozenset[Index]] = weakref.WeakKeyDictionary()
"""The sizes that each size computed by run-time broadcasting has been checked against."""


def _sources(size: Index) -> frozenset[Index]:
    found = _SOURCES.get(size) if isinstance(size, Variable) else None
    return found or frozenset((size,))


def _stretches(size: Index, target: Index) -> Condition:
    if size == 1 or _sources(size) <= _sources(target):
        return True
    equal = is_equal(size, target)
    return equal is True or any_of(equal, is_equal(size, 1))


def broadcast_shapes(*shapes: Shape, kind: type[Exception] = ValueError) -> Shape:
    """Return the shape to which all of `shapes` broadcast, checking at run time if need be."""
    result: list[Index] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = _broadcast_sizes(result[axis], size, shapes, kind)
    return tuple(result)


def _broadcast_sizes(
    left: Index, right: Index, shapes: Sequence[Shape], kind: type[Exception]
) -> Index:
    """Broadcast two sizes of one axis. `shapes` and `kind` are for the error."""
    if right == 1 or _sources(right) <= _sources(left):
        return left
    if left == 1 or _sources(left) <= _sources(right):
        return right
    if same(left, right):
        return right if isinstance(right, int) else left
    template = "operands could not be broadcast together with shapes " + "{} " * len(shapes)
    # One order for both `a + b` and `b + a`, so that they share a check and a size.
    left, right = sorted((left, right), key=lambda size: (not isinstance(size, int), repr(size)))
    for target, other in ((left, right), (right, left)):
        if is_equal(target, 1) is False:
            require(_stretches(other, target), kind, template, *shapes)
            return target
    require(any_of(_stretches(right, left), is_equal(left, 1)), kind, template, *shapes)
    size = bounded(choose(is_equal(left, 1), right, left), 0, MAXIMUM_SIZE)
    _SOURCES[size] = _sources(left) | _sources(right)
    return size


def broadcast_to(
    array: Array,
    shape: Shape,
    template: str = "could not broadcast input array from shape {} into shape {}",
) -> Array:
    """Check that the array broadcasts to `shape`, and return the read-only view."""
    extra = len(shape) - array.ndim
    require(extra >= 0, ValueError, template, array.sizes, shape)
    for size, target in zip(array.sizes, shape[extra:], strict=True):
        require(_stretches(size, target), ValueError, template, array.sizes, shape)
    return stretched(array, shape)


def stretched(array: Array, shape: Shape) -> Array:
    """Broadcast without checks, to a shape that `broadcast_shapes` gave."""
    positions = [
        AXES[axis] * (1 if same(size, shape[axis]) else minimum(maximum(size - 1, 0), 1))
        for axis, size in enumerate(array.sizes, len(shape) - array.ndim)
    ]
    return reindexed(array, shape, positions, writeable=False)


# Order in memory


class Layout(NamedTuple):
    """Memory order of an array's axes, slowest first. Unless `certain`, NumPy's may differ."""

    order: tuple[int, ...]
    certain: bool = True

    @staticmethod
    def of(order: Iterable[int], shape: Shape, certain: bool = True) -> Layout:
        order = tuple(order)
        moving = [axis for axis in order if shape[axis] != 1]
        if moving == sorted(moving):
            order = tuple(range(len(shape)))
        return Layout(order, certain or len(moving) < 2)

    def arrange(self, shape: Sequence[Index]) -> Shape:
        return tuple(shape[axis] for axis in self.order)

    def read(self, array: Array) -> Variable:
        return transposed(array, self.order).read()

    def new(self, variable: Variable) -> Array:
        """Make a fresh array from a Variable whose axes are in this order."""
        array = Array.new(snapshot(variable), self.order)
        if not self.certain:
            array.window = dataclasses.replace(array.window, strides=None)
        return array


def _magnitudes(array: Array) -> list[int]:
    """Return sort keys that order the axes by absolute stride; 0 for axes that do not move.

    Run-time sizes count as large and other run-time factors as small. That is wrong only where
    a size turns out to be 0 or 1, and the order of such an axis has no consequence.
    """
    strides = array.window.strides
    if strides is None:
        offset = dot(array.window.map, array.storage.strides)
        guesses = [stride_of(offset, axis) for axis in AXES[: array.ndim]]
        strides = tuple(guess or 0 for guess in guesses)
    large = {atom for stride in array.storage.strides for atom in atoms(stride)}
    given = array.context.evaluator.stride_factors

    def factor(atom: Atom) -> int:
        if isinstance(atom, Symbol) and atom in given:
            # The lower bound of a run-time stride puts it above those of the axes inside it.
            return 1009 * max(magnitude(atom.lower or 0), 1)
        return 1009 if atom in large else 2

    def magnitude(index: Index) -> int:
        return sum(abs(k) * math.prod(map(factor, each)) for each, k in terms(index).items())

    pairs = zip(array.sizes, strides, strict=True)
    return [magnitude(0 if size == 1 else stride) for size, stride in pairs]


def _is_certain(array: Array) -> bool:
    return array.window.strides is not None or sum(size != 1 for size in array.sizes) < 2


def memory_order(array: Array) -> tuple[int, ...]:
    return layout_like(array).order


def layout_like(array: Array, order: str | None = "K") -> Layout:
    """The layout of a copy made with one of NumPy's `order` letters."""
    letter = order_letter(order, "K", array)
    if letter != "K":
        return layout_for(letter, array.sizes)
    magnitudes = _magnitudes(array)
    axes = sorted(range(array.ndim), key=lambda axis: -magnitudes[axis])
    return Layout.of(axes, array.sizes, _is_certain(array))


def layout_for(letter: str, shape: Shape) -> Layout:
    return Layout.of(range(len(shape))[:: -1 if letter == "F" else 1], shape)


def order_letter(order: str | None, default: str, array: Array | None = None) -> str:
    """Normalise `order` to C, F or K. An A is kept only if there is no array to resolve it."""
    if order is not None and not isinstance(order, str):
        raise TypeError(f"order must be str, not {type(order).__name__}")
    letter = (order or default).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if letter != "A" or array is None:
        return letter
    if is_contiguous(array, "C"):
        return "C"
    fortran = is_contiguous(array, "F")
    if fortran is None:
        raise TranslationError(
            "order='A' needs the array's layout, which is known only when the function runs",
            "pass order='C' or order='F'",
        )
    return "F" if fortran else "C"


def common_layout(arrays: Sequence[Array], shape: Shape, joining: bool = False) -> Layout:
    """Choose the layout of a result of `shape`: the operands' where they agree, else C order.

    Ufuncs settle ties from the fastest axis up, and ignore broadcast axes. Concatenation goes
    from the slowest down, and takes a broadcast axis for the fastest.
    """
    rank = len(shape)
    voters = [[0] * (rank - array.ndim) + _magnitudes(array) for array in arrays if array.ndim > 1]

    if joining and rank > 1:
        voters = [
            [magnitude + (size != 1) for magnitude, size in zip(each, array.sizes, strict=True)]
            for each, array in zip(voters, arrays, strict=True)
        ]

    def overtakes(axis: int, other: int) -> bool | None:
        pairs = [(each[axis], each[other]) for each in voters if each[axis] and each[other]]
        if not pairs:
            return None
        return all(mine > theirs if joining else mine < theirs for mine, theirs in pairs)

    direction = 1 if joining else -1
    axes = _sorted_partially(range(rank)[::direction], overtakes)[::direction]
    certain = all(map(_is_certain, arrays))
    if not joining and any(_may_stretch(array, shape) for array in arrays if array.ndim > 1):
        # An axis loses its vote on the runs that stretch it, which matters unless all vote for C.
        certain &= all(memory_order(array) == tuple(range(array.ndim)) for array in arrays)
    return Layout.of(axes, shape, certain)


def _may_stretch(array: Array, shape: Shape) -> bool:
    pairs = zip(reversed(array.sizes), reversed(shape), strict=False)
    return any(size != 1 and not same(size, target) for size, target in pairs)


def _sorted_partially(
    axes: Iterable[int], overtakes: Callable[[int, int], bool | None]
) -> list[int]:
    """Insertion-sort axes by the partial order `overtakes`, skipping incomparable pairs."""
    result: list[int] = []
    for axis in axes:
        place = len(result)
        for earlier in reversed(range(len(result))):
            verdict = overtakes(axis, result[earlier])
            if verdict is False:
                break
            if verdict:
                place = earlier
        result.insert(place, axis)
    return result


def is_contiguous(array: Array, letter: str = "C") -> bool | None:
    """Whether `array` is contiguous in order `letter`; None if unknown until run time."""
    if 0 in array.sizes or all(size == 1 for size in array.sizes):
        return True
    if array.window.strides is None:
        return None
    direction = -1 if letter == "F" else 1
    sizes, strides = array.sizes[::direction], array.window.strides[::direction]
    gaps = [
        stride - dense
        for size, stride, dense in zip(sizes, strides, contiguous_strides(sizes), strict=True)
        if size != 1 and stride != dense
    ]
    if not gaps:
        return True
    return False if all(isinstance(index, int) for index in (*sizes, *gaps)) else None


def is_fortran(array: Array) -> bool:
    """Whether `array` is known to be F-contiguous and not C-contiguous, as in `np.isfortran`."""
    return bool(is_contiguous(array, "F")) and not is_contiguous(array, "C")


def copied(array: Array, order: str | None = "K") -> Array:
    """Stage `array.copy(order)`."""
    layout = layout_like(array, order)
    return layout.new(layout.read(array))


def perhaps_view(copy: Array, original: Array) -> Array:
    """Mark a copy that NumPy would, on some runs, have made a view."""
    copy.storage.may_alias(original.storage)
    return copy
