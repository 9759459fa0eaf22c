"""Runs a saved model on lists of arrays, with or without engines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tostatic.runtime.backends.selection import Runner, compile_program
from tostatic.runtime.base.errors import hide_own_frames
from tostatic.runtime.ir.program import Program, Variable
from tostatic.runtime.ir.verifier import verify
from tostatic.runtime.passes import optimize
from tostatic.runtime.saving.files import load_model
from tostatic.runtime.saving.flattening import flattened
from tostatic.runtime.saving.model import Model, drop_unused_weights
from tostatic.runtime.saving.running import ModelRunner
from tostatic.runtime.saving.strided_inputs import Layouts, with_strides
from tostatic.runtime.static import programs
from tostatic.runtime.static.scope import Scope

from .partitioning import insert_engines, is_frozen

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class TensorRTOptions:
    """The settings of `Config.enable_tensorrt_engine`."""

    workspace_size: int
    precision: str
    shapes: tuple[Shapes, ...]
    """The minimum, optimal and maximum shapes of the inputs, or an empty tuple."""
    engine_cache: str | None


@dataclass(frozen=True)
class EngineOptions:
    """Settings for engines, which run on ONNX Runtime's CPU kernels unless `tensorrt` is given."""

    min_subgraph_size: int
    tensorrt: TensorRTOptions | None = None


class Predictor:
    """A saved model, ready to run from any thread. Its engines are built when it is made."""

    def __init__(self, path: Path, engines: EngineOptions | None, backend: str | None) -> None:
        self._made_from = (path, engines, backend)
        model = flattened(load_model(path))
        self._has_state = not all(
            is_frozen(x) for x in model.program.global_block().parameters if x.persistable
        )
        self._inputs, self._outputs = model.inputs, model.result
        self._size_ranges = _size_ranges(model.inputs, engines)
        self._program, self._runner = prepare(model, engines, backend)

    @property
    def program(self) -> programs.Program:
        """The optimised Program. Each `engine` op has the ops that it replaced as its block."""
        return programs.public_program(self._program)

    def get_input_names(self) -> list[str]:
        """The names of the inputs, in the order in which `run` takes them."""
        return [variable.name for variable in self._inputs]

    def get_output_names(self) -> list[str]:
        """The names of the outputs, in the order in which `run` returns them."""
        return [*self._outputs]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Run on a list of inputs, and give a list of outputs: CuPy arrays for CuPy arrays."""
        if not isinstance(inputs, list | tuple) or len(inputs) != len(self._inputs):
            raise TypeError(
                f"`run` takes a list with one array for each of {self.get_input_names()}"
            )
        if self._size_ranges:
            self._require_in_range(inputs)
        try:
            outputs = self._runner.run(inputs)
        except BaseException as error:
            hide_own_frames(error)
            raise
        found = (outputs[slot.position] for slot in self._outputs.values())
        return [np.array(value) if isinstance(value, np.generic) else value for value in found]

    def _require_in_range(self, inputs: Sequence[Any]) -> None:
        """Refuses inputs whose sizes lie outside the range that TensorRT's engines cover."""
        least, _, greatest = self._size_ranges
        for variable, value in zip(self._inputs, inputs, strict=True):
            for axis, (size, found) in enumerate(
                zip(variable.shape, np.shape(value), strict=False)
            ):
                if (
                    isinstance(size, Variable)
                    and not least[size.name] <= found <= greatest[size.name]
                ):
                    raise ValueError(
                        f"axis {axis} of `{variable}` has size {found}, but the engines were built "
                        f"for {least[size.name]} to {greatest[size.name]}: widen `min_shapes` or "
                        "`max_shapes`"
                    )

    def __reduce__(self) -> Any:
        return type(self) if self._has_state else _unpickle, self._made_from


_unpickled: dict[str, tuple[Any, Predictor]] = {}
"""Cache of unpickled predictors with their file's status, since Dask unpickles for every task."""
_MOST_UNPICKLED = 8


def _unpickle(path: Path, engines: EngineOptions | None, backend: str | None) -> Predictor:
    """A predictor that has no state, shared by all unpickled copies while its file is unchanged."""
    status, key = path.stat(), repr((path, engines, backend))
    version = status.st_ino, status.st_size, status.st_mtime_ns
    found = _unpickled.get(key)
    if found is None or found[0] != version:
        if len(_unpickled) >= _MOST_UNPICKLED:
            _unpickled.clear()
        found = _unpickled[key] = version, Predictor(path, engines, backend)
    return found[1]


def prepare(
    model: Model, engines: EngineOptions | None, backend: str | None
) -> tuple[Program, ModelRunner]:
    """Optimise and partition a model. Return the Program with `engine` ops, and its runner."""
    program = optimize(model.program)
    runnable = model.with_program(program)
    if engines is not None:
        runnable = _with_engines(runnable, engines)
        backend = "cuda" if engines.tensorrt else backend

    def compile(chosen: str, layouts: Layouts) -> Runner:
        return compile_program(with_strides(runnable.program, layouts), chosen)

    return program, ModelRunner(runnable, backend, compile)


def _with_engines(model: Model, options: EngineOptions) -> Model:
    """Puts `engine` ops into the model's Program, and gives a model that runs them."""
    from .driving import with_engines_built
    from .providers import Provider, TensorRTProvider

    provider: Provider = Provider()
    if tensorrt := options.tensorrt:
        size_ranges = _size_ranges(model.inputs, options)
        provider = TensorRTProvider(
            tensorrt.workspace_size, tensorrt.precision, size_ranges, tensorrt.engine_cache
        )
    insert_engines(model.program, provider.accepts, options.min_subgraph_size)
    verify(model.program)
    scope = Scope()
    scope.update(model.weights)
    model = model.with_program(with_engines_built(model.program, scope, provider))
    drop_unused_weights(model)
    return model


def _size_ranges(inputs: Sequence[Variable], options: EngineOptions | None) -> list[dict[str, int]]:
    """The minimum, optimal and maximum of each run-time size, by name; empty if none is given."""
    shapes = options.tensorrt.shapes if options and options.tensorrt else ()
    names = [variable.name for variable in inputs]
    ranges: list[dict[str, int]] = []
    for word, given in zip(("min", "opt", "max"), shapes, strict=False):
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"`{word}_shapes` has {unknown[0]!r}, but the inputs are {names}")
        sizes: dict[str, int] = {}
        for variable in inputs:
            shape: Sequence[Any] = given.get(variable.name, variable.shape)
            fits = len(shape) == variable.ndim and all(
                isinstance(size, int) and (size == wanted or isinstance(wanted, Variable))
                for size, wanted in zip(shape, variable.shape, strict=True)
            )
            if not fits:
                raise ValueError(f"`{word}_shapes` needs a shape for `{variable}: {variable.type}`")
            pairs = zip(variable.shape, shape, strict=True)
            sizes |= {wanted.name: size for wanted, size in pairs if isinstance(wanted, Variable)}
        if ranges and any(size < ranges[-1][symbol] for symbol, size in sizes.items()):
            raise ValueError(
                "sizes cannot shrink from `min_shapes` to `opt_shapes` to `max_shapes`"
            )
        ranges.append(sizes)
    return ranges
