"""Lowers the segment ops, whose inner loops have a different length for each run of rows."""

from __future__ import annotations

from tostatic.runtime.ir.program import Operation
from tostatic.runtime.ops.segments import segment_reduce

from .environment import Environment
from .expressions import whole
from .segment_loops import segment_loop, spreading_loops


def lower_segments(environment: Environment, op: Operation) -> None:
    (source, starts, ends), (output,) = map(environment.in_memory, op.inputs), op.outputs
    result = environment.allocate(output.name, output.dtype, environment.indices(output.shape))
    if op.primitive is segment_reduce:
        bounds = (starts.buffer, ends.buffer, source.shape[0])
        loops = [segment_loop(result, source.buffer, *bounds, op.attributes["combine"].name)]
    else:
        loops = spreading_loops(result, source, starts.buffer, ends.buffer)
    environment.emit(*loops)
    environment.bind(output, whole(result))
