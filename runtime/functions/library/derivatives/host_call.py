"""Presents a host op as the call that it came from, so that its rules can be NumPy code.

Such a rule is staged like the user's code, so it can itself be differentiated and saved.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tostatic.runtime import gradients
from tostatic.runtime.base import nests
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions import checks, layout
from tostatic.runtime.functions.library.operands import operand
from tostatic.runtime.gradients import Emitter, host_rules
from tostatic.runtime.ir.program import Operation, Program, Variable, variables_in
from tostatic.runtime.ops import elementwise
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.context import StagingContext, current_context
from tostatic.runtime.staging.values import Array, Scalar

Shares = list[tuple[Any, Any]]
"""Pairs of an array that was computed from a call's arguments, and its cotangent."""


class HostCall:
    """A host op's results and their cotangents, as staged arrays. An absent cotangent is None."""

    def __init__(
        self, op: Operation, cotangents: Sequence[Variable | None], read: host_rules.Read
    ) -> None:
        self._op, self._read = op, read
        self._outputs = _results_of(op)
        given = dict(zip(op.outputs, cotangents, strict=True))
        self.cotangents: list[Any] = [
            None if (g := given[x]) is None else self._arranged(k, g)
            for k, x in enumerate(self._outputs)
        ]

    def result(self, position: int) -> Any:
        return self._arranged(position, self._read(self._outputs[position]))

    def _arranged(self, position: int, variable: Variable) -> Array:
        orders = self._op.attributes["function"].orders
        return Array.new(_opaque_copy(variable), orders[position] if orders else None)

    def refuse_unless(self, condition: Any, cause: str, fix: str) -> None:
        """Raises a refusal at the call's line, in any run in which `condition` is false.

        It is not raised while tracing, since it may be that no run needs this gradient.
        """
        condition, context = checks.settled(condition), current_context()
        if condition is not True:
            error = functools.partial(TranslationError, cause, fix, self._op.location)
            holds = context.builder.constant(False) if condition is False else condition
            context.check(holds, Failure(TranslationError, error))


def _results_of(op: Operation) -> list[Variable]:
    """The outputs of a host op, without those that are the sizes of others."""
    sizes = variables_in([size for output in op.outputs for size in output.shape])
    return [output for output in op.outputs if output not in sizes]


@contextlib.contextmanager
def _staging(emit: Emitter) -> Iterator[None]:
    context = StagingContext(Program())
    context.builder = emit.builder
    with context.active():
        yield


def _opaque_copy(variable: Variable) -> Variable:
    """A copy that is not folded while tracing, even if the value follows from constants."""
    context = current_context()
    copy = context.emit(elementwise.copy, variable)
    context.evaluator.opaque.add(copy)
    return copy


def _rebuilt(nest: Any, values: Sequence[Any]) -> Any:
    """The staged value that a nest describes. An array may have one more axis, at its front."""
    if isinstance(nest, nests.Slot):
        value = values[nest.position]
        return value if value.ndim else Scalar(value.read(), nest.kind == "python")
    if isinstance(nest, nests.Applied):
        return _rebuilt(nest.template.body, [values[x.position] for x in nest.arguments])
    if isinstance(nest, nests.Transposed):
        array = _rebuilt(nest.base, values)
        extra = array.ndim - len(nest.axes)
        return layout.transposed(array, (*range(extra), *(axis + extra for axis in nest.axes)))
    if isinstance(nest, nests.Copy):
        return operand(_rebuilt(nest.source, values))
    if isinstance(nest, list | tuple):
        return [_rebuilt(item, values) for item in nest]
    return nests.compile_nest(nest)(())


def _arguments(op: Operation, inputs: Sequence[Variable]) -> tuple[list[Any], dict[str, Any]]:
    values = [*map(Array.new, inputs)]
    args, kwargs = op.attributes["function"].arguments
    return _rebuilt(args, values), {name: _rebuilt(x, values) for name, x in kwargs.items()}


def reverses(*names: str) -> Callable[[Callable[..., Shares]], Callable[..., Shares]]:
    """Registers a reverse rule, which takes a `HostCall` and then the call's own arguments."""

    def register(rule: Callable[..., Shares]) -> Callable[..., Shares]:
        host_rules.REVERSE.update(dict.fromkeys(names, functools.partial(_reverse, rule)))
        return rule

    return register


def _reverse(
    rule: Callable[..., Shares],
    outer: Emitter,
    op: Operation,
    cotangents: list[Variable | None],
    read: host_rules.Read,
) -> list[Variable | None]:
    """Runs a rule that is NumPy code as a rule of `host_rules.REVERSE`."""
    emit = outer.fork()
    with _staging(emit):
        inputs = [
            _opaque_copy(read(x)) if x.shape or x.dtype.kind != "i" else read(x) for x in op.inputs
        ]
        args, kwargs = _arguments(op, inputs)
        seeds = {}
        for array, share in rule(HostCall(op, cotangents, read), *args, **kwargs):
            value = emit(elementwise.copy, operand(array).read())
            seeds[value] = emit.fit(emit.cast(operand(share).read(), value.dtype), value.shape)
    # The arguments were put together from the inputs by ops that have rules of their own.
    found = gradients.gradients(emit.builder, seeds, [x for x in inputs if x.dtype.kind in "fc"])
    outer.ops.extend(emit.ops)
    return [found.get(each) for each in inputs]


def batches(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a batching rule, which gives the results for all the items, or None.

    It takes a list that says which positional arguments have the batch as an extra first axis, and
    then the call's own arguments.
    """

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        host_rules.BATCHED.update(dict.fromkeys(names, functools.partial(_batched, rule)))
        return rule

    return register


def _batched(
    rule: Callable[..., Any], emit: Emitter, op: Operation, stacks: Mapping[Variable, Variable]
) -> list[Variable] | None:
    """Runs a rule that is NumPy code as a rule of `host_rules.BATCHED`."""
    function = op.attributes["function"]
    if function.written or _results_of(op) != op.outputs:
        return None
    count = next(iter(stacks.values())).shape[0]
    with _staging(emit):
        args, kwargs = _arguments(
            op, [_opaque_copy(stacks[x]) if x in stacks else x for x in op.inputs]
        )
        plain, _ = _arguments(op, op.inputs)
        # An array in a list, or one that is given by name, is not counted.
        varying = [
            getattr(x, "ndim", 0) > getattr(y, "ndim", 0) for x, y in zip(args, plain, strict=True)
        ]
        if sum(varying) < len(stacks) or (results := rule(varying, *args, **kwargs)) is None:
            return None
        results = results if isinstance(results, tuple) else [results]
        orders = function.orders or [range(x.ndim) for x in op.outputs]
        stored = [
            layout.transposed(result, (0, *(axis + 1 for axis in order))).read()
            for result, order in zip(results, orders, strict=True)
        ]
    return [emit.fit(x, (count, *y.shape)) for x, y in zip(stored, op.outputs, strict=True)]


def zeros_for(cotangent: Any, like: Any) -> Any:
    """A cotangent, or zeros in the shape of `like` if it is absent."""
    return np.zeros_like(like) if cotangent is None else cotangent
