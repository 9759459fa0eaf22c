"""Runs a model's Program on flat lists of arrays."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels import arrays
from tostatic.runtime.backends.selection import Runner, choose
from tostatic.runtime.base import exchange, transfers
from tostatic.runtime.ir.program import Variable
from tostatic.runtime.tensor.lod_tensor import LoDTensor, data_of, require_matching

from .model import Model
from .strided_inputs import Layouts, run_time_strides, signs_of

_ACCEPTED = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}
"""For each kind of dtype, the kinds of Python numbers that an input of that kind takes."""


class ModelRunner:
    """Checks a model's inputs and runs it, with its weights moved to the back end's device.

    `compile` is called once for each back end and `Layouts`.
    """

    def __init__(
        self, model: Model, backend: str | None, compile: Callable[[str, Layouts], Runner]
    ) -> None:
        self._model, self._backend, self._compile = model, backend, compile
        self._parameters = model.program.global_block().parameters
        self._weights = [variable for variable in self._parameters if variable.persistable]
        self._written = [variable for variable in model.inputs if variable.home is not None]
        self._runners: dict[tuple[str, Layouts], Runner] = {}
        self._current: tuple[str, dict[Any, Any]] = ("", {})
        self._lock = threading.Lock()

    def prepare(self, backend: str, layouts: Layouts = ()) -> tuple[Runner, dict[Any, Any]]:
        """The runner, and the value that it takes for each weight."""
        current, key = self._current, (backend, layouts)
        if current[0] != backend or key not in self._runners:
            with self._lock:
                if key not in self._runners:
                    self._runners[key] = self._compile(backend, layouts)
                values = {x: self._place(x, backend == "cuda") for x in self._weights}
                current = self._current = backend, values
        return self._runners[key], current[1]

    def _place(self, variable: Variable, on_device: bool) -> Any:
        """The value that the Program takes for a weight, which is moved to the device first."""
        weights, name = self._model.weights, variable.name
        if variable.table is not None:
            return weights[name]._handle
        if not variable.shape:
            return weights[name][()]
        # There is one copy, since the Program may write to it.
        weights[name] = transfers.moved(weights[name], on_device)
        return weights[name]

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Run the Program. Its outputs are on the GPU if an input is."""
        given: dict[Variable, Any] = {}
        for variable, value in zip(self._model.inputs, inputs, strict=True):
            if variable.lod:
                given.update(zip(variable.lod, _offsets(variable, value), strict=True))
                value = value.values
            given[variable] = _checked(variable, exchange.as_native(data_of(value)))
        on_device = any(map(transfers.is_on_device, given.values()))
        backend = choose(self._backend, on_device)
        values, copies = _sizes(given) | given, {}
        layouts: Layouts = ()
        strides: list[int] = []
        for variable, value in given.items():
            if arrays.is_dense(value):
                continue
            if _can_stay(variable, value, backend):
                layouts += ((self._parameters.index(variable), signs_of(value)),)
                strides += run_time_strides(value)
            else:
                values[variable] = value.copy()
                if variable.home is not None:
                    copies[variable] = values[variable].copy()
        if self._written:
            self._require_separate(given)
        runner, weights = self.prepare(backend, layouts)
        values |= weights
        try:
            outputs = runner(*[values[variable] for variable in self._parameters], *strides)
        finally:
            for variable, before in copies.items():
                arrays.store_changes(given[variable], before, values[variable])
        return outputs if on_device or backend != "cuda" else [*map(transfers.to_host, outputs)]

    def _require_separate(self, given: dict[Variable, Any]) -> None:
        for written in self._written:
            if not getattr(given[written].flags, "writeable", True):
                raise ValueError(f"the Program writes to `{written}`, which is read-only")
            for variable, value in given.items():
                if variable is not written and _share_memory(given[written], value):
                    raise ValueError(
                        f"the Program writes to `{written}`, which shares memory with "
                        f"`{variable}`: pass a copy of one of them"
                    )


def _can_stay(variable: Variable, value: Any, backend: str) -> bool:
    """Whether a strided argument can be used in place. One that is uploaded becomes dense."""
    if not arrays.is_aligned(value):
        return False
    if arrays.overlaps_itself(value):
        return variable.home is None
    return backend != "cuda" or transfers.is_on_device(value)


def _share_memory(first: Any, second: Any) -> bool:
    alike = transfers.is_on_device(first) == transfers.is_on_device(second)
    return alike and bool(np.may_share_memory(first, second) and np.shares_memory(first, second))


def _offsets(variable: Variable, value: Any) -> Sequence[Any]:
    if not isinstance(value, LoDTensor) or len(value._offsets) != len(variable.lod):
        raise TypeError(f"`{variable}` is a LoDTensor with {len(variable.lod)} levels of offsets")
    require_matching(value, f"`{variable}`")
    return value._offsets


def _checked(variable: Variable, value: Any) -> Any:
    """An input as an array. Raises unless it has the dtype and the fixed sizes of `variable`."""
    if not transfers.is_on_device(value):
        is_typed = isinstance(value, np.ndarray | np.generic)
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"`{variable}` is a masked array, whose mask would be lost")
        array = np.asarray(value)
        # Python numbers have no dtype of their own, and take any that is of their kind or wider.
        if not is_typed and (array.dtype.kind in _ACCEPTED[variable.dtype.kind] or not array.size):
            array = np.asarray(value, variable.dtype)
        value = array
    if value.dtype != variable.dtype:
        raise TypeError(
            f"`{variable}` has dtype {value.dtype}, but the Program takes {variable.dtype}"
        )
    if value.ndim != variable.ndim or any(
        type(wanted) is int and wanted != size
        for wanted, size in zip(variable.shape, value.shape, strict=True)
    ):
        wanted = tuple(size if type(size) is int else None for size in variable.shape)
        raise ValueError(f"`{variable}` has shape {value.shape}, but the Program takes {wanted}")
    return value


def _sizes(given: dict[Variable, Any]) -> dict[Any, Any]:
    """The value of each run-time size. Inputs that share a size have to agree on it."""
    sizes: dict[Any, int] = {}
    for variable, value in given.items():
        for symbol, size in zip(variable.shape, value.shape, strict=True):
            if type(symbol) is not int and sizes.setdefault(symbol, size) != size:
                raise ValueError(f"`{variable}` has size {size} where {sizes[symbol]} is needed")
    return sizes
