"""Takes arrays that overlap as views of one flat input, so that each sees the others' writes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.kernels import arrays
from tostatic.kernels.index import Index, Shape, dot
from tostatic.runtime.base import transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.conversion import OVERLAPPING
from tostatic.runtime.ir.program import AXES, Type, Variable
from tostatic.runtime.ir.view import View
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array

from . import aspects, memory
from .guards import Source, tuple_text
from .strides import guard_strides

if TYPE_CHECKING:
    from .inputs import Inputs

Group = tuple[Any, ...]
"""A group of real arrays, each of which overlaps another in the group."""


class OverlapFound(TranslationError):
    """A written array overlaps another. The trace starts again with `groups` as one input each."""

    groups: list[Group]


def groups_of(reals: Sequence[Any], written: frozenset[int]) -> list[Group]:
    """The arrays that overlap those at the positions in `written`, directly or through others."""
    pairs = memory.overlaps(reals, written)
    while (reached := written.union(*pairs)) != written:
        written, pairs = reached, memory.overlaps(reals, reached)
    groups: list[set[int]] = []
    for pair in pairs:
        joined = set(pair).union(*(group for group in groups if not group.isdisjoint(pair)))
        groups = [group for group in groups if group.isdisjoint(pair)] + [joined]
    return [tuple(reals[position] for position in sorted(group)) for group in groups]


def placement(real: Any) -> Hashable:
    """A key that identifies an array between traces of a call, though its object may be new."""
    return arrays.address(real), real.shape, real.strides, real.dtype


class SharedMemory:
    """The flat input of one group. Its size and the members' offsets are inputs once they vary."""

    def __init__(self, inputs: Inputs, group: Group) -> None:
        self._inputs, self._group = inputs, group
        self._low, self._high = memory.span(group)
        self._offsets: dict[Source, Index] = {}
        self._flat: tuple[Variable, Storage] | None = None

    def argument(self, real: Any, source: Source, shape: Shape) -> tuple[Variable, Array]:
        """The flat input, and a member's view of it. Its `shape` is already guarded."""
        inputs = self._inputs
        offset = self._integer(source, "offset", self._offset(real, source))
        self._offsets[source] = offset
        strides = guard_strides(inputs, real, source, shape)
        if not (strides.are_separate or arrays.overlaps_itself(real)):
            inputs.require_separate_items(source)
        if self._flat is None:
            size = self._integer(source, "span", (self._high - self._low) // real.itemsize)
            variable = inputs.add(inputs.variable(Type(real.dtype, (size,)), source.path), "")
            self._flat = variable, Storage(variable)
        return self._member(real, shape, offset, strides.items)

    def captured(self, real: Any, source: Source) -> tuple[Variable, Array]:
        """Like `argument`, for an exported Program, whose flat input is persistable."""
        offset = self._offset(real, source)
        if self._flat is None:
            storage = self._inputs.persistable(self._contents(source), source).storage
            self._flat = storage.external, storage
        strides = tuple(stride // real.itemsize for stride in real.strides)
        return self._member(real, real.shape, offset, strides)

    def finish(self) -> None:
        """Register the flat input's expression. Call after the guard that the members overlap."""
        if self._flat is None or not self._offsets:
            return
        guards, expressions, variable = self._inputs.guards, self._inputs.expressions, self._flat[0]
        members = tuple_text(self._offsets)
        found = guards.source(f"{guards.constant(memory.joined)}({members})", variable.name)
        description = f"{', '.join(x.shown for x in self._offsets)} overlap in the same way"
        guards.require(f"{found} is not None", description)
        expressions[variable] = f"{found}[0]"
        paths = ["the length of the shared memory"]
        paths += (f"the offset of `{x.shown}` in the shared memory" for x in self._offsets)
        for position, index in enumerate((*variable.shape, *self._offsets.values()), 1):
            if isinstance(index, Variable):
                expressions[index] = f"{found}[{position}]"
            else:
                subject = Source(f"{found}[{position}]", paths[position - 1])
                guards.require_same(f"{subject} == {index}", subject, aspects.VALUE, index)

    def _integer(self, source: Source, name: str, value: int) -> Index:
        inputs = self._inputs
        if not inputs.varies((source.path, name, "shared"), value):
            return value
        inputs.has_optional = True
        return inputs.add(inputs.size(f"{source.path}_{name}"), "")

    def _offset(self, real: Any, source: Source) -> int:
        for member in self._group:
            misfit = (arrays.address(member) - self._low) % member.itemsize
            if misfit or member.dtype != real.dtype or not arrays.is_aligned(member):
                raise TranslationError(
                    f"`{source.path}` shares written memory with another dtype or alignment",
                    "pass a copy of one of them",
                )
        return int((arrays.address(real) - self._low) // real.itemsize)

    def _contents(self, source: Source) -> Any:
        """A flat copy of the group's data, with zeros in the gaps, which are not the function's."""
        first = self._group[0]
        flat = np.zeros((self._high - self._low) // first.itemsize, first.dtype)
        for member in self._group:
            offset = self._offset(member, source) * first.itemsize
            view = arrays.strided(flat, offset, member.shape, member.strides)
            view[...] = transfers.to_host(member)
        return flat

    def _member(
        self, real: Any, shape: Shape, offset: Index, strides: Shape
    ) -> tuple[Variable, Array]:
        assert self._flat is not None
        variable, storage = self._flat
        array = Array(storage, View(shape, (offset + dot(strides, AXES[: real.ndim]),), strides))
        array.writeable, array.born = memory.is_writeable(real), 0
        if array.writeable and arrays.overlaps_itself(real):
            array.writeable = OVERLAPPING
        return variable, array
