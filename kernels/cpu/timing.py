"""Compiles a schedule with timers, and reads what they measured."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tostatic.kernels.ir import Schedule
from tostatic.kernels.pass_manager import Pass, run_passes
from tostatic.kernels.profiling import MOST_EVENTS, PROGRAM, Event, Sites, Timings, Total

from .loader import Source, load
from .passes.timers import TimerInsertion
from .pipeline import optimize
from .source import c_source

# The layout of `Timers` in support/timers.h, in int64 items.
_SITE, _SINCE, _NEXT_EVENT, _EVENTS_END, _HEADER = range(5)
_SITE_ITEMS, _EVENT_ITEMS = 4, 3


class TimedFunction:
    """The CPU's `TimedRunner`. The schedule's kernels have been numbered by `sites`."""

    def __init__(
        self, schedule: Schedule, handlers: Sequence[Callable[..., Any]], sites: Sites
    ) -> None:
        optimized = optimize(schedule)
        insertion = TimerInsertion(sites, optimized)
        passes = [Pass("insert_timers", insertion)]
        functions = [run_passes(function, passes) for function in optimized.functions]
        timed = replace(run_passes(optimized, passes), functions=functions)
        text = f'#include "timers.h"\n{c_source(timed)}'
        self._run = load(Source.of(schedule, text), handlers)
        self._steps, self._pools = sites.steps, insertion.pools
        self._reset()

    def _reset(self) -> None:
        # The system gives memory only to the pages that events are written to.
        self._events = np.empty((MOST_EVENTS, _EVENT_ITEMS), np.int64)
        self._timers = np.zeros(_HEADER + _SITE_ITEMS * len(self._steps), np.int64)
        start = self._events.ctypes.data
        self._timers[[_NEXT_EVENT, _EVENTS_END]] = start, start + self._events.nbytes
        self._address = self._timers.ctypes.data

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        self._timers[_SITE] = PROGRAM  # the last run may have raised in the middle of a step
        return self._run(self._address, *inputs)

    def take_timings(self) -> Timings:
        sites = self._timers[_HEADER:].reshape(-1, _SITE_ITEMS).tolist()
        totals = [Total(*site[:3]) for site in sites]
        # A pool's time is divided in proportion to the time that threads spent in its members.
        for pool, members in self._pools.items():
            if on_threads := sum(sites[member][3] for member in members):
                for member in members:
                    totals[member].nanoseconds = sites[pool][0] * sites[member][3] // on_threads
                totals[pool] = Total()
        count = (self._timers[_NEXT_EVENT] - self._events.ctypes.data) // self._events[0].nbytes
        offset = time.perf_counter_ns() - time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        if "CLOCK_MONOTONIC" in time.get_clock_info("perf_counter").implementation:
            offset = 0  # exactly, so that the events nest in Python's spans
        events = [
            Event(start + offset, end + offset, self._steps[site])
            for site, start, end in self._events[:count].tolist()
        ]
        self._reset()
        return Timings([*zip(self._steps, totals, strict=True)][PROGRAM + 1 :], events)
