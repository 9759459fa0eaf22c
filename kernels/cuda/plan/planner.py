"""Builds the launch plan of a schedule: its CUDA kernels, and the Python that launches them.

Device statements gather in a pending launch until the host has to act. A check that fails on the
device sets the failure word, which stops every later kernel; the host raises the error before it
does anything that the caller could see.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tostatic.kernels import analysis, ir
from tostatic.kernels.cuda.device.interface import POINTER
from tostatic.kernels.cuda.dialect import Declaration, ReadBack, ReplayedWhile
from tostatic.kernels.cuda.mapping.placement import (
    Placement,
    carried_on_device,
    failure_of,
    fits_in_kernel,
    is_host_value,
)
from tostatic.kernels.cuda.mapping.teams import is_brief
from tostatic.kernels.cuda.pipeline import optimize, with_replayed_loops
from tostatic.kernels.cuda.source.kernel import Group
from tostatic.kernels.index import Index, product
from tostatic.kernels.profiling import PROGRAM

from .calls import write_host_call, write_product, write_sort
from .frame import POLL_INTERVAL
from .launches import Launches
from .loop_bodies import write_replayed_body
from .script import Script, define
from .timers import Timers

_LONGEST_LIGHT_LOOP = 24
"""The most statements in a loop that can join a tail without raising the kernel's register use."""
_LONGEST_TAIL = 150
"""The most statements in a kernel's tail, which keeps its parameters under 4 KiB."""


@dataclass(frozen=True)
class Plan:
    """A launch plan: the generated Python function `run`, its text, and the kernels it launches.

    `run(frame, narrow, wide, *inputs)` returns host scalars, and (memory, shape) for arrays.
    `narrow` lists the kernels with 32-bit indices, and `wide()` those with 64-bit ones. An input is
    a `Memory`, unless it is a scalar on the host.
    """

    text: str
    constants: dict[str, Any]
    """The global variables of the text. They are data, so that a plan can be pickled."""
    launches: Launches
    schedule: ir.Schedule
    """The schedule that the plan runs, after the CUDA passes."""

    @functools.cached_property
    def run(self) -> Callable[..., tuple[Any, ...]]:
        return define(self.text, self.constants)


@dataclass
class _Pending(Group):
    """The launch that is being assembled, and the host steps that must wait for it."""

    deferred_lines: list[str] = field(default_factory=list)
    """Host steps that come after the launch, because they change its arguments."""
    deferred_writes: set[ir.Local | analysis.Storage] = field(default_factory=set)
    """The scalars and slots that the deferred steps change. Their users must wait too."""
    used: set[ir.Local | analysis.Storage] = field(default_factory=set)
    length: int = 0
    precedes_check: bool = False
    """Whether a deferred step may raise, so that only scalar arithmetic can still join."""


def make_plan(
    schedule: ir.Schedule,
    device_inputs: Sequence[ir.Local] = (),
    graphs: bool = False,
    timers: Timers | None = None,
) -> Plan:
    """Runs the CUDA passes on a schedule, and builds its launch plan.

    `device_inputs` are the scalar inputs that are on the device. With `graphs`, host loops are
    replayed as CUDA Graphs; if the body of one proves to need the host, the plan is built again
    without replaying that loop. With `timers`, each step is timed, and so none is replayed.
    """
    schedule = optimize(schedule)
    if timers or not graphs:
        return _Planner(schedule, device_inputs, timers).plan()
    on_device = Placement(schedule, device_inputs).on_device
    excluded: set[ir.Local] = set()
    while True:
        planner = _Planner(with_replayed_loops(schedule, on_device, excluded), device_inputs)
        plan = planner.plan()
        if not planner.uncapturable:
            return plan
        excluded |= planner.uncapturable


class _Planner:
    """Walks a schedule, grouping device statements into launches and writing the host's steps."""

    def __init__(
        self, schedule: ir.Schedule, device_inputs: Sequence[ir.Local], timers: Timers | None = None
    ) -> None:
        self.schedule, self.timers = schedule, timers
        self.device_inputs = device_inputs
        self.placement = Placement(schedule, [*device_inputs, *carried_on_device(schedule)])
        self.script = Script()
        calls = [each for each in ir.walk(schedule.body) if isinstance(each, ir.HostCall)]
        details = max((len(call.arguments) for call in calls if call.raises), default=0)
        self.launches = Launches(self.script, details)
        self.mentions = Counter(
            analysis.mentioned_in(schedule.body) + analysis.locals_in(schedule.outputs)
        )
        self.known: set[ir.Local] = set()
        """Device scalars whose present value the host has too."""
        self.after_check = False
        self.pending = _Pending()
        self.raising = {call.handler for call in calls if call.raises}
        self.uncapturable: set[ir.Local] = set()
        """The origins of the replayed loops whose bodies no graph can hold."""

    def plan(self) -> Plan:
        script, schedule = self.script, self.schedule
        self._prepare()
        self._statements(schedule.body)
        self._fetch(analysis.locals_in(schedule.outputs))
        self._check()
        outputs = [
            f"({script.memory(output.buffer)}, {script.shape(output.shape)})"
            if isinstance(output, ir.Region)
            else script.numpy_scalar(output)
            for output in schedule.outputs
        ]
        script.line(f"return ({''.join(f'{output}, ' for output in outputs)})")
        inputs = [
            script.local(each) if isinstance(each, ir.Local) else script.memory(each)
            for each in schedule.inputs
        ]
        head = [f"def run({', '.join(['frame', 'narrow', 'wide', *inputs])}):"]
        if addresses := self.launches.addresses:
            offsets = script.constant(np.array(list(addresses), np.uint64), "offsets", "cells")
            head.append(f"    {', '.join(addresses.values())}, = frame.addresses({offsets})")
        text = "\n".join([*head, *script.lines, ""])
        return Plan(text, script.constants, self.launches, schedule)

    def _prepare(self) -> None:
        script = self.script
        for local in self.device_inputs:
            size, offset = local.dtype.itemsize, self.launches.cell_offset(local)
            script.line(f"frame.device.copy(frame.cells, {script.local(local)}, {size}, {offset})")
            script.line("frame.stale = True")
        for slot in range(self.schedule.slots):
            script.line(f"slot{slot} = NO_MEMORY")
        for output in self.schedule.outputs:
            if isinstance(output, ir.Region) and output.buffer.role == "output":
                size_text = self._index(product(output.buffer.shape) * output.buffer.dtype.itemsize)
                script.line(f"{script.memory(output.buffer)} = frame.allocate({size_text})")

    def _on_host(self, local: ir.Local) -> bool:
        return local not in self.placement.on_device or local in self.known

    def _statements(self, statements: Sequence[ir.Statement]) -> None:
        """Plans a block of statements, and launches whatever is still pending at its end."""
        for statement in statements:
            self._statement(statement)
        self._flush()

    def _statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.If) and self._defer_check(statement):
            return
        is_scalar = isinstance(statement, ir.Let | ir.Assign) and not analysis.access_of(statement)
        if self.pending.precedes_check and not is_scalar:
            self._flush()
        match statement:
            case Declaration():
                pass
            case ReadBack() if self._is_for_host(statement):
                self._fetch(analysis.read_by(statement))
                self._host_scalar(statement)
            case ir.Let() | ir.Assign() if self._is_for_host(statement):
                self._host_scalar(statement)
            case ir.Let() | ir.Assign() | ir.Store():
                self._add_to_tail(statement)
            case ir.Loop():
                self._loop(statement)
            case ir.If():
                condition = analysis.read_by(statement)
                if self.placement.runs_on_device(statement) and not all(
                    map(self._on_host, condition)
                ):
                    self._add_control_flow(statement)
                else:
                    self._branch(statement)
            case ir.While() if self.placement.runs_on_device(statement):
                self._add_control_flow(statement)
            case ir.While():
                self._repeat(statement)
            case ir.Allocate():
                size = statement.size * statement.buffer.dtype.itemsize
                self._reserve(statement.buffer, size, statement.keep)
            case ir.Swap():
                first, second = map(self.script.memory, (statement.first, statement.second))
                changed = [statement.first.slot, statement.second.slot]
                self._host_step(f"{first}, {second} = {second}, {first}", changed, changed)
            case ir.HostCall():
                self._host_call(statement)
            case ir.MatrixProduct() | ir.Sort():
                self._library_call(statement)
            case _:
                raise TypeError(f"{type(statement).__name__} has no place in a launch plan")

    def _defer_check(self, check: ir.If) -> bool:
        """Defers a host check until after the pending launch, which can then keep growing."""
        script, pending = self.script, self.pending
        call = failure_of(check)
        if call is None or not pending.statements:
            return False
        needed = analysis.mentioned_in([check])
        if not all(map(self._on_host, needed)):
            return False
        details = [script.numpy_scalar(x) for x in call.arguments if not isinstance(x, ir.Region)]
        raising = f"frame.call({', '.join([str(call.handler), *details])})"
        pending.deferred_lines.append(f"if not {script.value(check.condition)}: {raising}")
        pending.used.update(needed)
        pending.precedes_check = True
        return True

    def _is_for_host(self, statement: ir.Let | ir.Assign) -> bool:
        if statement.target not in self.placement.on_device:
            return True
        constant = isinstance(statement, ir.Let) and not statement.mutable
        known = all(map(self._on_host, analysis.read_by(statement)))
        return constant and known and is_host_value(statement.value)

    def _host_scalar(self, statement: ir.Let | ir.Assign) -> None:
        self.known.add(statement.target)
        text = f"{self.script.local(statement.target)} = {self.script.value(statement.value)}"
        self._host_step(text, analysis.read_by(statement), [statement.target])

    def _host_step(
        self,
        text: str,
        needed: Sequence[ir.Local | analysis.Storage],
        changed: Sequence[ir.Local | analysis.Storage],
    ) -> None:
        pending = self.pending
        conflicts = not pending.used.isdisjoint(changed)
        if conflicts or not pending.deferred_writes.isdisjoint([*needed, *changed]):
            pending.deferred_lines.append(text)
            pending.deferred_writes.update(changed)
            pending.used.update(needed)
        else:
            self.script.line(text)

    def _loop(self, loop: ir.Loop) -> None:
        small = fits_in_kernel(loop)
        self._fetch_sizes(loop, [] if small else [axis.extent for axis in loop.axes])
        if small:
            self._add_to_tail(loop)
        else:
            if not self._can_lead(loop):
                self._flush()
            pending = self.pending
            pending.head, pending.main, pending.tail = pending.tail, loop, []
            pending.used.update(_used_by(loop))

    def _fetch_sizes(self, statement: ir.Statement, extents: Sequence[Index] = ()) -> None:
        """Fetches the scalars in a launch's private buffer sizes and in its grid's `extents`."""
        loops, inside = analysis.loops_in([statement]), analysis.defined_in([statement])
        sizes = [size for loop in loops for buffer in loop.private for size in buffer.shape]
        self._fetch(x for x in analysis.locals_in([*sizes, *extents]) if x not in inside)

    def _can_lead(self, loop: ir.Loop) -> bool:
        """Whether the pending statements can become the head that every thread of `loop` runs."""
        head = self.pending.tail
        return (
            self.pending.main is None
            and self.pending.deferred_writes.isdisjoint(_used_by(loop))
            and all(isinstance(each, ir.Let | ir.If | ir.HostCall) for each in ir.walk(head))
            and analysis.loaded_in(head).isdisjoint(analysis.stored_in([loop]))
        )

    def _add_to_tail(self, statement: ir.Statement) -> None:
        used, length = _used_by(statement), sum(1 for _ in ir.walk([statement]))
        if isinstance(statement, ir.While) and self.pending.main is None:
            # However long its body is, only its free variables need parameters.
            length = min(length, len(used - analysis.defined_in([statement])))
        crowded = self.pending.length + length > _LONGEST_TAIL and bool(self.pending.tail)
        outdated = self.known.intersection(analysis.assigned_in([statement]))
        if self.pending.main is not None and _needs_registers(statement):
            crowded = crowded or not is_brief(self.pending.main)
        if crowded or self.pending.deferred_writes & used or self.pending.used & outdated:
            self._flush()
        self.known -= outdated
        self.pending.tail.append(statement)
        self.pending.used.update(used)
        self.pending.length += length

    def _add_control_flow(self, statement: ir.If | ir.While) -> None:
        """Adds a branch or loop to the tail. Kernels cannot allocate, so slots grow first."""
        script, swapped = self.script, analysis.swapped_in([statement])
        for each in ir.walk([statement]):
            if isinstance(each, ir.Allocate):
                size = each.size * each.buffer.dtype.itemsize
                for buffer in swapped.values() if each.buffer.slot in swapped else [each.buffer]:
                    self._reserve(buffer, size, keep=True)
        self._fetch_sizes(statement)
        self._add_to_tail(statement)
        if swapped:
            addresses = {ir.Local("address", POINTER): buffer for buffer in swapped.values()}
            self.placement.on_device.update(addresses)
            self.pending.slot_addresses = addresses
            self._fetch(addresses)
            slots = ", ".join(map(script.memory, swapped.values()))
            found = ", ".join(map(script.local, addresses))
            script.line(f"[{slots}] = frame.rearranged([{slots}], [{found}])")

    def _flush(self) -> None:
        """Emits the pending launch, and then the host steps that were deferred behind it."""
        pending, self.pending = self.pending, _Pending()
        statements = pending.statements
        if statements:
            mentions = Counter(analysis.mentioned_in(statements))
            results = [
                local for statement in statements for local in analysis.results_of(statement)
            ]
            exports = [local for local in results if self.mentions[local] > mentions[local]]
            inside = analysis.defined_in(statements)
            exports += dict.fromkeys(
                x for x in analysis.assignments_in(statements) if x not in inside
            )
            exports += pending.slot_addresses
            if exports or pending.may_fail or analysis.stored_in(statements):
                with self._timed(statements):
                    self.launches.launch(pending, exports, self._on_host, self.after_check)
            self.after_check |= pending.may_fail
        for line in pending.deferred_lines:
            self.script.line(line)

    @contextlib.contextmanager
    def _timed(self, statements: Sequence[ir.Statement]) -> Iterator[None]:
        """In a profile, writes the switches of the timers around the step for these statements."""
        if self.timers is None:
            yield
            return
        inputs = (x for x in self.schedule.inputs if isinstance(x, ir.Local))
        outer = {*inputs, *analysis.mentioned_in(statements)} - analysis.defined_in(statements)
        site, size = self.timers.add_site(statements, {*filter(self._on_host, outer)})
        timers = self.script.constant(self.timers, "timers")
        self.script.line(f"{timers}.switch({site}, {self.script.index(size)})")
        yield
        self.script.line(f"{timers}.switch({PROGRAM})")

    def _fetch(self, needed: Iterable[ir.Local]) -> None:
        """Brings the host's variables for these scalars up to date."""
        script = self.script
        for local in needed:
            if local in self.pending.deferred_writes or not self._on_host(local):
                self._flush()
            if not self._on_host(local):
                place = f"{self.launches.cell_offset(local)}, {script.dtype(local.dtype)}"
                script.line(f"{script.local(local)} = frame.read({place})")
                self.known.add(local)

    def _index(self, index: Index) -> str:
        self._fetch(analysis.locals_in([index]))
        return self.script.index(index)

    def _check(self) -> None:
        if self.after_check:
            self.script.line("frame.check()")

    def _branch(self, statement: ir.If) -> None:
        self._fetch(analysis.read_by(statement))
        self._flush()
        known = set(self.known)

        def write(body: Sequence[ir.Statement]) -> None:
            self.known = set(known)
            self._statements(body)

        bodies = [statement.then, statement.otherwise] if statement.otherwise else [statement.then]
        writers = [functools.partial(write, body) for body in bodies]
        self.script.branch(self.script.value(statement.condition), writers)
        self.known = known.difference(analysis.assigned_in([statement]))

    def _repeat(self, statement: ir.While) -> None:
        script = self.script
        assigned = set(analysis.assigned_in(statement.body))
        self._fetch(local for local in analysis.read_by(statement) if local not in assigned)
        self._flush()
        self.known -= assigned
        known = set(self.known)
        checks = self._may_defer_check(statement.body)
        self.after_check |= checks
        counter, count = script.local(statement.counter), statement.count
        if count is not None and assigned.isdisjoint(analysis.locals_in([count])):
            limit, count = script.index(count), None
        else:
            limit = "None"
        if isinstance(statement, ReplayedWhile) and statement.proceed is None and limit != "None":
            self._replayed_body(statement, limit)
            self.known = known
            return
        loop = script.constant(statement, "loop")
        with script.block(f"for {counter} in frame.iterations({loop}, {limit})"):
            if count is not None:
                script.line(f"if {counter} >= {self._index(count)}: break")
            if statement.proceed is not None:
                self._fetch([statement.proceed])
                script.line(f"if not {script.local(statement.proceed)}: break")
            is_short = isinstance(statement.count, int) and statement.count < POLL_INTERVAL
            if self.after_check and not is_short:
                script.line(f"if {counter} % {POLL_INTERVAL} == {POLL_INTERVAL - 1}: frame.check()")
            if isinstance(statement, ReplayedWhile):
                self._replayed_body(statement, None)
            else:
                self._statements(statement.body)
        self.known = known

    def _replayed_body(self, loop: ReplayedWhile, count: str | None) -> None:
        write = functools.partial(self._statements, loop.body)
        if not write_replayed_body(self.script, write, count, self.raising):
            self.uncapturable.add(loop.origin)

    def _may_defer_check(self, statements: Sequence[ir.Statement]) -> bool:
        return any(
            isinstance(statement, ir.If | ir.While)
            and any(isinstance(each, ir.HostCall) for each in ir.walk([statement]))
            and self.placement.runs_on_device(statement)
            for statement in ir.walk(statements)
        )

    def _reserve(self, buffer: ir.Buffer, size: Index, keep: bool) -> None:
        """Grows a slot ahead of the pending launch, so the next small loop can still join it."""
        unchecked = self.pending.may_fail and not isinstance(size, int)
        if buffer.slot in self.pending.deferred_writes or unchecked:
            self._flush()
        text, memory = self._index(size), self.script.memory(buffer)
        keep = keep or buffer.slot in self.pending.used
        self.script.line(
            f"if {text} > {memory}.size: {memory} = frame.grow({memory}, {text}, {keep})"
        )

    def _host_call(self, call: ir.HostCall) -> None:
        self._flush()
        self._fetch(local for local in analysis.read_by(call) if local not in call.results)
        self._check()
        write_host_call(self.script, call, self._timed([call]))

    def _library_call(self, call: ir.MatrixProduct | ir.Sort) -> None:
        self._flush()
        self._fetch(analysis.read_by(call))
        if call.result.role == "input":
            self._check()  # unlike the kernels, libraries do not honour the failure word
        if isinstance(call, ir.MatrixProduct):
            write_product(self.script, call, self._timed([call]))
        else:
            write_sort(self.script, call, self._timed([call]))


def _needs_registers(statement: ir.Statement) -> bool:
    """Whether a statement would raise the register use of a kernel whose tail it joins.

    Scalars do not, nor does a short flat loop such as the one over a stencil's border.
    """
    inner = [*ir.walk([statement])][1:]
    is_long = isinstance(statement, ir.Loop) and len(inner) > _LONGEST_LIGHT_LOOP
    return is_long or any(isinstance(each, ir.Loop) for each in inner)


def _used_by(statement: ir.Statement) -> set[ir.Local | analysis.Storage]:
    statements = [statement]
    return {
        *analysis.mentioned_in(statements),
        *analysis.loaded_in(statements),
        *analysis.stored_in(statements),
        *analysis.swapped_in(statements),
    }
