"""The state of a reverse sweep over one block."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import numpy as np

from tostatic.kernels.index import Shape
from tostatic.runtime.ir.program import AXES, Type, Variable
from tostatic.runtime.ops import elementwise, structure

from .emitter import Emitter
from .residuals import Residuals
from .used_flags import ABSENT, Presence, as_flag, either

COUNT = np.dtype(np.float32)
"""The dtype in which the uses of a list's elements are counted."""


class Sweep:
    """A reverse sweep over one block, with the cotangent found so far for each forward Variable.

    A cotangent may be *padded*: larger than its Variable along any axis, with the real part first.
    So a list that grew by `append` passes one cotangent back through its loop, with no copy.
    In a run in which a cotangent is absent, it holds zeros.
    """

    def __init__(
        self, residuals: Residuals, active: set[Variable], lists: Iterable[Variable]
    ) -> None:
        self.residuals, self.emit, self.active = residuals, residuals.emit, active
        self.found: dict[Variable, Variable] = {}
        """The cotangent so far of each forward Variable that has one."""
        self.presence: dict[Variable, Presence] = {}
        self.counters = {x: self.new_counter(x) for x in sorted(lists, key=lambda x: x.order)}
        """For each partly used list, a Variable whose cotangent counts the uses of its elements."""

    def nested(self, residuals: Residuals, emit: Emitter, variables: Iterable[Variable]) -> Sweep:
        """The sweep over an inner block, which starts with the cotangents of `variables`."""
        inner = copy.copy(self)
        inner.residuals, inner.emit = residuals, emit
        inner.found = {x: self.found[x] for x in variables if x in self.found}
        inner.presence = {x: self.presence_of(x) for x in inner.found}
        return inner

    def presence_of(self, variable: Variable) -> Presence:
        return self.presence.get(variable, ABSENT)

    def has(self, variable: Variable) -> bool:
        """Whether a Variable has a cotangent on any path."""
        return variable in self.found and self.presence_of(variable) != ABSENT

    def new_counter(self, variable: Variable) -> Variable:
        """An active Variable whose cotangent will count the uses of each element of `variable`."""
        counter = self.emit.builder.variable(Type(COUNT, variable.shape), "uses")
        self.active.add(counter)
        return counter

    def uses(self, variable: Variable) -> Variable:
        """The use count of each element. Only for a partly used list do the counts differ."""
        if variable in self.counters:
            return self.padded(self.counters[variable])
        return self._everywhere(variable, self.presence_of(variable))

    def _everywhere(self, variable: Variable, presence: Presence) -> Variable:
        count = self.emit.cast(as_flag(self.emit, presence), COUNT)
        return self.emit.fit(count, self.residuals.shape(variable))

    def receive(
        self,
        variable: Variable,
        cotangent: Variable,
        presence: Presence,
        uses: Variable | None = None,
    ) -> None:
        """Add a cotangent that comes from outside the block, and not from a rule."""
        if variable in self.active:
            self.add(variable, cotangent)
            self.mark(variable, presence, uses)

    def mark(self, variable: Variable, presence: Presence, uses: Variable | None = None) -> None:
        """Records on which paths an added cotangent is present, and for which list items."""
        self.presence[variable] = either(self.presence_of(variable), presence)
        if variable in self.counters:
            self.add(self.counters[variable], uses or self._everywhere(variable, presence))

    def padded(self, variable: Variable) -> Variable:
        """A Variable's cotangent, perhaps padded; zeros if it has none."""
        if variable in self.found:
            return self.found[variable]
        return self.emit.zeros(self.residuals.type(variable))

    def exact(self, variable: Variable) -> Variable:
        """A Variable's cotangent, in exactly its shape."""
        return self.emit.fit(self.padded(variable), self.residuals.shape(variable))

    def forward(self, variable: Variable) -> Variable:
        """A Variable's forward value, in exactly its shape."""
        return self.emit.fit(self.residuals.value(variable), self.residuals.shape(variable))

    def add(self, variable: Variable, cotangent: Variable) -> None:
        """Accumulates into a Variable's cotangent. One that is already there keeps its shape."""
        if variable not in self.active:
            return
        if variable not in self.found:
            self.found[variable] = cotangent
            return
        shape, earlier = self.residuals.shape(variable), self.found[variable]
        cotangent = self.emit.fit(cotangent, shape)
        if earlier.shape == shape:
            self.found[variable] = self.emit(elementwise.add, earlier, cotangent)
        else:
            self.add_at(variable, cotangent, AXES[: len(shape)])

    def add_at(self, variable: Variable, part: Variable, map: Shape) -> None:
        """Add to the elements at `map`, which are distinct, at no cost for the others."""
        if variable in self.found:
            earlier = self.emit.view(self.found[variable], map, part.shape)
            part = self.emit(elementwise.add, earlier, part)
        total = self.emit(structure.write, self.padded(variable), part, map=map, shape=part.shape)
        self.found[variable] = total

    def scatter(self, variable: Variable, part: Variable, indices: list[Variable]) -> None:
        """Add to the elements at `indices`, which may repeat."""
        self.found[variable] = self.emit(
            structure.scatter, self.padded(variable), part, *indices, combine=elementwise.add
        )
