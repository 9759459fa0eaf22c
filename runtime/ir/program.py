"""Programs, Blocks, Operations and Variables.

Every array in a Program is an immutable value with a static rank and dtype. A dimension is an
`Index` whose symbols are int64 scalar Variables in scope, so a size that changes from one
iteration or branch to the next travels as a Variable of its own beside its array.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tostatic.kernels.index import (
    Expression,
    Index,
    Shape,
    Simplified,
    Symbol,
    substitute,
    symbols_in,
)
from tostatic.kernels.ir import DType
from tostatic.runtime.base.errors import Location

if TYPE_CHECKING:
    from tostatic.runtime.ops.table import Primitive

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX128: DType = np.dtype(np.complex128)

MAXIMUM_SIZE = 2**56
"""No array has more elements: the upper bound of a size about which nothing else is known."""

AXES: tuple[Symbol, ...] = tuple(Symbol(f"i{axis}", lower=0) for axis in range(64))
"""In an op's index map, `AXES[k]` stands for the position along axis `k` of the mapped array."""

MOVED_OUT: dict[str, Any] = {}
"""Names that the first release's pickles seek here. `tostatic._moved_modules` supplies them."""

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in MOVED_OUT:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return MOVED_OUT[name]


class Type(NamedTuple):
    """The dtype and the shape of a value."""

    dtype: DType
    shape: Shape = ()

    def __str__(self) -> str:
        sizes = f"[{', '.join(map(str, self.shape))}]" if self.shape else ""
        return f"{self.dtype}{sizes}"


class VarType(enum.Enum):
    """The kind of a variable: an array, ragged or not, or a sparse table."""

    __module__ = "tostatic.static"  # the stable path, which pickles record

    LOD_TENSOR = "lod_tensor"
    SELECTED_ROWS = "selected_rows"


class Variable(Symbol):
    """One SSA value. An int64 scalar is also a symbol, usable in shapes and index maps.

    home
        The Program input whose memory this value lives in. An input that the Program may write
        is its own home, and so is shared by all its later versions: a write to one of them is
        seen by the caller, and is an effect. Those versions form a single line: once one is
        superseded, no later op uses it. Any other op's result is a snapshot.
    table
        For a sparse table, the dtype of its rows, its first capacity and its width. The value
        itself is the table's handle, a float64 scalar, so that gradients can flow to it.
    lod
        For a ragged input, the inputs that hold the offsets of its levels, outermost first.
    strides
        For an input that is not C-contiguous, where its items lie: see `kernels.ir.Buffer`. They
        are indices over other inputs, and say nothing about the value.
    origin
        Equal for a Variable and its counterparts in clones.
    """

    # These defaults serve the first release's pickles, which lack both attributes.
    strides: Shape | None = None
    holds_items = False

    def __init__(self, name: str, type: Type, home: Variable | None = None) -> None:
        super().__init__(name)
        self.dtype, self.shape = type
        self.home = home
        self.producer: Operation | None = None
        self.persistable = False
        self.trainable = False
        """Whether `minimize` updates this persistable input."""
        self.supplier: Callable[[], Any] | None = None
        """Gives the value of an input that is not fed, such as an optimizer's learning rate."""
        self.table: Type | None = None
        self.lod: tuple[Variable, ...] = ()
        self.strides = None
        self.origin = self.order
        self.holds_items = False
        """Whether this is a staged list that is filled by `write`, and not by `append`."""
        self.is_temporary = False
        """Whether the name was generated, and so means nothing in another Program."""

    @property
    def lod_level(self) -> int:
        return len(self.lod)

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(eq=False, repr=False)
class Operation:
    """One application of a primitive, with nested blocks for a branch or a loop."""

    primitive: Primitive
    inputs: list[Variable]
    outputs: list[Variable]
    attributes: dict[str, Any] = field(default_factory=dict)
    """The static operands. An index among them, bare or in a tuple, is a use of its symbols."""
    blocks: list[Block] = field(default_factory=list)
    location: Location | None = None
    is_optional: bool = False
    """Whether this effect, though ordered, may be dropped when none of its results is used."""
    trains: bool = False
    """Whether the op computes a gradient or updates a parameter. A clone for testing drops it."""
    tells_training: bool = False
    """Whether the op is the "training" flag: a constant True that is False in a test clone."""
    custom_gradient: tuple[int, int] | None = None
    """Set for a `cond` that only carries a user's gradient rule: see `gradients.custom_rules`."""
    checkpoints: tuple[int, ...] = ()
    """The numbers of the `checkpoint` calls that the op was traced in, outermost first."""
    is_barrier: bool = False
    """Whether the op is a `cond` that recomputes a checkpoint's work. Passes must keep it."""

    def __repr__(self) -> str:
        return f"<{self.type} op>"

    @property
    def type(self) -> str:
        function: Any = self.attributes.get("function")
        name: str = function.name if function and function.definition else self.primitive.name
        return name

    @property
    def is_branch(self) -> bool:
        """Whether the op is a `cond` whose blocks are both paths of the function."""
        return self.primitive.name == "cond" and not self.custom_gradient

    @property
    def has_effect(self) -> bool:
        """Whether the op has a side effect. Passes neither drop nor reorder such ops."""
        if self.blocks:
            return any(op.has_effect for block in self.blocks for op in block.ops)
        return self.primitive.effect or any(output.home is not None for output in self.outputs)

    @property
    def updated(self) -> list[Variable]:
        """The inputs of which the first results are new versions."""
        callee: Function | None = self.attributes.get("callee")
        return self.inputs[: self.primitive.updates if callee is None else callee.written]

    def symbols(self) -> set[Variable]:
        """The Variables that attributes and result shapes mention, other than its own results."""
        indices = [size for output in self.outputs for size in output.shape]
        indices.extend(_indices_in(tuple(self.attributes.values())))
        return variables_in(indices).difference(self.outputs)

    def uses(self) -> set[Variable]:
        """The free Variables of this op, including those of its blocks."""
        return self.symbols().union(self.inputs, *(block.free_variables() for block in self.blocks))

    def replace_uses(self, replacements: Mapping[Variable, Variable]) -> None:
        """Replaces operands in place, here and in nested blocks. Symbols in indices are kept."""
        self.inputs = [replacements.get(variable, variable) for variable in self.inputs]
        for block in self.blocks:
            block.replace_uses(replacements)


@dataclass(eq=False, repr=False)
class Block:
    """A sequence of ops, which may use any Variable of an enclosing block."""

    parameters: list[Variable] = field(default_factory=list)
    ops: list[Operation] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)
    declared: dict[str, Variable] = field(default_factory=dict)
    """The variables from `create_var` that have no value yet."""

    @property
    def defined(self) -> dict[str, Variable]:
        """The Variables that this block defines, by name."""
        defined = self.parameters + [output for op in self.ops for output in op.outputs]
        return {**self.declared, **{variable.name: variable for variable in defined}}

    def free_variables(self) -> set[Variable]:
        """The Variables that the block uses and does not define."""
        used = variables_in([size for value in self.parameters for size in value.shape])
        used.update(self.results, *(op.uses() for op in self.ops))
        return used.difference(self.parameters, *(op.outputs for op in self.ops))

    def replace_uses(self, replacements: Mapping[Variable, Variable]) -> None:
        self.results = [replacements.get(variable, variable) for variable in self.results]
        for op in self.ops:
            op.replace_uses(replacements)

    def walk(self) -> Iterator[Operation]:
        """Every op, each before those nested in it."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


class Program:
    """A function in SSA form, from the global block's parameters to that block's results.

    Each run-time dimension of an input is an int64 input of its own.
    """

    def __init__(self) -> None:
        self._block = Block()
        self.context: Any = None
        """The staging context that appends to this Program, if it is built by hand."""
        self.public: Any = None
        """The `static.Program` that wraps this one, once a user has been handed it."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "public" in state:
            vars(self).update(state)
        else:  # in the first release, this was the name of `static.Program`
            MOVED_OUT["restore_program"](self, state["_block"])

    def global_block(self) -> Block:
        """The outermost block."""
        return self._block

    @property
    def blocks(self) -> list[Block]:
        """The global block, and then those of branches and loops."""
        return [self._block, *(block for op in self._block.walk() for block in op.blocks)]

    def clone(self) -> Program:
        """A copy that shares no Variable or op with this Program, under the same names."""
        copy = Program()
        copy._block = _Cloner().block(self._block)
        return copy

    def __str__(self) -> str:
        from .printer import format_program

        return format_program(self)


@dataclass(eq=False, repr=False)
class Function:
    """A Program that `call` ops run. It may call itself, and clones of its callers share it.

    Its first `written` parameters are arrays that it writes in place, and so their own homes.
    """

    name: str
    program: Program = field(default_factory=Program)
    written: int = 0
    consumed: tuple[int, ...] = ()
    """The positions of the arguments that no caller uses again, whose memory it may reuse."""


def functions_of(program: Program) -> list[Function]:
    """The functions that a Program calls, directly or not, in the order in which they are met."""
    found: dict[Function, None] = {}
    pending = [program]
    while pending:
        for op in pending.pop(0).global_block().walk():
            if (callee := op.attributes.get("callee")) and callee not in found:
                found[callee] = None
                pending.append(callee.program)
    return [*found]


def variables_in(indices: Sequence[Index]) -> set[Variable]:
    """The Variables that occur as symbols in these indices."""
    return {symbol for symbol in symbols_in(indices) if isinstance(symbol, Variable)}


def ordered_variables_in(indices: Sequence[Index]) -> list[Variable]:
    """As `variables_in`, oldest first, for a use that shows in the text of a Program."""
    return sorted(variables_in(indices), key=lambda variable: variable.order)


def _indices_in(value: object) -> Iterator[Index]:
    if isinstance(value, Expression):
        yield value
    elif type(value) is tuple:
        for item in value:
            yield from _indices_in(item)


def substitute_in(
    value: Any, values: Mapping[Symbol, Index], known: Simplified | None = None
) -> Any:
    """Replace symbols in an attribute or a shape."""
    if isinstance(value, Expression):
        return substitute(value, values, known)
    if type(value) is tuple:
        return tuple([x if type(x) is int else substitute_in(x, values, known) for x in value])
    return value


def clone_block(block: Block, replacements: Mapping[Variable, Variable]) -> Block:
    """A copy of a block with the same free Variables, except for `replacements`."""
    cloner, outside = _Cloner(), block.free_variables()
    homes = (x.home for x in outside if x.home is not None)
    cloner.copies = {x: x for x in (*outside, *homes)} | dict(replacements)
    return cloner.block(block)


class _Cloner:
    """Copies blocks, and maps each old Variable to its copy."""

    def __init__(self) -> None:
        self.copies: dict[Any, Any] = {}
        self._known: Simplified = {}

    def define(self, variables: list[Variable]) -> list[Variable]:
        # Siblings mention each other in shapes and bounds, so all exist before any is filled in.
        # They are made oldest first, since the prover relies on their order.
        for old in sorted(variables, key=lambda variable: variable.order):
            self.copies[old] = Variable(old.name, old.type)
        for old in variables:
            new = self.copies[old]
            new.shape, new.strides, new.lower, new.upper = substitute_in(
                (old.shape, old.strides, old.lower, old.upper), self.copies, self._known
            )
            new.home = self.copies.get(old.home)
            new.persistable, new.table, new.origin = old.persistable, old.table, old.origin
            new.is_temporary, new.trainable = old.is_temporary, old.trainable
            new.supplier, new.holds_items = old.supplier, old.holds_items
            new.lod = tuple(self.copies[level] for level in old.lod)
        return [self.copies[old] for old in variables]

    def block(self, block: Block) -> Block:
        copy = Block(self.define(block.parameters), declared=dict(block.declared))
        for op in block.ops:
            inputs = [self.copies[variable] for variable in op.inputs]
            blocks = [self.block(nested) for nested in op.blocks]
            outputs = self.define(op.outputs)
            attributes = {
                key: substitute_in(x, self.copies, self._known) for key, x in op.attributes.items()
            }
            copy.ops.append(
                replace(op, inputs=inputs, outputs=outputs, attributes=attributes, blocks=blocks)
            )
            for output in outputs:
                output.producer = copy.ops[-1]
        copy.results = [self.copies[variable] for variable in block.results]
        return copy
