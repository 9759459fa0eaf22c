"""`static.Program` and its blocks: the IR's Program, with Paddle's methods for building by hand."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tostatic.runtime.backends.graphviz import Drawing, draw
from tostatic.runtime.base import display
from tostatic.runtime.ir import program as ir
from tostatic.runtime.ir.program import Operation, Variable, VarType

from .appending import append_op
from .building import building, current_main, current_startup
from .descriptions import Description
from .inference_mode import drop_training
from .parameters import add_parameter
from .variables import create_var, variable_named


class Block:
    """A block of a `static.Program`. Only the global one, which has a `program`, takes new ops."""

    def __init__(self, block: ir.Block, program: Program | None = None) -> None:
        self._ir, self.program = block, program

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Block) and self._ir is other._ir

    def __hash__(self) -> int:
        return hash(self._ir)

    @property
    def parameters(self) -> list[Variable]:
        return self._ir.parameters

    @property
    def ops(self) -> list[Any]:
        return [*map(_public_op, self._ir.ops)]

    @property
    def results(self) -> list[Variable]:
        return self._ir.results

    def walk(self) -> Iterator[Any]:
        """Every op, each before those nested in it."""
        return map(_public_op, self._ir.walk())

    @property
    def defined(self) -> dict[str, Variable]:
        """The compiler's own records of this block's variables, by name. Users have `vars`."""
        return self._ir.defined

    @property
    def vars(self) -> dict[str, Any]:
        """By name, the `name`, `shape`, `dtype`, `type`, `lod_level` and `persistable` of each."""
        return {name: Description(variable) for name, variable in self.defined.items()}

    def create_var(
        self,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: Any = None,
        lod_level: int = 0,
        persistable: bool = False,
        type: VarType = VarType.LOD_TENSOR,
    ) -> Any:
        """A variable for `append_op` to assign. One that is read first is an input."""
        return create_var(self._owner(), name, shape, dtype, lod_level, persistable, type)

    def create_parameter(
        self,
        shape: Sequence[int],
        dtype: Any = "float32",
        name: str | None = None,
        initializer: Any = None,
        type: VarType = VarType.LOD_TENSOR,
        *,
        with_initializer: bool = False,
    ) -> Any:
        """Like `static.create_parameter`. As in Paddle, the startup Program may declare it too.

        `with_initializer` says that this is the startup Program, where no `program_guard` does.
        """
        return add_parameter(self._owner(), shape, dtype, name, initializer, type, with_initializer)

    def var(self, name: str) -> Any:
        """The variable of this name, to compute with."""
        return variable_named(self._owner(), name)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Operation:
        """Append an op, whose inputs and outputs are variables, or their names, by slot."""
        return append_op(self._owner(), type, inputs or {}, outputs or {}, attrs or {})

    def _owner(self) -> ir.Program:
        if self.program is None:
            raise ValueError(
                "only a Program's global block is built by hand: for a branch or a loop, write a "
                "function and call `ProgramTranslator().get_func(function)` on the variables"
            )
        return self.program._ir


class CompoundOp:
    """An op that owns blocks, such as a branch or a loop, with those blocks as `Block`s."""

    def __init__(self, op: Operation) -> None:
        self._ir = op

    @property
    def blocks(self) -> list[Block]:
        return [*map(Block, self._ir.blocks)]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_ir"), name)

    def __eq__(self, other: object) -> bool:
        return self._ir is (other._ir if isinstance(other, CompoundOp) else other)

    def __hash__(self) -> int:
        return hash(self._ir)

    def __repr__(self) -> str:
        return repr(self._ir)


def _public_op(op: Operation) -> Operation | CompoundOp:
    return CompoundOp(op) if op.blocks else op


class Revision:
    """A key for a Program's contents, under which an Executor caches what it has compiled.

    Clones share it until one of them is changed.
    """

    for_test: Revision | None = None


class Program:
    """A graph of ops, which is built by hand or traced from a function, for an Executor to run.

    Its inputs are the parameters of its global block. Each run-time size of an input is an int64
    input of its own.
    """

    __module__ = "tostatic.static"  # the stable path, which pickles record

    def __init__(self) -> None:
        self._adopt(ir.Program())

    def _adopt(self, program: ir.Program) -> None:
        self._ir, program.public = program, self
        self._block = Block(program.global_block(), self)
        self._revision = Revision()
        self._revised: tuple[Any, ...] = ()

    def global_block(self) -> Block:
        """The outermost block."""
        return self._block

    @property
    def blocks(self) -> list[Block]:
        """The global block, and then those of branches and loops."""
        return [self._block, *map(Block, self._ir.blocks[1:])]

    def _current_revision(self) -> Revision:
        contents = self._contents()
        if contents != self._revised:
            self._revision, self._revised = Revision(), contents
        return self._revision

    def _contents(self) -> tuple[Any, ...]:
        """Everything that building by hand can change: it only appends, and renames."""
        block = self._block._ir
        return (*block.parameters, *block.ops, *(x.name for op in block.ops for x in op.outputs))

    def clone(self, for_test: bool = False) -> Program:
        """An independent copy, whose variables have the same names.

        With `for_test`, it lacks what `minimize` added, drops nothing out, and adds no rows.
        """
        copy, revision = public_program(self._ir.clone()), self._current_revision()
        if for_test:
            drop_training(copy._ir.global_block())
            revision.for_test = revision.for_test or Revision()
            revision = revision.for_test
        copy._revision, copy._revised = revision, copy._contents()
        return copy

    def __str__(self) -> str:
        return str(self._ir)

    def _repr_html_(self) -> str:
        return display.listing(str(self))

    def draw(self) -> str:
        """The optimised Program in Graphviz's DOT language, which a notebook shows as a picture."""
        return Drawing(draw(self._ir))


def public_program(program: ir.Program) -> Program:
    """The one `static.Program` that wraps this Program of the IR."""
    if program.public is None:
        object.__new__(Program)._adopt(program)
    wrapper: Program = program.public
    return wrapper


def default_main_program() -> Program:
    """The Program that `data` and `create_parameter` add to, and an Executor runs by default."""
    return public_program(current_main())


def default_startup_program() -> Program:
    """The Program that gives parameters their first values."""
    return public_program(current_startup())


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default Programs in a `with` block, where ops go to the main one."""
    for program in (main_program, startup_program or main_program):
        if not isinstance(program, Program):
            raise TypeError(f"program_guard takes Programs, not {type(program).__name__}")
    with building(main_program._ir, startup_program._ir if startup_program else None):
        yield
