"""Instrumentation for a profile: calls of `support/timers.h` around each step of a schedule.

    repeat:                         count(1); switch to 1
        kernel(u, new)        ->    repeat:
        swap u, new                     count(2, bytes); switch to 2
                                        kernel(u, new)
                                        switch to 1
                                        swap u, new
                                    switch to 0

The calling thread's time always goes to exactly one site, so recursion needs no stack. Deferred
kernels and the steps of a `ParallelWhile` run interleaved on several threads. Each of them adds up
its threads' time, which gives its share of the time of its *pool*: the batch, or the loop.

A loop whose steps are all too brief to time is one step. A counted loop inside it is timed apart,
but only on the runs where its count makes it long.

This is the last pass, since the others would take the calls for dead code.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tostatic.kernels import ir
from tostatic.kernels.analysis import defined_in, footprint, results_of
from tostatic.kernels.builder import INT64, Body, compare, compute, let
from tostatic.kernels.index import Index, Symbol, at_least, product, symbols_in
from tostatic.kernels.profiling import PROGRAM, Sites, Step, bytes_moved
from tostatic.kernels.transforms import map_branches

_BRIEF_WORK = 1000
"""A kernel or a product with no more work than this takes less time than reading the clock."""
_BRIEF_ITEMS = 4
"""The same for a library call, by the size of its arrays."""
_LONG_LOOP_WORK = 25_000
"""A scalar loop with more work than this takes far longer than reading the clock twice."""
_LEAVES = (ir.KernelFunction, ir.MatrixProduct, ir.Sort, ir.Nonzero, ir.LibraryCall, ir.HostCall)


@dataclass
class _Place:
    """The context of a list of statements."""

    site: int
    """The site that their time goes to, unless they are steps."""
    known: set[Symbol]
    """The locals that are in scope."""
    counted: set[tuple[int, ...]]
    """The kernels that have been counted on the way here. A pass may have split one in several."""
    is_shared: bool = False
    """Whether several threads run them. Then `site` is their pool."""

    def nested(self) -> _Place:
        return replace(self, known={*self.known}, counted={*self.counted})


class TimerInsertion:
    """The pass, for a schedule and its functions. Their first input is the timers' address."""

    def __init__(self, sites: Sites, main: ir.Schedule) -> None:
        self.pools: dict[int, list[int]] = {}
        """The sites that share the time of each pool."""
        self._sites, self._main, self._functions = sites, main, main.functions
        self._timed_functions: set[int] = set()
        """The functions that have a step worth timing, or call one that has."""
        while more := {
            number
            for number, function in enumerate(self._functions)
            if number not in self._timed_functions and not self._is_brief(function.body)
        }:
            self._timed_functions |= more

    def __call__(self, schedule: ir.Schedule) -> ir.Schedule:
        self._timers = ir.Local("timers", INT64)
        known: set[Symbol] = {x for x in schedule.inputs if isinstance(x, ir.Local)}
        body, site = Body(), PROGRAM
        if schedule in self._functions:
            number = self._functions.index(schedule)
            if number not in self._timed_functions:
                return self._with_body(schedule, self._untimed(schedule.body))
            site = self._sites.add(
                Step("scalar code", f"of function {number}", self._callers(number))
            )
            self._call(body, "count", site, 0)
        self._call(body, "switch", site, 0)
        deferred = [x for x in ir.walk(schedule.body) if getattr(x, "deferral", None)]
        self._batch = self._sites.add(self._sites.step_over("batch", deferred))
        body += self._block(schedule.body, _Place(site, known, set()))
        return self._with_body(schedule, body)

    def _callers(self, function: int) -> tuple[tuple[str, int], ...]:
        """The source lines that call a function."""
        statements = (x for each in (self._main, *self._functions) for x in ir.walk(each.body))
        calls = (x for x in statements if isinstance(x, ir.FunctionCall) and x.function == function)
        return tuple(sorted({line for call in calls for line in call.lines}))

    def _with_body(self, schedule: ir.Schedule, body: Body) -> ir.Schedule:
        return replace(schedule, inputs=[self._timers, *schedule.inputs], body=body)

    def _is_brief(self, statements: Sequence[ir.Statement]) -> bool:
        """Whether timing each step would mostly measure the clock."""
        return all(map(self._is_brief_alone, ir.walk(statements)))

    def _is_brief_alone(self, statement: ir.Statement) -> bool:
        match statement:
            case ir.KernelFunction():
                return at_least(_BRIEF_WORK, statement.work) and not statement.deferral
            case ir.MatrixProduct(_, _, _, batch, rows, inner, columns):
                return at_least(_BRIEF_WORK, product((*batch, rows, inner, columns)))
            case ir.FunctionCall(function):
                return function not in self._timed_functions
            case ir.HostCall():
                return statement.raises
            case ir.LibraryCall() | ir.Sort() | ir.Nonzero():
                sizes = (product(buffer.shape) for buffer in footprint(statement).buffers)
                return all(at_least(_BRIEF_ITEMS, size) for size in sizes)
        return not isinstance(statement, ir.Flush)

    def _block(self, statements: Sequence[ir.Statement], place: _Place) -> Body:
        body = Body()
        for statement in statements:
            self._statement(body, statement, place)
            place.known.update(results_of(statement))
        return body

    def _statement(self, body: Body, statement: ir.Statement, place: _Place) -> None:
        match statement:
            case ir.If(condition, then, otherwise):
                first, second = place.nested(), place.nested()
                sides = self._block(then, first), self._block(otherwise, second)
                body.append(ir.If(condition, *sides))
                place.counted |= first.counted & second.counted
            case ir.While() if not self._is_brief(statement.body):
                self._loop(body, statement, place)
            case ir.While():
                self._brief_loop(body, statement, place)
            case ir.FunctionCall(function) if function in self._timed_functions:
                body += self._untimed([statement])
                self._call(body, "switch", place.site, 0)
            case ir.FunctionCall(function):
                called = [statement, *self._functions[function].body]
                step = self._sites.step_over(f"function {function}", called, "timed as a whole")
                self._step(body, statement, step, 0, place)
            case ir.Flush():
                self._in_site(body, [statement], self._batch, place)
            case ir.KernelFunction():
                self._kernel(body, statement, place)
            case _ if isinstance(statement, _LEAVES) and not getattr(statement, "raises", False):
                size = bytes_moved(statement, place.known)
                self._step(body, statement, self._sites.step_of(statement), size, place)
            case _:
                body.append(statement)

    def _loop(self, body: Body, loop: ir.While, place: _Place) -> None:
        inner = place.nested()
        inner.known.add(loop.counter)
        if place.is_shared:
            body.append(replace(loop, body=self._block(loop.body, inner)))
            return
        inner.is_shared = isinstance(loop, ir.ParallelWhile)
        step = Step("scalar code", "of a loop", loop.lines)
        if inner.is_shared:
            step = self._sites.step_over("loop", [loop], "shared among threads")
        inner.site = self._sites.add(step)
        self._call(body, "count", inner.site, 0)
        timed = replace(loop, body=self._block(loop.body, inner))
        self._in_site(body, [timed], inner.site, place, is_event=inner.is_shared)

    def _brief_loop(self, body: Body, loop: ir.While, place: _Place) -> None:
        """Times a loop whose steps are each too brief to time."""
        if place.is_shared:
            step = self._sites.step_over("loop", [loop], "timed as a whole")
            self._step(body, loop, step, 0, place)
            return
        site = self._counted(body, self._step_of_brief_loop(loop), 0)
        timed = replace(loop, body=self._with_long_loops(self._untimed(loop.body), site))
        self._in_site(body, [timed], site, place)

    def _step_of_brief_loop(self, loop: ir.While) -> Step:
        is_whole = not any(map(_may_be_long, ir.walk(loop.body)))
        detail = "timed as a whole" if is_whole else "timed without its long inner loops"
        return self._sites.step_over("loop", [loop], detail)

    def _with_long_loops(self, statements: Sequence[ir.Statement], outer: Index) -> Body:
        """The statements, whose time goes to the site `outer` except while a long loop runs."""
        body = Body()
        for each in statements:
            if isinstance(each, ir.If):
                body.append(map_branches(each, lambda side: self._with_long_loops(side, outer)))
            elif not isinstance(each, ir.While) or isinstance(each, ir.ParallelWhile):
                body.append(each)
            elif _may_be_long(each):
                self._if_long(body, each, outer)
            else:
                body.append(replace(each, body=self._with_long_loops(each.body, outer)))
        return body

    def _if_long(self, body: Body, loop: ir.While, outer: Index) -> None:
        """Runs the loop in a site of its own if its work is large, and otherwise in `outer`."""
        own = self._sites.add(self._step_of_brief_loop(loop))
        work = let(body, ir.IndexValue(_work_of(loop, defined_in([loop]))))
        is_long = let(body, compare("greater", work, _LONG_LOOP_WORK))
        choices = (let(body, ir.IndexValue(x)) for x in (own, outer))
        site = compute("{0} ? {1} : {2}", INT64, is_long, *choices, into=body)
        entering, leaving = Body(), Body()
        self._call(entering, "count", own, 0)
        self._call(entering, "switch", own, 1)
        self._call(leaving, "switch", outer, 1)
        timed = replace(loop, body=self._with_long_loops(loop.body, site))
        body += ir.If(is_long, entering), timed, ir.If(is_long, leaving)

    def _kernel(self, body: Body, kernel: ir.KernelFunction, place: _Place) -> None:
        step = self._sites.step_of(kernel)
        size: Index | None = 0
        if step.kernels in place.counted:
            size = None
        elif len(step.kernels) == 1:
            size = bytes_moved(self._sites.kernels[step.kernels[0]], place.known)
        if step.kernels:
            place.counted.add(step.kernels)
        if not kernel.deferral:
            self._step(body, kernel, step, size, place)
            return
        site, part = self._counted(body, step, size), Body()
        self._in_pool(part, kernel.body, site, self._batch)
        timed = replace(kernel, body=part, scalars=[*kernel.scalars, self._timers])
        self._in_site(body, [timed], self._batch, place)

    def _step(
        self, body: Body, statement: ir.Statement, step: Step, size: Index | None, place: _Place
    ) -> None:
        site = self._counted(body, step, size)
        if place.is_shared:
            self._in_pool(body, self._untimed([statement]), site, place.site)
        else:
            self._in_site(body, self._untimed([statement]), site, place)

    def _counted(self, body: Body, step: Step, size: Index | None) -> int:
        """A new site for the step. Unless `size` is None, a run of so many bytes is counted."""
        site = self._sites.add(step)
        if size is not None:
            self._call(body, "count", site, size)
        return site

    def _in_site(
        self, body: Body, statements: Body, site: int, place: _Place, is_event: bool = True
    ) -> None:
        self._call(body, "switch", site, 0)
        body += statements
        self._call(body, "switch", place.site, int(is_event))

    def _in_pool(self, body: Body, statements: Body, site: int, pool: int) -> None:
        self.pools.setdefault(pool, []).append(site)
        start = let(body, ir.Apply(ir.ScalarFunction("timer_now", (), INT64, "timer_now()"), ()))
        body += statements
        self._call(body, "add_since", site, start)

    def _call(self, body: Body, action: str, site: Index, argument: Index) -> None:
        """Appends a call of the function `timer_<action>` of `support/timers.h`."""
        name = f"timer_{action}"
        function = ir.ScalarFunction(name, (INT64,) * 3, INT64, f"{name}({{0}}, {{1}}, {{2}})")
        operands = self._timers, *(let(body, ir.IndexValue(x)) for x in (site, argument))
        let(body, ir.Apply(function, operands))

    def _untimed(self, statements: Sequence[ir.Statement]) -> Body:
        """The statements, which only pass the timers on to the functions that they call."""
        body = Body()
        for each in statements:
            if isinstance(each, ir.If):
                each = map_branches(each, self._untimed)
            elif isinstance(each, ir.While):
                each = replace(each, body=self._untimed(each.body))
            elif isinstance(each, ir.FunctionCall):
                written = tuple(position + 1 for position in each.written)
                each = replace(each, arguments=[self._timers, *each.arguments], written=written)
            body.append(each)
        return body


def _may_be_long(statement: ir.Statement) -> bool:
    """Whether this is a loop whose count may show, before it starts, that it is worth timing."""
    if type(statement) is not ir.While or statement.count is None or statement.proceed is not None:
        return False
    return not at_least(_LONG_LOOP_WORK, _work_of(statement, defined_in([statement])))


def _work_of(loop: ir.While, unknown: Collection[Symbol]) -> Index:
    """An estimate of a loop's work. A loop whose count is not known beforehand counts once."""
    assert loop.polling is not None
    inner = sum(_work_of(x, unknown) for x in loop.body if isinstance(x, ir.While))
    count = 1 if loop.count is None or loop.proceed is not None else loop.count
    return (count if symbols_in([count]).isdisjoint(unknown) else 1) * (loop.polling.work + inner)
