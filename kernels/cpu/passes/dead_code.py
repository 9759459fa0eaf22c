"""Dead code elimination in outlined kernels."""

from __future__ import annotations

from dataclasses import replace

from tostatic.kernels.ir import KernelFunction
from tostatic.kernels.transforms import without_dead_code


def remove_dead_code(function: KernelFunction) -> KernelFunction:
    """Drops the definitions that no store, assignment or result of the kernel depends on."""
    results = function.parallel.partials if function.parallel else function.results
    return replace(function, body=without_dead_code(function.body, {*results, *function.assigned}))
