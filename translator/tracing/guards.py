"""Builds the one flat function that checks a call against a Program and gathers its inputs."""

from __future__ import annotations

import copy
import numbers
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tostatic.kernels import cpu

from .aspects import Aspect
from .budget import GUARD, Budget


class Source(NamedTuple):
    """The location of a captured value, as a local variable of the guard function."""

    local: str
    path: str
    """The name that a user would give it, such as `config.rate`. The same on every trace."""

    def __str__(self) -> str:
        return self.local

    @property
    def shown(self) -> str:
        """The path for a report, where a script's globals go by their bare names."""
        return re.sub(r"(?<![\w.'\"])__main__\.", "", self.path)


ARGUMENTS = Source("args", "the positional arguments")
KEYWORDS = Source("kwargs", "the keyword arguments")

Check = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""A guard function: returns the number of the first failing guard, or the inputs and objects."""


class Guard(NamedTuple):
    """The meaning of one condition of a guard function, for `explain()` and other reports."""

    expected: str
    """A description of `aspect` of the traced value. With no subject, a whole statement."""
    subject: Source | None = None
    aspect: Aspect | None = None
    is_structural: bool = False

    def __str__(self) -> str:
        if self.subject is None or self.aspect is None:
            return self.expected
        return f"{self.subject.shown} {self.aspect.verb} {self.expected}"


class Guards:
    """The builder of a guard function's source.

    No text of the user's is pasted into it: names go in as constants or by `repr`.
    """

    def __init__(self, budget: Budget | None = None) -> None:
        self._budget = budget or Budget()
        self.all: list[Guard] = []
        """The guards so far. The guard function returns a position in this list."""
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}
        self._constant_names: dict[int, str] = {}
        self._sources: dict[str, Source] = {}
        self._conditions: set[str] = set()
        self.on_use: Callable[[str], None] = lambda expression: None
        """Is told each expression that is bound or required, whether or not it is new."""

    def constant(self, value: Any) -> str:
        """The name by which the guard function refers to `value`."""
        if id(value) not in self._constant_names:
            name = self._constant_names[id(value)] = f"c{len(self._constants)}"
            self._constants[name] = value
        return self._constant_names[id(value)]

    def source(self, expression: str, path: str) -> Source:
        """Bind `expression` to a local. Earlier guards must ensure that it cannot raise."""
        self.on_use(expression)
        if expression not in self._sources:
            self._sources[expression] = Source(f"v{len(self._sources)}", path)
            self._lines.append(f"{self._sources[expression]} = {expression}")
        return self._sources[expression]

    def require(self, condition: str, statement: str, is_structural: bool = False) -> None:
        """Add a guard, which `statement` puts in words."""
        if self._add(condition):
            self.all.append(Guard(statement, is_structural=is_structural))

    def require_same(
        self, condition: str, subject: Source, aspect: Aspect, value: Any, expected: str = ""
    ) -> None:
        """Add a guard that one aspect of `subject` is as it is for the traced `value`.

        `expected` describes what passes, if the description of `value` is too narrow for that.
        """
        if self._add(condition):
            expected = expected or aspect.describe(value)
            self.all.append(Guard(expected, subject, aspect, aspect.is_structural))

    def require_distinct(self, sources: Sequence[Source], statement: str) -> None:
        """Add one guard that no two of the sources are the same object."""
        if len(sources) > 1:
            identities = ", ".join(f"id({source})" for source in sources)
            self.require(f"len({{{identities}}}) == {len(sources)}", statement)

    def _add(self, condition: str) -> bool:
        """Append the test of `condition` unless it is there already, and say whether it was new."""
        self.on_use(condition)
        if condition in self._conditions:
            return False
        self._budget.spend(GUARD)
        self._conditions.add(condition)
        self._lines.append(f"if not ({condition}): return {len(self.all)}")
        return True

    def quick_test(self, source: Source, model: Any) -> Source:
        """A local that, if true, shows an ndarray to be plainly like `model`; see `cpu.array_test`.

        It spares the guards on shape, dtype and layout, which make several objects each.
        """
        return self.source(f"is_like({source}, {self.constant(model)})", source.path)

    def first(self, count: int) -> Guards:
        """A weaker check, which stops after `count` lines."""
        weaker = copy.copy(self)
        weaker._lines = self._lines[:count]
        return weaker

    def compile(self, inputs: Sequence[str], objects: Sequence[str]) -> Check:
        """The guard function, which gathers the values of these two lists of expressions."""
        result = f"return {tuple_text(inputs)}, {tuple_text(objects)}"
        namespace = {**self._constants, "is_like": operator.is_}  # false, until it is replaced
        namespace["expressions"] = {x.local: expression for expression, x in self._sources.items()}
        lines = ["def check(args, kwargs):", *self._lines, result]
        exec(compile("\n    ".join(lines), "<tostatic guards>", "exec"), namespace)
        check: Check = namespace.pop("check")
        return check


def tuple_text(items: Iterable[object]) -> str:
    """The source of a tuple of these expressions, for a guard."""
    return f"({''.join(f'{each}, ' for each in items)})"


def value_at(source: Source, check: Check, args: Any, kwargs: Any) -> Any:
    """The value at `source` in a call that passes every guard of `check` before its first use."""
    namespace = check.__globals__

    class Locals(dict[str, Any]):
        def __missing__(self, local: str) -> Any:
            return eval(namespace["expressions"][local], namespace, self)

    return eval(source.local, namespace, Locals(args=args, kwargs=kwargs))


def use_native_test(check: Check) -> None:
    """Let a guard function's quick tests succeed, once the CPU's support library is loaded."""
    if (test := cpu.array_test()) is not None:
        check.__globals__["is_like"] = test


def spelling(value: Any) -> Any:
    """A comparison key that is stricter than `==`: it tells 1 from 1.0, and 0.0 from -0.0."""
    if isinstance(value, tuple | list | frozenset):
        items = [*value]
        if hasattr(type(value), "n_sequence_fields"):
            # A struct sequence has fields that are not items, such as a file's `st_mtime`.
            reduced: Any = value.__reduce__()
            items += reduced[1][1].values()
        return type(value), [*map(spelling, items)]
    return type(value), repr(value) if isinstance(value, numbers.Number | range) else value
