"""Outlining: makes one function of a long run of ops that a block repeats, such as a layer.

The function is then lowered and compiled once. Tracing has inlined every call, so this finds the
repeats whatever their Python arguments were. A run stays inline unless the arrays that would have
to be stored for its sake are small beside those that it reads in any case.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tostatic.kernels.index import Symbol
from tostatic.runtime.ir.lifting import with_sizes
from tostatic.runtime.ir.program import Block, Operation, Program, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import Elementwise

from .boundaries import Boundaries, Stored, overwritten_by
from .dead_code import remove_dead_code
from .fragments import Fragment

_SHORTEST = 12
"""The fewest ops of a run, apart from those nested in them."""
_FEWEST_SAVED = 150
"""The fewest ops that a function must take out of the Program."""
_MOST_DISTANCES = 8
"""The most later occurrences of a run's first ops that are tried as the start of its repeat."""
_WORK_PER_COPY = 8
"""The fewest items that a function must read for each one that it copies."""
_FEW_ITEMS = 1 << 10
"""The most items that a function outside loops may copy for free, beside a call from Python."""
_LEAST_WORK_IN_LOOP = 1 << 12
_LEAST_WORK_IN_COUNTED_LOOP = 1 << 18
"""The least work of a function in a counted loop.

With less, the loop may become one parallel kernel, which a call would prevent.
"""
_SETUP = (structure.constant, structure.index, structure.view, structure.bounded, structure.check)


class _Repeat(NamedTuple):
    """A run of `length` ops that appears to occur at each of `starts`."""

    starts: list[int]
    length: int


def outline_repeats(
    program: Program, find_stored: Callable[[Program], Stored], is_function: bool = False
) -> bool:
    """Replaces the repeated runs of ops by calls, and returns whether there were any.

    `is_function` says that the Program may be called many times, so it counts as a loop's body.
    """
    block = program.global_block()
    if _is_short(block):
        return False
    overwritten = {x for op in block.walk() for x in overwritten_by(op)}
    least_work = _LEAST_WORK_IN_LOOP if is_function else 0
    changed = _visit(block, overwritten, find_stored(program), least_work)
    if changed:
        remove_dead_code(program)
    return changed


def _is_short(block: Block) -> bool:
    return sum(1 for _ in block.walk()) <= _FEWEST_SAVED


def _visit(block: Block, overwritten: set[Variable], stored: Stored, least_work: int) -> bool:
    if _is_short(block):
        return False
    _separate_empties(block, overwritten)
    changed = _Outliner(block, overwritten, stored, least_work).run()
    for op in block.ops:
        least = least_work
        if op.primitive is structure.while_loop:
            is_counted = op.attributes["count"] is not None
            least = max(least, _LEAST_WORK_IN_COUNTED_LOOP if is_counted else _LEAST_WORK_IN_LOOP)
        for nested in op.blocks:
            changed |= _visit(nested, overwritten, stored, least)
    return changed


def _separate_empties(block: Block, overwritten: set[Variable]) -> None:
    """Give each write to an `empty` array its own, so that a function can fill it in place."""
    added: dict[Operation, list[Operation]] = {
        op: [] for op in block.ops if op.primitive is structure.empty
    }
    for op in block.ops:
        if op.primitive.updates and (empty := op.inputs[0].producer) and empty in added:
            own = op.inputs[0] = Variable(op.inputs[0].name, op.inputs[0].type)
            own.producer = replace(empty, outputs=[own])
            added[empty].append(own.producer)
            overwritten.add(own)
    block.ops = [each for op in block.ops for each in (op, *added.get(op, ()))]


def _with_setup_first(ops: list[Operation], overwritten: set[Variable]) -> list[Operation]:
    """The ops, with those that read no data moved up as far as the last effect, branch or loop.

    Those are sizes, their checks, and masks. All the layers share them, so they appear only in the
    first layer, which would then differ from the others.
    """
    ordered: list[Operation] = []
    passed: list[Operation] = []
    late: set[Variable] = set()
    without_data: set[Variable] = set()
    for op in ops:
        is_simple = isinstance(op.primitive, Elementwise) or op.primitive in _SETUP
        if (
            is_simple
            and all(x in without_data or not x.shape for x in op.inputs)
            and overwritten.isdisjoint(op.outputs)
            and late.isdisjoint(op.uses())
        ):
            ordered.append(op)
            without_data.update(op.outputs)
        elif op.blocks or op.has_effect:
            ordered += [*passed, op]
            passed, late = [], set()
        else:
            passed.append(op)
            late.update(op.outputs)
    return ordered + passed


class _Outliner:
    """Replaces the repeated runs of one block by calls."""

    def __init__(
        self, block: Block, overwritten: set[Variable], stored: Stored, least_work: int
    ) -> None:
        self.block, self.least_work = block, least_work
        # A shared constant is defined in the first run only, so constants are left out of all.
        ordered = _with_setup_first(block.ops, overwritten)
        self.ops = [op for op in ordered if op.primitive is not structure.constant]
        numbers: dict[Hashable, int] = {}
        self.signatures = [numbers.setdefault(_signature(op), len(numbers)) for op in self.ops]
        self.weights = [0, *itertools.accumulate(len([*Block(ops=[x]).walk()]) for x in self.ops)]
        self.boundaries = Boundaries(self.ops, block.results, overwritten, stored)
        self.places: dict[Hashable, list[int]] = defaultdict(list)
        for position in range(len(self.ops) - _SHORTEST + 1):
            self.places[self._run_at(position, _SHORTEST)].append(position)
        self.crossing = self.boundaries.crossing()
        self.calls: dict[int, list[Operation]] = {}
        """By the start of each run, its call and then its deferred ops."""
        self.taken: set[int] = set()
        self.symbols: list[Symbol] = []

    def _run_at(self, start: int, length: int) -> tuple[int, ...]:
        return tuple(self.signatures[start : start + length])

    def run(self) -> bool:
        position = 0
        while position < len(self.ops):
            repeats = [] if position in self.taken else [*self._repeats_from(position)]
            repeats.sort(key=self._saved, reverse=True)
            worthwhile = [x for x in repeats[:2] if self._saved(x) >= _FEWEST_SAVED]
            any(map(self._outline, worthwhile))
            # A run that has failed would fail again from each of its ops.
            for starts, length in worthwhile[:1]:
                for offset in range(length):
                    self.places.pop(self._run_at(starts[0] + offset, _SHORTEST), None)
            position += 1
        if self.calls:
            constants = [op for op in self.block.ops if op.primitive is structure.constant]
            kept = (
                self.calls.get(k, ()) if k in self.taken else [op] for k, op in enumerate(self.ops)
            )
            self.block.ops = [*constants, *itertools.chain.from_iterable(kept)]
        return bool(self.calls)

    def _saved(self, repeat: _Repeat) -> int:
        """The number of ops that one function for all the occurrences would remove."""
        first = repeat.starts[0]
        return (self.weights[first + repeat.length] - self.weights[first]) * (
            len(repeat.starts) - 1
        )

    def _repeats_from(self, first: int) -> Iterator[_Repeat]:
        """The runs that start near `first` and occur again, cut where the fewest items cross."""
        places = self.places.get(self._run_at(first, _SHORTEST), ())
        later = (place for place in places if place >= first + _SHORTEST)
        for second in itertools.islice(later, _MOST_DISTANCES):
            distance, matched = second - first, _SHORTEST
            while self._run_at(second + matched, 1) == self._run_at(first + matched, 1):
                matched += 1
            if matched >= distance:  # back to back, so that any rotation of the run repeats too
                for slack in {matched % distance, min(distance, matched - distance)}:
                    yield self._occurrences(self._cut(first, first + slack), distance)
            else:
                start = self._cut(first, first + matched // 4)
                end = self._cut(first + matched, first + matched - matched // 4)
                yield self._occurrences(start, end - start)

    def _cut(self, best: int, worst: int) -> int:
        """The position between these two that the fewest items cross. A tie goes towards `best`."""
        step = 1 if worst >= best else -1
        return min(range(best, worst + step, step), key=self.crossing.__getitem__)

    def _occurrences(self, first: int, length: int) -> _Repeat:
        run, starts = self._run_at(first, length), [first]
        for place in self.places.get(run[:_SHORTEST], ()):
            if place >= starts[-1] + length and self._run_at(place, length) == run:
                starts.append(place)
        return _Repeat(starts, length)

    def _outline(self, repeat: _Repeat) -> bool:
        """Makes a function of each group of occurrences that compute the same, where that pays."""
        groups: dict[Hashable, dict[int, Fragment]] = defaultdict(dict)
        for start in repeat.starts:
            end = start + repeat.length
            fragment = Fragment(self.ops[start:end], self.boundaries)
            if (
                self.taken.isdisjoint(range(start, end))
                and fragment.work() >= self.least_work
                and fragment.writes_in_place(self._used_later(fragment, end))
            ):
                groups[fragment.key(self.symbols)][start] = fragment
        return any([self._replace(group, repeat.length) for group in groups.values()])

    def _used_later(self, fragment: Fragment, end: int) -> set[Variable]:
        last_use = self.boundaries.last_use
        return with_sizes(x for x in fragment.defined if last_use.get(x, -1) >= end)

    def _replace(self, group: dict[int, Fragment], length: int) -> bool:
        """Replace equal fragments by calls of one function, if that pays."""
        if self._saved(_Repeat([*group], length)) < _FEWEST_SAVED:
            return False
        first = [*group.values()][len(group) // 2]  # the runs at the ends may be less typical
        versions = {x for line in first.versions.values() for x in line}
        needed: set[int] = set()
        for start, fragment in group.items():
            later = self._used_later(fragment, start + length)
            needed.update(k for k, x in enumerate(fragment.defined) if x in later)
        deferred = {k for k in needed if first.defined[k].producer in self.boundaries.deferred}
        returned = [k for k in sorted(needed - deferred) if first.defined[k] not in versions]
        results = [first.defined[k] for k in returned]
        allowed = max(first.work() // _WORK_PER_COPY, 0 if self.least_work else _FEW_ITEMS)
        if first.traffic(results) > allowed:
            return False
        lines = [op.location for op in first.own if op.location]
        names = Counter(line.function for line in lines)
        location = max(lines, key=lambda line: names[line.function], default=None)
        function = first.as_function(location.function if location else "repeated", results)
        for start, fragment in group.items():
            outputs = [fragment.versions[x][-1] for x in fragment.inputs[: function.written]]
            outputs += [fragment.defined[k] for k in returned]
            call = Operation(structure.call, fragment.inputs, outputs, {"callee": function})
            call.location = location
            for output in outputs:
                output.producer = call
            repeated = (fragment.defined[k].producer for k in sorted(deferred))
            self.calls[start] = [call, *filter(None, repeated)]
            self.taken.update(range(start, start + length))
        return True


def _signature(op: Operation) -> Hashable:
    """A cheap summary, which is equal for ops that may be the same step of two runs."""
    sizes = (size if isinstance(size, int) else None for x in op.outputs for size in x.shape)
    return op.primitive, op.location, *sizes
