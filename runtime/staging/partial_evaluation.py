"""Partial evaluation: computes, while tracing, the values that do not depend on a call's data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.index import Atom, product
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.interpreter.reference import Interpreter, StepLimitError
from tostatic.runtime.ir.program import Operation, Variable
from tostatic.runtime.ops import structure

_STEP_LIMIT = 20_000
"""The most ops that the loops behind a value may run while it is evaluated."""
_LARGEST_FREELY_EVALUATED = 4096
"""The most items in an array that `known` computes. Only `concrete` goes past it."""


class NeedsValueError(TranslationError):
    """The trace needs a Python value that exists only at run time.

    `sources` are the unknowns behind it. A loop that owns one of them may unroll to supply it.
    """

    sources: frozenset[Variable] = frozenset()


class PartialEvaluator:
    """Evaluates Variables from constants, and from scalar inputs on which it may specialise."""

    def __init__(self) -> None:
        self.specializable: dict[Variable, Callable[[], Any]] = {}
        """For each scalar input, a function that gives this call's value and guards on it."""
        self.preferred_constants: set[Variable] = set()
        """Scalar inputs never seen to change, which are made constants where that saves work."""
        self.opaque: set[Variable] = set()
        """Variables that are differentiated, and so must not be folded into constants."""
        self.stride_factors: set[Atom] = set()
        """The inputs that the strides of the caller's strided arrays are made of."""
        self._sources: dict[Operation, frozenset[Variable]] = {}

    def forget(self) -> None:
        """Clear the cache of dependencies. Call after ops have been changed in place."""
        self._sources.clear()

    def sources(self, variable: Variable) -> frozenset[Variable]:
        """The parameters and host results that `variable` is computed from."""
        pending = [variable.producer] if variable.producer else []
        while pending:
            op = pending[-1]
            if op not in self._sources:
                uses = op.uses()
                missing = [
                    v.producer for v in uses if v.producer and v.producer not in self._sources
                ]
                if missing:
                    pending += missing
                    continue
                is_opaque = _opaque(op) or not self.opaque.isdisjoint(op.outputs)
                self._sources[op] = frozenset(op.outputs if is_opaque else ()).union(
                    *map(self._found, uses)
                )
            pending.pop()
        return self._found(variable)

    def _found(self, variable: Variable) -> frozenset[Variable]:
        return self._sources[variable.producer] if variable.producer else frozenset((variable,))

    def known(self, variable: Variable) -> np.ndarray[Any, Any] | None:
        """The value, if it follows cheaply from constants alone. Adds no guard."""
        if self.sources(variable):
            return None
        ops = _ops_behind(variable)
        sizes = (product(output.shape) for op in ops for output in op.outputs)
        if any(isinstance(size, int) and size > _LARGEST_FREELY_EVALUATED for size in sizes):
            return None
        return _evaluate(ops, variable, {})

    def unknowns(self, variable: Variable) -> frozenset[Variable]:
        """The sources of `variable` that keep `concrete` from evaluating it."""
        return self.sources(variable).difference(self.specializable)

    def concrete(self, variable: Variable, purpose: str, fix: str = "") -> np.ndarray[Any, Any]:
        """The value on this call; the Program is guarded on the scalar inputs behind it."""
        unknowns = self.unknowns(variable)
        if not unknowns:
            values = {
                source: np.asarray(self.specializable[source](), source.dtype)
                for source in self.sources(variable)
            }
            value = _evaluate(_ops_behind(variable), variable, values)
            if value is not None:
                return value
        error = NeedsValueError(
            f"{purpose} needs a value that is known only when the function runs",
            fix or "compute it from shapes, constants or plain Python arguments",
        )
        error.sources = unknowns
        raise error


def _opaque(op: Operation) -> bool:
    """Whether an op is or holds a host op or a call, which must not run while tracing."""
    nested = (inner for block in op.blocks for inner in block.walk())
    return any(each.primitive in (structure.host, structure.call) for each in (op, *nested))


def _ops_behind(variable: Variable) -> list[Operation]:
    """The ops that `variable` is computed from, in the order in which they run."""
    found: set[Operation] = set()
    pending = [variable]
    while pending:
        op = pending.pop().producer
        if op is not None and op not in found:
            found.add(op)
            pending.extend(op.uses())
    return sorted(found, key=lambda op: max(output.order for output in op.outputs))


def _evaluate(
    ops: list[Operation], variable: Variable, values: dict[Variable, Any]
) -> np.ndarray[Any, Any] | None:
    """Interprets `ops` for the value of `variable`. Gives None if they fail or run too long."""
    interpreter = Interpreter(values, _STEP_LIMIT + len(ops))
    try:
        for op in ops:
            interpreter.run_op(op)
    except (StepLimitError, ArithmeticError, LookupError, ValueError, AssertionError):
        # The checks that protect these ops are not among them, so the run would not get here.
        return None
    return np.array(values[variable])
