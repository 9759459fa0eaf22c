"""`np.sort`, `np.argsort` and their methods. Every kind of sort is staged as a stable one."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.ops import structure
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array

from .conversion import as_array, destination, to_axis
from .layout import copied, layout_like, transposed
from .reductions import along
from .registry import implements, method
from .ufuncs import deliver


def _ordered(array: Array, axis: int, kind: Any, stable: Any, positions: bool) -> Array:
    np.zeros(1).sort(kind=kind, stable=stable)  # NumPy validates the options
    order = [*(each for each in range(array.ndim) if each != axis), axis]
    values = transposed(array, order).read()
    return Array.new(current_context().emit(structure.sort, values, positions=positions), order)


@implements(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    array = as_array(a)
    array, axis = along(array, axis) if axis is None else (array, to_axis(axis, array.ndim))
    layout = layout_like(array)
    return layout.new(layout.read(_ordered(array, axis, kind, stable, positions=False)))


@method("sort")
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    array = destination(as_array(a))
    ordered = _ordered(array, to_axis(axis, array.ndim), kind, stable, positions=False)
    deliver(ordered, array)


@method("argsort")
@implements(np.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return copied(_ordered(*along(a, axis), kind, stable, positions=True), "C")
