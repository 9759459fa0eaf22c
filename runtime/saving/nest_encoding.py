"""Encodes portable nests as JSON, and decodes and checks them."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tostatic.runtime.base import nests
from tostatic.runtime.base.nests import Choice, Collection, Each, Field, Slot, Text
from tostatic.runtime.ir.program import Variable

from . import vocabulary
from .portable import SLOT_KINDS, NoSavedForm, Ragged, namedtuple_class
from .validation import DEEPEST_NEST, dtype_named, expect, of_type, record, tagged

# Widths and precisions are short, so that a file cannot ask for gigabytes of padding.
_SPECIFICATION = re.compile(r"(?!.*\d{4}).{0,24}", re.DOTALL)
_TYPE_NAMES = {kind: name for name, kind in vocabulary.TYPES.items()}


def encode_nest(nest: Any, store: Callable[[Any], Any]) -> Any:
    """The JSON data of a portable nest. `store(array)` saves an array and gives its reference."""

    def each(items: Any) -> list[Any]:
        return [encode_nest(item, store) for item in items]

    kind = type(nest)
    if nest is None or kind in (bool, int, str):
        return nest
    if kind is float:
        return {"float": repr(nest)}
    if kind is complex:
        return {"complex": [repr(nest.real), repr(nest.imag)]}
    if kind is Slot:
        axes = {"axes": [*nest.axes]} if nest.axes else {}
        return {"slot": {"position": nest.position, "kind": nest.kind, **axes}}
    if kind is Each:
        return {"each": {"columns": [*nest.columns], "item": encode_nest(nest.item, store)}}
    if kind is Collection:
        return {"collection": {"kind": nest.kind, "parts": each(nest.parts)}}
    if kind is Text:
        return {"text": [part if type(part) is str else _field(part, store) for part in nest.parts]}
    if kind is Ragged:
        return {"ragged": each((nest.values, *nest.offsets))}
    if kind is Choice:
        options = [[number, encode_nest(option, store)] for number, option in nest.options.items()]
        return {"choice": {"tag": nest.tag.position, "options": options}}
    if isinstance(nest, tuple) and hasattr(nest, "_fields"):
        fields = [*nest._fields]
        return {"namedtuple": {"name": kind.__name__, "fields": fields, "items": each(nest)}}
    if kind in (tuple, list):
        return {kind.__name__: each(nest)}
    if kind in (dict, collections.OrderedDict):
        return {"dict" if kind is dict else "ordered_dict": [*map(each, nest.items())]}
    if kind is SimpleNamespace:
        return {"object": [*map(each, vars(nest).items())]}
    if kind in (slice, range):
        return {kind.__name__: each((nest.start, nest.stop, nest.step))}
    if nest is ...:
        return {"ellipsis": None}
    if isinstance(nest, type) and nest in _TYPE_NAMES:
        return {"type": _TYPE_NAMES[nest]}
    if isinstance(nest, np.dtype) and nest in vocabulary.DTYPES.values():
        return {"dtype": nest.name}
    is_numpy = kind is np.ndarray or isinstance(nest, np.generic)
    if is_numpy and nest.dtype in vocabulary.DTYPES.values():
        return {"array" if kind is np.ndarray else "scalar": store(np.array(nest, order="C"))}
    raise NoSavedForm("a function" if callable(nest) else f"a `{kind.__name__}`")


def _field(field: Field, store: Callable[[Any], Any]) -> Any:
    if not _SPECIFICATION.fullmatch(field.specification):
        raise NoSavedForm(f"the format `{field.specification}`")
    return [encode_nest(field.value, store), field.conversion, field.specification]


class NestDecoder:
    """Decodes nests whose slots refer to `variables`. `fetch` is the inverse of `store`."""

    def __init__(self, variables: Sequence[Variable], fetch: Callable[[Any], Any]) -> None:
        self._ranks = [variable.ndim for variable in variables]
        self._fetch = fetch

    def decode(self, data: Any, depth: int = 0, in_list: bool = False) -> Any:
        """The nest for JSON data. `in_list` says that it is a list's item, as an `Each` must be."""
        if data is None or type(data) in (bool, int, str):
            return data
        expect(depth < DEEPEST_NEST, f"values are nested more than {DEEPEST_NEST} deep")

        def each(items: Any) -> list[Any]:
            return [self.decode(item, depth + 1, tag == "list") for item in of_type(items, list)]

        tag, content = tagged(data)
        match tag:
            case "float":
                return float(of_type(content, str))
            case "complex":
                real, imaginary = (float(of_type(part, str)) for part in of_type(content, list))
                return complex(real, imaginary)
            case "slot":
                return self._slot(content)
            case "each":
                expect(in_list, "rows stand outside a list")
                return self._each(content, depth)
            case "collection":
                kind, parts = record(content, kind=str, parts=list)
                expect(kind in nests.COLLECTIONS, f"{kind!r:.60} is not a kind of collection")
                return Collection(kind, tuple(each(parts)))
            case "text":
                return Text(tuple(self._part(part, depth) for part in of_type(content, list)))
            case "choice":
                position, options = record(content, tag=int, options=list)
                tag_slot = self._slot({"position": position, "kind": "python"})
                return Choice(tag_slot, {of_type(k, int): x for k, x in map(each, options)})
            case "ragged":
                values, *offsets = (of_type(slot, Slot) for slot in each(content))
                return Ragged(values, tuple(offsets))
            case "namedtuple":
                name, fields, items = record(content, name=str, fields=list, items=list)
                expect(len(fields) <= 4096, "a namedtuple has too many fields")
                names = tuple(of_type(field, str) for field in fields)
                return namedtuple_class(name, names)(*each(items))
            case "tuple":
                return tuple(each(content))
            case "list":
                return each(content)
            case "dict" | "ordered_dict" | "object":
                pairs = [(key, item) for key, item in map(each, of_type(content, list))]
                if tag == "object":
                    return SimpleNamespace(**dict(pairs))
                return dict(pairs) if tag == "dict" else collections.OrderedDict(pairs)
            case "slice":
                return slice(*each(content))
            case "range":
                return range(*each(content))
            case "ellipsis":
                return ...
            case "type":
                expect(content in vocabulary.TYPES, f"{content!r:.60} is not a type it may name")
                return vocabulary.TYPES[content]
            case "dtype":
                return dtype_named(content)
            case "array":
                return self._fetch(content)
            case "scalar":
                return self._fetch(content).reshape(())[()]
        raise ValueError(f"{tag!r:.60} is not a kind of value")

    def _rank(self, position: int) -> int:
        expect(0 <= position < len(self._ranks), f"there is no value at position {position}")
        return self._ranks[position]

    def _each(self, data: Any, depth: int) -> Each:
        columns, item = record(data, columns=list, item=object)
        ranks = {of_type(position, int): self._rank(position) for position in columns}
        expect(ranks and all(ranks.values()), "only arrays have rows")
        outer = self._ranks
        self._ranks = [rank - (position in ranks) for position, rank in enumerate(outer)]
        each = Each(tuple(ranks), self.decode(item, depth + 1))
        self._ranks = outer
        return each

    def _slot(self, data: Any) -> Slot:
        position, kind, axes = record(data, position=int, kind=str, axes=(list, None))
        rank = self._rank(position)
        expect(kind in SLOT_KINDS, f"{kind!r:.60} is not a kind of slot")
        expect(rank == 0 or kind in ("array", "tensor"), "a slot has the wrong rank")
        if axes is not None:
            axes = tuple(of_type(axis, int) for axis in axes)
            expect(sorted(axes) == [*range(rank)], "a slot's axes are no permutation")
        return Slot(position, kind, axes)

    def _part(self, data: Any, depth: int) -> str | Field:
        if type(data) is str:
            return data
        value, conversion, specification = of_type(data, list)
        expect(conversion in nests.CONVERSIONS, "a text has an unknown conversion")
        expect(_SPECIFICATION.fullmatch(of_type(specification, str)), "a format is too long")
        return Field(self.decode(value, depth + 1), conversion, specification)
