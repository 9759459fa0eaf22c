"""Moves `global` and `nonlocal` to the top of their scope and drops local annotations.

Both hold for a whole function, so neither may move into a block's closure. Python does not
evaluate the annotation of a local variable, and rejects one on a `nonlocal`.
"""

from __future__ import annotations

import ast
import sys

import gast

from tostatic.translator.syntax.base_pass import Pass, Unit
from tostatic.translator.syntax.scopes import SCOPES, imported_name, local_names, walk_scope
from tostatic.translator.syntax.tree import Node, place, prepend


class _ImportsAsAssignments(ast.NodeTransformer):
    """With `global m`, `import m` becomes `import m as _m; m = _m`, a store that is journaled."""

    def __init__(self, unit: Unit, declared: set[str]) -> None:
        self.unit, self.declared = unit, declared

    def visit(self, node: Node) -> Node:
        return node if isinstance(node, SCOPES) else super().visit(node)

    def visit_Import(self, node: Node) -> list[Node]:
        statements = [node]
        for alias in node.names:
            # A plain `import a.b` binds `a`, which no `as` can express.
            if (name := alias.asname or alias.name) in self.declared:
                alias.asname = self.unit.fresh(f"_{name}")
                (store,) = gast.parse(f"{name} = {alias.asname}").body
                for part in ast.walk(store):
                    gast.copy_location(part, node)
                statements.append(store)
        return statements

    visit_ImportFrom = visit_Import


class Declarations(Pass):
    """Hoists `global` and `nonlocal` statements, and drops local annotations."""

    def visit_FunctionDef(self, node: Node) -> Node:
        kinds = (gast.Global, gast.Nonlocal)
        declarations = [item for item in walk_scope(node.body) if isinstance(item, kinds)]
        declarations.sort(key=lambda item: item.lineno)
        declared = {name for item in declarations for name in item.names}
        if declared and isinstance(node, gast.FunctionDef):
            _ImportsAsAssignments(self.unit, declared).generic_visit(node)
        self._refuse_hidden_stores(node, declared)
        # Later passes drop code, but what it binds is still local. So the names are recorded now,
        # with the declarations at the top, where `local_names` looks for them.
        node.body = [item for item in node.body if not isinstance(item, kinds)]
        prepend(node, declarations)
        node.variables = local_names(node)
        node.body = [item for item in node.body if not isinstance(item, kinds)]
        self.generic_visit(node)
        prepend(node, declarations)
        return node

    visit_ClassDef = visit_FunctionDef

    def visit_Global(self, node: Node) -> Node:
        return place(gast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_Assert(self, node: Node) -> Node:
        return place(gast.Pass(), node) if sys.flags.optimize else self.generic_visit(node)

    def visit_AnnAssign(self, node: Node) -> Node:
        self.generic_visit(node)
        if self.in_class_body:
            return node
        if node.value is None and isinstance(node.target, gast.Name):
            return place(gast.Pass(), node)
        if node.value is None:  # Python still evaluates the `a` and `i` of `a.b: T` and `a[i]: T`
            parts = filter(None, [node.target.value, getattr(node.target, "slice", None)])
            return [place(gast.Expr(part), node) for part in parts]
        return gast.copy_location(gast.Assign([node.target], node.value, None), node)

    def _refuse_hidden_stores(self, scope: Node, declared: set[str]) -> None:
        """Refuse statements that bind a declared name with no assignment to journal."""
        for node in walk_scope(scope.body) if declared else ():
            if isinstance(node, (gast.FunctionDef, gast.ClassDef)):
                name = node.name
            elif isinstance(node, gast.alias):
                name = imported_name(node)
            elif isinstance(node, gast.ExceptHandler) and node.name is not None:
                name = node.name.id
            else:
                continue
            if name in declared:
                raise self.unit.refusal(
                    f"`{name}` is global or nonlocal, and is bound by `def`, `class`, `import`"
                    " or `except`",
                    f"bind a local name there, then assign it to `{name}`",
                    node,
                )
