"""Distinct values, and membership."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import maximum
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES

from .operands import common_dtype, flag, gathered, make, operand, positions, remapped, reshaped
from .searching import places_among

_LARGEST_COMPARED_IN_FULL = 16
"""The most members that `isin` compares one by one, without sorting and searching them."""


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    *,
    equal_nan: Any = True,
) -> Any:
    array = operand(ar)
    if array.dtype.kind == "c":
        raise NoLowering
    wanted = [flag(x, "a `return_` option") for x in (return_index, return_inverse, return_counts)]
    flat = array.ravel()
    order: Any = np.argsort(flat, kind="stable") if any(wanted[:2]) else None
    ordered: Any = np.sort(flat) if order is None else flat[order]
    previous = remapped(ordered, flat.sizes, (maximum(AXES[0] - 1, 0),))
    differs = ordered != previous
    if array.dtype.kind == "f" and flag(equal_nan, "`equal_nan`"):
        differs = differs & ~np.isnan(previous)
    is_first = differs | (positions(flat.sizes, AXES[0]) == 0)
    (starts,) = np.nonzero(is_first)
    results = [ordered[starts]]
    if wanted[0]:
        results.append(order[starts])
    if wanted[1]:
        inverse = make(np.empty, flat.shape, np.intp)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(reshaped(inverse, array.sizes))
    if wanted[2]:
        results.append(np.append(starts, flat.shape[0])[1:] - starts)
    return tuple(results) if any(wanted) else results[0]


def _named_like(function: Any, results: tuple[Any, ...]) -> Any:
    """Wrap `results` in the named tuple of `function`, whose class NumPy does not export."""
    return type(function(0))(*results)


@implements(np.unique_all)
def unique_all(x: Any) -> Any:
    return _named_like(np.unique_all, unique(x, True, True, True, equal_nan=False))


@implements(np.unique_counts)
def unique_counts(x: Any) -> Any:
    return _named_like(np.unique_counts, unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse)
def unique_inverse(x: Any) -> Any:
    return _named_like(np.unique_inverse, unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_values)
def unique_values(x: Any) -> Any:
    if operand(x).dtype.kind != "f":
        raise NoLowering  # NumPy gives these in the order of its hash table
    return unique(x, equal_nan=False)


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    values, members = operand(element), operand(test_elements).ravel()
    dtype = common_dtype(values, members)
    if dtype.kind == "c" or (
        dtype.kind == "f" and "f" not in values.dtype.kind + members.dtype.kind
    ):
        raise NoLowering
    (count,) = members.sizes
    if isinstance(count, int) and count <= _LARGEST_COMPARED_IN_FULL:
        found = np.any(values[..., None] == members, -1)
    else:
        members = np.sort(members)
        # One item of padding makes every place readable, even if there are no members.
        places = places_among(members, values)
        padded: Any = np.concatenate([members, make(np.zeros, 1, members.dtype)])
        found = (gathered(padded, places) == values) & (places < members.shape[0])
    return operand(~found if flag(invert, "`invert`") else found).copy()


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(make(np.concatenate, (ar1, ar2), None))


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values = operand(ar1).ravel() if flag(assume_unique, "`assume_unique`") else unique(ar1)
    return values[isin(values, ar2, invert=True)]


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    is_unique = flag(assume_unique, "`assume_unique`")
    both = np.sort(
        np.concatenate([operand(x) if is_unique else unique(x) for x in (ar1, ar2)], None)
    )
    return both[:-1][both[1:] == both[:-1]]
