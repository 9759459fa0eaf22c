"""Watches the calls of the user's functions, and decides which recursions are not inlined.

Every call is inlined at first, which keeps sizes constant and lets kernels fuse. A recursion that
goes on under branches on the data, or that has made many ops, asks for the trace to start again
with that function staged as a function of the Program.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import Function, Variable
from tostatic.runtime.staging.values import Staged
from tostatic.translator.syntax import is_converted

from .functions import StagedFunction
from .kinds import BY_VALUE
from .strategy import Hint, Request, Retry
from .trace import Trace

_MOST_GUARDED_LEVELS = 2
"""The levels of a recursion under branches or loops on the data at which inlining stops."""
_TOO_LARGE = ((8, 500), (500, 1), (20_000, 0))
"""Pairs of a number of calls and of ops. A recursion that reaches both is no longer inlined.

One that makes no op computes a constant, which is worth more tracing.
"""
_MOST_INLINED_FOR_GPU = 2_000
"""The most ops of a recursion that is inlined for a GPU, where each call waits for the host."""


@dataclass
class _Recursion:
    """The inlined calls of one function that are in progress, one inside the other."""

    first_op: int
    depths: list[int]
    """The nesting of staged branches and loops at the start of each call."""
    calls: int = 0


class CallStack:
    """The calls of converted functions that one trace is in."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.is_for_gpu = False
        """Whether the Program is for the `cuda` back end, even if its arrays are NumPy's."""
        self.functions: list[FunctionType] = []
        self.tail_recursive: set[CodeType] = set()
        """The functions whose only calls of themselves are tail calls, which become loops."""
        self.deepest: dict[CodeType, int] = {}
        """The most calls of each function that have been in progress at once."""
        self.refused: CodeType | None = None
        """The innermost function that was being staged when tracing was last refused."""
        self._cached_at = 0
        """The calls that were in progress when the innermost cached function was called."""
        self._inlined: dict[Hashable, _Recursion] = {}
        self._staged: dict[FunctionType, StagedFunction] = {}

    def call(
        self, function: FunctionType, converted: FunctionType, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Trace a call of `function`, whose converted version is given."""
        code = function.__code__
        self.functions.append(function)
        try:
            summaries = self.trace.summaries
            if not is_converted(code):
                summaries.note_call(converted)
            if code in self.trace.strategy.recursions.staged:
                summaries.abandon()
                return self._call_staged(function, converted, args, kwargs)
            key = (function, *map(id, filter(self._is_structure, (*args, *kwargs.values()))))
            recursion = self._enter(key, code)
            try:
                if recursion.calls > 1:
                    summaries.abandon()  # its calls must be counted, so that it is staged in time
                elif len(self.functions) > 1:
                    return summaries.call(converted, args, kwargs)
                return converted(*args, **kwargs)
            finally:
                recursion.depths.pop()
                if not recursion.depths:
                    del self._inlined[key]
        finally:
            self.functions.pop()

    @contextlib.contextmanager
    def through_cache(self) -> Iterator[None]:
        """A context for tracing a cached function's body, which the Program runs with no cache."""
        outer, self._cached_at = self._cached_at, len(self.functions)
        try:
            yield
        finally:
            self._cached_at = outer

    def may_stage_recursion(self) -> bool:
        """Whether a recursion is in progress that will become a function if it goes on."""
        repeated = (x for x in self.functions if self.functions.count(x) > 1)
        return any(self._may_stage(function.__code__) for function in repeated)

    def prefer_looping(self, test: Variable) -> None:
        """Start again with tail calls as loops, if the caller's NumPy scalars decide `test`.

        A recursion on Python ints stays inlined, since in a loop they could not pass 64 bits.
        """
        trace = self.trace
        is_tail = any(x.__code__ in self.tail_recursive for x in self.functions[-1:])
        if is_tail and not trace.strategy.loops_tails:
            if not trace.inputs.numpy_scalars.isdisjoint(trace.evaluator.sources(test)):
                raise Retry(Request.LOOP_TAIL_CALLS)

    def runaway(self) -> CodeType | None:
        """The deepest recursion that may have run the trace into a limit, and can be staged."""
        recursions = self.trace.strategy.recursions
        tried = recursions.staged | recursions.inlined
        deep = (x for x, levels in self.deepest.items() if levels > _MOST_GUARDED_LEVELS)
        return max((x for x in deep if x not in tried), key=self.deepest.__getitem__, default=None)

    def _is_structure(self, argument: Any) -> bool:
        """Whether an argument is one of the caller's objects, such as a node of a tree.

        A recursion over those ends while tracing, so its calls are not counted together.
        """
        is_data = isinstance(argument, (Staged, int, float, complex, *BY_VALUE))
        return not is_data and self.trace.captures.find(argument) is not None

    def _enter(self, key: Hashable, code: CodeType) -> _Recursion:
        """Count an inlined call, or ask for the function to be staged if it has gone too far."""
        trace = self.trace
        recursion = self._inlined.setdefault(key, _Recursion(trace.builder.appended, []))
        recursion.calls += 1
        is_guarded = len({*recursion.depths, trace.depth}) > _MOST_GUARDED_LEVELS
        made = trace.builder.appended - recursion.first_op
        is_large = any(recursion.calls >= calls and made >= ops for calls, ops in _TOO_LARGE)
        if (is_guarded or is_large) and self._is_on_gpu():
            is_guarded, is_large = False, is_large and made >= _MOST_INLINED_FOR_GPU
        if (is_guarded or is_large) and self._may_stage(code):
            raise Retry(Request.STAGE_RECURSION, code)
        recursion.depths.append(trace.depth)
        self.deepest[code] = max(len(recursion.depths), self.deepest.get(code, 0))
        return recursion

    def _may_stage(self, code: CodeType) -> bool:
        """Whether to stage a function before inlining it has failed, which serves more uses."""
        trace = self.trace
        return not (
            code in self.tail_recursive
            or code in trace.strategy.recursions.inlined
            or trace.exporting
            or trace.strategy.unroll
            or self._obstacle()
        )

    def _is_on_gpu(self) -> bool:
        return self.is_for_gpu or self.trace.inputs.devices.in_use

    def _obstacle(self, function: Function | None = None) -> str | None:
        """Why the recursion cannot be a function of the Program, as the end of a sentence.

        `function` is its body, once that has been traced.
        """
        devices = self.trace.inputs.devices
        if self._is_on_gpu() and function is not None and function.written:
            return "on a GPU, where it writes to an array"
        if devices.in_use and not devices.allow_function(function):
            return "on a GPU, where it meets arrays or Python calls on the host"
        return "where gradients are taken" if self.trace.tape.is_live else None

    def _require_no_obstacle(self, staged: StagedFunction) -> None:
        if obstacle := self._obstacle(staged.function):
            raise staged.refusal(f"it is too deep to be inlined, as it has to be {obstacle}")

    def _call_staged(
        self, function: FunctionType, converted: FunctionType, args: Any, kwargs: Any
    ) -> Any:
        """Stage a call of a recursive function, and on its outermost call the function too."""
        if staged := self._staged.get(function):
            if self._cached_at >= staged.frames:
                raise staged.refusal("without its cache it could take far longer")
            staged.is_called_by_another |= staged is not [*self._staged.values()][-1]
            return staged.call_again(args, kwargs, len(self.functions))
        staged = self._staged[function] = StagedFunction(self.trace, converted, len(self.functions))
        inlined, self._inlined = self._inlined, {}
        self.refused = None
        self.trace.hints.add(Hint.ROLLED_COUNTED_LOOP)  # inlined, its ints might be constants
        try:
            self._require_no_obstacle(staged)
            result = staged.call_first(args, kwargs)
            self._require_no_obstacle(staged)
        except TranslationError:
            self.refused = self.refused or function.__code__
            raise
        finally:
            self._inlined = inlined
            del self._staged[function]
        return result
