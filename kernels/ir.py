"""The loop IR: the language of loops over scalars that both native back ends compile.

A `Schedule` is a list of statements that run in order. A `Loop` at its level, or inside its `If`
and `While` statements, is a kernel. Inside a kernel stand only `Let`, `Assign`, `Store`, `If` and
further `Loop`s. Expressions are flat, and every subscript is a flat element offset.
The CPU's passes wrap each kernel in a `KernelFunction`. The expressions are defined in `values.py`,
and named here too.

A local is in scope from its `Let` to the end of the enclosing statement list. The results of a
`Loop` or a `HostCall` are in scope from there on in the list that holds that statement.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from .index import Index, Shape, contiguous_strides
from .values import Address as Address
from .values import Apply as Apply
from .values import Buffer as Buffer
from .values import Constant as Constant
from .values import DType as DType
from .values import FastPath as FastPath
from .values import IndexValue as IndexValue
from .values import Load as Load
from .values import Local as Local
from .values import Operand as Operand
from .values import Region as Region
from .values import ScalarFunction as ScalarFunction
from .values import Value as Value


@dataclass(eq=False)
class Let:
    """Defines `target`. Only a `mutable` one is ever the target of an `Assign`."""

    target: Local
    value: Value
    mutable: bool = False


@dataclass(eq=False)
class Assign:
    """Updates a mutable local. In a kernel, it reaches only out of `ordered` loops."""

    target: Local
    value: Operand


@dataclass(eq=False)
class Store:
    """A write of the element at `offset`."""

    buffer: Buffer
    offset: Index
    value: Operand


@dataclass(frozen=True)
class Axis:
    """One dimension of a loop: the int64 `counter` runs over `range(extent)`, and `extent >= 0`."""

    counter: Local
    extent: Index


@dataclass(eq=False)
class Reduction:
    """Combines `value`, as it is at the end of each iteration, into `target`, in any grouping.

    `combine` is add, multiply, maximum, minimum (both pass a NaN on), or a logical or bitwise
    and, or, xor, on the dtype of `target`. `initial` is its identity. A float sum must be at least
    as accurate as NumPy's pairwise one, and the same on every run.

    With `position`, `combine` is maximum or minimum, the loop has at most one axis and is not
    empty, and `position` receives the counter of the first extreme value or first NaN.
    Without an axis, that is 0.
    """

    target: Local
    combine: ScalarFunction
    initial: Constant
    value: Operand
    position: Local | None = None


@dataclass(eq=False)
class Loop:
    """Runs `body` at each point of `axes`, outermost first; once if there are none.

    Unless `ordered`, iterations are independent: none touches an element that another writes.
    The extent of an axis does not depend on the counters of the same loop, but the shape of a
    private buffer may.
    """

    axes: list[Axis]
    body: list[Statement]
    reductions: list[Reduction] = field(default_factory=list)
    private: list[Buffer] = field(default_factory=list)
    ordered: bool = False
    lines: tuple[tuple[str, int], ...] = ()
    """Files and lines of the source fused into a kernel. For people; never rendered as code."""
    accumulators: tuple[Local, ...] = ()
    """Mutable locals from outside that hold lowered reductions, so any order of updates will do."""
    stays_rolled: bool = False
    """Whether a C compiler is told not to unroll it, which would keep it from being one vector."""


@dataclass(eq=False)
class If:
    """A branch on a bool."""

    condition: Operand
    then: list[Statement]
    otherwise: list[Statement] = field(default_factory=list)


@dataclass(frozen=True)
class Polling:
    """How a `While` on the CPU counts its work, so that it can check for signals in time."""

    work: int
    """The estimate for one iteration, apart from its kernels and library calls."""
    interval: int
    """The iterations between two counts. Above 1, the body is scalar code that moves no buffer."""


@dataclass(eq=False)
class While:
    """Runs `body` with `counter` = 0, 1, ... while `counter < count` and `proceed` is true.

    `proceed` is a mutable bool that the body assigns. Either test may be absent.
    """

    counter: Local
    count: Index | None
    proceed: Local | None
    body: list[Statement]
    polling: Polling | None = None
    lines: tuple[tuple[str, int], ...] = field(default=(), kw_only=True)
    """As for `Loop`."""


@dataclass(eq=False)
class ParallelWhile(While):
    """A counted `While` whose iterations are independent, so that threads may share them.

    Its body holds scalar statements, kernels, products and loops, and assigns no outer local.
    A buffer that it allocates or swaps is private to an iteration. If it has host calls, they only
    raise, and running the loop a second time does no harm. Only the CPU has these loops.
    """

    work: Index = 0
    """The estimated running time of all iterations."""


@dataclass(eq=False)
class Allocate:
    """Makes the buffer's slot hold at least `size` elements; free of cost if it already does.

    With `keep`, the contents survive and the capacity grows geometrically.
    """

    buffer: Buffer
    size: Index
    keep: bool = False


@dataclass(eq=False)
class Swap:
    """Exchanges the memory of two arena buffers' slots."""

    first: Buffer
    second: Buffer


@dataclass(frozen=True)
class Matrices:
    """A strided stack of matrices: one stride for each batch axis, then row and column.

    Batch strides are arbitrary. One of the last two is 1, and the other is large enough that rows
    (or columns) do not overlap, as BLAS needs; but the stride of an axis of extent 1 is arbitrary.
    """

    buffer: Buffer
    offset: Index
    strides: Shape


@dataclass(eq=False)
class MatrixProduct:
    """A batched matrix product, `result = left @ right`. Any size may be 0.

    On the CPU the dtype is float32, float64, complex64 or complex128. On the GPU it may be any,
    and float16 is summed in float32.
    """

    result: Buffer
    """The product, which is C-contiguous and of shape `(*batch, rows, columns)`."""
    left: Matrices
    right: Matrices
    batch: Shape
    rows: Index
    inner: Index
    columns: Index
    offset: Index = 0
    """Where the product starts in `result`. Only the CPU's schedules set this and what follows."""
    accumulates: bool = False
    """Whether the product, which is real, is added to the result."""
    packed: Region | None = None
    """Room in which the back end may keep a packed copy of `right`, which is one matrix.

    Its first item is set to zero before the first use, and `right` stays the same from then on.
    """
    lines: tuple[tuple[str, int], ...] = ()
    """As for `Loop`."""

    @property
    def results(self) -> Matrices:
        shape = (*self.batch, self.rows, self.columns)
        return Matrices(self.result, self.offset, contiguous_strides(shape))


@dataclass(eq=False)
class Sort:
    """Stably sorts each row of `source` in NumPy's order, NaN last.

    `result`, another buffer, receives the values, or with `positions` their int64 positions.
    """

    result: Buffer
    source: Buffer
    rows: Index
    length: Index
    positions: bool
    lines: tuple[tuple[str, int], ...] = ()


@dataclass(eq=False)
class Nonzero:
    """Writes the int64 positions of the `count` true items among the first `size` of `mask`."""

    result: Buffer
    mask: Buffer
    size: Index
    count: Index
    lines: tuple[tuple[str, int], ...] = ()


@dataclass(eq=False)
class HostCall:
    """Calls `handlers[handler](*arguments)` in Python; what it raises ends the run.

    It is given NumPy scalars and copies of the regions. It returns one NumPy scalar or
    C-contiguous array of the right dtype for each result. Scalar results are bound first, since
    the shapes of the others may mention them; an array is copied to its arena buffer, which the
    call allocates. A handler marked `raises` never returns.

    A call with one scalar result may have a `shortcut`, which a back end may take or ignore. That
    handler takes nothing and returns two functions, which serve until a call with no shortcut. The
    first takes the arguments and returns the bare number. If that is not plainly of the result's
    type, the second takes it and returns the results.
    """

    handler: int
    arguments: list[Operand | Region]
    results: list[Local | Region] = field(default_factory=list)
    raises: bool = False
    shortcut: int | None = None
    only_reads: bool = False
    """Whether the handler may be given views for copies: it writes none, and keeps none unless it
    raises."""
    lines: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class Entry:
    """A C function of a library, by a name that holds in every process.

    kind
        "loop": the inner loop of the ufunc `name`, for the `types` and `core` dimensions that the
        ufunc's `types` and `signature` spell.
        "capsule": a function in the `__pyx_capi__` of a Cython module.
        "symbol": a function that an extension module exports.
        "own": a function of one of the CPU's support libraries, which the loader compiles.
    """

    kind: Literal["loop", "capsule", "symbol", "own"]
    module: str
    name: str
    types: str = ""
    core: str = ""


@dataclass(eq=False)
class LibraryCall:
    """Calls a library from C, through the adapter `routine` of the CPU's `support/routines.h`.

    The routine gets the address of each operand, and the `sizes`. It stores only to the `written`
    buffers, which are among the operands. It may decline, as it does wherever the library would
    raise. Then the bool `succeeded` is false, and nothing but those buffers has changed.
    """

    routine: str
    operands: list[Operand | Buffer | Entry]
    sizes: list[Index]
    written: list[Buffer]
    succeeded: Local
    lines: tuple[tuple[str, int], ...] = ()


@dataclass(eq=False)
class FunctionCall:
    """Runs the outermost schedule's `functions[function]`, which has an arena of its own.

    A region is passed by address or, if the callee's input is an arena buffer, by swapping slots.
    `written` has the positions of those that the call changes. Results arrive as those of a
    `HostCall` do, perhaps by a swap too. Only schedules for the CPU have functions.
    """

    function: int
    arguments: list[Operand | Region]
    written: tuple[int, ...]
    results: list[Local | Region]
    lines: tuple[tuple[str, int], ...] = ()


@dataclass(eq=False)
class ParallelRegion:
    """The division of a `KernelFunction` among threads, by parts of `range(extent)`.

    The function's body runs once for each part, from `begin` for `count` steps, and defines
    `partials`, one for each result. Parts start at multiples of `granule`. Then `combine` defines
    the results. In it, the extent of `parts` is the number of parts, and inside a loop over that
    axis the `partials` have the values of the current part.
    """

    extent: Index
    granule: int
    begin: Local
    count: Local
    partials: list[Local]
    parts: Axis
    combine: list[Statement]


@dataclass(frozen=True)
class RowAccess:
    """The elements of a buffer that row `i` of a kernel may touch.

    They lie from `first` to `last`, counted from `row_items * i`, or with a `period` from
    `row_items * ((i + shift) % period)`. If `row_items` is 0, they may lie anywhere. If it is None,
    the kernel runs in one piece, and they are counted from the buffer's start.
    """

    buffer: Buffer
    writes: bool
    row_items: Index | None
    first: Index = 0
    last: Index = 0
    period: Index = 0
    shift: Index = 0


@dataclass(frozen=True)
class Deferral:
    """Lets a kernel wait in `batch` until a `Flush`. Its rows are those of its `ParallelRegion`."""

    batch: Buffer
    accesses: tuple[RowAccess, ...]


@dataclass(eq=False)
class Flush:
    """Runs the kernels that wait in `batch`; with `before`, only if that would move a buffer."""

    batch: Buffer
    before: Allocate | None = None


@dataclass(eq=False)
class KernelFunction:
    """A kernel outlined into a function of its own, and called here. Only CPU passes make one.

    Of what lies outside, `body` sees only `buffers` and `scalars`. It stores only to `written`
    and assigns only `assigned`, which are among those. It defines `results`, which stay in scope.
    """

    body: list[Statement]
    buffers: list[Buffer]
    written: frozenset[Buffer]
    scalars: list[Local]
    assigned: list[Local]
    results: list[Local]
    work: Index
    """The estimated running time, in terms of `scalars`."""
    parallel: ParallelRegion | None = None
    lines: tuple[tuple[str, int], ...] = ()
    """As for `Loop`."""
    deferral: Deferral | None = None


Statement: TypeAlias = (
    Let
    | Assign
    | Store
    | Loop
    | If
    | While
    | Allocate
    | Swap
    | MatrixProduct
    | Sort
    | Nonzero
    | HostCall
    | LibraryCall
    | FunctionCall
    | KernelFunction
    | Flush
)


@dataclass(eq=False)
class Schedule:
    """A whole function in the loop IR. Once loaded, it maps its inputs to a tuple of outputs.

    A scalar comes in as a Python number, a NumPy scalar or a 0-d array, and goes out as a NumPy
    scalar. Every output array is new: an "output" buffer is handed over as it is (it is listed
    once), and any other region is copied when the run ends.
    """

    inputs: list[Local | Buffer]
    outputs: list[Operand | Region]
    body: list[Statement]
    slots: int
    functions: list[Schedule] = field(default_factory=list)
    """The functions that it calls, directly or not. They have no "output" buffers."""

    @property
    def constants(self) -> list[NDArray[Any]]:
        """The contents of the last inputs, which the caller does not pass."""
        return [x.contents for x in self.inputs if isinstance(x, Buffer) and x.contents is not None]

    @property
    def parameters(self) -> list[Local | Buffer]:
        """The inputs that the caller passes."""
        return self.inputs[: len(self.inputs) - len(self.constants)]


def nested_lists(statement: Statement) -> list[list[Statement]]:
    """The statement lists directly inside a statement."""
    if isinstance(statement, Loop | While):
        return [statement.body]
    if isinstance(statement, If):
        return [statement.then, statement.otherwise]
    if isinstance(statement, KernelFunction):
        return [statement.body, *([statement.parallel.combine] if statement.parallel else [])]
    return []


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, each before those nested in it."""
    for statement in statements:
        yield statement
        if not isinstance(statement, Let):  # most are, and every analysis comes through here
            for nested in nested_lists(statement):
                yield from walk(nested)


def kernels_in(statements: Sequence[Statement]) -> Iterator[Loop]:
    """The outermost `Loop`s among the statements, including those in branches and `While`s."""
    for statement in statements:
        if isinstance(statement, Loop):
            yield statement
        else:
            for nested in nested_lists(statement):
                yield from kernels_in(nested)
