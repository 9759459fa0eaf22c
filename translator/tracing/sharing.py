"""Alias analysis at a merge: which of the merged values may be one object, or share memory."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tostatic.runtime.staging.storage import Storage

from .trace import current_trace

Position = tuple[Hashable, ...]
"""A path from a merged place down to one part of its value."""


@dataclass
class Incoming:
    """The objects, storages and choice options that one incoming path has at each position."""

    objects: dict[Position, list[Any]] = field(
        default_factory=lambda: collections.defaultdict(list)
    )
    storages: dict[Position, set[Storage]] = field(
        default_factory=lambda: collections.defaultdict(set)
    )
    aliases: dict[Position, set[Storage]] = field(
        default_factory=lambda: collections.defaultdict(set)
    )
    options: set[tuple[Position, int]] = field(default_factory=set)
    repeating: set[Position] = field(default_factory=set)
    """The positions of runs of list items in which one array may occur twice."""


@dataclass
class Sharing:
    """Alias information: the positions that may share an object with another or an older one."""

    pairs: set[frozenset[Position]] = field(default_factory=set)
    older: set[tuple[Position, Storage]] = field(default_factory=set)
    options: set[tuple[Position, int]] = field(default_factory=set)
    locked: set[Position] = field(default_factory=set)
    """Positions that must not be changed, since the change could not reach every alias."""
    twins: dict[Position, Position] = field(default_factory=dict)
    """For each position, the first that holds one and the same object on every path."""

    def add(self, incoming: Incoming, start: int) -> bool:
        """Add an incoming path's aliases, and return whether any of them is new."""
        known = len(self.pairs) + len(self.older) + len(self.locked)
        frozen = current_trace().frozen
        self.locked |= incoming.repeating
        self.locked |= {
            at for at, occupants in incoming.objects.items() if frozen.keys() & map(id, occupants)
        }
        holders = collections.defaultdict(set)
        for position, things in (*incoming.objects.items(), *incoming.storages.items()):
            for thing in things:
                holders[id(thing)].add(position)
        for position in {*incoming.objects, *incoming.storages}:
            storages = incoming.storages[position] | incoming.aliases[position]
            self.older |= {(position, storage) for storage in storages if storage.born < start}
            for thing in (*incoming.objects[position], *storages):
                self.pairs |= {frozenset((position, x)) for x in holders[id(thing)] - {position}}
        self.options |= incoming.options
        return len(self.pairs) + len(self.older) + len(self.locked) > known

    def find_twins(self, incoming_paths: Sequence[Incoming]) -> None:
        """Fill `twins`, given every path into the merge."""
        first: dict[Hashable, Position] = {}
        for position in {
            position: None for incoming in incoming_paths for position in incoming.objects
        }:
            occupants = [incoming.objects.get(position, []) for incoming in incoming_paths]
            if any(occupants) and all(len(things) < 2 for things in occupants):
                key = tuple(tuple(map(id, things)) for things in occupants)
                self.twins[position] = first.setdefault(key, position)
