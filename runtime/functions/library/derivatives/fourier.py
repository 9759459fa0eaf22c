"""The rules for the Fourier transforms of NumPy and SciPy, which are linear.

The matrix of a complex transform is symmetric, so each is its own transpose.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tostatic.runtime.functions import conversion
from tostatic.runtime.functions.library.operands import make, operand
from tostatic.runtime.gradients import host_rules

from .host_call import HostCall, Shares, batches, reverses

_OPPOSITE: dict[Any, Any] = {
    None: "forward",
    "backward": "forward",
    "ortho": "ortho",
    "forward": "backward",
}
"""For each `norm`, the one that gives the inverse transform the scale of the forward one."""


def _transposed(name: str, g: Any, length: Any, axis: int, norm: Any) -> Any:
    """The transpose of a transform along one axis. `length` is the `n` of a real input."""
    if name in ("fft", "ifft"):
        return getattr(np.fft, name)(g, None, axis, norm)
    if name == "rfft":
        return np.fft.fft(g, length, axis, norm).real
    if name == "ihfft":
        return np.fft.ifft(g, length, axis, norm).real
    # Each frequency but the first and the highest stands for its mirror image as well.
    spectrum = np.fft.rfft(g, None, axis, _OPPOSITE[norm] if name == "irfft" else norm)
    frequency = make(np.arange, spectrum.shape[axis]).reshape(-1, *[1] * (g.ndim - 1 - axis))
    is_single = (frequency == 0) | (2 * frequency == g.shape[axis])
    return np.where(is_single, 1, 2).astype(g.dtype) * (
        np.conj(spectrum) if name == "irfft" else spectrum
    )


def _shares(call: HostCall, name: str, a: Any, lengths: Any, axes: Any, norm: Any) -> Shares:
    """The rule for a transform along `axes`, the last of which is the one with real data."""
    (g,), a = call.cotangents, operand(a)
    axes = [conversion.to_axis(axis, a.ndim) for axis in axes]
    cause = "a Fourier transform that repeats an axis has no gradient"
    call.refuse_unless(len({*axes}) == len(axes), cause, "make one call for each axis")
    complex_name = "ifft" if name.startswith("i") else "fft"
    steps = [(complex_name, axis) for axis in axes[:-1]] + [(name, axis) for axis in axes[-1:]]
    length = None if lengths is None or not axes else lengths[-1]
    if axes and (length is None or isinstance(length, int) and length == -1):
        length = a.shape[axes[-1]]
    for step, axis in steps[::-1] if name == "irfft" else steps:
        g = _transposed(step, g, length, axis, norm)
    # The transform cut its input, or padded it with zeros.
    common = tuple(slice(0, size) for size in g.shape)
    return [(a[common], g[tuple(slice(0, size) for size in a.shape)])]


def _operand_of(a: Any, options: dict[str, Any]) -> Any:
    return options["x"] if a is None else a  # SciPy's name for it


def _one_axis(
    name: str,
    call: HostCall,
    a: Any = None,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    *_: Any,
    **options: Any,
) -> Shares:
    """The reverse rule of a transform with the arguments of `fft`."""
    return _shares(call, name, _operand_of(a, options), [n], [axis], norm)


def _many_axes(
    name: str,
    usual_axes: Any,
    call: HostCall,
    a: Any = None,
    s: Any = None,
    axes: Any = ...,
    norm: Any = None,
    *_: Any,
    **options: Any,
) -> Shares:
    """The reverse rule of a transform with the arguments of `fftn`, or of `fft2`."""
    a = operand(_operand_of(a, options))
    s = None if s is None else _listed(s)
    return _shares(call, name, a, s, _axes(a.ndim, s, usual_axes if axes is ... else axes), norm)


def _listed(value: Any) -> list[Any]:
    return [*value] if isinstance(value, list | tuple | range) or np.ndim(value) else [value]


def _axes(rank: int, lengths: Any, axes: Any) -> list[Any]:
    if axes is None:
        return [*range(-(rank if lengths is None else len(lengths)), 0)]
    return _listed(axes)


def _batched_one_axis(
    function: Any,
    varying: list[bool],
    a: Any,
    n: Any = None,
    axis: Any = -1,
    *rest: Any,
    **options: Any,
) -> Any:
    return function(a, n, conversion.to_axis(axis, a.ndim - 1) + 1, *rest, **options)


def _batched_many_axes(
    function: Any,
    usual_axes: Any,
    varying: list[bool],
    a: Any,
    s: Any = None,
    axes: Any = ...,
    *rest: Any,
    **options: Any,
) -> Any:
    axes = _axes(a.ndim - 1, s, usual_axes if axes is ... else axes)
    return function(a, s, [conversion.to_axis(x, a.ndim - 1) + 1 for x in axes], *rest, **options)


def _register(name: str, reverse: Any, batched: Any, *settings: Any) -> None:
    names = f"numpy.fft.{name}", f"scipy.fft.{name}"
    reverses(*names)(functools.partial(reverse, name.rstrip("2n"), *settings))
    batches(names[0])(functools.partial(batched, getattr(np.fft, name), *settings))
    host_rules.LINEAR.update(names)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register(_name, _one_axis, _batched_one_axis)
for _name in ("fft", "ifft", "rfft", "irfft"):
    _register(f"{_name}2", _many_axes, _batched_many_axes, (-2, -1))
    _register(f"{_name}n", _many_axes, _batched_many_axes, None)
