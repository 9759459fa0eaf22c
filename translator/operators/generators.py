"""Calls of generator functions, into whose own loops a consuming loop's body is inlined."""

from __future__ import annotations

from collections.abc import Callable
from types import GeneratorType
from typing import Any

from tostatic.translator.syntax.pushing import EMIT
from tostatic.translator.tracing.paths import Variables
from tostatic.translator.tracing.places import Cell
from tostatic.translator.tracing.trace import current_trace

from .conditions import Lazy, truth
from .iterables import require_rewindable


class Producer:
    """A generator which, until it is started, can be replaced by its callback version `run`."""

    stands_for = GeneratorType

    def __init__(self, generator: Any, run: Callable[..., Any]) -> None:
        self._generator = generator
        self._run: Callable[..., Any] | None = run
        current_trace().new(self)

    def _started(self) -> Any:
        self._run = None
        return self._generator

    def __iter__(self) -> Producer:
        return self

    def __next__(self) -> Any:
        return next(self._started())

    def send(self, value: Any) -> Any:
        require_rewindable(self)
        return self._started().send(value)

    def throw(self, *exception: Any) -> Any:
        return self._started().throw(*exception)

    def close(self) -> None:
        require_rewindable(self)
        self._started().close()

    def push(self, body: Callable[[Any], Any], variables: Variables, stop: Lazy | None) -> bool:
        """Run `body` on each item, as `for_each` does. Return False if that cannot be done."""
        trace, run = current_trace(), self._run
        # An exception would leave `body` before its assignments are journalled.
        if run is None or trace.unwinder.may_be_caught():
            return False
        require_rewindable(self)
        self.close()
        start = trace.tick()
        live = [cell for cell in variables.cells if cell.name in variables.live]

        def emit(item: Any) -> Any:
            before = [cell.get() for cell in live]
            try:
                body(item)
                return stop is not None and truth(stop())
            finally:
                # The generator's branches and loops know nothing of the consumer's variables.
                for cell, old in zip(live, before, strict=True):
                    if (new := cell.get()) is not old:
                        cell.set(old)
                        born = 0 if trace.captures.find(cell.cell) else start
                        trace.write(Cell(cell.cell, cell.name, born), new)

        run(**{EMIT: emit})
        if stop is not None:
            trace.frozen[id(self)] = self
        return True
