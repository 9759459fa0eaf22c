"""The state of one attempt at tracing a function."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.kernels.index import Index
from tostatic.kernels.ir import DType
from tostatic.runtime.base.errors import Location, TraceSignal, TranslationError, user_location
from tostatic.runtime.base.stack import recursion_limit
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import Block, Operation, Program, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.structure import WRITE_OBJECTS, Failure, HostFunction
from tostatic.runtime.ops.table import Primitive
from tostatic.runtime.staging.context import StagingContext, current_context
from tostatic.runtime.staging.storage import Storage

from . import aspects, calls_in_progress
from .budget import OP, STEP, Budget
from .captures import Captures
from .deferred_writes import DeferredWrites
from .generators import Generators
from .guards import Guards, Source
from .inputs import History, Inputs
from .overlays import Overlays
from .places import Contents, PythonPlace
from .shared_memory import Group
from .strategy import Hint, Request, Retry, Strategy

if TYPE_CHECKING:
    from .picking_loops import PickingLoop
    from .results import TracePacker


@dataclass(frozen=True)
class Operators:
    """The parts of `translator.operators` that a trace needs, which the driver supplies."""

    staged: ModuleType
    """The module that converted code calls while it is traced."""
    plain: ModuleType
    """Its plain Python twin, for a converted function that outlives the trace."""
    load_attribute: Callable[[Any, str], Any]
    """`getattr` on a traced value."""
    environment: Callable[[], Any]
    """Makes the stand-in for `os.environ`."""


class LimitError(TranslationError):
    """The trace has grown past a stated limit."""


class UnavoidableError(TranslationError):
    """A refusal of something that every call reaches, so that no other strategy can avoid it."""


class Staging(TraceSignal):
    """A signal that an iteration which was tried as plain Python is about to append an op."""


class _WatchedBuilder(Builder):
    """A builder that counts ops and effects, and charges the ops to a budget."""

    def __init__(self, program: Program, budget: Budget) -> None:
        super().__init__(program)
        self.budget = budget
        self.probing = False
        """Whether an iteration is being tried as plain Python, so that an op raises `Staging`."""
        self.appended = 0
        """The number of ops so far, including those that have been discarded."""
        self.effects = 0
        """How many of those are checks, host ops or writes to inputs."""
        self.ages: dict[Operation, int] = {}
        """The value of `appended` just after each op."""
        self.shared: set[Operation] = set()
        """The ops that were made by `emit`, and so may serve in place of equal ones."""
        self.on_reuse: Callable[[Operation, Operation], None] = lambda earlier, wanted: None
        """A callback for value numbering: it gets the earlier op, and the op that was asked for."""
        self.on_product: Callable[[DType], None] = lambda dtype: None
        """A callback that gets the dtype of each matrix product."""

    def about_to_append(self) -> None:
        """Call before staging anything: it ends an iteration that is being tried as Python."""
        if self.probing:
            raise Staging

    def append(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        blocks: Sequence[Block] = (),
        **attributes: Any,
    ) -> Operation:
        self.about_to_append()
        self.budget.spend(OP)
        self.appended += 1
        self.effects += primitive.effect or any(output.home for output in outputs)
        op = super().append(primitive, inputs, outputs, blocks, **attributes)
        self.ages[op] = self.appended
        if primitive is structure.matmul:
            self.on_product(outputs[0].dtype)
        return op

    def emit(self, primitive: Primitive, *inputs: Variable, **attributes: Any) -> Variable:
        before, output = self.appended, super().emit(primitive, *inputs, **attributes)
        assert output.producer is not None
        self.shared.add(output.producer)
        if self.appended == before:
            self.on_reuse(output.producer, output.producer)
        return output

    def check(self, condition: Variable, error: Failure, *details: Variable) -> None:
        if earlier := self._find((structure.check, condition)):
            wanted = Operation(structure.check, [condition, *details], [], {"error": error})
            self.on_reuse(earlier, wanted)
        super().check(condition, error, *details)


class Trace(StagingContext):
    """The staging context of a converted function: its Program, guards, inputs and captures.

    With `exporting`, the Program is exported: it is fed by name, and nothing guards it.
    """

    builder: _WatchedBuilder

    def __init__(
        self,
        program: Program,
        operators: Operators,
        strategy: Strategy | None = None,
        history: History | None = None,
        shared: Sequence[Group] = (),
        exporting: bool = False,
        budget: Budget | None = None,
    ) -> None:
        super().__init__(program)
        self.budget = budget or Budget()
        self.builder = _WatchedBuilder(program, self.budget)
        self.operators = operators
        self.strategy = strategy or Strategy()
        self.hints: set[Hint] = set()
        self.fallbacks: tuple[str, ...] = ()
        """A description of each fallback that led to this attempt, in order."""
        self.exporting = exporting
        self.startup = Program()
        """The Program that initialises an exported Program's persistable variables."""
        self.definition: Location | None = None
        """The location of the traced function, for refusals that no line of it causes."""
        self.caller = user_location()
        self.guards = Guards(self.budget)
        self.inputs = Inputs(self, history or History(), list(shared))
        self.captures = Captures(self)
        self.overlays = Overlays(self)
        self.deferred = DeferredWrites(self)
        self.started = False
        """Whether the function is running: its arguments are taken, and it has not returned."""
        self.always_raises = False
        """Whether every path through the function ends in an exception."""
        self.callables: dict[int, tuple[Any, Callable[..., Any]]] = {}
        """Each function that traced code has called, and its converted form, by `id`."""

        self.host_ops = 0
        """The number of host ops so far."""
        self.python_writes = 0
        """The number of writes to the caller's Python objects so far."""

        self.depth = 0
        """The number of staged branches and loops that are open."""
        self.chosen: dict[Variable, int] = {}
        """The option that is being traced for each variant under dispatch, by its tag."""
        self.fixed_points: dict[Hashable, Any] = {}
        """The fixed point that each inner loop reached last, from which its next trace starts."""
        self.loop_position: tuple[int, ...] = ()
        """Identifies the open loop: its number among its siblings, after those of outer loops."""
        self.loop_numbers = itertools.count()
        self.picking_loops: list[PickingLoop] = []
        self.unpickable: set[Hashable] = set()
        """The bodies of the `for` loops that could not be rolled by picking items from a list."""
        self.unrolled_copies = 1
        """The product of the lengths of the open loops that are being unrolled."""
        self.python_iterations = 0
        self.open_branches: list[Hashable] = []
        """The code of the staged branches that are being traced."""

        self.container_sites: dict[int, tuple[Any, Hashable]] = {}
        """Each dict or set that the trace made, with the line that made it, by its `id`."""
        self.possible_tables: set[int] = set()
        """The `id` of each nested list that a fallback could store as an array."""
        self.taken_rows: dict[int, tuple[Any, list[Any], Any, Index]] = {}
        """Each row read from a nested list, by `id`: the row, its list, the contents, the index."""

        self.logged: list[Storage] = []
        """Arrays of which a copy was appended to the caller's list."""
        self.handed_over: dict[int, Any] = {}
        """The objects appended to the caller's list, by `id`. A run must make each only once."""
        self.frozen: dict[int, Any] = {}
        """Containers and objects that may be one and the same, and so cannot be changed."""
        self.rebuilt_items: dict[int, Any] = {}
        """The tuples and Tensors read from staged lists, by `id`. Each read makes a new one."""
        self.merged_records: dict[int, Any] = {}
        """The tuples and Tensors that were made from their parts where paths meet, by `id`."""
        self._births: dict[int, tuple[Any, int]] = {}
        self.generators = Generators(self)
        self.kept_alive: list[Any] = []
        """Objects whose `id` must not be used again."""
        self.proxies: dict[int, Any] = {}
        """The proxy for each object that unconverted code reads, by the object's `id`."""

        self.text_makers: dict[Any, Any] = {}
        """The template of each kind of run-time text, so that equal formatting shares one."""
        self.formats_early = False
        """Whether text must be made where it is written, since the print options change."""
        self.error_state: Any = None
        """The floating-point error settings that `np.seterr` has made so far."""

        from .recursion import CallStack
        from .summaries import Summaries
        from .traced_tape import TracedTape
        from .unwinding import Unwinder
        from .watchdog import Watchdog

        self.calls = CallStack(self)
        self.watchdog = Watchdog(self.budget)
        self.unwinder = Unwinder(self)
        self.tape = TracedTape(self)
        self.summaries = Summaries(self)
        self.builder.on_reuse = self.summaries.note_reuse
        self.guards.on_use = self.summaries.note_guard

    def count_python_step(self) -> None:
        self.budget.spend(STEP)

    def recursion_limit(self) -> int:
        """Python's recursion limit, with a guard that it stays the same."""
        limit = recursion_limit()
        subject = Source(f"{self.guards.constant(recursion_limit)}()", "the recursion limit")
        self.guards.require_same(f"{subject} == {limit}", subject, aspects.VALUE, limit)
        return limit

    def prefer_specializing(self, cause: str) -> None:
        """Start again with the sizes and numbers of this call as constants, if any are not."""
        if self.inputs.has_optional and not self.strategy.specialize:
            raise Retry(Request.SPECIALIZE, cause=cause)

    def may_split_types(self) -> bool:
        """Whether to trace a call once for each type of its result. If not, each run checks it."""
        allowed = self.strategy.splits_types and not self.exporting
        if allowed:
            self.hints.add(Hint.SPLIT_TYPES)
        return allowed

    def prefer_hashing(self, container: Any) -> None:
        """Start again with a hash table in place of this dict or set, if the trace made it."""
        if id(container) in self.container_sites:
            site = self.container_sites[id(container)][1]
            raise Retry(Request.HASH_TABLE, site)

    def birth(self, value: Any) -> int:
        """The logical time at which the trace made this object; 0 if it did not."""
        found = self._births.get(id(value))
        return found[1] if found else 0

    def new(self, value: Any) -> Any:
        """Record that the trace made an object now, unless it is already known, and return it."""
        if id(value) not in self._births and self.captures.find(value) is None:
            self._births[id(value)] = (value, self.tick())
            self.generators.note(value)
        return value

    @contextlib.contextmanager
    def taking_over(self, iterator: Any) -> Iterator[None]:
        """A context in which an iterator counts as local to this branch. It is then frozen."""
        self._births[id(iterator)] = (iterator, self.tick())
        try:
            yield
        finally:
            self.frozen[id(iterator)] = iterator

    def write(self, place: PythonPlace, value: Any) -> None:
        """Assign a traced value to a Python place, through the journal."""
        self._before_write(place)
        place.set(value)

    def change(self, container: Any) -> None:
        """Journal a list, dict, set or deque that is about to be changed, unless it is frozen."""
        self.require_changeable(container)
        self.note_contents(container)

    def note_contents(self, container: Any) -> None:
        """Journal a container's items before a change, even if the container is frozen."""
        if self.deferred.is_table(container):
            raise Retry(Request.SEPARATE_ROWS)
        self._before_write(Contents(container, self.birth(container)))

    def require_changeable(self, value: Any) -> None:
        """Refuse a change to a frozen object, which its other names would not see."""
        if id(value) in self.frozen:
            raise TranslationError(
                f"this {type(value).__name__} is changed, but which other names see the change "
                "cannot be told while tracing",
                "store a changed copy in its place, change it by one name only, or use an array",
            )

    def _before_write(self, place: PythonPlace) -> None:
        """Tell the journal, and all else that follows writes, that a place is about to change."""
        if place.born < self.path_start:
            self.journal.note(place)
        self.python_writes += not place.born
        self.summaries.abandon(place.born)
        self.deferred.touch(place)
        self.unwinder.note_write(place)

    def packer(self) -> TracePacker:
        from .results import TracePacker

        return TracePacker(self)

    def check(self, condition: Variable, error: Failure, *details: Variable) -> None:
        """Stage a check, with the handlers and the deferred writes that its failure must run."""
        known = self.evaluator.known(condition)
        if known is not None and known:
            return
        self.unwinder.intercept(condition, error, details)
        # A call that meets our own limit may be made again, and must not have written by then.
        if not self.deferred.pending() or self.unwinder.checks_a_limit(error, details):
            super().check(condition, error, *details)
            return
        # A run that raises keeps the writes made before it.
        failing = Block()
        with self.builder.inside(failing):
            self._flush()
            super().check(self.builder.constant(np.False_), error, *details)
        self.builder.append(structure.cond, [condition], [], [Block(), failing])

    def host(
        self, function: HostFunction, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        """Stage a host op, after the deferred writes, which its Python may look at."""
        self.host_ops += 1
        if self.deferred.pending():
            self._flush()
            self.deferred.note_flush()
        self.unwinder.host(super().host, function, inputs, outputs)

    def _flush(self) -> None:
        """Stage a host op that applies the deferred writes to the caller's objects."""
        packer = self.packer()
        replay = packer.pending_writes()
        run = functools.partial(_replay_now, replay)
        self.captures.is_fetched_from = True
        super().host(HostFunction(WRITE_OBJECTS, run), packer.variables, [])


def _replay_now(replay: Callable[[Sequence[Any], Sequence[Any]], None], *values: Any) -> tuple[()]:
    replay(calls_in_progress.current().objects, values)
    return ()


def current_trace() -> Trace:
    context = current_context()
    assert isinstance(context, Trace)
    return context
