"""Stages stack unwinding: the path from an exception at run time to the code that handles it.

A check under a matching `except` becomes a branch. Its failing path runs the clean-ups in between
and then the clause. Its other path is all the rest of the enclosing scope (a `try` body, a branch
or an iteration), so the branch stays open until that scope ends. From a nested scope the exception
is carried in a variable, and the construct around that scope is followed by a branch on it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tostatic.runtime.base.errors import TraceSignal, TranslationError
from tostatic.runtime.ir.program import Block, Variable
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.structure import Failure, HostFunction

from . import calls_in_progress
from .branches import for_each_option, join
from .handlers import Barrier, Catch, Cleanup, Handler, classes_in
from .markers import UNBOUND, UNDEFINED, Variant
from .merging import Merger, has_tag
from .paths import DEEPEST_NESTING, Diverged, Path, Variables, open_path, run_to_the_end
from .places import Attribute, Cell, Contents, PythonPlace
from .raised import StandIns, is_our_limit
from .reachability import reachable
from .trace import LimitError, Trace

_MOST_COPIES = 4
"""The most inline copies of one `try` statement's clauses. Further exceptions share one more."""


class Abandoned(TraceSignal):
    """A signal that the path ends here, since every run has left for an `except` clause."""


@dataclass
class _Fork:
    """A branch on a check, whose passing path is still being traced."""

    condition: Variable
    merger: Merger
    catch: Catch
    failing: Path
    survivors: set[int]
    """The objects that can be reached after the failing path."""
    passing: Path
    closing: contextlib.ExitStack


@dataclass(eq=False)
class Scope:
    """A `try` body, branch or iteration, at whose end the forks opened in it are closed."""

    variables: Variables
    abandoned: Any
    """The value of the scope on a path that an exception cuts short."""
    block: Block
    forks: list[_Fork] = field(default_factory=list)
    catch: Catch | None = None
    """The clauses of the `try` whose body this scope is, if it is one."""


class Unwinder:
    """The handler stack of one trace, which routes run-time exceptions to `except` clauses."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.handlers: list[Handler] = []
        self.stand_ins = StandIns(trace)
        self._scopes: list[Scope] = []

    @contextlib.contextmanager
    def handling(self, handler: Handler) -> Iterator[None]:
        self.handlers.append(handler)
        try:
            yield
        finally:
            # A suspended generator may leave its `try` after one that was entered later.
            if handler in self.handlers:
                self.handlers.remove(handler)

    def _catches(self) -> list[Catch]:
        return [each for each in self.handlers if isinstance(each, Catch)]

    def may_be_caught(self) -> bool:
        return bool(self._catches())

    def note_write(self, place: PythonPlace) -> None:
        for handler in self.handlers:
            if isinstance(handler, Catch) and place.born < handler.start:
                handler.written[place] = None

    def run(
        self, function: Callable[[], Any], variables: Variables, abandoned: Any = UNDEFINED
    ) -> tuple[Any, bool]:
        """Call `run_to_the_end` in a new `Scope`, and close the forks that it opens."""
        scope = Scope(variables, abandoned, self.trace.builder.block)
        self._scopes.append(scope)
        try:
            try:
                value, raised = run_to_the_end(self.trace, function)
            except Abandoned:
                value, raised = abandoned, False
            while scope.forks:
                value, raised = self._close(scope.forks.pop(), value, raised)
            return value, raised
        finally:
            for fork in reversed(scope.forks):
                fork.closing.close()
            self._scopes.pop()

    def attempt(self, catch: Catch, body: Callable[[], Any], otherwise: Callable[[], Any]) -> None:
        """Trace a `try` statement. If nothing in it may raise at run time, it is plain Python."""
        met: list[tuple[BaseException, bool]] = []

        def whole() -> None:
            scope = self._scopes[-1]
            scope.catch = catch
            is_protected = True
            try:
                with self.handling(catch):
                    try:
                        body()
                    except (TraceSignal, TranslationError, RecursionError):
                        raise
                    except BaseException as error:
                        if not scope.forks:
                            raise
                        self.throw(error)
                        raise
                is_protected = False
                otherwise()
            except (TraceSignal, TranslationError, RecursionError):
                raise
            except BaseException as error:
                if scope.forks:
                    raise
                met.append((error, is_protected))

        if self.run(whole, catch.variables)[1]:
            raise Diverged
        for error, is_protected in met:
            if not is_protected or is_our_limit(error):
                raise error
            catch.handle(self.trace.new(error))
        self.resume()

        def deliver(parcel: Any) -> None:
            if parcel is not None:
                catch.handle(self.stand_ins.unwrap(parcel))

        if isinstance(catch.in_flight, Variant):
            for_each_option(catch.in_flight, deliver, catch.variables)
        else:
            deliver(catch.in_flight)

    def _route(self, kind: type[BaseException]) -> tuple[list[Cleanup], Catch | None]:
        """Find the handlers that an exception of this class passes through."""
        cleanups = []
        for handler in reversed([*self.handlers]):
            if isinstance(handler, Cleanup):
                cleanups.append(handler)
            elif issubclass(kind, tuple(classes_in(handler.kinds()))):
                if isinstance(handler, Barrier):
                    raise TranslationError(
                        f"whether this raises {kind.__name__} depends on the data, and what would "
                        "catch it is a `with`, a built-in, or a `try` that holds a `yield`",
                        "catch it with `try` and `except` in a plain function, or test with `if`",
                    )
                return cleanups, handler
        return cleanups, None

    @contextlib.contextmanager
    def _unwinding(self) -> Iterator[None]:
        saved = [*self.handlers]
        try:
            yield
        finally:
            self.handlers[:] = saved

    def _unwind(self, error: BaseException, catch: Catch | None, is_direct: bool) -> None:
        """Propagate the exception to `catch`, or with None past every handler."""
        saved: dict[Cell, Any] = {}
        try:
            while self.handlers and (handler := self.handlers.pop()) is not catch:
                if isinstance(handler, Cleanup):
                    saved = handler.variables.save() | saved
                    handler.run(error)
        finally:
            self._journal_assignments(saved)
        if catch is None:
            return
        self._forget_dead(catch)
        if is_direct:
            catch.handle(self.trace.new(error))
        else:
            self.trace.write(catch.flight, self.stand_ins.wrap(error, catch))

    def _journal_assignments(self, saved: dict[Cell, Any]) -> None:
        """Journal a clean-up's assignments, which the constructs around it do not know about."""
        for cell, old in saved.items():
            new = cell.get()
            if new is old:
                continue
            cell.set(old)
            for catch in (each for scope in self._scopes if (each := scope.catch) is not None):
                if cell in catch.variables.cells and cell.name in catch.variables.live:
                    self.trace.write(Cell(cell.cell, cell.name, catch.start), new)
                    break

    def _forget_dead(self, catch: Catch) -> None:
        """Mark dead variables undefined, so that they need not merge with other paths."""
        variables = self._scopes[-1].variables
        for cell in variables.cells:
            is_own = cell in catch.variables.cells
            if cell.name in variables.live and (
                cell.name in catch.dead if is_own else cell.get() is UNBOUND
            ):
                cell.set(UNDEFINED)

    def _is_direct(self, catch: Catch | None) -> bool:
        """Whether to trace the clauses where the exception is raised, which counts as a copy."""
        if catch is None or catch is not self._scopes[-1].catch or catch.copies == _MOST_COPIES:
            return False
        catch.copies += 1
        return True

    def throw(self, error: BaseException, stage: Callable[[], None] | None = None) -> None:
        """Raise `error` on every run that gets here. `stage` appends the op that does so.

        Without `stage`, this returns at once unless a clause catches the exception.
        """
        cleanups, catch = self._route(TraceSignal if is_our_limit(error) else type(error))
        if catch is None and stage is None:
            return
        is_direct = self._is_direct(catch)

        def leave() -> None:
            self._unwind(error, catch, is_direct)
            if catch is None and stage is not None:
                stage()
                raise Diverged

        with self._unwinding():
            raised = run_to_the_end(self.trace, leave)[1]
        raise Diverged if raised else Abandoned

    @staticmethod
    def checks_a_limit(failure: Failure, details: Sequence[Variable]) -> bool:
        """Whether a check fails where a Python int passes 64 bits."""
        return failure.kind is OverflowError and not details and is_our_limit(failure.build())

    def intercept(self, condition: Variable, failure: Failure, details: Sequence[Variable]) -> None:
        """Route the failure of a check to a handler, if one would see it. Call before the check."""
        if not self.handlers or issubclass(failure.kind, TranslationError):
            return
        kind = TraceSignal if self.checks_a_limit(failure, details) else failure.kind
        cleanups, catch = self._route(kind)
        has_passed = any(x.condition is condition for each in self._scopes for x in each.forks)
        if has_passed or not (cleanups or catch):
            return
        trace, is_direct = self.trace, self._is_direct(catch)

        def fail() -> None:
            self._unwind(self.stand_ins.make(failure, details), catch, is_direct)
            if catch is None:
                trace.check(trace.builder.constant(False), failure, *details)
                raise Diverged

        if self.may_be_caught():
            # Even if no clause matches, a clean-up may raise something that one does.
            self._fork(condition, catch or self._catches()[-1], fail)
            return
        variables = self._scopes[-1].variables if self._scopes else Variables()
        before = trace.builder.effects, trace.python_writes
        failing, _ = self._trace_failure(fail, variables, UNDEFINED, None)
        if (trace.builder.effects - 1, trace.python_writes) != before:
            trace.builder.append(structure.cond, [condition], [], [Block(), failing.block])

    def _trace_failure(
        self, fail: Callable[[], None], variables: Variables, value: Any, catch: Catch | None
    ) -> tuple[Path, set[int]]:
        """Trace a check's failing path. Also gives the `id` of each object that outlives it."""

        def leave() -> Any:
            fail()
            return value

        self.trace.builder.about_to_append()
        with self._unwinding(), open_path(self.trace, variables) as path:
            path.value, path.raised = self.run(leave, variables, value)
            if catch is None:
                return path, set()
            roots = [cell.get() for cell in catch.variables.cells if not _holds_globals(cell)]
            roots += [place.get() for place in (*catch.written, catch.flight)]
            return path, {*map(id, reachable(roots, self.trace))}

    def _fork(self, condition: Variable, catch: Catch, fail: Callable[[], None]) -> None:
        """Open a branch on a check: trace its failing path, and go on in the passing one."""
        trace, scope = self.trace, self._scopes[-1]
        trace.builder.about_to_append()
        if trace.builder.block is not (
            scope.forks[-1].passing.block if scope.forks else scope.block
        ):
            raise TranslationError(
                "what this may raise at run time cannot be caught in compiled code",
                "move it out of the `try`",
            )
        if trace.depth >= DEEPEST_NESTING - 1:
            raise LimitError(
                "this `try` holds too many operations that may raise at run time",
                "put it around only the lines that may fail, or outside the compiled function",
            )
        merger = Merger(trace)
        failing, survivors = self._trace_failure(fail, scope.variables, scope.abandoned, catch)
        closing = contextlib.ExitStack()
        passing = closing.enter_context(open_path(trace, scope.variables))
        scope.forks.append(_Fork(condition, merger, catch, failing, survivors, passing, closing))

    def _close(self, fork: _Fork, value: Any, raised: bool) -> tuple[Any, bool]:
        """Merge a fork's paths at the end of its scope. Gives the value, and if both raised."""
        fork.passing.value, fork.passing.raised = value, raised
        fork.closing.close()
        for place in fork.passing.changes:
            if isinstance(place, Contents | Attribute) and place.born > fork.catch.start:
                owner = place.container if isinstance(place, Contents) else place.owner
                if id(owner) not in fork.survivors and not isinstance(owner, Catch):
                    fork.failing.changes[place] = UNDEFINED
        try:
            return join(fork.merger, fork.condition, [fork.passing, fork.failing]), False
        except Diverged:
            return UNDEFINED, True

    def resume(self) -> None:
        """Propagate any exception that cut short the branch or loop which was just staged."""
        for catch in self._catches():
            flight = catch.in_flight
            if flight is None:
                continue
            options = flight.options if isinstance(flight, Variant) else {}
            clear = next((number for number, option in options.items() if option is None), None)
            if clear is None:
                raise Abandoned
            condition = has_tag(self.trace, flight, clear)
            self._fork(condition, catch, lambda: self._forget_dead(catch))  # noqa: B023
            self.trace.write(catch.flight, None)

    def _kinds_to_report(self, raises: Sequence[type]) -> list[type]:
        """The exception classes that a host op must report, because handlers tell them apart."""
        named = [
            kind
            for handler in self.handlers
            if not isinstance(handler, Cleanup)
            for kind in classes_in(handler.kinds())
            if any(issubclass(kind, each) or issubclass(each, kind) for each in raises)
        ]
        is_seen = any(isinstance(x, Cleanup) or getattr(x, "keeps_error", 0) for x in self.handlers)
        kinds = dict.fromkeys([*named, *(raises if is_seen else ())])
        return [kind for kind in kinds if any(self._route(kind))]

    def host(
        self,
        append: Callable[[HostFunction, Sequence[Variable], Sequence[Variable]], None],
        function: HostFunction,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
    ) -> None:
        """Append a host op, and after it a check for each exception that a handler may see."""
        kinds: list[Any] = self._kinds_to_report(function.raises)
        if not kinds:
            append(function, inputs, outputs)
            return
        trace = self.trace
        reporting, sizes, (code, ticket) = self.stand_ins.reporting(function, outputs, kinds)
        append(reporting, [*inputs, *sizes], [*outputs, code, ticket])
        for number, kind in enumerate(kinds):
            passed = trace.emit(elementwise.not_equal, code, trace.builder.index(number))
            trace.check(passed, Failure(kind, calls_in_progress.kept), ticket)


def _holds_globals(cell: Cell) -> bool:
    content = cell.get()
    return type(content) is dict and "__builtins__" in content
