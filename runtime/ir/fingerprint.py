"""A digest of a Program's contents, which is the same in every process that traces it."""

from __future__ import annotations

import hashlib
import marshal
from collections.abc import Hashable
from typing import Any

import numpy as np

from tostatic.kernels.index import Compound, Polynomial
from tostatic.runtime.ops.structure import Failure, HostFunction
from tostatic.runtime.ops.table import Primitive

from .plain_calls import plain_call
from .program import AXES, Block, Function, Operation, Program, Variable

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
_AXIS_NUMBERS = {axis: number for number, axis in enumerate(AXES)}
_UNREAD_BY_PASSES = frozenset({"producer", "order", "origin", "supplier", "declared"})


class Fingerprint:
    """The digest of a Program, and the Python callbacks of its checks and host ops.

    Programs with equal digests compile to the same code, which only calls the callbacks.
    """

    def __init__(self, program: Program) -> None:
        self.callbacks: list[Failure | HostFunction] = []
        """The callback of each check and host op, in the order in which they are met."""
        self._first_alike: dict[Hashable, int] = {}
        self.constant_bytes = 0
        self._numbers: dict[Variable | Function, int] = {}
        self._pending: list[Variable | Function] = []
        self._layouts: dict[tuple[str, ...], int] = {}
        described = [self._describe(program.global_block())]
        # A worklist of Variables and functions keeps the recursion shallow.
        while self._pending:
            described.append(self._fields(self._pending.pop()))
        # Later versions of the format depend on reference counts, and so differ between processes.
        text = marshal.dumps((described, [*self._layouts]), 2)
        self.digest = hashlib.sha256(text).hexdigest()

    def _describe(self, value: Any) -> Any:
        """`value` as data for `marshal`: a list for a sequence, a tagged tuple for an object."""
        kind = type(value)
        if kind is Variable or kind is Function:
            if value not in self._numbers:
                self._numbers[value] = len(self._numbers)
                self._pending.append(value)
            return "defined", self._numbers[value]
        if isinstance(value, tuple | list):
            return [x if type(x) in _PLAIN else self._describe(x) for x in value]
        if kind is Operation:
            return self._fields(value)
        if kind is dict:
            return "dict", [*value], self._describe([*value.values()])
        if kind is Block or kind is Program:
            # Each block is hashed by itself, since `marshal` limits the depth of nesting.
            fields = self._fields(value if kind is Block else value.global_block())
            return "block", hashlib.sha256(marshal.dumps(fields, 2)).digest()
        if kind is Polynomial or kind is Compound:
            parts = [*value.terms.items()] if kind is Polynomial else [value.left, value.right]
            return "index", getattr(value, "kind", "sum"), self._describe(parts)
        return value if kind in _PLAIN else self._leaf(value)

    def _fields(self, owner: Any) -> tuple[Any, ...]:
        """An object's attributes. Their names are described once for all that have the same."""
        fields = vars(owner)
        layout = self._layouts.setdefault(tuple(fields), len(self._layouts))
        values = [
            x if type(x) in _PLAIN else self._describe(x)
            for name, x in fields.items()
            if name not in _UNREAD_BY_PASSES
        ]
        return "fields", layout, values

    def _leaf(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, np.dtype):
            return "dtype", value.str
        if isinstance(value, Primitive):
            return "primitive", value.name
        if isinstance(value, np.ndarray | np.generic):
            self.constant_bytes += value.nbytes
            contents = hashlib.sha256(value.tobytes()).digest()
            return "array", value.dtype.str, value.shape, contents
        if isinstance(value, Failure | HostFunction):
            # Passes may let one callback serve for all that are alike.
            key = value.key if isinstance(value, Failure) else id(value)
            number = self._first_alike.setdefault(key, len(self.callbacks))
            self.callbacks.append(value)
            traits = (getattr(value, "is_pure", None), getattr(value, "shortcut", None) is None)
            call = plain_call(value) if isinstance(value, HostFunction) else None
            return "callback", number, value.name, traits, repr(call)
        if type(value) is type(AXES[0]) and value in _AXIS_NUMBERS:
            return "axis", _AXIS_NUMBERS[value]
        raise TypeError(f"a Program's digest cannot describe a {type(value).__name__}")
