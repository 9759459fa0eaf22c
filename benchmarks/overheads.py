"""What compiling costs: the time of a cached call, and of a first call as programs grow.

Prints the figures as JSON. `run.py` starts it with an empty kernel cache.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from contenders import load, timed

import tostatic

# Ten ops for each repeat, with a reduction that keeps them from being one elementwise chain.
REPEATED = """\
    y = np.tanh(x * {0} + y)
    x = np.maximum(x - y.sum(axis=0) / {0}, y * x) + 1
"""


def affine(x: Any) -> Any:
    return x * 2 + 1


def call_seconds() -> dict[str, float]:
    x = np.ones(8, np.float32)
    calls: dict[str, tuple[Callable[[Any], Any], Any]] = {
        "numpy": (affine, x),
        "tostatic": (tostatic.to_static(affine), x),
    }
    if importlib.util.find_spec("numba"):
        calls["numba"] = importlib.import_module("numba").njit(affine), x
    if importlib.util.find_spec("jax"):
        jax = importlib.import_module("jax")
        calls["jax"] = jax.jit(affine), jax.numpy.asarray(x)
    timers = {
        name: timeit.Timer("function(x)", globals={"function": function, "x": argument})
        for name, (function, argument) in calls.items()
    }
    rounds = [{name: timer.timeit(2000) / 2000 for name, timer in timers.items()} for _ in range(9)]
    return {name: min(times[name] for times in rounds) for name in timers}


def first_call_seconds(body: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text(f"import numpy as np\ndef run(x, y):\n{body}    return x\n")
        function = tostatic.to_static(load(path).run)
        return timed(lambda: function(np.ones((4, 32)), np.ones((4, 32))))[1]


def by_size(ops: int) -> float:
    return first_call_seconds("".join(REPEATED.format(3 + 2 * k) for k in range(ops // 10)))


def by_trip_count(count: int) -> float:
    return first_call_seconds(f"    for _ in range({count}):\n        x = x * y + 0.5\n")


def measure() -> dict[str, Any]:
    return {
        "call": call_seconds(),
        "compile_by_ops": {ops: by_size(ops) for ops in (200, 2_000)},
        "compile_by_trips": {count: by_trip_count(count) for count in (100, 10_000, 1_000_000)},
    }


if __name__ == "__main__":
    print(json.dumps(measure()))
