"""Stream compaction: costly work under a mask is done only on the items that the mask chooses.

    for i:                                      for block:
        y[i] = f(x[i]) if mask(x[i]) else 0         for i: inputs[i] = x[i] if mask(x[i]) else 1
                                          ->        if few are chosen: move those to the front
                                                    for the front, or all: results[i] = f(inputs[i])
                                                    if few are chosen: move the results back
                                                    for i: y[i] = results[i] if mask(x[i]) else 0

The 1 keeps an item that is not chosen off slow paths, such as those of huge or subnormal numbers.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.analysis import access_of, free_locals, needed_for, read_by
from tostatic.kernels.builder import (
    BOOL,
    INT64,
    Body,
    arithmetic,
    compute,
    let,
    load,
    loop,
    new_axis,
)
from tostatic.kernels.cost import CPU, work_of_one_item
from tostatic.kernels.index import Index, at_least, minimum
from tostatic.kernels.transforms import bind

from .demand import Predicate, predicates_of
from .folding import select
from .lane_arrays import LaneArray, lane_bytes
from .reductions import over_blocks, split_last_axis

_LEAST_WORK = 56
"""The least masked work for one item that is worth two more passes over a block.

It is set for the worst case, in which the mask chooses every item.
"""
_SCALAR_MOVE, _SEARCH = 16, 8
"""The work of moving one value by itself, and of finding the chosen items, for each item."""
_SHORTEST_LOOP = 128
_BLOCKS = (1024, 512, 256)
"""The numbers of items in a block, of which the largest that fits the first-level cache is used."""
_MOST_MASKS = 3
_WORD = 64
"""The items whose mask bits fill one word."""
_UINT64 = np.dtype(np.uint64)
_OR = arithmetic("bitwise_or", _UINT64)


def compact_masked_work(row: ir.Loop, masks: int = _MOST_MASKS) -> Body:
    """Splits an innermost loop around its costliest masked work, and then around the next."""
    if not masks or at_least(_SHORTEST_LOOP - 1, row.axes[-1].extent) or not _can_be_split(row):
        return [row]
    split = _Split.of(row)
    if split is None:
        return [row]
    room = CPU.first_level_cache_bytes // 2 // split.item_bytes
    if (size := next((x for x in _BLOCKS if x <= room), None)) is None:
        return [row]
    outer, _, block = split_last_axis(row, size)
    split = _Split.of(block)
    assert split is not None
    writer = _Writer(block, split, size)
    body = [*writer.masked_work(), *compact_masked_work(writer.rest(), masks - 1)]
    return over_blocks(row, ir.Loop(outer, body, private=writer.private), block)


def _can_be_split(row: ir.Loop) -> bool:
    """Whether the loop's loads may all run before its stores."""
    stored = set()
    for statement in ir.walk(row.body):
        match statement:
            case ir.Store(buffer):
                stored.add(buffer)
            case ir.Let(_, ir.Load(buffer)) if buffer in stored:
                return False
            case ir.Assign():
                return False
    return not any(reduction.position for reduction in row.reductions)


def _work(row: ir.Loop, lets: Iterable[ir.Let]) -> int:
    return work_of_one_item(ir.Loop(row.axes, list(lets)))


class _Split:
    """The division of a loop around its `masked` statements, which matter only under `predicate`.

    They read `inputs` and define `outputs`. The statements in `ahead` compute the inputs and the
    mask.
    """

    def __init__(self, row: ir.Loop, predicate: Predicate, candidates: Sequence[ir.Let]) -> None:
        self.predicate = predicate
        self.lets = [x for x in row.body if isinstance(x, ir.Let)]
        self.masked: list[ir.Let] = []
        varying, inside, after = {row.axes[-1].counter}, set[ir.Local](), set[ir.Local]()
        for each in self.lets:
            sources = read_by(each)
            if not varying.isdisjoint(sources):
                varying.add(each.target)
            if each in candidates and each.target in varying and after.isdisjoint(sources):
                self.masked.append(each)
                inside.add(each.target)
            elif not (inside.isdisjoint(sources) and after.isdisjoint(sources)):
                after.add(each.target)
        self.is_valid = predicate.mask not in inside | after
        self.work = _work(row, self.masked)
        self.inputs = [x for x in free_locals(self.masked) if x in varying]
        rest = replace(row, body=[x for x in row.body if x not in self.masked])
        self.outputs = [x for x in free_locals([rest]) if x in inside]
        self.ahead = needed_for(self.lets, [predicate.mask, *self.inputs])
        costly = [
            x for x in self.lets if x in self.ahead and not access_of(x) and _work(row, [x]) > 4
        ]
        self.kept = [x.target for x in costly if x.target in varying]
        """The locals of `ahead` that cost too much to compute again after the masked work."""
        passed = [*self.inputs, *self.outputs, *self.kept]
        self.lane_bytes = lane_bytes(x.dtype for x in passed)
        self.item_bytes = sum(max(x.dtype.itemsize, self.lane_bytes) for x in passed)

    @staticmethod
    def of(row: ir.Loop) -> _Split | None:
        """The split with the most masked work, if that is enough."""
        if work_of_one_item(row) < _LEAST_WORK:
            return None
        predicates, groups = predicates_of(row), collections.defaultdict(list)
        for each in row.body:
            if isinstance(each, ir.Let) and isinstance(each.value, ir.Apply | ir.Local):
                for predicate in predicates.get(each.target, ()):
                    groups[predicate].append(each)
        costly = (pair for pair in groups.items() if _work(row, pair[1]) >= _LEAST_WORK)
        splits = (_Split(row, predicate, lets) for predicate, lets in costly)
        worthy = (x for x in splits if x.is_valid and x.outputs and x.work >= _LEAST_WORK)
        return max(worthy, key=lambda split: split.work, default=None)


class _Writer:
    """Writes the phases of one block."""

    def __init__(self, block: ir.Loop, split: _Split, size: int) -> None:
        self.block, self.split = block, split
        self.length = block.axes[0].extent
        self.lanes = CPU.vector_bytes // 4
        self.inputs, self.outputs, self.kept = (
            {x: LaneArray(x.dtype, size + self.lanes, split.lane_bytes) for x in group}
            for group in (split.inputs, split.outputs, split.kept)
        )
        self.words = ir.Buffer("chosen", _UINT64, "private", (size // _WORD,))
        self.bits = ir.Buffer("bits", _UINT64, "private", (_WORD,))
        """The powers of two, since gcc does not vectorise a shift of 1 by the counter."""
        self.places = ir.Buffer("places", np.dtype(np.int16), "private", (size,))
        arrays = [*self.inputs.values(), *self.outputs.values(), *self.kept.values()]
        self.private = [self.words, self.bits, self.places, *_parts(arrays)]

    def masked_work(self) -> Body:
        """The statements that store the inputs, compact them, do the work and move it back."""
        body: Body = [loop(_WORD, self._set_bit, ordered=True)]
        words = (self.length + _WORD - 1) // _WORD
        chosen = let(body, ir.Constant.of(0, INT64), mutable=True)
        body.append(loop(words, lambda into, word: self._choose(into, word, chosen), ordered=True))
        body.append(loop(self.lanes, self._pad))
        length, work = let(body, ir.IndexValue(self.length)), self.split.work
        moves = _SCALAR_MOVE * (2 + len(_parts([*self.inputs.values(), *self.outputs.values()])))
        test = f"{{0}} * {work + moves} < {{1}} * {work - _SEARCH}"
        are_few = compute(test, BOOL, chosen, length, into=body)
        count = compute("{0} ? {1} : {2}", INT64, are_few, chosen, length, into=body)
        count.lower = 0

        gathering: Body = []
        front = let(gathering, ir.Constant.of(0, INT64), mutable=True)
        gathering.append(loop(words, lambda into, x: self._gather(into, x, front), ordered=True))
        scattering = loop(count, lambda into, x: self._scatter(into, count - 1 - x), ordered=True)
        # With whole vectors, the C compiler makes no second copy of the costly code for the rest.
        vectors = new_axis((count + self.lanes - 1) // self.lanes * self.lanes)
        work_on_lanes = self._work_on(vectors)
        return [*body, ir.If(are_few, gathering), work_on_lanes, ir.If(are_few, [scattering])]

    def _set_bit(self, into: Body, place: ir.Local) -> None:
        into.append(ir.Store(self.bits, place, compute("1ULL << {0}", _UINT64, place, into=into)))

    def _choose(self, into: Body, word: ir.Local, chosen: ir.Local) -> None:
        """Stores the inputs of one word's items, and a bit for each that the mask chooses."""
        predicate, counter = self.split.predicate, self.block.axes[0].counter
        body = [*self.split.ahead]
        bits = new_axis(minimum(_WORD, self.length - word * _WORD))
        is_chosen = compute("{0}" if predicate.truth else "!{0}", BOOL, predicate.mask, into=body)
        for local, array in self.inputs.items():
            harmless = select(is_chosen, local, ir.Constant.of(1, local.dtype))
            array.store(body, counter, let(body, harmless))
        for local, array in self.kept.items():
            array.store(body, counter, local)
        bit = compute(
            "{0} ? {1} : 0", _UINT64, is_chosen, load(body, self.bits, bits.counter), into=body
        )
        found = ir.Reduction(ir.Local("bits", _UINT64), _OR, ir.Constant.of(0, _UINT64), bit)
        into.append(bind(ir.Loop([bits], body, [found]), {counter: word * _WORD + bits.counter}))
        into.append(ir.Store(self.words, word, found.target))
        total = compute("{0} + __builtin_popcountll({1})", INT64, chosen, found.target, into=into)
        into.append(ir.Assign(chosen, total))

    def _pad(self, into: Body, lane: ir.Local) -> None:
        for part in _parts(self.inputs.values()):
            into.append(ir.Store(part, self.length + lane, ir.Constant.of(1, part.dtype)))

    def _gather(self, into: Body, word: ir.Local, front: ir.Local) -> None:
        """Moves the chosen inputs of one word to `front`, and notes their places."""
        bits = let(into, load(into, self.words, word), mutable=True)
        count = compute("__builtin_popcountll({0})", INT64, bits, into=into)

        def move(body: Body, _: ir.Local) -> None:
            place = word * _WORD + compute("__builtin_ctzll({0})", INT64, bits, into=body)
            target = let(body, front)
            _move(body, self.inputs.values(), place, target)
            narrow = compute("{0}", self.places.dtype, let(body, ir.IndexValue(place)), into=body)
            body.append(ir.Store(self.places, target, narrow))
            body.append(ir.Assign(front, let(body, ir.IndexValue(target + 1))))
            body.append(ir.Assign(bits, compute("{0} & ({0} - 1)", _UINT64, bits, into=body)))

        into.append(loop(count, move, ordered=True))

    def _scatter(self, into: Body, source: Index) -> None:
        place = compute("{0}", INT64, load(into, self.places, source), into=into)
        _move(into, self.outputs.values(), source, place)

    def _work_on(self, lanes: ir.Axis) -> ir.Loop:
        body: Body = []
        for local, array in self.inputs.items():
            body.append(ir.Let(local, array.load(body, lanes.counter)))
        others = [x for x in self.split.lets if x.target not in self.inputs]
        body += needed_for(others, self.outputs)
        for local, array in self.outputs.items():
            array.store(body, lanes.counter, local)
        return bind(ir.Loop([lanes], body), {})

    def rest(self) -> ir.Loop:
        """The block's loop, with loads in place of what the earlier phases have computed."""
        body, known = Body(), self.outputs | self.kept
        for each in self.block.body:
            if isinstance(each, ir.Let) and each.target in known:
                each = replace(
                    each, value=known[each.target].load(body, self.block.axes[0].counter)
                )
            body.append(each)
        return bind(replace(self.block, body=body), {})


def _parts(arrays: Iterable[LaneArray]) -> list[ir.Buffer]:
    return [part for array in arrays for part in array.parts]


def _move(into: Body, arrays: Iterable[LaneArray], source: Index, target: Index) -> None:
    for part in _parts(arrays):
        into.append(ir.Store(part, target, load(into, part, source)))
