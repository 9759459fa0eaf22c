"""The state of a loop that is rolled although it takes items from a Python list by its counter."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tostatic.kernels.index import Index
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import Block
from tostatic.runtime.staging.partial_evaluation import NeedsValueError
from tostatic.runtime.staging.storage import Storage

from .loops import Roll
from .strategy import Request, Retry
from .trace import LimitError

_OWN_REQUESTS = (Request.ATTRIBUTE_COLUMNS, Request.WHOLE_DICT, Request.SEPARATE_ROWS)
_FEWEST_UNROLLED_OPS = 100
"""The size of the smallest unrolled loop that is worth rolling.

A smaller one compiles quickly as it is, and fuses across its iterations.
"""
_OPS_PER_ITEM_COST = 3
"""The fewest ops that all items must share, for each branch or packing op that one needs."""


class _TooSmall(TranslationError):
    """Rolling the loop would save too little code."""


class PickingLoop:
    """A `for` loop being rolled, with the ops before it that pack its items into arrays."""

    def __init__(self, roll: Roll, site: Hashable) -> None:
        self.roll, self._trace, self._site = roll, roll.trace, site
        self.has_picked = False
        self.stacked: set[Storage] = set()
        """The arrays of which the loop reads copies, and which it must therefore not write."""
        self._depth = len(roll.trace.loops)
        self._prologue = Block()
        self._packed: dict[tuple[int, ...], tuple[Sequence[Any], Any]] = {}
        self._switches: dict[Any, int] = {}

    def run(self) -> bool:
        """Roll the loop, and put the packing ops in front of it.

        False means that it picked an item, and then failed or did not pay. The trace is then as it
        was. An error of a loop that picked nothing, or that an outer loop must mend, is raised.
        """
        trace, block = self._trace, self._trace.builder.block
        start, step = len(block.ops), self.roll.step
        self.roll.step = lambda counter: self._step(step, counter)
        trace.picking_loops.append(self)
        try:
            self.roll.run()
        except TranslationError as error:
            is_outer = isinstance(error, NeedsValueError) and not self.roll.is_to_blame(error)
            if not self.has_picked or is_outer or isinstance(error, LimitError):
                raise
            if not isinstance(error, _TooSmall):
                trace.unpickable.add(self._site)
            return False
        finally:
            trace.picking_loops.pop()
            block.ops[start:start] = self._prologue.ops
        return True

    def _step(self, step: Callable[[Index], Any], counter: Index) -> Any:
        """Trace one iteration, and refuse if the loop is better unrolled."""
        try:
            going = step(counter)
        except Retry as signal:
            # Unrolling is likely to do without that fallback, which would slow the whole Program.
            if not self.has_picked or signal.request in _OWN_REQUESTS:
                raise
            raise TranslationError("this loop needs a fallback", "unroll it") from None
        if self.has_written_stacked():
            raise TranslationError("this loop writes an array that it picks", "unroll it")
        if self.has_picked and not self._pays():
            raise _TooSmall("this loop is too small to roll", "unroll it")
        return going

    def is_older(self, time: int) -> bool:
        """Whether a logical time is before the start of the loop."""
        return time < self.roll.merger.start

    def packed(self, parts: Sequence[Any], pack: Callable[[], Any]) -> Any:
        """The result of `pack()`, staged once before the loop. `parts` must predate the loop."""
        trace, key = self._trace, tuple(map(id, parts))
        if key not in self._packed:
            loops, trace.loops = trace.loops, trace.loops[: self._depth]
            try:
                with trace.builder.isolated(), trace.builder.inside(self._prologue):
                    self._packed[key] = (parts, pack())
            finally:
                trace.loops = loops
        return self._packed[key][1]

    def note_switch(self, ops: int) -> None:
        """Note that the body has branched on the item, with this many ops in all."""
        self._switches[self._trace.builder.block.ops[-1]] = ops

    def has_written_stacked(self) -> bool:
        return any(x.clobbered.by or not self.is_older(x.get()[1]) for x in self.stacked)

    def _pays(self) -> bool:
        """Whether the body that has just been traced makes much less code than unrolling would."""
        ops = [*self._trace.builder.block.walk()]
        switches = [self._switches[op] for op in ops if op in self._switches]
        shared, count = len(ops) - sum(switches), self.roll.count
        assert isinstance(count, int)
        per_item = len(switches) + len(self._prologue.ops) / count
        return (
            shared * count * self._trace.unrolled_copies >= _FEWEST_UNROLLED_OPS
            and shared >= _OPS_PER_ITEM_COST * per_item
        )
