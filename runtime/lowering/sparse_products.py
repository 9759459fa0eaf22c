"""Lowers the product of a compressed sparse matrix and a dense one."""

from __future__ import annotations

from collections.abc import Callable

from tostatic.kernels import ir
from tostatic.kernels.builder import INT64, Body, if_positive, let, load, loop, new_axis
from tostatic.kernels.index import Index, maximum, minimum
from tostatic.runtime.ir.program import Operation
from tostatic.runtime.ops.elementwise import ELEMENTWISE
from tostatic.runtime.ops.sparse_product import extents

from .environment import Environment
from .expressions import whole
from .segment_loops import apply

_MOST_PARTS = 8
"""The most partial results of a CSC product, each of which one thread computes."""
_ENTRIES_PER_PARTIAL_ROW = 3
"""The entries that a part needs for each row of its result, to repay clearing and adding it."""
_FEWEST_ENTRIES_PER_PART = 2**15
_WIDEST_ROW_IN_REGISTERS = 64
_CLIP = ir.ScalarFunction("clip_position", (INT64, INT64), INT64, "ts_clip_position({0}, {1})")


def lower_sparse_product(environment: Environment, op: Operation) -> None:
    (output,), by_rows = op.outputs, op.attributes["by_rows"]
    operands = [*map(environment.in_memory, op.inputs)]
    result = environment.allocate(output.name, output.dtype, environment.indices(output.shape))
    product = _Product(operands, result, by_rows, environment.target.is_gpu)
    if not by_rows:
        loops = product.by_columns(environment)
    elif product.width == 1 or environment.target.is_gpu:
        loops = product.by_items()
    else:
        loops = product.by_rows()
    environment.emit(*loops)
    environment.bind(output, whole(result))


def _clear(buffer: ir.Buffer, first: Index, count: Index) -> ir.Loop:
    zero = ir.Constant.of(0, buffer.dtype)
    return loop(count, lambda body, k: body.append(ir.Store(buffer, first + k, zero)))


def _add_to(body: Body, buffer: ir.Buffer, offset: Index, term: ir.Operand) -> None:
    body.append(ir.Store(buffer, offset, apply(body, "add", load(body, buffer, offset), term)))


class _Product:
    """Builds the kernels of one product. No order of addition depends on the number of threads."""

    def __init__(
        self, operands: list[ir.Region], result: ir.Region, by_rows: bool, is_gpu: bool
    ) -> None:
        self._is_gpu = is_gpu
        data, indices, indptr, x = operands
        self._data, self._indices, self._indptr, self._x = (each.buffer for each in operands)
        self._result, (self._rows, self.width) = result.buffer, result.shape
        sizes = extents(data, indices, indptr, x, self._rows, by_rows)
        self._runs, self._entries, self._minor = sizes

    def _clipped(self, body: Body, buffer: ir.Buffer, offset: Index, most: Index) -> Index:
        """Loads a position of either index dtype, and keeps it between 0 and `most`."""
        value = load(body, buffer, offset)
        if value.dtype != INT64:
            widen = ELEMENTWISE["cast"].scalar_function(value.dtype, dtype=INT64)
            value = let(body, ir.Apply(widen, (value,)))
        if self._is_gpu:
            return let(body, ir.IndexValue(minimum(maximum(value, 0), most)))
        return let(body, ir.Apply(_CLIP, (value, let(body, ir.IndexValue(most)))))

    def _over_run(
        self, body: Body, run: Index, visit: Callable[[Body, ir.Local, Index], None]
    ) -> None:
        """Appends a loop that calls `visit(body, value, position)` for each entry of a run."""
        start, end = (self._clipped(body, self._indptr, run + k, self._entries) for k in (0, 1))

        def entry(body: Body, step: ir.Local) -> None:
            position = self._clipped(body, self._indices, start + step, self._minor - 1)
            visit(body, load(body, self._data, start + step), position)

        body.append(loop(let(body, ir.IndexValue(maximum(end - start, 0))), entry, ordered=True))

    def _term(self, body: Body, value: ir.Local, row: Index, column: Index) -> ir.Local:
        return apply(body, "multiply", value, load(body, self._x, row * self.width + column))

    def _add_row(self, target: ir.Buffer, row: Index, value: ir.Local, source: Index) -> ir.Loop:
        """A loop that adds `value` times row `source` of the dense matrix to a row of `target`."""

        def item(body: Body, column: ir.Local) -> None:
            term = self._term(body, value, source, column)
            _add_to(body, target, row * self.width + column, term)

        return loop(self.width, item)

    def _rows_without_runs(self) -> list[ir.Loop]:
        count = (self._rows - self._runs) * self.width
        return [] if count == 0 else [_clear(self._result, self._runs * self.width, count)]

    def by_items(self) -> list[ir.Loop]:
        """CSR, with each item of the result summed in a register."""
        row, column, body = new_axis(self._runs), new_axis(self.width), Body()
        total = let(body, ir.Constant.of(0, self._result.dtype), mutable=True)

        def visit(body: Body, value: ir.Local, position: Index) -> None:
            term = self._term(body, value, position, column.counter)
            body.append(ir.Assign(total, apply(body, "add", total, term)))

        self._over_run(body, row.counter, visit)
        body.append(ir.Store(self._result, row.counter * self.width + column.counter, total))
        return [ir.Loop([row, column], body), *self._rows_without_runs()]

    def by_rows(self) -> list[ir.Loop]:
        """CSR, with whole rows of the dense matrix added in the innermost loop."""
        is_narrow = isinstance(self.width, int) and self.width <= _WIDEST_ROW_IN_REGISTERS
        totals = ir.Buffer("totals", self._result.dtype, "private", (self.width,))

        def run(body: Body, row: ir.Local) -> None:
            target, place = (totals, 0) if is_narrow else (self._result, row)

            def visit(body: Body, value: ir.Local, position: Index) -> None:
                body.append(self._add_row(target, place, value, position))

            def store(body: Body, column: ir.Local) -> None:
                total = load(body, totals, column)
                body.append(ir.Store(self._result, row * self.width + column, total))

            body.append(_clear(target, place * self.width, self.width))
            self._over_run(body, row, visit)
            body += [loop(self.width, store)] * is_narrow

        rows = loop(self._runs, run)
        rows.private = [totals] * is_narrow
        return [rows, *self._rows_without_runs()]

    def by_columns(self, environment: Environment) -> list[ir.Loop]:
        """CSC. Any run may add to any row, so each part of the runs has a result of its own."""
        least = _ENTRIES_PER_PARTIAL_ROW * self._rows + _FEWEST_ENTRIES_PER_PART
        parts = minimum(maximum(self._entries // least, 1), _MOST_PARTS)
        size = self._rows * self.width
        if parts == 1:
            return self._part(self._result, 0, 0, self._runs)
        shape = (parts - 1, self._rows, self.width)
        others = environment.allocate("partials", self._result.dtype, shape).buffer
        share = (self._runs + parts - 1) // parts

        def part(body: Body, number: ir.Local) -> None:
            first = number * share
            count = minimum(maximum(self._runs - first, 0), share)
            later = self._part(others, (number - 1) * self._rows, first, count)
            body += if_positive(number, [*later], [*self._part(self._result, 0, first, count)])

        def combine(body: Body, item: ir.Local) -> None:
            def add(body: Body, number: ir.Local) -> None:
                _add_to(body, self._result, item, load(body, others, number * size + item))

            body.append(loop(parts - 1, add, ordered=True))

        return [loop(parts, part), loop(size * minimum(parts - 1, 1), combine)]

    def _part(self, target: ir.Buffer, top: Index, first: Index, count: Index) -> list[ir.Loop]:
        """Loops that sum `count` columns from `first`, into the rows of `target` from `top`."""

        def run(body: Body, step: ir.Local) -> None:
            def visit(body: Body, value: ir.Local, position: Index) -> None:
                body.append(self._add_row(target, top + position, value, first + step))

            self._over_run(body, first + step, visit)

        clear = _clear(target, top * self.width, self._rows * self.width)
        return [clear, loop(count, run, ordered=True)]
