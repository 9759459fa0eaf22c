"""Maps ops over a batch, either as a loop or as ops on all the items at once."""

from __future__ import annotations

from collections.abc import Sequence

from tostatic.kernels.cost import estimate_size
from tostatic.kernels.index import Index
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import Block, Operation, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.convolution import OPERANDS as CONVOLUTIONS

from . import batching_rules  # noqa: F401 - it adds its rules to the table
from .activity import NoGradientError
from .batching import Batch
from .custom_rules import has_linear_rule
from .emitter import Emitter
from .item_loops import stack_results
from .linearity import is_linear_op
from .recomputation import is_repeatable
from .variation import Variation

_SMALL_ITEM = 64
"""The size of the largest item for which a loop is better vectorised across the batch."""


def variation_of(loop: Operation) -> Variation:
    """The values that may differ between the iterations of a loop."""
    (body,) = loop.blocks
    effects = (x for op in body.ops if not is_repeatable(op) for x in op.outputs)
    return Variation(body.ops, [*body.parameters, *effects])


def map_loop(
    names: Builder, block: Block, loop: Operation, results: Sequence[Variable]
) -> list[Variable]:
    """Stacks the values that `results` have in each iteration of a counted loop in `block`.

    If the iterations are independent, the loop may give way to batched ops.
    """
    (body,), variation = loop.blocks, variation_of(loop)
    place, count = block.ops.index(loop), loop.attributes["count"]
    is_independent = not loop.outputs and all(map(is_repeatable, body.ops))
    # A rule on a shared value would get the sum of the items' cotangents, and not each in turn.
    rules = (op for op in body.walk() if op.custom_gradient and not variation.reaches(op))
    is_independent = is_independent and all(map(has_linear_rule, rules))
    if is_independent and count != 0 and not variation.has_ragged(body):
        if not _is_better_as_a_loop(body, variation):
            is_last = _prefers_last_axis([body], variation)
            batch = Batch(names, variation, body.parameters[0], count, is_last)
            batch.emit.builder.location = loop.location
            batch.rewrite(body)
            stacks = [*map(batch.stacked, results)]
            block.ops[place : place + 1] = [*body.ops, *batch.emit.ops]
            return stacks
    before = Emitter(names, loop.location)
    stacks = stack_results(before, loop, results)
    block.ops[place:place] = before.ops
    return stacks


def map_over(
    builder: Builder,
    blocks: Sequence[Block],
    counter: Variable,
    count: Index,
    results: Sequence[Variable],
    is_last: bool = False,
) -> list[Variable]:
    """Batches the ops of `blocks` that depend on `counter`, which nothing defines.

    Returns `results` for each of its `count` values, along the first axis. `is_last` says that
    the caller will move that axis to the end.
    """
    variation = Variation([op for block in blocks for op in block.ops], [counter])
    if any(map(variation.has_ragged, blocks)):
        raise NoGradientError(
            "the size of an array in a `custom_vjp` rule depends on the cotangent, so the rule "
            "cannot run for all the rows of a Jacobian at once",
            "use `np.where` in place of a mask, or call `vjp` for each row",
        )
    batch = Batch(
        builder, variation, counter, count, _prefers_last_axis(blocks, variation, is_last)
    )
    for block in blocks:
        batch.rewrite(block)
    stacks = [*map(batch.stacked, results)]
    builder.block.ops += batch.emit.ops
    return stacks


def _in_lockstep(ops: Sequence[Operation], variation: Variation) -> list[Operation]:
    """The ops that vary, at any depth, except those in which the items take their own paths."""
    found = []
    for op in ops:
        if variation.reaches(op) and op not in variation.divergent:
            found += [op, *(x for block in op.blocks for x in _in_lockstep(block.ops, variation))]
    return found


def _is_better_as_a_loop(body: Block, variation: Variation) -> bool:
    """Whether items take their own paths, and no matrix product would gain from a batch."""
    diverges = any(op.outputs for op in variation.divergent)
    return diverges and not any(
        op.primitive is structure.matmul and not variation.varying.issuperset(op.inputs)
        for op in _in_lockstep(body.ops, variation)
    )


def _prefers_last_axis(
    blocks: Sequence[Block], variation: Variation, is_wanted: bool = False
) -> bool:
    """Whether the batch should be the last axis. `is_wanted` says that the caller would like it."""
    ops = _in_lockstep([op for block in blocks for op in block.ops], variation)
    if any(op.primitive is structure.append for op in ops):
        return True
    if is_wanted:
        # Convolutions and Fourier transforms want each item in one piece.
        hosts = (op for op in ops if op.primitive is structure.host)
        return not (
            any(op.primitive in CONVOLUTIONS for op in ops) or any(map(is_linear_op, hosts))
        )
    loops = [op for op in ops if op.primitive is structure.while_loop]
    repeated = [op for loop in loops for op in _in_lockstep(loop.blocks[0].ops, variation)]
    computed = (x for op in repeated if not (op.updated or op.blocks) for x in op.outputs)
    return bool(loops) and all(estimate_size(x.shape) <= _SMALL_ITEM for x in computed)
