"""Refuses a region whose results would not share memory as those of the plain statements do.

A result is rebuilt after the run. What shared memory with another value must do so again, since the
Python that follows may change either of the two.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.reinterpreting import Mirror
from tostatic.runtime.staging.storage import AliasingError, Storage
from tostatic.runtime.staging.values import Array
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.places import VIEWS_OF_DICTS
from tostatic.translator.tracing.reachability import outliving
from tostatic.translator.tracing.trace import Trace


def require_same_aliasing(trace: Trace, result: Any) -> None:
    """Raises `TranslationError` if rebuilding `result` would detach a view from its base."""
    if any(type(x) in (*VIEWS_OF_DICTS, MappingProxyType) for x in _variables(result)):
        raise TranslationError("a view of a dict outlives the compiled statements")
    arrays = [x for x in outliving(result, trace) if isinstance(x, Array)]
    for array in arrays:
        if array.storage.origins is not None and array.storage.origins[1] is not array:
            raise AliasingError("whether a view that it leaves is of an input depends on the data")
    storages = {array.storage for array in arrays}
    for storage in storages:
        for alias in storage.aliases:
            is_seen = alias in storages or alias.external is not None
            if is_seen and not (
                _is_rebuilt_from(storage, alias) or _is_rebuilt_from(alias, storage)
            ):
                raise AliasingError(
                    "whether two of the arrays that it leaves share memory depends on the data"
                )


def _variables(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | Variant):
        for part in result if isinstance(result, tuple) else result.options.values():
            yield from _variables(part)
    else:
        yield result


def _is_rebuilt_from(storage: Storage, other: Storage) -> bool:
    """Whether the result shares memory with `other` on just the runs where the plain one does."""
    if isinstance(storage, Mirror):
        return True
    origins = storage.origins[2] if storage.origins else ()
    if other.origins is not None and origins:
        # Two results that are the same input on some run are both rebuilt as that input.
        return any(x.storage is y.storage for x in origins for y in other.origins[2])
    return any(origin.storage is other for origin in origins)
