"""The wording of Python's own errors, which changes between its versions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


@functools.lru_cache(maxsize=None, typed=True)
def message_of(function: Callable[..., Any], *operands: complex) -> str:
    """The text of the error that `function` raises for these operands."""
    try:
        function(*operands)
    except (ArithmeticError, ValueError) as error:
        return str(error)
    raise AssertionError(f"{function} accepts {operands}")
