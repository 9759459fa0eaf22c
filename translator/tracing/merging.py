"""Carries traced values across the edge of a branch or loop, by their forms."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Symbol
from tostatic.runtime import functions
from tostatic.runtime.errors import TranslationError
from tostatic.runtime.ir.program import AXES, INT64, Block, Type, Variable, variables_in
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Deferred, Rows, Scalar, from_index
from tostatic.runtime.tensor import Tensor
from tostatic.translator.input_spec import is_supported

from . import forms, rows
from .forms import NOTHING, ArrayForm, Choice, Composite, Form, ListForm, Number, Same
from .markers import UNDEFINED, Variant
from .objects import Recipe, is_plain_object
from .places import Contents, PythonPlace
from .trace import Trace

Position = tuple[Hashable, ...]
"""A path from a merged place down to one part of its value."""


@dataclass
class Arrival:
    """What one path brings to each position."""

    objects: dict[Position, list[Any]] = field(
        default_factory=lambda: collections.defaultdict(list)
    )
    storages: dict[Position, set[Storage]] = field(
        default_factory=lambda: collections.defaultdict(set)
    )
    aliases: dict[Position, set[Storage]] = field(
        default_factory=lambda: collections.defaultdict(set)
    )
    options: set[tuple[Position, int]] = field(default_factory=set)


@dataclass
class Sharing:
    """Which positions may hold the same thing as one another, or as something older."""

    pairs: set[frozenset[Position]] = field(default_factory=set)
    older: set[tuple[Position, Storage]] = field(default_factory=set)
    options: set[tuple[Position, int]] = field(default_factory=set)
    twins: dict[Position, Position] = field(default_factory=dict)
    """Positions that hold one and the same object on every path."""

    def add(self, arrival: Arrival, start: int) -> bool:
        """Whether the arrival shares anything that was not known."""
        known = len(self.pairs) + len(self.older)
        holders = collections.defaultdict(set)
        for position, things in (*arrival.objects.items(), *arrival.storages.items()):
            for thing in things:
                holders[id(thing)].add(position)
        for position in {*arrival.objects, *arrival.storages}:
            storages = arrival.storages[position] | arrival.aliases[position]
            self.older |= {(position, storage) for storage in storages if storage.born < start}
            for thing in (*arrival.objects[position], *storages):
                self.pairs |= {frozenset((position, x)) for x in holders[id(thing)] - {position}}
        self.options |= arrival.options
        return len(self.pairs) + len(self.older) > known

    def find_twins(self, arrivals: Sequence[Arrival]) -> None:
        first: dict[Hashable, Position] = {}
        for position in {position: None for arrival in arrivals for position in arrival.objects}:
            held = [arrival.objects.get(position, []) for arrival in arrivals]
            if any(held) and all(len(things) < 2 for things in held):
                key = tuple(tuple(map(id, things)) for things in held)
                self.twins[position] = first.setdefault(key, position)


class Merger:
    """Whatever is made after the merger itself counts as inside the branch or loop."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.builder = trace, trace.builder
        self.start = trace.tick()
        self._first_symbol = Symbol("").order

    def is_outer(self, *indices: Index) -> bool:
        inputs = self.trace.inputs.expressions
        return all(x.order < self._first_symbol or x in inputs for x in variables_in(indices))

    def describe_place(self, place: PythonPlace | None, content: Any) -> Form:
        """`content` is as `place.resolve` gives it."""
        if isinstance(place, Contents) and content is not UNDEFINED:
            return self._describe_container(content)
        return self.describe(content)

    def describe(self, value: Any) -> Form:
        if value is UNDEFINED:
            return NOTHING
        if isinstance(value, Variant):
            form: Form = NOTHING
            for option in value.options.values():
                form = forms.join(form, self.describe(option))
            return form
        if isinstance(value, Scalar):
            number = Number(value.dtype, value.weak)
            return Same(value, number) if self.is_outer(value.expression) else number
        if isinstance(value, Array):
            return self._describe_array(value)
        if type(value) in (bool, int, float, complex) or isinstance(value, np.generic):
            dtype, weak = np.asarray(value).dtype, not isinstance(value, np.generic)
            fits = is_supported(dtype) and (type(value) is not int or dtype == INT64)
            return Same(value, Number(dtype, weak) if fits else None)
        if isinstance(value, tuple):
            return Composite(type(value), tuple(map(self.describe, value)))
        if isinstance(value, Tensor):
            return Composite(Tensor, (self.describe(value._data),))
        if isinstance(value, Deferred) and not self.is_outer(*value.variables):
            return self._describe_container(value)
        if self.trace.birth(value) > self.start and is_plain_object(value):
            return self._describe_container(value)
        return Same(value)

    def _describe_container(self, value: Any) -> Form:
        if type(value) is list:
            return self._describe_list(value)
        recipe, parts = _take_apart(value)
        return Composite(recipe, tuple(map(self.describe, parts)))

    def _describe_list(self, items: list[Any]) -> Form:
        split = next((k for k, item in enumerate(items) if isinstance(item, Rows)), len(items))
        head = tuple(map(self.describe, items[:split]))
        if split == len(items):
            return ListForm(head)
        tail = forms.row_form([self.describe_row(item) for item in items[split:]])
        if tail is None:
            raise rows.mixed_items_error()
        length = rows.length(items[split:])
        return ListForm(head, tail, length if self.is_outer(length) else None)

    def describe_row(self, item: Any) -> Form:
        if not isinstance(item, Rows):
            return self.describe(item)
        if item.kind != "array":
            return Number(item.array.dtype, item.kind == "python")
        shape = tuple(size if self.is_outer(size) else None for size in item.array.sizes[1:])
        return ArrayForm(item.array.dtype, shape, tuple(range(len(shape))))

    def _describe_array(self, array: Array) -> Form:
        storage, window = array.storage, array.window
        is_outer = storage.born < self.start and self.is_outer(*window.shape, *window.map)
        form = ArrayForm(
            array.dtype,
            tuple(size if self.is_outer(size) else None for size in array.sizes),
            _dense_order(array),
            array.writeable,
            tuple(self._origins(array)),
        )
        return Same(array, form, self.trace.strategy.exact) if is_outer else form

    def _origins(self, array: Array) -> Sequence[Array]:
        if self.trace.exporting:
            return ()
        if array.storage.outside is not None:
            return (array,) if self.is_outer(*array.window.shape, *array.window.map) else ()
        _, whole, candidates = array.storage.origins or (None, None, ())
        return [each for each in candidates if whole is array and self._origins(each)]

    def declare(self, form: Form) -> list[Variable]:
        """New Variables for the parts of a form that travel."""
        variable = self.builder.variable
        if isinstance(form, Number):
            return [variable(Type(form.dtype))]
        if isinstance(form, ArrayForm):
            sizes = [self.builder.size() if size is None else size for size in form.shape]
            varying: Any = [new for new, old in zip(sizes, form.shape, strict=True) if old is None]
            tags = [variable(Type(INT64), "origin")] if form.origins else []
            shape = tuple(sizes[axis] for axis in form.order or range(len(sizes)))
            return [*varying, *tags, variable(Type(form.dtype, shape))]
        declared = [variable(Type(INT64), "choice")] if isinstance(form, Choice) else []
        return declared + [each for part in _parts(form) for each in self.declare(part)]

    def flatten(self, form: Form, value: Any, at: Position, arrival: Arrival) -> list[Variable]:
        """The Variables that carry `value`, matching `declare(form)`."""
        if form is NOTHING or isinstance(form, Same):
            return []
        if value is UNDEFINED:
            return self._placeholders(form)
        if isinstance(value, Variant):
            return self._flatten_variant(form, value, [*value.options], at, arrival)
        if isinstance(form, Number):
            return [rows.as_variable(value, form.dtype)]
        if isinstance(form, ArrayForm):
            arrival.objects[at].append(value)
            _note_storage(value, at, arrival)
            return self._flatten_array(form, value)
        if isinstance(form, Choice):
            own = self.describe(value)
            chosen = next(k for k, x in enumerate(form.options) if forms.unite(x, own) is x)
            arrival.options.add((at, chosen))
            values = [value if k == chosen else UNDEFINED for k in range(len(form.options))]
            return [
                self.builder.index(chosen),
                *self._flatten_each(form.options, values, at, arrival),
            ]
        if not isinstance(value, tuple | Tensor | Deferred):
            arrival.objects[at].append(value)
        if isinstance(form, Composite):
            return self._flatten_each(form.parts, _take_apart(value)[1], at, arrival)
        assert isinstance(form, ListForm)
        kept = len(form.head)
        flat = self._flatten_each(form.head, value[:kept], at, arrival)
        if form.tail is not None:
            for item in value[kept:] if isinstance(form.tail, ArrayForm) else ():
                _note_storage(item.array if isinstance(item, Rows) else item, (*at, kept), arrival)
            packed = rows.pack(value[kept:], form.tail)
            flat += [self.builder.index(packed.shape[0])] * (form.length is None) + [packed]
        return flat

    def _flatten_each(
        self, parts: Sequence[Form], values: Sequence[Any], at: Position, arrival: Arrival
    ) -> list[Variable]:
        return [
            variable
            for k, (part, value) in enumerate(zip(parts, values, strict=True))
            for variable in self.flatten(part, value, (*at, k), arrival)
        ]

    def _placeholders(self, form: Form) -> list[Variable]:
        declared = self.declare(form)
        sizes: Any = dict.fromkeys(
            variables_in([n for x in declared for n in x.shape]) & {*declared}, 0
        )
        return [
            self.trace.placeholder(Type(x.dtype, tuple(sizes.get(n, n) for n in x.shape)))
            if x.shape
            else self.builder.constant(np.zeros((), x.dtype))
            for x in declared
        ]

    def _flatten_variant(
        self, form: Form, variant: Variant, numbers: list[int], at: Position, arrival: Arrival
    ) -> list[Variable]:
        if len(numbers) == 1:
            return self.flatten(form, variant.options[numbers[0]], at, arrival)
        condition = has_tag(self.trace, variant, numbers[0])
        blocks = [Block(), Block()]
        for block, some in zip(blocks, (numbers[:1], numbers[1:]), strict=True):
            with self.builder.inside(block):
                block.results = self._flatten_variant(form, variant, some, at, arrival)
        outputs = self.declare(form)
        self.builder.append(structure.cond, [condition], outputs, blocks)
        return outputs

    def _flatten_array(self, form: ArrayForm, array: Array) -> list[Variable]:
        index = self.builder.index
        flat = [index(n) for n, known in zip(array.sizes, form.shape, strict=True) if known is None]
        if form.origins:
            tag, whole, candidates = array.storage.origins or (None, None, ())
            numbers = {id(origin): number for number, origin in enumerate(form.origins)}
            mine = index(numbers.get(id(array), -1))
            for number, candidate in enumerate(candidates if whole is array else ()):
                assert tag is not None
                chosen = self.trace.emit(elementwise.equal, tag, index(number))
                mine = self.trace.emit(
                    elementwise.where, chosen, index(numbers.get(id(candidate), -1)), mine
                )
            flat.append(mine)
        if form.order is not None and form.order != tuple(range(array.ndim)):
            array = functions.call(np.transpose, (array, form.order), {})
        return [*flat, array.read()]

    def rebuild(
        self,
        roots: Mapping[Position, Form],
        variables: Sequence[Variable],
        sharing: Sharing,
        known: Mapping[Variable, Index] | None = None,
        prune: bool = True,
    ) -> list[Any]:
        """Values of the forms in `roots`, on Variables that `declare` gave for them.

        `known` holds closed forms for some of those. With `prune`, a choice keeps only the
        options that `sharing` has seen arrive.
        """
        rebuilder = _Rebuilder(self.trace, iter(variables), sharing, known or {}, prune)
        values = [rebuilder.build(form, at) for at, form in roots.items()]
        rebuilder.connect()
        return values


class _Rebuilder:
    def __init__(
        self,
        trace: Trace,
        variables: Iterator[Variable],
        sharing: Sharing,
        known: Mapping[Variable, Index],
        prune: bool,
    ) -> None:
        self.trace, self.variables, self.sharing = trace, variables, sharing
        self.known, self.prune = known, prune
        self.built: dict[Position, Any] = {}

    def build(self, form: Form, at: Position) -> Any:
        value = self._build(form, at)
        if (
            isinstance(form, ArrayForm | ListForm)
            or is_plain_object(value)
            and not isinstance(form, Same | Choice)
        ):
            value = self.built.setdefault(self.sharing.twins.get(at, at), value)
            self.built[at] = value
        return value

    def _build_each(self, parts: Sequence[Form], at: Position) -> list[Any]:
        return [self.build(part, (*at, k)) for k, part in enumerate(parts)]

    def _build(self, form: Form, at: Position) -> Any:
        if isinstance(form, Same):
            return form.value
        if isinstance(form, Number):
            variable = next(self.variables)
            if form.weak and variable in self.known:
                return from_index(self.known[variable])
            return Scalar(variable, form.weak)
        if isinstance(form, ArrayForm):
            return self._array(form)
        if isinstance(form, Composite):
            return _put_together(self.trace, form.recipe, self._build_each(form.parts, at))
        if isinstance(form, ListForm):
            items = self._build_each(form.head, at)
            if form.tail is not None:
                packed = self.built[(*at, len(items))] = self._array(_tail_array(form))
                items.append(Rows(packed, rows.kind_of(form.tail)))
                self.trace.has_rows = True
            return self.trace.new(items)
        if isinstance(form, Choice):
            tag = next(self.variables)
            options = dict(enumerate(self._build_each(form.options, at)))
            if self.prune:
                options = {k: x for k, x in options.items() if (at, k) in self.sharing.options}
            return (
                Variant(tag, options)
                if len(options) > 1
                else next(iter(options.values()), UNDEFINED)
            )
        return UNDEFINED

    def _array(self, form: ArrayForm) -> Array:
        for _ in range(form.shape.count(None)):
            next(self.variables)
        tag = next(self.variables) if form.origins else None
        variable = next(self.variables)
        shape = tuple(self.known.get(size, size) for size in variable.shape)  # type: ignore[arg-type]
        if shape != variable.shape:
            variable = self.trace.emit(
                structure.view, variable, map=AXES[: len(shape)], shape=shape
            )
        array = Array.new(variable, form.order)
        array.writeable = form.writeable
        if form.order is None:
            array.window = replace(array.window, strides=None)
        if tag is not None:
            array.storage.origins = (tag, array, form.origins)
        return array

    def connect(self) -> None:
        for position, storage in self.sharing.older:
            if position in self.built:
                self.built[position].storage.link(storage)
        for pair in self.sharing.pairs:
            first, second = (self.built.get(position) for position in pair)
            if first is second or first is None or second is None:
                continue
            if isinstance(first, Array):
                first.storage.link(second.storage)
            else:
                self.trace.frozen.update({id(first): first, id(second): second})


def has_tag(trace: Trace, variant: Variant, number: int) -> Variable:
    return trace.emit(elementwise.equal, variant.tag, trace.builder.index(number))


def _note_storage(array: Array, at: Position, arrival: Arrival) -> None:
    arrival.storages[at].add(array.storage)
    arrival.aliases[at] |= array.storage.aliases


def _dense_order(array: Array) -> tuple[int, ...] | None:
    """The order of its axes in memory, if NumPy would find it contiguous in some order."""
    strides = array.window.strides
    if strides is None:
        return None
    remaining, order = [*range(array.ndim)], []
    expected: Index = 1
    while remaining:
        fitting = (a for a in reversed(remaining) if array.sizes[a] == 1 or strides[a] == expected)
        axis = next(fitting, None)
        if axis is None:
            return None
        remaining.remove(axis)
        order.append(axis)
        expected = expected * array.sizes[axis]
    return tuple(reversed(order))


def _tail_array(form: ListForm) -> ArrayForm:
    assert form.tail is not None
    shape = (form.length, *(form.tail.shape if isinstance(form.tail, ArrayForm) else ()))
    return ArrayForm(form.tail.dtype, shape, tuple(range(len(shape))))


def _parts(form: Form) -> Sequence[Form]:
    if isinstance(form, ListForm):
        return form.head if form.tail is None else (*form.head, _tail_array(form))
    if isinstance(form, Composite):
        return form.parts
    return form.options if isinstance(form, Choice) else ()


@dataclass(frozen=True)
class _ObjectRecipe:
    recipe: Recipe
    keys: tuple[Any, ...] | None
    """Of a dict or set."""


@dataclass(frozen=True)
class _DeferredRecipe:
    python_type: type
    make: Callable[..., Any]


def _take_apart(value: Any) -> tuple[Hashable, Sequence[Any]]:
    if isinstance(value, tuple):
        return type(value), value
    if isinstance(value, Tensor):
        return Tensor, (value._data,)
    if isinstance(value, Deferred):
        parts = [Array.new(x) if x.shape else Scalar(x) for x in value.variables]
        return _DeferredRecipe(value.python_type, value.make), parts
    recipe = Recipe.of(value)
    found, count = recipe.parts(value), len(recipe.attributes)
    items = found[count] if len(found) > count else []
    if isinstance(value, dict | set):
        values = items.values() if isinstance(value, dict) else ()
        return _ObjectRecipe(recipe, tuple(items)), (*found[:count], *values)
    if any(isinstance(item, Rows) for item in items):
        raise rows.mixed_items_error()
    return _ObjectRecipe(recipe, None), (*found[:count], *items)


def _put_together(trace: Trace, recipe: Hashable, parts: list[Any]) -> Any:
    if recipe is Tensor:
        if isinstance(parts[0], Variant):
            return Variant(parts[0].tag, {k: Tensor._wrap(x) for k, x in parts[0].options.items()})
        return Tensor._wrap(parts[0])
    if isinstance(recipe, type):
        return tuple.__new__(recipe, parts)
    if isinstance(recipe, _DeferredRecipe):
        return Deferred(recipe.python_type, recipe.make, parts)
    assert isinstance(recipe, _ObjectRecipe)
    count = len(recipe.recipe.attributes)
    items: Any = parts[count:]
    if recipe.keys is not None:
        is_dict = issubclass(recipe.recipe.kind, dict)
        items = dict(zip(recipe.keys, items, strict=True)) if is_dict else recipe.keys
    return trace.new(recipe.recipe.build([*parts[:count], items]))


def require_one_form(place: PythonPlace | None, form: Form) -> None:
    """A container that already existed stays one object, so its contents cannot be a choice."""
    if not isinstance(place, Contents):
        return
    if isinstance(place.container, list):
        if isinstance(form, Choice):
            raise rows.mixed_items_error()
    elif isinstance(form, Choice) or isinstance(form, ListForm) and form.tail is not None:
        raise TranslationError(
            f"which items this {type(place.container).__name__} holds depends on the data",
            "give it all its keys or items beforehand, or collect the values in a list",
        )
