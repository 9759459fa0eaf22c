"""Prints the statements outside the kernels as C: control flow, memory, and calls of all kinds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from tostatic.kernels import scalar
from tostatic.kernels.analysis import accesses_in
from tostatic.kernels.index import Index, product
from tostatic.kernels.ir import (
    Allocate,
    Buffer,
    DType,
    Entry,
    Flush,
    FunctionCall,
    HostCall,
    KernelFunction,
    LibraryCall,
    Local,
    Matrices,
    MatrixProduct,
    Nonzero,
    Operand,
    ParallelWhile,
    Region,
    Schedule,
    Sort,
    Statement,
    Swap,
    While,
    walk,
)

from .entries import variable_of
from .kernel import define_kernel, outputs_of
from .liveness import live_across_calls
from .passes.polling import STATEMENT_WORK
from .tasks import define_task, parameters_of
from .writer import Definitions, Writer

_NEGLIGIBLE_WORK = 2000
"""Work up to this is not counted towards the next check for signals."""
_SORT_WORK, _CALL_WORK = 1000, 200
"""The work of sorting one item, and of calling one of the schedule's functions."""


def _type(dtype: DType) -> str:
    """The name of a dtype in the `Type` enumeration of support.h."""
    return dtype.name.upper()


class RunWriter(Writer):
    """Prints a schedule's main function, `run`.

    It needs no clean-up code, since its caller owns the arena and all Python objects.
    """

    _SPEND = "SPEND"

    def __init__(self, definitions: Definitions, functions: Sequence[Schedule]) -> None:
        super().__init__(definitions)
        self.functions = functions
        self.pinned: dict[Buffer, str] = {}
        """The C variables that hold the addresses of arena buffers, in a loop that moves none."""

    def schedule(self, schedule: Schedule) -> None:
        if schedule.slots:
            self.line("Slot *slots = call->slots;")
        for position, item in enumerate(schedule.inputs):
            if isinstance(item, Local):
                self._read_scalar(position, item)
            else:
                reader = "input_array" if item.strides is None else "input_span"
                self._array(item, f"{reader}(call, {position}, {_type(item.dtype)})")
        copied: list[tuple[int, Operand | Region]] = []
        for position, output in enumerate(schedule.outputs):
            buffer = output.buffer if isinstance(output, Region) else None
            if buffer is not None and buffer.role == "output" and buffer not in self.names:
                shape = f"{len(buffer.shape)}, {self._list(buffer.shape)}"
                self._array(buffer, f"put_empty(call, {position}, {_type(buffer.dtype)}, {shape})")
            else:
                copied.append((position, output))
        self.statements(schedule.body)
        last_readers = {
            item.buffer.slot: position
            for position, item in copied
            if isinstance(item, Region) and item.buffer.role == "arena"
        }
        self._put(copied, moved=last_readers.values())

    def pointer(self, buffer: Buffer) -> str:
        if buffer in self.pinned:
            return self.pinned[buffer]
        if buffer.role != "arena":
            return self.name(buffer)
        return f"(({scalar.memory_type_name(buffer.dtype)} *)slots[{buffer.slot}].data)"

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, KernelFunction):
            self._kernel(statement)
        elif isinstance(statement, ParallelWhile):
            self._parallel_while(statement)
        elif isinstance(statement, While):
            self._while(statement)
        elif isinstance(statement, Allocate):
            buffer, size = statement.buffer, statement.size
            sizes = f"{self.index(size)}, {self.estimate(size)}, {buffer.dtype.itemsize}"
            self.line(f"RESERVE({buffer.slot}, {sizes}, {int(statement.keep)});")
        elif isinstance(statement, Flush):
            self._flush(statement)
        elif isinstance(statement, Swap):
            self.line(f"SWAP({statement.first.slot}, {statement.second.slot});")
        elif isinstance(statement, MatrixProduct):
            self._matrix_product(statement)
        elif isinstance(statement, Sort):
            self._sort(statement)
        elif isinstance(statement, Nonzero):
            self._spend(statement.size * STATEMENT_WORK)
            pointers = f"{self.pointer(statement.result)}, {self.pointer(statement.mask)}"
            sizes = f"{self.index(statement.size)}, {self.index(statement.count)}"
            self.line(f"support->nonzero({pointers}, {sizes});")
        elif isinstance(statement, LibraryCall):
            self._library_call(statement)
        elif isinstance(statement, HostCall):
            self._host_call(statement)
        elif isinstance(statement, FunctionCall):
            self._function_call(statement)
        else:
            super().statement(statement)

    def _list(self, indices: Sequence[Index]) -> str:
        return f"(Integer[]){{{', '.join(map(self.index, indices))}}}" if indices else "0"

    def _spend(self, work: Index) -> None:
        """Counts work, so that a long call releases the GIL and checks for signals."""
        if not isinstance(work, int) or work > _NEGLIGIBLE_WORK:
            self.line(f"{self._SPEND}({self.index(work)});")

    def _array(self, buffer: Buffer, request: str) -> None:
        name = self.name(buffer)
        self.line(f"{scalar.memory_type_name(buffer.dtype)} *{name} = support->{request};")
        self.line(f"TRY(!{name});")

    def _read_scalar(self, position: int, local: Local, reader: str = "read_scalar") -> None:
        cell = self.fresh("cell")
        self.line(f"{scalar.memory_type_name(local.dtype)} {cell};")
        self.line(f"TRY(support->{reader}(call, {position}, {_type(local.dtype)}, &{cell}));")
        self.declare(local, scalar.load(local.dtype, cell))

    def _put(
        self,
        items: Iterable[tuple[int, Operand | Region]],
        moved: Collection[int] = (),
        lent: Collection[int] = (),
    ) -> None:
        """Hands values to Python, as copies by default.

        Arrays at the positions in `moved` may take over their slots, and those in `lent` be views.
        """
        for position, item in items:
            if isinstance(item, Region):
                start = f"call, {position}, {_type(item.buffer.dtype)}, {len(item.shape)}"
                start += f", {self._list(item.shape)}"
                if position in moved:
                    self.line(f"TRY(support->put_slot({start}, &slots[{item.buffer.slot}]));")
                elif position in lent:
                    slot = f"&slots[{item.buffer.slot}]" if item.buffer.role == "arena" else "0"
                    self.line(
                        f"TRY(support->put_view({start}, {self.pointer(item.buffer)}, {slot}));"
                    )
                else:
                    self.line(f"TRY(support->put_copy({start}, {self.pointer(item.buffer)}));")
                continue
            cell = self._cell_with(item)
            self.line(f"TRY(support->put_scalar(call, {position}, {_type(item.dtype)}, &{cell}));")

    def _kernel(self, kernel: KernelFunction) -> None:
        name = define_kernel(kernel, self.definitions)
        self._spend(kernel.work)
        for local in kernel.results:
            self.line(f"{scalar.type_name(local.dtype)} {self.name(local)};")
        arguments = [
            *map(self.pointer, kernel.buffers),
            *map(self.name, kernel.scalars),
            *(f"&{self.name(local)}" for local in outputs_of(kernel)),
        ]
        self.line(f"TRY({name}({', '.join(arguments)}));")

    def _parallel_while(self, loop: ParallelWhile) -> None:
        name = define_task(loop, _TaskWriter(self.definitions, self.functions))
        buffers, scalars = parameters_of(loop)
        self._spend(loop.work)
        call = f"{name}({', '.join([*map(self.pointer, buffers), *map(self.name, scalars)])})"
        if not any(isinstance(each, HostCall) for each in walk(loop.body)):
            self.line(f"TRY({call});")
            return
        # A task only notes that a check has failed. This thread finds the first one, and raises.
        with self.block(f"if (__builtin_expect({call}, 0))"):
            self.line("TRY(support->has_error(call));")
            self._while(loop)

    def _flush(self, flush: Flush) -> None:
        call = f"support->flush({self.pointer(flush.batch)})"
        if flush.before:
            buffer, size = flush.before.buffer, self.estimate(flush.before.size)
            call = f"MUST_MOVE({buffer.slot}, {size}, {buffer.dtype.itemsize}) && {call}"
        self.line(f"TRY({call});")

    def _while(self, loop: While) -> None:
        counter = self.name(loop.counter, "i")
        tests = [] if loop.count is None else [f"{counter} < {self.index(loop.count)}"]
        if loop.proceed is not None:
            tests.append(self.name(loop.proceed))
        assert loop.polling is not None
        work, test = loop.polling.work, " && ".join(tests)
        if loop.polling.interval == 1:
            with self.block(f"for (ts_i64 {counter} = 0; {test}; {counter}++)"):
                self.line(f"{self._SPEND}({work});")
                self.statements(loop.body)
            return
        # With no call in the way and the slots read beforehand, values can stay in registers.
        with self.block(f"for (ts_i64 {counter} = 0; {test};)"):
            first, stop = self.fresh("first"), self.fresh("stop")
            for buffer in dict.fromkeys(access.buffer for access in accesses_in(loop.body)):
                if buffer.role == "arena":
                    name, item = self.fresh("p"), scalar.memory_type_name(buffer.dtype)
                    self.line(f"{item} *{name} = {self.pointer(buffer)};")
                    self.pinned[buffer] = name
            end = f"{counter} + {loop.polling.interval}"
            if loop.count is not None:
                end = f"ts_minimum_i64({end}, {self.index(loop.count)})"
            self.line(f"ts_i64 {first} = {counter}, {stop} = {end};")
            test = " && ".join([f"{counter} < {stop}", *tests[loop.count is not None :]])
            with self.block(f"for (; {test}; {counter}++)"):
                self.statements(loop.body)
            self.line(f"{self._SPEND}({work} * ({counter} - {first}));")
        self.pinned.clear()

    def _matrices(self, matrices: Matrices) -> str:
        *batch, row, column = matrices.strides
        start = f"&{self.pointer(matrices.buffer)}[{self.index(matrices.offset)}]"
        return f"{{{start}, {self._list(batch)}, {self.index(row)}, {self.index(column)}}}"

    def _matrix_product(self, statement: MatrixProduct) -> None:
        sizes = (statement.rows, statement.inner, statement.columns)
        self._spend(product(statement.batch) * product(sizes))
        kind, packed = _type(statement.result.dtype), statement.packed
        self.line(f"TRY(support->multiply[{kind}](&(Product){{")
        self.line(f"    {kind}, &{self.pointer(statement.result)}[{self.index(statement.offset)}],")
        self.line(f"    {self._matrices(statement.left)},")
        self.line(f"    {self._matrices(statement.right)},")
        batch = f"{len(statement.batch)}, {self._list(statement.batch)}"
        fields = [batch, *map(self.index, sizes), str(int(statement.accumulates))]
        if packed is not None:
            fields += self.pointer(packed.buffer), self.index(product(packed.shape))
        self.line(f"    {', '.join(fields)}}}));")

    def _sort(self, sort: Sort) -> None:
        self._spend(sort.rows * sort.length * _SORT_WORK)
        arguments = [
            _type(sort.source.dtype),
            str(sort.source.dtype.itemsize),
            *map(self.pointer, (sort.result, sort.source)),
            *map(self.index, (sort.rows, sort.length, int(sort.positions))),
        ]
        self.line(f"TRY(support->sort(call, {', '.join(arguments)}));")

    def _library_call(self, call: LibraryCall) -> None:
        addresses = []
        for operand in call.operands:
            if isinstance(operand, Buffer):
                addresses.append(self.pointer(operand))
            elif isinstance(operand, Entry):
                addresses.append(f"&{variable_of(operand)}")
            else:
                addresses.append(f"&{self._cell_with(operand)}")
        status, operands = self.fresh("status"), f"(void *[]){{{', '.join(addresses)}}}"
        arguments = f"support, call, {operands}, {self._list(call.sizes)}"
        self.line(f"int {status} = {call.routine}({arguments});")
        self.line(f"TRY({status} == CALL_FAILED);")
        self.declare(call.succeeded, f"{status} == CALL_DONE")

    def _cell_with(self, operand: Operand) -> str:
        """The name of a new variable that holds the operand as an array's item would."""
        cell = self.fresh("cell")
        self.line(f"{scalar.memory_type_name(operand.dtype)} {cell};")
        self.line(scalar.store(operand.dtype, cell, self.value(operand)))
        return cell

    def _function_call(self, call: FunctionCall) -> None:
        self.line(f"{self._SPEND}({_CALL_WORK});")
        self.line(f"TRY(push_frame(support, frame, function_{call.function}));")
        self._fill_cells("frame->callee", 0, call.arguments)
        callee = self.functions[call.function]
        for argument, parameter in zip(call.arguments, callee.inputs, strict=True):
            if isinstance(argument, Region) and getattr(parameter, "role", None) == "arena":
                self._trade(argument.buffer, parameter)
        self._run_callee(call)
        results = [*enumerate(call.results, len(call.arguments))]
        movable = {
            output.buffer.slot: (cell, output.buffer)
            for cell, output in enumerate(callee.outputs, len(call.arguments))
            if isinstance(output, Region) and output.buffer.role == "arena"
        }
        moved = dict(movable.values())
        for cell, result in results:
            if isinstance(result, Local):
                self._read_cell("frame->callee", cell, scalar.type_name(result.dtype), result)
        for cell, result in results:
            if isinstance(result, Region) and cell in moved:
                self._trade(result.buffer, moved[cell])
            elif isinstance(result, Region):
                size = product(result.shape)
                self.statement(Allocate(result.buffer, size))
                bytes = self.index(size * result.buffer.dtype.itemsize)
                self.line(f"TAKE(frame->callee, {cell}, {self.pointer(result.buffer)}, {bytes});")

    def _trade(self, own: Buffer, callees: Buffer | Local) -> None:
        """Swaps the memory of one of our buffers with that of one of the callee's."""
        assert isinstance(callees, Buffer)
        self.line(f"trade(&slots[{own.slot}], &frame->callee->slots[{callees.slot}]);")

    def _run_callee(self, call: FunctionCall) -> None:
        self.line("TRY(run_frames(call, frame));")

    def _fill_cells(self, frame: str, first: int, items: Sequence[Operand | Region]) -> None:
        for cell, item in enumerate(items, first):
            if isinstance(item, Region):
                self.line(f"PUT({frame}, {cell}, void *, {self.pointer(item.buffer)});")
            else:
                kind = scalar.type_name(item.dtype)
                self.line(f"PUT({frame}, {cell}, {kind}, {self.value(item)});")

    def _read_cell(self, frame: str, cell: int, kind: str, item: Local | Buffer) -> None:
        self.line(f"{kind} {self.name(item)} = CELL({frame}, {cell}, {kind});")

    def _host_call(self, host_call: HostCall) -> None:
        self.line(f"TRY(support->begin_arguments(call, {len(host_call.arguments)}));")
        arguments = [*enumerate(host_call.arguments)]
        # Only one view can take over a buffer's memory, if the handler raises.
        lent = {x.buffer: k for k, x in arguments if isinstance(x, Region) and host_call.only_reads}
        self._put(arguments, lent=lent.values())
        if host_call.shortcut is not None:
            (number,) = host_call.results
            assert isinstance(number, Local)
            self._read_scalar(host_call.shortcut, number, reader="call_shortcut")
            return
        if host_call.raises:
            self.line(f"return support->call_handler(call, {host_call.handler}, -1);")
        else:
            count = len(host_call.results)
            self.line(f"TRY(support->call_handler(call, {host_call.handler}, {count}));")
        for position, result in enumerate(host_call.results):
            if isinstance(result, Local):
                self._read_scalar(position, result)
        for position, result in enumerate(host_call.results):
            if isinstance(result, Region):
                start = f"call, {position}, {_type(result.buffer.dtype)}"
                rest = f"&slots[{result.buffer.slot}], {self.index(product(result.shape))}"
                self.line(f"TRY(support->read_array({start}, {rest}));")


class _TaskWriter(RunWriter):
    """Prints the body of a `ParallelWhile`, which any thread may run, and so never calls Python."""

    _SPEND = "SPEND_IN_TASK"

    def pointer(self, buffer: Buffer) -> str:
        return self.names.get(buffer) or super().pointer(buffer)

    def _host_call(self, host_call: HostCall) -> None:
        assert host_call.raises
        self.line("return 1;")


class FunctionWriter(RunWriter):
    """Prints one of a schedule's functions, which returns at each call and is resumed after it."""

    def __init__(self, main: RunWriter, function: Schedule) -> None:
        super().__init__(main.definitions, main.functions)
        self._live = live_across_calls(function)
        self._numbers = {call: number for number, call in enumerate(self._live, 1)}
        self._first_saved = len(function.inputs) + len(function.outputs)
        self.cells = self._first_saved + max(map(len, self._live.values()), default=0)
        self.line("Slot *slots = frame->slots;")
        for cell, item in enumerate(function.inputs):
            if isinstance(item, Local):
                self._read_cell("frame", cell, scalar.type_name(item.dtype), item)
            elif item.role == "input":
                self._read_cell("frame", cell, f"{scalar.memory_type_name(item.dtype)} *", item)
        for number in self._numbers.values():
            self.line(f"if (frame->resume == {number}) goto resume_{number};")
        self.statements(function.body)
        self._fill_cells("frame", len(function.inputs), function.outputs)

    def _run_callee(self, call: FunctionCall) -> None:
        number = self._numbers[call]
        self._fill_cells("frame", self._first_saved, self._live[call])
        self.line(f"frame->resume = {number};")
        self.line("return CALLING;")
        self.line(f"resume_{number}:;")
        for cell, local in enumerate(self._live[call], self._first_saved):
            self.line(f"{self.name(local)} = CELL(frame, {cell}, {scalar.type_name(local.dtype)});")
