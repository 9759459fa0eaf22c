"""The base class of syntax passes: fresh names, templates, refusals and the walk over scopes."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import gast

from tostatic.runtime.base.errors import Location, TranslationError
from tostatic.translator.syntax.scopes import COMPREHENSIONS, SCOPES
from tostatic.translator.syntax.templates import OPERATORS, expand
from tostatic.translator.syntax.tree import Node, constant, mark, marked, place, signature, tuple_of


def _identifiers(root: Node) -> Iterator[str]:
    for node in ast.walk(root):
        yield from getattr(node, "names", ()) if isinstance(node, ast.stmt) else ()
        for field in ("id", "name", "asname", "rest"):
            if isinstance(text := getattr(node, field, None), str):
                yield text.partition(".")[0]


class Unit:
    """One function being converted."""

    def __init__(
        self, root: Node, file: str, name: str, free: Iterable[str], borrowed: Iterable[str] = ()
    ) -> None:
        self.root = root
        self.file = file
        self.name = name
        self.free = frozenset(free)
        self.borrowed = frozenset(borrowed)
        """Free variables that are local to the user, since this is a region of their function."""
        self.generated: set[str] = set()
        self._taken = {*_identifiers(root), *self.free}
        self._numbers: dict[str, Iterator[int]] = {}
        self.operators = self.fresh(OPERATORS)
        self.globals = self.fresh("_globals")
        self.read_local = self.fresh("_read_local")

    def fresh(self, stem: str) -> str:
        """A name that the function does not use yet: `stem`, or `stem` with a number."""
        numbers = self._numbers.setdefault(stem, itertools.count(2))
        numbered = (f"{stem}_{number}" for number in numbers)
        name = next(x for x in itertools.chain([stem], numbered) if x not in self._taken)
        self._taken.add(name)
        self.generated.add(name)
        return name

    def refusal(self, cause: str, fix: str, at: Node) -> TranslationError:
        return TranslationError(cause, fix, Location(self.file, at.lineno, self.name))


class Pass(ast.NodeTransformer):
    """A syntax pass, which rewrites a unit in place. It skips annotations and `final` nodes."""

    instruments: ClassVar[bool] = False
    """Whether the nodes that the pass emits are marked `final`."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.scopes: list[Node] = []

    def run(self) -> None:
        self.visit(self.unit.root)

    def visit(self, node: Node) -> Node:
        return self.generic_visit(node) if marked(node, "final") else super().visit(node)

    def generic_visit(self, node: Node) -> Node:
        if isinstance(node, SCOPES):
            self._visit_scope(node)
        elif isinstance(node, gast.AnnAssign):
            self._visit_fields(node, "target", "value")
        elif not isinstance(node, (gast.Name, gast.TypeAlias)):
            super().generic_visit(node)
        return node

    def visit_Constant(self, node: Node) -> Node:
        return node

    def enter_scope(self, scope: Node) -> None:
        self.scopes.append(scope)

    def leave_scope(self, scope: Node) -> None:
        self.scopes.pop()

    @property
    def in_class_body(self) -> bool:
        return isinstance(self.scopes[-1], gast.ClassDef)

    def statements(self, text: str, *, at: Node, **values: object) -> list[Node]:
        return expand(text, values, at=at, operators=self.unit.operators, final=self.instruments)

    def quote(self, text: str, *, at: Node, **values: object) -> Node:
        """The expression `text`, with its upper-case placeholders filled from `values`."""
        return self.statements(text, at=at, **values)[0].value

    def define(
        self, name: str, body: list[Node], shared: Iterable[str], at: Node, *parameters: str
    ) -> Node:
        """A def for a block. `shared` are the variables that must not become its own."""
        node = gast.FunctionDef(name, signature(parameters, at), body, [], None, None, [])
        node.shared = frozenset(shared)
        return mark(place(node, at), "generated")

    def with_live(self, call: Node, live: Sequence[str]) -> Node:
        """Add the keyword `live`, with these names, to a call of an operator."""
        if live:
            names = tuple_of([constant(name, call) for name in live], call)
            call.keywords.insert(0, place(gast.keyword("live", names), call))
        return call

    def _visit_scope(self, scope: Node) -> None:
        """Visit the parts that the enclosing scope evaluates, and then the scope's own."""
        is_comprehension = isinstance(scope, COMPREHENSIONS)
        if is_comprehension:
            self._visit_fields(scope.generators[0], "iter")
        elif scope is not self.unit.root:
            self._visit_fields(scope, "decorator_list", "bases", "keywords")
            if not isinstance(scope, gast.ClassDef):
                self._visit_fields(scope.args, "defaults", "kw_defaults")
        self.enter_scope(scope)
        if is_comprehension:
            self._visit_fields(scope.generators[0], "target", "ifs")
            for clause in scope.generators[1:]:
                self._visit_fields(clause, "iter", "target", "ifs")
        self._visit_fields(scope, "body", "elt", "key", "value")
        self.leave_scope(scope)

    def _visit_fields(self, node: Node, *fields: str) -> None:
        for field in fields:
            value = getattr(node, field, None)
            if isinstance(value, list):
                results = [item and self.visit(item) for item in value]
                flat = [x for item in results for x in (item if isinstance(item, list) else [item])]
                setattr(node, field, flat)
            elif value is not None:
                setattr(node, field, self.visit(value))
