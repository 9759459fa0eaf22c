"""The limits on a saved file, and checks on the shape of its JSON. Each raises ValueError."""

from __future__ import annotations

from typing import Any, TypeVar

from tostatic.kernels.ir import DType

from .vocabulary import DTYPES

T = TypeVar("T")

MOST_GRAPH_BYTES = 64 * 2**20
MOST_OPS = 200_000
MOST_AXES = 64
MOST_TERMS = 1024
"""The most terms in one integer expression, counting those of its parts."""
DEEPEST_BLOCK = 100
DEEPEST_EXPRESSION = 32
DEEPEST_NEST = 64


def expect(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def of_type(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, but found {type(value).__name__}")
    return value


def record(data: Any, /, **fields: Any) -> list[Any]:
    """The fields of a JSON object. Each is given as its type, or as `(type, default)`.

    An unknown field is an error, since ignoring it could change what the Program means.
    """
    for key in of_type(data, dict):
        expect(key in fields, f"the field {key!r:.60} is unknown")
    values = []
    for key, field in fields.items():
        kind, *default = field if isinstance(field, tuple) else (field,)
        if key in data:
            values.append(data[key] if kind is object else of_type(data[key], kind))
        else:
            expect(default, f"the field {key!r} is missing")
            values += default
    return values


def tagged(data: Any) -> tuple[str, Any]:
    """The key and the value of a JSON object with one field, which encodes a tagged union."""
    expect(len(of_type(data, dict)) == 1, "expected an object with one field")
    ((tag, content),) = data.items()
    return tag, content


def dtype_named(name: Any) -> DType:
    expect(of_type(name, str) in DTYPES, f"{name!r:.60} is not a dtype")
    return DTYPES[name]
