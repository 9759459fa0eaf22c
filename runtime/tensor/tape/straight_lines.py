"""Runs the small backward Program of one eager call on NumPy, with little overhead for each op.

Unlike the reference back end it copies few views, so a result may share memory with an input.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.index import contiguous_strides, dot, stride_of, substitute
from tostatic.runtime.backends.selection import Runner
from tostatic.runtime.interpreter import reference
from tostatic.runtime.ir.program import AXES, Block, Operation, Program, Variable
from tostatic.runtime.ops import structure


def runner_for(program: Program) -> Runner:
    """A function that runs the Program. One with control flow or effects is interpreted."""
    block = program.global_block()
    if any(op.blocks or op.has_effect or op.symbols() for op in block.ops):
        return functools.partial(reference.run, program)
    slots = {variable: position for position, variable in enumerate(block.defined.values())}
    reused = _reused_arrays(block)
    steps = [(_function_of(op, reused), [slots[x] for x in op.inputs]) for op in block.ops]
    results = [slots[variable] for variable in block.results]

    def run(*inputs: Any) -> tuple[Any, ...]:
        values = [*inputs]
        with np.errstate(all="ignore"):
            for function, operands in steps:
                values.append(function(*[values[position] for position in operands]))
        return tuple([values[position] for position in results])

    return run


def _reused_arrays(block: Block) -> set[Variable]:
    """The results of writes that only views read, until one more write can update them in place.

    The gradient of a concatenation has a write for each part, so copies would take quadratic time.
    """
    readers: dict[Variable, list[Operation]] = defaultdict(list)
    for op in block.ops:
        for operand in op.inputs:
            readers[operand].append(op)
    return {
        array
        for array, (*earlier, last) in readers.items()
        if array.producer and array.producer.primitive is structure.write
        if last.primitive is structure.write and last.inputs[0] is array
        if all(op.primitive is structure.view for op in earlier)
    } - {*block.results}


def _written_in_place(base: Any, value: Any, **attributes: Any) -> Any:
    structure.write_into(base, value, **attributes)
    return base


def _function_of(op: Operation, reused: set[Variable]) -> Callable[..., Any]:
    """The NumPy function that computes an op. A linear view becomes strides, with no copy."""
    is_reused = not reused.isdisjoint(op.inputs)
    is_in_place = is_reused and op.primitive is structure.write
    evaluate = _written_in_place if is_in_place else op.primitive.evaluate
    general = functools.partial(evaluate, **op.attributes) if op.attributes else evaluate
    if op.primitive is not structure.view or is_reused or 0 in op.outputs[0].shape:
        return general
    (base,), map, shape = op.inputs, op.attributes["map"], op.attributes["shape"]
    axes, dtype = AXES[: len(shape)], base.dtype

    def layout(base_strides: Any) -> tuple[Any, Any] | None:
        flat = dot(map, base_strides) * dtype.itemsize
        strides = tuple(stride_of(flat, axis) for axis in axes)
        is_linear = all(isinstance(stride, int) for stride in strides)
        return (substitute(flat, dict.fromkeys(axes, 0)), strides) if is_linear else None

    by_rows = layout(contiguous_strides(base.shape))
    by_columns = layout(contiguous_strides(base.shape[::-1])[::-1])
    if by_rows is None:
        return general

    def view(array: Any) -> Any:
        if by_columns is not None and array.flags.f_contiguous:
            return np.ndarray(shape, dtype, np.asarray(array).T, *by_columns)
        return np.ndarray(shape, dtype, np.ascontiguousarray(array), *by_rows)

    return view
