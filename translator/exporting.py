"""Programs that are handed out, to be fed and fetched by name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.errors import TranslationError
from tostatic.runtime.ir.program import Program, Variable, variables_in
from tostatic.runtime.staging.stage import active_stage
from tostatic.runtime.staging.values import Array, Deferred, Rows, Staged
from tostatic.runtime.tensor import Tensor

from . import operators
from .driver import Call, Refused, trace_call
from .input_spec import InputSpec
from .tracing.branches import for_each_option
from .tracing.markers import Variant
from .tracing.objects import Recipe, is_plain_object
from .tracing.trace import Trace, current_trace


class Exported(NamedTuple):
    main_program: Program
    startup_program: Program
    inputs: list[Variable]
    outputs: list[Variable]


def export(call: Call) -> Exported:
    """Array arguments are inputs, captured arrays are persistable, and numbers are constants."""
    try:
        return trace_call(call, _finish)
    except Refused as refused:
        raise refused.error from None


def _finish(trace: Trace, result: Any) -> Exported:
    trace.packer().pending_writes()
    block = trace.builder.program.global_block()
    block.results = [*_leaves(result, trace)]
    trace.inputs.finish()
    sizes = variables_in([size for variable in block.parameters for size in variable.shape])
    inputs = [x for x in block.parameters if not x.persistable and x not in sizes]
    return Exported(trace.builder.program, trace.startup, inputs, [*block.results])


def _leaves(value: Any, trace: Trace) -> Iterator[Variable]:
    if isinstance(value, Variant):
        value = for_each_option(value, lambda x: tuple(map(Array.new, _leaves(x, trace))))
    if isinstance(value, Variant | Deferred):
        raise TranslationError(
            "the outputs of a Program that is handed out are arrays of fixed dtypes and ranks, "
            "but what this function returns depends on the data",
            "return the same types on every path",
        )
    if isinstance(value, Tensor | Rows):
        value = value._data if isinstance(value, Tensor) else value.array
    if isinstance(value, Staged):
        yield value.read()
    elif isinstance(value, bool | int | float | complex | np.generic):
        yield functions.as_array(value).read()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, trace)
    elif is_plain_object(value) and trace.birth(value):
        yield from _leaves(Recipe.of(value).parts(value), trace)


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Inside, `data` adds inputs to `main_program`, and operations on them add ops."""
    for program in (main_program, startup_program or main_program):
        if not isinstance(program, Program):
            raise TypeError(f"program_guard takes Programs, not {type(program).__name__}")
    if main_program.stage is None:
        main_program.stage = Trace(main_program, exporting=True)
        main_program.stage.started = True
    trace = main_program.stage
    trace.startup = startup_program or trace.startup
    with trace.active():
        yield


def data(name: str, shape: Any, dtype: Any = "float32") -> Any:
    """An input of the current Program, to be fed as `name`. A size of None or -1 is any size."""
    spec = InputSpec(shape, dtype, name)
    trace = active_stage()
    if not (isinstance(trace, Trace) and trace.builder.program.stage is trace):
        raise RuntimeError("`data` needs a Program to add to: call it under `program_guard`")
    if not name or name in trace.builder.program.global_block().vars:
        raise ValueError(f"an input needs a name that its Program does not have yet, not {name!r}")
    return trace.inputs.declared(spec, name)


def call_inline(function: Any, args: Any, kwargs: Any) -> Any:
    """Append the function's ops to the Program that is being built."""
    trace = current_trace()

    def take(value: Any) -> Any:
        return trace.outside.fixed(value, "argument")

    callee = operators.convert_call(
        trace.outside.fixed(function, getattr(function, "__name__", "f"))
    )
    result = callee(*map(take, args), **{name: take(value) for name, value in kwargs.items()})
    if trace.exporting:
        trace.packer().pending_writes()
    return result
