"""Carries an array that a loop shortens or extends at its ends as a buffer and an offset.

`x = x[1:]` and `queue.popleft()` then only change the offset. `append`, `appendleft` and `extend`
write into spare rows of the buffer. When those run out, the live rows move to a buffer twice their
size, so an item costs amortised constant time and memory follows the longest the array has been.

Each replaced Variable is defined again as a view of the buffer, so its readers need no change.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tostatic.kernels.cost import Target, estimate
from tostatic.kernels.index import Index, Shape, maximum, minimum, substitute, symbols_in
from tostatic.runtime.ir.builder import Builder, DetachedBuilder
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import AXES, Block, Operation, Program, Type, Variable
from tostatic.runtime.ops import elementwise, structure

_FEWEST_FIXED_ROWS = 128
"""The length from which an array that keeps its length, such as a delay line, is worth a window."""
_SPARE_ROWS = 4
"""The rows that a new buffer has besides its doubling, so that a short queue seldom moves."""


class _Window(NamedTuple):
    """An array as the part of `buffer` that starts at `offsets`."""

    buffer: Variable
    offsets: Shape

    @staticmethod
    def whole(array: Variable) -> _Window:
        return _Window(array, (0,) * array.ndim)

    def moved(self, shift: Sequence[Index]) -> Shape:
        return tuple(a + b for a, b in zip(self.offsets, shift, strict=True))


def carry_windows(program: Program, target: Target) -> bool:
    loops = [op for op in program.global_block().walk() if op.primitive is structure.while_loop]
    builder, changed = DetachedBuilder(Builder(program)), False
    for loop in loops:
        (body,) = loop.blocks
        for parameter in body.parameters[1:]:
            if not parameter.shape or parameter.home is not None:
                continue
            if symbols_in(parameter.shape).isdisjoint(body.parameters):
                # On a GPU, a loop over fixed sizes is replayed as a graph, which saves more.
                if target.is_gpu or estimate(parameter.shape[0]) < _FEWEST_FIXED_ROWS:
                    continue
            chain = _Chain(loop, parameter, is_read_only=True)
            if not chain.is_closed:
                chain = _Chain(loop, parameter, is_read_only=False)
            if chain.saves_copies:
                owner = next(block for block in program.blocks if loop in block.ops)
                _Rewrite(builder, chain).run(owner)
                changed = True
    return changed


def _shift_of(op: Operation) -> Shape | None:
    """The start of a view that is a slice with steps of one, and None for any other op."""
    if op.primitive is not structure.view or op.inputs[0].ndim != op.outputs[0].ndim:
        return None
    shift = tuple(index - axis for index, axis in zip(op.attributes["map"], AXES, strict=False))
    return shift if symbols_in(shift).isdisjoint(AXES) else None


def _joined_parts(op: Operation) -> tuple[Variable, Variable] | None:
    """The two arrays, if `op` is the last write of their concatenation along the first axis."""
    first = made_by(op.inputs[0], structure.write) if op.primitive is structure.write else None
    if first is None or not made_by(first.inputs[0], structure.empty):
        return None
    head, tail, (length, *row) = first.inputs[1], op.inputs[1], op.outputs[0].shape
    if not all(x.ndim == len(row) + 1 and [*x.shape[1:]] == row for x in (head, tail)):
        return None
    axes = AXES[: head.ndim]
    maps = axes, (axes[0] + head.shape[0], *axes[1:])
    is_join = (first.attributes["map"], op.attributes["map"]) == maps
    return (head, tail) if is_join and head.shape[0] + tail.shape[0] == length else None


def _likely_length(part: Variable) -> int:
    """An estimate that ranks a slice of most of an array above one of a few items."""
    whole = view.inputs[0] if (view := made_by(part, structure.view)) else part
    return estimate(substitute(part.shape[0], dict.fromkeys(symbols_in(whole.shape[:1]), 2**30)))


class _Chain:
    """The versions that one carried array goes through, from a loop's parameter to its result.

    A read-only chain has only slices, along any axes. Another also has writes and new rows, and
    its slices are along the first axis.
    """

    def __init__(self, loop: Operation, parameter: Variable, is_read_only: bool) -> None:
        self.loop, self.parameter, self.is_read_only = loop, parameter, is_read_only
        self.members: set[Variable] = set()
        self.is_closed = True
        """Whether the result comes from the parameter on every path."""
        self.slides = False
        """Whether the first item of the array may come to lie elsewhere in its buffer."""
        self.saves_copies = False
        self.sources: dict[Variable, list[Variable]] = {parameter: []}
        """For each Variable that comes from the parameter, the versions just before it."""
        (body,) = loop.blocks
        if is_read_only or symbols_in(parameter.shape[1:]).isdisjoint(body.parameters):
            self._follow(body)
            self._collect(body.results[body.parameters.index(parameter)])

    def _follow(self, block: Block) -> None:
        for op in block.ops:
            if op.primitive is structure.while_loop:
                (body,) = op.blocks
                slots = zip(op.inputs[1:], body.parameters[1:], body.results[1:], strict=True)
                for output, (initial, parameter, result) in zip(op.outputs, slots, strict=True):
                    self._derive(parameter, [initial, result])
                    self._derive(output, [parameter])
            for nested in op.blocks:
                self._follow(nested)
            if op.primitive is structure.cond:
                for output, *results in zip(
                    op.outputs, *(x.results for x in op.blocks), strict=True
                ):
                    self._derive(output, results)
            elif (shift := _shift_of(op)) is not None:
                if self.is_read_only or all(x == 0 for x in shift[1:]):
                    self._derive(op.outputs[0], op.inputs[:1])
            elif self.is_read_only:
                continue
            elif op.primitive.updates or op.primitive is structure.append:
                parts = [x for x in _joined_parts(op) or op.inputs[:1] if x in self.sources]
                self._derive(op.outputs[0], sorted(parts, key=_likely_length)[-1:])

    def _derive(self, variable: Variable, sources: list[Variable]) -> None:
        fits = self.is_read_only or variable.shape[1:] == self.parameter.shape[1:]
        if fits and any(source in self.sources for source in sources):
            self.sources[variable] = sources

    def _collect(self, result: Variable) -> None:
        pending = [result]
        while pending:
            variable = pending.pop()
            if variable not in self.sources:
                self.is_closed = False
            elif variable not in self.members:
                self.members.add(variable)
                pending += self.sources[variable]
                if (op := variable.producer) is not None:
                    parts = _joined_parts(op)
                    self.slides |= any(x != 0 for x in _shift_of(op) or ())
                    self.slides |= parts is not None and self.sources[variable][0] is not parts[0]
                    # A slice that keeps its start is contiguous only along the first axis.
                    narrows = variable.shape[1:] != self.parameter.shape[1:]
                    self.saves_copies |= self.slides or narrows or parts is not None


class _Rewrite:
    """Replaces the members of one chain by windows."""

    def __init__(self, builder: Builder, chain: _Chain) -> None:
        self.builder, self.chain = builder, chain
        self.windows: dict[Variable, _Window] = {}
        rank = chain.parameter.ndim if chain.is_read_only else int(chain.slides)
        self.moving_axes = range(rank)

    def run(self, owner: Block) -> None:
        loop = self.chain.loop
        position = loop.blocks[0].parameters.index(self.chain.parameter)
        at = owner.ops.index(loop)
        self.builder.location = loop.location
        with self.builder.inside(rewritten := Block()):
            initial = loop.inputs[position]
            if initial.home is not None and any(x.home is initial.home for x in loop.outputs):
                loop.inputs[position] = self.builder.emit(elementwise.copy, initial)
            self._loop(loop, [position])
        owner.ops[at : at + 1] = rewritten.ops

    def _window(self, array: Variable) -> _Window:
        return self.windows.get(array) or _Window.whole(array)

    def _block(self, block: Block, ops: Sequence[Operation]) -> None:
        with self.builder.inside(block):
            for op in ops:
                self.builder.location = op.location
                self._op(op)

    def _op(self, op: Operation) -> None:
        members = self.chain.members
        if op.primitive is structure.while_loop:
            self._loop(op, [k for k, x in enumerate(op.blocks[0].parameters) if x in members])
        elif op.primitive is structure.cond:
            self._cond(op)
        elif members.isdisjoint(op.outputs):
            self.builder.block.ops.append(op)
        else:
            self._define(op.outputs[0], self._changed(op))

    def _define(self, array: Variable, window: _Window) -> None:
        self.windows[array] = window
        map = window.moved(AXES[: array.ndim])
        self.builder.append(structure.view, [window.buffer], [array], map=map, shape=array.shape)

    def _flattened(self, window: _Window) -> list[Variable]:
        """The Variables in which a branch or a loop passes a window."""
        offsets = [self.builder.index(window.offsets[axis]) for axis in self.moving_axes]
        if self.chain.is_read_only:
            return offsets
        return [*offsets, self.builder.index(window.buffer.shape[0]), window.buffer]

    def _declared(self, like: _Window) -> tuple[_Window, list[Variable]]:
        """A window on new Variables, which match those of `_flattened`."""
        offsets = [self.builder.size("offset") for _ in self.moving_axes]
        if self.chain.is_read_only:
            return _Window(like.buffer, tuple(offsets)), offsets
        capacity, row = self.builder.size("capacity"), self.chain.parameter.shape[1:]
        buffer = self.builder.variable(Type(like.buffer.dtype, (capacity, *row)))
        start = offsets[0] if offsets else 0
        return _Window(buffer, (start, *(0 for _ in row))), [*offsets, capacity, buffer]

    def _loop(self, op: Operation, positions: Sequence[int]) -> None:
        (body,) = op.blocks
        ops, body.ops = body.ops, []
        results, received = [], []
        for position in reversed(positions):
            initial = self._window(op.inputs.pop(position))
            op.inputs += self._flattened(initial)
            window, parameters = self._declared(initial)
            with self.builder.inside(body):
                self._define(body.parameters.pop(position), window)
            body.parameters += parameters
            results.append(body.results.pop(position))
            window, outputs = self._declared(initial)
            received.append((op.outputs.pop(position - 1), window))
            op.outputs += outputs
        self._block(body, ops)
        with self.builder.inside(body):
            body.results += [x for array in results for x in self._flattened(self._window(array))]
        self._finish(op, received)

    def _cond(self, op: Operation) -> None:
        for block in op.blocks:
            ops, block.ops = block.ops, []
            self._block(block, ops)
        received = []
        for output in [x for x in op.outputs if x in self.chain.members]:
            position = op.outputs.index(output)
            for block in op.blocks:
                yielded = self._window(block.results.pop(position))
                with self.builder.inside(block):
                    block.results += self._flattened(yielded)
            window, outputs = self._declared(yielded)
            received.append((op.outputs.pop(position), window))
            op.outputs += outputs
        self._finish(op, received)

    def _finish(self, op: Operation, received: Sequence[tuple[Variable, _Window]]) -> None:
        for output in op.outputs:
            output.producer = op
        self.builder.block.ops.append(op)
        for array, window in received:
            self._define(array, window)

    def _changed(self, op: Operation) -> _Window:
        """The window of an op's result, after the same change to the buffer."""
        emit, (source,) = self.builder.emit, self.chain.sources[op.outputs[0]]
        window = self.windows[source]
        if (shift := _shift_of(op)) is not None:
            # An empty slice may start anywhere.
            return _Window(window.buffer, window.moved([maximum(x, 0) for x in shift]))
        if op.primitive is structure.append:
            item = op.inputs[1]
            rows = emit(structure.view, item, map=AXES[1 : source.ndim], shape=(1, *item.shape))
            return self._extended(source, rows, at_end=True)
        if (parts := _joined_parts(op)) is not None:
            at_end = source is parts[0]
            return self._extended(source, parts[at_end], at_end)
        inputs, attributes = [window.buffer, *op.inputs[1:]], dict(op.attributes)
        if op.primitive is structure.write:
            attributes["map"] = window.moved(attributes["map"])
        else:
            inputs[2] = emit(elementwise.add, inputs[2], self.builder.index(window.offsets[0]))
        return window._replace(buffer=emit(op.primitive, *inputs, **attributes))

    def _extended(self, array: Variable, rows: Variable, at_end: bool) -> _Window:
        """The window of `array` with `rows` added at one end."""
        builder, window = self.builder, self.windows[array]
        start, length, added = window.offsets[0], array.shape[0], rows.shape[0]
        # This is negative if an empty slice has left the window beyond the buffer.
        after = window.buffer.shape[0] - start - length
        left_over = after - added if at_end else minimum(start - added, after)
        fits = builder.emit(elementwise.greater_equal, builder.index(left_over), builder.index(0))

        def add_rows(buffer: Variable, start: Index) -> list[Variable]:
            buffer = self._stored(buffer, rows, start + length if at_end else start - added)
            first = start if at_end else start - added
            return self._flattened(_Window(buffer, (first, *window.offsets[1:])))

        in_place, moved = Block(), Block()
        with builder.inside(in_place):
            in_place.results = add_rows(window.buffer, start)
        with builder.inside(moved):
            # Each end gets room, or adding at the two ends in turn would move the rows every time.
            spare = length + added + _SPARE_ROWS
            first = (spare // 2 if self.chain.slides else 0) + (0 if at_end else added)
            shape = (length + added + spare, *array.shape[1:])
            buffer = builder.emit(structure.empty, dtype=array.dtype, shape=shape)
            moved.results = add_rows(self._stored(buffer, array, first), first)
        extended, outputs = self._declared(window)
        builder.append(structure.cond, [fits], outputs, [in_place, moved])
        return extended

    def _stored(self, buffer: Variable, rows: Variable, start: Index) -> Variable:
        map = (AXES[0] + start, *AXES[1 : rows.ndim])
        return self.builder.emit(structure.write, buffer, rows, map=map, shape=rows.shape)
