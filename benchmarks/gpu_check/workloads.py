"""The workloads, and a way to check a result that is small enough to pass between processes."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "benchmarks" / "workloads"
NAMES = sorted(path.stem for path in FOLDER.glob("*.py"))
_MOST_SAMPLED = 100_003

Digest = list[tuple[tuple[int, ...], Any]]
"""For each array of a result, its shape and evenly spaced elements."""


def load(name: str) -> ModuleType:
    """Imports a workload, anew each time, since some contenders rebind its globals."""
    spec = importlib.util.spec_from_file_location(Path(name).name, FOLDER / f"{name}.py")
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def with_arrays(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_arrays(convert, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_arrays(convert, item) for item in value)
    return convert(value) if isinstance(value, np.ndarray) else value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif hasattr(value, "cpu"):
        yield value.cpu().numpy()
    else:
        yield value.get() if hasattr(value, "get") else np.asarray(value)


def digest(result: Any) -> Digest:
    return [(x.shape, x.ravel()[:: x.size // _MOST_SAMPLED + 1].copy()) for x in _leaves(result)]


def agrees(got: Digest, wanted: Digest, tolerance: float) -> bool:
    return len(got) == len(wanted) and all(
        shape == other and np.linalg.norm(1.0 * a - b) <= tolerance * np.linalg.norm(1.0 * b)
        for (shape, a), (other, b) in zip(got, wanted, strict=True)
    )
