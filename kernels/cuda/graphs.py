"""Replays runs of launches as CUDA Graphs, where `TOSTATIC_CUDA_GRAPHS=1` asks for it.

A graph is found by the kernels, grids and argument bytes of its launches, addresses included. So a
replay does exactly what those launches would do, whoever owned that memory in the meantime.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .device import Device, Launch

_SHORTEST, _LONGEST = 3, 48
"""In launches. Loop bodies of most small lengths divide the longest run, so their runs repeat."""
_MOST_KEPT = 256

_Queued = tuple[Launch, tuple[int], tuple[int], tuple[np.generic, ...]]


def graphs_are_wanted() -> bool:
    return os.environ.get("TOSTATIC_CUDA_GRAPHS", "") not in ("", "0")


class Graphs:
    """A run is captured when it is seen for the second time, since capturing is slow."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._known: dict[Hashable, Callable[[], object] | None] = {}
        self._lock = threading.Lock()

    def run(self, launches: Sequence[_Queued]) -> None:
        def launch_all() -> None:
            for kernel, *arguments in launches:
                kernel(*arguments)  # type: ignore[arg-type]

        if len(launches) < _SHORTEST:
            launch_all()
            return
        key = tuple(
            (kernel, grid, b"".join(arguments))  # type: ignore[arg-type]
            for kernel, grid, _, arguments in launches
        )
        with self._lock:
            replay = None
            if key in self._known:
                replay = self._known.pop(key) or self._device.capture(launch_all)
            elif len(self._known) == _MOST_KEPT:
                del self._known[next(iter(self._known))]
            self._known[key] = replay
            (replay or launch_all)()


class LaunchQueue:
    """Stands for a `Device` in one run, and holds launches back until it is asked for more."""

    def __init__(self, device: Device, graphs: Graphs) -> None:
        self.multiprocessors = device.multiprocessors
        self._device = device
        self._graphs = graphs
        self._queued: list[_Queued] = []

    def deferred(self, kernels: Sequence[Launch]) -> list[Launch]:
        return [functools.partial(self._add, kernel) for kernel in kernels]

    def _add(self, *launch: Any) -> None:
        self._queued.append(launch)
        if len(self._queued) == _LONGEST:
            self.flush()

    def flush(self) -> None:
        queued, self._queued = self._queued, []
        self._graphs.run(queued)

    def __getattr__(self, name: str) -> Any:
        # Memory is given back only after an allocation or a flush, so none that is queued is lost.
        self.flush()
        return getattr(self._device, name)
