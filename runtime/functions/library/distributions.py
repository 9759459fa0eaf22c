"""Frozen SciPy distributions, and the methods of `norm` that inner loops call."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import map_leaves
from tostatic.runtime.functions.registry import CallableStandIn, NoLowering, implements

from .objects import kept
from .operands import make, operand
from .purity import DISTRIBUTION_METHODS
from .special import normal_probability

_ROOT_OF_TAU = math.sqrt(2 * math.pi)
_PARAMETER_NAMES = {"pmf": "k", "logpmf": "k", "ppf": "q", "isf": "q"}
"""The name of the one parameter of each method of a frozen distribution, if it is not `x`."""


def _register(name: str, compute: Callable[[Any, Any], Any]) -> None:
    """Register a method of `norm`. `compute` gets the standardised points and the scale."""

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


class Frozen:
    """Proxy for a frozen SciPy distribution, whose methods append its parameters to their call."""

    def __init__(self, distribution: Any, /, *args: Any, **kwargs: Any) -> None:
        self._distribution = distribution
        self._args, self._kwargs = map_leaves(kept, (args, kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in DISTRIBUTION_METHODS:
            raise TranslationError(
                f"`{name}` of a SciPy distribution cannot be compiled",
                "draw with `np.random`, or call it outside the compiled function",
            )
        return _Method(getattr(self._distribution, name), self._args, self._kwargs)


class _Method(CallableStandIn):
    """A distribution's method with the frozen parameters bound."""

    def __init__(self, method: Any, args: Any, kwargs: Any) -> None:
        self._method, self._args, self._kwargs = method, args, kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        name = _PARAMETER_NAMES.get(self._method.__name__, "x")
        parameter = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        (points,) = inspect.Signature([parameter]).bind(*args, **kwargs).args
        return make(self._method, points, *self._args, **self._kwargs)
