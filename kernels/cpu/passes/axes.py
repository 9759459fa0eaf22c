"""Loop collapsing and unrolling, which give loops long innermost axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels.analysis import access_of, has_loops, indices_of, operands_of, quotients_in
from tostatic.kernels.builder import new_axis
from tostatic.kernels.index import (
    Atom,
    Compound,
    Index,
    Symbol,
    at_least,
    split_multiples,
    stride_of,
    substitute,
)
from tostatic.kernels.ir import Axis, If, Let, Loop, Statement, walk
from tostatic.kernels.transforms import bind, map_branches

from .accumulators import accumulate_each
from .reductions import accumulated, partial_of, with_real_sums

_LONGEST_UNROLLED = 8
_LONGEST_ALWAYS_UNROLLED = 4
_MOST_UNROLLED_STATEMENTS = 200
_LONGEST_FOLD, _MOST_FOLDED_STATEMENTS = 16, 600


def simplify_axes(kernel: Loop) -> list[Statement]:
    """Collapses and unrolls the loops of a kernel. One left with no axes gives way to its body."""
    return _simplify([kernel], nested=False)


def with_short_axes_unrolled(kernel: Loop) -> Loop:
    """A kernel without its short inner loops, its axes of extent 1 and its tiny last axes."""
    kernel = _without_single_steps(kernel)
    body: list[Statement] = []
    for each in _simplify(kernel.body, nested=True):
        if isinstance(each, Loop) and _is_short_fold(each):
            body += _dissolved(_unrolled(each))
        else:
            body.append(each)
    kernel = replace(kernel, body=body)
    while kernel.axes and _should_unroll(kernel, nested=False):
        kernel = _unrolled(kernel)
    return kernel


def _is_short_fold(loop: Loop) -> bool:
    """Whether a loop only reduces a few values, such as the distances to a scene's objects."""
    extent = loop.axes[0].extent if len(loop.axes) == 1 else None
    if not isinstance(extent, int) or loop.private or not all(type(x) is Let for x in loop.body):
        return False
    return 0 < extent <= _LONGEST_FOLD and extent * len(loop.body) <= _MOST_FOLDED_STATEMENTS


def _simplify(statements: Sequence[Statement], nested: bool) -> list[Statement]:
    simplified: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            simplified.append(map_branches(statement, lambda side: _simplify(side, nested)))
        elif isinstance(statement, Loop):
            loop, *after = with_real_sums(
                _unflattened(statement if nested else bind(statement, {}))
            )
            assert isinstance(loop, Loop)
            loop = _collapsed(replace(loop, body=_simplify(loop.body, nested=True)))
            while loop.axes and _should_unroll(loop, nested):
                loop = _unrolled(loop)
            simplified += [loop] if loop.axes or loop.private else _dissolved(loop)
            simplified += after
        else:
            simplified.append(statement)
    return simplified


def _dissolved(loop: Loop) -> list[Statement]:
    """The statements of a loop that has no axes, its reductions included."""
    statements: list[Statement] = []
    for statement in accumulated(loop):
        statements += statement.body if isinstance(statement, Loop) else [statement]
    return statements


def _unflattened(loop: Loop) -> Loop:
    """Splits each axis that a reshape has made of several, so that no subscript divides by it."""
    if any(reduction.position for reduction in loop.reductions):
        return loop
    quotients = quotients_in(loop.body)
    for number, axis in enumerate(loop.axes):
        divisors = [
            x.right
            for x in quotients
            if x.left is axis.counter and split_multiples(axis.extent, x.right)[1] == 0
            if at_least(x.right, 0) and at_least(split_multiples(axis.extent, x.right)[0], 0)
        ]
        if divisors:
            length = next((x for x in divisors if all(x % y == 0 for y in divisors)), divisors[0])
            outer, inner = new_axis(split_multiples(axis.extent, length)[0]), new_axis(length)
            known: dict[Atom, Index] = {
                Compound("floor_divide", axis.counter, length): outer.counter
            }
            loop = bind(loop, {axis.counter: outer.counter * length + inner.counter}, known)
            loop.axes[number:number] = outer, inner
            return _unflattened(loop)
    return loop


def _collapsed(loop: Loop) -> Loop:
    """Drops axes of extent 1, and joins neighbouring axes that walk memory as one."""
    for number in reversed(range(len(loop.axes))):
        axis = loop.axes[number]
        if axis.extent == 1:
            loop = bind(loop, {axis.counter: 0})
        elif number + 1 < len(loop.axes) and are_one_run(loop, axis, loop.axes[number + 1]):
            inner = loop.axes[number + 1]
            joined = new_axis(axis.extent * inner.extent)
            loop = bind(loop, {axis.counter: 0, inner.counter: joined.counter})
            loop.axes.insert(number, joined)
    return loop


def are_one_run(loop: Loop, outer: Axis, inner: Axis) -> bool:
    """Whether the two counters matter only through `outer * inner.extent + inner`."""
    counters = {outer.counter, inner.counter}
    flat: dict[Symbol, Index] = {outer.counter: 0}
    flat[inner.counter] = outer.counter * inner.extent + inner.counter
    return all(
        counters.isdisjoint(operands_of(statement))
        and all(substitute(index, flat) == index for index in indices_of(statement))
        for statement in walk([loop])
    )


def _should_unroll(loop: Loop, nested: bool) -> bool:
    extent = loop.axes[-1].extent
    if not isinstance(extent, int) or not 0 < extent <= _LONGEST_UNROLLED:
        return False
    if extent * sum(1 for _ in walk(loop.body)) > _MOST_UNROLLED_STATEMENTS:
        return False
    if loop.private and any(reduction.position for reduction in loop.reductions):
        return False
    if has_loops(loop.body):
        return extent <= _LONGEST_ALWAYS_UNROLLED and _interleaves_reads(loop)
    if len(loop.axes) > 1:
        return extent <= _LONGEST_ALWAYS_UNROLLED
    return nested


def _interleaves_reads(loop: Loop) -> bool:
    """Whether inner loops read items that are adjacent along the last axis, like x, y and z."""
    inner = [statement for statement in loop.body if isinstance(statement, Loop)]
    return not loop.ordered and any(
        access and stride_of(access.offset, loop.axes[-1].counter) == 1
        for access in map(access_of, walk(inner))
    )


def unrolled_by(loop: Loop, factor: int) -> list[Statement]:
    """Unrolls a loop of one axis by a factor of its extent."""
    (axis,) = loop.axes
    axes = [new_axis(axis.extent // factor), new_axis(factor)]
    loop = replace(
        bind(loop, {axis.counter: axes[0].counter * factor + axes[1].counter}), axes=axes
    )
    loop = _unrolled(_without_single_steps(loop))
    return [loop] if loop.axes else _dissolved(loop)


def _without_single_steps(loop: Loop) -> Loop:
    return bind(loop, {axis.counter: 0 for axis in loop.axes if axis.extent == 1})


def _unrolled(loop: Loop) -> Loop:
    """Unrolls the last axis completely."""
    *outer, last = loop.axes
    assert isinstance(last.extent, int)
    copies = [bind(replace(loop, axes=[last]), {last.counter: i}) for i in range(last.extent)]
    private = [buffer for copy in copies for buffer in copy.private]
    if loop.ordered:
        body = [statement for copy in copies for statement in copy.body]
    else:
        body = _interleaved([copy.body for copy in copies])
    dissolves = not outer and not private
    reductions = []
    for number, whole in enumerate(loop.reductions):
        part = whole if dissolves else partial_of(whole)
        body += accumulate_each(part, [copy.reductions[number].value for copy in copies])
        if not dissolves:
            reductions.append(replace(whole, value=part.target))
    return Loop(outer, body, reductions, private, loop.ordered, loop.lines)


def _interleaved(bodies: Sequence[Sequence[Statement]]) -> list[Statement]:
    """Unroll-and-jam: merges the inner loops of independent iterations, to share their loads."""
    if not has_loops(bodies[0]) or len({len(body) for body in bodies}) > 1:
        return [statement for body in bodies for statement in body]
    merged: list[Statement] = []
    for siblings in zip(*bodies, strict=True):
        loops = [statement for statement in siblings if isinstance(statement, Loop)]
        shapes = {(loop.ordered, *(axis.extent for axis in loop.axes)) for loop in loops}
        if len(loops) < len(siblings) or len(shapes) > 1:
            merged += siblings
            continue
        first = loops[0]
        axes = [new_axis(axis.extent) for axis in first.axes]
        copies = [
            bind(loop, {old.counter: new.counter for old, new in zip(loop.axes, axes, strict=True)})
            for loop in loops
        ]
        reductions = [reduction for copy in copies for reduction in copy.reductions]
        private = [buffer for copy in copies for buffer in copy.private]
        body = _interleaved([copy.body for copy in copies])
        merged.append(Loop(axes, body, reductions, private, first.ordered))
    return merged
