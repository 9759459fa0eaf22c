"""The identity of values that tracing makes anew: items of staged lists, and merged records.

A record, here, is a tuple or a Tensor. Either is carried through a Program as its parts alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import substitute, symbols_in
from tostatic.runtime.functions.checks import refuse_unless
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.storage import AliasingError
from tostatic.runtime.staging.values import Array, Scalar, from_index
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing.records import MaybeOneItemError
from tostatic.translator.tracing.strategy import Request, Retry
from tostatic.translator.tracing.trace import current_trace

from .conditions import Truth, convert_all, convert_any, truth

_FIX = "keep a flag or a position instead"


def _cause(noun: str) -> str:
    return f"whether these are one {noun} depends on the data"


def unknown_identity(noun: str = "array") -> AliasingError:
    return AliasingError(_cause(noun), _FIX)


def is_one_array(left: Any, right: Any) -> Truth:
    """Whether two arrays were read from the same position of a staged list."""
    if not (isinstance(left, Array) and isinstance(right, Array)):
        return False
    has_item = left.item_of is not None or right.item_of is not None
    if not has_item or left.storage is not right.storage or left.ndim != right.ndim:
        return False
    gaps = [a - b for a, b in zip(left.window.map, right.window.map, strict=True)]
    offsets = (substitute(gap, dict.fromkeys(AXES, 0)) for gap in gaps)
    distance = sum(abs(from_index(offset)) for offset in offsets)
    if left.item_of is None or right.item_of is None:
        # The other may be a view of an item, or an item that a branch or a loop has carried.
        _require_distinct(truth(distance != 0), "array")
        return False
    is_alike = left.item_of is right.item_of and {*AXES}.isdisjoint(symbols_in(gaps))
    return is_alike and truth(distance == 0)


def require_two_records(left: Any, right: Any) -> None:
    """Refuse or retrace if one of two records was made anew, and so may stand for the other."""
    trace, noun = current_trace(), type(left).__name__
    are_items = [id(each) in trace.rebuilt_items for each in (left, right)]
    are_merged = [id(each) in trace.merged_records for each in (left, right)]
    if not any(are_items + are_merged) or type(left) is not type(right):
        return
    if (differ := _differ(left, right)) is True:
        return
    if all(are_items):
        raise unknown_identity(noun)
    if any(are_merged) and trace.strategy.merges_records:
        raise Retry(Request.KEEP_IDENTITIES)
    # Once older records keep their identities, a merged one can only be another merged one.
    if any(are_items) or all(are_merged):
        _require_distinct(differ, noun)


def _differ(left: Any, right: Any) -> Truth:
    """Whether two values have contents that one object, read twice, could not have."""
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return _differ(left._data, right._data)
    if isinstance(left, Array) and isinstance(right, Array):
        return left.storage is not right.storage and right.storage not in left.storage.aliases
    if isinstance(left, tuple) and isinstance(right, tuple):
        tests = (lambda a=a, b=b: _differ(a, b) for a, b in zip(left, right, strict=True))
        return truth(convert_any(False, *tests)) if len(left) == len(right) else True
    if all(isinstance(each, Scalar | int | float | np.number) for each in (left, right)):
        # A NaN is unequal even to itself.
        return truth(convert_all(left != right, lambda: left == left))
    return False


def _require_distinct(differ: Truth, noun: str) -> None:
    """Refuse two objects unless they differ. As a last resort, that is checked at run time."""
    if differ is False:
        raise unknown_identity(noun)
    if differ is not True:
        if not current_trace().strategy.checks_identities:
            raise MaybeOneItemError(_cause(noun), _FIX)
        refuse_unless(differ.read(), _cause(noun), _FIX)
