"""Loop peeling: splits off the ends of an innermost loop, so that the rest has linear subscripts.

A subscript that wraps round or is clamped is linear in all but the ends of its range.
"""

from __future__ import annotations

from collections.abc import Iterator

from tostatic.kernels.analysis import access_of, assigned_in, defined_in
from tostatic.kernels.builder import INT64, compute, new_axis
from tostatic.kernels.cost import CPU
from tostatic.kernels.index import (
    Atom,
    Compound,
    Index,
    Symbol,
    at_least,
    atoms,
    maximum,
    minimum,
    stride_of,
    substitute,
    symbols_in,
)
from tostatic.kernels.ir import Apply, IndexValue, Let, Local, Loop, Statement, walk
from tostatic.kernels.transforms import bind, replace_atoms

from .hoisting import named_index
from .reductions import partial_of
from .traversal import along_last_axis

_SHORTEST = 16


def peel_edges(loop: Loop) -> list[Statement]:
    """Replaces a loop by an ordered one over both ends, and a vectorisable one over the middle."""
    if at_least(_SHORTEST - 1, loop.axes[-1].extent) or any(x.position for x in loop.reductions):
        return [loop]
    return along_last_axis(loop, _peeled)


def _peeled(row: Loop) -> list[Statement]:
    (axis,) = row.axes
    interior = _Interior(row)
    if not interior.linear:
        return [row]
    statements = interior.statements
    first = named_index(minimum(interior.first, axis.extent), statements, lower=0)
    length = named_index(maximum(interior.end - first, 0), statements, lower=0)
    if isinstance(length, int) and 2 * length < _guess(axis.extent):
        return [row]
    inside, outside = new_axis(length), new_axis(axis.extent - length)
    middle = bind(row, {axis.counter: first + inside.counter}, interior.linear)
    middle.axes = [inside]
    skip: list[Statement] = []
    operands = [outside.counter, Local("first", INT64), Local("length", INT64)]
    skip += [Let(operands[1], IndexValue(first)), Let(operands[2], IndexValue(length))]
    ends = bind(
        row, {axis.counter: compute("{0} < {1} ? {0} : {0} + {2}", INT64, *operands, into=skip)}
    )
    ends.axes, ends.body, ends.ordered = [outside], skip + ends.body, True
    for part in (middle, ends):
        part.reductions = list(map(partial_of, part.reductions))
    statements += [ends, middle]
    for whole, *parts in zip(row.reductions, middle.reductions, ends.reductions, strict=True):
        statements.append(Let(whole.target, Apply(whole.combine, tuple(x.target for x in parts))))
    return statements


def _guess(index: Index) -> int:
    """A likely value of an index, with a typical value for each size and each counter half way."""
    while not isinstance(index, int):
        latest: Symbol = max(index.symbols, key=lambda symbol: symbol.order)
        upper = latest.upper
        if upper is None or at_least(upper, 2 * CPU.guessed_size):
            upper = 2 * CPU.guessed_size
        index = substitute(index, {latest: upper // 2})
    return index


class _Interior:
    """The range of a loop's counter, from `first` to `end`, in which subscripts are linear.

    `linear` maps each quotient, minimum and maximum to its value there. `statements` define the
    locals that these indices mention.
    """

    def __init__(self, row: Loop) -> None:
        (axis,) = row.axes
        self.counter, self.middle = axis.counter, axis.extent // 2
        self.first: Index = 0
        self.end = axis.extent
        self.linear: dict[Atom, Index] = {}
        self.statements: list[Statement] = []
        self.varying = (defined_in(row.body) | assigned_in(row.body)) - {axis.counter}
        offsets = [access.offset for access in map(access_of, walk(row.body)) if access]
        for atom in dict.fromkeys(x for offset in offsets for x in self._compounds(offset)):
            self._linearize(atom)

    def _compounds(self, index: Index) -> Iterator[Compound]:
        """The compound atoms that depend on the counter, each after the ones inside it."""
        for atom in sorted(atoms(index), key=lambda atom: atom.order):
            if isinstance(atom, Compound) and self.counter in atom.symbols:
                yield from self._compounds(atom.left)
                yield from self._compounds(atom.right)
                yield atom

    def _linearize(self, atom: Compound) -> None:
        """Narrows the range to where the atom has the form that it has in the middle."""
        left, right = (replace_atoms(side, self.linear) for side in (atom.left, atom.right))
        slope = stride_of(left - right, self.counter)
        if not isinstance(slope, int) or not self.varying.isdisjoint(atom.symbols):
            return
        if atom.kind == "floor_divide":
            if slope in (1, -1) and self.counter not in symbols_in([right]):
                if not at_least(_SHORTEST - 1, right):
                    usual = substitute(left, {self.counter: self.middle}) // right
                    quotient = self.linear[atom] = named_index(usual, self.statements)
                    self._require(left - quotient * right)
                    self._require((quotient + 1) * right - 1 - left)
        elif slope:
            lead = left - right if atom.kind == "maximum" else right - left
            left_wins = _guess(substitute(lead, {self.counter: self.middle})) >= 0
            self.linear[atom] = left if left_wins else right
            self._require(lead if left_wins else -lead)

    def _require(self, nonnegative: Index) -> None:
        """Narrows the range to where an index that is linear in the counter is not negative."""
        slope = stride_of(nonnegative, self.counter)
        assert isinstance(slope, int) and slope
        at_zero = nonnegative - slope * self.counter
        if slope > 0:
            self.first = named_index(
                maximum(self.first, -(at_zero // slope)), self.statements, lower=0
            )
        else:
            self.end = named_index(minimum(self.end, at_zero // -slope + 1), self.statements)
