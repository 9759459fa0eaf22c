"""Writes the statements around library calls: conditions, conversions, results and the fallback."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.builder import new_axis
from tostatic.kernels.index import (
    Index,
    Shape,
    at_least,
    contiguous_strides,
    dot,
    product,
    substitute,
)
from tostatic.kernels.scalar import DTYPES
from tostatic.runtime.ir.plain_calls import Input, PlainCall
from tostatic.runtime.ir.program import BOOL, INT64, Operation
from tostatic.runtime.lowering.environment import Environment
from tostatic.runtime.lowering.statement_writer import StatementWriter


class NoRoutine(Exception):
    """A call has no form in C, so it stays a host op."""


def expect(condition: object) -> None:
    """Leaves the present op to Python unless `condition`, which is known while lowering, holds."""
    if not condition:
        raise NoRoutine


def flag(value: Any) -> bool:
    """An option that must be a constant truth value."""
    expect(type(value) in (bool, int))
    return bool(value)


class Strided(NamedTuple):
    """An array that starts where its buffer does, with strides in items; or a scalar."""

    source: ir.Buffer | ir.Operand
    shape: Shape = ()
    strides: Shape = ()

    @property
    def dtype(self) -> ir.DType:
        return self.source.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def buffer(self) -> ir.Buffer:
        assert isinstance(self.source, ir.Buffer)
        return self.source

    @property
    def is_contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in pairs)

    def transposed(self, axes: Sequence[int]) -> Strided:
        shape, strides = (tuple(x[axis] for axis in axes) for x in (self.shape, self.strides))
        return Strided(self.source, shape, strides)

    def as_columns(self) -> Strided:
        """A vector as a matrix of one column. A matrix stays as it is."""
        if self.ndim != 1:
            return self
        return Strided(self.source, (*self.shape, 1), (*self.strides, self.shape[0]))


class CallWriter(StatementWriter):
    """Writes the C form of one host op.

    Each `require` and each `routine` opens a branch that holds all later statements, so they run
    only if the condition held or the routine succeeded. Otherwise the host op runs.
    """

    def __init__(
        self, environment: Environment, op: Operation, call: PlainCall, host: ir.HostCall
    ) -> None:
        super().__init__()
        self.environment, self.op = environment, op
        self._host, self._orders = host, iter(call.orders)
        self._is_done = self.variable(ir.Constant.of(False, BOOL))
        self._scalars = {
            x: self.variable(ir.Constant.of(0, x.dtype))
            for x in host.results
            if isinstance(x, ir.Local)
        }
        """For each scalar result, the variable that either path assigns."""
        regions = [x for x in host.results if isinstance(x, ir.Region)]
        self._sizes = {x for region in regions for x in region.shape if x in self._scalars}
        self._pending = [x for x in host.results if x not in self._sizes]
        self.own_buffers: set[ir.Buffer] = set()
        """The temporaries and the results, which a routine may write."""
        self.last_steps: list[Callable[[], object]] = []
        """Functions that write the statements to run once every call has succeeded."""
        self.has_had_effect = False
        """Whether it is too late to fall back, so that what a routine reports is ignored."""
        self._branches = contextlib.ExitStack()
        if call.reports:
            *self._pending, raised, _ = self._pending
            assert isinstance(raised, ir.Local)
            self.assign(self._scalars[raised], ir.Constant.of(-1, INT64))

    def array(self, argument: Any, dtype: ir.DType | None = None) -> Strided:
        """An argument as an array or a scalar. A list of numbers becomes a vector of `dtype`."""
        if isinstance(argument, Input):
            given = self._host.arguments[argument.position]
            if not isinstance(given, ir.Region):
                return Strided(given)
            expect(given.buffer.strides is None)
            whole = Strided(given.buffer, given.shape, contiguous_strides(given.shape))
            return whole if argument.axes is None else whole.transposed(argument.axes)
        if isinstance(argument, list | tuple) and dtype is not None:
            vector = self.new(dtype, (len(argument),))
            for position, item in enumerate(map(self.array, argument)):
                expect(not item.ndim and np.can_cast(item.dtype, dtype))
                self.store(vector.buffer, position, self.cast(self.item(item), dtype))
            return vector
        expect(isinstance(argument, int | float | complex | np.generic))
        value = np.asarray(argument)
        expect(value.dtype in DTYPES)
        return Strided(ir.Constant.of(value, value.dtype))

    def item(self, array: Strided, position: Sequence[Index] = ()) -> ir.Operand:
        if isinstance(array.source, ir.Buffer):
            return self.load(array.source, dot(position, array.strides))
        return array.source

    def integer(self, argument: Any) -> Index:
        """An argument that must be a signed integer."""
        if type(argument) is int and abs(argument) < 2**63:
            return argument
        scalar = self.array(argument)
        expect(not scalar.ndim and scalar.dtype.kind == "i")
        value = self.cast(self.item(scalar), INT64)
        return int(value.value) if isinstance(value, ir.Constant) else value

    def require(self, condition: ir.Operand) -> None:
        """Falls back to the host op at run time, unless `condition` holds."""
        assert not self.has_had_effect
        self._branches.enter_context(self.when(condition))

    def require_at_least(self, left: Index, right: Index) -> None:
        if not at_least(left, right):
            expect(not at_least(right, left + 1))
            self.require(self.apply("greater_equal", self.index(left), self.index(right)))

    def require_equal(self, left: Shape, right: Shape) -> None:
        expect(len(left) == len(right))
        for first, second in zip(left, right, strict=True):
            if first != second:
                expect(not isinstance(first - second, int))
                self.require(self.apply("equal", self.index(first), self.index(second)))

    def require_finite(self, array: Strided) -> None:
        """Requires that a dense array of float64 or complex128, in any order, is all finite."""
        doubles = product(array.shape) * (array.dtype.itemsize // 8)
        self.routine("require_finite", [array.buffer], [doubles])

    def routine(
        self,
        name: str,
        operands: Sequence[ir.Operand | ir.Buffer | ir.Entry],
        sizes: Sequence[Index],
        written: Sequence[Strided] = (),
    ) -> None:
        """Calls the C routine `name`, and requires it to succeed while a fallback is possible."""
        succeeded, buffers = ir.Local("succeeded", BOOL), [x.buffer for x in written]
        self.statements.append(ir.LibraryCall(name, [*operands], [*sizes], buffers, succeeded))
        if not self.has_had_effect:
            self.require(succeeded)

    def new(self, dtype: ir.DType, shape: Shape, order: Sequence[int] | None = None) -> Strided:
        """A temporary array, whose axes lie in memory in `order`."""
        order = range(len(shape)) if order is None else order
        stored = tuple(shape[axis] for axis in order)
        return self._allocated(ir.Buffer("operand", dtype, "arena", stored), stored, order)

    def _allocated(self, buffer: ir.Buffer, stored: Shape, order: Sequence[int]) -> Strided:
        self.own_buffers.add(buffer)
        self.statements.append(ir.Allocate(buffer, product(stored)))
        whole = Strided(buffer, stored, contiguous_strides(stored))
        return whole.transposed([[*order].index(axis) for axis in range(len(stored))])

    def declared(self) -> tuple[ir.DType, Shape]:
        """The dtype and the stored shape of the op's next result."""
        expect(self._pending)
        target = self._pending[0]
        if isinstance(target, ir.Local):
            return target.dtype, ()
        expect(self._sizes.isdisjoint(target.shape))
        return target.buffer.dtype, target.shape

    @property
    def next_dtype(self) -> ir.DType:
        expect(self._pending)
        target = self._pending[0]
        return target.dtype if isinstance(target, ir.Local) else target.buffer.dtype

    def result(self, shape: Shape) -> Strided:
        """The memory for the op's next result, which the call gives this shape."""
        expect(self._pending)
        target = self._pending.pop(0)
        order = next(self._orders, range(len(shape)))
        expect(len(order) == len(shape))
        if isinstance(target, ir.Local):
            cell, variable = self.new(target.dtype, ()), self._scalars[target]
            self.last_steps.append(lambda: self.assign(variable, self.item(cell)))
            return cell
        stored = tuple(shape[axis] for axis in order)
        for declared, actual in zip(target.shape, stored, strict=True):
            if isinstance(declared, ir.Local) and declared in self._sizes:
                self.assign(self._scalars[declared], self.index(actual))
            else:
                self.require_equal((declared,), (actual,))
        return self._allocated(target.buffer, stored, order)

    def fill(self, target: Strided, value: Callable[[Sequence[Index]], ir.Operand]) -> None:
        """Stores `value(position)` at each position of `target`."""
        axes = [new_axis(size) for size in target.shape]
        position = [axis.counter for axis in axes]
        with self._nested() as body:
            item = self.cast(value(position), target.dtype)
            self.store(target.buffer, dot(position, target.strides), item)
        self.statements += [ir.Loop(axes, body)] if axes else body

    def copy(self, source: Strided, target: Strided) -> Strided:
        self.fill(target, lambda position: self.item(source, position))
        return target

    def converted(self, array: Strided, dtype: ir.DType) -> Strided:
        """The array itself if it has the dtype, and otherwise a copy."""
        if array.dtype == dtype:
            return array
        if not array.ndim:
            return Strided(self.cast(self.item(array), dtype))
        return self.copy(array, self.new(dtype, array.shape))

    def finish(self, before: list[ir.Statement]) -> list[ir.Statement]:
        """All the statements, followed by the host call for a run in which a requirement failed."""
        expect(not self._pending)
        for step in self.last_steps:
            step()
        self.assign(self._is_done, ir.Constant.of(True, BOOL))
        self._branches.close()
        own: dict[Any, Any] = {x: ir.Local(x.name, x.dtype) for x in self._scalars}
        results = [
            own.get(x) or ir.Region(x.buffer, tuple(substitute(size, own) for size in x.shape))  # type: ignore[union-attr]
            for x in self._host.results
        ]
        fallback: list[ir.Statement] = [*before, replace(self._host, results=results)]
        fallback += [ir.Assign(variable, own[x]) for x, variable in self._scalars.items()]
        self.statements.append(ir.If(self._is_done, [], fallback))
        return self.statements + [ir.Let(x, variable) for x, variable in self._scalars.items()]
