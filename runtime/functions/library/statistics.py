"""Averages and covariances."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.functions import checks, conversion, layout, ufuncs
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES

from .matrices import diagonal
from .operands import (
    common_dtype,
    flag,
    operand,
    with_rank,
)
from .products import conjugated


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    array = operand(a)
    high, low = (extreme(array, axis, keepdims=keepdims) for extreme in (np.max, np.min))
    return np.subtract(ufuncs.deliver(high, out, "unsafe"), low, out=out)


def _aligned(weights: Any, array: Any, axis: Any) -> Any:
    """Reshape the weights so that they broadcast against the array."""
    if weights.sizes == array.sizes:
        return weights
    kind: type[Exception]
    if axis is None:
        complaint = "Axis must be specified when shapes of a and weights differ."
        axes, kind = tuple(range(array.ndim)), TypeError
    else:
        complaint = "Shape of weights must be consistent with shape of a along specified axis."
        axes, kind = conversion.to_axes(axis, array.ndim), ValueError
        if weights.ndim == array.ndim:
            if list(axes) != sorted(axes) and len(axes) == array.ndim:
                raise NoLowering  # the sizes decide whether the weights are transposed
            axes = tuple(range(array.ndim))
    if weights.ndim != len(axes):
        raise kind(complaint)
    for size, each in zip(weights.sizes, axes, strict=True):
        checks.require_equal(size, array.sizes[each], kind, complaint)
    shape = tuple(size if k in axes else 1 for k, size in enumerate(array.sizes))
    return layout.reindexed(weights, shape, tuple(AXES[each] for each in axes))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    array = operand(a)
    if weights is None:
        mean = np.mean(array, axis, keepdims=keepdims)
        total = operand(array.size / mean.size, mean.dtype)[()]
    else:
        shares = _aligned(operand(weights), array, axis)
        dtype = common_dtype(array, shares, *([] if array.dtype.kind in "fc" else [np.float64(1)]))
        total = np.sum(shares, axis, dtype, keepdims=keepdims)
        complaint = "Weights sum to zero, can't be normalized"
        checks.require(np.all(total != 0), ZeroDivisionError, complaint)
        mean = np.sum(operand(array, dtype) * shares, axis, keepdims=keepdims) / total
    if not flag(returned, "`returned`"):
        return mean
    return mean, layout.broadcast_to(operand(total), mean.sizes).copy() if mean.ndim else total


def _variables(values: Any, in_rows: bool, dtype: Any) -> Any:
    """Arrange the observations as a matrix with one variable in each row."""
    matrix = with_rank(operand(values, dtype), 2)
    return matrix if in_rows or values.ndim == 1 else matrix.T


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    arrays = [operand(values) for values in (m, y) if values is not None]
    in_rows = flag(rowvar, "`rowvar`")
    if any(array.ndim not in (1, 2) for array in arrays):
        raise NoLowering
    if ddof is not None and operand(ddof).dtype.kind != "i":
        raise NoLowering
    if np.dtype(dtype).kind not in "fc":
        raise NoLowering
    # NumPy's releases differ on a lone row when the variables are in columns.
    if not in_rows and any(array.ndim == 2 and array.sizes[0] == 1 for array in arrays):
        raise NoLowering
    dtype = common_dtype(*arrays, np.float64(1)) if dtype is None else dtype
    matrices = [_variables(array, in_rows, dtype) for array in arrays]
    if matrices[0].sizes[0] == 0:
        raise NoLowering
    samples = np.concatenate(matrices)
    centred = samples - np.mean(samples, 1, keepdims=True)
    lost = int(not flag(bias, "`bias`")) if ddof is None else ddof
    freedom = np.maximum(operand(samples.shape[1] - lost), 0)
    return operand((centred @ conjugated(centred).T) * (1 / freedom), dtype).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if covariance.dtype.kind == "c":
        raise NoLowering
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = np.sqrt(diagonal(covariance))
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)
