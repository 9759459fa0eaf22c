"""Assembles the C file of a schedule from its kernels, its functions and its main function."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from tostatic.kernels import scalar
from tostatic.kernels.cost import WORK_WORTH_SHARING
from tostatic.kernels.index import at_least, product
from tostatic.kernels.ir import (
    Entry,
    FunctionCall,
    If,
    KernelFunction,
    LibraryCall,
    MatrixProduct,
    ParallelWhile,
    Schedule,
    Statement,
    While,
    walk,
)
from tostatic.kernels.wording import line_comment

from .control import FunctionWriter, RunWriter
from .entries import variable_of
from .units import arrange
from .writer import Definitions

_LONG_MAIN_LINES = 400
"""A main function of this length takes the C compiler longer than a second process costs."""


def c_source(schedule: Schedule, with_lines: bool = False) -> str:
    """The C text of a schedule that has been through the passes of `pipeline.py`.

    `with_lines` adds comments for a reader. They would make an edit above a function recompile it.
    """
    defined = Definitions()
    writer = RunWriter(defined, schedule.functions)
    writer.schedule(schedule)
    if schedule.functions:
        frames, functions, entry = _with_functions(writer, schedule.functions)
    else:
        frames, functions, entry = [], [], [writer.function("static int run(Call *call)")]
    counts = f"{len(schedule.inputs)}, {len(schedule.outputs)}, {schedule.slots}"
    entry.append(f"EXPORT const Program program = {{run, &support, {counts}}};\n")
    definitions = [
        line_comment(defined.source_lines[name] if with_lines else ()) + text.replace("NAME", name)
        for text, name in defined.names.items()
    ]
    main_level = None
    if len(writer.lines) >= _LONG_MAIN_LINES and _only_starts_work(schedule):
        # Passing hundreds of weights on to functions would keep a register allocator busy for long.
        main_level = 0 if schedule.functions else 1
    parts = arrange(frames, [*definitions, *functions], entry, main_level)
    code = "\n\n".join(
        ['#include "folds.h"\n#include "support.h"', *_for_libraries(schedule), *parts]
    )
    return f"{scalar.prelude(code)}\n{code}"


def library_calls(schedule: Schedule) -> list[LibraryCall]:
    """The library calls of a schedule and of its functions."""
    statements = (x for each in (schedule, *schedule.functions) for x in walk(each.body))
    return [statement for statement in statements if isinstance(statement, LibraryCall)]


def entries_of(calls: Iterable[LibraryCall]) -> tuple[Entry, ...]:
    """The distinct C functions that the calls need the addresses of."""
    return tuple({x: None for call in calls for x in call.operands if isinstance(x, Entry)})


def _for_libraries(schedule: Schedule) -> list[str]:
    """The definitions that library calls need. They are weak, since two units may hold them."""
    calls = library_calls(schedule)
    variables = (f"EXPORT __attribute__((weak)) Entry {variable_of(x)};" for x in entries_of(calls))
    return ["\n".join(['#include "routines.h"', *variables])] if calls else []


def _only_starts_work(schedule: Schedule) -> bool:
    """Whether the main function's own statements run too seldom for their speed to matter."""
    shared = (each for each in walk(schedule.body) if isinstance(each, ParallelWhile))
    in_tasks = {each for loop in shared for each in walk([loop])}
    statements = [*walk(schedule.body)]
    rounds = (x.body for x in statements if isinstance(x, While) and x not in in_tasks)
    long = {k for k, x in enumerate(schedule.functions) if _takes_long(x.body, ())}
    return all(_takes_long(body, long) for body in (statements, *rounds))


def _takes_long(statements: Sequence[Statement], long_functions: Collection[int]) -> bool:
    return any(_is_long(statement, long_functions) for statement in statements)


def _is_long(statement: Statement, long_functions: Collection[int]) -> bool:
    if isinstance(statement, FunctionCall):
        return statement.function in long_functions
    if isinstance(statement, If):
        return all(_takes_long(x, long_functions) for x in (statement.then, statement.otherwise))
    if isinstance(statement, MatrixProduct):
        work = product((statement.rows, statement.inner, statement.columns))
    elif isinstance(statement, LibraryCall) and statement.routine == "run_own":
        work = statement.sizes[0]
    else:
        work = statement.work if isinstance(statement, KernelFunction | ParallelWhile) else 0
    return at_least(work, WORK_WORTH_SHARING)


def _with_functions(
    main: RunWriter, functions: Sequence[Schedule]
) -> tuple[list[str], list[str], list[str]]:
    """The definitions of frames, of the functions that `run` calls, and of `run`. See frames.h."""
    writers = [FunctionWriter(main, function) for function in functions]
    headings = [f"static int function_{k}(Call *call, Frame *frame)" for k in range(len(writers))]
    frames = (
        f"#define FRAME_SLOTS {max(1, *(function.slots for function in functions))}\n"
        f"#define FRAME_CELLS {max(1, *(writer.cells for writer in writers))}\n"
        '#include "frames.h"'
    )
    callees = [
        "\n".join(f"{heading};" for heading in headings),
        *(writer.function(heading) for writer, heading in zip(writers, headings, strict=True)),
    ]
    entry = [
        main.function("static int outermost(Call *call, Frame *frame)"),
        "static int run(Call *call) { return run_with_frames(support, call, outermost); }",
    ]
    return [frames], callees, entry
