"""Reverse-mode differentiation: the sweep back over ops, branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tostatic.kernels.index import Index, Shape, symbols_in
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import BOOL, Block, Operation, Type, Variable
from tostatic.runtime.ops import elementwise, structure

from . import elementwise_rules, host_rules
from .activity import Dependence, NoGradientError
from .cotangents import Sweep
from .custom_rules import reverse_custom
from .emitter import Emitter, Term
from .linearity import is_linear_op
from .lists import count_uses, is_move, partly_used_lists
from .recomputation import reverse_recomputed, take_segment
from .residuals import InBranch, InLoop, InScope
from .rule_table import RULES, rule_key
from .used_flags import (
    ABSENT,
    CarriedFlags,
    Presence,
    always_present,
    always_runs,
    always_used,
    as_flag,
    either,
)

_KEEPING_ZEROS = {("reduce", "add"), ("scan", "add"), ("scatter", None), ("scatter", "add")}
_HOLOMORPHIC = {
    *((name, None) for name in ("matmul", "solve", "det", "sparse_product")),
    *((name, "multiply") for name in ("reduce", "scan")),
}
"""The ops, other than linear and elementwise ones, whose rules hold for complex numbers."""


class Cotangent(NamedTuple):
    """The gradient of a source, and the flags that say on which paths it has one."""

    value: Variable
    """The gradient, which holds zeros in a run in which it is absent."""
    presence: Presence


def open_blocks(builder: Builder) -> list[Block]:
    """The blocks whose ops are in scope where the builder stands, outermost first."""
    return builder._blocks


def gradients(
    builder: Builder, seeds: Mapping[Variable, Variable | None], sources: Collection[Variable]
) -> dict[Variable, Variable]:
    """Like `cotangents`, for a caller that takes an absent gradient for zeros."""
    return {source: x.value for source, x in cotangents(builder, seeds, sources).items()}


def cotangents(
    builder: Builder, seeds: Mapping[Variable, Variable | None], sources: Collection[Variable]
) -> dict[Variable, Cotangent]:
    """Append the ops that take the cotangents of `seeds` (None: ones) back to `sources`.

    A source that nothing reaches is left out. Branches and loops on the way are changed in place,
    to save what their reversal needs.
    """
    blocks = open_blocks(builder)
    ops = [op for block in blocks for op in block.ops]
    emit, active = Emitter(builder), Dependence(ops, sources).active(seeds)
    lists = partly_used_lists(ops, active)
    certain = always_used(ops, seeds, sources, lists)
    sweep = Sweep(InScope(emit, blocks), active, lists)
    for result, seed in seeds.items():
        sweep.receive(result, emit.full(1, result.type) if seed is None else seed, None)
    found = reverse_to_sources(sweep, ops, sources)
    builder.block.ops += emit.ops
    return {x: each._replace(presence=None) if x in certain else each for x, each in found.items()}


def reverse_to_sources(
    sweep: Sweep, ops: Sequence[Operation], sources: Collection[Variable]
) -> dict[Variable, Cotangent]:
    """Sweeps back through `ops`, and returns the cotangent of each source that it reaches."""
    found: dict[Variable, Cotangent] = {}

    def collect(variables: Iterable[Variable]) -> None:
        for source in filter(sweep.has, variables):
            found[source] = Cotangent(sweep.exact(source), sweep.presence.pop(source))
            del sweep.found[source]

    end = len(ops)
    for position in reversed(range(len(ops))):
        if made := [output for output in ops[position].outputs if output in sources]:
            reverse_ops(sweep, ops[position + 1 : end])
            collect(made)
            end = position + 1
    reverse_ops(sweep, ops[:end])
    collect(sources)
    return found


def obstacle(op: Operation) -> NoGradientError | None:
    """The error to raise if no gradient can pass back through an op without blocks, or None."""
    if elementwise_rules.partials(op):
        return None
    name, function = " of ".join(filter(None, rule_key(op))), op.attributes.get("function")
    if op.primitive is structure.host and function is not None:
        name = function.name
        if function.gradient or (name in host_rules.REVERSE and not function.written):
            return None
    elif rule_key(op) in RULES:
        is_real = all(variable.dtype.kind != "c" for variable in (*op.inputs, *op.outputs))
        if is_real or is_linear_op(op) or rule_key(op) in _HOLOMORPHIC:
            return None
    on_what = " on complex numbers" * (op.type in elementwise_rules.RULES or rule_key(op) in RULES)
    return NoGradientError(
        f"`{name}` has no gradient{on_what}",
        "write it with other array functions, give it a rule with `tostatic.custom_vjp`, or pass "
        "its input through `tostatic.stop_gradient`",
        op.location,
    )


def reverse_ops(sweep: Sweep, ops: Sequence[Operation]) -> None:
    """Emits the reverse rules of `ops`, from the last to the first."""
    # A copy, since saving values adds ops to the block.
    pending = [*ops]
    while pending:
        op = pending.pop()
        presences = {sweep.presence_of(output) for output in op.outputs if sweep.has(output)}
        if not presences:
            continue
        presence = either(*presences)
        sweep.residuals.reversing(op)
        sweep.emit.builder.location = op.location
        # A rule that could turn a cotangent of zeros into NaN is skipped where that is absent.
        has_paths = op.blocks and not op.custom_gradient
        if op.checkpoints:
            _reverse_checkpoint(sweep, take_segment(sweep, op, pending))
        elif presence is not None and (len(presences) == 1 if has_paths else not _keeps_zeros(op)):
            guarded = [op]
            while pending and all(
                sweep.presence_of(x) in (presence, ABSENT) for x in pending[-1].outputs
            ):
                guarded.append(pending.pop())
            _reverse_if_present(sweep, guarded[::-1], presence)
        elif op.custom_gradient:
            reverse_custom(sweep, op)
        elif op.primitive is structure.cond:
            _reverse_cond(sweep, op)
        elif op.primitive is structure.while_loop:
            _reverse_while(sweep, op)
        else:
            _reverse_plain(sweep, op, presence)


def _keeps_zeros(op: Operation) -> bool:
    """Whether an op's rule turns zeros into zeros, whatever the forward values were."""
    if partials := elementwise_rules.partials(op):
        return op.type == "where" or not any(map(elementwise_rules.needs, filter(None, partials)))
    return is_move(op) or rule_key(op) in _KEEPING_ZEROS


def _reverse_plain(sweep: Sweep, op: Operation, presence: Presence) -> None:
    before = {x: sweep.found.get(x) for x in op.inputs}
    if error := obstacle(op):
        raise error
    if op.primitive is structure.host:
        _reverse_host(sweep, op)
    elif elementwise_rules.partials(op):
        _reverse_elementwise(sweep, op)
    else:
        RULES[rule_key(op)](sweep, op)
    reached = [x for x, earlier in before.items() if sweep.found.get(x) is not earlier]
    if is_move(op) and any(x in sweep.counters for x in (*op.inputs, *op.outputs)):
        count_uses(sweep, op, reached, presence)
    else:
        for operand in reached:
            sweep.mark(operand, presence)


def _reverse_elementwise(sweep: Sweep, op: Operation) -> None:
    emit, g = sweep.emit, sweep.exact(op.outputs[0])
    forward = {"out": op.outputs[0], **dict(zip("xyz", op.inputs, strict=False))}
    for operand, partial in zip(op.inputs, elementwise_rules.partials(op), strict=True):
        if partial is not None and operand in sweep.active:
            names = elementwise_rules.needs(partial)
            values = (sweep.residuals.value(forward[name]) for name in names)
            share = partial(*(Term(emit, each) for each in (g, *values))).variable
            share = share if operand.shape else emit.sum(share)
            sweep.add(operand, emit.cast(share, operand.dtype))


def _reverse_host(sweep: Sweep, op: Operation) -> None:
    cotangents = [sweep.exact(x) if x in sweep.found else None for x in op.outputs]
    function, residuals = op.attributes["function"], sweep.residuals
    if function.gradient:
        shares = function.gradient(sweep.emit, cotangents, [*map(residuals.value, op.inputs)])
    else:
        shares = host_rules.REVERSE[function.name](sweep.emit, op, cotangents, sweep.forward)
    for operand, share in zip(op.inputs, shares, strict=True):
        if share is not None:
            sweep.add(operand, share)


def _with_counters(sweep: Sweep, variables: Iterable[Variable]) -> list[Variable]:
    """The active `variables` in a fixed order, then the counters of the lists among them."""
    active = sorted(sweep.active.intersection(variables), key=lambda variable: variable.order)
    return active + [sweep.counters[x] for x in active if x in sweep.counters]


def _active_from_outside(sweep: Sweep, op: Operation) -> list[Variable]:
    return _with_counters(sweep, set().union(*(block.free_variables() for block in op.blocks)))


def _reverse_if_present(sweep: Sweep, ops: Sequence[Operation], presence: Presence) -> None:
    """Reverses ops under a branch that skips them in a run that did not use their results."""
    defined = {x for op in ops for x in op.outputs}
    outer = _with_counters(sweep, set().union(*(op.uses() for op in ops)) - defined)
    present = sweep.nested(
        sweep.residuals, sweep.emit.fork(), outer + _with_counters(sweep, defined)
    )
    absent = sweep.nested(sweep.residuals, sweep.emit.fork(), outer)
    present.presence.update(dict.fromkeys(filter(sweep.has, defined)))
    reverse_ops(present, ops)
    _join(sweep, presence, (present, absent), outer)


def _reverse_checkpoint(sweep: Sweep, ops: Sequence[Operation]) -> None:
    """Repeats and reverses ops in a block of their own, which no pass merges with the first run."""
    sweep.residuals.reversing(ops[0])
    defined = {x for op in ops for x in op.outputs}
    outer = _with_counters(sweep, set().union(*(op.uses() for op in ops)) - defined)
    inner = sweep.nested(sweep.residuals, sweep.emit.fork(), [*outer, *defined])
    reverse_recomputed(inner, ops, reverse_ops)
    _join(sweep, None, (inner, sweep.nested(sweep.residuals, sweep.emit.fork(), outer)), outer)
    sweep.emit.ops[-1].is_barrier = True


def _reverse_cond(sweep: Sweep, op: Operation) -> None:
    """Emits the reverse branch, which accumulates into the cotangents of the outer Variables."""
    outer, condition = _active_from_outside(sweep, op), sweep.residuals.value(op.inputs[0])
    sides = []
    for block in op.blocks:
        residuals = InBranch(sweep.residuals, op, block)
        inner = sweep.nested(residuals, residuals.emit, outer)
        for result, output in zip(block.results, op.outputs, strict=True):
            if sweep.has(output):
                uses = sweep.uses(output) if output in sweep.counters else None
                inner.receive(result, sweep.found[output], sweep.presence_of(output), uses)
        reverse_ops(inner, block.ops)
        sides.append(inner)
    sweep.emit.builder.location = op.location
    _join(sweep, frozenset([condition]), sides, outer)
    sweep.emit.ops[-1].is_barrier = op.is_barrier


def _join(sweep: Sweep, when: Presence, sides: Sequence[Sweep], outer: list[Variable]) -> None:
    """Append the branch that runs the first of two sweeps `when` a flag is true."""
    emit, condition = sweep.emit, as_flag(sweep.emit, when)
    otherwise = functools.cache(lambda: frozenset([emit(elementwise.logical_not, condition)]))
    changed = [x for x in outer if any(y.found.get(x) is not sweep.found.get(x) for y in sides)]
    incoming = [[side.padded(x) for side in sides] for x in changed]
    local = {x for side in sides for op in side.emit.ops for x in op.outputs}
    outputs: list[Variable] = []
    results: list[list[Variable]] = [[], []]
    for variable, pair in zip(changed, incoming, strict=True):
        shape = tuple(
            size if size == other and local.isdisjoint(symbols_in([size])) else None
            for size, other in zip(pair[0].shape, pair[1].shape, strict=True)
        )
        outputs += _declare(emit.builder, variable, shape)
        sweep.found[variable] = outputs[-1]
        for side, flat, cotangent in zip(sides, results, pair, strict=True):
            flat += _flatten(side.emit, cotangent, shape)

    merged: dict[tuple[Presence, Presence], Presence] = {}
    for variable in outer:
        first, second = key = (sides[0].presence_of(variable), sides[1].presence_of(variable))
        if key in merged:
            pass
        elif first == second:
            merged[key] = first
        elif first is None and local.isdisjoint(second or ()):
            merged[key] = either(when, second)
        elif second is None and local.isdisjoint(first or ()):
            merged[key] = either(otherwise(), first)
        else:
            outputs.append(emit.builder.variable(Type(BOOL), "present"))
            merged[key] = frozenset(outputs[-1:])
            for side, flat, own in zip(sides, results, key, strict=True):
                flat.append(as_flag(side.emit, own))
        sweep.presence[variable] = merged[key]
    blocks = [Block([], side.emit.ops, flat) for side, flat in zip(sides, results, strict=True)]
    emit.append(structure.cond, [condition], outputs, blocks)


def _reverse_while(sweep: Sweep, op: Operation) -> None:
    """Emits the reverse loop, which carries the cotangents of carried and free Variables."""
    (body,), emit = op.blocks, sweep.emit
    outer = _active_from_outside(sweep, op)
    every_slot = zip(op.inputs[1:], body.parameters[1:], body.results[1:], op.outputs, strict=True)
    slots = [slot for slot in every_slot if slot[1] in sweep.active]
    certain = [x for x in op.outputs if sweep.presence_of(x) is None]
    invariant, _ = always_present(op, certain, sweep.counters)
    residuals = InLoop(sweep.residuals, op)
    inner = sweep.nested(residuals, residuals.emit, ())

    entering = {variable: sweep.padded(variable) for variable in outer}
    shapes: dict[Variable, tuple[Index | None, ...]] = {x: entering[x].shape for x in outer}
    for _, parameter, _, output in slots:
        entering[parameter] = sweep.padded(output)
        shapes[parameter] = tuple(
            residuals.indices((size,))[0] if residuals.is_outer(size) else None
            for size in parameter.shape
        )
        if counter := sweep.counters.get(parameter):
            entering[counter], shapes[counter] = sweep.uses(output), shapes[parameter]
    parameters = {x: _declare(emit.builder, x, shape) for x, shape in shapes.items()}
    outputs = {x: _declare(emit.builder, x, shape) for x, shape in shapes.items()}

    def uses(carried: Mapping[Variable, list[Variable]], parameter: Variable) -> Variable | None:
        return carried[sweep.counters[parameter]][-1] if parameter in sweep.counters else None

    flags = CarriedFlags(emit, inner.emit, None if always_runs(op) else residuals.count)
    inner.found = {variable: parameters[variable][-1] for variable in outer}
    inside = {x: None if x in invariant else flags.declare() for _, x, _, _ in slots}
    for _, parameter, result, _ in slots:
        presence = None if (flag := inside[parameter]) is None else frozenset([flag])
        inner.receive(result, parameters[parameter][-1], presence, uses(parameters, parameter))
    reverse_ops(inner, body.ops)

    after = {x: flags.accumulate(sweep.presence_of(x), inner.presence_of(x)) for x in outer}
    for _, parameter, _, output in slots:
        ends = sweep.presence_of(output), inner.presence_of(parameter)
        after[parameter] = None if (flag := inside[parameter]) is None else flags.carry(flag, *ends)

    results = _joined(_flatten(inner.emit, inner.padded(x), shapes[x]) for x in shapes)
    proceed = inner.emit.constant(True, BOOL)
    block = Block([residuals.counter, *_joined(parameters.values()), *flags.parameters])
    block.ops, block.results = inner.emit.ops, [proceed, *results, *flags.results]
    initial = _joined(_flatten(emit, entering[x], shapes[x]) for x in shapes)
    emit.builder.location = op.location
    inputs = [emit.constant(True, BOOL), *initial, *flags.initial]
    every_output = [*_joined(outputs.values()), *flags.outputs]
    emit.append(structure.while_loop, inputs, every_output, [block], count=residuals.count)
    sweep.found.update({variable: outputs[variable][-1] for variable in outer})
    sweep.presence.update({variable: after[variable] for variable in outer})
    for entry, parameter, _, _ in slots:
        sweep.receive(entry, outputs[parameter][-1], after[parameter], uses(outputs, parameter))


def _declare(names: Builder, of: Variable, shape: tuple[Index | None, ...]) -> list[Variable]:
    """A Variable for each size that is None, and then one for the cotangent."""
    sizes = {axis: names.size() for axis, size in enumerate(shape) if size is None}
    full: Shape = tuple(sizes[axis] if size is None else size for axis, size in enumerate(shape))
    return [*sizes.values(), names.variable(Type(of.dtype, full), f"{of.name}_grad")]


def _flatten(emit: Emitter, value: Variable, shape: tuple[Index | None, ...]) -> list[Variable]:
    """The values to pass for the Variables of `_declare`: the varying sizes, then `value`."""
    pairs = [*zip(value.shape, shape, strict=True)]
    sizes = [emit.index(own) for own, wanted in pairs if wanted is None]
    return [*sizes, emit.fit(value, tuple(own if x is None else x for own, x in pairs))]


def _joined(groups: Iterable[Sequence[Variable]]) -> list[Variable]:
    return [variable for group in groups for variable in group]
