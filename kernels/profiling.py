"""The steps that a profile times, with their names and their bytes, for both back ends."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from . import ir
from .analysis import Footprint, access_of, defined_in, footprint
from .index import Index, Symbol, minimum, product, symbols_in
from .outline import describe, extent_of, kernel_numbers
from .transforms import rewritten

MOST_EVENTS = 100_000
"""The most events that a trace keeps. The totals count every run of a step."""
PROGRAM = 0
"""The site of the time that a Program spends outside its steps."""
_NUMBER = "<kernel>"
"""A stand-in file name. An entry `(_NUMBER, n)` in `Loop.lines` marks a part of kernel `n`."""


class Step(NamedTuple):
    """Something that a profile times, such as a kernel, with the words that name it."""

    kind: str
    detail: str = ""
    lines: tuple[tuple[str, int], ...] = ()
    kernels: tuple[int, ...] = ()
    """The numbers that `explain` gives to the kernels in it."""
    title: str = ""
    """Its name in a timeline, if it has another there, where its span covers the steps inside."""


@dataclass
class Total:
    """The sums over the runs of one step. `bytes` is 0 where it is not known."""

    nanoseconds: int = 0
    calls: int = 0
    bytes: int = 0

    def add(self, other: Total) -> None:
        self.nanoseconds += other.nanoseconds
        self.calls += other.calls
        self.bytes += other.bytes


class Event(NamedTuple):
    """One run of a step, in nanoseconds of `time.perf_counter_ns`."""

    start: int
    end: int
    step: Step


class Timings(NamedTuple):
    """The totals of a Program's steps, and the first `MOST_EVENTS` of their runs."""

    totals: list[tuple[Step, Total]]
    events: list[Event]


class TimedRunner(Protocol):
    """A compiled Program that times its steps. One thread at a time may use it."""

    def __call__(self, *inputs: Any) -> tuple[Any, ...]: ...

    def take_timings(self) -> Timings:
        """The timings of the runs since this was last called."""


@dataclass
class Sites:
    """The timed places of a schedule, by number. Generated code holds only those numbers."""

    host_names: Sequence[str]
    """The name of each host op, by the number of its handler."""
    steps: list[Step] = field(default_factory=lambda: [Step("Program")])
    kernels: dict[int, ir.Loop] = field(default_factory=dict)
    """The kernels as they were lowered, by their numbers."""

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def number_kernels(self, schedule: ir.Schedule) -> ir.Schedule:
        """The pass that puts each kernel's number among its `lines`, which later passes keep."""
        numbers = kernel_numbers(schedule)
        self.kernels = {number: loop for loop, number in numbers.items()}

        def numbered(statement: ir.Statement, _: object) -> list[ir.Statement] | None:
            if not isinstance(statement, ir.Loop):
                return None
            return [replace(statement, lines=(*statement.lines, (_NUMBER, numbers[statement])))]

        functions = [rewritten(function, numbered) for function in schedule.functions]
        return replace(rewritten(schedule, numbered), functions=functions)

    def step_of(self, statement: ir.Statement) -> Step:
        """The step for a kernel, or for a statement that calls a library or Python."""
        if isinstance(statement, ir.Loop | ir.KernelFunction):
            return self.step_over("kernel", [statement])
        if isinstance(statement, ir.HostCall):
            return Step("host op", self.host_names[statement.handler], statement.lines)
        kind, _, detail = describe(statement).partition(": ")
        return self.step_over(kind, [statement], detail)

    def step_over(self, kind: str, statements: Sequence[ir.Statement], detail: str = "") -> Step:
        """One step for all the statements, with the source lines and the kernels in them."""
        places = {line for x in _unless_raising(statements) for line in getattr(x, "lines", ())}
        numbers = tuple(sorted(number for file, number in places if file == _NUMBER))
        if kind == "kernel" and len(numbers) == 1:
            detail = extent_of(self.kernels[numbers[0]])
        return Step(kind, detail, tuple(sorted(x for x in places if x[0] != _NUMBER)), numbers)


def _unless_raising(statements: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
    """The statements and those inside them, without the host calls of failed checks."""
    return (x for x in ir.walk(statements) if not (isinstance(x, ir.HostCall) and x.raises))


def bytes_moved(statement: ir.Statement, known: Collection[Symbol]) -> Index:
    """The bytes of the array items that a statement reads, plus the bytes of those it writes.

    An item that is read twice counts once. This is an upper bound where subscripts depend on the
    data, or a library is given the start of a larger array. It is 0 unless the `known` locals are
    enough to work it out.
    """
    parts: list[tuple[ir.Buffer, Index | None]]
    match statement:
        case ir.Loop():
            parts = _items_in_kernel(statement, known)
        case ir.MatrixProduct(result, left, right, batch, rows, inner, columns):
            parts = [(result, product((*batch, rows, columns)) * (1 + statement.accumulates))]
            for matrices, size in ((left, rows * inner), (right, inner * columns)):
                distinct = (x for x, stride in zip(batch, matrices.strides, strict=False) if stride)
                parts.append((matrices.buffer, product(distinct) * size))
        case ir.Sort(result, source, rows, length):
            parts = [(result, rows * length), (source, rows * length)]
        case ir.Nonzero(result, mask, size, count):
            parts = [(result, count), (mask, size)]
        case ir.HostCall(_, arguments, results):
            regions = [x for x in (*arguments, *results) if isinstance(x, ir.Region)]
            parts = [(x.buffer, _if_known(product(x.shape), known)) for x in regions]
            parts = [part for part in parts if part[1] is not None]
        case _:
            touched = dict.fromkeys(footprint(statement).buffers)
            parts = [(buffer, product(buffer.shape)) for buffer in touched]
    total: Index = 0
    for buffer, items in parts:
        if items is None or _if_known(items, known) is None:
            return 0
        total += items * buffer.dtype.itemsize
    return total


def _if_known(index: Index, known: Collection[Symbol]) -> Index | None:
    return index if all(symbol in known for symbol in symbols_in([index])) else None


def _items_in_kernel(
    kernel: ir.Loop, known: Collection[Symbol]
) -> list[tuple[ir.Buffer, Index | None]]:
    """For each array, the number of items that are loaded, and the number that are stored."""
    counts: dict[tuple[ir.Buffer, type], dict[Index, Index | None]] = {}
    inside = defined_in([kernel])
    counters: dict[Symbol, set[Symbol]] = {}
    """The loop counters that each local varies with."""

    def varying(symbols: Collection[Symbol], axes: Sequence[ir.Axis]) -> set[Symbol]:
        every: set[Symbol] = {axis.counter for axis in axes}
        return {y for x in symbols if x in inside for y in counters.get(x, every)}

    def visit(statements: Sequence[ir.Statement], axes: Sequence[ir.Axis]) -> None:
        for each in statements:
            if isinstance(each, ir.Let) and not each.mutable:
                counters[each.target] = varying(Footprint().use([each.value]).uses, axes)
            if (access := access_of(each)) and access.buffer.role != "private":
                moving = varying(symbols_in([access.offset]), axes)
                items = product(axis.extent for axis in axes if axis.counter in moving)
                by_offset = counts.setdefault((access.buffer, type(access)), {})
                by_offset[access.offset] = _if_known(items, known)
            own = each.axes if isinstance(each, ir.Loop) else []
            counters.update({axis.counter: {axis.counter} for axis in own})
            visit([*itertools.chain(*ir.nested_lists(each))], [*axes, *own])

    visit([kernel], [])
    parts = []
    for (buffer, _), by_offset in counts.items():
        size = _if_known(product(buffer.shape), known) if buffer.shape else None
        touched = [items for items in by_offset.values() if items is not None]
        if len(touched) == len(by_offset):
            size = sum(touched) if size is None else minimum(size, sum(touched))
        parts.append((buffer, size))
    return parts
