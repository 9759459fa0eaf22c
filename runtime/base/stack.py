"""Raises Python's recursion limit while the compiler walks deeply nested code."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

FRAMES_FOR_A_PROGRAM = 4_000
"""The frames that a walk over the most deeply nested Program may take."""

_lock = threading.Lock()
_added = 0


@contextlib.contextmanager
def deeper_stack(frames: int) -> Iterator[None]:
    """A context, or a decorator, in which Python's recursion limit is higher by `frames`."""
    _add(frames)
    try:
        yield
    finally:
        _add(-frames)


def recursion_limit() -> int:
    """The recursion limit that the user's code runs under, without what `deeper_stack` added."""
    with _lock:
        return sys.getrecursionlimit() - _added


def _add(frames: int) -> None:
    # The limit is shared by all threads, whose contexts may end in any order.
    global _added
    with _lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)
        _added += frames
