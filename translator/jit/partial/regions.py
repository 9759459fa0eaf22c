"""A region: a run of statements that is compiled as a function, with its own guards and cache."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels import progress
from tostatic.runtime.base.errors import TranslationError
from tostatic.translator.driver import FUNCTION, Call
from tostatic.translator.jit.cache import FunctionCache
from tostatic.translator.jit.compiled_call import Backends, Refusal
from tostatic.translator.jit.recompiles import describe_change
from tostatic.translator.syntax.splitting.body import FunctionBody, Statement
from tostatic.translator.syntax.splitting.outlining import MISSING, Outlined
from tostatic.translator.syntax.splitting.skeleton import Jump
from tostatic.translator.tracing.markers import UNBOUND
from tostatic.translator.tracing.places import cell_value
from tostatic.translator.tracing.trace import Trace

from . import profit
from .aliasing import require_same_aliasing
from .attempts import Allowance, Rejection, trace_for_speed
from .building import compile_or_reject, require_native
from .restarts import Restart, RestartableCall, is_limit

MOST_SETBACKS = 6
"""After so many recompilations and restarts, a region goes back to Python."""
_TOLERATED_LOSS = 1_000_000
"""How much a region may have cost, beyond what it saved, before it goes back to Python."""
TOO_SMALL = Refusal("it does too little work to gain from compiling")
_COSTLY_GUARDS = Refusal("its inputs cost more to check than compiling it saves")


class _RegionCall(RestartableCall):
    """A Program of a region, which can tell what a run of it saves."""

    def __init__(self, trace: Trace, result: Any) -> None:
        self._scanned = [trace.captures.position_of(source) for source in trace.captures.scanned]
        require_same_aliasing(trace, result)
        super().__init__(trace, result)
        self.has_buffers = trace.captures.has_buffers

    def scanned_items(self, objects: Sequence[Any]) -> int:
        """How many items of the caller's containers the guards look at."""
        return sum(len(objects[position]) for position in self._scanned)

    def cost(self, objects: Sequence[Any]) -> float:
        return profit.entry_cost(len(self.guards), self.scanned_items(objects))


class Region:
    """The compiled form of consecutive `statements` of one block.

    `positions` says where each variable is among the cells of a frame of the skeleton.
    """

    def __init__(
        self,
        body: FunctionBody,
        statements: Sequence[Statement],
        positions: dict[str, int],
        backends: Backends,
        allowance: Allowance,
        is_hot: bool,
    ) -> None:
        self.statements = statements
        self.cache = FunctionCache()
        self._body, self._positions, self._backends = body, positions, backends
        self._allowance, self._is_hot = allowance, is_hot
        self._unbound: frozenset[str] = frozenset()
        self._outlined: _Layout | None = None
        self._runs, self._next_review, self._iterations = 0, 1, 0.0
        self._balance = 0.0
        """The estimated time that its runs have saved so far, less what they have cost."""
        self._setbacks = 0
        """The number of times that it was compiled again, or had to restart as Python."""
        self._has_failed = False
        self._first_scanned_items = 0
        self.cache.history.buffers_appends = True
        # The counters of the loops around it are bound to vary, so they are inputs from the start.
        outermost = statements[0]
        while outermost.parent is not None:
            outermost = outermost.parent
            self.cache.history.varied.update(outermost.counters)

    def run(self, cells: Sequence[CellType], namespace: dict[str, Any]) -> tuple[int, Any] | None:
        """Runs on a frame's variables, and returns the `Jump` and the value of a `return`.

        None means that Python must run the statements this time, and `Rejection` from now on.
        """
        if _float_errors_raise():
            return None
        layout = self._outlined or self._outline(cells)
        try:
            args = (*[cells[position].cell_contents for position in layout.parameters], MISSING)
            for position in layout.passed:
                _ = cells[position].cell_contents
        except ValueError:
            layout = self._outline(cells)
            values = (cell_value(cells[position]) for position in layout.parameters)
            args = (*[MISSING if value is UNBOUND else value for value in values], MISSING)
        function = layout.outlined.instantiate(namespace, tuple([cells[x] for x in layout.shared]))
        kwargs = {FUNCTION: function}
        entry, found = self.cache.look_up(args, kwargs) or self._build(Call(function, args, kwargs))
        if self._runs >= self._next_review:
            self._review(entry, found)
        try:
            jump, value, iterations, *results = entry.run(*found)
        except Restart as restart:
            if not self._runs:
                raise Rejection(restart.refusal) from None
            self._note_setback(restart.refusal)
            return None
        except (TranslationError, OverflowError) as error:
            if is_limit(error):  # too late for this call, but not for the next
                self._has_failed, self._next_review = True, 0
            raise
        self._runs += 1
        self._iterations += iterations
        if jump > Jump.RETURN:
            return Jump.RETURN, self._with_passed(layout.outlined.returns[jump], value, cells)
        if jump != Jump.RETURN:
            for position, result in zip(layout.results, results, strict=True):
                if result is not MISSING:
                    cells[position].cell_contents = result
            for position in layout.discarded:
                del cells[position].cell_contents
        return jump, value

    def _with_passed(
        self, names: str | tuple[str | None, ...], value: Any, cells: Sequence[CellType]
    ) -> Any:
        """The value of a `return`, with the variables that the region left out of it."""
        if isinstance(names, str):
            return cells[self._positions[names]].cell_contents
        return tuple(
            part if name is None else cells[self._positions[name]].cell_contents
            for name, part in zip(names, value, strict=True)
        )

    def _outline(self, cells: Sequence[CellType]) -> _Layout:
        """The region's function, made again if a parameter has no value for the first time."""
        with self.cache.lock:
            layout = self._outlined
            empty = {
                name for name, at in self._positions.items() if cell_value(cells[at]) is UNBOUND
            }
            if layout is None or not empty & layout.outlined.inputs <= self._unbound:
                try:
                    with progress.activity(lambda: "outlining a region"):
                        outlined = Outlined(self._body, self.statements, self._unbound | empty)
                except TranslationError as error:
                    raise Rejection(
                        Refusal(error.cause, error.location and error.location.line)
                    ) from None
                except RecursionError:
                    raise Rejection(Refusal("the stack is too deep to trace it")) from None
                self._unbound |= empty & outlined.inputs
                layout = self._outlined = _Layout.of(outlined, self._positions)
            return layout

    def _build(self, call: Call) -> tuple[_RegionCall, Any]:
        cache = self.cache
        with cache.lock, progress.activity(lambda: "compiling a region"):
            if built_meanwhile := cache.look_up(call.args, call.kwargs):
                return built_meanwhile
            if change := describe_change(cache.entries, call.args, call.kwargs):
                self._note_setback(Refusal(f"it kept recompiling, last because {change}"))
            entry = self._trace(call)
            found = entry.check(tuple(call.args), dict(call.kwargs))
            if type(found) is tuple:
                if cache.entries:
                    self._require_steady_inputs(entry, found)
                    self._require_long_loops(entry, found)
                else:
                    self._first_scanned_items = entry.scanned_items(found[1])
                    self._require_profit(entry, found)
            require_native(entry, self._backends)
            compile_or_reject(entry, found, self._backends)
            cache.misses += 1
            cache.put_first(entry)
            return entry, found

    def _trace(self, call: Call) -> _RegionCall:
        """Traces with the caller's lists buffered, or else with a host op for each `append`."""
        history = self.cache.history
        while True:
            try:
                entry = trace_for_speed(call, _RegionCall, history, self._allowance)
            except Rejection as rejection:
                if rejection.trace is None or not rejection.trace.captures.has_buffers:
                    raise
            else:
                if not (entry.has_buffers and profit.writes_objects_in_a_loop(entry.program)):
                    return entry
            history.buffers_appends = False

    def _require_steady_inputs(self, entry: _RegionCall, found: Any) -> None:
        """Rejects the region if a container that it reads grows. A smaller one may not read it."""
        has_grown = entry.scanned_items(found[1]) > self._first_scanned_items
        has_more_guards = len(entry.guards) > len(self.cache.entries[0].guards)
        if has_grown and has_more_guards and len(self.statements) > 1:
            raise Rejection(Refusal("a container that it reads keeps growing"))

    def _require_long_loops(self, entry: _RegionCall, found: Any) -> None:
        """Rejects the region if its `while` loops have proved too short to pay for a recompile."""
        iterations = self._mean_iterations()
        if iterations is not None and profit.gain(entry.program, found[0], iterations) < entry.cost(
            found[1]
        ):
            raise Rejection(TOO_SMALL)

    def _require_profit(self, entry: _RegionCall, found: Any) -> None:
        """Rejects the region unless its first Program saves well more than entering it costs."""
        gain, cost = profit.gain(entry.program, found[0]), entry.cost(found[1])
        is_occasional = not (self._is_hot or profit.has_loop(entry.program))
        if gain < (profit.LEAST_STRAIGHT_GAIN if is_occasional else 2 * profit.entry_cost(0, 0)):
            raise Rejection(TOO_SMALL)
        if gain < 2 * cost:
            raise Rejection(_COSTLY_GUARDS)

    def _review(self, entry: _RegionCall, found: Any) -> None:
        """Samples the profit after 1, 2, 4... runs. A sample stands for those since the last."""
        if self._has_failed:
            raise Rejection(
                Refusal("a run met a limit of compiled code after it had had an effect")
            )
        gain, cost = (
            profit.gain(entry.program, found[0], self._mean_iterations()),
            entry.cost(found[1]),
        )
        self._balance += (gain - cost) * self._runs / 2
        self._next_review = 2 * self._runs
        if self._balance < -_TOLERATED_LOSS:
            raise Rejection(_COSTLY_GUARDS)

    def _mean_iterations(self) -> float | None:
        """The mean iterations of a `while` loop per run, or None if no such loop has run."""
        loops = self._outlined.outlined.while_loops if self._outlined else 0
        return self._iterations / (self._runs * loops) if self._runs and loops else None

    def _note_setback(self, refusal: Refusal) -> None:
        self._setbacks += 1
        if self._setbacks >= MOST_SETBACKS:
            raise Rejection(refusal)


class _Layout(NamedTuple):
    """A region's function, and the positions of its variables among a frame's cells."""

    outlined: Outlined
    parameters: list[int]
    shared: list[int]
    results: list[int]
    discarded: list[int]
    passed: list[int]

    @staticmethod
    def of(outlined: Outlined, positions: dict[str, int]) -> _Layout:
        groups = (
            outlined.parameters,
            outlined.shared,
            outlined.results,
            outlined.discarded,
            outlined.passed,
        )
        return _Layout(outlined, *([positions[name] for name in names] for names in groups))


def _float_errors_raise() -> bool:
    """Whether NumPy would now raise at a floating-point error, or call back. Kernels cannot."""
    if not {*np.geterr().values()} <= {"warn", "ignore"}:
        return True
    for action, message, category, _, _ in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if message is None or (action == "error" and _may_match_numpys(message)):
                return action == "error"
    return False


@functools.cache
def _may_match_numpys(pattern: re.Pattern[str]) -> bool:
    """Whether a warning filter may be about a message such as "overflow encountered in exp"."""
    starts = ("divide by zero", "overflow", "underflow", "invalid value")
    matches = (pattern.match(f"{start} encountered in divide") for start in starts)
    return "encountered" in pattern.pattern or any(matches)
