"""Writes the kernel in which each tile of items runs many steps on private copies of its state."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.analysis import indices_of, locals_in, needed_for, read_by
from tostatic.kernels.builder import (
    BOOL,
    INT64,
    Body,
    arithmetic,
    compute,
    let,
    loop,
    new_axis,
    strips_of,
)
from tostatic.kernels.cost import CPU
from tostatic.kernels.index import Index, at_least, stride_of, symbols_in
from tostatic.kernels.transforms import bind

from ..axes import are_one_run
from ..folding import FALSE, TRUE
from ..lane_arrays import LaneArray, lane_bytes
from .steps import Check, Step, Test, require

_VECTORS_IN_A_TILE = 4
"""The width of a tile, in vectors.

Several vectors hide the latency of a step. Many would make more items wait for the slowest one.
"""
_MOST_ARRAYS = 64
_MAXIMUM = ir.ScalarFunction("maximum", (INT64, INT64), INT64, "ts_maximum_i64({0}, {1})")


def tiled(step: Step, finish: Test | None, first: ir.Local, count: Index) -> ir.Loop:
    """The kernel that runs up to `count` steps from `first`.

    If the loop has an `any` or `all`, the kernel's result is the number of steps that it held.
    """
    tile = _Tile(step, finish)
    body = tile.copy_in()
    lasted = let(body, ir.Constant.of(0, INT64), mutable=True)
    body += tile.run_steps(first, count, lasted)
    body.append(tile.copy_out())
    reductions = []
    if step.test is not None:
        zero = ir.Constant.of(0, INT64)
        reductions.append(
            ir.Reduction(ir.Local("lasted", INT64), _MAXIMUM, zero, let(body, lasted))
        )
    private = [part for array in tile.arrays for part in array.parts]
    return ir.Loop(tile.axes, body, reductions, private, lines=step.lines)


class _Tile:
    """Sorts a step's `Let`s by what they vary with: the item, the step, or both."""

    def __init__(self, step: Step, finish: Test | None) -> None:
        self.step, self.finish = step, finish
        counters = {axis.counter for axis in step.axes}
        by_item = {*counters, *step.before.values()}
        by_step = {step.counter, *step.scalars_before.values()}
        by_step.update(local for place, local in step.before.items() if place in step.after)
        for each in step.lets:
            sources = read_by(each)
            if not by_item.isdisjoint(sources):
                by_item.add(each.target)
            if not by_step.isdisjoint(sources):
                by_step.add(each.target)
        lets: Body = [ir.Let(x, place) for place, x in step.before.items() if x not in by_step]
        lets += step.lets
        results = locals_in([*step.after.values(), finish and finish.value])
        varying = [x for x in step.lets if x.target in by_item and x.target in by_step]
        self.lane_lets = needed_for(varying, results)
        # An array with a row for each step is better read row by row, as the loop stands.
        require(counters.isdisjoint(symbols_in(x for y in self.lane_lets for x in indices_of(y))))
        used = dict.fromkeys([*results, *(x for each in self.lane_lets for x in read_by(each))])
        fixed = [x for x in used if x in by_item and x not in by_step]
        self.fixed_lets = needed_for(lets, fixed)
        self.by_item = by_item

        values = [*step.after.values(), *fixed, *(x.target for x in varying)]
        self.bytes = lane_bytes(value.dtype for value in values)
        self.width = _VECTORS_IN_A_TILE * CPU.vector_bytes // self.bytes
        self.state = {x: LaneArray(x.buffer.dtype, self.width, self.bytes) for x in step.after}
        self.fixed = {x: LaneArray(x.dtype, self.width, self.bytes) for x in fixed}
        self.arrays = [*self.state.values(), *self.fixed.values()]
        require(len(self.arrays) <= _MOST_ARRAYS)
        self._place()

    def _place(self) -> None:
        """Chooses the axis of the lanes. Sets the kernel's `axes` and a tile's count of `items`."""
        axes, places = list(self.step.axes), dict[ir.Local, Index]()
        loads = [ir.Let(ir.Local("t", place.buffer.dtype), place) for place in self.state]
        memory = ir.Loop(list(axes), [*self.fixed_lets, *loads])
        while len(axes) > 1 and are_one_run(memory, axes[-2], axes[-1]):
            *axes, outer, inner = axes
            places[outer.counter] = 0
            axes.append(ir.Axis(inner.counter, outer.extent * inner.extent))
        offset = next(iter(self.state)).offset

        def suitability(axis: ir.Axis) -> tuple[bool, bool]:
            return not at_least(self.width // 2, axis.extent), stride_of(offset, axis.counter) == 1

        along = max(reversed(axes), key=suitability)
        axes.remove(along)
        tiles, places[along.counter], self.items = strips_of(along.extent, self.width)
        self.axes, self._along, self._starts = [*axes, tiles], along.counter, places

    def _over_items(self, body: Body, lanes: ir.Axis) -> ir.Loop:
        counter, values = self._along, self._starts
        return bind(ir.Loop([lanes], body), values | {counter: values[counter] + lanes.counter})

    def copy_in(self) -> Body:
        """Copies the items in. The lanes past the last item repeat the first."""
        lanes, body = new_axis(self.items), list(self.fixed_lets)
        filled = list(self.fixed.values())
        for local, array in self.fixed.items():
            array.store(body, lanes.counter, local)
        for place, array in self.state.items():
            if place in self.step.before:
                array.store(body, lanes.counter, let(body, place))
                filled.append(array)

        def repeat_first(into: Body, lane: ir.Local) -> None:
            for part in (part for array in filled for part in array.parts):
                into.append(ir.Store(part, self.items + lane, let(into, ir.Load(part, 0))))

        spare = self.width - self.items
        padding = [] if spare == 0 else [loop(spare, repeat_first, ordered=True)]
        return [self._over_items(body, lanes), *padding]

    def copy_out(self) -> ir.Loop:
        """Copies the items' new state back to their arrays."""
        lanes, body = new_axis(self.items), Body()
        for place, array in self.state.items():
            body.append(ir.Store(place.buffer, place.offset, array.load(body, lanes.counter)))
        return self._over_items(body, lanes)

    def run_steps(self, first: ir.Local, count: Index, lasted: ir.Local) -> Body:
        """Runs the steps, until the loop would end or raise, or the tile is finished."""
        step, before = self.step, Body()
        running = let(before, TRUE, mutable=True)
        own = {x: let(before, x, mutable=True) for x in step.scalars_before}
        steps = new_axis(count)
        guarded: Body = [ir.Assign(running, FALSE)]
        guarded.append(ir.Let(step.counter, ir.IndexValue(first + steps.counter)))
        guarded += [ir.Let(step.scalars_before[x], mutable) for x, mutable in own.items()]
        body = guarded
        for position, each in enumerate([*step.lets, None]):
            if checks := step.early_checks.get(position):
                body.append(branch := ir.If(_all(body, checks), []))
                body = branch.then
            if each is not None and each.target not in self.by_item:
                body.append(each)
        body.append(lanes := self._lane_loop())
        goes_on = [*step.late_checks, Check(step.proceeds, True)]
        for alive in lanes.reductions:
            goes_on.append(Check(compute("{0} != 0", BOOL, alive.target, into=body), True))
            total = compute("{0} + {1}", INT64, lasted, goes_on[-1].condition, into=body)
            body.append(ir.Assign(lasted, total))
        body += [ir.Assign(mutable, step.scalars_after[x]) for x, mutable in own.items()]
        body.append(ir.Assign(running, _all(body, goes_on)))
        return [*before, bind(ir.Loop([steps], [ir.If(running, guarded)], ordered=True), {})]

    def _lane_loop(self) -> ir.Loop:
        lanes, body = new_axis(self.width), Body()
        before = self.step.before
        loaded = {before[x]: array for x, array in self.state.items() if x in before} | self.fixed
        for local, array in loaded.items():
            body.append(ir.Let(local, array.load(body, lanes.counter)))
        body += self.lane_lets
        for place, array in self.state.items():
            array.store(body, lanes.counter, self.step.after[place])
        reductions = []
        if self.finish is not None:
            dtype = np.dtype(f"i{self.bytes}")
            code = "{0} ? 0 : -1" if self.finish.idle.value else "{0} ? -1 : 0"
            either = arithmetic("bitwise_or", dtype)
            alive = compute(code, dtype, self.finish.value, into=body)
            none = ir.Constant.of(0, dtype)
            reductions.append(ir.Reduction(ir.Local("alive", dtype), either, none, alive))
        return ir.Loop([lanes], body, reductions)


def _all(into: Body, checks: Sequence[Check]) -> ir.Local:
    code = " & ".join(f"{'' if x.passing else '!'}{{{k}}}" for k, x in enumerate(checks))
    return compute(code, BOOL, *(check.condition for check in checks), into=into)
