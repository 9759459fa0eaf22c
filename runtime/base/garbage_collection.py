"""Makes Python's garbage collector run less often while a function is being compiled."""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Iterator

_OBJECTS_BETWEEN_PASSES = 50_000

_lock = threading.Lock()
_open = 0
_usual = gc.get_threshold()


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """A context with a higher threshold for collection, for code that makes long-lived objects."""
    # The thresholds are shared by all threads, whose contexts may end in any order.
    global _open, _usual
    with _lock:
        _open += 1
        if _open == 1:
            _usual = gc.get_threshold()
            gc.set_threshold(_usual[0] and max(_usual[0], _OBJECTS_BETWEEN_PASSES), *_usual[1:])
    try:
        yield
    finally:
        with _lock:
            _open -= 1
            if not _open:
                gc.set_threshold(*_usual)
