"""Stages a loop as one op, by tracing its body until the carried values reach a fixed point."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Any

from tostatic.kernels.index import Index, at_least, maximum
from tostatic.runtime.base.errors import TraceSignal, TranslationError
from tostatic.runtime.ir.program import BOOL, INT64, Block, Operation, Type, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.context import RolledLoop
from tostatic.runtime.staging.partial_evaluation import NeedsValueError
from tostatic.runtime.staging.storage import AliasingError, Clobbered
from tostatic.runtime.staging.values import Staged

from . import abstract_values, rows
from .abstract_values import AbstractArray, AbstractList, AbstractValue, Choice, Same
from .markers import UNBOUND, UNDEFINED
from .merging import Merger, require_no_choice
from .paths import Diverged, Path, Variables, store, trace_path
from .places import Contents, PythonPlace
from .sharing import Incoming, Position, Sharing
from .strategy import Hint, Request, Retry
from .trace import LimitError, Trace

_MOST_ATTEMPTS = 12
"""The most traces of a loop's body before its types are said never to settle."""
SHORT_LOOP = 256
"""The most iterations of a loop that is unrolled where that would serve better than rolling."""


class PeelFirst(TraceSignal):
    """A signal to peel off the first iteration, since it changes a variable's type.

    This is common after `total = 0`.
    """


class Roll:
    """The fixed-point iteration that stages (rolls) one loop.

    `step(counter)` is one iteration, and returns whether to go on: a bool, staged or not. If `run`
    raises, the trace is as it was before.
    """

    def __init__(
        self,
        trace: Trace,
        step: Callable[[Index], Any],
        variables: Variables,
        site: Hashable,
        count: Index | None = None,
        proceed: Any = True,
        may_peel: bool = False,
    ) -> None:
        self.trace, self.step, self.variables = trace, step, variables
        self.count, self.proceed = count, proceed
        self.enters = proceed is True and (count is None or at_least(count, 1))
        self.may_peel = may_peel and self.enters
        # With no hash table to fall back on, a `while` loop bets that it is entered.
        is_last_resort = count is None and trace.strategy.hashed is None
        self.may_peel_keys = may_peel and (self.enters or is_last_resort)
        self.parameters: set[Variable] = set()
        self.merger = Merger(trace)
        self.abstracts: dict[PythonPlace, AbstractValue] = {}
        self.sharing = Sharing()
        self.position = (*trace.loop_position, next(trace.loop_numbers))
        types = tuple(_coarse_type(cell.get()) for cell in variables.cells)
        self._key = (site, self.position, types)

    def is_to_blame(self, error: TranslationError) -> bool:
        """Whether unrolling this loop could get past the error."""
        if isinstance(error, NeedsValueError) and error.sources:
            return not error.sources.isdisjoint(self.parameters)
        if isinstance(error, AliasingError):
            return self.trace.strategy.exact
        return not isinstance(error, LimitError)

    def run(self) -> None:
        """Trace the body until it reaches a fixed point, and append the `while` op."""
        trace = self.trace
        trace.builder.about_to_append()
        length, outer = len(trace.builder.block.ops), (trace.loop_position, trace.loop_numbers)
        frozen = {**trace.frozen}
        try:
            self._load_fixed_point()
            for attempt in range(_MOST_ATTEMPTS):
                trace.loop_position, trace.loop_numbers = self.position, itertools.count()
                if self._attempt():
                    trace.unwinder.resume()
                    return
                trace.builder.truncate(length)
                if attempt > 1:
                    self._consider_joining_on_host()
            raise self._unsettled()
        except (TranslationError, PeelFirst):
            trace.builder.truncate(length)
            trace.frozen = frozen
            raise
        finally:
            trace.loop_position, trace.loop_numbers = outer

    def _consider_joining_on_host(self) -> None:
        """Fall back to joining text on the host, if a carried string keeps gaining options."""
        trace = self.trace
        if Hint.JOINED_TEXT_IN_LOOP in trace.hints and not trace.strategy.joins_on_host:
            if any(
                sum(map(abstract_values.is_text, abstract_values.walk(abstract))) > 3
                for abstract in self.abstracts.values()
            ):
                raise Retry(Request.JOIN_TEXT_ON_HOST)

    def _unsettled(self) -> TranslationError:
        place = max(
            self.abstracts, key=lambda place: abstract_values.count_options(self.abstracts[place])
        )
        name = f"`{place.name}`" if hasattr(place, "name") else "a value that this loop changes"
        choices = (
            each for each in abstract_values.walk(self.abstracts[place]) if isinstance(each, Choice)
        )
        types = ", then ".join(map(abstract_values.show, next(choices, Choice(())).options[:2]))
        return TranslationError(
            f"the type of {name} never settles" + f": it is {types}, and so on" * bool(types),
            "let it keep one type, dtype and number of dimensions from one iteration to the next",
        )

    def _named_places(self) -> dict[Hashable, PythonPlace]:
        """The variables and their lists by name, since each outer attempt makes new places."""
        named: dict[Hashable, PythonPlace] = {cell.name: cell for cell in self.variables.cells}
        for cell in self.variables.cells:
            if type(items := cell.get()) is list:
                named[cell.name, list] = Contents(items, self.trace.birth(items))
        return named

    def _load_fixed_point(self) -> None:
        """Start from the fixed point of the last attempt at an enclosing loop.

        Without this, the time to trace would double with each level of nesting.
        """
        named = self._named_places()
        for key, earlier in self.trace.fixed_points.get(self._key, {}).items():
            place = named.get(key, key)
            if isinstance(place, PythonPlace):
                abstract = abstract_values.join(self._describe_entry(place), earlier)
                if not (isinstance(place, Contents) and isinstance(abstract, Choice)):
                    self.abstracts[place] = abstract

    def _save_fixed_point(self) -> None:
        if not self.trace.loops:
            return
        names = {place: name for name, place in self._named_places().items()}
        self.trace.fixed_points[self._key] = {
            names.get(place, place): abstract_values.portable(abstract)
            for place, abstract in self.abstracts.items()
            if place in names or place.born < self.trace.loops[0].first_start
        }

    def _describe_entry(self, place: PythonPlace) -> AbstractValue:
        return self.merger.describe_place(place, place.traced())

    def _roots(self) -> dict[Position, AbstractValue]:
        return {(place,): abstract for place, abstract in self.abstracts.items()}

    def _attempt(self) -> bool:
        """Trace the body once. Appends the loop and returns True if that was a fixed point."""
        trace, merger = self.trace, self.merger
        entry = Incoming()
        initial = merger.flatten_all(self._roots(), [x.traced() for x in self.abstracts], entry)
        self.sharing.add(entry, merger.start)

        counter = trace.builder.variable(Type(INT64), "step")
        counter.lower, counter.upper = 0, 2**62 if self.count is None else self.count - 1
        carried = merger.declare_all(self.abstracts.values())
        loop = RolledLoop(
            trace.tick(), merger.start, parameters={counter, *carried}, count=self.count
        )
        self.parameters = loop.parameters

        def iteration() -> Any:
            values = merger.rebuild(self._roots(), carried, self.sharing, prune=False)
            for place, value in zip(self.abstracts, values, strict=True):
                store(trace, place, value, journalled=place not in self.variables.cells)
            return self.step(counter)

        trace.loops.append(loop)
        try:
            path = trace_path(trace, iteration, self.variables, Block([counter, *carried]), False)
            if self._widen(path):
                self._consider_unrolling(path)
                return False
            values = [UNDEFINED if path.raised else path.content(place) for place in self.abstracts]
            repeat = Incoming()
            with path.resumed():
                proceed = rows.as_variable(False if path.raised else path.value, BOOL)
                path.block.results = [proceed, *merger.flatten_all(self._roots(), values, repeat)]
                written = [storage for storage in loop.storages if storage in path.changes]
                path.block.results += [storage.version() for storage in written]
        finally:
            trace.loops.pop()
        if self.sharing.add(repeat, merger.start):
            return False
        self._require_unclobbered(path, loop)
        self._consider_peeling(entry, repeat)
        self._save_fixed_point()
        self._finish(path, loop, initial, repeat)
        return True

    def _widen(self, path: Path) -> bool:
        """Join what the body leaves into the carried abstract values, and say if any grew."""
        widened = False
        for place in () if path.raised else path.python_places():
            old = self.abstracts.get(place) or self._describe_entry(place)
            new = abstract_values.join(old, self.merger.describe_place(place, path.content(place)))
            if (
                self.may_peel_keys
                and isinstance(new, Choice)
                and isinstance(getattr(place, "container", None), dict)
            ):
                # A dict, such as a `defaultdict(list)`, often gets its keys in the first iteration.
                raise PeelFirst
            if isinstance(new, Choice) and not isinstance(self.count, int):
                self.trace.prefer_hashing(getattr(place, "container", None))
            require_no_choice(place, new)
            # A list of rows or a variant keeps its abstract value, though its value changes.
            if new is not old or (place not in self.abstracts and self.merger.declare(new)):
                self.abstracts[place], widened = new, True
        return widened

    def _consider_unrolling(self, path: Path) -> None:
        """Give up a short loop that only makes like records of new arrays, such as a model's cache.

        Rolled, it would copy them into columns, where they could not be written in place. Unrolled,
        it takes no more ops, since every iteration reuses those of the first.
        """
        if not isinstance(self.count, int) or self.count > SHORT_LOOP:
            return
        if not any(map(_grows_by_records_of_arrays, self.abstracts.values())):
            return
        ops = [op for op in path.block.ops if op.primitive is not structure.check]
        if not any(x.blocks or x.has_effect or x.uses() & self.parameters for x in ops):
            error = NeedsValueError("each iteration makes arrays of its own", "unroll it")
            error.sources = frozenset(self.parameters)
            raise error

    def _require_unclobbered(self, path: Path, loop: RolledLoop) -> None:
        for place, write in path.changes.items():
            if isinstance(place, Clobbered) and place.storage in loop.storages:
                raise AliasingError(
                    "on some runs this write changes an array that the loop reads by another name",
                    "copy one of the two arrays before the loop",
                    write,
                )

    def _consider_peeling(self, entry: Incoming, repeat: Incoming) -> None:
        """Peel the first iteration if a value enters as an option that never comes back."""
        for at, number in entry.options - repeat.options if self.may_peel else ():
            abstract = self._roots().get(at)
            option = abstract.options[number] if isinstance(abstract, Choice) else None
            if not (isinstance(option, Same) and option.value is UNBOUND):
                raise PeelFirst

    def _finish(
        self, path: Path, loop: RolledLoop, initial: list[Variable], repeat: Incoming
    ) -> None:
        """Append the `while` op for the last attempt, and store its results in their places."""
        trace, builder, body = self.trace, self.trace.builder, path.block
        outputs = self.merger.declare_all(self.abstracts.values())
        known = self._closed_forms(body, initial, outputs, path.value is True)
        versions = {}
        for storage, (entry, parameter) in loop.storages.items():
            if storage in path.changes:
                body.parameters.append(parameter)
                initial.append(entry)
                versions[storage] = builder.variable(storage.type, home=entry.home)
        _drop_parameters(body, [pair for s, pair in loop.storages.items() if s not in versions])
        trace.evaluator.forget()
        inputs = [rows.as_variable(self.proceed, BOOL), *initial]
        results = [*outputs, *versions.values()]
        builder.append(structure.while_loop, inputs, results, [body], count=self.count)
        if path.raised and self.enters:
            raise Diverged

        for storage, version in versions.items():
            storage.advance(version)
        path.redo_clobbers()
        sharing = self.sharing
        if self.enters:
            sharing = Sharing()
            sharing.add(repeat, self.merger.start)
        values = self.merger.rebuild(self._roots(), outputs, sharing, known, prune=self.enters)
        journalled = {place: place for place in path.changes}
        for place, value in zip(self.abstracts, values, strict=True):
            store(trace, journalled.get(place, place), value, place in journalled)

    def _closed_forms(
        self, body: Block, initial: list[Variable], outputs: list[Variable], completes: bool
    ) -> dict[Variable, Index]:
        """Closed forms of the induction variables: ints that advance by a fixed step."""
        if self.count is None or self.proceed is not True or not completes:
            return {}
        known = {}
        for first, parameter, following, output in zip(
            initial, body.parameters[1:], body.results[1:], outputs, strict=False
        ):
            if output.type == (INT64, ()):
                advance = _as_index(following) - parameter
                if isinstance(advance, int) and abs(advance) < 64:
                    known[output] = _as_index(first) + maximum(self.count, 0) * advance
        return known


def _grows_by_records_of_arrays(abstract: AbstractValue) -> bool:
    item = abstract.tail if isinstance(abstract, AbstractList) else None
    if item is None or isinstance(item, AbstractArray):
        return False
    return any(isinstance(part, AbstractArray) for part in abstract_values.walk(item))


def _as_index(variable: Variable) -> Index:
    op = variable.producer
    if op is not None and op.primitive is structure.index:
        expression: Index = op.attributes["expression"]
        return expression
    if op is not None and op.primitive is structure.constant:
        return int(op.attributes["value"])
    return variable


def _drop_parameters(body: Block, pairs: list[tuple[Variable, Variable]]) -> None:
    """Stop carrying the arrays that the body only reads, and use them directly."""
    for entry, parameter in pairs:
        if parameter.type == (INT64, ()):
            # It may be a symbol in shapes and index maps, so it stays, and is defined in the body.
            bounds = {"lower": None, "upper": None}
            parameter.producer = Operation(structure.bounded, [entry], [parameter], bounds)
            body.ops.insert(0, parameter.producer)
    body.replace_uses({parameter: entry for entry, parameter in pairs if not parameter.producer})


def _coarse_type(value: Any) -> object:
    """A key for a value's type, by which a loop finds the fixed point that it reached before."""
    if isinstance(value, Staged):
        return value.python_type if not value.ndim else (value.dtype, value.ndim)
    if type(value) in (tuple, list):
        return tuple(map(_coarse_type, value[:8]))
    return type(value)
