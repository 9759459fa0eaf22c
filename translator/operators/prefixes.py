"""Iterators that stop before their source does, traced inside the source's own loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tostatic.runtime.staging.values import from_index
from tostatic.translator.tracing.paths import Accumulator, Variables
from tostatic.translator.tracing.strategy import Hint
from tostatic.translator.tracing.trace import current_trace

from .conditions import Lazy, choose, convert_any, python_test, truth
from .iterables import Cursor, Indexed, iterate, require_rewindable
from .loops import for_each
from .ranges import to_index

Body = Callable[[Any], Any]


class _Stopping:
    """Base of iterators that stop early, which are either pulled item by item or inlined whole."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._pulled: Iterator[Any] | None = None
        current_trace().new(self)

    def _pull(self) -> Iterator[Any]:
        raise NotImplementedError

    def _visitor(self, body: Body, variables: Variables, done: Accumulator) -> Body:
        """Return the function to run on each source item.

        It, or this method, sets `done` to stop.
        """
        raise NotImplementedError

    def __iter__(self) -> _Stopping:
        return self

    def __next__(self) -> Any:
        self._pulled = self._pulled or self._pull()
        return next(self._pulled)

    def push(self, body: Body, variables: Variables, stop: Lazy | None) -> bool:
        """Run `body` on each item, as `for_each` does. Return False if already started."""
        if self._pulled is not None:
            return False
        require_rewindable(self)
        trace, done = current_trace(), Accumulator(False)
        trace.hints.add(Hint.ROLLED_SHORT_LOOP)
        trace.frozen[id(self)] = self
        visit = self._visitor(body, variables, done)

        def run() -> None:
            for_each(self._source, visit, variables, lambda: convert_any(done.value, stop or bool))

        choose(done.value, lambda: None, run, variables)
        return True


class Prefix(_Stopping):
    """A traceable `itertools.takewhile`."""

    def __init__(self, source: Any, test: Body) -> None:
        super().__init__(source)
        self._test = test

    def _pull(self) -> Iterator[Any]:
        for item in iterate(self._source):
            if not python_test(self._test(item)):
                return
            yield item

    def _visitor(self, body: Body, variables: Variables, done: Accumulator) -> Body:
        return lambda item: choose(
            self._test(item), lambda: _ignore(body(item)), lambda: done.set(True), variables
        )


class Paced(_Stopping):
    """A `zip` of one generator with the indexed tuples of operands `before` and `after` it."""

    def __init__(self, generator: Any, before: Indexed | None, after: Indexed | None) -> None:
        super().__init__(generator)
        self._sides = [side or Indexed(None, lambda position: ()) for side in (before, after)]
        self._checks = [side.watch() for side in self._sides]

    def _pull(self) -> Iterator[Any]:
        before, after = map(Cursor, self._sides)
        for first, item, last in zip(before, iterate(self._source), after, strict=False):
            yield (*first, item, *last)

    def _visitor(self, body: Body, variables: Variables, done: Accumulator) -> Body:
        before, after = self._sides
        count = Accumulator(0)

        def is_past(side: Indexed) -> Any:
            return side.extent is not None and truth(count.value >= from_index(side.extent))

        def take(item: Any) -> None:
            position = to_index(count.value)
            body((*before.item(position), item, *after.item(position)))
            for require_unchanged in self._checks:
                require_unchanged()
            count.set(from_index(position + 1))
            done.set(is_past(before))

        done.set(is_past(before))
        return lambda item: choose(
            is_past(after), lambda: done.set(True), lambda: take(item), variables
        )


def _ignore(value: Any) -> None:
    """Discard the result of a loop's body, so that a branch does not merge it."""
