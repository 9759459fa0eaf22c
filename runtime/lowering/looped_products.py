"""Turns the small matrix products of a counted loop into a few large ones.

    for i in range(n):                 for each strip of iterations:
        h = f(x[i]) @ w                    for i in the strip: t[i] = f(x[i])
        state = g(state, h)                h = t @ w
                                           for i in the strip: state = g(state, h[i])

This is strip mining and loop distribution. What a product needs moves ahead with it, so it must not
depend on an earlier iteration. A strip is short enough that its temporaries stay small.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from tostatic.kernels import ir
from tostatic.kernels.analysis import Footprint, assigned_in, defined_in
from tostatic.kernels.builder import INT64
from tostatic.kernels.cost import CPU, estimate
from tostatic.kernels.index import (
    Index,
    Symbol,
    at_least,
    maximum,
    minimum,
    product,
    stride_of,
    substitute,
    symbols_in,
)
from tostatic.kernels.transforms import copied
from tostatic.runtime.base.errors import Location

from .looped_dots import with_dots_as_products
from .memory import room_for_all_iterations
from .parallelize import as_kernel
from .strips import (
    WITHOUT_EFFECTS,
    Shift,
    bytes_in,
    footprint_in,
    is_below,
    named,
    offsets_in,
    opaque_buffers,
    with_vector_first,
)

_FEWEST_ITERATIONS = 8
_FEW_ROWS = 64
"""A product of this many rows is limited by arithmetic, and no longer by reading its matrix."""
_SMALL_WORK = 1 << 20
"""The multiplications up to which threads do better with whole products than with parts of one."""
_STRIP_BYTES = CPU.second_level_cache_bytes // 2
"""The size of one strip's temporaries, which leaves half of the cache to the matrices."""
_LONGEST_STRIP = 1024
_PLAIN = WITHOUT_EFFECTS | ir.Assign | ir.Store | ir.If | ir.While | ir.Swap | ir.Sort | ir.Nonzero
"""The kinds of statement that neither end a run nor call other code."""


def as_blocked_products(loop: ir.While, location: Location | None) -> list[ir.Statement] | None:
    """The statements that replace a loop, or None if no product can move out of it."""
    if loop.count is None or loop.proceed is not None or estimate(loop.count) < _FEWEST_ITERATIONS:
        return None
    body, dots = with_dots_as_products(loop)
    if not any(isinstance(statement, ir.MatrixProduct) for statement in body):
        return None
    plan = _Distribution(replace(loop, body=body))
    if not all(call in plan.early and plan.stacked(call, 2) for call in dots):
        plan = _Distribution(loop)
    return plan.statements(location) if plan.early else None


class _Distribution:
    """Chooses the statements of a loop that run `early`, for a whole strip at a time."""

    def __init__(self, loop: ir.While) -> None:
        assert loop.count is not None
        self.loop, self.count = loop, loop.count
        self.found = {statement: footprint_in([statement]) for statement in loop.body}
        self.varying: set[Symbol] = {*defined_in([loop]), *assigned_in(loop.body)}
        opaque = opaque_buffers(loop.body)
        self.temporaries = {
            each.buffer: each
            for each in loop.body
            if isinstance(each, ir.Allocate) and each.buffer not in opaque
            if each.size == product(each.buffer.shape) and self._is_invariant([each.size])
            if at_least(each.size, 0)
        }
        self.exits = [x for x in ir.walk(loop.body) if not isinstance(x, _PLAIN)]
        self.early = self._needed_by_products(self._movable())

    def _is_invariant(self, indices: Sequence[Index]) -> bool:
        return self.varying.isdisjoint(symbols_in(indices))

    def _movable(self) -> list[ir.Statement]:
        """The statements that could run before the earlier iterations have."""
        if not all(isinstance(x, ir.HostCall) and x.raises for x in self.exits):
            return []
        written = {buffer for found in self.found.values() for buffer in found.writes}
        unknown = self.varying - {self.loop.counter}
        blocked = written - self.temporaries.keys()
        read_later: set[ir.Buffer] = set()
        movable: list[ir.Statement] = []
        for statement, found in self.found.items():
            if (
                isinstance(statement, WITHOUT_EFFECTS)
                and not (isinstance(statement, ir.Let) and statement.mutable)
                and unknown.isdisjoint(found.uses)
                and blocked.isdisjoint(found.buffers)
                and read_later.isdisjoint(found.writes)
                and self._has_fixed_shape(statement)
                and (not self.exits or self._is_safe_anywhere(statement))
            ):
                movable.append(statement)
                unknown -= {*found.defines}
            else:
                blocked.update(found.writes)
                read_later.update(found.reads)
        return movable

    def _has_fixed_shape(self, statement: ir.Statement) -> bool:
        if not isinstance(statement, ir.MatrixProduct):
            return True
        left, right = statement.left, statement.right
        steps = [self._step(left), self._step(right)]
        sizes = [*statement.batch, statement.rows, statement.inner, statement.columns]
        starts = [substitute(x.offset, {self.loop.counter: 0}) for x in (left, right)]
        known = [step for step in steps if step is not None]
        return (
            len(known) == 2
            and self._is_invariant([*known, *sizes, *starts, *left.strides, *right.strides])
            and statement.offset == 0
            and product(statement.result.shape) == product([*sizes[:-2], sizes[-1]])
            and statement.result.dtype.kind == "f"
        )

    def _is_safe_anywhere(self, statement: ir.Statement) -> bool:
        """Whether a statement stays within its arrays even where a check would have stopped it."""
        if isinstance(statement, ir.Allocate):
            return True
        if not all(_can_clamp(x.target) for x in ir.walk([statement]) if _assumes_bounds(x)):
            return False
        accesses = offsets_in([statement])
        return accesses is not None and all(
            (buffer.role in ("input", "private") or buffer in self.temporaries)
            and buffer.strides is None
            and is_below(offset, product(buffer.shape))
            for buffer, offset in accesses
        )

    def _step(self, matrices: ir.Matrices) -> Index | None:
        """How far an operand moves from one iteration of a strip to the next."""
        step = stride_of(matrices.offset, self.loop.counter)
        if step is not None and matrices.buffer in self.temporaries:
            return step + product(matrices.buffer.shape)
        return step

    def _needed_by_products(self, movable: list[ir.Statement]) -> list[ir.Statement]:
        """The products that gain from moving, and the statements that they depend on."""
        needed = Footprint()
        early = []
        for statement in reversed(movable):
            found = self.found[statement]
            if (
                (isinstance(statement, ir.MatrixProduct) and self._gains(statement))
                or not needed.uses.isdisjoint(found.defines)
                or any(buffer in needed.buffers for buffer in found.writes)
                or any(buffer in needed.writes for buffer in found.reads)
            ):
                early.append(statement)
                needed.reads += found.reads
                needed.writes += found.writes
                needed.uses |= found.uses
        return early[::-1]

    def _gains(self, call: ir.MatrixProduct) -> bool:
        """Whether a product is faster for a whole strip than once in each iteration."""
        if self.stacked(call, 2) and estimate(minimum(call.rows, call.columns)) < _FEW_ROWS:
            return True
        work = product([*call.batch, call.rows, call.inner, call.columns])
        return estimate(work) <= _SMALL_WORK

    def stacked(self, call: ir.MatrixProduct, length: Index) -> ir.MatrixProduct | None:
        """The products of `length` iterations as one with more rows, if their operands allow it."""
        if call.batch:
            return None
        if self._step(call.left) == 0:
            call = with_vector_first(call)
        left, right = call.left, call.right
        step, (down, across) = self._step(left), left.strides
        if step is None or self._step(right) != 0:
            return None
        down = step if call.rows == 1 else down
        by_rows = across == 1 and at_least(down, call.inner)
        by_columns = down == 1 and at_least(across, call.rows * self.count)
        if step != down * call.rows or not (by_rows or by_columns):
            return None
        return replace(call, left=replace(left, strides=(down, across)), rows=length * call.rows)

    def _for_a_strip(self, call: ir.MatrixProduct, begin: Index, length: Index) -> ir.Statement:
        whole = self.stacked(call, length)
        if whole is None:
            left, right = (
                replace(x, strides=(self._step(x) or 0, *x.strides))
                for x in (call.left, call.right)
            )
            whole = replace(call, left=left, right=right, batch=(length, *call.batch))
        return Shift({self.loop.counter: begin}, {}).statement(whole)

    def _longest_strip(self, buffers: Sequence[ir.Buffer]) -> Index:
        """As many iterations as fit the cache, or more if a large matrix is then read less often.

        A strip's results are then still no larger than that matrix.
        """
        length = minimum(_STRIP_BYTES // maximum(bytes_in(buffers), 1), _LONGEST_STRIP)
        for call in self.early:
            if isinstance(call, ir.MatrixProduct) and (one := self.stacked(call, 1)):
                matrix = one.inner * one.columns * one.result.dtype.itemsize
                affordable = matrix // maximum(bytes_in(buffers), 1)
                length = maximum(length, minimum(_FEW_ROWS // maximum(one.rows, 1), affordable))
        return maximum(minimum(length, self.count), 1)

    def statements(self, location: Location | None) -> list[ir.Statement]:
        """The loop over strips. Each product is a stage, as are the statements between them."""
        early: list[ir.Statement] = [x for x in self.early if not isinstance(x, ir.Allocate)]
        stages: list[list[ir.Statement]] = []
        for is_product, group in itertools.groupby(
            early, lambda x: isinstance(x, ir.MatrixProduct)
        ):
            run = [*group]
            stages += [[x] for x in run] if is_product else [run]
        stages.append([x for x in self.loop.body if x not in self.early])
        found = [footprint_in(stage) for stage in stages]
        moved = {x.buffer for x in self.early if isinstance(x, ir.Allocate)}
        # An array that stays within one stage needs no copy for each iteration.
        expanded = [
            buffer
            for buffer in self.temporaries
            if buffer in moved
            if sum(buffer in each.buffers for each in found) > 1
            or any(
                isinstance(x, ir.MatrixProduct) and buffer in self.found[x].buffers for x in early
            )
        ]
        used = {local for each in found for local in each.uses}
        spills = {
            local: ir.Buffer(local.name, local.dtype, "arena", (1,))
            for each in found
            for local in each.defines
            if local in used
        }
        result: list[ir.Statement] = [*room_for_all_iterations(self.loop, self.loop.body, set())]
        longest = named(result, "strip", self._longest_strip(expanded), lower=1)
        strips = (maximum(self.count, 0) + longest - 1) // longest
        strip = ir.Local("strip", INT64, 0, strips - 1)
        begin, length = strip * longest, ir.Local("length", INT64, 1, longest)
        body: list[ir.Statement] = [
            ir.Let(length, ir.IndexValue(minimum(longest, self.count - begin)))
        ]
        sizes = {buffer: product(buffer.shape) for buffer in [*expanded, *spills.values()]}
        for stage, each in zip(stages, found, strict=True):
            if stage is not stages[-1] and isinstance(call := stage[0], ir.MatrixProduct):
                body.append(self._for_a_strip(call, begin, length))
                continue
            if self.exits and stage is not stages[-1]:
                stage = _with_bounds_enforced(stage)
            own = [x for x in self.temporaries if x in moved and x not in sizes]
            stage = [
                *(self.temporaries[x] for x in own if x in each.buffers),
                *(ir.Let(x, ir.Load(spills[x], 0)) for x in spills if x in each.uses),
                *stage,
                *(ir.Store(spills[x], 0, x) for x in each.defines if x in spills),
            ]
            body.append(self._over_a_strip(stage, begin, length, sizes, location))
        for buffer, size in sizes.items():
            buffer.shape = (longest * size,)
            result.append(ir.Allocate(buffer, longest * size))
        return [*result, ir.While(strip, strips, None, body, lines=self.loop.lines)]

    def _over_a_strip(
        self,
        stage: list[ir.Statement],
        begin: Index,
        length: ir.Local,
        sizes: dict[ir.Buffer, Index],
        location: Location | None,
    ) -> ir.Statement:
        """A loop, or a kernel if possible, that runs a stage for each iteration of a strip."""
        counter, step = self.loop.counter, ir.Local("step", INT64, 0, length - 1)
        shift = Shift({counter: begin + step}, {x: step * size for x, size in sizes.items()})
        body = [ir.Let(counter, ir.IndexValue(begin + step)), *shift.block(stage)]
        inner = copied(ir.While(step, length, None, body, lines=self.loop.lines))
        return as_kernel(inner, location) or inner


def _assumes_bounds(statement: ir.Statement) -> TypeGuard[ir.Let]:
    """Whether a statement gives a local bounds that may hold only after a check has passed."""
    if not isinstance(statement, ir.Let):
        return False
    lower, upper, value = statement.target.lower, statement.target.upper, statement.value
    index = value.index if isinstance(value, ir.IndexValue) else value
    if not isinstance(index, Index):
        return lower is not None or upper is not None
    is_above = lower is None or at_least(index, lower)
    return not (is_above and (upper is None or at_least(upper, index)))


def _can_clamp(local: ir.Local) -> bool:
    return (
        isinstance(local.lower, int) and isinstance(local.upper, int) and local.lower <= local.upper
    )


def _with_bounds_enforced(statements: Sequence[ir.Statement]) -> list[ir.Statement]:
    """Clamps the subscripts that run ahead of their checks. A valid one stays as it is."""
    result: list[ir.Statement] = []
    for each in statements:
        if isinstance(each, ir.Loop):
            each = replace(each, body=_with_bounds_enforced(each.body))
        elif isinstance(each, ir.If):
            each = ir.If(each.condition, *map(_with_bounds_enforced, ir.nested_lists(each)))
        elif _assumes_bounds(each):
            unchecked = ir.Local("unchecked", INT64)
            lower, upper = each.target.lower, each.target.upper
            assert lower is not None and upper is not None
            result.append(ir.Let(unchecked, each.value))
            each = replace(each, value=ir.IndexValue(minimum(maximum(unchecked, lower), upper)))
        result.append(each)
    return result
