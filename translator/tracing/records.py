"""Records: runs of composite list items, such as `(row, column)`, as a struct of arrays.

Every number and array in the items' abstract value gets a column, and so does the tag of every
choice. An item is rebuilt from the columns when it is read, so a dict or list among the items is a
frozen copy: no change to it could reach the list.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape
from tostatic.runtime import functions
from tostatic.runtime.base import nests
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Nest
from tostatic.runtime.functions.checks import refuse_unless
from tostatic.runtime.ir.program import BOOL, INT64, Type, Variable
from tostatic.runtime.staging.packing import Packer
from tostatic.runtime.staging.storage import AliasingError, Storage
from tostatic.runtime.staging.values import Array, Deferred, Rows, Scalar
from tostatic.runtime.tensor.tensor import Tensor

from . import abstract_values, facades, rows
from .abstract_values import (
    NOTHING,
    AbstractArray,
    AbstractList,
    AbstractValue,
    Choice,
    Composite,
    Number,
    Same,
)
from .boxed_items import BoxRecipe
from .markers import UNDEFINED, Variant
from .objects import is_plain_object
from .parts import ObjectRecipe, nest_of, put_together, take_apart
from .trace import current_trace

Leaf = Number | AbstractArray
_TAG = Number(INT64, weak=True)


class MaybeOneItemError(AliasingError):
    """Only a run can show that an item of a staged list is not the other operand of an `is`."""


def leaves(abstract: AbstractValue) -> list[Leaf]:
    """The abstract value of each column's rows. There is always one column, to count the items."""
    return _leaves(abstract) or [Number(BOOL, weak=True)]


def _leaves(abstract: AbstractValue) -> list[Leaf]:
    if isinstance(abstract, Leaf):
        return [abstract]
    if isinstance(abstract, AbstractList) and abstract.tail is not None:
        assert abstract.length is not None
        types = [rows.column_type(leaf, abstract.length) for leaf in leaves(abstract.tail)]
        runs = [AbstractArray(x.dtype, x.shape, tuple(range(len(x.shape)))) for x in types]
        return [*(leaf for part in abstract.head for leaf in _leaves(part)), *runs]
    inner = [leaf for part in abstract_values.parts_of(abstract) for leaf in _leaves(part)]
    return [_TAG, *inner] if isinstance(abstract, Choice) else inner


def from_columns(abstract: AbstractValue, arrays: Sequence[Array], repeats: bool = False) -> Rows:
    """The run of items that these columns hold. With `repeats`, an item may occur twice."""
    current_trace().has_rows = True
    if isinstance(abstract, Leaf):
        return Rows(arrays[0], rows.kind_of(abstract), repeats)
    return Records(abstract, arrays, repeats)


def holds_only_scalars(abstract: AbstractValue) -> bool:
    """Whether such items can be copied with nothing lost: only numbers, None and tuples can."""
    return all(
        isinstance(each, Number | Choice)
        or (isinstance(each, Same) and each.value is None)
        or is_tuple(each)
        for each in abstract_values.walk(abstract)
    )


def is_tuple(abstract: AbstractValue) -> bool:
    recipe = abstract.recipe if isinstance(abstract, Composite) else None
    return isinstance(recipe, type) and issubclass(recipe, tuple)


def abstract_item(run: Rows) -> AbstractValue:
    """The abstract value of each item of a run."""
    if isinstance(run, Records):
        return run.abstract
    if run.kind != "array":
        return Number(run.array.dtype, run.kind == "python")
    return AbstractArray(run.array.dtype, run.array.sizes[1:], tuple(range(run.array.ndim - 1)))


class Records(Rows):
    """A run of composite items. Its `kind` is "tensor" if each is a Tensor, and else "record"."""

    def __init__(self, abstract: AbstractValue, arrays: Sequence[Array], repeats: bool) -> None:
        self.abstract = abstract
        is_tensor = isinstance(abstract, Composite) and abstract.recipe is Tensor
        object.__setattr__(self, "kind", "tensor" if is_tensor else "record")
        object.__setattr__(self, "repeats", repeats)
        self._columns = tuple(
            Rows(array, rows.kind_of(leaf), repeats=True)
            for array, leaf in zip(arrays, leaves(abstract), strict=True)
        )

    def __repr__(self) -> str:
        return f"<{self.count} staged items>"

    @property
    def count(self) -> Index:
        return self._columns[0].count

    @property
    def columns(self) -> tuple[Rows, ...]:
        return self._columns

    @property
    def array(self) -> Array:
        """The array that `np.array` would make of the items."""
        if self.kind == "tensor":
            return self._columns[0].array
        return _as_array(self.abstract, (column.array for column in self._columns), 1)

    def map(self, function: Callable[[Array], Array]) -> Rows:
        mapped = Records(self.abstract, [function(x.array) for x in self._columns], repeats=True)
        for new, old in zip(mapped.columns, self._columns, strict=True):
            if new.kind == "array" and new.array.storage is not old.array.storage:
                new.array.storage.may_alias(old.array.storage)
        return mapped

    def item(self, position: Any) -> Any:
        return _staged_item(self.abstract, (column.item(position) for column in self._columns))

    def nest(self, packer: Packer) -> nests.Each:
        positions = [packer.position(column.array.read()) for column in self._columns]
        return nests.Each(tuple(positions), _item_nest(self.abstract, iter(positions), packer))


def _take(cells: Iterator[Any], count: int) -> list[Any]:
    return [*itertools.islice(cells, count)]


def _frozen(value: Any) -> Any:
    trace = current_trace()
    trace.frozen[id(value)] = trace.new(value)
    return value


def _staged_item(abstract: AbstractValue, cells: Iterator[Any]) -> Any:
    """Build one item from its entries, which `cells` gives in the order of `leaves`."""
    if isinstance(abstract, Leaf):
        return next(cells)
    if isinstance(abstract, Choice):
        tag = next(cells).read()
        return Variant(tag, {k: _staged_item(x, cells) for k, x in enumerate(abstract.options)})
    if box := abstract_values.box_recipe(abstract):
        array = box.fetch(next(cells))
        return array if box.kind == "array" else _frozen([Rows(array, box.kind)])
    if isinstance(abstract, Composite):
        value = put_together(
            abstract.recipe, [_staged_item(part, cells) for part in abstract.parts]
        )
        if isinstance(value, tuple | Tensor):
            current_trace().rebuilt_items[id(value)] = value
        return _frozen(value) if isinstance(abstract.recipe, ObjectRecipe) else value
    if isinstance(abstract, AbstractList):
        items = [_staged_item(part, cells) for part in abstract.head]
        if abstract.tail is not None:
            items.append(
                from_columns(abstract.tail, _take(cells, len(leaves(abstract.tail))), True)
            )
        return _frozen(items)
    return abstract.value if isinstance(abstract, Same) else UNDEFINED


def _item_nest(abstract: AbstractValue, columns: Iterator[int], packer: Packer) -> Nest:
    """The nest of one item. It takes the positions of the columns in the order of `leaves`."""
    if isinstance(abstract, Number | AbstractArray):
        return nests.Slot(next(columns), rows.kind_of(abstract))
    if boxed := abstract_values.box_recipe(abstract):
        ticket = nests.Slot(next(columns), "numpy")
        return nests.Opaque(boxed.item, (ticket,), "a list of items of several shapes")
    if isinstance(abstract, Choice):
        tag = nests.Slot(next(columns), "python")
        options = {
            k: _item_nest(option, columns, packer) for k, option in enumerate(abstract.options)
        }
        return nests.Choice(tag, options)
    if isinstance(abstract, AbstractList):
        items = [_item_nest(part, columns, packer) for part in abstract.head]
        if abstract.tail is not None:
            inner = _take(columns, len(leaves(abstract.tail)))
            items.append(nests.Each(tuple(inner), _item_nest(abstract.tail, iter(inner), packer)))
        return items
    if isinstance(abstract, Composite):
        return nest_of(
            abstract.recipe, [_item_nest(part, columns, packer) for part in abstract.parts]
        )
    return nests.Invariant(packer.pack(abstract.value if isinstance(abstract, Same) else None))


def _as_array(abstract: AbstractValue, columns: Iterator[Array], axis: int) -> Array:
    """Stack the columns as `np.array` would the items. Their first `axis` axes count items."""
    if isinstance(abstract, Leaf):
        return next(columns)
    if (box := abstract_values.box_recipe(abstract)) and axis == 1:
        return box.stack(next(columns))
    fix = "give all its items the same type and shape"
    if isinstance(abstract, Choice) and all(isinstance(each, Number) for each in abstract.options):
        tags, *options = _take(columns, len(abstract.options) + 1)
        dtype = np.result_type(*(option.dtype for option in options))
        result, has_dtype = options[0].astype(dtype), False
        for number, option in enumerate(options):
            result = _where(tags == number, option.astype(dtype), result)
            has_dtype = has_dtype | (tags == number).any() if option.dtype == dtype else has_dtype
        condition = has_dtype.read() if isinstance(has_dtype, Scalar) else has_dtype
        refuse_unless(condition, "the dtype of this list's array depends on the data", fix)
        return result  # type: ignore[no-any-return]
    parts = (
        abstract_values.parts_of(abstract) if is_tuple(abstract) else getattr(abstract, "head", ())
    )
    blocks = [_as_array(x, columns, axis)[(*[slice(None)] * axis, None)] for x in parts]
    if isinstance(abstract, AbstractList) and abstract.tail is not None:
        blocks.append(_as_array(abstract.tail, columns, axis + 1))
    if len({block.sizes[axis + 1 :] for block in blocks}) != 1:
        raise TranslationError("the items of this list cannot be made into one array", fix)
    return functions.call(np.concatenate, (blocks, axis), {})  # type: ignore[no-any-return]


def _where(condition: Any, chosen: Any, other: Any) -> Array:
    return functions.call(np.where, (condition, chosen, other), {})  # type: ignore[no-any-return]


class _Misfit(Exception):
    """A value does not match the abstract value of the columns."""


class Packing:
    """Puts items into columns, and notes the arrays that the columns then hold copies of."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._repeats = False
        self._items: list[Storage] = []
        """A storage for each array among the items, and one for each run."""

    def repeats(self) -> bool:
        """Whether one array may be among the items twice."""
        storages = {*self._items}
        return (
            self._repeats
            or len(storages) < len(self._items)
            or any(not storage.aliases.isdisjoint(storages) for storage in storages)
        )

    def columns(self, items: Sequence[Any], abstract: AbstractValue) -> list[Variable]:
        try:
            return self._columns(items, abstract)
        except _Misfit:
            raise rows.mixed_items_error() from None

    def cells(self, item: Any, abstract: AbstractValue) -> list[Any]:
        """The entries of one item, one for each column."""
        try:
            return self._cells(abstract, item) or [False]
        except _Misfit:
            raise rows.mixed_items_error() from None

    def _columns(self, items: Sequence[Any], abstract: AbstractValue) -> list[Variable]:
        table = [
            self._run(item, abstract)
            if isinstance(item, Rows)
            else self._cells(abstract, item) or [False]
            for item in items
        ]
        return [
            rows.pack([row[k] for row in table], leaf) for k, leaf in enumerate(leaves(abstract))
        ]

    def note(self, run: Rows) -> None:
        """Note the arrays of a run that is copied into the columns."""
        of_arrays = [column for column in run.columns if column.kind == "array"]
        self.arrays += [column.array for column in of_arrays]
        self._items += [column.array.storage for column in of_arrays[:1]]
        self._repeats |= bool(of_arrays) and run.repeats

    def _run(self, run: Rows, abstract: AbstractValue) -> list[Rows]:
        self.note(run)
        converted = _converted(abstract_item(run), iter(run.columns), abstract, (run.count,))
        return converted or _blank_columns(leaves(abstract), (run.count,))

    def _cells(self, abstract: AbstractValue, value: Any) -> list[Any]:
        """The entries of one item in the columns. Raises `_Misfit` if it does not match."""
        if value is UNDEFINED:
            return _blanks(abstract)
        if isinstance(value, Variant):
            return self._variant_cells(abstract, value)
        if isinstance(abstract, Choice):
            return self._choice_cells(abstract, value)
        if isinstance(abstract, Same) and abstract_values.equivalent(abstract.value, value):
            return []
        if isinstance(abstract, Number):
            is_staged = isinstance(value, Scalar)
            own = Number(value.dtype, value.weak) if is_staged else abstract_values.of_number(value)
            if own is not None and abstract_values.unite_leaves(abstract, own) is abstract:
                return [value]
        if isinstance(abstract, AbstractArray) and isinstance(value, Array):
            if (value.dtype, value.sizes) == (abstract.dtype, abstract.shape):
                self.arrays.append(value)
                self._items.append(value.storage)
                return [value]
        if box := abstract_values.box_recipe(abstract):
            return [box.hold(self._box_contents(box, value))]
        if isinstance(abstract, AbstractList) and isinstance(value, list):
            return self._list_cells(abstract, value)
        is_immutable = isinstance(value, tuple | Tensor | Deferred) or facades.has_parts(value)
        if isinstance(abstract, Composite) and (is_immutable or is_plain_object(value)):
            recipe, parts = take_apart(value)
            if recipe == abstract.recipe:
                cells = self._each(abstract.parts, parts)
                if not is_immutable:
                    _frozen(value)
                return cells
        raise _Misfit

    def _box_contents(self, box: BoxRecipe, value: Any) -> Array:
        if box.kind != "array" and type(value) is list:
            (column,) = self._columns(value, Number(box.dtype, box.kind == "python"))
            _frozen(value)
            return Array.new(column)
        is_array = box.kind == "array" and isinstance(value, Array)
        if not (is_array and (value.dtype, value.ndim) == (box.dtype, box.ndim)):
            raise _Misfit
        self.arrays.append(value)
        self._items.append(value.storage)
        return value  # type: ignore[no-any-return]

    def _each(self, parts: Sequence[AbstractValue], values: Sequence[Any]) -> list[Any]:
        if len(parts) != len(values):
            raise _Misfit
        return [cell for pair in zip(parts, values, strict=True) for cell in self._cells(*pair)]

    def _list_cells(self, abstract: AbstractList, items: list[Any]) -> list[Any]:
        """The entries of an item that is itself a list, which is frozen from then on."""
        from .nested_inputs import note_stored_row

        note_stored_row(current_trace(), items)
        kept = len(items) if abstract.tail is None else len(abstract.head)
        cells = self._each(abstract.head, items[:kept])
        if abstract.tail is not None:
            if rows.length(items[kept:]) != abstract.length:
                raise _Misfit
            cells += map(Array.new, self._columns(items[kept:], abstract.tail))
        runs = (column.array for x in items if isinstance(x, Rows) for column in x.columns)
        self.arrays += filter(current_trace().inputs.is_in_table, runs)
        _frozen(items)
        self._repeats = True
        return cells

    def _choice_cells(self, abstract: Choice, value: Any) -> list[Any]:
        # An object that is an option by its identity need not be copied and frozen.
        for option in sorted(abstract.options, key=lambda each: not isinstance(each, Same)):
            try:
                chosen = self._cells(option, value)
            except _Misfit:
                continue
            parts = [chosen if each is option else _blanks(each) for each in abstract.options]
            return [abstract.options.index(option), *itertools.chain(*parts)]
        raise _Misfit

    def _variant_cells(self, abstract: AbstractValue, variant: Variant) -> list[Any]:
        """The entries of a variant, each chosen from those of its options by the tag."""
        tag: Any = Scalar(variant.tag, weak=True)
        cells = None
        for number, option in variant.options.items():
            own = [
                Array.new(rows.as_variable(cell, leaf.dtype))
                for cell, leaf in zip(self._cells(abstract, option), _leaves(abstract), strict=True)
            ]
            pairs = zip(own, cells or own, strict=True)
            cells = own if cells is None else [_where(tag == number, *pair) for pair in pairs]
        return cells or []


def _blanks(abstract: AbstractValue) -> list[Any]:
    return [
        False if isinstance(leaf, Number) else _placeholder(leaf, ()) for leaf in _leaves(abstract)
    ]


def _placeholder(leaf: Leaf, count: Shape) -> Array:
    shape = (*count, *rows.column_type(leaf, 0).shape[1:])
    return Array.new(current_trace().placeholder(Type(leaf.dtype, shape)))


def _blank_columns(blank: Sequence[Leaf], count: Shape) -> list[Rows]:
    return [Rows(_placeholder(leaf, count), rows.kind_of(leaf)) for leaf in blank]


def _converted(
    old: AbstractValue, columns: Iterator[Rows], new: AbstractValue, count: Shape
) -> list[Rows]:
    """Convert the columns of a run to an abstract value that is at least as wide as theirs."""
    if old is new:
        return _take(columns, len(_leaves(old)))
    if old is NOTHING:
        return _blank_columns(_leaves(new), count)
    if isinstance(new, Choice):
        return _converted_choice(old, columns, new, count)
    if type(old) is not type(new) or len(abstract_values.parts_of(old)) != len(
        abstract_values.parts_of(new)
    ):
        raise _Misfit
    if isinstance(old, Leaf):
        return [next(columns)]
    if isinstance(old, AbstractList) and isinstance(new, AbstractList):
        if len(old.head) != len(new.head):
            raise _Misfit
        if old.tail is not None and new.tail is not None:
            head = _converted(AbstractList(old.head), columns, AbstractList(new.head), count)
            assert new.length is not None
            tail = _converted(old.tail, columns, new.tail, (*count, new.length))
            return head + (tail or [next(columns)])
    pairs = zip(abstract_values.parts_of(old), abstract_values.parts_of(new), strict=True)
    return [column for one, other in pairs for column in _converted(one, columns, other, count)]


def _converted_choice(
    old: AbstractValue, columns: Iterator[Rows], new: Choice, count: Shape
) -> list[Rows]:
    """Convert columns to a choice: tags are renumbered, and new options get blank columns."""
    old_tags: Any = next(columns).array if isinstance(old, Choice) else None
    tags = _placeholder(_TAG, count)
    found: dict[int, list[Rows]] = {}
    for option in old.options if isinstance(old, Choice) else (old,):
        fitting = (k for k, x in enumerate(new.options) if abstract_values.unite(x, option) is x)
        target = next((k for k in fitting if k not in found), None)
        if target is None:
            raise _Misfit
        found[target] = _converted(option, columns, new.options[target], count)
    if old_tags is not None and [*found] == [*range(len(found))]:
        tags = old_tags
    else:
        for number, target in enumerate(found):
            tags = _where(True if old_tags is None else old_tags == number, target, tags)
    parts = [found.get(k) or _blank_columns(_leaves(x), count) for k, x in enumerate(new.options)]
    return [Rows(tags, "python"), *itertools.chain(*parts)]
