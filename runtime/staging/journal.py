"""The one journal of writes made while tracing.

Branches are undone and merged from it, loops find what they carry from it, and a failed attempt
is rolled back from it.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any


class Place:
    """Something that traced code can write. Two places with one `key` are the same place."""

    key: Hashable
    born: int
    """The stage's clock when it came to exist; 0 if before the call."""

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Journal:
    def __init__(self) -> None:
        self._entries: list[tuple[Place, Any]] = []

    def mark(self) -> int:
        return len(self._entries)

    def note(self, place: Place) -> None:
        """Call before the place is changed by other means than `write`."""
        self._entries.append((place, place.get()))

    def write(self, place: Place, value: Any) -> None:
        self.note(place)
        place.set(value)

    def redo(self, changes: Mapping[Place, Any]) -> None:
        for place, value in changes.items():
            self.write(place, value)

    def originals(self, mark: int) -> dict[Place, Any]:
        """What each place written since `mark` held at that point."""
        found: dict[Place, Any] = {}
        for place, old in self._entries[mark:]:
            found.setdefault(place, old)
        return found

    def compact(self, mark: int) -> None:
        """Keep only what it takes to go back to `mark` or earlier."""
        self._entries[mark:] = self.originals(mark).items()

    def undo(self, mark: int, time: int) -> dict[Place, Any]:
        """Take the places older than `time` back to `mark`. Returns what `redo` needs.

        Younger places keep their contents: nothing from before `mark` can reach them.
        """
        originals = {place: old for place, old in self.originals(mark).items() if place.born < time}
        changes = {place: place.get() for place in originals}
        for place, old in originals.items():
            place.set(old)
        del self._entries[mark:]
        return changes
