"""Merging: flattens traced values to the Variables of a branch or loop, and rebuilds them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Symbol, substitute
from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import is_python_tuple
from tostatic.runtime.ir.program import AXES, INT64, Block, Type, Variable, variables_in
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.staging.values import Array, Deferred, Rows, Scalar
from tostatic.runtime.tensor.tensor import Tensor

from . import abstract_values, facades, records, rows
from .abstract_values import (
    NOTHING,
    AbstractArray,
    AbstractList,
    AbstractValue,
    Choice,
    Composite,
    Number,
    Same,
    Window,
)
from .budget import MERGE
from .markers import UNDEFINED, Variant
from .objects import is_plain_object
from .parts import Items, take_apart
from .places import Contents, PythonPlace
from .rebuilding import Rebuilder
from .sharing import Incoming, Position, Sharing
from .trace import Trace


class Merger:
    """Describes, flattens and rebuilds the values that cross one branch or loop.

    Anything made after the merger itself counts as inside the branch or loop. With `by_value`, so
    does every container and object that the trace has made.
    """

    def __init__(self, trace: Trace, by_value: bool = False) -> None:
        self.trace, self.builder = trace, trace.builder
        self.start = trace.tick()
        self._objects_start = 0 if by_value else self.start
        self._first_symbol = Symbol("").order

    def is_outer(self, *indices: Index) -> bool:
        """Whether these indices are known before the branch or loop begins."""
        inputs = self.trace.inputs.expressions
        return all(x.order < self._first_symbol or x in inputs for x in variables_in(indices))

    def describe_place(self, place: PythonPlace | None, content: Any) -> AbstractValue:
        """The abstract value of a place's `content`, which is as `place.resolve` returns it."""
        if isinstance(place, Contents) and content is not UNDEFINED:
            return self._describe_container(content)
        return self.describe(content)

    def describe(self, value: Any) -> AbstractValue:
        """The most precise abstract value of a traced value."""
        self.trace.budget.spend(MERGE)
        if value is UNDEFINED:
            return NOTHING
        if isinstance(value, Variant):
            abstract: AbstractValue = NOTHING
            for option in value.options.values():
                abstract = abstract_values.join(abstract, self.describe(option))
            return abstract
        if isinstance(value, Scalar):
            number = Number(value.dtype, value.weak)
            return Same(value, number) if self.is_outer(value.expression) else number
        if isinstance(value, Array):
            return self._describe_array(value)
        if facades.has_parts(value):
            return self._describe_keeping_identity(value)
        if constant := abstract_values.of_number(value):
            return constant
        if type(value) is Items:
            return self._describe_list(value)
        if is_python_tuple(value) or isinstance(value, Tensor):
            if self.trace.strategy.merges_records:
                return self._describe_container(value)
            return self._describe_keeping_identity(value)
        if isinstance(value, Deferred) and value.born > self.start:
            return self._describe_container(value)
        if type(value) is functools.partial and self.trace.birth(value) > self.start:
            return self._describe_container(value)
        if self.trace.birth(value) > self._objects_start and is_plain_object(value):
            return self._describe_container(value)
        loops = self.trace.loops
        if loops and self.trace.birth(value) > loops[0].start and is_plain_object(value):
            return Same(value, by_parts=lambda: self._describe_container(value))
        return Same(value)

    def _describe_keeping_identity(self, value: Any) -> AbstractValue:
        """The value itself if all its parts are older than the merge, and else its parts."""
        recipe, parts = take_apart(value)
        described = tuple(map(self.describe, parts))
        is_record = isinstance(value, tuple | Tensor)
        if all(isinstance(part, Same) and (is_record or part.keeps_identity) for part in described):
            return Same(value, keeps_identity=True)
        return Composite(recipe, described)

    def _describe_container(self, value: Any) -> AbstractValue:
        if type(value) is list:
            return self._describe_list(value)
        recipe, parts = take_apart(value)
        return Composite(recipe, tuple(map(self.describe, parts)))

    def _describe_list(self, items: list[Any]) -> AbstractValue:
        split = next((k for k, item in enumerate(items) if isinstance(item, Rows)), len(items))
        head = tuple(map(self.describe, items[:split]))
        if split == len(items):
            return AbstractList(head)
        tail = abstract_values.abstract_row([self.describe_row(item) for item in items[split:]])
        if tail is None:
            raise rows.mixed_items_error()
        length = rows.length(items[split:])
        return AbstractList(head, tail, length if self.is_outer(length) else None)

    def describe_row(self, item: Any) -> AbstractValue:
        """The abstract value of one item of a list, or of each item in a run of `Rows`."""
        if not isinstance(item, Rows):
            return self.describe(item)
        if isinstance(item, records.Records):
            if not self.is_outer(*(n for each in item.columns for n in each.array.sizes[1:])):
                raise rows.mixed_items_error()
            return item.abstract
        if item.kind != "array":
            return Number(item.array.dtype, item.kind == "python")
        shape = tuple(size if self.is_outer(size) else None for size in item.array.sizes[1:])
        return AbstractArray(item.array.dtype, shape, tuple(range(len(shape))))

    def _abstract_array(self, array: Array) -> AbstractArray:
        return AbstractArray(
            array.dtype,
            tuple(size if self.is_outer(size) else None for size in array.sizes),
            _dense_order(array),
            array.writeable,
            tuple(self._origins(array)),
        )

    def _describe_array(self, array: Array) -> AbstractValue:
        storage, window, abstract = array.storage, array.window, self._abstract_array(array)
        is_outer = storage.born < self.start and self.is_outer(*window.shape, *window.map)
        exact = self.trace.strategy.exact
        view = self._window(array) if exact and storage.born < self.start else None
        return Same(array, abstract, exact, view) if is_outer else view or abstract

    def _window(self, array: Array) -> Window | None:
        strides = array.window.strides
        steps = tuple(a - b for a, b in zip(array.window.map, _offsets(array), strict=True))
        if not array.ndim or strides is None or not self.is_outer(*steps, *strides):
            return None
        return Window(array.storage, steps, strides, array.writeable)

    def _origins(self, array: Array) -> Sequence[Array]:
        """The caller's arrays that this whole array may be."""
        if self.trace.exporting:
            return ()
        if array.storage.external is not None:
            return (array,) if self.is_outer(*array.window.shape, *array.window.map) else ()
        _, whole, candidates = array.storage.origins or (None, None, ())
        return [each for each in candidates if whole is array and self._origins(each)]

    def declare_all(self, abstracts: Iterable[AbstractValue]) -> list[Variable]:
        return [variable for abstract in abstracts for variable in self.declare(abstract)]

    def declare(self, abstract: AbstractValue) -> list[Variable]:
        """New Variables for the run-time parts of an abstract value."""
        variable = self.builder.variable
        if isinstance(abstract, Number):
            return [variable(Type(abstract.dtype))]
        if isinstance(abstract, AbstractArray):
            sizes = [self.builder.size() if size is None else size for size in abstract.shape]
            varying: Any = [
                new for new, old in zip(sizes, abstract.shape, strict=True) if old is None
            ]
            tags = [variable(Type(INT64), "origin")] if abstract.origins else []
            shape = tuple(sizes[axis] for axis in abstract.order or range(len(sizes)))
            return [*varying, *tags, variable(Type(abstract.dtype, shape))]
        if isinstance(abstract, Window):
            offsets = [variable(Type(INT64), "offset") for _ in abstract.steps]
            return [*(self.builder.size() for _ in abstract.strides), *offsets]
        if isinstance(abstract, AbstractList):
            declared = self.declare_all(abstract.head)
            if abstract.tail is None:
                return declared
            length: Any = self.builder.size() if abstract.length is None else abstract.length
            columns = [variable(rows.column_type(x, length)) for x in records.leaves(abstract.tail)]
            return declared + [length] * (abstract.length is None) + columns
        declared = [variable(Type(INT64), "choice")] if isinstance(abstract, Choice) else []
        return declared + self.declare_all(abstract_values.parts_of(abstract))

    def flatten(
        self, abstract: AbstractValue, value: Any, at: Position, incoming: Incoming
    ) -> list[Variable]:
        """The Variables that carry `value`, matching those of `declare(abstract)`."""
        self.trace.budget.spend(MERGE)
        if abstract is NOTHING or isinstance(abstract, Same):
            return []
        if value is UNDEFINED:
            return self._placeholders(abstract)
        if isinstance(value, Variant):
            return self._flatten_variant(abstract, value, [*value.options], at, incoming)
        if isinstance(abstract, Number):
            return [rows.as_variable(value, abstract.dtype)]
        if isinstance(abstract, AbstractArray):
            incoming.objects[at].append(value)
            _note_storage(value, at, incoming)
            return self._flatten_array(abstract, value)
        if isinstance(abstract, Window):
            return [*map(self.builder.index, (*value.sizes, *_offsets(value)))]
        if isinstance(abstract, Choice):
            own = self.describe(value)
            fits = [abstract_values.unite(x, own) is x for x in abstract.options]
            if not any(fits):
                raise rows.mixed_items_error()
            chosen = fits.index(True)
            incoming.options.add((at, chosen))
            values = [value if k == chosen else UNDEFINED for k in range(len(abstract.options))]
            return [
                self.builder.index(chosen),
                *self._flatten_each(abstract.options, values, at, incoming),
            ]
        if not isinstance(value, tuple | Tensor | Deferred | Items):
            incoming.objects[at].append(value)
        if isinstance(abstract, Composite):
            return self._flatten_each(abstract.parts, take_apart(value)[1], at, incoming)
        assert isinstance(abstract, AbstractList)
        kept = len(abstract.head)
        flat = self._flatten_each(abstract.head, value[:kept], at, incoming)
        if abstract.tail is not None:
            packing = records.Packing()
            packed = packing.columns(value[kept:], abstract.tail)
            for number, leaf in enumerate(records.leaves(abstract.tail), kept):
                for array in packing.arrays if isinstance(leaf, AbstractArray) else ():
                    _note_storage(array, (*at, number), incoming)
            if packing.repeats():
                incoming.repeating.add((*at, kept))
            flat += [self.builder.index(packed[0].shape[0])] * (abstract.length is None) + packed
        return flat

    def flatten_all(
        self, roots: Mapping[Position, AbstractValue], values: Sequence[Any], incoming: Incoming
    ) -> list[Variable]:
        """The Variables that carry one value for each of the `roots`."""
        return [
            variable
            for (at, abstract), value in zip(roots.items(), values, strict=True)
            for variable in self.flatten(abstract, value, at, incoming)
        ]

    def _flatten_each(
        self,
        parts: Sequence[AbstractValue],
        values: Sequence[Any],
        at: Position,
        incoming: Incoming,
    ) -> list[Variable]:
        return self.flatten_all({(*at, k): x for k, x in enumerate(parts)}, values, incoming)

    def _placeholders(self, abstract: AbstractValue) -> list[Variable]:
        """Variables for an abstract value on a path where no run reads it."""
        declared = self.declare(abstract)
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
        self,
        abstract: AbstractValue,
        variant: Variant,
        numbers: list[int],
        at: Position,
        incoming: Incoming,
    ) -> list[Variable]:
        """Flatten a variant under a chain of branches, one for each of these options."""
        if len(numbers) == 1:
            return self.flatten(abstract, variant.options[numbers[0]], at, incoming)
        condition = has_tag(self.trace, variant, numbers[0])
        blocks = [Block(), Block()]
        for block, some in zip(blocks, (numbers[:1], numbers[1:]), strict=True):
            with self.builder.inside(block):
                block.results = self._flatten_variant(abstract, variant, some, at, incoming)
        outputs = self.declare(abstract)
        self.builder.append(structure.cond, [condition], outputs, blocks)
        return outputs

    def _flatten_array(self, abstract: AbstractArray, array: Array) -> list[Variable]:
        """The sizes that vary, the tag of the caller's array that it may be, and the contents."""
        index = self.builder.index
        flat = [
            index(n) for n, known in zip(array.sizes, abstract.shape, strict=True) if known is None
        ]
        if abstract.origins:
            tag, whole, candidates = array.storage.origins or (None, None, ())
            mine = index(_origin_number(abstract, array))
            for number, candidate in enumerate(candidates if whole is array else ()):
                assert tag is not None
                chosen = self.trace.emit(elementwise.equal, tag, index(number))
                mine = self.trace.emit(
                    elementwise.where, chosen, index(_origin_number(abstract, candidate)), mine
                )
            flat.append(mine)
        if abstract.order is not None and abstract.order != tuple(range(array.ndim)):
            array = functions.call(np.transpose, (array, abstract.order), {})
        return [*flat, array.read()]

    def rebuild(
        self,
        roots: Mapping[Position, AbstractValue],
        variables: Sequence[Variable],
        sharing: Sharing,
        known: Mapping[Variable, Index] | None = None,
        prune: bool = True,
    ) -> list[Any]:
        """Traced values for the abstract values in `roots`, on the Variables from `declare`.

        `known` has closed forms for some of those. With `prune`, a choice keeps only the options
        that `sharing` has seen on some path.
        """
        rebuilder = Rebuilder(self.trace, iter(variables), sharing, known or {}, prune)
        values = [rebuilder.build(abstract, at) for at, abstract in roots.items()]
        rebuilder.connect()
        return values


def has_tag(trace: Trace, variant: Variant, number: int) -> Variable:
    return trace.emit(elementwise.equal, variant.tag, trace.builder.index(number))


def _note_storage(array: Array, at: Position, incoming: Incoming) -> None:
    incoming.storages[at].add(array.storage)
    incoming.aliases[at] |= array.storage.aliases


def _origin_number(abstract: AbstractArray, array: Array) -> int:
    return next(
        (k for k, x in enumerate(abstract.origins) if abstract_values.equivalent(x, array)), -1
    )


def _offsets(array: Array) -> list[Index]:
    origin = dict.fromkeys(AXES[: array.ndim], 0)
    return [substitute(index, origin) for index in array.window.map]


def _dense_order(array: Array) -> tuple[int, ...] | None:
    """The order of an array's axes in memory, if NumPy would find it contiguous in some order."""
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


def require_no_choice(place: PythonPlace | None, abstract: AbstractValue) -> None:
    """Refuse a `Choice` as the contents of an existing container, which must stay one object."""
    if not isinstance(place, Contents):
        return
    container = place.container
    if isinstance(container, list) or rows.is_queue(container):
        if isinstance(abstract, Choice):
            raise rows.mixed_items_error()
    elif (
        isinstance(abstract, Choice)
        or isinstance(abstract, AbstractList)
        and abstract.tail is not None
    ):
        raise TranslationError(
            f"which items this {type(container).__name__} holds depends on the data",
            "give it all its keys or items beforehand, or collect the values in a list",
        )
