"""`stop_gradient`, `custom_vjp` and `checkpoint`, which change how a function is differentiated."""

from __future__ import annotations

import contextlib
import inspect
import numbers
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from tostatic.runtime import gradients
from tostatic.runtime.base import trees
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.gradients import Emitter
from tostatic.runtime.gradients.copying import closure_of
from tostatic.runtime.gradients.custom_rules import attach_rule
from tostatic.runtime.gradients.recomputation import mark_checkpoint
from tostatic.runtime.ir.program import Block, Operation, Variable
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.differentiation import staged_or_none
from tostatic.translator.operators.protocols import python_type
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.paths import Variables, trace_path
from tostatic.translator.tracing.trace import Trace, current_trace

from .trees import Leaf, Structure, flatten


def stopped(value: Any) -> Any:
    """A copy of an array or Tensor through which no gradient flows. Numbers and text are kept."""
    kind = python_type(value) if active_context() else type(value)
    if not (hasattr(kind, "ndim") or issubclass(kind, Tensor | numbers.Number | str | bytes)):
        raise TypeError(f"`stop_gradient` cannot find the arrays in a {kind.__name__}")
    if active_context() is None:
        value = value.detach() if isinstance(value, Tensor) else value
        return value.copy() if hasattr(value, "ndim") else value
    if isinstance(value, int | float | complex) or staged_or_none(value) is None:
        return value
    variable, form = Leaf.of(value, "the argument of `stop_gradient`")
    return Leaf(current_trace().emit(elementwise.stop_gradient, variable), form).staged()


@contextlib.contextmanager
def _collecting(trace: Trace) -> Iterator[list[Operation]]:
    """A context that gives a list, which at its end has the ops that were traced in it."""
    blocks, ops = gradients.open_blocks(trace.builder), list[Operation]()
    depth, earlier = len(blocks), {*blocks[-1].ops}
    yield ops
    ops += [op for block in blocks[depth - 1 :] for op in block.ops if op not in earlier]


def call_checkpointed(*, function: Any, args: Any, kwargs: Any) -> Any:
    """Calls `function`, and marks its ops to be repeated by a reverse sweep."""
    trace = current_trace()
    trace.summaries.abandon()  # a copy of the ops would lack their marks
    with _collecting(trace) as ops:
        result = convert_call(function)(*args, **kwargs)
    mark_checkpoint(ops, trace.tick())
    return result


def positional_arguments(*, function: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
    """All the arguments of a call by position, with the defaults of those that are not given."""
    plain = inspect.unwrap(function)
    if not (kwargs or getattr(plain, "__defaults__", None)):
        return tuple(args)
    bound = inspect.signature(function).bind(*args, **kwargs)
    given = {*bound.arguments}
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"a `custom_vjp` function has no keyword-only arguments: {[*bound.kwargs]}")
    if active_context() is not None:
        for name in bound.arguments.keys() - given:
            bound.arguments[name] = current_trace().captures.fixed(bound.arguments[name], name)
    return bound.args


class CustomCall:
    """One traced call of a `custom_vjp` function.

    Its rule may call the function again, as a forward half usually does. Such a call needs the rule
    only for a derivative of the next order, so the nesting ends with the open differentiations.
    """

    def __init__(self, *, function: Any, args: Any, nondiff_argnums: Any) -> None:
        self._trace, self._function, self._args = current_trace(), function, args
        self._trace.summaries.abandon()  # its ops depend on which rules are being traced
        self._fixed = sorted(map(operator.index, nondiff_argnums))
        if self._fixed and self._fixed[-1] >= len(args):
            raise TypeError(
                f"nondiff_argnums has {self._fixed[-1]}, but there are {len(args)} arguments"
            )

    def needs_rule(self) -> bool:
        """Whether any gradient may be taken through this call."""
        trace, tape = self._trace, self._trace.tape
        # In a loop, a Tensor may come to depend on a weight that is first read further on.
        leaves = trees.flatten(self._args, (list, tuple, dict))
        is_carried = trace.loops and any(isinstance(leaf, Tensor) for leaf in leaves)
        is_taped = bool(tape.sources or is_carried or trace.is_by_hand)
        order = len(tape.differentiations) + is_taped
        return mode.recording and order > tape.open_rules.count(self._function)

    def run(self, *, forward: Any, backward: Any) -> Any:
        """Traces both halves of the rule. They take tuples, and their results are copies."""
        open_rules = self._trace.tape.open_rules
        open_rules.append(self._function)
        try:
            return self._run(forward, backward)
        finally:
            open_rules.pop()

    def _run(self, forward: Any, backward: Any) -> Any:
        trace, args = self._trace, [*self._args]
        varied = [k for k in range(len(args)) if k not in self._fixed]
        values, structure = flatten(tuple(args[k] for k in varied))
        arguments = self._separated(values, "an argument")
        copies = (arguments[k].staged() if k in arguments else x for k, x in enumerate(values))
        for position, copy in zip(varied, structure.build(copies), strict=True):
            args[position] = copy
        block, start = trace.builder.block, len(trace.builder.block.ops)
        with _collecting(trace) as ops:
            value, residuals = convert_call(forward)(tuple(args))
            values, result_structure = flatten(value)
            results = self._separated(values, "the result")
        sources = [argument.variable for argument in arguments.values()]
        produced = [result.variable for result in results.values()]
        captured = self._captured(ops, sources, produced, block, start)

        def rule() -> list[Variable]:
            stand_ins = {k: Leaf(self._stand_in(x), form) for k, (x, form) in results.items()}
            leaves = (stand_ins[k].staged() if k in results else None for k in range(len(values)))
            given = (*(args[k] for k in self._fixed), residuals, result_structure.build(leaves))
            shares = _shares(structure, convert_call(backward)(given))
            found = [self._fitted(shares[k], x.variable) for k, x in arguments.items()]
            return [*(x.variable for x in stand_ins.values()), *found]

        block = self._rule_block(rule, [*produced, *sources])
        outputs = attach_rule(trace.builder, produced, sources, captured, block)
        for (place, result), output in zip(results.items(), outputs, strict=True):
            values[place] = Leaf(output, result.form).staged()
        return result_structure.build(values)

    def _separated(self, values: Sequence[Any], what: str) -> dict[int, Leaf]:
        """By position, a copy of each value that may have a gradient."""
        leaves = {
            place: Leaf.of(value, f"{what} of a `custom_vjp` function")
            for place, value in enumerate(values)
            if isinstance(value, Variant) or staged_or_none(value) is not None
        }
        return {
            place: Leaf(self._trace.tape.fresh(leaf.variable, passes=True), leaf.form)
            for place, leaf in leaves.items()
            if leaf.is_differentiable
        }

    def _captured(
        self,
        ops: list[Operation],
        sources: list[Variable],
        results: list[Variable],
        block: Block,
        start: int,
    ) -> list[Variable]:
        """The floats other than the arguments from which `ops` compute `results`."""
        behind = gradients.Dependence(ops, ()).before(results)
        free = closure_of(Block([], ops, []))
        # The caller's array may be written by the ops, so it is read ahead of them.
        emit = Emitter(self._trace.builder)
        captured = [
            x if x.home is None else emit(elementwise.copy, x)
            for x in free
            if x in behind and x not in sources
        ]
        block.ops[start:start] = emit.ops
        return captured

    def _stand_in(self, result: Variable) -> Variable:
        """A placeholder for the cotangent of `result`, which tracing cannot evaluate."""
        builder = self._trace.builder
        variable = builder.variable(result.type, "cotangent")
        builder.append(structure.empty, [], [variable], dtype=result.dtype, shape=result.shape)
        self._trace.evaluator.opaque.add(variable)
        return variable

    def _fitted(self, share: Any, argument: Variable) -> Variable:
        if share is not None:
            leaf = Leaf.of(share, "the result of a `custom_vjp` rule")
            return leaf.fitted(argument.type, "a cotangent from a `custom_vjp` rule")
        emit = Emitter(self._trace.builder)
        zeros = emit.zeros(argument.type)
        self._trace.builder.block.ops += emit.ops
        return zeros

    def _rule_block(self, rule: Any, models: list[Variable]) -> Block:
        """Traces the backward half. It runs later, so no `except` around this call can catch it."""
        trace = self._trace
        handlers, trace.unwinder.handlers = trace.unwinder.handlers, []
        try:
            path = trace_path(trace, rule, Variables())
        finally:
            trace.unwinder.handlers = handlers
        if path.changes:
            raise TranslationError(
                "the backward half of this `custom_vjp` rule changes an array or an object that it "
                "did not make",
                "change a copy, and return all that it computes",
            )
        with trace.builder.inside(path.block):
            path.block.results = [*map(self._stand_in, models)] if path.raised else path.value
        return path.block


def _shares(structure: Structure, returned: Any) -> list[Any]:
    """The cotangent of each leaf of the arguments, or None. None may stand for a whole argument."""
    count = len(structure.children)
    if not isinstance(returned, tuple | list) or len(returned) != count:
        raise TypeError(
            "the backward half of a `custom_vjp` rule must return a tuple with a cotangent for "
            f"each differentiable argument, of which there are {count}"
        )
    what = "the result of a `custom_vjp` rule"
    return [
        share
        for child, part in zip(structure.children, returned, strict=True)
        for share in ([None] * child.count if part is None else child.parts_of(part, what))
    ]
