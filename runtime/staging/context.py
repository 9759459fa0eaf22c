"""The state of a Program under construction."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from tostatic.kernels.index import Index
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import Program, Type, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.structure import Failure, HostFunction
from tostatic.runtime.ops.table import Primitive

from .journal import Journal
from .partial_evaluation import PartialEvaluator

if TYPE_CHECKING:
    from .packing import Packer
    from .storage import Storage


@dataclass(eq=False)
class RolledLoop:
    """A loop whose body is being traced.

    An older array gets a parameter when the body first touches it, so arrays that are written in
    place need no second pass over the body.
    """

    start: int
    first_start: int = 0
    """The clock before the first attempt at the body."""
    storages: dict[Storage, tuple[Variable, Variable]] = field(default_factory=dict)
    """For each array that the body uses: its value on entry, and the loop's parameter for it."""
    parameters: set[Variable] = field(default_factory=set)
    count: Index | None = None


class StagingContext:
    """The builder, journal and open loops of the Program to which staged values append ops."""

    default: ClassVar[StagingContext | None] = None
    """The context of the default main Program, whose variables need no `program_guard`."""
    tape: Any = None
    """The gradient tape of the staged Tensors, if there is one: see `runtime.tensor.tape`."""

    def __init__(self, program: Program) -> None:
        self.builder = Builder(program)
        self.journal = Journal()
        self.evaluator = PartialEvaluator()
        self.loops: list[RolledLoop] = []
        self.written: list[Storage] = []
        """The storage of each write so far, on any path or attempt."""
        self.path_start = 0
        """The clock when the innermost staged branch or loop body began."""
        self.has_rows = False
        """Whether any list may hold `Rows`. Until then, lists need not be searched for them."""
        self._clock = itertools.count(1)

    @property
    def is_by_hand(self) -> bool:
        """Whether this builds a Program of `tostatic.static`, and is not a function's trace."""
        return self.builder.program.context is self

    def tick(self) -> int:
        """Advance the logical clock, which tells what was made before a branch or a loop began."""
        return next(self._clock)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        previous, _state.context = _state.context, self
        try:
            yield
        finally:
            _state.context = previous

    def emit(self, primitive: Primitive, *inputs: Variable, **attributes: Any) -> Variable:
        return self.builder.emit(primitive, *inputs, **attributes)

    def check(self, condition: Variable, error: Failure, *details: Variable) -> None:
        """At run time, raise `error.build(*details)` unless the bool scalar `condition` holds."""
        self.builder.check(condition, error, *details)

    def host(
        self, function: HostFunction, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        """Append a host op. Most callers want `host.call_on_host`."""
        self.builder.append(structure.host, inputs, outputs, function=function)

    def placeholder(self, type: Type) -> Variable:
        """A value of this type with undefined contents, as `np.empty` gives."""
        return self.emit(structure.empty, dtype=type.dtype, shape=type.shape)

    def packer(self) -> Packer:
        from .packing import Packer

        return Packer()


class _State(threading.local):
    context: StagingContext | None = None


_state = _State()


def active_context() -> StagingContext | None:
    return _state.context


@contextlib.contextmanager
def no_staging() -> Iterator[None]:
    """Run plain Python in the middle of a trace."""
    previous, _state.context = _state.context, None
    try:
        yield
    finally:
        _state.context = previous


def eagerly() -> contextlib.AbstractContextManager[None]:
    """Suspends `program_guard`, so that a weight is drawn once and not on each run."""
    context = active_context()
    return no_staging() if context is not None and context.is_by_hand else contextlib.nullcontext()


def current_context() -> StagingContext:
    """The active context, or else that of the default main Program."""
    context = _state.context or StagingContext.default
    if context is None:
        raise TranslationError(
            "a staged value was used outside the trace or `program_guard` that made it",
            "return it from the compiled function, or use it under `program_guard`",
        )
    return context
