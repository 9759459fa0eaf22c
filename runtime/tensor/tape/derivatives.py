"""The backward step of one eager call, which is traced, differentiated and cached."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.arrays import is_dense
from tostatic.runtime import functions, gradients
from tostatic.runtime.backends.selection import Runner, compile_program
from tostatic.runtime.base.transfers import is_on_device, moved
from tostatic.runtime.base.trees import flatten
from tostatic.runtime.ir.program import Program, Type, Variable
from tostatic.runtime.ops import elementwise
from tostatic.runtime.passes import optimize
from tostatic.runtime.staging.context import StagingContext
from tostatic.runtime.staging.values import Array, Scalar, Staged

from .calls import rebuilt
from .straight_lines import runner_for


def run(
    call: Hashable,
    sources: tuple[int, ...],
    written: tuple[int, ...],
    inputs: Sequence[Any],
    cotangents: dict[int, Any],
) -> list[Any]:
    """Runs a call's backward step. Gives a cotangent, or None, for each input at `sources`.

    `cotangents` are numbered among the leaves of the call's result, and then its written inputs.
    """
    values = [*inputs, *cotangents.values()]
    on_device = is_on_device(values[-1])
    kinds: Any = [(type(x), getattr(x, "dtype", None), getattr(x, "shape", ())) for x in inputs]
    runner, needed, found = _compiled(
        call,
        sources,
        written,
        tuple(kinds),
        tuple([(result, each.shape) for result, each in cotangents.items()]),
        on_device,
    )
    if on_device:
        given = runner(*[as_program_input(values[position]) for position in needed])
        outputs = iter([as_cotangent(each, on_device) for each in given])
    else:
        outputs = iter(runner(*[np.asarray(values[position]) for position in needed]))
    return [next(outputs)[...] if each else None for each in found]


def as_program_input(value: Any) -> Any:
    """The value as a Program takes it: a host scalar, or an aligned C-contiguous array."""
    if not hasattr(value, "ndim"):
        return np.asarray(value)[()]
    if not value.ndim:
        return moved(value, on_device=False)[()]
    return value if is_dense(value) else value.copy(order="C")


def as_cotangent(output: Any, on_device: bool) -> Any:
    """A Program's output as an array on the device of the Tensor that it belongs to."""
    return moved(output[...], on_device)


@functools.lru_cache(maxsize=2048)
def _compiled(
    call: Hashable,
    source_positions: tuple[int, ...],
    written: tuple[int, ...],
    inputs: tuple[tuple[type, Any, tuple[int, ...]], ...],
    cotangents: tuple[tuple[int, tuple[int, ...]], ...],
    on_device: bool,
) -> tuple[Runner, list[int], list[bool]]:
    """Compiles a backward step. Also gives the inputs that it needs and the sources it reaches."""
    program = Program()
    context, block = StagingContext(program), program.global_block()

    def parameter(type: Type) -> Variable:
        block.parameters.append(context.builder.variable(type, "x"))
        return block.parameters[-1]

    with context.active():
        variables, staged = [], list[Staged]()
        for kind, dtype, shape in inputs:
            variables.append(parameter(Type(np.dtype(kind if dtype is None else dtype), shape)))
            is_number = dtype is None or issubclass(kind, np.generic)
            staged.append(
                Scalar(variables[-1], weak=dtype is None) if is_number else Array.new(variables[-1])
            )
        function, args, kwargs = rebuilt(call, staged)
        returned = call_staged(function, args, kwargs)
        results = [*flatten(returned), *(staged[position] for position in written)]
        emit, seeds = gradients.Emitter(context.builder), {}
        for position, shape in cotangents:
            # The copy tells apart two results that are one Variable.
            result = emit(elementwise.copy, results[position].read())
            seeds[result] = emit.fit(parameter(Type(result.dtype, shape)), result.shape)
        # The call has succeeded once, so its checks need not run again.
        block.ops = [op for op in block.ops if op.type != "check"] + emit.ops
        sources = [variables[position] for position in source_positions]
        found = gradients.gradients(context.builder, seeds, sources)
    block.results = [found[source] for source in sources if source in found]

    program = optimize(program)
    block = program.global_block()
    used = set(block.results).union(*(op.uses() for op in block.ops))
    needed = [position for position, each in enumerate(block.parameters) if each in used]
    block.parameters = [block.parameters[position] for position in needed]
    runner = compile_program(program, "cuda") if on_device else runner_for(program)
    return runner, needed, [source in found for source in sources]


def call_staged(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls a NumPy function or an operator on staged arguments."""
    if functions.is_array_function(function):
        return functions.call(function, args, kwargs)
    return function(*args, **kwargs)
