"""The conversion of a function's source to operator calls, and its cache."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import marshal
import os
import pickle
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

import gast

from tostatic.kernels.cache import cached_bytes
from tostatic.runtime.base.stack import deeper_stack
from tostatic.translator.syntax.assembly import assemble, read_local
from tostatic.translator.syntax.base_pass import Unit
from tostatic.translator.syntax.passes import CONTROL_FLOW, INSTRUMENTATION
from tostatic.translator.syntax.passes.private_names import mangle_private_names
from tostatic.translator.syntax.printing import print_tree
from tostatic.translator.syntax.pushing import pushing
from tostatic.translator.syntax.source import (
    Function,
    find_definition,
    nested_code,
    without_syntax_warnings,
)
from tostatic.translator.syntax.tail_calls import looping
from tostatic.translator.syntax.tree import Node, appended_to, parameters_of

_FRAMES_FOR_SYNTAX = 16_000
"""A long sum or a chain of `elif`s is a deep tree, and a pass takes several frames a level."""

_lock = threading.RLock()
# Both are keyed by `id`, because code objects from different files can be equal.
_conversions: dict[int, Conversion] = {}
_converted: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()
_inner_generators: dict[int, CodeType] = {}
"""The original code of each nested generator function, by the `id` of its converted code."""


class Conversion:
    """The converted code for all the functions that share one code object."""

    append_only: frozenset[str]
    """Parameters and free variables that are used only as `name.append(...)` or `.extend(...)`."""

    def __init__(
        self,
        original: CodeType,
        node: Function,
        class_name: str | None = None,
        borrowed: frozenset[str] = frozenset(),
    ) -> None:
        """Converts the tree `node` of the code `original`. See `Unit` for `borrowed`."""
        self.pushing: Conversion | None = None
        """For a generator function: the variant that passes each item to a callback, if any."""
        self.looping: Conversion | None = None
        """For a tail-recursive function: the variant that is a loop."""
        self.is_tail_recursive = False
        """Whether the variant that is a loop has no call of the function left."""
        root = _without_header(gast.ast_to_gast(node))
        mangle_private_names(root, class_name)
        unit = Unit(root, original.co_filename, original.co_name, original.co_freevars, borrowed)
        self.append_only = _append_only(unit)
        try:
            for rewrite in CONTROL_FLOW:
                rewrite(unit).run()
            self._shown = gast.gast_to_ast(root)
            for rewrite in INSTRUMENTATION:
                rewrite(unit).run()
            self._code = assemble(unit, original)
        except (RecursionError, SyntaxError) as error:
            cause = f"`{unit.name}` cannot be rewritten: {error}"
            raise unit.refusal(cause, "split it into simpler functions", root) from None
        self._hidden = unit.operators, unit.globals, unit.read_local

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_code": marshal.dumps(self._code)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _code=marshal.loads(state["_code"]))

    def register(self, original: CodeType) -> None:
        """Records which code objects are converted ones, and what their inner generators were."""
        _converted.update((id(code), code) for code in nested_code(self._code))
        _note_inner_generators(original, self._code)
        for variant in filter(None, (self.pushing, self.looping)):
            variant.register(original)

    @functools.cached_property
    def code(self) -> str:
        """The source with its control flow converted, before reads and writes are instrumented."""
        shown = self._shown
        with _lock, deeper_stack(_FRAMES_FOR_SYNTAX):
            statement = ast.Expr(shown) if isinstance(shown, ast.Lambda) else shown
            return print_tree(ast.fix_missing_locations(statement))

    def instantiate(
        self,
        function: FunctionType,
        operators: object,
        cells: Mapping[str, CellType] | None = None,
    ) -> FunctionType:
        """The converted `function`. `cells` replaces closure cells by the variable's name."""
        closure = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        closure.update(cells or {})
        hidden = map(CellType, (operators, function.__globals__, read_local))
        closure.update(zip(self._hidden, hidden, strict=True))
        converted = FunctionType(
            self._code,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            tuple(closure[name] for name in self._code.co_freevars),
        )
        converted.__kwdefaults__ = function.__kwdefaults__
        converted.__qualname__ = function.__qualname__
        converted.__module__ = function.__module__
        converted.__doc__ = function.__doc__
        return converted


def convert(function: FunctionType) -> Conversion:
    """The cached conversion of a function. Raises `NoSource` or `TranslationError`."""
    return _cached(function.__code__, lambda: _from_disk(function))


def convert_generated(code: CodeType, node: Function, borrowed: frozenset[str]) -> Conversion:
    """Converts code that was compiled from `node` and is in no file, so that `convert` knows it."""
    return _cached(code, lambda: Conversion(code, node, None, borrowed))


def _cached(code: CodeType, make: Callable[[], Conversion]) -> Conversion:
    key = id(code)
    with _lock:
        if key not in _conversions:
            with without_syntax_warnings(), deeper_stack(_FRAMES_FOR_SYNTAX):
                conversion = make()
            conversion.register(code)
            _conversions[key] = conversion
            weakref.finalize(code, _conversions.pop, key, None)
        return _conversions[key]


def _without_slices(constant: Any) -> Any:
    """A constant that `marshal`'s version 2 can write. From Python 3.14, slices are constants."""
    if isinstance(constant, CodeType):
        return constant.replace(co_consts=_without_slices(constant.co_consts))
    if type(constant) is slice:
        return ("slice", constant.start, constant.stop, constant.step)
    return tuple(map(_without_slices, constant)) if type(constant) is tuple else constant


def _from_disk(function: FunctionType) -> Conversion:
    """The conversion of a function in a file, which an earlier process may have made."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    convert_now = functools.cache(lambda: _from_source(function))
    if not text or not os.path.isfile(code.co_filename):
        return convert_now()
    # Later versions of the format depend on reference counts, and so differ between processes.
    key = [marshal.dumps(_without_slices(code), 2).hex(), text]
    try:
        saved = cached_bytes(key, ".conversion", lambda: pickle.dumps(convert_now()))
    except RecursionError:  # the tree is too deep to pickle
        return convert_now()
    conversion: Conversion = (
        convert_now() if convert_now.cache_info().currsize else pickle.loads(saved)
    )
    return conversion


def _from_source(function: FunctionType) -> Conversion:
    code, (node, class_name, _) = function.__code__, find_definition(function)
    conversion = Conversion(code, node, class_name)
    if code.co_flags & inspect.CO_GENERATOR:
        if pushing_form := pushing(node):
            conversion.pushing = Conversion(code, pushing_form, class_name)
    elif code.co_name in (*code.co_names, *code.co_freevars):
        if looping_form := looping(node, code):
            names = (x.id for x in ast.walk(looping_form) if isinstance(x, ast.Name))
            conversion.is_tail_recursive = code.co_name not in names
            conversion.looping = Conversion(code, looping_form, class_name)
    return conversion


def inner_generator(converted: FunctionType) -> FunctionType | None:
    """The original of a generator function that converted code defined, on the same cells."""
    code = _inner_generators.get(id(converted.__code__))
    cells = dict(zip(converted.__code__.co_freevars, converted.__closure__ or (), strict=True))
    if code is None or not cells.keys() >= set(code.co_freevars):
        return None
    closure = tuple(cells[name] for name in code.co_freevars)
    written = FunctionType(code, converted.__globals__, None, converted.__defaults__, closure)
    written.__kwdefaults__ = converted.__kwdefaults__
    return written


def _note_inner_generators(original: CodeType, converted: CodeType) -> None:
    """Pair each nested generator function with its original, by name and line."""

    def inner(outer: CodeType) -> Iterator[CodeType]:
        for code in nested_code(outer):
            is_generator = code.co_flags & inspect.CO_GENERATOR and code.co_name.isidentifier()
            if is_generator and code is not outer:
                yield code

    written = {(code.co_name, code.co_firstlineno): code for code in inner(original)}
    for code in inner(converted):
        if found := written.get((code.co_name, code.co_firstlineno)):
            _inner_generators[id(code)] = found
            weakref.finalize(code, _inner_generators.pop, id(code), None)


def is_converted(code: CodeType) -> bool:
    return _converted.get(id(code)) is code


def _without_header(function: Node) -> Node:
    """Drop what was evaluated when the function was defined, but keep the defaults for display."""
    if not isinstance(function, gast.Lambda):
        function.decorator_list, function.returns, function.type_params = [], None, []
        for parameter in parameters_of(function):
            parameter.annotation = None
    return function


def _append_only(unit: Unit) -> frozenset[str]:
    """The parameters and free variables whose every use is an `append` or an `extend`."""
    uses: Counter[str] = Counter()
    appends: Counter[str] = Counter()
    parameters = parameters_of(unit.root)
    for node in gast.walk(unit.root):
        if isinstance(node, gast.Name) and node not in parameters:
            uses[node.id] += 1
        elif isinstance(node, gast.Call):
            receiver: Node = appended_to(node.func)
            if isinstance(receiver, gast.Name):
                appends[receiver.id] += 1
    outside = unit.free.union(parameter.id for parameter in parameters)
    return frozenset(name for name in outside if 0 < appends[name] == uses[name])
