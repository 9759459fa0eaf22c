"""The reverse sweep over ops, branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from tostatic.kernels.index import Index, Shape, symbols_in
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import BOOL, Block, Operation, Type, Variable
from tostatic.runtime.ops import structure

from . import elementwise_rules, linear_algebra, structure_rules
from .activity import Dependence, NoGradientError
from .cotangents import Sweep
from .emitter import Emitter, Term
from .recall import InBranch, InLoop, InScope


def open_blocks(builder: Builder) -> list[Block]:
    """The blocks whose ops are in scope where the builder stands, outermost first."""
    return builder._blocks


def gradients(
    builder: Builder, seeds: Mapping[Variable, Variable | None], sources: Collection[Variable]
) -> dict[Variable, Variable]:
    """Append the ops that take the cotangents of `seeds` (None: ones) back to `sources`.

    A source that nothing reaches is left out. Branches and loops on the way are changed in place,
    to save what their reversal needs.
    """
    blocks = open_blocks(builder)
    ops = [op for block in blocks for op in block.ops]
    emit = Emitter(builder)
    sweep = Sweep(InScope(emit, blocks), Dependence(ops, sources).active(seeds))
    for result, seed in seeds.items():
        sweep.add(result, emit.full(1, result.type) if seed is None else seed)
    found = reverse_to_sources(sweep, ops, sources)
    builder.block.ops += emit.ops
    return found


def reverse_to_sources(
    sweep: Sweep, ops: Sequence[Operation], sources: Collection[Variable]
) -> dict[Variable, Variable]:
    found: dict[Variable, Variable] = {}
    for op in reversed(ops):
        for output in op.outputs:
            if output in sources and output in sweep.found:
                found[output] = sweep.exact(output)
                del sweep.found[output]
        _reverse_ops(sweep, [op])
    return found | {source: sweep.exact(source) for source in sources if source in sweep.found}


def obstacle(op: Operation) -> NoGradientError | None:
    """Why no gradient can pass back through an op that has no blocks, if that is so."""
    if any(variable.dtype.kind == "c" for variable in (*op.inputs, *op.outputs)):
        return NoGradientError(
            "gradients do not pass through complex numbers",
            "compute the real and imaginary parts as separate arrays",
            op.location,
        )
    if op.type in elementwise_rules.RULES or _key(op) in structure_rules.RULES:
        return None
    name = " of ".join(filter(None, _key(op)))
    if op.primitive is structure.host:
        name = op.attributes["function"].name
        if name in linear_algebra.RULES or getattr(op.attributes["function"], "gradient", None):
            return None
    return NoGradientError(
        f"`{name}` has no gradient",
        "write it with other array functions, or `detach` its input",
        op.location,
    )


def _key(op: Operation) -> tuple[str, str | None]:
    return op.type, getattr(op.attributes.get("combine"), "name", None)


def _reverse_ops(sweep: Sweep, ops: Sequence[Operation]) -> None:
    # A copy, since saving values adds ops to the block.
    for op in [*reversed(ops)]:
        if not any(output in sweep.found for output in op.outputs):
            continue
        sweep.recall.reversing(op)
        if op.primitive is structure.cond:
            _reverse_cond(sweep, op)
        elif op.primitive is structure.while_loop:
            _reverse_while(sweep, op)
        elif error := obstacle(op):
            raise error
        elif op.primitive is structure.host:
            _reverse_host(sweep, op)
        elif op.type in elementwise_rules.RULES:
            _reverse_elementwise(sweep, op)
        else:
            structure_rules.RULES[_key(op)](sweep, op)


def _reverse_elementwise(sweep: Sweep, op: Operation) -> None:
    emit, g = sweep.emit, sweep.exact(op.outputs[0])
    forward = {"out": op.outputs[0], **dict(zip("xyz", op.inputs, strict=False))}
    for operand, partial in zip(op.inputs, elementwise_rules.RULES[op.type], strict=True):
        if partial is not None and operand in sweep.active:
            names = partial.__code__.co_varnames[1 : partial.__code__.co_argcount]
            values = (sweep.recall.value(forward[name]) for name in names)
            share = partial(*(Term(emit, each) for each in (g, *values))).variable
            share = share if operand.shape else emit.sum(share)
            sweep.add(operand, emit.cast(share, operand.dtype))


def _reverse_host(sweep: Sweep, op: Operation) -> None:
    cotangents = [sweep.exact(x) if x in sweep.found else None for x in op.outputs]
    inputs = [*map(sweep.recall.value, op.inputs)]
    own_rule = getattr(op.attributes["function"], "gradient", None)
    rule = own_rule or functools.partial(linear_algebra.reverse, op)
    shares = rule(sweep.emit, cotangents, inputs)
    for operand, share in zip(op.inputs, shares, strict=True):
        if share is not None:
            sweep.add(operand, share)


def _active_from_outside(sweep: Sweep, op: Operation) -> list[Variable]:
    free = set().union(*(block.free_variables() for block in op.blocks))
    return sorted(free & sweep.active, key=lambda variable: variable.order)


def _reverse_cond(sweep: Sweep, op: Operation) -> None:
    """What has reached the outer Variables goes through the branch, which adds to it in place."""
    outer, names = _active_from_outside(sweep, op), sweep.emit.names
    condition = sweep.recall.value(op.inputs[0])
    emitters, arrivals = [], []
    for block in op.blocks:
        inner = Sweep(InBranch(sweep.recall, op, block), sweep.active)
        inner.found = {x: sweep.found[x] for x in outer if x in sweep.found}
        for result, output in zip(block.results, op.outputs, strict=True):
            if output in sweep.found:
                inner.add(result, sweep.found[output])
        _reverse_ops(inner, block.ops)
        emitters.append(inner.emit)
        arrivals.append([*map(inner.padded, outer)])

    local = {x for emit in emitters for each in emit.ops for x in each.outputs}
    outputs: list[Variable] = []
    results: list[list[Variable]] = [[], []]
    for variable, first, second in zip(outer, *arrivals, strict=True):
        shape = tuple(
            size if size == other and local.isdisjoint(symbols_in([size])) else None
            for size, other in zip(first.shape, second.shape, strict=True)
        )
        outputs += _declare(names, variable, shape)
        sweep.found[variable] = outputs[-1]
        for emit, flat, arrival in zip(emitters, results, (first, second), strict=True):
            flat += _flatten(emit, arrival, shape)
    blocks = [Block([], emit.ops, flat) for emit, flat in zip(emitters, results, strict=True)]
    sweep.emit.location = op.location
    sweep.emit.append(structure.cond, [condition], outputs, blocks)


def _reverse_while(sweep: Sweep, op: Operation) -> None:
    """It carries the cotangents of what the loop carried, and of what that read from outside."""
    (body,), emit = op.blocks, sweep.emit
    outer = _active_from_outside(sweep, op)
    every_slot = zip(op.inputs[1:], body.parameters[1:], body.results[1:], op.outputs, strict=True)
    slots = [slot for slot in every_slot if slot[1] in sweep.active]
    recall = InLoop(sweep.recall, op)
    inner = Sweep(recall, sweep.active)

    entering = {variable: sweep.padded(variable) for variable in outer}
    shapes: dict[Variable, tuple[Index | None, ...]] = {x: entering[x].shape for x in outer}
    for _, parameter, _, output in slots:
        entering[parameter] = sweep.padded(output)
        shapes[parameter] = tuple(
            recall.indices((size,))[0] if recall.is_outer(size) else None
            for size in parameter.shape
        )
    parameters = {x: _declare(emit.names, x, shape) for x, shape in shapes.items()}
    outputs = {x: _declare(emit.names, x, shape) for x, shape in shapes.items()}

    inner.found = {variable: parameters[variable][-1] for variable in outer}
    for _, parameter, result, _ in slots:
        inner.add(result, parameters[parameter][-1])
    _reverse_ops(inner, body.ops)

    results = _joined(_flatten(inner.emit, inner.padded(x), shapes[x]) for x in shapes)
    proceed = inner.emit.constant(True, BOOL)
    block = Block([recall.counter, *_joined(parameters.values())], inner.emit.ops)
    block.results = [proceed, *results]
    initial = _joined(_flatten(emit, entering[x], shapes[x]) for x in shapes)
    emit.location = op.location
    inputs = [emit.constant(True, BOOL), *initial]
    emit.append(
        structure.while_loop, inputs, _joined(outputs.values()), [block], count=recall.count
    )
    sweep.found.update({variable: outputs[variable][-1] for variable in outer})
    for entry, parameter, _, _ in slots:
        sweep.add(entry, outputs[parameter][-1])


def _declare(names: Builder, of: Variable, shape: tuple[Index | None, ...]) -> list[Variable]:
    """A Variable for each size that is None, and then one for the cotangent."""
    sizes = {axis: names.size() for axis, size in enumerate(shape) if size is None}
    full: Shape = tuple(sizes[axis] if size is None else size for axis, size in enumerate(shape))
    return [*sizes.values(), names.variable(Type(of.dtype, full), f"{of.name}_grad")]


def _flatten(emit: Emitter, value: Variable, shape: tuple[Index | None, ...]) -> list[Variable]:
    """What travels in the Variables of `_declare`."""
    pairs = [*zip(value.shape, shape, strict=True)]
    sizes = [emit.index(own) for own, wanted in pairs if wanted is None]
    return [*sizes, emit.fit(value, tuple(own if x is None else x for own, x in pairs))]


def _joined(groups: Iterable[Sequence[Variable]]) -> list[Variable]:
    return [variable for group in groups for variable in group]
