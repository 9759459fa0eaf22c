"""`vmap`, which traces its function as the body of a loop over the batch."""

from __future__ import annotations

import operator
from typing import Any

from tostatic.kernels.index import Index
from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions import checks, layout
from tostatic.runtime.gradients.mapping import map_loop, variation_of
from tostatic.runtime.ir.program import AXES, Block, Operation, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.values import Array, Scalar
from tostatic.runtime.tensor.tape.staged import Detached
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.differentiation import staged_or_none
from tostatic.translator.operators.protocols import python_type
from tostatic.translator.tracing.loops import Roll
from tostatic.translator.tracing.paths import Variables
from tostatic.translator.tracing.trace import current_trace

from .trees import Leaf, Structure, children_of, flatten


def _axes_of_leaves(axes: Any, structure: Structure, name: str) -> list[int | None]:
    """The axis of each leaf. An int or None in `axes` holds for the whole tree in its place."""
    given = None if axes is None else children_of(axes)
    if given is None:
        if axes is not None and python_type(axes) is not int:
            raise TypeError(f"`{name}` is made of ints and None, not {python_type(axes).__name__}")
        return [None if axes is None else operator.index(axes)] * structure.count
    if structure.kind is None or {*given} != {*structure.keys}:
        what = "arguments" if name == "in_axes" else "result"
        raise ValueError(f"`{name}` does not match the structure of the function's {what}")
    pairs = zip(structure.keys, structure.children, strict=True)
    return [axis for key, child in pairs for axis in _axes_of_leaves(given[key], child, name)]


def _normalized(axis: int, rank: int, name: str) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"`{name}` has the axis {axis}, for a value with {rank} dimensions")
    return axis % rank


class _Mapped:
    """One array or Tensor among the arguments, and the axis along which its items lie."""

    def __init__(self, value: Any, axis: int) -> None:
        data = staged_or_none(value)
        if not isinstance(data, Array) or not data.ndim:
            raise ValueError(
                f"`vmap` cannot map over a {python_type(value).__name__} with no axes: "
                "give it None in `in_axes`, or pass an array"
            )
        self.data, self.is_tensor = data, isinstance(value, Tensor)
        self.axis = _normalized(axis, data.ndim, "in_axes")
        self.count = data.sizes[self.axis]

    def item(self, position: Index) -> Any:
        data, axis = self.data, self.axis
        shape = (*data.sizes[:axis], *data.sizes[axis + 1 :])
        item = layout.reindexed(data, shape, (*AXES[:axis], position, *AXES[axis : len(shape)]))
        item = Detached.of(item) if isinstance(data, Detached) else item
        if self.is_tensor:
            return Tensor._wrap(item)
        return item if shape else Scalar(item.read())


class _Argument:
    """One argument of the mapped function, any of whose leaves may be mapped."""

    def __init__(self, value: Any, axes: Any) -> None:
        self.value, self.mapped = value, dict[int, _Mapped]()
        if axes is not None:
            self.leaves, self.structure = flatten(value)
            for place, axis in enumerate(_axes_of_leaves(axes, self.structure, "in_axes")):
                if axis is not None:
                    self.mapped[place] = _Mapped(self.leaves[place], axis)

    def item(self, position: Index) -> Any:
        if not self.mapped:
            return self.value
        return self.structure.build(
            self.mapped[place].item(position) if place in self.mapped else leaf
            for place, leaf in enumerate(self.leaves)
        )


def vmap(*, function: Any, args: Any, in_axes: Any, out_axes: Any) -> Any:
    """The results of `function(items)` for the items of `args`, stacked along `out_axes`."""
    trace, arguments = current_trace(), [*map(_Argument, args, in_axes)]
    trace.summaries.abandon()  # the loop's ops are replaced after they have been traced
    counts = [each.count for argument in arguments for each in argument.mapped.values()]
    if not counts:
        raise ValueError("`vmap` needs an array to map over, but `in_axes` selects none")
    for count in counts[1:]:
        complaint = "`vmap` got arrays with {} and {} items along their mapped axes"
        checks.require_equal(counts[0], count, ValueError, complaint, counts[0], count)
    traced: list[tuple[Block, list[Leaf], Structure]] = []

    def step(position: Index) -> bool:
        body = trace.builder.block
        value = convert_call(function)(tuple(each.item(position) for each in arguments))
        values, structure = flatten(value)
        leaves = [Leaf.of(each, "the result of a function under `vmap`") for each in values]
        if trace.builder.block is not body:
            raise TranslationError(
                "an exception in a function under `vmap` cannot be caught outside it",
                "put the `try` inside that function, or write the loop out",
            )
        traced.append(
            (body, [Leaf(trace.tape.fresh(x, True), form) for x, form in leaves], structure)
        )
        return True

    block = trace.builder.block
    Roll(trace, step, Variables(), vmap, counts[0]).run()
    if not traced:
        raise TranslationError(
            "the function under `vmap` raises an exception for every item",
            "call it on one item to see the exception",
        )
    body, leaves, structure = traced[-1]
    loop = next(op for op in reversed(block.ops) if body in op.blocks)
    axes = _axes_of_leaves(out_axes, structure, "out_axes")
    stacks = _stacked(block, loop, [leaf.variable for leaf in leaves], axes)
    return structure.build(map(_arranged, stacks, leaves, axes))


def _stacked(
    block: Block, loop: Operation, results: list[Variable], axes: list[int | None]
) -> list[Variable]:
    trace = current_trace()
    assert loop.primitive is structure.while_loop
    if shared := [result for result, axis in zip(results, axes, strict=True) if axis is None]:
        if not variation_of(loop).varying.isdisjoint(shared):
            raise ValueError("`out_axes` has None for a result that differs between the items")
    stacks = map_loop(trace.builder, block, loop, results)
    trace.evaluator.forget()
    return stacks


def _arranged(stack: Variable, leaf: Leaf, axis: int | None) -> Any:
    """A result, with its items moved from the first axis to `axis`."""
    array = Array.new(stack)
    if axis is None:
        array = functions.get_item(array, (0, ...))
    elif axis := _normalized(axis, stack.ndim, "out_axes"):
        order = [*range(1, stack.ndim)]
        array = layout.transposed(array, (*order[:axis], 0, *order[axis:]))
    return Leaf(array.read(), leaf.form).staged()
