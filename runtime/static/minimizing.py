"""`optimizer.minimize(loss)` for a Program that is built by hand."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime import gradients
from tostatic.runtime.ir.program import FLOAT64, Operation, Program, Variable, VarType
from tostatic.runtime.ir.view import View
from tostatic.runtime.ops import elementwise
from tostatic.runtime.sparse.references import TableReference
from tostatic.runtime.staging.context import active_context, no_staging
from tostatic.runtime.staging.values import Array, Scalar, Staged
from tostatic.runtime.tensor.lod_tensor import data_of
from tostatic.runtime.tensor.parameter import tuning_of
from tostatic.runtime.tensor.tensor import Tensor

from .building import context_of, current_main
from .inputs import add_input
from .lookups import find_table
from .parameters import add_parameter
from .variables import NamedArray, NamedTable, input_named, resolve, variable_named

SparseStep = Callable[[Any, Any, Any, Any, Any], None]


def is_variable(value: Any) -> bool:
    """Whether `value` belongs to a hand-built Program, and not to a function's trace."""
    value = data_of(value)
    if isinstance(value, Staged | NamedTable):
        return value.context.is_by_hand
    return isinstance(value, Variable)


def minimize(
    optimizer: Any, loss: Any, sparse_step: SparseStep
) -> tuple[list[Operation], list[tuple[Any, Any]]]:
    """Append the gradients of the sum of `loss`, and one step of the optimizer.

    Gives the new ops, and each trained parameter with its gradient, which is None for a table.
    """
    owner = getattr(data_of(loss), "context", None) or active_context()
    program = current_main() if owner is None else owner.builder.program
    context, block = context_of(program), program.global_block()
    with context.active():
        result = resolve(program, loss, "the loss")
        if not isinstance(result, Staged) or result.dtype.kind != "f":
            raise TypeError(f"the loss is a variable of floats, not {result!r}")
        end = result.read()
        rules = _trained(optimizer, context)
        versions = {x: _versions(x, block.ops) for x in rules}
        sources = [version for each in versions.values() for version in each]
        active = gradients.Dependence(block.ops, sources).active([end])
        versions = {x: each for x, each in versions.items() if not active.isdisjoint(each)}
        if not versions:
            raise ValueError(
                "the loss depends on no parameter that can be trained: make them with "
                "`create_parameter`, or use a Layer"
            )
        forward = block.ops[-1:]
        found = gradients.gradients(context.builder, {end: None}, sources)
        context.evaluator.forget()
        rate = add_input(context, "learning_rate", (), FLOAT64)
        rate.supplier = optimizer.get_lr
        # These ops get a scope of their own. A clone for testing drops them, so value numbering
        # must not let a later op reuse one.
        with context.builder.inside(block):
            totals: dict[int, Any] = {}
            steps = [_Step(rules[x], program, x, Scalar(rate, weak=True), totals) for x in versions]
            pairs = [
                (variable_named(program, x.name), step.gradient([found.get(v) for v in each]))
                for step, (x, each) in zip(steps, versions.items(), strict=True)
            ]
            for step, (_, gradient) in zip(steps, pairs, strict=True):
                if gradient is None:
                    step.sparse(sparse_step)
                else:
                    step.dense(gradient)
    added = block.ops[block.ops.index(forward[0]) + 1 if forward else 0 :]
    for op in added:
        op.trains = True
    return added, pairs


def _versions(parameter: Variable, ops: Sequence[Operation]) -> list[Variable]:
    """A parameter's Variable, followed by the result of each op that writes to it."""
    return [parameter, *(x for op in ops for x in op.outputs if x.home is parameter)]


def _trained(optimizer: Any, context: Any) -> dict[Variable, Any]:
    """The variables to train, each with the optimizer whose settings apply to it."""
    program = context.builder.program
    trainable = [x for x in program.global_block().parameters if x.trainable]
    if not optimizer._parameters:
        rules = {
            _name_of(taken.tensor): optimizer._tuned(tuning_of(taken.real), {})
            for taken in getattr(context.tape, "taken", ())
        }
        return {variable: rules.get(variable.name, optimizer) for variable in trainable}
    rules = {}
    for given, rule in optimizer._with_rules():
        if isinstance(given, Tensor) and not is_variable(given):
            rules[_name_of(context.tape.canonical(given))] = rule
        else:
            named = resolve(program, given, "an item of `parameters`")
            if not isinstance(named, NamedArray | NamedTable) or not named.persistable:
                raise ValueError(f"{named!r} is no parameter: make it with `create_parameter`")
            rules[named.name] = rule
    return {variable: rules[variable.name] for variable in trainable if variable.name in rules}


def _name_of(taken: Any) -> Any:
    """The name in the Program of the stand-in for a Layer's Tensor."""
    data = taken._handle if getattr(taken, "_is_table", False) else taken._data
    return getattr(data.storage.external, "name", None)


class _Table:
    """A table of the Program, with the interface that an optimizer's sparse step needs."""

    _is_table = True

    def __init__(self, reference: TableReference) -> None:
        self._gradient, self._descend = reference.gradient, reference.descend
        self._load, self._store = reference.rows, reference.store


class _Step:
    """Appends the optimizer's update of one parameter."""

    def __init__(
        self, optimizer: Any, program: Program, parameter: Variable, rate: Scalar, totals: Any
    ) -> None:
        self._optimizer, self._program = optimizer, program
        self._parameter, self._rate, self._totals = parameter, rate, totals

    def _values(self) -> Array:
        storage = input_named(context_of(self._program), self._parameter).storage
        return Array(storage, View.whole(self._parameter.shape))

    def gradient(self, of_versions: Sequence[Variable | None]) -> Any:
        """The parameter's gradient, or None for a table. Either counts towards a global norm."""
        shares = [each for each in of_versions if each is not None]
        emit = functools.partial(context_of(self._program).emit, elementwise.add)
        gradient: Any = None
        if not self._parameter.table:
            gradient = (
                Array.new(functools.reduce(emit, shares))
                if shares
                else np.zeros_like(self._values())
            )
        if self._optimizer._clips_globally():
            counted = find_table(self._parameter).gradient()[1] if gradient is None else gradient
            self._optimizer._add_to_norm(counted, self._totals)
        return gradient

    def dense(self, gradient: Any) -> None:
        values, state = self._values(), self._state(self._parameter.shape, self._parameter.dtype)
        following, new_state = self._optimizer._clipped_update(
            values, gradient, state, self._rate, self._totals
        )
        for old, new in zip((values, *state), (following, *new_state), strict=True):
            old[...] = new

    def sparse(self, step: SparseStep) -> None:
        table = find_table(self._parameter)
        state = [
            _Table(find_table(each)) if isinstance(each, NamedTable) else each
            for each in self._state((0, table.width), table.dtype)
        ]
        step(self._optimizer, _Table(table), state, self._rate, self._totals)
        table.clear_gradient()

    def _state(self, shape: Any, dtype: Any) -> tuple[Any, ...]:
        """Adds the optimizer's state as persistable variables that the startup Program sets."""
        with no_staging():
            first = self._optimizer._initial_state(np.zeros(shape, dtype))
        return tuple(map(self._persistable, first))

    def _persistable(self, first: Any) -> Any:
        """Adds one array or table of optimizer state, with `first` as its initial value."""
        program, stem = self._program, f"{self._parameter.name}.state"
        builders = [context_of(each).builder for each in (program, context_of(program).startup)]
        names = (f"{stem}_{number}" for number in itertools.count())
        name = next(x for x in names if not any(builder.is_taken(x) for builder in builders))
        if self._parameter.table and first.ndim:
            made = add_parameter(
                program, first.shape, first.dtype, name, None, VarType.SELECTED_ROWS
            )
        else:
            made = add_parameter(program, first.shape, first.dtype, name, first, VarType.LOD_TENSOR)
        program.global_block().defined[name].trainable = False
        return made
