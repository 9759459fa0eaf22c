"""Descriptions of traced values, which are equal if tracing would treat the values alike."""

from __future__ import annotations

import collections
import enum
import functools
import numbers
from collections.abc import Iterable
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tostatic.kernels.index import Compound, Index, Polynomial
from tostatic.runtime.ir.program import INT64, Variable, variables_in
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Scalar
from tostatic.runtime.tensor.parameter import Parameter
from tostatic.runtime.tensor.tape.staged import Detached
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.syntax import is_converted
from tostatic.translator.tracing import places
from tostatic.translator.tracing.kinds import is_fixed_by_identity
from tostatic.translator.tracing.lazy_dicts import LazyDict
from tostatic.translator.tracing.objects import NAMESPACES
from tostatic.translator.tracing.user_code import is_library_module, is_user_class

if TYPE_CHECKING:
    from tostatic.translator.tracing.trace import Trace

Description = object
"""Plain values in nested tuples, which can be compared and hashed."""

_MOST_PARTS = 5_000
"""The most values in a description. With more, tracing the call might be faster."""
_BY_EQUALITY = frozenset({type(None), bool, int, str, bytes})
_BY_VALUE = (Scalar, numbers.Number, str, bytes, np.generic, np.dtype, range, slice, MethodType)
_FUNCTIONS_OF = {
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_BY_IDENTITY = (
    enum.Enum,
    MemberDescriptorType,
    GetSetDescriptorType,
    MethodDescriptorType,
    WrapperDescriptorType,
    LazyDict,
)
"""Values whose state is fixed, or else is read through the caller's places."""


class Indescribable(Exception):
    """Tracing may depend on more of a value than a description could tell."""


class Unread(NamedTuple):
    """An array from before the innermost loop, for which that loop has no parameter yet.

    The loop gets one when the array is first read.
    """

    storage: Storage


def describe_constant(value: Any) -> Description:
    """The description of a value that has no state. Raises `Indescribable` for any other."""
    kind = type(value)
    if kind in _BY_EQUALITY or (isinstance(value, np.dtype) and value.metadata is None):
        return kind, value
    if kind in (float, complex) or isinstance(value, np.number | np.bool_):
        number = np.asarray(value)
        return kind, number.dtype, number.tobytes()  # a duration's unit is only in its dtype
    if kind is range:
        return kind, value.start, value.stop, value.step
    is_inner = kind is FunctionType and is_converted(value.__code__)
    if is_inner or not is_fixed_by_identity(value):
        raise Indescribable
    return Identity(value)


def hides_identity(value: Any) -> bool:
    """Whether a value's description leaves out which object it is, so that `is` could differ."""
    return type(value) is not bool and isinstance(value, _BY_VALUE)


class Identity:
    """A description that is equal only for one and the same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class Describer:
    """Describes the values that one call reaches, and numbers the objects and Variables in them.

    One that is met again is described by its number. So two calls with equal descriptions share
    objects and memory in the same way, and their `things` correspond one to one.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.loop = trace.loops[-1] if trace.loops else None
        self.things: list[Any] = []
        """The objects and Variables described so far, in the order of their numbers."""
        self.numbers: dict[int, int] = {}
        """The position of each thing, by its `id`."""
        self.owners: dict[int, int] = {}
        """The position of each of the caller's objects that has attributes, by its real `id`."""
        self.pinned: list[Variable] = []
        """The Variables that are described by identity, since their origin matters to tracing."""
        self.guarded: dict[str, int] = {}
        """The position of the thing that each local of the guard function stands for."""
        self.states: list[tuple[Any, str, Any]] = []
        """The attributes that traced code can assign without the journal, with their values."""
        self._parts = 0

    def describe(self, value: Any) -> Description:
        """The description of any traced value. Raises `Indescribable` if it has none."""
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise Indescribable
        kind = type(value)
        if kind in _BY_EQUALITY:
            return kind, value
        if kind is Scalar:
            return kind, value.weak, self._index(value.expression)
        if id(value) in self.numbers:
            return self.numbers[id(value)]
        if isinstance(value, tuple) and not places.has_dict(value):
            self._number(value)
            return kind, self._each(value)
        if kind is Array or kind is Detached:
            return self._array(value)
        if kind is Tensor or kind is Parameter:
            return self._tensor(value)
        if kind is list:
            return self._mutable(value), self._each(value)
        if kind is dict or kind is collections.OrderedDict:
            attributes = self._object(value) if places.has_dict(value) else self._mutable(value)
            return attributes, self._each(value), self._each(value.values())
        if kind is slice:
            return kind, self._each((value.start, value.stop, value.step))
        if kind is MethodType and type(value.__func__) is FunctionType:
            return kind, self._each((value.__func__, value.__self__))
        if kind is functools.partial:
            return kind, self._each((value.func, value.args, value.keywords))
        if kind in _FUNCTIONS_OF:  # traced code may have defined those, with cells that change
            return Identity(value), self._each(getattr(value, x) for x in _FUNCTIONS_OF[kind])
        if kind is FunctionType or isinstance(value, _BY_IDENTITY):
            return self._function(value) if kind is FunctionType else Identity(value)
        if _has_only_attributes(kind):
            return self._object(value)
        return describe_constant(value)

    def describe_closure(self, converted: FunctionType) -> Description:
        """The description of all that a converted function holds, apart from its code."""
        cells = map(places.cell_value, converted.__closure__ or ())
        held = (value for value in cells if value is not converted.__globals__)
        return self._each((*held, converted.__defaults__, converted.__kwdefaults__))

    def variable_at(self, position: int) -> Variable | None:
        """The Variable that the thing at a position is by now, if it is one."""
        thing = self.things[position]
        if type(thing) is Unread and self.loop and thing.storage in self.loop.storages:
            return self.loop.storages[thing.storage][1]
        return thing if type(thing) is Variable else None

    def _each(self, values: Iterable[Any]) -> Description:
        return tuple([self.describe(value) for value in values])

    def _number(self, thing: Any) -> None:
        position = self.numbers[id(thing)] = len(self.things)
        self.things.append(thing)
        if found := self.trace.captures.find(thing):
            self.guarded[found.source.local] = position
            if type(thing) is not dict:  # a dict's places are globals or entries
                self.owners[id(found.real)] = position

    def _mutable(self, value: Any) -> Description:
        """Number a container or an object. Whose it is, and if it is frozen, matter to `is`."""
        self._number(value)
        return type(value), self.trace.captures.find(value) is None, id(value) in self.trace.frozen

    def _keep(self, owner: Any, *names: str) -> None:
        """Note attributes that the call must leave as they are, if it is to get a summary."""
        self.states += [(owner, name, getattr(owner, name)) for name in names]

    def _function(self, function: FunctionType) -> Description:
        if not is_converted(function.__code__):
            return Identity(function)  # its closure is described when it is called
        if vars(function) or self.trace.captures.find(function):
            raise Indescribable
        self._number(function)
        code, namespace = Identity(function.__code__), Identity(function.__globals__)
        return code, namespace, self.describe_closure(function)

    def _object(self, value: Any) -> Description:
        kind = self._mutable(value)
        if self.trace.captures.find(value):
            return kind, None  # its attributes are described as they are read
        names = tuple(places.own_attribute_names(value))
        return kind, names, self._each(places.own_attribute(value, x) for x in names)

    def _tensor(self, tensor: Tensor) -> Description:
        if type(tensor._data) not in (Array, Detached):
            raise Indescribable
        self._number(tensor)
        self._keep(tensor, "_data")
        return type(tensor), self.describe(tensor._data)

    def _array(self, array: Array) -> Description:
        self._number(array)
        self._keep(array, "window", "writeable", "storage")
        window, source = array.window, self.trace.tape.sources.get(array.storage)
        role = source and (source.is_leaf, source.array is array)
        layout = self._indices(window.shape), self._indices(window.map)
        storage = self._storage(array.storage)
        return type(array), array.writeable, role, layout, self._indices(window.strides), storage

    def _storage(self, storage: Storage) -> Description:
        if id(storage) in self.numbers:
            return self.numbers[id(storage)]
        is_plain = type(storage) is Storage and storage.context is self.trace
        if not is_plain or storage.origins or storage.clobbered.by or storage.shared_by_cache:
            raise Indescribable
        self._number(storage)
        if source := getattr(storage.external, "source", None):
            self.guarded[source.local] = self.numbers[id(storage)]
        aliases = frozenset(self.numbers[id(x)] for x in storage.aliases if id(x) in self.numbers)
        flags = storage.external is None, storage.written
        return flags, aliases, self._indices(storage.strides), self._contents(storage)

    def _contents(self, storage: Storage) -> Description:
        """The description of the Variable that a storage holds, as the innermost loop sees it."""
        variable, time = storage.get()
        if self.loop is None or self.loop.start <= time:
            return self._variable(variable)
        if storage in self.loop.storages:
            return self._variable(self.loop.storages[storage][1])
        # Reading it now would tell the loop that the call does, which it may not.
        self.things.append(Unread(storage))
        return self._type(Variable("", storage.type, variable.home)), None

    def _variable(self, variable: Variable) -> Description:
        if id(variable) in self.numbers:
            return self.numbers[id(variable)]
        self._number(variable)
        evaluator, op = self.trace.evaluator, variable.producer
        if op is None:
            if variable in evaluator.specializable:
                self.guarded[self.trace.inputs.expressions[variable]] = self.numbers[id(variable)]
            return self._type(variable), None
        if self._is_data(variable):
            return self._type(variable), op.type
        self.pinned.append(variable)
        return self._type(variable), Identity(variable)

    def _is_data(self, variable: Variable) -> bool:
        """Whether tracing can know nothing of a value but its type and the kind of op that made it.

        That is not so for numbers and arrays of ints, whose bounds it finds. Nor is it so for a
        selection by a mask, whose source it finds, or for a value that depends on no input, which
        it may compute.
        """
        if variable.dtype.kind not in "fc" or not variable.shape:
            return False
        if any(size.producer for size in variables_in(variable.shape[:1])):
            return False
        return bool(self.trace.evaluator.unknowns(variable))

    def _type(self, variable: Variable) -> Description:
        evaluator = self.trace.evaluator
        sets = evaluator.specializable, evaluator.preferred_constants, evaluator.stride_factors
        bounds = (variable.lower, variable.upper) if variable.type == (INT64, ()) else ()
        return (
            variable.dtype,
            self._indices(variable.shape),
            self._indices(variable.strides),
            tuple([None if bound is None else (self._index(bound),) for bound in bounds]),
            None if variable.home is None else (self._variable(variable.home),),
            tuple([variable in each for each in sets]),
        )

    def _indices(self, indices: Iterable[Index] | None) -> Description:
        return None if indices is None else tuple([self._index(index) for index in indices])

    def _index(self, index: Index) -> Description:
        if type(index) is Variable:
            return Variable, self._variable(index)
        if type(index) is Polynomial:
            return tuple([(self._indices(atoms), factor) for atoms, factor in index.terms.items()])
        if type(index) is Compound:
            return index.kind, self._index(index.left), self._index(index.right)
        return index


def _has_only_attributes(kind: type) -> bool:
    """Whether this is a class of the user's whose instances have no state but their attributes."""
    return all(
        base is object
        or base in NAMESPACES
        or base.__module__ in ("abc", "typing")
        or (is_user_class(base) and not is_library_module(base.__module__))
        for base in kind.__mro__
    ) and (kind in NAMESPACES or is_user_class(kind))
