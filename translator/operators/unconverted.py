"""Tracing of a function without conversion, because it has no source or is `not_to_static`.

Its operators work on staged values natively. Its globals, closure and arguments reach it through
proxies, so that reads are still guarded and calls still go through the callee table.
"""

from __future__ import annotations

import builtins
import dis
import itertools
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.values import BINARY, COMPARISONS, UNARY, Deferred, Staged
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.syntax.source import nested_code
from tostatic.translator.tracing import places, rows
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.markers import UNBOUND, HostObject, Variant
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.places import MUTABLE_CONTAINERS
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import is_user_class

from . import generated
from .arithmetic import binary, compare, inplace, unary
from .calls import convert_call
from .conditions import python_test
from .exceptions import Context, catching
from .iterables import iterate
from .members import StandInMethod, delete_attribute, load_attribute, store_attribute
from .protocols import adopt, concretely, python_type
from .ranges import StagedRange
from .subscripts import Items
from .variables import Globals

_FIX = "define the function in a file or a notebook cell, without `not_to_static`"


class _Proxy:
    """Wraps an object for unconverted code, and routes every use of it through the operators."""

    __slots__ = ("_target", "_contexts")

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)
        object.__setattr__(self, "_contexts", [])

    def __getattribute__(self, name: str) -> Any:
        target = _unwrap(self)
        return python_type(target) if name == "__class__" else _wrap(load_attribute(target, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        callee = convert_call(_unwrap(self))
        return _wrap(callee(*map(_unwrap, args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    def __iter__(self) -> Iterator[Any]:
        return map(_wrap, iterate(_unwrap(self)))

    def __enter__(self) -> Any:
        context = Context(_unwrap(self))
        object.__getattribute__(self, "_contexts").append(context)
        return _wrap(context.__enter__())

    def __exit__(self, *exception: Any) -> Any:
        return object.__getattribute__(self, "_contexts").pop().__exit__(*exception)


def _forward(name: str, operation: Callable[..., Any]) -> None:
    setattr(_Proxy, f"__{name}__", lambda *operands: _wrap(operation(*map(_unwrap, operands))))


def _needs_value(function: Any) -> Callable[..., Any]:
    return lambda *args: concretely(convert_call(function)(*args), "code that is not translated")


def _forward_operator(name: str) -> None:
    word = name.rstrip("_")
    _forward(word, lambda left, right: binary(name, left, right))
    if name in BINARY:
        _forward(f"r{word}", lambda right, left: binary(name, left, right))
        _forward(f"i{word}", lambda target, operand: inplace(name, target, operand))


for _name in (*BINARY, *COMPARISONS):
    _forward_operator(_name)
for _name in UNARY:
    _forward(_name, lambda operand, name=_name: unary(name, operand))
for _builtin in (format, hash, len, repr, str):
    _forward(_builtin.__name__, _needs_value(_builtin))
_forward("bool", python_test)
_forward("contains", lambda container, item: python_test(compare("in", item, container)))
_forward("getitem", lambda owner, key: Items(owner)[key])
_forward("setitem", lambda owner, key, value: Items(owner).__setitem__(key, value))
_forward("delitem", lambda owner, key: Items(owner).__delitem__(key))
_forward("setattr", store_attribute)
_forward("delattr", delete_attribute)


def _proxy(value: Any) -> Any:
    """Return the proxy of `value`. Each object has only one, so that `is` still works."""
    return current_trace().proxies.setdefault(id(value), _Proxy(value))


def _wrap(value: Any) -> Any:
    if isinstance(value, Variant):
        value._refuse()
    if isinstance(value, StagedRange):
        return value.concrete("a loop in code that is not translated")
    if isinstance(value, tuple) and not is_user_class(type(value)):
        return tuple(map(_wrap, value)) if type(value) is tuple else value
    if isinstance(value, Iterator) and not is_user_class(type(value)):
        return adopt(map(_wrap, iterate(value)))
    if _needs_proxy(value, set()):
        return _proxy(value)
    _prepare(value, set())
    return value


def _needs_proxy(value: Any, seen: set[int]) -> bool:
    if isinstance(value, Staged | Tensor) or id(value) in seen:
        return False
    if isinstance(value, type):
        # Built-in classes and exceptions are mostly named, as dtypes or in `raise`.
        return is_user_class(value) and not issubclass(value, BaseException)
    if isinstance(value, (tuple, *MUTABLE_CONTAINERS)) and not is_user_class(type(value)):
        seen.add(id(value))
        return any(_needs_proxy(item, seen) for item in _items(value))
    if isinstance(value, ModuleType | HostObject | StandInMethod | Deferred | Variant | Facade):
        return True
    is_found = current_trace().captures.find(value) is not None
    return is_found or is_user_class(type(value)) or is_plain_object(value) or callable(value)


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _prepare(container: Any, seen: set[int]) -> None:
    """Journal and expand nested containers, which unconverted code may mutate unseen."""
    if id(container) in seen or not isinstance(container, (tuple, *MUTABLE_CONTAINERS)):
        return
    seen.add(id(container))
    if isinstance(container, MUTABLE_CONTAINERS):
        current_trace().note_contents(container)
        if rows.has_rows(container):
            places.fill(container, rows.expanded([*container], "code that is not translated"))
    for item in _items(container):
        _prepare(item, seen)


def _unwrap(value: Any) -> Any:
    if type(value) is _Proxy:
        return object.__getattribute__(value, "_target")
    if type(value) is str and "<staged " in value:
        raise TranslationError("code that is not translated makes text from the data", _FIX)
    if type(value) is tuple:
        return tuple(map(_unwrap, value))
    if type(value) is list:
        value[:] = map(_unwrap, value)
    elif type(value) is dict:
        value.update({key: _unwrap(item) for key, item in value.items()})
    elif isinstance(value, Iterator) and not is_user_class(type(value)):
        return adopt(map(_unwrap, value))
    return adopt(value)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    return itertools.chain.from_iterable(map(dis.get_instructions, nested_code(code)))


def _obstacle(code: CodeType) -> str | None:
    """Describe something that the code does and no proxy could intercept, or return None."""
    for this, following in itertools.pairwise(_instructions(code)):
        name, target = this.opname, this.argval
        is_outer = "GLOBAL" in name or ("DEREF" in name and target in code.co_freevars)
        if name.startswith(("STORE_", "DELETE_")) and is_outer:
            return f"assign `{target}`"
        if name == "CHECK_EXC_MATCH" or (name, following.opname) == ("PUSH_EXC_INFO", "POP_TOP"):
            return "catch exceptions"
        if name == "LOAD_ATTR" and target == "__class__":
            return "read `__class__`"
    return None


def _globals_read(code: CodeType) -> dict[str, bool]:
    """Map each global that is read to whether it is only called (LOAD_GLOBAL's lowest bit)."""
    names: dict[str, bool] = {}
    for each in _instructions(code):
        if each.opname == "LOAD_GLOBAL":
            names[each.argval] = names.get(each.argval, True) and bool((each.arg or 0) & 1)
    return names


def _has_finally(code: CodeType) -> bool:
    pairs = itertools.pairwise(each.opname for each in _instructions(code))
    return any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in pairs)


def trace_as_it_is(function: FunctionType) -> Callable[..., Any]:
    """Return a callable that traces the function's own bytecode, on proxies."""
    code, captures = function.__code__, current_trace().captures
    obstacle, names = _obstacle(code), _globals_read(code)
    unseen = (BaseException,) if _has_finally(code) else ()

    def import_module(name: str, namespace: Any, *rest: Any) -> Any:
        return _proxy(builtins.__import__(name, function.__globals__, *rest))

    def call(*args: Any, **kwargs: Any) -> Any:
        if args and (method := generated.dataclass_method(function, args[0])):
            return method(*args, **kwargs)
        if obstacle is not None:
            cause = f"`{function.__qualname__}` is not translated, so it cannot {obstacle}"
            raise TranslationError(cause, _FIX)
        namespace = {
            "__name__": function.__globals__.get("__name__"),
            "__builtins__": {"__import__": import_module},
        }
        for name, is_only_called in sorted(names.items()):
            try:
                value = Globals(function.__globals__)[name]
            except NameError:
                continue
            is_builtin_class = isinstance(value, type) and not is_user_class(value)
            namespace[name] = _proxy(value) if is_only_called and is_builtin_class else _wrap(value)
        contents = map(places.cell_value, captures.cells(function, frozenset()).values())
        cells = tuple(CellType() if each is UNBOUND else CellType(_wrap(each)) for each in contents)
        defaults, keyword_defaults = captures.defaults(function)
        copy = FunctionType(code, namespace, None, _wrap(defaults), cells)
        copy.__kwdefaults__ = {k: _wrap(v) for k, v in (keyword_defaults or {}).items()}
        with catching(lambda: unseen):
            return _unwrap(copy(*_wrap(args), **{k: _wrap(v) for k, v in kwargs.items()}))

    return call
