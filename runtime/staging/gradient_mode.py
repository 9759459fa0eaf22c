"""The per-thread switch behind `no_grad`, which says whether operations are recorded."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tostatic.runtime.base.errors import Location

F = TypeVar("F", bound=Callable[..., Any])


class _Mode(threading.local):
    recording = True
    conversion: Location | None = None
    """The last line since `backward` at which NumPy took the values of a recorded Tensor."""

    def __init__(self) -> None:
        self.outer: list[bool] = []


mode = _Mode()


class Recording:
    """Switches recording on or off, for a `with` block or for a function that it decorates.

    Traced code enters it while tracing, since the mode only decides which ops are appended.
    `decorate` wraps a function in the mode. The caller supplies it, because the wrapper must be in
    a module that the translator converts.
    """

    def __init__(self, records: bool, decorate: Callable[[Any], Any] | None = None) -> None:
        self._records, self._decorate = records, decorate

    def __enter__(self) -> None:
        mode.outer.append(mode.recording)
        mode.recording = self._records

    def __exit__(self, *error: object) -> None:
        mode.recording = mode.outer.pop()

    def __call__(self, function: F) -> F:
        assert self._decorate is not None
        decorated: F = self._decorate(function)
        return decorated
