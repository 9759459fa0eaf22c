"""Finds the tree of a live function in its source file."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import linecache
import os
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

from tostatic.runtime.base.errors import Location, TranslationError

from .notebook_cells import bodies_of_magics, link_to_source

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

SENT_SOURCES: dict[str, None] = {}
"""The source texts that came with pickled functions, whose file names cloudpickle drops."""


class NoSource(Exception):
    """The function was made by `exec`, typed at a bare prompt, or shipped without its source."""


class Definition(NamedTuple):
    """A def or lambda in a parsed source file."""

    node: Function
    class_name: str | None
    """The innermost enclosing class, which private names are mangled with."""
    statement: ast.stmt
    """The top-level statement that holds the function."""


@contextlib.contextmanager
def without_syntax_warnings() -> Iterator[None]:
    """Silences the warnings that Python already gave when it first compiled a file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        yield


def future_flags(code: CodeType) -> int:
    return code.co_flags & __future__.annotations.compiler_flag


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code` and every code object in it."""
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from nested_code(value)


def find_definition(function: FunctionType) -> Definition:
    """The tree that compiles to a function's code. Raises `NoSource` or `TranslationError`."""
    code = function.__code__
    file = code.co_filename
    if file.startswith("<frozen "):
        file = function.__globals__.get("__file__") or file
    for _ in range(2):
        text = "".join(linecache.getlines(file, function.__globals__))
        if text and (definition := _search(text, code)):
            return definition
        linecache.checkcache(file)  # the cached text may be older than a reloaded module
    for sent in reversed([*SENT_SOURCES]):
        if definition := _search(sent, code):
            return definition
    for body in bodies_of_magics():
        if definition := _search(body, code):
            link_to_source(code, body)
            return definition
    if not text or not os.path.isfile(file):
        raise NoSource(f"the source of {code.co_qualname} is not available")
    raise TranslationError(
        f"the source of `{code.co_name}` has changed since the function was defined",
        "reload its module or restart Python",
        Location(file, code.co_firstlineno, code.co_name),
    )


class _File:
    """A parsed source file, with its definitions indexed by line."""

    def __init__(self, text: str, name: str, flags: int) -> None:
        self._name = name
        self._flags = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._module = ast.parse(text.removeprefix("\ufeff"), name)
        self.definitions: dict[int, list[Definition]] = {}
        for statement in self._module.body:
            self._index(statement)

    def _index(self, statement: ast.stmt) -> None:
        pending: list[tuple[ast.AST, str | None]] = [(statement, None)]
        while pending:
            node, class_name = pending.pop()
            if isinstance(node, Function):
                first = [*getattr(node, "decorator_list", ()), node][0]
                definition = Definition(node, class_name, statement)
                self.definitions.setdefault(first.lineno, []).append(definition)
            for child in ast.iter_child_nodes(node):
                if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt):
                    pending.append((child, node.name))
                else:
                    pending.append((child, class_name))

    def compile(self, statements: list[ast.stmt]) -> list[CodeType]:
        module = ast.Module(statements, [])
        code = compile(module, self._name, "exec", self._flags, dont_inherit=True)
        return list(nested_code(code))

    @functools.cached_property
    def compiled(self) -> list[CodeType]:
        return self.compile(self._module.body)


_load = functools.lru_cache(maxsize=16)(_File)


def _search(text: str, code: CodeType) -> Definition | None:
    try:
        file = _load(text, code.co_filename, future_flags(code))
        definition = _choose(file, code)
        if definition is None:
            return None
        # IPython compiles a cell one statement at a time, and the bytecode of `module.call()`
        # depends on whether the compiler saw the import.
        if _is_among(code, file.compiled) or _is_among(code, file.compile([definition.statement])):
            return definition
    except (SyntaxError, ValueError):
        pass
    return None


def _choose(file: _File, code: CodeType) -> Definition | None:
    """The definition on the code's first line, which among lambdas is found by its columns."""
    is_lambda = code.co_name == "<lambda>"
    on_line = file.definitions.get(code.co_firstlineno, [])
    found = [item for item in on_line if isinstance(item.node, ast.Lambda) == is_lambda]
    if len(found) <= 1:
        return found[0] if found else None
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    if not spans:
        # The instructions of `lambda: 1` may have no columns, but then its bytecode says it all.
        return next((item for item in found if _same(code, _compile_alone(file, item))), None)
    around = []
    for item in found:
        assert isinstance(item.node, ast.Lambda)
        body = item.node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        if any(start <= first and last <= end for first, last in spans):
            around.append((start, item))
    # An outer lambda holds the instructions of an inner one too, and starts before it.
    return max(around, key=lambda pair: pair[0])[1] if around else None


def _compile_alone(file: _File, definition: Definition) -> CodeType:
    node = definition.node
    assert isinstance(node, ast.Lambda)
    module = file.compile([ast.copy_location(ast.Expr(node), node)])[0]
    # Lambdas among its defaults come first.
    return [value for value in module.co_consts if isinstance(value, CodeType)][-1]


def _is_among(live: CodeType, versions: list[CodeType]) -> bool:
    return any(_same(live, code) for code in versions if code.co_firstlineno == live.co_firstlineno)


def _same(live: CodeType, fresh: CodeType) -> bool:
    if any("@pytest_ar" in code.co_names for code in nested_code(live)):
        # pytest has rewritten the asserts, which only adds names.
        return set(fresh.co_names) <= set(live.co_names) and fresh.co_name == live.co_name
    return _fingerprint(live) == _fingerprint(fresh)


def _fingerprint(value: object) -> object:
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
        return value.co_code, names, counts, _fingerprint(value.co_consts)
    if isinstance(value, (tuple, frozenset)):
        return type(value)(map(_fingerprint, value))
    # The text tells 0.0 from -0.0 and makes a NaN equal itself.
    return type(value), repr(value) if isinstance(value, (float, complex)) else value
