"""Queries on the statements of a kernel, and copying them with substitutions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tostatic.kernels.index import (
    Atom,
    Compound,
    Index,
    Symbol,
    atoms,
    floor_divide,
    maximum,
    minimum,
    product,
    substitute,
    symbols_in,
    terms,
)
from tostatic.kernels.ir import (
    Apply,
    Assign,
    Axis,
    Buffer,
    If,
    IndexValue,
    Let,
    Load,
    Local,
    Loop,
    Operand,
    Reduction,
    Statement,
    Store,
    Value,
    walk,
)

INT64 = np.dtype(np.int64)


def new_axis(extent: Index) -> Axis:
    return Axis(Local("i", INT64, 0, extent - 1), extent)


def points(loop: Loop) -> Index:
    return product(axis.extent for axis in loop.axes)


def has_loops(statements: Sequence[Statement]) -> bool:
    return any(isinstance(statement, Loop) for statement in walk(statements))


def access_of(statement: Statement) -> Load | Store | None:
    if isinstance(statement, Let) and isinstance(statement.value, Load):
        return statement.value
    return statement if isinstance(statement, Store) else None


def indices_of(statement: Statement) -> list[Index]:
    """Like `operands_of`, this leaves out nested statements."""
    if access := access_of(statement):
        return [access.offset]
    if isinstance(statement, Let) and isinstance(statement.value, IndexValue):
        return [statement.value.index]
    if isinstance(statement, Loop):
        sizes = [size for buffer in statement.private for size in buffer.shape]
        return [axis.extent for axis in statement.axes] + sizes
    return []


def quotients_in(statements: Sequence[Statement]) -> list[Compound]:
    pending = list({index for statement in walk(statements) for index in indices_of(statement)})
    found: set[Compound] = set()
    while pending:
        for atom in atoms(pending.pop()):
            if isinstance(atom, Compound) and atom not in found:
                found.add(atom)
                pending += atom.left, atom.right
    return sorted((x for x in found if x.kind == "floor_divide"), key=lambda atom: atom.order)


def operands_of(statement: Statement) -> list[Local]:
    found: Sequence[Value] = ()
    if isinstance(statement, Let) and isinstance(statement.value, Apply):
        found = statement.value.operands
    elif isinstance(statement, Let | Store):
        found = [statement.value]
    elif isinstance(statement, Assign):
        found = [statement.target, statement.value]
    elif isinstance(statement, If):
        found = [statement.condition]
    elif isinstance(statement, Loop):
        found = [reduction.value for reduction in statement.reductions]
    return [operand for operand in found if isinstance(operand, Local)]


def _uses_of(statement: Statement) -> Iterator[Local]:
    yield from operands_of(statement)
    for symbol in sorted(symbols_in(indices_of(statement)), key=lambda symbol: symbol.order):
        assert isinstance(symbol, Local), f"{symbol} is not a local of the schedule"
        yield symbol


def results_of(loop: Loop) -> list[Local]:
    pairs = ((reduction.target, reduction.position) for reduction in loop.reductions)
    return [local for pair in pairs for local in pair if local is not None]


def defined_in(statements: Sequence[Statement]) -> set[Local]:
    defined: set[Local] = set()
    for statement in walk(statements):
        if isinstance(statement, Let):
            defined.add(statement.target)
        elif isinstance(statement, Loop):
            defined.update(results_of(statement), (axis.counter for axis in statement.axes))
    return defined


def assigned_in(statements: Sequence[Statement]) -> set[Local]:
    return {statement.target for statement in walk(statements) if isinstance(statement, Assign)}


def written_in(statements: Sequence[Statement]) -> set[Buffer]:
    return {statement.buffer for statement in walk(statements) if isinstance(statement, Store)}


def free_locals(statements: Sequence[Statement]) -> list[Local]:
    """Those that are used but not defined here, in the order of first use."""
    defined = defined_in(statements)
    uses = (local for statement in walk(statements) for local in _uses_of(statement))
    return [local for local in dict.fromkeys(uses) if local not in defined]


def without_dead_code(statements: Sequence[Statement], live: set[Local]) -> list[Statement]:
    """Edits nested statements in place, and adds what the rest uses to `live`."""
    kept: list[Statement] = []
    for statement in reversed(statements):
        if isinstance(statement, Let) and statement.target not in live:
            continue
        if isinstance(statement, Loop):
            live.update(operands_of(statement))
            statement.body = without_dead_code(statement.body, live)
            if not statement.body and not statement.reductions:
                continue
        elif isinstance(statement, If):
            statement.then = without_dead_code(statement.then, live)
            statement.otherwise = without_dead_code(statement.otherwise, live)
        live.update(_uses_of(statement))
        kept.append(statement)
    return kept[::-1]


def replace_atoms(index: Index, values: Mapping[Atom, Index]) -> Index:
    def replaced(atom: Atom) -> Index:
        if atom in values or not isinstance(atom, Compound):
            return values.get(atom, atom)
        left, right = (replace_atoms(side, values) for side in (atom.left, atom.right))
        if (left, right) == (atom.left, atom.right):
            return atom
        return {"minimum": minimum, "maximum": maximum}.get(atom.kind, floor_divide)(left, right)

    if not values:
        return index
    return sum(product(map(replaced, term)) * factor for term, factor in terms(index).items())


def bind(loop: Loop, values: Mapping[Local, Index], known: Mapping[Atom, Index] = {}) -> Loop:
    """A copy of `loop` without the axes whose counters are given `values`, using what is `known`.

    The copy shares no local or private buffer with the original, except the reductions' results.
    Indices that were named by a `Let` are written out, so that their strides can be seen.
    """
    copier = _Copier(assigned_in(loop.body), known)
    axes = [axis for axis in loop.axes if axis.counter not in values]
    lets: list[Statement] = [Let(counter, IndexValue(index)) for counter, index in values.items()]
    bound = Loop(axes, lets + loop.body, loop.reductions, loop.private, loop.ordered)
    copy = copier.loop(bound, keep_results=True)
    copy.body = without_dead_code(copy.body, set(operands_of(copy)))
    return copy


class _Copier:
    def __init__(self, assigned: set[Local], known: Mapping[Atom, Index]) -> None:
        self.assigned, self.known = assigned, known
        self.locals: dict[Local, Local] = {}
        self.indices: dict[Symbol, Index] = {}
        self.buffers: dict[Buffer, Buffer] = {}

    def index(self, index: Index) -> Index:
        return substitute(replace_atoms(index, self.known), self.indices)

    def define(self, local: Local) -> Local:
        lower, upper = (None if x is None else self.index(x) for x in (local.lower, local.upper))
        copy = Local(local.name, local.dtype, lower, upper)
        self.locals[local] = self.indices[local] = copy
        return copy

    def operand(self, operand: Operand) -> Operand:
        return self.locals.get(operand, operand) if isinstance(operand, Local) else operand

    def value(self, value: Value) -> Value:
        if isinstance(value, Apply):
            return Apply(value.function, tuple(map(self.operand, value.operands)))
        if isinstance(value, Load):
            return Load(self.buffers.get(value.buffer, value.buffer), self.index(value.offset))
        if isinstance(value, IndexValue):
            return IndexValue(self.index(value.index))
        return self.operand(value)

    def statements(self, statements: Sequence[Statement]) -> list[Statement]:
        return [self.statement(statement) for statement in statements]

    def statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Let):
            value = self.value(statement.value)
            target = self.define(statement.target)
            if statement.mutable:
                self.assigned.add(target)
            elif isinstance(value, IndexValue) and not symbols_in([value.index]) & self.assigned:
                self.indices[statement.target] = value.index
            return Let(target, value, statement.mutable)
        if isinstance(statement, Assign):
            target = self.locals.get(statement.target, statement.target)
            return Assign(target, self.operand(statement.value))
        if isinstance(statement, Store):
            buffer = self.buffers.get(statement.buffer, statement.buffer)
            return Store(buffer, self.index(statement.offset), self.operand(statement.value))
        if isinstance(statement, If):
            condition = self.operand(statement.condition)
            return If(condition, *map(self.statements, (statement.then, statement.otherwise)))
        assert isinstance(statement, Loop), f"a kernel cannot hold {type(statement).__name__}"
        return self.loop(statement, keep_results=False)

    def loop(self, loop: Loop, keep_results: bool) -> Loop:
        axes = [Axis(self.define(axis.counter), self.index(axis.extent)) for axis in loop.axes]
        for buffer in loop.private:
            self.buffers[buffer] = Buffer(buffer.name, buffer.dtype, "private")
        body = self.statements(loop.body)
        for buffer in loop.private:  # a shape may mention a counter that the body binds
            self.buffers[buffer].shape = tuple(map(self.index, buffer.shape))
        reductions = []
        for old in loop.reductions:
            target, position = old.target, old.position
            if not keep_results:
                target, position = self.define(target), position and self.define(position)
            value = self.operand(old.value)
            reductions.append(Reduction(target, old.combine, old.initial, value, position))
        return Loop(axes, body, reductions, [self.buffers[x] for x in loop.private], loop.ordered)
