"""The caller's globals, attributes and dict entries, each captured when it is first read.

Traced code reads and writes an `Overlay` in place of each, so tracing changes none of them.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

from . import places
from .aspects import CODE
from .deferred_writes import Write
from .guards import Source
from .markers import UNBOUND, UNREAD
from .places import Overlay

if TYPE_CHECKING:
    from .trace import Trace


class Overlays:
    """The overlays of one trace, by the `id` of the real owner and the name or key."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._guards = trace, trace.guards
        self._overlays: dict[tuple[int, str], Overlay] = {}

    def of_global(self, namespace: dict[str, Any], name: str) -> Overlay:
        """The place of one global of a module."""
        owner = self._trace.captures.functions.source_of(namespace)
        read = f"{owner}.get({name!r}, {self._guards.constant(UNBOUND)})"
        get = functools.partial(namespace.get, name, UNBOUND)
        path = f"{owner.path}.{name}"
        return self._overlay(namespace, owner, name, read, get, places.set_entry, path)

    def of_attribute(self, traced: Any, name: str) -> Overlay:
        """The place of the attribute `name` that a class or a captured object itself stores."""
        constant, absence, key = self._guards.constant, None, None
        if isinstance(traced, type):
            real, source = traced, Source(constant(traced), traced.__qualname__)
        else:
            found = self._trace.captures.find(traced)
            assert found is not None
            real, source, _ = found
        if isinstance(real, type):
            # The proxy's methods take several times as long as those of the dict behind it.
            (members,) = gc.get_referents(vars(real))
            read = f"{constant(members)}.get({name!r}, {constant(UNBOUND)})"
            get = functools.partial(members.get, name, UNBOUND)
            absence = f"{name!r} not in {constant(members)}"
        else:
            get = functools.partial(places.own_attribute, real, name)
            if places.has_dict(real) and not hasattr(type(real), "__slots__"):
                read = f"{source}.__dict__.get({name!r}, {constant(UNBOUND)})"
                is_slot = isinstance(getattr(type(real), name, None), MemberDescriptorType)
                key = None if is_slot else name
            else:
                read = f"{constant(places.own_attribute)}({source}, {name!r})"
        # The Layers in a `LayerList` go by `layers[0]`, and not by `layers._layers[0]`.
        is_items = name == "_layers" and hasattr(type(real), "__getitem__")
        path, store = source.path if is_items else f"{source.path}.{name}", places.set_own_attribute
        return self._overlay(real, source, name, read, get, store, path, absence, key)

    def of_entry(self, real: dict[Any, Any], source: Source, key: Any) -> Overlay:
        """The place of one entry of a dict that has no shadow."""
        read = f"{source}.get({self._guards.constant(key)}, {self._guards.constant(UNBOUND)})"
        get = functools.partial(real.get, key, UNBOUND)
        path = f"{source.path}[{key!r}]"
        return self._overlay(real, source, key, read, get, places.set_entry, path)

    def has(self, real: Any, name: str) -> bool:
        return (id(real), name) in self._overlays

    def assigned(self, real: Any) -> dict[str, Any]:
        """The values that the trace has assigned to a captured object's attributes, by name."""
        self._trace.summaries.abandon()
        contents = ((key, place.get()) for key, place in self._overlays.items())
        return {name: x for (owner, name), x in contents if owner == id(real) and x is not UNREAD}

    def _overlay(
        self,
        real: Any,
        owner: Source,
        name: str,
        read: str,
        get: Callable[[], Any],
        store: Callable[[Any, str, Any], None],
        path: str,
        absence: str | None = None,
        key: str | None = None,
    ) -> Overlay:
        """The place for one global, attribute or entry of the caller's, which is made on first use.

        `read` is the guards' expression for its value, and `absence` is their test that it has
        none.
        """
        if place := self._overlays.get((id(real), name)):
            return place
        trace, guards = self._trace, self._guards

        def load(appends: bool) -> Any:
            with trace.summaries.capturing():
                if absence is not None and get() is UNBOUND:
                    guards.require_same(absence, Source(read, path), CODE, UNBOUND)
                    return UNBOUND
                return trace.captures.take(get(), guards.source(read, path), appends=appends)

        on_read = functools.partial(trace.summaries.note_read, real, name)
        place = self._overlays[id(real), name] = Overlay(load, on_read)
        write = Write(
            owner,
            lambda target, new: store(target, name, new),
            UNREAD,
            lambda target: places.stored_under(target, name),
            path,
            key,
        )
        trace.deferred.add(place, write)
        return place
