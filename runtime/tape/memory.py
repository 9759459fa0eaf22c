"""Keeps what the tape saved safe from later writes, by copying it just before one."""

from __future__ import annotations

import weakref
from typing import Any, ClassVar


class Memory:
    """One allocation, for as long as the tape has an interest in it."""

    __slots__ = ("__weakref__", "owner", "saved", "version")
    table: ClassVar[dict[int, weakref.ref[Memory]]] = {}
    """By the owner's id. A WeakValueDictionary would cost more than the op that is recorded."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.version = 0
        self.saved: dict[int, weakref.ref[Saved]] = {}

    def __del__(self) -> None:
        # Its reference is dead by now, unless a newer Memory has taken its place.
        reference = self.table.get(id(self.owner))
        if reference is not None and reference() in (None, self):
            self.table.pop(id(self.owner), None)


class Saved:
    """`array` keeps the contents that it had when it was saved."""

    __slots__ = ("__weakref__", "array", "memory")

    def __init__(self, array: Any) -> None:
        self.array = array
        self.memory = memory_of(array)
        self.memory.saved[id(self)] = weakref.ref(self)

    def __del__(self) -> None:
        self.memory.saved.pop(id(self), None)


def owner_of(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def memory_of(array: Any) -> Memory:
    owner = owner_of(array)
    reference = Memory.table.get(id(owner))
    memory = reference and reference()
    if memory is None:
        memory = Memory(owner)
        Memory.table[id(owner)] = weakref.ref(memory)
    return memory


def before_write(array: Any) -> None:
    reference = Memory.table.get(id(owner_of(array)))
    memory = reference and reference()
    if memory is not None:
        memory.version += 1
        readers, memory.saved = memory.saved, {}
        for reference in [*readers.values()]:
            if (saved := reference()) is not None:
                saved.array = saved.array.copy()
