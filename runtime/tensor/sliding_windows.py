"""Convolution and pooling of Tensors and of arrays: staged, on the host or on a GPU.

Each function is one step of the eager tape. `rank` is the number of spatial axes, and a sequence
is treated as an image of one row.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape, maximum, minimum
from tostatic.runtime.backends.selection import Runner, compile_program
from tostatic.runtime.base.transfers import is_on_device
from tostatic.runtime.functions import as_array
from tostatic.runtime.functions.checks import require_at_least, require_equal
from tostatic.runtime.functions.layout import reindexed
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import AXES, Program, Type
from tostatic.runtime.ops import pooling, structure
from tostatic.runtime.ops.convolution import convolution
from tostatic.runtime.ops.table import Primitive
from tostatic.runtime.ops.windows import DTYPES, position_count, span_of
from tostatic.runtime.staging.context import StagingContext, active_context, current_context
from tostatic.runtime.staging.values import Array, Staged, from_index

from . import window_options as options
from .tensor import Tensor, apply
from .window_options import Margins

PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
"""Paddle's names for the modes of `np.pad`."""


def convolve(
    rank: int,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    data_format: str,
    padding_mode: str = "zeros",
) -> Any:
    """Checks the options of `conv1d` or `conv2d`, and convolves `x`."""
    channel_last = options.is_channel_last(data_format, rank)
    return _step(
        _convolve,
        [x, weight] if bias is None else [x, weight, bias],
        strides=options.per_axis(stride, rank, "stride"),
        dilations=options.per_axis(dilation, rank, "dilation"),
        margins=options.padding_of(padding, rank, channel_last),
        mode=PADDING_MODES[padding_mode],
        groups=options.integer(groups, "groups"),
        channel_last=channel_last,
    )


def pool(
    rank: int,
    result: str,
    x: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    data_format: str,
    divisor: float | None = None,
) -> Any:
    """Pools `x`. `result` is "maximum", "position", "mean" or "padded mean"."""
    channel_last = options.is_channel_last(data_format, rank)
    window = options.per_axis(kernel_size, rank, "kernel_size")
    margins = options.padding_of(padding, rank, channel_last)
    if margins and any(max(pair) >= size for pair, size in zip(margins, window, strict=True)):
        raise ValueError(f"padding {padding!r} must be less than kernel_size {kernel_size!r}")
    if ceil_mode and isinstance(padding, str) and margins is not None:
        raise ValueError('padding "VALID" cannot be combined with ceil_mode')
    if divisor is not None and not divisor > 0:
        raise ValueError(f"divisor_override must be positive, not {divisor!r}")
    return _step(
        _pool,
        [x],
        result=result,
        window=window,
        strides=window if stride is None else options.per_axis(stride, rank, "stride"),
        margins=margins,
        ceil_mode=bool(ceil_mode) and margins is not None,
        divisor=divisor,
        channel_last=channel_last,
    )


def pool_adaptively(rank: int, x: Any, output_size: Any, data_format: str) -> Any:
    """Averages `x` over as many evenly spread windows as `output_size` asks for."""
    items = options.items_of(output_size)
    if items is not None and len(items) != rank:
        raise ValueError(f"output_size is an int or a list of {rank}, not {output_size!r}")
    size = [x if x is None else options.integer(x, "output_size") for x in items or [output_size]]
    channel_last = options.is_channel_last(data_format, rank)
    return _step(_pool_adaptively, [x], size=(*size * rank,)[:rank], channel_last=channel_last)


def _step(function: Callable[..., Any], arrays: list[Any], **settings: Any) -> Any:
    """Calls `function` on staged or real arrays, and on the tape if any of them is a Tensor."""
    if any(isinstance(each, Tensor) for each in arrays):
        return apply(function, *arrays, **settings)
    default = StagingContext.default
    if active_context() is None and default and any(isinstance(x, Staged) for x in arrays):
        with default.active():
            return function(*arrays, **settings)
    return function(*arrays, **settings)


def _operands(*values: Any) -> tuple[list[Any], Any]:
    """The values as arrays of the dtype to compute in, and the dtype of the result."""
    if active_context() is not None:
        arrays: list[Any] = [*map(as_array, values)]
    else:
        arrays = [x if is_on_device(x) else np.asarray(x) for x in values]
    dtype = np.result_type(*(x.dtype for x in arrays))
    if dtype.kind != "f" or dtype.itemsize > 8:
        raise TypeError(f"convolution and pooling take float16, float32 or float64, not {dtype}")
    wide = dtype if dtype in DTYPES else np.dtype(np.float32)
    return [x if x.dtype == wide else x.astype(wide) for x in arrays], dtype


def _sizes(array: Any) -> Shape:
    sizes: Shape = array.sizes if isinstance(array, Staged) else array.shape
    return sizes


def _as_images(x: Any, rank: int, channel_last: bool = False, name: str = "the input") -> Any:
    """A view of `x` as `[batch, channels, height, width]`."""
    if x.ndim != rank + 2:
        raise ValueError(f"{name} must have {rank + 2} axes, but it has {x.ndim}")
    x = x.transpose(0, -1, *range(1, rank + 1)) if channel_last else x
    return x[:, :, None] if rank == 1 else x


def _from_images(images: Any, rank: int, channel_last: bool, dtype: Any) -> Any:
    """Undoes `_as_images`, and casts to the dtype of the result."""
    x = images[:, :, 0] if rank == 1 else images
    x = x.transpose(0, *range(2, rank + 2), 1) if channel_last else x
    return x if x is images and x.dtype == dtype else x.astype(dtype, order="C")


def _for_images(option: Sequence[Any], first: Any = 1) -> tuple[Any, ...]:
    """An option for one or two axes as a pair. For a sequence, `first` serves the added axis."""
    return (first, *option)[-2:]


def _margins(
    margins: Margins | None, lengths: Shape, spans: Shape, strides: Sequence[int]
) -> list[tuple[Index, Index]]:
    if margins is None:
        return [*map(options.same_margins, lengths, spans, strides)]
    return [*_for_images(margins, (0, 0))]


def _window_counts(
    lengths: Shape, margins: Sequence[tuple[Index, Index]], spans: Shape, strides: Sequence[int]
) -> Shape:
    """The number of windows along each axis, after checking that at least one fits."""
    padded = [length + sum(pair) for length, pair in zip(lengths, margins, strict=True)]
    for length, total, span in zip(lengths, padded, spans, strict=True):
        require_at_least(length, 1, ValueError, "a spatial axis of the input is empty")
        complaint = "a window of {} items does not fit in an axis of {}, padding included"
        require_at_least(total, span, ValueError, complaint, span, total)
    return tuple(map(position_count, padded, spans, strides))


def _padded(images: Any, margins: Sequence[tuple[Index, Index]], mode: Any) -> Any:
    widths = [(0, 0), (0, 0), *((from_index(x), from_index(y)) for x, y in margins)]
    return np.pad(images, widths, mode)


def _convolve(
    *values: Any,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    margins: Margins | None,
    mode: str,
    groups: int,
    channel_last: bool,
) -> Any:
    """Convolves the input with the weight and adds the bias, if there is one, as plain arrays."""
    rank, strides, dilations = len(strides), _for_images(strides), _for_images(dilations)
    (x, weight, *biases), dtype = _operands(*values)
    images, filters = _as_images(x, rank, channel_last), _as_images(weight, rank, name="the weight")
    (batch, channels, *lengths), (count, depth, *window) = _sizes(images), _sizes(filters)
    complaint = "the input has {} channels, but the weight takes {} in each of {} groups"
    require_equal(channels, depth * groups, ValueError, complaint, channels, depth, groups)
    complaint = "{} filters cannot be divided into {} groups"
    require_equal(count % groups, 0, ValueError, complaint, count, groups)
    for length in window:
        require_at_least(length, 1, ValueError, "a spatial axis of the weight is empty")
    if channels != depth * groups:
        images = reindexed(images, (batch, depth * groups, *lengths), AXES[:4])
    spans = tuple(map(span_of, window, dilations))
    pairs = _margins(margins, (*lengths,), spans, strides)
    size = _window_counts((*lengths,), pairs, spans, strides)
    padding = tuple(before for before, _ in pairs)
    if mode != "constant":
        images, padding = _padded(images, pairs, mode), (0, 0)
    geometry = {"strides": strides, "dilations": dilations, "padding": padding, "size": size}
    features = _run(convolution, images, filters, groups=groups, **geometry)
    for bias in biases:
        if bias.ndim != 1:
            raise ValueError(f"the bias must have 1 axis, but it has {bias.ndim}")
        (length,) = _sizes(bias)
        require_equal(length, count, ValueError, "{} biases do not fit {} filters", length, count)
        features += bias[:, None, None]
    return _from_images(features, rank, channel_last, dtype)


def _pool(
    value: Any,
    *,
    result: str,
    window: tuple[int, ...],
    strides: tuple[int, ...],
    margins: Margins | None,
    ceil_mode: bool,
    divisor: float | None,
    channel_last: bool,
) -> Any:
    """Pools a plain array. `result` is as for `pool`."""
    rank, window, strides = len(window), _for_images(window), _for_images(strides)
    (x,), dtype = _operands(value)
    images = _as_images(x, rank, channel_last)
    lengths = _sizes(images)[2:]
    covered = pairs = _margins(margins, lengths, window, strides)
    if ceil_mode:  # the last window may reach past the padding, but has to start in the image
        covered = [
            (before, minimum(after + stride - 1, items - 1))
            for (before, after), stride, items in zip(pairs, strides, window, strict=True)
        ]
    size = _window_counts(lengths, covered, window, strides)
    padding = tuple(before for before, _ in pairs)
    run = functools.partial(_run, window=window, strides=strides, size=size)
    if result in ("maximum", "position"):
        pooled = run(pooling.max_pool, images, padding=padding, positions=result == "position")
        dtype = np.int32 if result == "position" else dtype
    elif divisor is not None:
        pooled = run(pooling.average_pool, images, padding=padding, exclusive=False)
        pooled *= window[0] * window[1] / divisor
    elif result == "padded mean" and covered != pairs:  # what lies past the padding never counts
        images = _padded(images, pairs, "constant") if any(map(any, pairs)) else images
        pooled = run(pooling.average_pool, images, padding=(0, 0), exclusive=True)
    else:
        pooled = run(pooling.average_pool, images, padding=padding, exclusive=result == "mean")
    return _from_images(pooled, rank, channel_last, dtype)


def _pool_adaptively(value: Any, *, size: tuple[int | None, ...], channel_last: bool) -> Any:
    """Adaptive average pooling of a plain array.

    An axis that its windows divide evenly is pooled as usual, and any other by `_uneven_means`.
    """
    (x,), dtype = _operands(value)
    images = _as_images(x, len(size), channel_last)
    lengths = _sizes(images)[2:]
    window: list[Index] = []
    counts: list[Index] = []
    # ONNX has a window of a run-time size only for whole images.
    is_global = all(count == 1 for count in size)
    for axis, length, count in zip((2, 3), lengths, _for_images(size, None), strict=True):
        require_at_least(length, 1, ValueError, "a spatial axis of the input is empty")
        counts.append(length if count is None else count)
        is_even = is_global or count is None or (isinstance(length, int) and length % count == 0)
        window.append(length // count if is_even and count else 1)
        if not is_even:
            images = _uneven_means(images, axis, length, count)
    strides = tuple(1 if count == 1 else x for x, count in zip(window, counts, strict=True))
    geometry = {"window": (*window,), "strides": strides, "padding": (0, 0), "size": (*counts,)}
    pooled = _run(pooling.average_pool, images, exclusive=False, **geometry)
    return _from_images(pooled, len(size), channel_last, dtype)


def _uneven_means(images: Any, axis: int, length: Index, count: int) -> Any:
    """The means of `count` runs along an axis. Run `k` covers `k / count` to `(k + 1) / count`."""
    # Runs are read at the length of the longest, and past its end each reads an added zero.
    start = AXES[axis] * length // count
    end = ((AXES[axis] + 1) * length + count - 1) // count
    is_inside = minimum(maximum(end - start - AXES[4], 0), 1)
    map = (*AXES[:axis], length + is_inside * (start + AXES[4] - length), *AXES[axis + 1 : 4])

    def totals(x: Any) -> Any:
        sizes = _sizes(x)
        shape = (*sizes[:axis], count, *sizes[axis + 1 :], (length + count - 1) // count + 1)
        extended = np.concatenate([x, np.zeros_like(x[(slice(None),) * axis + (slice(1),)])], axis)
        return _run(structure.view, extended, map=map, shape=shape).sum(4)

    return totals(images) / totals(np.ones_like(images[:1, :1]))


def _run(primitive: Primitive, *arrays: Any, **attributes: Any) -> Any:
    """Stages a primitive, or computes it on the device that its operands are on."""
    if isinstance(arrays[0], Staged):
        return Array.new(
            current_context().emit(primitive, *(x.read() for x in arrays), **attributes)
        )
    if not any(map(is_on_device, arrays)):
        with np.errstate(all="ignore"):
            return primitive.evaluate(*arrays, **attributes)
    if not all(map(is_on_device, arrays)):
        raise TypeError("the input and the weight must both be on the GPU, or both on the host")
    types = tuple(Type(x.dtype, x.shape) for x in arrays)
    runner = _compiled_for_gpu(primitive, types, tuple(attributes.items()))
    return runner(*(x if x.flags.c_contiguous else x.copy(order="C") for x in arrays))[0]


@functools.lru_cache(maxsize=512)
def _compiled_for_gpu(
    primitive: Primitive, types: tuple[Type, ...], attributes: tuple[tuple[str, Any], ...]
) -> Runner:
    program = Program()
    block, builder = program.global_block(), Builder(program)
    block.parameters = [builder.variable(each, "x") for each in types]
    block.results = [builder.emit(primitive, *block.parameters, **dict(attributes))]
    return compile_program(program, "cuda")
