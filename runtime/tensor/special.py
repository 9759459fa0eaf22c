"""The functions that Layers need beyond NumPy, for Tensors and arrays on the host or a GPU."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from tostatic.runtime.base.transfers import is_on_device
from tostatic.runtime.functions import as_array
from tostatic.runtime.ops import elementwise
from tostatic.runtime.staging.context import active_context, current_context
from tostatic.runtime.staging.values import Array, Staged

from .tensor import Tensor, apply


def _special(name: str, x: Any) -> Any:
    """Calls the function of `scipy.special` with this name: as an op, on the host or on a GPU."""
    if isinstance(x, Staged) and not isinstance(x, Array) or not hasattr(x, "dtype"):
        return _special(name, np.asarray(x) if active_context() is None else as_array(x))[()]
    if x.dtype not in (np.float32, np.float64):
        wide = _special(name, x.astype(np.float32))
        return wide.astype(x.dtype) if x.dtype.kind == "f" else wide
    if isinstance(x, Staged):
        return Array.new(current_context().emit(elementwise.ELEMENTWISE[name], x.read()))
    module = "cupyx.scipy.special" if is_on_device(x) else "scipy.special"
    return getattr(importlib.import_module(module), name)(x)


def expit(x: Any) -> Any:
    return apply(_special, "expit", x) if isinstance(x, Tensor) else _special("expit", x)


def erf(x: Any) -> Any:
    return apply(_special, "erf", x) if isinstance(x, Tensor) else _special("erf", x)


def without_gradient(x: Any) -> Any:
    """The value of a Tensor or a plain array, with no gradient flowing through it."""
    if isinstance(x, Tensor):
        return x.detach()
    if active_context() is None:
        return x
    return Array.new(current_context().emit(elementwise.stop_gradient, x.read()))
