"""Abstract values: the lattice that describes a value on all the paths which reach one point.

An abstract value says which parts of a value are fixed while tracing and which are carried in
Variables. It only widens, and `join` returns its first argument itself if that already covers the
second, which is how a loop knows that it has reached its fixed point.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tostatic.kernels.index import Index
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import INT64
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Scalar
from tostatic.translator.input_spec import is_supported

from . import boxed_items
from .markers import Marker
from .parts import DeferredRecipe

_MOST_KINDS_OF_ROW = 16
"""The most options, other than constant strings, that the items of one list may have."""
MOST_OPTIONS = 60
"""The most Python values, such as constant strings, that one value may be a choice of."""


class AbstractValue:
    """The base class of the lattice's elements."""


NOTHING = AbstractValue()
"""The bottom of the lattice: the abstract value of a dead value, which no run reads."""


@dataclass(frozen=True, eq=False)
class Number(AbstractValue):
    """A run-time number. It is `weak` if it is Python's and not a NumPy scalar."""

    dtype: DType
    weak: bool


@dataclass(frozen=True, eq=False)
class AbstractArray(AbstractValue):
    """A run-time array, of which the dtype, the rank and some sizes are known."""

    dtype: DType
    shape: tuple[Index | None, ...]
    """The sizes, with None for one that varies."""
    order: tuple[int, ...] | None
    """The order of the axes in memory; None if it is not dense, or differs between paths."""
    writeable: bool = True
    origins: tuple[Array, ...] = ()
    """The caller's arrays that this may be. If there are any, a run-time tag says which."""


@dataclass(frozen=True)
class Window(AbstractValue):
    """A view of an array made before the branch or loop: only its sizes and offsets are carried."""

    storage: Storage
    steps: tuple[Index, ...]
    """The view's index map, without the offsets."""
    strides: tuple[Index, ...]
    writeable: bool


@dataclass(frozen=True, eq=False)
class Same(AbstractValue):
    """The same value on every path, so that nothing has to be carried.

    `widened` is the abstract value to use if it meets a different value.
    """

    value: Any
    widened: Number | AbstractArray | None = None
    keeps_identity: bool = False
    """Whether it must stay this very array, as an option of a `Choice`, if it meets another."""
    window: Window | None = None
    """The abstract value to use if a view meets another and must keep aliasing its base."""
    by_parts: Callable[[], AbstractValue] | None = None
    """Describes by its parts an object that each iteration makes anew, for a list to store."""


@dataclass(frozen=True, eq=False)
class Composite(AbstractValue):
    """A tuple, a Tensor, or a dict or object made inside the branch or loop."""

    recipe: Hashable
    parts: tuple[AbstractValue, ...]


@dataclass(frozen=True, eq=False)
class AbstractList(AbstractValue):
    """A list: the `head` items, then `length` (None: any number of) items described by `tail`."""

    head: tuple[AbstractValue, ...]
    tail: AbstractValue | None = None
    length: Index | None = 0


@dataclass(frozen=True, eq=False)
class Choice(AbstractValue):
    """A tagged union, for paths whose values have no abstract value in common."""

    options: tuple[AbstractValue, ...]


_TICKET = AbstractArray(INT64, (), ())
"""The abstract value of the int that stands for an array or a list which is kept on the host."""


def equivalent(first: Any, second: Any) -> bool:
    """Whether traced code cannot tell two values apart."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, Scalar):
        return first.weak == second.weak and bool(first.expression == second.expression)
    if isinstance(first, Array):
        return first.storage is second.storage and bool(first.window == second.window)
    if isinstance(first, float | complex | np.generic):
        return bool(np.asarray(first).tobytes() == np.asarray(second).tobytes())
    if isinstance(first, range):  # `==` compares only the items
        return repr(first) == repr(second)
    return isinstance(first, int | str | bytes | np.dtype) and bool(first == second)


def of_number(value: Any) -> Same | None:
    """The abstract value of a number that is fixed while tracing; None for anything else."""
    if type(value) not in (bool, int, float, complex) and not isinstance(value, np.generic):
        return None
    dtype, weak = np.asarray(value).dtype, not isinstance(value, np.generic)
    fits = is_supported(dtype) and (type(value) is not int or dtype == INT64)
    return Same(value, Number(dtype, weak) if fits else None)


def join(first: AbstractValue, second: AbstractValue) -> AbstractValue:
    """The least upper bound of two abstract values. It is a `Choice` if it has to be."""
    if second is NOTHING:
        return first
    if first is NOTHING:
        return second
    if isinstance(second, Choice):
        for option in second.options:
            first = join(first, option)
        return first
    options = first.options if isinstance(first, Choice) else (first,)
    if any(unite(option, second) is option for option in options):
        return first
    for position, option in enumerate(options):
        united = unite(option, second)
        if united is not None:
            options = (*options[:position], united, *options[position + 1 :])
            return Choice(options) if len(options) > 1 else united
    return Choice((*options, second))


def unite(first: AbstractValue, second: AbstractValue) -> AbstractValue | None:
    """One abstract value that covers both with no `Choice` at its top, if there is one."""
    if isinstance(first, Same) and isinstance(second, Same):
        if equivalent(first.value, second.value):
            return first
    one, other = (
        abstract.window if isinstance(abstract, Same) else abstract for abstract in (first, second)
    )
    if isinstance(one, Window) and one == other:
        return one
    if any(isinstance(abstract, Same) and abstract.keeps_identity for abstract in (first, second)):
        return None
    if isinstance(first, Composite) and isinstance(second, Composite):
        if first.recipe != second.recipe or len(first.parts) != len(second.parts):
            return None
        parts = _join_each(first.parts, second.parts)
        return first if parts is first.parts else Composite(first.recipe, parts)
    if isinstance(first, AbstractList) and isinstance(second, AbstractList):
        return _unite_lists(first, second)
    return unite_leaves(first, second)


def _join_each(
    first: tuple[AbstractValue, ...], second: Sequence[AbstractValue]
) -> tuple[AbstractValue, ...]:
    joined = tuple(map(join, first, second))
    return first if all(a is b for a, b in zip(first, joined, strict=True)) else joined


def widened(abstract: AbstractValue) -> Number | AbstractArray | None:
    """The abstract value as a run-time number or array, or None if it cannot be one."""
    if isinstance(abstract, Same):
        return abstract.widened
    return abstract if isinstance(abstract, Number | AbstractArray) else None


def unite_leaves(first: AbstractValue, second: AbstractValue) -> Number | AbstractArray | None:
    """One run-time number or array that covers both abstract values, if there is one."""
    one, other = widened(first), widened(second)
    if isinstance(one, Number) and isinstance(other, Number):
        if (one.dtype, one.weak) == (other.dtype, other.weak) or _absorbs(one, second):
            return one
        return other if _absorbs(other, first) else None
    if not (isinstance(one, AbstractArray) and isinstance(other, AbstractArray)):
        return None
    if len({(x.dtype, len(x.shape), x.writeable) for x in (one, other)}) > 1:
        return None
    shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True))
    order = one.order if one.order == other.order else None
    # Each attempt at a loop makes its own `x[0]`, so identities alone would never settle.
    new = [x for x in other.origins if not any(equivalent(x, old) for old in one.origins)]
    if (shape, order) == (one.shape, one.order) and not new:
        return one
    return replace(one, shape=shape, order=order, origins=(*one.origins, *new))


def _absorbs(strong: Number, abstract: AbstractValue) -> bool:
    """Whether a Python number that is merged with this NumPy scalar may take its dtype."""
    weak = widened(abstract)
    assert isinstance(weak, Number)
    if strong.weak or not weak.weak or (strong.dtype.kind == "b") != (weak.dtype.kind == "b"):
        return False
    if np.result_type(strong.dtype, weak.dtype.type(0).item()) != strong.dtype:
        return False
    if strong.dtype.kind not in "iu" or strong.dtype == weak.dtype:
        return True
    if strong.dtype.itemsize < 4:
        return False  # `min(pixel, 100) * 3` would wrap around where Python's int does not
    limits = np.iinfo(strong.dtype)
    constant = abstract.value if isinstance(abstract, Same) else None
    return isinstance(constant, int) and limits.min <= constant <= limits.max


def parts_of(abstract: AbstractValue) -> Sequence[AbstractValue]:
    """The abstract values directly inside one: its items, its parts or its options."""
    if isinstance(abstract, AbstractList):
        return abstract.head if abstract.tail is None else (*abstract.head, abstract.tail)
    if isinstance(abstract, Composite):
        return abstract.parts
    return abstract.options if isinstance(abstract, Choice) else ()


def walk(abstract: AbstractValue) -> Iterator[AbstractValue]:
    yield abstract
    for part in parts_of(abstract):
        yield from walk(part)


def is_text(abstract: AbstractValue) -> bool:
    if isinstance(abstract, Same):
        return isinstance(abstract.value, str)
    return isinstance(abstract, Composite) and isinstance(abstract.recipe, DeferredRecipe)


def count_options(abstract: AbstractValue) -> int:
    return sum(len(each.options) for each in walk(abstract) if isinstance(each, Choice))


def abstract_row(abstracts: Sequence[AbstractValue]) -> AbstractValue | None:
    """The abstract value that these share as items of a list of run-time length, if there is one.

    Its numbers and arrays are stored in columns, so no size in it may vary.
    """
    if boxed_items.is_allowed():
        abstracts = [*map(_boxed, abstracts)]
    row: AbstractValue | None = _leaf_row(abstracts)
    if row is not None:
        return row
    row = NOTHING
    for abstract in abstracts:
        row = join(row, _by_value(abstract))
        texts = sum(isinstance(each, Same) and is_text(each) for each in walk(row))
        # A constant string, such as a key of a dict, needs no column.
        if texts > MOST_OPTIONS or count_options(row) - texts > _MOST_KINDS_OF_ROW:
            return None
    return row if all(map(_fits_in_columns, walk(row))) else None


def _boxed(abstract: AbstractValue) -> AbstractValue:
    """Replace each array and list of numbers by a ticket. Returns the argument if it has none."""
    if isinstance(abstract, Same) and abstract.by_parts is not None:
        return _boxed(abstract.by_parts())
    leaf, parts = widened(abstract), parts_of(abstract)
    if isinstance(leaf, AbstractArray) and leaf.shape:
        return Composite(boxed_items.BoxRecipe(leaf.dtype, len(leaf.shape)), (_TICKET,))
    if (
        isinstance(abstract, AbstractList)
        and parts
        and isinstance(number := _leaf_row(parts), Number)
    ):
        kind = "python" if number.weak else "numpy"
        return Composite(boxed_items.BoxRecipe(number.dtype, 1, kind), (_TICKET,))
    new = tuple(map(_boxed, parts))
    if all(one is other for one, other in zip(new, parts, strict=True)):
        return abstract
    if isinstance(abstract, AbstractList):
        return replace(abstract, head=new) if abstract.tail is None else abstract
    return Composite(abstract.recipe, new) if isinstance(abstract, Composite) else Choice(new)


def box_recipe(abstract: AbstractValue) -> boxed_items.BoxRecipe | None:
    recipe = abstract.recipe if isinstance(abstract, Composite) else None
    return recipe if isinstance(recipe, boxed_items.BoxRecipe) else None


def _by_value(abstract: AbstractValue) -> AbstractValue:
    """Widen every number and array to a run-time one. Returns the argument if none changes."""
    if isinstance(abstract, Same) and abstract.by_parts is not None:
        return _by_value(abstract.by_parts())
    leaf = widened(abstract)
    if isinstance(leaf, AbstractArray):
        order = tuple(range(len(leaf.shape)))
        is_plain = leaf.writeable and not leaf.origins and leaf.order == order
        return leaf if is_plain else AbstractArray(leaf.dtype, leaf.shape, order)
    parts = tuple(map(_by_value, parts_of(abstract)))
    if all(new is old for new, old in zip(parts, parts_of(abstract), strict=True)):
        return leaf or abstract
    if isinstance(abstract, AbstractList):
        return replace(abstract, head=parts[: len(abstract.head)])
    if isinstance(abstract, Composite):
        return Composite(abstract.recipe, parts)
    return functools.reduce(join, parts)


def _fits_in_columns(abstract: AbstractValue) -> bool:
    if isinstance(abstract, AbstractArray):
        return None not in abstract.shape
    if isinstance(abstract, AbstractList):
        return abstract.length is not None
    return not isinstance(abstract, Window)


def _leaf_row(abstracts: Sequence[AbstractValue]) -> Number | AbstractArray | None:
    """The number, or the array of fixed shape, that covers all of these, if there is one."""
    row = widened(abstracts[0])
    if isinstance(row, Number):
        # Python numbers adapt to a NumPy scalar wherever in the list that is.
        strong = (w for w in map(widened, abstracts) if isinstance(w, Number) and not w.weak)
        row = next(strong, row)
    for abstract in abstracts:
        if isinstance(row, AbstractArray) and isinstance(other := widened(abstract), AbstractArray):
            if (other.dtype, other.shape) != (row.dtype, row.shape) or None in row.shape:
                return None
        elif row is None or unite_leaves(row, abstract) is not row:
            return None
    if isinstance(row, AbstractArray) and (row.origins or not row.writeable):
        return AbstractArray(row.dtype, row.shape, row.order)
    return row


def _unite_lists(first: AbstractList, second: AbstractList) -> AbstractList | None:
    """One abstract list that covers both. Items that only the longer has go into its tail."""
    kept = min(len(first.head), len(second.head))
    rows: list[AbstractValue] = [
        abstract.tail for abstract in (first, second) if abstract.tail is not None
    ]
    rows += [*first.head[kept:], *second.head[kept:]]
    if not rows:
        head = _join_each(first.head, second.head)
        return first if head is first.head else AbstractList(head)
    tail = abstract_row(rows)
    if tail is None:
        return None
    # A list that is all tail is the easiest to index.
    while kept:
        longer = abstract_row([tail, first.head[kept - 1], second.head[kept - 1]])
        if longer is None or count_options(longer) > count_options(tail):
            break
        tail, kept = longer, kept - 1
    totals = {None if f.length is None else f.length + len(f.head) - kept for f in (first, second)}
    length = totals.pop() if len(totals) == 1 else None
    head = first.head if kept == len(first.head) else first.head[:kept]
    head = _join_each(head, second.head[:kept])
    if head is first.head and tail is first.tail and length == first.length:
        return first
    return AbstractList(head, tail, length)


def show(abstract: AbstractValue) -> str:
    """A short description of an abstract value, for an error message."""
    leaf = widened(abstract)
    if isinstance(leaf, AbstractArray):
        sizes = (str(size) if isinstance(size, int) else "?" for size in leaf.shape)
        return f"{leaf.dtype}[{', '.join(sizes)}]"
    if leaf is not None:
        return type(leaf.dtype.type(0).item()).__name__ if leaf.weak else str(leaf.dtype)
    if isinstance(abstract, Composite):
        return f"({', '.join(map(show, abstract.parts))})"
    if isinstance(abstract, Same):
        return "None" if abstract.value is None else f"a {type(abstract.value).__name__}"
    return "a list" if isinstance(abstract, AbstractList) else "one of several types"


def portable(abstract: AbstractValue) -> AbstractValue:
    """The part of an abstract value that still holds when an enclosing loop is traced again."""
    if isinstance(abstract, Same):
        return (
            abstract if isinstance(abstract.value, Marker | int | float | str | None) else NOTHING
        )
    if isinstance(abstract, AbstractArray):
        fixed = all(isinstance(size, int | None) for size in abstract.shape)
        return replace(abstract, origins=()) if fixed else NOTHING
    if isinstance(abstract, Composite):
        return Composite(abstract.recipe, tuple(map(portable, abstract.parts)))
    if isinstance(abstract, AbstractList):
        if (
            abstract.head
            or abstract.tail is None
            or not all(map(_is_portable, walk(abstract.tail)))
        ):
            return NOTHING
        return abstract if isinstance(abstract.length, int | None) else NOTHING
    if isinstance(abstract, Choice):
        leaves = (
            option for option in abstract.options if isinstance(option, Number | AbstractArray)
        )
        return Choice(tuple(map(portable, leaves)))
    return NOTHING if isinstance(abstract, Window) else abstract


def _is_portable(abstract: AbstractValue) -> bool:
    return portable(abstract) is not NOTHING
