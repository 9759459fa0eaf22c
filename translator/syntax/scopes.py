"""Scope analysis: the names that a piece of code binds, refers to and captures."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

import gast

from tostatic.translator.syntax.tree import Node, marked, parameters_of

FUNCTIONS = (gast.FunctionDef, gast.Lambda)
COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)
SCOPES = (*FUNCTIONS, gast.ClassDef, *COMPREHENSIONS)


def outer_parts(scope: Node) -> list[Node]:
    """The parts of a def, lambda, class or comprehension that the enclosing scope evaluates."""
    if isinstance(scope, COMPREHENSIONS):
        return [scope.generators[0].iter]
    if isinstance(scope, gast.ClassDef):
        return [*scope.decorator_list, *scope.bases, *scope.keywords]
    parts = [*scope.args.defaults, *scope.args.kw_defaults]
    if isinstance(scope, gast.FunctionDef):
        annotations = [parameter.annotation for parameter in parameters_of(scope)]
        parts = [*scope.decorator_list, *parts, *annotations, scope.returns]
    return [part for part in parts if part is not None]


def inner_parts(scope: Node) -> list[Node]:
    """The parts of a def, lambda, class or comprehension that run in its own scope."""
    if not isinstance(scope, COMPREHENSIONS):
        return [scope.body] if isinstance(scope, gast.Lambda) else list(scope.body)
    first, *others = scope.generators
    elements = [scope.key, scope.value] if isinstance(scope, gast.DictComp) else [scope.elt]
    return [first.target, *first.ifs, *others, *elements]


def walk_scope(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node that is evaluated in the same scope as `nodes`, in no particular order."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        pending += outer_parts(node) if isinstance(node, SCOPES) else ast.iter_child_nodes(node)


def has_yield(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node, (gast.Yield, gast.YieldFrom)) for node in walk_scope(nodes))


def walrus_targets(nodes: Iterable[Node]) -> set[str]:
    """The names that `:=` binds in the scope of `nodes`, also from inside comprehensions."""
    names = set()
    for node in walk_scope(nodes):
        if isinstance(node, gast.NamedExpr):
            names.add(node.target.id)
        elif isinstance(node, COMPREHENSIONS):
            names |= walrus_targets(inner_parts(node))
    return names


def imported_name(alias: Node) -> str:
    return str(alias.asname or alias.name.partition(".")[0])


def bound_names(nodes: Iterable[Node]) -> set[str]:
    """The names that `nodes` assign or delete in their own scope."""
    names = set()
    for node in walk_scope(nodes):
        if isinstance(node, gast.Name):
            if not isinstance(node.ctx, gast.Load):
                names.add(node.id)
        elif isinstance(node, (gast.FunctionDef, gast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, gast.alias):
            names.add(imported_name(node))
        elif isinstance(node, (gast.MatchAs, gast.MatchStar, gast.MatchMapping)):
            names.update(filter(None, [getattr(node, "name", None), getattr(node, "rest", None)]))
        elif isinstance(node, COMPREHENSIONS):
            names |= walrus_targets(inner_parts(node))
    return names


def declared_names(scope: Node, kind: Node) -> set[str]:
    """The names of the scope's `global` or `nonlocal` statements, which stand at its top."""
    if not isinstance(scope, (gast.FunctionDef, gast.ClassDef)):
        return set()
    return {name for node in scope.body if isinstance(node, kind) for name in node.names}


def local_names(scope: Node) -> set[str]:
    if isinstance(scope, COMPREHENSIONS):
        return bound_names(clause.target for clause in scope.generators)
    names = bound_names(inner_parts(scope))
    names.update(parameter.name for parameter in getattr(scope, "type_params", ()))
    if isinstance(scope, FUNCTIONS):
        names.update(parameter.id for parameter in parameters_of(scope))
    return names - declared_names(scope, (gast.Global, gast.Nonlocal))


def referenced_names(nodes: Iterable[Node]) -> set[str]:
    """The names that `nodes`, or scopes nested in them, look up in the scope of `nodes`."""
    names = set()
    for node in walk_scope(nodes):
        if isinstance(node, gast.Name):
            names.add(node.id)
        elif isinstance(node, gast.Nonlocal):
            names.update(node.names)
        elif isinstance(node, SCOPES):
            names |= free_names(node)
    return names


def free_names(scope: Node) -> set[str]:
    names = referenced_names(inner_parts(scope))
    if isinstance(scope, gast.ClassDef):
        return names  # methods look past the names that the class binds
    return names - local_names(scope) - declared_names(scope, gast.Global)


def captured_names(nodes: Iterable[Node]) -> set[str]:
    """The names that scopes nested in `nodes` may still use after the statement that made them."""
    names = set()
    for node in walk_scope(nodes):
        if not isinstance(node, SCOPES):
            continue
        if _runs_at_once(node):
            names |= captured_names(inner_parts(node)) - local_names(node)
        else:
            names |= free_names(node)
    return names


def _runs_at_once(scope: Node) -> bool:
    if isinstance(scope, gast.GeneratorExp):
        return marked(scope, "immediate")
    return isinstance(scope, COMPREHENSIONS) or marked(scope, "generated")


def user_functions(root: Node) -> list[Node]:
    """The defs that the user wrote, outermost first."""
    definitions = (node for node in ast.walk(root) if isinstance(node, gast.FunctionDef))
    return [node for node in definitions if not marked(node, "generated")]
