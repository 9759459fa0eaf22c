"""Transformations of the loop IR that the passes of both back ends are built from."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from . import ir
from .analysis import assigned_in, operands_of, results_of, uses_of
from .builder import Temporaries
from .index import (
    COMPOUNDS,
    Atom,
    Compound,
    Expression,
    Index,
    Symbol,
    product,
    substitute,
    symbols_in,
    terms,
)

_Statement = TypeVar("_Statement", bound=ir.Statement)

Rule: TypeAlias = Callable[[ir.Statement, Temporaries], list[ir.Statement] | None]
"""A rewrite rule: returns what replaces a statement outside the kernels, or None to keep it."""


def map_branches(
    branch: ir.If, rewrite: Callable[[Sequence[ir.Statement]], list[ir.Statement]]
) -> ir.If:
    """A copy of a branch in which `rewrite` has been applied to each side."""
    return replace(branch, then=rewrite(branch.then), otherwise=rewrite(branch.otherwise))


def rewritten(schedule: ir.Schedule, rule: Rule, skip: tuple[type, ...] = ()) -> ir.Schedule:
    """Applies `rule` to each statement outside the kernels, except inside the types in `skip`.

    A new statement that has no source lines gets those of the statement that it replaces.
    """
    temporaries = Temporaries(schedule.slots)

    def visit(statements: Sequence[ir.Statement]) -> list[ir.Statement]:
        result: list[ir.Statement] = []
        for statement in statements:
            if isinstance(statement, skip):
                result.append(statement)
            elif isinstance(statement, ir.If):
                result.append(map_branches(statement, visit))
            elif isinstance(statement, ir.While):
                result.append(replace(statement, body=visit(statement.body)))
            else:
                made = rule(statement, temporaries) or [statement]
                if isinstance(statement, ir.Loop | ir.MatrixProduct):
                    inherit_lines(made, statement.lines)
                result += made
        return result

    body = visit(schedule.body)
    return replace(schedule, body=body, slots=temporaries.slots)


def inherit_lines(statements: Sequence[ir.Statement], lines: tuple[tuple[str, int], ...]) -> None:
    """Gives source lines to those of the statements outside the kernels that have none."""
    for each in statements:
        if hasattr(each, "lines") and not each.lines:
            each.lines = lines
        if isinstance(each, ir.If | ir.While):
            for nested in ir.nested_lists(each):
                inherit_lines(nested, lines)


def without_dead_code(
    statements: Sequence[ir.Statement], live: set[ir.Local]
) -> list[ir.Statement]:
    """Dead code elimination in a kernel, given the locals that are `live` after the statements.

    Adds the locals that the kept statements use to `live`.
    """
    kept: list[ir.Statement] = []
    for statement in reversed(statements):
        if isinstance(statement, ir.Let) and statement.target not in live:
            continue
        if isinstance(statement, ir.Loop):
            live.update(operands_of(statement))
            statement = replace(statement, body=without_dead_code(statement.body, live))
            if not statement.body and not statement.reductions:
                continue
        elif isinstance(statement, ir.If):
            statement = map_branches(statement, lambda side: without_dead_code(side, live))
        live.update(uses_of(statement))
        kept.append(statement)
    return kept[::-1]


def replace_atoms(index: Index, values: Mapping[Atom, Index]) -> Index:
    """Substitutes for symbols, and also for quotients, minima and maxima, at any depth."""

    def replaced(atom: Atom) -> Index:
        if atom in values or not isinstance(atom, Compound):
            return values.get(atom, atom)
        left, right = (replace_atoms(side, values) for side in (atom.left, atom.right))
        if (left, right) == (atom.left, atom.right):
            return atom
        return COMPOUNDS[atom.kind](left, right)

    if not values:
        return index
    return sum(product(map(replaced, term)) * factor for term, factor in terms(index).items())


def copied(
    statement: _Statement,
    renamed: Mapping[ir.Local, ir.Local] = {},
    kept: Collection[ir.Local] = (),
) -> _Statement:
    """A copy that defines new locals and private buffers, apart from those `kept` or `renamed`."""
    copy: _Statement = _Copier({**{x: x for x in kept}, **renamed}).copy(statement)
    return copy


def bind(
    loop: ir.Loop, values: Mapping[ir.Local, Index], known: Mapping[Atom, Index] = {}
) -> ir.Loop:
    """A copy of `loop` without the axes whose counters are given `values`.

    The `known` atoms are replaced in every index. The copy shares no local or private buffer with
    the original, except the reductions' results. Indices that were named by a `Let` are written
    out, so that their strides can be seen.
    """
    axes = [axis for axis in loop.axes if axis.counter not in values]
    lets = [ir.Let(counter, ir.IndexValue(index)) for counter, index in values.items()]
    copy: ir.Loop = _Binder(loop, known).copy(replace(loop, axes=axes, body=[*lets, *loop.body]))
    copy.body = without_dead_code(copy.body, set(operands_of(copy)))
    return copy


class _Copier:
    """Copies statements field by field, so that a subclass keeps its type and its own fields.

    Each definition gets a new local, unless `fixed` names the one to use.
    """

    def __init__(self, fixed: Mapping[ir.Local, ir.Local]) -> None:
        self._fixed = fixed
        self._copies: dict[object, object] = {old: new for old, new in fixed.items()}
        self._indices: dict[Symbol, Index] = {old: new for old, new in fixed.items() if old != new}

    def copy(self, item: Any) -> Any:
        match item:
            case ir.Local() | ir.Buffer():
                return self._copies.get(item, item)
            case ir.Let():
                return self._let(item)
            case ir.Apply():
                return ir.Apply(item.function, tuple(map(self.copy, item.operands)))
            case ir.Load():
                return ir.Load(self.copy(item.buffer), self._index(item.offset))
            case ir.Constant() | ir.ScalarFunction():
                return item
            case Expression():
                return self._index(item)
            case list() | tuple():
                return type(item)(map(self.copy, item))
            case ir.Store():
                return self._rebuilt(item, offset=self._index(item.offset))
            case ir.IndexValue():
                return ir.IndexValue(self._index(item.index))
            case ir.Axis():
                return ir.Axis(self._define(item.counter), self._index(item.extent))
            case ir.Loop():
                return self._loop(item)
            case ir.Reduction():
                self._define_all([item.target, item.position])
            case ir.While():
                self._define(item.counter)
            case ir.HostCall() | ir.FunctionCall() | ir.LibraryCall():
                self._define_all(results_of(item))
        return self._rebuilt(item) if dataclasses.is_dataclass(item) else item

    def _rebuilt(self, item: Any, **given: Any) -> Any:
        names = (field.name for field in dataclasses.fields(item) if field.name not in given)
        return type(item)(**given, **{name: self.copy(getattr(item, name)) for name in names})

    def _index(self, index: Index) -> Index:
        return substitute(index, self._indices)

    def _define(self, local: ir.Local) -> ir.Local:
        if local in self._fixed:
            return self._fixed[local]
        lower, upper = (None if x is None else self._index(x) for x in (local.lower, local.upper))
        copy = ir.Local(local.name, local.dtype, lower, upper)
        self._copies[local] = self._indices[local] = copy
        return copy

    def _define_all(self, targets: Sequence[ir.Local | None]) -> None:
        for target in targets:
            if target is not None:
                self._define(target)

    def _let(self, let: ir.Let) -> ir.Let:
        value = self.copy(let.value)
        return type(let)(self._define(let.target), value, let.mutable)

    def _loop(self, loop: ir.Loop) -> ir.Loop:
        self._copies.update({buffer: replace(buffer) for buffer in loop.private})
        copy: ir.Loop = self._rebuilt(loop, lines=loop.lines)
        for buffer in copy.private:  # last, since a shape may mention a counter that the body binds
            buffer.shape = tuple(map(self._index, buffer.shape))
        return copy


class _Binder(_Copier):
    """A copier that also replaces known atoms, and propagates the indices that `Let`s name."""

    def __init__(self, loop: ir.Loop, known: Mapping[Atom, Index]) -> None:
        super().__init__({result: result for result in results_of(loop)})
        self._assigned, self._known = assigned_in(loop.body), known

    def _index(self, index: Index) -> Index:
        return super()._index(replace_atoms(index, self._known))

    def _let(self, let: ir.Let) -> ir.Let:
        copy = super()._let(let)
        if let.mutable:
            self._assigned.add(copy.target)
        elif isinstance(copy.value, ir.IndexValue):
            if self._assigned.isdisjoint(symbols_in([copy.value.index])):
                self._indices[let.target] = copy.value.index
        return copy
