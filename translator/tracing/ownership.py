"""Tells the user's code, which is translated, from libraries, which are known by a table."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from types import FunctionType
from typing import Any

_ARRAY_LIBRARIES = frozenset({"numpy", "scipy", "cupy", "cupyx", "tostatic"})
_STANDARD_FOLDER = os.path.realpath(sysconfig.get_path("stdlib"))
_TRANSLATED = ("tostatic.nn.", "tostatic.optimizer.", "tostatic._autograd.")
"""These are written as a user would write them, and traced as such."""


def is_library_module(name: Any) -> bool:
    if f"{name}.".startswith(_TRANSLATED):
        return False
    top = str(name).partition(".")[0]
    if top in _ARRAY_LIBRARIES:
        return True
    if top not in sys.stdlib_module_names:
        return False
    # A user's `random.py` or `test.py` may shadow a standard module.
    return _is_standard(getattr(sys.modules.get(top), "__file__", None))


@functools.cache
def _is_standard(file: str | None) -> bool:
    return file is None or os.path.realpath(file).startswith(_STANDARD_FOLDER)


def is_user_function(function: Any) -> bool:
    """`functools.wraps` copies `__module__`, so the globals decide."""
    return isinstance(function, FunctionType) and not is_library_module(
        function.__globals__.get("__name__")
    )


def is_traced_mixin(function: Any) -> bool:
    """Methods that the abstract containers write in terms of the user's own."""
    return isinstance(function, FunctionType) and function.__globals__.get("__name__") in (
        "collections.abc",
        "_collections_abc",
    )


def is_user_class(cls: type) -> bool:
    is_python_class = "__module__" in vars(cls) and not cls.__flags__ & _IMMUTABLE_TYPE
    # `make_dataclass` and `type(...)` may stamp a class with the module that called them.
    return is_python_class and (
        not is_library_module(cls.__module__)
        or cls.__module__ in ("types", "builtins", "abc")
        and getattr(sys.modules[cls.__module__], cls.__name__, None) is not cls
    )


_IMMUTABLE_TYPE = 1 << 8


def name_of(thing: Any) -> str:
    """A short name for messages."""
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    if not isinstance(name, str):
        return f"a {type(thing).__qualname__} object"
    module = getattr(thing, "__module__", None)
    return f"{module}.{name}" if module not in (None, "builtins", "__main__") else name
