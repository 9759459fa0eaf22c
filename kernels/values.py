"""The values of the loop IR: locals, buffers and flat expressions. `ir.py` has its statements."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .index import Index, Shape, Symbol

DType: TypeAlias = np.dtype[Any]


class Local(Symbol):
    """A scalar variable. One of dtype int64 may appear in an `Index`. Names need not be unique."""

    def __init__(
        self, name: str, dtype: DType, lower: Index | None = None, upper: Index | None = None
    ) -> None:
        super().__init__(name, lower, upper)
        self.dtype = dtype


@dataclass(eq=False)
class Buffer:
    """Memory for the elements of one array. Two buffers in use never overlap if one is written.

    role
        "input": the caller's array, perhaps not aligned beyond its element. It is C-contiguous
        unless it has `strides`, and then the buffer starts at its lowest element.
        "output": an array of `shape`, allocated before the run from the scalar inputs alone.
        "arena": the memory in `slot`, after an `Allocate`. Buffers whose lives do not overlap
        share a slot.
        "private": `shape` elements for each iteration of the `Loop` that lists it.
    """

    name: str
    dtype: DType
    role: Literal["input", "output", "arena", "private"]
    shape: Shape = ()
    slot: int = -1
    strides: Shape | None = None
    """The strides in elements. Each is a number times positive symbols, so its sign is known."""
    contents: NDArray[Any] | None = None
    """The array of a constant input, which the GPU's back end supplies in place of the caller."""


@dataclass(frozen=True)
class Region:
    """An array in a buffer: C-contiguous from the buffer's start, or all of a strided buffer."""

    buffer: Buffer
    shape: Shape


@dataclass(frozen=True)
class FastPath:
    """A branch-free form of a scalar function, which is right for all but extreme operands.

    `code` gives the function's result wherever the bool expression `excluded` is false.
    """

    code: str
    excluded: str


@dataclass(frozen=True)
class ScalarFunction:
    """An operation on scalars of fixed types. `name` is NumPy's, where NumPy has one.

    `code` is an expression that is valid in C and in CUDA, with `{0}`, `{1}`... for the operands.
    """

    name: str
    operands: tuple[DType, ...]
    result: DType
    code: str
    cost: int = 1
    """Rough time for one element, in additions."""
    vector_code: str | None = None
    """An equal expression that is slower for one element, but that a C compiler vectorises."""
    fast_path: FastPath | None = None
    """For the CPU, where `code` has a branch that keeps a loop from being vectorised."""
    any_order: bool = False
    """Whether a floating-point product is known to be safe in any grouping."""


@dataclass(frozen=True)
class Constant:
    """A scalar constant, compared by its bytes: -0.0 differs from 0.0, and a NaN equals itself."""

    dtype: DType
    data: bytes

    @staticmethod
    def of(value: Any, dtype: DType) -> Constant:
        return Constant(dtype, np.asarray(value, dtype).tobytes())

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.dtype)[0]


Operand: TypeAlias = Local | Constant


@dataclass(frozen=True)
class Apply:
    """A call of a scalar function."""

    function: ScalarFunction
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Load:
    """A read of the element at `offset`."""

    buffer: Buffer
    offset: Index


@dataclass(frozen=True)
class IndexValue:
    """An index as an int64."""

    index: Index


@dataclass(frozen=True)
class Address:
    """The address of a buffer, counted in its elements, as an int64. Only CPU passes ask for it."""

    buffer: Buffer
    dtype: DType = field(default=np.dtype(np.int64), repr=False)


Value: TypeAlias = Operand | Apply | Load | IndexValue | Address
