"""Says why a function was compiled again: what changed, from what to what."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tostatic.translator.tracing.guards import value_at
from tostatic.translator.tracing.markers import UNBOUND

from .compiled_call import CompiledCall, RefusedCall


def describe_change(
    entries: Sequence[CompiledCall | RefusedCall], args: Any, kwargs: Any
) -> str | None:
    """How a call differs from the closest of these entries, or None if it fails no guard.

    The closest is the one whose guards hold longest. The latest call may differ in other ways, for
    which there was a Program already.
    """
    failures = [(entry.check(args, kwargs), entry) for entry in entries]
    failures = [each for each in failures if type(each[0]) is int]
    if not failures:
        return None
    position, entry = max(failures, key=lambda each: each[0])
    guard = entry.guards[position]
    if guard.subject is None or guard.aspect is None:
        return f"it is no longer true that {guard}"
    path, value = guard.subject.shown, value_at(guard.subject, entry.check, args, kwargs)
    name = path if path.startswith(("the ", "a ")) else f"`{path}`"
    if value is UNBOUND:
        return f"{name} was deleted"
    old, new = guard.expected, guard.aspect.describe(value)
    if old == "missing":
        return f"{name} was set to {new}"
    return f"{name} changed" if old == new else f"{name} changed from {old} to {new}"
