"""Appends typed ops to a Program."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index
from tostatic.runtime.base.errors import Location, user_location
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.table import Primitive

from .program import AXES, INT64, MAXIMUM_SIZE, Block, Operation, Program, Type, Variable


class Builder:
    """Appends ops to a Program, reusing the result of an equal op in scope (value numbering).

    With `reuse`, asking again for an op that is in scope gives its earlier result. That is how two
    uses of one mask come to share a size that the tracer can see is equal. A builder that is given
    `names` shares that builder's set of Variable names.
    """

    def __init__(
        self,
        program: Program,
        block: Block | None = None,
        reuse: bool = True,
        names: Builder | None = None,
    ) -> None:
        self.program = program
        self._blocks = [program.global_block() if block is None else block]
        self._reuse = reuse
        self._emitted: list[dict[Hashable, Operation]] = [{}]
        self._names: set[str] = names._names if names else _names_in(program.global_block())
        self._numbers: Iterator[int] = names._numbers if names else itertools.count()
        self.location: Location | None = None
        """The line that new ops are attributed to, if it is not the one that is running."""
        self.named: dict[str | Variable, Any] = {}
        """For a Program that is run by name, the staged values of its names and of its inputs."""
        self.suggested: dict[Variable, str] = {}
        """The names under which the user's code has read Variables, for `adopt_suggested_names`."""

    @property
    def block(self) -> Block:
        return self._blocks[-1]

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """A context in which ops are appended to `block`."""
        self._blocks.append(block)
        self._emitted.append({})
        try:
            yield
        finally:
            self._blocks.pop()
            self._emitted.pop()

    @contextlib.contextmanager
    def isolated(self) -> Iterator[None]:
        """A context that reuses no earlier op: for a function's body, or code that runs earlier."""
        outer, self._emitted = self._emitted, [{}]
        try:
            yield
        finally:
            self._emitted = outer

    @contextlib.contextmanager
    def at(self, location: Location | None) -> Iterator[None]:
        """Attribute ops to this line, not to the one that is running."""
        previous, self.location = self.location, location
        try:
            yield
        finally:
            self.location = previous

    def variable(self, type: Type, name: str = "", home: Variable | None = None) -> Variable:
        """A Variable that nothing defines yet, under `name` if that is free."""
        variable = Variable(self.reserve(name), type, home)
        variable.is_temporary = not name or name == "size"
        return variable

    def reserve(self, name: str) -> str:
        """Takes `name`, or a numbered variant of it if it is taken or empty."""
        unique = name
        while not unique or unique in self._names:
            unique = f"{name or 'tmp'}_{next(self._numbers)}"
        self._names.add(unique)
        return unique

    def release(self, name: str) -> None:
        self._names.discard(name)

    def is_taken(self, name: str) -> bool:
        return name in self._names

    def rename(self, variable: Variable, name: str) -> None:
        variable.name, variable.is_temporary = self.reserve(name), False

    def adopt_suggested_names(self) -> None:
        """Rename the temporaries that the user has names for, numbering later ones of a name.

        This comes last, so that an input never has to yield its name to a local variable.
        """
        top, suggested = self.program.global_block(), self.suggested
        for op in top.walk():
            for block in op.blocks:
                # To the user, an output, its result and its loop parameter are one variable.
                carried = itertools.chain(block.parameters[:0:-1], itertools.repeat(None))
                groups = zip(op.outputs[::-1], block.results[::-1], carried, strict=False)
                initial = dict(zip(block.parameters[:0:-1], op.inputs[::-1], strict=False))
                for group in groups:
                    # An array that a loop only writes in place is named before the loop.
                    namers = (*group, initial.get(group[2]) if group[2] else None)
                    if name := next((suggested[x] for x in namers if x in suggested), None):
                        suggested |= {
                            x: name for x in group if x is not None and x not in suggested
                        }
        defined = [x for block in self.program.blocks for x in block.defined.values()]
        counters = {x for block in self.program.blocks[1:] for x in block.parameters[:1]}
        renamed = {
            x: suggested[x]
            for x in sorted(defined, key=lambda x: x.order)
            if (x.is_temporary or x in counters) and not suggested.get(x, "_").startswith("_")
        }
        taken = {x.name for x in (*defined, *AXES) if x not in renamed}
        counts: collections.Counter[str] = collections.Counter()
        for variable, name in renamed.items():
            variable.name = name
            while variable.name in taken:
                counts[name] += 1
                variable.name = f"{name}_{counts[name]}"
            taken.add(variable.name)
        self._names.update(x.name for x in renamed)
        self.suggested.clear()

    def size(self, name: str = "size") -> Variable:
        """Like `variable`, for a run-time dimension."""
        variable = self.variable(Type(INT64), name)
        variable.lower, variable.upper = 0, MAXIMUM_SIZE
        return variable

    def append(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        blocks: Sequence[Block] = (),
        **attributes: Any,
    ) -> Operation:
        """Append an op whose results the caller has typed."""
        location = self.location or self._running_line()
        op = Operation(primitive, list(inputs), list(outputs), attributes, list(blocks), location)
        for output in outputs:
            output.producer = op
        self.block.ops.append(op)
        return op

    def emit(self, primitive: Primitive, *inputs: Variable, **attributes: Any) -> Variable:
        """The result of a one-result op, typed by the primitive's own rule."""
        key = op_key(primitive, inputs, attributes) if self._reuse else None
        earlier = self._find(key)
        if earlier is not None:
            return earlier.outputs[0]
        type = primitive.infer(*(variable.type for variable in inputs), **attributes)
        output = self.variable(type, home=inputs[0].home if primitive.updates else None)
        op = self.append(primitive, inputs, [output], **attributes)
        if self._reuse and output.home is None:
            self._emitted[-1][key] = op
        return output

    def check(self, condition: Variable, error: structure.Failure, *details: Variable) -> None:
        """Append a check of `condition`, unless one is in scope: a second could never fail."""
        key = (structure.check, condition)
        if self._find(key) is None:
            op = self.append(structure.check, [condition, *details], [], error=error)
            self._emitted[-1][key] = op

    def constant(self, value: Any) -> Variable:
        return self.emit(structure.constant, value=np.array(value, order="C"))

    def index(self, index: Index) -> Variable:
        """An index as an int64 scalar."""
        if isinstance(index, Variable):
            return index
        if isinstance(index, int):
            return self.constant(np.int64(index))
        return self.emit(structure.index, expression=index, shape=())

    def truncate(self, length: int) -> None:
        """Drop the ops of the current block from `length` on."""
        dropped = set(self.block.ops[length:])
        del self.block.ops[length:]
        if dropped:
            self._emitted[-1] = {k: op for k, op in self._emitted[-1].items() if op not in dropped}

    def _running_line(self) -> Location | None:
        return user_location()

    def _find(self, key: Hashable) -> Operation | None:
        if not self._reuse:
            return None
        return next((scope[key] for scope in self._emitted if key in scope), None)


class DetachedBuilder(Builder):
    """Builds ops into a block of its own, from which a pass moves them into a finished Program.

    It never reuses an earlier op, which might not be in scope where the new one goes. Its ops
    have the `location` that the pass sets, since no line of the user's is running.
    """

    def __init__(self, names: Builder, location: Location | None = None) -> None:
        super().__init__(names.program, Block(), reuse=False, names=names)
        self.location = location

    def _running_line(self) -> None:
        return None


def _names_in(block: Block) -> set[str]:
    names = {variable.name for op in block.ops for variable in op.outputs}
    names.update(block.declared, (variable.name for variable in block.parameters))
    return names.union(*(_names_in(nested) for op in block.ops for nested in op.blocks))


def op_key(
    primitive: Primitive, inputs: Sequence[Variable], attributes: dict[str, Any]
) -> Hashable:
    """A key that is equal for two ops without blocks or effects if they compute the same value."""
    frozen = tuple(
        (name, (value.dtype, value.shape, value.tobytes()))
        if isinstance(value, np.ndarray)
        else (name, value)
        for name, value in sorted(attributes.items())
    )
    return primitive, tuple(inputs), frozen
