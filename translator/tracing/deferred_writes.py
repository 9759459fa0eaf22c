"""Writes to the caller's Python objects, which are recorded while tracing and made after a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import places
from .guards import Source
from .markers import UNREAD
from .places import Contents, PythonPlace

if TYPE_CHECKING:
    from .trace import Trace


class Write(NamedTuple):
    """How to write one of the caller's places: `store(real_owner, new_content)`."""

    owner: Source
    store: Callable[[Any, Any], None]
    original: Any
    """The traced content before any write."""
    load: Callable[[Any], Any]
    """Reads the real content, given the real owner."""
    path: str
    key: str | None = None
    """The key in the owner's `__dict__`, if storing a value only sets that item."""


class DeferredWrites:
    """The caller's places that one trace knows, and which of them it has written."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.tables: set[PythonPlace] = set()
        """The shadows of the caller's lists of lists that are each held as one 2-d input."""
        self.open_tables: set[PythonPlace] = set()
        """Those of `tables` whose numbers the trace may change."""
        self._writes: dict[PythonPlace, Write] = {}
        self._touched: dict[PythonPlace, None] = {}
        self._flushed: set[PythonPlace] = set()
        self._is_discarded = False
        self._watched: list[tuple[str, Any, Any]] | None = None

    def add(self, place: PythonPlace, write: Write) -> None:
        """Record that `place` stands for one of the caller's, and how to write that."""
        self._writes[place] = write

    def add_list(
        self,
        items: list[Any],
        owner: Source,
        store: Callable[[Any, Any], None],
        load: Callable[[Any], Any],
        path: str,
    ) -> None:
        """Have `store(real_owner, items)` called whenever the trace has changed this list."""
        self.add(Contents(items, 0), Write(owner, store, [*items], load, path))

    def add_table(self, shadow: list[Any]) -> None:
        self.tables.add(Contents(shadow, 0))

    def is_table(self, items: Any) -> bool:
        """Whether `items` stands for one of the caller's lists of lists, held as one 2-d input."""
        return bool(self.tables) and Contents(items, 0) in self.tables

    def open_table(self, table: list[Any], store: Callable[[Any, Any], None]) -> PythonPlace:
        """Let the numbers of a table change, and have `store(real, array)` called if they do."""
        place = Contents(table, 0)
        self.open_tables.add(place)
        self._writes[place] = self._writes[place]._replace(store=store)
        return place

    def touch(self, place: PythonPlace) -> None:
        """Note that some path writes `place`, which may or may not be the caller's."""
        if place in self.tables and place not in self.open_tables:
            from .nested_inputs import give_up

            give_up()
        if place in self._writes:
            self._touched[place] = None

    def written_owners(self) -> set[Source]:
        """The caller's objects that some path writes to."""
        return {self._writes[place].owner for place in self._touched}

    def pending(self) -> list[tuple[PythonPlace, Write]]:
        """The writes that the caller's objects have yet to receive, as of now."""
        writes = ((x, self._writes[x]) for x in self._touched if not self._is_discarded)
        return [
            (place, write)
            for place, write in writes
            if not place.same(place.get(), write.original) or place in self._flushed
        ]

    def content(self, place: PythonPlace) -> Any:
        """The value that the `store` of a pending write to `place` is to be given."""
        from .nested_inputs import cells_of

        content = place.get()
        if place in self.open_tables:
            return cells_of(content)
        return place.resolve(content) if content is UNREAD else content

    def note_flush(self) -> None:
        """Note that the pending writes are applied in mid-run, so undoing one is a write too."""
        self._flushed.update(place for place, _ in self.pending())

    def discard(self) -> None:
        """Drop the pending writes, because every run raises and has applied them by then."""
        self._is_discarded = True

    def members_in_order(self, traced: set[Any]) -> Iterable[Any]:
        """A set's members in the order of the caller's real set, if it is unchanged.

        The order depends on a set's history, which its shadow does not share.
        """
        write = self._writes.get(Contents(traced, 0))
        return write.original if write and traced == {*write.original} else traced

    def watch(self, owner: Source, load: Callable[[Any], Any]) -> None:
        """Have `watcher` report `load(real_owner)`, which the trace relies on and never writes."""
        self.add_list([], owner, places.fill, load, owner.path)

    def watcher(self) -> Callable[[], dict[str, Any]]:
        """A function that reads, at run time, each of the caller's places that the trace uses."""
        if self._watched is None:
            self._watched = []
        watched = self._watched
        return lambda: {path: load(owner(())) for path, load, owner in watched}

    def finish(self) -> None:
        """Tell the watchers of every place, now that the trace will meet no more."""
        if self._watched is not None:
            fetcher = self._trace.captures.fetcher
            self._watched += [
                (x.path, x.load, fetcher(x.owner, None)) for x in self._writes.values()
            ]
