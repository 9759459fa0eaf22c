"""Connects the Tensors of a trace to those of the caller."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.checks import any_of
from tostatic.runtime.gradients import Presence
from tostatic.runtime.ir.program import Operation, Variable
from tostatic.runtime.sparse.parameters import SparseParameter
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.staging.values import Array
from tostatic.runtime.tensor.tape import graph
from tostatic.runtime.tensor.tape.staged import Detached, StagedTape
from tostatic.runtime.tensor.tensor import Tensor

from .aspects import Aspect
from .guards import Source
from .places import Attribute, Overlay

if TYPE_CHECKING:
    from .trace import Trace


class Taken(NamedTuple):
    """A captured Tensor: its stand-in, its staged data, the real Tensor and its source."""

    tensor: Tensor
    array: Array
    real: Tensor
    source: Source


class TracedTape(StagedTape):
    """The gradient tape of a trace, which also tracks the caller's Tensors and their `grad`."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.trace = trace
        self.taken: list[Taken] = []
        self.recording = mode.recording
        """Whether the call began with gradients on."""
        self.flags: dict[Tensor, bool] = {}
        """The last `stop_gradient` that each of the caller's Tensors was given."""

    def adopt(self, tensor: Tensor) -> Tensor:
        found: Tensor = self.trace.captures.fixed(tensor, type(tensor).__name__.lower())
        return found

    def _ops(self) -> list[Operation]:
        self.trace.summaries.abandon()  # the answer depends on more than a call's arguments
        return super()._ops()

    def is_differentiated(self, loss: Tensor) -> bool | None:
        self.trace.summaries.abandon()
        return super().is_differentiated(loss)

    def _grad_place(self, tensor: Tensor) -> Attribute | Overlay:
        self.trace.summaries.abandon()
        tensor = self.canonical(tensor)
        # An exported Program has no caller to keep gradients for.
        if self.trace.captures.find(tensor) is None or self.trace.exporting:
            return Attribute(tensor, "_grad", tensor._data.born)
        return self.trace.overlays.of_attribute(tensor, "_grad")

    def read_grad(self, tensor: Tensor) -> Any:
        place = self._grad_place(tensor)
        return place.read() if isinstance(place, Overlay) else place.get()

    def write_grad(self, tensor: Tensor, gradient: Any) -> None:
        self.trace.write(self._grad_place(tensor), gradient)

    def _deliver(self, leaf: Tensor, gradient: Tensor, presence: Presence) -> None:
        from .branches import branch, dispatch

        def added(earlier: Any) -> Any:
            return gradient if earlier is None else earlier + gradient

        earlier = self.read_grad(leaf)
        # The rows of a sparse gradient show for themselves whether it was received.
        if presence is None or isinstance(earlier, Tensor) or isinstance(leaf, SparseParameter):
            self.write_grad(leaf, dispatch(added, earlier))
        elif isinstance(arrives := any_of(*sorted(presence, key=lambda x: x.order)), Variable):
            self.write_grad(
                leaf, branch(arrives, lambda: dispatch(added, earlier), lambda: earlier)
            )

    def set_stop_gradient(self, tensor: Tensor, stops: bool) -> None:
        self.trace.summaries.abandon()
        tensor = self.canonical(tensor)
        if self.trace.captures.find(tensor) is not None and stops == self.is_tracked(tensor):
            self.flags[tensor] = stops
        super().set_stop_gradient(tensor, stops)


# Plain ints and no enum, since a guard compares one on every call.
_NO_GRADIENT, _LEAF, _COMPUTED, _DROPPABLE = range(4)


def role_of(tensor: Tensor) -> int:
    """A Tensor's role on the tape. `_DROPPABLE` is for a computed one that `is_droppable`."""
    track = tensor._track
    if track is None or track.node is None:
        return _NO_GRADIENT
    if type(track.node) is graph.Leaf and track.root is tensor._data:
        return _LEAF
    return _DROPPABLE if track.is_droppable else _COMPUTED


def _describe_role(tensor: Tensor) -> str:
    role = role_of(tensor)
    return (
        "computed from a leaf" if role >= _COMPUTED else f"a Tensor with stop_gradient={not role}"
    )


_ROLE = Aspect("is", _describe_role, is_structural=True)


def take_tensor(trace: Trace, real: Tensor, source: Source) -> Tensor:
    """Capture one of the caller's Tensors, and return its stand-in."""
    guards, tape = trace.guards, trace.tape
    array = trace.captures.take(real._data, guards.source(f"{source}._data", source.path))
    tensor = Tensor._wrap(array, type(real))
    if not isinstance(array, Array):
        return tensor
    is_second = any(each.array.storage is array.storage for each in tape.taken)
    tape.taken.append(Taken(tensor, array, real, source))
    if take := getattr(tensor, "_take", None):
        take(real, lambda name: trace.captures.member(real, source, name))
    if array.dtype.kind not in "fc":
        return tensor

    role = role_of(real)
    guards.require_same(f"{guards.constant(role_of)}({source}) == {role}", source, _ROLE, real)
    if role == _NO_GRADIENT:
        tensor._data = Detached.of(array) if is_second else array
        return tensor
    if isinstance(stored := array.storage.external, Variable) and stored.persistable:
        stored.trainable = role == _LEAF
    if is_second:
        if trace.depth:
            raise TranslationError(
                f"`{source.path}` has a gradient, and shares its memory with another Tensor",
                "pass a copy of one of them",
            )
        tape.separate(tensor)
    tape.add_source(tensor, is_leaf=role == _LEAF)
    if role == _DROPPABLE:
        tape.droppable.add(tensor._data.storage.get()[0])
    return tensor
