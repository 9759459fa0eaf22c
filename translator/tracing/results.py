"""Packs a trace's results and writes into nests, which rebuild the Python values after a run."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, MappingProxyType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.kernels.index import Index, dot, stride_of, substitute
from tostatic.runtime import functions
from tostatic.runtime.base import nests
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Maker, Nest, Opaque, compile_nest
from tostatic.runtime.functions.layout import memory_order, transposed
from tostatic.runtime.functions.reinterpreting import Mirror
from tostatic.runtime.ir.program import AXES, Variable, ordered_variables_in
from tostatic.runtime.staging.packing import Packer
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array
from tostatic.runtime.tensor.lod_tensor import LoDTensor
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.syntax import is_converted

from . import nested_inputs, places
from .calls_in_progress import made_once
from .facades import Facade
from .inputs import ArrayInput
from .kinds import RETURNED_FUNCTIONS
from .markers import UNBOUND, HostObject, Variant
from .objects import Recipe, is_plain_object
from .places import MUTABLE_CONTAINERS
from .reachability import outliving, reachable

if TYPE_CHECKING:
    from .guards import Source
    from .trace import Trace

_OPTIONAL_FIELDS = {
    OSError: ("filename", "filename2"),
    ImportError: ("name", "path"),
    AttributeError: ("name",),
    NameError: ("name",),
}
"""The attributes that built-in exceptions take from their constructors, but leave out of `args`."""


class TracePacker(Packer):
    """A packer that also handles the caller's objects, variants, and objects made while tracing."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace
        self._open: set[int] = set()

    def pack(self, value: Any) -> Nest:
        if isinstance(value, HostObject):
            return nests.External(value.fetch)
        found = self.trace.captures.find(value)
        if found is not None and self._stands_for_itself(value):
            return self._callers(found.source, found.real)
        nested_inputs.require_no_row(self.trace, value)
        if id(value) in self._open:
            raise TranslationError(
                f"a {type(value).__name__} that contains itself cannot leave the compiled function",
                "break the cycle",
            )
        self._open.add(id(value))
        try:
            return self._as_handed_over(value, super().pack(value))
        finally:
            self._open.discard(id(value))

    def _callers(self, source: Source, real: Any) -> Nest:
        """The caller's own object, which in an exported Program is the same on every run."""
        self.trace.summaries.abandon()
        if self.trace.exporting:
            return nests.constant(real)
        return nests.External(self.trace.captures.fetcher(source, real))

    def _as_handed_over(self, value: Any, nest: Nest) -> Nest:
        """The nest, shared for the whole call if the value was stored in a caller's object."""
        key = id(value)
        if key not in self.trace.handed_over:
            return nest
        return nests.Shared(nest, lambda make: functools.partial(made_once, key, make))

    def _stands_for_itself(self, value: Any) -> bool:
        """Whether the caller's own object is passed, in place of one that is rebuilt.

        Arrays are rebuilt: during a run their contents may be on a device or in a dense copy.
        """
        if isinstance(value, MUTABLE_CONTAINERS):
            inside = reachable(value, self.trace, into_shadows=True)
            return not any(isinstance(leaf, Array) for leaf in inside)
        return not isinstance(value, Array | Tensor | Facade)

    def other(self, value: Any) -> Nest:
        """The nest of a value that `Packer` does not know, such as a variant or an object."""
        if isinstance(value, Variant):
            tag = nests.Slot(self.position(value.tag), "python")
            return nests.Choice(tag, {k: self.pack(option) for k, option in value.options.items()})
        if _is_ours(value) and hasattr(type(value), "nest"):
            return value.nest(self)
        if getattr(type(value), "stands_for", None) is dict:
            return self.pack(value.copy())
        if getattr(type(value), "stands_for", None) is range:
            return self._opaque(value, range, value.start, value.stop, value.step)
        if type(value) in places.VIEWS_OF_DICTS:
            view = operator.methodcaller(places.VIEWS_OF_DICTS[type(value)])
            return self._opaque(value, view, {**value.mapping})
        if type(value) is MappingProxyType:
            return self._opaque(value, MappingProxyType, {**value})
        if isinstance(value, BaseException):
            return self._exception(value)
        if isinstance(value, MethodType):
            return self._opaque(value, MethodType, value.__func__, value.__self__)
        if isinstance(value, functools.partial):
            return self._opaque(value, _partial, value.func, value.args, value.keywords)
        if isinstance(value, FunctionType) and is_converted(value.__code__):
            return self._function(value)
        if is_plain_object(value) and (
            self.trace.birth(value) or isinstance(value, MUTABLE_CONTAINERS)
        ):
            return self._instance(value)
        if isinstance(value, Iterator | functions.BoundMethod) or _is_ours(value):
            raise TranslationError(
                f"the {_kind_name(value)} made while tracing cannot leave the compiled function",
                "return a list or an array in its place; a generator can call a compiled step",
            )
        return super().other(value)

    def _instance(self, value: Any) -> Nest:
        recipe = Recipe.of(value)
        return recipe.nest([*map(self.pack, recipe.parts(value))])

    def _opaque(self, value: Any, function: Callable[..., Any], *parts: Any) -> Nest:
        """The nest of `value`, which is `function(*parts)`."""
        description = "a function" if callable(value) else f"a `{_kind_name(value)}`"
        return Opaque(function, tuple(map(self.pack, parts)), description)

    def _exception(self, error: BaseException) -> Nest:
        """The nest of an exception, which is rebuilt without running its own `__init__`."""
        if (real := self.trace.unwinder.stand_ins.real(error)) is not None:
            return self.pack(real)
        # Any other context is the tracer's own, or the caller's.
        context = error.__context__ if self.trace.birth(error.__context__) else None
        attributes = _attributes_of(error)
        state = tuple(map(self.pack, (error.args, attributes, error.__cause__, context)))
        kind, suppress = type(error), error.__suppress_context__
        base = next(cls for cls in kind.__mro__ if cls.__module__ == "builtins")

        def make(args: Any, attributes: Any, cause: Any, context: Any) -> BaseException:
            made: BaseException = base.__new__(kind, *args)
            base.__init__(made, *args)  # type: ignore[misc]
            for name, value in attributes.items():
                places.set_own_attribute(made, name, value)
            made.__cause__, made.__suppress_context__ = cause, suppress
            made.__context__ = context
            return made

        return nests.Raised(kind, _message_arguments(kind, state[0]), Opaque(make, state))

    def _function(self, function: FunctionType) -> Nest:
        """A function defined in traced code, for use outside the trace, with real variables."""
        operators, plain = self.trace.operators.staged, self.trace.operators.plain

        def cell(original: CellType) -> Nest:
            found = self.trace.captures.find(original)
            if found is not None:
                return self._callers(found.source, found.real)
            content = places.cell_value(original)
            if content is operators or content is function.__globals__:
                fixed = CellType(plain if content is operators else content)
                return nests.Constant(fixed)
            return self._cell(original)

        self.trace.captures.functions.pin()
        cells = tuple(map(cell, function.__closure__ or ()))
        defaults = self.pack((function.__defaults__, function.__kwdefaults__))
        code, namespace, name = function.__code__, function.__globals__, function.__name__
        qualified_name, description = function.__qualname__, function.__doc__

        def make(cells: Any, defaults: Any) -> FunctionType:
            made = FunctionType(code, namespace, name, None, cells)
            made.__defaults__, made.__kwdefaults__ = defaults
            made.__qualname__, made.__doc__ = qualified_name, description
            RETURNED_FUNCTIONS.add(made)
            return made

        return Opaque(make, (cells, defaults), "a function")

    def _cell(self, cell: CellType) -> Nest:
        return self._opaque(cell, lambda x: _filled_cell(CellType(), x), places.cell_value(cell))

    def pending_writes(self) -> Callable[[Sequence[Any], Sequence[Any]], None]:
        """A function of a call's objects and run-time values that replays the writes to those."""
        captures, deferred = self.trace.captures, self.trace.deferred
        if self.trace.exporting and deferred.pending():
            raise TranslationError(
                f"the function changes `{deferred.pending()[0][1].owner.path}`, a Python object, "
                "which a Program that is handed out cannot do",
                "return the new value, or write into an array",
            )
        steps = []
        for place, write in deferred.pending():
            content = deferred.content(place)
            may_delete = content is UNBOUND or isinstance(content, Variant)
            key, make = None if may_delete else write.key, compile_nest(self.pack(content))
            steps.append((captures.position_of(write.owner), key, write.store, make))

        def replay(objects: Sequence[Any], values: Sequence[Any]) -> None:
            for owner, key, store, make in steps:
                if key is None:
                    store(objects[owner], make(values))
                else:
                    objects[owner].__dict__[key] = make(values)

        return replay


class ExportPacker(TracePacker):
    """Packs the result of a model, which is rebuilt with none of the caller's objects."""

    def position(self, variable: Variable) -> int:
        # Arrays with equal contents share a Variable, but the caller may write to one of them.
        self.variables.append(variable)
        return len(self.variables) - 1

    def _stands_for_itself(self, value: Any) -> bool:
        return not (isinstance(value, Array | Tensor | Facade | tuple) or is_plain_object(value))

    def other(self, value: Any) -> Nest:
        if isinstance(value, LoDTensor):
            return self._instance(value)
        is_callers = is_plain_object(value) and not self.trace.birth(value)
        if is_callers and not isinstance(value, MUTABLE_CONTAINERS):
            return Opaque(lambda: value, (), f"a `{_kind_name(value)}`")
        return super().other(value)


class ResultPacker(TracePacker):
    """A packer that preserves aliasing: shared objects stay shared, and views stay views.

    Its makers take a list that ends with `spare_slots` Nones, in which shared objects are kept.
    """

    def __init__(self, trace: Trace, result: Any) -> None:
        super().__init__(trace)
        reached = outliving(result, trace)
        self._reached = reached  # kept alive, so that their ids stay unique
        self._references = collections.Counter(map(id, reached))
        arrays = {id(each): each for each in reached if isinstance(each, Array)}
        self._windows = collections.Counter(_memory(array) for array in arrays.values())
        self._shared: dict[int, nests.Node] = {}
        self._handed_out: set[Any] = set()
        self.spare_slots = 0

    def _stands_for_itself(self, value: Any) -> bool:
        return True

    def pack(self, value: Any) -> Nest:
        if self._references[id(value)] < 2:
            return super().pack(value)
        is_stand_in = _is_ours(value) and hasattr(type(value), "nest")
        if is_stand_in or not is_plain_object(value) or self.trace.captures.find(value) is not None:
            return self._once(value, lambda: TracePacker.pack(self, value))
        nested_inputs.require_no_row(self.trace, value)
        recipe = Recipe.of(value)
        nest = self._cyclic(value, recipe.blank, recipe.parts(value), recipe.fill)
        return self._as_handed_over(value, nest)

    def _as_handed_over(self, value: Any, nest: Nest) -> Nest:
        has_views = isinstance(value, Array) and self._windows[value.storage] > 1
        return nest if has_views else super()._as_handed_over(value, nest)

    def has_other_views(self, array: Array) -> bool:
        """Whether another array among the results is on the same memory."""
        return self._windows[_memory(array)] > 1

    def _cell(self, cell: CellType) -> Nest:
        return self._cyclic(cell, CellType, places.cell_value(cell), _filled_cell)

    def _cyclic(
        self, thing: Any, blank: Callable[[], Any], parts: Any, fill: Callable[[Any, Any], Any]
    ) -> Nest:
        """Like `_once`, but the object exists before its parts, which may refer to it."""
        if id(thing) not in self._shared:
            self.spare_slots += 1
            cyclic = self._shared[id(thing)] = nests.Cyclic(-self.spare_slots, blank, fill)
            outer, self._open = self._open, set()
            cyclic.tie(self.pack(parts))
            self._open = outer
        return self._shared[id(thing)]

    def _once(self, thing: Any, pack: Callable[[], Nest]) -> nests.Node:
        """One node for all references to `thing`, which builds it once in a spare slot."""
        if id(thing) not in self._shared:
            nest = pack()
            if type(nest) is nests.Slot and nest.kind == "array":  # it is one object already
                return self._shared.setdefault(id(thing), nest)
            self.spare_slots += 1
            self._shared[id(thing)] = nests.Shared(
                nest, functools.partial(_kept_in, -self.spare_slots)
            )
        return self._shared[id(thing)]

    def array(self, array: Array) -> Nest:
        """The nest of an array: a view of the caller's or of another result, or else its own."""
        storage = array.storage
        entry: ArrayInput | None = storage.external
        order = array.window.order(storage.type.shape)
        if isinstance(storage, Mirror):
            nest = self._mirrored(array, storage)
        elif entry is not None and entry.array.window.strides is None:
            nest = self._misaligned_view(entry, array)
        elif entry is not None and array.window.strides is not None:
            owner = self._callers(entry.source, entry.real)
            nest = self._view(owner, array, array.offset() - entry.array.offset())
        elif self._windows[storage] > 1 and array.window.strides is not None:
            nest = self._view(self._base(storage), array, array.offset())
        elif order is not None and order != tuple(range(array.ndim)):
            nest = nests.Transposed(self._base(storage), tuple(map(order.index, range(array.ndim))))
        else:
            nest = self._own(array)
        if storage.origins is not None and order is not None:
            nest = self._unless_an_input(nest, array)
        return nest if array.writeable else Opaque(_read_only, (nest,))

    def _mirrored(self, array: Array, mirror: Mirror) -> Nest:
        """A view of another dtype, such as `z.real`. If no alias is visible, it is a new array."""
        shared = _memory(array)
        is_seen = shared.external is not None or self._windows[shared] > 1
        if not is_seen or array.window.strides is None:
            order = memory_order(array)
            axes = tuple(np.argsort(order).tolist())
            return nests.Transposed(self._own(transposed(array, order)), axes)
        return self._view(
            Opaque(mirror.take, (self.array(mirror.original),)), array, array.offset()
        )

    def _unless_an_input(self, nest: Nest, array: Array) -> Nest:
        """An array that a branch chose may be one of the caller's, which is returned itself."""
        assert array.storage.origins is not None
        tag, whole, candidates = array.storage.origins
        if whole is not array:
            return nest
        slot = nests.Slot(self.position(tag), "python")
        options = dict(enumerate(map(self.pack, candidates)))
        return nests.Choice(slot, {**options, -1: nest})

    def _base(self, storage: Storage) -> Nest:
        return self._once(storage, lambda: self._own(Array.new(storage.read())))

    def _own(self, array: Array) -> Nest:
        """An array with its own memory: equal arrays share a Variable, so later ones are copied."""
        variable = array.read()
        nest, is_taken = Packer.array(self, Array.new(variable)), variable in self._handed_out
        self._handed_out.add(variable)
        return nests.Copy(nest) if is_taken else nest

    def _view(self, base: Nest, array: Array, offset: Index) -> Nest:
        """A view of `base`. `offset` is in items, from its first."""
        assert array.window.strides is not None
        size = array.dtype.itemsize
        return self._strided(base, array, offset * size, [x * size for x in array.window.strides])

    def _misaligned_view(self, entry: ArrayInput, array: Array) -> Nest:
        """A view of an array whose strides are no whole items, such as a field of records."""
        place, axes = dot(array.window.map, entry.real.strides), AXES[: array.ndim]
        strides = [stride for axis in axes if (stride := stride_of(place, axis)) is not None]
        if len(strides) < array.ndim:
            raise TranslationError(
                f"a reshaped view of `{entry.source.path}`, which is misaligned, is returned",
                "return a copy of it",
            )
        owner = self._callers(entry.source, entry.real)
        return self._strided(owner, array, substitute(place, dict.fromkeys(axes, 0)), strides)

    def _strided(self, base: Nest, array: Array, offset: Index, strides: list[Index]) -> Nest:
        """A view of `base`, whose offset and strides are in bytes."""
        symbols = ordered_variables_in((offset, *array.sizes, *strides))
        positions = {symbol: self.position(symbol) for symbol in symbols}
        return nests.Strided(base, offset, array.sizes, tuple(strides), positions)


def _kept_in(slot: int, make: Maker) -> Maker:
    def shared(values: Any) -> Any:
        if values[slot] is None:
            values[slot] = make(values)
        return values[slot]

    return shared


def _attributes_of(error: BaseException) -> dict[str, Any]:
    """The attributes of an exception that its `args` would not restore."""
    optional = (x for kind, xs in _OPTIONAL_FIELDS.items() if isinstance(error, kind) for x in xs)
    given = [name for name in optional if places.own_attribute(error, name) is not None]
    names = (*places.own_attribute_names(error), *given)
    found = {name: places.own_attribute(error, name) for name in names}
    return {name: value for name, value in found.items() if value is not UNBOUND}


def _message_arguments(kind: type[BaseException], args: Nest) -> Nest:
    """The arguments that give a standard exception the message of `kind(*args)`, or None."""
    if kind.__str__ in (BaseException.__str__, KeyError.__str__):
        return args
    # A built-in class with its own `__str__`, such as OSError, shows a single argument as it is.
    if not isinstance(kind.__str__, FunctionType) and type(args) is tuple and len(args) == 1:
        return (nests.Text((nests.Field(args[0], "s"),)),)
    return None


def _memory(array: Array) -> Storage:
    storage = array.storage
    return _memory(storage.original) if isinstance(storage, Mirror) else storage


def reaches_the_caller(value: Any, trace: Trace) -> bool:
    """Whether `value` refers to an object of the caller's, other than an array."""
    return any(
        not isinstance(each, Array | Tensor | Facade) and trace.captures.find(each) is not None
        for each in reachable(value, trace)
    )


def _is_ours(value: Any) -> bool:
    """Whether a value is a stand-in or a helper that tostatic's operators have made."""
    module = (
        getattr(value, "__module__", None)
        if isinstance(value, FunctionType)
        else type(value).__module__
    )
    return str(module).startswith(
        (
            "tostatic.translator.operators",
            "tostatic.translator.stdlib",
            "tostatic.runtime.functions",
        )
    )


def _kind_name(value: Any) -> str:
    return (
        "iterator"
        if isinstance(value, Iterator)
        else getattr(value, "python_type", type(value)).__name__
    )


def _filled_cell(cell: CellType, content: Any) -> CellType:
    places.set_cell(cell, content)
    return cell


def _partial(function: Any, args: Any, keywords: Any) -> Any:
    return functools.partial(function, *args, **keywords)


def _read_only(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array
