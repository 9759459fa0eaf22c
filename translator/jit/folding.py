"""Shortens the long lists of `explain()`, by folding what repeats."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence

from tostatic.translator.tracing.guards import Guard

_MOST_LINES = 20
_POSITION = re.compile(r"(?<=\[)\d+(?=\])|(?<=\.)\d+(?=\.)")
"""A position in a path, as in `layers[0].weight` or `blocks.0.weight`."""


def folded_guards(guards: Iterable[Guard]) -> list[str]:
    """The guards on values, with one line for those that differ only in a position in a list.

    Of too many lines, those with the shortest paths are kept: a flag matters more than a weight.
    """
    groups = collections.defaultdict(list)
    others = 0
    for guard in dict.fromkeys(guards):
        if _is_internal(guard):
            others += 1
        else:
            groups[_POSITION.sub("*", _path(guard)), guard.aspect, guard.expected].append(guard)
    by_depth = sorted(groups, key=lambda key: key[0].count(".") + key[0].count("["))
    kept = {*by_depth[:_MOST_LINES]}
    lines = [_line(key[0], alike) for key, alike in groups.items() if key in kept]
    deeper = sum(len(groups[key]) for key in by_depth[_MOST_LINES:])
    return [
        *lines,
        *[f"{deeper} more, on other values"] * bool(deeper),
        *[f"{others} more, on types, layouts, functions and private attributes"] * bool(others),
    ]


def _path(guard: Guard) -> str:
    return guard.subject.shown if guard.subject else ""


def _line(pattern: str, alike: Sequence[Guard]) -> str:
    first = alike[0]
    if first.subject is None or len(alike) == 1:
        return str(first)
    return f"{first._replace(subject=first.subject._replace(path=pattern))} ({len(alike)} times)"


def _is_internal(guard: Guard) -> bool:
    """Whether a guard is structural, or on a private attribute or on tostatic's own globals."""
    path = _path(guard)
    return guard.is_structural or path.startswith("tostatic.") or "._" in path


def without_repeats(lines: Iterable[str]) -> list[str]:
    """Each distinct line once, with the number of times that it occurs."""
    counts = collections.Counter(lines)
    distinct = [f"{x} ({count} times)" if count > 1 else x for x, count in counts.items()]
    left = len(distinct) - _MOST_LINES
    return [*distinct[:_MOST_LINES], f"and {left} more like these"] if left > 1 else distinct
