"""Python's ways to format a string, each restated as a `Text` so that a message can be saved."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import re
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .nests import (
    CONVERSIONS,
    TEXT_METHODS,
    Applied,
    Copy,
    Each,
    Field,
    Instance,
    Nest,
    Node,
    Slot,
    Text,
    Wrapped,
)

_METHOD_NAMES = {getattr(str, name): name for name in TEXT_METHODS}
_PERCENT_FIELD = re.compile("(%.?)", re.DOTALL)


def from_parts(parts: Iterable[Nest]) -> Text | None:
    """An f-string's parts: literal text, and `(value, conversion, specification)` for each field.

    Like the other functions here, it gives None if no `Text` is exactly equivalent.
    """
    found: list[str | Field] = []
    for part in parts:
        if type(part) is str:
            found.append(part)
            continue
        if type(part) is not tuple:
            return None
        value, conversion, specification = part[0], part[1] or "", part[2] or ""
        if type(specification) is not str or conversion not in CONVERSIONS:
            return None
        found.append(Field(value, conversion, specification))
    return Text(tuple(found))


def from_format(template: str, args: Sequence[Nest], kwargs: Mapping[Any, Nest]) -> Text | None:
    """`template.format(*args, **kwargs)`, if each field is a plain position or keyword."""
    parts: list[Nest] = []
    names: list[str] = []
    try:
        for literal, name, specification, conversion in string.Formatter().parse(template):
            parts += [literal] if literal else []
            if name is None:
                continue
            if "{" in (specification or "") or "." in name or "[" in name:
                return None
            position = int(name) if name.isdecimal() else names.count("")
            value = args[position] if name.isdecimal() or not name else kwargs[name]
            parts.append((value, conversion, specification))
            names.append(name)
    except (ValueError, LookupError):
        return None
    mixes_numberings = "" in names and any(map(str.isdecimal, names))
    return None if mixes_numberings else from_parts(parts)


def from_call(
    function: Callable[..., Any], args: Sequence[Nest], kwargs: Mapping[Any, Nest]
) -> Text | None:
    """`function(*args, **kwargs)`, for the built-ins and operators that only join their texts."""
    if function is str.format and type(args[0]) is str:
        return from_format(args[0], args[1:], kwargs)
    if kwargs:
        return None
    match args:
        case [value] if function is str or function is repr:
            return Text((Field(value, "s" if function is str else "r"),))
        case [Applied() as value] if function in _METHOD_NAMES and _is_single(value):
            return Text((Field(value, _METHOD_NAMES[function]),))
        case [value, *rest] if function is format and [*map(type, rest)] in ([], [str]):
            return Text((Field(value, "", *rest),))
        case [left, right] if function is operator.add:
            return _joined([left, right])
        case [left, right] if function is operator.mul and type(right) is int:
            return _joined([left] * right) if 0 < right <= 256 else None
        case [left, right] if function is operator.mod and type(left) is str:
            return _from_percent(left, right)
        case [separator, items] if function is str.join and type(items) is list:
            if type(separator) is str and not any(isinstance(item, Each) for item in items):
                return _joined([part for item in items for part in (separator, item)][1:])
    return None


def from_dataclass(instance: Instance) -> Text | None:
    """The text of a dataclass that has only the `__repr__` that the decorator wrote."""
    kind: Any = instance.kind
    code = getattr(inspect.unwrap(kind.__repr__), "__code__", None)
    is_generated = code is not None and code.co_filename == "<string>"
    is_default = (kind.__str__, kind.__format__) == (object.__str__, object.__format__)
    if not (
        {"__dataclass_fields__", "__repr__"} <= vars(kind).keys() and is_generated and is_default
    ):
        return None
    values = dict(zip(instance.attributes, instance.parts, strict=False))
    parts: list[str | Field] = [f"{kind.__qualname__}("]
    for k, name in enumerate(each.name for each in dataclasses.fields(kind) if each.repr):
        if name not in values:
            return None
        parts += [f"{', ' if k else ''}{name}=", Field(values[name], "r")]
    return Text((*parts, ")"))


def _joined(texts: Sequence[Nest]) -> Text | None:
    if all(type(x) is str or (type(x) is Applied and x.template.python_type is str) for x in texts):
        return Text(tuple(x if type(x) is str else Field(x) for x in texts))
    return None


def _from_percent(template: str, given: Nest) -> Text | None:
    """`template % given`, if it uses only `%s` and `%r`."""
    may_be_tuple = isinstance(given, Node) and not _is_single(given)
    if may_be_tuple or type(given) is dict:
        return None
    pending = [*reversed(given)] if isinstance(given, tuple) else [given]
    parts: list[str | Field] = []
    for k, piece in enumerate(_PERCENT_FIELD.split(template)):
        if k % 2 == 0 or piece == "%%":
            parts.append(piece[: 1 if k % 2 else None])
        elif piece in ("%s", "%r") and pending:
            parts.append(Field(pending.pop(), piece[1]))
        else:
            return None
    return None if pending else Text(tuple(parts))


def _is_single(node: Node) -> bool:
    """Whether a node's value is sure not to be a tuple or a dict, which `%` would unpack."""
    if isinstance(node, Applied):
        return node.template.python_type is str
    return isinstance(node, Slot | Copy | Wrapped)
