"""Times one contender of `tostatic bench`, in a process of its own.

That gives each a true first call and its own peak of memory, and leaves no threads of one
spinning while the next is timed.
"""

from __future__ import annotations

import contextlib
import copy
import importlib.util
import os
import random
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tostatic
from tostatic.kernels import cpu, cuda
from tostatic.kernels.cpu.compiler import find_compiler
from tostatic.translator.input_spec import InputSpec

from .agreement import largest_error, numbers_in
from .messages import CommandError, show_warning
from .targets import find_target

CONTENDERS = ("eager", "reference", "cpu", "cuda", "onnxruntime", "tensorrt")
_FEWEST_CALLS = 3


@dataclass(frozen=True)
class Job:
    """The inputs of a benchmark, which are sent to each contender's process."""

    target: str
    is_saved: bool
    arguments: Sequence[Any]
    seconds: float
    tolerance: float | None


@dataclass
class Measurement:
    """The results of one contender. The fields are those of the JSON report."""

    name: str
    skipped: str | None = None
    error: float | None = None
    first_call_seconds: float | None = None
    median_seconds: float | None = None
    p95_seconds: float | None = None
    calls_per_second: float | None = None
    peak_memory_bytes: int | None = None


class Subject(NamedTuple):
    """The plain function or loaded model to be benchmarked."""

    function: Any
    specs: Sequence[Any]
    """The input specs that the function or model declares."""
    full_graph: bool = True
    fast_math: bool = False


class _Unavailable(Exception):
    """Raised when a contender cannot run this target, and is therefore skipped."""


def load_subject(target: str, is_saved: bool) -> Subject:
    from tostatic.runtime.base.nests import Slot
    from tostatic.runtime.saving import portable

    if not is_saved:
        found = find_target(target)
        return Subject(found.plain(), found.input_spec, found.full_graph, found.fast_math)
    try:
        loaded = tostatic.jit.load(target)
    except (OSError, ValueError) as error:
        raise CommandError(str(error)) from None

    def spec_of(nest: Any) -> Any:
        if isinstance(nest, Slot):
            dtype, shape = loaded._model.inputs[nest.position].type
            return InputSpec([size if isinstance(size, int) else None for size in shape], dtype)
        return portable.map_items(spec_of, nest) if portable.is_container(nest) else nest

    return Subject(loaded, [*map(spec_of, loaded._model.arguments.values())])


def in_own_process(
    job: Job, name: str, expected: list[Any] | None, timed: bool = True
) -> tuple[Measurement, list[Any]]:
    """Measure a contender in a new process. Without `expected`, also return its results."""
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    reason = _missing(name)
    if reason is not None:
        return Measurement(name, skipped=reason), []
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(_measure, job, name, expected, timed, cache).result()
        except BrokenProcessPool:
            raise CommandError(f"the process that ran {name} died") from None


def _missing(name: str) -> str | None:
    """Why this machine cannot run a contender, or None if it can."""
    if name == "cpu":
        try:
            find_compiler()
        except cpu.NoCompilerError as error:
            return str(error)
    if name in ("onnxruntime", "tensorrt"):
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            return "it needs pip install 'tostatic[onnx]'"
        import onnxruntime

        providers = onnxruntime.get_available_providers()
        if name == "tensorrt" and "TensorrtExecutionProvider" not in providers:
            return "this ONNX Runtime has no TensorRT provider"
    if name in ("cuda", "tensorrt"):
        try:
            cuda.default_device()
        except cuda.CudaUnavailableError as error:
            return re.split(r" \(|\. |\n", str(error))[0]
    return None


def _contender(name: str, job: Job, subject: Subject) -> Any:
    """The callable that runs the subject on the back end or engine of that name."""
    from tostatic.runtime.engines.predictor import EngineOptions, TensorRTOptions, prepare
    from tostatic.runtime.saving.loaded import LoadedFunction
    from tostatic.translator.jit.packaging import package

    function = subject.function
    if name == "eager":
        return function
    if name not in ("onnxruntime", "tensorrt"):
        if job.is_saved:
            return LoadedFunction(function._model, name)
        return tostatic.to_static(
            function, backend=name, full_graph=subject.full_graph, fast_math=subject.fast_math
        )
    try:
        model = package(function, None if job.is_saved else job.arguments)
    except tostatic.TranslationError as error:
        raise _Unavailable(error.cause) from None
    tensorrt = TensorRTOptions(2**30, "float32", (), None) if name == "tensorrt" else None
    program, runner = prepare(model, EngineOptions(3, tensorrt), None)
    if not any(op.type == "engine" for op in program.global_block().walk()):
        raise _Unavailable("no three convertible ops form a group")
    return LoadedFunction(model, runner=runner)


def _measure(
    job: Job, name: str, expected: list[Any] | None, timed: bool, cache: str
) -> tuple[Measurement, list[Any]]:
    """The whole work of a contender's process, whose disk cache is the empty folder `cache`."""
    os.environ["TOSTATIC_CACHE_DIR"] = cache
    warnings.showwarning = show_warning
    # Compiled callees would otherwise make the plain function look faster than it is.
    tostatic.ProgramTranslator().enable(name != "eager")
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        # Weights that are drawn as the target loads must be the same in every process.
        _seed()
        subject = load_subject(job.target, job.is_saved)
        try:
            return _check_and_time(job, name, subject, expected, timed)
        except _Unavailable as reason:
            return Measurement(name, skipped=str(reason)), []
        except CommandError:
            raise
        except Exception as error:  # noqa: BLE001 - it is the user's function that runs
            raise CommandError(f"{name} raised {type(error).__name__}: {error}") from None


def _seed() -> None:
    np.random.seed(0)
    random.seed(0)
    tostatic.seed(0)


def _check_and_time(
    job: Job, name: str, subject: Subject, expected: list[Any] | None, timed: bool
) -> tuple[Measurement, list[Any]]:
    arguments = copy.deepcopy(job.arguments)
    _seed()
    started = time.perf_counter()
    contender = _contender(name, job, subject)
    result = contender(*arguments)
    measurement = Measurement(name, first_call_seconds=time.perf_counter() - started, error=0.0)
    found = numbers_in((result, arguments))
    if expected is not None:
        measurement.error = largest_error(name, found, expected, job.tolerance)
    else:
        found = copy.deepcopy(found)
    pairs = zip(numbers_in(arguments), numbers_in(job.arguments), strict=False)
    writes = not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
    times: list[float] = []
    end = time.perf_counter() + job.seconds
    while timed and (len(times) < _FEWEST_CALLS or time.perf_counter() < end):
        arguments = copy.deepcopy(job.arguments) if writes else arguments
        started = time.perf_counter()
        contender(*arguments)
        times.append(time.perf_counter() - started)
    if times:
        median, p95 = np.percentile(times, [50, 95]).tolist()
        measurement.median_seconds, measurement.p95_seconds = median, p95
        measurement.calls_per_second = len(times) / sum(times)
        measurement.peak_memory_bytes = _peak_memory()
    return measurement, found if expected is None else []


def _peak_memory() -> int:
    import resource

    # On Linux, `getrusage` would count the parent's memory too.
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
