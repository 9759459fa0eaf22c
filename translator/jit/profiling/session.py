"""Runs one call with every Program's runner replaced by one that has timers.

An ordinary call never asks whether it is being profiled. So a session swaps the runners of all the
cached Programs, and of those that are compiled meanwhile, and puts them back at its end.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tostatic.kernels import progress
from tostatic.kernels.profiling import Step, TimedRunner
from tostatic.runtime.backends.selection import Runner
from tostatic.translator.jit import compiled_call
from tostatic.translator.jit.cache import function_caches
from tostatic.translator.jit.compiled_call import CompiledCall

from .python_lines import CALL, LineTracer
from .recorder import Recorder
from .report import COMPILING, Profile

_one_at_a_time = threading.Lock()


def profile_call(name: str, call: Callable[[], Any], may_run_python: bool) -> Profile:
    """Runs `call` once. With `may_run_python`, the statements that stay Python are timed too."""
    if not _one_at_a_time.acquire(blocking=False):
        raise RuntimeError("another call is being profiled, and only one can be at a time")
    try:
        recorder = Recorder()
        result = _Session(recorder, may_run_python).run(call)
    finally:
        _one_at_a_time.release()
    return Profile(name, result, recorder)


class _Session:
    """The state of one profiled call. Only the thread that made it is timed."""

    def __init__(self, recorder: Recorder, traces_lines: bool) -> None:
        self._recorder = recorder
        self._thread: int | None = threading.get_ident()
        """The thread whose Programs are timed, or None while a span has no steps within it."""
        self._ordinary: dict[CompiledCall, Runner] = {}
        self._timed: dict[TimedRunner, Step] = {}
        self._steps: dict[CompiledCall, Step] = {}
        self._outer_tracer = sys.gettrace()
        self._tracer = LineTracer(recorder) if traces_lines else self._outer_tracer

    def run(self, call: Callable[[], Any]) -> Any:
        with contextlib.ExitStack() as stack:
            stack.callback(self._finish)
            compiled_call.watchers.append(self._adopt)
            stack.callback(compiled_call.watchers.remove, self._adopt)
            for cache in function_caches():
                for entry in cache.programs():
                    self._adopt(entry)
            stack.enter_context(progress.watched(functools.partial(self._opaque, COMPILING)))
            span = self._recorder.begin(CALL)
            try:
                sys.settrace(self._tracer)
                return call()
            finally:
                sys.settrace(self._outer_tracer)
                self._recorder.end(span)

    def _adopt(self, entry: CompiledCall) -> None:
        """Replaces an entry's runner with one that reports to this session."""
        self._ordinary[entry] = ordinary = entry.runner
        entry.runner = functools.partial(self._run_program, entry, ordinary)

    def _finish(self) -> None:
        self._thread = None
        for entry, runner in [*self._ordinary.items()]:
            entry.runner = runner
        for timed, step in self._timed.items():
            self._recorder.add_timings(timed.take_timings(), step)

    @contextlib.contextmanager
    def _opaque(self, step: Step) -> Iterator[None]:
        """A span in which no Python line and no further Program is timed."""
        thread = self._thread
        if thread is None:
            yield
            return
        self._thread = None
        sys.settrace(self._outer_tracer)
        span = self._recorder.begin(step)
        try:
            yield
        finally:
            self._recorder.end(span)
            sys.settrace(self._tracer)
            self._thread = thread

    def _run_program(self, entry: CompiledCall, ordinary: Runner, *inputs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return ordinary(*inputs)
        if entry not in self._steps:
            self._prepare(entry)
        with self._opaque(self._steps[entry]):
            return (entry.timed_runner or ordinary)(*inputs)

    def _prepare(self, entry: CompiledCall) -> None:
        """Compiles an entry's timed runner, and names the step for the time outside its kernels."""
        lines = self._recorder.open_spans[-1].step.lines
        if timed := entry.timed_runner:
            self._timed[timed] = step = Step(
                "scalar code", "and allocation", lines, title="Program"
            )
        else:
            step = Step("Program", "on the `reference` back end", lines)
        self._steps[entry] = step
