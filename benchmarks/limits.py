"""The least time that this machine needs for a workload, where memory or BLAS sets a plain limit.

Prints, as JSON, the measured rates and the limits that follow from them.
"""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from contenders import best_time, leaves, load

FOLDER = Path(__file__).with_name("workloads")


def size_of(arrays: Any) -> int:
    return sum(array.nbytes for array in leaves(arrays))


def bytes_moved(name: str, inputs: tuple) -> int:
    """The bytes that a workload must move, to read each input and write each result once."""
    written = {
        "adam_update": 3 * size_of(inputs[0]),
        "black_scholes": 2 * size_of(inputs[0]),
        "transformer_norms": 2 * size_of(inputs[0]),
    }
    return size_of(inputs) + written[name]


def multiplications(name: str, inputs: tuple) -> int:
    """The scalar multiplications in the matrix products of the LSTM or of the MLP's step."""
    if name == "lstm_sequence":
        xs, layers = inputs
        return xs[..., 0].size * sum(w_x.size + w_h.size for w_x, w_h, _ in layers)
    weights, _, data, *_ = inputs  # no gradient flows back from the first layer
    return len(data) * (3 * sum(w.size for w in weights) - weights[0].size)


def copy_seconds(moved: int) -> float:
    """The time that all cores take for a copy that reads and writes `moved` bytes in all."""
    source, target = np.ones(moved // 2, np.uint8), np.ones(moved // 2, np.uint8)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = np.array_split(target, cores or 1), np.array_split(source, cores or 1)
    with ThreadPoolExecutor(cores) as pool:
        return best_time(lambda: lambda: list(pool.map(np.copyto, *parts)), 0.3)


def multiplications_per_second() -> float:
    matrix, result = np.ones((2, 1536, 1536), np.float32)
    other = matrix.copy()
    return 1536**3 / best_time(lambda: lambda: np.matmul(matrix, other, out=result), 0.5)


def measure(size: str) -> dict[str, dict[str, Any]]:
    limits: dict[str, dict[str, Any]] = {}
    for name in ("adam_update", "black_scholes", "transformer_norms"):
        moved = bytes_moved(name, load(FOLDER / f"{name}.py").make_inputs(size))
        seconds = copy_seconds(moved)
        limits[name] = {"warm": seconds, "kind": "copy", "rate": moved / seconds}
    rate = multiplications_per_second()
    for name in ("lstm_sequence", "mlp_train_step"):
        count = multiplications(name, load(FOLDER / f"{name}.py").make_inputs(size))
        limits[name] = {"warm": count / rate, "kind": "BLAS", "rate": 2 * rate}
    return limits


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
