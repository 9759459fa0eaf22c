"""Guards on the caller's functions, and the sources through which their globals are read.

cloudpickle makes a new copy of a script's function, with new globals, for every task that carries
it. So a function whose globals are no module's is known by equal code, and its globals are read
through it, unless the Program comes to depend on which dict they are.
"""

from __future__ import annotations

import sys
from collections.abc import Container
from types import CodeType, FunctionType
from typing import Any

from .aspects import CODE
from .guards import Guards, Source


def _is_copy(function: FunctionType, code: CodeType, module: Any) -> bool:
    found = function.__code__
    is_equal = found is code or (found == code and found.co_filename == code.co_filename)
    return is_equal and function.__globals__.get("__name__") == module


class FunctionGuards:
    """The guards on the functions that one trace calls, and the source of each one's globals."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._sources: dict[int, tuple[dict[str, Any], Source]] = {}
        self._is_pinned = False

    def require(self, function: FunctionType, source: Source) -> None:
        """Guard that the function at `source` has the same code and globals."""
        guards, namespace = self._guards, function.__globals__
        code, module = guards.constant(function.__code__), namespace.get("__name__")
        if self._is_pinned or getattr(sys.modules.get(str(module)), "__dict__", None) is namespace:
            same_globals = f"{source}.__globals__ is {guards.constant(namespace)}"
            condition = f"{source}.__code__ is {code} and {same_globals}"
            guards.require_same(condition, source, CODE, function)
            return
        arguments = f"{source}, {code}, {guards.constant(module)}"
        guards.require_same(f"{guards.constant(_is_copy)}({arguments})", source, CODE, function)
        own = guards.source(f"{source}.__globals__", str(module))
        _, first = self._sources.setdefault(id(namespace), (namespace, own))
        if first != own:
            guards.require_same(f"{own} is {first}", source, CODE, function)

    def source_of(self, namespace: dict[str, Any]) -> Source:
        """The source through which guards read these globals."""
        if id(namespace) not in self._sources:
            fixed = Source(self._guards.constant(namespace), str(namespace.get("__name__")))
            self._sources[id(namespace)] = namespace, fixed
        return self._sources[id(namespace)][1]

    def note_writes(self, owners: Container[Source]) -> None:
        """Pin the globals if any are written: two dicts in the trace could be one in a call."""
        if any(source in owners for _, source in self._sources.values()):
            self.pin()

    def pin(self) -> None:
        """Guard globals by identity: the Program writes or lists them, or returns a function."""
        self._is_pinned = True
        for namespace, source in self._sources.values():
            if source.local != (fixed := self._guards.constant(namespace)):
                statement = f"{source.shown} has the same globals"
                self._guards.require(f"{source} is {fixed}", statement, is_structural=True)
