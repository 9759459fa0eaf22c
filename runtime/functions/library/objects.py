"""Immutable NumPy and SciPy objects, such as polynomials and splines.

A Program cannot hold one, so each use is a host op that rebuilds it from its arguments.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Nest, Opaque
from tostatic.runtime.base.trees import leaves, map_leaves
from tostatic.runtime.functions import layout
from tostatic.runtime.functions.registry import CallableStandIn, ObjectStandIn
from tostatic.runtime.staging.host import call_method
from tostatic.runtime.staging.packing import Packer
from tostatic.runtime.staging.values import BINARY, COMPARISONS, UNARY, Array

from .operands import make

_CHANGING = ("extend", "set_smoothing_factor")
"""The only methods of these classes that mutate their object."""


class _Construction:
    """A host call whose arguments may be objects that have to be rebuilt first.

    Where `inner` has a construction, the argument is the `(args, kwargs)` to rebuild from.
    """

    def __init__(self, function: Callable[..., Any], inner: Sequence[_Construction | None]) -> None:
        self._function, self._inner = function, inner
        self._last: tuple[Any, Any] = None, None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        pairs = zip(self._inner, args, strict=True)
        made = (given if inner is None else inner.reused(*given) for inner, given in pairs)
        return _copied(self._function(*made, **kwargs))

    def reused(self, args: Any, kwargs: Any) -> Any:
        """Call with a one-entry cache, so that a loop does not refit a spline on every step."""
        key, (last_key, made) = map_leaves(_contents, (args, kwargs)), self._last
        if key != last_key:
            args, kwargs = _copied((args, kwargs))
            made = self(*args, **kwargs)
            self._last = key, made
        return made


def _contents(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic | float | complex):
        return np.shape(leaf), np.asarray(leaf).tobytes()
    return leaf


def _copied(value: Any) -> Any:
    """Copy the arrays in `value`, which may be overwritten while a cached object lives on."""
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {name: _copied(item) for name, item in value.items()}
    return value.copy("K") if type(value) is np.ndarray else value


def kept(value: Any) -> Any:
    """Copy an array given to an object, and mark it as a possible alias of the original.

    The object may keep its argument or copy it, so a later write must not go unnoticed.
    """
    return layout.perhaps_view(layout.copied(value), value) if isinstance(value, Array) else value


def flattened_call(
    function: Callable[..., Any], args: Sequence[Any]
) -> tuple[Callable[..., Any], Sequence[Any]]:
    """Rewrite a call to take each `RebuiltObject` object's constructor arguments in its place."""
    if not any(isinstance(each, RebuiltObject) for each in args):
        return function, args
    inner = [each._construction if isinstance(each, RebuiltObject) else None for each in args]
    flat = [each._arguments() if isinstance(each, RebuiltObject) else each for each in args]
    return _Construction(function, inner), flat


@functools.cache
def stand_in_class(kind: type) -> type[RebuiltObject]:
    """Return the subclass of `RebuiltObject` that traced code sees as the class `kind`."""
    return type(kind.__name__, (RebuiltObject,), {"stands_for": kind, "__module__": __name__})


class RebuiltObject(ObjectStandIn):
    """Proxy for the object `function(*args, **kwargs)`, of which `model` is a trial instance."""

    def __init__(
        self, model: Any, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]
    ) -> None:
        self._model = model
        self._construction = _Construction(function, [None] * len(args))
        self._given = map_leaves(kept, (tuple(args), dict(kwargs)))
        # Arrays read from the object are aliases of this one, so that writes to them are detected.
        self._insides = make(np.zeros, ())

    def _arguments(self) -> Any:
        """Return the constructor's `(args, kwargs)`, or refuse if the object has been written."""
        self._insides.read()
        return self._given

    def _apply(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        from .pure_calls import call_by_trial

        return call_by_trial(f"{type(self._model).__name__}.{name}", function, args, kwargs)

    def passed_to(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from .pure_calls import call_pure

        return call_pure(function, args, kwargs)

    def operate(self, name: str, *operands: Any) -> Any:
        return self._apply(f"__{name.rstrip('_')}__", getattr(operator, name, divmod), *operands)

    def nest(self, packer: Packer) -> Nest:
        construction = self._construction

        def make(arguments: Any) -> Any:
            return copy.deepcopy(construction.reused(*arguments))

        return Opaque(make, (packer.pack(self._arguments()),), f"a `{type(self).__name__}`")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(self._model, name)):
            return _Method(self, name)
        value = self._apply(name, operator.attrgetter(name), self)
        for leaf in leaves(value):
            if isinstance(leaf, Array):
                leaf.storage.may_alias(self._insides.storage)
        return value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply("__call__", operator.call, self, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._apply("__getitem__", operator.getitem, self, key)

    def __iter__(self) -> Iterator[Any]:
        items: tuple[Any, ...] = self._apply("__iter__", tuple, self)
        return iter(items)

    def __len__(self) -> int:
        return int(self._apply("__len__", len, self))

    def __bool__(self) -> bool:
        return not hasattr(type(self._model), "__len__") or len(self) > 0

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TranslationError(
            f"a `{type(self._model).__name__}` cannot be changed or converted in compiled code",
            "read its attributes, or make a new one",
        )

    __setitem__ = __array__ = __hash__ = __str__ = __repr__ = _refuse


def _operator(name: str, step: int) -> Callable[..., Any]:
    return lambda self, *other: self.operate(name, *(self, *other)[::step])


for _name in (*BINARY, *COMPARISONS, *UNARY):
    setattr(RebuiltObject, f"__{_name.rstrip('_')}__", _operator(_name, 1))
for _name in BINARY:
    setattr(RebuiltObject, f"__r{_name.rstrip('_')}__", _operator(_name, -1))


class _Method(CallableStandIn):
    """A method bound to a `RebuiltObject` object, whose calls become host ops."""

    def __init__(self, owner: RebuiltObject, name: str) -> None:
        self._owner, self._name = owner, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        owner, name = self._owner, self._name
        if name in _CHANGING:
            owner._refuse()
        return owner._apply(name, functools.partial(call_method, name), owner, *args, **kwargs)
