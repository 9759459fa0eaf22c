"""Refusals, and the source locations that they and every op carry."""

from __future__ import annotations

import linecache
import sys
from types import FrameType
from typing import NamedTuple

# NumPy and these standard modules call back into us on behalf of the user's line.
_INTERMEDIARIES = frozenset({"tostatic", "numpy", "scipy", "contextlib", "functools"})


class Location(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{heading}\n    {text}" if text else heading


def is_user_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _INTERMEDIARIES


def user_location() -> Location | None:
    """The innermost line of the user's code on the call stack, past code that has no source."""
    frame: FrameType | None = sys._getframe(1)
    innermost = None
    while frame is not None:
        if is_user_frame(frame):
            location = Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
            if not location.file.startswith("<") or location.file in linecache.cache:
                return location
            innermost = innermost or location
        frame = frame.f_back
    return innermost


class TranslationError(Exception):
    """The function cannot be compiled so that it behaves as the plain function does."""

    def __init__(self, cause: str, fix: str = "", location: Location | None = None) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix
        self.location = location or user_location()

    def __str__(self) -> str:
        lines = [self.cause]
        if self.location is not None:
            lines.append(str(self.location))
        if self.fix:
            lines.append(f"  Fix: {self.fix}")
        return "\n".join(lines)


class TraceSignal(BaseException):
    """Unwinds a trace to the construct that can try again another way.

    It is no `Exception`, so that a handler in traced code does not swallow it.
    """
