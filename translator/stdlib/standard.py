"""Structural helpers from the standard library: `operator`, `functools`, `copy` and others."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import inspect
import operator
import typing
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import is_python_tuple
from tostatic.runtime.staging.gradient_mode import Recording
from tostatic.runtime.staging.values import BINARY, COMPARISONS, Array, Rows
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.operators.arithmetic import binary, compare, inplace, unary
from tostatic.translator.operators.callee_table import Handler, handles, rule
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.conditions import convert_not
from tostatic.translator.operators.generated import is_dataclass_repr
from tostatic.translator.operators.members import Attributes, own_attributes
from tostatic.translator.operators.protocols import adopt, require_understood, user_method
from tostatic.translator.operators.subscripts import Items
from tostatic.translator.operators.text import make_text
from tostatic.translator.tracing import places
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.objects import Recipe, is_plain_object
from tostatic.translator.tracing.places import MUTABLE_CONTAINERS
from tostatic.translator.tracing.trace import current_trace

from .values import pure

for _name in (*BINARY, *COMPARISONS):
    for _prefix, _operator in (("", binary), ("i", inplace)):
        _function = getattr(operator, _prefix + _name.rstrip("_") if _prefix else _name, None)
        if _function is not None:
            handles(_function)(functools.partial(_operator, _name))
for _name in ("neg", "pos", "invert"):
    handles(getattr(operator, _name))(functools.partial(unary, _name))
for _name in ("is_", "is_not"):
    handles(getattr(operator, _name))(functools.partial(compare, _name))
handles(operator.inv)(functools.partial(unary, "invert"))
handles(operator.iconcat)(functools.partial(inplace, "add"))
handles(operator.concat)(functools.partial(binary, "add"))
handles(operator.not_)(convert_not)
handles(operator.contains)(lambda container, item: compare("in", item, container))
handles(operator.getitem)(lambda owner, key: Items(owner)[key])
handles(operator.setitem)(lambda owner, key, value: Items(owner).__setitem__(key, value))
handles(typing.cast, variants=True)(lambda typ, val: val)

for _function in (
    operator.itemgetter,
    operator.attrgetter,
    operator.methodcaller,
    collections.namedtuple,
    dataclasses.field,
):
    handles(_function)(functools.partial(pure, _function))
for _function in (
    functools.wraps,
    functools.update_wrapper,
    contextlib.contextmanager,
    contextlib.nullcontext,
    contextlib.suppress,
    dataclasses.dataclass,
):
    handles(_function, variants=True)(_function)
for _function in (dataclasses.fields, dataclasses.is_dataclass):
    handles(_function)(_function)


@handles(functools.partial, variants=True)
def _partial(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return dispatch(lambda x: current_trace().new(functools.partial(x, *args, **kwargs)), function)


_CONTEXT_HELPER = contextlib.contextmanager(lambda: iter(())).__code__


_RECREATE_CONTEXT = inspect.getattr_static(contextlib._GeneratorContextManager, "_recreate_cm")
_IGNORING_ERRORS = np.errstate()(lambda: None).__code__


class _ErrorState(contextlib.nullcontext[None]):
    """A no-op `np.errstate`, since compiled code gives no floating-point warnings."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        require_quiet_errors(*settings.values())

    def __call__(self, function: Any) -> Any:
        return function


def require_quiet_errors(*settings: Any) -> None:
    if {"raise", "call", "log", "print"} & {each for each in settings if isinstance(each, str)}:
        raise TranslationError(
            "compiled code neither raises nor reports floating-point errors",
            "test the result with `np.isfinite`",
        )


handles(np.errstate)(_ErrorState)


@rule
def _wrappers(callee: Any) -> Handler | None:
    unwrap = current_trace().captures.unwrap
    take = functools.partial(current_trace().captures.fixed, path="a getter's part", constant=True)
    if isinstance(callee, FunctionType) and callee.__code__ is _CONTEXT_HELPER:
        return contextlib.contextmanager(convert_call(unwrap(callee)))
    if isinstance(callee, FunctionType) and is_dataclass_repr(callee):
        return functools.partial(make_text, callee)
    if isinstance(callee, operator.methodcaller):
        reduced: Any = callee.__reduce__()
        make, args = reduced[:2]
        first: Any = getattr(make, "args", ())
        name, *rest = map(take, (*first, *args))
        keywords = {key: take(value) for key, value in getattr(make, "keywords", {}).items()}
        return lambda owner: convert_call(Attributes(owner)[name])(*rest, **keywords)
    if isinstance(callee, MethodType) and callee.__func__ is _RECREATE_CONTEXT:
        function, args, keywords = (
            Attributes(callee.__self__)[x] for x in ("func", "args", "kwds")
        )
        return lambda: contextlib.contextmanager(convert_call(function))(*args, **keywords)
    if isinstance(callee, Recording):
        return convert_call(callee._decorate)
    if isinstance(callee, _ErrorState):
        return callee
    if isinstance(callee, FunctionType) and callee.__code__ is _IGNORING_ERRORS:
        state = inspect.getclosurevars(callee).nonlocals["self"]
        require_quiet_errors(*(getattr(state, f"_{kind}", None) for kind in ("all", *np.geterr())))
        return convert_call(unwrap(callee))
    if isinstance(callee, operator.itemgetter):
        keys = [*map(take, callee.__reduce__()[1])]
        return lambda owner: _one_or_all([Items(owner)[key] for key in keys])
    if isinstance(callee, operator.attrgetter):
        paths = [path.split(".") for path in callee.__reduce__()[1]]
        return lambda owner: _one_or_all(
            [functools.reduce(lambda x, name: Attributes(x)[name], path, owner) for path in paths]
        )
    return None


def _one_or_all(found: list[Any]) -> Any:
    return found[0] if len(found) == 1 else tuple(found)


@handles(dataclasses.replace, variants=True)
def _replace(instance: Any, /, **changes: Any) -> Any:
    def replace(value: Any) -> Any:
        kept = (f.name for f in dataclasses.fields(value) if f.init and f.name not in changes)
        return convert_call(type(value))(
            **{name: Attributes(value)[name] for name in kept}, **changes
        )

    return dispatch(replace, instance)


@handles(dataclasses.asdict)
def _as_dict(obj: Any, *, dict_factory: Any = dict) -> Any:
    _require_dataclass(obj, "asdict")
    return _converted_fields(obj, lambda pairs: convert_call(dict_factory)(adopt(pairs)))


@handles(dataclasses.astuple)
def _as_tuple(obj: Any, *, tuple_factory: Any = tuple) -> Any:
    _require_dataclass(obj, "astuple")
    make = convert_call(tuple_factory)
    return _converted_fields(obj, lambda pairs: make(adopt([item for _, item in pairs])))


def _require_dataclass(value: Any, caller: str) -> None:
    if not dataclasses.is_dataclass(type(value)):
        raise TypeError(f"{caller}() should be called on dataclass instances")


def _converted_fields(value: Any, build: Handler) -> Any:
    """Deeply copy `value`, with `build(names_and_values)` in place of each dataclass in it."""
    if dataclasses.is_dataclass(type(value)):
        fields = dataclasses.fields(value)
        return build(
            [(f.name, _converted_fields(Attributes(value)[f.name], build)) for f in fields]
        )
    if is_python_tuple(value):
        return tuple.__new__(type(value), [_converted_fields(item, build) for item in value])
    if type(value) is list:
        return adopt([_converted_fields(item, build) for item in value])
    if type(value) is dict:
        return adopt({key: _converted_fields(item, build) for key, item in value.items()})
    return _deep_copy(value)


def _copy_with(value: Any, part: Handler, memo: dict[int, Any]) -> Any:
    if isinstance(value, Array | Tensor):
        return value.copy(order="K")
    if isinstance(value, Rows):
        return value.map(part)
    if is_python_tuple(value):
        return tuple.__new__(type(value), map(part, value))
    if not is_plain_object(value):
        require_understood(value, "copied")
        return value
    if any(user_method(value, name) for name in ("__getstate__", "__reduce__", "__reduce_ex__")):
        raise TranslationError(
            f"a {type(value).__qualname__} defines how it is pickled, "
            "and cannot be copied in compiled code",
            "give it `__copy__` and `__deepcopy__`, or copy it before the call",
        )
    stored = own_attributes(value)
    recipe = Recipe.of(value)._replace(attributes=tuple(stored))
    # A part may refer back to the whole.
    made = memo[id(value)] = current_trace().new(recipe.blank())
    parts = [*map(part, stored.values())]
    if isinstance(value, MUTABLE_CONTAINERS):
        items = places.contents_of(value)
        parts.append(
            {k: part(x) for k, x in items.items()}
            if isinstance(items, dict)
            else [*map(part, items)]
        )
    return recipe.fill(made, parts)


def _copy(value: Any) -> Any:
    method = user_method(value, "__copy__")
    return method() if method else _copy_with(value, lambda part: part, {})


def _deep_copy(value: Any, memo: Any = None) -> Any:
    memo = adopt({}) if memo is None else memo
    if id(value) not in memo:
        method = user_method(value, "__deepcopy__")
        memo[id(value)] = (
            method(memo)
            if method
            else _copy_with(value, lambda x: dispatch(_deep_copy, x, memo), memo)
        )
        captures = current_trace().captures
        if (found := captures.find(value)) and memo[id(value)] is not value:
            captures.copied[found.source] = found
    return memo[id(value)]


# `x` is the name by which a caller may pass the value.
handles(copy.copy)(lambda x: _copy(x))
handles(copy.deepcopy)(lambda x, memo=None: _deep_copy(x, memo))
