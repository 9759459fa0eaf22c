"""Times one workload under one contender. `run.py` starts this in a process of its own."""

from __future__ import annotations

import copy
import ctypes
import gc
import importlib
import importlib.util
import json
import pickle
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

PORTS = ("jax", "numba")
OURS = {"tostatic": {}, "fast_math": {"fast_math": True}, "partial": {"full_graph": False}}
"""The contenders that are tostatic, with their options for `to_static`."""
Call = Callable[[], object]


def load(path: Path) -> ModuleType:
    """Imports a file, anew on every call."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def port_of(path: Path, contender: str) -> Path:
    return path.parent / "peers" / f"{path.stem}_{contender}.py"


def leaves(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield np.asarray(value)


def agrees(got: object, want: object, rtol: float) -> bool:
    ours, theirs = list(leaves(got)), list(leaves(want))
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and norm(1.0 * a - b) <= rtol * norm(1.0 * b)
        for a, b in zip(ours, theirs, strict=True)
    )


def norm(array: np.ndarray) -> float:
    """The L2 norm. `np.linalg.norm` would leave the threads of BLAS spinning during the timing."""
    return float(np.sqrt(np.sum(np.square(np.abs(array)), dtype=np.float64)))


def preparer(path: Path, workload: ModuleType, contender: str) -> Callable[[tuple], Call]:
    """Gives a function that binds inputs to a call. Only the call is timed."""
    if contender in PORTS:
        return load(port_of(path, contender)).prepare
    run = workload.run
    if contender in OURS:
        run = importlib.import_module("tostatic").to_static(run, **OURS[contender])
    elif contender == "torch":
        run = importlib.import_module("torch").compile(run)
    return lambda inputs: lambda: run(*inputs)


def timed(call: Call) -> tuple[object, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def best_time(prepare: Callable[[], Call], seconds: float) -> float:
    """The least time of up to 30 calls, in about `seconds`. Preparing each call is not timed."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < seconds and len(times) < 30):
        times.append(timed(prepare())[1])
        if times[-1] > 2 * seconds:
            break
    return min(times)


def peak_bytes(call: Call, contender: str) -> int | None:
    """How far resident memory rises in one call, from a state with nothing kept for reuse."""

    def high_water_mark() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    gc.collect()
    if contender == "tostatic":
        importlib.import_module("tostatic.kernels.cpu").release_memory()
    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (AttributeError, OSError):  # only Linux with glibc has these
        return None
    before = high_water_mark()
    result = call()
    peak = high_water_mark() - before
    del result
    return peak


def measure(path: Path, contender: str, size: str, answer: Path) -> dict[str, Any]:
    """The times of the first and of a warm call, and for NumPy and tostatic the peak memory.

    NumPy runs first, and leaves its result in `answer` for the others to be checked against.
    """
    workload = load(path)
    inputs = workload.make_inputs(size)
    bind = preparer(path, workload, contender)

    def prepare() -> Call:
        return bind(copy.deepcopy(inputs))

    got, first = timed(prepare())
    if contender == "numpy":
        answer.write_bytes(pickle.dumps(got))
    else:
        want = pickle.loads(answer.read_bytes())
        if not all(agrees(result, want, workload.RTOL) for result in (got, prepare()())):
            sys.exit("the result differs from NumPy's")
    warm = best_time(prepare, 0.4)
    figures = {"first": first, "warm": warm}
    if contender in ("numpy", "tostatic"):
        figures["peak_bytes"] = peak_bytes(prepare(), contender)
    if contender == "numba":  # its threads can lose to its serial code on short loops
        importlib.import_module("numba").set_num_threads(1)
        figures["warm"] = min(warm, best_time(prepare, 0.4))
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4]))))
