"""Enforces the limits on one attempt at tracing, and finds the loop or recursion that is to blame.

It checks the trace at fixed intervals of work. A loop or a recursion whose pace would take it far
past a limit is refused early.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from tostatic.runtime.base.errors import Location, user_location
from tostatic.translator.syntax import is_converted

from .budget import CONVERSION, GUARD, INTERVAL, MERGE, OP, STEP, Budget
from .call_frames import Recursion, find_recursion
from .trace import LimitError

_EVIDENCE = 0.1
"""The share of a limit that a loop or a recursion must have used before its pace counts."""
_LOOP_MARGIN, _EARLY_LOOP_MARGIN, _RECURSION_MARGIN = 2, 20, 4
"""By what factor a loop or recursion must be forecast to pass a limit, to be refused early.

The margin allows for later iterations that are shorter than the first.
"""
_LEAST_GROWTH = 1.4
"""The factor from each level of a recursion to the next that shows exponential growth."""
_LOOP_FIX = "loop over a `range` or an array, and index arrays rather than Python lists in it"
_RECURSION_FIX = "write the recursion as a loop over an array"
_OTHER_CAUSES = {
    GUARD: ("checking the Python objects that it reads", "pass arrays in place of containers"),
    MERGE: (
        "merging Python values after its branches and loops on the data",
        "use arrays in place of the containers and objects that change with the data",
    ),
    CONVERSION: ("converting the functions that it calls", "compile smaller parts separately"),
}


@dataclass
class Unrolling:
    """A loop that is being traced one iteration at a time."""

    reason: str
    extent: int | None
    """The number of iterations, if it is known and none can end the loop."""
    location: Location | None
    load_before: float
    done: int = 0
    load_after_first: float | None = None
    """The load at the first check after one iteration, which may have set much up."""


class _Suspect(NamedTuple):
    """The construct that most of an attempt's work has gone into."""

    doing: str
    fix: str
    location: Location | None = None
    reason: str = ""
    is_runaway: bool = False


class Watchdog:
    """The observer of one attempt. Its *load* is the largest share used of any limit."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._before = budget.spent_on.copy()
        self._work_left = max(budget.limits.work - budget.spent, 1)
        self._loops: list[Unrolling] = []
        self._lengths: dict[int, tuple[Any, int]] = {}
        self._open_calls: list[tuple[FrameType, float]] = []
        """The calls of a recursion at the last check, and the load when each was first seen."""
        self._call_loads: dict[int, float] = {}
        """The greatest load of a finished call at each depth of that recursion."""
        self._suspect: _Suspect | None = None
        budget.check = self._check

    @property
    def spent(self) -> int:
        """The units of work of this attempt alone."""
        return self._budget.spent - self._before.total()

    @contextlib.contextmanager
    def unrolling(self, reason: str, extent: int | None = None) -> Iterator[Unrolling]:
        """A context for a loop that is not rolled. The caller counts its iterations in `done`."""
        self._loops.append(Unrolling(reason, extent, user_location(), self._load()))
        try:
            yield self._loops[-1]
        finally:
            self._loops.pop()

    def note_length(self, iterator: Any, length: int | None) -> Any:
        """Records how many items a new iterator has, if that is known, and returns the iterator."""
        if length is not None:
            self._lengths[id(iterator)] = iterator, length
        return iterator

    def length_of(self, iterable: Any) -> int | None:
        if type(iterable) in (list, tuple, str, dict, set, frozenset):
            return len(iterable)
        return self._lengths.get(id(iterable), (None, None))[1]

    def activity(self) -> str | None:
        """The construct that the attempt was last seen to work on, for a progress message."""
        suspect = self._suspect
        if suspect is None or suspect.location is None:
            return None
        file, line, _ = suspect.location
        because = f", because {suspect.reason}" if suspect.reason else ""
        return f"{suspect.doing.replace('this', 'the')} at {file}:{line}{because}"

    def refusal(self) -> LimitError:
        """The error for the limit that is nearest, which blames what used it."""
        limits = self._budget.limits
        names = (
            f"{limits.ops:,} ops",
            f"{limits.steps:,} branches and iterations run as Python",
            f"{limits.work:,} units of work",
        )
        share, limit = max(zip(self._shares(), names, strict=True))
        suspect = self._suspect or self._other_suspect()
        takes = "would take far more" if share < 1 else "takes more"
        cause = f"{suspect.doing} {takes} than the limit of {limit}"
        if suspect.reason:
            cause += f"; it is unrolled because {suspect.reason}"
        return LimitError(cause, suspect.fix, suspect.location)

    def too_deep(self, depth: int) -> LimitError:
        """The error for branches that nest too deeply, in the source or in a choice of values."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        if sum(is_converted(frame.f_code) for frame in frames) >= depth // 2:
            cause = f"branches and loops on the data are nested more than {depth} deep"
            return LimitError(cause, "nest fewer of them, or look the cases up in an array")
        return LimitError(
            f"a Python value here, such as text or an object, is one of more than {depth} "
            "different ones, depending on the data",
            "keep numbers or indices into an array in its place, and make it afterwards",
        )

    def _shares(self) -> tuple[float, float, float]:
        """How much this attempt has used of the ops, the steps and the work that it may."""
        limits, now, before = self._budget.limits, self._budget.spent_on, self._before
        return (
            (now[OP] - before[OP]) / OP.cost / limits.ops,
            (now[STEP] - before[STEP]) / STEP.cost / limits.steps,
            self.spent / self._work_left,
        )

    def _load(self) -> float:
        return max(self._shares())

    def _check(self) -> None:
        load = self._load()
        suspects = [x for x in (self._suspect_recursion(load), *self._suspect_loops(load)) if x]
        self._suspect = max(suspects, key=lambda each: each.is_runaway, default=None)
        if load > 1 or (self._suspect and self._suspect.is_runaway):
            raise self.refusal()

    def _suspect_loops(self, load: float) -> Iterator[_Suspect]:
        """The loops that are running away or account for half of the load, innermost first."""
        for loop in reversed(self._loops):
            if loop.done and loop.load_after_first is None:
                loop.load_after_first = load
            used = load - (loop.load_after_first or load)
            margin = _LOOP_MARGIN if loop.done > 2 else _EARLY_LOOP_MARGIN
            is_runaway = used > _EVIDENCE and (loop.extent or 0) > margin * loop.done / used
            if is_runaway or load - loop.load_before > load / 2:
                yield _Suspect(
                    "unrolling this loop", _LOOP_FIX, loop.location, loop.reason, is_runaway
                )

    def _suspect_recursion(self, load: float) -> _Suspect | None:
        stack = [x for x in traceback.walk_stack(sys._getframe()) if is_converted(x[0].f_code)]
        recursion = find_recursion(reversed(stack))
        self._follow_calls(recursion, stack, load)
        if recursion is None:
            return self._suspect if self._open_calls and self._suspect_is_recursion() else None
        used = load - self._open_calls[0][1]
        is_runaway = used > _EVIDENCE and self._is_exponential()
        if not is_runaway and used <= load / 2:
            return None
        doing = f"inlining the recursion of `{recursion.name}`"
        return _Suspect(doing, _RECURSION_FIX, recursion.location, "", is_runaway)

    def _suspect_is_recursion(self) -> bool:
        return self._suspect is not None and self._suspect.fix == _RECURSION_FIX

    def _follow_calls(
        self, recursion: Recursion | None, stack: list[tuple[FrameType, int]], load: float
    ) -> None:
        """Records the loads of the calls that have returned since the last check."""
        running = {frame for frame, _ in stack}
        while self._open_calls and self._open_calls[-1][0] not in running:
            used, depth = load - self._open_calls.pop()[1], len(self._open_calls)
            self._call_loads[depth] = max(used, self._call_loads.get(depth, 0))
        frames = recursion.frames if recursion else []
        if not self._open_calls or frames[:1] not in ([], [self._open_calls[0][0]]):
            self._open_calls, self._call_loads = [], {}
        self._open_calls += [(frame, load) for frame in frames[len(self._open_calls) :]]

    def _is_exponential(self) -> bool:
        """Whether each level costs a multiple of the next, so that the top one is far too much.

        The differences must grow too, which they do not in a recursion that is merely long.
        """
        top = min(self._call_loads, default=0)
        high, middle, low = (self._call_loads.get(top + k, 0.0) for k in range(3))
        if low < 4 * INTERVAL / self._budget.limits.work or middle <= low:
            return False
        growth = min(high / middle, middle / low, (high - middle) / (middle - low))
        return growth > _LEAST_GROWTH and high * growth ** min(top, 64) > _RECURSION_MARGIN

    def _other_suspect(self) -> _Suspect:
        spent = self._budget.spent_on - self._before
        work = max(spent, key=spent.__getitem__, default=None)
        general = "tracing the function", "compile smaller parts of it separately"
        return _Suspect(*(_OTHER_CAUSES[work] if work in _OTHER_CAUSES else general))
