"""Splitting an array into views."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from tostatic.kernels.index import Index, minimum
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Nest, Opaque
from tostatic.runtime.functions import checks, conversion, layout, variables
from tostatic.runtime.functions.python_messages import message_of
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.packing import Packer
from tostatic.runtime.staging.values import Array, Rows, Staged, from_index

from .operands import gathered, integer, is_python_number, make, operand, part

_MOST_LISTED = 64
"""The most pieces that a split gives as a real list, and not as `Pieces`."""


class Pieces:
    """Lazy proxy for the list that a split into many pieces gives, so that loops over it can roll.

    Anything but `len`, iteration and indexing needs the number of pieces while tracing.
    """

    stands_for = list

    def __init__(self, array: Array, sections: Any, axis: int) -> None:
        self._array, self._axis = layout.alias(array), axis
        self._sections = sections
        self._ends = None
        self._chosen: Any = None
        """The positions of the selected pieces, if this is a slice of the list."""
        if _is_count(sections):
            self.length = conversion.to_index(sections)
        else:
            self._sections = sections.astype(np.int64)
            self._ends = make(np.concatenate, ([0], self._sections, [array.shape[axis]]))
            self.length = sections.sizes[0] + 1

    def item(self, position: Index) -> Any:
        """Return the piece at a position that is known to be valid."""
        if self._chosen is not None:
            position = conversion.to_index(gathered(self._chosen, from_index(position))[()])
        if self._ends is None:
            return _section(self._array, self._axis, conversion.to_index(self._sections), position)
        start, stop = (gathered(self._ends, from_index(position + k))[()] for k in (0, 1))
        return self._array[(*(slice(None),) * self._axis, slice(start, stop))]

    def nest(self, packer: Packer) -> Nest:
        arguments = packer.pack((self._array, self._sections, self._axis, self._chosen))
        return Opaque(_split_now, arguments, "the pieces of a split")

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))

    def __len__(self) -> int:
        return int(conversion.constant(from_index(self.length), "listing the pieces of a split"))

    def __bool__(self) -> bool:
        return bool(from_index(self.length))

    def __getitem__(self, key: slice) -> Pieces:
        chosen = make(np.arange, from_index(self.length)) if self._chosen is None else self._chosen
        part = copy.copy(self)
        part._chosen = chosen[key]
        part.length = part._chosen.sizes[0]
        return part

    def __add__(self, other: Any) -> Any:
        return [*self] + other

    def __radd__(self, other: Any) -> Any:
        return other + [*self]

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise TranslationError(
            "the pieces of this split can only be counted, indexed, looped over and returned",
            "slice the array yourself",
        )

    __setitem__ = __delitem__ = __iadd__ = __mul__ = __rmul__ = __repr__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(name)
        self._refuse()


def _split_now(array: Any, sections: Any, axis: int, chosen: Any) -> list[Any]:
    pieces = np.array_split(array, sections.tolist() if np.ndim(sections) else sections, axis)
    return pieces if chosen is None else [pieces[position] for position in chosen.tolist()]


def _section(array: Array, axis: int, count: Index, position: Index) -> Any:
    size, longer = array.sizes[axis] // count, array.sizes[axis] % count
    start, stop = (k * size + minimum(k, longer) for k in (position, position + 1))
    if isinstance(position, int) and isinstance(count, int):
        return part(array, axis, start, stop - start)
    return array[(*(slice(None),) * axis, slice(from_index(start), from_index(stop)))]


def _is_many(count: Index) -> bool:
    """Whether a list's length is unknown while tracing, or too large to unroll."""
    if current_context().evaluator.unknowns(variables.integer(count)):
        return True
    return isinstance(count, int) and count > _MOST_LISTED


def _many_cuts(cuts: Any) -> Any:
    """Return the split points as an integer array if there are many, else None."""
    if type(cuts) is list and any(isinstance(each, Rows) for each in cuts):
        parts = [each.array if isinstance(each, Rows) else operand(each) for each in cuts]
        is_whole = all(each.dtype.kind in "iu" for each in parts)
        cuts = conversion.as_array(cuts, np.int64) if is_whole else None
    is_vector = isinstance(cuts, Array) and cuts.ndim == 1 and cuts.dtype.kind in "iu"
    return cuts if is_vector and _is_many(cuts.sizes[0]) else None


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    if x.ndim == 0:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(np.moveaxis(operand(x), axis, 0))


def _is_count(sections: Any) -> bool:
    return sections.ndim == 0 if isinstance(sections, Staged) else not hasattr(sections, "__len__")


def _split_axis(array: Array, axis: Any) -> int:
    position = integer(axis, "the axis of a split")
    if not -array.ndim <= position < array.ndim:
        raise IndexError("tuple index out of range")
    return position % array.ndim


def _count(sections: Any) -> Index:
    count = conversion.to_index(sections if operand(sections).dtype.kind in "iu" else int(sections))
    checks.require_at_least(count, 1, ValueError, "number sections must be larger than 0.")
    if isinstance(count, int):
        return count
    if _is_many(count):
        return variables.bounded(count, 1, None)
    return integer(from_index(count), "the number of sections")


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    array = operand(ary)
    axis = _split_axis(array, axis)
    if _is_count(indices_or_sections):
        count = _count(indices_or_sections)
        if isinstance(count, int) and count <= _MOST_LISTED:
            return [_section(array, axis, count, position) for position in range(count)]
        return Pieces(array, from_index(count), axis)
    if (cuts := _many_cuts(indices_or_sections)) is not None:
        return Pieces(array, cuts, axis)
    ends = itertools.pairwise([None, *indices_or_sections, None])
    return [array[(*(slice(None),) * axis, slice(*each))] for each in ends]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not _is_count(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    array = operand(ary)
    axis = _split_axis(array, axis)
    sections = indices_or_sections
    if operand(sections).dtype.kind == "f" and float(sections) % 1:
        raise NoLowering
    if is_python_number(sections):
        checks.require(sections != 0, ZeroDivisionError, message_of(operator.mod, 1, 0))
    count = _count(sections)
    size = array.sizes[axis] // count
    complaint = "array split does not result in an equal division"
    checks.require_equal(size * count, array.sizes[axis], ValueError, complaint)
    if isinstance(count, int) and count <= _MOST_LISTED:
        return [part(array, axis, k * size, size) for k in range(count)]
    return Pieces(array, from_index(count), axis)


def _split_of_rank(name: str, rank: int, ary: Any, sections: Any, axis: int) -> Any:
    array = operand(ary)
    if array.ndim < rank:
        raise ValueError(f"{name} only works on arrays of {rank} or more dimensions")
    return split(array, sections, min(axis, array.ndim - 1))


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split_of_rank("hsplit", 1, ary, indices_or_sections, axis=1)


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split_of_rank("vsplit", 2, ary, indices_or_sections, axis=0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split_of_rank("dsplit", 3, ary, indices_or_sections, axis=2)
