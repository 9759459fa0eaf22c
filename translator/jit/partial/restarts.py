"""Restarts a run as Python, if it meets a limit of compiled code before it has had an effect.

A write to an array does not count as an effect if the run is long enough to pay for a backup copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tostatic.runtime.base.errors import Location, TranslationError
from tostatic.runtime.ir.program import Block
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.structure import Failure, HostFunction
from tostatic.translator.jit.compiled_call import CompiledCall, Refusal
from tostatic.translator.jit.effects import (
    always_raises,
    checks_a_limit,
    is_effect,
    ops_before_effects,
    writes_objects,
)
from tostatic.translator.tracing.raised import is_our_limit
from tostatic.translator.tracing.trace import Trace


class Restart(Exception):
    """A run met a limit and has changed nothing, so the same code can run as Python."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.cause)
        self.refusal = refusal


class RestartableCall(CompiledCall):
    """A Program that raises `Restart` at a limit, unless an effect may have come before it."""

    def __init__(self, trace: Trace, result: Any) -> None:
        super().__init__(trace, result)
        self._definition = trace.definition
        self._backed_up: Sequence[int] = ()
        _restart_at_limits(self.program.global_block(), trace.definition, undoes_writes=False)

    def written_inputs(self) -> list[int]:
        """The positions of the arrays that a run may write to."""
        parameters = self.program.global_block().parameters
        return [k for k, parameter in enumerate(parameters) if parameter.home is not None]

    def undo_writes_at_limits(self) -> None:
        """Has each run copy the arrays that it writes, if that lets it restart at more limits."""
        if self._copied or self._tape_link is not None:
            return  # the Program's inputs are then not all that a write changes
        if _restart_at_limits(self.program.global_block(), self._definition, undoes_writes=True):
            self._backed_up = self.written_inputs()

    def run(self, inputs: Sequence[Any], objects: tuple[Any, ...]) -> Any:
        if not self._backed_up:
            return super().run(inputs, objects)
        copies = [inputs[position].copy() for position in self._backed_up]
        try:
            return super().run(inputs, objects)
        except Restart:
            for position, copy in zip(self._backed_up, copies, strict=True):
                inputs[position][...] = copy
            raise


def is_limit(error: BaseException) -> bool:
    """Whether `error` is one that the plain function would not have raised."""
    return isinstance(error, TranslationError) or is_our_limit(error)


def _restart_at_limits(top: Block, definition: Location | None, undoes_writes: bool) -> bool:
    """Has the ops that no effect precedes raise `Restart` in place of a limit.

    Returns whether that changed any check.
    """
    blocks = [top, *(block for op in top.walk() for block in op.blocks)]
    # Python will make these writes itself, when it runs the code again.
    needless = {
        op
        for block in blocks
        for position, op in enumerate(block.ops)
        if writes_objects(op) and _meets_a_limit(block, position + 1)
    }
    early = ops_before_effects(top, lambda x: x not in needless and is_effect(x, undoes_writes))
    needless &= early
    for block in blocks:
        block.ops = [op for op in block.ops if op not in needless]
    has_changed = False
    for op in early - needless:
        where = op.location
        line = where.line if where and definition and where[::2] == definition[::2] else None
        if checks_a_limit(op):
            has_changed = True
            build = functools.partial(_build_restart, op.attributes["error"].build, line, where)
            op.attributes["error"] = Failure(Restart, build)
        elif op.primitive is structure.host and not undoes_writes:
            function: HostFunction = op.attributes["function"]
            run = functools.partial(_run_or_restart, function.run, line, where)
            op.attributes["function"] = replace(function, run=run)
    return has_changed


def _restart(limit: BaseException, line: int | None, where: Location | None) -> Restart:
    return Restart(Refusal(getattr(limit, "cause", "a Python int passed 64 bits"), line, where))


def _build_restart(
    build: Callable[..., BaseException], line: int | None, where: Location | None, *details: Any
) -> Restart:
    return _restart(build(*details), line, where)


def _run_or_restart(
    run: Callable[..., Any], line: int | None, where: Location | None, *values: Any
) -> Any:
    try:
        return run(*values)
    except (TranslationError, OverflowError) as error:
        if not is_limit(error):
            raise
        raise _restart(error, line, where) from None


def _meets_a_limit(block: Block, start: int) -> bool:
    """Whether the next thing that the block does from `start` on is to raise at a limit."""
    op = next((x for x in block.ops[start:] if x.primitive is not structure.constant), None)
    return op is not None and always_raises(op) and checks_a_limit(op)
