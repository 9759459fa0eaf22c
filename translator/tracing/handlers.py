"""What an exception meets on its way out: clean-ups, and the `except` clauses that may catch it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from .places import Attribute, PythonPlace
from .regions import Variables

Kinds = Callable[[], Any]
"""Gives the exception classes of some `except` clauses, in tuples nested to any depth."""


@dataclass(eq=False)
class Cleanup:
    """A `finally` block or an `__exit__`. It is traced once more for each place that may raise."""

    run: Callable[[BaseException], Any]
    variables: Variables


@dataclass(eq=False)
class Barrier:
    """Clauses that stay Python's own, and so cannot catch what is raised at run time."""

    kinds: Kinds


@dataclass(eq=False)
class Catch:
    """The clauses of a `try` statement."""

    kinds: Kinds
    handle: Callable[[BaseException], Any]
    variables: Variables
    dead: Collection[str]
    """The variables that the body assigns and that no clause reads, nor anything after one."""
    keeps_error: bool
    """Whether a clause names the exception or raises."""
    start: int
    copies: int = 0
    """How many times the clauses have been traced where the exception is raised."""
    written: dict[PythonPlace, None] = field(default_factory=dict)
    """The places older than the statement that it has written, on any path."""
    parcel_types: dict[Any, type] = field(default_factory=dict)
    in_flight: Any = None
    """The exception that is on its way here, as a parcel, or None."""

    @property
    def flight(self) -> Attribute:
        return Attribute(self, "in_flight", self.start)


Handler = Cleanup | Barrier | Catch


def classes_in(kinds: Any) -> list[type]:
    if isinstance(kinds, tuple):
        return [each for part in kinds for each in classes_in(part)]
    return [kinds] if isinstance(kinds, type) else []
