"""The statements of one function, numbered and analysed so that runs of them can be split off."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType

import gast

from tostatic.translator.syntax.assembly import compile_function
from tostatic.translator.syntax.base_pass import Unit
from tostatic.translator.syntax.flow import LOOPS, blocks_of
from tostatic.translator.syntax.liveness import Liveness, Names
from tostatic.translator.syntax.passes.private_names import mangle_private_names
from tostatic.translator.syntax.passes.usage import Usage
from tostatic.translator.syntax.scopes import (
    COMPREHENSIONS,
    bound_names,
    captured_names,
    declared_names,
    has_yield,
    local_names,
    referenced_names,
    walk_scope,
)
from tostatic.translator.syntax.source import find_definition
from tostatic.translator.syntax.tree import Node, parameters_of

from .headers import Headers

_READS_THE_FRAME = frozenset(
    "locals vars dir eval exec query evaluate breakpoint set_trace _getframe currentframe".split()
)
"""Names of functions that read their caller's variables, such as pandas' `query`."""
_NOT_ANALYSED = (ast.AsyncFunctionDef, ast.TryStar)
_DEFINITIONS = (gast.FunctionDef, gast.ClassDef)
_OPERATIONS = (gast.BinOp, gast.UnaryOp, gast.AugAssign, gast.Compare, gast.Call, gast.Subscript)


@dataclass(eq=False)
class Statement:
    """One statement of the function, at any depth of its loops and branches."""

    number: int
    node: Node
    parent: Statement | None
    """The loop, branch, `with` or `try` that holds it."""
    reads: Names
    """The names whose earlier values it may use."""
    assigns: Names
    has_loop: bool
    operations: int
    """How many operators, calls and subscripts it has, nested statements included."""
    obstacle: str | None
    """Why it can be in no region, if its syntax alone rules that out."""
    following: Statement | None = None
    """The next statement of its block."""
    children: list[Statement] = field(default_factory=list)

    @property
    def lines(self) -> range:
        return range(self.node.lineno, self.node.end_lineno + 1)

    @property
    def is_docstring(self) -> bool:
        return isinstance(self.node, gast.Expr) and isinstance(self.node.value, gast.Constant)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)

    @property
    def counters(self) -> set[str]:
        """The targets of a `for`, and what its body or that of a `while` updates, as with `+=`."""
        if not isinstance(self.node, LOOPS):
            return set()
        updates = [x.target for x in walk_scope(self.node.body) if isinstance(x, gast.AugAssign)]
        return bound_names([*updates, self.node.target] if hasattr(self.node, "iter") else updates)

    def walk(self) -> Iterator[Statement]:
        """This statement and all those nested in it, each before its own."""
        yield self
        for child in self.children:
            yield from child.walk()


class UnsplittableError(Exception):
    """The function uses syntax whose control flow the analysis does not follow."""


class FunctionBody:
    """The tree of a function, with what is known of its statements and variables.

    Raises `NoSource`, `TranslationError` if the file has changed, or `UnsplittableError`.
    """

    def __init__(self, function: FunctionType) -> None:
        self.code = code = function.__code__
        definition = find_definition(function)
        if any(isinstance(node, _NOT_ANALYSED) for node in ast.walk(definition.node)):
            raise UnsplittableError("it has an `async def` or an `except*`")
        self.root = _as_plain_def(gast.ast_to_gast(definition.node))
        mangle_private_names(self.root, definition.class_name)
        self.unit = Unit(self.root, code.co_filename, code.co_name, code.co_freevars)
        self.declarations = _hoist_declarations(self.root)
        self.globals = declared_names(self.root, gast.Global)
        headers = Headers(self.unit)
        self.root.body = headers.simplify(self.root.body)
        self.operands = headers.moved
        """The statements that were taken out of `for` headers, and their new variables."""
        self.locals = frozenset(local_names(self.root))
        self.variables = sorted(self.locals | self.unit.free)
        """The function's own variables, and those of enclosing functions that it uses."""
        self.block = _without_annotations(self.root.body[len(self.declarations) :])
        self.root.body = self.block
        Usage(self.unit).run()
        self.captured = frozenset(captured_names(self.block)) & self.locals
        """The variables that nested functions use, and so may read or assign at any time."""
        self.liveness = Liveness(self.root)
        self.exposes_variables = any(
            getattr(node, "attr", getattr(node, "id", None)) in _READS_THE_FRAME
            for node in ast.walk(self.root)
        )
        self.statements: list[Statement] = []
        self.statement_of: dict[Node, Statement] = {}
        self._number(self.block, None)

    def _number(self, block: Sequence[Node], parent: Statement | None) -> None:
        """Add a `Statement` for each node of a block, and for those nested in it."""
        previous = None
        for node in block:
            inside = list(ast.walk(node))
            statement = Statement(
                len(self.statements),
                node,
                parent,
                reads=Liveness.on_entry([node]) & referenced_names([node]),
                assigns=frozenset(bound_names([node])),
                has_loop=any(isinstance(each, (*LOOPS, *COMPREHENSIONS)) for each in inside),
                operations=sum(isinstance(each, _OPERATIONS) for each in inside),
                obstacle="it is recursive" if any(map(self._recurs, inside)) else _obstacle(node),
            )
            self.statements.append(statement)
            self.statement_of[node] = statement
            if parent is not None:
                parent.children.append(statement)
            if previous is not None:
                previous.following = statement
            previous = statement
            for nested in blocks_of(node):
                self._number(nested, statement)

    def _recurs(self, node: Node) -> bool:
        """Whether `node` calls this function, all of which a region would then have to trace."""
        if not isinstance(node, gast.Call):
            return False
        callee, name = node.func, self.code.co_name
        if isinstance(callee, gast.Attribute):
            return bool(callee.attr == name and getattr(callee.value, "id", None) == "self")
        is_method = self.code.co_varnames[:1] == ("self",)
        return getattr(callee, "id", None) == name and not is_method and name not in self.locals

    def compile(self, function: Node, free: Sequence[str]) -> CodeType:
        """The code of a `def` with these `free` variables, under this function's name and file."""
        code = compile_function(function, free, self.code)
        return code.replace(co_name=self.code.co_name, co_qualname=self.code.co_qualname)


def _as_plain_def(function: Node) -> Node:
    """A lambda becomes a `def`. What was evaluated when the function was defined is dropped."""
    body = function.body
    if isinstance(function, gast.Lambda):
        body = [gast.copy_location(gast.Return(body), body)]
    arguments = function.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for parameter in parameters_of(function):
        parameter.annotation = None
    plain = gast.FunctionDef("function", arguments, body, [], None, None, [])
    return gast.copy_location(plain, function)


def _hoist_declarations(function: Node) -> list[Node]:
    """Repeats each `global` and `nonlocal` at the top, where the scope analysis looks for them."""
    kinds = (gast.Global, gast.Nonlocal)
    declarations = [node for node in walk_scope(function.body) if isinstance(node, kinds)]
    function.body[:0] = declarations
    return declarations


def _without_annotations(block: Sequence[Node]) -> list[Node]:
    """Replaces annotations and declarations, which do nothing when they run, with `pass`."""
    plain = []
    for node in block:
        for nested in blocks_of(node):
            nested[:] = _without_annotations(nested)
        if isinstance(node, gast.AnnAssign) and node.value is not None:
            node = gast.copy_location(gast.Assign([node.target], node.value, None), node)
        elif isinstance(node, (gast.AnnAssign, gast.Global, gast.Nonlocal)):
            node = gast.copy_location(gast.Pass(), node)
        plain.append(node)
    return plain


def _obstacle(statement: Node) -> str | None:
    """Why a statement's syntax keeps it out of every region; None if it does not."""
    if isinstance(statement, _DEFINITIONS) or (
        isinstance(statement, gast.Assign) and isinstance(statement.value, gast.Lambda)
    ):
        return "it is a definition"
    if isinstance(statement, (gast.Import, gast.ImportFrom)):
        return "it is an import"
    if has_yield([statement]):
        return "it yields"
    for node in walk_scope([statement]):
        if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Del):
            return "it deletes a variable"
        if isinstance(node, gast.Raise) and node.exc is None and not _handles(statement, node):
            return "it raises the exception that is being handled"
    return None


def _handles(statement: Node, raising: Node) -> bool:
    handlers = (node for node in walk_scope([statement]) if isinstance(node, gast.ExceptHandler))
    return any(raising in walk_scope(handler.body) for handler in handlers)
