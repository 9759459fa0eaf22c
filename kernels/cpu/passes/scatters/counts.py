"""Privatisation: each part of a long histogram counts into bins of its own, which are then added.

    for i in order:               for part:
        bins[f(i)] += 1     ->        for i of the part, in order: own[part][f(i)] += 1
                                  for k: bins[k] += sum(own[:, k])

Only integers are counted in this way, since their sums are the same in any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels.analysis import assigned_in, footprint, mentioned_in
from tostatic.kernels.builder import Body, Temporaries, let, load, loop, new_axis
from tostatic.kernels.cost import CPU
from tostatic.kernels.index import Index, at_least, maximum, minimum, product, symbols_in
from tostatic.kernels.ir import (
    Allocate,
    Apply,
    Buffer,
    Constant,
    If,
    Let,
    Load,
    Local,
    Loop,
    ScalarFunction,
    Schedule,
    Statement,
    Store,
    While,
    walk,
)
from tostatic.kernels.transforms import bind, inherit_lines, map_branches

from .updates import FEWEST_UPDATES, updated_offset

_MOST_PARTS = 16
_UPDATES_PER_BIN = 4
"""A part needs this many updates for each bin, to pay for clearing and adding its own bins."""


def privatize_counts(schedule: Schedule) -> Schedule:
    """Rewrites each long integer histogram so that threads can share it."""
    temporaries = Temporaries(schedule.slots)
    return replace(schedule, body=_visit(schedule.body, temporaries), slots=temporaries.slots)


def _visit(statements: Sequence[Statement], temporaries: Temporaries) -> Body:
    body = Body()
    for statement in statements:
        if isinstance(statement, If):
            body.append(map_branches(statement, lambda side: _visit(side, temporaries)))
        elif type(statement) is While:
            body.append(replace(statement, body=_visit(statement.body, temporaries)))
        elif isinstance(statement, Loop) and (found := _counted(statement)):
            body += _privatized(statement, *found, _size_of(found[0], body), temporaries)
        else:
            body.append(statement)
    return body


def _counted(scatter: Loop) -> tuple[Buffer, ScalarFunction] | None:
    """The bins and the addition, if all that a loop does is `bins[f(i)] += g(i)` on integers."""
    stores = [x for x in scatter.body if isinstance(x, Store)]
    if len(stores) != 1 or stores[0].buffer.dtype.kind not in "iu":
        return None
    if updated_offset(scatter) is None:
        return None
    (store,), uses = stores, mentioned_in(scatter.body)
    values = {x.target: x.value for x in scatter.body if isinstance(x, Let)}
    old = [
        x for x, value in values.items() if isinstance(value, Load) and value.buffer is store.buffer
    ]
    total = values.get(store.value) if isinstance(store.value, Local) else None
    if not isinstance(total, Apply) or total.function.name != "add" or len(old) != 1:
        return None
    is_only_added = old[0] in total.operands and sum(x in (*old, store.value) for x in uses) == 2
    return (store.buffer, total.function) if is_only_added else None


def _size_of(bins: Buffer, earlier: Sequence[Statement]) -> Index | None:
    """The number of bins, or None if it is unknown.

    The size of an arena buffer comes from its `Allocate` among the `earlier` statements, provided
    that nothing but stores has changed the buffer since.
    """
    if bins.role != "arena":
        return product(bins.shape) if bins.strides is None else None
    for number, statement in reversed([*enumerate(earlier)]):
        if isinstance(statement, Allocate) and statement.buffer is bins:
            is_constant = symbols_in([statement.size]).isdisjoint(assigned_in(earlier[number:]))
            return statement.size if is_constant else None
        moving = (x for x in walk([statement]) if not isinstance(x, Store))
        if any(bins in footprint(x).writes for x in moving):
            break
    return None


def _privatized(
    scatter: Loop, bins: Buffer, add: ScalarFunction, size: Index | None, temporaries: Temporaries
) -> Body:
    """The statements that replace a histogram with `size` bins."""
    (axis,), body = scatter.axes, Body()
    if size is None:
        return [scatter]
    size = maximum(size, 0)
    parts = minimum(axis.extent // (_UPDATES_PER_BIN * size + FEWEST_UPDATES // 2), _MOST_PARTS)
    parts = maximum(parts - parts % 2, 1)
    stride = size + CPU.cache_line_bytes  # so that no two threads write to one line
    if parts == 1:
        return [scatter]
    if bins.role == "arena":  # the first part counts into the real bins, and the others after them
        copies, first = bins, 1
        body.append(Allocate(bins, (parts - 1) * stride + size, keep=True))
    elif at_least(parts, 2):
        copies, first = temporaries.allocate(body, bins.dtype, parts * stride), 0
    else:
        return [scatter]
    share, zero = (axis.extent + parts - 1) // parts, Constant.of(0, bins.dtype)

    def count(into: Body, part: Local) -> None:
        start = part * stride
        step = new_axis(minimum(maximum(axis.extent - part * share, 0), share))
        cleared = size * minimum(part + 1 - first, 1)
        into.append(loop(cleared, lambda body, k: body.append(Store(copies, start + k, zero))))
        updates = bind(scatter, {axis.counter: part * share + step.counter})
        for each in updates.body:
            if isinstance(each, Store):
                each.buffer, each.offset = copies, each.offset + start
            elif isinstance(each, Let) and isinstance(x := each.value, Load) and x.buffer is bins:
                each.value = Load(copies, x.offset + start)
        into.append(replace(updates, axes=[step]))

    def add_part(into: Body, part: Local) -> None:
        def add_bin(into: Body, k: Local) -> None:
            terms = load(into, bins, k), load(into, copies, (part + first) * stride + k)
            into.append(Store(bins, k, let(into, Apply(add, terms))))

        into.append(loop(size, add_bin))

    body += loop(parts, count), loop(parts - first, add_part, ordered=True)
    inherit_lines(body, scatter.lines)
    return body
