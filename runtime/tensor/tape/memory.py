"""Copy-on-write for the arrays that the tape has saved for backward steps."""

from __future__ import annotations

import functools
import weakref
from typing import Any, ClassVar

_exposed: dict[int, weakref.ref[Any]] = {}
"""The allocations that other libraries may write at any time, by the id of their owner."""


class Memory:
    """The write counter and the saved arrays of one allocation, while the tape refers to it."""

    __slots__ = ("__weakref__", "owner", "saved", "version")
    table: ClassVar[dict[int, weakref.ref[Memory]]] = {}
    """All instances, by their owner's id. A WeakValueDictionary would cost more than an op."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.version = 0
        self.saved: dict[int, weakref.ref[Saved]] = {}

    def copy_saved(self) -> None:
        """Gives each saved array a copy of its own, so that the memory is free to change."""
        readers, self.saved = self.saved, {}
        for reference in [*readers.values()]:
            if (saved := reference()) is not None:
                saved.array = saved.array.copy()

    def __del__(self) -> None:
        # Its reference is dead by now, unless a newer Memory has taken its place.
        reference = self.table.get(id(self.owner))
        if reference is not None and reference() in (None, self):
            self.table.pop(id(self.owner), None)


class Saved:
    """An array saved for a backward step. `array` keeps the contents that it had at that time."""

    __slots__ = ("__weakref__", "array", "memory")

    def __init__(self, array: Any) -> None:
        self.array = array.copy() if _is_exposed(array) else array
        self.memory = memory_of(self.array)
        self.memory.saved[id(self)] = weakref.ref(self)

    def __del__(self) -> None:
        self.memory.saved.pop(id(self), None)


def owner_of(array: Any) -> Any:
    """The object that owns an array's memory: the end of its chain of `base`s."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def memory_of(array: Any) -> Memory:
    """The record of an array's allocation, made on first use."""
    owner = owner_of(array)
    reference = Memory.table.get(id(owner))
    memory = None if reference is None else reference()
    if memory is None:
        memory = Memory(owner)
        Memory.table[id(owner)] = weakref.ref(memory)
    return memory


def before_write(array: Any) -> None:
    """Counts a write that is about to happen, and copies the saved arrays that it would change."""
    reference = Memory.table.get(id(owner_of(array)))
    memory = None if reference is None else reference()
    if memory is not None:
        memory.version += 1
        memory.copy_saved()


def exposed(array: Any) -> Any:
    """Marks an array's memory as shared with code whose writes the tape cannot see."""
    if hasattr(type(owner := owner_of(array)), "strides") and id(owner) not in _exposed:
        _exposed[id(owner)] = weakref.ref(owner, functools.partial(_exposed.pop, id(owner)))
        memory_of(array).copy_saved()
    return array


def _is_exposed(array: Any) -> bool:
    """Whether the tape could miss a write to this memory.

    An owner that is no array belongs to another library, unless it is the bytes of a pickle.
    """
    owner = owner_of(array)
    return id(owner) in _exposed or not (hasattr(type(owner), "strides") or type(owner) is bytes)
