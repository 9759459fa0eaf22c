"""Traces a function as it is, because it has no source or is marked `not_to_static`.

Its operators work on staged values natively. What it reads from outside reaches it through
proxies, so that reads are still guarded and calls still go through the table.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from tostatic.runtime.errors import TranslationError
from tostatic.translator.tracing import places, rows
from tostatic.translator.tracing.markers import UNBOUND, HostObject, Variant
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.ownership import is_user_class
from tostatic.translator.tracing.places import MUTABLE_CONTAINERS
from tostatic.translator.tracing.trace import current_trace

from . import generated
from .calls import convert_call
from .members import StandInMethod, load_attribute, store_attribute
from .protocols import adopt, python_type
from .ranges import StagedRange
from .variables import Globals


class _Proxy:
    __slots__ = ("_target",)

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)

    def __getattribute__(self, name: str) -> Any:
        target = _unwrap(self)
        return python_type(target) if name == "__class__" else _wrap(load_attribute(target, name))

    def __setattr__(self, name: str, value: Any) -> None:
        store_attribute(_unwrap(self), name, _unwrap(value))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        callee = convert_call(_unwrap(self))
        return _wrap(callee(*map(_unwrap, args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    def _refuse(self, *args: Any) -> Any:
        raise TranslationError(
            f"a function that is not translated applies an operator to "
            f"a {python_type(_unwrap(self)).__name__}",
            "define the function in a file, without `not_to_static`",
        )

    __getitem__ = __iter__ = __eq__ = __hash__ = __str__ = __format__ = __add__ = __mul__ = _refuse

    def __bool__(self) -> bool:
        from .conditions import python_test

        return python_test(_unwrap(self))


def _wrap(value: Any) -> Any:
    if isinstance(value, Variant):
        value._refuse()
    if isinstance(value, StagedRange):
        return value.concrete("a loop in code that is not translated")
    if isinstance(value, MUTABLE_CONTAINERS):
        _prepare(value, set())
        return value
    if isinstance(value, type):
        # Built-in classes and exceptions are mostly named, as dtypes or in `except`, not called.
        return (
            _Proxy(value)
            if is_user_class(value) and not issubclass(value, BaseException)
            else value
        )
    needs_proxy = isinstance(value, ModuleType | HostObject | StandInMethod) or is_plain_object(
        value
    )
    is_found = current_trace().outside.find(value) is not None and not hasattr(value, "dtype")
    return _Proxy(value) if needs_proxy or is_found or callable(value) else value


def _prepare(container: Any, seen: set[int]) -> None:
    """Native code may change a container unseen, and read whatever it holds."""
    if id(container) in seen:
        return
    seen.add(id(container))
    if isinstance(container, MUTABLE_CONTAINERS):
        current_trace().note_contents(container)
        if isinstance(container, list) and rows.has_rows(container):
            container[:] = rows.expanded(container, "code that is not translated")
    for item in container.values() if isinstance(container, dict) else container:
        if isinstance(item, (tuple, *MUTABLE_CONTAINERS)):
            _prepare(item, seen)
        elif isinstance(_wrap(item), _Proxy):
            raise TranslationError(
                f"a function that is not translated is given a container that holds "
                f"a {python_type(item).__name__}",
                "define the function in a file, without `not_to_static`",
            )


def _unwrap(value: Any) -> Any:
    if type(value) is _Proxy:
        return object.__getattribute__(value, "_target")
    if type(value) is tuple:
        return tuple(map(_unwrap, value))
    if type(value) is list:
        value[:] = map(_unwrap, value)
    return adopt(value)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def trace_as_it_is(function: FunctionType) -> Callable[..., Any]:
    code, outside = function.__code__, current_trace().outside
    read = set()
    for instruction in _instructions(code):
        name, target = instruction.opname, instruction.argval
        writes = name.startswith(("STORE_", "DELETE_"))
        if name == "LOAD_GLOBAL":
            read.add(target)
        elif name == "IMPORT_NAME" or (
            writes and ("GLOBAL" in name or "DEREF" in name and target in code.co_freevars)
        ):
            raise TranslationError(
                f"`{function.__qualname__}` is not translated, "
                f"so it cannot import, or assign `{target}`",
                "define the function in a file, without `not_to_static`",
            )

    def call(*args: Any, **kwargs: Any) -> Any:
        if args and (method := generated.dataclass_method(function, args[0])):
            return method(*args, **kwargs)
        namespace = {"__name__": function.__globals__.get("__name__")}
        for name in sorted(read):
            try:
                namespace[name] = _wrap(Globals(function.__globals__)[name])
            except NameError:
                continue
        contents = map(places.cell_value, outside.cells(function, frozenset()).values())
        cells = tuple(CellType() if each is UNBOUND else CellType(_wrap(each)) for each in contents)
        defaults, keyword_defaults = outside.defaults(function)
        copy = FunctionType(code, namespace, None, defaults and tuple(map(_wrap, defaults)), cells)
        copy.__kwdefaults__ = {k: _wrap(v) for k, v in (keyword_defaults or {}).items()}
        _prepare([each for each in (*args, *kwargs.values()) if isinstance(each, tuple)], set())
        return _unwrap(copy(*map(_wrap, args), **{k: _wrap(v) for k, v in kwargs.items()}))

    return call
