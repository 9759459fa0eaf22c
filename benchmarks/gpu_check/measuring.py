"""One stage of timings, run as a module with the arguments `STAGE SIZE FOLDER SECONDS NAME...`."""

from __future__ import annotations

import functools
import json
import pickle
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tostatic
from tostatic.kernels import cuda

from .contenders import CONTENDERS, WITHOUT_LONG_LOOPS, Call, Skipped
from .workloads import agrees, digest, load

_SECONDS_OF_RUNS = 1.0
_MATRIX_SHAPES = {"test": (12, 512), "bench": (8192, 2048), "large": (32768, 2048)}
"""The shape of the matrices in the bandwidth stage, by size. The larger two fit no cache."""


class _OutOfTime(BaseException):
    """Stops a workload whose time is up. It is no `Exception`, which a compiler would catch."""


def device_seconds(call: Call, repeats: int = 1) -> float:
    """The median over about a second of runs, each between two events on an idle device."""
    events = sys.modules["cupy"].cuda
    samples: list[float] = []
    while not samples or (len(samples) < 30 and sum(samples) < _SECONDS_OF_RUNS):
        start, end = events.Event(), events.Event()
        events.Device().synchronize()
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        end.synchronize()
        samples.append(events.get_elapsed_time(start, end) / 1e3)
    return statistics.median(samples) / repeats


def _expect(name: str, size: str, folder: Path) -> dict[str, Any]:
    """Times a workload under NumPy, and stores the digest that the contenders must match."""
    workload = load(name)
    inputs = workload.make_inputs(size)
    start = time.perf_counter()
    result = workload.run(*inputs)
    seconds = time.perf_counter() - start
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(digest(result)))
    return {"seconds": seconds}


def _contend(stage: str, name: str, size: str, folder: Path) -> dict[str, Any]:
    """Times one contender on one workload. A time counts only if the result agrees with NumPy."""
    prepare, workload = CONTENDERS[stage](name), load(name)
    if not (expected := folder / f"{name}.pickle").exists():
        raise Skipped("NumPy's result is missing")
    wanted, inputs = pickle.loads(expected.read_bytes()), workload.make_inputs(size)
    call = prepare(inputs)
    start = time.perf_counter()
    results = [digest(call())]
    first_seconds = time.perf_counter() - start
    seconds = device_seconds(call)
    del call
    if stage.startswith("tostatic"):  # a warm call takes other paths, graphs above all
        results.append(digest(prepare(inputs)()))
    if not all(agrees(got, wanted, workload.RTOL) for got in results):
        return {"error": "the result differs from NumPy's"}
    return {"seconds": seconds, "first_call_seconds": first_seconds}


def _memory_bound_kernels() -> dict[str, tuple[Callable[..., Any], int]]:
    """Functions of two matrices and a row, and how many matrices each must read or write."""
    norms = load("transformer_norms")
    return {
        "axpy": (lambda x, y, row: 2 * x + y, 3),
        "bias and ReLU": (lambda x, y, row: np.maximum(x + row, 0), 2),
        "dot": (lambda x, y, row: (x * y).sum(), 2),
        "row sums": (lambda x, y, row: x.sum(axis=1), 1),
        "column sums": (lambda x, y, row: x.sum(axis=0), 1),
        "softmax": (lambda x, y, row: norms.softmax(x), 2),
        "layer norm": (lambda x, y, row: norms.layer_norm(x, row, row), 2),
    }


def _bandwidth(name: str, size: str) -> dict[str, Any]:
    function, matrices = _memory_bound_kernels()[name]
    device, shape = cuda.default_device(), _MATRIX_SHAPES[size]
    tile = np.random.default_rng(0).random((4, shape[1]), np.float32)
    matrix = np.tile(tile, (shape[0] // 4, 1))
    x, y, row = map(sys.modules["cupy"].asarray, (matrix, matrix, tile[0]))
    call = functools.partial(tostatic.to_static(function), x, y, row)
    call()
    seconds = device_seconds(call, repeats=10)
    copy = functools.partial(device.copy, device.memory_of(y), device.memory_of(x), x.nbytes)
    rate, copy_rate = matrices * x.nbytes / seconds, 2 * x.nbytes / device_seconds(copy, 10)
    return {"seconds": seconds, "bytes_per_second": rate, "of_a_copy": rate / copy_rate}


def _give_up(*_: object) -> None:
    raise _OutOfTime


def measure(stage: str, size: str, folder: Path, seconds: float, names: Sequence[str]) -> None:
    """Runs one stage, and rewrites its JSON file after each workload.

    Each workload may take half of the time that is left, and the last one all of it.
    """
    one: Callable[[str], dict[str, Any]]
    if stage == "numpy":
        one = functools.partial(_expect, size=size, folder=folder)
    elif stage == "bandwidth":
        one, names = functools.partial(_bandwidth, size=size), list(_memory_bound_kernels())
    else:
        one = functools.partial(_contend, stage, size=size, folder=folder)
    if stage != "numpy":
        cuda.default_device()
    found, previous = {}, signal.signal(signal.SIGALRM, _give_up)
    if stage == "torch.compile":
        names = sorted(names, key=lambda name: name not in WITHOUT_LONG_LOOPS)
    deadline = time.monotonic() + seconds
    for name in names:
        left = max(deadline - time.monotonic(), 0.1)
        signal.setitimer(signal.ITIMER_REAL, left if name == names[-1] else left / 2)
        try:
            found[name] = one(name)
        except _OutOfTime:
            found[name] = {"skipped": "out of time"}
        except Skipped as reason:
            found[name] = {"skipped": str(reason)}
        except Exception:  # noqa: BLE001
            found[name] = {"error": traceback.format_exc(limit=-5)}
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        written = folder / f"{stage}.partial"
        written.write_text(json.dumps(found))
        written.replace(folder / f"{stage}.json")
    signal.signal(signal.SIGALRM, previous)


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2], Path(sys.argv[3]), float(sys.argv[4]), sys.argv[5:])
