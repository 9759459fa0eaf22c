"""Shorthand for writing loop-IR schedules by hand."""

import contextlib

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.index import Expression
from tostatic.runtime.ops.elementwise import ELEMENTWISE

INT64 = np.dtype(np.int64)


class Builder:
    def __init__(self):
        self.inputs, self.body, self.handlers, self.slots = [], [], [], 0

    def schedule(self, *outputs):
        outputs = [ir.Region(x, x.shape) if isinstance(x, ir.Buffer) else x for x in outputs]
        return ir.Schedule(self.inputs, outputs, self.body, self.slots)

    def scalar_input(self, dtype=INT64, lower=None):
        self.inputs.append(ir.Local("user's scalar", np.dtype(dtype), lower))
        return self.inputs[-1]

    def input(self, dtype):
        self.inputs.append(ir.Buffer("user's input", np.dtype(dtype), "input"))
        return self.inputs[-1]

    def output(self, dtype, *shape):
        return ir.Buffer("user's output", np.dtype(dtype), "output", shape)

    def arena(self, dtype, size=None):
        buffer = ir.Buffer("user's temporary", np.dtype(dtype), "arena", (size,), self.slots)
        self.slots += 1
        if size is not None:
            self.add(ir.Allocate(buffer, size))
        return buffer

    def add(self, statement):
        self.body.append(statement)
        return statement

    def let(self, value, dtype=None, mutable=False):
        if not isinstance(value, ir.Value):
            value, dtype = ir.IndexValue(value), INT64
        local = ir.Local("user's value", dtype or value.dtype)
        self.add(ir.Let(local, value, mutable))
        return local

    def variable(self, value):
        return self.let(value if isinstance(value, ir.Local) else constant(value), mutable=True)

    def assign(self, target, value):
        self.add(ir.Assign(target, value))

    def load(self, buffer, offset):
        return self.let(ir.Load(buffer, offset), buffer.dtype)

    def store(self, buffer, offset, value):
        self.add(ir.Store(buffer, offset, _operand(value, buffer.dtype)))

    def apply(self, name, *operands):
        """Python numbers take the dtype of the first operand."""
        operands = tuple(_operand(each, operands[0].dtype) for each in operands)
        function = ELEMENTWISE[name].scalar_function(*(each.dtype for each in operands))
        return self.let(ir.Apply(function, operands), function.result)

    @contextlib.contextmanager
    def _inside(self, statement, body):
        self.add(statement)
        outer, self.body = self.body, body
        yield
        self.body = outer

    @contextlib.contextmanager
    def loop(self, *extents, ordered=False):
        """Gives the loop, then its counters."""
        axes = [ir.Axis(ir.Local("user's counter", INT64, 0, n - 1), n) for n in extents]
        loop = ir.Loop(axes, [], ordered=ordered)
        with self._inside(loop, loop.body):
            yield loop, *(axis.counter for axis in axes)

    def when(self, condition):
        statement = ir.If(condition, [])
        return self._inside(statement, statement.then)

    @contextlib.contextmanager
    def repeat(self, count=None, proceed=None):
        statement = ir.While(ir.Local("user's step", INT64, 0), count, proceed, [])
        with self._inside(statement, statement.body):
            yield statement.counter

    def private(self, loop, dtype, size):
        loop.private.append(ir.Buffer("user's row", np.dtype(dtype), "private", (size,)))
        return loop.private[-1]

    def reduce(self, loop, name, value, initial=0, position=False):
        reduction = ir.Reduction(
            ir.Local("user's total", value.dtype),
            ELEMENTWISE[name].scalar_function(value.dtype, value.dtype),
            ir.Constant.of(initial, value.dtype),
            value,
            ir.Local("user's position", INT64) if position else None,
        )
        loop.reductions.append(reduction)
        return reduction.position if position else reduction.target

    def call(self, handler, *arguments, results=(), raises=False):
        self.handlers.append(handler)
        self.add(ir.HostCall(len(self.handlers) - 1, list(arguments), list(results), raises))


def constant(value):
    return ir.Constant.of(value, np.asarray(value).dtype)


def _operand(value, dtype):
    return value if isinstance(value, Expression | ir.Constant) else ir.Constant.of(value, dtype)
