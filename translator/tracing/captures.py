"""Captured values: the caller's arguments, globals and closures, as the trace sees them.

Each value is guarded when it is read. A container is shadowed by a copy that holds traced values.
Any other object stays itself, and its attributes are captured one by one, through `overlays`.
Writes to any of them are kept in `deferred_writes` until the Program has run.
"""

from __future__ import annotations

import collections
import enum
import functools
import gc
import os
from collections.abc import Callable, Iterable
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
)
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import is_python_tuple
from tostatic.runtime.sparse.selected_rows import SelectedRows
from tostatic.runtime.staging.context import no_staging
from tostatic.runtime.staging.storage import AliasingError
from tostatic.runtime.staging.values import Staged
from tostatic.runtime.tensor.lod_tensor import LoDTensor
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.input_spec import InputSpec, check_against, is_supported

from . import aspects, calls_in_progress, facades, memory, places
from .attribute_columns import AttributeColumns
from .deferred_writes import Write
from .function_guards import FunctionGuards
from .guards import Source, spelling
from .inputs import LONGEST_LIST_OF_INPUTS
from .kinds import BY_VALUE, RANDOM_STATE, is_fixed_by_identity
from .lazy_variants import LazyVariant
from .markers import UNBOUND, AppendOnlyList, HostObject, Variant
from .places import MUTABLE_CONTAINERS, Cell, Contents
from .ragged import take_ragged
from .sparse_tables import TracedTable
from .user_code import is_user_class, is_user_function

if TYPE_CHECKING:
    from .trace import Trace

_RUNS = (list, collections.deque)
"""The containers in which `Rows` may stand for items."""


class Found(NamedTuple):
    """A captured value: the real object, where the guards find it, and its traced stand-in."""

    real: Any
    source: Source
    traced: Any


class _ListEnd:
    """The end of the caller's list, to which a buffer's items are appended, each only once."""

    def __init__(self, items: list[Any]) -> None:
        self._items, self._stored = items, 0

    def store(self, buffer: list[Any]) -> None:
        self._items += buffer[self._stored :]
        self._stored = len(buffer)

    def load(self) -> int:
        return self._stored


class _Cells:
    """The numbers in a list of equally long lists, for `Captures.scanned` to count."""

    def __init__(self, table: list[list[Any]]) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table) * len(self._table[0])


class Captures:
    """All the values that one trace has captured."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.guards = trace, trace.guards
        self.functions = FunctionGuards(trace.guards)
        self.columns = AttributeColumns(trace)
        self.specs: dict[str, InputSpec] = {}
        self.objects: dict[str, int] = {}
        """The guard function's expression for each object that runs need, and its position."""
        self.is_fetched_from = False
        """Whether a run looks any of `objects` up in `calls_in_progress`."""
        self.scanned: dict[Source, None] = {}
        """The caller's containers whose every item the guards look at on each call."""
        self.copied: dict[Source, Found] = {}
        """The caller's objects that `copy.deepcopy` has copied, which it does once for each."""
        self.has_buffers = False
        """Whether an `AppendOnlyList` has been given a buffer."""
        self._by_real: dict[int, Found] = {}
        self._by_traced: dict[int, Found] = {}

    def find(self, traced: Any) -> Found | None:
        """The capture that a traced value stands for, or None if it is not the caller's."""
        return self._by_traced.get(id(traced))

    def foreign_arrays(self) -> list[str]:
        """The paths of the arrays of other libraries that the trace met, and could not take in."""
        met = (x for x in self._by_real.values() if x.traced is x.real)
        arrays = (x for x in met if hasattr(type(x.real), "__dlpack__"))
        return [x.source.path for x in arrays if not isinstance(x.real, np.generic)]

    def fetcher(self, source: Source, real: Any) -> Callable[[Any], Any]:
        """A function that returns, at run time, the object at `source` in the running call."""
        self.trace.summaries.abandon()
        if self.trace.exporting:
            return lambda values: real
        position, self.is_fetched_from = self.position_of(source), True
        return lambda values: calls_in_progress.current().objects[position]

    def position_of(self, source: Source) -> int:
        """Where the object at `source` is among those that the guard function gathers."""
        self.trace.summaries.abandon()
        return self.objects.setdefault(source.local, len(self.objects))

    def _register(self, real: Any, source: Source, traced: Any) -> Any:
        self._by_real[id(real)] = self._by_traced[id(traced)] = Found(real, source, traced)
        return traced

    def fixed(self, value: Any, path: str, constant: bool = False) -> Any:
        """Capture an object that every call has in common, such as the compiled function."""
        found = self._by_real.get(id(value))
        if not isinstance(value, FunctionType):
            self.trace.summaries.abandon()  # it is reached through no place, and may change
        if found is not None and found.source.local == self.guards.constant(value):
            return found.traced
        return self._take_whole(value, Source(self.guards.constant(value), path), constant)

    def take(
        self, value: Any, source: Source, constant: bool = False, appends: bool = False
    ) -> Any:
        """Capture the caller's `value`: add its guards, and return the traced value for it."""
        if isinstance(value, Staged | Variant | facades.Facade) or self.trace.birth(value):
            return value
        if isinstance(value, InputSpec) and self.trace.exporting:
            return self.trace.inputs.declared(value, source.path)
        found = self._by_real.get(id(value))
        # Each argument of an exported Program is fed separately.
        if found is not None and (self.trace.started or not self.trace.exporting):
            if isinstance(found.traced, AppendOnlyList) and not appends:
                raise AliasingError(f"`{source.path}` is both appended to and read")
            if found.source != source:
                condition = f"{source} is {found.source}"
                expected = f"the same object as {found.source.shown}"
                aspect = aspects.CODE if is_fixed_by_identity(value) else aspects.VALUE
                self.guards.require_same(condition, source, aspect, value, expected)
            return found.traced
        if is_fixed_by_identity(value):
            self.require_identity(source, value)
            return value
        kind = type(value)
        condition = f"type({source}) is {self.guards.constant(kind)}"
        self.guards.require_same(condition, source, aspects.TYPE, value)
        if (taken := facades.capture(self.trace, value, source, constant)) is not NotImplemented:
            is_mutable = isinstance(taken, facades.Facade) and taken.is_mutable
            return self._register(value, source, taken) if is_mutable else taken
        if kind in (int, float, complex) or (
            isinstance(value, np.generic) and is_supported(value.dtype)
        ):
            return self.trace.inputs.number(value, source, constant)
        if isinstance(value, BY_VALUE) or (isinstance(value, tuple) and not is_python_tuple(value)):
            self.guards.require_same(
                self._equals(source.local, value), source, aspects.VALUE, value
            )
            self._take_keys(value if isinstance(value, frozenset) else (), source)
            return self._register(value, source, value) if is_user_class(kind) else value
        if isinstance(value, tuple):
            self.scanned[source] = None
            items = tuple.__new__(kind, self._items(value, source, constant))
            return self._register(value, source, items) if places.has_dict(value) else items
        if kind is slice:
            parts = ("start", "stop", "step")
            return slice(*(self.member(value, source, part, constant=True) for part in parts))
        if appends and kind is list and not self.trace.strategy.exact:
            return self._register(value, source, self._append_only(value, source))
        if kind is dict and (lazy := self._lazy_dict(value, source)) is not None:
            return lazy
        if isinstance(value, MUTABLE_CONTAINERS):
            return self._shadow(value, source, constant)
        return self._register(value, source, self._object(value, source))

    def _lazy_dict(self, value: dict[Any, Any], source: Source) -> Any:
        from .lazy_dicts import lazy_dict

        lazy = lazy_dict(self.trace, value, source)
        if lazy is not None:
            # `find` must not know it, or it could be handed out with its entries unguarded.
            self._by_real[id(value)] = Found(value, source, lazy)
        return lazy

    def _take_whole(self, value: Any, source: Source, constant: bool = False) -> Any:
        """Like `take`, for the tracer's own use, which needs a dict to be a real one."""
        traced = self.take(value, source, constant)
        return traced.give_up() if isinstance(traced, LazyVariant) else traced

    def _append_only(self, value: list[Any], source: Source) -> AppendOnlyList:
        """The stand-in for a list of the caller's that the function only adds to."""
        stand_in = AppendOnlyList(list, self.fetcher(source, value))
        if not self.trace.exporting and self.trace.inputs.history.buffers_appends:
            end = self.guards.source(f"{self.guards.constant(_ListEnd)}({source})", source.path)
            stand_in.buffer, self.has_buffers = [], True
            self.trace.deferred.add_list(
                stand_in.buffer, end, _ListEnd.store, _ListEnd.load, source.path
            )
        return stand_in

    def _equals(self, expression: str, value: Any) -> str:
        """The condition that `expression` is indistinguishable from `value`."""
        constant = self.guards.constant
        parts = value if type(value) is list else (value,)
        if all(isinstance(part, str | bytes | np.dtype) for part in parts):
            return f"{expression} == {constant(value)}"
        return f"{constant(spelling)}({expression}) == {constant(spelling(value))}"

    def library_member(self, namespace: dict[str, Any], name: str, value: Any) -> Any:
        """Capture a member of a library's module, with a guard that nobody has patched it."""
        if namespace.get(name) is not value:
            return value
        read = f"{self.guards.constant(namespace)}.get({name!r})"
        path = f"{namespace['__name__']}.{name}"
        if is_user_function(value) or is_user_class(type(value)):
            return self.take(value, self.guards.source(read, path))
        condition = f"{read} is {self.guards.constant(value)}"
        self.guards.require(condition, f"{path} is not patched", is_structural=True)
        return value

    def observe(self, function: Any, args: tuple[Any, ...], path: str) -> Any:
        """Capture the result of a pure look-up, `function(*args)`, which the guards repeat.

        The result is UNBOUND if the function raises.
        """
        parts = [self.find(each) or Found(each, None, each) for each in (function, *args)]  # type: ignore[arg-type]
        names = (str(part.source or self.guards.constant(part.real)) for part in parts)
        source = self.guards.source(
            f"{self.guards.constant(_result_or_unbound)}({', '.join(names)})", path
        )
        with no_staging():
            value = _result_or_unbound(*(part.real for part in parts))
        return self.take(value, source, constant=True)

    def require_bases(self, cls: type) -> None:
        """Guard that a class keeps its method resolution order."""
        constant = self.guards.constant
        self.guards.require(
            f"{constant(cls)}.__mro__ is {constant(cls.__mro__)}",
            f"{cls.__qualname__} has the same bases",
            is_structural=True,
        )

    def require_identity(self, source: Source, value: Any) -> None:
        expected = self.guards.constant(value)
        if source.local != expected:
            is_data = value is not UNBOUND and isinstance(value, bool | enum.Enum | None)
            aspect = aspects.VALUE if is_data else aspects.CODE
            self.guards.require_same(f"{source} is {expected}", source, aspect, value)

    def member(self, owner: Any, source: Source, name: str, constant: bool = False) -> Any:
        """Capture an attribute that the owner's type always has."""
        self.trace.summaries.abandon()
        found = self.guards.source(f"{source}.{name}", f"{source.path}.{name}")
        return self._take_whole(getattr(owner, name), found, constant)

    def _object(self, value: Any, source: Source) -> Any:
        """Capture a value that is no number and no plain container, according to its type."""
        if type(value) in (np.ndarray, np.memmap) or memory.is_device_array(value):
            return self._array(value, source)
        if isinstance(value, Tensor):
            from .traced_tape import take_tensor

            return take_tensor(self.trace, value, source)
        if type(value) is LoDTensor:
            return take_ragged(self.trace, value, source)
        if type(value) is SelectedRows:
            return TracedTable(self.trace, value, source)
        if memory.is_foreign_device_array(value):
            view = f"{self.guards.constant(memory.as_device_array)}({source})"
            return self.take(memory.as_device_array(value), self.guards.source(view, source.path))
        if isinstance(value, MethodType) and not _is_draw(value):
            owner = self.member(value, source, "__self__")
            return MethodType(self.member(value, source, "__func__"), owner)
        if isinstance(value, BuiltinMethodType | MethodType):
            name = self.member(value, source, "__name__")
            return self.trace.operators.load_attribute(self.member(value, source, "__self__"), name)
        if type(value) is functools.partial:
            function, args, keywords = (
                self.member(value, source, x) for x in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)
        if type(value) is MappingProxyType:
            behind = f"{self.guards.constant(gc.get_referents)}({source})[0]"
            found = self.guards.source(behind, source.path)
            mapping = self._take_whole(gc.get_referents(value)[0], found)
            return MappingProxyType(mapping) if type(mapping) is dict else value
        if type(value) in places.VIEWS_OF_DICTS:
            return getattr(
                self.member(value, source, "mapping"), places.VIEWS_OF_DICTS[type(value)]
            )()
        if value is os.environ:
            self.require_identity(source, value)
            return self.trace.operators.environment()
        if isinstance(value, FunctionType):
            self.functions.require(value, source)
        elif isinstance(value, RANDOM_STATE):
            return HostObject(type(value), self.fetcher(source, value))
        elif isinstance(value, enum.Enum):
            self.require_identity(source, value)
        return value

    def _array(self, value: Any, source: Source) -> Any:
        if not is_supported(value.dtype):
            raise TranslationError(
                f"`{source.path}` has dtype {value.dtype}, which cannot be compiled",
                "use bool, integers, float16 to float64 or complex, in the machine's byte order",
            )
        spec = self.specs.get(source.path)
        if spec is not None:
            check_against(spec, value, source.path)
        return self.trace.inputs.array(value, source, spec)

    def _items(self, value: Any, source: Source, constant: bool) -> list[Any]:
        """Capture the items of a list or a tuple one by one, with a guard on their number."""
        self.guards.require_same(f"len({source}) == {len(value)}", source, aspects.LENGTH, value)
        self.columns.note_list(value, source)
        constant = constant or len(value) > LONGEST_LIST_OF_INPUTS
        if len(value) > LONGEST_LIST_OF_INPUTS and {*map(type, value)} <= {int, str, bool, float}:
            # One comparison in place of a line for each item; `repr` tells 1 from 1.0 and True.
            text = repr([*value])
            if not self.trace.inputs.history.varies(source.path, text):
                condition = f"repr([*{source}]) == {self.guards.constant(text)}"
                self.guards.require_same(condition, source, aspects.VALUE, value)
                return [*value]
        return [
            self.take(item, self.guards.source(f"{source}[{k}]", f"{source.path}[{k}]"), constant)
            for k, item in enumerate(value)
        ]

    def _shadow(self, value: Any, source: Source, constant: bool) -> Any:
        """Capture a mutable container as a copy that holds traced values."""
        shadow = places.container_base(value).__new__(type(value))
        self._register(value, source, shadow)
        self.scanned[source] = None
        if isinstance(value, collections.defaultdict):
            shadow.default_factory = self.member(value, source, "default_factory")
        if isinstance(value, collections.deque):
            collections.deque.__init__(shadow, (), self.member(value, source, "maxlen", True))
        contents = places.contents_of(value)
        plain = source
        if type(value) not in (list, dict):
            plain = self.guards.source(
                f"{self.guards.constant(places.contents_of)}({source})", source.path
            )
        if isinstance(value, dict | set):
            keys = [*contents]
            self.guards.require_same(self._equals(f"[*{plain}]", keys), source, aspects.KEYS, value)
            self._take_keys(keys, source)
        if places.is_its_own_dict(value):
            self.guards.require(f"{source}.__dict__ is {source}", f"{source.shown} is its own dict")
            shadow.__dict__ = shadow
        if isinstance(value, dict):
            constant = constant or len(value) > LONGEST_LIST_OF_INPUTS * 4
            for key, item in contents.items():
                path = f"{source.path}[{key!r}]"
                found = self.guards.source(f"{plain}[{self.guards.constant(key)}]", path)
                contents[key] = self.take(item, found, constant)
        elif not isinstance(value, set):
            run = self._as_run(value, shadow, plain) if type(value) in _RUNS else None
            contents = self._items(contents, plain, constant) if run is None else [run]
        places.fill(shadow, contents)
        write = Write(source, places.fill, contents, places.contents_of, source.path)
        self.trace.deferred.add(Contents(shadow, 0), write)
        return shadow

    def _as_run(self, value: Any, shadow: Any, source: Source) -> Any:
        """One input for all the items of a list or a deque, if they are numbers or rows of them."""
        from .nested_inputs import take_table

        table = take_table(self.trace, value, source) if type(value) is list else None
        if table is None:
            return self.trace.inputs.numbers([*value], source)
        self.trace.deferred.add_table(shadow)
        rows = self.guards.source(f"{self.guards.constant(_Cells)}({source})", source.path)
        self.scanned[rows] = None
        return table

    def _take_keys(self, keys: Iterable[Any], source: Source) -> None:
        """Capture the objects among a container's keys, so that reads from them are guarded."""
        for key in keys:
            if isinstance(key, tuple | frozenset):
                self._take_keys(key, source)
            if places.has_dict(key) or is_user_class(type(key)):
                self.fixed(key, f"a key of {source.path}")

    def cells(self, function: FunctionType, append_only: frozenset[str]) -> dict[str, CellType]:
        """Shadows for the closure cells of one of the caller's functions."""
        source = self._by_traced[id(function)].source
        shadows = {}
        for k, name in enumerate(function.__code__.co_freevars):
            assert function.__closure__ is not None
            cell = function.__closure__[k]
            if places.cell_value(cell) is function.__globals__:
                shadows[name] = cell
                continue
            found = self.guards.source(f"{source}.__closure__[{k}]", f"the cell of {name}")
            if id(cell) not in self._by_real:
                shadow = self._register(cell, found, CellType())
                read = f"{self.guards.constant(places.cell_value)}({found})"
                content = self.guards.source(read, f"{function.__name__}.<closure>.{name}")
                value = self.take(places.cell_value(cell), content, appends=name in append_only)
                places.set_cell(shadow, value)
                write = Write(found, places.set_cell, value, places.cell_value, name)
                self.trace.deferred.add(Cell(shadow, name), write)
            shadows[name] = self.take(cell, found)
        return shadows

    def defaults(self, function: FunctionType) -> tuple[Any, Any]:
        """Capture the positional and the keyword defaults of one of the caller's functions."""
        source = self._by_traced[id(function)].source
        names, code = ("__defaults__", "__kwdefaults__"), function.__code__
        positional, keywords = (
            self.member(function, source, name, constant=True) if is_used else None
            for name, is_used in zip(names, (code.co_argcount, code.co_kwonlyargcount), strict=True)
        )
        return positional, keywords

    def unwrap(self, wrapper: Any) -> Any:
        """Capture the `__wrapped__` of a decorator's wrapper."""
        found = self.find(wrapper)
        if found is None:
            return self.fixed(wrapper.__wrapped__, getattr(wrapper, "__name__", "a function"))
        return self.member(wrapper, found.source, "__wrapped__")

    def finish(self) -> None:
        """Guard that written or copied objects are as distinct as the trace took them to be."""
        deferred = self.trace.deferred
        deferred.finish()
        owners = deferred.written_owners()
        self.functions.note_writes(owners)
        found = self._by_real.values()
        changed = [x for x in found if x.source in owners or isinstance(x.traced, AppendOnlyList)]
        if deferred.tables:
            from .nested_inputs import guard_rows, guard_separate_rows

            if deferred.open_tables:
                lists = [(x.real, x.source) for x in found if type(x.real) is list]
                guard_separate_rows(self.trace, lists)
            guard_rows(self.trace, [(x.real, x.source) for x in changed if type(x.real) is list])
        kinds = {type(each.real) for each in changed} | self.columns.classes_among(owners)
        for kind in kinds | {type(each.real) for each in self.copied.values()}:
            among = found if kind in kinds else self.copied.values()
            sources = [each.source for each in among if type(each.real) is kind]
            statement = f"the {kind.__name__} objects that it uses are distinct"
            self.guards.require_distinct(sources, statement)


def _is_draw(method: MethodType) -> bool:
    """Whether a method is a NumPy random generator's, which Cython makes look like Python's."""
    return isinstance(method.__self__, RANDOM_STATE) and type(method.__func__) is not FunctionType


def _result_or_unbound(function: Any, *args: Any) -> Any:
    try:
        return function(*args)
    except Exception:  # noqa: BLE001 - the trace finds out where and whether the function raises
        return UNBOUND
