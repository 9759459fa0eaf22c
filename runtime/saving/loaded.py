"""The callable that `jit.load` returns."""

from __future__ import annotations

import collections
import functools
import hashlib
import inspect
import threading
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from tostatic.runtime.backends.selection import Runner, compile_program, require_known
from tostatic.runtime.base import exchange
from tostatic.runtime.base.errors import TranslationError, hide_own_frames
from tostatic.runtime.base.nests import Slot
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.static.programs import Program, public_program
from tostatic.runtime.tensor.lod_tensor import LoDTensor, data_of
from tostatic.runtime.tensor.tensor import Tensor

from . import portable
from .model import Model
from .reading import decode
from .running import ModelRunner
from .strided_inputs import Layouts, with_strides
from .writing import encode

_MOST_RUNNERS = 16
_runners: collections.OrderedDict[tuple[bytes, str, Layouts], Runner] = collections.OrderedDict()
"""An LRU cache of compiled Programs: a Dask worker unpickles a function for every task."""
_runners_lock = threading.Lock()


class LoadedFunction:
    """A saved function, loaded again: it takes the same arguments and gives the same results."""

    def __init__(
        self, model: Model, backend: str | None = None, runner: ModelRunner | None = None
    ) -> None:
        require_known(backend)
        self._model, self._backend = model, backend
        self._runner = runner or ModelRunner(model, backend, functools.partial(_compile, model))
        self.__name__ = model.name
        self.__signature__ = _signature(model.arguments)

    @property
    def program(self) -> Program:
        """A copy of its Program, in which the weights are persistable inputs."""
        return public_program(self._model.program).clone()

    def eval(self) -> LoadedFunction:
        """Changes nothing: a Layer stays in the mode in which it was saved."""
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_context() is not None:
            raise TranslationError(
                f"the loaded `{self.__name__}` cannot be compiled into another function",
                "call it outside the compiled function, or wrap it in `tostatic.py_func`",
            )
        model = self._model
        given: Mapping[str, Any]
        if kwargs or len(args) != len(model.arguments):
            given = self.__signature__.bind(*args, **kwargs).arguments
        else:
            given = dict(zip(model.arguments, args, strict=True))
        inputs: list[Any] = [None] * len(model.inputs)
        for name, value in given.items():
            _take(model.arguments[name], value, name, inputs)
        try:
            outputs = self._runner.run(inputs)
        except BaseException as error:
            hide_own_frames(error)
            raise
        return portable.fill(model.result, outputs, any(isinstance(x, Tensor) for x in inputs))

    def __reduce__(self) -> Any:
        return _unpickle, (*encode(self._model), self._backend)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{variable}: {variable.type}" for variable in self._model.inputs)
        return f"<loaded function {self.__name__}({inputs})>"


def _unpickle(graph: str, tensors: dict[str, Any], backend: str | None) -> LoadedFunction:
    # Weights that arrive out of band may be read-only, or shared with another copy.
    model = decode(graph, tensors)
    for variable in model.program.global_block().parameters:
        if variable.persistable and variable.table is None:
            weight = model.weights[variable.name]
            if variable.home is not None or not weight.flags.aligned:
                model.weights[variable.name] = weight.copy()
    return LoadedFunction(model, backend)


def _compile(model: Model, backend: str, layouts: Layouts) -> Runner:
    """Compiles a model's Program, or reuses the code of an equal one with any weights."""
    graph, tensors = encode(model, with_weights=False)
    digest = hashlib.sha256(graph.encode())
    for array in tensors.values():
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    key = (digest.digest(), backend, layouts)
    with _runners_lock:
        runner = _runners.pop(key, None)
    runner = runner or compile_program(with_strides(model.program, layouts), backend)
    with _runners_lock:
        _runners[key] = runner
        if len(_runners) > _MOST_RUNNERS:
            _runners.popitem(last=False)
    return runner


def _signature(arguments: Mapping[str, Any]) -> inspect.Signature:
    """The loaded function's signature, in which trailing constants are optional."""
    parameters: list[inspect.Parameter] = []
    is_optional = True
    for name, nest in reversed([*arguments.items()]):
        is_optional = is_optional and not portable.slots(nest)
        default = nest if is_optional else inspect.Parameter.empty
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters.insert(0, inspect.Parameter(name, kind, default=default))
    return inspect.Signature(parameters)


def _require_layout(value: Any, axes: tuple[int, ...], path: str) -> None:
    """Refuses an array whose memory order differs from the one that the Program relies on."""
    array = exchange.as_native(data_of(value.values if isinstance(value, LoDTensor) else value))
    if getattr(array, "ndim", 0) == len(axes):
        if not array.transpose(np.argsort(axes).tolist()).flags.c_contiguous:
            raise TranslationError(
                f"what the saved function does depends on the memory layout of `{path}`, "
                "and it was saved for a C-contiguous array",
                f"pass `np.ascontiguousarray({path})`",
            )


def _take(nest: Any, value: Any, path: str, inputs: list[Any]) -> None:
    """Puts each array of an argument at its slot's position, and checks all the rest."""
    if isinstance(nest, Slot):
        if nest.axes is not None:
            _require_layout(value, nest.axes, path)
        inputs[nest.position] = value
    elif isinstance(nest, dict):
        if not isinstance(value, Mapping) or value.keys() != nest.keys():
            raise TypeError(f"`{path}` was saved as a dict with the keys {[*nest]}")
        for key, item in nest.items():
            _take(item, value[key], f"{path}[{key!r}]", inputs)
    elif isinstance(nest, SimpleNamespace):
        for name, item in vars(nest).items():
            if not hasattr(value, name):
                raise TypeError(f"`{path}` was saved as an object with the attribute `{name}`")
            _take(item, getattr(value, name), f"{path}.{name}", inputs)
    elif isinstance(nest, list | tuple):
        if not isinstance(value, list | tuple) or len(value) != len(nest):
            raise TypeError(f"`{path}` was saved as a list or tuple of {len(nest)} items")
        for position, item in enumerate(nest):
            _take(item, value[position], f"{path}[{position}]", inputs)
    elif type(value) is not type(nest) or repr(value) != repr(nest):
        shown = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else repr(value)
        raise ValueError(
            f"`{path}` was saved as the constant {nest!r}, so it cannot be {shown:.80}: "
            'for a number that varies, save with `InputSpec([], "float64")` or "int64"'
        )
