"""In class `Model`, `self.__gain` becomes `self._Model__gain`.

The compiler would do this, but the converted function is compiled outside its class, and its
attribute names become strings.
"""

from __future__ import annotations

import ast

import gast

from tostatic.translator.syntax.tree import Node

_IDENTIFIERS = {
    gast.Name: "id",
    gast.Attribute: "attr",
    gast.FunctionDef: "name",
    gast.ClassDef: "name",
    gast.MatchAs: "name",
    gast.MatchStar: "name",
    gast.MatchMapping: "rest",
}


def mangle_private_names(function: Node, class_name: str | None) -> None:
    pending = [(child, class_name) for child in ast.iter_child_nodes(function)]
    while pending:
        node, owner = pending.pop()
        for child in ast.iter_child_nodes(node):
            opens_class = type(node) is gast.ClassDef and isinstance(child, ast.stmt)
            pending.append((child, vars(node)["name"] if opens_class else owner))
        if owner is not None:
            _mangle_node(node, owner)


def _mangle_node(node: Node, owner: str) -> None:
    if field := _IDENTIFIERS.get(type(node)):
        if name := getattr(node, field):
            setattr(node, field, _mangle(name, owner))
    elif isinstance(node, (gast.Global, gast.Nonlocal)):
        node.names = [_mangle(name, owner) for name in node.names]
    elif isinstance(node, gast.alias):
        node.name = _mangle(node.name, owner)
        node.asname = node.asname and _mangle(node.asname, owner)


def _mangle(name: str, owner: str) -> str:
    owner = owner.lstrip("_")
    is_private = name.startswith("__") and not name.endswith("__") and "." not in name
    return f"_{owner}{name}" if is_private and owner else name
