"""The caller's objects in the calls that this thread is running, for host ops and results."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple


class Call(NamedTuple):
    objects: tuple[Any, ...]
    """What the guards found."""
    made: dict[object, Any]
    """What host ops have made so far."""


class _Stack(threading.local):
    def __init__(self) -> None:
        # A Program that is handed out runs with no call of a compiled function around it.
        self.calls = [Call((), {})]


stack = _Stack()


def current() -> Call:
    return stack.calls[-1]


def keep(value: Any) -> int:
    """Hold on to a Python object until the call ends. The Program carries the ticket instead."""
    held = current().made.setdefault(keep, [])
    held.append(value)
    return len(held) - 1


def made_once(key: object, make: Callable[[Any], Any], values: Any) -> Any:
    made = current().made
    if key not in made:
        made[key] = make(values)
    return made[key]


def kept(ticket: Any) -> Any:
    return current().made[keep][int(ticket)]
