"""Records what one call reads and makes while it is traced, and summarises that."""

from __future__ import annotations

import functools
import itertools
import re
import sys
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from tostatic.kernels.index import Symbol
from tostatic.runtime.base.errors import Location, TranslationError, user_location
from tostatic.runtime.ir.program import Block, Operation, Variable, variables_in
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import Elementwise
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.staging.storage import Link, Storage
from tostatic.translator.tracing.places import Overlay

from .copying import Copier, Recipe, ResultPlanner, snapshot_of
from .descriptions import Describer, Description, Identity, Indescribable, Unread

if TYPE_CHECKING:
    from tostatic.translator.tracing.trace import Trace

_FEWEST_OPS = 4
"""The fewest ops of a call that gets a summary. A smaller one is traced as quickly."""
_GUARD_LOCAL = re.compile(r"\bv\d+\b")


class Read(NamedTuple):
    """One read from outside a call: how another call repeats it, and what that has to find."""

    repeat: Callable[[Describer], Description]
    found: Description


def settings_of(trace: Trace) -> Description:
    """The state of a trace that decides which ops a call makes, apart from what the call reads."""
    tape = trace.tape
    gradients = tape.is_live, bool(tape.sources), len(tape.differentiations)
    flags = tape.has_detached_arrays, mode.recording, trace.formats_early, bool(trace.loops)
    # A bare `raise` raises the exception that is being handled, and any other has it as context.
    return gradients, flags, Identity(sys.exception())


def _side_effects(trace: Trace) -> tuple[Any, ...]:
    """The state of a trace that copying ops would not change. A call that does has no summary."""
    tables = trace.handed_over, trace.logged, trace.evaluator.opaque
    more = trace.tape._conversions, mode.outer, trace.kept_alive, trace.captures.copied
    return settings_of(trace), id(trace.error_state), *map(len, (*tables, *more))


@dataclass(eq=False)
class Summary:
    """The reads, ops, writes and result of one call, in a form that another call can repeat."""

    describer: Describer
    reads: list[Read]
    ops: list[tuple[Operation, bool]]
    """Each op, with whether it is shared with equal ones by value numbering."""
    variables: dict[Variable, int]
    """The position of each Variable from outside among the describer's things."""
    fixed: set[int]
    """The positions at which another call must have the very same Variable."""
    guards: set[str]
    """The guard function's locals that it asked about, on which an enclosing call depends too."""
    writes: dict[int, Variable]
    """The last version of each array that it wrote, by the position of the storage."""
    result: Recipe
    planner: ResultPlanner
    line: Location | None
    """The line of the call, if any op is attributed to it, as the ops of `nn` layers are."""
    names: dict[Variable, str]
    """The names that the call's code gave to Variables, for printed Programs."""

    @functools.cached_property
    def _uses(self) -> set[Variable] | None:
        """The Variables from outside that it uses; None if it reached one that is not described."""
        block = Block(ops=[op for op, _ in self.ops])
        inner = [x for op in block.walk() for x in op.outputs]
        inner += [x for op in block.walk() for each in op.blocks for x in each.parameters]
        parts = [part for x in inner for part in (x.lower, x.upper, x.home) if part is not None]
        parts += [*self.planner.contents, *self.writes.values()]
        # A size of the result that the call computed has facts attached, which a copy would lack.
        uses = block.free_variables() | variables_in(self.planner.sizes)
        uses |= variables_in(parts).difference(inner)
        return uses if uses <= self.variables.keys() else None

    @functools.cached_property
    def _needs_plain_caller(self) -> bool:
        """Whether it may raise or call the host at a point that `Copier` hides from the trace."""
        effects = (structure.check, structure.host)
        return any(
            inner.primitive in effects and (inner is not op or bool(self.writes))
            for op, _ in self.ops
            for inner in Block(ops=[op]).walk()
        )

    def fits(self, describer: Describer) -> bool:
        """Whether this summary serves a call whose arguments have the same description.

        It repeats the recorded reads until one differs. Tracing the call would make each of those
        reads too, since all the earlier ones have agreed.
        """
        trace = describer.trace
        if self._uses is None:
            return False
        if self._needs_plain_caller and (trace.unwinder.handlers or trace.deferred.pending()):
            return False
        try:
            if any(repeat(describer) != found for repeat, found in self.reads):
                return False
        except (Indescribable, TranslationError):  # tracing raises it again, at the right line
            return False
        ours, theirs = self.describer.things, describer.things
        sources = trace.tape.sources
        return all(ours[k] is theirs[k] for k in self.fixed) and not any(
            theirs[k].aliases or theirs[k] in sources for k in self.writes
        )

    def repeat(self, describer: Describer) -> Any:
        """Append the ops for a call that this `fits`, and return the call's result."""
        things, copies = describer.things, dict[Symbol, Any]()
        for variable in sorted(self._uses or (), key=self.variables.__getitem__):
            thing = things[self.variables[variable]]
            copies[variable] = thing.storage.read() if type(thing) is Unread else thing
        describer.trace.summaries.note_guard(" ".join(self.guards))
        copier = Copier(describer.trace, things, copies)
        for op, is_shared in self.ops:
            copier.append(op, is_shared)
        for variable, name in self.names.items():
            if isinstance(copy := copies.get(variable), Variable):
                describer.trace.builder.suggested.setdefault(copy, name)
        for position, version in self.writes.items():
            things[position].write(copies[version])
        return self.result(copier)


class Recording:
    """The notes on one call that is being traced. A method raises `Indescribable` to give up."""

    def __init__(self, describer: Describer, line: Location | None) -> None:
        self.describer, self.trace, self._line = describer, describer.trace, line
        trace, builder = self.trace, self.trace.builder
        self.start = trace.tick()
        self._block, self._first_op = builder.block, len(builder.block.ops)
        self._age, self._mark = builder.appended, trace.journal.mark()
        self._side_effects, self._frozen = _side_effects(trace), len(trace.frozen)
        self._named = len(builder.suggested)
        self._reads: dict[Hashable, Read] = {}
        self._guards: set[str] = set()
        self._reused: dict[Operation, tuple[Operation, Operation | None]] = {}
        """For each older op that the call reused: the op it asked for, and its op before that."""

    def note_read(self, place: Overlay, owner: Any, name: str, appends: bool, value: Any) -> None:
        """Note the read of a global, or of an attribute of one of the caller's objects."""
        if place in self._reads:
            return
        position = self.describer.owners.get(id(owner))

        def repeat(other: Describer) -> Description:
            if position is None:
                return other.describe(place.read(appends))
            own = other.trace.overlays.of_attribute(other.things[position], name)
            return other.describe(own.read(appends))

        self._reads[place] = Read(repeat, self.describer.describe(value))

    def note_call(self, converted: FunctionType) -> None:
        """Note the call of one of the caller's functions, which reads its closure directly."""
        if converted in self._reads:
            return

        def repeat(other: Describer) -> Description:
            other.trace.summaries.note_call(converted)
            return other.describe_closure(converted)

        self._reads[converted] = Read(repeat, self.describer.describe_closure(converted))

    def note_guard(self, expression: str) -> None:
        """Note a question about the caller's real values, to which another call's may differ."""
        self._guards.update(_GUARD_LOCAL.findall(expression))

    def note_reuse(self, earlier: Operation, wanted: Operation) -> None:
        """Note that value numbering gave the call an op, which another call may have to make."""
        builder, own = self.trace.builder, self._block.ops
        if builder.ages[earlier] > self._age or earlier in self._reused:
            return
        if builder.block is not self._block and not _is_harmless(wanted):
            raise Indescribable  # its copy would run before the branch or loop that needs it
        wanted = replace(wanted, location=builder.location or user_location())
        self._reused[earlier] = wanted, own[-1] if len(own) > self._first_op else None

    def summary(self, result: Any) -> Summary:
        """The summary of the call, which has just returned."""
        trace, describer = self.trace, self.describer
        count = len(self._reused) + trace.builder.appended - self._age
        if count < _FEWEST_OPS or trace.builder.block is not self._block:
            raise Indescribable
        if _side_effects(trace) != self._side_effects or any(
            getattr(owner, name) is not value for owner, name, value in describer.states
        ):
            raise Indescribable
        if len(trace.frozen) != self._frozen and trace.frozen.keys() & describer.numbers.keys():
            raise Indescribable  # it may have frozen an object that it was given
        if any(trace.birth(thing) > self.start for thing in describer.things):
            raise Indescribable  # it took an older object for its own, so writes to it went unseen
        planner = ResultPlanner(describer, self.start)
        recipe, writes = planner.plan(result), self._writes()
        ops = [*self._ops()]
        found = ((describer.variable_at(k), k) for k in range(len(describer.things)))
        variables = {variable: k for variable, k in found if variable is not None}
        for op in self._reused:
            # A use of such a value might be of the one that it was given, or of its own.
            if op.primitive is not structure.constant and variables.keys() & op.outputs:
                raise Indescribable
        fixed = {variables[x] for x in self._behind_pinned(variables)}
        reads = [*self._reads.values()]
        for local in describer.guarded.keys() & self._guards:
            if type(describer.things[describer.guarded[local]]) is not Variable:
                raise Indescribable
            fixed.add(describer.guarded[local])
        lines = {op.location for op in Block(ops=[op for op, _ in ops]).walk()}
        guards, line = self._guards, self._line if self._line in lines else None
        suggested = trace.builder.suggested
        names = dict(itertools.islice(reversed(suggested.items()), len(suggested) - self._named))
        return Summary(
            describer, reads, ops, variables, fixed, guards, writes, recipe, planner, line, names
        )

    def _behind_pinned(self, described: Collection[Variable]) -> set[Variable]:
        """The described Variables from which a pinned one is computed.

        Tracing may have used one in the pinned one's place, as it uses `a` for `a[mask]`.
        """
        pinned = self.describer.pinned
        behind = set[Variable]().union(*map(self.trace.evaluator.sources, pinned))
        # Those are the inputs. The search for the others need go no further back than the oldest.
        computed = {x for x in described if x.producer is not None}.difference(pinned)
        pending = [*pinned] if computed else []
        oldest = min((x.order for x in computed), default=())
        while pending:
            variable = pending.pop()
            if variable.producer is not None and variable.order > oldest:
                uses = variable.producer.uses() - behind
                behind |= uses
                pending += uses
        return behind.intersection(described)

    def _writes(self) -> dict[int, Variable]:
        """The last version of each older array that the call wrote, by its storage's position."""
        writes = {}
        for place in self.trace.journal.originals(self._mark):
            if place.born > self.start or type(place) is Link:
                continue
            position = self.describer.numbers.get(id(place))
            if position is None or not isinstance(place, Storage):
                raise Indescribable
            if place.aliases or place in self.trace.tape.sources:
                raise Indescribable
            writes[position] = place.get()[0]
        return writes

    def _ops(self) -> Iterator[tuple[Operation, bool]]:
        """The call's ops, with the older ones that it reused where it asked for them."""
        own = self._block.ops[self._first_op :]
        has_cleanups = bool(self.trace.unwinder.handlers)
        if not all(_is_repeatable(op, has_cleanups) for op in Block(ops=own).walk()):
            raise Indescribable
        following: dict[Operation | None, list[tuple[Operation, bool]]] = {}
        for wanted, last in self._reused.values():
            following.setdefault(last, []).append((wanted, True))
        yield from following.pop(None, ())
        for op in own:
            yield snapshot_of(op), op in self.trace.builder.shared
            yield from following.pop(op, ())
        if following:  # those came after ops that have been dropped since
            raise Indescribable


def _is_harmless(op: Operation) -> bool:
    """Whether an op may run on any operands, and needs no check before it."""
    is_simple = op.primitive in (structure.constant, structure.index, structure.empty)
    return is_simple or isinstance(op.primitive, Elementwise)


def _is_repeatable(op: Operation, has_cleanups: bool) -> bool:
    """Whether an op is the callee's alone, and holds nothing of this one call or of its caller."""
    if op.checkpoints:
        return False
    if op.primitive is structure.host:
        function = op.attributes["function"]
        # The runtime's own callees can know nothing of a trace's objects.
        is_ours = str(getattr(function.callee, "__module__", "")).startswith("tostatic.runtime.")
        return (function.is_pure or is_ours) and not (has_cleanups and function.raises)
    if op.primitive is structure.cond and has_cleanups:
        return not op.has_effect  # or else it may run the caller's clean-ups
    return op.primitive is not structure.call
