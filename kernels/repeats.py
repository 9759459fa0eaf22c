"""Shortens the list of steps that `explain` prints, by folding the runs of steps that repeat."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .wording import counted

_KERNEL_NUMBER = re.compile(r"(?<=^kernel )\d+|(?<=^not fused with kernel )\d+")
_SIZES = re.compile(r"\[.*\]|, \d+ reductions?")
_LONGEST_PERIOD, _FEWEST_FOLDED = 100, 3
_MOST_LINES = 120
"""The longest listing in which steps count as alike only if their sizes are equal."""


class Step(NamedTuple):
    """The text of one statement: a heading, then its source lines or its nested steps."""

    lines: list[str]
    note: str = ""
    """A last line that relates it to other steps, and may differ between repeats."""


def folded(steps: Sequence[Step]) -> list[str]:
    """The lines of the steps, with one line in place of each run that repeats the run before."""
    steps = [*_with_counts(steps)]
    keys = [without_numbers(step.lines) for step in steps]
    lines = [*_fold(steps, keys, "on other arrays")]
    if len(lines) <= _MOST_LINES:
        return lines
    keys = [[_SIZES.sub("", line) for line in key] for key in keys]
    return [*_fold(steps, keys, "on arrays of these or other sizes")]


def without_numbers(lines: Sequence[str]) -> list[str]:
    """The lines without the numbers of kernels, which differ between steps that are alike."""
    return [_KERNEL_NUMBER.sub("", line.lstrip()) for line in lines]


def _with_counts(steps: Sequence[Step]) -> Iterator[Step]:
    """Merges neighbours that have the same text, such as the three projections of attention."""
    for step, group in itertools.groupby(steps):
        count, (heading, *details) = len([*group]), step.lines
        if count > 1 and not heading.endswith(":"):
            yield Step([f"{heading} ({count} times)", *details])
        else:
            yield from [step] * count


def _fold(steps: Sequence[Step], keys: Sequence[object], manner: str) -> Iterator[str]:
    start = 0
    while start < len(steps):
        period, repeated = _repetition(keys, start)
        for step in steps[start : start + period]:
            yield from step.lines
            yield from [f"  {step.note}"] * bool(step.note)
        if repeated >= period:
            these = "the step above runs" if period == 1 else f"the {period} steps above run"
            yield f"... {these} {counted(repeated // period, 'more time')}, {manner}"
        elif repeated:
            yield f"... the first {repeated} of the {period} steps above run again, {manner}"
        start += period + repeated


def _repetition(keys: Sequence[object], start: int) -> tuple[int, int]:
    """The length of the run at `start` that is best folded, and how many keys after it repeat it.

    Most of one repeat is enough, since the end of a last layer fuses with the code after it.
    """
    candidates = []
    for period in range(1, min(_LONGEST_PERIOD + 1, len(keys) - start)):
        end = start + period
        while end < len(keys) and keys[end] == keys[end - period]:
            end += 1
        repeated = end - start - period
        if repeated >= period:
            repeated -= repeated % period
        if repeated >= _FEWEST_FOLDED and 4 * repeated >= 3 * period:
            candidates.append((period, repeated))
    # The first run is printed in full, so a long one counts against what it folds.
    return max(candidates, key=lambda each: 2 * each[1] - each[0], default=(1, 0))
