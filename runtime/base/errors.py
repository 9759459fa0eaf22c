"""`TranslationError`, source locations, and tracebacks that end at the user's line."""

from __future__ import annotations

import builtins
import functools
import linecache
import logging
import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType, FunctionType, TracebackType
from typing import Any, NamedTuple, NoReturn

# NumPy and these standard modules call back into us on behalf of the user's line.
_INTERMEDIARIES = frozenset(
    {"tostatic", "numpy", "scipy", "cupy", "contextlib", "functools", "collections", "copy"}
    | {"_collections_abc", "dataclasses", "enum", "importlib", "_frozen_importlib"}
)
# When our own code raises one of these, it is a bug, and a report of it needs our frames.
_SIGNS_OF_A_BUG = (AssertionError, AttributeError, KeyError, NameError, NotImplementedError)


class Location(NamedTuple):
    """A line of source code, printed as a traceback entry."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{heading}\n    {text}" if text else heading


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_user_frame(frame: FrameType) -> bool:
    """Whether the frame runs the user's code, and not ours or a library's that calls us back."""
    return _package_of(frame) not in _INTERMEDIARIES


def _has_source(file: str) -> bool:
    # Python 3.13 keeps the text of `python -c` under the name that `exec` gives to any code.
    return not file.startswith("<") or (file != "<string>" and file in linecache.cache)


def user_location() -> Location | None:
    """The innermost line of the user's code on the call stack, past code that has no source."""
    frame: FrameType | None = sys._getframe(1)
    innermost = None
    while frame is not None:
        if is_user_frame(frame):
            location = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
            if _has_source(location.file):
                return location
            innermost = innermost or location
        frame = frame.f_back
    return innermost


def is_installed(file: str) -> bool:
    """Whether a source file belongs to an installed package."""
    return bool(re.search(r"[/\\](site|dist)-packages[/\\]", file))


def _own_caller() -> Location | None:
    """The user's line that called into an installed library, since only that can be changed."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        location = Location(frame.f_code.co_filename, line, frame.f_code.co_name)
        if is_user_frame(frame) and not is_installed(location.file):
            return location
    return None


class TranslationError(Exception):
    """The function cannot be compiled so that it behaves as the plain function does."""

    __module__ = "tostatic"

    def __init__(self, cause: str, fix: str = "", location: Location | None = None) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix
        self.location = location or user_location()
        self._caller = _own_caller() if self.location and is_installed(self.location.file) else None
        self._way_out = ""  # advice that depends on the mode, added as the error leaves a call

    def __str__(self) -> str:
        lines = [self.cause]
        if self.location is not None:
            lines += [f"{self._caller}"] * bool(self._caller) + [str(self.location)]
        if self.fix:
            lines.append(f"  Fix: {self.fix}")
        if self._way_out:
            lines.append(f"  Or: {self._way_out}")
        return "\n".join(lines)


class TraceSignal(BaseException):
    """Unwinds the tracer to a construct that can retry with another strategy.

    It is no `Exception`, so that a handler in traced code does not swallow it.
    """


def hide_own_frames(error: BaseException) -> None:
    """Removes tostatic's frames from a traceback, which then looks like the plain function's.

    Call it in an `except` clause, then a bare `raise`, which adds no frame of its own.
    """
    if isinstance(error, TranslationError):
        error.__class__ = TranslationError  # its subclasses steer the tracer, and are internal
        if error.__suppress_context__:
            error.__context__ = None  # it holds the whole trace, which Dask would try to pickle
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    if not entries or logging.getLogger("tostatic").isEnabledFor(logging.DEBUG):
        return
    if isinstance(error, _SIGNS_OF_A_BUG) and _package_of(entries[-1].tb_frame) == "tostatic":
        return
    kept: TracebackType | None = None
    innermost = True
    for entry in reversed(entries):
        frame = entry.tb_frame
        innermost = innermost and _package_of(frame) != "tostatic"
        # NumPy's frames are kept only where NumPy itself raised.
        if innermost or is_user_frame(frame):
            kept = TracebackType(kept, frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept


def called_from(location: Location | None, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the user's line as its caller in tracebacks, warnings and log records."""
    if location is None:
        return function
    return functools.partial(at_line(location, _call), function)


def raise_at(location: Location | None, error: BaseException) -> NoReturn:
    """Raises `error` with a traceback that ends at the user's line."""
    if location is not None:
        at_line(location, _raise)(error)
    raise error


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _raise(error: BaseException) -> None:
    raise error


def at_line(location: Location, function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of `function` whose frames report `location`, since tracebacks show only frames."""
    code = function.__code__
    # Location table entries of kind 13, "no columns", each for one instruction on the first line.
    table = bytes([0x80 | 13 << 3, 0]) * (len(code.co_code) // 2)
    file, line, name = location
    moved = code.replace(co_filename=file, co_name=name, co_firstlineno=line, co_linetable=table)
    # C code that imports a module looks for the built-ins in its caller's globals.
    return FunctionType(moved, {"__builtins__": builtins})
