"""Makes the backward Program of a forward one, to be run later with what the forward one saved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import Program, Type, Variable
from tostatic.runtime.staging.values import View

from .activity import Dependence
from .cotangents import Sweep
from .emitter import Emitter
from .recall import OutOfScope
from .reversal import reverse_to_sources


class Slot(NamedTuple):
    """Where one input of a backward Program comes from."""

    kind: str
    """"cotangent", or an "input" or "output" of the forward Program."""
    position: int
    axis: int | None = None
    """With an axis, the input is the size of that value."""


class Backward(NamedTuple):
    program: Program
    slots: list[Slot]
    sources: list[Variable]
    """Its outputs are the gradients of these."""


class _Residuals(OutOfScope):
    def __init__(self, forward: Program, backward: Program) -> None:
        # One set of names serves both Programs, since saving adds Variables to the forward one.
        super().__init__(Emitter(Builder(forward)), forward.global_block(), None)
        self._parameters = backward.global_block().parameters
        self.slots: list[Slot] = []

    def is_at_hand(self, variable: Variable) -> bool:
        return variable.producer is None and variable.home is None

    def load(self, variable: Variable) -> Variable:
        if self.is_at_hand(variable):
            return self.receive(variable, Slot("input", self.block.parameters.index(variable)))
        self.block.results.append(self.lasting(variable))
        return self.receive(variable, Slot("output", len(self.block.results) - 1))

    def receive(self, like: Variable, slot: Slot) -> Variable:
        """An input of the backward Program, with the type of a forward Variable."""
        names, shape = self.emit.names, [*like.shape]
        for axis, size in enumerate(like.shape):
            if not isinstance(size, int):
                shape[axis] = self._add(names.size(), slot._replace(axis=axis))
        parameter = self._add(names.variable(Type(like.dtype, tuple(shape)), like.name), slot)
        if isinstance(like.lower, int):
            parameter.lower = like.lower
        if isinstance(like.upper, int):
            parameter.upper = like.upper
        return self.emit.fit(parameter, self.shape(like))

    def _add(self, parameter: Variable, slot: Slot) -> Variable:
        self._parameters.append(parameter)
        self.slots.append(slot)
        return parameter


def split(
    forward: Program, results: Sequence[Variable], sources: Mapping[Variable, View]
) -> Backward:
    """The Program from the cotangents of `results` to those of the views of `sources`.

    What it needs of the forward run is added to the end of the results of `forward`.
    """
    program, ops = Program(), [*forward.global_block().ops]
    recall = _Residuals(forward, program)
    sweep = Sweep(recall, Dependence(ops, sources).active(results))
    for position, result in enumerate(results):
        sweep.add(result, recall.receive(result, Slot("cotangent", position)))
    found = reverse_to_sources(sweep, ops, sources)
    block = program.global_block()
    for source, total in found.items():
        map, shape = recall.indices(sources[source].map), recall.indices(sources[source].shape)
        block.results.append(recall.emit.view(total, map, shape))
    block.ops = recall.emit.ops
    return Backward(program, recall.slots, [*found])
