"""The commonest metrics of `scipy.spatial.distance.cdist`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.functions import checks, layout
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES

from .operands import operand


@implements("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    left, right = operand(XA), operand(XB)
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        raise NoLowering
    if any(each.ndim != 2 or each.dtype.kind == "c" for each in (left, right)):
        raise NoLowering
    complaint = "XA and XB must have the same number of columns (i.e. feature dimension.)"
    checks.require_equal(left.sizes[1], right.sizes[1], ValueError, complaint)
    right = layout.reindexed(right, (right.sizes[0], left.sizes[1]), AXES[:2])
    gaps = operand(left, np.float64)[:, None] - operand(right, np.float64)
    totals = np.sum(np.abs(gaps) if metric == "cityblock" else gaps * gaps, -1).copy()
    return np.sqrt(totals) if metric == "euclidean" else totals
