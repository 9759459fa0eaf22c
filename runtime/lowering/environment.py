"""The state of lowering: the value of each Variable, and which memory may be overwritten."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tostatic.kernels import ir
from tostatic.kernels.cost import Target, estimate_size
from tostatic.kernels.index import Index, Shape, Symbol, minimum, substitute, symbols_in
from tostatic.kernels.transforms import inherit_lines
from tostatic.runtime.base.errors import Location
from tostatic.runtime.ir.program import AXES, INT64, Block, Function, Operation, Variable

from .dependence import clobbers_its_input
from .expressions import (
    Element,
    Node,
    as_index,
    as_region,
    elements_in,
    fetched_in,
    replaced,
    whole,
)
from .layouts import Order
from .steps import Compute, ComputeMaker, Fold, Opaque, Scan, Step

_MUCH_SMALLER = 4
"""The factor by which a read must be smaller than the array that it overlaps, to be copied first.
"""


class Factors(NamedTuple):
    """LU factorisations as LAPACK gives them, and whether any pivot among them is doubtful."""

    triangles: ir.Region
    pivot_rows: ir.Region
    is_doubtful: ir.Local


class Handler(NamedTuple):
    """The recipe for a function that host calls use. It is data, so the disk cache can hold it."""

    make: Callable[..., Callable[..., Any]]
    arguments: tuple[Any, ...]

    def build(self) -> Callable[..., Any]:
        return self.make(*self.arguments)


@dataclass(eq=False)
class Frame:
    """The state of one block while it is lowered. A loop's body `repeats`."""

    block: Block
    repeats: bool = False
    position: int = -1
    steps: list[Step] = field(default_factory=list)
    created: list[ir.Buffer] = field(default_factory=list)
    filled: set[ir.Region] = field(default_factory=set)
    """The arrays that one elementwise Compute of this block has stored in full."""
    products: set[ir.Buffer] = field(default_factory=set)
    """The results of BLAS calls in this block, which no fusion keeps out of memory."""
    factors: dict[Variable, Factors] = field(default_factory=dict)
    """The LU factorisations that this block has computed, by matrix."""
    shadowed: dict[Variable, Node] = field(default_factory=dict)
    """The bindings to restore after this block, for the outer Variables that it has copied."""

    def __post_init__(self) -> None:
        block = self.block
        self.defined = {*block.parameters, *(x for op in block.ops for x in op.outputs)}
        self.last_use = {x: at for at, op in enumerate(block.ops) for x in op.uses()}
        self.last_use.update(dict.fromkeys(block.results, len(block.ops)))


class Environment:
    """Binds each Variable to its lowered value, and collects the steps of the open blocks.

    A scalar is bound to an operand. An array is bound to an expression, which is `whole(region)` if
    the array is in memory.

    An expression may be evaluated long after it was formed. So the Variables that read each buffer
    are tracked, and `claim` saves the live ones before the buffer is overwritten.
    """

    def __init__(self, layouts: Mapping[Variable, Order], target: Target) -> None:
        self.target = target
        self.layouts = layouts
        self.frames: list[Frame] = []
        self.handlers: list[Handler] = []
        self.functions: dict[Function, int] = {}
        """The number of each function that is called."""
        self.location: Location | None = None
        self.read_only: set[ir.Buffer] = set()
        self.undefined: set[Variable] = set()
        self._nodes: dict[Variable, Node] = {}
        self._symbols: dict[Symbol, Index] = {}
        self._readers: dict[ir.Buffer, dict[Variable, None]] = defaultdict(dict)
        self._maker = ComputeMaker()

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @contextlib.contextmanager
    def inside(self, frame: Frame) -> Iterator[Frame]:
        """Makes `frame` the current one, and unbinds its Variables afterwards."""
        self.frames.append(frame)
        yield frame
        self.frames.pop()
        for variable in frame.defined:
            self._unbind(variable)
        for variable, node in frame.shadowed.items():
            self.bind(variable, node)

    def node(self, variable: Variable) -> Node:
        return self._nodes[variable]

    def operand(self, variable: Variable) -> ir.Operand:
        operand = self._nodes[variable]
        assert isinstance(operand, ir.Local | ir.Constant)
        return operand

    def index(self, index: Index) -> Index:
        """An index over Variables, rewritten over the schedule's locals."""
        return substitute(index, self._symbols)

    def indices(self, indices: Shape) -> Shape:
        return tuple(map(self.index, indices))

    def bind(self, variable: Variable, node: Node, symbol: Index | None = None) -> None:
        """Sets a Variable's value. In indices, an int64 scalar stands for `symbol`, if given."""
        self._unbind(variable)
        self._nodes[variable] = node
        for element in elements_in(node):
            self._readers[element.region.buffer][variable] = None
        if variable.type == (INT64, ()):
            self._symbols[variable] = as_index(node) if symbol is None else symbol

    def _unbind(self, variable: Variable) -> None:
        if variable in self._nodes:
            for element in elements_in(self._nodes.pop(variable)):
                self._readers[element.region.buffer].pop(variable, None)

    def declare(self, variables: Sequence[Variable]) -> dict[Variable, ir.Local]:
        """Bind each scalar among `variables` to a new local, which the caller defines."""
        # The prover wants symbols to be younger than their bounds.
        scalars = sorted((x for x in variables if not x.shape), key=lambda x: x.order)
        declared = {variable: ir.Local(variable.name, variable.dtype) for variable in scalars}
        for variable, local in declared.items():
            self.bind(variable, local)
        for variable, local in declared.items():
            local.lower, local.upper = self._bound(variable.lower), self._bound(variable.upper)
        return declared

    def _bound(self, bound: Index | None) -> Index | None:
        if bound is None or not all(symbol in self._nodes for symbol in symbols_in([bound])):
            return None
        return self.index(bound)

    def handler(self, make: Callable[..., Callable[..., Any]], *arguments: Any) -> int:
        """Registers `make(*arguments)` as a function for host calls, and returns its number."""
        self.handlers.append(Handler(make, arguments))
        return len(self.handlers) - 1

    def emit(self, *statements: ir.Statement, guard: bool = False) -> None:
        """Appends finished statements as one `Opaque` step."""
        if self.location is not None:
            inherit_lines(statements, (self.location[:2],))
        self.frame.steps.append(Opaque(list(statements), guard))

    def plan(
        self,
        shape: Shape,
        target: Element | ir.Local,
        value: Node,
        serial: Sequence[int] = (),
        kind: Fold | Scan | None = None,
    ) -> Compute | None:
        """Makes a Compute without adding it to the block; see `ComputeMaker.make`."""
        return self._maker.make(shape, target, value, self.location, serial, kind)

    def add(self, compute: Compute | None) -> None:
        if compute is not None:
            self.frame.steps.append(compute)

    def allocate(self, name: str, dtype: ir.DType, shape: Shape) -> ir.Region:
        buffer = ir.Buffer(name, dtype, "arena", shape)
        self.frame.created.append(buffer)
        return ir.Region(buffer, shape)

    def temporary(self, variable: Variable, dtype: ir.DType) -> Element:
        """New memory for an array, in the order of axes that suits its readers."""
        shape, order = (
            self.indices(variable.shape),
            self.layouts.get(variable, range(variable.ndim)),
        )
        region = self.allocate(variable.name, dtype, tuple(shape[axis] for axis in order))
        return Element(region, tuple(AXES[axis] for axis in order))

    def store(self, name: str, dtype: ir.DType, shape: Shape, node: Node) -> ir.Region:
        """Evaluates an expression into a new buffer."""
        region = self.allocate(name, dtype, shape)
        self.add(self.plan(shape, whole(region), node))
        self.frame.filled.add(region)
        return region

    def copy(self, variable: Variable) -> ir.Region:
        """Copies a Variable's value to a new buffer, which no Variable reads."""
        shape = self.indices(variable.shape)
        if variable in self.undefined:
            return self.allocate(variable.name, variable.dtype, shape)
        return self.store(variable.name, variable.dtype, shape, self.node(variable))

    def region(self, variable: Variable) -> ir.Region | None:
        """The memory that holds a Variable's value in C order, if any does."""
        return as_region(self.node(variable), self.indices(variable.shape))

    def in_memory(self, variable: Variable) -> ir.Region:
        """A Variable's value in C order, for reading only. It is stored first if need be."""
        return self.region(variable) or self.save(variable)

    def save(self, variable: Variable) -> ir.Region:
        """Copy the value, and have the rest of this block use the copy where it can."""
        region = self.copy(variable)
        if not self.outlives_block(variable) and variable.home is None:
            if variable not in self.frame.defined:
                self.frame.shadowed.setdefault(variable, self.node(variable))
            self.bind(variable, whole(region))
        return region

    def is_needed(self, variable: Variable) -> bool:
        """Whether a Variable is live after the current op."""
        last_use = self.frame.last_use.get(variable, -1)
        return last_use > self.frame.position or self.outlives_block(variable)

    def outlives_block(self, variable: Variable) -> bool:
        """Whether a Variable is live after this run of the current block."""
        for frame, outer in zip(self.frames[:0:-1], self.frames[-2::-1], strict=True):
            if variable in frame.defined:
                return False
            if frame.repeats and variable in frame.last_use:
                return True
            if outer.last_use.get(variable, -1) > outer.position:
                return True
        return False

    def needed_readers(self, buffer: ir.Buffer, also: Collection[Variable] = ()) -> list[Variable]:
        """The Variables that read `buffer` and are used after the current op, or are in `also`."""
        frame, readers = self.frame, self._readers[buffer]
        # Forgetting the dead keeps a long chain of writes linear.
        for variable in [x for x in readers if x in frame.defined]:
            if frame.last_use.get(variable, -1) < frame.position:
                del readers[variable]
        return [x for x in readers if x in also or self.is_needed(x)]

    def is_scratch(self, buffer: ir.Buffer) -> bool:
        """Whether a buffer is a temporary that may be written."""
        return buffer.role == "arena" and buffer not in self.read_only

    def is_movable(self, buffer: ir.Buffer) -> bool:
        """Whether a buffer's memory may be given away when the current block ends."""
        return self.is_scratch(buffer) and not any(map(self.outlives_block, self._readers[buffer]))

    def claim(self, variable: Variable, also: Collection[Variable] = ()) -> ir.Region | None:
        """The memory of a local array, if the current op may overwrite it.

        Other live values that read that memory are saved first. The Variables in `also` count as
        live.
        """
        region = self.region(variable)
        if region is None or not self.is_scratch(region.buffer):
            return None
        readers = self.needed_readers(region.buffer, also)
        if variable in readers or any(map(self.outlives_block, readers)):
            return None
        for reader in readers:
            self.save(reader)
        return region

    def claim_input(self, home: Variable, also: Collection[Variable] = ()) -> ir.Region:
        """The memory of an input that is about to be written. Its live readers are saved first."""
        node = self.node(home)
        assert isinstance(node, Element)
        region = node.region
        for reader in self.needed_readers(region.buffer, also):
            if reader.home is None:
                assert not self.outlives_block(reader), "saved before the block was entered"
                self.save(reader)
        return region

    def overwrite(self, shape: Shape, target: Element, value: Node) -> bool:
        """Store `value` unless that would change what it reads. Returns whether it was stored."""
        compute = self.plan(shape, target, value)
        if compute is not None and clobbers_its_input(compute):
            if not (saved := self._broadcast_reads(shape, target, value)):
                return False
            compute = self.plan(shape, target, replaced(value, {x: copy for x, copy, _ in saved}))
            assert compute is not None
            if clobbers_its_input(compute):
                return False
            for read, copy, narrow in saved:
                self.frame.created.append(copy.region.buffer)
                self.add(self.plan(narrow, copy, read))
        self.add(compute)
        return True

    def _broadcast_reads(
        self, shape: Shape, target: Element, value: Node
    ) -> list[tuple[Element, Element, Shape]]:
        """The reads of the target's buffer that are much smaller than the write, like a pivot row.

        Each comes with the element of a new buffer to copy it to, and the shape of that copy.
        """
        found = []
        for read in elements_in(value):
            if read.region.buffer is not target.region.buffer or fetched_in(read.subscripts):
                continue
            used = symbols_in(read.subscripts)
            kept = [axis for axis in range(len(shape)) if AXES[axis] in used]
            # Where the target is empty, a read need not be in range. So its copy is empty too.
            narrow = tuple(x if k in kept else minimum(x, 1) for k, x in enumerate(shape))
            if _MUCH_SMALLER * estimate_size(shape[axis] for axis in kept) <= estimate_size(shape):
                sizes = tuple(shape[axis] for axis in kept) or (1,)
                buffer = ir.Buffer("saved", read.region.buffer.dtype, "arena", sizes)
                copy = Element(ir.Region(buffer, sizes), tuple(AXES[x] for x in kept) or (0,))
                found.append((read, copy, narrow))
        return found


def lines_of(op: Operation) -> tuple[tuple[str, int], ...]:
    """The `lines` for a statement that an op is lowered to."""
    return () if op.location is None else (op.location[:2],)
