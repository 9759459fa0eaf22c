"""Portable nests: the subset of `base.nests` that a file can hold, and that needs no user's class.

A portable nest is a constant, a standard container of portable nests, or a `Slot`, `Each`,
`Collection`, `Choice`, `Text` or `Ragged`.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from tostatic.runtime.base import nests, texts
from tostatic.runtime.base.nests import (
    COLLECTIONS,
    CONVERSIONS,
    Choice,
    Collection,
    Each,
    Field,
    Nest,
    Slot,
    Text,
)
from tostatic.runtime.ir.program import Type, Variable
from tostatic.runtime.tensor.lod_tensor import LoDTensor
from tostatic.runtime.tensor.tensor import Tensor

from .probing import probed_text

SLOT_KINDS = ("array", "tensor", "numpy", "python")
_NEEDS_PYTHON = "a value that only Python can build"


class NoSavedForm(Exception):
    """Raised for a value that cannot be saved. The message names the value."""


@dataclass(frozen=True)
class Ragged:
    """A LoDTensor, as the slots of its values and of its offsets."""

    values: Slot
    offsets: tuple[Slot, ...]


def portable(nest: Nest, variables: Sequence[Variable] = (), exact: bool = False) -> Nest:
    """The portable form of a nest over `variables`. Raises `NoSavedForm` if it has none.

    Unless `exact`, an object of the user's class becomes one of the nearest standard class.
    """
    return _Converter(exact, None, [variable.type for variable in variables]).convert(nest)


@dataclass(frozen=True)
class _Converter:
    """Rewrites a nest as a portable one, with each template's body put in place of its call."""

    exact: bool
    parameters: Sequence[Nest] | None
    """Inside a template, the portable nest that each slot stands for."""
    types: Sequence[Type] = ()
    """The type of the run-time value at each position."""

    def convert(self, nest: Nest) -> Nest:
        match nest:
            case Slot() if self.parameters is not None:
                return replace(_slot(self.parameters[nest.position]), kind=nest.kind)
            case nests.Constant(value):
                return self._constant(value)
            case nests.Invariant(value) | nests.Shared(value):
                return self.convert(value)
            case nests.Copy(source):
                return replace(_slot(self.convert(source)), kind="array")
            case nests.Wrapped(_, data):
                return replace(_slot(self.convert(data)), kind="tensor")
            case nests.Transposed(base, axes):
                slot = _slot(self.convert(base))
                order = tuple((slot.axes or range(len(axes)))[axis] for axis in axes)
                return replace(slot, axes=None if order == tuple(sorted(order)) else order)
            case nests.Applied(template, ()):
                return self._constant(evaluated(template.body))
            case nests.Applied(template, arguments):
                return self._applied(template, self.convert(arguments))
            case Text(parts):
                return Text(tuple(piece for part in parts for piece in self._pieces(part)))
            case nests.Instance():
                return self._instance(nest)
            case Each(columns, item) if not self.exact:
                return Each(columns, self.convert(item))
            case Choice(tag, options) if not self.exact:
                return Choice(tag, {number: self.convert(x) for number, x in options.items()})
            case Collection(kind, parts) if not self.exact:
                return Collection(kind, self.convert(parts))
            case nests.Opaque(description=description):
                raise NoSavedForm(description)
            case nests.Raised(kind):
                raise NoSavedForm(f"a `{kind.__name__}`")
            case nests.External():
                return self._constant(evaluated(nest))
            case nests.Node() if not isinstance(nest, Slot):
                raise NoSavedForm(_NEEDS_PYTHON)
            case dict():
                keys = [*map(self.convert, nest)]
                if any(isinstance(leaf, nests.Node) for _, leaf in leaves(keys)):
                    raise NoSavedForm("a dict whose keys are known only at run time")
                return type(nest)(zip(keys, map(self.convert, nest.values()), strict=True))
        return map_items(self.convert, nest) if is_container(nest) else nest

    def _applied(self, template: nests.Template, arguments: Sequence[Nest]) -> Nest:
        try:
            return _Converter(True, arguments, self.types).convert(template.body)
        except NoSavedForm:
            if template.python_type is not str or not self.types:
                raise
            if text := probed_text(template.make, [*map(_slot, arguments)], self.types):
                return text
            raise NoSavedForm("text that is not a plain f-string") from None

    def _constant(self, value: Any) -> Nest:
        if isinstance(value, Tensor):
            raise NoSavedForm(_NEEDS_PYTHON)
        return map_items(self._constant, value) if is_container(value) else value

    def _pieces(self, part: str | Field) -> Sequence[str | Field]:
        """One part of a text, with inner texts spliced in and constant fields formatted."""
        if isinstance(part, str):
            return [part] if part else []
        value, converter = part.value, replace(self, exact=True)
        while isinstance(value, nests.Applied) and value.arguments:
            if value.template.python_type is str:
                break
            converter = _Converter(True, converter.convert(value.arguments), self.types)
            value = value.template.body
        if _is_constant(value):
            return [evaluated(Text((replace(part, value=value),)))]
        if isinstance(value, nests.Raised) and part.conversion != "r":
            arguments: Any = converter.convert(value.arguments) or ()
            if len(arguments) != 1 or issubclass(value.kind, KeyError):
                raise NoSavedForm(f"the text of a `{value.kind.__name__}`")
            return _Converter(True, None)._pieces(Field(arguments[0], "s", part.specification))
        if isinstance(value, nests.Instance) and (text := texts.from_dataclass(value)):
            value, part = text, replace(part, conversion="")
        inner = converter.convert(value)
        if isinstance(inner, Text) and part.conversion in ("", "s") and not part.specification:
            return inner.parts
        return [replace(part, value=inner)]

    def _instance(self, nest: nests.Instance) -> Nest:
        """An object of any class, as the nearest standard container or a SimpleNamespace."""
        kind = nest.kind
        is_standard = kind in (collections.OrderedDict, SimpleNamespace, list, dict)
        if self.exact and not is_standard:
            raise NoSavedForm(f"a `{kind.__name__}`")
        if issubclass(kind, list | dict | set | collections.deque):
            return _container(kind, self.convert(nest.parts[-1]), nest.settings)
        # The attributes of the tracer's own stand-ins are not those of what they stand for.
        if kind.__module__.partition(".")[0] == "tostatic" and kind is not LoDTensor:
            raise NoSavedForm(f"a `{getattr(kind, 'stands_for', kind).__name__}`")
        attributes = dict(zip(nest.attributes, self.convert(nest.parts), strict=True))
        if kind is LoDTensor:
            return Ragged(attributes["_values"], attributes["_offsets"])
        return SimpleNamespace(**attributes)


def _container(kind: type, items: Nest, limit: Any) -> Nest:
    if issubclass(kind, set):
        return Collection("set", (sorted(items, key=repr),))
    if issubclass(kind, collections.deque):
        return Collection("deque", (items, limit))
    if issubclass(kind, collections.Counter):
        return Collection("counter", ([*items], [*items.values()]))
    return collections.OrderedDict(items) if issubclass(kind, collections.OrderedDict) else items


def _slot(nest: Nest) -> Slot:
    if not isinstance(nest, Slot):
        raise NoSavedForm(_NEEDS_PYTHON)
    return nest


def _is_constant(nest: Nest) -> bool:
    """Whether the nest is sure to read no run-time value."""
    match nest:
        case nests.Constant() | nests.External():
            return True
        case nests.Applied(arguments=parts) | nests.Opaque(arguments=parts):
            return _is_constant(parts)
        case nests.Instance(parts=parts):
            return _is_constant(parts)
        case dict():
            return _is_constant([*nest.items()])
        case tuple() | list():
            return all(map(_is_constant, nest))
    return not isinstance(nest, nests.Node | slice)


def evaluated(nest: Nest) -> Any:
    """The value of a nest that has no slots."""
    try:
        return nests.compile_nest(nest)(())
    except Exception as error:
        raise NoSavedForm(_NEEDS_PYTHON) from error


@functools.lru_cache(maxsize=256)
def namedtuple_class(name: str, fields: tuple[str, ...]) -> Any:
    """A substitute for the user's namedtuple class, whose instances pickle without a module."""
    make: Callable[..., Any] = collections.namedtuple
    kind = make(name, fields, rename=True)
    kind.__reduce__ = lambda self: (_namedtuple, (name, fields, tuple(self)))
    return kind


def _namedtuple(name: str, fields: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    return namedtuple_class(name, fields)(*items)


def is_container(value: Any) -> bool:
    return isinstance(value, tuple | list | dict | slice | SimpleNamespace)


def map_items(change: Callable[[Any], Any], container: Any) -> Any:
    """A container of the nearest standard type, with each item changed."""
    if isinstance(container, tuple):
        items = tuple(map(change, container))
        fields = getattr(container, "_fields", None)
        return items if fields is None else _namedtuple(type(container).__name__, fields, items)
    if isinstance(container, list):
        return [*map(change, container)]
    if isinstance(container, dict):
        kind = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
        return kind((key, change(item)) for key, item in container.items())
    if isinstance(container, slice):
        return slice(*map(change, (container.start, container.stop, container.step)))
    return SimpleNamespace(**map_items(change, vars(container)))


def leaves(nest: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a portable nest, each with its path: the keys to it, joined by dots."""
    if isinstance(nest, Each | Collection):
        yield from leaves(nest.item if isinstance(nest, Each) else nest.parts, path)
        return
    if not is_container(nest):
        yield path, nest
        return
    keyed: Any
    if isinstance(nest, slice):
        keyed = enumerate((nest.start, nest.stop, nest.step))
    elif isinstance(nest, dict | SimpleNamespace):
        keyed = (nest if isinstance(nest, dict) else vars(nest)).items()
    else:
        keyed = zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True)
    for key, item in keyed:
        yield from leaves(item, f"{path}.{key}" if path else str(key))


def slots(nest: Any) -> list[tuple[str, Slot]]:
    """The slots of a portable nest, each with its path."""
    return [(path, leaf) for path, leaf in leaves(nest) if isinstance(leaf, Slot)]


def fill(nest: Any, values: Sequence[Any], tensors: bool = False) -> Any:
    """Builds the value of a portable nest. With `tensors`, arrays and NumPy scalars are Tensors."""
    if isinstance(nest, Slot):
        value = values[nest.position]
        return _present(value if nest.axes is None else value.transpose(nest.axes), nest, tensors)
    if isinstance(nest, Choice):
        return fill(nest.options[int(values[nest.tag.position])], values, tensors)
    if isinstance(nest, Ragged):
        return LoDTensor._of(fill(nest.values, values, tensors), fill(nest.offsets, values))
    if isinstance(nest, Collection):
        return COLLECTIONS[nest.kind](*fill(nest.parts, values, tensors))
    if isinstance(nest, Text):
        return "".join(
            part
            if isinstance(part, str)
            else format(CONVERSIONS[part.conversion](fill(part.value, values)), part.specification)
            for part in nest.parts
        )
    if isinstance(nest, list):
        items: list[Any] = []
        for item in nest:
            if isinstance(item, Each):
                items += _fill_each(item, values, tensors)
            else:
                items.append(fill(item, values, tensors))
        return items
    if is_container(nest):
        return map_items(lambda item: fill(item, values, tensors), nest)
    return nest.copy() if isinstance(nest, np.ndarray) else nest


def _fill_each(each: Each, values: Sequence[Any], tensors: bool) -> Iterator[Any]:
    inner = [*values]
    for row in zip(*(values[position] for position in each.columns), strict=True):
        for position, cell in zip(each.columns, row, strict=True):
            inner[position] = cell
        yield fill(each.item, inner, tensors)


def _present(value: Any, slot: Slot, tensors: bool) -> Any:
    if slot.kind == "python":
        return value.item()
    if slot.kind == "numpy" and not tensors:
        return value
    array = np.array(value) if isinstance(value, np.generic) else value
    return Tensor._wrap(array) if tensors or slot.kind == "tensor" else array
