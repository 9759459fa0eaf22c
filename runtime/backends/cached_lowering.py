"""Caches on disk the C or CUDA of each traced Program, so that other processes skip lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tostatic.kernels import cpu, cuda, pickling
from tostatic.kernels.cache import cached_bytes
from tostatic.kernels.cost import CPU, Target
from tostatic.runtime.ir.fingerprint import Fingerprint
from tostatic.runtime.ir.program import AXES, Program
from tostatic.runtime.lowering import Handler, lower_with_recipes, prepare
from tostatic.runtime.ops.structure import matmul
from tostatic.runtime.ops.table import TABLE

_MOST_CONSTANT_BYTES = 2**22
"""The most bytes of constant arrays in a cached Program. More would crowd out other entries."""

T = TypeVar("T")


def c_source_of(
    program: Program, target: Target = CPU
) -> tuple[cpu.Source, list[Callable[..., Any]]]:
    """The C source of a Program, and the handlers of its host calls."""

    def compute() -> tuple[cpu.Source, list[Handler]]:
        ops = program.global_block().walk()
        cpu.start_support({op.outputs[0].dtype for op in ops if op.primitive is matmul})
        schedule, handlers = lower_with_recipes(prepare(program, target), target)
        return cpu.Source.of(schedule), handlers

    return _cached(program, target, compute)


def cuda_source_of(
    program: Program, target: Target, on_device: Sequence[bool] | None
) -> tuple[cuda.Source, list[Callable[..., Any]]]:
    """The CUDA kernels and the launch plan of a Program, and the handlers of its host calls."""

    def compute() -> tuple[cuda.Source, list[Handler]]:
        schedule, handlers = lower_with_recipes(prepare(program, target), target)
        return cuda.Source.of(schedule, on_device), handlers

    return _cached(program, (target, on_device, cuda.graphs_are_wanted()), compute)


def _cached(
    program: Program, options: object, compute: Callable[[], tuple[T, list[Handler]]]
) -> tuple[T, list[Callable[..., Any]]]:
    """The source and handlers that `compute` gives, from the disk cache if they are there."""
    fingerprint = Fingerprint(program)
    if fingerprint.constant_bytes > _MOST_CONSTANT_BYTES:
        source, handlers = compute()
    else:
        # Callbacks are saved by their numbers, since each process has its own.
        shared = [*fingerprint.callbacks, *AXES, *TABLE.values()]
        key = [fingerprint.digest, repr(options), *TABLE]
        saved = cached_bytes(key, ".lowered", lambda: pickling.dumps(compute(), shared))
        source, handlers = pickling.loads(saved, shared)
    return source, [handler.build() for handler in handlers]
