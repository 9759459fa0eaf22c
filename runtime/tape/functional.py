"""What `grad` and `value_and_grad` do while they are traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime import functions, gradients
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.staging.stage import active_stage, current_stage
from tostatic.runtime.staging.values import Array, Scalar, Staged
from tostatic.runtime.tensor import Tensor, staged_tape


def is_tracing() -> bool:
    return active_stage() is not None


class Differentiation:
    def __init__(self) -> None:
        self._tape = staged_tape()
        self._tape.is_live = True
        self._tape.differentiations += 1
        self._watched: list[tuple[Variable, Any]] = []

    def watch(self, value: Any) -> Any:
        """A copy of an argument, at which the gradient is taken."""
        staged = self._staged(value)
        if staged is None or staged.dtype.kind != "f":
            raise TypeError(
                f"a gradient is taken with respect to floats, not {_kind_of(value, staged)}"
            )
        variable = self._tape.fresh(staged.read(), passes=True)
        self._watched.append((variable, value))
        return _like(value, variable)

    def gradients(self, value: Any) -> tuple[Any, ...]:
        """One for each watched argument, in order."""
        self._tape.differentiations -= 1
        stage, staged = current_stage(), self._staged(value)
        if staged is None or staged.ndim or staged.dtype.kind == "c":
            raise TypeError(
                "a gradient is taken of a function that returns one real number, "
                f"not {_kind_of(value, staged)}"
            )
        sources = [variable for variable, _ in self._watched]
        found = gradients.gradients(stage.builder, {staged.read(): None}, sources)
        stage.knowledge.forget()
        emit = gradients.Emitter(stage.builder)
        totals = [found.get(source) or emit.zeros(source.type) for source in sources]
        stage.builder.block.ops += emit.ops
        return tuple(_like(x, total) for (_, x), total in zip(self._watched, totals, strict=True))

    def _staged(self, value: Any) -> Staged | None:
        if isinstance(value, Tensor):
            value = self._tape.canonical(value)._data
        if isinstance(value, int | float | complex | np.generic):
            return functions.as_array(value)
        return value if isinstance(value, Staged) else None


def _like(model: Any, variable: Variable) -> Any:
    if isinstance(model, Tensor):
        return Tensor._wrap(Array.new(variable))
    if isinstance(model, Array):
        return Array.new(variable)
    return Scalar(variable, model.weak if isinstance(model, Scalar) else type(model) is float)


def _kind_of(value: Any, staged: Staged | None) -> str:
    if staged is None:
        return f"a {type(value).__name__}"
    return str(staged.read().type)
