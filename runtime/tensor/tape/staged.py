"""The gradient tape while tracing. The Program is the record of the ops, so little else is kept.

Gradients flow through every float Variable. Where the eager tape would stop following a value
(`detach`, `no_grad`, conversion to NumPy), the Program has a `stop_gradient` op.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tostatic.runtime import functions, gradients
from tostatic.runtime.base.errors import Location, TranslationError, user_location
from tostatic.runtime.functions.written_arguments import written_by
from tostatic.runtime.ir.program import Block, Operation, Variable
from tostatic.runtime.ops import elementwise
from tostatic.runtime.staging.context import StagingContext
from tostatic.runtime.staging.gradient_mode import Recording, mode
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Rows
from tostatic.runtime.tensor import tensor as tensors

from . import conversions, graph
from .staged_calls import Application, Detached, Stopper

__all__ = ["Detached", "StagedTape"]


@dataclass(eq=False)
class Source:
    """A Tensor at which gradients end: a leaf, or else one that the caller has computed."""

    tensor: tensors.Tensor
    array: Array
    is_leaf: bool


class StagedTape:
    """The leaves of one trace, and the `backward` calls that have been traced so far."""

    def __init__(self, context: StagingContext) -> None:
        self.context = context
        self.sources: dict[Storage, Source] = {}
        self.versions: dict[Variable, Source] = {}
        """The source of each Variable that has been one's value. An update makes a new version."""
        self.spent: set[Variable] = set()
        """The values that `backward` has been through, whose graph eager code would have freed."""
        self.is_live = False
        """Whether any gradient may be taken. Until then, no `stop_gradient` op is needed."""
        self.differentiations: list[list[Variable]] = []
        """The Variables that each open call of `grad` differentiates with respect to."""
        self.open_rules: list[Any] = []
        """The `custom_vjp` functions whose rules are being traced."""
        self.droppable: set[Variable] = set()
        """The results of `grad`, and the caller's Tensors that are `Track.is_droppable`."""
        self.has_detached_arrays = False
        """Whether a plain array is `Detached`, as a view that is taken under `no_grad` is."""
        self._walked: dict[Variable, tuple[int, Block]] = {}
        """The time and the block at which `backward` started from a value, or freed it."""
        self._carried: set[Variable] = set()
        self._conversions: list[tuple[Variable, Variable, Location | None]] = []

    def adopt(self, tensor: tensors.Tensor) -> tensors.Tensor:
        """The staged Tensor that stands for a Tensor with real data."""
        return tensors.Tensor._wrap(functions.as_array(tensor._data))

    def read_grad(self, tensor: tensors.Tensor) -> Any:
        return self.canonical(tensor)._grad

    def write_grad(self, tensor: tensors.Tensor, gradient: Any) -> None:
        self.canonical(tensor)._grad = gradient

    def canonical(self, tensor: tensors.Tensor) -> tensors.Tensor:
        """The one Tensor that owns this data's gradient.

        A branch or loop may have put a source's data into another Tensor.
        """
        if not isinstance(tensor._data, Array):
            return self.adopt(tensor)
        source = self.sources.get(tensor._data.storage)
        return source.tensor if source and source.array is tensor._data else tensor

    def add_source(self, tensor: tensors.Tensor, is_leaf: bool) -> Source:
        """Registers a Tensor at which gradients end."""
        array = tensor._data
        source = self.sources[array.storage] = Source(tensor, array, is_leaf)
        self.versions[array.storage.get()[0]] = source
        self.is_live = True
        return source

    def separate(self, tensor: tensors.Tensor) -> None:
        """Gives a Tensor a Variable of its own, which no earlier or equal value shares."""
        array = tensor._data
        tensor._data = self._alias(array, self.fresh(array.storage.read(), passes=False))

    def fresh(self, variable: Variable, passes: bool) -> Variable:
        """A copy that value numbering cannot merge. Gradients flow through it if `passes`."""
        output = self.context.builder.variable(variable.type)
        primitive = elementwise.copy if passes else elementwise.stop_gradient
        self.context.builder.append(primitive, [variable], [output])
        self.context.evaluator.opaque.add(output)
        return output

    def _alias(self, array: Array, contents: Variable) -> Array:
        """An array with these contents that may alias `array`, valid until either is written."""
        storage = Storage(contents, array.storage.strides)
        storage.may_alias(array.storage)
        return Array(storage, array.window, array.writeable)

    def joined(self, run: Rows) -> Rows:
        """Copies the rows of a staged list that a function such as `np.stack` joins.

        Eager code gives every joined Tensor a gradient, and the copy makes each row count as used.
        """

        def copied(column: Array) -> Array:
            return Array.new(self.context.emit(elementwise.copy, column.read()))

        return run.map(copied) if self.is_live else run

    def stopped_contents(self, array: Array) -> Variable:
        """The contents of the array's whole storage, behind a `stop_gradient` op."""
        return self.context.emit(elementwise.stop_gradient, array.storage.read())

    def untracked(self, array: Array) -> Array:
        """An alias of the array through which no gradient flows."""
        if not self.is_live or array.dtype.kind not in "fc":
            return array
        return self._alias(array, self.stopped_contents(array))

    def unshared(self, array: Array) -> Array:
        """Stops the gradient of a new array, which nothing else refers to."""
        if not self.is_live or array.dtype.kind not in "fc":
            return array
        return Array(Storage(self.stopped_contents(array), array.storage.strides), array.window)

    def stopped(self, value: Any) -> Any:
        """`value`, with no gradient through any of the staged values in it."""
        return Stopper(self).stopped(value)

    def run_unrecorded(
        self, operation: Callable[..., Any], args: tuple[Any, ...], written: tuple[Any, ...]
    ) -> Any:
        """Runs an operation on plain values, with no gradient to those that must not get one."""
        stops_all = bool(self.differentiations) and not mode.recording
        stopper = Stopper(self, written, only_detached=not stops_all)
        operands = stopper.stopped(args)
        with Recording(mode.recording or stops_all):
            return stopper.with_views_restored(operation(*operands))

    def converted(self, array: Array) -> Array:
        """A Tensor's data as a plain array, which keeps its gradient only under `grad`."""
        if isinstance(array, Detached) or not mode.recording:
            return self.untracked(array)
        if self.differentiations:
            return array
        plain = self.untracked(array)
        if plain is not array:
            self._conversions.append((array.storage.read(), plain.storage.read(), user_location()))
        return plain

    def warn_of_conversions(
        self, dependence: gradients.Dependence, results: list[Variable]
    ) -> None:
        """Warns of each conversion to a plain array that drops a gradient of `results`."""
        upstream = dependence.before(results) if self._conversions else ()
        for tracked, plain, location in self._conversions:
            if tracked in dependence.varied and tracked not in self.spent and plain in upstream:
                conversions.warn(location)

    def set_stop_gradient(self, tensor: tensors.Tensor, stops: bool) -> None:
        """Traces `tensor.stop_gradient = stops`, which detaches it or makes it a leaf."""
        tensor = self.canonical(tensor)
        array = tensor._data
        if stops != self.is_tracked(tensor) and not (stops and self._is_carried(array)):
            return
        if array.born < self.context.path_start:
            raise TranslationError(
                "`stop_gradient` is changed in a branch or loop on the data",
                "set it before that, or use `detach()`",
            )
        if stops:
            tensor._data = Detached.of(array)
            return
        if isinstance(array, Detached) or not self._is_untouched(array.storage):
            self.separate(tensor)
        self.add_source(tensor, is_leaf=True)

    def _is_untouched(self, storage: Storage) -> bool:
        """Whether this storage is an input of the Program that no op has read or written."""
        variable = storage.read()
        is_input = storage.external is not None and variable.producer is None
        return is_input and not any(variable in op.uses() for op in self._ops())

    def _ops(self) -> list[Operation]:
        return [op for block in gradients.open_blocks(self.context.builder) for op in block.ops]

    def is_tracked(self, tensor: tensors.Tensor, by_grad: bool = True) -> bool:
        """Whether a Tensor depends on a leaf or, with `by_grad`, on an argument of `grad`."""
        array = self.canonical(tensor)._data
        watched = [x for each in self.differentiations for x in each] if by_grad else []
        if isinstance(array, Detached) or not (self.sources or watched):
            return False
        if array.storage in self.sources:
            return True
        if array.storage.external is not None and not array.storage.written:
            return False
        variable = array.storage.read()
        return variable in self._dependence(watched)[0].varied

    def tracked(self) -> set[Variable]:
        """The Variables that depend on a leaf."""
        return self._dependence()[0].varied if self.sources else set()

    def undroppable(self) -> set[Variable]:
        """The Variables that depend on a leaf by a path that avoids the `droppable` ones."""
        self._note_versions()
        ops, starts = self._ops(), self.versions.keys() - self.droppable
        for loop in self.context.loops:
            varied = gradients.Dependence(ops, starts | self.droppable).after(starts)
            starts |= {inside for entry, inside in loop.storages.values() if entry in varied}
        return gradients.Dependence(ops, starts | self.droppable).after(starts)

    def _note_versions(self) -> None:
        """Records the present Variable of each leaf, which an update may have replaced."""
        for storage, source in self.sources.items():
            if source.is_leaf and storage.clobbered.by is None:
                self.versions[storage.version()] = source

    def _is_carried(self, array: Array) -> bool:
        """Whether the array depends on a loop-carried value, which may yet get a gradient."""
        if isinstance(array, Detached) or not (self.is_live and self.context.loops):
            return False
        variable, carried = array.storage.read(), set[Variable]()
        for loop in self.context.loops:
            carried |= loop.parameters - {inside for _, inside in loop.storages.values()}
        floats = [x for x in carried if x.dtype.kind == "f"]
        return variable in gradients.Dependence(self._ops(), floats).varied

    def _dependence(
        self, watched: Iterable[Variable] = ()
    ) -> tuple[gradients.Dependence, set[Variable]]:
        """The activity analysis of the ops so far, from the leaves and from `watched`.

        Also gives the parameters of open loops that stand for varied values from before the loop.
        """
        self._note_versions()
        ops, stand_ins, starts = self._ops(), set[Variable](), {*self.versions, *watched}
        for loop in self.context.loops:
            varied = gradients.Dependence(ops, starts | stand_ins).varied
            stand_ins |= {inside for entry, inside in loop.storages.values() if entry in varied}
        stand_ins -= self.versions.keys()
        return gradients.Dependence(ops, starts | stand_ins), stand_ins

    def backward(self, loss: tensors.Tensor, seed: Variable | None, retain: bool) -> None:
        """Appends the backward pass from `loss`, and adds its results to the leaves' `grad`."""
        result = self.canonical(loss)._data.read()
        dependence, stand_ins = self._dependence()
        active = dependence.active([result])
        if not active:
            raise graph.untracked_error()
        self._require_whole_graph(active, stand_ins)
        self.warn_of_conversions(dependence, [result])
        self.context.builder.constant(0.0)  # a speculative trace stops at its first op
        found = gradients.cotangents(self.context.builder, {result: seed}, self.versions)
        self.context.evaluator.forget()
        upstream = dependence.before([result])
        self._carried |= {x for loop in self.context.loops for x in loop.parameters & upstream}
        walked = ({result} if retain else active) - self.versions.keys()
        self._walked |= dict.fromkeys(walked, (self.context.tick(), self.context.builder.block))
        if not retain:
            self.spent |= walked
        for version, (total, presence) in found.items():
            source = self.versions[version]
            whole = Storage(self.context.emit(elementwise.stop_gradient, total))
            gradient = tensors.Tensor._wrap(Array.new(Array(whole, source.array.window).read()))
            self._deliver(source.tensor, gradient, presence)

    def is_differentiated(self, loss: tensors.Tensor) -> bool | None:
        """Whether `backward` has started from `loss` or freed it; None if the data decides."""
        array = self.canonical(loss)._data
        if not self._walked:
            return False
        pending, seen = [array.read()], set()
        time, block = self._walked.get(pending[0], (0, None))
        if block in gradients.open_blocks(self.context.builder):
            # An equal Tensor that was computed since has the same Variable.
            return bool(array.storage.born < time)
        while pending:
            variable = pending.pop()
            if variable in self._walked:
                return None
            if variable not in seen and (op := variable.producer):
                seen.add(variable)
                position = op.outputs.index(variable) - len(op.outputs)
                pending += [inner.results[position] for inner in op.blocks]
        return False

    def _deliver(
        self, leaf: tensors.Tensor, gradient: tensors.Tensor, presence: gradients.Presence
    ) -> None:
        """Adds to a leaf's `grad`. That may need a branch, so the translator implements it."""
        raise NotImplementedError

    def _require_whole_graph(self, active: set[Variable], stand_ins: set[Variable]) -> None:
        """Refuses a `backward` whose graph reaches beyond the ops that can be reversed here."""
        if not active.isdisjoint(stand_ins):
            raise TranslationError(
                "`backward`, in a loop, would go through values that were computed before the loop",
                "compute them in the loop, or `detach` them",
            )
        if any(not self.versions[x].is_leaf for x in active & self.versions.keys()):
            raise TranslationError(
                "`backward` would go through a Tensor that was computed outside this function",
                "`detach` it, or call `backward` outside the compiled function",
            )
        if self.hidden(self._ops()) & active:
            raise TranslationError(
                "`backward` would go through a branch or loop that made or updated a leaf",
                "call `backward` inside that branch or loop",
            )

    def hidden(self, ops: Iterable[Operation]) -> set[Variable]:
        """The versions of leaves that exist only inside finished branches and loops."""
        blocks = (x for op in ops for outer in op.blocks for x in (outer, *_blocks_in(outer)))
        return {x for block in blocks for x in block.defined.values() if x in self.versions}

    def require_detached_carries(self) -> None:
        """Refuses a `backward` in a loop that would reach the previous iteration's freed graph."""
        if not self._carried - self.versions.keys():
            return
        block = self.context.builder.program.global_block()
        varied = gradients.Dependence(block.ops, self.versions).varied
        for op in block.walk():
            for body in op.blocks:
                for parameter, result in zip(body.parameters[1:], body.results[1:], strict=False):
                    is_open = parameter in self._carried and parameter not in self.versions
                    if is_open and result in varied:
                        raise TranslationError(
                            "`backward`, in this loop, would go on into the previous iteration",
                            "`detach` the Tensors that one iteration hands to the next",
                            op.location,
                        )

    def apply(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return Application(self, written_by(function, args, kwargs)).run(function, args, kwargs)


def _blocks_in(block: Any) -> Iterable[Any]:
    return (nested for op in block.walk() for nested in op.blocks)
