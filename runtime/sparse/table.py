"""`Table`: rows by id, with the index on the host and the rows where they were last used."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels import cuda
from tostatic.kernels.ir import DType
from tostatic.runtime.base import transfers

from .id_index import Integers, new_index
from .initializer import Uniform
from .row_kernels import add_rows, put_rows, reduce_rows, take_rows

ZEROS = Uniform()

_handles = itertools.count(1)
_TABLES: weakref.WeakValueDictionary[float, Table] = weakref.WeakValueDictionary()


class Shares(NamedTuple):
    """An unsummed sparse gradient, whose ids may repeat: `ids[k]` gets `values[sources[k]]`."""

    ids: Integers
    values: Any
    sources: Integers


class Table:
    """A growing matrix, in which an id's row is `rows[slot]`.

    Row 0 is all zeros, and stands for padding and unknown ids.
    """

    def __init__(self, width: int, dtype: DType, capacity: int = 0, height: int = 0) -> None:
        self.width, self.dtype, self.height = width, dtype, height
        self.index = new_index(capacity)
        self.rows: Any = transfers.empty((capacity + 1, width), dtype, on_device=False)
        self.rows[0] = 0
        self._gradient: Table | Shares | None = None
        self.lock = threading.RLock()
        self.handle = np.array(next(_handles), np.float64)
        """The number that identifies the table in a Program."""
        self.handle.flags.writeable = False
        _TABLES[float(self.handle)] = self
        self._born_in = _running.transaction

    @staticmethod
    def of(handle: Any) -> Table:
        """The table with this handle."""
        table = _TABLES.get(float(handle))
        if table is None:
            raise ValueError("the sparse table that this op uses no longer exists")
        return table

    @staticmethod
    def with_handle_in(array: Any) -> Table | None:
        """The table whose `handle` is this very array, or None."""
        is_like = isinstance(array, np.ndarray) and (array.dtype, array.shape) == (np.float64, ())
        table = _TABLES.get(float(array)) if is_like else None
        return table if table is not None and table.handle is array else None

    @staticmethod
    def summing(ids: Integers, values: Any, sources: Integers | None = None) -> Table:
        """A table with the summed rows of each id, where `ids[k]` has `values[sources[k]]`."""
        table = Table(values.shape[1], values.dtype)
        slots = table.index.insert(ids)
        sources = np.arange(len(ids)) if sources is None else sources
        picks, offsets = table.index.grouped(slots, sources)
        table.rows = reduce_rows(values, offsets[:-1], offsets[1:], "add", picks)
        return table

    def __len__(self) -> int:
        return self.index.size

    @property
    def on_device(self) -> bool:
        return transfers.is_on_device(self.rows)

    @property
    def gradient(self) -> Table | None:
        """The gradient, or None. Repeated ids are summed only now, since plain SGD needs no sum."""
        with self.lock:
            if not isinstance(self._gradient, Shares):
                return self._gradient
            summed = self._summed(self._gradient)
            self.set_gradient(summed)
            return summed

    def values(self) -> Any:
        """The rows in the order of `index.ids`, on the table's own memory."""
        return self.rows[1 : len(self) + 1]

    def move(self, on_device: bool) -> None:
        """Moves the rows to the GPU or to the host."""
        with self.lock:
            if on_device != self.on_device:
                self.rows = transfers.moved(self.rows[: len(self) + 1], on_device)

    def slots(self, ids: Integers, new_rows: Uniform | None, padding: int | None = None) -> Any:
        """The slots of these ids. The caller holds the lock.

        Unknown ids get rows from `new_rows`, or slot 0 if that is None.
        """
        slots, unknown = self.index.find(ids)
        if unknown and new_rows is not None:
            new = np.flatnonzero(slots == 0 if padding is None else (slots == 0) & (ids != padding))
            slots[new] = self._insert(ids[new], new_rows)
        if padding is not None:
            slots[ids == padding] = 0
        return slots

    def look_up(self, ids: Integers, new_rows: Uniform | None, padding: int | None = None) -> Any:
        with self.lock:
            slots = self.slots(ids, new_rows, padding)
            return take_rows(self.rows, slots)

    def pool(
        self, ids: Integers, offsets: Integers, new_rows: Uniform | None, padding: int | None
    ) -> Any:
        """The sum of the rows of each sequence, which are never gathered in memory."""
        with self.lock:
            slots = self.slots(ids, new_rows, padding)
            return reduce_rows(self.rows, offsets[:-1], offsets[1:], "add", slots)

    def put(self, ids: Integers, values: Any, scale: float | None = None) -> None:
        """Assign the rows of distinct ids or, with a `scale`, add that multiple of `values`."""
        with self.lock:
            slots = self._slots_to_write(ids)
            put_rows(self.rows, slots, transfers.moved(values, self.on_device), scale)

    def descend(self, learning_rate: float) -> None:
        """One step of SGD with the table's gradient."""
        with self.lock:
            shares = self._gradient
            # In float16, shares that are added one by one would be rounded away.
            if isinstance(shares, Shares) and not self.on_device and self.dtype.itemsize > 2:
                slots = self._slots_to_write(shares.ids)
                add_rows(self.rows, slots, shares.values, shares.sources, -learning_rate)
            elif (gradient := self.gradient) is not None:
                self.put(gradient.index.ids, gradient.values(), -learning_rate)

    def _slots_to_write(self, ids: Integers) -> Any:
        """The slots of these ids, whose present rows are logged so that they can be restored."""
        slots = self.slots(ids, ZEROS)
        if self._is_journalled():
            _on_failure(self._restore, slots, take_rows(self.rows, slots))
        return slots

    def add_gradient(self, shares: Shares) -> None:
        """Accumulates a gradient. Of the caller's arrays, it keeps only `sources`."""
        with self.lock:
            earlier = self.gradient
            if earlier is not None:
                summed = self._summed(shares)
                earlier.put(summed.index.ids, summed.values(), scale=1.0)
            elif transfers.is_on_device(shares.values):
                self.set_gradient(self._summed(shares))
            else:
                self.set_gradient(Shares(shares.ids.copy(), shares.values.copy(), shares.sources))

    def set_gradient(self, gradient: Table | Shares | None) -> None:
        if self._is_journalled():
            _on_failure(setattr, self, "_gradient", self._gradient)
        self._gradient = gradient

    def _summed(self, shares: Shares) -> Table:
        summed = Table.summing(*shares)
        summed.height = self.height
        return summed

    def _insert(self, ids: Integers, new_rows: Uniform) -> Integers:
        """Adds ids with their initial rows, and gives their slots. If it fails, none is added."""
        size = len(self)
        try:
            slots = self.index.insert(ids)
            self._reserve(size, len(self))
            drawn = new_rows.rows(self.index.ids[size:], self.width, self.dtype)
            if self.on_device:
                put_rows(self.rows, np.arange(size + 1, len(self) + 1), drawn)
            else:
                self.rows[size + 1 : len(self) + 1] = drawn
        except BaseException:
            self.index.truncate(size)  # out of memory, or interrupted: no id is left with no row
            raise
        if self._is_journalled() and len(self) > size:
            _on_failure(self._truncate, size)
        return slots

    def _reserve(self, kept: int, size: int) -> None:
        """Grows the matrix to hold `size` ids, keeping the rows of the first `kept`."""
        if size < len(self.rows):
            return
        shape = (max(size + 1, len(self.rows) * 3 // 2), self.width)
        grown = transfers.empty(shape, self.dtype, self.on_device)
        if self.on_device:
            device, used = cuda.default_device(), (kept + 1) * self.width * self.dtype.itemsize
            device.copy(device.memory_of(grown), device.memory_of(self.rows), used)
        else:
            grown[: kept + 1] = self.rows[: kept + 1]
        self.rows = grown

    def _is_journalled(self) -> bool:
        """Whether changes must be undoable: a transaction is open, and the table predates it."""
        return _running.transaction not in (None, self._born_in)

    def _restore(self, slots: Integers, values: Any) -> None:
        with self.lock:
            put_rows(self.rows, slots, transfers.moved(values, self.on_device))

    def _truncate(self, size: int) -> None:
        with self.lock:
            self.index.truncate(size)


class Transaction:
    """The undo log of the changes that one run makes to tables."""

    def __init__(self) -> None:
        self.undo: list[Callable[[], None]] = []
        self.created: list[Table] = []
        """The new tables, kept alive until the Scope has them, since handles do not do that."""


class _Running(threading.local):
    transaction: Transaction | None = None


_running = _Running()


def _on_failure(function: Callable[..., None], *arguments: Any) -> None:
    assert _running.transaction is not None
    _running.transaction.undo.append(functools.partial(function, *arguments))


def keep_alive(table: Table) -> None:
    """Keeps a new table alive until the current transaction ends."""
    if _running.transaction is None:
        raise ValueError("a Program that creates sparse tables is run by an Executor")
    _running.transaction.created.append(table)


@contextlib.contextmanager
def transaction() -> Iterator[None]:
    """Rolls back this thread's changes to tables if the body raises."""
    current = Transaction()
    outer, _running.transaction = _running.transaction, current
    try:
        yield
    except BaseException:
        for undo in reversed(current.undo):
            undo()
        raise
    finally:
        _running.transaction = outer
        current.undo.clear()
        current.created.clear()
