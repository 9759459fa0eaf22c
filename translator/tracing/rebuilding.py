"""Rebuilds the traced values that a merge has flattened to Variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tostatic.kernels.index import Index
from tostatic.runtime.ir.program import AXES, Variable
from tostatic.runtime.ir.view import View
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.values import Array, Rows, Scalar, from_index
from tostatic.runtime.tensor.tensor import Tensor

from . import records
from .abstract_values import (
    AbstractArray,
    AbstractList,
    AbstractValue,
    Choice,
    Composite,
    Number,
    Same,
    Window,
)
from .markers import UNDEFINED, Variant
from .objects import is_plain_object
from .parts import ObjectRecipe, PartialRecipe, put_together
from .sharing import Position, Sharing
from .trace import Trace


class Rebuilder:
    """Builds traced values from abstract values and Variables, and restores their aliasing."""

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

    def build(self, abstract: AbstractValue, at: Position) -> Any:
        """The traced value for the abstract value at a position. It takes the next Variables."""
        value = self._build(abstract, at)
        if (
            isinstance(abstract, AbstractArray | AbstractList)
            or is_plain_object(value)
            and not isinstance(abstract, Same | Choice)
        ):
            value = self.built.setdefault(self.sharing.twins.get(at, at), value)
            self.built[at] = value
            if at in self.sharing.locked:
                self.trace.frozen[id(value)] = value
        return value

    def _build_each(self, parts: Sequence[AbstractValue], at: Position) -> list[Any]:
        return [self.build(part, (*at, k)) for k, part in enumerate(parts)]

    def _build(self, abstract: AbstractValue, at: Position) -> Any:
        if isinstance(abstract, Same):
            return abstract.value
        if isinstance(abstract, Number):
            variable = next(self.variables)
            if abstract.weak and variable in self.known:
                return from_index(self.known[variable])
            return Scalar(variable, abstract.weak)
        if isinstance(abstract, AbstractArray):
            return self._array(abstract)
        if isinstance(abstract, Window):
            return self._window(abstract)
        if isinstance(abstract, Composite):
            value = put_together(abstract.recipe, self._build_each(abstract.parts, at))
            if isinstance(abstract.recipe, ObjectRecipe | PartialRecipe):
                return self.trace.new(value)
            if isinstance(value, tuple | Tensor):
                self.trace.merged_records[id(value)] = value
            return value
        if isinstance(abstract, AbstractList):
            items = self._build_each(abstract.head, at)
            if abstract.tail is not None:
                items.append(self._tail(abstract, abstract.tail, at))
            return self.trace.new(items)
        if isinstance(abstract, Choice):
            tag = next(self.variables)
            options = dict(enumerate(self._build_each(abstract.options, at)))
            if self.prune:
                options = {k: x for k, x in options.items() if (at, k) in self.sharing.options}
            return (
                Variant(tag, options)
                if len(options) > 1
                else next(iter(options.values()), UNDEFINED)
            )
        return UNDEFINED

    def _tail(self, abstract: AbstractList, row: AbstractValue, at: Position) -> Rows:
        if abstract.length is None:
            next(self.variables)
        arrays = [Array.new(self._next_array()) for _ in records.leaves(row)]
        first = len(abstract.head)
        self.built.update(((*at, number), array) for number, array in enumerate(arrays, first))
        return records.from_columns(row, arrays, (*at, first) in self.sharing.locked)

    def _window(self, abstract: Window) -> Array:
        sizes = tuple(next(self.variables) for _ in abstract.strides)
        map = tuple(step + next(self.variables) for step in abstract.steps)
        return Array(abstract.storage, View(sizes, map, abstract.strides), abstract.writeable)

    def _next_array(self) -> Variable:
        """The next Variable, as a view whose sizes are the closed forms that are `known`."""
        variable = next(self.variables)
        known: Mapping[Any, Index] = self.known
        shape = tuple(known.get(size, size) for size in variable.shape)
        if shape == variable.shape:
            return variable
        return self.trace.emit(structure.view, variable, map=AXES[: len(shape)], shape=shape)

    def _array(self, abstract: AbstractArray) -> Array:
        for _ in range(abstract.shape.count(None)):
            next(self.variables)
        tag = next(self.variables) if abstract.origins else None
        array = Array.new(self._next_array(), abstract.order)
        array.writeable = abstract.writeable
        if abstract.order is None:
            array.window = replace(array.window, strides=None)
        if tag is not None:
            array.storage.origins = (tag, array, abstract.origins)
        return array

    def connect(self) -> None:
        """Link the built arrays that may alias, and freeze the other objects that may."""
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
