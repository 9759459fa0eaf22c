"""Prints the statements inside a kernel as C."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tostatic.kernels import scalar
from tostatic.kernels.analysis import assigned_in, exit_test_of, has_loops
from tostatic.kernels.cost import CPU
from tostatic.kernels.index import Index, Symbol, at_least, product, substitute, symbols_in, terms
from tostatic.kernels.ir import (
    Address,
    Apply,
    Assign,
    Buffer,
    If,
    Let,
    Load,
    Loop,
    Operand,
    Statement,
    Store,
    Value,
)

from .independence import keeps_order_within_iterations

SEVERAL_TOTALS = "/* several integer totals */"
"""Marks a loop whose totals gcc 12 can mix up, if it vectorises the last few iterations too."""

_PRODUCTS = ("multiply", "square", "power", "degrees", "radians", "rad2deg", "deg2rad")
"""The float ops whose result is wrapped in `ROUNDED`, so that no sum fuses with it."""
_LANES = CPU.vector_bytes // 4
_STACK_BYTES = 32 * 1024
"""The stack for one function's private buffers. Some platforms give a thread only 128 KiB."""


@dataclass
class Definitions:
    """The definitions at the top level of one C file."""

    names: dict[str, str] = field(default_factory=dict)
    """The name of each, by its text with NAME in place of that name."""
    source_lines: dict[str, set[tuple[str, int]]] = field(default_factory=dict)
    """By name, the user's lines that each was made for."""


class Writer:
    """Prints the body of one C function. Names are numbered in order of appearance."""

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self.lines: list[str] = []
        self.depth = 1
        self.names: dict[Symbol | Buffer, str] = {}
        self.counts = collections.Counter[str]()
        self.stack_bytes = 0
        self.acquired: list[str] = []
        """Scratch blocks that must be released before returning from here."""

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextlib.contextmanager
    def block(self, heading: str = "") -> Iterator[None]:
        self.line(f"{heading} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def function(self, heading: str) -> str:
        return "\n".join([f"{heading} {{", *self.lines, "    return 0;", "}"])

    def define(self, prefix: str, text: str, source_lines: Iterable[tuple[str, int]] = ()) -> str:
        """Adds a definition at file level, and returns its name. Equal texts share one."""
        names = self.definitions.names
        name = names.setdefault(text, f"{prefix}_{len(names)}")
        self.definitions.source_lines.setdefault(name, set()).update(source_lines)
        return name

    def fresh(self, prefix: str) -> str:
        self.counts[prefix] += 1
        return f"{prefix}{self.counts[prefix] - 1}"

    def name(self, item: Symbol | Buffer, prefix: str = "v") -> str:
        if item not in self.names:
            self.names[item] = self.fresh("b" if isinstance(item, Buffer) else prefix)
        return self.names[item]

    def pointer(self, buffer: Buffer) -> str:
        return self.name(buffer)

    def index(self, index: Index) -> str:
        text = scalar.index_text(index, self.name)
        return text[1:-1] if len(terms(index)) > 1 else text

    def estimate(self, index: Index) -> str:
        """The index in floating point, where a product too large for int64 stays large."""
        parts = [
            " * ".join([f"{float(coefficient)}", *(self.index(atom) for atom in monomial)])
            for monomial, coefficient in terms(index).items()
        ]
        return " + ".join(parts) or "0.0"

    def value(self, value: Value) -> str:
        if isinstance(value, Load) and value.buffer.dtype.kind == "c":
            parts = ", ".join(self._parts(value.buffer, value.offset))
            return f"ts_make_{scalar.suffix(value.buffer.dtype)}({parts})"
        if isinstance(value, Load):
            element = f"{self.pointer(value.buffer)}[{self.index(value.offset)}]"
            return scalar.load(value.buffer.dtype, element)
        if isinstance(value, Address):
            return f"(ts_i64)((ts_u64){self.pointer(value.buffer)} / {value.buffer.dtype.itemsize})"
        text = scalar.value_text(value, self.name)
        if isinstance(value, Apply) and value.function.result.kind == "f":
            return f"ROUNDED({text})" if value.function.name in _PRODUCTS else text
        return text

    def _parts(self, buffer: Buffer, offset: Index) -> list[str]:
        """The lvalues of a complex item's two parts, since gcc vectorises no access to a struct."""
        reals = f"((ts_f{4 * buffer.dtype.itemsize} *){self.pointer(buffer)})"
        return [f"{reals}[{self.index(2 * offset + part)}]" for part in (0, 1)]

    def declare(self, local: Operand, text: str) -> None:
        assert isinstance(local, Symbol)
        self.line(f"{scalar.type_name(local.dtype)} {self.name(local)} = {text};")

    def statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Let):
            self.declare(statement.target, self.value(statement.value))
        elif isinstance(statement, Assign):
            self.line(f"{self.name(statement.target)} = {self.value(statement.value)};")
        elif isinstance(statement, Store) and statement.buffer.dtype.kind == "c":
            (re, im), value = self._parts(statement.buffer, statement.offset), statement.value
            self.line(f"{re} = {self.value(value)}.re, {im} = {self.value(value)}.im;")
        elif isinstance(statement, Store):
            element = f"{self.pointer(statement.buffer)}[{self.index(statement.offset)}]"
            self.line(scalar.store(statement.buffer.dtype, element, self.value(statement.value)))
        elif isinstance(statement, If) and (store := _narrow_store_in(statement)):
            self._store_without_branch(statement.condition, store)
        elif isinstance(statement, If):
            with self.block(f"if ({self.value(statement.condition)})"):
                self.statements(statement.then)
            if statement.otherwise:
                with self.block(self.lines.pop().strip() + " else"):
                    self.statements(statement.otherwise)
        elif isinstance(statement, Loop) and statement.reductions:
            self._fold(statement)
        else:
            assert isinstance(statement, Loop), f"a kernel cannot hold {type(statement).__name__}"
            self._loop(statement)

    def _store_without_branch(self, condition: Operand, store: Store) -> None:
        """Prints a conditional store as a store to either its item or a spare variable.

        A branch on a mask would often be mispredicted.
        """
        kind, spare = scalar.memory_type_name(store.buffer.dtype), self.fresh("spare")
        element = f"(ts_u64)&{self.pointer(store.buffer)}[{self.index(store.offset)}]"
        # Given a choice of pointers, gcc would make the branch again.
        chosen = f"-(ts_u64)({self.value(condition)} != 0)"
        self.line(f"{kind} {spare};")
        place = f"*({kind} *)(({element} & {chosen}) | ((ts_u64)&{spare} & ~{chosen}))"
        self.line(scalar.store(store.buffer.dtype, place, self.value(store.value)))

    def _loop(self, loop: Loop) -> None:
        totals = [x for x in assigned_in(loop.body) if x.dtype.kind in "biu"]
        if len(totals) > 1 and not has_loops(loop.body):
            self.line(SEVERAL_TOTALS)
        counters = {axis.counter for axis in loop.axes}
        inside = [
            x for x in loop.private if symbols_in(x.shape) & counters or self._take_stack_room(x)
        ]
        with contextlib.ExitStack() as scopes:
            for buffer in loop.private:
                if buffer not in inside:
                    scopes.enter_context(self._scratch(buffer))
            for axis in loop.axes:
                counter, extent = self.name(axis.counter, "i"), self.index(axis.extent)
                innermost = axis is loop.axes[-1] and not has_loops(loop.body)
                is_independent = innermost and not loop.ordered and not loop.private
                if is_independent and keeps_order_within_iterations(loop):
                    self.line("INDEPENDENT")
                if loop.stays_rolled:
                    self.line("NOT_UNROLLED")
                # Only with `!=` does gcc see that whole vectors leave no rest to make code for.
                is_whole = not isinstance(axis.extent, int) and axis.extent % _LANES == 0
                test = (
                    f"{counter} {'!=' if is_whole and at_least(axis.extent, 0) else '<'} {extent}"
                )
                heading = f"for (ts_i64 {counter} = 0; {test}; {counter}++)"
                scopes.enter_context(self.block(heading))
            if not loop.axes:
                scopes.enter_context(self.block())
            if branch := exit_test_of(loop):  # ahead of any scratch block, which `break` would leak
                self.line(f"if (!{self.value(branch.condition)}) break;")
            for buffer in inside:
                if isinstance(size := product(buffer.shape), int):
                    item = scalar.memory_type_name(buffer.dtype)
                    self.line(
                        f"_Alignas({CPU.vector_bytes}) {item} {self.name(buffer)}[{max(size, 1)}];"
                    )
                else:
                    scopes.enter_context(self._scratch(buffer))
            self.statements(branch.then if branch else loop.body)

    def _take_stack_room(self, buffer: Buffer) -> bool:
        """Reserves room for `buffer` on the stack, and returns whether there was enough."""
        size = product(buffer.shape) * buffer.dtype.itemsize
        if not isinstance(size, int) or self.stack_bytes + size > _STACK_BYTES:
            return False
        self.stack_bytes += size
        return True

    @contextlib.contextmanager
    def _scratch(self, buffer: Buffer) -> Iterator[None]:
        """Acquires heap memory for a private buffer, and releases it when the context ends."""
        name, size = self.name(buffer), product(buffer.shape)
        arguments = f"{self.index(size)}, {self.estimate(size)}, {buffer.dtype.itemsize}"
        item = scalar.memory_type_name(buffer.dtype)
        self.line(f"{item} *restrict {name} = support->acquire({arguments});")
        releases = "".join(f"support->release({block}), " for block in self.acquired)
        self.line(f"if (!{name}) return {releases}1;")
        self.acquired.append(name)
        yield
        self.line(f"support->release({self.acquired.pop()});")

    def _fold(self, loop: Loop) -> None:
        """Prints a reduction of adjacent items as a call of a routine from folds.h."""
        (axis,), (let,), (reduction,) = loop.axes, loop.body, loop.reductions
        assert isinstance(let, Let) and isinstance(let.value, Load)
        dtype, operation = reduction.target.dtype, reduction.combine.name
        item = scalar.type_name(dtype)
        start = self.index(substitute(let.value.offset, {axis.counter: 0}))
        run = f"&{self.pointer(let.value.buffer)}[{start}], {self.index(axis.extent)}"
        macro = "EXTREME" if dtype.kind == "f" and operation in ("maximum", "minimum") else "FOLD"
        definition = f"DEFINE_{macro}(NAME, {operation}, {item}, ts_i{8 * dtype.itemsize})"
        fold = self.define(f"fold_{operation}", definition)
        self.declare(reduction.target, f"{fold}({run}, {self.value(reduction.initial)})")
        if reduction.position is not None:
            find = self.define("find", f"DEFINE_FIND(NAME, {item})")
            self.declare(reduction.position, f"{find}({run}, {self.name(reduction.target)})")


def _narrow_store_in(branch: If) -> Store | None:
    """The store to an input that is all of a branch, if it is too narrow for a masked vector."""
    match branch:
        case If(_, [Store(buffer) as store], []) if buffer.role == "input":
            return store if buffer.dtype.itemsize < 4 else None
    return None
