"""The fast path of a host op that calls one method on numbers and gets one number back.

A loop that draws one random number at a time would otherwise spend most of its time in the layers
that rebuild arguments and check results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import Location, at_line
from tostatic.runtime.base.nests import compile_nest

from .packing import Packer
from .values import Scalar

_CONSTANTS = (int, float, str, range, type, np.generic, np.dtype, type(None))
_PYTHON_TYPES = {"b": "bool", "i": "int", "f": "float", "c": "complex"}


def method_binder(
    packer: Packer,
    method: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    location: Location | None,
) -> Callable[[], Callable[..., Any]] | None:
    """A function that looks up `args[0].method` in a run, and binds it to the op's inputs.

    All arguments must be packed already. Gives None unless those after the first are plain numbers.
    """
    owner, *positional = args
    given = [*positional, *kwargs.values()]
    if not all(isinstance(value, (Scalar, *_CONSTANTS)) for value in given):
        return None
    find_owner = compile_nest(packer.pack(owner))
    if not given:
        return lambda: getattr(find_owner(()), method)

    constants: list[Any] = []

    def source_of(value: Any) -> str:
        if not isinstance(value, Scalar):
            constants.append(value)
            return f"constant{len(constants) - 1}"
        name = f"value{packer.position(value.read())}"
        return f"{_PYTHON_TYPES[value.dtype.kind]}({name})" if value.weak else name

    arguments = [*map(source_of, positional)]
    if kwargs:
        # The names are the user's text, so they are passed as constants and never written as code.
        pairs = (f"{source_of(name)}: {source_of(value)}" for name, value in kwargs.items())
        arguments.append(f"**{{{', '.join(pairs)}}}")
    parameters = [
        "method",
        *(f"constant{k}" for k in range(len(constants))),
        *(f"value{k}" for k in range(len(packer.variables))),
    ]
    call = eval(f"lambda {', '.join(parameters)}: method({', '.join(arguments)})", {})
    call = call if location is None else at_line(location, call)
    return lambda: functools.partial(call, getattr(find_owner(()), method), *constants)
