"""Models: the unit that is saved, loaded and exported."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tostatic.runtime.ir.program import Program, Variable


@dataclass(eq=False)
class Model:
    """A Program with its weights and interface, callable without the function's source."""

    name: str
    program: Program
    weights: dict[str, Any]
    """The value of each persistable input of the Program, by its name."""
    inputs: list[Variable]
    """The Program's inputs that the caller gives."""
    arguments: dict[str, Any]
    """For each parameter of the function, a nest whose slots are positions in `inputs`."""
    result: Any
    """A portable nest whose slots are positions among the Program's outputs."""

    def with_program(self, program: Program) -> Model:
        """This model on a copy of its Program, in which the inputs have kept their names."""
        parameters = {variable.name: variable for variable in program.global_block().parameters}
        return replace(self, program=program, inputs=[parameters[x.name] for x in self.inputs])


def drop_unused_weights(model: Model) -> None:
    """Removes the weights that no op reads, from both the model and its Program's inputs."""
    block = model.program.global_block()
    used = set(block.results).union(*(op.uses() for op in block.ops))
    block.parameters = [x for x in block.parameters if x in used or not x.persistable]
    model.weights = {x.name: model.weights[x.name] for x in block.parameters if x.persistable}
