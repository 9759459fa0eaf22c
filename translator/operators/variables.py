"""Reads and writes of local, `nonlocal` and global variables."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, ModuleType
from typing import Any

from tostatic.kernels.index import product
from tostatic.runtime.base.errors import is_user_frame
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.ops import elementwise
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.values import Array, Scalar
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.syntax.passes.jumps import RETURN_VALUE
from tostatic.translator.tracing.guards import Source
from tostatic.translator.tracing.markers import UNBOUND, Variant
from tostatic.translator.tracing.places import Cell
from tostatic.translator.tracing.trace import current_trace

from . import hash_tables
from .protocols import as_key

_NAMED = frozenset({Array, Scalar, Tensor})


def bound(value: Any, kind: type[Exception], message: str) -> Any:
    """Return `value`, raising `kind(message)` on the paths where it is unbound."""
    if value is UNBOUND:
        raise kind(message)
    if type(value) is not Variant:
        return value
    options = {number: option for number, option in value.options.items() if option is not UNBOUND}
    trace = current_trace()
    for number in value.options.keys() - options.keys():
        exists = trace.emit(elementwise.not_equal, value.tag, trace.builder.index(number))
        trace.check(exists, Failure(kind, lambda: kind(message)))
    if len(options) == 1:
        return next(iter(options.values()))
    return value if len(options) == len(value.options) else Variant(value.tag, options)


def read(value: Any, name: str, is_free: bool = False) -> Any:
    """Return the value of a variable, raising on the paths where it is unbound."""
    if type(value) is not Variant:
        if type(value) in _NAMED and is_user_frame(sys._getframe(1)):
            _suggest_name(value, name)
        return value
    if is_free:
        message = f"cannot access free variable {name!r} where it is not associated with a value"
        return bound(value, NameError, f"{message} in enclosing scope")
    message = f"cannot access local variable {name!r} where it is not associated with a value"
    return bound(value, UnboundLocalError, message)


def _suggest_name(value: Any, name: str) -> None:
    """Let printed Programs call a value by the first name under which the user's code reads it."""
    staged = value._data if type(value) is Tensor else value
    if type(staged) is Scalar:
        variable = staged.expression
    elif type(staged) is Array and _is_whole(staged):
        variable = staged.storage.get()[0]
    else:
        return
    if isinstance(variable, Variable) and name != RETURN_VALUE:
        staged.context.builder.suggested.setdefault(variable, name)


def _is_whole(array: Array) -> bool:
    """Whether an array shows all of its storage, unlike a slice, whose name would mislead."""
    shape, stored = array.window.shape, array.storage.type.shape
    return shape == stored or product(shape) == product(stored)


def new(value: Any) -> Any:
    """Register the container that a display such as `[...]` has just made, and return it."""
    if isinstance(value, dict | set) and (table := hash_tables.track(value)) is not value:
        return table
    if isinstance(value, dict):
        entries = [(as_key(key), item) for key, item in value.items()]
        value.clear()
        value.update(entries)
    elif isinstance(value, set):
        if any(as_key(member) is not member for member in value):
            value = hash_tables.track({as_key(member) for member in value})
    return current_trace().new(value)


def imported(value: Any) -> Any:
    """Guard a value that `from module import name` has just read, and return it."""
    from .members import load_attribute

    frame, captures = sys._getframe(1), current_trace().captures
    candidates = [
        (module, name)
        for module in _imported_modules(frame)
        for name in frame.f_code.co_names
        if vars(module).get(name, UNBOUND) is value
    ]
    if len(candidates) == 1:
        return load_attribute(*candidates[0])
    for module, name in candidates:
        read = f"{captures.guards.constant(vars(module))}.get({name!r})"
        captures.require_identity(Source(read, f"{module.__name__}.{name}"), value)
    return captures.fixed(value, getattr(value, "__name__", "an imported value"), constant=True)


def _imported_modules(frame: FrameType) -> set[ModuleType]:
    """Return the modules that an import in this frame may name, relative ones included."""
    parents = str(frame.f_globals.get("__package__") or "").split(".")
    prefixes = [parents[:count] for count in range(len(parents) + 1)]
    paths = (".".join(filter(None, (*x, name))) for x in prefixes for name in frame.f_code.co_names)
    return {module for module in map(sys.modules.get, paths) if isinstance(module, ModuleType)}


def assign(names: Any, name: str, value: Any) -> Any:
    """Evaluate `name := value` for a global or `nonlocal` name."""
    names[name] = value
    return value


def own_cells(reader: FunctionType) -> None:
    """Record that the cells which `reader` closes over were made by this call."""
    for cell in reader.__closure__ or ():
        current_trace().new(cell)


class Cells:
    """The variables that `reader` closes over, for a function that declared them `nonlocal`."""

    def __init__(self, reader: Callable[[], Any]) -> None:
        self._cells = dict(zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True))

    def __setitem__(self, name: str, value: Any) -> None:
        trace, cell = current_trace(), self._cells[name]
        trace.write(Cell(cell, name, trace.birth(cell)), value)

    def __delitem__(self, name: str) -> None:
        bound(Cell(self._cells[name], name).get(), NameError, f"name {name!r} is not defined")
        self[name] = UNBOUND


class Globals:
    """A module's globals as a mapping, with guarded reads and journalled writes."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def _load(self, name: str, appends: bool = False) -> Any:
        place = current_trace().overlays.of_global(self._namespace, name)
        return place.read(appends)

    def __getitem__(self, name: str) -> Any:
        return self._read(name, appends=False)

    def _read(self, name: str, appends: bool) -> Any:
        value = self._load(name, appends)
        if value is UNBOUND:
            value = getattr(builtins, name, UNBOUND)
            value = current_trace().captures.library_member(vars(builtins), name, value)
        return bound(value, NameError, f"name {name!r} is not defined")

    def receiver(self, name: str) -> Any:
        return self._read(name, appends=True)

    def __setitem__(self, name: str, value: Any) -> None:
        trace = current_trace()
        trace.write(trace.overlays.of_global(self._namespace, name), value)

    def __delitem__(self, name: str) -> None:
        bound(self._load(name), NameError, f"name {name!r} is not defined")
        self[name] = UNBOUND
