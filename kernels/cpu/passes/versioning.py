"""Loop versioning: a test at run time chooses between a loop and a faster special case of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tostatic.kernels.analysis import (
    access_of,
    accesses_in,
    assigned_in,
    defined_in,
    has_loops,
    locals_in,
    needed_for,
    results_of,
)
from tostatic.kernels.builder import BOOL, INT64, compute, new_axis
from tostatic.kernels.cost import work_of_one_item
from tostatic.kernels.index import Atom, Compound, Index, at_least, atoms, minimum, stride_of
from tostatic.kernels.ir import (
    Apply,
    Assign,
    Constant,
    FastPath,
    If,
    IndexValue,
    Let,
    Load,
    Local,
    Loop,
    Operand,
    Reduction,
    ScalarFunction,
    Statement,
    Store,
    walk,
)
from tostatic.kernels.transforms import bind, without_dead_code

from .demand import predicates_of
from .folding import FALSE, TRUE, folded
from .reductions import over_blocks, partial_of, split_last_axis
from .traversal import in_innermost_loops

_OR = ScalarFunction("logical_or", (BOOL, BOOL), BOOL, "({0} | {1})")

_MASKED_BLOCK, _MODERATE_BLOCK = 32, 256
"""The items that one test covers, for a mask and for extreme operands."""
_SHORT_ROW, _CHEAP_ITEM = 12, 32
"""The most items, and the most work for each, of a row that is reduced by scalar code."""
_SMALLEST_SAVING = 4
"""Skipping a block must save so many times the work of testing it."""


def either(condition: Operand, loop: Loop, first: Loop, second: Loop | None) -> list[Statement]:
    """Runs `first` if `condition` holds, or else any `second`, to define the results of `loop`."""
    results = results_of(loop)
    initial = {reduction.target: reduction.initial for reduction in loop.reductions}
    merged = [Local(x.name, x.dtype) for x in results]

    def branch(version: Loop | None) -> list[Statement]:
        if version is None:
            return []
        version = replace(version, reductions=list(map(partial_of, version.reductions)))
        return [version, *map(Assign, merged, results_of(version))]

    starts = (initial.get(x, Constant.of(0, x.dtype)) for x in results)
    return [
        *(Let(x, start, mutable=True) for x, start in zip(merged, starts, strict=True)),
        If(condition, branch(first), branch(second)),
        *map(Let, results, merged),
    ]


def is_positive(index: Index, into: list[Statement]) -> Local:
    """Defines a bool that tells whether the index is above zero."""
    value = Local("value", INT64)
    into.append(Let(value, IndexValue(index)))
    return compute("{0} > 0", BOOL, value, into=into)


def version_broadcasts(kernel: Loop) -> list[Statement]:
    """Adds a version of a kernel for the usual case that no run-time size is broadcast.

    A size that might be 1 gives a stride of `min(1, ...)`, which that version knows to be 1.
    """
    inside = defined_in([kernel])
    factors: dict[Atom, Index] = {
        atom: 1
        for loop in walk([kernel])
        if isinstance(loop, Loop) and loop.axes and not has_loops(loop.body)
        for access in filter(None, map(access_of, walk(loop.body)))
        for atom in atoms(stride_of(access.offset, loop.axes[-1].counter) or 0)
        if isinstance(atom, Compound) and atom.kind == "minimum" and 1 in (atom.left, atom.right)
        if inside.isdisjoint(atom.symbols)
    }
    if not factors:
        return [kernel]
    statements: list[Statement] = []
    tests = [is_positive(factor, statements) for factor in sorted(factors, key=lambda x: x.order)]
    code = " & ".join(f"{{{number}}}" for number in range(len(tests)))
    usual = compute(code, BOOL, *tests, into=statements)
    return statements + either(usual, kernel, bind(kernel, {}, factors), kernel)


def version_short_rows(statements: Sequence[Statement]) -> list[Statement]:
    """Adds a scalar version of each nested float reduction, for rows that turn out to be short.

    Filling and folding a vector costs more than reducing a few cheap items one by one.
    """
    return [
        replace(x, body=in_innermost_loops(_with_short_version, x.body))
        if isinstance(x, Loop)
        else x
        for x in statements
    ]


def _with_short_version(row: Loop) -> list[Statement]:
    (axis, *others), kinds = row.axes, {x.target.dtype.kind for x in row.reductions}
    if others or "f" not in kinds or isinstance(axis.extent, int):
        return [row]
    if at_least(_MODERATE_BLOCK, axis.extent) or work_of_one_item(row) > _CHEAP_ITEM:
        return [row]
    few = new_axis(minimum(axis.extent, _SHORT_ROW))
    short = replace(bind(row, {axis.counter: few.counter}), axes=[few], ordered=True)
    statements: list[Statement] = []
    statements += either(is_positive(axis.extent - _SHORT_ROW, statements), row, row, short)
    return statements


def _flag_loop(block: Loop, tests: Sequence[Statement], flag: Local) -> Loop | None:
    """A loop that finds whether `flag` holds anywhere in the block, before the block runs."""
    lets = [x for x in block.body if isinstance(x, Let)]
    needed = without_dead_code([*lets, *tests], live := {flag})
    if live & assigned_in(block.body):
        return None
    written = set()
    for statement in walk(block.body):
        if isinstance(statement, Store):
            written.add(statement.buffer)
        elif statement in needed and (access := access_of(statement)) and access.buffer in written:
            return None
    found = Reduction(Local("found", BOOL), _OR, FALSE, flag)
    return bind(Loop(block.axes, needed, [found]), {})


def _can_be_guarded(loop: Loop) -> bool:
    return not (loop.private or any(x.position for x in loop.reductions) or has_loops(loop.body))


def skip_masked_blocks(loop: Loop) -> list[Statement]:
    """Skips the blocks in which a mask chooses no item, in code like `x[mask] = f(x[mask])`."""
    if not _can_be_guarded(loop) or not any(_conditions(loop)):
        return [loop]
    outer, _, block = split_last_axis(loop, _MASKED_BLOCK)
    for mask in dict.fromkeys(_conditions(block)):
        for idle in (FALSE, TRUE):
            if not _does_nothing(block, mask, idle):
                continue
            tests: list[Statement] = []
            busy = compute("{0} ^ 1", BOOL, mask, into=tests) if idle == TRUE else mask
            search = _flag_loop(block, tests, busy)
            if search and _SMALLEST_SAVING * work_of_one_item(search) <= work_of_one_item(block):
                body = [search, *either(search.reductions[0].target, block, block, None)]
                return over_blocks(loop, Loop(outer, body), block)
    return [loop]


def _conditions(loop: Loop) -> Iterator[Local]:
    """The masks of a loop's selections and branches."""
    for statement in loop.body:
        match statement:
            case Let(_, Apply(function, (Local() as condition, *_))) if function.name == "where":
                yield condition
            case If(Local() as condition):
                yield condition


def _does_nothing(loop: Loop, mask: Local, value: Constant) -> bool:
    """Whether an iteration in which `mask` has `value` leaves memory and every total as it is."""
    known: dict[Operand, Operand] = {mask: value}
    memory: dict[Load, Operand] = {}
    for statement in loop.body:
        match statement:
            case Let(target, Load() as load, False):
                memory[load] = known.get(target, target)
            case Let(target, Apply(function, operands), False):
                if result := folded(function, [known.get(x, x) for x in operands]):
                    known.setdefault(target, result)
            case Let(_, _, False):
                pass
            case Store(buffer, offset, stored):
                if memory.get(Load(buffer, offset)) != known.get(stored, stored):
                    return False
            case If(condition, _, []) if known.get(condition) == FALSE:
                pass
            case _:
                return False
    return all(known.get(x.value) == x.initial for x in loop.reductions)


def version_fast_paths(loop: Loop) -> list[Statement]:
    """Adds a version with each function's `fast_path`, for blocks that have no extreme operand.

    A sine branches on a huge angle, and a remainder on a huge quotient, so neither vectorises.
    An extreme operand does not count if a selection drops its result.
    """
    if not _can_be_guarded(loop) or not any(_branching(loop.body)):
        return [loop]
    outer, _, block = split_last_axis(loop, _MODERATE_BLOCK)
    quick = bind(block, {})
    tests: list[Statement] = []
    huge: Operand = FALSE
    predicates = predicates_of(quick)
    doubtful = {let.target for let, _, _ in _branching(quick.body)}
    for let, call, fast in _branching(quick.body):
        matters = compute(fast.excluded, BOOL, *call.operands, into=tests)
        for mask, truth in predicates.get(let.target, ()):
            matters = compute(
                "{0} & {1}" if truth else "{0} & !{1}", BOOL, matters, mask, into=tests
            )
        huge = compute("{0} | {1}", BOOL, huge, matters, into=tests)
        let.value = Apply(replace(call.function, code=fast.code, fast_path=None), call.operands)
    assert isinstance(huge, Local)
    if (search := _flag_loop(quick, tests, huge)) is None:
        return [loop]
    if _addresses_memory(doubtful, needed_for([*quick.body, *tests], [huge])):
        return [loop]  # the search would load from anywhere, just when an operand is extreme
    exact = replace(block, ordered=True)
    body = [search, *either(search.reductions[0].target, block, exact, quick)]
    return over_blocks(loop, Loop(outer, body), block)


def _addresses_memory(values: set[Local], statements: Sequence[Statement]) -> bool:
    """Whether one of the statements loads from an offset that depends on one of the values."""
    offsets = locals_in(access.offset for access in accesses_in(statements))
    return not values.isdisjoint(defined_in(needed_for(statements, offsets)))


def _branching(statements: Sequence[Statement]) -> Iterator[tuple[Let, Apply, FastPath]]:
    """The calls of functions that have a fast path."""
    for let in statements:
        if isinstance(let, Let) and isinstance(let.value, Apply):
            if fast := let.value.function.fast_path:
                yield let, let.value, fast
