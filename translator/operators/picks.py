"""Indexing of a list of like arrays, dicts or objects by a rolled loop's counter: "picking".

An operation that makes no ops, such as reading an attribute, is done to all the items, and the
counter then picks among the results. Arrays are computed with in one of three ways. Evenly spaced
views of one array become a view with a run-time offset. Small arrays are stacked before the loop. A
product with a large one becomes a branch for each item, which copies nothing. Any other use makes
the loop unroll.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from tostatic.kernels.index import Index, product, symbols_in
from tostatic.runtime import functions
from tostatic.runtime.ir.program import AXES, Block
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.staging.partial_evaluation import NeedsValueError
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Rows, Scalar, Staged, from_index
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing.abstract_values import equivalent, of_number
from tostatic.translator.tracing.branches import branch, dispatch
from tostatic.translator.tracing.lazy_variants import LazyVariant
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.paths import undoable
from tostatic.translator.tracing.picking_loops import PickingLoop
from tostatic.translator.tracing.strategy import Hint
from tostatic.translator.tracing.trace import LimitError, Staging, current_trace

from . import lists
from .callee_table import on_each_option
from .ranges import unknowns_in

_FEWEST_ITEMS = 5
_LARGEST_STACKED = 512
"""The most elements of an array that is copied into a stack with the others of its list."""


def are_alike(items: Any) -> bool:
    """Whether a loop over this list or tuple might be rolled by picking its items."""
    trace = current_trace()
    if type(items) not in (list, tuple) or len(items) < _FEWEST_ITEMS:
        return False
    first, strategy = items[0], trace.strategy
    if not strategy.picks or strategy.unroll or strategy.exact or not _has_identity(first):
        return False
    if any(item is not first for item in items):
        # Unrolled code suits a gradient, a GPU and other runtimes better than copies and branches.
        is_differentiated = trace.tape.sources or trace.evaluator.opaque
        if trace.exporting or is_differentiated or trace.inputs.devices.in_use:
            return False
        if isinstance(first, Tensor) or any(type(item) is not type(first) for item in items):
            return False
        if isinstance(first, Array) and any(item.sizes != first.sizes for item in items):
            return False
    trace.hints.add(Hint.PICKED_ITEMS)
    return True


def _has_identity(value: Any) -> bool:
    """Whether a value holds more than numbers, so that it cannot be a row of a table."""
    if type(value) in (list, tuple):
        return any(map(_has_identity, value))
    return isinstance(value, Array | Tensor) or is_plain_object(value)


def loop_of(position: Index) -> PickingLoop | None:
    """The outermost loop on which a position depends, if that loop may pick items."""
    trace, unknowns = current_trace(), unknowns_in(position)
    loop = next((x for x in trace.loops if not unknowns.isdisjoint(x.parameters)), None)
    found = (x for x in trace.picking_loops if loop and x.roll.parameters is loop.parameters)
    return next(found, None)


def unroll(position: Index) -> NoReturn:
    """Raise the error that makes the loops behind `position` unroll."""
    error = NeedsValueError(
        "indexing this list needs a value that is known only when the function runs",
        "use an array in place of the list",
    )
    error.sources = unknowns_in(position)
    raise error


def pick(items: Sequence[Any], position: Index) -> Any:
    """Trace `items[position]`, for a valid position that follows from a loop's counter."""
    loop = loop_of(position) or unroll(position)
    loop.has_picked = True
    first = items[0]
    if all(x is first or (not isinstance(x, Array) and equivalent(first, x)) for x in items):
        return first
    if all(isinstance(item, Scalar) or of_number(item) for item in items):
        return _pick_number(loop, items, position)
    if isinstance(first, Variant | Rows) or any(type(item) is not type(first) for item in items):
        unroll(position)
    if type(first) is tuple and len({*map(len, items)}) == 1:
        return tuple(pick(parts, position) for parts in zip(*items, strict=True))
    if type(first) is MethodType and all(item.__func__ is first.__func__ for item in items):
        return MethodType(first.__func__, pick([item.__self__ for item in items], position))
    if type(first) is functions.BoundMethod and len({item.name for item in items}) == 1:
        return _array_method(pick([item.owner for item in items], position), first.name)
    return Picked(items, position, loop)


def _pick_number(loop: PickingLoop, numbers: Sequence[Any], position: Index) -> Any:
    if all(type(number) is int and abs(number) < 2**31 for number in numbers):
        step = numbers[1] - numbers[0]
        if all(number == numbers[0] + k * step for k, number in enumerate(numbers)):
            return from_index(numbers[0] + position * step)
    if not all(loop.is_older(x.born) for x in numbers if isinstance(x, Scalar)):
        unroll(position)
    packed = loop.packed(numbers, lambda: lists.as_rows(numbers, scalars_only=True))
    return unroll(position) if packed is None else packed.item(from_index(position))


def _array_method(array: Any, name: str) -> Callable[..., Any]:
    from .calls import convert_call

    def call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return convert_call(functions.attribute(owner, name))(*args, **kwargs)

    return lambda *args, **kwargs: on_each_option(call)(array, *args, **kwargs)


class Picked(LazyVariant):
    """`items[position]`, where the items have one type and are not numbers."""

    def __init__(self, items: Sequence[Any], position: Index, loop: PickingLoop) -> None:
        super().__init__()
        self.items, self.position, self.loop = [*items], position, loop

    def give_up(self) -> NoReturn:
        unroll(self.position)

    def as_operand(self) -> Array:
        view = self._as_view()
        return self.give_up() if view is None else view

    def apply(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        picked = [x for x in operands if isinstance(x, Picked)]
        if loop_of(self.position) is not self.loop:
            self.give_up()
        try:
            if all(x.position == self.position and len(x.items) == len(self.items) for x in picked):
                results = self._for_all(function, operands)
                if results is not None:
                    return pick(results, self.position)
            return self._compute(function, operands)
        except (LimitError, NeedsValueError, MemoryError):
            raise
        except Exception:  # noqa: BLE001 - it may hold for some items only, which unrolling shows
            self.give_up()

    def _for_all(self, function: Callable[..., Any], operands: Sequence[Any]) -> list[Any] | None:
        """The result for each item, or None if that would take ops."""
        trace = current_trace()
        mark, nested, trace.builder.probing = trace.journal.mark(), trace.builder.probing, True
        try:
            with undoable(trace) as start:
                results = [
                    dispatch(function, *(x.items[k] if type(x) is Picked else x for x in operands))
                    for k in range(len(self.items))
                ]
        except Staging:
            trace.journal.undo(mark, start)
            return None
        finally:
            trace.builder.probing = nested
        return None if trace.journal.undo(mark, start) else results

    def _compute(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        def run(array: Array) -> Any:
            result = dispatch(function, *(array if x is self else x for x in operands))
            # A Python value may depend on which object the array is.
            if not all(x is None or isinstance(x, Staged) for x in _parts(result)):
                self.give_up()
            return result

        if type(self.items[0]) is not Array:
            self.give_up()
        if (view := self._as_view()) is not None:
            return run(view)
        if (copy := self._as_copy()) is not None:
            result = run(copy)
            arrays = [x for x in _parts(result) if isinstance(x, Array)]
            is_kept = any(
                x.storage is copy.storage or type(x.storage) is not Storage for x in arrays
            )
            return self.give_up() if result is None or is_kept or copy.storage.aliases else result
        builder = current_trace().builder
        start = len(builder.block.ops)
        result = self._switch(run, 0, len(self.items))
        self.loop.note_switch(sum(1 for _ in Block(ops=builder.block.ops[start:]).walk()))
        return result

    def _as_view(self) -> Array | None:
        """The item as a view with a run-time offset, if the items are evenly spaced views."""
        first, second = self.items[:2]
        if type(first) is not Array or any(x.storage is not first.storage for x in self.items):
            return None
        steps = [b - a for a, b in zip(first.window.map, second.window.map, strict=True)]

        def window(position: Index) -> Any:
            moved = (a + position * step for a, step in zip(first.window.map, steps, strict=True))
            return replace(first.window, map=tuple(moved))

        if not {*AXES}.isdisjoint(symbols_in(steps)) or any(
            (item.window, item.writeable) != (window(k), first.writeable)
            for k, item in enumerate(self.items)
        ):
            return None
        return Array(first.storage, window(self.position), first.writeable)

    def _as_copy(self) -> Array | None:
        """The item as a copy out of a stack of them all, if they are small."""
        first, storages = self.items[0], [item.storage for item in self.items]
        size = product(first.storage.type.shape)
        layouts = {(x.storage.type, x.storage.strides, x.window) for x in self.items}
        if not isinstance(size, int) or size > _LARGEST_STACKED or len(layouts) > 1:
            return None
        if any(type(x) is not Storage for x in storages):
            return None
        self.loop.stacked.update(storages)
        if self.loop.has_written_stacked():
            self.give_up()
        stack = self.loop.packed(
            storages,
            lambda: functions.call(np.stack, ([Array.new(x.read()) for x in storages],), {}),
        )
        row = stack[from_index(self.position), ...].read()
        return Array(Storage(row, first.storage.strides), first.window, writeable=False)

    def _switch(self, run: Callable[[Array], Any], low: int, high: int) -> Any:
        """Stage `run(item)` as a branch for each of the items from `low` to `high`."""
        trace, middle = current_trace(), (low + high) // 2
        if middle > low:
            index = trace.builder.index
            is_lower = trace.emit(elementwise.less, index(self.position), index(middle))
            return branch(
                is_lower,
                lambda: self._switch(run, low, middle),
                lambda: self._switch(run, middle, high),
            )
        mark = trace.journal.mark()
        result = run(self.items[low])
        # Anything but a product would fuse with its neighbours, if it were not in a branch.
        is_product = any(op.primitive is structure.matmul for op in trace.builder.block.ops)
        if not is_product or any(x.born < trace.path_start for x in trace.journal.originals(mark)):
            self.give_up()
        return result


def _parts(result: Any) -> tuple[Any, ...]:
    return result if type(result) is tuple else (result,)
