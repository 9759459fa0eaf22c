"""The skeleton of a function: its own Python, with a hook before each statement and in each call.

Statement number 3, `y = f(x)`, becomes:

    if _quiet[3]:
        y = f(x)
    elif (_jump := _frame.run(3)) is None:
        y = _frame.callee(3, f)(x)
    elif _jump == BREAK:
        break

`run` may execute a compiled region in place of this statement and those after it. Every variable
lives in a cell, through which a region reads and assigns it. The skeleton is still one Python frame
at the user's lines, so generators, tracebacks and `super()` work as they do in the plain function.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Callable, Hashable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

import gast

from tostatic.translator.syntax.flow import blocks_of, escaping_jumps
from tostatic.translator.syntax.scopes import COMPREHENSIONS
from tostatic.translator.syntax.source import nested_code
from tostatic.translator.syntax.templates import OPERATORS, expand
from tostatic.translator.syntax.tree import Node, clone, parameters_of, place, variable

from .body import FunctionBody


class Jump(enum.IntEnum):
    """How control leaves a region."""

    NONE = 0
    BREAK = 1
    CONTINUE = 2
    RETURN = 3


JUMP_OF = {gast.Break: Jump.BREAK, gast.Continue: Jump.CONTINUE, gast.Return: Jump.RETURN}
_TAKING = {Jump.BREAK: "break", Jump.CONTINUE: "continue", Jump.RETURN: "return FRAME.result()"}
_LIST_VARIABLES = ("locals", "vars", "dir")


class Skeleton:
    """The skeleton's code. It starts with `_frame = enter(function)`.

    The closure of that `function` holds the cells of the variables, at the indices in `positions`.
    """

    def __init__(self, body: FunctionBody) -> None:
        self._body = body
        self._own = [body.unit.fresh(stem) for stem in ("_enter", "_frame", "_quiet", "_jump")]
        self.hidden = [*self._own, *body.operands.values()]
        """The variables that the skeleton adds."""
        enter, _, quiet, _ = self._own
        names = sorted([*body.variables, quiet])
        self.positions = {name: position for position, name in enumerate(names)}
        self.quiet_position = self.positions[quiet]
        root = body.root
        parameters = {parameter.id for parameter in parameters_of(root)}
        statements = [*body.declarations]
        for name in sorted({*body.locals, quiet} - parameters):
            statements += self._expand("NAME: object", root, NAME=variable(name, root))
        cells = [variable(name, root) for name in names]
        statements += self._expand("FRAME = ENTER(lambda: (CELLS,))", root, CELLS=cells)
        statements += self._block(body.block)
        name = body.unit.fresh("skeleton")
        function = gast.FunctionDef(name, root.args, statements, [], None, None, [])
        code = body.compile(place(function, root), [*body.code.co_freevars, enter])
        self.code = _with_original_functions(code, body.code)
        self._enter_position = self.code.co_freevars.index(enter)

    def instantiate(self, function: FunctionType, enter: CellType) -> Callable[..., Any]:
        """The skeleton with the globals, closure and defaults of `function`."""
        cells, at = function.__closure__ or (), self._enter_position
        closure = (*cells[:at], enter, *cells[at:])
        made = FunctionType(self.code, function.__globals__, None, function.__defaults__, closure)
        made.__kwdefaults__ = function.__kwdefaults__
        return made

    def _expand(self, text: str, at: Node, **values: object) -> list[Node]:
        for placeholder, name in zip(("ENTER", "FRAME", "QUIET", "JUMP"), self._own, strict=True):
            values[placeholder] = variable(name, at)
        return expand(text, values, at=at, operators=OPERATORS, final=False)

    def _block(self, block: Sequence[Node]) -> list[Node]:
        hooked: list[Node] = []
        jumps: set[Node] = set()
        for node in reversed(block):
            jumps |= escaping_jumps([node])
            hooked += self._statement(node, jumps)
        return hooked[::-1]

    def _statement(self, node: Node, jumps: set[Node]) -> list[Node]:
        """A statement with its hooks. `jumps` are the ways out of a region that starts here."""
        if isinstance(node, (gast.FunctionDef, gast.ClassDef)):
            return [clone(node)]
        number = self._body.statement_of[node].number
        text = "(JUMP := FRAME.run(NUMBER)) is None: HOOKED"
        text += "".join(
            f"\nelif JUMP == {int(jump)}: {_TAKING[jump]}"
            for jump in sorted(map(JUMP_OF.__getitem__, jumps))
        )
        if blocks_of(node):
            hooked = [self._compound(node, number)]
            return self._expand(f"if QUIET[NUMBER] or {text}", node, NUMBER=number, HOOKED=hooked)
        return self._expand(
            f"if QUIET[NUMBER]: PLAIN\nelif {text}",
            node,
            NUMBER=number,
            PLAIN=[self._with_calls(clone(node), None)],
            HOOKED=[self._with_calls(clone(node), number)],
        )

    def _compound(self, node: Node, number: int) -> Node:
        """A copy of a compound statement, with hooks in its blocks and in its header's calls."""
        copy = clone(node)
        for block, original in zip(blocks_of(copy), blocks_of(node), strict=True):
            block[:] = self._block(original)
        headers = [(copy, "test"), (copy, "iter"), (copy, "subject")]
        headers += [(item, "context_expr") for item in getattr(copy, "items", ())]
        for owner, field in headers:
            header = getattr(owner, field, None)
            if header is not None and any(isinstance(x, gast.Call) for x in ast.walk(header)):
                (either,) = self._expand(
                    "PLAIN if QUIET[NUMBER] else HOOKED",
                    header,
                    NUMBER=number,
                    PLAIN=self._with_calls(clone(header), None),
                    HOOKED=self._with_calls(header, number),
                )
                setattr(owner, field, either.value)
        return copy

    def _with_calls(self, node: Node, number: int | None) -> Node:
        """Hooks the calls in `node` if a statement's `number` is given, and hides our variables."""
        if isinstance(node, list):
            return [self._with_calls(item, number) for item in node]
        if not isinstance(node, ast.AST) or isinstance(node, gast.Lambda):
            return node
        for field, value in ast.iter_fields(node):
            setattr(node, field, self._with_calls(value, number))
        if not isinstance(node, gast.Call):
            return node
        call: Node = node
        if getattr(call.func, "id", None) in _LIST_VARIABLES and not (call.args or call.keywords):
            return self._expand("FRAME.without_hidden(CALL)", call, CALL=call)[0].value
        if number is not None:
            (hook,) = self._expand("FRAME.callee(NUMBER, F)", call, NUMBER=number, F=call.func)
            call.func = hook.value
        return call


def _with_original_functions(skeleton: CodeType, original: CodeType) -> CodeType:
    """The skeleton's code, with each nested function's code object replaced by the user's.

    A nested function's source is found by its code object, so it must be the original.
    """
    originals = {_identity(code): code for code in nested_code(original) if code is not original}

    def restored(code: CodeType) -> CodeType:
        constants = (
            originals.get(_identity(value)) or restored(value)
            if isinstance(value, CodeType)
            else value
            for value in code.co_consts
        )
        return code.replace(co_consts=tuple(constants))

    return restored(skeleton)


def _identity(code: CodeType) -> Hashable:
    """Equal for two compilations of one nested function, and for no other pair."""
    is_comprehension = code.co_name.strip("<>") in _COMPREHENSION_NAMES
    if is_comprehension or not any(column for _, _, _, column in code.co_positions()):
        return id(code)
    names = code.co_name, code.co_freevars, code.co_varnames, code.co_names
    return names, code.co_firstlineno, frozenset(code.co_positions())


_COMPREHENSION_NAMES = {kind.__name__.lower() for kind in COMPREHENSIONS} | {"genexpr"}
