"""Loop-invariant code motion, where a C compiler would not do it and so could not vectorise."""

from __future__ import annotations

from dataclasses import replace

from tostatic.kernels.analysis import (
    access_of,
    assigned_in,
    defined_in,
    free_locals,
    quotients_in,
    written_in,
)
from tostatic.kernels.builder import INT64
from tostatic.kernels.index import Atom, Index, at_least
from tostatic.kernels.ir import Apply, If, IndexValue, Let, Load, Local, Loop, Statement
from tostatic.kernels.transforms import bind

from .traversal import along_last_axis
from .versioning import either, is_positive


def hoist_quotients(loop: Loop) -> list[Statement]:
    """Hoists invariant divisions by run-time sizes, since each has a branch that tests for zero."""

    def rule(row: Loop) -> list[Statement]:
        varying = defined_in([row]) | assigned_in(row.body)
        statements: list[Statement] = []
        known: dict[Atom, Index] = {
            quotient: named_index(quotient, statements)
            for quotient in quotients_in(row.body)
            if varying.isdisjoint(quotient.symbols) and not isinstance(quotient.right, int)
        }
        return [*statements, bind(row, {}, known)] if known else [row]

    return along_last_axis(loop, rule)


def hoist_loads(loop: Loop) -> list[Statement]:
    """Hoists invariant loads out of a loop that selects values or reads complex ones.

    gcc sinks a load into the one arm of `where` that uses it, and then cannot hoist it.
    """
    values = [x.value for x in loop.body if isinstance(x, Let)]
    selects = any(isinstance(x, Apply) and x.function.name == "where" for x in values)
    if selects or any(isinstance(x, Load) and x.buffer.dtype.kind == "c" for x in values):
        return along_last_axis(loop, _with_invariants_first)
    return [loop]


def _with_invariants_first(row: Loop) -> list[Statement]:
    (axis,) = row.axes
    varying, written = defined_in([row]) | assigned_in(row.body), written_in(row.body)
    lifted: list[Statement] = []
    for let in row.body:
        if isinstance(let, Let) and not let.mutable and varying.isdisjoint(free_locals([let])):
            if not (isinstance(let.value, Load) and let.value.buffer in written):
                lifted.append(let)
                varying.remove(let.target)
    if not any(map(access_of, lifted)):
        return [row]
    rest = replace(row, body=[x for x in row.body if x not in lifted])
    if at_least(axis.extent, 1):
        return [*lifted, rest]
    statements: list[Statement] = []
    statements += either(is_positive(axis.extent, statements), row, rest, None)
    next(x for x in statements if isinstance(x, If)).then[:0] = lifted
    return statements


def named_index(index: Index, into: list[Statement], lower: Index | None = None) -> Index:
    """A local that holds the index. Unlike a plain `Let` of it, `bind` does not inline it."""
    if isinstance(index, int):
        return index
    value, local = Local("value", INT64), Local("named", INT64, lower)
    into += [Let(value, IndexValue(index)), Let(local, value)]
    return local
