"""A hash index that numbers distinct ids 1, 2, ... in order of first appearance."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tostatic.kernels.cpu.compiler import NoCompilerError, compile_library
from tostatic.kernels.cpu.loader import support_address
from tostatic.runtime.base import transfers

Integers = NDArray[np.int64]

_IDS_PER_BUCKET = 2.5
"""The maximum load of a bucket of four ids: low enough that a probe seldom needs a second one."""


class IdIndex:
    """A hash table from ids to slots, in C. Slot 0 means "unknown". Ids are contiguous vectors."""

    def __init__(self, capacity: int = 0) -> None:
        self.size = 0
        self._by_slot: Integers = np.empty(capacity + 1, np.int64)
        self._rebuild(capacity)

    @property
    def ids(self) -> Integers:
        return self._by_slot[1 : self.size + 1]

    @property
    def nbytes(self) -> int:
        return self._by_slot.nbytes + self._entries.nbytes

    def find(self, ids: Integers) -> tuple[Integers, int]:
        """The slots of these ids, and the number of unknown ones."""
        slots = np.empty(len(ids), np.int64)
        return slots, _native("find", *self._hashed(), ids, len(ids), slots, support_address())

    def insert(self, ids: Integers) -> Integers:
        """The slots of these ids, with new slots for unknown ones."""
        slots = np.empty(len(ids), np.int64)
        self._reserve(self.size + len(ids))
        arguments = (ids, len(ids), slots, self._by_slot, self.size)
        self.size = _native("insert", *self._hashed(), *arguments)
        return slots

    def truncate(self, size: int) -> None:
        """Forget all but the first `size` ids."""
        self.size = size
        self._rebuild(size)

    def grouped(self, slots: Integers, items: Integers) -> tuple[Integers, Integers]:
        """A counting sort of `items` by slot, and the offsets of each slot's group from slot 0."""
        offsets, ordered = np.zeros(self.size + 3, np.int64), np.empty(len(slots), np.int64)
        _native("group", slots, items, len(slots), self.size, offsets, ordered)
        return ordered, offsets[:-1]

    def _hashed(self) -> tuple[Integers, int]:
        """The buckets and the mask of their positions, as the C functions take them."""
        return self._entries, len(self._entries) - 1

    def _reserve(self, size: int) -> None:
        if size >= len(self._by_slot):
            grown = np.empty(max(size + 1, len(self._by_slot) * 3 // 2), np.int64)
            grown[1 : self.size + 1] = self.ids
            self._by_slot = grown
        if size > _IDS_PER_BUCKET * len(self._entries):
            self._rebuild(size)

    def _rebuild(self, capacity: int) -> None:
        buckets = 1 << int(capacity / _IDS_PER_BUCKET).bit_length()
        entries = transfers.empty((buckets, 8), np.dtype(np.int64), on_device=False)
        # The old entries go before the new ones are touched, which keeps the peak low.
        self._entries: Integers = entries
        entries[...] = 0
        _native("rebuild", *self._hashed(), self._by_slot, self.size)


class _SortedIndex(IdIndex):
    """The index for a machine with no C compiler. Each insertion sorts all ids again."""

    def find(self, ids: Integers) -> tuple[Integers, int]:
        if not self.size:
            return np.zeros(len(ids), np.int64), len(ids)
        nearest = self._entries[np.searchsorted(self.ids, ids, sorter=self._entries) % self.size]
        known = self.ids[nearest] == ids
        return np.where(known, nearest + 1, 0), len(ids) - int(np.count_nonzero(known))

    def insert(self, ids: Integers) -> Integers:
        unknown = ids[self.find(ids)[0] == 0]
        new = unknown[np.sort(np.unique(unknown, return_index=True)[1])]
        self._by_slot = np.concatenate([self._by_slot[: self.size + 1], new])
        self.truncate(self.size + len(new))
        return self.find(ids)[0]

    def grouped(self, slots: Integers, items: Integers) -> tuple[Integers, Integers]:
        counts = np.bincount(slots + 1, minlength=self.size + 2)
        return items[np.argsort(slots, kind="stable")], np.cumsum(counts)

    def _rebuild(self, capacity: int) -> None:
        self._entries = np.argsort(self.ids)


def new_index(capacity: int = 0) -> IdIndex:
    """An empty index: the hash table, or the sorted one if there is no C compiler."""
    return IdIndex(capacity) if _library() else _SortedIndex(capacity)


@functools.cache
def _library() -> ctypes.CDLL | None:
    source = Path(__file__).with_suffix(".c").read_text(encoding="utf-8")
    try:
        return ctypes.CDLL(str(compile_library(source, ["-O2"])))
    except NoCompilerError:
        return None


@functools.cache
def _function(name: str, arity: int) -> Any:
    library = _library()
    assert library is not None
    # Addresses and counts alike are 64-bit integers to every supported calling convention.
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)((name, library))


def _native(name: str, *arguments: Integers | int) -> int:
    """Calls a function of `id_index.c`, passing each array by its address."""
    numbers = (x if isinstance(x, int) else x.ctypes.data for x in arguments)
    return int(_function(name, len(arguments))(*numbers))
