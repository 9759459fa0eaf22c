"""Writes the statements of a kernel, for a team of threads or for one thread."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from tostatic.kernels import analysis, ir, scalar
from tostatic.kernels.cuda.dialect import AtomicAdd, BlockScan
from tostatic.kernels.cuda.mapping.packs import Packing, find_packing, is_aligned
from tostatic.kernels.cuda.mapping.registers import register_buffers
from tostatic.kernels.cuda.mapping.teams import WARP, Team, divided_up, is_spread, spread_loops
from tostatic.kernels.index import Index, product

from .privates import declare_private
from .reductions import Accumulator
from .scans import write_scan
from .scope import Detail, Scope, Word


class Writer:
    """Writes loop IR statements as CUDA, with the barriers that the lanes of a team need.

    With more than one lane, the CUDA variables `lane` and `member` (the team's number in its block)
    must be in scope. Interleaved teams also need `active`. Where many teams run the same check,
    `reporter` is the condition that picks one thread to report it.
    """

    def __init__(self, scope: Scope, team: Team, threads: int, reporter: str = "") -> None:
        self.scope = scope
        self.reporter = reporter
        self.team = team
        self.threads = threads
        self.leader = "lane == 0 && active" if team.interleaved else "lane == 0"
        self._privates: dict[ir.Buffer, str] = {}
        self._registers: set[ir.Buffer] = set()
        self._register_slot = ""
        self._widths: dict[Index, int] = {}
        self._packed: dict[ir.Statement, str] = {}
        self._loaded: set[analysis.Storage] = set()
        self._stored: set[analysis.Storage] = set()

    def statements(self, statements: Sequence[ir.Statement]) -> None:
        for statement in statements:
            if self.team.lanes > 1 and not isinstance(statement, ir.If):
                self._order_memory(statement)
            elif self.threads == 1 and (access := analysis.access_of(statement)):
                if analysis.storage_of(access.buffer) in self.scope.retyped:
                    # The compiler assumes that pointers to different types never overlap.
                    self.scope.line('asm volatile("" ::: "memory");')
            self._statement(statement)

    def by_leader(self) -> contextlib.AbstractContextManager[None]:
        """Opens a block that only the first lane of the team runs."""
        return self.scope.block(f"if ({self.leader})" if self.team.lanes > 1 else None)

    def _statement(self, statement: ir.Statement) -> None:
        scope = self.scope
        match statement:
            case ir.Let(target=target, value=value):
                if isinstance(value, ir.Load):
                    text = scalar.load(value.buffer.dtype, self._element(statement, value))
                else:
                    assert not isinstance(value, ir.Address)
                    text = scope.value(value)
                type_text = ("" if statement.mutable else "const ") + scalar.type_name(target.dtype)
                scope.line(f"{type_text} {scope.define(target)} = {text};")
            case ir.Assign():
                scope.line(f"{scope.variable(statement.target)} = {scope.value(statement.value)};")
            case ir.Store():
                element = self._element(statement, statement)
                stored = scope.value(statement.value)
                if isinstance(statement, AtomicAdd):
                    text = f"ts_add_atomically(&{element}, {stored});"
                else:
                    text = scalar.store(statement.buffer.dtype, element, stored)
                if self.team.lanes > 1:
                    text = f"if ({self.leader}) {text}"
                scope.line(text)
            case ir.If():
                self._branch(statement)
            case ir.While():
                self._repeat(statement)
            case ir.Allocate():
                pass
            case ir.Swap():
                if self.team.lanes > 1:  # the swap invalidates the recorded accesses of both slots
                    self._barrier()
                first, second = map(scope.swapped_slot, (statement.first, statement.second))
                scope.line(f"{{ char *old = {first}; {first} = {second}; {second} = old; }}")
            case ir.HostCall():
                self._fail(statement)
            case BlockScan() if self.team.lanes > 1 and is_spread(statement):
                write_scan(scope, self.team, statement, partial(self._thread_item, accumulators=[]))
            case ir.Loop() if self.team.lanes > 1 and is_spread(statement):
                self._spread(statement)
            case ir.Loop():
                self._serial(statement)
            case _:
                raise TypeError(f"{type(statement).__name__} cannot stand inside a kernel")

    def _element(self, statement: ir.Statement, access: ir.Load | ir.Store) -> str:
        if statement in self._packed:
            return self._packed[statement]
        buffer = access.buffer
        if buffer in self._registers:
            return f"{self._privates[buffer]}[{self._register_slot}]"
        name = self._privates[buffer] if buffer.role == "private" else self.scope.pointer(buffer)
        return f"{name}[{_bare(self.scope.index(access.offset))}]"

    def _order_memory(self, statement: ir.Statement) -> None:
        """Writes a barrier if the statement could race with an earlier access by another lane."""
        loaded = analysis.loaded_in([statement]) - self._registers
        stored = analysis.stored_in([statement]) - self._registers
        if stored & (self._loaded | self._stored) or loaded & self._stored:
            self._barrier()
        if isinstance(statement, ir.Loop) and is_spread(statement) or analysis.access_of(statement):
            self._loaded |= loaded
            self._stored |= stored

    def _barrier(self) -> None:
        within_warp = self.team.lanes == WARP and not self.team.interleaved
        self.scope.line("__syncwarp();" if within_warp else "__syncthreads();")
        self._loaded, self._stored = set(), set()

    @contextlib.contextmanager
    def _repeated(self, body: list[ir.Statement]) -> Iterator[None]:
        """Ends a loop body that a whole team runs with a barrier, if the body stores."""
        loaded, stored = set(self._loaded), set(self._stored)
        yield
        if self.team.lanes > 1 and analysis.stored_in(body) - self._registers:
            self._barrier()
        self._loaded |= loaded
        self._stored |= stored

    def _branch(self, statement: ir.If) -> None:
        before = set(self._loaded), set(self._stored)
        with self.scope.block(f"if ({_bare(self.scope.value(statement.condition))})"):
            self.statements(statement.then)
        loaded, stored = self._loaded, self._stored
        self._loaded, self._stored = before
        if statement.otherwise:
            with self.scope.block("else"):
                self.statements(statement.otherwise)
        self._loaded |= loaded
        self._stored |= stored

    def _repeat(self, statement: ir.While) -> None:
        scope = self.scope
        counter = scope.define(statement.counter, "i")
        tests = [] if statement.count is None else [f"{counter} < {scope.index(statement.count)}"]
        tests += [] if statement.proceed is None else [scope.variable(statement.proceed)]
        head = f"for (ts_i64 {counter} = 0; {' && '.join(tests)}; ++{counter})"
        with scope.block(head), self._repeated(statement.body):
            self.statements(statement.body)

    def _fail(self, call: ir.HostCall) -> None:
        """Writes a failed check, which stores its arguments for the host to raise the error."""
        scope = self.scope
        with scope.block(f"if ({self.reporter})") if self.reporter else self.by_leader():
            for place, argument in enumerate(call.arguments):
                assert not isinstance(argument, ir.Region)
                element = scalar.memory_type_name(argument.dtype)
                detail = f"*({element} *){scope.parameter(Detail(place), 'void *', 'detail')}"
                scope.line(scalar.store(argument.dtype, detail, scope.value(argument)))
            failure = scope.parameter(Word("failure"), "unsigned *", "failure")
            scope.line(f"*{failure} = {scope.parameter(call, 'unsigned ', 'check')};")
        scope.line("return;")

    def _serial(self, loop: ir.Loop) -> None:
        scope = self.scope
        count = analysis.iterations(loop)
        steps = count if isinstance(count, int) else None
        accumulators = [Accumulator(scope, reduction, steps) for reduction in loop.reductions]
        with contextlib.ExitStack() as blocks:
            for axis in loop.axes:
                extent, counter = scope.index(axis.extent), scope.define(axis.counter, "i")
                start = f"{scope.counter_type(loop)} {counter} = 0"
                blocks.enter_context(
                    scope.block(f"for ({start}; {counter} < {extent}; ++{counter})")
                )
            if not loop.axes:
                blocks.enter_context(scope.block(""))
            with self._repeated(loop.body):
                self._iteration(loop, accumulators, leader_only=False)
        for accumulator in accumulators:
            accumulator.finish()

    def _iteration(self, loop: ir.Loop, accumulators: list[Accumulator], leader_only: bool) -> None:
        self._declare_privates(loop)
        self.statements(loop.body)
        if accumulators:
            with self.by_leader() if leader_only else contextlib.nullcontext():
                for accumulator in accumulators:
                    accumulator.add(loop)

    def _declare_privates(self, loop: ir.Loop) -> None:
        alone = self.team.lanes == 1
        in_registers = [] if alone else register_buffers(loop, self.team)
        for buffer in loop.private:
            if buffer in in_registers:
                size = product(buffer.shape)
                assert isinstance(size, int)
                width = self._common_width(loop, size)
                self._registers.add(buffer)
                self._privates[buffer] = name = self.scope.fresh("private")
                slots = divided_up(size, self.team.lanes * width) * width
                self.scope.line(f"{scalar.memory_type_name(buffer.dtype)} {name}[{slots}] = {{}};")
            else:
                team = Team(1, self.threads) if alone else self.team
                member = "threadIdx.x" if alone else "member"
                self._privates[buffer] = declare_private(self.scope, buffer, team, member)

    def _common_width(self, outer: ir.Loop, size: int) -> int:
        """One pack width for all loops of `size` iterations, since they may share registers."""
        if size not in self._widths:
            loops = [loop for loop in spread_loops(outer.body) if analysis.iterations(loop) == size]
            widths = [packing.width for loop in loops if (packing := find_packing(loop))]
            width = min(widths, default=1)
            self._widths[size] = width if size >= width * self.team.lanes else 1
        return self._widths[size]

    def _spread(self, loop: ir.Loop) -> None:
        team, count = self.team, analysis.iterations(loop)
        packing = find_packing(loop) or Packing(1)
        unrolled = any(
            access.buffer in self._registers for access in analysis.accesses_in(loop.body)
        )
        if unrolled:
            width = self._widths[count]
            packing = Packing(width, packing.statements if 1 < width <= packing.width else ())
        elif team.interleaved or (isinstance(count, int) and count < packing.width * team.lanes):
            packing = Packing(1)
        steps = divided_up(count, team.lanes) if isinstance(count, int) else None
        accumulators = [Accumulator(self.scope, reduction, steps) for reduction in loop.reductions]
        with self.scope.block("if (active)" if team.interleaved and not accumulators else None):
            if unrolled:
                self._unrolled_items(loop, packing, accumulators)
            else:
                with self._items(loop, packing.width, "lane", str(team.lanes)) as item:
                    self._thread_item(loop, packing, item, accumulators)
        for accumulator in accumulators:
            accumulator.combine_across(team)
            accumulator.finish()

    def _unrolled_items(
        self, loop: ir.Loop, packing: Packing, accumulators: list[Accumulator]
    ) -> None:
        """Writes an unrolled spread loop, whose constant subscripts keep arrays in registers."""
        scope, lanes, count = self.scope, self.team.lanes, _item_count(loop, packing.width)
        assert isinstance(count, int)
        step, item = scope.fresh("step"), scope.fresh("item")
        scope.line("#pragma unroll")
        with scope.block(f"for (int {step} = 0; {step} < {divided_up(count, lanes)}; ++{step})"):
            scope.line(f"const ts_index {item} = lane + {step} * {lanes};")
            with scope.block(f"if ({item} < {count})" if count % lanes else None):
                whole = packing.width == 1
                self._register_slot = step if whole else f"{step} * {packing.width} + part"
                self._thread_item(loop, packing, item, accumulators)

    def over_grid(self, loop: ir.Loop) -> tuple[list[Accumulator], Index]:
        """Writes the grid-stride loop. Returns its accumulators, and how many teams it can use."""
        scope, team = self.scope, self.team
        accumulators = [Accumulator(scope, reduction, None) for reduction in loop.reductions]
        first = f"(ts_index)blockIdx.x * {team.per_block}"
        stride = f"(ts_index)gridDim.x * {team.per_block}"
        if team.lanes == 1:
            packing = find_packing(loop) or Packing(1)
            with self._items(loop, packing.width, f"{first} + (int)threadIdx.x", stride) as item:
                self._thread_item(loop, packing, item, accumulators)
            return accumulators, _item_count(loop, packing.width)
        count = analysis.iterations(loop)
        with self._items(
            loop, 1, first + ("" if team.interleaved else " + member"), stride
        ) as item:
            if team.interleaved:
                scope.line(f"const bool active = {item} + member < {scope.index(count)};")
                item = f"(active ? {item} + member : {scope.index(count - 1)})"
            self._define_counters(loop, 1, item)
            self._iteration(loop, accumulators, leader_only=True)
            privates = {buffer for each in analysis.loops_in([loop]) for buffer in each.private}
            if privates & (self._loaded | self._stored):  # the next iteration reuses them
                self._barrier()
        return accumulators, count

    @contextlib.contextmanager
    def _items(self, loop: ir.Loop, width: int, first: str, stride: str) -> Iterator[str]:
        scope = self.scope
        item, count = scope.fresh("item"), scope.index(_item_count(loop, width))
        start = f"{scope.counter_type(loop)} {item} = {first}"
        with scope.block(f"for ({start}; {item} < {count}; {item} += {stride})"):
            yield item

    def _define_counters(self, loop: ir.Loop, width: int, item: str) -> None:
        """Computes a loop's counters from an item number. The last is that of a pack's start."""
        scope = self.scope
        extents = _item_extents(loop, width)
        for place, axis in enumerate(loop.axes):
            text, inner = item, product(extents[place + 1 :])
            if inner != 1:  # where it is 0, no iteration runs
                text += f" / {scope.index(inner or 1)}"
            if place:
                text += f" % {scope.index(extents[place] or 1)}"
            if width > 1 and axis is loop.axes[-1]:
                text += f" * {width}"
            if text.isidentifier():
                scope.bind(axis.counter, text)
            else:
                counter = scope.define(axis.counter, "i")
                scope.line(f"const {scope.counter_type(loop)} {counter} = {text};")

    def _thread_item(
        self, loop: ir.Loop, packing: Packing, item: str, accumulators: list[Accumulator]
    ) -> None:
        """Writes the work of one thread on one iteration, or on one pack of iterations."""
        team, self.team = self.team, Team(1, self.threads)
        self._define_counters(loop, packing.width, item)
        with self._pack(loop, packing) if packing.width > 1 else contextlib.nullcontext():
            self._iteration(loop, accumulators, leader_only=False)
        self.team = team

    @contextlib.contextmanager
    def _pack(self, loop: ir.Loop, packing: Packing) -> Iterator[None]:
        scope, width = self.scope, packing.width
        counter, extent = loop.axes[-1].counter, loop.axes[-1].extent
        first, count = scope.variable(counter), str(width)
        if not isinstance(extent, int) or extent % width:
            count = scope.fresh("count")
            scope.line(f"const int {count} = ts_lesser({scope.index(extent)} - {first}, {width});")
        stores = []
        for statement in packing.statements:
            access = analysis.access_of(statement)
            assert access is not None
            pack = scope.fresh("pack")
            address = f"{scope.pointer(access.buffer)} + {scope.index(access.offset)}"
            template = f"<{width}, {str(is_aligned(access, counter, width)).lower()}>"
            self._packed[statement] = f"{pack}.items[part]"
            if isinstance(access, ir.Load):
                scope.line(f"const auto {pack} = ts_load_pack{template}({address}, {count});")
            else:
                element = scalar.memory_type_name(access.buffer.dtype)
                scope.line(f"ts_pack<{element}, {width}> {pack} = {{}};")
                stores.append(f"ts_store_pack{template}({address}, {pack}, {count});")
        scope.line("#pragma unroll")
        with scope.block(f"for (int part = 0; part < {width}; ++part)"):
            if count != str(width):
                scope.line(f"if (part >= {count}) continue;")
            name = scope.define(counter, "i")
            scope.line(f"const {scope.counter_type(loop)} {name} = {first} + part;")
            yield
        for store in stores:
            scope.line(store)


def _item_count(loop: ir.Loop, width: int) -> Index:
    """The number of packs of `width` iterations that cover a loop."""
    return product(_item_extents(loop, width))


def _item_extents(loop: ir.Loop, width: int) -> list[Index]:
    *outer, last = (axis.extent for axis in loop.axes)
    return [*outer, (last + (width - 1)) // width]


def _bare(text: str) -> str:
    """Strips the parentheses from an expression, if one pair encloses all of it."""
    depth = 0
    for character in text[:-1]:
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text
    return text[1:-1] if text.startswith("(") else text
