"""Raises the exception of a failed check, the same way on every back end."""

from __future__ import annotations

from types import FunctionType
from typing import Any, NoReturn

from tostatic.runtime.ir.program import Operation


def raise_failure(check: Operation, *details: Any) -> NoReturn:
    """The traceback ends at the user's line, as that of the plain function would."""
    error = check.attributes["error"].build(*details)
    if check.location is None:
        raise error
    file, line, function = check.location
    # A frame is the only thing that a traceback can show. This one has no column positions.
    code = _raise.__code__.replace(
        co_filename=file, co_name=function, co_firstlineno=line, co_linetable=_ONE_LINE
    )
    FunctionType(code, {})(error)
    raise AssertionError("unreachable")


def _raise(error: BaseException) -> None:
    raise error


# Location table entries of kind 13, "no columns", each for one instruction on the first line.
_ONE_LINE = bytes([0x80 | 13 << 3, 0]) * (len(_raise.__code__.co_code) // 2)
