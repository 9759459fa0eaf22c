"""Shows a function's converted source, and traces calls for inspection and not for running."""

from __future__ import annotations

import dataclasses
import inspect
import math
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.translator.callables import definition_of, positional_names, shown_function
from tostatic.translator.driver import Call, Refused, trace_call
from tostatic.translator.input_spec import InputSpec
from tostatic.translator.syntax import NoSource, convert
from tostatic.translator.tracing.inputs import History
from tostatic.translator.tracing.trace import Trace

from .compiled_call import CompiledCall

ASSUMED_SIZE = 1000
_MOST_RESERVED_BYTES = 2**28


class WrongArguments(TypeError):
    """The arguments are too many or too few for the function's signature."""


class SizedSpec(InputSpec):
    """A spec with run-time sizes, and the `sizes` that they have in one call."""

    __slots__ = ("sizes",)

    def __init__(self, shape: Sequence[int | None], dtype: Any, sizes: Sequence[int | None]):
        super().__init__(shape, dtype)
        self.sizes = InputSpec(sizes).shape


class GpuTrace(NamedTuple):
    """A call that was traced as if on a GPU, with stand-ins for its inputs."""

    call: CompiledCall
    inputs: tuple[Any, ...]
    """The inputs of the call's Program. The arrays have no contents."""
    assumes_sizes: bool
    """Whether `ASSUMED_SIZE` stands for a size that no spec gave."""


def trace_described(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], input_spec: Sequence[Any] = ()
) -> CompiledCall:
    """Trace what a first call would build. Unlike in an export, a float stays an input."""
    return _traced(_described_call(function, args, kwargs, input_spec, lambda: 2), CompiledCall)


def trace_for_gpu(function: Any, args: Sequence[Any], input_spec: Sequence[Any] = ()) -> GpuTrace:
    """Trace what a first call would build, if the arrays that `args` describe were CuPy's."""
    assumed: list[int] = []

    def unknown_size() -> int:
        assumed.append(ASSUMED_SIZE)
        return ASSUMED_SIZE

    def finish(trace: Trace, result: Any) -> CompiledCall:
        trace.inputs.devices.assume_cupy_inputs()
        return CompiledCall(trace, result)

    declared = [*map(_with_declared_sizes, args, input_spec), *args[len(input_spec) :]]
    call = _described_call(function, declared, {}, input_spec, unknown_size)
    compiled = _traced(dataclasses.replace(call, backend="cuda"), finish)
    return GpuTrace(compiled, compiled.check(tuple(call.args), {})[0], bool(assumed))


def _with_declared_sizes(given: Any, declared: Any) -> Any:
    """Make dynamic the sizes that the decorator's spec leaves open, as a real call would."""
    if not (isinstance(given, InputSpec) and isinstance(declared, InputSpec)):
        return given
    if len(given.shape) != len(declared.shape):
        return given
    pairs = zip(given.shape, declared.shape, strict=True)
    shape = [None if wanted is None else size for size, wanted in pairs]
    return SizedSpec(shape, given.dtype, getattr(given, "sizes", given.shape))


def _described_call(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    input_spec: Sequence[Any],
    unknown_size: Callable[[], int],
) -> Call:
    """The call that `args` describe, in which `input_spec` supplies any that are left out."""
    skipped = int(positional_names(function)[:1] in (["self"], ["cls"]))
    given = max(len(args) - skipped, 0)
    if not kwargs:
        args = (*args, *input_spec[given:])
    specs = [
        input_spec[k] if k < len(input_spec) and not isinstance(value, InputSpec) else value
        for k, value in enumerate(args[skipped:])
    ]
    arguments, keywords = _stand_in((tuple(args), dict(kwargs)), unknown_size)
    call = Call(function, arguments, keywords, specs, keyword_specs=kwargs)
    try:
        require_bindable(call)
    except TypeError as error:
        raise WrongArguments(*error.args) from None
    return call


def require_bindable(call: Call) -> None:
    """Raise `TypeError` for wrong arguments, which would give a Program that only raises."""
    try:
        signature = inspect.signature(call.function, follow_wrapped=False)
    except ValueError:
        return
    signature.bind(*call.args, **call.kwargs)


def code_of(callee: Any) -> str:
    """The converted source of a function, or of a Layer's `forward`."""
    function = shown_function(callee)
    if function is None:
        raise TypeError(f"{callee!r} is not a Python function, so it has no source to convert")
    try:
        return convert(function).code
    except NoSource:
        raise TranslationError(
            f"the source of `{function.__qualname__}` cannot be read",
            "define it in a file or a notebook cell",
            definition_of(function),
        ) from None


def _traced(call: Call, finish: Callable[[Trace, Any], CompiledCall]) -> CompiledCall:
    try:
        return trace_call(call, finish, History())
    except Refused as refused:
        raise refused.error.with_traceback(None) from None


def _stand_in(value: Any, unknown_size: Callable[[], int]) -> Any:
    """The value with an array that has no contents in place of each `InputSpec`."""
    if isinstance(value, InputSpec):
        sizes = getattr(value, "sizes", value.shape)
        return _untouched([unknown_size() if x is None else x for x in sizes], value.dtype)
    # Not `map_leaves`, which would rebuild a user's tuple subclass without its attributes.
    if type(value) in (dict, OrderedDict):
        return type(value)((key, _stand_in(part, unknown_size)) for key, part in value.items())
    if type(value) in (list, tuple):
        return type(value)(_stand_in(part, unknown_size) for part in value)
    if isinstance(value, tuple) and hasattr(value, "_fields") and not hasattr(value, "__dict__"):
        return tuple.__new__(type(value), (_stand_in(part, unknown_size) for part in value))
    return value


def _untouched(shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
    """An array whose pages are only reserved. It takes no memory, since tracing never reads it."""
    if math.prod(shape) * dtype.itemsize <= _MOST_RESERVED_BYTES:
        return np.empty(shape, dtype)
    # The system would refuse to reserve more than it has, but maps a sparse file of any length.
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))
