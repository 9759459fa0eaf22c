"""Loop distribution: gives the steps that must run item by item a loop of their own.

The code around them can then be vectorised. Each of the resulting loops is called a phase.

for i in order:                     for block in order:
    total += exp(x[i])        ->        for i: values[i] = exp(x[block * B + i])
    y[i] = total                        for i in order: total += values[i]; y[...] = total
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tostatic.kernels.analysis import (
    access_of,
    accesses_in,
    assigned_in,
    defined_in,
    free_locals,
    has_loops,
    operands_of,
    written_in,
)
from tostatic.kernels.index import at_least
from tostatic.kernels.ir import Apply, Assign, Buffer, Let, Load, Local, Loop, Statement, Store
from tostatic.kernels.transforms import bind

from .reductions import over_blocks, split_last_axis

_BLOCK = 128
_SHORTEST = 16
_WORTH_A_PHASE = 12
"""The cost of arithmetic whose vector form repays a trip through memory."""
_MOST_PASSED = 12
"""The most values that the phases may pass on through private buffers."""

_SCALAR_FUNCTIONS = {
    "f": "gamma lgamma nextafter ldexp frexp_mantissa frexp_exponent".split(),
    "i": "fmod power gcd lcm divide_exactly multiply_overflows power_overflows".split(),
    "u": "fmod power gcd lcm".split(),
    "c": """sign power float_power exp2 expm1 log log2 log10 sin cos tan arcsin arccos arctan
        sinh cosh tanh arcsinh arccosh arctanh""".split(),
}
"""The functions that no C compiler vectorises, by the kind of their first operand."""


def distribute(loop: Loop) -> list[Statement]:
    """Splits an innermost loop into phases over blocks, which pass values in private buffers."""
    if not _can_be_split(loop) or len(_phases(loop)) < 2:
        return [loop]
    outer, _, block = split_last_axis(loop, _BLOCK)
    (axis,) = block.axes
    parts = [Loop([axis], body) for body in _phases(block)]
    parts[-1].ordered, parts[-1].reductions = loop.ordered, block.reductions
    definitions = {x.target: x for x in block.body if isinstance(x, Let)}
    phase_of = {x: part for part in parts for x in part.body}
    passed: dict[Local, Buffer] = {}
    for part in reversed(parts):
        for local in free_locals([part]):
            if local in definitions:
                if local not in passed:
                    passed[local] = Buffer(local.name, local.dtype, "private", (_BLOCK,))
                    phase_of[definitions[local]].body.append(
                        Store(passed[local], axis.counter, local)
                    )
                part.body.insert(0, Let(local, Load(passed[local], axis.counter)))
    if len(passed) > _MOST_PASSED or any(local.dtype == np.float16 for local in passed):
        return [loop]
    body: list[Statement] = [bind(part, {}) for part in parts]
    blocks = Loop(outer, body, private=list(passed.values()), ordered=loop.ordered)
    return over_blocks(loop, blocks, block)


def distribute_tails(statements: Sequence[Statement]) -> list[Statement]:
    """Moves costly code after a loop's inner loops, such as `exp(-total)`, to a loop of its own."""
    result: list[Statement] = []
    for each in statements:
        if isinstance(each, Loop) and has_loops(each.body):
            result += _with_tail_apart(replace(each, body=distribute_tails(each.body)))
        else:
            result.append(each)
    return result


def _tail_start(loop: Loop) -> int:
    """The position in a loop's body that follows its last inner loop."""
    return 1 + max(number for number, x in enumerate(loop.body) if has_loops([x]))


def _with_tail_apart(loop: Loop) -> list[Statement]:
    start = _tail_start(loop)
    head, tail = loop.body[:start], loop.body[start:]
    if loop.ordered or _cost(tail) < _WORTH_A_PHASE:
        return [loop]
    if not _can_be_split(replace(loop, body=tail, private=[])):
        return [loop]
    if any(access.buffer in loop.private for access in accesses_in(tail)):
        return [loop]
    if len(defined_in(head).intersection(free_locals(tail))) > _MOST_PASSED:
        return [loop]
    outer, _, block = split_last_axis(loop, _BLOCK)
    (axis,), start = block.axes, _tail_start(block)
    first = Loop([axis], block.body[:start], private=block.private)
    second = Loop([axis], block.body[start:], block.reductions)
    private = []
    for local in free_locals([second]):
        if local in defined_in(first.body):
            private.append(Buffer(local.name, local.dtype, "private", (_BLOCK,)))
            first.body.append(Store(private[-1], axis.counter, local))
            second.body.insert(0, Let(local, Load(private[-1], axis.counter)))
    return over_blocks(
        loop, Loop(outer, [bind(first, {}), bind(second, {})], private=private), block
    )


def _can_be_split(loop: Loop) -> bool:
    if not loop.axes or loop.private or any(x.position for x in loop.reductions):
        return False
    if at_least(_SHORTEST - 1, loop.axes[-1].extent):
        return False
    stored = set()
    for statement in loop.body:
        match statement:
            case Store(buffer):
                stored.add(buffer)
            case Let(_, Load(buffer), False) if buffer in stored and not loop.ordered:
                return False  # the stores all move to the end
            case Let(_, _, False):
                pass
            case Assign() if loop.ordered:
                pass
            case _:
                return False
    return True


def _phases(loop: Loop) -> list[list[Statement]]:
    """The statements of each phase: those before the scalar steps, the steps, and those after."""
    changing, written = assigned_in(loop.body), written_in(loop.body)
    before: list[Statement] = []
    rest: list[Statement] = []
    for statement in loop.body:
        access = access_of(statement)
        is_early = (
            isinstance(statement, Let)
            and not _is_scalar(statement)
            and not (loop.ordered and access and access.buffer in written)
            and changing.isdisjoint(free_locals([statement]))
        )
        (before if is_early else rest).append(statement)
        if not is_early and isinstance(statement, Let):
            changing.add(statement.target)
    if loop.ordered:
        return [before, rest] if _cost(before) >= _WORTH_A_PHASE else [loop.body]
    scalar: list[Statement] = []
    needed: set[Local] = set()
    for statement in reversed(rest):
        if isinstance(statement, Let) and (_is_scalar(statement) or statement.target in needed):
            scalar.insert(0, statement)
            needed.update(free_locals([statement]))
    if not scalar:
        return [loop.body]
    after = [x for x in rest if x not in scalar]
    if _cost(before) < _WORTH_A_PHASE:
        before, scalar = [], before + scalar
    if _cost(after) < _WORTH_A_PHASE:
        scalar, after = scalar + after, []
    return [phase for phase in (before, scalar, after) if phase]


def _is_scalar(let: Let) -> bool:
    """Whether a statement calls a function that no C compiler vectorises."""
    if not isinstance(let.value, Apply) or not operands_of(let):
        return False
    name, dtype = let.value.function.name, let.value.function.operands[0]
    if name in ("floor_divide", "remainder"):  # which have a fast path, but not for huge numbers
        return dtype.kind in "iu" and dtype.itemsize == 8
    return name in _SCALAR_FUNCTIONS.get(dtype.kind, ())


def _cost(statements: Sequence[Statement]) -> int:
    """The cost of the expensive functions. A processor hides cheap ones behind the scalar steps."""
    values = (x.value for x in statements if isinstance(x, Let))
    return sum(x.function.cost for x in values if isinstance(x, Apply) and x.function.cost > 1)
