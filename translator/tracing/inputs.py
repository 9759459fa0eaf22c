"""Turns the caller's arrays and numbers into the inputs of a Program."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.kernels.index import Index, Shape, dot
from tostatic.runtime.authoring.inputs import add_captured, add_input, input_array
from tostatic.runtime.errors import TranslationError
from tostatic.runtime.ir.program import AXES, Type, Variable
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Rows, Scalar, View
from tostatic.translator.input_spec import InputSpec, is_supported

from . import memory
from .devices import Devices
from .guards import Source

if TYPE_CHECKING:
    from .trace import Trace

LONGEST_LIST_OF_INPUTS = 16
"""The floats of a longer list are taken for a table, and are constants until they vary."""


@dataclass
class History:
    """What the traces of one function have seen, by path, so that what varies becomes an input."""

    first: dict[Hashable, Any] = field(default_factory=dict)
    varied: set[Hashable] = field(default_factory=set)

    def varies(self, key: Hashable, value: Any) -> bool:
        if self.first.setdefault(key, value) != value:
            self.varied.add(key)
        return key in self.varied


@dataclass(eq=False)
class ArrayInput:
    source: Source
    real: Any
    variable: Variable
    array: Array
    copied: bool = False
    """The Program works on a dense copy, which goes back into the array if it is written."""


@dataclass(eq=False)
class SharedMemory:
    """Arrays that overlap. One flat input spans them, and each is a view of it."""

    paths: set[str]
    low: int
    high: int
    first: ArrayInput | None = None


class OverlapFound(TranslationError):
    """A written array overlaps another. The trace starts again with `groups` as one input each."""

    groups: list[SharedMemory]


class Inputs:
    def __init__(self, trace: Trace, history: History, shared: list[SharedMemory]) -> None:
        self.trace, self.guards, self.history = trace, trace.guards, history
        self.expressions: dict[Variable, str] = {}
        """How the guard function gets each input."""
        self.arrays: list[ArrayInput] = []
        self.devices = Devices(trace)
        self.has_optional = False
        """Whether any input could have been a constant."""
        self.has_lists = False
        self._shared = {path: group for group in shared for path in group.paths}
        self._sizes: dict[int, tuple[Variable, str]] = {}

    def _add(self, variable: Variable, expression: str) -> Variable:
        self.trace.builder.program.global_block().parameters.append(variable)
        self.expressions[variable] = expression
        return variable

    def _variable(self, type: Type, name: str) -> Variable:
        return self.trace.builder.variable(type, _identifier(name))

    def fix(self, source: Source, value: Any) -> Any:
        """Guard that a number of a known type is exactly `value`: 0.0 is not -0.0."""
        if value != 0 and value == value and not isinstance(value, complex | np.complexfloating):
            condition = f"{source} == {self.guards.constant(value)}"
        else:
            spell = self.guards.constant(_exact_spelling)
            condition = f"{spell}({source}) == {_exact_spelling(value)!r}"
        self.guards.require(condition, f"{source.path} is {value!r}")
        return value

    def number(self, value: Any, source: Source, constant: bool) -> Any:
        """A number whose type is guarded. With `constant`, it is an input only once it varies."""
        varies = self.history.varies(source.path, _exact_spelling(value))
        wide = type(value) is int and not -(2**63) <= value < 2**63
        if wide or self.trace.strategy.specialize or self.trace.exporting:
            return self.fix(source, value)
        if not varies and (constant or type(value) is int):
            return self.fix(source, value)
        if type(value) is int:
            self.guards.require(f"{-(2**63)} <= {source} < {2**63}", f"{source.path} fits 64 bits")
        variable = self._variable(Type(np.asarray(value).dtype), source.path)
        self._make_optional(self._add(variable, source.local), source, value)
        if not varies:
            self.trace.knowledge.preferred_constants.add(variable)
        scalar = Scalar(variable, weak=not isinstance(value, np.generic))
        scalar.born = 0
        return scalar

    def _make_optional(self, variable: Variable, source: Source, value: Any) -> None:
        self.has_optional = True
        self.trace.knowledge.specializable[variable] = lambda: self.fix(source, value)

    def _shape(self, real: Any, source: Source, spec: InputSpec | None) -> Shape:
        shape: list[Index] = []
        wanted: list[str] = []
        for axis, size in enumerate(real.shape):
            declared = spec is not None and spec.shape[axis] is None
            varies = self.history.varies((source.path, real.ndim, axis), size)
            if self.trace.strategy.specialize or not (declared or varies):
                shape.append(size)
                wanted.append(str(size))
                continue
            # Sizes that vary together are most often one size, and knowing that saves checks.
            if declared or size not in self._sizes:
                self.guards.require(f"{source}.ndim == {real.ndim}", f"{source.path} has that rank")
                found = self.guards.source(
                    f"{source}.shape[{axis}]", f"{source.path}.shape[{axis}]"
                )
                variable = self._add(self.trace.builder.size(_identifier(found.path)), found.local)
                self._make_optional(variable, found, size)
                entry = (variable, found.local)
                if not declared:
                    self._sizes[size] = entry
            else:
                entry = self._sizes[size]
            shape.append(entry[0])
            wanted.append(entry[1])
        self.guards.require(
            f"{source}.shape == ({''.join(f'{size}, ' for size in wanted)}) "
            f"and {source}.dtype == {self.guards.constant(real.dtype)}",
            f"{source.path} is {Type(real.dtype, tuple(shape))}",
        )
        return tuple(shape)

    def array(self, real: Any, source: Source, spec: InputSpec | None) -> Array:
        """An array whose type is guarded."""
        if source.path in self._shared:
            return self._member(real, source, self._shared[source.path])
        if self.trace.exporting:
            if self.trace.started:
                return self._persistable(real, source)
            return self.declared(spec or InputSpec(real.shape, real.dtype), source.path)
        shape = self._shape(real, source, spec)
        order, strides = memory.dense_order(real), None
        if order is None:
            strides = self._fix_strides(real, source)
            expression = self.guards.source(f"{source}.copy()", source.path).local
            window = View(shape, AXES[: real.ndim], strides)
        else:
            dense = source
            if order != tuple(range(real.ndim)):
                dense = self.guards.source(f"{source}.transpose({order})", source.path)
            self._require_dense(real, source, dense)
            expression = dense.local
            shape = tuple(shape[axis] for axis in order)
            window = View.whole(shape, order)
        if not real.ndim:
            # A scalar Variable is no memory, and this array may be written.
            shape, window, strides = (1,), View((), (0,), ()), None
            expression += ".reshape(1)"
        variable = self._add(self._variable(Type(real.dtype, shape), source.path), expression)
        storage = Storage(variable, strides)
        return self._enter(source, real, variable, storage, window, copied=order is None).array

    def numbers(self, items: list[Any], source: Source) -> Rows | None:
        """A list of numbers of one type as one input, if its length or a long one's items vary."""
        kind = type(items[0]) if items else None
        varies = self.history.varies((source.path, len), len(items))
        is_long = len(items) > LONGEST_LIST_OF_INPUTS
        strategy = self.trace.strategy
        if self.trace.exporting or strategy.specialize or not strategy.packs_lists:
            return None
        # A short list of ints is most often a shape, or axes.
        real = _packed(items, kind) if is_long or (len(items) > 1 and kind is not int) else None
        if real is None:
            return None
        if not (varies or (is_long and self.history.varies(source.path, repr(items)))):
            return None
        constant = self.guards.constant
        packed = self.guards.source(f"{constant(_packed)}({source}, {constant(kind)})", source.path)
        self.guards.require(f"{packed} is not None", f"{source.path} holds numbers of one type")
        length = self.guards.source(f"len({packed})", f"len({source.path})")
        size = self._add(self.trace.builder.size(_identifier(length.path)), length.local)
        self._make_optional(size, length, len(items))
        variable = self._variable(Type(real.dtype, (size,)), source.path)
        array = Array.new(self._add(variable, packed.local))
        array.storage.predate_trace(None)
        self.has_lists = self.trace.has_rows = True
        return Rows(array, "python" if kind in (int, float) else "numpy")

    def _require_dense(self, real: Any, source: Source, dense: Source) -> None:
        if memory.is_device_array(real):
            condition = f"{dense}.flags.c_contiguous"
        elif real.flags.writeable:
            condition = f"{dense}.flags.carray"
        else:
            is_dense = self.guards.constant(memory.is_dense)
            condition = f"{is_dense}({dense}) and not {source}.flags.writeable"
        self.guards.require(condition, f"{source.path} has the same layout and writeability")

    def _fix_strides(self, real: Any, source: Source) -> tuple[int, ...] | None:
        self.guards.require(
            f"{source}.strides == {real.strides} and "
            f"{self.guards.constant(memory.is_writeable)}({source}) is {memory.is_writeable(real)}",
            f"{source.path} has strides {real.strides} and the same writeability",
        )
        if any(stride % real.itemsize for stride in real.strides):
            return None
        return tuple(stride // real.itemsize for stride in real.strides)

    def _enter(
        self,
        source: Source,
        real: Any,
        variable: Variable,
        storage: Storage,
        window: View,
        copied: bool = False,
    ) -> ArrayInput:
        entry = ArrayInput(source, real, variable, Array(storage, window), copied)
        entry.array.writeable, entry.array.born = memory.is_writeable(real), 0
        if storage.outside is None:
            variable.home = variable
            storage.predate_trace(entry)
        self.arrays.append(entry)
        return entry

    def _member(self, real: Any, source: Source, group: SharedMemory) -> Array:
        self.guards.require(
            f"{source}.shape == {real.shape} "
            f"and {source}.dtype == {self.guards.constant(real.dtype)}",
            f"{source.path} is {Type(real.dtype, real.shape)}",
        )
        strides = self._fix_strides(real, source)
        offset, misfit = divmod(memory.address(real) - group.low, real.itemsize)
        first = group.first
        if strides is None or misfit or (first is not None and first.real.dtype != real.dtype):
            raise TranslationError(
                f"`{source.path}` shares written memory with another dtype or alignment",
                "pass a copy of one of them",
            )
        window = View(real.shape, (offset + dot(strides, AXES[: real.ndim]),), strides)
        if first is not None:
            address = self.guards.constant(memory.address)
            distance = memory.address(real) - memory.address(first.real)
            self.guards.require(
                f"{address}({source}) - {address}({first.source}) == {distance}",
                f"{source.path} overlaps {first.source.path} in the same way",
            )
            return self._enter(source, real, first.variable, first.array.storage, window).array
        size = (group.high - group.low) // real.itemsize
        spanning = f"{self.guards.constant(memory.strided)}({source}, {-offset}, ({size},), (1,))"
        variable = self._add(self._variable(Type(real.dtype, (size,)), source.path), spanning)
        group.first = self._enter(source, real, variable, Storage(variable), window)
        return group.first.array

    def declared(self, spec: InputSpec, path: str) -> Array:
        """An input that is fed by name."""
        name = spec.name or _identifier(path)
        return input_array(add_input(self.trace, name, spec.shape, spec.dtype))

    def _persistable(self, real: Any, source: Source) -> Array:
        return add_captured(self.trace, self.trace.startup, _identifier(source.path), real)

    def finish(self) -> list[ArrayInput]:
        """Guard on how written arrays overlap others. Returns the written ones."""
        block = self.trace.builder.program.global_block()
        homes = {output.home for op in block.walk() for output in op.outputs}
        for variable in block.parameters:
            variable.home = variable if variable in homes else None
        written = frozenset(k for k, entry in enumerate(self.arrays) if entry.variable in homes)
        if written and not self.trace.exporting:
            self._guard_overlaps(written)
        return [self.arrays[position] for position in sorted(written)]

    def _guard_overlaps(self, written: frozenset[int]) -> None:
        for entry in (self.arrays[position] for position in written):
            if entry.copied and entry.array.writeable and memory.overlaps_itself(entry.real):
                raise TranslationError(
                    f"`{entry.source.path}` is written, and its elements overlap one another",
                    "pass a copy of it",
                    self.trace.definition,
                )
        if len(self.arrays) < 2:
            return
        pairs = memory.overlaps([entry.real for entry in self.arrays], written)
        if any(self.arrays[a].variable is not self.arrays[b].variable for a, b in pairs):
            found = OverlapFound("a written array overlaps another", "pass a copy of one of them")
            found.groups = self._groups(pairs)
            raise found
        constant = self.guards.constant
        sources = ", ".join(entry.source.local for entry in self.arrays)
        self.guards.require(
            f"{constant(memory.overlaps)}(({sources}), {constant(written)}) == {constant(pairs)}",
            "the written arrays overlap others in the same way",
        )

    def _groups(self, pairs: frozenset[tuple[int, int]]) -> list[SharedMemory]:
        groups: list[set[int]] = []
        for pair in pairs:
            joined = set(pair).union(*(group for group in groups if not group.isdisjoint(pair)))
            groups = [group for group in groups if group.isdisjoint(pair)] + [joined]
        return [
            SharedMemory(
                {self.arrays[position].source.path for position in group},
                *memory.span([self.arrays[position].real for position in group]),
            )
            for group in groups
        ]


def _packed(items: list[Any], kind: Any) -> Any:
    """An array of the items, if they are all numbers of this type."""
    is_number = kind in (int, float) or (
        issubclass(kind, np.number) and is_supported(np.dtype(kind))
    )
    if not (is_number and {*map(type, items)} <= {kind}):
        return None
    try:
        return np.array(items, kind)
    except OverflowError:
        return None


def _identifier(path: str) -> str:
    return re.sub(r"\W+", "_", path.replace(".shape[", "_size[")).strip("_")


def _exact_spelling(number: Any) -> Any:
    return number if type(number) is int else np.asarray(number).tobytes()
