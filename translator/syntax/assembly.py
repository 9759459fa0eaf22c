"""Compiles a converted tree to a code object that reads as the user's in a traceback."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from types import CodeType

import gast

from tostatic.translator.syntax.base_pass import Unit
from tostatic.translator.syntax.source import future_flags
from tostatic.translator.syntax.tree import Node, constant, marked, place, signature


def read_local(load: Callable[[], object]) -> object:
    """Read a variable from a block's cell, with the error that a local variable would give."""
    try:
        return load()
    except NameError:
        (name,) = load.__code__.co_freevars
    raise UnboundLocalError(
        f"cannot access local variable {name!r} where it is not associated with a value"
    )


def compile_function(statement: Node, free: Sequence[str], original: CodeType) -> CodeType:
    """The code of the one function in `statement`, compiled as if in the file of `original`.

    Nothing is executed: the code comes out of a wrapper whose parameters are the `free` names.
    """
    parameters = signature(free, statement)
    wrapper = gast.FunctionDef("wrapper", parameters, [statement], [], None, None, [])
    module = gast.gast_to_ast(gast.Module([place(wrapper, statement)], []))
    file, flags = original.co_filename, future_flags(original)
    code: CodeType = compile(ast.fix_missing_locations(module), file, "exec", flags, True)
    for _ in range(2):  # from the module to the wrapper, and from that to the function
        (code,) = (value for value in code.co_consts if isinstance(value, CodeType))
    return code


def assemble(unit: Unit, original: CodeType) -> CodeType:
    """Compile a unit to a code object in which every block has its function's name."""
    root = unit.root
    root.args.defaults = []
    root.args.kw_defaults = [None] * len(root.args.kwonlyargs)
    tag = _tag_generated_lambdas(unit)
    if isinstance(root, gast.Lambda):
        statement = place(gast.Expr(root), root)
    else:
        statement = root
        # Its own name must not become a variable of the wrapper.
        root.name = unit.fresh("converted")
    free = [*unit.free, unit.operators, unit.globals, unit.read_local]
    code = compile_function(statement, free, original)

    def rename(code: CodeType, name: str, qualified: str) -> CodeType:
        constants = list(code.co_consts)
        for position, inner in enumerate(constants):
            if not isinstance(inner, CodeType):
                continue
            if inner.co_name in unit.generated or tag in inner.co_varnames:
                constants[position] = rename(inner, name, qualified)
            else:
                separator = ".<locals>." if code.co_flags & inspect.CO_NEWLOCALS else "."
                path = qualified + separator + inner.co_name
                constants[position] = rename(inner, inner.co_name, path)
        return code.replace(co_name=name, co_qualname=qualified, co_consts=tuple(constants))

    return rename(code, original.co_name, original.co_qualname)


def _tag_generated_lambdas(unit: Unit) -> str:
    """Adds a keyword parameter, by which their code objects differ from the user's lambdas."""
    tag = unit.fresh("_generated")
    nodes: list[Node] = list(ast.walk(unit.root))
    for node in nodes:
        if isinstance(node, gast.Lambda) and marked(node, "generated"):
            node.args.kwonlyargs = signature([tag], node).args
            node.args.kw_defaults = [constant(None, node)]
    return tag
