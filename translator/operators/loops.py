"""`for` and `while`: which loops run as Python, which are rolled, and which are unrolled.

Iterations run as plain Python for as long as they stage nothing. The rest of the loop is rolled
into one op, unless it is very short or its body needs Python values; then it is unrolled. A loop
over a list of like arrays or objects is rolled by picking its items: see `picks`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from tostatic.kernels.index import Index
from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.functions.checks import refuse_unless
from tostatic.runtime.ir.program import BOOL
from tostatic.runtime.staging.partial_evaluation import NeedsValueError
from tostatic.runtime.staging.values import from_index
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import for_each_option
from tostatic.translator.tracing.budget import CALL
from tostatic.translator.tracing.loops import PeelFirst, Roll
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.paths import Accumulator, Variables, undoable
from tostatic.translator.tracing.picking_loops import PickingLoop
from tostatic.translator.tracing.strategy import Hint, Request, Retry
from tostatic.translator.tracing.trace import LimitError, Staging, Trace, current_trace
from tostatic.translator.tracing.watchdog import Unrolling

from . import lists, picks
from .conditions import Lazy, Truth, choose, convert_all, negation, truth
from .iterables import (
    ChangedListError,
    Cursor,
    Indexed,
    indexed,
    indexed_like_items,
    is_long_sequence,
    iterate,
    own_iterator,
)
from .ranges import to_index

_ALWAYS_UNROLLED = 4
"""The most iterations of a loop that is unrolled without an attempt to roll it."""
_MOST_UNROLLED_COPIES = 16
"""Limit on the copies of one body that nested short loops may make."""
_UNROLLED_ON_REQUEST = 256
"""The most iterations that are unrolled under the `unroll` strategy."""
_LONGEST_UNROLLED = 10_000
"""The most iterations that are unrolled when a loop cannot be rolled."""
_LONGEST_RUN_AS_PYTHON = 2_000
"""The most iterations of one loop that run as plain Python while tracing."""
_MOST_PYTHON_ITERATIONS = 8_000
"""Limit for one trace. Beyond it, native code is quicker than tracing even once."""
_MOST_PYTHON_ITERATIONS_ON_REQUEST = 50_000


def convert_for(
    iterable: Any, body: Callable[[Any], Any], live: Collection[str] = (), stop: Lazy | None = None
) -> None:
    """Trace a `for` statement. `stop()` tells whether its body has left the loop."""
    flags = stop.__code__.co_freevars if stop else ()
    for_each(iterable, body, Variables((body, stop), (*live, *flags)), stop)


def for_each(
    iterable: Any, body: Callable[[Any], Any], variables: Variables, stop: Lazy | None = None
) -> None:
    """Trace a loop that calls `body` on each item, until `stop()` is true after one."""
    iterable = own_iterator(iterable)
    if isinstance(iterable, Variant):
        for_each_option(iterable, lambda option: for_each(option, body, variables, stop), variables)
    elif not (hasattr(type(iterable), "push") and iterable.push(body, variables, stop)):
        _ForLoop(current_trace(), body, variables, stop).run(iterable)


def _may_probe(trace: Trace) -> bool:
    """Whether the trace may still try to run an iteration as plain Python."""
    if trace.python_iterations < _MOST_PYTHON_ITERATIONS:
        return True
    trace.hints.add(Hint.ROLLED_SHORT_LOOP)
    return trace.strategy.unroll and trace.python_iterations < _MOST_PYTHON_ITERATIONS_ON_REQUEST


def _probe(trace: Trace, iteration: Lazy, variables: Variables) -> Truth | None:
    """Run an iteration as plain Python. If that cannot be done, undo it and return None."""
    trace.budget.spend(CALL)
    trace.python_iterations += 1
    builder, saved, mark = trace.builder, variables.save(), trace.journal.mark()
    nested, builder.probing = builder.probing, True
    try:
        with undoable(trace) as start:
            result: Truth = iteration()
        trace.journal.compact(mark)
        return result
    except (Staging, TranslationError) as error:
        if nested or isinstance(error, LimitError):
            raise
        trace.journal.undo(mark, start)
        for cell, value in saved.items():
            cell.set(value)
        return None
    finally:
        builder.probing = nested


class _ForLoop:
    """The tracing of one `for` loop, which is run as Python, rolled or unrolled."""

    def __init__(
        self, trace: Trace, body: Callable[[Any], Any], variables: Variables, stop: Lazy | None
    ) -> None:
        self.trace, self.body, self.variables, self.stop = trace, body, variables, stop
        self.proceed: Truth = True
        """Whether the loop goes on. It is staged once a `break` depends on the data."""
        self.has_picked = False

    def _iteration(self, item: Any) -> Truth:
        self.trace.count_python_step()
        self.body(item)
        return negation(truth(self.stop())) if self.stop else True

    def _guarded(self, item: Callable[[], Any]) -> None:
        """Trace one iteration, under a branch if the loop may have stopped already."""
        self.proceed = truth(
            choose(self.proceed, lambda: self._iteration(item()), lambda: False, self.variables)
        )

    def run(self, iterable: Any) -> None:
        site = getattr(self.body, "__code__", None)
        if type(iterable) is list and site in self.trace.strategy.following:
            self._follow(iterable)
            return
        try:
            self._run(iterable)
        except ChangedListError as error:
            if error.items is not iterable or site is None:
                raise
            raise Retry(Request.FOLLOW_CHANGING_LIST, site) from None

    def _follow(self, items: list[Any]) -> None:
        """Loop over a list that the body changes with the data, as a search does its queue."""
        position = Accumulator(0)

        def step() -> Truth:
            number = to_index(position.value)
            position.set(from_index(number + 1))
            return truth(convert_all(self._iteration(lists.get_item(items, number)), has_more))

        def has_more() -> Any:
            return position.value < from_index(rows.length(items))

        _repeat(truth(has_more()), step, self.variables, getattr(self.body, "__code__", None))

    def _run(self, iterable: Any) -> None:
        source = indexed(iterable)
        if source is None and picks.are_alike(iterable):
            self._run_over_like_items(iterable)
            return
        if source is None and self._run_over_long_sequence(iterable):
            return
        if source is None:
            self._unroll_items(iterable)
            return
        self._run_indexed(source)
        if isinstance(iterable, Cursor):
            iterable.exhaust()
            if self.stop is None:
                iterable.at_end()
            else:
                iterable.hand_over()

    def _run_over_like_items(self, items: Any) -> None:
        """Run a loop over like arrays or objects as plain Python, or roll it, or else unroll it."""
        if self.trace.builder.probing:
            self._unroll_items(items)
            return
        if _probe(self.trace, lambda: self._unroll_items(items), self.variables):
            return
        self.proceed, source, rest = True, indexed_like_items(items), items
        try:
            is_rolled = self._roll_picking(source, may_peel=True)
        except PeelFirst:
            rest = iterate(items)
            self._guarded(rest.__next__)
            may_roll = self.proceed is not False and len(items) == source.extent
            is_rolled = may_roll and self._roll_picking(source.after(1))
        if not is_rolled:
            self._unroll_items(rest)

    def _run_over_long_sequence(self, iterable: Any) -> bool:
        """Try to run a long sequence's loop as plain Python, and else to roll it over an array."""
        if not is_long_sequence(iterable) or self.trace.builder.probing:
            return False
        if _probe(self.trace, lambda: self._unroll_items(iterable), self.variables):
            return True
        self.proceed = True
        source = indexed(iterable, lists_too=True)
        return source is not None and self._roll(source) is None

    def _run_indexed(self, source: Indexed) -> None:
        if self._is_short(source.extent):
            self._unroll(source)
            return
        source = self._run_as_python(source)
        if self.proceed is False or (isinstance(source.extent, int) and source.extent <= 0):
            return
        try:
            error = self._roll(source, may_peel=True)
        except PeelFirst:
            _require_entered(self.proceed)
            self.proceed, source = self._iteration(source.item(0)), source.after(1)
            error = None if self.proceed is False else self._roll(source)
        if error is not None:
            if not (isinstance(error, NeedsValueError) and error.sources):
                # Sizes that cannot be proved equal are the likely cause, and unrolling costs more.
                self.trace.prefer_specializing(error.cause)
            self._unroll(source, error)

    def _is_short(self, extent: Index | None) -> bool:
        if not isinstance(extent, int):
            return False
        if self.trace.strategy.unroll and extent <= _UNROLLED_ON_REQUEST:
            return True
        copies = extent * self.trace.unrolled_copies
        return extent <= 1 or (extent <= _ALWAYS_UNROLLED and copies <= _MOST_UNROLLED_COPIES)

    def _run_as_python(self, source: Indexed) -> Indexed:
        extent, done = source.extent, 0
        if not isinstance(extent, int | None) or (extent or 0) > _LONGEST_RUN_AS_PYTHON:
            return source
        require_unchanged = source.watch()
        while done != extent and self.proceed is True and _may_probe(self.trace):
            proceed = _probe(self.trace, lambda: self._iteration(source.item(done)), self.variables)  # noqa: B023
            if proceed is None:
                break
            self.proceed, done = proceed, done + 1
        require_unchanged()
        return source.after(done)

    def _roll(self, source: Indexed, may_peel: bool = False) -> TranslationError | None:
        """Roll the loop into one op. Return the error if that fails and unrolling might succeed."""
        roll = self._new_roll(source, may_peel)
        try:
            if not self._run_picking(roll):
                roll = self._new_roll(source, may_peel)
                roll.run()
        except TranslationError as error:
            if _is_own_list(error, source) or not roll.is_to_blame(error):
                raise
            return error
        self._note_rolled(source)
        return None

    def _roll_picking(self, source: Indexed, may_peel: bool = False) -> bool:
        """Roll a loop whose items must be picked from a list. Return whether that worked."""
        is_rolled = self._run_picking(self._new_roll(source, may_peel))
        if is_rolled:
            self._note_rolled(source)
        return is_rolled

    def _new_roll(self, source: Indexed, may_peel: bool) -> Roll:
        require_unchanged = source.watch()

        def step(counter: Index) -> Truth:
            proceed = self._iteration(source.item(counter))
            require_unchanged()
            return proceed

        site = getattr(self.body, "__code__", None)
        return Roll(self.trace, step, self.variables, site, source.extent, self.proceed, may_peel)

    def _run_picking(self, roll: Roll) -> bool:
        """Run `roll`, letting it pick items from lists. False if it must do without that."""
        # One comprehension's body has the code of every other's, but is on another line.
        site = user_location()
        if not isinstance(roll.count, int) or site in self.trace.unpickable:
            return False
        loop = PickingLoop(roll, site)
        try:
            return loop.run()
        finally:
            self.has_picked |= loop.has_picked

    def _note_rolled(self, source: Indexed) -> None:
        if source.extent is not None:
            self.trace.hints.add(Hint.ROLLED_COUNTED_LOOP)
        if isinstance(source.extent, int) and source.extent <= _UNROLLED_ON_REQUEST:
            self.trace.hints.add(Hint.ROLLED_SHORT_LOOP)

    def _unroll(self, source: Indexed, reason: TranslationError | None = None) -> None:
        try:
            positions = source.positions("unrolling this loop")
        except NeedsValueError as error:
            assert reason is not None
            if isinstance(reason, NeedsValueError):
                # An enclosing loop may be able to supply this one's length.
                reason.sources |= error.sources
            raise reason from None
        require_unchanged, copies = source.watch(), self.trace.unrolled_copies
        if isinstance(source.extent, int):
            if reason is not None and source.extent > _LONGEST_UNROLLED:
                raise reason
            # As in any loop over a list, short inner loops are still unrolled.
            if not (self.has_picked and source.lists):
                self.trace.unrolled_copies *= max(source.extent, 1)
        why = "it is short" if reason is None else _with_line(reason)
        try:
            with self._unrolling(why, source.extent) as loop:
                for position in positions:
                    if self.proceed is False:
                        break
                    if reason is not None and position == _LONGEST_UNROLLED:
                        raise reason
                    self._guarded(lambda: source.item(position))  # noqa: B023
                    require_unchanged()
                    loop.done += 1
        finally:
            self.trace.unrolled_copies = copies

    def _unrolling(self, why: str, extent: Index | None) -> AbstractContextManager[Unrolling]:
        certain = extent if self.stop is None and isinstance(extent, int) else None
        return self.trace.watchdog.unrolling(why, certain)

    def _unroll_items(self, iterable: Any) -> bool:
        why = f"the items of its `{type(iterable).__name__}` are taken one by one"
        with self._unrolling(why, self.trace.watchdog.length_of(iterable)) as loop:
            self._unroll_iterator(iterate(iterable), isinstance(iterable, Iterator), loop)
        return True

    def _unroll_iterator(self, iterator: Iterator[Any], is_shared: bool, loop: Unrolling) -> None:
        trace, guarded = self.trace, 0
        while self.proceed is not False:
            before = trace.builder.effects, trace.python_writes
            item = next(iterator, iterator)
            if self.proceed is not True:
                guarded += 1
                self._require_harmless(
                    guarded, before != (trace.builder.effects, trace.python_writes)
                )
                if is_shared:
                    trace.frozen[id(iterator)] = iterator
            if item is iterator:
                break
            self._guarded(lambda: item)  # noqa: B023
            loop.done += 1

    @staticmethod
    def _require_harmless(count: int, had_effect: bool) -> None:
        """Refuse an effectful or very long iterator that is advanced past a staged `break`."""
        fix = "loop over a `range`, a list or an array, or use a `while` loop"
        if had_effect:
            raise TranslationError(
                "a loop that stops on the data runs over an iterator with effects", fix
            )
        if count > _LONGEST_RUN_AS_PYTHON:
            cause = (
                f"a loop that stops on the data runs over an iterator of over {count - 1:,} items"
            )
            raise LimitError(cause, fix)


def _with_line(reason: TranslationError) -> str:
    return f"{reason.cause} (line {reason.location.line})" if reason.location else reason.cause


def _require_entered(proceed: Truth) -> None:
    """Check that the loop runs at least once, before its first iteration is peeled."""
    if proceed is not True:
        refuse_unless(
            rows.as_variable(proceed, BOOL),
            "a loop that gives a dict its keys had no iterations, so the keys depend on the data",
            "give the dict all its keys before the loop",
        )


def _is_own_list(error: TranslationError, source: Indexed) -> bool:
    return isinstance(error, ChangedListError) and any(x is error.items for x in source.lists)


def convert_while(test: Lazy, body: Lazy, live: Collection[str] = ()) -> None:
    """Trace a `while` statement. `live` names the variables that outlive an iteration."""

    def iteration() -> Truth:
        body()
        return truth(test())

    _repeat(truth(test()), iteration, Variables((test, body), live), body.__code__)


def _repeat(proceed: Truth, iteration: Lazy, variables: Variables, site: Hashable) -> None:
    """Trace a `while` loop, whose `iteration` returns whether to continue."""
    trace, done = current_trace(), 0
    while proceed is True and done < _LONGEST_RUN_AS_PYTHON and _may_probe(trace):
        result = _probe(trace, iteration, variables)
        if result is None:
            break
        proceed, done = result, done + 1
    if trace.strategy.unroll:
        with trace.watchdog.unrolling("it may be short"):
            for _ in range(_UNROLLED_ON_REQUEST):
                proceed = iteration() if proceed is True else proceed
    for may_peel in (True, False):
        if proceed is False:
            return
        roll = Roll(trace, lambda counter: iteration(), variables, site, None, proceed, may_peel)
        try:
            roll.run()
        except PeelFirst:
            _require_entered(proceed)
            proceed = iteration()
        except TranslationError as error:
            if not roll.is_to_blame(error):
                raise
            with trace.watchdog.unrolling(_with_line(error)):
                _unroll_while(proceed, iteration, variables, error)
            return
        else:
            if proceed is True:
                trace.hints.add(Hint.ROLLED_SHORT_LOOP)
            return


def _unroll_while(
    proceed: Truth, iteration: Lazy, variables: Variables, reason: TranslationError
) -> None:
    """Unroll a `while` loop, which ends only if its test becomes constant and false."""
    evaluator = current_trace().evaluator
    for _ in range(_LONGEST_UNROLLED):
        if not isinstance(proceed, bool) and not evaluator.unknowns(proceed.read()):
            proceed = bool(proceed.concrete("unrolling this loop"))
        if proceed is False:
            return
        if proceed is not True:
            break
        proceed = iteration()
    else:
        raise reason
    if isinstance(reason, rows.MixedItemsError) and not current_trace().strategy.boxes_items:
        raise Retry(Request.BOX_ITEMS)
    try:
        choose(
            proceed,
            lambda: _unroll_while(iteration(), iteration, variables, reason),
            lambda: None,
            variables,
        )
    except LimitError:
        raise reason from None
