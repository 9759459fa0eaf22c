"""Shortens the long lists of `explain()`, by folding what repeats."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence

from tostatic.translator.tracing.guards import Guard

_MOST_LINES = 40
_POSITION = re.compile(r"(?<=\[)\d+(?=\])|(?<=\.)\d+(?=\.)")
"""A position in a path, as in `layers[0].weight` or `blocks.0.weight`."""


def folded_guards(guards: Iterable[Guard]) -> list[str]:
    """The guards on values, with one line for those that differ only in a position in a list."""
    groups = collections.defaultdict(list)
    others = 0
    for guard in dict.fromkeys(guards):
        if _is_about_code(guard):
            others += 1
        elif guard.subject is None:
            groups[str(guard)].append(guard)
        else:
            pattern = guard.subject._replace(path=_POSITION.sub("*", guard.subject.path))
            groups[str(guard._replace(subject=pattern))].append(guard)
    lines = [
        f"{pattern} ({len(alike)} times)" if len(alike) > 1 else str(alike[0])
        for pattern, alike in groups.items()
    ]
    return _shortened(lines) + [f"{others} more, on types, layouts and functions"] * bool(others)


def _is_about_code(guard: Guard) -> bool:
    """Whether a guard is structural, or on a function's defaults or on tostatic's own globals."""
    path = guard.subject.path if guard.subject else ""
    return guard.is_structural or path.startswith("tostatic.") or "defaults__" in path


def without_repeats(lines: Iterable[str]) -> list[str]:
    """Each distinct line once, with the number of times that it occurs."""
    counts = collections.Counter(lines)
    return _shortened([f"{x} ({count} times)" if count > 1 else x for x, count in counts.items()])


def _shortened(lines: Sequence[str]) -> list[str]:
    left = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {left} more like these"] if left > 1 else [*lines]
