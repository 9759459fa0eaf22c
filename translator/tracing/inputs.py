"""Turns the caller's arrays and numbers into the inputs of a Program."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.kernels import arrays
from tostatic.kernels.index import Index, Shape
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import AXES, Type, Variable
from tostatic.runtime.ir.view import View
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Rows, Scalar
from tostatic.runtime.static.inputs import add_captured, add_input, input_array
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.input_spec import InputSpec, is_supported

from . import aspects, memory
from .devices import Devices
from .guards import Source, tuple_text
from .shared_memory import Group, OverlapFound, SharedMemory, groups_of, placement
from .strides import guard_strides

if TYPE_CHECKING:
    from .trace import Trace

LONGEST_LIST_OF_INPUTS = 16
"""The floats of a longer list are treated as a table: they are constants until they vary."""
_LONGEST_SHAPE = 4
"""A list of no more ints is most often a shape or axes, whose values Python needs."""
_LONGEST_FIXED_AXIS = 16
"""An axis up to this long is most often fixed by the problem, and is faster as a constant."""
_MOST_COMPARED = 12
"""Up to this many arrays, comparing each pair is the cheapest way to see that none is repeated."""


@dataclass
class History:
    """The values that a function's traces have seen, by path. One that varies becomes an input."""

    buffers_appends: bool = field(default=False, kw_only=True)
    """Whether numbers for the caller's lists are collected natively, and not by a host op each."""
    first: dict[Hashable, Any] = field(default_factory=dict)
    varied: set[Hashable] = field(default_factory=set)

    def varies(self, key: Hashable, value: Any) -> bool:
        """Record a value under a key, and return whether that key has ever had another."""
        if self.first.setdefault(key, value) != value:
            self.varied.add(key)
        return key in self.varied

    def note_arguments(self, arguments: Mapping[str, Any]) -> None:
        """If the size of an array argument starts to vary, let those likely to follow vary too.

        They are the leading sizes that were equal to it, and the long ones that are not tied to a
        fixed inner axis, as those of weights are.
        """
        shapes = {
            path: value.shape
            for path, value in arguments.items()
            if type(value) in (np.ndarray, Tensor) or memory.is_device_array(value)
        }
        sizes = {(path, len(x), k): n for path, x in shapes.items() for k, n in enumerate(x)}
        fixed = [key for key in sizes if key not in self.varied]
        former = {self.first[key] for key in fixed if self.varies(key, sizes[key])} - {0, 1}
        inner = {size for key, size in sizes.items() if key[2] and key not in self.varied}
        for key in fixed if former else ():
            is_free = sizes[key] > _LONGEST_FIXED_AXIS and sizes[key] not in inner
            if key[2] == 0 and (is_free or sizes[key] in former):
                self.varied.add(key)


@dataclass(eq=False)
class ArrayInput:
    """One of the caller's arrays, with the Program input and the staged array that stand for it."""

    source: Source
    real: Any
    variable: Variable
    array: Array
    copied: bool = False
    """Whether it is misaligned, so that the Program works on a copy and changes are copied back."""
    may_repeat: bool = False
    """Whether the guards let through an array in which two positions share an item."""


class Inputs:
    """The inputs of one trace's Program, and the guards on their types, shapes and strides."""

    def __init__(self, trace: Trace, history: History, shared: list[Group]) -> None:
        self.trace, self.guards, self.history = trace, trace.guards, history
        self.expressions: dict[Variable, str] = {}
        """The guard function's expression for each input."""
        self.arrays: list[ArrayInput] = []
        self.array_arguments = 0
        """How many of `arrays` were found in the arguments, before the function ran."""
        self.devices = Devices(trace)
        self.has_optional = False
        """Whether any input could have been a constant."""
        self.numpy_scalars: set[Variable] = set()
        """The inputs that are NumPy's scalars, and could have been constants."""
        self.has_lists = False
        """Whether one of the caller's lists of numbers is an input."""
        self.tables: dict[Storage, tuple[list[Any], Source]] = {}
        """The caller's lists of lists that are inputs, by the storage that holds the numbers."""
        self.has_written_tables = False
        self.has_stored_rows = False
        """Whether a row of one of the `tables` has been copied into another list."""
        self._captured: list[ArrayInput] = []
        """The persistable arrays of an exported Program, which are not listed in `arrays`."""
        self._shared: dict[Hashable, SharedMemory] = {}
        for group in shared:
            self._shared.update(dict.fromkeys(map(placement, group), SharedMemory(self, group)))
        self._models: dict[Hashable, Any] = {}
        """For each dtype and shape, an array that has those and takes no memory."""
        self._sizes: dict[int, tuple[Variable, Source]] = {}

    def add(self, variable: Variable, expression: str) -> Variable:
        self.trace.builder.program.global_block().parameters.append(variable)
        self.expressions[variable] = expression
        return variable

    def variable(self, type: Type, name: str) -> Variable:
        return self.trace.builder.variable(type, _identifier(name))

    def size(self, name: str) -> Variable:
        return self.trace.builder.size(_identifier(name))

    def integer(self, source: Source, value: int) -> Variable:
        """An input for a size or a stride, which the trace may still specialise on."""
        variable = self.add(self.size(source.path), source.local)
        self._make_optional(variable, source, value)
        return variable

    def varies(self, key: Hashable, value: Any) -> bool:
        """Whether the value under this key has differed between traces, and so must be an input."""
        return self.history.varies(key, value) and not self.trace.strategy.specialize

    def fix(self, source: Source, value: Any) -> Any:
        """Guard that a number of a known type is exactly `value`: 0.0 is not -0.0."""
        if value != 0 and value == value and not isinstance(value, complex | np.complexfloating):
            condition = f"{source} == {self.guards.constant(value)}"
        else:
            spell = self.guards.constant(_exact_spelling)
            condition = f"{spell}({source}) == {_exact_spelling(value)!r}"
        self.guards.require_same(condition, source, aspects.VALUE, value)
        return value

    def number(self, value: Any, source: Source, constant: bool) -> Any:
        """Capture a number of guarded type. With `constant`, it is an input once it varies."""
        varies = self.history.varies(source.path, _exact_spelling(value))
        wide = type(value) is int and not -(2**63) <= value < 2**63
        if wide or self.trace.strategy.specialize or self.trace.exporting:
            return self.fix(source, value)
        if not varies and (constant or type(value) is int):
            return self.fix(source, value)
        if type(value) is int:
            fits = f"{-(2**63)} <= {source} < {2**63}"
            self.guards.require_same(fits, source, aspects.VALUE, value, "an int of up to 64 bits")
        variable = self.variable(Type(np.asarray(value).dtype), source.path)
        self._make_optional(self.add(variable, source.local), source, value)
        if not varies:
            self.trace.evaluator.preferred_constants.add(variable)
        if isinstance(value, np.generic):
            self.numpy_scalars.add(variable)
        scalar = Scalar(variable, weak=not isinstance(value, np.generic))
        scalar.born = 0
        return scalar

    def _make_optional(self, variable: Variable, source: Source, value: Any) -> None:
        """Let the trace turn an input into a guarded constant, should it need the value."""
        self.has_optional = True
        self.trace.evaluator.specializable[variable] = lambda: self.fix(source, value)

    def shape(self, real: Any, source: Source, spec: InputSpec | None) -> Shape:
        """Guard the shape and dtype of an array or a sparse matrix, and give its sizes."""
        shape: list[Index] = []
        wanted: list[str] = []
        shown = [*map(str, real.shape)]
        for axis, size in enumerate(real.shape):
            declared = spec is not None and spec.shape[axis] is None
            varies = self.history.varies((source.path, real.ndim, axis), size)
            if self.trace.strategy.specialize or not (declared or varies):
                shape.append(size)
                wanted.append(str(size))
                continue
            # Sizes that vary together are most often one size, and knowing that saves checks.
            if declared or size not in self._sizes:
                self.guards.require_same(
                    f"{source}.ndim == {real.ndim}", source, aspects.RANK, real
                )
                found = self.guards.source(
                    f"{source}.shape[{axis}]", f"{source.path}.shape[{axis}]"
                )
                entry, shown[axis] = (self.integer(found, size), found), "?"
                if not declared:
                    self._sizes[size] = entry
            else:
                entry = self._sizes[size]
                shown[axis] = entry[1].path
            shape.append(entry[0])
            wanted.append(entry[1].local)
        dtype = self.guards.constant(real.dtype)
        condition = (
            f"{self._unless_alike(real, source, shape)}"
            f"{source}.shape == {tuple_text(wanted)} "
            f"and ({source}.dtype is {dtype} or {source}.dtype == {dtype})"
        )
        expected = f"{real.dtype}[{', '.join(shown)}]"
        self.guards.require_same(condition, source, aspects.VALUE, real, expected)
        return tuple(shape)

    def _unless_alike(self, real: Any, source: Source, shape: Sequence[Index]) -> str:
        """A guard's prefix, `quick_test or `, which lets a like array skip the slower tests."""
        if type(real) is not np.ndarray or not real.flags.carray:
            return ""
        if not all(isinstance(size, int) for size in shape):
            return ""
        key = real.dtype, real.shape
        if key not in self._models:
            self._models[key] = np.ndarray(real.shape, real.dtype, bytes(16), 0, (0,) * real.ndim)
        return f"{self.guards.quick_test(source, self._models[key])} or "

    def array(self, real: Any, source: Source, spec: InputSpec | None) -> Array:
        """Capture an array whose type is already guarded, as an input of the Program."""
        if self.trace.exporting:
            if self.trace.started:
                return self._capture(real, source)
            return self.declared(spec or InputSpec(real.shape, real.dtype), source.path)
        shape = self.shape(real, source, spec)
        if self._shared and (shared := self._shared.get(placement(real))):
            return self._enter(ArrayInput(source, real, *shared.argument(real, source, shape)))
        order, expression = memory.dense_order(real), source.local
        strides: Shape | None = None
        copied = may_repeat = False
        if order is None:
            if arrays.is_aligned(real):
                strides, are_separate = guard_strides(self, real, source, shape)
                may_repeat = not are_separate
            else:
                strides, copied, may_repeat = self._fix_strides(real, source), True, True
                expression = self.guards.source(f"{source}.copy()", source.path).local
            window = View(shape, AXES[: real.ndim], strides)
        else:
            dense = source
            if order != tuple(range(real.ndim)):
                dense = self.guards.source(f"{source}.transpose({order})", source.path)
            self._require_dense(real, source, dense, shape)
            expression = dense.local
            shape = tuple(shape[axis] for axis in order)
            window = View.whole(shape, order)
        if not real.ndim:
            # A scalar Variable is no memory, and this array may be written.
            shape, window, strides = (1,), View((), (0,), ()), None
            expression += ".reshape(1)"
        variable = self.add(self.variable(Type(real.dtype, shape), source.path), expression)
        variable.strides = None if copied else strides
        array = Array(Storage(variable, strides), window, memory.is_writeable(real))
        return self._enter(ArrayInput(source, real, variable, array, copied, may_repeat))

    def numbers(self, items: list[Any], source: Source) -> Rows | None:
        """Capture a list of like numbers as one input, if its length or a long one's items vary."""
        kind = type(items[0]) if items else None
        varies = self.history.varies((source.path, len), len(items))
        is_long = len(items) > LONGEST_LIST_OF_INPUTS
        strategy = self.trace.strategy
        if self.trace.exporting or strategy.specialize or not strategy.packs_lists:
            return None
        real = packed_numbers(items, kind) if len(items) > 1 else None
        if real is None:
            return None
        if kind in (int, bool) and len(items) <= _LONGEST_SHAPE:
            # Only a third length shows that it is data.
            varies = varies and self.history.varies((source.path, len, len), len(items))
        elif is_long or kind in (int, bool):
            varies = varies or self.history.varies(source.path, repr(items))
        if not varies:
            return None
        constant = self.guards.constant
        pack = f"{constant(packed_numbers)}({source}, {constant(kind)})"
        packed = self.guards.source(pack, source.path)
        expected = f"a list whose items all have type {type(items[0]).__name__}"
        self.guards.require_same(f"{packed} is not None", source, aspects.VALUE, items, expected)
        length = self.guards.source(f"len({packed})", f"len({source.path})")
        self.has_lists = True
        return self.run_of_numbers(real, packed, self.integer(length, len(items)), kind)

    def run_of_numbers(self, real: Any, source: Source, size: Index, kind: Any) -> Rows:
        """An input for the vector at `source`, as list items of the type `kind`."""
        variable = self.variable(Type(real.dtype, (size,)), source.path)
        array = Array.new(self.add(variable, source.local))
        array.storage.predate_trace(None)
        self.trace.has_rows = True
        return Rows(array, "python" if kind in (bool, int, float) else "numpy")

    def is_in_table(self, array: Array) -> bool:
        """Whether an array may stand for rows of one of the `tables`."""
        if self.has_written_tables:
            return True  # the written numbers are in new arrays, which branches and loops rename
        return not self.tables.keys().isdisjoint((array.storage, *array.storage.aliases))

    def _require_dense(self, real: Any, source: Source, dense: Source, shape: Shape) -> None:
        if memory.is_device_array(real):
            condition = f"{dense}.flags.c_contiguous"
        elif real.flags.writeable:
            quick = self._unless_alike(real, source, shape) if dense == source else ""
            condition = f"{quick}{dense}.flags.carray"
        else:
            is_dense = self.guards.constant(arrays.is_dense)
            condition = f"{is_dense}({dense}) and not {source}.flags.writeable"
        self.guards.require_same(condition, source, aspects.LAYOUT, real)

    def _fix_strides(self, real: Any, source: Source) -> tuple[int, ...] | None:
        writeable = f"{self.guards.constant(memory.is_writeable)}({source})"
        condition = (
            f"{source}.strides == {real.strides} and {writeable} is {memory.is_writeable(real)}"
        )
        self.guards.require_same(condition, source, aspects.LAYOUT, real)
        return _in_items(real)

    def require_separate_items(self, source: Source) -> None:
        self.guards.require(
            f"not {self.guards.constant(arrays.overlaps_itself)}({source})",
            f"the items of {source.shown} do not overlap one another",
        )

    def _enter(self, entry: ArrayInput) -> Array:
        """List an array input, and mark its staged array as the caller's."""
        entry.array.born = 0
        if entry.array.storage.external is None:
            entry.variable.home = entry.variable
            entry.array.storage.predate_trace(entry)
        self.arrays.append(entry)
        self.devices.note_input(entry.variable, entry.real)
        return entry.array

    def declared(self, spec: InputSpec, path: str) -> Array:
        """An input of an exported Program, described by an `InputSpec` and fed by name."""
        name = spec.name or _identifier(path)
        array = input_array(add_input(self.trace, name, spec.shape, spec.dtype))
        if name in self.trace.strategy.any_layout:
            array.window = replace(array.window, strides=None)
        return array

    def persistable(self, real: Any, source: Source) -> Array:
        return add_captured(self.trace, self.trace.startup, _identifier(source.path), real)

    def _capture(self, real: Any, source: Source) -> Array:
        """Capture an array as a weight: stored in C order, but seen with its original strides."""
        shared = self._shared.get(placement(real))
        if shared is None and arrays.overlaps_itself(real) and arrays.is_aligned(real):
            shared = SharedMemory(self, (real,))
        if shared is not None:
            variable, array = shared.captured(real, source)
        else:
            array = self.persistable(real, source)
            variable, array.writeable = array.storage.external, memory.is_writeable(real)
            if not real.flags.c_contiguous:
                strides = _in_items(real)
                array.window = replace(array.window, strides=strides)
                array.storage.strides = strides or array.storage.strides
        self._captured.append(ArrayInput(source, real, variable, array))
        return array

    def finish(self) -> list[ArrayInput]:
        """Guard on how written arrays overlap others. Returns the written ones."""
        block = self.trace.builder.program.global_block()
        homes = {output.home for op in block.walk() for output in op.outputs}
        for variable in block.parameters:
            variable.home = variable if variable in homes else None
        entries = self._captured if self.trace.exporting else self.arrays
        written = frozenset(k for k, entry in enumerate(entries) if entry.variable in homes)
        if written:
            self._guard_overlaps(entries, written)
        for shared in dict.fromkeys(self._shared.values()):
            shared.finish()
        return [entries[position] for position in sorted(written)]

    def _guard_overlaps(self, entries: list[ArrayInput], written: frozenset[int]) -> None:
        """Guard that the written arrays overlap only as traced. Raises `OverlapFound` if new."""
        for entry in (entries[position] for position in written):
            if entry.may_repeat and entry.array.writeable:
                if arrays.overlaps_itself(entry.real):
                    raise TranslationError(
                        f"`{entry.source.path}` is written, and its elements overlap one another",
                        "pass a copy of it",
                        self.trace.definition,
                    )
                self.require_separate_items(entry.source)
        if len(entries) < 2:
            return
        reals = [entry.real for entry in entries]
        pairs = memory.overlaps(reals, written)
        if any(entries[a].variable is not entries[b].variable for a, b in pairs):
            found = OverlapFound("a written array overlaps another", "pass a copy of one of them")
            found.groups = groups_of(reals, written)
            raise found
        constant = self.guards.constant
        sources = ", ".join(entry.source.local for entry in entries)
        same = f"{constant(memory.overlaps)}(({sources}), {constant(written)}) == {constant(pairs)}"
        if not pairs and len(entries) <= _MOST_COMPARED and all(map(_owns_its_memory, reals)):
            names = [entry.source.local for entry in entries]
            tests = [f"{name}.base is None" for name in names]
            tests += (
                f"{names[a]} is not {names[b]}"
                for a, b in itertools.combinations(range(len(names)), 2)
                if a in written or b in written
            )
            same = f"{' and '.join(tests)} or {same}"
        shown = [entry.source.shown for entry in entries]
        aspect = aspects.Aspect("is", functools.partial(_describe_overlaps, shown, written))
        subject = Source(f"({sources})", "the overlap of written arrays")
        self.guards.require_same(same, subject, aspect, reals)


def _describe_overlaps(names: Sequence[str], written: frozenset[int], reals: Sequence[Any]) -> str:
    pairs = sorted(memory.overlaps(reals, written))
    return ", ".join(f"`{names[a]}` with `{names[b]}`" for a, b in pairs) or "none"


def _owns_its_memory(real: Any) -> bool:
    return type(real) is np.ndarray and real.base is None


def _in_items(real: Any) -> tuple[int, ...] | None:
    """The array's strides in items, if each is a whole number of them."""
    if any(stride % real.itemsize for stride in real.strides):
        return None
    return tuple(stride // real.itemsize for stride in real.strides)


def packed_numbers(items: list[Any], kind: Any) -> Any:
    """An array of the items, if they are all numbers of this type."""
    is_number = kind in (bool, int, float) or (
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
