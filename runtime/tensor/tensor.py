"""The eager Tensor."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.runtime.base import exchange, places, transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.places import CPUPlace, CUDAPlace
from tostatic.runtime.base.trees import flatten
from tostatic.runtime.functions.written_arguments import member
from tostatic.runtime.staging.context import StagingContext, active_context, current_context
from tostatic.runtime.staging.gradient_mode import Recording, mode
from tostatic.runtime.staging.values import Array, Rows, Staged

from . import paddle_spellings
from .operators import Operators
from .tape import conversions, graph
from .tape.memory import exposed

if TYPE_CHECKING:
    from .lod_tensor import Holder
    from .tape.staged import StagedTape

NOT_ONE_NUMBER = "only a Tensor with one element can be converted to a Python number"

_DESCRIPTIONS = frozenset("shape ndim size dtype itemsize nbytes strides device".split())
"""NumPy's attributes that describe an array, and are read straight from the data."""
_CONVERSIONS = frozenset("item tolist tobytes".split())
"""NumPy's methods that give Python values, and so no gradient."""
_HIDDEN = frozenset("base ctypes flags flat resize setflags".split())
"""NumPy's members that would hand out the memory, or change the shape, unseen by the tape."""


class Tensor(Operators):
    """An array that follows NumPy's rules and can record gradients. Scalars are 0-d Tensors.

    Make one with `to_tensor`, `zeros`, `ones` and the like. While a function is traced, the data
    is a staged array, so every method here serves eager and compiled code alike.
    """

    __module__ = "tostatic"  # the stable path, which pickles record
    __slots__ = ("__weakref__", "_grad", "_track")
    __array_priority__ = 2000
    __hash__ = object.__hash__
    _grad: Any
    _track: graph.Track | None

    def __init__(self, data: Any, dtype: Any = None) -> None:
        from .creation import to_tensor

        self._data, self._grad, self._track = to_tensor(data, dtype)._data, None, None

    @staticmethod
    def _wrap(data: Any, kind: type[Tensor] | None = None) -> Tensor:
        tensor = object.__new__(kind or Tensor)
        tensor._data, tensor._grad, tensor._track = data, None, None
        return tensor

    # Gradients

    @property
    def stop_gradient(self) -> bool:
        """False for a leaf that collects a gradient, and for a Tensor computed from one."""
        return not (
            self._is_tracked() if active_context() is None else staged_tape().is_tracked(self)
        )

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        if not isinstance(stops, bool):
            raise TypeError(f"stop_gradient is True or False, not {stops!r}")
        if not stops and self._data.dtype.kind != "f":
            raise TypeError(f"only a Tensor of floats can have a gradient, not of {self.dtype}")
        if active_context() is not None:
            staged_tape().set_stop_gradient(self, stops)
        if isinstance(self._data, Array):
            if stops and self._data.context.is_by_hand:
                self._data.stop_gradient = True
        elif active_context() is None and stops == self._is_tracked():
            if self._track is not None:
                self._track.share()
            leaf = graph.Leaf(functools.partial(_deliver, weakref.ref(self)))
            self._track = None if stops else graph.Track(self._data, leaf)

    @property
    def grad(self) -> Any:
        """A leaf's gradient, summed over the calls of `backward`; None before the first."""
        return self._grad if active_context() is None else staged_tape().read_grad(self)

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is not None:
            if not isinstance(gradient, Tensor):
                raise TypeError(f"a gradient is a Tensor or None, not a {type(gradient).__name__}")
            if gradient.dtype != self.dtype or gradient.shape != self.shape:
                raise ValueError(f"{_type_of(gradient)} is no gradient for {_type_of(self)}")
        if active_context() is None:
            self._grad = gradient
        else:
            staged_tape().write_grad(self, gradient)

    def clear_grad(self) -> None:
        """Set `grad` to None."""
        self.grad = None

    def backward(self, grad_tensor: Any = None, retain_graph: bool = False) -> None:
        """Add this Tensor's gradient to the `grad` of every leaf that it was computed from.

        `grad_tensor` weighs its elements; by default, the gradient is that of their sum.
        """
        if self.dtype.kind == "c":
            raise TypeError("`backward` starts from real numbers: take `.real`, or `abs`")
        seed = None
        if grad_tensor is not None:
            if np.shape(grad_tensor) != self.shape:
                raise ValueError(f"the shape {np.shape(grad_tensor)} does not fit {_type_of(self)}")
            seed = apply(np.zeros_like, self.detach())
            seed[...] = grad_tensor.detach() if isinstance(grad_tensor, Tensor) else grad_tensor
        if active_context() is not None:
            staged_tape().backward(self, None if seed is None else seed._data.read(), retain_graph)
            return
        edge = self._edge()
        if edge is None:
            raise graph.untracked_error()
        mode.conversion = None
        graph.propagate(
            edge, np.ones_like(self._data) if seed is None else seed._data, retain_graph
        )

    def _is_differentiated(self, leaves: list[Tensor]) -> bool:
        """Whether `backward` has run for this Tensor, with `leaves` not cleared since."""
        if active_context() is None:
            edge = self._edge()
            is_done: bool | None = edge is not None and edge.result in edge.node.differentiated
        else:
            is_done = staged_tape().is_differentiated(self)
        if is_done is None:
            raise TranslationError(
                "`backward` was called for this loss in a branch or loop on the data",
                "call `step` in place of `minimize`",
            )
        return is_done and any(leaf._may_have_grad() for leaf in leaves)

    def _may_have_grad(self) -> bool:
        return self.grad is not None

    def detach(self) -> Tensor:
        """A Tensor on the same memory, through which no gradient flows."""
        if active_context() is not None:
            from .tape.staged_calls import Detached

            return Tensor._wrap(Detached.of(staged_tape().canonical(self)._data))
        return Tensor._wrap(self._untracked()[...])

    @property
    def data(self) -> Tensor:
        """The contents: reading calls `detach()`, and assigning calls `set_value`."""
        return self.detach()

    @data.setter
    def data(self, value: Any) -> None:
        self.set_value(value)

    def _is_tracked(self) -> bool:
        return self._track is not None and self._track.node is not None

    def _is_computed(self) -> bool:
        """Whether gradients pass through this Tensor to a leaf, of which it may be a view."""
        track = self._track
        if track is None or track.node is None:
            return False
        return type(track.node) is not graph.Leaf or track.root is not self._data

    def _own_track(self) -> graph.Track:
        if self._track is None:
            self._track = graph.Track(self._data)
        return self._track

    def _edge(self) -> graph.Edge | None:
        return None if self._track is None else self._track.edge(self._data)

    def _untracked(self) -> Any:
        """The data, for code through which no gradient flows."""
        if isinstance(self._data, Array):
            return self._data if active_context() is None else staged_tape().untracked(self._data)
        if self._track is not None:
            self._track.share()
        return self._data

    def _converted(self) -> Any:
        """The data, for a traced function that does not dispatch on Tensors."""
        if isinstance(self._data, Array) and active_context() is not None:
            return staged_tape().converted(self._data)
        return self._untracked()

    # Contents and places

    def numpy(self) -> Any:
        """A copy of the contents, as a NumPy array on the host."""
        data = self._untracked()
        return data.get() if hasattr(data, "get") else data.copy()

    def clone(self) -> Tensor:
        """A copy, through which gradients flow."""
        copy: Tensor = self.copy()
        return copy

    def set_value(self, value: Any) -> None:
        """Overwrite the contents with an array of this shape, without recording it."""
        if np.shape(value) != self.shape:
            raise ValueError(f"the shape {np.shape(value)} does not fit {_type_of(self)}")
        if isinstance(value, Tensor):
            value = value._untracked()
        if active_context() is None:
            is_shared = exchange.is_foreign(value) or transfers.is_on_device(value)
            value = exchange.imported(value) if is_shared else np.asarray(value)
            value = places.moved_to(value, self.place)
        with Recording(False):
            self[...] = value

    @property
    def place(self) -> CPUPlace | CUDAPlace:
        """`CPUPlace()` or `CUDAPlace(i)`."""
        return places.place_of(self._real("`place`"))

    def to(self, place: CPUPlace | CUDAPlace) -> Tensor:
        """This Tensor if it is at `place`, or else a copy there through which gradients flow."""
        if not isinstance(place, CPUPlace | CUDAPlace):
            raise TypeError(f"a place is CPUPlace() or CUDAPlace(i), not {place!r}")
        data, origin = self._real("moving a Tensor"), self.place
        if place == origin:
            return self
        moved = places.moved_to(data, place)
        return recording.record(moved, [self], lambda back: [places.moved_to(back, origin)])

    def cpu(self) -> Tensor:
        """`to(CPUPlace())`."""
        return self.to(CPUPlace())

    def cuda(self, device_id: int = 0) -> Tensor:
        """`to(CUDAPlace(device_id))`."""
        return self.to(CUDAPlace(device_id))

    def _real(self, use: str) -> Any:
        if isinstance(self._data, Array):
            raise TranslationError(
                f"{use} is not available in compiled code", "do it outside the compiled function"
            )
        return self._data

    # Exchange

    def value(self) -> Holder:
        """Paddle's accessor, whose `get_tensor()` gives a `LoDTensor` on the same memory."""
        from .lod_tensor import Holder

        self._real("`value()`")
        return Holder(exposed(self._untracked()))

    def __dlpack__(self, **options: Any) -> Any:
        self._real("DLPack")
        return exchange.export(exposed(self._untracked()), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exchange.device_of(self._real("DLPack"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        conversions.note(self._track, sys._getframe(1))
        if hasattr(type(self._data), "get") and copy is not False:
            return np.asarray(self._data.get(), dtype)
        data = self._untracked()
        return np.array(
            data if copy or isinstance(data, Array) else exposed(data), dtype, copy=copy
        )

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        from .array_namespace import namespace_of

        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return namespace_of(np)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return apply(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # This option only permits a write, which the tape would not see.
        kwargs.pop("overwrite_input", None)
        if conversions.is_for_an_optimizer(self._track, sys._getframe(1)):
            return function(*unwrapped(args, Tensor.numpy), **kwargs)
        return apply(function, *args, **kwargs)

    # NumPy's interface

    def __getattr__(self, name: str) -> Any:
        if name in _DESCRIPTIONS:
            return getattr(self._data, name)
        if name in _CONVERSIONS:
            return getattr(self._untracked(), name)
        # Consumers tell a GPU array by whether it has this, so it cannot be a property.
        if name == "__cuda_array_interface__" and hasattr(type(self._data), name):
            return exposed(self._untracked()).__cuda_array_interface__
        if name == "name" and isinstance(self._data, Array):
            return self._data.name
        if name.startswith("_") or name in _HIDDEN or not hasattr(np.ndarray, name):
            from .array_functions import METHODS

            if name in METHODS:
                return MethodType(METHODS[name], self)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        function = member(name)
        if not function.is_method:
            return apply(function, self)

        def method(*args: Any, **kwargs: Any) -> Any:
            if paddle_spellings.needs_paddles_function(name, args, kwargs):
                from . import array_functions

                return getattr(array_functions, name)(self, *args, **kwargs)
            args, kwargs = paddle_spellings.as_numpy_arguments(name, args, kwargs)
            return apply(function, self, *args, **kwargs)

        return method

    def __getitem__(self, key: Any) -> Any:
        return apply(_item if _picks_one(key, self._data) else operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        apply(operator.setitem, self, key, value)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __len__(self) -> int:
        return len(self._data)

    def __bool__(self) -> bool:
        return bool(self._data)

    def __int__(self) -> int:
        return int(_only_element(self._data))

    def __float__(self) -> float:
        if self._track is not None and conversions.is_storing_an_item(sys._getframe(1)):
            conversions.note(self._track, sys._getframe(1))
        return float(_only_element(self._untracked()))

    def __round__(self, digits: int = 0) -> Tensor:
        rounded: Tensor = self.round(digits)
        return rounded

    def __index__(self) -> int:
        return operator.index(self._data)

    def __format__(self, specification: str) -> str:
        return format(self._data, specification)

    def __str__(self) -> str:
        return str(self._data)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._data!s}, dtype={self._data.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles a leaf as a leaf, and a computed Tensor as plain data."""
        is_leaf = self._is_tracked() and not self._is_computed()
        return self._restore, (self._untracked(), is_leaf, self._grad)

    @classmethod
    def _restore(cls, data: Any, is_leaf: bool, gradient: Any) -> Tensor:
        """Unpickles a Tensor. Pickles record this method's name and its arguments."""
        tensor = Tensor._wrap(data, cls)
        tensor._grad = gradient
        if is_leaf:
            tensor.stop_gradient = False
        return tensor


def _deliver(reference: weakref.ref[Tensor], gradient: Any) -> None:
    """Adds a gradient to a leaf's `grad`, if the leaf still exists."""
    if (leaf := reference()) is not None:
        total = gradient if leaf._grad is None else (leaf._grad._data + gradient)[...]
        leaf._grad = Tensor._wrap(total)


def _type_of(tensor: Tensor) -> str:
    return f"a Tensor of {tensor.dtype}{list(tensor.shape)}"


def _only_element(data: Any) -> Any:
    """The element of an array that has one, whatever its rank. NumPy converts only 0-d arrays."""
    if not data.ndim or isinstance(data, Array):
        return data
    if data.size != 1:
        raise TypeError(NOT_ONE_NUMBER)
    return data.reshape(())


def _picks_one(key: Any, data: Any) -> bool:
    """Whether `key` picks one element of a CuPy array, which gives a view where NumPy copies."""
    parts = key if type(key) is tuple else (key,)
    return hasattr(type(data), "get") and len(parts) == data.ndim and all(map(np.isscalar, parts))


def _item(array: Any, key: Any) -> Any:
    return array[key].copy()


def staged_tape() -> StagedTape:
    """The tape of the current trace, made on first use."""
    context = current_context()
    if context.tape is None:
        from .tape.staged import StagedTape

        context.tape = StagedTape(context)
    tape: StagedTape = context.tape
    return tape


def unwrapped(value: Any, data_of: Callable[[Any], Any]) -> Any:
    """Replaces each Tensor in `value`, and each staged `Rows` of them, by `data_of` of it."""
    if isinstance(value, Tensor):
        return data_of(value)
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([unwrapped(item, data_of) for item in value])
    if kind is slice:
        return slice(*unwrapped((value.start, value.stop, value.step), data_of))
    return data_of(value) if isinstance(value, Rows) and value.kind == "tensor" else value


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a NumPy function on the data of Tensors, and give Tensors back."""
    if active_context() is not None:
        return staged_tape().apply(function, args, kwargs)
    if StagingContext.default is not None and _holds_staged((args, *kwargs.values())):
        with StagingContext.default.active():
            return staged_tape().apply(function, args, kwargs)
    return recording.apply(function, args, kwargs)


def _holds_staged(value: Any) -> bool:
    return any(isinstance(x._data if isinstance(x, Tensor) else x, Staged) for x in flatten(value))


# Last, since `recording` needs the Tensor class.
from .tape import recording  # noqa: E402
