"""Attribute access, following Python's own rules so that each read can be guarded."""

from __future__ import annotations

import dataclasses
import enum
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.values import Array, Deferred, Scalar, Staged
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing import places
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.devices import DEVICE_ATTRIBUTES
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.lazy_dicts import LazyDict
from tostatic.translator.tracing.markers import UNBOUND, HostObject, Variant
from tostatic.translator.tracing.objects import NAMESPACES, has_plain_attributes, is_plain_object
from tostatic.translator.tracing.places import MUTABLE_CONTAINERS, Attribute, Overlay
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import is_library_module, is_user_class, is_user_function

from . import entries, lists, picked_objects
from .protocols import adopt, class_attribute, python_type, user_method
from .ranges import StagedRange
from .variables import bound

_CONSTANT_MODULES = frozenset(
    "builtins cmath collections contextlib copy cupy cupyx dataclasses functools itertools math "
    "numpy operator scipy tostatic typing".split()
)
_PARTS_OF_PARTIAL = ("func", "args", "keywords")


class StandInMethod:
    """A method of an object that exists only at run time."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name


class Attributes:
    """An object's attributes as a mapping, through which converted code reads and writes them."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        owner = self._owner
        if isinstance(owner, LazyDict) and name == "get":
            return entries.bound_get(owner)
        if picked_objects.is_picked_object(owner):
            if cell := picked_objects.cell(owner, name, writes=False):
                return lists.get_item(*cell)
            if found := picked_objects.getter(owner, name):
                return _call(_library_attribute(found, "fget"), owner)
        return dispatch(load_attribute, owner, name)

    def receiver(self, name: str) -> Any:
        return dispatch(load_attribute, self._owner, name, True)

    def __setitem__(self, name: str, value: Any) -> None:
        is_picked = picked_objects.is_picked_object(self._owner)
        if is_picked and (cell := picked_objects.cell(self._owner, name, writes=True)):
            picked_objects.store_in_column(*cell, value)
        else:
            dispatch(lambda owner: store_attribute(owner, name, value), self._owner)

    def __delitem__(self, name: str) -> None:
        dispatch(delete_attribute, self._owner, name)


def _call(function: Any, *args: Any) -> Any:
    from .calls import convert_call

    return convert_call(function)(*args)


def _holder(owner: Any, name: str) -> Any:
    """The object that has the attribute: `owner`, or what it wraps if it forwards `name`."""
    from .calls import Transparent

    is_forwarded = isinstance(owner, Transparent) and owner._forwards(name)
    return current_trace().captures.unwrap(owner) if is_forwarded else owner


def _missing(owner: Any, name: str) -> str:
    return f"{python_type(owner).__name__!r} object has no attribute {name!r}"


def load_attribute(owner: Any, name: str, appends: bool = False) -> Any:
    """Trace `owner.name`. With `appends`, the result is used only to append to it."""
    owner = _holder(owner, name)
    if isinstance(owner, BaseException):
        current_trace().unwinder.stand_ins.note_read(owner, name)
    if name == "__class__":
        return python_type(owner)
    if isinstance(owner, Staged):
        if (
            isinstance(owner, Array | Scalar)
            and name in DEVICE_ATTRIBUTES
            and (devices := current_trace().inputs.devices).holds(owner)
        ):
            return devices.attribute(owner, name)
        return functions.attribute(owner, name)
    if isinstance(owner, Facade):
        return owner.attribute(name)
    if isinstance(owner, Tensor):
        return adopt(getattr(owner, name))
    if isinstance(owner, Deferred | HostObject):
        if not callable(getattr(owner.python_type, name)):
            raise TranslationError(
                f"`{name}` of a {owner.python_type.__name__} cannot be read in compiled code",
                "read it before the call",
            )
        return StandInMethod(owner, name)
    if name == "__dict__" and (isinstance(owner, ModuleType | type) or has_plain_attributes(owner)):
        return _namespace(owner)
    if isinstance(owner, ModuleType):
        return _module_attribute(owner, name, appends)
    if isinstance(owner, super):
        return _inherited_attribute(owner, name)
    if isinstance(owner, type):
        return _attribute_of_class(owner, name, appends)
    if is_user_class(type(owner)) or type(owner) in NAMESPACES:
        return _instance_attribute(owner, name, appends)
    if isinstance(owner, StagedRange) and name not in ("start", "stop", "step"):
        owner = owner.concrete(f"`range.{name}`")
    return _library_attribute(owner, name)


def _namespace(owner: Any) -> Any:
    from .namespaces import Namespace

    if not places.has_dict(owner):
        raise AttributeError(_missing(owner, "__dict__"))
    return Namespace(vars(owner) if isinstance(owner, ModuleType) else owner)


def _module_attribute(module: ModuleType, name: str, appends: bool) -> Any:
    captures = current_trace().captures
    is_library = is_library_module(module.__name__)
    if is_library and module.__name__.partition(".")[0] in _CONSTANT_MODULES:
        return captures.library_member(vars(module), name, getattr(module, name))
    value = current_trace().overlays.of_global(vars(module), name).read(appends)
    if value is UNBOUND:
        return captures.fixed(getattr(module, name), f"{module.__name__}.{name}")
    return bound(value, AttributeError, f"module {module.__name__!r} has no attribute {name!r}")


def _library_attribute(owner: Any, name: str) -> Any:
    captures = current_trace().captures
    if type(owner) is dataclasses.Field and name in ("default", "metadata"):
        return captures.fixed(getattr(owner, name), f"the {name} of {owner.name}", constant=True)
    found = captures.find(owner)
    keeps_attributes = type(owner) in (FunctionType, OrderedDict, threading.local)
    if found and keeps_attributes and not hasattr(type(owner), name):
        return bound(own_value(owner, name), AttributeError, _missing(owner, name))
    if found is None or isinstance(owner, MUTABLE_CONTAINERS):
        return adopt(getattr(owner, name))
    if callable(getattr(type(owner), name, None)):
        return getattr(owner, name)
    read = f"getattr({found.source}, {name!r}, {captures.guards.constant(UNBOUND)})"
    source = captures.guards.source(read, f"{found.source.path}.{name}")
    value = captures.take(getattr(owner, name, UNBOUND), source)
    return bound(value, AttributeError, _missing(owner, name))


def _attribute_of_class(cls: type, name: str, appends: bool) -> Any:
    if not is_user_class(cls) or isinstance(cls, enum.EnumMeta):
        value = getattr(cls, name)
        return (
            current_trace().captures.fixed(value, name) if isinstance(cls, enum.EnumMeta) else value
        )
    meta = type(cls)
    shared = class_attribute(meta, name)[1] if is_user_class(meta) else UNBOUND
    owner, found = class_attribute(cls, name, appends=appends)
    if shared is not UNBOUND and not hasattr(type, name):
        if owner is None or hasattr(type(shared), "__set__"):
            return bind(shared, cls, meta)
    if owner is None and not hasattr(type, name) and (method := user_method(cls, "__getattr__")):
        return method(name)
    if owner is None or not is_user_class(owner) or hasattr(type, name) and not callable(found):
        return getattr(cls, name)
    return bind(bound(found, AttributeError, _missing(cls, name)), None, cls)


def _inherited_attribute(proxy: Any, name: str) -> Any:
    instance, cls = proxy.__self__, proxy.__self_class__
    owner, found = class_attribute(cls, name, after=proxy.__thisclass__)
    if owner is None:
        raise AttributeError(f"'super' object has no attribute {name!r}")
    return bind(found, None if instance is cls else instance, cls)


def bind(found: Any, instance: Any, cls: type) -> Any:
    """Apply the descriptor protocol to a class attribute read from `instance`, or else `cls`."""
    if isinstance(found, FunctionType):
        return found if instance is None else MethodType(found, instance)
    if isinstance(found, staticmethod):
        return _library_attribute(found, "__func__")
    if isinstance(found, classmethod):
        return MethodType(_library_attribute(found, "__func__"), cls)
    if method := user_method(found, "__get__"):
        return method(instance, cls)
    if instance is None:
        return found
    if isinstance(found, functools.partialmethod):
        function, args, keywords = (_library_attribute(found, x) for x in _PARTS_OF_PARTIAL)
        return functools.partial(bind(function, instance, cls), *args, **keywords)
    if isinstance(found, enum.property) and found.fget is not None:
        return _enum_property(found, instance)
    if type(found) is property:
        return _call(_library_attribute(found, "fget"), instance)
    if isinstance(found, functools.cached_property):
        value = _call(_library_attribute(found, "func"), instance)
        store_own_attribute(instance, str(found.attrname), value)
        return value
    if hasattr(type(found), "__get__"):
        is_method = hasattr(found, "__wrapped__")
        return MethodType(found, instance) if is_method else found.__get__(instance, cls)
    return found


def _enum_property(found: Any, member: Any) -> Any:
    if is_user_function(found.fget):
        return _call(found.fget, member)
    return current_trace().captures.fixed(found.fget(member), f"{member}.{found.name}", True)


def _own_place(owner: Any, name: str) -> Attribute | Overlay:
    trace = current_trace()
    if type(owner) is dict:
        return trace.overlays.of_global(owner, name)
    if isinstance(owner, enum.Enum):
        trace.captures.fixed(owner, str(owner))
    if isinstance(owner, type) or trace.captures.find(owner) is not None:
        return trace.overlays.of_attribute(owner, name)
    return Attribute(owner, name, trace.birth(owner))


def own_value(owner: Any, name: str, appends: bool = False) -> Any:
    """Read an attribute that the object itself stores, or return UNBOUND."""
    if places.is_its_own_dict(owner):
        return dict.get(owner, name, UNBOUND)
    if cell := current_trace().captures.columns.cell(owner, name):
        return lists.get_item(*cell)
    place = _own_place(owner, name)
    return place.read(appends) if isinstance(place, Overlay) else place.get()


def own_names(owner: Any) -> list[str]:
    """List, with a guard, the names that an instance, a class or a module's dict stores."""
    captures = current_trace().captures
    found, constant = captures.find(owner), captures.guards.constant
    real = found.real if found else owner
    lister: Any = list if type(owner) is dict else places.own_attribute_names
    names: list[str] = lister(real)
    if type(owner) is dict:
        captures.functions.pin()
    if found is not None or isinstance(owner, type) or type(owner) is dict:
        source, path = found.source if found else (constant(owner), "a namespace")
        captures.guards.require(
            f"{constant(lister)}({source}) == {constant([*names])}",
            f"{path} has the same attributes",
        )
        written = current_trace().overlays.assigned(real)
        return [x for x in {**dict.fromkeys(names), **written} if written.get(x) is not UNBOUND]
    return names


def own_attributes(owner: Any) -> dict[str, Any]:
    if type(owner) is dict:
        return {}
    return {name: own_value(owner, name) for name in own_names(owner)}


def _instance_attribute(instance: Any, name: str, appends: bool = False) -> Any:
    if method := user_method(instance, "__getattribute__"):
        return method(name)
    fallback = user_method(instance, "__getattr__")
    try:
        return generic_attribute(instance, name, appends)
    except AttributeError:
        if fallback is None:
            raise
    return fallback(name)


def generic_attribute(instance: Any, name: str, appends: bool = False) -> Any:
    """Trace `object.__getattribute__`."""
    if name == "__dict__":
        return _namespace(instance)
    cls = type(instance)
    owner, found = class_attribute(cls, name, appends=appends)
    is_slot = isinstance(found, MemberDescriptorType) and owner is not None and is_user_class(owner)
    if hasattr(type(found), "__set__") and not is_slot:
        is_opaque = not has_plain_attributes(instance)
        if is_opaque and owner is not None and not is_user_class(owner):
            return _library_attribute(instance, name)
        return bind(found, instance, cls)
    own = own_value(instance, name, appends) if is_slot or places.has_dict(instance) else UNBOUND
    if own is UNBOUND and found is not UNBOUND and not is_slot:
        return bind(bound(found, AttributeError, _missing(instance, name)), instance, cls)
    if found is UNBOUND or is_slot:
        return bound(_as_chosen(own), AttributeError, _missing(instance, name))
    return dispatch(lambda value: bind(found, instance, cls) if value is UNBOUND else value, own)


def _as_chosen(value: Any) -> Any:
    """The option of a `Variant` that the enclosing branch has chosen, if any."""
    if type(value) is not Variant:
        return value
    return value.options.get(current_trace().chosen.get(value.tag, -1), value)


def whether_set(owner: Any, name: str, read: Callable[[], Any]) -> Any:
    """Call `read()`, in separate branches if the data decides whether `owner` has the attribute."""
    if is_plain_object(owner) and not current_trace().captures.columns.cell(owner, name):
        stored = _own_place(owner, name).get()
        if type(stored) is Variant and any(x is UNBOUND for x in stored.options.values()):
            return dispatch(lambda option: read(), stored)
    return read()


def store_attribute(owner: Any, name: str, value: Any) -> None:
    """Trace `owner.name = value`."""
    owner = _holder(owner, name)
    if isinstance(owner, Tensor):
        setattr(owner, name, value)
    elif isinstance(owner, Facade):
        if not ((method := user_method(owner, "store_attribute")) and method(name, value)):
            raise _unwritable(owner, name)
    elif isinstance(owner, Array):
        dispatch(functions.set_attribute, owner, name, value)
    elif isinstance(owner, ModuleType) and not is_library_module(owner.__name__):
        trace = current_trace()
        trace.write(trace.overlays.of_global(vars(owner), name), value)
    elif method := user_method(owner, "__setattr__"):
        method(name, value)
    else:
        store_generic_attribute(owner, name, value)


def store_generic_attribute(owner: Any, name: str, value: Any) -> None:
    """Trace `object.__setattr__`."""
    found = class_attribute(type(owner), name)[1]
    if method := user_method(found, "__set__"):
        method(owner, value)
    elif type(found) is property:
        if found.fset is None:
            raise AttributeError(
                f"property {name!r} of {type(owner).__name__!r} object has no setter"
            )
        _call(_library_attribute(found, "fset"), owner, value)
    elif isinstance(found, MemberDescriptorType) or (
        places.has_dict(owner)
        and not hasattr(type(found), "__set__")
        and not isinstance(owner, Staged)
    ):
        store_own_attribute(owner, name, value)
    elif isinstance(owner, Staged | tuple) or found is UNBOUND:
        raise AttributeError(_missing(owner, name) if found is UNBOUND else "can't set attribute")
    else:
        raise _unwritable(owner, name)


def _unwritable(owner: Any, name: str) -> TranslationError:
    return TranslationError(
        f"`{name}` of a {python_type(owner).__name__} cannot be assigned in compiled code",
        "assign it before or after the call",
    )


def store_own_attribute(owner: Any, name: str, value: Any) -> None:
    """Write to the object's own storage, past any descriptor or `__setattr__`."""
    trace = current_trace()
    if isinstance(owner, type):
        understood = is_user_class(owner)
    else:
        others = FunctionType | BaseException | threading.local
        understood = has_plain_attributes(owner) or isinstance(owner, others)
    if not understood:
        raise _unwritable(owner, name)
    if places.is_its_own_dict(owner):
        trace.change(owner)
        places.set_entry(owner, name, value)
        return
    trace.require_changeable(owner)
    if isinstance(owner, FunctionType):
        trace.new(owner)
    if cell := trace.captures.columns.cell(owner, name):
        picked_objects.store_in_column(*cell, value)
    else:
        trace.write(_own_place(owner, name), value)


def delete_attribute(owner: Any, name: str) -> None:
    if method := user_method(owner, "__delattr__"):
        method(name)
        return
    delete_generic_attribute(owner, name)


def delete_generic_attribute(owner: Any, name: str) -> None:
    """Trace `object.__delattr__`."""
    found = class_attribute(type(owner), name)[1]
    if method := user_method(found, "__delete__"):
        method(owner)
    elif type(found) is property:
        if found.fdel is None:
            raise AttributeError(
                f"property {name!r} of {type(owner).__name__!r} object has no deleter"
            )
        _call(_library_attribute(found, "fdel"), owner)
    elif is_plain_object(owner):
        bound(own_value(owner, name), AttributeError, _missing(owner, name))
        store_own_attribute(owner, name, UNBOUND)
    else:
        raise _unwritable(owner, name)
