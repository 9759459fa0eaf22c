"""The per-thread stack of running calls, from which host ops and results get real objects."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple


class Call(NamedTuple):
    """The Python objects that one running call of a compiled function can reach."""

    objects: tuple[Any, ...]
    """The caller's objects that the guard function collected."""
    made: dict[object, Any]
    """The objects that host ops have made so far."""


class _Stack(threading.local):
    """The calls that one thread is running, innermost last."""

    def __init__(self) -> None:
        # An exported Program runs with no call of a compiled function around it.
        self.calls = [Call((), {})]


stack = _Stack()


def current() -> Call:
    return stack.calls[-1]


def keep(value: Any) -> int:
    """Keep a Python object until the call ends, and return an index that the Program can carry."""
    stored = current().made.setdefault(keep, [])
    stored.append(value)
    return len(stored) - 1


def made_once(key: object, make: Callable[[Any], Any], values: Any) -> Any:
    """`make(values)`, which is computed only once for each key in the running call."""
    made = current().made
    if key not in made:
        made[key] = make(values)
    return made[key]


def kept(ticket: Any) -> Any:
    """The object for which `keep` returned this index."""
    return current().made[keep][int(ticket)]
