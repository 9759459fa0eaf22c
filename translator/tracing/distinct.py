"""Drops repeated objects from a list, under one guard in place of one for each pair."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from tostatic.runtime.staging.context import active_context

from .trace import Trace

T = TypeVar("T")


def first_of_each(named: Sequence[tuple[str, T]]) -> list[tuple[str, T]]:
    """The named objects, with each only under its first name."""
    first: dict[int, tuple[str, T]] = {}
    for name, thing in named:
        first.setdefault(id(thing), (name, thing))
    kept, trace = [*first.values()], active_context()
    if isinstance(trace, Trace):
        trace.new(kept)
        found = filter(None, (trace.captures.find(thing) for _, thing in kept))
        sources = [each.source for each in found]
        trace.guards.require_distinct(sources, "the Layers share no more than they did")
    return kept
