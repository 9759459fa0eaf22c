"""Runs a NumPy function on the data of Tensors, and records it for `backward`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import user_location
from tostatic.runtime.base.transfers import is_on_device
from tostatic.runtime.functions.written_arguments import holds_floats, written_by
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.tensor import tensor as tensors

from . import conversions, derivatives, graph
from .calls import Call
from .device_calls import call_on_device
from .graph import Leaf, Node, Track
from .memory import Saved, before_write, owner_of
from .windows import module_of


def record(
    result: Any, parents: Sequence[tensors.Tensor], backward: Callable[[Any], Sequence[Any]]
) -> tensors.Tensor:
    """A Tensor on a new array, with a custom backward step.

    `backward(cotangent)` gives an array or None for each parent.
    """
    made = tensors.Tensor._wrap(result)
    edges = [parent._edge() for parent in parents] if mode.recording else []
    if any(edges):
        made._track = Track(result, Node(lambda cotangents: backward(cotangents[0]), edges))
    return made


def apply(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls `function` on the data of Tensors, records the call, and wraps its results."""
    operands: dict[int, tensors.Tensor] = {}

    def data_of(tensor: tensors.Tensor) -> Any:
        data = tensor._data
        if operands.setdefault(id(data), tensor) is not tensor:
            # The tape tells its operands apart by their arrays.
            data = data[...]
            operands[id(data)] = tensor
        return data

    written = written_by(function, args, kwargs)
    args = tensors.unwrapped(args, data_of)
    if kwargs:
        kwargs = {name: tensors.unwrapped(value, data_of) for name, value in kwargs.items()}
    if written:
        return _apply_writing(function, args, kwargs, operands, written)
    result = _call(function, args, kwargs, operands)
    fresh: dict[int, tensors.Tensor] = {}
    wrapped = _wrapped(result, operands, fresh, [0])
    if fresh and mode.recording and any(map(tensors.Tensor._is_tracked, operands.values())):
        _Step(function, args, kwargs, operands, operands).attach(fresh, ())
    return wrapped


def _call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    operands: dict[int, tensors.Tensor],
) -> Any:
    for operand in operands.values():
        if type(operand._data) is not np.ndarray and is_on_device(operand._data):
            return call_on_device(function, args, kwargs)
    return function(*args, **kwargs)


def _apply_writing(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    operands: dict[int, tensors.Tensor],
    written: tuple[Any, ...],
) -> Any:
    """`apply`, for a call that writes to its arguments.

    A write to a computed Tensor is recorded even under `no_grad`, since its old value is gone.
    """
    targets = {key: x for key, x in operands.items() if any(x is each for each in written)}
    leaves = {key for key, x in targets.items() if x._track and isinstance(x._track.node, Leaf)}
    if leaves and mode.recording:
        raise graph.leaf_write_error()
    plain = [each for each in written if not isinstance(each, tensors.Tensor)]
    if any(map(holds_floats, plain)) and mode.recording:
        if not _are_droppable(operands.values()):
            raise graph.plain_write_error()
        if any(x._is_tracked() for x in operands.values()):
            mode.conversion = user_location()
    followed = {k: x for k, x in targets.items() if k not in leaves and x._data.dtype.kind in "fc"}
    sources = operands if mode.recording else followed
    step = None
    if followed and any(x._is_tracked() for x in sources.values()):
        step = _Step(function, args, kwargs, operands, sources, unread=_unread(function, args))
    for target in written:
        before_write(target._data if isinstance(target, tensors.Tensor) else target)
    result = _call(function, args, kwargs, operands)
    if any(result is each for each in plain):
        return result
    fresh: dict[int, tensors.Tensor] = {}
    count = [0]
    wrapped = _wrapped(result, operands, fresh, count)
    if step is not None:
        step.attach(fresh, [*followed.items()], count[0])
    return wrapped


def _are_droppable(operands: Iterable[tensors.Tensor]) -> bool:
    return all(x._own_track().is_droppable for x in operands if x._is_tracked())


def _unread(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """An argument whose old contents no gradient depends on, and so need not be copied."""
    return args[0] if function is operator.setitem else None


def _wrapped(
    value: Any,
    operands: dict[int, tensors.Tensor],
    fresh: dict[int, tensors.Tensor],
    count: list[int],
) -> Any:
    """Wraps the arrays of a result as Tensors.

    `fresh` gains the new float Tensors, by their position among the leaves, which `count` counts.
    """
    if isinstance(value, (list, tuple)):
        items = [_wrapped(item, operands, fresh, count) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    count[0] += 1
    if isinstance(value, np.generic):
        value = np.array(value)
    elif not (isinstance(value, np.ndarray) or is_on_device(value)):
        return value
    if id(value) in operands:
        return operands[id(value)]
    made = tensors.Tensor._wrap(value)
    if value.dtype.kind in "fc" and (value.base is None or not _join_track(made, operands)):
        fresh[count[0] - 1] = made
    return made


def _join_track(made: tensors.Tensor, operands: dict[int, tensors.Tensor]) -> bool:
    """Puts a result that is a view of an operand on that operand's track. Gives whether it did."""
    value, owner = made._data, owner_of(made._data)
    for operand in operands.values():
        if owner_of(operand._data) is owner and _overlap(value, operand._data):
            track = operand._own_track()
            if value.dtype != operand._data.dtype:
                track.share()
                return False
            if mode.recording or track.node is None:
                made._track = track
            else:
                track.share()
            return True
    return False


def _overlap(view: Any, array: Any) -> bool:
    return not view.size or bool(module_of(view).may_share_memory(view, array))


class _Step:
    """The backward step of one call, which is derived only if `backward` reaches it."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        operands: dict[int, tensors.Tensor],
        sources: dict[int, tensors.Tensor],
        unread: Any = None,
    ) -> None:
        call = Call(function, args, kwargs)
        self._description, self._positions = call.description, call.positions
        self._inputs = [
            Saved(x) if id(x) in operands and x is not unread else _kept(x, x is unread)
            for x in call.inputs
        ]
        self._conversion = mode.conversion
        if self._conversion and not any(
            holds_floats(x) for x in call.inputs if id(x) not in operands
        ):
            self._conversion = None
        self._is_droppable = _are_droppable(sources.values())
        self._sources: list[int] = []
        self._edges: list[graph.Edge] = []
        for key, source in sources.items():
            if edge := source._edge():
                self._sources.append(call.positions[key])
                self._edges.append(edge)

    def attach(
        self,
        fresh: dict[int, tensors.Tensor],
        written: Sequence[tuple[int, tensors.Tensor]],
        leaves: int = 0,
    ) -> None:
        """Adds this step to the graph, as the node of its new and its overwritten Tensors.

        `leaves` is the number of leaves in the call's result, after which the written ones are
        numbered.
        """
        self._written = tuple([self._positions[key] for key, _ in written])
        self._results = [*fresh, *range(leaves, leaves + len(written))]
        node = Node(self._backward, self._edges, len(self._results))
        for result, made in enumerate(fresh.values()):
            made._track = Track(made._data, node, result)
            made._track.is_droppable = self._is_droppable
        for result, (_, target) in enumerate(written, len(fresh)):
            target._own_track().overwrite(target._data, node, result)
            target._own_track().is_droppable = self._is_droppable

    def _backward(self, cotangents: list[Any]) -> Any:
        if self._conversion is not None:
            conversions.warn(self._conversion)
        given = {k: x for k, x in zip(self._results, cotangents, strict=True) if x is not None}
        inputs = [x.array if isinstance(x, Saved) else x for x in self._inputs]
        return derivatives.run(self._description, (*self._sources,), self._written, inputs, given)


def _kept(value: Any, is_unread: bool) -> Any:
    """The copy to keep of an operand that is not saved by copy-on-write.

    Of an operand that the gradient never reads, only the dtype and the shape are kept.
    """
    if is_unread:
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    # A write to a plain array would go unseen.
    return value if isinstance(value, (int, float, np.generic)) else value.copy()
