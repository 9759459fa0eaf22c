"""Captured dicts that are guarded entry by entry, so that unread entries cost nothing."""

from __future__ import annotations

import re
from typing import Any, NoReturn

from .guards import Source
from .lazy_variants import LazyVariant
from .places import Overlay
from .strategy import Request, Retry
from .trace import Trace

_LARGEST_COPIED = 64
_DEEPEST_OUTLINE = 3
_MOST_RETRIES_FOR_SMALL_DICTS = 2


class LazyDict(LazyVariant):
    """The caller's dict, as long as the trace only looks up keys and assigns to existing ones."""

    def __init__(self, trace: Trace, real: dict[Any, Any], source: Source) -> None:
        super().__init__()
        self._trace, self._real, self._source = trace, real, source

    def give_up(self) -> NoReturn:
        raise Retry(Request.WHOLE_DICT, _site(self._source))

    def entry(self, key: Any) -> Overlay:
        return self._trace.overlays.of_entry(self._real, self._source, key)

    def has(self, key: Any) -> bool:
        self.entry(key)  # so that a host op which adds or removes the key is noticed
        guards, found = self._trace.guards, key in self._real
        guards.require(
            f"({guards.constant(key)} in {self._source}) is {found}",
            f"{self._source.shown} {'has' if found else 'lacks'} the key {key!r:.40}",
        )
        return found

    def count(self) -> Any:
        self._trace.deferred.watch(self._source, list)
        length = self._trace.guards.source(f"len({self._source})", f"len({self._source.path})")
        return self._trace.captures.take(len(self._real), length)


def lazy_dict(trace: Trace, real: dict[Any, Any], source: Source) -> LazyDict | None:
    """A stand-in for a dict that is large or has changed between traces; None for any other."""
    whole = trace.strategy.whole_dicts
    if trace.exporting or _site(source) in whole:
        return None
    if len(real) <= _LARGEST_COPIED:
        varies = trace.inputs.history.varies((source.path, dict), _outline(real, _DEEPEST_OUTLINE))
        if not varies or len(whole) >= _MOST_RETRIES_FOR_SMALL_DICTS:
            return None
    return LazyDict(trace, real, source)


def _site(source: Source) -> str:
    """The dict's path without subscripts, since the dicts of one container are used alike."""
    return re.sub(r"\[[^]]*\]", "[]", source.path)


def _outline(value: Any, depth: int) -> Any:
    """A summary of those parts of a value that cannot become inputs. It keeps no object alive."""
    kind = type(value)
    if kind is dict and depth and len(value) <= _LARGEST_COPIED:
        keys = [key if type(key) in (str, int) else None for key in value]
        return keys, [_outline(item, depth - 1) for item in value.values()]
    if kind in (list, tuple, set):
        return kind, len(value)
    return value if kind in (str, bool) else kind
