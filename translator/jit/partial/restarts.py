"""Lets a run start again as Python, where it meets one of our limits before it has had an effect.

The limits are a refusal that depends on the data, and a Python int that passes 64 bits. A write to
an array does not count as an effect if the run is long enough to pay for a backup copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tostatic.runtime.base.errors import Location, TranslationError
from tostatic.runtime.ir.program import Block, Operation, Program
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.structure import WRITE_OBJECTS, Failure, HostFunction
from tostatic.translator.jit.compiled_call import CompiledCall, Refusal
from tostatic.translator.tracing.raised import is_our_limit
from tostatic.translator.tracing.trace import Trace
from tostatic.translator.tracing.unwinding import Unwinder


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
        if self._copied or self._boundary is not None:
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


def checks_limits_first(program: Program) -> bool:
    """Whether a run that meets a limit is certain to have had no effect yet."""
    block = program.global_block()
    early = _ops_before_effects(block, _is_effect)
    return all(op in early for op in block.walk() if _may_meet_a_limit(op))


def _may_meet_a_limit(op: Operation) -> bool:
    computes_on_host = op.primitive is structure.host and bool(op.outputs)
    return computes_on_host or op.primitive is structure.call or _checks_a_limit(op)


def _is_effect(op: Operation, undoes_writes: bool = False) -> bool:
    if op.primitive is structure.host:
        return not op.attributes["function"].is_pure
    if op.primitive.effect and op.primitive is not structure.check:
        return True
    return not undoes_writes and any(output.home for output in op.outputs)


def _ops_before_effects(top: Block, is_effect: Callable[[Operation], bool]) -> set[Operation]:
    """The ops without blocks that are no effect, and that no effect precedes on any run."""
    found: set[Operation] = set()

    def has_effect(block: Block) -> bool:
        """Whether a run that reaches the end of the block may have had an effect in it."""
        return not any(map(always_raises, block.ops)) and any(
            any(map(has_effect, op.blocks)) if op.blocks else is_effect(op) for op in block.ops
        )

    def search(block: Block) -> None:
        for op in block.ops:
            if not op.blocks:
                if is_effect(op):
                    return
                found.add(op)
                continue
            ends_search = any(map(has_effect, op.blocks))
            # A loop's effect precedes all of its next iteration.
            if not (ends_search and op.primitive is structure.while_loop):
                for nested in op.blocks:
                    search(nested)
            if ends_search:
                return

    search(top)
    return found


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
    early = _ops_before_effects(top, lambda x: x not in needless and _is_effect(x, undoes_writes))
    needless &= early
    for block in blocks:
        block.ops = [op for op in block.ops if op not in needless]
    has_changed = False
    for op in early - needless:
        where = op.location
        line = where.line if where and definition and where[::2] == definition[::2] else None
        if _checks_a_limit(op):
            has_changed = True
            build = functools.partial(_built, op.attributes["error"].build, line, where)
            op.attributes["error"] = Failure(Restart, build)
        elif op.primitive is structure.host and not undoes_writes:
            function: HostFunction = op.attributes["function"]
            run = functools.partial(_run, function.run, line, where)
            op.attributes["function"] = replace(function, run=run)
    return has_changed


def _restart(limit: BaseException, line: int | None, where: Location | None) -> Restart:
    return Restart(Refusal(getattr(limit, "cause", "a Python int passed 64 bits"), line, where))


def _built(
    build: Callable[..., BaseException], line: int | None, where: Location | None, *details: Any
) -> Restart:
    return _restart(build(*details), line, where)


def _run(run: Callable[..., Any], line: int | None, where: Location | None, *values: Any) -> Any:
    try:
        return run(*values)
    except (TranslationError, OverflowError) as error:
        if not is_limit(error):
            raise
        raise _restart(error, line, where) from None


def writes_objects(op: Operation) -> bool:
    """Whether `op` applies the deferred writes to the caller's objects."""
    return op.primitive is structure.host and op.attributes["function"].name == WRITE_OBJECTS


def always_raises(op: Operation) -> bool:
    """Whether `op` is a check whose condition is the constant False."""
    condition = op.inputs[0].producer if op.primitive is structure.check else None
    if condition is None or condition.primitive is not structure.constant:
        return False
    return not condition.attributes["value"]


def _meets_a_limit(block: Block, start: int) -> bool:
    """Whether the next thing that the block does from `start` on is to raise at a limit."""
    op = next((x for x in block.ops[start:] if x.primitive is not structure.constant), None)
    return op is not None and always_raises(op) and _checks_a_limit(op)


def _checks_a_limit(op: Operation) -> bool:
    if op.primitive is not structure.check:
        return False
    failure: Failure = op.attributes["error"]
    is_refusal = issubclass(failure.kind, TranslationError)
    return is_refusal or Unwinder.checks_a_limit(failure, op.inputs[1:])
