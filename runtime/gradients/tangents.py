"""Forward-mode differentiation: computes a tangent beside each active Variable.

It has no table of rules. An elementwise op's Jacobian is diagonal, so its reverse rule serves as it
is. A linear op is applied to the tangents. For any other op, the reverse rule is transposed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import Block, Operation, Variable
from tostatic.runtime.ops import elementwise, structure

from . import elementwise_rules
from .activity import Dependence, NoGradientError
from .cotangents import Sweep
from .custom_rules import has_linear_rule
from .emitter import Emitter, Term
from .linearity import is_linear_op
from .residuals import InScope
from .reversal import gradients, obstacle, open_blocks, reverse_ops


def push_forward(
    builder: Builder, seeds: Mapping[Variable, Variable], results: Sequence[Variable]
) -> dict[Variable, Variable]:
    """Adds the ops that take the tangents in `seeds` forward to `results`.

    The ops go in among those of the open blocks, and branches and loops are extended in place, so
    nothing is saved or computed twice. A result that no seed reaches is left out.
    """
    blocks = open_blocks(builder)
    active = Dependence([op for block in blocks for op in block.ops], seeds).active(results)
    sweep = _ForwardSweep(builder, active, seeds)
    for block in blocks:
        sweep.extend(block)
    return {result: sweep.found[result] for result in results if result in sweep.found}


class _ForwardSweep:
    """A forward sweep, with the tangent found so far for each active Variable."""

    def __init__(
        self, names: Builder, active: set[Variable], seeds: Mapping[Variable, Variable]
    ) -> None:
        self.names, self.active, self.found = names, active, dict(seeds)

    def extend(self, block: Block) -> None:
        ops: list[Operation] = []
        for op in block.ops:
            if all(x not in self.active or x in self.found for x in op.outputs):
                ops.append(op)
                continue
            emit = Emitter(self.names, op.location)
            self._differentiate(emit, op)
            for added in emit.ops:
                added.checkpoints = op.checkpoints
            ops += emit.ops
        block.ops[:] = ops

    def _differentiate(self, emit: Emitter, op: Operation) -> None:
        """Emits an op, together with those for its tangents."""
        if op.primitive is structure.while_loop:
            self._loop(emit, op)
        elif op.is_branch:
            self._branch(emit, op)
        elif error := (_refusal_of_rule(op) if op.blocks else obstacle(op)):
            raise error
        elif elementwise_rules.is_diagonal(op):
            emit.ops.append(op)
            self._elementwise(emit, op)
        elif is_linear_op(op):
            emit.ops.append(op)
            operands = [self._tangent(emit, x) if x.dtype.kind in "fc" else x for x in op.inputs]
            tangent = self._declare(op.outputs[0], None)
            emit.append(op.primitive, operands, [tangent], **op.attributes)
        else:
            self._transposed(emit, op)

    def _tangent(self, emit: Emitter, variable: Variable) -> Variable:
        if variable in self.found:
            return self.found[variable]
        is_unspecified = made_by(variable, structure.empty)
        return emit.empty(variable.type) if is_unspecified else emit.zeros(variable.type)

    def _declare(self, variable: Variable, producer: Operation | None) -> Variable:
        tangent = self.found[variable] = self.names.variable(variable.type, "tangent")
        tangent.producer, tangent.holds_items = producer, variable.holds_items
        return tangent

    def _extend_results(self, block: Block, op: Operation, results: Sequence[Variable]) -> None:
        self.extend(block)
        emit = Emitter(self.names, op.location)
        block.results += [self._tangent(emit, result) for result in results]
        block.ops += emit.ops

    def _branch(self, emit: Emitter, op: Operation) -> None:
        kept = [k for k, output in enumerate(op.outputs) if output in self.active]
        for block in op.blocks:
            self._extend_results(block, op, [block.results[k] for k in kept])
        op.outputs += [self._declare(op.outputs[k], op) for k in kept]
        emit.ops.append(op)

    def _loop(self, emit: Emitter, op: Operation) -> None:
        (body,) = op.blocks
        kept = [k for k, parameter in enumerate(body.parameters) if parameter in self.active]
        op.inputs += [self._tangent(emit, op.inputs[k]) for k in kept]
        body.parameters += [self._declare(body.parameters[k], None) for k in kept]
        self._extend_results(body, op, [body.results[k] for k in kept])
        op.outputs += [self._declare(op.outputs[k - 1], op) for k in kept]
        emit.ops.append(op)

    def _elementwise(self, emit: Emitter, op: Operation) -> None:
        (output,) = op.outputs
        values = {"out": output, **dict(zip("xyz", op.inputs, strict=False))}
        shares = []
        for operand, partial in zip(op.inputs, elementwise_rules.partials(op), strict=True):
            if partial is not None and operand in self.found:
                tangent = emit.cast(self.found[operand], output.dtype)
                needed = (values[name] for name in elementwise_rules.needs(partial))
                shares.append(partial(*(Term(emit, each) for each in (tangent, *needed))))
        self.found[output] = emit.fit(sum(shares[1:], shares[0]).variable, output.shape)

    def _transposed(self, emit: Emitter, op: Operation) -> None:
        """Differentiates an op's reverse rule, which is linear, with respect to its cotangents."""
        operands = sorted(filter(self.found.__contains__, op.uses()), key=lambda x: x.order)
        outputs = [x for x in op.outputs if x in self.active]
        forward, scratch = Block([], [op]), emit.fork()
        active = Dependence([op], operands).active(outputs)
        sweep = Sweep(InScope(scratch, [forward]), active, ())
        # Any value would do, except zero, which the rules treat as unused.
        cotangents = {x: scratch(elementwise.copy, scratch.full(1, x.type)) for x in outputs}
        for output, cotangent in cotangents.items():
            sweep.receive(output, cotangent, None)
        reverse_ops(sweep, [op])
        seeds = {
            scratch(elementwise.copy, sweep.exact(x)): self.found[x]
            for x in filter(sweep.has, operands)
        }
        found = gradients(scratch.builder, seeds, cotangents.values())
        for output, cotangent in cotangents.items():
            self.found[output] = found.get(cotangent) or scratch.zeros(output.type)
        needed = {self.found[x] for x in outputs}
        emit.ops.extend([*forward.ops, *_pruned(scratch.ops, needed, {*cotangents.values()})])


def _pruned(
    ops: Sequence[Operation], needed: set[Variable], arbitrary: set[Variable]
) -> list[Operation]:
    """The ops that compute `needed`, and the checks that do not depend on `arbitrary` values."""
    for op in ops:
        if not arbitrary.isdisjoint(op.uses()):
            arbitrary.update(op.outputs)
    kept = []
    for op in reversed(ops):
        is_check = op.primitive is structure.check and arbitrary.isdisjoint(op.uses())
        if is_check or not needed.isdisjoint(op.outputs):
            kept.append(op)
            needed |= op.uses()
    return kept[::-1]


def _refusal_of_rule(op: Operation) -> NoGradientError | None:
    """The error to raise if the user's reverse rule has no transpose, or None."""
    if has_linear_rule(op):
        return None
    return NoGradientError(
        "`jvp` cannot pass through this `custom_vjp` function, since its rule is not plainly "
        "linear in the cotangent",
        "use `vjp`, `grad` or `jacobian`, which run the rule as it is",
        op.location,
    )
