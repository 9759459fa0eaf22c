"""Prints a `ParallelWhile` as C: a task for the thread pool, and the function that starts it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tostatic.kernels import scalar
from tostatic.kernels.analysis import footprint, locals_in, read_by, results_of
from tostatic.kernels.ir import (
    Allocate,
    Buffer,
    If,
    Local,
    ParallelWhile,
    Statement,
    Swap,
    While,
    nested_lists,
)

from .writer import Writer


def parameters_of(loop: ParallelWhile) -> tuple[list[Buffer], list[Local]]:
    """The buffers and the scalars from outside that the loop uses."""
    statements = [*_outside_kernels([loop])]
    private = _private_buffers(loop)
    defined = {local for each in statements for local in results_of(each)}
    defined.update(each.counter for each in statements if isinstance(each, While))
    buffers = dict.fromkeys(x for each in statements for x in footprint(each).buffers)
    scalars = dict.fromkeys(
        [*(x for each in statements for x in read_by(each)), *locals_in([loop.work])]
    )
    return [x for x in buffers if x not in private], [x for x in scalars if x not in defined]


def _private_buffers(loop: ParallelWhile) -> set[Buffer]:
    moves = (each for each in _outside_kernels(loop.body) if isinstance(each, Allocate | Swap))
    return {buffer for each in moves for buffer in footprint(each).writes}


def define_task(loop: ParallelWhile, writer: Writer) -> str:
    """Defines the C function that runs the loop on `parameters_of(loop)`, and returns its name.

    `writer` must be unused, and must address every other buffer through the task's own slots.
    """
    assert loop.count is not None
    buffers, scalars = parameters_of(loop)
    names = [*map(writer.name, buffers), *map(writer.name, scalars)]
    types = [f"{scalar.memory_type_name(x.dtype)} *" for x in buffers]
    types += (f"{scalar.type_name(x.dtype)} " for x in scalars)
    parameters = [kind + name for kind, name in zip(types, names, strict=True)]
    for parameter, name in zip(parameters, names, strict=True):
        writer.line(f"{parameter} = job->{name};")
    writer.line("Integer budget = TASK_BUDGET;")
    counter = writer.name(loop.counter, "i")
    with writer.block(f"for (ts_i64 {counter} = begin; {counter} < end; {counter}++)"):
        writer.statements(loop.body)
    slots = sorted({buffer.slot for buffer in _private_buffers(loop)})
    count, work = writer.index(loop.count), writer.index(loop.work)
    heading = "static int NAME_steps(const NAME_job *job, Slot *slots, Integer begin, Integer end)"
    lines = [
        f"typedef struct {{ {'; '.join(parameters)}; }} NAME_job;\n",
        f"{writer.function(heading)}\n",
        "static int NAME_part(void *arguments, Integer part, Integer begin, Integer end) {",
        f"    Slot slots[{max(slots, default=0) + 1}] = {{{{0}}}};",
        "    int failed = NAME_steps(arguments, slots, begin, end);",
        *(f"    support->release(slots[{slot}].data);" for slot in slots),
        "    return failed;",
        "}\n",
        f"static NOINLINE int NAME({', '.join(parameters)}) {{",
        f"    NAME_job job = {{{', '.join(names)}}};",
        # With too few iterations for the threads, those share each kernel and product instead.
        f"    if ({count} < support->threads) return NAME_part(&job, 0, 0, {count});",
        f"    return !support->parallel(NAME_part, &job, {count}, 1, {work});",
        "}",
    ]
    return writer.define("parallel", "\n".join(lines))


def _outside_kernels(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Like `walk`, but it does not enter kernels."""
    for statement in statements:
        yield statement
        if isinstance(statement, If | While):
            for nested in nested_lists(statement):
                yield from _outside_kernels(nested)
