"""The cost model of partial compilation: whether a region is worth tracing, and worth running.

It uses counts and sizes, never a clock, so that each run of a program makes the same choices. The
unit is a nominal nanosecond of CPython.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Symbol, product, substitute
from tostatic.runtime.base.transfers import is_on_device
from tostatic.runtime.ir.program import INT64, Block, Operation, Program
from tostatic.runtime.ops import structure
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.jit.effects import always_raises, writes_objects

LARGE_ARRAYS = 512
"""The number of items in its arrays from which a region with no loop is traced."""
LEAST_STRAIGHT_GAIN = 30_000
"""The least saving of one run of a region with no loop, unless the region runs often."""

_ENTRY, _GUARD, _SCANNED_ITEM = 3000, 60, 100
"""The cost of entering a region, and of each guard and each item of a container that it checks."""
_SCALAR_OP, _VIEW, _ARRAY_OP, _ARRAY_ITEM = 25, 60, 400, 0.3
"""The overhead of one op in Python, compared with native code."""
_HOST_OP = 2000
"""The cost of a return from native code to Python."""
_SHARE_OF_REPORTS = 0.02
"""The assumed probability of a branch that returns to Python. Most only print a report."""
_GAIN_FOR_A_COPIED_ITEM = 100
"""The least saving for each item that a run copies. Scalar loops reach it; array code does not."""
_GUESSED_ITERATIONS, _GUESSED_SIZE = 1000, 32
_SAMPLED_ITEMS, _SAMPLED_DEPTH = 16, 3

_BOOKKEEPING = (structure.constant, structure.index, structure.bounded, structure.check)
_LIBRARY_CALLS = (structure.matmul, structure.sort)
_NAMESPACES = (type, ModuleType)
_CONTAINERS = (list, tuple, set, frozenset, collections.deque, range, str, bytes)


def scale_of(values: Iterable[Any], counts_too: bool, depth: int = 0) -> int:
    """A rough size of some values: the items of the arrays that they hold or refer to.

    With `counts_too`, it adds what else may set the length of a loop: ints and lengths.
    """
    total = 0
    for value in values:
        parts: Iterable[Any] = ()
        if type(value) is Tensor:
            value = value._data
        if isinstance(value, np.ndarray) or is_on_device(value):
            total += value.size
        elif isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
            total += abs(int(value)) if counts_too else 0
        elif type(value) is dict or type(value) in _CONTAINERS:
            total += len(value[: 2**62] if type(value) is range else value) if counts_too else 0
            if not isinstance(value, range | str | bytes):
                parts = value.values() if type(value) is dict else value
        elif type(value).__dictoffset__ and not isinstance(value, _NAMESPACES):
            parts = object.__getattribute__(value, "__dict__").values()
        if parts and depth < _SAMPLED_DEPTH:
            total += scale_of(
                [*itertools.islice(parts, _SAMPLED_ITEMS >> depth)], counts_too, depth + 1
            )
    return total


def entry_cost(guards: int, scanned_items: int) -> float:
    """The cost of checking a region's inputs, calling its Program and storing its results."""
    return _ENTRY + _GUARD * guards + _SCANNED_ITEM * scanned_items


def pays_for_copies(program: Program, inputs: Sequence[Any], positions: Sequence[int]) -> bool:
    """Whether copying these inputs before each run would cost next to nothing."""
    items = sum(inputs[position].size for position in positions)
    return bool(_GAIN_FOR_A_COPIED_ITEM * items < gain(program, inputs))


def writes_objects_in_a_loop(program: Program) -> bool:
    """Whether every iteration of some loop returns to Python to apply the deferred writes."""
    loops = (op for op in program.global_block().walk() if op.primitive is structure.while_loop)
    return any(writes_objects(op) for loop in loops for op in loop.blocks[0].ops)


def has_loop(program: Program) -> bool:
    return any(op.primitive is structure.while_loop for op in program.global_block().walk())


def gain(program: Program, inputs: Sequence[Any], iterations: float | None = None) -> float:
    """The saving over Python of one run on these inputs. It is negative if host ops dominate.

    `iterations` is the number of iterations that a loop on the data takes, if that has been seen.
    """
    block = program.global_block()
    known: dict[Symbol, Index] = {
        parameter: int(value)
        for parameter, value in zip(block.parameters, inputs, strict=True)
        if parameter.dtype == INT64 and not parameter.shape and not is_on_device(value)
    }
    return _Estimate(known, _GUESSED_ITERATIONS if iterations is None else iterations).of_block(
        block
    )


class _Estimate:
    """Adds up the saving of each op, with known or guessed values for the sizes."""

    def __init__(self, known: dict[Symbol, Index], iterations: float) -> None:
        self._known, self._iterations = known, iterations

    def of_block(self, block: Block) -> float:
        return sum(map(self._of_op, block.ops))

    def _value(self, index: Index) -> int:
        """A size that the data decides is taken to be half of its bound, if it has a small one."""
        for symbol in () if isinstance(index, int) else index.symbols - self._known.keys():
            bound = None if symbol.upper is None else self._value(symbol.upper)
            self._known[symbol] = _GUESSED_SIZE if bound is None or bound >> 31 else bound // 2
        value = substitute(index, self._known)
        assert isinstance(value, int)
        return value

    def _of_op(self, op: Operation) -> float:
        if op.primitive is structure.while_loop:
            return self._of_loop(op)
        if op.primitive is structure.cond:
            usual = (block for block in op.blocks if not any(map(always_raises, block.ops)))
            gains = [*map(self.of_block, usual)]
            if gains and min(gains) < 0 <= max(gains):
                return max(gains) + _SHARE_OF_REPORTS * min(gains)
            return sum(gains) / max(len(gains), 1)
        if op.primitive is structure.index and not op.outputs[0].shape:
            self._known[op.outputs[0]] = self._value(op.attributes["expression"])
        if op.primitive in _BOOKKEEPING:
            return 0
        arrays = [x for x in (*op.inputs, *op.outputs) if x.shape]
        if op.primitive in (structure.write, structure.scatter, structure.gather):
            arrays = [x for x in op.inputs[1:] if x.shape]
        items = max((self._value(product(x.shape)) for x in arrays), default=0)
        if op.primitive is structure.host:
            return -_HOST_OP - _ARRAY_ITEM * items
        if op.primitive is structure.view:
            return _VIEW
        if not arrays:
            return _SCALAR_OP
        return _ARRAY_OP + (0 if op.primitive in _LIBRARY_CALLS else _ARRAY_ITEM * max(items, 0))

    def _of_loop(self, op: Operation) -> float:
        (body,), count = op.blocks, op.attributes["count"]
        iterations: float = self._iterations if count is None else self._value(count)
        if count is not None and iterations <= 0 and not isinstance(count, int):
            iterations = 1  # a difference of two guesses says nothing
        self._known[body.parameters[0]] = int(iterations) // 2
        return iterations * self.of_block(body)
