"""The trace-time implementation of `grad` and `value_and_grad`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime import functions, gradients
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import is_python_tuple
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.staging.values import Array, Rows, Scalar, Staged
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing import abstract_values, places, records
from tostatic.translator.tracing.markers import UNDEFINED, Variant
from tostatic.translator.tracing.trace import current_trace

from .calls import convert_call
from .protocols import python_type


def is_tracing() -> bool:
    return active_context() is not None


def one_option_at_a_time(function: Callable[[Any], Any], *, value: Any) -> Any:
    """Call `function(value)`. Tracing does so once for each type that `value` may have."""
    return function(value)


def require_floats(value: Any) -> Any:
    staged = staged_or_none(value)
    if staged is None or staged.dtype.kind != "f":
        raise TypeError(f"a gradient is taken with respect to floats, not {_kind_of(value)}")
    return value


class Differentiation:
    """One call of a function that `grad` has made.

    `trees` are the arguments to differentiate by, in containers that nothing else refers to.
    """

    def __init__(self, *, trees: list[Any]) -> None:
        self._trace, self._trees = current_trace(), trees
        self._watched: list[Variable] = []

    def begin(self) -> Any:
        """Start recording, and return the copies of the arguments to differentiate by."""
        tape = self._trace.tape

        def watch(leaf: Any) -> Any:
            self._watched.append(tape.fresh(_variable(leaf), passes=True))
            return _like(leaf, self._watched[-1])

        copies = _map(watch, self._trees)
        tape.is_live = True
        tape.differentiations.append(self._watched)
        return copies

    def end(self) -> None:
        self._trace.tape.differentiations.pop()

    def gradients(self, value: Any) -> Any:
        """Return the gradients of `value`, structured like the arguments."""
        trace, tape, staged = self._trace, self._trace.tape, staged_or_none(value)
        if staged is None or staged.ndim or staged.dtype.kind == "c":
            raise TypeError(
                "a gradient is taken of a function that returns one real number, "
                f"not {_kind_of(value)}"
            )
        found = gradients.gradients(trace.builder, {staged.read(): None}, self._watched)
        trace.evaluator.forget()
        emit = gradients.Emitter(trace.builder)
        totals = [found.get(source) or emit.zeros(source.type) for source in self._watched]
        trace.builder.block.ops += emit.ops
        # Only a Tensor can take a gradient on to the weights that it was computed from.
        tracked = tape.tracked() if mode.recording else ()
        remaining = iter(totals)

        def gradient(leaf: Any) -> Any:
            total = next(remaining)
            if total in tracked and not isinstance(leaf, Rows):
                total = tape.fresh(total, passes=True)
                tape.droppable.add(total)
                return Tensor._wrap(Array.new(total))
            return _like(leaf, total if mode.recording else tape.fresh(total, passes=False))

        return _map(gradient, self._trees)

    def result(self, *, value: Any) -> Any:
        """Return the function's result, with its gradient stopped under `no_grad`."""
        return value if mode.recording else self._trace.tape.stopped(value)


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Map `function` over the leaves of a tree, which may be columns of a staged list."""
    trace = current_trace()
    if tree is None or tree is UNDEFINED:
        return tree
    if isinstance(tree, Variant):
        return Variant(tree.tag, {k: _map(function, x) for k, x in tree.options.items()})
    if isinstance(tree, Rows):
        row = records.abstract_item(tree)
        if any(map(abstract_values.box_recipe, abstract_values.walk(row))):
            raise TranslationError(
                "a gradient cannot be taken with respect to a list that grew by arrays of "
                "different shapes",
                "pad the items to one shape",
            )
        # The columns that hold no floats say which type each item has.
        columns = [function(x) if x.array.dtype.kind == "f" else x.array for x in tree.columns]
        return records.from_columns(row, columns)
    if isinstance(tree, dict):
        return trace.new(type(tree)({key: _map(function, item) for key, item in tree.items()}))
    if isinstance(tree, list):
        return trace.new([_map(function, item) for item in tree])
    if is_python_tuple(tree):
        return tuple.__new__(type(tree), [_map(function, item) for item in tree])
    if dataclasses.is_dataclass(tree):
        names = [field.name for field in dataclasses.fields(tree)]
        fields = {name: _map(function, places.own_attribute(tree, name)) for name in names}
        made = convert_call(type(tree))(**fields)
        # `__post_init__` may derive other attributes, but the fields must keep these values.
        for name, field in fields.items():
            places.set_own_attribute(made, name, field)
        return made
    return function(tree)


def staged_or_none(value: Any) -> Staged | None:
    """The staged data of an array, a Tensor or a number, and None for any other value."""
    if isinstance(value, Tensor):
        value = current_trace().tape.canonical(value)._data
    if isinstance(value, int | float | complex | np.generic):
        return functions.as_array(value)
    return value if isinstance(value, Staged) else None


def _variable(leaf: Any) -> Variable:
    staged = leaf.array if isinstance(leaf, Rows) else staged_or_none(leaf)
    if staged is None:
        raise TranslationError(
            f"a gradient cannot be taken with respect to this {python_type(leaf).__name__}, "
            "whose structure depends on the data",
            "give it the same keys on every path, or put its values in an array",
        )
    return staged.read()


def _like(model: Any, variable: Variable) -> Any:
    if isinstance(model, Tensor):
        return Tensor._wrap(Array.new(variable))
    if isinstance(model, Array | Rows):
        return Array.new(variable)
    return Scalar(variable, model.weak if isinstance(model, Scalar) else type(model) is float)


def _kind_of(value: Any) -> str:
    staged = staged_or_none(value)
    return f"a {python_type(value).__name__}" if staged is None else str(staged.read().type)
