"""Finds the ops of a Program that run before its first effect, where a call can still be repeated.

A *limit* is a failure that the plain function would not have: a refusal that depends on the data,
or a Python int that passes 64 bits.
"""

from __future__ import annotations

from collections.abc import Callable

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.producers import constant_value
from tostatic.runtime.ir.program import Block, Operation, Program
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.structure import WRITE_OBJECTS, Failure
from tostatic.translator.tracing.unwinding import Unwinder


def checks_limits_first(program: Program) -> bool:
    """Whether a run that meets a limit is certain to have had no effect yet."""
    block = program.global_block()
    early = ops_before_effects(block, is_effect)
    return all(op in early for op in block.walk() if _may_meet_a_limit(op))


def _may_meet_a_limit(op: Operation) -> bool:
    computes_on_host = op.primitive is structure.host and bool(op.outputs)
    return computes_on_host or op.primitive is structure.call or checks_a_limit(op)


def is_effect(op: Operation, undoes_writes: bool = False) -> bool:
    """Whether the caller can see what an op does. `undoes_writes` exempts writes to arrays."""
    if op.primitive is structure.host:
        return not op.attributes["function"].is_pure
    if op.primitive.effect and op.primitive is not structure.check:
        return True
    return not undoes_writes and any(output.home for output in op.outputs)


def ops_before_effects(top: Block, counts: Callable[[Operation], bool]) -> set[Operation]:
    """The ops without blocks that are no effect, and that no effect precedes on any run.

    `counts` says whether an op counts as an effect.
    """
    found: set[Operation] = set()

    def has_effect(block: Block) -> bool:
        """Whether a run that reaches the end of the block may have had an effect in it."""
        return not any(map(always_raises, block.ops)) and any(
            any(map(has_effect, op.blocks)) if op.blocks else counts(op) for op in block.ops
        )

    def search(block: Block) -> None:
        for op in block.ops:
            if not op.blocks:
                if counts(op):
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


def writes_objects(op: Operation) -> bool:
    """Whether `op` applies the deferred writes to the caller's objects."""
    return op.primitive is structure.host and op.attributes["function"].name == WRITE_OBJECTS


def always_raises(op: Operation) -> bool:
    """Whether `op` is a check whose condition is the constant False."""
    condition = constant_value(op.inputs[0]) if op.primitive is structure.check else None
    return condition is not None and not condition


def checks_a_limit(op: Operation) -> bool:
    """Whether `op` is a check that raises at a limit, and not at an error of the user's."""
    if op.primitive is not structure.check:
        return False
    failure: Failure = op.attributes["error"]
    is_refusal = issubclass(failure.kind, TranslationError)
    return is_refusal or Unwinder.checks_a_limit(failure, op.inputs[1:])
