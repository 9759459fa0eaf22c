"""Built-ins that look at objects, which must see what the plain function would see."""

from __future__ import annotations

import functools
import sys
import typing
from types import MethodWrapperType, WrapperDescriptorType
from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.values import Array, Scalar
from tostatic.translator.operators import classes, members
from tostatic.translator.operators.callee_table import Handler, handles, rule
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.comprehensions import Generator
from tostatic.translator.operators.exceptions import catching
from tostatic.translator.operators.iterables import Cursor
from tostatic.translator.operators.namespaces import Namespace
from tostatic.translator.operators.prefixes import Paced, Prefix
from tostatic.translator.operators.protocols import (
    as_key,
    concretely,
    guard_registration,
    python_type,
    user_method,
)
from tostatic.translator.tracing import nested_inputs
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.objects import NAMESPACES
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import is_user_class

handles(super)(super)
handles(callable)(lambda value: isinstance(value, members.StandInMethod) or callable(value))
handles(isinstance)(lambda value, kinds: _is_instance(value, kinds))
handles(delattr)(lambda owner, name: members.delete_attribute(owner, _name(name)))
handles(*(kind.__new__ for kind in (object, tuple, int, float, str, dict, list)))(classes.allocate)
for _decorator in (property, staticmethod, classmethod):
    handles(_decorator)(_decorator)


def _name(name: Any) -> str:
    text = concretely(name, "an attribute's name")
    if not isinstance(text, str):
        raise TypeError(f"attribute name must be string, not {type(text).__name__!r}")
    return text


def _visible_type(value: Any) -> type:
    current_trace().unwinder.stand_ins.note_read(value, "__class__")
    if isinstance(value, Cursor | Generator | Paced | Prefix) and hasattr(value, "shown_as"):
        return value.shown_as
    return current_trace().inputs.devices.type_of(value, python_type(value))


def _is_instance(value: Any, kinds: Any) -> bool:
    kind = _visible_type(value)
    guard_registration(kind, kinds)
    return isinstance(value, kinds) if kind is type(value) else issubclass(kind, kinds)


@handles(issubclass)
def _is_subclass(cls: Any, kinds: Any, /) -> bool:
    found = issubclass(cls, kinds)
    guard_registration(cls, kinds)
    return found


@handles(type)
def _type(value: Any, /, *definition: Any) -> type:
    if definition:
        raise TranslationError(
            "`type` cannot make a class in compiled code", "use a `class` statement"
        )
    return _visible_type(value)


@handles(globals, variants=True)
def _globals() -> Namespace:
    return Namespace(sys._getframe(1).f_globals)


@handles(vars)
def _vars(*owner: Any) -> Any:
    if not owner:
        raise TranslationError(
            "`vars()` cannot list the local variables of compiled code", "write the dict out"
        )
    (instance,) = owner
    return members.load_attribute(instance, "__dict__")


@handles(id)
def _identity(value: Any, /) -> int:
    trace = current_trace()
    if found := trace.captures.find(value):
        description = f"{found.source.shown} is the same object"
        trace.guards.require(f"id({found.source}) == {id(found.real)}", description)
        return id(found.real)
    if isinstance(value, Scalar | Facade) or (isinstance(value, Array) and value.storage.aliases):
        raise TranslationError("this `id` depends on the data", "keep a flag or an index instead")
    nested_inputs.require_no_row(trace, value)
    trace.kept_alive.append(value)
    return id(value)


@handles(hash)
def _hash(value: Any, /) -> Any:
    current_trace().summaries.abandon()  # like objects have different hashes
    method = user_method(value, "__hash__")
    return method() if method else hash(as_key(value))


@handles(getattr)
def _getattr(owner: Any, name: Any, /, *default: Any) -> Any:
    if not default:
        return members.load_attribute(owner, _name(name))
    return members.whether_set(owner, _name(name), lambda: _read_or(owner, name, default[0]))


def _read_or(owner: Any, name: Any, default: Any) -> Any:
    try:
        with catching(lambda: AttributeError):
            return members.load_attribute(owner, _name(name))
    except AttributeError:
        return default


@handles(hasattr)
def _hasattr(owner: Any, name: Any, /) -> Any:
    if python_type(owner) is not type(owner):
        is_in_class = any(_name(name) in vars(base) for base in _visible_type(owner).__mro__)
        # The fields of a record array and the arrays of a sparse matrix belong to the instance.
        if is_in_class or not isinstance(owner, Facade):
            return is_in_class
    return members.whether_set(
        owner, _name(name), lambda: _read_or(owner, name, _getattr) is not _getattr
    )


@handles(setattr, variants=True)
def _setattr(owner: Any, name: Any, value: Any, /) -> None:
    members.Attributes(owner)[_name(name)] = value


_OF_OBJECT: dict[str, Handler] = {
    "__init__": lambda owner: None,
    "__setattr__": members.store_generic_attribute,
    "__delattr__": members.delete_generic_attribute,
    "__getattribute__": members.generic_attribute,
}


@rule
def _inherited_methods(callee: Any) -> Handler | None:
    """Handle the built-in methods that `super().__init__(...)` and the like finally reach."""
    if not isinstance(callee, MethodWrapperType | WrapperDescriptorType):
        return None
    cls = callee.__objclass__
    if callee.__name__ == "__init__" and (issubclass(cls, BaseException) or cls in NAMESPACES):
        return callee
    handler = (
        _OF_OBJECT.get(callee.__name__) if cls is object or callee.__name__ != "__init__" else None
    )
    if handler is None:
        return None
    if isinstance(callee, MethodWrapperType):
        return functools.partial(handler, callee.__self__)
    return lambda owner, *args: dispatch(lambda option: handler(option, *args), owner)


@rule
def _exceptions(callee: Any) -> Handler | None:
    is_exception = isinstance(callee, type) and issubclass(callee, BaseException)
    return callee if is_exception and not is_user_class(callee) else None


@rule
def _type_annotations(callee: Any) -> Handler | None:
    """Handle calls of annotations: `Stack[float](...)` makes a `Stack`; `NewType` is a no-op."""
    if isinstance(callee, typing.NewType):
        return lambda value: value
    origin = typing.get_origin(callee)
    return convert_call(origin) if isinstance(origin, type) else None
