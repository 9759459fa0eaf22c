"""Makes a schedule callable: moves arguments and results, and runs its launch plan."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels import ir

from . import uses
from .cupy_device import default_device
from .device import NO_MEMORY, Device, Launch, Memory
from .frame import Frame
from .host_scalars import to_host
from .plan import Plan, make_plan


def render(schedule: ir.Schedule) -> str:
    """The source of all kernels. A copy with a 64-bit `ts_index` is compiled if sizes need it."""
    return make_plan(schedule).launches.module.source()


def load(
    schedule: ir.Schedule, handlers: Sequence[Callable[..., Any]], device: Device | None = None
) -> Callable[..., tuple[Any, ...]]:
    """Without a `device`, each call runs on CuPy's current one.

    Device arrays are used in place. NumPy arrays are copied in, and back if they are written,
    also when the run raises. Array outputs are on the device if any input is.
    """
    return _LoadedSchedule(schedule, handlers, device)


class _LoadedPlan:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan = plan
        self._device = device
        self.narrow = self._load(wide=False)
        self.wide = functools.cache(lambda: self._load(wide=True))

    def _load(self, wide: bool) -> list[Launch]:
        module, signatures = self.plan.launches.module, self.plan.launches.signatures
        kernels = self._device.load(module.source(wide), module.names) if module.names else []
        for number in range(len(kernels)):
            _check_first_launch(kernels, number, signatures[number])
        return kernels


def _check_first_launch(kernels: list[Launch], number: int, expected: Sequence[ir.DType]) -> None:
    """CuPy passes any bytes that it is given. A plan's types never vary, so one check is enough."""
    kernel = kernels[number]

    def launch(grid: tuple[int], block: tuple[int], arguments: tuple[np.generic, ...]) -> None:
        given = [getattr(argument, "dtype", None) for argument in arguments]
        if list(map(str, given)) != list(map(str, expected)):
            raise TypeError(f"kernel {number} takes {list(expected)}, but was given {given}")
        kernels[number] = kernel
        kernel(grid, block, arguments)

    kernels[number] = launch


class _LoadedSchedule:
    def __init__(
        self, schedule: ir.Schedule, handlers: Sequence[Callable[..., Any]], device: Device | None
    ) -> None:
        self._schedule = schedule
        self._handlers = handlers
        self._device = device
        self._written = uses.written_inputs(schedule)
        self._plans: dict[tuple[Device, tuple[ir.Local, ...]], _LoadedPlan] = {}
        self._plan_for(device or default_device(), ())

    def _plan_for(self, device: Device, device_scalars: tuple[ir.Local, ...]) -> _LoadedPlan:
        key = device, device_scalars
        if key not in self._plans:
            self._plans[key] = _LoadedPlan(make_plan(self._schedule, device_scalars), device)
        return self._plans[key]

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        device = self._device or default_device()
        inputs = list(zip(self._schedule.inputs, arguments, strict=True))
        resident = [target for target, argument in inputs if device.holds(argument)]
        loaded = self._plan_for(device, tuple(x for x in resident if isinstance(x, ir.Local)))
        launches = loaded.plan.launches
        frame = Frame(device, launches.cell_count, self._handlers, launches.checks)
        values = [_take_in(frame, target, argument) for target, argument in inputs]
        try:
            results = loaded.plan.run(frame, loaded.narrow, loaded.wide, *values)
        except Exception:
            frame.check()  # the host may have stumbled only because it ran on past a failure
            raise
        finally:
            for (target, argument), memory in zip(inputs, values, strict=True):
                if target in self._written and not device.holds(argument):
                    _copy_back(frame, argument, memory)
        return tuple(
            _hand_out(frame, output.buffer, result[0], result[1], on_device=bool(resident))
            if isinstance(output, ir.Region)
            else result
            for output, result in zip(self._schedule.outputs, results, strict=True)
        )


def _take_in(frame: Frame, target: ir.Local | ir.Buffer, argument: Any) -> Any:
    if frame.device.holds(argument):
        if argument.dtype != target.dtype:
            raise TypeError(f"expected a device array of {target.dtype}, not {argument.dtype}")
        return frame.device.memory_of(argument)
    if isinstance(target, ir.Local):
        return to_host(argument, target.dtype)
    return frame.place(NO_MEMORY, np.asarray(argument, target.dtype))


def _copy_back(frame: Frame, array: Any, memory: Memory) -> None:
    # A read-only array gets here when its write lies on a path that was not taken.
    if isinstance(array, np.ndarray) and array.flags.writeable:
        array[...] = frame.fetch(memory, array.shape, array.dtype)


def _hand_out(
    frame: Frame, buffer: ir.Buffer, memory: Memory, shape: tuple[int, ...], on_device: bool
) -> Any:
    if not on_device:
        return frame.fetch(memory, shape, buffer.dtype)
    if buffer.role != "output":
        source, memory = memory, frame.allocate(math.prod(shape) * buffer.dtype.itemsize)
        if memory.size:
            frame.device.copy(memory, source, memory.size)
    return frame.device.array_in(memory, shape, buffer.dtype)
