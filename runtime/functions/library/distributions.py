"""The methods of `scipy.stats.norm` that finance and statistics call in inner loops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.functions.registry import NoLowering, implements

from .operands import operand
from .special import normal_probability

_ROOT_OF_TAU = math.sqrt(2 * math.pi)


def _register(name: str, compute: Callable[[Any, Any], Any]) -> None:
    @implements(f"scipy.stats.norm.{name}")
    def lowering(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        points, centre, spread = map(operand, (x, loc, scale))
        if np.result_type(points.dtype, centre.dtype, spread.dtype, 1.0) != np.float64:
            raise NoLowering
        value = compute(operand((points - centre) / spread, np.float64), spread)
        value = np.where(spread > 0, value, np.nan).copy()
        return value if value.ndim else value[()]


_register("pdf", lambda z, scale: np.exp(-(z**2) / 2.0) / _ROOT_OF_TAU / scale)
_register("logpdf", lambda z, scale: -(z**2) / 2.0 - math.log(_ROOT_OF_TAU) - np.log(scale))
_register("cdf", lambda z, scale: normal_probability(z))
_register("sf", lambda z, scale: normal_probability(-z))
