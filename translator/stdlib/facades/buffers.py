"""The facades of `bytes` and `bytearray`, and the calls that make them or read them as numbers."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tostatic.kernels.index import Index
from tostatic.kernels.ir import DType
from tostatic.runtime import functions
from tostatic.runtime.base import transfers
from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.functions.bounds import proves
from tostatic.runtime.functions.checks import all_of, is_at_least, is_equal, refuse_unless, require
from tostatic.runtime.functions.layout import alias
from tostatic.runtime.staging.values import Array, Scalar, Staged, from_index
from tostatic.translator.operators import lists
from tostatic.translator.operators.array_calls import array_operand
from tostatic.translator.operators.comprehensions import collect, mapped
from tostatic.translator.operators.conditions import choose, negation, truth
from tostatic.translator.operators.container_methods import call_method
from tostatic.translator.operators.protocols import adopt, concretely, python_type, untensored
from tostatic.translator.operators.ranges import to_index
from tostatic.translator.operators.text import may_vary
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.strategy import Hint, Request, Retry
from tostatic.translator.tracing.trace import current_trace

from .columns import columns_of, is_typed
from .ticks import staged
from .typed_arrays import typed

BYTE = np.dtype(np.uint8)
_BYTES_IN_AN_INT = 8
_RESIZING = ("append", "clear", "extend", "pop")


class Buffer(Facade):
    """The base of the facades of `bytes` and `bytearray`. Its one part is a vector of uint8."""

    most: int | None = None
    """An upper bound on the length, where a slice gives one that the size itself does not show."""
    _METHODS: tuple[str, ...] = ("count", "endswith", "find", "index", "startswith")

    @classmethod
    def of(cls, items: Array) -> Any:
        """A new object, with a copy of these items."""
        copy = items.copy()
        copy.writeable = cls.is_mutable
        return cls(BYTE, [copy])

    @classmethod
    def assemble(cls, dtype: DType, *parts: Any) -> Any:
        return cls.python_type(transfers.to_host(parts[0]))

    @property
    def items(self) -> Array:
        return self.parts[0]  # type: ignore[no-any-return]

    def like(self, items: Array) -> Any:
        return (ByteArray if self.is_mutable else Bytes).of(items)

    def describe(self) -> str:
        return "a bytearray" if self.is_mutable else "bytes that depend on the data"

    def attribute(self, name: str) -> Any:
        return getattr(self, name) if name in self._METHODS else super().attribute(name)

    def extent(self) -> Index:
        return self.items.sizes[0]

    def item_at(self, position: Any) -> Any:
        return self[position]

    def __len__(self) -> Any:
        return from_index(self.extent())

    def _position(self, key: Any) -> Any:
        message = "bytearray " * self.is_mutable + "index out of range"
        return from_index(lists.checked_position(to_index(untensored(key)), self.extent(), message))

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return functions.NUMBER_BUILTINS[int](self.items[self._position(key)])
        # Bytes never change, so a slice of them can be a view.
        part = self.like(self.items[key]) if self.is_mutable else Bytes(BYTE, [self.items[key]])
        if key.stop is not None and key.step is None:
            width = to_index(key.stop) - (0 if key.start is None else to_index(key.start))
            part.most = width if isinstance(width, int) and width > 0 else None
        return part

    def __contains__(self, item: Any) -> Any:
        return self._matches(item).any()

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Staged | np.generic):
            self.refuse("compared with NumPy's values")
        if not _is_buffer(other):
            return NotImplemented
        theirs = items_of(other)
        return choose(self.items.size == theirs.size, lambda: self.startswith(other), lambda: False)

    def __ne__(self, other: Any) -> Any:
        is_same = self.__eq__(other)
        return is_same if is_same is NotImplemented else negation(truth(is_same))

    def __add__(self, other: Any) -> Any:
        return self.like(staged(np.concatenate, (self.items, self._operand(other))))

    def __radd__(self, other: Any) -> Any:
        return Bytes.of(staged(np.concatenate, (self._operand(other), self.items)))

    def __mul__(self, count: Any) -> Any:
        times = from_index(to_index(count))
        return self.like(staged(np.tile, self.items, functions.select(times > 0, times, 0)))

    __rmul__ = __mul__
    __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __rmod__ = lambda self, other: self.refuse(
        "an operand of this operator"
    )

    def __copy__(self) -> Any:
        return self.like(self.items) if self.is_mutable else self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def _operand(self, other: Any) -> Array:
        if not _is_buffer(other):
            self.refuse(f"combined with a {python_type(other).__name__}")
        return items_of(other)

    def _matches(self, wanted: Any) -> Array:
        """For each position, whether a byte or a constant string of them begins there."""
        if type(wanted) is not bytes:
            if _is_buffer(wanted):
                self.refuse("searched for bytes from the data")
            return self.items == _byte(wanted)  # type: ignore[no-any-return]
        if not wanted:
            self.refuse("searched for no bytes")
        items, last = self.items, len(wanted) - 1
        found = [items[k : k - last or None] == byte for k, byte in enumerate(wanted)]
        return functools.reduce(lambda a, b: a & b, found)  # type: ignore[no-any-return]

    def count(self, wanted: Any, /, *bounds: Any) -> Any:
        if bounds or (type(wanted) is bytes and len(wanted) > 1):
            self.refuse("counted in this way")
        return functions.NUMBER_BUILTINS[int](self._matches(wanted).sum())

    def find(self, wanted: Any, start: Any = 0, /, *end: Any) -> Any:
        if end or start is None:
            self.refuse("searched in this way")
        size, start = self.items.size, from_index(to_index(start))
        first = functions.select(start < 0, start + size, start)
        matches = self._matches(wanted)
        places = staged(np.arange, matches.size)
        found = staged(np.where, matches & (places >= first), places, size).min(initial=size)
        found = functions.NUMBER_BUILTINS[int](found)
        return functions.select(found < size, found, -1)

    def index(self, /, *args: Any) -> Any:
        found = self.find(*args)
        require(found >= 0, ValueError, "subsection not found")
        return found

    def startswith(self, prefix: Any, /, *bounds: Any) -> Any:
        return self._has_edge(prefix, bounds, 1)

    def endswith(self, suffix: Any, /, *bounds: Any) -> Any:
        return self._has_edge(suffix, bounds, -1)

    def _has_edge(self, edge: Any, bounds: Sequence[Any], step: int) -> Any:
        """Whether the bytes start with `edge`, or end with it if `step` is -1."""
        if bounds:
            self.refuse("searched between bounds")
        mine, theirs = self.items[::step], self._operand(edge)[::step]
        return choose(
            mine.size >= theirs.size,
            lambda: truth((mine[: theirs.size] == theirs[: mine.size]).all()),
            lambda: False,
        )


class Bytes(Buffer):
    """The facade of `bytes` that depend on the data."""

    python_type = bytes
    is_mutable = False

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("'bytes' object does not support item assignment")


class ByteArray(Buffer):
    """A bytearray whose length stays the same."""

    python_type = bytearray
    site: Hashable = None
    """The line that made it, or the caller's path to it. None once a branch has merged two."""
    _METHODS = (*Buffer._METHODS, "copy", "reverse")

    @classmethod
    def of(cls, items: Array) -> Any:
        site = user_location()
        if site in current_trace().strategy.resized:
            return GrowingByteArray(BYTE, [collect("list", Bytes.of(items))])
        made = super().of(items)
        made.site = site
        return made

    def attribute(self, name: str) -> Any:
        if name in _RESIZING and name not in self._METHODS:
            self._resize()
        return super().attribute(name)

    def _resize(self, *args: Any) -> NoReturn:
        if self.site is not None:
            raise Retry(Request.RESIZE_BYTEARRAY, self.site)
        self.refuse("resized, if the data decides which one it is,")

    def copy(self) -> Any:
        return self.__copy__()

    def reverse(self) -> None:
        self[:] = self[::-1]

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(lambda option: self._store(key, option), value)

    def _store(self, key: Any, value: Any) -> None:
        if not isinstance(key, slice):
            byte = _byte(value)
            self.items[self._position(key)] = byte
            return
        source, target = _converted(value, counts=False), self.items[key]
        refuse_unless(
            is_equal(source.sizes[0], target.sizes[0]),
            "this assignment would change the length of a bytearray",
            "use `append`, `extend` and `pop`",
        )
        target[...] = source

    def __iadd__(self, other: Any) -> Any:
        self._resize()

    def __imul__(self, count: Any) -> Any:
        self.refuse("repeated in place")


class GrowingByteArray(ByteArray):
    """A bytearray that began empty or is resized. Its one part is a list of ints."""

    _METHODS = (*ByteArray._METHODS, *_RESIZING)

    @property
    def items(self) -> Array:
        return staged(np.array, array_operand(self.parts[0]), BYTE)  # type: ignore[no-any-return]

    def describe(self) -> str:
        return "a bytearray that grows"

    def extent(self) -> Index:
        return rows.length(self.parts[0])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return super().__getitem__(key)
        return lists.get_item(self.parts[0], to_index(self._position(key)))

    def _store(self, key: Any, value: Any) -> None:
        if isinstance(key, slice):
            changed = ByteArray(BYTE, [self.items])
            changed[key] = value
            self.clear()
            self.extend(changed)
            return
        byte = _byte(value)
        lists.set_item(self.parts[0], to_index(self._position(key)), byte)

    def append(self, item: Any, /) -> None:
        call_method(self.parts[0], "append", (_byte(item),), {})

    def extend(self, items: Any, /) -> None:
        source = Bytes(BYTE, [_converted(items, counts=False)])
        call_method(self.parts[0], "extend", (collect("list", source),), {})

    def pop(self, /, *position: Any) -> Any:
        return call_method(self.parts[0], "pop", position, {})

    def clear(self) -> None:
        call_method(self.parts[0], "clear", (), {})

    def __iadd__(self, other: Any) -> Any:
        self.extend(Bytes(BYTE, [self._operand(other)]))
        return self


def _is_buffer(value: Any) -> bool:
    return isinstance(value, Buffer | bytes)


def items_of(buffer: Buffer | bytes) -> Array:
    if isinstance(buffer, Buffer):
        return buffer.items
    items = functions.as_array(np.frombuffer(buffer, BYTE))
    items.writeable = False
    return items


def _byte(value: Any, message: str = "byte must be in range(0, 256)") -> Any:
    index = to_index(untensored(value))
    require(all_of(is_at_least(index, 0), is_at_least(255, index)), ValueError, message)
    return from_index(index)


def _converted(source: Any, counts: bool = True) -> Array:
    """The items of `bytes(source)`. Only with `counts` may an integer stand for as many zeros."""
    if _is_buffer(source):
        return items_of(source)
    if isinstance(source, Array) and source.ndim and counts:
        return _memory_of(source)
    if isinstance(source, Array | Facade | str) or python_type(source) is str:
        raise TranslationError(
            f"this {python_type(source).__name__} cannot be made into bytes in compiled code",
            "give a list of ints, or use `tobytes` on a numeric array",
        )
    if isinstance(source, Scalar | int | np.integer) and counts:
        count = to_index(source)
        require(is_at_least(count, 0), ValueError, "negative count")
        return staged(np.zeros, from_index(count), BYTE)  # type: ignore[no-any-return]
    check = functools.partial(_byte, message="bytes must be in range(0, 256)")
    items = collect("list", mapped(source, lambda item: dispatch(check, item)))
    return staged(np.array, array_operand(items), BYTE)  # type: ignore[no-any-return]


def _memory_of(array: Any) -> Array:
    flat = functions.as_array(array).flatten()
    return flat.astype(BYTE) if flat.dtype == bool else flat.view(BYTE)  # type: ignore[no-any-return]


def may_stage() -> bool:
    """Whether bytes or a date that could be a constant may be a run-time value instead.

    If so, the trace gets a hint, so that after a refusal it is retried with them as constants.
    """
    trace = current_trace()
    strategy = trace.strategy
    # This strategy repeats a run whose ints overflowed, and only constants have no limit.
    is_last_resort = strategy.unroll and strategy.specialize and not trace.fallbacks
    allowed = strategy.stages_constants and not (trace.exporting or is_last_resort)
    if allowed:
        trace.hints.add(Hint.STAGED_CONSTANT)
    return allowed


def lift(value: Any) -> Any:
    """The facade of constant bytes, or NotImplemented for any other value."""
    if type(value) is not bytes:
        return NotImplemented
    may_stage()
    return Bytes(BYTE, [items_of(value)])


def make_bytearray(source: Any = b"", /, *encoding: Any) -> Any:
    if encoding:
        source = bytes(*concretely((source, *encoding), "encoding text"))
    if type(source) is bytes and not source:
        return GrowingByteArray(BYTE, [adopt([])])
    return ByteArray.of(_converted(source))


def call_builtin(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Stage `bytes`, `int.from_bytes` or `bytes.join` on run-time values; else NotImplemented."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if function is bytes and len(args) == 1 and not kwargs:
        if isinstance(args[0], Bytes):
            return args[0]
        if isinstance(args[0], Buffer) or (may_vary(args) and may_stage()):
            return Bytes.of(_converted(args[0]))
    if owner is int and name == "from_bytes" and args and isinstance(args[0], Buffer):
        return _integer(*args, **kwargs)
    if type(owner) is bytes and name == "join" and len(args) == 1:
        pieces = args[0] if isinstance(args[0], list | tuple) else ()
        if any(isinstance(x, Buffer) for x in pieces) and all(map(_is_buffer, pieces)):
            separated = [items_of(x) for piece in pieces for x in (owner, piece)]
            return Bytes.of(staged(np.concatenate, separated[1:]))
    return NotImplemented


def _integer(buffer: Buffer, /, byteorder: Any = "big", *, signed: Any = False) -> Any:
    byteorder, signed = concretely((byteorder, signed), "`int.from_bytes`")
    int.from_bytes(b"", byteorder)
    items, most = buffer.items, _BYTES_IN_AN_INT - (not signed)
    if not (proves(most, items.sizes[0]) or (buffer.most or most + 1) <= most):
        buffer.refuse("read as an int that may not fit 64 bits")
    items = items[::-1] if byteorder == "big" else items
    total = (items.astype(np.int64) << 8 * staged(np.arange, items.size)).sum()
    if signed:
        spare = 64 - 8 * items.size
        total = total << spare >> spare
    return functions.NUMBER_BUILTINS[int](total)


def call_array_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Stage `np.frombuffer` or `tobytes`, and return NotImplemented for any other call."""
    if function is np.frombuffer and _is_buffer(args[0] if args else kwargs.get("buffer")):
        return _from_buffer(*args, **kwargs)
    if isinstance(function, functions.BoundMethod) and function.name == "tobytes":
        if not (args or kwargs) and may_stage():
            return Bytes.of(_memory_of(function.owner))
    return NotImplemented


def _from_buffer(buffer: Any, dtype: Any = float, count: Any = -1, offset: Any = 0) -> Any:
    if isinstance(buffer, GrowingByteArray):
        buffer.refuse("viewed by `np.frombuffer`, unless it is first made into bytes")
    items, dtype = alias(items_of(buffer)), np.dtype(concretely(dtype, "choosing a dtype"))
    start, count = from_index(to_index(offset)), from_index(to_index(count))
    message = "offset must be non-negative and no greater than buffer length ({})"
    require((start >= 0) & (start <= items.size), ValueError, message, items.size)
    left, size = items.size - start, dtype.itemsize
    message = "buffer size must be a multiple of element size"
    require((count >= 0) | (left % size == 0), ValueError, message)
    require(count * size <= left, ValueError, "buffer is smaller than requested size")
    count = functions.select(count < 0, left // size, count)
    items = items[start : start + count * size]
    if not is_typed(dtype):
        return items.view(dtype)
    table = items.reshape(count, size)
    parts = []
    for column in columns_of(dtype):
        if len(column.path) > 1 and column.axes:
            raise TranslationError(
                "nested subarrays cannot be read from bytes", "flatten the dtype"
            )
        end = column.offset + column.stored.itemsize * int(np.prod(column.axes))
        parts.append(table[:, column.offset : end].view(column.stored).reshape(count, *column.axes))
    return typed(dtype, parts)
