"""The state of a reverse sweep over one block."""

from __future__ import annotations

from tostatic.kernels.index import Shape
from tostatic.runtime.ir.program import AXES, Variable
from tostatic.runtime.ops import elementwise, structure

from .recall import Recall


class Sweep:
    """The cotangents found so far, by forward Variable.

    A cotangent may be *padded*: larger than its Variable along any axis, with the real part first.
    So a list that grew by `append` passes one cotangent back through its loop, with no copy.
    """

    def __init__(self, recall: Recall, active: set[Variable]) -> None:
        self.recall, self.emit, self.active = recall, recall.emit, active
        self.found: dict[Variable, Variable] = {}

    def padded(self, variable: Variable) -> Variable:
        """Zeros if nothing has reached it."""
        if variable in self.found:
            return self.found[variable]
        return self.emit.zeros(self.recall.type(variable))

    def exact(self, variable: Variable) -> Variable:
        return self.emit.fit(self.padded(variable), self.recall.shape(variable))

    def add(self, variable: Variable, cotangent: Variable) -> None:
        """A cotangent that is already there keeps its shape."""
        if variable not in self.active:
            return
        if variable not in self.found:
            self.found[variable] = cotangent
            return
        shape, earlier = self.recall.shape(variable), self.found[variable]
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
