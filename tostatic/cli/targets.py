"""Parsing of the command line's targets, which name functions, and its argument specs."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from tostatic.translator.jit.inspection import SizedSpec
from tostatic.translator.jit.static_function import StaticFunction
from tostatic.translator.operators.calls import Transparent

from .messages import CommandError, UsageError


class Target(NamedTuple):
    """A function or method named on the command line."""

    name: str
    function: Any
    owner: type | None = None
    """The class, for a method that needs an instance."""

    @property
    def input_spec(self) -> Sequence[Any]:
        """The specs that the function's decorator declares."""
        return getattr(self.function, "_input_spec", ())

    @property
    def backend(self) -> str | None:
        """The back end that the function's decorator names."""
        return getattr(self.function, "_backend", None)

    @property
    def full_graph(self) -> bool:
        """Whether the function has to compile whole."""
        return getattr(self.function, "_full_graph", True)

    @property
    def fast_math(self) -> bool:
        """Whether the function's decorator asks for fast math."""
        return getattr(self.function, "_fast_math", False)

    def plain(self) -> Any:
        """The function without `to_static`, and bound to a new instance if it needs one."""
        function = self._bound()
        return function.__wrapped__ if isinstance(function, Transparent) else function

    def _bound(self) -> Any:
        if self.owner is None:
            return self.function
        try:
            return self.function.__get__(self.owner(), self.owner)
        except Exception as error:
            raise CommandError(
                f"{self.name} needs an instance, and {self.owner.__name__}() failed: {error}\n"
                "Make one in the file, and name its method as file.py:instance.method"
            ) from error


def parse_spec(text: str) -> Any:
    """Parse `float32[?,3]` or `float32[?=500,3]` as an InputSpec, and other text as a literal."""
    array = re.fullmatch(r"\s*([a-z]\w*)\[(.*)\]\s*", text)
    try:
        if array is None:
            return ast.literal_eval(text.strip())
        sizes = [size.strip() for size in array[2].split(",")] if array[2].strip() else []
        numbers = [None if x in ("?", "None") else int(re.sub(r"^\?\s*=", "", x)) for x in sizes]
        shape = [None if x[0] == "?" else n for x, n in zip(sizes, numbers, strict=True)]
        return SizedSpec(shape, array[1], numbers)
    except (SyntaxError, TypeError, ValueError):
        raise UsageError(
            f"cannot read the spec {text!r}: write an array as float32[?,3], "
            "or give a Python literal such as 0.5 or \"'mean'\""
        ) from None


def find_target(text: str) -> Target:
    """The function that TARGET names, for a command that takes only one."""
    targets = find_targets(text)
    if len(targets) > 1:
        names = ", ".join(target.name for target in targets)
        raise UsageError(f"name one function, as in {text}:{targets[0].name}. There are {names}")
    return targets[0]


def find_targets(text: str) -> list[Target]:
    """The function that TARGET names, or all the decorated ones of a bare file or module."""
    place, _, name = text.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        place, name = text.removesuffix(":"), ""
    module = _load(place)
    if name:
        return [_named(module, name, place)]
    found = _decorated(module, module, "")
    if not found:
        raise CommandError(
            f"nothing in {place} is decorated with to_static: name one as {place}:NAME"
        )
    return found


def _load(place: str) -> ModuleType:
    is_file = place.endswith(".py") or os.sep in place
    if is_file and not Path(place).is_file():
        raise CommandError(f"there is no file {place}")
    sys.path.insert(0, str(Path(place).resolve().parent) if is_file else os.getcwd())
    try:
        # What the file prints as it loads is no part of the command's output.
        with contextlib.redirect_stdout(sys.stderr):
            return (
                _import_file(Path(place).resolve()) if is_file else importlib.import_module(place)
            )
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if f.name == "<module>"]
        where = f' (File "{frames[-1].filename}", line {frames[-1].lineno})' if frames else ""
        raise CommandError(
            f"cannot load {place}: {type(error).__name__}: {error}{where}"
        ) from error


def _import_file(path: Path) -> ModuleType:
    name = path.stem if path.stem not in (*sys.modules, *sys.stdlib_module_names) else "_target"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _named(module: ModuleType, name: str, place: str) -> Target:
    owner: Any = None
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise CommandError(f"{place} has no {name}")
        owner, found = found, getattr(found, part)
    if not callable(found) or isinstance(found, type):
        raise CommandError(f"{name} in {place} is not a function or a method")
    stored = inspect.getattr_static(owner, part, None)
    needs_instance = isinstance(owner, type) and not isinstance(stored, staticmethod | classmethod)
    return Target(name, found, owner if needs_instance else None)


def _decorated(module: ModuleType, holder: Any, prefix: str) -> list[Target]:
    """The decorated functions that `module` defines in `holder`, which is itself or a class."""
    found = []
    for name, value in vars(holder).items():
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if not isinstance(value, StaticFunction | type) or value.__module__ != module.__name__:
            continue
        if isinstance(value, StaticFunction):
            found.append(_named(module, prefix + name, module.__name__))
        elif value.__qualname__ == prefix + name:
            found += _decorated(module, value, f"{prefix}{name}.")
    return found
