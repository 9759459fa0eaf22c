"""Writes the steps of a launch plan that call Python, cuBLAS or CuPy's sort.

Each function takes `timed`, a context that writes a profile's timers around the call itself.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from tostatic.kernels import ir
from tostatic.kernels.index import Shape

from .script import Script


def write_host_call(script: Script, call: ir.HostCall, timed: AbstractContextManager[None]) -> None:
    """Writes the call of a handler, and the steps that take in its results."""
    arguments = [
        f"({script.memory(argument.buffer)}, {script.shape(argument.shape)}, "
        f"{script.dtype(argument.buffer.dtype)})"
        if isinstance(argument, ir.Region)
        else script.numpy_scalar(argument)
        for argument in call.arguments
    ]
    with timed:
        script.line(f"results = frame.call({', '.join([str(call.handler), *arguments])})")
    for place, result in enumerate(call.results):
        if isinstance(result, ir.Region):
            memory = script.memory(result.buffer)
            script.line(f"{memory} = frame.place({memory}, results[{place}])")
        else:
            value = f"results[{place}], {script.dtype(result.dtype)}"
            script.line(f"{script.local(result)} = frame.scalar({value})")


def write_product(
    script: Script, call: ir.MatrixProduct, timed: AbstractContextManager[None]
) -> None:
    result = script.memory(call.result)
    left = _view(script, call.left, (*call.batch, call.rows, call.inner))
    right = _view(script, call.right, (*call.batch, call.inner, call.columns))
    dtype = script.dtype(call.result.dtype)
    with timed:
        script.line(f"frame.matrix_product({result}, {left}, {right}, {dtype})")


def write_sort(script: Script, call: ir.Sort, timed: AbstractContextManager[None]) -> None:
    result, source = script.memory(call.result), script.memory(call.source)
    shape, dtype = script.shape((call.rows, call.length)), script.dtype(call.source.dtype)
    with script.block(f"if {script.index(call.rows * call.length)}"), timed:
        script.line(f"frame.device.sort({result}, {source}, {shape}, {dtype}, {call.positions})")


def _view(script: Script, matrices: ir.Matrices, shape: Shape) -> str:
    layout = f"{script.shape(shape)}, {script.shape(matrices.strides)}"
    return f"View({script.memory(matrices.buffer)}, {script.index(matrices.offset)}, {layout})"
