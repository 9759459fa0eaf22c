"""Adapts host ops to calls on CuPy arrays, so that they get the arrays that eager code would."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import Location, TranslationError, called_from
from tostatic.runtime.base.transfers import is_on_device
from tostatic.runtime.ir.program import Operation
from tostatic.runtime.ops.structure import WRITE_OBJECTS, HostFunction

_HANDING_OVER = ("list.extend", WRITE_OBJECTS)
"""The host ops that store their arguments in the caller's objects."""


def _is_numpy_routine(function: HostFunction) -> bool:
    """Whether NumPy would dispatch this call to CuPy's routine of the same name."""
    module = function.name.rpartition(".")[0]
    return module in ("numpy", "numpy.linalg", "numpy.fft")


def follows_device(op: Operation) -> bool:
    """Whether a host op takes CuPy arrays where the plain function would pass them."""
    function: HostFunction = op.attributes["function"]
    runs_users_code = Exception in function.raises
    takes_cupy = function.name in _HANDING_OVER or function.name.startswith("cupy.")
    return runs_users_code or takes_cupy or _is_numpy_routine(function)


def handler(op: Operation, on_device: Sequence[bool]) -> Callable[..., Any]:
    """The function that runs a host op, given which of its inputs are on the GPU."""
    function: HostFunction = op.attributes["function"]
    if not any(on_device):
        return function.run
    if _is_numpy_routine(function):
        return _Routine(function, on_device, op.location)
    return _Handler(function.run, on_device)


def dense(value: Any) -> Any:
    """A host op's result as a C-contiguous array, which stays on the device if it is there."""
    if is_on_device(value):
        return value if value.flags.c_contiguous else value.copy(order="C")
    return np.asarray(value, order="C")


def on_host(value: Any) -> Any:
    """A CuPy array as a NumPy array, or as a NumPy scalar if it is 0-d."""
    if not is_on_device(value):
        return value
    array = value.get()
    return array if array.ndim else array[()]


class _Handler:
    """Calls a host op with copies of its GPU inputs, and with the others on the host."""

    def __init__(self, run: Callable[..., Any], places: Sequence[bool]) -> None:
        self._run, self._places = run, places
        self.on_device = True

    def __call__(self, *values: Any) -> Any:
        copy = sys.modules["cupy"].array
        pairs = zip(values, self._places, strict=True)
        return self._run(*(copy(value) if stays else on_host(value) for value, stays in pairs))


class _Routine(_Handler):
    """Runs CuPy's routine, or with a warning NumPy's if CuPy lacks it, an option or a dtype.

    Any other error, such as a lack of memory or of cuSOLVER, is the caller's to see.
    """

    def __init__(
        self, function: HostFunction, places: Sequence[bool], location: Location | None
    ) -> None:
        super().__init__(function.run, places)
        self._name, self._location = function.name, location
        self._is_lacking = False

    def __call__(self, *values: Any) -> Any:
        if self._is_lacking:
            return self._run(*map(on_host, values))
        # A host op copies any argument that it writes, so the Program's buffers need no copy.
        upload = sys.modules["cupy"].asarray
        try:
            return self._run(*(upload(x) if np.ndim(x) else x for x in values))
        except (TypeError, NotImplementedError, ValueError, TranslationError) as error:
            refusal = str(error).partition("\n")[0]
            # CuPy refuses some options with a `ValueError`, but that may also depend on the data.
            is_lasting = not isinstance(error, ValueError)
        results = self._run(*map(on_host, values))  # if the call is at fault, NumPy raises too
        message = f"{self._name} runs on the host, because CuPy cannot serve this call ({refusal})"
        called_from(self._location, warnings.warn)(message, RuntimeWarning)
        self._is_lacking = is_lasting
        return results
