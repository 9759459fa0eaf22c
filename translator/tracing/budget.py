"""The budget of work for all the attempts at tracing one call.

Work is counted, never timed, so that a call which compiles on one machine compiles on all. The
costs are proportional to measured tracing times, at some 50,000 units a second.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple

from tostatic.runtime.base.errors import TraceSignal


class Work(NamedTuple):
    """A kind of work, and what one piece of it costs."""

    name: str
    cost: int


OP = Work("op", 10)
PATH = Work("path through a branch or loop on the data", 20)
STEP = Work("branch or iteration run as Python", 1)
CALL = Work("call, or iteration that may be undone", 1)
OPERATION = Work("subscript, or operator on text or a container", 1)
MERGE = Work("value merged after a branch or loop", 1)
GUARD = Work("guard", 2)
CONVERSION = Work("byte of bytecode converted", 2)


class Limits(NamedTuple):
    work: int
    """The units of work for all attempts together."""
    ops: int = 50_000
    """The ops of one attempt, with those that it discards."""
    steps: int = 500_000
    """The branches and iterations that one attempt runs as plain Python."""


DEFAULT = Limits(work=2_000_000)
FOR_SPEED = Limits(work=100_000)
"""The limits under `full_graph=False`, where Python can run whatever is past them."""
INTERVAL = 500
"""The units of work between two calls of `Budget.check`."""


class OverBudget(TraceSignal):
    """Abandons the call: no other strategy may be tried, since nothing is left to pay for it."""


class Budget:
    """The work that has been spent on one call, and its limits."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or DEFAULT
        self.spent = 0
        self.spent_on = collections.Counter[Work]()
        self.check: Callable[[], None] = lambda: None
        """A callback that inspects the current attempt, and may refuse it."""
        self._next_check = INTERVAL
        self._converted: set[CodeType] = set()

    def spend(self, work: Work, count: int = 1) -> None:
        units = work.cost * count
        self.spent += units
        self.spent_on[work] += units
        if self.spent > self.limits.work:
            raise OverBudget
        # Other work is done in the middle of updates, which a refusal must not interrupt.
        if self.spent >= self._next_check and work in (OP, STEP, CALL):
            self._next_check = self.spent + INTERVAL
            self.check()

    def spend_on_converting(self, code: CodeType) -> None:
        """Charge for converting a function once, whether or not its conversion is cached."""
        if code not in self._converted:
            self._converted.add(code)
            self.spend(CONVERSION, len(code.co_code))
