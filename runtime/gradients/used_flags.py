"""Tracks whether a value has a cotangent at all, which a branch or a loop may decide.

The eager tape never visits a value that the result was not computed from. So an absent cotangent
differs from one of zeros: it is not multiplied by a NaN, and it leaves a leaf's `grad` None.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tostatic.kernels.index import Index, at_least
from tostatic.runtime.ir.producers import constant_value
from tostatic.runtime.ir.program import BOOL, Operation, Type, Variable
from tostatic.runtime.ops import elementwise, structure

from .activity import edges
from .emitter import Emitter, Term

Presence = frozenset[Variable] | None
"""Run-time flags that say whether a value has a cotangent: it has if any flag is true.

None means that it has one on every path.
"""
ABSENT: Presence = frozenset()


def either(*presences: Presence) -> Presence:
    """The presence of a sum of cotangents, which is present if any of them is."""
    flags: set[Variable] = set()
    for presence in presences:
        if presence is None:
            return None
        flags |= presence
    negations = (x.producer for x in flags if x.producer and x.producer.type == "logical_not")
    return None if any(op.inputs[0] in flags for op in negations) else frozenset(flags)


def as_flag(emit: Emitter, presence: Presence) -> Variable:
    """One bool that is true if the cotangent is present."""
    if not presence:
        return emit.constant(presence is None, BOOL)
    ordered = sorted(presence, key=lambda flag: flag.order)
    return functools.reduce(functools.partial(emit, elementwise.logical_or), ordered)


class CarriedFlags:
    """The bools in which a reverse loop carries the presence of cotangents.

    `count` is its number of iterations, or None if that is known not to be zero.
    """

    def __init__(self, outside: Emitter, inside: Emitter, count: Index | None) -> None:
        self._outside, self._inside, self._count = outside, inside, count
        self._accumulated: dict[Presence, Presence] = {ABSENT: ABSENT}
        self.initial: list[Variable] = []
        self.parameters: list[Variable] = []
        self.results: list[Variable] = []
        self.outputs: list[Variable] = []

    @functools.cached_property
    def _runs(self) -> Presence:
        if self._count is None:
            return None
        return frozenset([(Term(self._outside, self._outside.index(self._count)) > 0).variable])

    def declare(self) -> Variable:
        return self._outside.builder.variable(Type(BOOL), "present")

    def carry(self, parameter: Variable, entering: Presence, leaving: Presence) -> Presence:
        """Carries a flag that starts as `entering`, and returns the presence after the loop."""
        self.initial.append(as_flag(self._outside, entering))
        self.parameters.append(parameter)
        self.results.append(as_flag(self._inside, leaving))
        self.outputs.append(self.declare())
        return either(entering, self._runs) if leaving is None else frozenset(self.outputs[-1:])

    def accumulate(self, entering: Presence, added: Presence) -> Presence:
        """Like `carry`, for a value from outside the loop, to which each iteration may add."""
        if entering is None or added is None:
            return either(entering, self._runs)
        if added not in self._accumulated:
            parameter = self.declare()
            self._accumulated[added] = self.carry(parameter, ABSENT, added | {parameter})
        return either(entering, self._accumulated[added])


def always_runs(loop: Operation) -> bool:
    """Whether a loop provably makes at least one iteration."""
    count = loop.attributes["count"]
    return bool(constant_value(loop.inputs[0])) and (count is None or at_least(count, 1))


def always_present(
    loop: Operation, outputs: Collection[Variable], lists: Collection[Variable]
) -> tuple[set[Variable], set[Variable]]:
    """Finds the Variables with a cotangent in every iteration, given that `outputs` have one.

    Returns the loop's parameters that need no carried flag, and all Variables that each iteration
    reaches.
    """
    (body,) = loop.blocks
    slots = zip(body.parameters[1:], body.results[1:], loop.outputs, strict=True)
    invariant = {parameter: result for parameter, result, output in slots if output in outputs}
    while True:
        reached = _reached(body.ops, invariant.values(), lists)
        if reached.issuperset(invariant):
            return set(invariant), reached
        invariant = {
            parameter: invariant[parameter] for parameter in invariant if parameter in reached
        }


def _reached(
    ops: Sequence[Operation], results: Iterable[Variable], lists: Collection[Variable]
) -> set[Variable]:
    """The Variables that a cotangent of `results` reaches on every path."""
    reached = set(results)
    for op in reversed(ops):
        if reached.isdisjoint(op.outputs):
            continue
        if op.is_branch:
            kept = [k for k, output in enumerate(op.outputs) if output in reached]
            first, second = (
                _reached(block.ops, [block.results[k] for k in kept], lists) for block in op.blocks
            )
            reached |= first & second
        elif op.primitive is structure.while_loop:
            invariant, inside = always_present(op, reached, lists)
            if always_runs(op):
                invariant = inside
                reached |= inside
            entries = zip(op.inputs[1:], op.blocks[0].parameters[1:], strict=True)
            reached.update(entry for entry, parameter in entries if parameter in invariant)
        else:
            reached.update(
                cause
                for cause, effect in edges([op])
                if effect in reached and (effect not in lists or cause in lists)
            )
    return reached


def always_used(
    ops: Sequence[Operation],
    results: Iterable[Variable],
    sources: Collection[Variable],
    lists: Collection[Variable],
) -> set[Variable]:
    """The sources that one of `results` depends on in every run, by whichever path."""
    bits = {source: 1 << position for position, source in enumerate(sources)}
    used = defaultdict(int, bits)
    _find_used(ops, used, bits, lists)
    total = functools.reduce(operator.or_, (used[result] for result in results), 0)
    return {source for source, bit in bits.items() if total & bit}


def _find_used(
    ops: Sequence[Operation],
    used: dict[Variable, int],
    sources: Collection[Variable],
    lists: Collection[Variable],
) -> None:
    """Gives each Variable a bit for each source that it depends on in every run."""

    def passed(cause: Variable, effect: Variable) -> int:
        """The bits that `cause` passes on. An empty list has no item that could lack a source."""
        return -1 if effect in lists and cause.shape[:1] == (0,) else used[cause]

    for op in ops:
        found: dict[Variable, int] = defaultdict(int)
        if op.is_branch:
            for block in op.blocks:
                _find_used(block.ops, used, sources, lists)
            ends = zip(op.outputs, op.blocks[0].results, op.blocks[1].results, strict=True)
            found = {output: used[first] & used[second] for output, first, second in ends}
        elif op.primitive is structure.while_loop:
            (body,) = op.blocks
            carried, following = body.parameters[1:], body.results[1:]
            invariant, before = [*map(passed, op.inputs[1:], carried)], None
            while invariant != before:
                used.update(zip(carried, invariant, strict=True))
                _find_used(body.ops, used, sources, lists)
                before, invariant = (
                    invariant,
                    [x & used[y] for x, y in zip(invariant, following, strict=True)],
                )
            last = following if always_runs(op) else carried
            found = {output: used[x] for output, x in zip(op.outputs, last, strict=True)}
        else:
            for cause, effect in edges([op]):
                if effect not in lists:
                    found[effect] |= used[cause]
                elif cause.dtype.kind == "f":
                    # Any one item of a list may be the only one that is read.
                    found[effect] = found.get(effect, -1) & passed(cause, effect)
        used.update({x: bits for x, bits in found.items() if x not in sources})
