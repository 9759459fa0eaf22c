"""A compiled call as one node of the eager tape."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tostatic.runtime import gradients
from tostatic.runtime.backends.selection import Runner, compile_program
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Maker, Nest, Wrapped
from tostatic.runtime.base.transfers import is_on_device
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.staging.values import Array, Rows
from tostatic.runtime.tensor.tape import graph
from tostatic.runtime.tensor.tape.derivatives import as_cotangent, as_program_input
from tostatic.runtime.tensor.tape.memory import Saved, before_write
from tostatic.runtime.tensor.tape.staged import Detached
from tostatic.runtime.tensor.tape.windows import module_of
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing import abstract_values, records
from tostatic.translator.tracing.results import ResultPacker

if TYPE_CHECKING:
    from tostatic.translator.tracing.trace import Trace


class _Output(NamedTuple):
    """A Tensor that a compiled call returns or writes, and that may need a gradient."""

    variable: Variable
    make: Maker
    is_written: bool = False
    """Whether it is the new contents of one of the caller's Tensors."""
    is_differentiated: bool = False
    """Whether the call has run `backward` for it."""
    is_droppable: bool = False
    """As for a `graph.Track`."""


class TensorPacker(ResultPacker):
    """A result packer that lists the call's new Tensors and makes each once, for the tape."""

    def __init__(self, trace: Trace, result: Any) -> None:
        super().__init__(trace, result)
        self.outputs: list[_Output] = []
        self.lists: set[Variable] = set()
        """The outputs whose rows are the items of a list."""
        self._listed: dict[int, Tensor] = {}

    def pack(self, value: Any) -> Nest:
        tape = self.trace.tape
        if not (isinstance(value, Tensor) and tape.sources):
            return super().pack(value)
        value = tape.canonical(value)
        array = value._data
        if self.trace.captures.find(value) or isinstance(array, Detached):
            return super().pack(value)
        source = tape.sources.get(array.storage)
        if source is not None and not self.trace.captures.find(source.tensor):
            raise TranslationError(
                "a Tensor that was given `stop_gradient=False` in compiled code cannot leave it",
                "return its `detach()` or its `grad`, or make it outside and pass it in",
            )
        data = super().pack(array)
        nest = self._once(value, lambda: Wrapped(Tensor._wrap, data))
        if array.dtype.kind in "fc" and id(value) not in self._listed:
            self._listed[id(value)] = value
            is_done = bool(tape.is_differentiated(value))
            self.outputs.append(_Output(array.read(), nest.make, is_differentiated=is_done))
        return nest

    def rows(self, rows: Rows) -> Nest:
        """The Tensors of a list that grew in a loop are copied out of one Tensor of them all."""
        each = super().rows(rows)
        if not (isinstance(rows, records.Records) and self.trace.tape.sources):
            return each
        columns: list[Rows] = [
            column
            for column, is_tensor in zip(rows.columns, _tensor_leaves(rows.abstract), strict=True)
            if is_tensor
        ]
        variables = [column.array.read() for column in columns]
        self.lists.update(variables)
        stacks = {self.position(x): self.pack(Tensor._wrap(Array.new(x))) for x in variables}
        return dataclasses.replace(each, replaced=stacks)


def _tensor_leaves(abstract: Any) -> list[bool]:
    """For each column of a list's items, whether it holds the data of a Tensor."""
    count = len(records.leaves(abstract))
    if isinstance(abstract, abstract_values.Composite) and abstract.recipe is Tensor:
        return [
            isinstance(leaf, abstract_values.AbstractArray) for leaf in records.leaves(abstract)
        ]
    parts: Sequence[Any] = ()
    if isinstance(abstract, abstract_values.AbstractList):
        parts = [*abstract.head, *filter(None, [abstract.tail])]
    elif isinstance(abstract, abstract_values.Composite | abstract_values.Choice):
        parts = abstract_values.parts_of(abstract)
    flags = [flag for part in parts for flag in _tensor_leaves(part)]
    return [False] * (count - len(flags)) + flags


class TapeLink:
    """Links a compiled call to the eager tape, before and after each run. It holds no Tensor."""

    def __init__(self, trace: Trace, packer: TensorPacker) -> None:
        """Construct while the trace can still append ops, and call `finish` afterwards."""
        tape, guards = trace.tape, trace.guards
        tape.require_detached_carries()
        if tape.is_live:
            guards.require(
                f"{guards.constant(mode)}.recording is {tape.recording}",
                f"the call is {'outside' if tape.recording else 'under'} `no_grad`",
            )
        self._flags = [(self._fetcher(trace, x), stops) for x, stops in tape.flags.items()]
        self._outputs = [*packer.outputs] if tape.recording else []
        for taken in tape.taken if tape.recording and tape.sources else ():
            source = tape.sources.get(taken.array.storage)
            is_leaf = source is not None and source.is_leaf
            if taken.array.storage.written and taken.array.dtype.kind in "fc" and not is_leaf:
                fetch = self._fetcher(trace, taken.tensor)
                self._outputs.append(_Output(taken.array.read(), fetch, is_written=True))
        if tape.droppable:
            undroppable = tape.undroppable()
            self._outputs = [
                x._replace(is_droppable=x.variable not in undroppable) for x in self._outputs
            ]
        self._computed = [
            self._fetcher(trace, source.tensor)
            for source in tape.sources.values()
            if not source.is_leaf
        ]
        self._failing: list[tuple[_Output, Callable[[], Exception]]] = []
        self._lists = packer.lists
        self._backward: gradients.Backward | None = None
        self._runners: dict[tuple[bool, ...], Runner] = {}
        self._sources: list[Maker] = []

    @staticmethod
    def _fetcher(trace: Trace, tensor: Tensor) -> Maker:
        found = trace.captures.find(tensor)
        assert found is not None
        return trace.captures.fetcher(found.source, found.real)

    def finish(self, trace: Trace) -> None:
        """Complete the set-up once the written inputs are known. May add results to the Program."""
        tape, program = trace.tape, trace.builder.program
        parameters = program.global_block().parameters
        tensor_data = {taken.array.storage.external.variable for taken in tape.taken}
        self._written = [
            k for k, x in enumerate(parameters) if x.home is not None and x in tensor_data
        ]
        self._tensor_inputs = {k for k, x in enumerate(parameters) if x in tensor_data}
        if self._outputs:
            self._keep_differentiable_outputs(trace)
        if self._outputs:
            sources = {
                version: source.array.window
                for version, source in tape.versions.items()
                if trace.captures.find(source.tensor)
            }
            results = [output.variable for output in self._outputs]
            self._backward = gradients.split(program, results, sources, self._lists)
            self._sources = [
                self._fetcher(trace, tape.versions[version].tensor)
                for version in self._backward.sources
            ]

    def _keep_differentiable_outputs(self, trace: Trace) -> None:
        """Keep the outputs that have a gradient. One that cannot have any fails only when asked."""
        tape, block = trace.tape, trace.builder.program.global_block()
        given = {x for x, source in tape.versions.items() if trace.captures.find(source.tensor)}
        dependence = gradients.Dependence(block.ops, given)
        tape.warn_of_conversions(dependence, [output.variable for output in self._outputs])
        failures: dict[Variable, Callable[[], Exception]] = {}
        for op in block.walk():
            varied = dependence.varied.intersection(op.outputs) - given
            if varied and not op.blocks and (error := gradients.obstacle(op)):
                refuse = functools.partial(type(error), error.cause, error.fix, error.location)
                failures |= dict.fromkeys(dependence.after(varied), refuse)
        unreachable = (tape.spent & dependence.varied) | (tape.hidden(block.ops) & given)
        failures |= dict.fromkeys(dependence.after(unreachable), graph.spent_error)
        self._failing = [(x, failures[x.variable]) for x in self._outputs if x.variable in failures]
        self._outputs = [
            output
            for output in self._outputs
            if output.variable not in failures
            and (output.variable in dependence.varied or output.is_written and self._computed)
        ]

    @property
    def has_backward(self) -> bool:
        """Whether each run keeps residuals for a backward Program."""
        return self._backward is not None

    @property
    def is_needed(self) -> bool:
        """Whether a run has anything to tell the tape."""
        return any((self._flags, self._written, self._outputs, self._failing, self._computed))

    def compile(self, backend: str, fast_math: bool) -> None:
        """Chooses the back end of the backward Programs, which are compiled when first needed."""
        self._compile = functools.partial(compile_program, backend=backend, fast_math=fast_math)

    def _runner(self, given: tuple[bool, ...]) -> Runner:
        """The backward Program for the outputs that have a cotangent."""
        assert self._backward is not None
        if given not in self._runners:
            program = self._backward.specialized(given)
            self._runners[given] = self._compile(program)
        return self._runners[given]

    def before(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[int, Any]]:
        """Collect what `after` needs: the tape's edges, and the inputs of the backward Program."""
        for fetch, _ in self._flags:
            fetch(()).stop_gradient = False
        edges = [fetch(())._edge() for fetch in self._sources]
        for fetch, stops in self._flags:
            fetch(()).stop_gradient = stops
        for fetch in self._computed:
            fetch(())._own_track().share()
        for position in self._written:
            before_write(inputs[position])
        slots = self._backward.slots if self._backward else ()
        read = {slot.position for slot in slots if slot.kind == "input"}
        return edges, {k: _kept(inputs[k], k in self._tensor_inputs) for k in read}

    def after(self, begun: tuple[list[Any], dict[int, Any]], values: Sequence[Any]) -> None:
        """Adds the run to the tape, given the result of `before` and the Program's outputs."""
        for output, make_error in self._failing:
            node = graph.Node(functools.partial(_fail, make_error), ())
            _attach(output, values, node, 0)
        if self._backward is None:
            return
        edges, inputs = begun
        read = {slot.position for slot in self._backward.slots if slot.kind == "output"}
        saved = {"input": inputs, "output": {k: _kept(values[k], True) for k in read}}
        arrays = [output.make(values)._data for output in self._outputs]
        zeros = [functools.partial(module_of(x).zeros, x.shape, x.dtype) for x in arrays]
        backward = functools.partial(self._run_backward, saved, zeros)
        node = graph.Node(backward, edges, len(zeros))
        for result, output in enumerate(self._outputs):
            _attach(output, values, node, result)

    def _run_backward(
        self,
        saved: dict[str, Any],
        zeros: Sequence[Callable[[], Any]],
        cotangents: list[Any],
    ) -> list[Any]:
        assert self._backward is not None
        given = [zero() if x is None else x for x, zero in zip(cotangents, zeros, strict=True)]
        inputs = []
        for kind, position, axis in self._backward.slots:
            value = given[position] if kind == "cotangent" else saved[kind][position]
            value = value.array if isinstance(value, Saved) else value
            inputs.append(as_program_input(value if axis is None else value.shape[axis]))
        found = self._runner(tuple([x is not None for x in cotangents]))(*inputs)
        return [
            as_cotangent(x, is_on_device(given[0])) if flag is None or found[flag] else None
            for x, flag in zip(found, self._backward.flags, strict=False)
        ]


def _kept(value: Any, is_watched: bool) -> Any:
    """Save an input for the backward pass. The tape sees writes to Tensors, but not to arrays."""
    if not getattr(value, "ndim", 0):
        return value.copy() if is_on_device(value) else value
    return Saved(value) if is_watched else value.copy()


def _attach(output: _Output, values: Sequence[Any], node: graph.Node, result: int) -> None:
    tensor = output.make(values)
    if output.is_differentiated:
        node.differentiated += (result,)
    if output.is_written:
        tensor._own_track().overwrite(tensor._data, node, result)
    else:
        # It may be a view of an argument, or of another result.
        tensor._track = graph.Track(tensor._data, node, result)
        tensor._track.share()
    tensor._own_track().is_droppable = output.is_droppable


def _fail(make_error: Callable[[], Exception], cotangents: list[Any]) -> Any:
    raise make_error()
