"""Copies a summary's ops and result for a new call, onto that call's Variables and objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tostatic.kernels.index import Index, Simplified
from tostatic.runtime.base.trees import is_python_tuple
from tostatic.runtime.ir.program import Block, Operation, Variable, substitute_in
from tostatic.runtime.ir.view import View
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Scalar
from tostatic.runtime.tensor.tape.staged import Detached
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing import places
from tostatic.translator.tracing.budget import OP

from .descriptions import Describer, Indescribable, describe_constant

if TYPE_CHECKING:
    from tostatic.translator.tracing.trace import Trace


def snapshot_of(op: Operation) -> Operation:
    """An op on the same Variables, safe from the changes that loops and gradients make in place."""
    blocks = [Block([*x.parameters], [*map(snapshot_of, x.ops)], [*x.results]) for x in op.blocks]
    return replace(op, inputs=[*op.inputs], outputs=[*op.outputs], blocks=blocks)


class Copier:
    """Appends copies of a summary's ops to a trace.

    `things` are the objects and Variables of the new call, as its `Describer` numbered them.
    `copies` maps each Variable of the recorded call to its counterpart.
    """

    def __init__(self, trace: Trace, things: Sequence[Any], copies: dict[Any, Any]) -> None:
        self.trace, self.things, self.copies = trace, things, copies
        self.made: dict[object, Any] = {}
        """The parts of the result that have been built."""
        self._known: Simplified = {}

    def indices(self, value: Any) -> Any:
        return substitute_in(value, self.copies, self._known)

    def append(self, op: Operation, is_shared: bool) -> None:
        """Append a copy of an op. With `is_shared`, an equal op that is in scope serves instead."""
        builder, inputs = self.trace.builder, [self.copies[x] for x in op.inputs]
        if op.primitive is structure.check or op.primitive is structure.host:
            self._append_effect(op, inputs)
        elif is_shared:
            with builder.at(op.location):
                new = builder.emit(op.primitive, *inputs, **self._attributes(op))
            old = op.outputs[0]
            self.copies[old] = new
            if old.lower is not None or old.upper is not None:
                new.lower, new.upper = self.indices((old.lower, old.upper))
        else:
            copy = self._copy(op)
            nested = [each for block in copy.blocks for each in block.walk()]
            builder.budget.spend(OP, len(nested))
            builder.appended += len(nested)
            self.trace.host_ops += sum(each.primitive is structure.host for each in nested)
            builder.effects += bool(copy.blocks and copy.has_effect)
            made = builder.append(op.primitive, copy.inputs, copy.outputs)
            vars(made).update(vars(copy))

    def _append_effect(self, op: Operation, inputs: list[Variable]) -> None:
        """Appends a check or a host op through the trace.

        The trace then adds what the caller needs: its clean-ups, and the writes to its objects.
        """
        block, start = self.trace.builder.block, len(self.trace.builder.block.ops)
        ((name, callback),) = op.attributes.items()
        if op.primitive is structure.check:
            self.trace.check(inputs[0], callback, *inputs[1:])
        else:
            self.trace.host(callback, inputs, self._define(op.outputs))
        for made in Block(ops=block.ops[start:]).walk():
            if made.attributes.get(name) is callback:
                made.location, made.is_optional = op.location, op.is_optional

    def _attributes(self, op: Operation) -> dict[str, Any]:
        return {name: self.indices(value) for name, value in op.attributes.items()}

    def _copy(self, op: Operation) -> Operation:
        inputs, blocks = [self.copies[x] for x in op.inputs], [*map(self._block, op.blocks)]
        outputs = self._define(op.outputs)
        attributes = self._attributes(op)
        copy = replace(op, inputs=inputs, outputs=outputs, attributes=attributes, blocks=blocks)
        for output in outputs:
            output.producer = copy
        return copy

    def _block(self, block: Block) -> Block:
        parameters, ops = self._define(block.parameters), [*map(self._copy, block.ops)]
        return Block(parameters, ops, [self.copies[x] for x in block.results])

    def _define(self, variables: Sequence[Variable]) -> list[Variable]:
        # They mention each other, and the prover relies on their order.
        for old in sorted(variables, key=lambda variable: variable.order):
            name = "" if old.is_temporary else old.name
            self.copies[old] = self.trace.builder.variable(old.type, name)
        for old in variables:
            new = self.copies[old]
            new.shape, new.lower, new.upper = self.indices((old.shape, old.lower, old.upper))
            new.home = old.home and self.copies[old.home]
        return [self.copies[old] for old in variables]


Recipe = Callable[[Copier], Any]
"""Builds a part of a call's result, once the ops have been copied."""


class ResultPlanner:
    """Turns a call's result into a `Recipe`. It does so at once, since the caller may change it."""

    def __init__(self, describer: Describer, start: int) -> None:
        self._trace, self._numbers, self._start = describer.trace, describer.numbers, start
        self._planned: dict[int, Recipe] = {}
        self.sizes: list[Index] = []
        """The indices that give the shapes and layouts of its arrays."""
        self.contents: list[Index] = []
        """The Variables and indices that give its values."""

    def plan(self, value: Any) -> Recipe:
        """The recipe for a value: the new call's counterpart of it, or a copy that is made once."""
        if (position := self._numbers.get(id(value))) is not None:
            return lambda copier: copier.things[position]
        if id(value) not in self._planned:
            key = object()
            self._planned[id(value)] = _in_a_cycle
            build = self._plan_new(value)

            def once(copier: Copier) -> Any:
                if key not in copier.made:
                    copier.made[key] = build(copier)
                return copier.made[key]

            self._planned[id(value)] = once
        if self._planned[id(value)] is _in_a_cycle:
            raise Indescribable
        return self._planned[id(value)]

    def _plan_new(self, value: Any) -> Recipe:
        """The recipe for a value that the call made itself, or for a constant."""
        kind, trace = type(value), self._trace
        if id(value) in trace.frozen:
            raise Indescribable
        if kind is Scalar:
            expression, weak = value.expression, value.weak
            self.contents.append(expression)
            return lambda copier: Scalar(copier.indices(expression), weak)
        if kind is Storage and value.born > self._start:
            return self._plan_storage(value)
        if (kind is Array or kind is Detached) and value.born > self._start:
            window, writeable, storage = value.window, value.writeable, self.plan(value.storage)
            layout = window.shape, window.map, window.strides
            self.sizes += [*window.shape, *(window.strides or ())]
            self.contents += window.map
            return lambda copier: kind(storage(copier), View(*copier.indices(layout)), writeable)
        if kind is Tensor and value._grad is None and not trace.captures.find(value):
            data = self.plan(value._data)
            return lambda copier: Tensor._wrap(data(copier))
        if is_python_tuple(value) and not places.has_dict(value):
            parts = [*map(self.plan, value)]
            is_merged = id(value) in trace.merged_records

            def copy_tuple(copier: Copier) -> Any:
                copy = tuple.__new__(kind, [part(copier) for part in parts])
                if is_merged:
                    trace.merged_records[id(copy)] = copy
                return copy

            return copy_tuple
        if kind is list and trace.birth(value) > self._start:
            if id(value) in trace.possible_tables or id(value) in trace.taken_rows:
                raise Indescribable
            items = [*map(self.plan, value)]
            return lambda copier: trace.new([item(copier) for item in items])
        if kind is object or (isinstance(value, type) and trace.birth(value) > self._start):
            raise Indescribable  # each call may make one of its own
        describe_constant(value)
        return lambda copier: value

    def _plan_storage(self, storage: Storage) -> Recipe:
        if storage.aliases or storage.origins or storage.clobbered.by or storage.shared_by_cache:
            raise Indescribable
        variable, strides, written = storage.get()[0], storage.strides, storage.written
        self.contents.append(variable)
        self.sizes += [*variable.shape, *strides]

        def build(copier: Copier) -> Storage:
            made = Storage(copier.copies[variable], copier.indices(strides))
            made.written = written
            return made

        return build


def _in_a_cycle(copier: Copier) -> Any:
    raise AssertionError("the plan of a value that contains itself is never used")
