"""The ways to run a workload on the GPU. Each moves the inputs, and gives the call to time."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import tostatic

from .workloads import load, with_arrays

Call = Callable[[], Any]
Prepare = Callable[[tuple[Any, ...]], Call]

_ELEMENTWISE = {"black_scholes": "run", "transformer_norms": "gelu", "lstm_sequence": "sigmoid"}
"""The function of each workload that suits `cupy.fuse`, which takes no control flow."""

WITHOUT_LONG_LOOPS = ("black_scholes", "transformer_norms", "nbody_forces")
"""The workloads that `torch.compile` gets first, since unrolling a loop can take it minutes."""


class Skipped(Exception):
    """The contender cannot take part, through no fault of tostatic's."""


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Skipped(f"{name} is not installed") from error


def _on_cupy_arrays(run: Callable[..., Any]) -> Prepare:
    def prepare(inputs: tuple[Any, ...]) -> Call:
        arguments = with_arrays(_library("cupy").asarray, inputs)
        return lambda: run(*arguments)

    return prepare


def _tostatic(name: str) -> Prepare:
    return _on_cupy_arrays(tostatic.to_static(load(name).run))


def _fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under `cupy.fuse`, with the Python floats among its arguments bound first.

    `cupy.fuse` computes in float16 an expression of scalar arguments alone, such as `-rate`.
    """

    @functools.cache
    def kernel(floats: tuple[float | None, ...]) -> Any:
        def of_arrays(*arrays: Any) -> Any:
            remaining = iter(arrays)
            return function(*(next(remaining) if x is None else x for x in floats))

        return _library("cupy").fuse(of_arrays)

    def call(*args: Any) -> Any:
        floats = tuple(x if type(x) is float else None for x in args)
        return kernel(floats)(*(x for x in args if type(x) is not float))

    return call


def _cupy(name: str, fused: str | None = None) -> Prepare:
    module, cupy = load(name), _library("cupy")
    vars(module)["np"] = cupy
    if fused is not None:
        vars(module)[fused] = _fused(vars(module)[fused])
    return _on_cupy_arrays(module.run)


def _cupy_fuse(name: str) -> Prepare:
    if name not in _ELEMENTWISE:
        raise Skipped("does not apply")
    return _cupy(name, _ELEMENTWISE[name])


def _jax(name: str) -> Prepare:
    if _library("jax").default_backend() != "gpu":
        raise Skipped("this JAX has no GPU support")
    prepare: Prepare = load(f"peers/{name}_jax").prepare
    return prepare


def _torch_compile(name: str) -> Prepare:
    torch = _library("torch")
    if not torch.cuda.is_available():
        raise Skipped("this torch has no GPU support")
    # This runs the NumPy function on CUDA tensors, with no copy to the host on the way.
    compiled = torch.compile(torch.compiler.wrap_numpy(load(name).run))

    def prepare(inputs: tuple[Any, ...]) -> Call:
        arguments = with_arrays(lambda x: torch.as_tensor(x, device="cuda"), inputs)

        def call() -> Any:
            with torch.device("cuda"):
                result = compiled(*arguments)
            torch.cuda.synchronize()
            return result

        return call

    return prepare


CONTENDERS: dict[str, Callable[[str], Prepare]] = {
    "tostatic": _tostatic,
    "tostatic with graphs": _tostatic,
    "cupy": _cupy,
    "cupy.fuse": _cupy_fuse,
    "jax": _jax,
    "torch.compile": _torch_compile,
}
