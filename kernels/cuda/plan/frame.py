"""The run-time support of a launch plan: the state of one run, and the steps that it calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tostatic.kernels import ir
from tostatic.kernels.cuda.device.interface import NO_MEMORY, Device, Memory, View
from tostatic.kernels.cuda.mapping.host_scalars import to_host

CELL_BYTES = 16
"""The size of a cell, which is the device memory of one scalar."""
WORD_OFFSETS = {"failure": 0, "ticket": 4}
"""The control words in the first cell. A failed check's arguments come next, then the scalars."""
POLL_INTERVAL = 1024
"""Iterations between tests of the failure word, since a failure may be all that ends a loop."""
_MOST_SCRATCH_BYTES = 2**28
"""A kernel whose blocks would need more scratch memory than this gets fewer blocks."""
_GRID_LIMIT = 2**16
"""The most blocks in a launch. `NARROW_LIMIT` leaves room for the stride of such a grid."""


class Frame:
    """The state of one run of a launch plan: its cells, scratch memory and pending checks.

    The host reads all cells at once, and again only after a kernel that may have changed one
    (`stale`) or failed a check (`unchecked`). `checks` holds the raising calls inside kernels:
    failure `n` is that of `checks[n - 1]`.
    """

    def __init__(
        self,
        device: Device,
        cell_count: int,
        handlers: Sequence[Callable[..., Any]],
        checks: Sequence[ir.HostCall],
    ) -> None:
        self.device = device
        self.handlers = handlers
        self.stale = False
        self.unchecked = False
        self._checks = checks
        self._snapshot = np.empty(cell_count * CELL_BYTES, np.uint8)
        self._scratch: dict[int, Memory] = {}
        self.cells = self.allocate(self._snapshot.size)
        if cell_count:
            device.clear(self.cells, CELL_BYTES)

    def addresses(self, offsets: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return offsets + self.cells.address

    def read(self, offset: int, dtype: ir.DType) -> Any:
        """The value of the cell at `offset`, downloaded only if a kernel may have changed it."""
        if self.stale:
            self._refresh()
        return to_host(self._cell(offset, dtype), dtype)

    def check(self) -> None:
        """Raises the error of a check that has failed on the device."""
        if self.unchecked:
            self._refresh()

    def _refresh(self) -> None:
        self.stale = self.unchecked = False
        self.device.download(self._snapshot, self.cells)
        if failure := self._cell(WORD_OFFSETS["failure"], np.dtype(np.uint32)):
            call = self._checks[failure - 1]
            operands = [each for each in call.arguments if not isinstance(each, ir.Region)]
            self.handlers[call.handler](
                *(self._cell(CELL_BYTES * at, x.dtype) for at, x in enumerate(operands, start=1))
            )

    def _cell(self, offset: int, dtype: ir.DType) -> Any:
        return np.frombuffer(self._snapshot.data, dtype, 1, offset)[0]

    def iterations(self, loop: ir.While, count: int | None) -> Iterable[int]:
        """The values of a loop's counter. The dry run overrides this to visit a sample of them."""
        return range(2**63 if count is None else count)

    def blocks(self, teams: int, per_block: int, per_processor: int, scratch_bytes: int) -> int:
        """The number of blocks to launch. Kernels cover the rest with a grid-stride loop."""
        limit = min(self.device.multiprocessors * per_processor, _GRID_LIMIT)
        if scratch_bytes > 0:
            limit = min(limit, _MOST_SCRATCH_BYTES // scratch_bytes)
        return max(1, min(-(-teams // per_block), limit))

    def allocate(self, size: int) -> Memory:
        return self.device.allocate(size) if size > 0 else NO_MEMORY

    def grow(self, memory: Memory, size: int, keep: bool) -> Memory:
        """New memory of at least `size` bytes for a slot. With `keep`, the contents are copied."""
        # A slot that outgrows itself once may do so in every iteration, so it takes spare room.
        grown = self.device.allocate(max(size, 2 * memory.size if keep else memory.size * 5 // 4))
        if keep and memory.size:
            self.device.copy(grown, memory, memory.size)
        return grown

    def rearranged(self, slots: Sequence[Memory], addresses: Sequence[np.uint64]) -> list[Memory]:
        """The slots' memories in the order of `addresses`, after a kernel has swapped them."""
        by_address = {memory.address: memory for memory in slots}
        return [by_address[address] for address in addresses]

    def scratch(self, number: int, size: int) -> np.uint64:
        """The address of scratch buffer `number`, grown to `size` bytes if necessary."""
        memory = self._scratch.get(number, NO_MEMORY)
        if size > memory.size:
            memory = self._scratch[number] = self.grow(memory, size, keep=False)
        return memory.address

    def scratch_memory(self) -> Iterable[Memory]:
        return self._scratch.values()

    def fetch(self, memory: Memory, shape: tuple[int, ...], dtype: ir.DType) -> NDArray[Any]:
        """Downloads an array into a new NumPy array."""
        array = np.empty(shape, dtype)
        if array.size:
            self.device.download(array, memory)
        return array

    def call(self, number: int, *arguments: Any) -> Any:
        """Calls a handler. An array is given as its memory, shape and dtype."""
        handler = self.handlers[number]
        array = self.device.array_in if getattr(handler, "on_device", False) else self.fetch
        return handler(*(array(*each) if type(each) is tuple else each for each in arguments))

    def scalar(self, value: Any, dtype: ir.DType) -> Any:
        """A handler's scalar result, on the host."""
        if self.device.holds(value):
            value = self.fetch(self.device.memory_of(value), (), value.dtype)
        return to_host(value, dtype)

    def place(self, memory: Memory, array: Any) -> Memory:
        """Copies an array into `memory`, or into new memory if that is too small."""
        source = self.device.memory_of(array) if self.device.holds(array) else None
        size = array.nbytes if source is None else source.size
        if size > memory.size:
            memory = self.grow(memory, size, keep=False)
        if size and source is None:
            self.device.upload(memory, np.ascontiguousarray(array))
        elif size and source is not None and source.address != memory.address:
            self.device.copy(memory, source, size)
        return memory

    def matrix_product(self, result: Memory, left: View, right: View, dtype: ir.DType) -> None:
        size = math.prod(left.shape[:-1]) * right.shape[-1]
        if size and left.shape[-1]:
            self.device.matrix_product(result, left, right, dtype)
        elif size:
            self.device.clear(result, size * dtype.itemsize)
