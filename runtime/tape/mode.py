"""Whether operations on Tensors are recorded, for each thread."""

from __future__ import annotations

import threading


class _Mode(threading.local):
    recording = True

    def __init__(self) -> None:
        self.outer: list[bool] = []


mode = _Mode()


def enter(recording: bool) -> None:
    mode.outer.append(mode.recording)
    mode.recording = recording


def leave() -> None:
    mode.recording = mode.outer.pop()
