"""The functions that make Tensors. They have Paddle's signatures, and its default of float32."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tostatic.runtime.base import exchange, transfers
from tostatic.runtime.base.places import CPUPlace, CUDAPlace, moved_to, require_place
from tostatic.runtime.base.trees import flatten
from tostatic.runtime.functions.conversion import refuse_foreign_while_tracing
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.staging.values import Scalar, Staged

from . import randomness
from .array_functions import computed
from .tape.memory import exposed
from .tensor import Tensor, apply, staged_tape

if TYPE_CHECKING:
    from .lod_tensor import LoDTensor

_DEFAULT_TYPES = {"float64": "float32", "complex128": "complex64"}
_FROM_LOD_TENSORS: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
"""The Tensors that `from_dlpack` made from LoDTensors, by id. `to_tensor` shares their memory."""


def _is_python_data(data: Any) -> bool:
    return all(x.weak if isinstance(x, Scalar) else not hasattr(x, "dtype") for x in flatten(data))


def to_tensor(
    data: Any,
    dtype: Any = None,
    place: CPUPlace | CUDAPlace | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A Tensor of `data`. Python floats become float32; arrays keep their dtype.

    Numbers, lists, NumPy and CuPy arrays and Tensors are copied. A `LoDTensor` (also by way of
    `from_dlpack`), a DLPack capsule and another library's array are shared, unless `dtype` or
    `place` calls for a copy.
    """
    from .lod_tensor import LoDTensor

    require_place(place)
    if isinstance(data, LoDTensor):
        made = data.values if isinstance(data.values, Tensor) else Tensor._wrap(data.values)
        if not isinstance(made._data, Staged):
            exposed(made._data)
    elif isinstance(data, Tensor):
        made = data.detach() if id(data) in _FROM_LOD_TENSORS else data.detach().copy(order="K")
    elif transfers.is_on_device(data):
        made = Tensor._wrap(data.copy(order="K"))
    elif active_context() is None and exchange.is_foreign(data):
        made = from_dlpack(data)
    else:
        made = apply(np.array, data, dtype)
        if active_context() is not None:
            made = Tensor._wrap(staged_tape().unshared(made._data))
        elif not made.stop_gradient:
            made = made.detach()
        if dtype is None and _is_python_data(data):
            dtype = _DEFAULT_TYPES.get(made.dtype.name)
    if dtype is not None:
        made = made.astype(dtype, copy=False)
    if made.dtype.kind not in "biufc":
        raise TypeError(f"a Tensor holds numbers or bools, not {made.dtype}")
    if place is not None and active_context() is None and made.place != place:
        made = Tensor._wrap(moved_to(made._data, place))
    if stop_gradient is not True:
        made.stop_gradient = stop_gradient
    return made


def from_dlpack(source: Any) -> Tensor:
    """A Tensor on the memory of a DLPack capsule, or of an object with `__dlpack__`."""
    from .lod_tensor import LoDTensor

    if isinstance(source, Tensor):
        return source.detach()
    refuse_foreign_while_tracing()
    source = to_dlpack(source) if isinstance(source, LoDTensor) else source
    made = Tensor._wrap(exposed(exchange.imported(source)))
    if exchange.is_marked(source):
        _FROM_LOD_TENSORS[id(made)] = made
    return made


def to_dlpack(x: Tensor | LoDTensor) -> Any:
    """A DLPack capsule on the memory of `x`. It can be used once."""
    from .lod_tensor import LoDTensor

    if isinstance(x, LoDTensor):
        return exchange.marked(to_dlpack(x._as_tensor()))
    if not isinstance(x, Tensor):
        raise TypeError(f"to_dlpack takes a Tensor, not a {type(x).__name__}")
    # Every consumer takes a legacy capsule, but only a versioned one has a read-only flag.
    is_writeable = getattr(x._real("DLPack").flags, "writeable", True)
    return x.__dlpack__(max_version=None if is_writeable else (1, 0))


def _or(dtype: Any, default: str) -> Any:
    return default if dtype is None else dtype


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    """A Tensor of zeros, of float32 by default."""
    return computed(np.zeros, shape, _or(dtype, "float32"))


def ones(shape: Any, dtype: Any = None) -> Tensor:
    """A Tensor of ones, of float32 by default."""
    return computed(np.ones, shape, _or(dtype, "float32"))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """A Tensor filled with `fill_value`, of float32 by default whatever that value's type."""
    return computed(np.full, shape, fill_value, _or(dtype, "float32"))


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    """Zeros with the shape and the place of `x`, and by default its dtype."""
    return computed(np.zeros_like, x, dtype)


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    """Ones with the shape and the place of `x`, and by default its dtype."""
    return computed(np.ones_like, x, dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """`fill_value` with the shape and the place of `x`, and by default its dtype."""
    return computed(np.full_like, x, fill_value, dtype)


def eye(num_rows: Any, num_columns: Any = None, dtype: Any = None) -> Tensor:
    """Ones on the diagonal, of float32 by default."""
    return computed(np.eye, num_rows, num_columns, dtype=_or(dtype, "float32"))


def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Evenly spaced numbers from `start` up to `end`. Ints give int64, and floats float32."""
    result = computed(np.arange, *((0, start) if end is None else (start, end)), step, dtype=dtype)
    return result if dtype else result.astype(_DEFAULT_TYPES.get(result.dtype.name, result.dtype))


def linspace(start: Any, stop: Any, num: Any, dtype: Any = None) -> Tensor:
    """`num` evenly spaced numbers, both ends included, of float32 by default."""
    return computed(np.linspace, start, stop, num, dtype=_or(dtype, "float32"))


def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of `x`, through which gradients flow: a new Tensor, or else `output`."""
    if output is None:
        return x.clone() if isinstance(x, Tensor) else to_tensor(x)
    output[...] = x
    return output


def randn(shape: Any, dtype: Any = None) -> Tensor:
    """Draws from the standard normal distribution."""
    return Tensor._wrap(randomness.normal(shape, _or(dtype, "float32")))


def rand(shape: Any, dtype: Any = None) -> Tensor:
    """Draws from the uniform distribution on [0, 1)."""
    return Tensor._wrap(randomness.uniform(shape, _or(dtype, "float32")))


def uniform(shape: Any, dtype: Any = None, min: float = -1.0, max: float = 1.0) -> Tensor:
    """Draws from the uniform distribution between `min` and `max`."""
    return rand(shape, dtype) * (max - min) + min


def randint(low: Any = 0, high: Any = None, shape: Any = (1,), dtype: Any = None) -> Tensor:
    """Draws from the integers in [low, high), or without `high`, from those in [0, low)."""
    low, high = (0, low) if high is None else (low, high)
    return Tensor._wrap(randomness.integers(low, high, shape, _or(dtype, "int64")))


def randperm(n: Any, dtype: Any = "int64") -> Tensor:
    """The integers in [0, n), in a random order."""
    return Tensor._wrap(randomness.permutation(n, dtype))
