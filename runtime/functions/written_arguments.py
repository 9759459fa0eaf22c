"""Detection of the arguments that a NumPy call writes to."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_AUGMENTED = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()
_WRITE_TO_FIRST = frozenset(
    [
        operator.setitem,
        *(getattr(operator, f"i{name}") for name in _AUGMENTED),
        *(np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis),
    ]
)
_WRITING_METHODS = frozenset("fill sort partition put setfield resize byteswap".split())


class Member:
    """Calls a method of its first argument, or reads an attribute, whatever kind of array it is."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.is_method = callable(getattr(np.ndarray, name))

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = getattr(array, self.__name__)
        return found(*args, **kwargs) if self.is_method else found


member = functools.cache(Member)


@functools.lru_cache(maxsize=1024)
def _written_position(function: Callable[..., Any]) -> int | None:
    if isinstance(function, Member):
        if function.__name__ in _WRITING_METHODS:
            return 0
        function = getattr(np.ndarray, function.__name__)
    owner = getattr(function, "__self__", None)
    if function in _WRITE_TO_FIRST or (isinstance(owner, np.ufunc) and function.__name__ == "at"):
        return 0
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    if "out" not in parameters or parameters["out"].kind is inspect.Parameter.KEYWORD_ONLY:
        return None
    return [*parameters].index("out")


def written_by(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Return the arguments that a call writes to: its `out`, or the target of a write in place."""
    position = _written_position(function)
    if position is not None and position < len(args) and args[position] is not None:
        return (args[position],)
    if function is np.nan_to_num and not kwargs.get("copy", args[1] if args[1:] else True):
        return (*args[:1],)
    if not kwargs:
        return ()
    if position == 0 and not args:
        return tuple(kwargs[name] for name in ("a", "arr", "dst") if name in kwargs)
    out = kwargs.get("out")
    return () if out is None else out if isinstance(out, tuple) else (out,)


def holds_floats(target: Any) -> bool:
    return hasattr(target, "dtype") and target.dtype.kind in "fc"
