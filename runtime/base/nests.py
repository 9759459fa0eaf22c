"""Nests: Python values with slots for run-time values, as data (JAX's pytree definitions).

A nest describes a result, the arguments of a host op, or the message of a check. It is a `Node`,
an immutable constant, or a tuple, list, dict or slice of nests. `compile_nest` turns it into the
closure that builds the value, and `saving.portable` into the subset that a file can hold.

Nests outlive the trace that made them, so none refers to a staged value.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from tostatic.kernels.arrays import strided
from tostatic.kernels.index import Index, Shape, substitute

Nest = Any

Maker = Callable[[Sequence[Any]], Any]
"""A compiled nest: builds the value from the run-time values that the slots refer to."""

_RowMaker = Callable[[Mapping[int, Any], Sequence[Any], int], list[Any]]
"""Builds the items of an `Each` a column at a time, given `(columns, values, row count)`."""

TEXT_METHODS = ("capitalize", "lower", "lstrip", "rstrip", "strip", "title", "upper")


def _method_of_text(name: str) -> Callable[[Any], Any]:
    return lambda value: getattr(str(value), name)()


CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "": lambda value: value,
    "r": repr,
    "s": str,
    **{name: _method_of_text(name) for name in TEXT_METHODS},
}
"""The conversions of a `Field`'s value: those of an f-string, and methods of its text."""
COLLECTIONS: dict[str, Callable[..., Any]] = {
    "tuple": tuple,
    "set": set,
    "deque": collections.deque,
    "dict": lambda keys, items: dict(zip(keys, items, strict=True)),
    "counter": lambda keys, items: collections.Counter(dict(zip(keys, items, strict=True))),
}


_TO_PYTHON = {np.float64: float, np.int64: int, np.bool_: bool, np.complex128: complex}
"""The Python type for each common NumPy scalar. Calling it is much faster than `item`."""
_item = methodcaller("item")


class Node:
    """A part of a nest that is neither a plain container nor a plain constant."""

    @functools.cached_property
    def make(self) -> Maker:
        return self._compile()

    def _compile(self) -> Maker:
        raise NotImplementedError

    def _compile_rows(self) -> _RowMaker:
        """The builder of this node for each row of an `Each`. By default all share one object."""
        make = self.make
        return lambda columns, values, count: [make(values)] * count


def compile_nest(nest: Nest) -> Maker:
    """The function that builds a nest's value from the run-time values of its slots."""
    if isinstance(nest, Node):
        return nest.make
    if type(nest) is list:
        if not any(isinstance(item, Each) for item in nest):
            items = [*map(compile_nest, nest)]
            return lambda values: [item(values) for item in items]
        runs = [compile_nest(item if isinstance(item, Each) else (item,)) for item in nest]
        return lambda values: [item for run in runs for item in run(values)]
    if type(nest) is dict:
        entries = [(compile_nest(key), compile_nest(item)) for key, item in nest.items()]
        return lambda values: {key(values): item(values) for key, item in entries}
    if type(nest) is slice:
        parts = compile_nest((nest.start, nest.stop, nest.step))
        return lambda values: slice(*parts(values))
    if isinstance(nest, tuple):
        items, kind = [*map(compile_nest, tuple.__iter__(nest))], type(nest)
        if kind is tuple and len(items) == 1:  # the arguments of most host ops
            (only,) = items
            return lambda values: (only(values),)
        if kind is tuple and items and all(type(x) is Slot and x.kind != "python" for x in nest):
            return itemgetter(*(x.position for x in nest))
        if kind is tuple:
            return lambda values: (*[item(values) for item in items],)
        return lambda values: tuple.__new__(kind, [item(values) for item in items])
    return lambda values: nest


def _compile_rows(nest: Nest) -> _RowMaker:
    """Like `compile_nest`, for an item of an `Each`: it builds the values of all the rows."""
    if isinstance(nest, Node):
        return nest._compile_rows()
    if isinstance(nest, tuple):
        parts, kind = _zipped_rows(tuple.__iter__(nest)), type(nest)
        return lambda *given: [tuple.__new__(kind, row) for row in parts(*given)]
    if type(nest) is dict:
        keys, items = _zipped_rows(nest), _zipped_rows(nest.values())
        return lambda *given: [*map(COLLECTIONS["dict"], keys(*given), items(*given))]
    if type(nest) is list:
        if not any(isinstance(item, Each) for item in nest):
            items = _zipped_rows(nest)
            return lambda *given: [*map(list, items(*given))]
        runs = _zipped_rows(item if isinstance(item, Each) else (item,) for item in nest)
        return lambda *given: [[*itertools.chain(*row)] for row in runs(*given)]
    return lambda columns, values, count: [nest] * count


def _zipped_rows(nests: Iterable[Nest]) -> Callable[..., Iterable[tuple[Any, ...]]]:
    """A row maker that gives a tuple for each row, with one value for each of `nests`."""
    makers = [*map(_compile_rows, nests)]
    if not makers:
        return lambda columns, values, count: [()] * count
    return lambda *given: zip(*[make(*given) for make in makers], strict=True)


def _call(function: Callable[..., Any], arguments: tuple[Nest, ...]) -> Maker:
    if len(arguments) == 1:
        only = compile_nest(arguments[0])
        return lambda values: function(only(values))
    make = compile_nest(arguments)
    return lambda values: function(*make(values))


def _call_rows(function: Callable[..., Any], arguments: tuple[Nest, ...]) -> _RowMaker:
    rows = _zipped_rows(arguments)
    return lambda *given: [*itertools.starmap(function, rows(*given))]


@dataclass(frozen=True)
class Slot(Node):
    """The run-time value at `position`."""

    position: int
    kind: str = "array"
    """How it is presented: as an "array", a "numpy" scalar or a "python" number.

    A portable nest says "tensor" in place of `Wrapped`.
    """
    axes: tuple[int, ...] | None = None
    """The permutation of the array's axes in a portable nest, which has no `Transposed`."""

    def _compile(self) -> Maker:
        position = self.position
        if self.kind == "python":
            return lambda values: _TO_PYTHON.get(type(values[position]), _item)(values[position])
        return itemgetter(position)

    def _compile_rows(self) -> _RowMaker:
        position = self.position
        if self.kind == "python":
            return lambda columns, values, count: columns[position].tolist()
        if self.kind == "numpy":
            return lambda columns, values, count: [*columns[position]]
        return lambda columns, values, count: [row[...].copy() for row in columns[position]]


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """An object that is the same on every call, and is not looked into."""

    value: Any

    def _compile(self) -> Maker:
        value = self.value
        return lambda values: value


@dataclass(frozen=True, eq=False)
class External(Node):
    """An object that `fetch` finds in the running call: the caller's, or one made by a host op."""

    fetch: Maker

    def _compile(self) -> Maker:
        return self.fetch


@dataclass(frozen=True, eq=False)
class Opaque(Node):
    """`function(*arguments)`, which only Python can compute, so it cannot be saved."""

    function: Callable[..., Any]
    arguments: tuple[Nest, ...]
    description: str = "a value that only Python can build"

    def _compile(self) -> Maker:
        return _call(self.function, self.arguments)

    def _compile_rows(self) -> _RowMaker:
        return _call_rows(self.function, self.arguments)


@dataclass(frozen=True, eq=False)
class Wrapped(Node):
    """A Tensor around the array `data`."""

    wrap: Callable[[Any], Any]
    data: Nest

    def _compile(self) -> Maker:
        return _call(self.wrap, (self.data,))

    def _compile_rows(self) -> _RowMaker:
        return _call_rows(self.wrap, (self.data,))


@dataclass(frozen=True, eq=False)
class Instance(Node):
    """An object of class `kind`, which is `build(parts)`.

    `parts` has the value of each of `attributes`, then for a container its items: a list or dict.
    """

    kind: type
    attributes: tuple[str, ...]
    parts: tuple[Nest, ...]
    build: Callable[[Sequence[Any]], Any]
    settings: Any = None
    """A deque's limit or a defaultdict's factory."""

    def _compile(self) -> Maker:
        return _call(self.build, (self.parts,))

    def _compile_rows(self) -> _RowMaker:
        return _call_rows(self.build, (self.parts,))


@dataclass(frozen=True)
class Collection(Node):
    """One of `COLLECTIONS`, built from lists whose lengths may be known only at run time."""

    kind: str
    parts: tuple[Nest, ...]
    finish: Nest = None
    """The nest of a function that converts it to a subclass. A portable nest has none."""

    def _compile(self) -> Maker:
        make, finish = _call(COLLECTIONS[self.kind], self.parts), compile_nest(self.finish)
        return make if self.finish is None else lambda values: finish(values)(make(values))


@dataclass(frozen=True)
class Each(Node):
    """A run of list items: one `item` for each row of the arrays at the positions in `columns`.

    Within `item`, a slot at one of those positions is that row.
    """

    columns: tuple[int, ...]
    item: Nest
    replaced: Mapping[int, Nest] = field(default_factory=dict)
    """By position, what to read in place of a column, such as a Tensor that is on the tape."""

    def _compile(self) -> Maker:
        rows, first = _compile_rows(self.item), self.columns[0]
        sources = {k: compile_nest(self.replaced.get(k, Slot(k))) for k in self.columns}
        if not self.replaced:
            return lambda values: rows(values, values, len(values[first]))  # type: ignore[arg-type]

        def make(values: Sequence[Any]) -> list[Any]:
            columns = {position: source(values) for position, source in sources.items()}
            return rows(columns, values, len(values[first]))

        return make

    def _compile_rows(self) -> _RowMaker:
        rows, positions = _compile_rows(self.item), self.columns

        def make(columns: Mapping[int, Any], values: Sequence[Any], count: int) -> list[Any]:
            inner = ({at: columns[at][k] for at in positions} for k in range(count))
            return [rows(each, values, len(each[positions[0]])) for each in inner]

        return make


@dataclass(frozen=True, eq=False)
class Invariant(Node):
    """Within an `Each`, a value that all rows share. Its slots are whole arrays, never rows."""

    value: Nest

    def _compile(self) -> Maker:
        return compile_nest(self.value)


@dataclass(frozen=True)
class Choice(Node):
    """A tagged union: the option whose number is the value of `tag`."""

    tag: Slot
    options: Mapping[int, Nest]

    def _compile(self) -> Maker:
        tag, options = self.tag.position, {k: compile_nest(x) for k, x in self.options.items()}
        return lambda values: options[int(values[tag])](values)

    def _compile_rows(self) -> _RowMaker:
        tag, options = self.tag.position, {k: _compile_rows(x) for k, x in self.options.items()}

        def make(columns: Mapping[int, Any], values: Sequence[Any], count: int) -> list[Any]:
            made = {number: rows(columns, values, count) for number, rows in options.items()}
            return [made[number][k] for k, number in enumerate(columns[tag].tolist())]

        return make


@dataclass(frozen=True)
class Field:
    """A replacement field of a `Text`: `{value!conversion:specification}`."""

    value: Nest
    conversion: str = ""
    specification: str = ""


@dataclass(frozen=True)
class Text(Node):
    """An f-string."""

    parts: tuple[str | Field, ...]

    def _compile(self) -> Maker:
        parts = [_field_maker(x) if type(x) is Field else compile_nest(x) for x in self.parts]
        return lambda values: "".join([part(values) for part in parts])


def _field_maker(part: Field) -> Maker:
    make, specification = compile_nest(part.value), part.specification
    if not part.conversion:
        return lambda values: format(make(values), specification)
    convert = CONVERSIONS[part.conversion]
    return lambda values: format(convert(make(values)), specification)


@dataclass(frozen=True, eq=False)
class Raised(Node):
    """The exception that `error` builds, with a tuple of `arguments` that give an equal message.

    `arguments` is None if the message does not follow from the exception's arguments.
    """

    kind: type[BaseException]
    arguments: Nest
    error: Nest

    def _compile(self) -> Maker:
        return compile_nest(self.error)


class Template:
    """A nest whose slots are its own parameters. It is compared by identity."""

    def __init__(self, python_type: type, body: Nest) -> None:
        self.python_type = python_type
        self.body = body
        self.make = compile_nest(body)


@dataclass(frozen=True, eq=False)
class Applied(Node):
    """A `Template`, whose slot `k` is the value of `arguments[k]`."""

    template: Template
    arguments: tuple[Nest, ...]

    def _compile(self) -> Maker:
        make, arguments = self.template.make, [*map(compile_nest, self.arguments)]
        return lambda values: make([argument(values) for argument in arguments])

    def _compile_rows(self) -> _RowMaker:
        return _call_rows(self.template.make, (self.arguments,))


@dataclass(frozen=True, eq=False)
class Copy(Node):
    """A new array with the contents of `source`, which may be a NumPy scalar."""

    source: Nest

    def _compile(self) -> Maker:
        if type(self.source) is Slot and self.source.kind == "numpy":
            position = self.source.position
            return lambda values: values[position][...].copy()
        make = compile_nest(self.source)
        return lambda values: make(values).copy()


@dataclass(frozen=True, eq=False)
class Transposed(Node):
    """A view of the array `base`, with its axes permuted."""

    base: Nest
    axes: tuple[int, ...]

    def _compile(self) -> Maker:
        make, axes = compile_nest(self.base), self.axes
        return lambda values: make(values).transpose(axes)


@dataclass(frozen=True, eq=False)
class Strided(Node):
    """A view of the array `base`, with its offset and strides in bytes."""

    base: Nest
    offset: Index
    shape: Shape
    strides: Shape
    positions: Mapping[Any, int]
    """The position of each symbol in those expressions."""

    def _compile(self) -> Maker:
        base, positions, rank = compile_nest(self.base), self.positions, len(self.shape)
        indices = (self.offset, *self.shape, *self.strides)

        def make(values: Sequence[Any]) -> Any:
            known: Any = {symbol: int(values[position]) for symbol, position in positions.items()}
            numbers: Any = [substitute(index, known) for index in indices]
            return strided(base(values), numbers[0], numbers[1 : rank + 1], numbers[rank + 1 :])

        return make


@dataclass(frozen=True, eq=False)
class Shared(Node):
    """An object that is built once, however often it is referred to.

    `once(make)` is a maker that calls `make` the first time, and then gives the same object.
    """

    value: Nest
    once: Callable[[Maker], Maker]

    def _compile(self) -> Maker:
        return self.once(compile_nest(self.value))


class Cyclic(Node):
    """A shared object that its own parts may refer to. It is kept at `values[slot]`."""

    def __init__(
        self, slot: int, blank: Callable[[], Any], fill: Callable[[Any, Any], Any]
    ) -> None:
        self.slot, self.blank, self.fill = slot, blank, fill

    def tie(self, parts: Nest) -> None:
        """Completes the node: the object is `blank()`, and then `fill(object, parts)` is called."""
        self.parts = parts
        self._make_parts = compile_nest(parts)

    def _compile(self) -> Maker:
        slot, blank, fill = self.slot, self.blank, self.fill

        def make(values: Any) -> Any:
            if values[slot] is None:
                values[slot] = blank()
                fill(values[slot], self._make_parts(values))
            return values[slot]

        return make


def exception_arguments(nest: Nest) -> Nest:
    """The `arguments` of the `Raised` that `nest` builds; None if they are not known."""
    if isinstance(nest, Applied) and (inner := exception_arguments(nest.template.body)) is not None:
        return Applied(Template(tuple, inner), nest.arguments)
    if isinstance(nest, Shared):
        return exception_arguments(nest.value)
    return nest.arguments if isinstance(nest, Raised) else None


def constant(value: Any) -> Nest:
    """The nest that always gives this very object."""
    is_plain = value is None or type(value) in (bool, int, float, complex, str)
    return value if is_plain or isinstance(value, np.generic) else Constant(value)
