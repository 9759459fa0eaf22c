"""Flattens a traced value into Variables and a nest that rebuilds it from their run-time values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tostatic.runtime.base.nests import Applied, Copy, Nest, Slot, Wrapped, constant
from tostatic.runtime.base.trees import is_python_tuple
from tostatic.runtime.ir.program import Variable

from .values import Array, Deferred, Rows, Scalar
from .wrapper import Wrapper


class Packer:
    """Builds nests whose slots are positions in one shared list, `variables`."""

    def __init__(self) -> None:
        self.variables: list[Variable] = []
        self.python_numbers: list[int] = []
        """The positions whose values become Python numbers, which waits if they are on a GPU."""
        self._positions: dict[Variable, int] = {}

    def position(self, variable: Variable) -> int:
        if variable not in self._positions:
            self._positions[variable] = len(self.variables)
            self.variables.append(variable)
        return self._positions[variable]

    def pack(self, value: Any) -> Nest:
        if isinstance(value, Scalar):
            position = self.position(value.read())
            if value.weak:
                self.python_numbers.append(position)
            return Slot(position, "python" if value.weak else "numpy")
        if isinstance(value, Array):
            return self.array(value)
        if isinstance(value, Wrapper):
            return Wrapped(value._wrap, self.pack(value._data))
        if isinstance(value, Deferred):
            slots = [
                Slot(self.position(x), "array" if x.ndim else "numpy") for x in value.variables
            ]
            return Applied(value.template, tuple(slots))
        if type(value) is list:
            return self.list(value)
        if type(value) is dict:
            return {self.pack(key): self.pack(item) for key, item in value.items()}
        if type(value) is slice:
            return slice(*map(self.pack, (value.start, value.stop, value.step)))
        if is_python_tuple(value):
            return tuple.__new__(type(value), [self.pack(item) for item in value])
        return self.other(value)

    def array(self, array: Array) -> Nest:
        position = self.position(array.read())
        return Slot(position) if array.ndim else Copy(Slot(position, "numpy"))

    def list(self, items: Sequence[Any]) -> Nest:
        return [self.rows(item) if isinstance(item, Rows) else self.pack(item) for item in items]

    def rows(self, rows: Rows) -> Nest:
        return rows.nest(self)

    def other(self, value: Any) -> Nest:
        """The nest of a value that is neither staged nor a plain container."""
        return constant(value)
