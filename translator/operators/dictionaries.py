"""Dict look-up by a data-dependent number, among the keys that the dict already has."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions.checks import refuse_unless
from tostatic.runtime.staging.values import Scalar
from tostatic.translator.tracing.trace import current_trace

from . import lists
from .conditions import choose
from .ranges import to_index

_MOST_KEYS_WRITTEN = 64


def comes_from_data(key: Scalar) -> bool:
    """Whether `key` depends on more than loop counters, so that unrolling cannot fix it."""
    trace = current_trace()
    counted = set().union(*(loop.parameters for loop in trace.loops if loop.count is not None))
    return any(each.shape or each not in counted for each in trace.evaluator.unknowns(key.read()))


def is_keyed_by_data(table: Any, key: Any) -> bool:
    """Whether a number from the data is looked up in a dict whose keys are all exact as floats."""
    if not (isinstance(table, dict) and isinstance(key, Scalar) and dict.__len__(table)):
        return False
    return comes_from_data(key) and all(
        isinstance(each, numbers.Real) and abs(np.asarray(each).item()) < 2**53
        for each in dict.keys(table)
    )


def widened(key: Any) -> Any:
    """Convert a narrow float to float64, so that `==` agrees with a look-up by hash.

    `np.float32(0.1)` equals 0.1, but a set that holds either one does not contain the other.
    """
    is_narrow = isinstance(key, Scalar | np.floating) and key.dtype.char in "ef"
    return key.astype(np.float64) if is_narrow else key


def _search(table: dict[Any, Any], key: Scalar) -> tuple[Any, Any]:
    """Return staged values for whether the key is present, and for its position if so."""
    matches = functions.binary("eq", functions.as_array(np.array([*dict.keys(table)])), key)
    return matches.any(), matches.argmax()


def look_up(table: dict[Any, Any], key: Scalar, missing: Callable[[], Any]) -> Any:
    """Stage `table[key]`, with `missing()` as the result where the key is absent."""
    found, position = _search(table, key)
    values = [*dict.values(table)]
    return choose(found, lambda: lists.get_item(values, to_index(position)), missing)


def new_key_error() -> TranslationError:
    return TranslationError(
        "a key that comes from the data is added to this dict",
        "give the dict all its keys beforehand, or index an array",
    )


def replace(table: dict[Any, Any], key: Scalar, store: Callable[[Any], None]) -> None:
    """Call `store` on the key of the table that equals `key`."""
    keys = [*dict.keys(table)]
    if len(keys) > _MOST_KEYS_WRITTEN:
        store(key.concrete("writing to this dict", "index an array instead"))
        return
    found, position = _search(table, key)
    refusal = new_key_error()
    refuse_unless(found, refusal.cause, refusal.fix)

    def among(low: int, high: int) -> None:
        middle = (low + high) // 2
        if middle == low:
            store(keys[low])
        else:
            choose(position < middle, lambda: among(low, middle), lambda: among(middle, high))

    among(0, len(keys))
