"""Serving a saved model, with parts of it on ONNX Runtime or TensorRT."""

from __future__ import annotations

import importlib.util
import operator
import os
from collections.abc import Mapping, Sequence

from tostatic.runtime.backends.selection import require_known as _require_known
from tostatic.runtime.engines import predictor as _predictor
from tostatic.runtime.engines.predictor import Predictor
from tostatic.runtime.saving.files import as_path as _as_path

__all__ = ["Config", "Predictor", "create_predictor"]

_PRECISIONS = ("float32", "float16")


class Config:
    """Settings for running the model that `jit.save` wrote to `path`; by default, without engines.

    `backend` is as for `to_static`, and runs whatever no engine takes. Of the two `enable`
    methods, the one called last holds.
    """

    def __init__(self, path: str | os.PathLike[str], *, backend: str | None = None) -> None:
        _require_known(backend)
        self._path, self._backend = _as_path(path).absolute(), backend
        self._engines: _predictor.EngineOptions | None = None

    def enable_onnxruntime(self, min_subgraph_size: int = 3) -> None:
        """Run each group of at least that many convertible ops on ONNX Runtime, on the CPU."""
        self._engines = _predictor.EngineOptions(_positive("min_subgraph_size", min_subgraph_size))

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 2**30,
        *,
        min_subgraph_size: int = 3,
        precision: str = "float32",
        min_shapes: Mapping[str, Sequence[int]] | None = None,
        opt_shapes: Mapping[str, Sequence[int]] | None = None,
        max_shapes: Mapping[str, Sequence[int]] | None = None,
        engine_cache: str | os.PathLike[str] | None = None,
    ) -> None:
        """Run the convertible groups of ops on TensorRT, and the rest as CUDA kernels.

        workspace_size
            The bytes of GPU memory that TensorRT may use for its own work.
        precision
            "float16" lets TensorRT compute float32 ops in half precision.
        min_shapes, opt_shapes, max_shapes
            By input name, the least, the usual and the greatest shape. Give all three or none.
        engine_cache
            A folder in which built engines are kept for later processes.
        """
        if self._backend not in (None, "cuda"):
            raise ValueError(f'TensorRT goes with the backend "cuda", not {self._backend!r}')
        if precision not in _PRECISIONS:
            raise ValueError(f"precision is one of {_PRECISIONS}, not {precision!r}")
        given = [shapes for shapes in (min_shapes, opt_shapes, max_shapes) if shapes is not None]
        if len(given) not in (0, 3) or not all(isinstance(shapes, Mapping) for shapes in given):
            raise ValueError(
                "give min_shapes, opt_shapes and max_shapes together, as dicts by name"
            )
        shapes = tuple(
            {name: [_positive("a size", size) for size in shape] for name, shape in each.items()}
            for each in given
        )
        folder = None if engine_cache is None else str(_as_path(engine_cache).absolute())
        self._engines = _predictor.EngineOptions(
            _positive("min_subgraph_size", min_subgraph_size),
            _predictor.TensorRTOptions(
                _positive("workspace_size", workspace_size), precision, shapes, folder
            ),
        )


def create_predictor(config: Config) -> Predictor:
    """Load the model and build its engines. Where TensorRT is missing, that is an error."""
    if not isinstance(config, Config):
        raise TypeError(f"create_predictor takes a Config, not {config!r:.80}")
    if config._engines and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise ImportError("engines need onnx and onnxruntime: pip install 'tostatic[onnx]'")
    return Predictor(config._path, config._engines, config._backend)


def _positive(name: str, value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is an int, not {value!r}")
    if operator.index(value) < 1:
        raise ValueError(f"{name} is at least 1, not {value}")
    return operator.index(value)
