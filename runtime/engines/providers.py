"""Execution providers for engines: ONNX Runtime's own CPU kernels, or TensorRT."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail

from tostatic.kernels import cpu
from tostatic.kernels.index import substitute, symbols_in
from tostatic.runtime.ir.program import Operation, Variable
from tostatic.runtime.onnx.conversion import is_convertible

TENSORRT = "TensorrtExecutionProvider"
_FATAL_ONLY = 4
"""Log level that prints only fatal errors, since the others arrive as exceptions."""
_TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"
"""Environment variable that is the only way to stop TensorRT multiplying float32 in TF32."""
_PROFILE_LACKS_INPUT = "no associated shape profiles"
"""Text of TensorRT's error when it splits a graph and a part has an input of varying shape."""


class Provider:
    """ONNX Runtime on the CPU."""

    on_device = False

    def accepts(self, op: Operation) -> bool:
        """Whether an engine of this provider should run the op."""
        # A step of a `Loop` costs more than a kernel of ours.
        return is_convertible(op, loops=False)

    def settings(self, inputs: Mapping[str, Variable]) -> dict[str, str]:
        """Return everything that the engine depends on besides its graph and weights."""
        return {"threads": str(cpu.thread_count())}

    def session(self, model: bytes, settings: Mapping[str, str], key: str) -> Any:
        """Builds the ONNX Runtime session of a serialised model. `key` is the engine's hash."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = int(settings["threads"])
        # Our own threads take over between engines.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def wait_for_inputs(self) -> None:
        """Waits until the inputs have been computed, which on the CPU they always have."""
        pass


@dataclass(frozen=True)
class TensorRTProvider(Provider):
    """ONNX Runtime's TensorRT provider, which falls back to its CUDA provider."""

    workspace_size: int
    precision: str
    sizes: Sequence[Mapping[str, int]]
    """The minimum, optimal and maximum value of each size of the inputs, by its name."""
    engine_cache: str | None

    on_device = True

    def __post_init__(self) -> None:
        available = onnxruntime.get_available_providers()
        if TENSORRT not in available:
            raise RuntimeError(
                f"this ONNX Runtime has no TensorRT provider, only {', '.join(available)}: install "
                "onnxruntime-gpu and TensorRT in its place, or use `enable_onnxruntime`"
            )
        if self.precision == "float32":
            os.environ.setdefault(_TF32_SWITCH, "0")

    def accepts(self, op: Operation) -> bool:
        return is_convertible(op, loops=False, float64=False)  # TensorRT narrows float64 to float32

    def settings(self, inputs: Mapping[str, Variable]) -> dict[str, str]:
        import cupy

        settings = {
            "device_id": str(cupy.cuda.Device().id),
            "trt_max_workspace_size": str(self.workspace_size),
            "trt_fp16_enable": str(self.precision == "float16"),
            "use_tf32": "0" if os.environ.get(_TF32_SWITCH) == "0" else "1",
        }
        return settings | self._profile(inputs)

    def _profile(self, inputs: Mapping[str, Variable]) -> dict[str, str]:
        """Return the settings of the shape profile.

        There are none if a size depends on the data: TensorRT then builds for the shapes it meets.
        """
        varying = {
            name: variable.shape
            for name, variable in inputs.items()
            if not all(isinstance(size, int) for size in variable.shape)
        }
        # An integer input may be a size, whose range the provider would need as well.
        has_integers = any(x.dtype == np.int64 and not x.shape for x in inputs.values())
        if not varying or not self.sizes or has_integers:
            return {}
        profile = {}
        symbols = symbols_in(size for shape in varying.values() for size in shape)
        for word, named in zip(("min", "opt", "max"), self.sizes, strict=True):
            sizes = {symbol: named[symbol.name] for symbol in symbols if symbol.name in named}
            shapes = {
                name: [substitute(x, sizes) for x in shape] for name, shape in varying.items()
            }
            if not all(isinstance(size, int) for shape in shapes.values() for size in shape):
                return {}
            profile[f"trt_profile_{word}_shapes"] = ",".join(
                f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items()
            )
        return profile

    def session(self, model: bytes, settings: Mapping[str, str], key: str) -> Any:
        chosen = dict(settings)
        for_cuda = {"device_id": chosen["device_id"], "use_tf32": chosen.pop("use_tf32")}
        if self.engine_cache is not None:
            # The provider names its files after the graph alone, whatever the weights are.
            folder = os.path.join(self.engine_cache, key[:32])
            os.makedirs(folder, exist_ok=True)
            chosen |= {"trt_engine_cache_enable": "True", "trt_engine_cache_path": folder}

        def start(for_tensorrt: Mapping[str, str]) -> Any:
            # The CUDA provider leaves arithmetic on shapes to the CPU, so that has to be allowed.
            providers = [(TENSORRT, for_tensorrt), ("CUDAExecutionProvider", for_cuda)]
            options = onnxruntime.SessionOptions()
            return onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)

        try:
            session = start(chosen)
        except EPFail as error:
            if _PROFILE_LACKS_INPUT not in str(error):
                raise
            message = (
                "TensorRT takes only parts of an engine, and their ranges of shapes are unknown. "
                "They are built for the shapes that they meet, so a new shape makes a call slow."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            session = start({k: x for k, x in chosen.items() if not k.startswith("trt_profile_")})
        if TENSORRT not in session.get_providers():
            raise RuntimeError(
                "ONNX Runtime could not start its TensorRT provider: check that the TensorRT "
                "libraries that it was built for are on the library path"
            )
        return session

    def wait_for_inputs(self) -> None:
        """Synchronise CuPy's stream, because the provider works on a stream of its own."""
        sys.modules["cupy"].cuda.get_current_stream().synchronize()
