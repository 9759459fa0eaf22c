"""Describes a schedule for `explain`: its kernels, their source, and why they did not fuse."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Sequence

from . import ir
from .analysis import Footprint, footprint
from .index import Index, Symbol, maximum, product
from .repeats import Step, folded, without_numbers
from .wording import byte_size, counted, source_line

_LONGEST_FORMULA = 60
_SCALAR_CODE = "scalar code"
_ALIKE_BRANCHES = re.compile(r"one of (\d+) branches that are alike:")
_BARRIERS: dict[type, str] = {
    ir.MatrixProduct: "a matrix product",
    ir.Sort: "a sort",
    ir.Nonzero: "a search for the true items of a mask",
    ir.HostCall: "a host op",
    ir.LibraryCall: "a library call",
    ir.FunctionCall: "a call",
    ir.While: "a loop",
    ir.ParallelWhile: "a loop",
    ir.If: "a branch",
}


def outline(schedule: ir.Schedule) -> list[str]:
    """The lines of text that describe a schedule's kernels, loops and library calls."""
    numbers = kernel_numbers(schedule)
    lines = _block(schedule.body, numbers)
    for number, function in enumerate(schedule.functions):
        body = _block(function.body, numbers) or [_SCALAR_CODE]
        lines += [f"function {number}:", *_indented(body)]
    return lines


def kernel_numbers(schedule: ir.Schedule) -> dict[ir.Loop, int]:
    """The number by which explanations and profiles name each kernel."""
    loops = (x for each in (schedule, *schedule.functions) for x in ir.kernels_in(each.body))
    return {loop: number for number, loop in enumerate(loops, 1)}


def describe(statement: ir.Statement) -> str:
    """The line that describes a product, a sort, a search or a library call."""
    return next(_other(statement, {}), f"library call: {getattr(statement, 'routine', '')}")


def planned_memory(schedule: ir.Schedule) -> list[str]:
    """The lines of text that give the sizes of a schedule's temporaries and results."""
    slots: dict[int, list[Index]] = {}
    for statement in ir.walk(schedule.body):
        if isinstance(statement, ir.Allocate):
            size = statement.size * statement.buffer.dtype.itemsize
            slots.setdefault(statement.buffer.slot, []).append(size)
    arena = [functools.reduce(maximum, dict.fromkeys(sizes)) for sizes in slots.values()]
    results = [
        product(output.shape) * output.buffer.dtype.itemsize
        for output in schedule.outputs
        if isinstance(output, ir.Region)
    ]
    return [
        f"temporaries: {_total(arena, 'reused buffer')}",
        f"results: {_total(results, 'array')}",
    ]


def _total(sizes: Sequence[Index], noun: str) -> str:
    fixed = sum(size for size in sizes if isinstance(size, int))
    varying = sum(size for size in sizes if not isinstance(size, int))
    things = counted(len(sizes), noun)
    if len(str(varying)) > _LONGEST_FORMULA:
        return f"{things}, of sizes that are known only at run time"
    parts = [byte_size(fixed)] * (fixed > 0 or varying == 0) + [f"{varying} bytes"] * (varying != 0)
    return f"{' and '.join(parts)} in {things}" if sizes else "none"


def host_calls_in_loops(
    statements: Sequence[ir.Statement], is_in_loop: bool = False
) -> Iterator[ir.HostCall]:
    """The returns to Python that a loop makes on its usual path."""
    for statement in _usual_path(statements):
        if isinstance(statement, ir.HostCall) and is_in_loop and not statement.raises:
            yield statement
        for nested in () if _is_check(statement) else ir.nested_lists(statement):
            yield from host_calls_in_loops(nested, is_in_loop or isinstance(statement, ir.While))


def _block(statements: Sequence[ir.Statement], numbers: dict[ir.Loop, int]) -> list[str]:
    return folded([*_steps(statements, numbers)])


def _steps(statements: Sequence[ir.Statement], numbers: dict[ir.Loop, int]) -> Iterator[Step]:
    """The description of each statement that is more than scalar code."""
    previous: ir.Loop | None = None
    between: list[ir.Statement] = []
    for statement in _usual_path(statements):
        if not isinstance(statement, ir.Loop):
            between.append(statement)
            lines = [*_other(statement, numbers)]
            has_places = lines and not isinstance(statement, ir.While | ir.FunctionCall)
            places = getattr(statement, "lines", ()) if has_places else ()
            if lines:
                yield Step([*lines, *_indented(source_line(*place) for place in places)])
            continue
        lines = [f"kernel {numbers[statement]}: {extent_of(statement)}"]
        lines += _indented(source_line(*place) for place in statement.lines)
        if previous is None:
            yield Step(lines)
        else:
            reason = _why_apart(previous, statement, between)
            yield Step(lines, f"not fused with kernel {numbers[previous]}: {reason}")
        previous, between = statement, []


def _usual_path(statements: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
    """The statements as they run if every library call succeeds.

    Such calls stand in branches with no host call, and the next branch with one is their fallback.
    """
    awaits_fallback = False
    for statement in statements:
        kinds = {*map(type, ir.walk([statement]))}
        if ir.HostCall in kinds and awaits_fallback:
            awaits_fallback = False
            continue
        awaits_fallback |= ir.LibraryCall in kinds and ir.HostCall not in kinds
        if awaits_fallback and isinstance(statement, ir.If):
            yield from _unconditionally(statement.then)
        else:
            yield statement


def _unconditionally(statements: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
    for statement in statements:
        yield from _unconditionally(statement.then) if isinstance(statement, ir.If) else [statement]


def _other(statement: ir.Statement, numbers: dict[ir.Loop, int]) -> Iterator[str]:
    match statement:
        case ir.While(_, count, proceed, body):
            length = "until the data ends it" if count is None else f"of {count} iterations"
            length = f"of `{count}` iterations" if isinstance(count, Symbol) else length
            early = " at most" if count is not None and proceed is not None else ""
            manner = ", shared among threads" * isinstance(statement, ir.ParallelWhile)
            yield f"loop {length}{early}{manner}:"
            yield from _indented(_block(body, numbers) or [_SCALAR_CODE])
        case ir.If(_, then, otherwise) if not _is_check(statement):
            yield from _branch(_block(then, numbers), _block(otherwise, numbers))
        case ir.If(_, _, otherwise):
            if details := _block(otherwise, numbers):
                yield "only if a check fails:"
                yield from _indented(details)
        case ir.MatrixProduct(result, _, _, batch, rows, inner, columns):
            left, right = _shape([*batch, rows, inner]), _shape([*batch, inner, columns])
            yield f"matrix product: {result.dtype}{left} @ {result.dtype}{right}"
        case ir.Sort(_, _, rows, length):
            yield f"sort: the rows of {_shape([rows, length])}"
        case ir.Nonzero(_, _, size):
            yield f"positions of the true items among {size}"
        case ir.LibraryCall(_, [ir.Entry(_, module, name), *_]):
            yield f"library call: {name} of {module}"
        case ir.FunctionCall(function):
            yield f"call of function {function}"
        case ir.HostCall(raises=False):
            yield "host op"


def _branch(then: list[str], otherwise: list[str]) -> Iterator[str]:
    """The lines of a branch. Sides that read alike, as when each picks other weights, are one."""
    (count, steps), (more, others) = _alternatives(then), _alternatives(otherwise)
    if steps and without_numbers(steps) == without_numbers(others):
        yield f"one of {count + more} branches that are alike:"
        yield from _indented(steps)
        return
    for heading, lines in (("branch, if true:", then), ("branch, if false:", otherwise)):
        if lines:
            yield heading
            yield from _indented(lines)


def _alternatives(lines: list[str]) -> tuple[int, list[str]]:
    """The number of alike branches that one side of a branch consists of, and the lines of each."""
    heading = _ALIKE_BRANCHES.fullmatch(lines[0]) if lines else None
    if heading and all(line.startswith("  ") for line in lines[1:]):
        return int(heading[1]), [line[2:] for line in lines[1:]]
    return 1, lines


def _is_check(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.If) and any(
        isinstance(each, ir.HostCall) and each.raises for each in statement.otherwise
    )


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _shape(sizes: Iterable[Index]) -> str:
    return f"[{', '.join(map(str, sizes))}]"


def _extents(loop: ir.Loop) -> list[Index]:
    """The extents of a loop, and of the deepest nest of loops inside it."""
    inner = max(map(_extents, ir.kernels_in(loop.body)), key=len, default=[])
    return [axis.extent for axis in loop.axes] + inner


def extent_of(loop: ir.Loop) -> str:
    """The size of a kernel, such as `over [64, 32], 2 reductions`."""
    loops = [each for each in ir.walk([loop]) if isinstance(each, ir.Loop)]
    folds = sum(len(each.reductions) for each in loops)
    notes = [f"over {_shape(_extents(loop))}"]
    notes += [counted(folds, "reduction")] * bool(folds) + ["in order"] * loop.ordered
    return ", ".join(notes)


def _whole_footprint(loop: ir.Loop) -> Footprint:
    total = Footprint()
    for found in map(footprint, ir.walk([loop])):
        total.reads += found.reads
        total.writes += found.writes
        total.uses |= found.uses
    return total


def _why_apart(first: ir.Loop, second: ir.Loop, between: Sequence[ir.Statement]) -> str:
    earlier, later = _whole_footprint(first), _whole_footprint(second)
    from_reduction: set[Symbol] = set(footprint(first).defines)
    for found in map(footprint, between):
        if not found.uses.isdisjoint(from_reduction):
            from_reduction.update(found.defines)
    if not later.uses.isdisjoint(from_reduction):
        return "it needs that kernel's finished reduction"
    for statement in between:
        if type(statement) in _BARRIERS:
            what = "a check" if _is_check(statement) else _BARRIERS[type(statement)]
            return f"{what} runs between them"
    if first.ordered or second.ordered:
        return "the steps of one of them must run in order"
    outermost = [[axis.extent for axis in x.axes[:1]] for x in (first, second)]
    if outermost[0] != outermost[1]:
        return "their outer loops differ in length"
    if not set(earlier.writes).isdisjoint(later.reads):
        return "it reads that kernel's result, and one pass would be unsafe or too large"
    if not set(later.writes).isdisjoint(earlier.buffers):
        return "it overwrites what that kernel still needs at other positions"
    if set(earlier.buffers).isdisjoint(later.buffers):
        return "they share no array, so one pass would save no memory traffic"
    return "they share inputs only, and one pass would not pay or would be too large"
