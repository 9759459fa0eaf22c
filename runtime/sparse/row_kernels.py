"""Row gathers, scatters and segment reductions that run outside Programs, on the CPU or a GPU.

Row numbers come from an `IdIndex`, and are not checked. They may be on the host even if the matrix
is not.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels import cpu, cuda, ir
from tostatic.kernels.builder import Body, let, load, loop
from tostatic.kernels.index import Index, minimum
from tostatic.runtime.base.transfers import CACHE_LINE, is_on_device
from tostatic.runtime.ir.program import INT64, MAXIMUM_SIZE
from tostatic.runtime.lowering.segment_loops import apply, segment_loop, spreading_loops
from tostatic.runtime.ops.elementwise import ELEMENTWISE
from tostatic.runtime.ops.segments import segment_reduce, segment_spread

_LINES_AHEAD = 48
_WIDEST_IN_REGISTERS = 128
_PREFETCH = ir.ScalarFunction(
    "prefetch", (INT64,), INT64, "(__builtin_prefetch((const void *)({0})), 0)"
)


def take_rows(matrix: Any, rows: Any) -> Any:
    """`matrix[rows]`."""
    if not is_on_device(matrix):
        return matrix.take(rows, axis=0, mode="clip")
    return _kernel(_taking, matrix)(*_picking(matrix, rows))[0]


def put_rows(matrix: Any, rows: Any, values: Any, scale: float | None = None) -> None:
    """`matrix[rows] = values` or, with a `scale`, `+= scale * values`. The rows are distinct."""
    if kernel := _kernel(_putting, matrix, scale is not None):
        kernel(*_picking(matrix, rows), matrix.dtype.type(scale or 0), values)
    else:
        matrix[rows] = values if scale is None else matrix[rows] + scale * values


def add_rows(matrix: Any, rows: Any, values: Any, sources: Any, scale: float) -> None:
    """`matrix[rows[k]] += scale * values[sources[k]]` for each `k` in turn, on the host."""
    factor = matrix.dtype.type(scale)
    if kernel := _kernel(_adding, matrix):
        kernel(*_picking(matrix, rows), factor, values, sources)
    else:
        np.add.at(matrix, rows, factor * values[sources])


def reduce_rows(matrix: Any, starts: Any, ends: Any, combine: str, picks: Any = None) -> Any:
    """A segment reduction: row `s` combines `matrix[starts[s]:ends[s]]`.

    With `picks`, the segments are those of `matrix[picks]`.
    """
    if kernel := _kernel(_reducing, matrix, combine, picks is not None):
        sources = (len(matrix), matrix) if picks is None else _picking(matrix, picks)
        return kernel(*sources, len(starts), starts, ends)[0]
    rows = matrix if picks is None else matrix[picks]
    return segment_reduce.evaluate(rows, starts, ends, combine=ELEMENTWISE[combine])


def spread_rows(matrix: Any, starts: Any, ends: Any, count: int) -> Any:
    """Spreads `matrix[s]` over rows `starts[s]` to `ends[s]` of a matrix of `count` zero rows."""
    if kernel := _kernel(_spreading, matrix):
        return kernel(count, len(starts), matrix, starts, ends)[0]
    return segment_spread.evaluate(matrix, starts, ends, count=count)


def _kernel(make: Callable[..., ir.Schedule], matrix: Any, *options: Any) -> Any:
    """The compiled kernel for this matrix; None on the host if there is no C compiler."""
    device: Any = cuda.default_device() if is_on_device(matrix) else None
    return _loaded(make, device, matrix.dtype, matrix.shape[1], *options)


@functools.lru_cache(maxsize=256)
def _loaded(make: Callable[..., ir.Schedule], device: cuda.Device | None, *arguments: Any) -> Any:
    if device is not None:
        return cuda.load(make(False, *arguments), [], device)
    try:
        return cpu.load(make(True, *arguments), [])
    except cpu.NoCompilerError:
        return None


def _size(name: str) -> ir.Local:
    return ir.Local(name, INT64, 0, MAXIMUM_SIZE)


def _output(dtype: ir.DType, count: ir.Local, width: int) -> ir.Region:
    return ir.Region(ir.Buffer("result", dtype, "output", (count, width)), (count, width))


def _picking(matrix: Any, rows: Any) -> tuple[Any, ...]:
    """The arguments for `_Picks.inputs`."""
    return len(rows), matrix, rows, 0 if is_on_device(matrix) else matrix.ctypes.data


class _Picks:
    """The inputs of a kernel that reads chosen rows of a matrix, in order.

    Scattered rows miss the cache, so on the host each read prefetches a later row.
    """

    def __init__(self, on_host: bool, dtype: ir.DType, width: int) -> None:
        self.count, self._address = _size("count"), ir.Local("address", INT64)
        self.matrix = ir.Buffer("matrix", dtype, "input")
        self._rows = ir.Buffer("rows", INT64, "input")
        self.inputs: list[ir.Local | ir.Buffer]
        self.inputs = [self.count, self.matrix, self._rows, self._address]
        self._bytes = width * dtype.itemsize
        self._lines = range(0, min(self._bytes, 8 * CACHE_LINE) if on_host else 0, CACHE_LINE)

    def row(self, body: Body, position: Index) -> Index:
        """Loads the row number at `position`, and prefetches the row of a later position."""
        row: Index = load(body, self._rows, position)
        if self._lines:
            ahead = minimum(position + _LINES_AHEAD // len(self._lines), self.count - 1)
            start = self._address + load(body, self._rows, ahead) * self._bytes
            last = (
                [self._bytes - 1] if self._bytes % CACHE_LINE and CACHE_LINE % self._bytes else []
            )
            for offset in (*self._lines, *last):
                address = let(body, ir.IndexValue(start + offset))
                # A prefetch gives 0, and using that keeps it from being dropped as dead code.
                row = row + let(body, ir.Apply(_PREFETCH, (address,)))
        return row


def _taking(on_host: bool, dtype: ir.DType, width: int) -> ir.Schedule:
    """The kernel of `take_rows`."""
    picks = _Picks(on_host, dtype, width)
    result = _output(dtype, picks.count, width)

    def copy_row(body: Body, number: ir.Local) -> None:
        def copy_item(body: Body, column: ir.Local) -> None:
            item = load(body, picks.matrix, row * width + column)
            body.append(ir.Store(result.buffer, number * width + column, item))

        row = picks.row(body, number)
        body.append(loop(width, copy_item))

    return ir.Schedule(picks.inputs, [result], [loop(picks.count, copy_row)], 0)


def _adding(on_host: bool, dtype: ir.DType, width: int) -> ir.Schedule:
    return _putting(on_host, dtype, width, True, ir.Buffer("sources", INT64, "input"))


def _putting(
    on_host: bool, dtype: ir.DType, width: int, adds: bool, sources: ir.Buffer | None = None
) -> ir.Schedule:
    """The kernel that sets or adds rows. With `sources`, which index values, rows may repeat."""
    picks = _Picks(on_host, dtype, width)
    scale, values = ir.Local("scale", dtype), ir.Buffer("values", dtype, "input")

    def put_row(body: Body, number: ir.Local) -> None:
        def put_item(body: Body, column: ir.Local) -> None:
            item = load(body, values, source * width + column)
            if adds:
                item = apply(body, "multiply", scale, item)
                item = apply(body, "add", load(body, picks.matrix, row * width + column), item)
            body.append(ir.Store(picks.matrix, row * width + column, item))

        row = picks.row(body, number)
        source = number if sources is None else load(body, sources, number)
        body.append(loop(width, put_item))

    inputs = [*picks.inputs, scale, values, *filter(None, [sources])]
    return ir.Schedule(inputs, [], [loop(picks.count, put_row, ordered=sources is not None)], 0)


def _reducing(
    on_host: bool, dtype: ir.DType, width: int, combine: str, picked: bool
) -> ir.Schedule:
    """The kernel of `reduce_rows`."""
    picks, count = _Picks(on_host, dtype, width), _size("segments")
    starts, ends = (ir.Buffer(name, INT64, "input") for name in ("starts", "ends"))
    result = _output(dtype, count, width)
    arguments = (result, picks.matrix, starts, ends, picks.count, combine)
    row = picks.row if picked else lambda body, position: position
    body = segment_loop(*arguments, row, in_registers=on_host and width <= _WIDEST_IN_REGISTERS)
    inputs = picks.inputs if picked else picks.inputs[:2]
    return ir.Schedule([*inputs, count, starts, ends], [result], [body], 0)


def _spreading(on_host: bool, dtype: ir.DType, width: int) -> ir.Schedule:
    """The kernel of `spread_rows`."""
    count, segments = _size("count"), _size("segments")
    starts, ends = (ir.Buffer(name, INT64, "input") for name in ("starts", "ends"))
    source = ir.Region(ir.Buffer("matrix", dtype, "input"), (segments, width))
    result = _output(dtype, count, width)
    body: Body = [*spreading_loops(result, source, starts, ends)]
    return ir.Schedule([count, segments, source.buffer, starts, ends], [result], body, 0)
