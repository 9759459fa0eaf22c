"""`cupy.random` in compiled code: each draw is a host op that CuPy makes on the device."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.host import Result, call_on_host

_DRAWS = frozenset(
    """rand randn random random_sample standard_normal normal uniform randint exponential lognormal
    laplace logistic gumbel gamma beta poisson binomial standard_exponential""".split()
)
"""The supported draws, whose results have the `size` and the `dtype` that they are given."""


def draw(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Stage a call of a function of `cupy.random`."""
    name = f"cupy.random.{function.__name__}"
    if function.__name__ == "seed":
        call_on_host(name, function, args, kwargs)
        return None
    if function.__name__ not in _DRAWS:
        raise TranslationError(
            f"`{name}` is not available in compiled code",
            "call it outside the compiled function, or wrap it in `tostatic.py_func`",
        )
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    dtype = np.dtype(kwargs.get("dtype", bound.arguments.get("dtype", float)))
    size = bound.arguments["size"]
    if size is None:
        if any(getattr(value, "ndim", 0) for value in bound.arguments.values()):
            raise TranslationError(f"`{name}` is given arrays, but no size", "pass `size=`")
        size = ()
    result = Result(dtype, functions.call(np.empty, (size,), {}).sizes)

    def run(*real_args: Any, **real_kwargs: Any) -> list[Any]:
        return [function(*real_args, **real_kwargs)]

    return call_on_host(name, run, args, kwargs, [result], (ValueError,))[0]
