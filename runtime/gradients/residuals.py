"""Residuals: the forward values that the rules of a reverse sweep need.

A value inside a finished branch or loop is out of scope in the sweep. It is recomputed if that
takes only indexing. Otherwise the forward op is extended, in place, to return it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tostatic.kernels.index import (
    Index,
    Shape,
    Symbol,
    at_least,
    contiguous_strides,
    dot,
    maximum,
    product,
    symbols_in,
)
from tostatic.runtime.ir.producers import constant_value, made_by
from tostatic.runtime.ir.program import (
    AXES,
    INT64,
    Block,
    Operation,
    Type,
    Variable,
    substitute_in,
    variables_in,
)
from tostatic.runtime.ops import elementwise, structure

from .emitter import Emitter


class Residuals:
    """The interface through which a reverse sweep reads forward values and sizes."""

    emit: Emitter
    """The emitter of the reverse sweep's ops."""

    def value(self, variable: Variable) -> Variable:
        """The forward value of a Variable, as a Variable that is in scope in the sweep."""
        raise NotImplementedError

    def symbol(self, variable: Variable) -> Index:
        """The forward value of an int64 scalar, as an index that is in scope in the sweep."""
        raise NotImplementedError

    def reversing(self, op: Operation) -> None:
        """Notes that the requests from now on come from the rule of `op`."""
        self.emit.builder.location = op.location

    def insert(self, position: Operation, ops: Sequence[Operation]) -> None:
        """Put ops into the forward block, ahead of one of its own."""
        raise NotImplementedError

    def define(self, variable: Variable) -> None:
        """Note a new result of an op of the forward block."""

    def indices(self, indices: Shape) -> Shape:
        """Forward indices, in terms of symbols that are in scope in the sweep."""
        symbols = sorted(variables_in(indices), key=lambda symbol: symbol.order)
        values: dict[Symbol, Index] = {symbol: self.symbol(symbol) for symbol in symbols}
        forward: Shape = substitute_in(tuple(indices), values)
        return forward

    def shape(self, variable: Variable) -> Shape:
        return self.indices(variable.shape)

    def type(self, variable: Variable) -> Type:
        return Type(variable.dtype, self.shape(variable))


class InScope(Residuals):
    """Residuals for a sweep at the end of `blocks`, each of which encloses the next."""

    def __init__(self, emit: Emitter, blocks: Sequence[Block]) -> None:
        self.emit, self._blocks = emit, blocks
        self._user: Operation
        self._snapshots: dict[Variable, Variable] = {}
        ops = [op for block in blocks for op in block.ops]
        self._latest = {x.home: x for op in ops for x in op.outputs if x.home is not None}

    def reversing(self, op: Operation) -> None:
        super().reversing(op)
        self._user = op

    def value(self, variable: Variable) -> Variable:
        latest = self._latest.get(variable.home)  # type: ignore[arg-type]
        if latest is None or latest.order <= variable.order:
            return variable
        # The caller's array has been overwritten since.
        if variable not in self._snapshots:
            emit = self.emit.fork()
            self._snapshots[variable] = emit(elementwise.copy, variable)
            self.insert(self._user, emit.ops)
        return self._snapshots[variable]

    def symbol(self, variable: Variable) -> Index:
        return variable

    def insert(self, position: Operation, ops: Sequence[Operation]) -> None:
        block = next(block for block in self._blocks if position in block.ops)
        place = block.ops.index(position)
        block.ops[place:place] = ops


class OutOfScope(Residuals):
    """Residuals for a sweep that cannot see the Variables of `block`. `outer` has all others."""

    def __init__(self, emit: Emitter, block: Block, outer: Residuals | None) -> None:
        self.emit, self.block, self._outer = emit, block, outer
        self._defined = {*block.parameters, *(x for op in block.ops for x in op.outputs)}
        self._values: dict[Variable, Variable] = {}
        self._symbols: dict[Variable, Index] = {}

    def load(self, variable: Variable) -> Variable:
        """Makes the forward block save a Variable, and returns the saved value."""
        raise NotImplementedError

    def define(self, variable: Variable) -> None:
        self._defined.add(variable)

    def insert(self, position: Operation, ops: Sequence[Operation]) -> None:
        place = self.block.ops.index(position)
        self.block.ops[place:place] = ops

    def follow(self, variable: Variable, ops: Sequence[Operation]) -> None:
        """Put ops right after a Variable is defined, before anything can overwrite it."""
        place = self.block.ops.index(variable.producer) + 1 if variable.producer else 0
        self.block.ops[place:place] = ops

    def lasting(self, variable: Variable) -> Variable:
        """A Variable with the same contents that stays readable until the forward block ends."""
        if variable.home is None:
            return variable
        emit = self.emit.fork()
        snapshot = emit(elementwise.copy, variable)
        self.follow(variable, emit.ops)
        return snapshot

    def is_outer(self, index: Index) -> bool:
        """Whether an index mentions no Variable of the forward block."""
        return self._defined.isdisjoint(symbols_in([index]))

    def value(self, variable: Variable) -> Variable:
        if self._outer is not None and variable not in self._defined:
            return self._outer.value(variable)
        if variable not in self._values:
            self._values[variable] = self._find(variable)
        return self._values[variable]

    def _find(self, variable: Variable) -> Variable:
        op = variable.producer
        if variable in self._symbols:
            return self.emit.index(self._symbols[variable])
        if op is not None and op.primitive is structure.bounded:
            return self.value(op.inputs[0])
        if op is None or not self._is_cheaper_to_repeat(op):
            return self.load(variable)
        attributes = {name: self._attribute(x) for name, x in op.attributes.items()}
        return self.emit(op.primitive, *map(self.value, op.inputs), **attributes)

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return self.indices(value)
        return self.indices((value,))[0] if isinstance(value, Index) else value

    def _is_cheaper_to_repeat(self, op: Operation) -> bool:
        if op.primitive in (structure.constant, structure.index, structure.empty):
            return True
        if op.primitive is not structure.view:
            return False
        (base,), (output,) = op.inputs, op.outputs
        if base not in self._defined or base in self._values or self.is_at_hand(base):
            return True
        return not base.shape or at_least(product(output.shape), product(base.shape))

    def is_at_hand(self, variable: Variable) -> bool:
        """Whether a Variable can be saved at no cost."""
        return False

    def symbol(self, variable: Variable) -> Index:
        if self._outer is not None and variable not in self._defined:
            return self._outer.symbol(variable)
        if variable not in self._symbols:
            found: Index
            if op := made_by(variable, structure.index):
                found = self._attribute(op.attributes["expression"])
            else:
                found = self.value(variable)
            self._symbols[variable] = found
        return self._symbols[variable]


class InBranch(OutOfScope):
    """Residuals of one branch, each saved as one more result of the forward `cond`."""

    def __init__(self, outer: Residuals, op: Operation, block: Block) -> None:
        super().__init__(outer.emit.fork(), block, outer)
        self.outer, self._op = outer, op
        (self._other,) = (each for each in op.blocks if each is not block)

    def load(self, variable: Variable) -> Variable:
        names, mine, other = self.emit.builder, self.emit.fork(), self.emit.fork()
        shape, spare = [*variable.shape], [*variable.shape]
        for axis, size in enumerate(variable.shape):
            if not self.is_outer(size):
                shape[axis] = self._add_result(names.size(), mine.index(size), other.index(0))
                spare[axis] = 0
        output = self._add_result(
            names.variable(Type(variable.dtype, tuple(shape)), "saved"),
            self.lasting(variable),
            (other.empty if spare else other.zeros)(Type(variable.dtype, tuple(spare))),
        )
        self.block.ops += mine.ops
        self._other.ops += other.ops
        return self.emit.fit(self.outer.value(output), self.shape(variable))

    def _add_result(self, output: Variable, mine: Variable, other: Variable) -> Variable:
        output.producer = self._op
        self._op.outputs.append(output)
        self.block.results.append(mine)
        self._other.results.append(other)
        self.outer.define(output)
        return output


class InLoop(OutOfScope):
    """Residuals of a loop's body, each saved in a carried array with one row for each iteration.

    `counter` counts the iterations of the reverse loop, of which there are `count`.
    """

    def __init__(self, outer: Residuals, op: Operation) -> None:
        super().__init__(outer.emit.fork(), op.blocks[0], outer)
        self.outer, self._op = outer, op
        self._step = self.block.parameters[0]
        limit = op.attributes["count"]
        self._is_counted = limit is not None and all(
            map(constant_value, (op.inputs[0], self.block.results[0]))
        )
        if self._is_counted:
            self._rows_so_far = self._rows = maximum(limit, 0)
        else:
            self._rows_so_far, self._rows = self._carry_size("steps")
            self._finish_size(self._rows_so_far, self._rows_so_far + 1)
        (self.count,) = outer.indices((self._rows,))
        self.counter = self.emit.builder.variable(Type(INT64), "step")
        self.counter.lower, self.counter.upper = 0, self.count - 1
        self._symbols[self._step] = self.count - 1 - self.counter

    def _carry(self, entry: Emitter, parameter: Variable, output: Variable) -> None:
        """Adds a carried value that starts as the last result of `entry`, with no update yet."""
        self.outer.insert(self._op, entry.ops)
        output.producer = self._op
        self._op.inputs.append(entry.ops[-1].outputs[0])
        self._op.outputs.append(output)
        self.block.parameters.append(parameter)
        self.block.results.append(parameter)
        self.define(parameter)
        self.outer.define(output)

    def _carry_size(self, name: str) -> tuple[Variable, Variable]:
        entry = self.emit.fork()
        entry.constant(0, INT64)
        parameter, output = self.emit.builder.size(name), self.emit.builder.size(name)
        self._carry(entry, parameter, output)
        return parameter, output

    def _carry_array(self, initial: Type, inside: Shape, after: Shape) -> tuple[Variable, Variable]:
        entry = self.emit.fork()
        entry.empty(initial)
        parameter, output = (
            self.emit.builder.variable(Type(initial.dtype, shape), "saved")
            for shape in (inside, after)
        )
        parameter.holds_items = True
        self._carry(entry, parameter, output)
        return parameter, output

    def _finish(self, parameter: Variable, result: Variable) -> None:
        self.block.results[self.block.parameters.index(parameter)] = result

    def _finish_size(self, parameter: Index, size: Index) -> None:
        assert isinstance(parameter, Variable)
        emit = self.emit.fork()
        self._finish(parameter, emit.index(size))
        self.block.ops += emit.ops

    def load(self, variable: Variable) -> Variable:
        if not all(map(self.is_outer, variable.shape)):
            return self._load_ragged(variable)
        shape, axes = variable.shape, AXES[: variable.ndim]
        stack, output = self._carry_array(
            Type(variable.dtype, (self._rows if self._is_counted else 0, *shape)),
            (self._rows_so_far, *shape),
            (self._rows, *shape),
        )
        emit = self.emit.fork()
        if self._is_counted:
            pushed = emit(structure.write, stack, variable, map=(self._step, *axes), shape=shape)
        else:
            pushed = emit(structure.append, stack, variable)
        self._finish(stack, pushed)
        self.follow(variable, emit.ops)
        row = (self.symbol(self._step), *axes)
        return self.emit.view(self.outer.value(output), row, self.shape(variable))

    def _load_ragged(self, variable: Variable) -> Variable:
        """Saves values of changing size end to end in a vector, which doubles when it is full."""
        names, emit, dtype = self.emit.builder, self.emit.fork(), variable.dtype
        used, _ = self._carry_size("used")
        capacity, final_capacity = self._carry_size("capacity")
        vector, output = self._carry_array(Type(dtype, (0,)), (capacity,), (final_capacity,))
        needed = used + product(variable.shape)

        grow = self.emit.fork()
        larger = grow.empty(Type(dtype, (2 * needed,)))
        larger = grow(
            structure.write, larger, grow.fit(vector, (used,)), map=AXES[:1], shape=(used,)
        )
        growing = [grow.index(2 * needed), larger]
        new_capacity = names.size("capacity")
        roomy = names.variable(Type(dtype, (new_capacity,)), "saved")
        emit.append(
            structure.cond,
            [emit(elementwise.less, capacity, emit.index(needed))],
            [new_capacity, roomy],
            [Block([], grow.ops, growing), Block([], [], [capacity, vector])],
        )
        map = _flat_map(used, variable.shape)
        self._finish(vector, emit(structure.write, roomy, variable, map=map, shape=variable.shape))
        self._finish(capacity, new_capacity)
        self._finish_size(used, needed)
        self.follow(variable, emit.ops)

        shape = self.shape(variable)
        return self.emit.view(self.outer.value(output), _flat_map(self.symbol(used), shape), shape)


def _flat_map(offset: Index, shape: Shape) -> Shape:
    return (offset + dot(contiguous_strides(shape), AXES[: len(shape)]),)
