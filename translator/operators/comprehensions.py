"""Comprehensions and generator expressions, as loops that can be staged like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import GeneratorType
from typing import Any

from tostatic.translator.tracing.paths import Accumulator, Variables
from tostatic.translator.tracing.trace import current_trace

from . import hash_tables, tables
from .conditions import Lazy, Truth, choose, python_test, truth
from .iterables import iterate, require_rewindable
from .loops import for_each
from .protocols import as_key

__all__ = ["Accumulator", "Generator", "any_of", "collect", "comprehension", "mapped"]

Clause = tuple[Any, ...]


class Generator:
    """A generator expression. Until it is started, its clauses can be inlined into a loop."""

    shown_as: type = GeneratorType
    """The class that `type` and `isinstance` see, which is another for the result of `map`."""

    def __init__(self, first: Any, clauses: Sequence[Clause], element: Callable[..., Any]) -> None:
        self._first, self._clauses, self._element = first, clauses, element
        self._pulled: Iterator[Any] | None = None
        current_trace().new(self)

    def __iter__(self) -> Generator:
        return self

    def __next__(self) -> Any:
        self._pulled = self._pulled or self._pull(0, ())
        return next(self._pulled)

    @property
    def close(self) -> Callable[[], None]:
        """The generator's `close` method, which the iterators of `map` and the like lack."""
        if self.shown_as is not GeneratorType:
            raise AttributeError(f"{self.shown_as.__name__!r} object has no attribute 'close'")
        return self._close

    def _close(self) -> None:
        require_rewindable(self)
        self._pulled = iter(())

    def _iterable(self, depth: int, bound: tuple[Any, ...]) -> Any:
        return self._clauses[depth][1](*bound) if depth else self._first

    def _pull(self, depth: int, bound: tuple[Any, ...]) -> Iterator[Any]:
        if depth == len(self._clauses):
            yield self._element(*bound)
        elif self._clauses[depth][0] == "for":
            for item in iterate(self._iterable(depth, bound)):
                yield from self._pull(depth + 1, (*bound, *self._clauses[depth][2](item)))
        elif python_test(self._clauses[depth][1](*bound)):
            yield from self._pull(depth + 1, bound)

    @property
    def is_filtered(self) -> bool:
        return any(clause[0] == "if" for clause in self._clauses)

    def push(self, body: Callable[[Any], Any], variables: Variables, stop: Lazy | None) -> bool:
        """Run `body` on each item, as `for_each` does. Return False if already started."""
        if self._pulled is not None:
            return False
        require_rewindable(self)

        def run(depth: int, bound: tuple[Any, ...]) -> None:
            if depth == len(self._clauses):
                body(self._element(*bound))
                return
            kind, function, *bind = self._clauses[depth]
            if kind == "if":
                choose(function(*bound), lambda: run(depth + 1, bound), lambda: None, variables)
            else:
                iterable = self._iterable(depth, bound)
                for_each(iterable, lambda x: run(depth + 1, (*bound, *bind[0](x))), variables, stop)

        run(0, ())
        self._pulled = iter(())
        if stop is not None:
            current_trace().frozen[id(self)] = self
        return True


def mapped(
    iterable: Any, element: Callable[[Any], Any], test: Callable[[Any], Any] | None = None
) -> Generator:
    """Make the generator `(element(x) for x in iterable if test(x))`."""
    clauses: list[Clause] = [("for", None, lambda item: (item,))]
    return Generator(iterable, clauses + [("if", test)] * (test is not None), element)


def collect(kind: str, iterable: Any) -> Any:
    """Collect an iterable into a new container, whose `kind` is "list", "set" or "dict"."""
    trace = current_trace()
    result = trace.new({"list": list, "set": set, "dict": dict}[kind]())
    table = hash_tables.track(result)
    if table is not result:
        table.update(iterable)
        return table

    def add(item: Any) -> None:
        hash_tables.note_key(result, item[0] if kind == "dict" else item)
        trace.change(result)
        if kind == "list":
            result.append(item)
        elif kind == "set":
            result.add(as_key(item))
        else:
            result[as_key(item[0])] = item[1]

    for_each(iterable, add, Variables())
    return result


def comprehension(
    kind: str, first: Any, clauses: Sequence[Clause], element: Callable[..., Any]
) -> Any:
    """Evaluate a comprehension. The kind "table" is a list of lists that `element` makes."""
    if kind == "table":
        element = tables.packing_rows(element) if current_trace().strategy.tables else element
        table = collect("list", Generator(first, clauses, element))
        tables.adopt_rows(table)
        return table
    generator = Generator(first, clauses, element)
    return generator if kind == "generator" else collect(kind, generator)


def any_of(iterable: Any, /) -> Truth:
    """`any(iterable)`, as a loop that may be staged and that stops at the first true item."""
    found = Accumulator(False)
    for_each(iterable, lambda item: found.set(truth(item)), Variables(), lambda: found.value)
    return truth(found.value)
