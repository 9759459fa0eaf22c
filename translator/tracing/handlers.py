"""The entries of the handler stack: clean-ups, and `except` clauses that may catch."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from tostatic.runtime.base.trees import flatten

from .paths import Variables
from .places import Attribute, PythonPlace

Kinds = Callable[[], Any]
"""A function that returns the classes of some `except` clauses, in arbitrarily nested tuples."""


@dataclass(eq=False)
class Cleanup:
    """A `finally` block or an `__exit__`. It is traced once more for each place that may raise."""

    run: Callable[[BaseException], Any]
    variables: Variables


@dataclass(eq=False)
class Barrier:
    """`except` clauses that stay plain Python, and so cannot catch an exception of run time."""

    kinds: Kinds


@dataclass(eq=False)
class Catch:
    """The `except` clauses of a staged `try` statement."""

    kinds: Kinds
    handle: Callable[[BaseException], Any]
    variables: Variables
    dead: Collection[str]
    """The variables that the body assigns and that no clause reads, nor anything after one."""
    keeps_error: bool
    """Whether a clause names the exception or raises."""
    start: int
    copies: int = 0
    """How often the clauses have been traced inline, where an exception is raised."""
    written: dict[PythonPlace, None] = field(default_factory=dict)
    """The places made before the statement that it has written, on any path."""
    parcel_types: dict[Any, type] = field(default_factory=dict)
    in_flight: Any = None
    """The `Parcel` of the exception that is propagating to these clauses, or None."""

    @property
    def flight(self) -> Attribute:
        return Attribute(self, "in_flight", self.start)


Handler = Cleanup | Barrier | Catch


def classes_in(kinds: Any) -> list[type]:
    return [kind for kind in flatten(kinds, (tuple,)) if isinstance(kind, type)]
