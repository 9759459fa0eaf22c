"""The memory behind staged arrays: a sequence of SSA versions that views share."""

from __future__ import annotations

from typing import Any

from tostatic.kernels.index import Shape, contiguous_strides
from tostatic.runtime.base.errors import Location, TranslationError, user_location
from tostatic.runtime.ir.program import Variable

from .context import current_context
from .journal import Place


class AliasingError(TranslationError):
    """Raised for a write that may alias another array. Tracing with exact aliasing may avoid it."""


class Storage(Place):
    """The buffer behind an array and its views. Its value is the current version and its time.

    Storages that share memory on some runs only, such as the result of a branch and the arrays
    it chose from, are `aliases`. Writing one clobbers the others, which may then not be read.
    """

    def __init__(self, variable: Variable, strides: Shape | None = None) -> None:
        self.context = current_context()
        self.key = id(self)
        self.born = self.context.tick()
        self.type = variable.type
        self.strides = contiguous_strides(variable.shape) if strides is None else strides
        """The strides that NumPy's buffer would have, in elements."""
        self.external: Any = None
        """The record of the input, if this is the caller's memory."""
        self.aliases: set[Storage] = set()
        self.origins: tuple[Variable, Any, tuple[Any, ...]] | None = None
        """For an array merged at a branch: a tag, the array, and the inputs that it may be."""
        self.clobbered = Clobbered(self)
        self.shared_by_cache = False
        """Whether a cached function returned this array, so that a write would change its cache."""
        self.written = False
        """Whether any path or attempt has written it."""
        self._state = (variable, self.born)

    def get(self) -> tuple[Variable, int]:
        return self._state

    def set(self, value: tuple[Variable, int]) -> None:
        self._state = value

    def read(self) -> Variable:
        """The current version. Raises `AliasingError` if it was clobbered through an alias."""
        if self.clobbered.by is not None:
            raise AliasingError(
                "this array may have been changed through another name, on a path that depends "
                f"on the data, by the write at\n{self.clobbered.by}\nand is read at",
                "copy one of the two arrays before the write",
            )
        return self.version()

    def version(self) -> Variable:
        """The current version. In a loop that began after it, that is a parameter of the loop."""
        if self.context is not current_context():
            raise TranslationError(
                "this staged array belongs to another Program",
                "pass it in as an argument, or use it under the `program_guard` that made it",
            )
        variable, time = self._state
        for loop in self.context.loops:
            if loop.start > time:
                if self not in loop.storages:
                    parameter = self.context.builder.variable(self.type, home=variable.home)
                    loop.storages[self] = (variable, parameter)
                    loop.parameters.add(parameter)
                variable = loop.storages[self][1]
        return variable

    def advance(self, variable: Variable) -> None:
        """Make `variable` the current version, with no effect on aliases."""
        self.version()
        self.context.journal.write(self, (variable, self.context.tick()))

    def write(self, variable: Variable) -> None:
        """Record a write by the user's code.

        If the current version has a home, `variable` must be a `write` or `scatter` of it.
        """
        if self.shared_by_cache:
            raise TranslationError(
                "this writes to an array that a cached function returned, and so to its cache",
                "copy the array first",
            )
        self.advance(variable)
        self.written = True
        self.context.written.append(self)
        for alias in self.aliases:
            alias.clobber(user_location())

    def clobber(self, write: Location | None) -> None:
        """Mark the contents as unknown, because the line `write` wrote to a possible alias."""
        if self.external is not None:
            raise AliasingError(
                "whether this write changes the caller's array depends on the data",
                "copy the array before it is written, or write to it by its own name",
                write,
            )
        if self.clobbered.by is None:
            self.context.journal.write(self.clobbered, write or Location("<unknown>", 0, "?"))

    def may_alias(self, other: Storage) -> None:
        """Declare that this new storage is, on some runs, the same memory as `other`."""
        for alias in {other, *other.aliases}:
            self.link(alias)

    def link(self, other: Storage) -> None:
        """Like `may_alias`, but it says nothing about the aliases of `other`."""
        if other is not self and other not in self.aliases:
            self.context.journal.write(Link(self, other), True)

    def predate_trace(self, external: Any) -> None:
        """Mark this as the caller's memory, and so as older than every branch and loop."""
        self.external = external
        self.born = self.clobbered.born = 0
        self._state = (self._state[0], 0)


class Link(Place):
    """The may-alias relation between two storages, as a place that the journal can undo."""

    def __init__(self, first: Storage, second: Storage) -> None:
        self.key = frozenset((id(first), id(second)))
        self.born = min(first.born, second.born)
        self.first, self.second = first, second

    def get(self) -> bool:
        return self.second in self.first.aliases

    def set(self, value: bool) -> None:
        for one, other in ((self.first, self.second), (self.second, self.first)):
            (one.aliases.add if value else one.aliases.discard)(other)


class Clobbered(Place):
    """A place for the location of the write that made a storage's contents unknown, or None."""

    def __init__(self, storage: Storage) -> None:
        self.key = id(self)
        self.born = storage.born
        self.storage = storage
        self.by: Location | None = None

    def get(self) -> Location | None:
        return self.by

    def set(self, value: Location | None) -> None:
        self.by = value
