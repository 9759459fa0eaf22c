"""Traces one path through a branch or loop body, then rolls its writes back."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from tostatic.kernels.verifier import verifying
from tostatic.runtime.base.errors import (
    Location,
    TraceSignal,
    TranslationError,
    is_user_frame,
    user_location,
)
from tostatic.runtime.base.nests import compile_nest, exception_arguments
from tostatic.runtime.base.stack import deeper_stack
from tostatic.runtime.ir.program import Block
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.journal import Place
from tostatic.runtime.staging.storage import Clobbered

from .budget import PATH
from .markers import UNDEFINED
from .places import Attribute, Cell, PythonPlace
from .trace import LimitError, Trace, current_trace

DEEPEST_NESTING = 60
"""The most loops, `try` forks and levels of an inlined recursion that may be open at once."""
DEEPEST_BRANCHES = 200
"""The most open branches and loops of any kind. C compilers may stop at 256 nested blocks."""
_DEPTH_WITHIN_THE_STACK = 20
"""The nesting past which each further level raises Python's recursion limit."""
_FRAMES_PER_LEVEL = 20


class Diverged(TraceSignal):
    """A signal that the path is unreachable from here on, since every run has raised."""


class Variables:
    """The local variables that a construct's blocks can assign, which bypass the journal."""

    def __init__(self, blocks: Sequence[Any] = (), live: Collection[str] = ()) -> None:
        self.cells = {
            Cell(cell, name): None
            for block in blocks
            if isinstance(block, FunctionType)
            for name, cell in zip(block.__code__.co_freevars, block.__closure__ or (), strict=True)
        }
        self.live = live

    def save(self) -> dict[Cell, Any]:
        return {cell: cell.get() for cell in self.cells}


class Accumulator:
    """A variable for the loops that our own operators write, journalled like the user's."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._place = Attribute(self, "value", current_trace().tick())

    def set(self, value: Any) -> None:
        current_trace().write(self._place, value)


@dataclass
class Path:
    """One traced path through a branch or loop body: its ops, its value and its writes."""

    trace: Trace
    block: Block
    start: int
    value: Any = UNDEFINED
    raised: bool = False
    changes: dict[Place, Any] = field(default_factory=dict)
    """The path's journalled writes to places that existed before it."""
    assigned: dict[Place, Any] = field(default_factory=dict)
    """The path's assignments to live local variables, which bypass the journal."""

    def python_places(self) -> list[PythonPlace]:
        return [p for p in (*self.assigned, *self.changes) if isinstance(p, PythonPlace)]

    def content(self, place: PythonPlace) -> Any:
        """The value of a place at the end of the path. Call while the path is rolled back."""
        written = self.changes if place in self.changes else self.assigned
        return place.resolve(written[place] if place in written else place.get())

    def redo_clobbers(self) -> None:
        """Mark again the arrays that the path may have overwritten through another name."""
        self.trace.journal.redo({p: x for p, x in self.changes.items() if isinstance(p, Clobbered)})

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Temporarily redo the path's writes, and append ops at its end."""
        journal = self.trace.journal
        mark = journal.mark()
        journal.redo({**self.changes, **self.assigned})
        try:
            with self.trace.builder.inside(self.block):
                yield
        finally:
            journal.undo(mark, self.start)


def store(trace: Trace, place: Place, value: Any, journalled: bool = True) -> None:
    """Write a merged value to a place: through the journal only if the paths wrote it so."""
    if not isinstance(place, PythonPlace):
        trace.journal.write(place, value)
    elif journalled:
        trace.write(place, value)
    else:
        place.set(value)


@contextlib.contextmanager
def undoable(trace: Trace) -> Iterator[int]:
    """A context for code that may be rolled back. Yields the logical time of its start."""
    # Each `elif` nests one deeper, but only a recursion reopens the same `if`.
    repeats = trace.depth - len(set(trace.open_branches))
    if trace.depth >= DEEPEST_BRANCHES or repeats >= DEEPEST_NESTING:
        raise trace.watchdog.too_deep(trace.depth)
    is_deep = trace.depth >= _DEPTH_WITHIN_THE_STACK
    outer, start = trace.path_start, trace.tick()
    trace.path_start = start
    trace.depth += 1
    try:
        with deeper_stack(_FRAMES_PER_LEVEL) if is_deep else contextlib.nullcontext():
            yield start
    except (TraceSignal, TranslationError):
        trace.generators.discard(start)
        raise
    finally:
        trace.path_start = outer
        trace.depth -= 1


@contextlib.contextmanager
def open_path(trace: Trace, variables: Variables, block: Block | None = None) -> Iterator[Path]:
    """A context whose ops and writes are recorded in a new `Path`, and then rolled back."""
    trace.budget.spend(PATH)
    saved, mark = variables.save(), trace.journal.mark()
    with undoable(trace) as start:
        path = Path(trace, block or Block(), start)
        try:
            with trace.builder.inside(path.block):
                yield path
        finally:
            ended = variables.save()
            path.changes = trace.journal.undo(mark, start)
            for cell, old in saved.items():
                if ended[cell] is not old and cell.name in variables.live:
                    path.assigned[cell] = ended[cell]
                cell.set(old)
    for place in path.changes:
        path.assigned.pop(place, None)


def trace_path(
    trace: Trace,
    function: Callable[[], Any],
    variables: Variables,
    block: Block | None = None,
    abandoned: Any = UNDEFINED,
) -> Path:
    """Trace `function` as a `Path`. `abandoned` is its value where it leaves for an `except`."""
    with open_path(trace, variables, block) as path:
        path.value, path.raised = trace.unwinder.run(function, variables, abandoned)
    return path


def run_to_the_end(trace: Trace, function: Callable[[], Any]) -> tuple[Any, bool]:
    """Call `function`, and return its result and whether it raised, which is staged as an op."""
    try:
        return function(), False
    except Diverged:
        pass
    except (TranslationError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001
        if isinstance(error, RecursionError) and "maximum recursion depth" in str(error):
            raise LimitError(
                "tracing ran into Python's recursion limit",
                "nest calls and expressions less deeply",
                _location_of(error),
            ) from None
        with contextlib.suppress(Diverged):
            trace.unwinder.throw(error, functools.partial(_stage_raise, trace, error))
    return UNDEFINED, True


def _stage_raise(trace: Trace, error: BaseException) -> None:
    # The error of an `assert` leaves no frame of the user's before it ends its path.
    location = _location_of(error) or user_location()
    if location == trace.caller:
        location = trace.definition
    if verifying():
        error.add_note("Met while tracing:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        packer = trace.packer()
        nest = packer.pack(error)
        make = compile_nest(nest)
        failure = Failure(type(error), lambda *values: make(values), exception_arguments(nest))
        with trace.builder.at(location):
            trace.check(trace.builder.constant(np.False_), failure, *packer.variables)
    except TranslationError as refusal:
        refusal.location = location
        raise refusal from None


def _location_of(error: BaseException) -> Location | None:
    frames = [each for each in traceback.walk_tb(error.__traceback__) if is_user_frame(each[0])]
    if not frames:
        return None
    frame, line = frames[-1]
    return Location(frame.f_code.co_filename, line, frame.f_code.co_name)
