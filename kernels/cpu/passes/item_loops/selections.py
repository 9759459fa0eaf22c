"""Restates code on selected items, such as `points[active]`, as masked code on all items.

    places = nonzero(active)                    for i: live[i] = active[i]
    for k: gaps[k] = f(points[places[k]])  ->   for i: gaps[i] = f(points[i])
    for k: depth[places[k]] += gaps[k]          for i: if live[i]: depth[i] += gaps[i]

The result never runs: `steps` only analyses it. So its new buffers are not allocated.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tostatic.kernels import ir
from tostatic.kernels.analysis import footprint, mentioned_in, read_by
from tostatic.kernels.builder import BOOL, INT64, Body, let, load, new_axis
from tostatic.kernels.index import Index, at_least, product, stride_of, substitute, symbols_in
from tostatic.kernels.transforms import bind, map_branches

from ..axes import with_short_axes_unrolled
from ..folding import FALSE, select
from .steps import NotItemwise, require, row_length

_LONGEST_OUTER_AXIS = 4


@dataclass(eq=False)
class _Selection:
    """The items that one `Nonzero` lists, out of those of `parent`, or of all."""

    count: ir.Local
    parent: _Selection | None
    live: ir.Buffer
    """Whether each of all the items is listed."""


@dataclass(frozen=True)
class _Place:
    """An int that depends only on the item. `within` a selection, it is the item's rank there."""

    index: Index
    within: _Selection | None


def without_selections(
    loop: ir.While, used_outside: Collection[ir.Buffer]
) -> tuple[ir.While, set[ir.Buffer]]:
    """The loop with masks in place of its `Nonzero`s, and the buffers that have no memory."""
    selecting = [x for x in ir.walk(loop.body) if isinstance(x, ir.Nonzero)]
    if not selecting:
        return loop, set()
    rewriter = _Rewriter(selecting[0].size, {x.count for x in selecting})
    body = _without_unused_counts(rewriter.statements(loop.body), set())
    require(rewriter.sizes.keys().isdisjoint(used_outside))
    lives = (selection.live for selection in rewriter.selections.values())
    return replace(loop, body=body), {*rewriter.sizes, *lives}


class _Rewriter:
    """Rewrites a loop's statements, and tracks the selections and the buffers that they size."""

    def __init__(self, items: Index, counts: set[Index]) -> None:
        self.items, self.counts = items, counts
        self.item = new_axis(items)
        self.selections: dict[Index, _Selection] = {}
        self.sizes: dict[ir.Buffer, tuple[Index, int]] = {}
        """For each buffer of selected items, their count and the length of each one's row."""
        self.stored_places: dict[ir.Load, _Place] = {}

    def statements(self, statements: Sequence[ir.Statement]) -> Body:
        result: Body = []
        for each in statements:
            if isinstance(each, ir.If):
                result.append(map_branches(each, self.statements))
            elif isinstance(each, ir.Allocate) and (
                counts := symbols_in([each.size]) & self.counts
            ):
                count = next(iter(counts))
                row = stride_of(each.size, count)
                require(isinstance(row, int) and each.size == row * count and not each.keep)
                assert isinstance(row, int)
                self.sizes[each.buffer] = count, row
            elif isinstance(each, ir.Nonzero):
                result.append(self._select(each))
            elif isinstance(each, ir.Loop) and not self.counts.isdisjoint(mentioned_in([each])):
                result += self._kernels(each)
            else:
                used = (x for inner in ir.walk([each]) for x in footprint(inner).buffers)
                require(self.sizes.keys().isdisjoint(used))
                result.append(each)
        return result

    def _select(self, nonzero: ir.Nonzero) -> ir.Loop:
        count, parent, item = nonzero.count, self.selections.get(nonzero.size), self.item.counter
        if not isinstance(count, ir.Local) or count in self.selections:
            raise NotItemwise
        require(self.sizes.get(nonzero.mask) == (parent and (parent.count, 1)))
        require(nonzero.result in self.sizes and (parent or nonzero.size == self.items))
        live = ir.Buffer("live", BOOL, "arena", (self.items,))
        self.selections[count] = _Selection(count, parent, live)
        self.stored_places[ir.Load(nonzero.result, item)] = _Place(item, parent)
        body: Body = []
        chosen = load(body, nonzero.mask, item)
        if parent is not None:
            chosen = let(body, select(load(body, parent.live, item), chosen, FALSE))
        return bind(ir.Loop([self.item], [*body, ir.Store(live, item, chosen)]), {})

    def _kernels(self, kernel: ir.Loop) -> Body:
        match kernel:
            case ir.Loop([ir.Axis(counter, int(extent))], [ir.Loop()], [], []):
                require(extent <= _LONGEST_OUTER_AXIS)
                copies = (bind(kernel, {counter: value}).body for value in range(extent))
                return [x for copy in copies for x in self.statements(copy)]
        # A scatter is ordered in case places repeat, but `_Kernel` allows none that do.
        require(not any(isinstance(x, ir.Assign) for x in ir.walk(kernel.body)))
        kernel = with_short_axes_unrolled(replace(kernel, ordered=False))
        require(len(kernel.axes) == 1 and kernel.axes[0].extent in self.selections)
        return [_Kernel(self, kernel).rewritten()]


class _Kernel:
    """Rewrites one kernel over a selection."""

    def __init__(self, outer: _Rewriter, kernel: ir.Loop) -> None:
        self.outer, self.kernel, self.item = outer, kernel, outer.item.counter
        self.selection = outer.selections[kernel.axes[0].extent]
        self.places: dict[ir.Operand, _Place] = {
            kernel.axes[0].counter: _Place(self.item, self.selection)
        }
        self.body: Body = []
        self.live = load(self.body, self.selection.live, self.item)

    def rewritten(self) -> ir.Loop:
        for statement in self.kernel.body:
            if isinstance(statement, ir.Store):
                self._store(statement)
            elif isinstance(statement, ir.Let):
                self._let(statement)
            else:
                raise NotItemwise
        reductions = []
        for each in self.kernel.reductions:
            value = let(self.body, select(self.live, self._value(each.value), each.initial))
            reductions.append(replace(each, value=value))
        dense = replace(self.kernel, axes=[self.outer.item], body=self.body, reductions=reductions)
        return bind(dense, {})

    def _value(self, operand: ir.Operand) -> ir.Operand:
        """Returns the operand, unless it is an item's rank in a selection, which masks lose."""
        require(operand not in self.places or self.places[operand].within is None)
        return operand

    def _let(self, statement: ir.Let) -> None:
        value, place = statement.value, None
        if isinstance(value, ir.Load):
            value = ir.Load(value.buffer, self._offset(value))
            place = self.outer.stored_places.get(value)
        else:
            sources = [self._value(local) for local in read_by(statement)]
            require(self.outer.counts.isdisjoint(sources))
            match value:
                case ir.Local() if value in self.places:
                    place = self.places[value]
                case ir.Apply(function, (left, ir.Constant() as right)) if left in self.places:
                    index, size = self.places[left].index, int(right.value)
                    if function.name in ("floor_divide", "remainder") and size > 0:
                        is_quotient = function.name == "floor_divide"
                        place = _Place(index // size if is_quotient else index % size, None)
        if place is not None:
            self.places[statement.target], value = place, ir.IndexValue(place.index)
        self.body.append(ir.Let(statement.target, value))

    def _store(self, store: ir.Store) -> None:
        buffer, value = store.buffer, self._value(store.value)
        target = ir.Load(buffer, self._offset(store))
        self.outer.stored_places.pop(target, None)
        if self.outer.sizes.get(buffer, (None,))[0] is self.selection.count:
            if value in self.places:
                self.outer.stored_places[target] = self.places[value]
        elif buffer not in self.kernel.private:
            require(row_length([target.offset], [self.outer.item]) and buffer.role != "input")
            value = let(self.body, select(self.live, value, let(self.body, target)))
        self.body.append(ir.Store(buffer, target.offset, value))

    def _offset(self, access: ir.Load | ir.Store) -> Index:
        """An offset in terms of the item. It must be in range for those that are not selected."""
        places = {x: self.places[x] for x in symbols_in([access.offset]) if x in self.places}
        offset = substitute(access.offset, {x: place.index for x, place in places.items()})
        count, row = self.outer.sizes.get(access.buffer, (None, None))
        within = None if count is None else self.outer.selections.get(count)
        require(all(place.within is within for place in places.values()))
        if count is not None:
            require(within and row_length([offset], [self.outer.item]) == row)
        else:
            require(access.buffer.shape and access.buffer.strides is None)
            require(symbols_in([offset]) <= {self.item})
            require(at_least(offset, 0) and at_least(product(access.buffer.shape) - 1, offset))
        return offset


def _without_unused_counts(statements: Sequence[ir.Statement], used: set[ir.Local]) -> Body:
    """Drops the sums that only gave the sizes of selections."""
    kept: Body = []
    for each in reversed(statements):
        if isinstance(each, ir.Let) and each.target.dtype == INT64 and each.target not in used:
            continue
        if isinstance(each, ir.Loop):
            each = replace(each, reductions=[x for x in each.reductions if x.target in used])
        elif isinstance(each, ir.If):
            each = map_branches(each, lambda side: _without_unused_counts(side, used))
        used.update(mentioned_in([each]))
        kept.append(each)
    return kept[::-1]
