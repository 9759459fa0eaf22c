"""The base of all Layers."""

from __future__ import annotations

import inspect
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tostatic.runtime.base.errors import user_location
from tostatic.runtime.base.places import CPUPlace, CUDAPlace, require_place
from tostatic.runtime.sparse.parameters import SparseParameter
from tostatic.runtime.sparse.selected_rows import SelectedRows, require_same_rows
from tostatic.runtime.staging.context import active_context, eagerly
from tostatic.runtime.tensor.parameter import Parameter, move
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.jit.static_function import StaticFunction
from tostatic.translator.tracing.distinct import first_of_each

from .initializer import Initializer, XavierUniform
from .param_attr import as_attr, new_parameter

_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_ATOMS = frozenset((bool, int, float, str, bytes, type(None)))
_warned: dict[Any, Any] = {}
_DTYPE_NAMES = {*(x for x in np.sctypeDict if len(x) > 1), *"e f d f2 f4 f8 <f2 <f4 <f8".split()}


class _ForwardSignature:
    """Descriptor that gives a Layer the signature of its `forward`, which names Program inputs."""

    def __get__(self, layer: Layer | None, owner: type) -> inspect.Signature | None:
        return None if layer is None else inspect.signature(layer.forward)


class Layer:
    """Base class of models: define `forward`, and keep Parameters and sublayers in attributes."""

    training = True
    _buffer_names: tuple[str, ...] = ()
    _parameter_like_buffers: tuple[str, ...] = ()
    """Buffers that Paddle has as parameters, and that `state_dict` lists in order among those."""
    __signature__ = _ForwardSignature()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the Layer's result. Calling the Layer calls this."""
        raise NotImplementedError(f"{type(self).__name__} defines no `forward`")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """Make a Parameter as `attr` says, or None if that is False. Keep it in an attribute.

        It is float32 by default. With no initializer, a bias is zero and a weight Glorot-uniform.
        The arguments may also come in the order `(shape, dtype, is_bias)`.
        """
        if _is_dtype(attr) or isinstance(dtype, bool):
            attr, dtype, is_bias = None, np.dtype(attr), bool(dtype) or is_bias
        if attr is False:
            return None
        settings, sizes = as_attr(attr), tuple(shape) if isinstance(shape, Iterable) else (shape,)
        initializer = settings.initializer or default_initializer
        with eagerly():
            parameter = new_parameter(np.zeros(sizes, dtype or "float32"), settings)
            if initializer is not None:
                initializer(parameter, None)
            elif not is_bias:
                (XavierUniform(sizes[0], sizes[-1]) if sizes else XavierUniform())(parameter)
        return parameter

    def register_buffer(self, name: str, tensor: Tensor) -> None:
        """Make `tensor` an attribute that is part of `state_dict`, but is not trained."""
        if not isinstance(tensor, Tensor):
            raise TypeError(f"a buffer is a Tensor, not a {type(tensor).__name__}")
        setattr(self, name, tensor)
        self._buffer_names = (*self._buffer_names, name)

    def add_parameter(self, name: str, parameter: Parameter | None) -> Any:
        """Make `parameter` the attribute `name`, and return it."""
        if not (parameter is None or isinstance(parameter, Parameter)):
            raise TypeError(f"a parameter is a Parameter or None, not a {type(parameter).__name__}")
        self._set_member(name, parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Make `sublayer` the attribute `name`, which need not be an identifier, and return it."""
        if not (sublayer is None or isinstance(_layer_of(sublayer), Layer)):
            raise TypeError(f"a sublayer is a Layer or None, not a {type(sublayer).__name__}")
        self._set_member(name, sublayer)
        return sublayer

    def _set_member(self, name: str, member: Any) -> None:
        require_name(name)
        if name in ("training", "_layers") or callable(getattr(type(self), name, None)):
            raise ValueError(f"the name {name!r} is taken by {type(self).__name__} itself")
        setattr(self, name, member)

    def _members(self) -> list[tuple[str, Any]]:
        """The named values among which parameters, buffers and sublayers are looked for."""
        return list(vars(self).items())

    def _walk(self, prefix: str, owners: tuple[Layer, ...]) -> list[tuple[str, Layer]]:
        """Lists this Layer and its sublayers, depth first, each with the prefix of its names.

        `owners` are the Layers on the way to this one. A reference back to one of them is skipped.
        """
        found: list[tuple[str, Layer]] = [(prefix, self)]
        owners = (*owners, self)
        for name, member in self._members():
            layer = _layer_of(member)
            if isinstance(layer, Layer) and not any(layer is owner for owner in owners):
                found += layer._walk(f"{prefix}{name}.", owners)
        return found if prefix else first_of_each(found)

    def _named(self, is_wanted: Callable[[Layer, str, Any], bool]) -> list[tuple[str, Any]]:
        """The wanted members of this Layer and its sublayers, each once, by dotted name."""
        found = [
            (prefix + name, member)
            for prefix, layer in self._walk("", ())
            for name, member in layer._members()
            if is_wanted(layer, name, member)
        ]
        return first_of_each(found)

    def named_children(self) -> list[tuple[str, Layer]]:
        """The Layers that this one holds directly, each once, with their names."""
        held = [(name, _layer_of(member)) for name, member in self._members()]
        return first_of_each([(name, x) for name, x in held if isinstance(x, Layer)])

    def children(self) -> list[Layer]:
        """`named_children`, without the names."""
        return [layer for _, layer in self.named_children()]

    def named_sublayers(self, *, include_self: bool = False) -> list[tuple[str, Layer]]:
        """The sublayers at any depth, each once, with their dotted names."""
        found = self._walk("", ())[0 if include_self else 1 :]
        return [(prefix[:-1], layer) for prefix, layer in found]

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """`named_sublayers`, without the names."""
        return [layer for _, layer in self._walk("", ())[0 if include_self else 1 :]]

    def apply(self, fn: Callable[[Layer], Any]) -> Self:
        """Call `fn` on each sublayer, after that one's own sublayers, and then on this Layer."""
        waiting: list[tuple[str, Layer]] = []
        end: tuple[str, Layer] = ("", self)
        for prefix, layer in [*self._walk("", ()), end]:
            while waiting and not (prefix and prefix.startswith(waiting[-1][0])):
                fn(waiting.pop()[1])
            waiting.append((prefix, layer))
        return self

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """The parameters here and in sublayers, with dotted names. A shared one comes once."""
        found = self._named(lambda layer, name, member: isinstance(member, Parameter))
        if active_context() is None:
            _warn_of_unregistered(self, found)
        return found

    def parameters(self) -> list[Parameter]:
        """`named_parameters`, without the names."""
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        """The buffers of this Layer and its sublayers, each with its dotted name."""
        return self._named(lambda layer, name, member: name in layer._buffer_names)

    def buffers(self) -> list[Tensor]:
        """`named_buffers`, without the names."""
        return [buffer for _, buffer in self.named_buffers()]

    def state_dict(self) -> dict[str, Any]:
        """The parameters and buffers themselves, not copies, by their dotted names."""
        state = {name: parameter._state() for name, parameter in self.named_parameters()}
        state |= dict(self.named_buffers())
        first = self._named(_is_parameter_in_paddle)
        return {name: state[name] for name, _ in first} | state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` gave. If a name or a shape does not fit, nothing changes."""
        for prefix, layer in self._walk("", ()):
            state_dict = layer._with_own_names(prefix, state_dict)
        require_fitting(state_dict, self.state_dict())
        for name, parameter in self.named_parameters():
            parameter._load_state(state_dict[name])
        for name, buffer in self.named_buffers():
            buffer.set_value(state_dict[name])

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Another name for `set_state_dict`."""
        self.set_state_dict(state_dict)

    load_dict = set_dict

    def _with_own_names(self, prefix: str, state_dict: Mapping[str, Any]) -> Mapping[str, Any]:
        """Renames the keys that Paddle spells differently for this Layer's parameters."""
        return state_dict

    def train(self) -> Self:
        """Set `training`, which undoes `eval`, here and in all sublayers."""
        for _, layer in self._walk("", ()):
            layer.training = True
        return self

    def eval(self) -> Self:
        """Switch dropout off and batch norm to its running statistics, here and in sublayers."""
        for _, layer in self._walk("", ()):
            layer.training = False
        return self

    def clear_gradients(self, set_to_zero: bool = False) -> None:
        """Set the `grad` of each parameter to None, or with `set_to_zero`, to zeros."""
        for parameter in self.parameters():
            if set_to_zero:
                zero_gradient(parameter)
            else:
                parameter.clear_grad()

    def to(self, place: CPUPlace | CUDAPlace) -> Self:
        """Move the parameters and buffers. Do it before making an optimizer for them."""
        require_place(place)
        for parameter in self.parameters():
            parameter._move(place)
        for buffer in self.buffers():
            move(buffer, place)
        return self

    def __repr__(self) -> str:
        parts = [
            f"{name}={list(member.shape) if isinstance(member, Tensor) else member}"
            for name, member in self._members()
            if isinstance(member, Layer | Parameter)
        ]
        return f"{type(self).__name__}({', '.join(parts)})"


def zero_gradient(parameter: Tensor) -> None:
    """Replace a parameter's gradient, if it has one, by zeros. A sparse one is left no rows."""
    if isinstance(parameter, SparseParameter):
        parameter.clear_grad()
    elif parameter.grad is not None:
        parameter.grad = np.zeros_like(parameter.grad)


def _is_parameter_in_paddle(layer: Layer, name: str, member: Any) -> bool:
    return isinstance(member, Parameter) or name in layer._parameter_like_buffers


def _layer_of(member: Any) -> Any:
    """The Layer inside a compiled one, and any other value as it is."""
    return member.__wrapped__ if isinstance(member, StaticFunction) else member


def _warn_of_unregistered(model: Layer, registered: list[tuple[str, Parameter]]) -> None:
    """Warn of trainable parameters that `model` reaches only through a plain container."""
    known = {id(parameter) for _, parameter in registered}
    layers = model._walk("", ())
    seen = {id(layer) for _, layer in layers}
    for prefix, layer in layers:
        for name, member in layer._members():
            if isinstance(member, _CONTAINERS) and _hides_parameter(member, known, seen):
                holder = "LayerDict" if isinstance(member, dict) else "LayerList"
                message = (
                    f"`{prefix}{name}` of {type(model).__name__} is a plain "
                    f"{type(member).__name__}, so the parameters in it are left out of "
                    "`parameters()` and `state_dict()`, and will not train. Keep Layers in an "
                    f"`nn.{holder}`, or register each with `add_sublayer` or `add_parameter`"
                )
                file, line, _ = user_location() or ("<unknown>", 0, "")
                warnings.warn_explicit(message, UserWarning, file, line, registry=_warned)


def _hides_parameter(container: Any, known: set[int], seen: set[int]) -> bool:
    """Whether a plain container leads to a trainable parameter whose id is not in `known`."""
    pending = [container]
    while pending:
        value = _layer_of(pending.pop())
        if isinstance(value, Parameter) and id(value) not in known and not value.stop_gradient:
            return True
        if isinstance(value, (Layer, *_CONTAINERS)) and id(value) not in seen:
            seen.add(id(value))
            items: Any = dict(value._members()) if isinstance(value, Layer) else value
            items = items.values() if isinstance(items, dict) else items
            # A Layer may hold a long list of numbers or words, which this passes over quickly.
            if not _ATOMS.issuperset(map(type, items)):
                pending += items
    return False


def require_name(name: Any) -> None:
    """Raises unless `name` can be one part of a dotted name in a `state_dict`."""
    if not isinstance(name, str):
        raise TypeError(f"a member's name is a string, not {name!r}")
    if not name or "." in name:
        raise ValueError(f"a member's name is not empty and has no dot, unlike {name!r}")


def _is_dtype(value: Any) -> bool:
    """Whether `create_parameter` was given a dtype in the position of its `attr`."""
    return isinstance(value, (np.dtype, type)) or isinstance(value, str) and value in _DTYPE_NAMES


def require_fitting(given: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Raises unless a state dict has the keys of `own`, and values of the same shapes."""
    missing, unknown = [x for x in own if x not in given], [x for x in given if x not in own]
    if missing or unknown:
        raise KeyError(f"the state does not fit: it lacks {missing}, and {unknown} are unknown")
    for name, value in own.items():
        if isinstance(value, SelectedRows):
            require_same_rows(given[name], value, repr(name))
        if isinstance(value, Tensor) and np.shape(given[name]) != value.shape:
            raise ValueError(f"{name!r} has the shape {value.shape}, not {np.shape(given[name])}")
