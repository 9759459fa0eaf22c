"""Stages one call under the gradient tape, with no gradient to operands that must not get one."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.written_arguments import holds_floats
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.ops import elementwise
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Rows, Scalar, snapshot
from tostatic.runtime.tensor import tensor as tensors

from . import graph
from .derivatives import call_staged

if TYPE_CHECKING:
    from .staged import StagedTape


class Detached(Array):
    """A view of a staged array's memory, through which no gradient flows."""

    @staticmethod
    def of(array: Array, storage: Storage | None = None) -> Detached:
        return Detached(storage or array.storage, array.window, array.writeable)

    def read(self) -> Variable:
        return self.context.emit(elementwise.stop_gradient, super().read())


class Stopper:
    """Replaces staged values, other than those in `keeping`, by copies that pass no gradient.

    Each such copy of an array is called its twin.
    """

    def __init__(
        self, tape: StagedTape, keeping: tuple[Any, ...] = (), only_detached: bool = False
    ) -> None:
        self._tape, self._keeping, self._only_detached = tape, keeping, only_detached
        self._originals: dict[Storage, Storage] = {}

    def stopped(self, value: Any) -> Any:
        if any(value is each for each in self._keeping):
            return value
        if isinstance(value, Rows):
            return value if self._only_detached else value.map(self.stopped)
        if isinstance(value, functions.BoundMethod):
            return functions.BoundMethod(self.stopped(value.owner), value.name)
        if type(value) in (list, tuple, dict):
            return _mapped(self.stopped, value)
        if self._only_detached and not isinstance(value, Detached):
            return value
        if isinstance(value, Array) and value.dtype.kind in "fc":
            return self._twin(value)
        if isinstance(value, Scalar) and value.dtype.kind in "fc":
            variable = self._tape.context.emit(elementwise.stop_gradient, value.read())
            return Scalar(variable, value.weak)
        return value.detach() if isinstance(value, tensors.Tensor) else value

    def _twin(self, array: Array) -> Array:
        made = array.storage.read().producer
        if made and made.type == "stop_gradient":
            return array
        twin = self._tape.untracked(array)
        if twin is not array:
            self._originals[twin.storage] = array.storage
        return twin

    def with_views_restored(self, result: Any) -> Any:
        """Moves each view of a twin to the original's memory, so that writes reach both."""
        if isinstance(result, Array) and result.storage in self._originals:
            self._tape.has_detached_arrays = True
            return Detached.of(result, self._originals[result.storage])
        if type(result) in (list, tuple):
            return _mapped(self.with_views_restored, result)
        return result


def _mapped(function: Callable[[Any], Any], container: Any) -> Any:
    """A list, tuple or dict with `function` of each item: the same object if no item changes."""
    old = [*container.values()] if type(container) is dict else container
    new = [*map(function, old)]
    if all(map(operator.is_, old, new)):
        return container
    return type(container)(zip(container, new, strict=True) if type(container) is dict else new)


class Application:
    """One traced call on Tensors. An operand with no gradient is read from a stopped copy."""

    def __init__(self, tape: StagedTape, written: tuple[Any, ...]) -> None:
        self._tape = tape
        self._written = [tape.canonical(x) for x in written if isinstance(x, tensors.Tensor)]
        self._operands: dict[int, tuple[Array, tensors.Tensor]] = {}
        self._plain = [x for x in written if not isinstance(x, tensors.Tensor)]
        self._twins: dict[Storage, Storage] = {}

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Stages the call on the Tensors' data, and wraps its results as Tensors."""
        tape = self._tape
        args = tensors.unwrapped(args, self._data_of)
        kwargs = {name: tensors.unwrapped(x, self._data_of) for name, x in kwargs.items()}
        targets = [each._data for each in self._written]
        leaves = [x for x in targets if getattr(tape.sources.get(x.storage), "is_leaf", False)]
        if mode.recording and not all(isinstance(each, Detached) for each in leaves):
            raise graph.leaf_write_error()
        for leaf in leaves:
            tape.versions[leaf.storage.read()] = tape.sources[leaf.storage]
        result = call_staged(function, args, kwargs)
        for storage in (leaf.storage for leaf in leaves):
            if storage.read().home is None:
                storage.advance(tape.fresh(storage.read(), passes=False))
            tape.versions[storage.read()] = tape.sources[storage]
        if any(twin.written for twin in self._twins):
            raise TranslationError(
                "this writes to a detached Tensor in a way that cannot be followed",
                "assign the result instead: `tensor[...] = ...`",
            )
        return result if any(result is x for x in self._plain) else self._wrapped(result)

    def _data_of(self, operand: tensors.Tensor | Rows) -> Any:
        if isinstance(operand, Rows):
            return self._tape.joined(Rows(self._readable(operand.array), "array"))
        tensor = self._tape.canonical(operand)
        data = tensor._data
        if not any(tensor is each for each in self._written):
            data = self._readable(data)
        if mode.recording and any(map(holds_floats, self._plain)):
            data = self._for_plain_write(tensor, data)
        self._operands[id(data)] = (data, operand)
        return data

    def _for_plain_write(self, tensor: tensors.Tensor, data: Array) -> Array:
        """An operand of a call that writes to a plain array, which cannot keep a gradient."""
        if not self._tape.is_tracked(tensor, by_grad=False):
            return data
        if data.storage.read() in self._tape.undroppable():
            raise graph.plain_write_error()
        return self._tape.converted(data)

    def _readable(self, array: Array) -> Array:
        """The array itself, or a copy that passes no gradient if it must not get one."""
        stops = isinstance(array, Detached) or (self._tape.is_live and not mode.recording)
        if not stops or array.dtype.kind not in "fc":
            return array
        twin = Storage(self._tape.stopped_contents(array), array.storage.strides)
        self._twins[twin] = array.storage
        return Array(twin, array.window, array.writeable)

    def _wrapped(self, value: Any) -> Any:
        """Wraps the arrays of a result as Tensors. An operand that is returned stays itself."""
        if id(value) in self._operands:
            return self._operands[id(value)][1]
        if isinstance(value, np.ndarray | np.generic):
            value = functions.as_array(value)
        if isinstance(value, Scalar) and not value.weak:
            value = Array.new(snapshot(value.read()))
        if isinstance(value, Array):
            real = self._twins.get(value.storage)
            return tensors.Tensor._wrap(value if real is None else Detached.of(value, real))
        if isinstance(value, list | tuple):
            items = [*map(self._wrapped, value)]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        return value
