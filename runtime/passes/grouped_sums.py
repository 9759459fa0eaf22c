"""Computes the counts and row sums of all groups in one pass, ahead of a loop over the groups.

    for j in range(k):                     sums = zeros; add.at(sums, labels, x)
        f(x[labels == j].sum(axis=0))  ->  for j in range(k): f(sums[j])

Long arrays are summed in a few pieces, each into a table of its own, which threads can share.
"""

from __future__ import annotations

from collections.abc import Callable

from tostatic.kernels.cost import estimate
from tostatic.kernels.index import Index, Shape, at_least, maximum, minimum
from tostatic.runtime.ir.producers import constant_value, made_by
from tostatic.runtime.ir.program import AXES, INT64, Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure

from .rewriter import Rewriter

_FEWEST_GROUPS = 4
"""The fewest groups for which one scatter is faster than a vectorised pass for each group."""
_PIECES, _ROWS_PER_GROUP = 16, 8
"""The number of pieces of a long array, and the rows that each must have for each group."""


def sum_groups_at_once(program: Program) -> bool:
    return _Grouper(program).run()


class _Grouper(Rewriter):
    """Emits the tables before each loop, and replaces the sums in it by their rows."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._tables: dict[Operation, tuple[Variable, Variable]] = {}
        """For each sum that is replaced, its table and the counter that picks its row."""

    def rewrite(self, op: Operation) -> Variable | None:
        if op.primitive is structure.while_loop:
            self._add_tables(op)
        if op not in self._tables:
            return None
        table, counter = self._tables[op]
        shape = table.shape[1:]
        return self.emit(structure.view, table, map=(counter, *AXES[: len(shape)]), shape=shape)

    def _add_tables(self, loop: Operation) -> None:
        (body,), count = loop.blocks, loop.attributes["count"]
        if count is None or estimate(count) < _FEWEST_GROUPS or not constant_value(body.results[0]):
            return
        sums = [x for x in body.walk() if x.primitive is structure.reduce and _adds_rows(x)]
        outside = body.free_variables() if sums else set()

        def is_readable(variable: Variable) -> bool:
            return variable in outside and self.can_read(self.current(variable))

        for op in sums:
            mask, rows = _mask_and_rows(op.inputs[0])
            if mask is None or (rows is not None and not is_readable(rows)):
                continue
            if found := _labels_in(mask, body.parameters[0], is_readable):
                labels, first = self.current(found[0]), found[1]
                terms = self.constant(1, INT64) if rows is None else self.current(rows)
                table = self._table(labels, first, maximum(count, 0), terms)
                self._tables[op] = table, body.parameters[0]

    def _table(self, labels: Variable, first: int, groups: Index, terms: Variable) -> Variable:
        """The sum of the terms of each group. A last row takes those that belong to none."""
        (rows,), columns = labels.shape, terms.shape[1:]
        pieces = _PIECES if estimate(rows) >= _PIECES * _ROWS_PER_GROUP * estimate(groups) else 1
        length = (rows + pieces - 1) // pieces
        piece, step, *others = AXES[: 2 + len(columns)]
        flat, shape = (pieces, length), (pieces, length, *columns)
        # The last pieces may run past the end. They then repeat the last row, for no group.
        position = piece * length + step
        row = position if pieces * length == rows else minimum(position, rows - 1)

        def index(expression: Index, shape: Shape = ()) -> Variable:
            return self.emit(structure.index, expression=expression, shape=shape)

        labels = self.emit(structure.view, labels, map=(row,), shape=flat)
        group = self.emit(elementwise.subtract, labels, index(first))
        is_valid = self.emit(elementwise.less, index(position, flat), index(rows))
        for test, bound in (elementwise.greater_equal, 0), (elementwise.less, groups):
            passes = self.emit(test, group, index(bound))
            is_valid = self.emit(elementwise.logical_and, is_valid, passes)
        group = self.emit(elementwise.where, is_valid, group, index(groups))
        group = self.emit(structure.view, group, map=(piece, step), shape=shape)
        if terms.shape:
            terms = self.emit(structure.view, terms, map=(row, *others), shape=shape)
        zeros = self.broadcast(self.constant(0, terms.dtype), (pieces, groups + 1, *columns))
        subscripts = [index(piece, shape), group, *(index(x, shape) for x in others)]
        tables = self.emit(structure.scatter, zeros, terms, *subscripts, combine=elementwise.add)
        return self.emit(structure.reduce, tables, axes=(0,), combine=elementwise.add)


def _adds_rows(op: Operation) -> bool:
    return op.attributes["combine"] is elementwise.add and op.attributes["axes"] == (0,)


def _mask_and_rows(terms: Variable) -> tuple[Variable | None, Variable | None]:
    """The mask of `mask.astype(int)`, or the mask and the array of `rows[mask]`."""
    if cast := made_by(terms, elementwise.cast):
        return cast.inputs[0] if terms.type.dtype == INT64 and terms.ndim == 1 else None, None
    gather = made_by(terms, structure.gather)
    # NumPy sums a single column pairwise, and a float16 one in float32.
    if gather is None or terms.ndim < 2 or terms.dtype.char == "e":
        return None, None
    rows, picks, *others = gather.inputs
    spread = made_by(picks, structure.view)
    search = spread and made_by(spread.inputs[0], structure.nonzero)
    if not spread or not search or all(at_least(1, size) for size in rows.shape[1:]):
        return None, None
    positions = [made_by(x, structure.index) for x in others]
    is_whole = (
        spread.attributes["map"] == AXES[:1]
        and terms.shape == (*spread.inputs[0].shape, *rows.shape[1:])
        and rows.shape[:1] == search.inputs[0].shape
        and [x and x.attributes["expression"] for x in positions] == [*AXES[1 : rows.ndim]]
    )
    return (search.inputs[0], rows) if is_whole else (None, None)


def _labels_in(
    mask: Variable, counter: Variable, is_readable: Callable[[Variable], bool]
) -> tuple[Variable, int] | None:
    """The `labels` and `first` of a mask that is `labels == first + counter`."""
    if (comparison := made_by(mask, elementwise.equal)) is None:
        return None
    value, labels = sorted(comparison.inputs, key=lambda x: x.ndim)
    if value.shape or labels.dtype != INT64 or not is_readable(labels):
        return None
    spelled = made_by(value, structure.index)
    first = (spelled.attributes["expression"] if spelled else value) - counter
    return (labels, first) if isinstance(first, int) else None
