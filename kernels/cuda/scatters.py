"""Spreads long scatters over the device, with exactly the result of going through them in order.

The order does not matter where all store one value, or add to an integer. Otherwise the updates
are sorted by their places, and one thread makes all those of a place.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tostatic.kernels import ir
from tostatic.kernels.index import at_least

from . import uses
from .rewriting import BOOL, INT64, Temporaries, axis, compare, let, position_in, size_of

LONGEST_SERIAL = 512
_ENOUGH_ROWS = 1024
"""With so many threads at work, sorting every update would take longer."""


class AtomicAdd(ir.Store):
    """Adds to an integer of 4 or 8 bytes, which other iterations may add to as well."""


@dataclass(frozen=True)
class _Scatter:
    """At each point of `axes`: `lets`, then `item` goes to `target`, through `combine` if any."""

    axes: list[ir.Axis]
    serial: list[ir.Axis]
    lets: list[ir.Statement]
    target: ir.Load
    item: ir.Operand
    combine: ir.ScalarFunction | None


def spread_scatter(loop: ir.Statement, temporaries: Temporaries) -> list[ir.Statement] | None:
    if not isinstance(loop, ir.Loop) or (scatter := _recognised(loop)) is None:
        return None
    length, buffer, offset = size_of(scatter.serial), scatter.target.buffer, scatter.target.offset
    if at_least(LONGEST_SERIAL, length):
        return None
    rows = [each for each in scatter.axes if each not in scatter.serial]
    # With the rows innermost, neighbouring threads mostly touch neighbouring elements.
    spread = replace(loop, axes=[*scatter.serial, *rows], ordered=False)
    if scatter.combine is None and _is_uniform(scatter):
        return [replace(spread, body=[*scatter.lets, ir.Store(buffer, offset, scatter.item)])]
    is_word = buffer.dtype.kind in "iu" and buffer.dtype.itemsize >= 4
    if scatter.combine is not None and scatter.combine.name == "add" and is_word:
        return [replace(spread, body=[*scatter.lets, AtomicAdd(buffer, offset, scatter.item)])]
    if at_least(size_of(rows), _ENOUGH_ROWS):
        return None
    by_sorting = _by_sorting(scatter, spread, temporaries)
    if isinstance(length, int):
        return by_sorting
    test: list[ir.Statement] = []
    is_long = let(test, compare("greater", let(test, ir.IndexValue(length)), LONGEST_SERIAL))
    return [*test, ir.If(is_long, by_sorting, [loop])]


def _recognised(outer: ir.Loop) -> _Scatter | None:
    axes: list[ir.Axis] = []
    serial: list[ir.Axis] = []
    lets: list[ir.Let] = []
    before: list[ir.Statement] = []
    last: ir.Statement = outer
    while isinstance(last, ir.Loop) and last.body and not (last.private or last.reductions):
        axes += last.axes
        serial += last.axes if last.ordered else []
        *before, last = last.body
        if not all(isinstance(each, ir.Let) and not each.mutable for each in before):
            return None
        lets += [each for each in before if isinstance(each, ir.Let)]
    if not serial or not isinstance(last, ir.Store):
        return None
    if not uses.defined_in([outer]).isdisjoint(uses.locals_in([each.extent for each in axes])):
        return None
    if {each.target for each in lets}.isdisjoint(uses.locals_in([last.offset])):
        return None
    target, item, combine = ir.Load(last.buffer, last.offset), last.value, None
    old = next((each.target for each in lets if each.value == target and each in before), None)
    update = next((each.value for each in lets if each.target is item), None)
    if isinstance(update, ir.Apply) and len(update.operands) == 2 and update.operands[0] is old:
        lets = [each for each in lets if each.target not in (old, item)]
        used = uses.mentioned_in([*lets, ir.Store(last.buffer, last.offset, update.operands[1])])
        if not {old, item}.isdisjoint(used):
            return None
        item, combine = update.operands[1], update.function
    if uses.storage_of(last.buffer) in uses.loaded_in(lets):
        return None
    return _Scatter(axes, serial, [*lets], target, item, combine)


def _is_uniform(scatter: _Scatter) -> bool:
    """Whether all updates of one place store the same value."""
    # An axis inside an ordered one keeps its places apart only within one step of that one.
    varying = {each.counter for each in scatter.axes[scatter.axes.index(scatter.serial[0]) :]}
    for statement in scatter.lets:
        if not varying.isdisjoint(uses.read_by(statement)):
            varying.update(uses.results_of(statement))
    return scatter.item not in varying


def _by_sorting(scatter: _Scatter, spread: ir.Loop, temporaries: Temporaries) -> list[ir.Statement]:
    size, dtype, position = size_of(spread.axes), scatter.item.dtype, position_in(spread.axes)
    result: list[ir.Statement] = []
    places, order = (temporaries.allocate(result, INT64, size) for _ in range(2))
    items, sorted_items = (temporaries.allocate(result, dtype, size) for _ in range(2))
    # A place that no update has stands at each end.
    sorted_places = temporaries.allocate(result, INT64, size + 2)
    result += [ir.Store(sorted_places, end, ir.Constant.of(-1, INT64)) for end in (0, size + 1)]

    body = [*scatter.lets]
    body.append(ir.Store(places, position, let(body, ir.IndexValue(scatter.target.offset))))
    result.append(replace(spread, body=[*body, ir.Store(items, position, scatter.item)]))
    result.append(ir.Sort(order, places, 1, size, positions=True))

    along, body = axis(size), []
    source = let(body, ir.Load(order, along.counter))
    body.append(ir.Store(sorted_places, along.counter + 1, let(body, ir.Load(places, source))))
    body.append(ir.Store(sorted_items, along.counter, let(body, ir.Load(items, source))))
    result.append(ir.Loop([along], body, lines=spread.lines))

    along = axis(size)
    body = _update(scatter, sorted_places, sorted_items, along.counter)
    return [*result, ir.Loop([along], body, lines=spread.lines)]


def _update(
    scatter: _Scatter, places: ir.Buffer, items: ir.Buffer, position: ir.Local
) -> list[ir.Statement]:
    """The last update of a place stores its item; with `combine`, the first makes them all."""
    target = scatter.target.buffer
    body: list[ir.Statement] = []
    then: list[ir.Statement] = []
    place = let(body, ir.Load(places, position + 1))
    neighbour = let(body, ir.Load(places, position + (2 if scatter.combine is None else 0)))
    body.append(ir.If(let(body, compare("not_equal", place, neighbour)), then))
    if scatter.combine is None:
        then.append(ir.Store(target, place, let(then, ir.Load(items, position))))
        return body
    total = let(then, let(then, ir.Load(target, place)), mutable=True)
    proceed = let(then, ir.Constant.of(True, BOOL), mutable=True)
    run = ir.While(ir.Local("step", INT64, 0), None, proceed, [])
    item = let(run.body, ir.Load(items, position + run.counter))
    run.body.append(ir.Assign(total, let(run.body, ir.Apply(scatter.combine, (total, item)))))
    following = let(run.body, ir.Load(places, position + run.counter + 2))
    run.body.append(ir.Assign(proceed, let(run.body, compare("equal", following, place))))
    then += [run, ir.Store(target, place, total)]
    return body
